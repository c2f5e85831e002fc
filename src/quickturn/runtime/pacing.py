"""Running many small tasks without holding up the event loop, outliving a caller or repeating."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from quickturn.runtime.context import traced
from quickturn.runtime.tasks import PerLoop

T = TypeVar("T")

SLICE_S = 0.0003  # the tasks that a slice starts then take about twice as long
# Merely yielding keeps the loop and the GIL busy: beside bulk work, a short message's p95 was 40 ms
# without this rest and 24 ms with it.
REST_S = 0.001
FREE_SLICES = 4  # these have no rest after them, and a short request ends within them


class Pacer:
    """Divides one call's long work into time slices, between which other tasks can run."""

    def __init__(self) -> None:
        self._slice_started_s = time.perf_counter()
        self._slices = 0
        self._turn = asyncio.Lock()

    async def yield_if_due(self) -> None:
        """Let other tasks run if this time slice is used up. Call it at each step of a loop."""
        if time.perf_counter() - self._slice_started_s > SLICE_S:
            self._slices += 1
            await asyncio.sleep(REST_S if self._slices > FREE_SLICES else 0)
            self._slice_started_s = time.perf_counter()

    async def take_turn(self) -> None:
        """Wait in line, so that the many tasks that one batch wakes go on one at a time."""
        async with self._turn:
            await asyncio.sleep(REST_S)


async def together(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines at once, like `asyncio.gather`, but cancel the rest when one fails."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    finally:
        abandon(tasks)


def abandon(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel tasks whose results are no longer wanted, and ignore how the finished ones ended."""
    for task in tasks:
        if not task.cancel() and not task.cancelled():
            task.exception()  # else asyncio logs a failure that the caller has already had


@dataclass
class _SharedTask(Generic[T]):
    task: asyncio.Task[T]
    callers: int = 0


class SingleFlight(Generic[T]):
    """Runs a piece of work once for all the callers that ask for it while it is under way."""

    def __init__(self) -> None:
        self._running = PerLoop[dict[Hashable, _SharedTask[T]]](dict)

    async def share(self, key: Hashable, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Join the work under `key`, or start it. It is cancelled only when its last caller is."""
        running = self._running.get()
        if key not in running:
            running[key] = _SharedTask(asyncio.create_task(start()))
        shared = running[key]
        shared.callers += 1
        try:
            # The scheduler charges the work to its first caller alone.
            with traced("inference") if shared.callers > 1 else nullcontext():
                return await asyncio.shield(shared.task)
        finally:
            shared.callers -= 1
            if not shared.callers:
                del running[key]
                abandon([shared.task])
