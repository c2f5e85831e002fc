"""OpenVINO against the CPU provider: the time of four jobs, and whether their results agree.

Each provider needs a build of ONNX Runtime of its own, so each side runs this file as a program.
"""

import pickle
import shutil
import subprocess
import sys
from difflib import SequenceMatcher
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np

from benchmarks.corpora import chat_messages, recordings
from benchmarks.processes import ASR, OCR, T5, VOICE, pull_model
from benchmarks.run import ROOT, Run, Unavailable, percentile, spread, timed
from quickturn import Engine
from quickturn.audio.samples import Samples

JobInputs: TypeAlias = dict[str, list[Any]]
JobResults: TypeAlias = dict[str, list[tuple[Any, float]]]  # each output, and its milliseconds


def openvino(run: Run) -> None:
    """Run the same inputs through the Python API on each provider."""
    python = run.peer("openvino")
    if not shutil.which(python):
        raise Unavailable(f"there is no program {python}")
    for model in ASR, VOICE, T5, OCR:
        pull_model(model)
    count = run.size(15, 1)
    messages = spread(chat_messages(run), count)
    inputs: JobInputs = {
        "Transcription": [clip.samples() for clip in spread(recordings(run, "questions"), count)],
        "Speech": messages,
        "Translation": messages,
        "OCR": spread(sorted(run.path("images").glob("*.*g")), count),
    }
    sides = {
        "cpu": _run_in(sys.executable, "cpu", inputs),
        "openvino": _run_in(python, "openvino", inputs),
    }
    for job in inputs:
        run.heading(job)
        for provider, results in sides.items():
            first_ms, *later_ms = (ms for _, ms in results[job])
            run.figure(f"{provider}: first use, s", first_ms / 1000)
            run.figure(f"{provider}: p50, ms", percentile(later_ms, 50))
        pairs = zip(sides["cpu"][job][1:], sides["openvino"][job][1:], strict=True)
        agreement = mean(_likeness(one, other) for (one, _), (other, _) in pairs)
        run.figure("Agreement, %", 100 * agreement, at_least=95)


def _run_in(python: str, provider: str, inputs: JobInputs) -> JobResults:
    with TemporaryDirectory() as folder:
        file = Path(folder, "jobs.pickle")
        file.write_bytes(pickle.dumps(inputs))
        arguments = [python, "-m", "benchmarks.providers", provider, str(file)]
        subprocess.run(arguments, check=True, cwd=ROOT)
        results: JobResults = pickle.loads(file.read_bytes())
    return results


def _likeness(one: str | Samples, other: str | Samples) -> float:
    """Return the share of characters in common, or the correlation of two sounds."""
    if isinstance(one, str) or isinstance(other, str):
        return SequenceMatcher(None, str(one), str(other), autojunk=False).ratio()
    return float(np.corrcoef(one, other)[0, 1]) if len(one) == len(other) else 0.0


def _run_jobs(provider: str, inputs: JobInputs) -> JobResults:
    """Time each job's inputs. The first is run twice, since its first time loads the model."""
    with Engine(provider=provider, asr=ASR, voice=VOICE, translator=T5) as engine:
        jobs = {
            "Transcription": lambda samples: engine.transcribe(samples).text,
            "Speech": lambda text: engine.speak(text).samples,
            "Translation": lambda t: engine.translate(t, to="de", source="en", cache=False).text,
            "OCR": lambda path: " ".join(found.text for found in engine.read_image(path)),
        }
        results = {}
        for job, work in jobs.items():
            results[job] = [timed(work, given) for given in [inputs[job][0], *inputs[job]]]
        for model in engine.models.in_use():
            print(f"    {model.id}: {model.provider}", flush=True)
    return results


if __name__ == "__main__":
    jobs_file = Path(sys.argv[2])
    job_results = _run_jobs(sys.argv[1], pickle.loads(jobs_file.read_bytes()))
    jobs_file.write_bytes(pickle.dumps(job_results))
