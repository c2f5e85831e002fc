"""Every feature through every interface, on a small input and on ten times as much.

A feature is a subclass of `Feature`. It makes its input, has a method for each interface that
offers it, and checks the output. Audio is sent as fast as it is taken, so the times are all work.
"""

import asyncio
import inspect
import json
import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, Literal

import httpx
from websockets.asyncio.client import connect

from benchmarks.generated import (
    FORMATS,
    TextGenerator,
    html_body,
    is_transcript,
    is_translation,
    long_words,
    plain_text,
    without_tags,
    write_picture,
)
from benchmarks.memory import write_sheet
from benchmarks.processes import (
    OCR,
    T5,
    VOICE_AGENT,
    RunningServer,
    command,
    open_engine,
    pull_model,
    serve,
)
from benchmarks.run import Run, timed
from quickturn import Engine
from quickturn.audio.samples import LISTENING_RATE, resample
from quickturn.conversation.events import ReplyAudio, TurnCommitted
from quickturn.conversation.options import Listening
from quickturn.interpreting.events import Phrase
from quickturn.stt.captions import Caption
from quickturn.translation.memory.files import read_file
from quickturn.translation.messages import Options
from tests.harness.realtime_client import AUDIO, PCM_RATE, over_socket

SEED = "f3a7af"
SETTINGS = VOICE_AGENT | {"translator": T5}
TARGET = "de"
LARGER = 10
CELL_MS = 800  # a cell is repeated until it has taken this long
MOST_ROUNDS = 9
# Each target has slack for the inputs' wording and the machine's drift.
MOST_GROWTH = 13
MOST_OVER_PYTHON = 1.3
INTERFACE_ALLOWANCE_MS = {"python": 0, "cli": 1000, "http": 25, "socket": 25}

REPLY_TOKENS = 8  # so few that every reply has as many
TYPED_WORDS = 6
PACKET_S = 0.1


@dataclass(frozen=True)
class Interfaces:
    """The ways to the same models. Each has a home of its own."""

    engine: Engine
    server: RunningServer
    folder: Path
    loop: asyncio.Runner

    def command(self, *arguments: object, stdin: str = "") -> str:
        return command(*arguments, stdin=stdin, home=self.folder / "cli", **SETTINGS)

    def upload(self, route: str, path: Path, **fields: str) -> httpx.Response:
        return self.server.post(route, files={"file": (path.name, path.read_bytes())}, data=fields)


class Feature(ABC):
    """One row of the table. Its methods `python`, `cli`, `http` and `socket` are what is timed."""

    name: str
    size: int  # of the small input: sentences, entries or terms
    text: str

    def __init__(self, interfaces: Interfaces) -> None:
        self.via = interfaces
        self.engine = interfaces.engine
        self.server = interfaces.server

    @abstractmethod
    def prepare(self, generator: TextGenerator, size: int) -> None:
        """Make a new input."""

    @abstractmethod
    def is_right(self, output: Any) -> bool:
        """Check that an output is a real answer to the input."""


class ChatFeature(Feature):
    """A typed reply of a few tokens. The size is the prompt's."""

    name = "chat"
    size = 1

    def prepare(self, generator: TextGenerator, size: int) -> None:
        self.text = f"{' '.join(generator.orders(size))} Explain at length what happened."

    def is_right(self, output: str) -> bool:
        return len(long_words(output)) > 1

    def python(self) -> str:
        return "".join(self.engine.chat(self.text, max_tokens=REPLY_TOKENS))

    def http(self) -> str:
        messages = [
            {"role": "system", "content": self.engine.settings.instructions},
            {"role": "user", "content": self.text},
        ]
        body = {"messages": messages, "max_tokens": REPLY_TOKENS}
        reply = self.server.post("/v1/chat/completions", json=body).json()
        return str(reply["choices"][0]["message"]["content"])

    async def socket(self) -> str:
        response = {"output_modalities": ["text"], "max_output_tokens": REPLY_TOKENS}
        async with over_socket(self.server.realtime_url) as client:
            await client.send_text(self.text)
            await client.send("response.create", response=response)
            events = await client.receive_until("response.output_text.done")
        return str(events[-1]["text"])


class SpeechFeature(Feature):
    """A text as a whole WAV file."""

    name = "speech"
    size = 1

    def prepare(self, generator: TextGenerator, size: int) -> None:
        self.text = " ".join(generator.sentences(size))
        self.path = self.via.folder / "said.wav"

    def is_right(self, output: bytes) -> bool:
        return is_transcript(self.text, self.engine.transcribe(output, language="en").text)

    def python(self) -> bytes:
        self.engine.speak(self.text).save(self.path)
        return self.path.read_bytes()

    def cli(self) -> bytes:
        self.via.command("speak", "--output", self.path, stdin=self.text)
        return self.path.read_bytes()

    def http(self) -> bytes:
        body = {"input": self.text, "response_format": "wav"}
        return self.server.post("/v1/audio/speech", json=body).content


