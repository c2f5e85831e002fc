"""Input past each limit of docs/limits.md that refuses it, sent to a server with capped memory.

Each time runs from the first byte sent to the refusal, whose message must name the cause.
It needs Linux, for the cap.
"""

import argparse
import http.client
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, TypeAlias

import httpx
import psutil
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import ClientConnection, connect

from benchmarks.report import Report
from benchmarks.serving import VOICE_AGENT, serving
from quickturn.server.limits import MIB
from tests.harness import oversized

SPARE_MIB = 512  # that the server may allocate beyond what it holds when warm
# Lowered for a second server, so that a few requests reach them.
QUOTAS = dict.fromkeys(("job_queue", "job_storage_mb"), "1") | dict.fromkeys(
    ("key_calls", "key_requests", "key_requests_per_s"), "2"
)
KEY = {"authorization": "Bearer a-key"}
PAIR = {"source": "en", "target": "de"}
GLOSSARY = {"name": "a", "source_lang": "en", "target_lang": "de", "entries_format": "tsv"}
HELLO = {"messages": [{"role": "user", "content": "Hi"}]}
CHAT, IMAGES, AUDIO = "/v1/chat/completions", "/v1/images/translations", "/v1/audio/transcriptions"
REALTIME, SUBTITLES = "/v1/realtime", "/v1/realtime/translations/subtitles"

Send: TypeAlias = Callable[[], str]  # returns the refusal
Case: TypeAlias = tuple[str, str, Callable[[], Send]]  # its name, its cause, and what prepares it


class Client:
    """Each method prepares a request, so that making the input is not timed."""

    def __init__(self, url: str) -> None:
        self.http = httpx.Client(base_url=url, headers=KEY, timeout=120)
        self.held = ExitStack()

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
        """Headers alone, which httpx would not send."""

        def send() -> str:
            url = self.http.base_url
            with closing(http.client.HTTPConnection(url.host, url.port, 60)) as connection:
                connection.request("POST", path, headers=KEY | {name: str(value)})
                return connection.getresponse().read().decode()

        return send

    def socket(self, path: str) -> ClientConnection:
        url = str(self.http.base_url.copy_with(scheme="ws")).rstrip("/") + path
        return self.held.enter_context(connect(url, additional_headers=KEY, max_size=None))

    def event(self, event: object, path: str = REALTIME) -> Send:
        socket, frame = self.socket(path), event if isinstance(event, str) else json.dumps(event)

        def send() -> str:
            try:
                socket.send(frame)
                while '"error"' not in (answer := str(socket.recv(60))):
                    pass
            except ConnectionClosed as closed:
                return str(closed)
            return answer

        return send

    def after(self, count: int, send: Send) -> Send:
        for _ in range(count):
            send()
        return send


