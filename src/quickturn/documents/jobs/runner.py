"""Takes up the jobs that no living process holds, and deletes those that have expired."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from quickturn.documents.jobs.attempt import HANDLING_STRIKES, Attempt
from quickturn.documents.jobs.folder import JobFolders
from quickturn.documents.jobs.rows import JobRows
from quickturn.documents.service import DocumentService
from quickturn.runtime.callers import current_owner
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import Tasks, explained

AT_ONCE = 3  # they share the bulk lane, so more would be no faster
LOOK_S, SWEEP_S = 1.0, 60.0


class Runner:
    def __init__(self, folders: JobFolders, rows: JobRows, documents: DocumentService) -> None:
        self._folders, self._rows, self._documents = folders, rows, documents
        self._attempts: dict[str, Attempt] = {}
        # A job is left to processes with its translator, unless its owner asks for it here.
        self.adopted: set[str] = set()
        self._tasks = Tasks(lambda _: None)  # the store failed, and the next look tries again
        self._changed = asyncio.Event()
        self._swept_s = -SWEEP_S
        self._claims: dict[str, ExitStack] = {}
        self._claiming = threading.Lock()
        self._is_closed = False
        self._watchers = set[tuple[str, asyncio.AbstractEventLoop, asyncio.Event]]()

    async def start(self) -> None:
        """It runs until its loop closes."""
        self._tasks.start(self._keep_looking())

    async def wake(self) -> None:
        self._changed.set()

    def close(self) -> None:
        """Release every job that is still claimed, after the loop has closed.

        Claims are made on a thread, which can finish one after its task has been cancelled.
        """
        with self._claiming:
            self._is_closed = True
            for id in list(self._claims):
                self._release(id)

    @contextmanager
    def ending(self, id: str) -> Iterator[asyncio.Event]:
        """An event of the caller's loop, set when this process stops working on the job."""
        self._watchers.add(watcher := (id, asyncio.get_running_loop(), ended := asyncio.Event()))
        try:
            yield ended
        finally:
            self._watchers.discard(watcher)

    async def _keep_looking(self) -> None:
        while True:
            self._changed.clear()
            try:
                await in_store_thread(self._sweep)
                while attempt := await in_store_thread(self._claim, dict(self._attempts)):
                    self._attempts[attempt.job.id] = attempt
                    self._tasks.start(self._attempt(attempt))
            except Exception as error:
                explained(error)  # which logs one that we did not expect
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_S):
                    await self._changed.wait()

    def _claim(self, running: dict[str, Attempt]) -> Attempt | None:
        with self._claiming:
            return None if self._is_closed else self._claim_next(running)

    def _release(self, id: str) -> None:
        if claim := self._claims.pop(id, None):
            claim.close()

    def _claim_next(self, running: dict[str, Attempt]) -> Attempt | None:
        """A job that was there at a crash runs alone, so that it takes no other down with it."""
        if len(running) >= AT_ONCE or any(a.strikes >= HANDLING_STRIKES for a in running.values()):
            return None
        busy = Counter(attempt.job.order.options.owner for attempt in running.values())
        translator = self._documents.settings.translator or ""
        for row in sorted(self._rows.active(), key=lambda row: busy[row.owner]):
            if row.id in running or not (row.translator == translator or row.id in self.adopted):
                continue
            if not (folder := self._folders[row.id]).claim():
                continue
            with ExitStack() as claim:
                claim.callback(folder.release)
                if running and row.strikes >= HANDLING_STRIKES:
                    return None
                if (job := self._rows.get(row.id)) and job.is_active:
                    attempt = Attempt(job, folder, self._rows, self._documents)
                    self._claims[row.id] = claim.pop_all()
                    return attempt
            self._tidy(row.id)
        return None

    async def _attempt(self, attempt: Attempt) -> None:
        id = attempt.job.id
        current_owner.set(attempt.job.order.options.owner)
        try:
            await attempt.run()
        finally:
            del self._attempts[id]
            for watched, loop, ended in self._watchers.copy():
                if watched == id:
                    with suppress(RuntimeError):  # the watcher's loop has closed
                        loop.call_soon_threadsafe(ended.set)
            await in_store_thread(self._release, id)
        self.adopted.discard(id)
        self._changed.set()
        await in_store_thread(self._tidy, id)

    def _tidy(self, id: str) -> None:
        job = self._rows.get(id)
        if not job or job.status in ("failed", "cancelled"):
            self._folders[id].remove()

    def _sweep(self) -> None:
        for id in self._rows.expired():
            self._folders[id].remove()
            self._rows.delete(id)
        if time.monotonic() - self._swept_s < SWEEP_S:
            return
        self._swept_s = time.monotonic()
        self._documents.expire()
        self._folders.sweep(self._rows.with_files())