class ListeningFeature(Feature):
    """A feature whose input is generated text in the default voice."""

    def prepare(self, generator: TextGenerator, size: int) -> None:
        self.text = " ".join(generator.sentences(size))
        self.path = self.via.folder / "speech.wav"
        speech = self.engine.speak(self.text, sample_rate=PCM_RATE)
        speech.save(self.path)
        self.socket_samples = speech.samples
        self.samples = resample(speech.samples, PCM_RATE, LISTENING_RATE)

    def is_right(self, output: str) -> bool:
        return is_transcript(self.text, output)


class VoiceTurnFeature(ListeningFeature):
    """A push-to-talk turn, until the first sound of its reply."""

    name = "voice-turn"
    size = 1

    async def python(self) -> str:
        transcript = ""
        async with self.engine.conversation() as conversation:
            await conversation.configure(Listening(detect_turns=False), conversation.replying)
            await conversation.hear(self.samples)
            await conversation.commit()
            await conversation.respond()
            async for event in conversation.events():
                if isinstance(event, TurnCommitted):
                    transcript = event.item.text
                if isinstance(event, ReplyAudio):
                    break
        return transcript

    async def socket(self) -> str:
        session = {"type": "realtime", "audio": {"input": {"turn_detection": None}}}
        async with over_socket(self.server.realtime_url) as client:
            await client.send("session.update", session=session)
            await client.stream(self.socket_samples, PACKET_S, paced=False)
            await client.send("input_audio_buffer.commit")
            await client.send("response.create")
            events = await client.receive_until(AUDIO)
        wanted = "conversation.item.input_audio_transcription.completed"
        return "".join(event["transcript"] for event in events if event["type"] == wanted)


class TranscriptionFeature(ListeningFeature):
    """The transcript of a file."""

    name = "transcription"
    size = 2

    def python(self) -> str:
        return self.engine.transcribe(self.path).text

    def cli(self) -> str:
        return self.via.command("transcribe", self.path)

    def http(self) -> str:
        return str(self.via.upload("/v1/audio/transcriptions", self.path).json()["text"])


class SubtitlesFeature(ListeningFeature):
    """The translated subtitles of a file."""

    name = "subtitles"
    size = 2

    def is_right(self, output: str) -> bool:
        return is_translation(self.text, output)

    def python(self) -> str:
        return self.engine.subtitle(self.path, to=TARGET).text("srt")

    def cli(self) -> str:
        return self.via.command("caption", self.path, "--to", TARGET)

    def http(self) -> str:
        fields = {"target_language": TARGET, "response_format": "srt"}
        return self.via.upload("/v1/audio/translations", self.path, **fields).text


class CaptionsFeature(ListeningFeature):
    """Live captions, until the last word."""

    name = "captions"
    size = 1
    target: str | None = None

    def python(self) -> str:
        events = self.engine.interpret(self.samples, source="en", to=self.target, spoken=False)
        if self.target:
            return "".join(event.text for event in events if isinstance(event, Phrase))
        return "".join(event.text for event in events if isinstance(event, Caption))

    async def socket(self) -> str:
        audio = {
            "input": {"transcription": {"language": "en"}},
            "output": {"language": self.target},
        }
        session = {"audio": audio, "quickturn": {"spoken": False}}
        async with over_socket(self.server.socket_url("/v1/realtime/translations")) as client:
            await client.send("session.update", session=session)
            await client.stream(self.socket_samples, PACKET_S, paced=False)
            await client.send("session.close")
            events = await client.receive_until("session.closed")
        wanted = f"session.{'output' if self.target else 'input'}_transcript.delta"
        return "".join(event["delta"] for event in events if event["type"] == wanted)


class InterpretingFeature(CaptionsFeature):
    """Live translation as text, until the last word."""

    name = "interpreting"
    target = TARGET

    def is_right(self, output: str) -> bool:
        return is_translation(self.text, output)


class TextFeature(Feature):
    """Translation with the source left to be detected, as most callers leave it."""

    name = "translate-text"
    size = 8
    format: Literal["text", "html"] = "text"

    def prepare(self, generator: TextGenerator, size: int) -> None:
        join = html_body if self.format == "html" else plain_text
        self.text = join(generator.orders(size))
        self.fields = {"q": self.text, "source": "auto", "target": TARGET, "format": self.format}

    def is_right(self, output: str) -> bool:
        same_tags = sorted(re.findall("<.*?>", self.text)) == sorted(re.findall("<.*?>", output))
        return same_tags and is_translation(without_tags(self.text), without_tags(output))

    def python(self) -> str:
        return self.engine.translate(self.text, to=TARGET, format=self.format).text

    def cli(self) -> str:
        flags = "--to", TARGET, "--format", self.format
        return self.via.command("translate", *flags, stdin=self.text)

    def http(self) -> str:
        return str(self.server.post("/translate", json=self.fields).json()["translatedText"])

    async def socket(self) -> str:
        async with connect(self.server.socket_url("/translate/live")) as socket:
            await socket.send(json.dumps(self.fields))
            return str(json.loads(await socket.recv())["translatedText"])