def requests(c: Client) -> Iterator[Case]:
    for path, mib in (CHAT, 4), (IMAGES, 51), ("/jobs", 101), (AUDIO, 500):
        yield (
            f"Body of {path}",
            f"{mib} MiB",
            partial(c.head, path, "content-length", mib * MIB + 1),
        )
    yield "Chunked body", "4 MiB", lambda: c.request(CHAT, content=iter([bytes(MIB)] * 5))
    yield "Headers", "128 KiB", lambda: c.head(CHAT, "cookie", "a" * 140_000)
    yield "URL", "64 KiB", lambda: c.head(f"/translate?q={'a' * 70_000}", "a", "b")
    yield "JSON nesting", "recursion limit", lambda: c.request(CHAT, content="[" * 4_000_000)
    yield "A million bad messages", "messages.0", lambda: c.post(CHAT, messages=[1] * 10**6)
    yield "Form fields", "2,000 fields", lambda: c.request("/translate", content="q=a&" * 10**6)
    yield "Field of an upload", "maximum size", lambda: c.request(AUDIO, data={"a": "a" * 10**8})
    long = [{"role": "user", "content": "a " * 30_000}]
    yield "Chat prompt", "context of", lambda: c.post(CHAT, messages=long)
    short = [{"role": "user"}] * 200_000
    yield "Chat messages", "messages.*at most", lambda: c.post(CHAT, messages=short)
    yield "Stop sequences", "at most 16", lambda: c.post(CHAT, stop=["a"] * 17, **HELLO)
    tool = {"function": {"name": "a", "description": "a" * 100_001}}
    yield (
        "Tools",
        "at most 128",
        lambda: c.post(CHAT, tools=[{"function": {"name": "a"}}] * 129, **HELLO),
    )
    yield "Tools' text", "100,000 characters", lambda: c.post(CHAT, tools=[tool], **HELLO)
    yield "Text to speak", "20000 char", lambda: c.post("/v1/audio/speech", input="a" * 20_001)
    sentence = {"start_ms": 0, "end_ms": 1, "text": "a"}
    yield "Subtitles", "at most 20000", lambda: c.post(SUBTITLES, sentences=[sentence] * 20_001)
    reports = [{"trace_id": "a" * 32}] * 1001
    yield "Reports", "at most 1000", lambda: c.request("/traces/reports", json=reports)
    lasting, secrets = {"seconds": 7201}, "/v1/realtime/client_secrets"
    yield "A client secret's life", "7200", lambda: c.post(secrets, expires_after=lasting)
    yield "SDP offer", "64,000", lambda: c.request("/v1/realtime/calls", content="a" * 64_001)
    yield "Twilio's webhook", "64,000", lambda: c.request("/twilio/voice", content="a" * 64_001)
    objectives = {"treatment": {}, "objectives": ["errors under 1%"] * 17}

    def crowded() -> Send:
        for number in range(100):
            c.http.put(f"/experiments/{number}", json={"treatment": {"temperature": 1}})
            c.http.post(f"/experiments/{number}/stop")
        return c.request("/experiments/a", "PUT", json={"treatment": {"temperature": 1}})

    yield "Experiments", "100 experiments", crowded
    yield "Objectives", "at most 16", lambda: c.request("/experiments/a", "PUT", json=objectives)


def translations(c: Client) -> Iterator[Case]:
    def translate(**fields: object) -> Callable[[], Send]:
        return lambda: c.request("/translate", json=PAIR | {"q": "Hi"} | fields)

    def glossary(entries: str) -> Send:
        return c.post("/v2/glossaries", entries=entries, **GLOSSARY)

    yield "Texts", "limit is 1,000", translate(q=["a"] * 1001)
    yield "Characters", "limit is 200,000", translate(q="a" * 200_001)
    yield "Context", "20000 characters", translate(context="a" * 20_001)
    yield "Beam", "1 to 8", translate(beam=9)
    yield "Alternatives", "0 to 7", translate(alternatives=8)
    yield "A name", "255 characters", translate(conversation="a" * 256)
    retried = {"headers": {"idempotency-key": "a" * 256}, "json": {"q": "Hi"}}
    yield "Idempotency-Key", "255 characters", lambda: c.request("/detect", "POST", **retried)
    tagged = {"text": "a", "target_lang": "de", "ignore_tags": ["a"] * 101}
    yield "ignore_tags", "at most 100", lambda: c.post("/v2/translate", **tagged)
    cached = PAIR | {"q": "a", "max_age": "86401"}
    yield "max_age", "86400", lambda: c.request("/translate", "GET", params=cached)
    yield "A job's wait", "300", lambda: c.request("/jobs/a?wait=301", "GET")
    for path, most in ("/jobs", 1000), ("/memory", 10_000), ("/traces/recent", 1000):
        yield f"A page of {path}", str(most), partial(c.request, f"{path}?limit={most + 1}", "GET")
    entry = PAIR | {"text": "a", "translation": "b"}
    yield "Memory entries", "at most 10000", lambda: c.post("/memory", entries=[entry] * 10_001)
    yield "A memory entry", "10,000", lambda: c.post("/memory", **entry | {"text": "a" * 10_001})
    yield "A term", "limit is 200", lambda: glossary("a" * 201 + "\tb")
    yield "Terms", "100,000", lambda: glossary("".join(f"a{n}\tb\n" for n in range(100_001)))
    yield "Glossaries", "1,000 glossaries", lambda: c.after(1000, glossary("a\tb"))


