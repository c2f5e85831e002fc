"""An execution provider against the CPU's: the time of four jobs, and whether the results agree."""

import argparse
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.clips import MANIFEST_HELP, read_manifest
from benchmarks.report import Report, percentile
from benchmarks.sentences import SAMPLE_HELP, sample_file, timed
from benchmarks.serving import ASR, VOICE
from quickturn import Engine
from quickturn.audio.samples import Samples

Results = dict[str, list[tuple[Any, float]]]  # by job: each output, and its seconds


def run(args: argparse.Namespace) -> Results:
    """A job's first result is a repeat of its second, and includes loading the model."""

    def some(inputs: Sequence[Any]) -> list[Any]:
        return [inputs[0], *inputs[:: max(len(inputs) // args.count, 1)][: args.count]]

    sentences = some(args.sample.sources)
    with Engine(provider=args.provider, asr=ASR, voice=VOICE, translator=args.translator) as engine:
        jobs: dict[str, tuple[Callable[[Any], Any], list[Any]]] = {
            "Transcription": (
                lambda samples: engine.transcribe(samples).text,
                [clip.samples() for clip in some(read_manifest(args.manifest))],
            ),
            "Speech": (lambda text: engine.speak(text).samples, sentences),
            "Translation": (
                lambda text: engine.translate(text, to=args.to, source="en", cache=False).text,
                sentences,
            ),
            "OCR": (
                lambda path: " ".join(found.text for found in engine.read_image(path)),
                some(sorted(args.images.glob("*.*g"))),
            ),
        }
        results = {job: [timed(work, x) for x in inputs] for job, (work, inputs) in jobs.items()}
        for model in engine.models.in_use():
            print(f"{model.id}: {model.provider}", file=sys.stderr)
        return results


def run_in(python: str, provider: str) -> Results:
    with TemporaryDirectory() as folder:
        flags = "--provider", provider, "--into", str(into := Path(folder, "results"))
        subprocess.run([python, "-m", "benchmarks.providers", *sys.argv[1:], *flags], check=True)
        results: Results = pickle.loads(into.read_bytes())
    return results


def likeness(one: str | Samples, other: str | Samples) -> float:
    """The share of characters in common, or the correlation of two sounds."""
    if isinstance(one, str) or isinstance(other, str):
        return SequenceMatcher(None, str(one), str(other), autojunk=False).ratio()
    return float(np.corrcoef(one, other)[0, 1]) if len(one) == len(other) else 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help=MANIFEST_HELP)
    parser.add_argument("sample", type=sample_file, help=SAMPLE_HELP)
    parser.add_argument("images", type=Path, help="a folder of JPEG and PNG files")
    parser.add_argument("--provider", default="openvino")
    parser.add_argument("--python", default=sys.executable, help="of an environment that has it")
    parser.add_argument("--translator", default="google-t5/t5-small")
    parser.add_argument("--to", default="de")
    parser.add_argument("--count", type=int, default=15, help="inputs for each job")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    if (args := parser.parse_args()).into:
        args.into.write_bytes(pickle.dumps(run(args)))
        return
    sides = {"cpu": run_in(sys.executable, "cpu"), "other": run_in(args.python, args.provider)}
    report = Report()
    for job in sides["cpu"]:
        for name, results in zip(("cpu", args.provider), sides.values(), strict=True):
            first_s, *seconds = (took_s for _, took_s in results[job])
            report.figure(f"{job}, {name}: first use, s", first_s)
            report.figure(f"{job}, {name}: p50, ms", 1000 * percentile(seconds, 50))
        pairs = zip(sides["cpu"][job][1:], sides["other"][job][1:], strict=True)
        agreement = mean(likeness(one, other) for (one, _), (other, _) in pairs)
        report.figure(f"{job}: agreement, %", 100 * agreement, at_least=95)
    report.exit()


if __name__ == "__main__":
    main()
