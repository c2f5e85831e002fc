"""Limits on size, rate and time, set well above real use. `docs/limits.md` lists them."""

import sys

MIB = 1 << 20

HEAD_BYTES = 1 << 17  # a request's URL and headers
KEEP_ALIVE_SECONDS = 75  # outlasts the pause between two turns, and proxies' own 60 s
JSON_BYTES = 4 * MIB
UPLOAD_BYTES = 500 * MIB
FILE_BYTES = 101 * MIB  # a document to translate, and the form around it
IMAGE_BYTES = 51 * MIB  # likewise
UPLOAD_SECONDS = 6 * 3600
SPEECH_CHARACTERS = 20_000
APPEND_BYTES = 15 * MIB
SOCKET_MESSAGE_BYTES = 24 * MIB  # base64 makes the largest append 20 MiB

REQUESTS_PER_SECOND = 2000  # for each API key
BODIES_BYTES = 512 * MIB  # of each API key's requests in progress, apart from recordings
SMALL_BODY_BYTES = 1 << 16  # such a body is exempt from BODIES_BYTES
UPLOAD_STALL_SECONDS = 60
UPLOAD_BYTES_PER_SECOND = 1000  # the slowest upload that is waited for
# A player that reads as it plays can leave the system's buffers full for minutes.
READ_STALL_SECONDS = 300
UNREAD_BYTES = 16 * MIB  # of a conversation's events: four minutes of speech

OFFER_CHARACTERS = 64_000  # of SDP; a browser's has under 10,000
WEBHOOK_BYTES = 64_000
RECONNECT_SECONDS = 60
RECONNECTIONS = 5  # of one telephone call, which Twilio would otherwise retry for ever
PLACED_CALLS = 10_000  # that Twilio has queued, or that are under way
VARIABLES_BYTES = 64_000  # of one call
DROPPED_SESSIONS = 32  # kept for each API key
SECRET_SECONDS = 7200
SECRET_BYTES = 32 * MIB  # of client secrets and their sessions, for each API key

TEXTS = 1000  # to translate, in one request
TEXT_CHARACTERS = 200_000  # of all those texts together
MESSAGE_CHARACTERS = 20_000  # of a context, or of a text that is being typed
NAME_CHARACTERS = 255
FORM_FIELDS = 2 * TEXTS
MEMORY_ENTRIES = 10_000  # added or listed at once
CACHE_SECONDS = 86_400
IDEMPOTENT_SECONDS = 86_400
IDEMPOTENT_BYTES = 32 * MIB  # of answers, for each API key
IDEMPOTENT_RUNNING = 256  # for each API key

OPEN_FILES = 10_240  # the most that macOS allows. It starts a process with 256
RESERVED_FILES = 512  # for the store, the models, uploads, remotes and calls' media


def connection_room() -> int:
    """Return how many connections may be open, leaving the process enough files for its work."""
    files = OPEN_FILES
    if sys.platform != "win32":
        import resource

        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = soft if soft > 0 else files
    return max(files - RESERVED_FILES, files // 2)
