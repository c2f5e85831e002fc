"""Runs stored jobs: claims those that no living process holds, and deletes those that expire."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace

from quickturn.documents.jobs.folders import EXISTING, INPUT, OUTPUT, JobFolder, JobFolders
from quickturn.documents.jobs.retries import Retry, next_pause_s, passing_cause
from quickturn.documents.jobs.table import JobTable, progress_columns
from quickturn.documents.messages import FileProgress, Job, JobFailure, TranslatedFile
from quickturn.documents.pipeline import PipelineHooks
from quickturn.documents.service import DocumentService
from quickturn.runtime.context import Caller, RequestContext, set_context
from quickturn.runtime.errors import InputError, PrivacyError, QuickturnError, StoreError
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import Tasks, abandon, explained

AT_ONCE = 3  # jobs share the bulk lane, so more would be no faster
MOST_AT_ONCE = 16  # with one for each owner who has none running. Each holds a whole parsed file
CLAIM_INTERVAL_S = 1.0
SWEEP_INTERVAL_S = 60.0
SAVE_INTERVAL_S = 0.2
# Dying while a parser has the file points at the file. At other times it is likelier a restart.
RUNNING_STRIKES = 1
PARSING_STRIKES = 5
MAX_STRIKES = 25
# What a process lacks, where the one that took the job may have had a model or a remote.
_WRONG_PROCESS = ("unsupported_language", PrivacyError.code)


class JobAttempt:
    """One process's run of a job that it has claimed. It saves progress and notices a cancel.

    It also gives up a file that keeps crashing the process. A process that dies cannot record why,
    so strikes are added to the job's row before each step and taken back after it. Those that
    remain were left by a crash, and any new progress clears them.
    """

    def __init__(
        self,
        job: Job,
        folder: JobFolder,
        table: JobTable,
        documents: DocumentService,
        *,
        strikes: int,
        has_translator: bool,
    ) -> None:
        """`has_translator` says that this process has the `translator` of the one that took it."""
        self.job = job
        # Its owner agreed to where the process that took it sends text, and to nothing else.
        has_routing = job.request.routing in (None, documents.routing_digest())
        self._is_private = job.request.options.private or not has_routing
        self._is_foreign = not (has_routing and has_translator)
        self._folder = folder
        self._table = table
        self._documents = documents
        self._strikes_at_start = strikes
        self._step_strikes = RUNNING_STRIKES  # what a crash right now would leave
        self._progress = job.progress
        self._saved_preview = folder.preview()
        self._saved_columns: dict[str, object] = {}
        self._save_lock = threading.Lock()
        self._is_requeued = False  # a save that its cancelled work had begun must not undo that

    @property
    def crash_strikes(self) -> int:
        """The strikes that earlier crashes left, or 0 once the job has made progress."""
        return 0 if self.has_progressed else self._strikes_at_start

    @property
    def has_progressed(self) -> bool:
        """Whether it has added to the job's finished work."""
        return self._folder.journal.added > 0

    async def run(self) -> bool:
        """Run the job and record how that went. Return False if it has to be tried again."""
        set_context(RequestContext(owner=self.job.owner, caller=Caller(private=self._is_private)))
        try:
            translated = await self._translate_unless_cancelled()
            if translated:
                await in_store_thread(self._finish, translated)
        except asyncio.CancelledError:  # the process is stopping in good order
            self._step_strikes = 0
            await in_store_thread(self._save_progress)
            raise
        except Exception as unexplained:
            passing = passing_cause(unexplained)
            error = passing or explained(unexplained)
            failure = JobFailure(error.code, str(error), isinstance(error, InputError))
            if passing or (self._is_foreign and error.code in _WRONG_PROCESS):
                await in_store_thread(self._requeue, failure)
                return False
            await in_store_thread(self._table.fail, self.job.id, failure)
        return True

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
            raise QuickturnError("Cannot read the job's file: it is gone.", code=StoreError.code)
        existing = await in_store_thread(self._folder.read, EXISTING)
        request = replace(
            self.job.request,
            options=replace(self.job.request.options, private=self._is_private),
            existing=existing.decode() if existing else None,
        )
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
            if self._is_requeued:
                return False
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
            return self._table.update(self.job.id, status="running", error=None, **columns)

    def _requeue(self, cause: JobFailure) -> None:
        with self._save_lock:
            self._is_requeued = True
            self._folder.check_claim()
            self._table.requeue(self.job.id, cause, self.crash_strikes)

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
        self._retries: dict[str, Retry] = {}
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
                while attempt := await in_store_thread(self._claim, dict(self._attempts)):
                    self._attempts[attempt.job.id] = attempt
                    self._tasks.start(self._run(attempt))
                await in_store_thread(self._delete_expired)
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

        An owner with none running does not wait for the others' places. A job that may have caused
        a crash runs first and alone, so that it takes no other down with it.
        """
        if len(running) >= MOST_AT_ONCE:
            return None
        if any(attempt.crash_strikes >= PARSING_STRIKES for attempt in running.values()):
            return None
        running_by_owner = Counter(attempt.job.owner for attempt in running.values())
        translator = self._documents.settings.translator or ""
        rows = sorted(
            self._table.active(),
            key=lambda row: (row.strikes < PARSING_STRIKES, running_by_owner[row.owner]),
        )
        for id in self._retries.copy().keys() - {row.id for row in rows}:
            self._retries.pop(id, None)
        for row in rows:
            retry = self._retries.get(row.id)
            has_translator = row.translator == translator
            may_run_here = has_translator or row.id in self._adopted or row.is_abandoned
            has_place = len(running) < AT_ONCE or not running_by_owner[row.owner]
            is_due = not retry or retry.due_s <= time.monotonic()
            if row.id in running or not (may_run_here and has_place and is_due):
                continue
            folder = self._folders[row.id]
            if not folder.claim():
                continue
            with ExitStack() as claim:
                claim.callback(folder.release)
                strikes = retry.strikes if retry else self._table.strikes(row.id)
                if running and strikes >= PARSING_STRIKES:
                    continue
                job = self._table.get(row.id)  # it may have ended before the claim
                if job and job.is_active:
                    attempt = JobAttempt(
                        job,
                        folder,
                        self._table,
                        self._documents,
                        strikes=strikes,
                        has_translator=has_translator,
                    )
                    self._claims[row.id] = claim.pop_all()
                    return attempt
            self._remove_files_if_unwanted(row.id)
        return None

    def _release(self, id: str) -> None:
        if claim := self._claims.pop(id, None):
            claim.close()

    async def _run(self, attempt: JobAttempt) -> None:
        id = attempt.job.id
        has_ended = False
        try:
            has_ended = await attempt.run()
        finally:
            if not has_ended:
                pause_s = next_pause_s(None if attempt.has_progressed else self._retries.get(id))
                self._retries[id] = Retry(
                    time.monotonic() + pause_s, pause_s, attempt.crash_strikes
                )
            del self._attempts[id]
            self._notify_watchers(id)
            await in_store_thread(self._release, id)
        self._wakeup.set()
        if has_ended:
            self._adopted.discard(id)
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
