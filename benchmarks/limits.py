"""Input past each limit of docs/limits.md, sent to a server whose memory is capped.

Each refusal must name its cause. Its time runs from the first byte sent.
"""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from itertools import chain
from typing import Any, TypeAlias

import psutil
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from benchmarks.processes import OCR, T5, VOICE_AGENT, RunningServer, pull_model, serve
from benchmarks.run import Run, Unavailable, timed
from tests.harness import oversized

Send: TypeAlias = Callable[[], str]  # returns the refusal
LimitCase: TypeAlias = tuple[str, str, Callable[[], Send]]  # a name, a cause, and what prepares it
FileCase: TypeAlias = tuple[str, str, str, Callable[[], bytes]]  # with a suffix after the name

MIB = 1 << 20
SPARE_MIB = 512  # that the server may allocate beyond what it holds when warm
TARGET_MS = 1000
# These have no target, because the input must be read before its size is known.
READ_TO_BE_MEASURED = {
    "A document (.pdf)",
    "Characters (.docx)",
    "Characters (.html)",
    "Characters (.md)",
    "Lines (.png)",
}
# Lowered for a second server, so that a few requests reach them.
QUOTAS = {
    "job_queue": 1,
    "job_storage_mb": 1,
    "key_calls": 2,
    "key_requests": 2,
    "key_requests_per_s": 2,
}
KEY = {"authorization": "Bearer a-key"}
PAIR = {"source": "en", "target": "de"}
GLOSSARY = {"name": "a", "source_lang": "en", "target_lang": "de", "entries_format": "tsv"}
HELLO = {"messages": [{"role": "user", "content": "Hi"}]}
CHAT = "/v1/chat/completions"
IMAGES = "/v1/images/translations"
AUDIO = "/v1/audio/transcriptions"
SUBTITLES = "/v1/realtime/translations/subtitles"


class LimitClient:
    """Prepares requests and returns a function that sends each, so that only sending is timed."""

    def __init__(self, server: RunningServer) -> None:
        self.server = server
        self.http = server.http
        self.http.headers.update(KEY)
        self.held = ExitStack()  # what a case keeps open until it has been measured

    def connection(self) -> HTTPConnection:
        return HTTPConnection(self.server.url.removeprefix("http://"), timeout=60)

    def request(self, path: str, method: str = "POST", **parts: Any) -> Send:
        request = self.http.build_request(method, path, **parts)

        def send() -> str:
            response = self.http.send(request)
            return response.text if response.is_client_error else f"Status {response.status_code}"

        return send

    def post(self, path: str, **fields: object) -> Send:
        return self.request(path, json=fields)

    def upload(self, path: str, name: str, data: bytes, **fields: str) -> Send:
        return self.request(path, data=PAIR | fields, files={"file": (name, data)})

    def head(self, path: str, name: str, value: object) -> Send:
        """Prepare a POST with one more header and no body, which httpx would not send."""

        def send() -> str:
            with closing(self.connection()) as connection:
                connection.request("POST", path, headers=KEY | {name: str(value)})
                return connection.getresponse().read().decode()

        return send

    def event(self, event: object, path: str = "/v1/realtime") -> Send:
        """Prepare one message on a new WebSocket. The refusal is an error, or the close frame."""
        url = self.server.socket_url(path)
        message = json.dumps(event)

        def send() -> str:
            with connect(url, additional_headers=KEY) as socket:
                answer = ""
                try:
                    socket.send(message)
                    while '"error"' not in answer:
                        answer = str(socket.recv(60))
                except ConnectionClosed as closed:
                    return str(closed)
                return answer

        return send

    def after(self, count: int, send: Send) -> Send:
        """Send a request `count` times, so that the next one is past a quota."""
        for _ in range(count):
            send()
        return send


def refusals(run: Run) -> None:
    """Time each refusal, and check that the same process serves on afterwards."""
    if sys.platform != "linux":
        raise Unavailable("the memory cap needs Linux")
    pull_model(OCR)
    wrong = _measure(run, {}, _request_cases, _translation_cases, _event_cases, _file_cases)
    wrong += _measure(run, QUOTAS, _quota_cases)
    if wrong:
        raise RuntimeError(f"These were not refused with their cause: {', '.join(wrong)}.")