class HtmlFeature(TextFeature):
    """Translation of paragraphs that each have a word in bold."""

    name = "translate-html"
    format = "html"


class DetectionFeature(Feature):
    """The language of Spanish text."""

    name = "detection"
    size = 1

    def prepare(self, generator: TextGenerator, size: int) -> None:
        self.text = " ".join(generator.spanish(size))

    def is_right(self, output: str) -> bool:
        return output == "es"

    async def python(self) -> str:
        return (await self.engine.translation.detect(self.text))[0].language

    def http(self) -> str:
        return str(self.server.post("/detect", json={"q": self.text}).json()[0]["language"])


class TypingFeature(Feature):
    """The answers to a text as it stands after each of its last few words."""

    name = "typing"
    size = 2

    def prepare(self, generator: TextGenerator, size: int) -> None:
        self.text = plain_text(generator.orders(size))
        ends = [word.end() for word in re.finditer(r"\S+", self.text)]
        self.edits = [self.text[:end] for end in ends[-TYPED_WORDS:]]

    def is_right(self, output: str) -> bool:
        return is_translation(self.text, output)

    async def python(self) -> str:
        box = self.engine.translation.typing(Options(TARGET, "en"))
        for edit in self.edits:
            translation = await box.edit(edit)
        return translation.text

    async def socket(self) -> str:
        url = self.server.socket_url(f"/translate/live?source=en&target={TARGET}")
        async with connect(url) as socket:
            for edit in self.edits:
                await socket.send(json.dumps({"q": edit}))
                reply = json.loads(await socket.recv())
        return str(reply["translatedText"])


class FileFeature(Feature):
    """A document of one format, from its file to its translated file."""

    size = 12

    def __init__(self, interfaces: Interfaces, suffix: str) -> None:
        super().__init__(interfaces)
        self.name = f"file-{suffix}"
        self.suffix = suffix
        self.path = interfaces.folder / f"original.{suffix}"
        self.output_path = interfaces.folder / f"translated.{suffix}"

    def prepare(self, generator: TextGenerator, size: int) -> None:
        sentences = generator.orders(size)
        self.text = " ".join(sentences)
        self.path.write_bytes(FORMATS[self.suffix].write(sentences))

    def is_right(self, output: bytes) -> bool:
        return is_translation(self.text, FORMATS[self.suffix].read(output))

    def python(self) -> bytes:
        self.engine.translate_file(self.path, self.output_path, to=TARGET)
        return self.output_path.read_bytes()

    def cli(self) -> bytes:
        self.via.command("translate", "--to", TARGET, "--file", self.path, "-o", self.output_path)
        return self.output_path.read_bytes()

    def http(self) -> bytes:
        job = self.via.upload("/jobs", self.path, target=TARGET).json()
        result = self.server.http.get(f"/jobs/{job['id']}/result", params={"wait": 300})
        return result.raise_for_status().content


class ImageFeature(FileFeature):
    """A picture of text, translated and drawn again."""

    size = 2

    def __init__(self, interfaces: Interfaces) -> None:
        super().__init__(interfaces, "png")
        self.name = "image"

    def prepare(self, generator: TextGenerator, size: int) -> None:
        sentences = generator.sentences(size)
        self.text = " ".join(sentences)
        self.path.write_bytes(write_picture(sentences))

    def is_right(self, output: bytes) -> bool:
        read = " ".join(paragraph.text for paragraph in self.engine.read_image(output))
        return is_translation(self.text, read)

    def http(self) -> bytes:
        fields = {"target": TARGET, "response_format": "image"}
        return self.via.upload("/v1/images/translations", self.path, **fields).content


class ImportFeature(Feature):
    """A feature whose input is a sheet of entries, and whose output is how many were stored."""

    size = 1000

    def write_entries(self, texts: list[str]) -> None:
        self.entries = [(text, text.upper()) for text in dict.fromkeys(texts)]
        self.path = self.via.folder / "sheet.csv"
        write_sheet(self.path, self.entries)

    def is_right(self, output: int) -> bool:
        return output == len(self.entries)

    def import_by_command(self, store: str, *flags: str) -> int:
        printed = self.via.command(store, "import", self.path, *flags)
        return int(printed.split()[1].replace(",", ""))


