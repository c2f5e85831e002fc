"""Lanes: how the cores are divided between model steps that run at the same time.

One step gains little from more than a few cores, so a large machine runs a step on each lane. A
step borrows the lanes that nothing as urgent needs, which keeps a lone request quick.
"""

import math
import os
import sys
import threading
from dataclasses import dataclass
from typing import Self

from quickturn.runtime import machine

# On a Xeon, a clip took 112 ms of the cores' time on two threads, 164 on four and 280 on eight.
LANE_THREADS = 2


@dataclass(frozen=True)
class Lanes:
    """The number and the size of an engine's lanes."""

    count: int = 1
    threads: int = 1  # of each lane
    widest: int = 1  # the most threads that one step runs on
    cpus: frozenset[int] = frozenset()  # those that models keep to, if some others are slow

    @classmethod
    def divide(cls, threads: int | None = None, count: int | None = None) -> Self:
        """Divide the machine as the `threads` and `lanes` settings ask, or else by its cores."""
        cores = machine.usable_cores()
        total = threads or cores
        count = count or (total // LANE_THREADS if total >= 2 * LANE_THREADS else total)
        each = max(total // count, 1)
        if not threads:
            each = min(each, machine.MAX_DEFAULT_THREADS)
        widest = max(min(total, machine.MAX_DEFAULT_THREADS), each)
        fits = max(count * each, widest) <= cores
        return cls(count, each, widest, machine.performance_cpus() if fits else frozenset())

    @property
    def most_for_a_step(self) -> int:
        """The lanes that the widest step takes."""
        return min(math.ceil(self.widest / self.threads), self.count)

    @property
    def abreast(self) -> int:
        """How many of the widest steps it takes to fill every lane."""
        return math.ceil(self.count / self.most_for_a_step)

    def threads_of(self, lanes: int) -> int:
        """Return the threads of a step that has this many lanes."""
        return self.widest if lanes >= self.most_for_a_step else lanes * self.threads

    def confine_thread(self) -> None:
        """Keep this thread, and those that it starts, off the efficiency cores."""
        if self.cpus and sys.platform == "linux":
            os.sched_setaffinity(0, self.cpus)

    def __str__(self) -> str:
        if self.count == 1:
            return f"{self.widest} threads"
        return f"{self.count * self.threads} threads in {self.count} lanes"


@dataclass
class StepShare:
    """What the running step may use of the cores."""

    threads: int
    lane_threads: int  # the fewest that any step gets
    needs_widest: bool = False  # set by a model that cannot run on fewer, for the job's next steps


class _Running(threading.local):
    share: StepShare | None = None


_running = _Running()


def set_share(share: StepShare) -> None:
    """Tell the models on this thread what the step that is about to run may use."""
    _running.share = share


def current_share() -> StepShare | None:
    """Return the running step's share, or None if it has no other lanes to leave room for."""
    return _running.share


def step_threads(most: int) -> int:
    """Return how many threads to run on now, for work that could use `most`."""
    share = _running.share
    return min(share.threads, most) if share else most


def ask_for_widest() -> None:
    """Have the running job's later steps wait until they can have the most threads."""
    if share := _running.share:
        share.needs_widest = True
