"""Every parser of ours, each with valid samples. It may raise only an error meant for the user."""

import asyncio
import io
import json
import struct
import zipfile
from collections import Counter
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import openpyxl

from quickturn.audio.files import read_audio
from quickturn.conversation.endpointing import dictation
from quickturn.conversation.tools import dates, faq, times, wording
from quickturn.documents.files import safe_name
from quickturn.documents.formats import OutputOptions, open_file
from quickturn.documents.images.files import ImageFile
from quickturn.documents.journal import Journal
from quickturn.lab.distill.examples import read_log
from quickturn.lab.probe import client as probe_http
from quickturn.lab.probe import endpoints as probe_chat
from quickturn.lab.probe.client import ProbeAttempt, ProbeFailure, expecting
from quickturn.lab.probe.proxy import find_profile
from quickturn.lab.probe.results import ProbeObjective
from quickturn.lab.report.periods import parse_moment
from quickturn.models.chat import Message, Sampling, ToolSpec
from quickturn.models.llama.template import call_grammar, parse_calls
from quickturn.models.marian_build import read_checkpoint, read_lexicon
from quickturn.models.masking import redact
from quickturn.models.remote import RemoteChat, RemoteConnection, RemoteTranslator
from quickturn.models.store import ModelStore
from quickturn.models.translator import SourceSentence
from quickturn.runtime.objectives import Objective
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.settings import Settings
from quickturn.server.requests import form_fields, json_fields
from quickturn.server.tracing import parse_traceparent
from quickturn.text.languages import canonical
from quickturn.translation import segmentation
from quickturn.translation.facts import find_facts
from quickturn.translation.icu import find_arguments
from quickturn.translation.markup import parser
from quickturn.translation.markup.emphasis import read_emphasis
from quickturn.translation.memory.files import parse_terms, read_file
from quickturn.translation.protection.numbers import match_numbers
from quickturn.translation.protection.spans import find_spans
from quickturn.translation.segmentation import WINDOW
from quickturn.tts import synthesiser
from quickturn.tts.normalise import normalise
from tests.documents.formats.samples import book, contract, orders, saved, shouted, slides
from tests.fuzzing import samples
from tests.fuzzing.samples import PROSE, lines, picture, recording
from tests.models.random_translators import marian_binary


def document(suffix, data):
    original = open_file(data, f"a{suffix}", target="ar")
    if not original.scans:
        translations = [shouted(passage, original.format) for passage in original.passages]
        original.write(translations, OutputOptions("ar", original.suffixes[-1]))


def pdf(data):
    """Both layouts. With no fonts on offer, a translation is set in the file's own."""
    for suffix in (".pdf", ".docx"):
        original = open_file(data, "a.pdf", target="ar", output_suffix=suffix)
        if not original.scans:
            translations = [shouted(passage) for passage in original.passages]
            original.write(translations, OutputOptions("ar", suffix, lambda text, **look: []))


def image(data):
    file = ImageFile(data, "The image")
    for index in range(len(file.sizes)):
        file.page(index)


def stored(name, read):
    """For a parser that takes a path. The test's folder is the working directory."""

    def parse(data):
        Path(name).write_bytes(data)
        read(Path(name))

    return parse


def glossary_workbook():
    book = openpyxl.Workbook()
    for row in ("en", "pt"), ("door", "porta"), (12.5, "doze"):
        book.active.append(row)
    return saved(book)


def bundle():
    digest = "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"  # of "a"
    manifest = {"id": "acme/one", "job": "chat", "sizes": {"a.gguf": 1}, "result": "a.gguf"}
    index = {
        "format": 1,
        "models": [
            {"manifest": manifest | {"stamp": "", "format": None}, "sha256": {"a.gguf": digest}}
        ],
    }
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("bundle.json", json.dumps(index))
        archive.writestr("0/a.gguf", "a")
    return file.getvalue()


def checkpoint():
    levels = bytes(6) + np.float32(2).tobytes()
    options = 0x101, (8,), b"dim: 3\0\0"
    return marian_binary(
        {"o": options, "b": (0x404, (1, 1), bytes(4)), "W": (0x4101, (2, 3), levels)}
    )


def lexicon():
    return struct.pack("<9Q2I", 0xF11A48D5013417F5, 0, 2, 2, 3, 2, 0, 1, 2, 1, 3)


