"""What a first start chooses beside busy programs, and what the default chat model costs."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from openai import OpenAI

from benchmarks.caller import first_turns, latencies_ms
from benchmarks.chat import converse
from benchmarks.corpora import spoken_questions
from benchmarks.processes import ASR, LLM, VOICE, VOICE_AGENT, pull_model, serve
from benchmarks.run import Run, spread
from quickturn import Engine
from quickturn.models.store.catalog import read_catalog
from quickturn.models.store.selection import SelfCheckResults
from quickturn.runtime.machine import usable_cores
from quickturn.runtime.settings import Settings
from tests.harness.qwen3 import LAYERS, random_qwen3

BUSY_PROCESSES = 4
SMALLER_CHOICES = ("openai/whisper-tiny", "HuggingFaceTB/SmolLM2-135M-Instruct")


def beside_busy_programs(run: Run) -> None:
    """Start with no stored results: idle, then beside busy processes, and then idle again.

    The cached models are linked into a cache of its own, and nothing else is downloaded.
    """
    for name in (ASR, LLM, VOICE, "silero-vad", "smart-turn-v3.2", *SMALLER_CHOICES):
        pull_model(name)
    os.environ["HF_HUB_OFFLINE"] = "1"
    with _cache_without_results() as cache:
        idle = _start(run, "Idle", cache)
    with _cache_without_results() as cache:
        with _busy_processes():
            busy = _start(run, f"Beside {BUSY_PROCESSES} busy processes", cache)
        afterwards = _start(run, "The next start, idle", cache)
    run.figure("Choices that differ on the busy start", len(busy - idle), at_most=0)
    run.figure("Choices that differ on the next start", len(afterwards - idle), at_most=0)


def _start(run: Run, title: str, cache: Path) -> set[str]:
    """Print a start's costs. Return its models, and the larger ones that it wants to download."""
    run.heading(title)
    with Engine(cache=cache, only="talk", fillers=False) as engine:
        engine.warm()
        asyncio.run(engine.models.recording_recogniser())
        in_use = engine.models.in_use()
    results = SelfCheckResults(
        cache, min(usable_cores(), Settings.load().threads or usable_cores())
    )
    names = [entry.id for entry in read_catalog() if entry.job in ("recognition", "chat", "speech")]
    for name in (*names, *(f"{name} gauge" for name in names)):
        result = results.get(name)
        if result and result.outcome == "passed":
            run.figure(f"{name}: ms{', estimated' * result.is_estimate}", 1000 * result.cost)
    fallbacks = " ".join(model.fallback or "" for model in in_use)
    wanted = re.findall(r"(?:Cannot download|until) ([\w./-]+)", fallbacks)
    choices = {model.id for model in in_use} | {f"wants {name}" for name in wanted}
    run.heading(f"  {', '.join(sorted(choices))}")
    return choices


@contextmanager
def _cache_without_results() -> Iterator[Path]:
    cache = Settings.load().cache
    with TemporaryDirectory(dir=cache) as name:
        shutil.copytree(cache / "models", Path(name, "models"), copy_function=os.link)
        yield Path(name)


@contextmanager
def _busy_processes() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(BUSY_PROCESSES):
            process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.enter_context(process)
            stack.callback(process.kill)
        yield


def default_chat(run: Run) -> None:
    """Take spoken and typed turns on Qwen3-0.6B's shape, and on the model of the other figures."""
    clips = spread(spoken_questions(run), run.size(8, 2))
    stand_in = random_qwen3(run.size(LAYERS, 2))
    for title, llm in ("Qwen3-0.6B, with random weights", stand_in), (LLM, LLM):
        run.heading(title)
        # Sampled as by default, which for so large a vocabulary has a cost of its own.
        settings = {name: value for name, value in VOICE_AGENT.items() if name != "temperature"}
        with serve(**settings | {"llm": llm}) as server:
            turns = asyncio.run(first_turns(server.realtime_url, clips, enough_s=0.3))
            with OpenAI(base_url=f"{server.url}/v1", api_key="-") as client:
                replies = converse(client, [clip.text for clip in clips[:5]])[1:]
            memory_mb = server.memory_mb()
        gaps_ms = [ms for reply in replies for ms in reply[1:]]
        run.percentiles("From the end of speech to the reply", latencies_ms(turns))
        run.percentiles("First typed token", [reply[0] for reply in replies])
        run.figure("Tokens a second", 1000 * len(gaps_ms) / sum(gaps_ms), at_least=20)
        run.figure("Resident memory, MB", memory_mb)