def _measure(
    run: Run, quotas: dict[str, int], *groups: Callable[[LimitClient], Iterator[LimitCase]]
) -> list[str]:
    """Run cases on a new server, and return the names of those that got the wrong answer."""
    wrong = []
    settings = VOICE_AGENT | quotas
    with serve(**settings, translator=T5, api_keys="a-key", admin_keys="a-key") as server:
        client = LimitClient(server)
        _warm(client)
        cap = server.worker.memory_info().data + SPARE_MIB * MIB
        server.worker.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        cases = list(chain.from_iterable(group(client) for group in groups))
        for name, cause, prepare in run.sample(cases, 8):
            with client.held:
                refusal, took_ms = timed(prepare())
            target_ms = None if name in READ_TO_BE_MEASURED else TARGET_MS
            run.figure(f"{name}, ms", took_ms, at_most=target_ms)
            if not re.search(cause, refusal):
                print(f"    Expected {cause!r}, and got: {refusal[:200]}", flush=True)
                wrong.append(name)
        server.translate("Good morning.", "de")
        if not server.worker.is_running():
            raise RuntimeError("The server crashed.")
    return wrong


def _warm(client: LimitClient) -> None:
    """Send a file of each kind, since the first loads its libraries and models."""
    documents = {
        "a.md": b"Hi",
        "a.html": b"Hi",
        "a.docx": oversized.word_file(b""),
        "a.pdf": oversized.pdf(1),
    }
    for name, data in documents.items():
        client.upload("/translate_file", name, data)()
    client.upload(IMAGES, "a.png", oversized.lines_of_print(2))()


def _request_cases(client: LimitClient) -> Iterator[LimitCase]:
    post = client.post
    request = client.request
    for path, mib in (CHAT, 4), (IMAGES, 51), ("/jobs", 101), (AUDIO, 500):
        announce = partial(client.head, path, "content-length", mib * MIB + 1)
        yield f"Body of {path}", f"{mib} MiB", announce
    yield "Chunked body", "4 MiB", lambda: request(CHAT, content=iter([bytes(MIB)] * 5))
    yield "Headers", "128 KiB", lambda: client.head(CHAT, "cookie", "a" * 140_000)
    yield "URL", "64 KiB", lambda: client.head(f"/translate?q={'a' * 70_000}", "a", "b")
    yield "JSON nesting", "recursion limit", lambda: request(CHAT, content="[" * 4_000_000)
    yield "A million bad messages", "messages.0", lambda: post(CHAT, messages=[1] * 10**6)
    yield "Form fields", "2,000 fields", lambda: request("/translate", content="q=a&" * 10**6)
    yield "Field of an upload", "maximum size", lambda: request(AUDIO, data={"a": "a" * 10**8})
    long = [{"role": "user", "content": "a " * 30_000}]
    yield "Chat prompt", "context of", lambda: post(CHAT, messages=long)
    short = [{"role": "user"}] * 200_000
    yield "Chat messages", "messages.*at most", lambda: post(CHAT, messages=short)
    yield "Stop sequences", "at most 16", lambda: post(CHAT, stop=["a"] * 17, **HELLO)
    tool = {"function": {"name": "a", "description": "a" * 100_001}}
    tools = [{"function": {"name": "a"}}] * 129
    yield "Tools", "at most 128", lambda: post(CHAT, tools=tools, **HELLO)
    yield "Tools' text", "100,000 characters", lambda: post(CHAT, tools=[tool], **HELLO)
    yield "Text to speak", "20000 char", lambda: post("/v1/audio/speech", input="a" * 20_001)
    sentence = {"start_ms": 0, "end_ms": 1, "text": "a"}
    yield "Subtitles", "at most 20000", lambda: post(SUBTITLES, sentences=[sentence] * 20_001)
    reports = [{"trace_id": "a" * 32}] * 1001
    yield "Reports", "at most 1000", lambda: request("/traces/reports", json=reports)
    lasting = {"seconds": 7201}
    secrets = "/v1/realtime/client_secrets"
    yield "A client secret's life", "7200", lambda: post(secrets, expires_after=lasting)
    yield "SDP offer", "64,000", lambda: request("/v1/realtime/calls", content="a" * 64_001)
    yield "Twilio's webhook", "64,000", lambda: request("/twilio/voice", content="a" * 64_001)
    objectives = {"treatment": {}, "objectives": ["errors under 1%"] * 17}

    def crowded() -> Send:
        for number in range(100):
            client.http.put(f"/experiments/{number}", json={"treatment": {"temperature": 1}})
            client.http.post(f"/experiments/{number}/stop")
        return request("/experiments/a", "PUT", json={"treatment": {"temperature": 1}})

    yield "Experiments", "100 experiments", crowded
    yield "Objectives", "at most 16", lambda: request("/experiments/a", "PUT", json=objectives)


