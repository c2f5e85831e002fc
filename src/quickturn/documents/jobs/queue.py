"""The job queue: submitting, following, fetching and cancelling jobs."""

import asyncio
import hmac
import secrets
import threading
import time
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, overload

from quickturn.documents.files import read_file, safe_name
from quickturn.documents.jobs.folders import EXISTING, RENEWED, SHORT_REVIEW, open_folders
from quickturn.documents.jobs.runner import JobRunner
from quickturn.documents.jobs.table import JobTable
from quickturn.documents.journal import PassageRecord
from quickturn.documents.messages import FileRequest, FinishedPassage, Job, file_request
from quickturn.documents.pipeline import plain_text_of
from quickturn.documents.review import Review
from quickturn.documents.service import DocumentService
from quickturn.runtime.errors import (
    InputError,
    OutageError,
    QuickturnError,
    StoreError,
    naming_extras,
)
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.store.database import open_database
from quickturn.runtime.tasks import BackgroundLoop

CHECK_S = 6  # DeepL's client gives up on an upload after 10 s, and sends it again
OWN_CHECKS = 2  # at once, for each owner. Each holds a whole parsed file
CHECKS_AT_ONCE = 8
# A watcher's pause between looks at the database grows from the first to the second.
FIRST_POLL_S = 0.01
POLL_S = 0.1