def events(c: Client) -> Iterator[Case]:
    def append(mib: int) -> Send:
        return c.event({"type": "input_audio_buffer.append", "audio": "AAAA" * (mib * MIB // 3)})

    def update(**session: object) -> Send:
        return c.event({"type": "session.update", "session": session})

    yield "Audio in an append", "15 MiB", lambda: append(16)
    yield "A socket message", "1009", lambda: append(19)
    yield "An event of six million lists", "4 MiB", lambda: update(a=[[]] * 6_000_000)
    yield "Instructions", "200000 characters", lambda: update(instructions="a" * 200_001)
    item = {"role": "user", "content": [{"type": "text", "text": "a" * 200_001}]}
    yield "An item", "200,000", lambda: c.event({"type": "conversation.item.create", "item": item})
    hearing = {"input": {"transcription": {"keywords": ["a"] * 1001}}}
    yield "Keywords", "at most 1000", lambda: update(type="transcription", audio=hearing)
    typed = PAIR | {"q": "a" * 20_001}
    yield "Typed text", "20000 characters", lambda: c.event(typed, "/translate/live")


def files(c: Client) -> Iterator[Case]:
    made, word = oversized, oversized.word_file
    paragraph = "<p><r><t>{}</t></r></p>".format
    documents: list[tuple[str, str, str, Callable[[], bytes]]] = [
        ("A document", ".pdf", "100 MB", lambda: bytes(100_000_001)),
        ("A text file", ".txt", "20 MB", lambda: b"a" * 20_000_001),
        ("Characters", ".txt", "5,000,000", lambda: made.sentences(19 * 10**6, "{}\n\n".format)),
        ("Characters", ".md", "5,000,000", lambda: made.sentences(6 * 10**6, "{}\n\n".format)),
        ("Characters", ".html", "5,000,000", lambda: made.sentences(6 * 10**6, "<p>{}</p>".format)),
        ("Characters", ".docx", "5,000,000", lambda: word(made.sentences(6 * 10**6, paragraph))),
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
        ("Pages", ".pdf", "1,000", lambda: made.pdf(1001)),
        ("A side", ".pdf", "200,000", lambda: made.pdf(1).replace(b"595", b"200001")),
        ("A page, unpacked", ".pdf", "32 MB", lambda: made.pdf(1, b" " * 200_000_000)),
        ("A page, deflated twice", ".pdf", "32 MB", lambda: made.pdf(1, b" " * 200_000_000, 2)),
    ]
    images: list[tuple[str, str, str, Callable[[], bytes]]] = [
        ("An image", ".png", "50 MiB", lambda: bytes(50 * MIB + 1)),
        ("Pixels", ".png", "64 megapixels", lambda: made.blank(12_000, 12_000)),
        ("A side", ".png", "65,000 pixels", lambda: made.blank(65_001, 8)),
        ("Pages", ".tiff", "100 pages", lambda: made.blank(8, 8, 101)),
        ("Pixels in all", ".tiff", "400 megapixels", lambda: made.blank(7000, 7000, 9)),
        ("Lines", ".png", "limit is 5,000", lambda: made.lines_of_print(5500)),
    ]
    recordings: list[tuple[str, str, str, Callable[[], bytes]]] = [
        ("7 hours, stated", ".flac", "21600 s", lambda: made.silent_flac(7, 7 * 3600)),
        ("7 hours, stated as 1 s", ".flac", "21600 s", lambda: made.silent_flac(7, 1)),
        ("7 hours, not stated", ".webm", "21600 s", lambda: made.silent_webm(7)),
    ]

    def upload(path: str, suffix: str, make: Callable[[], bytes], **fields: str) -> Send:
        return c.upload(path, f"a{suffix}", make(), **fields)

    for path, kinds in ("/translate_file", documents), (IMAGES, images), (AUDIO, recordings):
        for name, suffix, cause, make in kinds:
            yield f"{name} ({suffix})", cause, partial(upload, path, suffix, make)
    wide = partial(made.blank, 16_384, 8)
    yield "WebP output", "16,383", lambda: upload(IMAGES, ".png", wide, output_format="webp")
    yield "A prompt", "20000 char", lambda: upload(AUDIO, ".wav", bytes, prompt="a" * 20_001)


def quotas(c: Client) -> Iterator[Case]:
    def sockets() -> str:
        try:
            for _ in range(3):
                c.socket("/translate/live")
        except InvalidStatus as refused:
            return bytes(refused.response.body).decode()
        return "All were opened"

    def in_progress() -> Send:
        for _ in range(2):
            unfinished = http.client.HTTPConnection(c.http.base_url.host, c.http.base_url.port)
            c.held.callback(unfinished.close)
            unfinished.request("POST", "/memory", headers=KEY | {"content-length": "9"})
        c.http.get("/health")  # so that both have arrived
        return c.post("/memory")

    def job(characters: int) -> Send:
        return c.upload("/jobs", "a.txt", oversized.sentences(characters, "{}\n\n".format))

    yield "A key's sockets", "2 open sockets", lambda: sockets
    yield "A key's requests in progress", "2 requests in progress", in_progress
    yield "A key's rate", "2 requests a second", lambda: c.after(30, c.request("/jobs", "GET"))
    yield "A key's stored jobs", "1 MB", lambda: job(1_100_000)
    yield "A key's waiting jobs", "which is the limit", lambda: c.after(1, job(100_000))


def warm(c: Client) -> None:
    """The first of each kind loads its libraries and models."""
    documents = {".md": b"Hi", ".html": b"Hi", ".docx": oversized.word_file(b"")}
    for suffix, data in (documents | {".pdf": oversized.pdf(1)}).items():
        c.upload("/translate_file", f"a{suffix}", data)()
    c.upload(IMAGES, "a.png", oversized.lines_of_print(2))()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the names of the cases")
    only, report = parser.parse_args().only, Report()
    for settings, groups in ({}, (requests, translations, events, files)), (QUOTAS, (quotas,)):
        with _capped(settings) as (client, process):
            for name, cause, prepare in (case for group in groups for case in group(client)):
                if re.search(only, name):
                    with client.held:
                        _measure(report, name, cause, prepare())
            served = client.http.post("/translate", json=PAIR | {"q": "Good morning."}).is_success
            report.figure("The same process serves on", served and process.is_running(), at_least=1)
    report.exit()


@contextmanager
def _capped(settings: dict[str, str]) -> Iterator[tuple[Client, psutil.Process]]:
    with tempfile.TemporaryDirectory() as home:
        settings = settings | {"api_keys": "a-key", "admin_keys": "a-key", "home": home}
        os.environ.update({f"QUICKTURN_{name.upper()}": value for name, value in settings.items()})
        with serving(*VOICE_AGENT, "--translator", "google-t5/t5-small") as server:
            warm(client := Client(server.url))
            cap = server.process.memory_info().data + SPARE_MIB * MIB
            server.process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
            yield client, server.process


def _measure(report: Report, name: str, cause: str, send: Send) -> None:
    started_s = time.perf_counter()
    refusal = send()
    took_ms = (time.perf_counter() - started_s) * 1000
    if not re.search(cause, refusal):
        print(f"Expected {cause!r} after {took_ms:.0f} ms, and got: {refusal[:200]}")
        took_ms = float("inf")
    report.figure(f"{name}, ms", took_ms, at_most=1000)


if __name__ == "__main__":
    main()