class MemoryImportFeature(ImportFeature):
    """Sentences added to the translation memory."""

    name = "memory-import"

    def prepare(self, generator: TextGenerator, size: int) -> None:
        self.write_entries(generator.orders(size))

    def python(self) -> int:
        return self.engine.translation.memory.remember_all(read_file(self.path).entries)

    def cli(self) -> int:
        return self.import_by_command("memory")

    def http(self) -> int:
        entries = [
            {"source": "en", "target": TARGET, "text": text, "translation": translation}
            for text, translation in self.entries
        ]
        return int(self.server.post("/memory", json={"entries": entries}).json()["stored"])


class GlossaryImportFeature(ImportFeature):
    """Terms made into a glossary."""

    name = "glossary-import"

    def prepare(self, generator: TextGenerator, size: int) -> None:
        self.write_entries(generator.terms(size))

    def python(self) -> int:
        terms = read_file(self.path, terms=True).entries
        return sum(self.engine.translation.memory.create_glossary("parts", terms).pairs.values())

    def cli(self) -> int:
        return self.import_by_command("glossary", "--no-default")

    def http(self) -> int:
        body = {
            "name": "parts",
            "source_lang": "en",
            "target_lang": TARGET,
            "entries": "\n".join("\t".join(entry) for entry in self.entries),
            "entries_format": "tsv",
        }
        return int(self.server.post("/v2/glossaries", json=body).json()["entry_count"])


def _features(interfaces: Interfaces) -> Iterator[Feature]:
    yield ChatFeature(interfaces)
    yield SpeechFeature(interfaces)
    yield VoiceTurnFeature(interfaces)
    yield TranscriptionFeature(interfaces)
    yield SubtitlesFeature(interfaces)
    yield CaptionsFeature(interfaces)
    yield InterpretingFeature(interfaces)
    yield TextFeature(interfaces)
    yield HtmlFeature(interfaces)
    yield DetectionFeature(interfaces)
    yield TypingFeature(interfaces)
    yield ImageFeature(interfaces)
    for suffix in FORMATS:
        yield FileFeature(interfaces, suffix)
    # Imports come last: once a home has a database, every translation there opens it.
    yield MemoryImportFeature(interfaces)
    yield GlossaryImportFeature(interfaces)


def sweep(run: Run) -> None:
    """Time each feature through each of its interfaces. Under `--quick`, only the small input."""
    pull_model(OCR)
    failed = []
    with (
        TemporaryDirectory() as folder,
        asyncio.Runner() as loop,
        open_engine(**SETTINGS) as engine,
        serve(only="translate", **SETTINGS) as server,  # the other models load on first use
    ):
        for feature in _features(Interfaces(engine, server, Path(folder), loop)):
            run.heading(feature.name)
            try:
                _measure_feature(run, feature)
            except Exception:  # the other features are still worth having
                traceback.print_exc()
                failed.append(feature.name)
    if failed:
        raise RuntimeError(f"These features failed: {', '.join(failed)}.")


def _measure_feature(run: Run, feature: Feature) -> None:
    sizes = run.size([feature.size, feature.size * LARGER], [feature.size])
    python_ms: dict[int, float] = {}
    for interface, allowance_ms in INTERFACE_ALLOWANCE_MS.items():
        if not hasattr(feature, interface):
            continue
        if interface != "cli" and not run.quick:  # a command's user waits for its start every time
            _time_once_ms(feature, interface, feature.size, "warming")
        times_ms = {size: _median_ms(run, feature, interface, size) for size in sizes}
        for size, took_ms in times_ms.items():
            limit_ms = MOST_OVER_PYTHON * python_ms[size] + allowance_ms if python_ms else None
            run.figure(f"{interface}, size {size:,}, ms", took_ms, at_most=limit_ms)
        if len(sizes) > 1:
            growth = times_ms[sizes[1]] / times_ms[sizes[0]]
            run.figure(f"{interface}: growth", growth, at_most=MOST_GROWTH)
        if interface == "python":
            python_ms = times_ms


def _median_ms(run: Run, feature: Feature, interface: str, size: int) -> float:
    times_ms: list[float] = []
    while sum(times_ms) < CELL_MS and len(times_ms) < run.size(MOST_ROUNDS, 1):
        times_ms.append(_time_once_ms(feature, interface, size, f"round {len(times_ms)}"))
    return median(times_ms)


def _time_once_ms(feature: Feature, interface: str, size: int, turn: str) -> float:
    feature.prepare(TextGenerator(f"{SEED} {feature.name} {size}", f"{interface} {turn}"), size)
    method = getattr(feature, interface)
    if inspect.iscoroutinefunction(method):
        output, took_ms = timed(feature.via.loop.run, method())
    else:
        output, took_ms = timed(method)
    if not feature.is_right(output):
        raise RuntimeError(f"The output through {interface} is wrong: {output!r:.1000}")
    return took_ms
