"""The features that listen. Audio is sent as fast as it is taken, so the time is all work."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.sweep.author import Author, is_transcript, is_translation
from benchmarks.sweep.bench import Bench, Feature
from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Samples, resample
from quickturn.interpreting.events import Phrase
from quickturn.stt.captions import Caption

SOCKET_RATE, PACKET_SAMPLES = 24_000, 2400


@dataclass(frozen=True)
class Recording:
    text: str
    path: Path
    samples: Samples
    packets: list[str]  # as the sockets take them


def record(bench: Bench, author: Author, sentences: int) -> Recording:
    text, path = " ".join(author.sentences(sentences)), bench.folder / "speech.wav"
    (speech := bench.engine.speak(text, sample_rate=SOCKET_RATE)).save(path)
    parts = np.split(speech.samples, range(PACKET_SAMPLES, len(speech.samples), PACKET_SAMPLES))
    packets = [base64.b64encode(wire.encode(part, "pcm16")).decode() for part in parts]
    return Recording(text, path, resample(speech.samples, SOCKET_RATE, LISTENING_RATE), packets)


def was_heard(_: Bench, recording: Recording, text: str) -> bool:
    return is_transcript(recording.text, text)


def _was_interpreted(_: Bench, recording: Recording, text: str) -> bool:
    return is_translation(recording.text, text)


def _live_in_python(bench: Bench, recording: Recording, to: str | None) -> str:
    events = bench.engine.interpret(recording.samples, source="en", to=to, spoken=False)
    return "".join(e.text for e in events if isinstance(e, Phrase if to else Caption))


def _live_over_socket(bench: Bench, recording: Recording, to: str | None) -> str:
    audio = {"input": {"transcription": {"language": "en"}}, "output": {"language": to}}
    with bench.socket("/v1/realtime/translations") as socket:
        socket.send(type="session.update", session={"audio": audio, "quickturn": {"spoken": False}})
        for packet in recording.packets:
            socket.send(type="session.input_audio_buffer.append", audio=packet)
        socket.send(type="session.close")
        events = socket.until("session.closed")
    wanted = f"session.{'output' if to else 'input'}_transcript.delta"
    return "".join(event["delta"] for event in events if event["type"] == wanted)


def features() -> Iterator[Feature[Recording, str]]:
    yield Feature(
        *("transcription", 2, "sentences", record, was_heard),
        {
            "python": lambda b, r: b.engine.transcribe(r.path).text,
            "cli": lambda b, r: b.command("transcribe", r.path),
            "http": lambda b, r: b.upload("/v1/audio/transcriptions", r.path).json()["text"],
        },
    )
    yield Feature(
        *("subtitles", 2, "sentences", record, _was_interpreted),
        {
            "python": lambda b, r: b.engine.subtitle(r.path, to=b.to).text("srt"),
            "cli": lambda b, r: b.command("caption", r.path, "--to", b.to),
            "http": lambda b, r: (
                b.upload(
                    "/v1/audio/translations", r.path, target_language=b.to, response_format="srt"
                ).text
            ),
        },
    )
    yield Feature(
        *("captions", 1, "sentences", record, was_heard),
        {
            "python": lambda b, r: _live_in_python(b, r, None),
            "socket": lambda b, r: _live_over_socket(b, r, None),
        },
    )
    yield Feature(
        *("interpreting", 1, "sentences", record, _was_interpreted),
        {
            "python": lambda b, r: _live_in_python(b, r, b.to),
            "socket": lambda b, r: _live_over_socket(b, r, b.to),
        },
    )