class JobQueue:
    """The stored jobs. An owner sees only its own, and any other id is not found.

    Methods block, except for `watch` and `ended`. The jobs themselves run on the engine's own loop.
    """

    def __init__(self, documents: DocumentService, loop: BackgroundLoop) -> None:
        self._documents = documents
        self._loop = loop
        self._database = open_database(documents.settings)
        self._folders = open_folders(self._database, documents.settings.home)
        self._table = JobTable(self._database, documents.settings)
        self._checks = ThreadPoolExecutor(CHECKS_AT_ONCE)
        self._check_places: dict[str, threading.Semaphore] = {}  # by owner
        self._runner = JobRunner(self._folders, self._table, documents)
        self._renew_unreachable()
        loop.run(self._runner.start())

    @overload
    def submit(self, path: str | Path, *, to: str, **options: Any) -> Job: ...

    @overload
    def submit(self, path: str | Path, *, to: list[str], **options: Any) -> list[Job]: ...

    def submit(self, path: str | Path, *, to: str | list[str], **options: Any) -> Job | list[Job]:
        """Queue the file at a path, once for each target. `options` are those of `file_request`."""
        data = read_file(Path(path))
        if isinstance(to, str):
            return self.add(data, file_request(str(path), to, **options))
        return self.add_for_each(data, file_request(str(path), "", **options), to)

    def add_for_each(self, data: bytes, request: FileRequest, tags: Sequence[str]) -> list[Job]:
        """Queue a job for each target language, or none if any is refused."""
        requests = self._loop.run(self._documents.check_targets(request, tags))
        jobs: list[Job] = []
        try:
            for each in requests.values():
                jobs.append(self.add(data, each))
        except QuickturnError:
            for job in jobs:
                self.delete(job.id, job.owner)
            raise
        return jobs

    def add(self, data: bytes, request: FileRequest, api_key: str = "") -> Job:
        """Queue a file's bytes. A bad file or request raises here, and nothing is stored."""
        request = replace(
            request, name=safe_name(request.name), routing=self._documents.routing_digest()
        )
        request = self._loop.run(self._documents.check_request(request))
        owner = request.options.owner
        existing = (request.existing or "").encode(errors="replace")
        size = len(data) + len(existing)
        self._table.check_quota(owner, size)
        self._check(data, request)

        id = secrets.token_hex(16)
        key = secrets.token_hex(16)
        try:
            self._folders[id].create(data)
            if existing:
                self._folders[id].save(EXISTING, existing)
            self._table.add(id, key, api_key, request, size)
        except OutageError:  # the row may have been stored, and if not the sweep takes the file
            raise
        except BaseException:
            self._folders[id].remove()
            raise
        self._loop.run(self._runner.wake())
        return self.get(id, owner)

    def get(self, id: str, owner: str = "") -> Job:
        """Return a job as it stands. Asking for an active one lets this process run it."""
        job = self._table.get(id)
        if not job or job.owner != owner:
            raise _not_found()
        if job.is_active:
            self._runner.adopt(id)
        return self._with_details(job)

    def unlocked(self, id: str, key: str) -> Job:
        """Return a job to whoever has its secret key, whoever owns it."""
        job = self._table.get(id)
        if not (job and hmac.compare_digest(job.key.encode(), key.encode(errors="replace"))):
            raise _not_found()
        return job

    def latest(self, owner: str = "", *, limit: int = 100, offset: int = 0) -> list[Job]:
        """List an owner's jobs, the newest first."""
        return [self._with_details(job) for job in self._table.latest(owner, limit, offset)]

    async def watch(self, id: str, owner: str = "") -> AsyncGenerator[Job]:
        """Yield a job now and after each change, until it ends.

        It polls, since another process may be running the job.
        """
        last = None
        pause_s = FIRST_POLL_S
        with self._runner.end_event(id) as ended:
            while True:
                ended.clear()
                job = await in_store_thread(self.get, id, owner)
                if last is None or replace(last, expires=job.expires) != job:
                    last = job
                    yield job
                if not job.is_active:
                    return
                pause_s = min(pause_s * 1.3, POLL_S)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause_s):
                        await ended.wait()

    def wait(self, id: str, owner: str = "", timeout_s: float | None = None) -> Job:
        """Return a job once it has ended, or as it stands after `timeout_s`."""
        return self._loop.run(self.ended(id, owner, timeout_s))

    async def ended(self, id: str, owner: str = "", timeout_s: float | None = None) -> Job:
        """The asynchronous form of `wait`."""
        async with aclosing(self.watch(id, owner)) as changes:
            job = await anext(changes)
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    async for changed in changes:
                        job = changed
        return job

    def passages(
        self, id: str, owner: str = "", *, cursor: int = 0, limit: int = 1000
    ) -> tuple[list[FinishedPassage], int]:
        """Return the passages that are ready, and the cursor from which to ask for more."""
        job = self.get(id, owner)
        passages = []
        for record, next_cursor in islice(self._folders[job.id].journal.records(cursor), limit):
            cursor = next_cursor
            if isinstance(record, PassageRecord):
                text = plain_text_of(record.text, record.format)
                translation = plain_text_of(record.translation, record.format)
                passages.append(FinishedPassage(record.index, text, translation, record.served_by))
        return passages, cursor

    def served_by(self, id: str, owner: str = "") -> str:
        """Return who translated a job: "local", a remote's name, or several joined by "+"."""
        job = self.get(id, owner)
        return self._folders[job.id].journal.served_by()

    def result(self, id: str, owner: str = "") -> Path:
        """Return the translated file, which is there until the job expires. A failed job raises."""
        path = self._folders[self._done(id, owner).id].result()
        if not path:
            raise _not_found()
        return path

    def review(self, id: str, owner: str = "") -> Review:
        """Return a finished job's whole review list. `Job.review` has only its first items."""
        review = self._folders[self._done(id, owner).id].review()
        if not review:
            raise InputError("This job was finished without a review list.", code="not_found")
        return review

    def cancel(self, id: str, owner: str = "") -> Job:
        """Stop a job and delete its files. One that has ended stays as it is."""
        job = self.get(id, owner)
        if self._table.update(job.id, status="cancelled", seconds_remaining=None):
            self._folders[job.id].remove()
        return self.get(id, owner)

    def delete(self, id: str, owner: str = "") -> None:
        """Delete a job and its files, whether or not it has ended."""
        job = self.get(id, owner)
        self._table.delete(job.id)
        self._folders[job.id].remove()

    def close(self) -> None:
        """Close it, after the loop has closed. Unfinished jobs go on when a process next starts."""
        self._checks.shutdown(wait=False, cancel_futures=True)
        self._runner.close()
        self._database.close()

    def _renew_unreachable(self) -> None:
        """Renew the results whose time ran out with no process to serve them, or to delete them.

        Each is renewed once, or a program that only ever runs briefly would keep them for ever.
        """
        for id in self._table.expired_ids():
            folder = self._folders[id]
            with suppress(StoreError):  # a full disk must not stop the start
                if not folder.read(RENEWED) and self._table.renew(id):
                    folder.save(RENEWED, b"1")

    def _check(self, data: bytes, request: FileRequest) -> None:
        """Raise if a file cannot be opened. If that is slow to tell, its job will find out."""
        until_s = time.monotonic() + CHECK_S
        owner = request.options.owner
        places = self._check_places.setdefault(owner, threading.Semaphore(OWN_CHECKS))
        if not places.acquire(timeout=CHECK_S):
            return
        check = self._checks.submit(self._documents.check_file, data, request)
        check.add_done_callback(lambda _: places.release())
        with naming_extras(), suppress(TimeoutError):
            check.result(until_s - time.monotonic())
        check.cancel()

    def _done(self, id: str, owner: str) -> Job:
        """Return a job that has a result, or raise the reason why it has none."""
        job = self.get(id, owner)
        if job.error:
            error_type = InputError if job.error.is_input else QuickturnError
            raise error_type(job.error.message, code=job.error.code)
        if job.status != "done":
            code = "job_not_ready" if job.is_active else "job_cancelled"
            cause = f" It will be tried again. {job.waiting.message}" if job.waiting else ""
            raise InputError(f"The job is {job.status}, so it has no result.{cause}", code=code)
        return job

    def _with_details(self, job: Job) -> Job:
        """Add what holds the document's text, and so is kept in the job's folder."""
        folder = self._folders[job.id]
        review = folder.review(SHORT_REVIEW) if job.status == "done" else None
        return replace(job, progress=replace(job.progress, preview=folder.preview()), review=review)


def _not_found() -> InputError:
    return InputError("There is no such job. It may have expired.", code="not_found")