class Answering(httpx.AsyncBaseTransport):
    def __init__(self, body):
        self.body = body

    async def handle_async_request(self, request):
        body = httpx.ByteStream(self.body)
        return httpx.Response(200, stream=body, extensions={"network_stream": None})


def remote(ask, body):
    """What it returns goes on to a client, so it must have a form in JSON."""

    async def answer():
        server = RemoteConnection("http://127.0.0.1", None)
        server._pools.get().transport = Answering(body)
        json.dumps(await ask(server), ensure_ascii=False, default=vars).encode()

    asyncio.run(answer())


async def remote_reply(server):
    return [p async for p in RemoteChat(server, "m").reply([Message("user", "Hi")], Sampling())]


async def remote_translation(server, is_deepl=False):
    translator = RemoteTranslator(server, "id", ("en", "pt"), is_deepl=is_deepl)
    return [
        output.text
        for output in await translator.translate([SourceSentence("Hi")], Urgency.REQUEST)
    ]


def as_events(data):
    return b"".join(b"data: %b\n\n" % line for line in data.splitlines())


def probed(data):
    async def read():
        (reader := asyncio.StreamReader()).feed_data(data)
        reader.feed_eof()
        connection = probe_http.HttpConnection((reader, io.BytesIO()))
        with suppress(ProbeFailure):
            await connection.ask(httpx.Request("GET", "http://127.0.0.1"))
            with expecting("a reply"):
                await probe_chat._read_chat(
                    connection, probe_chat._StreamedChat(), ProbeAttempt(0, 0)
                )
            probe_http.server_timing(connection.headers.get_list("server-timing"))

    asyncio.run(read())


def objective(text):
    with suppress(ValueError):  # which pydantic makes a setting's error of
        Objective.parse(text)


def tool_words(text):
    return (
        wording.attempts(text),
        [*dates.find_dates(text, dates.Calendar(date(2027, 1, 2)))],
        [*dates.find_birth_dates(text, dates.Calendar(date(2027, 1, 2)))],
        [*times.find_times(text, loose=True)],
    )


def tool_grammar(data):
    return call_grammar([ToolSpec("find", "", json_fields(data))])


CHUNKS = lines(
    {"choices": [{"delta": {"content": "Hi"}}]},
    {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"name": "a"}}]}}]},
    {"choices": [{"delta": {"tool_calls": [{"id": "c", "function": {"arguments": "{}"}}]}}]},
    {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 1, "completion_tokens": 2}},
)
HTTP = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
    b'Server-Timing: a;dur=1.5, b;desc="x,y";dur="2"\r\nTransfer-Encoding: chunked\r\n\r\n'
    b"%x\r\n%b\r\n0\r\n\r\n" % (len(as_events(CHUNKS)), as_events(CHUNKS))
)
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello", "weight": 1}]
LOG = lines(
    {"messages": CHAT}, {"request": {"messages": CHAT[:1]}, "choices": [{"message": CHAT[1]}]}
)
JOURNAL = lines({"index": 0, "text": "a", "translation": "b", "format": "text"})
SCHEMA = {
    "properties": {"a": {"$ref": "#/$defs/b"}, "c": {"type": ["array", "null"], "items": {}}},
    "required": ["a"],
    "$defs": {"b": {"anyOf": [{"enum": ["x", 1]}, {"const": 2}, {"$ref": "#"}]}},
}
AUDIO = {"wav": "pcm_s16le", "flac": "flac", "ogg": "libopus", "mp3": "mp3", "mp4": "aac"}
IMAGES = {"PNG": "RGBA", "JPEG": "RGB", "WEBP": "RGB", "TIFF": "L", "HEIF": "RGB"}

