"""Runs the stored jobs."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace

from quickturn.documents.jobs.folders import INPUT, OUTPUT, JobFolder, JobFolders
from quickturn.documents.jobs.table import JobTable, columns_of
from quickturn.documents.messages import FileProgress, Job, JobFailure, TranslatedFile
from quickturn.documents.pipeline import Watcher
from quickturn.documents.service import DocumentService
from quickturn.runtime.callers import current_owner
from quickturn.runtime.errors import InputError, OutageError, StoreError
from quickturn.runtime.pacing import abandon
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import Tasks, explained

# was: One process's go at one job: it saves progress, notices a cancel, and keeps count of crashes.
#
# A process that dies cannot record why. So the job is charged strikes before each step, and they are
# taken back after it. Those that remain were left by a crash, and any new progress clears them.


# Dying while a parser has the file points at the file. At other times it is likelier a restart.
RUNNING_STRIKES, HANDLING_STRIKES, MAX_STRIKES = 1, 5, 25
SAVE_S = 0.2


class JobAttempt:
    """The caller holds the folder's claim."""

    def __init__(
        self, job: Job, folder: JobFolder, rows: JobTable, documents: DocumentService
    ) -> None:
        self.job, self._folder, self._rows, self._documents = job, folder, rows, documents
        self._found = rows.strikes(job.id)
        self._charged = RUNNING_STRIKES
        self._progress, self._preview = job.progress, folder.preview()
        self._saved: dict[str, object] = {}
        self._saving = threading.Lock()

    @property
    def strikes(self) -> int:
        """Those that earlier crashes left."""
        return 0 if self._folder.journal.added else self._found

    async def run(self) -> None:
        try:
            if translated := await self._while_wanted():
                await in_store_thread(self._finish, translated)
        except asyncio.CancelledError:  # the process is stopping in good order
            self._charged = 0
            await in_store_thread(self._save)
            raise
        except Exception as unexplained:
            error = explained(unexplained)
            if isinstance(error, OutageError):  # the job goes on when the database is back
                raise
            failure = JobFailure(error.code, str(error), isinstance(error, InputError))
            await in_store_thread(self._rows.fail, self.job.id, failure)

    async def _while_wanted(self) -> TranslatedFile | None:
        if self.strikes >= MAX_STRIKES:
            message = (
                f"The process died again and again on {self.job.order.name}, so it is given up."
            )
            raise InputError(message, code="crashes_the_process")
        if not await in_store_thread(self._save):
            return None
        work = asyncio.create_task(self._translate())
        try:
            while not (await asyncio.wait([work], timeout=SAVE_S))[0]:
                if not await in_store_thread(self._save):
                    return None
            return work.result()
        finally:
            abandon([work])

    async def _translate(self) -> TranslatedFile:
        if (data := await in_store_thread(self._folder.read, INPUT)) is None:
            raise StoreError("Cannot read the job's file: it is gone.")
        watcher = Watcher(self._note, self._handling)
        return await self._documents.run(data, self.job.order, self._folder.journal, watcher)

    def _note(self, progress: FileProgress) -> None:
        """A resumed job reads its file again, which must not look like going backwards."""
        self._progress = replace(progress, fraction=max(progress.fraction, self._progress.fraction))

    @asynccontextmanager
    async def _handling(self) -> AsyncIterator[None]:
        self._charged = HANDLING_STRIKES
        await in_store_thread(self._save)
        yield
        self._charged = RUNNING_STRIKES
        await in_store_thread(self._save)

    def _save(self) -> bool:
        """Whether the job is still wanted."""
        with self._saving:
            self._folder.check_claim()
            progress = self._progress
            columns = columns_of(progress) | {"strikes": self.strikes + self._charged}
            if progress.preview:
                columns["source"] = progress.preview.source
                if progress.preview != self._preview:
                    self._folder.keep_preview(progress.preview)
                    self._preview = progress.preview
            if columns == self._saved:
                return bool((job := self._rows.get(self.job.id)) and job.is_active)
            self._saved = columns
            return self._rows.update(self.job.id, status="running", **columns)

    def _finish(self, translated: TranslatedFile) -> None:
        self._folder.save(OUTPUT, translated.data)
        columns = columns_of(FileProgress("finished", 1.0, translated.characters))
        if self._rows.update(self.job.id, status="done", source=translated.source, **columns):
            self._folder.discard(INPUT)


AT_ONCE = 3  # they share the bulk lane, so more would be no faster
LOOK_S, SWEEP_S = 1.0, 60.0


class JobRunner:
    def __init__(self, folders: JobFolders, rows: JobTable, documents: DocumentService) -> None:
        self._folders, self._rows, self._documents = folders, rows, documents
        self._attempts: dict[str, JobAttempt] = {}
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

    def _claim(self, running: dict[str, JobAttempt]) -> JobAttempt | None:
        with self._claiming:
            return None if self._is_closed else self._claim_next(running)

    def _release(self, id: str) -> None:
        if claim := self._claims.pop(id, None):
            claim.close()

    def _claim_next(self, running: dict[str, JobAttempt]) -> JobAttempt | None:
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
                    attempt = JobAttempt(job, folder, self._rows, self._documents)
                    self._claims[row.id] = claim.pop_all()
                    return attempt
            self._tidy(row.id)
        return None

    async def _attempt(self, attempt: JobAttempt) -> None:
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
