"""The GPU: whether each model's results agree with the CPU's, their times, and the calls held.

A provider holds for a whole process, so each side runs this file as a program.
"""

import asyncio
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.corpora import chat_messages, recordings
from benchmarks.load import NO_LIMIT_CALLS, most_calls
from benchmarks.processes import ASR, LLM, OCR, T5, VOICE, firefox_models, pull_model, serve
from benchmarks.run import ROOT, Run, Unavailable, ms_since, percentile, spread, timed
from benchmarks.transcription import TURBO
from benchmarks.tts import KOKORO_ENGLISH
from quickturn import Engine
from quickturn.audio.samples import LISTENING_RATE
from quickturn.models.onnx.providers import wants_gpu

QUESTION_MS = 40
FIRST_SOUND_MS = 20
CALLS = 100
LANES = (1, 4)


@dataclass(frozen=True)
class Trial:
    """One model's job on some inputs."""

    job: str  # a key of `_JOBS`
    model: str
    settings: dict[str, Any]
    inputs: list[Any]
    at_most_ms: float | None = None


@dataclass(frozen=True)
class Outcome:
    """A trial's results on one provider. Its first input is run twice, to load the model."""

    texts: list[str]
    times_ms: list[float]
    placement: str


def gpu(run: Run) -> None:
    """Run every family on the CPU and on the GPU, and then search for the most calls held."""
    if not wants_gpu("auto"):
        raise Unavailable("it needs an NVIDIA GPU and the gpu extra")
    for make in _trials(run):
        with run.optional():
            _compare(run, make())
    run.heading("Calls, with a chat server by URL")
    settings = {"asr": TURBO, "voice": KOKORO_ENGLISH, "llm": run.peer("chat"), "fillers": False}
    for lanes in LANES:
        with serve(**settings, provider="cuda", lanes=lanes, max_calls=NO_LIMIT_CALLS) as server:
            held = most_calls(run, server, CALLS)
        run.figure(f"The most calls held with lanes = {lanes}", held, at_least=CALLS)


def _trials(run: Run) -> list[Callable[[], Trial]]:
    """List the trials. Each is made when its turn comes, as its model or data may be missing."""
    count = run.size(15, 1)
    messages = spread(chat_messages(run), count)
    clips = [clip.samples() for clip in spread(recordings(run, "questions"), count)]

    def hearing(model: str, at_most_ms: float | None = None) -> Trial:
        return Trial("recognition", model, {"asr": model}, clips, at_most_ms)

    def speaking(model: str) -> Trial:
        return Trial("speech", model, {"voice": model, "asr": ASR}, messages, FIRST_SOUND_MS)

    def translating(model: str, target: str) -> Trial:
        inputs = [(text, target) for text in messages]
        return Trial("translation", model, {"translator": model}, inputs)

    return [
        lambda: hearing(ASR),
        lambda: hearing(TURBO, QUESTION_MS),
        lambda: speaking(VOICE),
        lambda: speaking(KOKORO_ENGLISH),
        lambda: translating(T5, "de"),
        lambda: translating(str(firefox_models(run) / "enpt"), "pt"),
        lambda: Trial("ocr", OCR, {}, spread(sorted(run.path("images").glob("*.*g")), count)),
        lambda: Trial("chat", LLM, {"llm": LLM, "temperature": 0}, messages),
    ]


def _compare(run: Run, trial: Trial) -> None:
    run.heading(f"{trial.job.capitalize()}: {trial.model}")
    pull_model(trial.model)
    cpu = _run_on("cpu", trial)
    cuda = _run_on("cuda", trial)
    print(f"    It runs on: {cuda.placement}", flush=True)
    run.figure("Is on the GPU", not cuda.placement.startswith("cpu"), at_least=1)
    run.figure("CPU: p50, ms", percentile(cpu.times_ms[1:], 50))
    run.figure("GPU: first use, s", cuda.times_ms[0] / 1000)
    run.figure("GPU: p50, ms", percentile(cuda.times_ms[1:], 50), at_most=trial.at_most_ms)
    pairs = zip(cpu.texts, cuda.texts, strict=True)
    agreement = mean(SequenceMatcher(None, *pair, autojunk=False).ratio() for pair in pairs)
    # One token that rounds the other way changes all the rest of a chat reply.
    run.figure(
        "Characters in common, %", 100 * agreement, at_least=60 if trial.job == "chat" else 90
    )


def _run_on(provider: str, trial: Trial) -> Outcome:
    with TemporaryDirectory() as folder:
        file = Path(folder, "trial.pickle")
        file.write_bytes(pickle.dumps(vars(trial)))
        arguments = [sys.executable, "-m", "benchmarks.providers", provider, str(file)]
        subprocess.run(arguments, check=True, cwd=ROOT)
        return Outcome(**pickle.loads(file.read_bytes()))


def _hear(engine: Engine, samples: Any) -> tuple[str, float]:
    return timed(lambda: engine.transcribe(samples).text)


def _speak(engine: Engine, text: str) -> tuple[str, float]:
    """Return what the speech is recognised as, and the time to its first sound."""

    async def first_sound_ms() -> float:
        started_s = time.perf_counter()
        async with aclosing(engine.aspeak(text)) as chunks:
            await anext(chunks)
            return ms_since(started_s)

    took_ms = asyncio.run(first_sound_ms())
    return engine.transcribe(engine.speak(text, sample_rate=LISTENING_RATE).samples).text, took_ms


def _translate(engine: Engine, request: tuple[str, str]) -> tuple[str, float]:
    text, target = request
    return timed(lambda: engine.translate(text, to=target, source="en", cache=False).text)


def _read(engine: Engine, image: Path) -> tuple[str, float]:
    return timed(lambda: " ".join(found.text for found in engine.read_image(image)))


def _chat(engine: Engine, text: str) -> tuple[str, float]:
    return timed(lambda: "".join(engine.chat(text, max_tokens=16)))


_JOBS: dict[str, Callable[[Engine, Any], tuple[str, float]]] = {
    "recognition": _hear,
    "speech": _speak,
    "translation": _translate,
    "ocr": _read,
    "chat": _chat,
}


def _run_trial(provider: str, trial: Trial) -> Outcome:
    with Engine(provider=provider, **trial.settings) as engine:
        results = [_JOBS[trial.job](engine, each) for each in [trial.inputs[0], *trial.inputs]]
        placement = next(
            model.provider for model in engine.models.in_use() if model.job == trial.job
        )
    return Outcome([text for text, _ in results], [ms for _, ms in results], placement)


if __name__ == "__main__":
    trial_file = Path(sys.argv[2])
    outcome = _run_trial(sys.argv[1], Trial(**pickle.loads(trial_file.read_bytes())))
    trial_file.write_bytes(pickle.dumps(vars(outcome)))
