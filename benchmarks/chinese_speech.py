"""Synthesised Mandarin: how well it is recognised again, how soon it starts and what it costs.

The peer is Kokoro's ONNX export, run whole on the same phonemes, as other programs run it.
"""

import argparse
import asyncio
import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.clips import MANIFEST_HELP, error_rate, read_manifest
from benchmarks.report import Report, percentile
from quickturn import Engine
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence
from quickturn.models.kokoro import CONFIG, SAMPLE_RATE
from quickturn.models.onnx.session import OnnxSession
from quickturn.tts.normalise import normalise

VOICE, ASR = "kokoro-82m", "openai/whisper-small"


@dataclass(frozen=True)
class Take:
    samples: Samples
    first_sound_s: float  # with the silence that it opens with
    work_s: float


async def streamed(engine: Engine, text: str) -> Take:
    started, chunks, first_s = time.perf_counter(), [], 0.0
    async for chunk in engine.aspeak(text, language="zh", sample_rate=LISTENING_RATE):
        first_s = first_s or time.perf_counter() - started
        chunks.append(chunk)
    return Take(np.concatenate(chunks), first_s, time.perf_counter() - started)


async def whole(engine: Engine, export: Path, texts: list[str]) -> list[Take]:
    voice, folder = await engine.models.voice(), engine.models.store.path(VOICE)
    config, styles = json.loads((folder / CONFIG).read_bytes()), np.load(folder / "styles.npy")
    speaker = config["speakers"].index(engine.models.store.speaker(str(engine.settings.voice)))
    session, takes = OnnxSession(export, engine.models.threads), []
    for text in texts:
        started = time.perf_counter()
        ids = [config["ids"][phoneme] for phoneme in voice.phonemes(normalise(text, "zh"))]
        style = styles[speaker, len(ids) - 1][None]
        samples = session(np.array([[0, *ids, 0]]), style, np.ones(1, "f"))[0].ravel()
        work_s, quiet_s = time.perf_counter() - started, np.argmax(samples > 0.01) / SAMPLE_RATE
        takes.append(Take(resample(samples, SAMPLE_RATE, LISTENING_RATE), work_s + quiet_s, work_s))
    return takes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help=MANIFEST_HELP)
    parser.add_argument("--voice", default=VOICE)
    parser.add_argument("--sentences", type=int)
    parser.add_argument("--peer", type=Path, help="onnx/model.onnx, from Kokoro's repository")
    args = parser.parse_args()
    texts = [f"{clip.text}。" for clip in read_manifest(args.manifest)[: args.sentences]]
    report = Report()
    with Engine(asr=ASR, voice=args.voice) as engine:
        engine.speak("你好。")
        runs = {"quickturn": [asyncio.run(streamed(engine, text)) for text in texts]}
        if args.peer:
            runs["Whole export"] = asyncio.run(whole(engine, args.peer, texts))
        for name, takes in runs.items():
            clips = (np.concatenate([silence(LISTENING_RATE // 3), take.samples]) for take in takes)
            # Whisper writes some numbers as digits, and the sentences have them in characters.
            heard = [normalise(engine.transcribe(clip, language="zh").text, "zh") for clip in clips]
            errors = error_rate([(text, "zh") for text in texts], heard)
            target = 15 if name == "quickturn" else None
            report.figure(f"{name}: character errors, %", errors, at_most=target)
            for rank in 50, 95:
                first_ms = percentile([take.first_sound_s * 1000 for take in takes], rank)
                report.figure(f"{name}: first sound, p{rank}, ms", first_ms)
            work_s = sum(take.work_s for take in takes)
            audio_s = sum(len(take.samples) for take in takes) / LISTENING_RATE
            report.figure(f"{name}: work for a second of audio, ms", 1000 * work_s / audio_s)
            report.figure(f"{name}: work for a sentence, ms", 1000 * work_s / len(takes))
    report.exit()


if __name__ == "__main__":
    main()
