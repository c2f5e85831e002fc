"""Several jobs as one, each on a core of its own.

A small model's nodes are too short to share between threads: two threads in one run gain about
half, where two runs of one thread gain nearly double.
"""

import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from quickturn.models.graphs.sessions import Interruption
from quickturn.runtime.scheduler import Steps

T = TypeVar("T")

# How long a cancelled job may run on. More urgent work does not wait for this: it interrupts.
STEP_S = 0.1


def run_data_parallel(
    starts: Sequence[Callable[[Interruption], Steps[T]]], stop: Interruption, step_s: float = STEP_S
) -> Steps[list[T]]:
    jobs = [start(stop.branch()) for start in starts]
    results: dict[Steps[T], T] = {}

    def advance(job: Steps[T], until_s: float) -> None:
        try:
            next(job)
            while not stop.options.terminate and time.monotonic() < until_s:
                next(job)
        except StopIteration as end:
            results[job] = end.value

    with ThreadPoolExecutor(len(jobs), "quickturn-batch", _make_way) as threads:
        while unfinished := [job for job in jobs if job not in results]:
            yield
            list(threads.map(advance, unfinished, [time.monotonic() + step_s] * len(unfinished)))
            stop.options.terminate = False
    return [results[job] for job in jobs]


def _make_way() -> None:
    """These threads fill every core, and the event loop should get one as soon as it wakes."""
    if sys.platform == "linux":  # elsewhere it would apply to the whole process
        with suppress(OSError):
            os.nice(5)