def _translation_cases(client: LimitClient) -> Iterator[LimitCase]:
    post = client.post
    request = client.request

    def translate(**fields: object) -> Callable[[], Send]:
        return lambda: request("/translate", json=PAIR | {"q": "Hi"} | fields)

    def glossary(entries: str) -> Send:
        return post("/v2/glossaries", entries=entries, **GLOSSARY)

    yield "Texts", "limit is 1,000", translate(q=["a"] * 1001)
    yield "Characters", "limit is 200,000", translate(q="a" * 200_001)
    yield "Context", "20000 characters", translate(context="a" * 20_001)
    yield "Beam", "1 to 8", translate(beam=9)
    yield "Alternatives", "0 to 7", translate(alternatives=8)
    yield "A name", "255 characters", translate(conversation="a" * 256)
    retried = {"headers": {"idempotency-key": "a" * 256}, "json": {"q": "Hi"}}
    yield "Idempotency-Key", "255 characters", lambda: request("/detect", "POST", **retried)
    tagged = {"text": "a", "target_lang": "de", "ignore_tags": ["a"] * 101}
    yield "ignore_tags", "at most 100", lambda: post("/v2/translate", **tagged)
    cached = PAIR | {"q": "a", "max_age": "86401"}
    yield "max_age", "86400", lambda: request("/translate", "GET", params=cached)
    yield "A job's wait", "300", lambda: request("/jobs/a?wait=301", "GET")
    for path, most in ("/jobs", 1000), ("/memory", 10_000), ("/traces/recent", 1000):
        yield f"A page of {path}", str(most), partial(request, f"{path}?limit={most + 1}", "GET")
    entry = PAIR | {"text": "a", "translation": "b"}
    yield "Memory entries", "at most 10000", lambda: post("/memory", entries=[entry] * 10_001)
    yield "A memory entry", "10,000", lambda: post("/memory", **entry | {"text": "a" * 10_001})
    yield "A term", "limit is 200", lambda: glossary("a" * 201 + "\tb")
    yield "Terms", "100,000", lambda: glossary("".join(f"a{n}\tb\n" for n in range(100_001)))
    yield "Glossaries", "1,000 glossaries", lambda: client.after(1000, glossary("a\tb"))


