"""Live speech translation over the socket, in real time, beside whole-sentence translation."""

import argparse
import asyncio
import base64
import csv
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from websockets.asyncio.client import connect

from benchmarks.report import Report, percentile
from benchmarks.serving import ASR, VOICE, serving
from quickturn.audio import wire
from quickturn.audio.files import read_audio
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence
from quickturn.engine import Engine
from quickturn.models.comparison import chrf
from quickturn.models.silero import FRAME_SAMPLES, Silero

RATE, PACKET_S, LEAD_S, TRAIL_S = 24_000, 0.04, 0.3, 1.5
READER = "en_US-john-medium"


@dataclass(frozen=True)
class Sentence:
    samples: Samples  # they stop where the speech does
    trail: Samples  # what the recording holds after that
    language: str
    reference: str

    @property
    def end_s(self) -> float:
        return len(self.samples) / LISTENING_RATE

    def pcm(self, rate: int) -> bytes:
        room = np.random.default_rng(0).normal(0, 3e-4, int(TRAIL_S * LISTENING_RATE))
        trail = np.concatenate([self.trail, room], dtype=np.float32)[: len(room)]
        whole = np.concatenate([self.samples, trail])
        return wire.encode(resample(whole, LISTENING_RATE, rate), "pcm16")


@dataclass
class Run:
    heard: str = ""
    text: str = ""
    words_s: list[float] = field(default_factory=list)  # when each word was committed
    last_s: float = 0.0
    audio_s: float | None = None
    shown: list[str] = field(default_factory=list)  # with the tentative words
    erased: int = 0

    def note(self, event: dict[str, str], at_s: float) -> None:
        match event["type"]:
            case "session.input_transcript.delta":
                self.heard += event["delta"]
            case "session.output_transcript.delta":
                self.text += event["delta"]
                self.last_s = at_s if any(map(str.isalnum, event["delta"])) else self.last_s
                self.words_s += [at_s] * (len(self.text.split()) - len(self.words_s))
            case "quickturn.output_transcript.tentative":
                old, self.shown = self.shown, (self.text + event["text"]).split()
                pairs = enumerate(zip(old, [*self.shown, ""], strict=False))
                self.erased += len(old) - next((n for n, (a, b) in pairs if a != b), len(old))
            case "session.output_audio.delta" if self.audio_s is None:
                self.audio_s = at_s
            case "error":
                raise SystemExit(event["error"])


def laal_s(delays_s: Sequence[float], source_s: float, reference_words: int) -> float:
    """Length-adaptive average lagging. The delays are the clock's, so it counts computation."""
    pace_s = source_s / max(len(delays_s), reference_words)
    count = next((n for n, at_s in enumerate(delays_s, 1) if at_s >= source_s), len(delays_s))
    return float(np.mean([at_s - n * pace_s for n, at_s in enumerate(delays_s[:count])]))


