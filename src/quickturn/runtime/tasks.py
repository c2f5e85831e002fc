"""Background tasks that end with their owner, and whose failures are never silent."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from quickturn.runtime.errors import QuickturnError

T = TypeVar("T")

_log = logging.getLogger("quickturn")


def explained(error: BaseException) -> QuickturnError:
    """An error fit for a client. One that we did not expect goes to the log."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, QuickturnError):
        return error
    _log.error("Unexpected failure", exc_info=error)
    return QuickturnError(f"Unexpected {type(error).__name__}; the server's log has the details.")


class Tasks:
    def __init__(self, on_error: Callable[[QuickturnError], None]) -> None:
        self._on_error = on_error
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finished)
        return task

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_error(explained(error))


async def first_of(*work: Coroutine[Any, Any, T]) -> T:
    """The result of whichever ends first. The others are cancelled."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()