def _event_cases(client: LimitClient) -> Iterator[LimitCase]:
    def append(mib: int) -> Send:
        return client.event(
            {"type": "input_audio_buffer.append", "audio": "AAAA" * (mib * MIB // 3)}
        )

    def update(**session: object) -> Send:
        return client.event({"type": "session.update", "session": session})

    yield "Audio in an append", "15 MiB", lambda: append(16)
    yield "A socket message", "1009", lambda: append(19)
    yield "An event of six million lists", "4 MiB", lambda: update(a=[[]] * 6_000_000)
    yield "Instructions", "200000 characters", lambda: update(instructions="a" * 200_001)
    item = {"role": "user", "content": [{"type": "text", "text": "a" * 200_001}]}
    create = {"type": "conversation.item.create", "item": item}
    yield "An item", "200,000", lambda: client.event(create)
    hearing = {"input": {"transcription": {"keywords": ["a"] * 1001}}}
    yield "Keywords", "at most 1000", lambda: update(type="transcription", audio=hearing)
    typed = PAIR | {"q": "a" * 20_001}
    yield "Typed text", "20000 characters", lambda: client.event(typed, "/translate/live")


def _file_cases(client: LimitClient) -> Iterator[LimitCase]:
    word = oversized.word_file
    prose = oversized.sentences
    paragraph = "<p><r><t>{}</t></r></p>".format
    documents: list[FileCase] = [
        ("A document", ".pdf", "100 MB", lambda: bytes(100_000_001)),
        ("A text file", ".txt", "20 MB", lambda: b"a" * 20_000_001),
        ("Characters", ".txt", "5,000,000", lambda: prose(19 * 10**6, "{}\n\n".format)),
        ("Characters", ".md", "5,000,000", lambda: prose(6 * 10**6, "{}\n\n".format)),
        ("Characters", ".html", "5,000,000", lambda: prose(6 * 10**6, "<p>{}</p>".format)),
        ("Characters", ".docx", "5,000,000", lambda: word(prose(6 * 10**6, paragraph))),
        ("A paragraph", ".html", "1,000,000 characters", lambda: b"word " * 200_001),
        ("Lines", ".md", "500,000", lambda: b"a\n\n" * 6_000_000),
        ("Tags", ".html", "1,000,000", lambda: b"<p>a" * 4_000_000),
        ("Marks", ".md", "1,000,000", lambda: b"*a" * 9_000_000),
        ("Cells", ".csv", "2,000,000", lambda: b"a,a,a\n" * 3_000_000),
        ("Nesting", ".html", "256 levels", lambda: b"<div>" * 10_000 + b"a" + b"</div>" * 10_000),
        ("Nesting", ".md", "64 levels", lambda: b">" * 100_000 + b" a"),
        ("Nesting", ".docx", "256 levels", lambda: word(b"<a>" * 10**6 + b"</a>" * 10**6)),
        ("Unpacked size", ".docx", "500 MB", lambda: word(b"", padding_mb=501)),
        ("XML", ".docx", "64 MB", lambda: word(b" " * 65_000_000)),
        ("XML elements", ".docx", "4,000,000", lambda: word(b"<a/>" * 15_000_000)),
        ("Parts", ".docx", "10,000", lambda: word(b"", parts=200_000)),
        ("Pages", ".pdf", "1,000", lambda: oversized.pdf(1001)),
        ("A side", ".pdf", "200,000", lambda: oversized.pdf(1).replace(b"595", b"200001")),
        ("A page, unpacked", ".pdf", "32 MB", lambda: oversized.pdf(1, b" " * 200_000_000)),
        ("Deflated twice", ".pdf", "32 MB", lambda: oversized.pdf(1, b" " * 200_000_000, 2)),
    ]
    images: list[FileCase] = [
        ("An image", ".png", "50 MiB", lambda: bytes(50 * MIB + 1)),
        ("Pixels", ".png", "64 megapixels", lambda: oversized.blank(12_000, 12_000)),
        ("A side", ".png", "65,000 pixels", lambda: oversized.blank(65_001, 8)),
        ("Pages", ".tiff", "100 pages", lambda: oversized.blank(8, 8, 101)),
        ("Pixels in all", ".tiff", "400 megapixels", lambda: oversized.blank(7000, 7000, 9)),
        ("Lines", ".png", "limit is 5,000", lambda: oversized.lines_of_print(5500)),
    ]
    recordings: list[FileCase] = [
        ("7 hours, stated", ".flac", "21600 s", lambda: oversized.silent_flac(7, 7 * 3600)),
        ("7 hours, stated as 1 s", ".flac", "21600 s", lambda: oversized.silent_flac(7, 1)),
        ("7 hours, not stated", ".webm", "21600 s", lambda: oversized.silent_webm(7)),
    ]

    def upload(path: str, suffix: str, make: Callable[[], bytes], **fields: str) -> Send:
        return client.upload(path, f"a{suffix}", make(), **fields)

    for path, kinds in ("/translate_file", documents), (IMAGES, images), (AUDIO, recordings):
        for name, suffix, cause, make in kinds:
            yield f"{name} ({suffix})", cause, partial(upload, path, suffix, make)
    wide = partial(oversized.blank, 16_384, 8)
    yield "WebP output", "16,383", lambda: upload(IMAGES, ".png", wide, output_format="webp")
    yield "A prompt", "20000 char", lambda: upload(AUDIO, ".wav", bytes, prompt="a" * 20_001)


def _quota_cases(client: LimitClient) -> Iterator[LimitCase]:
    def open_sockets() -> str:
        url = client.server.socket_url("/translate/live")
        try:
            with ExitStack() as stack:
                for _ in range(3):
                    stack.enter_context(connect(url, additional_headers=KEY))
        except InvalidStatus as refused:
            return bytes(refused.response.body).decode()
        return "All were opened"

    def in_progress() -> Send:
        for _ in range(2):
            unfinished = client.connection()
            client.held.callback(unfinished.close)
            unfinished.request("POST", "/memory", headers=KEY | {"content-length": "9"})
        time.sleep(0.3)  # so that both have arrived
        return client.post("/memory")

    def job(characters: int) -> Send:
        return client.upload("/jobs", "a.txt", oversized.sentences(characters, "{}\n\n".format))

    def sockets() -> Send:
        return open_sockets

    yield "A key's sockets", "2 open sockets", sockets
    yield "A key's requests in progress", "2 requests in progress", in_progress
    list_jobs = client.request("/jobs", "GET")
    yield "A key's rate", "2 requests a second", lambda: client.after(30, list_jobs)
    yield "A key's stored jobs", "1 MB", lambda: job(1_100_000)
    yield "A key's waiting jobs", "which is the limit", lambda: client.after(1, job(100_000))