def spoken_part(samples: Samples, detector: Silero) -> tuple[Samples, Samples]:
    """The end is the last 10 ms within 25 dB of the speech, near where the detector lets go."""
    scores = np.array([probability for _, probability in detector.stream().push(samples)])
    first, last = np.flatnonzero(scores >= 0.5)[[0, -1]] * FRAME_SAMPLES
    first = max(first - int(LEAD_S * LISTENING_RATE), 0)
    speech = samples[first : last + FRAME_SAMPLES]
    powers = np.square(speech[: len(speech) // 160 * 160]).reshape(-1, 160).mean(axis=1)
    end = first + 160 * (1 + np.flatnonzero(powers > np.percentile(powers, 90) / 10**2.5)[-1])
    return samples[first:end], samples[end:]


def read_sentences(args: argparse.Namespace) -> list[Sentence]:
    with args.table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    rows = [row for row in rows if not args.only or row.get("language") in args.only]
    sentences = []
    with Engine(voice=READER) as engine:
        detector = asyncio.run(engine.models.voice_activity())
        for row in rows[:: args.every]:
            if "file" in row:
                samples = np.concatenate(list(read_audio(args.table.parent / row["file"])))
            else:
                read = engine.speak(row["en"], sample_rate=LISTENING_RATE).samples
                samples = np.concatenate([silence(int(LEAD_S * LISTENING_RATE)), read])
            reference = row.get(f"translation_{args.to}") or row[args.to]
            parts = spoken_part(samples, detector)
            sentences.append(Sentence(*parts, row.get("language", "en"), reference))
    return sentences


async def live(url: str, sentence: Sentence, args: argparse.Namespace) -> Run:
    audio = {"input": {"transcription": {"language": sentence.language}}}
    extras = {"path": args.path, "wait_k": args.wait_k}
    session = {"audio": audio | {"output": {"language": args.to}}, "quickturn": extras}
    run, pcm, size = Run(), sentence.pcm(RATE), 2 * int(PACKET_S * RATE)
    async with connect(f"{url}/translations", max_size=None) as socket:
        await socket.send(json.dumps({"type": "session.update", "session": session}))
        for _ in "created", "updated":
            run.note(json.loads(await socket.recv()), 0)
        started = time.perf_counter()

        async def speak() -> None:
            for at in range(0, len(pcm), size):
                await asyncio.sleep(started + (at + size) / 2 / RATE - time.perf_counter())
                packet = base64.b64encode(pcm[at : at + size]).decode()
                append = {"type": "session.input_audio_buffer.append", "audio": packet}
                await socket.send(json.dumps(append))
            await socket.send(json.dumps({"type": "session.close"}))

        speaking = asyncio.create_task(speak())
        async for message in socket:
            run.note(json.loads(message), time.perf_counter() - started)
        await speaking
    return run


def whole(engine: Engine, sentence: Sentence, to: str, path: str) -> str:
    audio = np.concatenate([sentence.samples, sentence.trail])
    if path == "speech":
        return engine.transcribe(audio, language=sentence.language, to_english=True).text
    heard = engine.transcribe(audio, language=sentence.language).text
    return engine.translate(heard, to=to, source=sentence.language).text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table",
        type=Path,
        help="TSV with the columns file, language and translation_en; or with en, to be read "
        "aloud by Piper, and a column named as the target language",
    )
    parser.add_argument("--to", default="en")
    parser.add_argument("--only", nargs="+", metavar="LANGUAGE")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--path", choices=["text", "speech"], default="text")
    parser.add_argument("--translator", default="google-t5/t5-small")
    parser.add_argument("--wait-k", type=int)
    parser.add_argument("--verbose", action="store_true")
    args, report = parser.parse_args(), Report()
    sentences = read_sentences(args)
    flags = "--only", "interpret", "--asr", ASR, "--voice", VOICE, "--translator", args.translator
    with serving(*flags) as server:
        runs = [asyncio.run(live(server.realtime_url, each, args)) for each in sentences]
    with Engine(asr=ASR, translator=args.translator) as engine:
        wholes = [whole(engine, each, args.to, args.path) for each in sentences]
        by_ear = args.to == "en" and args.path == "text"
        heard = [whole(engine, each, args.to, "speech") for each in sentences if by_ear]
        captioned = [
            engine.translate(run.heard, to=args.to, source=each.language).text
            for run, each in zip(runs, sentences, strict=True)
            if args.path == "text"
        ]

    done = [(run, each) for run, each in zip(runs, sentences, strict=True) if run.text]
    for run, each, text in zip(runs, sentences, wholes, strict=True):
        if args.verbose:
            print(f"{1000 * (run.last_s - each.end_s):5.0f} ms  {run.text}\n   whole  {text}")
    references = [each.reference for each in sentences]
    report.figure("sentences", len(sentences))
    report.figure("sentences with no translation", len(sentences) - len(done))
    last_ms = [1000 * (run.last_s - each.end_s) for run, each in done]
    report.figure("end to last translated word: p50, ms", percentile(last_ms, 50), at_most=500)
    report.figure("end to last translated word: p95, ms", percentile(last_ms, 95))
    if audio_ms := [1000 * (run.audio_s - each.end_s) for run, each in done if run.audio_s]:
        report.figure(
            "end to first translated audio: p50, ms", percentile(audio_ms, 50), at_most=700
        )
        report.figure("end to first translated audio: p95, ms", percentile(audio_ms, 95))
    if heard:
        report.figure("whole sentences by ear: chrF", chrf(heard, references))
    report.figure("whole sentences: chrF", whole_chrf := chrf(wholes, references))
    if captioned:  # what is lost to live recognition, before any is lost to live translation
        report.figure("whole sentences of the live captions: chrF", chrf(captioned, references))
    report.figure("live: chrF", chrf([r.text for r in runs], references), at_least=whole_chrf - 3)
    lags_s = [laal_s(run.words_s, each.end_s, len(each.reference.split())) for run, each in done]
    report.figure("live: LAAL, ms", 1000 * float(np.mean(lags_s)))
    report.figure(
        "whole sentences: LAAL at least, ms", 1000 * float(np.mean([e.end_s for _, e in done]))
    )
    erasure = sum(run.erased for run in runs) / sum(len(run.words_s) for run in runs)
    report.figure("tentative words erased, for each final word", erasure)
    report.exit()


if __name__ == "__main__":
    main()