# Each has its function, and one that makes its samples.
OF_BYTES = {
    **{
        suffix: (partial(document, suffix), lambda data=data: [data])
        for suffix, data in samples.DOCUMENTS.items()
    },
    ".docx": (partial(document, ".docx"), lambda: [samples.slim(contract())]),
    ".xlsx": (partial(document, ".xlsx"), lambda: [samples.slim(orders())]),
    ".pptx": (partial(document, ".pptx"), lambda: [samples.slim(slides())]),
    ".epub": (partial(document, ".epub"), lambda: [book()]),
    ".pdf": (pdf, lambda: [samples.pdf()]),
    "image": (image, lambda: [picture(*kind) for kind in IMAGES.items()]),
    "audio": (
        lambda data: [*read_audio(data, max_seconds=60)],
        lambda: [recording(*kind) for kind in [*AUDIO.items(), ("webm", "libopus")]],
    ),
    "memory.tmx": (stored("a.tmx", read_file), lambda: [samples.TMX.encode()]),
    "memory.tbx": (stored("a.tbx", read_file), lambda: [samples.TBX.encode()]),
    "memory.csv": (stored("a.csv", read_file), lambda: [samples.TABLE.encode()]),
    "memory.xlsx": (stored("a.xlsx", read_file), lambda: [glossary_workbook()]),
    "settings": (stored("a.toml", Settings.load), lambda: [samples.SETTINGS.encode()]),
    "distill log": (stored("a.jsonl", lambda path: read_log(path, None, Counter())), lambda: [LOG]),
    "journal": (stored("a.jsonl", lambda path: Journal(path).finished()), lambda: [JOURNAL]),
    "bundle": (
        stored("a.zip", lambda path: ModelStore(Settings(cache="cache")).import_bundle(path)),
        lambda: [bundle()],
    ),
    "marian model": (read_checkpoint, lambda: [checkpoint()]),
    "marian shortlist": (lambda data: read_lexicon(data, 2, 4), lambda: [lexicon()]),
    "remote chat": (lambda data: remote(remote_reply, as_events(data)), lambda: [CHUNKS]),
    "remote libretranslate": (
        partial(remote, remote_translation),
        lambda: [lines({"translatedText": ["Olá"]})],
    ),
    "remote deepl": (
        partial(remote, partial(remote_translation, is_deepl=True)),
        lambda: [lines({"translations": [{"text": "Olá"}]})],
    ),
    "probe": (probed, lambda: [HTTP]),
    "form": (form_fields, lambda: [b"q=Hi+%E4%B8%AD&q[]=b&source=en"]),
    "tool schema": (tool_grammar, lambda: [lines(SCHEMA)]),
}
# Each has its function and its sample. Some never get more than a sentence's window.
OF_TEXT = {
    "english speech": (lambda text: normalise(text, "en"), PROSE),
    "chinese speech": (lambda text: normalise(text, "zh"), PROSE),
    "clauses": (lambda text: synthesiser.settled_text(text, finished=False), PROSE),
    "sentences": (lambda text: [*segmentation.find_sentences(text, "en")], PROSE),
    "protected spans": (lambda text: find_spans(text[:WINDOW]), PROSE),
    "numbers": (lambda text: match_numbers(text[:WINDOW], text[1:WINDOW], ("zh", "en")), PROSE),
    "emphasis": (read_emphasis, PROSE),
    "ICU arguments": (find_arguments, PROSE),
    "facts": (lambda text: find_facts(text[: 2 * WINDOW], "en"), PROSE),
    "personal data": (lambda text: redact([text]), PROSE),
    "end of turn": (lambda text: (dictation(text, text), dictation("Your PIN?", text)), PROSE),
    "tool words": (tool_words, PROSE),
    "faq": (lambda text: [*faq.split_passages(text)], samples.MARKDOWN),
    "markup": (lambda text: [*parser.read_markup(text, ("b",))], samples.PAGE),
    "terms": (lambda text: parse_terms(text, "csv", ("en", "pt")), 'door,porta\n"a,b",c,en,pt'),
    "tool calls": (parse_calls, '<tool_call>{"name": "a", "arguments": {"b": [1]}}</tool_call>'),
    "objective": (objective, "p99.5 chat first token under 0.5 s"),
    "probe gate": (lambda text: ProbeObjective.for_kinds(text, {"chat"}), "tpot_ms.p99=40"),
    "network profile": (find_profile, "congested-4g"),
    "moment": (
        lambda text: [parse_moment(t, 1.8e9) for t in text.split(" ")],
        "7d 14:30 2026-03-01",
    ),
    "language": (canonical, "zh-Hant-TW"),
    "file name": (safe_name, "C:\\a/b.c.docx"),
    "traceparent": (parse_traceparent, f"00-{'a' * 32}-{'b' * 16}-01"),
}
