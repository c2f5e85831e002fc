"""What a second lane adds: two lanes of one core, against one lane of one core.

The clients share the server's cores in both cases, so neither gets a core for nothing.
"""

import asyncio
import math
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.caller import ENOUGH_REPLY_S, first_turns
from benchmarks.corpora import news, spoken_questions
from benchmarks.load import NO_LIMIT_CALLS, holds_calls, most_calls
from benchmarks.processes import (
    T5,
    VOICE_AGENT,
    RunningServer,
    firefox_models,
    serve,
    translation_only,
)
from benchmarks.run import Run, Unavailable
from quickturn.runtime.lanes import Lanes
from quickturn.runtime.machine import one_cpu_per_core

GAIN = 1.8
FURTHER_LANE_MB = 300
BULK_CLIENTS = 2
BULK_SENTENCES = 250
FIRST_CALLS = 7  # where the search starts on one lane
SECOND_TRY = 0.8  # of the calls that two lanes should hold, if they do not
LARGE_CORES = 16
LARGE_CALLS = 56


def second_lane(run: Run) -> None:
    """Compare bulk translation, the calls held and the memory on one lane and on two."""
    for name, model, target, requests in (
        ("Firefox tiny", firefox_models(run), "pt", 8),
        ("t5-small", T5, "de", 2),
    ):
        run.heading(f"Bulk translation with {name}")
        one, two = (_sentences_per_s(run, lanes, model, target, requests) for lanes in (1, 2))
        run.figure("Sentences a second, on one lane", one)
        run.figure("Sentences a second, on two lanes", two)
        run.figure("Two lanes against one", two / one, at_least=GAIN)

    settings = VOICE_AGENT | {"max_calls": NO_LIMIT_CALLS}
    with _serve_on_lanes(1, **settings) as server:
        one = most_calls(run, server, FIRST_CALLS)
        one_mb = server.memory_mb()
    with _serve_on_lanes(2, **settings) as server:
        clips = spoken_questions(run)[:1]
        asyncio.run(first_turns(server.realtime_url, clips, enough_s=ENOUGH_REPLY_S))
        wanted = run.size(max(math.ceil(GAIN * one), 2), 2)
        counts = (wanted, math.ceil(SECOND_TRY * wanted))
        two = next((count for count in counts if holds_calls(run, server, count)), 0)
        two_mb = server.memory_mb()
    run.heading("Calls")
    run.figure("Held on one lane", one)
    run.figure("Held on two lanes, at least", two)
    run.figure("Memory for the second lane, MB", two_mb - one_mb, at_most=FURTHER_LANE_MB)
    run.figure("Two lanes against one, at least", two / one if one else math.nan, at_least=GAIN)


def every_core(run: Run) -> None:
    """Find the most calls that plain `serve` holds on a large machine."""
    lanes = Lanes.divide()
    if lanes.count * lanes.threads < LARGE_CORES:
        raise Unavailable(f"it needs {LARGE_CORES} cores")
    with serve(**VOICE_AGENT, max_calls=NO_LIMIT_CALLS) as server:
        run.figure(
            "The most calls held", most_calls(run, server, LARGE_CALLS), at_least=LARGE_CALLS
        )
        run.figure("Memory, MB", server.memory_mb())


@contextmanager
def _serve_on_lanes(lanes: int, /, **settings: object) -> Iterator[RunningServer]:
    """Confine this thread, and so its clients and its server, to one core for each lane."""
    cpus = one_cpu_per_core()
    if sys.platform != "linux" or len(cpus) < 2:
        raise Unavailable("it needs two cores, on Linux")
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus[:lanes])
    try:
        with serve(**settings, lanes=lanes, threads=lanes) as server:
            yield server
    finally:
        os.sched_setaffinity(0, allowed)


def _sentences_per_s(run: Run, lanes: int, model: str | Path, target: str, requests: int) -> float:
    sentences = news(run)
    size = run.size(BULK_SENTENCES, 10)
    lists = [sentences[number::requests][:size] for number in range(requests)]
    with (
        _serve_on_lanes(lanes, **translation_only(model, target)) as server,
        ThreadPoolExecutor(BULK_CLIENTS) as clients,
    ):

        def translate(texts: list[str]) -> int:
            return len(server.translate(texts, target))

        list(clients.map(translate, [sentences[-16:], sentences[-32:-16]]))
        started_s = time.perf_counter()
        count = sum(clients.map(translate, lists))
        return count / (time.perf_counter() - started_s)
