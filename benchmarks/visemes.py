"""Mouth shapes: the delay that they add, and how far their edges are from those in the sound.

The sound's edges are found in the samples alone: between a hiss (s, z, sh, ch, j) and a vowel the
energy moves across 3 kHz, and where a pause ends it rises.
"""

import argparse
import asyncio
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.report import Report, percentile
from benchmarks.serving import VOICE
from quickturn import Engine
from quickturn.audio.samples import Samples
from quickturn.models.onnx.session import Tensor
from quickturn.tts.synthesiser import Synthesiser
from quickturn.tts.visemes import SILENCE, Viseme, merged

RATE = 24_000
WINDOW, HOP_MS = 240, 1
SEARCH_MS = 100  # an edge with nothing like it in the sound this near counts as this far out
QUIET_DB, MIN_PAUSE_MS = 35, 60
HISSES, VOWELS = {"SS", "CH"}, {"aa", "E", "ih", "oh", "ou"}


def heard_edges(samples: Samples) -> dict[str, Tensor]:
    """Milliseconds at which each kind of edge is in the sound."""
    windows = sliding_window_view(np.pad(samples, WINDOW // 2), WINDOW)[:: RATE * HOP_MS // 1000]
    power = np.abs(np.fft.rfft(windows * np.hanning(WINDOW))) ** 2
    treble, smooth = np.fft.rfftfreq(WINDOW, 1 / RATE) >= 3000, np.ones(9) / 9
    low, high = (np.convolve(power[:, band].sum(1), smooth, "same") for band in (~treble, treble))
    hissing = np.diff((high > low).astype(int))
    loud = np.flatnonzero(low + high > np.percentile(low + high, 95) * 10 ** (-QUIET_DB / 10))
    return {
        "vowel to hiss": np.flatnonzero(hissing > 0) * HOP_MS,
        "hiss to vowel": np.flatnonzero(hissing < 0) * HOP_MS,
        "end of a pause": loud[1:][np.diff(loud) * HOP_MS > MIN_PAUSE_MS] * HOP_MS,
    }


def edge_errors(shapes: list[Viseme], samples: Samples) -> list[tuple[str, float]]:
    """Positive where the mouth is late."""
    heard, errors = heard_edges(samples), []
    for before, after in pairwise(shapes):
        if before.name in VOWELS and after.name in HISSES:
            kind = "vowel to hiss"
        elif before.name in HISSES and after.name in VOWELS:
            kind = "hiss to vowel"
        elif before.name == SILENCE and before.start_ms > 0:
            kind = "end of a pause"
        else:
            continue
        errors.append((kind, min([*(after.start_ms - heard[kind]), SEARCH_MS], key=abs)))
    return errors


async def speak(engine: Engine, text: str) -> tuple[Samples, list[Viseme], list[float]]:
    """The sound, its shapes, and the milliseconds that each chunk's shapes took."""
    speaker = Synthesiser(await engine.models.voice(), engine.models.scheduler, 1.0, RATE)
    speaker.write(text)
    speaker.finish()
    chunks, shapes, delays_ms, done_s = [], list[Viseme](), [], 0.0
    async for chunk in speaker.audio():
        started = time.perf_counter()
        shapes += speaker.timeline.visemes(done_s, done_s := done_s + len(chunk) / RATE)
        delays_ms.append((time.perf_counter() - started) * 1000)
        chunks.append(chunk)
    return np.concatenate(chunks), merged(shapes), delays_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a file with a sentence or two on each line")
    parser.add_argument("--voice", default=VOICE)
    parser.add_argument("--lines", type=int, default=40)
    args = parser.parse_args()
    lines = list(filter(str.strip, args.text.read_text("utf-8-sig").splitlines()))[: args.lines]
    errors, delays_ms, report = [], [], Report()
    with Engine(voice=args.voice) as engine:
        for line in lines:
            samples, shapes, delays = asyncio.run(speak(engine, line))
            errors += edge_errors(shapes, samples)
            delays_ms += delays
    report.figure("Delay added to a chunk, p50, ms", percentile(delays_ms, 50))
    report.figure("Delay added to a chunk, p99, ms", percentile(delays_ms, 99), at_most=5)
    for kind in sorted({kind for kind, _ in errors}):
        signed = [error for each, error in errors if each == kind]
        report.figure(f"Lateness at {len(signed)} edges, {kind}, p50, ms", percentile(signed, 50))
    sizes = [abs(error) for _, error in errors]
    report.figure("Error, p50, ms", percentile(sizes, 50), at_most=20)
    report.figure("Error, mean, ms", float(np.mean(sizes)), at_most=20)
    report.figure("Error, p90, ms", percentile(sizes, 90))
    report.exit()


if __name__ == "__main__":
    main()
