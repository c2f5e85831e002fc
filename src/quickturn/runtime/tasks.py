"""Event loops and their tasks: the engine's own loop, background work, and pacing small tasks."""

import asyncio
import logging
import threading
import time
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Coroutine,
    Hashable,
    Iterable,
    Iterator,
)
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from quickturn.runtime.context import traced
from quickturn.runtime.errors import QuickturnError, missing_extra

T = TypeVar("T")


class BackgroundLoop:
    """An event loop on its own thread, for callers that have none."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="quickturn-loop", daemon=True
        )
        self._thread.start()

    def run(self, work: Awaitable[T]) -> T:
        """Run work on the loop, and block until it ends."""

        async def wait() -> T:
            return await work

        future = asyncio.run_coroutine_threadsafe(wait(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # Ctrl-C in the caller stops the work too

    async def submit(self, work: Coroutine[Any, Any, T]) -> T:
        """Run work on the loop, and await it from another event loop."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def iterate(self, stream: AsyncGenerator[T]) -> Iterator[T]:
        """Read an asynchronous stream as a blocking one. The loop closes it if it is abandoned."""

        async def advance() -> T:
            return await anext(stream)

        while True:
            try:
                yield self.run(advance())
            except StopAsyncIteration:
                return

    def close(self) -> None:
        """Cancel every task, and stop the thread."""
        if self._loop.is_closed():
            return

        async def wind_down() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await self._loop.shutdown_asyncgens()

        self.run(wind_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def in_daemon_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but Ctrl-C does not have to wait for a download to finish."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


class PerLoop(Generic[T]):
    """A value for each event loop, made on first use and forgotten once its loop has closed.

    An engine serves blocking calls on its own loop and asynchronous ones on the caller's, and
    futures, semaphores and connections each belong to one loop.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[asyncio.AbstractEventLoop, T] = {}
        self._lock = threading.Lock()

    def get(self) -> T:
        """Return the running loop's value."""
        loop = asyncio.get_running_loop()
        if loop not in self._values:
            with self._lock:
                self._values = dict(self.items()) | {loop: self._make()}
        return self._values[loop]

    def items(self) -> list[tuple[asyncio.AbstractEventLoop, T]]:
        """Return every open loop with its value."""
        return [(loop, value) for loop, value in self._values.items() if not loop.is_closed()]


_log = logging.getLogger("quickturn")


def explained(error: BaseException) -> QuickturnError:
    """Return an error that is fit for a client. An unexpected one goes only to the log."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, QuickturnError):
        return error
    if named := missing_extra(error):
        return named
    _log.error("Unexpected failure", exc_info=error)
    return QuickturnError(f"Unexpected {type(error).__name__}; the server's log has the details.")


class Tasks:
    """Background tasks that end with their owner, and whose failures go to `on_error`."""

    def __init__(self, on_error: Callable[[QuickturnError], None]) -> None:
        self._on_error = on_error
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def close(self) -> None:
        """Cancel the tasks, and wait for them to end."""
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if task.cancelled():
            return
        if error := task.exception():
            self._on_error(explained(error))


async def first_of(*work: Coroutine[Any, Any, T]) -> T:
    """Return the result of whichever ends first, and cancel the others."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()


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
