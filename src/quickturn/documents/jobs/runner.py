"""Runs stored jobs: claims those that no living process holds, and deletes those that expire."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace

from quickturn.documents.jobs.folders import EXISTING, INPUT, OUTPUT, JobFolder, JobFolders
from quickturn.documents.jobs.table import JobTable, progress_columns
from quickturn.documents.messages import FileProgress, Job, JobFailure, TranslatedFile
from quickturn.documents.pipeline import PipelineHooks
from quickturn.documents.service import DocumentService
from quickturn.runtime.context import set_owner
from quickturn.runtime.errors import InputError, OutageError, StoreError
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import Tasks, abandon, explained

AT_ONCE = 3  # jobs share the bulk lane, so more would be no faster
CLAIM_INTERVAL_S = 1.0
SWEEP_INTERVAL_S = 60.0
SAVE_INTERVAL_S = 0.2
# Dying while a parser has the file points at the file. At other times it is likelier a restart.
RUNNING_STRIKES = 1
PARSING_STRIKES = 5
MAX_STRIKES = 25


class JobAttempt:
    """One process's run of a job that it has claimed. It saves progress and notices a cancel.

    It also gives up a file that keeps crashing the process. A process that dies cannot record why,
    so strikes are added to the job's row before each step and taken back after it. Those that
    remain were left by a crash, and any new progress clears them.
    """

    def __init__(
        self, job: Job, folder: JobFolder, table: JobTable, documents: DocumentService
    ) -> None:
        self.job = job
        self._folder = folder
        self._table = table
        self._documents = documents
        self._strikes_at_start = table.strikes(job.id)
        self._step_strikes = RUNNING_STRIKES  # what a crash right now would leave
        self._progress = job.progress
        self._saved_preview = folder.preview()
        self._saved_columns: dict[str, object] = {}
        self._save_lock = threading.Lock()

    @property
    def crash_strikes(self) -> int:
        """The strikes that earlier crashes left, or 0 once the job has made progress."""
        return 0 if self._folder.journal.added else self._strikes_at_start

    async def run(self) -> None:
        """Run the job until it is done, fails or is cancelled, and record which."""
        try:
            translated = await self._translate_unless_cancelled()
            if translated:
                await in_store_thread(self._finish, translated)
        except asyncio.CancelledError:  # the process is stopping in good order
            self._step_strikes = 0
            await in_store_thread(self._save_progress)
            raise
        except Exception as unexplained:
            error = explained(unexplained)
            if isinstance(error, OutageError):  # the job goes on when the database is back
                raise
            failure = JobFailure(error.code, str(error), isinstance(error, InputError))
            await in_store_thread(self._table.fail, self.job.id, failure)

    async def _translate_unless_cancelled(self) -> TranslatedFile | None:
        if self.crash_strikes >= MAX_STRIKES:
            raise InputError(
                f"The process died again and again on {self.job.request.name}, so it is given up.",
                code="crashes_the_process",
            )
        if not await in_store_thread(self._save_progress):
            return None
        work = asyncio.create_task(self._translate())
        try:
            while True:
                done, _ = await asyncio.wait([work], timeout=SAVE_INTERVAL_S)
                if done:
                    return work.result()
                if not await in_store_thread(self._save_progress):
                    return None
        finally:
            abandon([work])

    async def _translate(self) -> TranslatedFile:
        data = await in_store_thread(self._folder.read, INPUT)
        if data is None:
            raise StoreError("Cannot read the job's file: it is gone.")
        existing = await in_store_thread(self._folder.read, EXISTING)
        request = replace(self.job.request, existing=existing.decode() if existing else None)
        hooks = PipelineHooks(self._on_progress, self._around_parsing)
        return await self._documents.run(data, request, self._folder.journal, hooks)

    def _on_progress(self, progress: FileProgress) -> None:
        # A resumed job reads its file again, which must not look like going backwards.
        self._progress = replace(progress, fraction=max(progress.fraction, self._progress.fraction))

    @asynccontextmanager
    async def _around_parsing(self) -> AsyncIterator[None]:
        self._step_strikes = PARSING_STRIKES
        await in_store_thread(self._save_progress)
        yield
        self._step_strikes = RUNNING_STRIKES
        await in_store_thread(self._save_progress)

    def _save_progress(self) -> bool:
        """Save the progress and the strikes if they changed. Return whether the job is active."""
        with self._save_lock:
            self._folder.check_claim()
            progress = self._progress
            columns = progress_columns(progress)
            columns["strikes"] = self.crash_strikes + self._step_strikes
            if progress.preview:
                columns["source"] = progress.preview.source
                if progress.preview != self._saved_preview:
                    self._folder.save_preview(progress.preview)
                    self._saved_preview = progress.preview
            if columns == self._saved_columns:
                job = self._table.get(self.job.id)
                return job is not None and job.is_active
            self._saved_columns = columns
            return self._table.update(self.job.id, status="running", **columns)

    def _finish(self, translated: TranslatedFile) -> None:
        self._folder.save(OUTPUT, translated.data)
        self._folder.save_review(translated.review)
        columns = progress_columns(FileProgress("finished", 1.0, translated.characters))
        if self._table.update(self.job.id, status="done", source=translated.source, **columns):
            self._folder.discard(INPUT)
            self._folder.discard(EXISTING)


class JobRunner:
    """Claims and runs jobs in this process, a few at a time, until its event loop closes."""

    def __init__(self, folders: JobFolders, table: JobTable, documents: DocumentService) -> None:
        self._folders = folders
        self._table = table
        self._documents = documents
        self._attempts: dict[str, JobAttempt] = {}
        self._adopted: set[str] = set()
        # A task fails only if the store does, and the job is then claimed again.
        self._tasks = Tasks(lambda _: None)
        self._wakeup = asyncio.Event()
        self._last_sweep_s = -SWEEP_INTERVAL_S
        self._claims: dict[str, ExitStack] = {}  # closing one releases it
        self._claim_lock = threading.Lock()
        self._is_closed = False
        self._watchers: set[tuple[str, asyncio.AbstractEventLoop, asyncio.Event]] = set()

    async def start(self) -> None:
        """Start to look for jobs, on the running loop."""
        self._tasks.start(self._keep_claiming())

    async def wake(self) -> None:
        """Look for jobs now."""
        self._wakeup.set()

    def adopt(self, id: str) -> None:
        """Let this process run a job that would be left to those with the job's own translator."""
        self._adopted.add(id)

    def close(self) -> None:
        """Release every job that is still claimed, after the loop has closed.

        Claims are made on a thread, which can finish one after its task has been cancelled.
        """
        with self._claim_lock:
            self._is_closed = True
            for id in list(self._claims):
                self._release(id)

    @contextmanager
    def end_event(self, id: str) -> Iterator[asyncio.Event]:
        """Give an event of the caller's loop, which is set when this process stops a job's run."""
        ended = asyncio.Event()
        watcher = (id, asyncio.get_running_loop(), ended)
        self._watchers.add(watcher)
        try:
            yield ended
        finally:
            self._watchers.discard(watcher)

    async def _keep_claiming(self) -> None:
        while True:
            self._wakeup.clear()
            try:
                await in_store_thread(self._delete_expired)
                while attempt := await in_store_thread(self._claim, dict(self._attempts)):
                    self._attempts[attempt.job.id] = attempt
                    self._tasks.start(self._run(attempt))
            except Exception as error:
                explained(error)  # which logs one that we did not expect
            with suppress(TimeoutError):
                async with asyncio.timeout(CLAIM_INTERVAL_S):
                    await self._wakeup.wait()

    def _claim(self, running: dict[str, JobAttempt]) -> JobAttempt | None:
        with self._claim_lock:
            return None if self._is_closed else self._claim_next(running)

    def _claim_next(self, running: dict[str, JobAttempt]) -> JobAttempt | None:
        """Claim the oldest job of the owner with the fewest running, if another may start.

        A job that may have caused a crash runs alone, so that it takes no other down with it.
        """
        if len(running) >= AT_ONCE:
            return None
        if any(attempt.crash_strikes >= PARSING_STRIKES for attempt in running.values()):
            return None
        running_by_owner = Counter(attempt.job.owner for attempt in running.values())
        translator = self._documents.settings.translator or ""
        for row in sorted(self._table.active(), key=lambda row: running_by_owner[row.owner]):
            may_run_here = row.translator == translator or row.id in self._adopted
            if row.id in running or not may_run_here:
                continue
            folder = self._folders[row.id]
            if not folder.claim():
                continue
            with ExitStack() as claim:
                claim.callback(folder.release)
                if running and row.strikes >= PARSING_STRIKES:
                    return None
                job = self._table.get(row.id)  # it may have ended before the claim
                if job and job.is_active:
                    attempt = JobAttempt(job, folder, self._table, self._documents)
                    self._claims[row.id] = claim.pop_all()
                    return attempt
            self._remove_files_if_unwanted(row.id)
        return None

    def _release(self, id: str) -> None:
        if claim := self._claims.pop(id, None):
            claim.close()

    async def _run(self, attempt: JobAttempt) -> None:
        id = attempt.job.id
        set_owner(attempt.job.owner)
        try:
            await attempt.run()
        finally:
            del self._attempts[id]
            self._notify_watchers(id)
            await in_store_thread(self._release, id)
        self._adopted.discard(id)
        self._wakeup.set()
        await in_store_thread(self._remove_files_if_unwanted, id)

    def _notify_watchers(self, id: str) -> None:
        for watched_id, loop, ended in self._watchers.copy():
            if watched_id == id:
                with suppress(RuntimeError):  # the watcher's loop has closed
                    loop.call_soon_threadsafe(ended.set)

    def _remove_files_if_unwanted(self, id: str) -> None:
        job = self._table.get(id)
        if not job or job.status in ("failed", "cancelled"):
            self._folders[id].remove()

    def _delete_expired(self) -> None:
        """Delete the jobs that have expired, and now and then any files that were left behind."""
        for id in self._table.expired_ids():
            self._folders[id].remove()
            self._table.delete(id)
        if time.monotonic() - self._last_sweep_s >= SWEEP_INTERVAL_S:
            self._last_sweep_s = time.monotonic()
            self._documents.expire()
            self._folders.sweep(self._table.ids_with_files())
