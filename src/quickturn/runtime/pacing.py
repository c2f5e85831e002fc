"""Pacing."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from quickturn.runtime.spans import traced

T = TypeVar("T")

SLICE_S = 0.0003  # the tasks that a slice starts then take about twice as long
# Merely yielding keeps the loop and the GIL busy: beside bulk work, a short message's p95 was 40 ms
# without this rest and 24 ms with it. A short request ends within its free slices.
REST_S, FREE_SLICES = 0.001, 4


class Pacer:
    def __init__(self) -> None:
        self._since_s = time.perf_counter()
        self._slices = 0
        self._turn = asyncio.Lock()

    async def yield_if_due(self) -> None:
        """For one task in a long loop."""
        if time.perf_counter() - self._since_s > SLICE_S:
            self._slices += 1
            await asyncio.sleep(REST_S if self._slices > FREE_SLICES else 0)
            self._since_s = time.perf_counter()

    async def take_turn(self) -> None:
        """For the many tasks that one batch wakes at once: they go on one at a time."""
        async with self._turn:
            await asyncio.sleep(REST_S)


async def together(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `gather`, but the first failure stops the rest."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    finally:
        abandon(tasks)


def abandon(tasks: Iterable[asyncio.Task[Any]]) -> None:
    for task in tasks:
        if not task.cancel() and not task.cancelled():
            task.exception()  # else asyncio logs a failure that the caller has already had


_T = TypeVar("T")


@dataclass
class _Flight(Generic[_T]):
    task: asyncio.Task[_T]
    waiting: int = 0


class SingleFlight(Generic[_T]):
    def __init__(self) -> None:
        self._flights: dict[Hashable, _Flight[_T]] = {}

    async def share(self, key: Hashable, start: Callable[[], Coroutine[Any, Any, _T]]) -> _T:
        """The work is cancelled only when its last caller is."""
        key = key, asyncio.get_running_loop()  # an engine serves its own loop and its caller's
        flight = self._flights.get(key)
        if flight is None:
            flight = self._flights[key] = _Flight(asyncio.create_task(start()))
        flight.waiting += 1
        try:
            # The scheduler charges the work to its first caller alone.
            with traced("inference") if flight.waiting > 1 else nullcontext():
                return await asyncio.shield(flight.task)
        finally:
            flight.waiting -= 1
            if not flight.waiting:
                del self._flights[key]
                abandon([flight.task])
