"""Submitting, following, fetching and cancelling jobs. An owner sees only its own.

Methods block, except for `watch`. The jobs themselves run on the engine's own loop.
"""

import asyncio
import hmac
import secrets
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from quickturn.documents.files import read_file, safe_name
from quickturn.documents.jobs.folders import JobFolders, SharedFolders
from quickturn.documents.jobs.runner import JobRunner
from quickturn.documents.jobs.table import JobTable
from quickturn.documents.journal import PassageRecord
from quickturn.documents.messages import FileRequest, FinishedPassage, Job
from quickturn.documents.pipeline import check_file, words_of
from quickturn.documents.service import DocumentService
from quickturn.runtime.errors import InputError, OutageError, QuickturnError
from quickturn.runtime.store import JOBS_FOLDER, in_store_thread
from quickturn.runtime.store.database import Postgres, open_database
from quickturn.runtime.tasks import BackgroundLoop
from quickturn.translation.messages import Options

CHECK_S = 6  # DeepL's client gives up on an upload after 10 s, and sends it again
CHECKS_AT_ONCE = 2  # each holds a whole parsed file
FIRST_POLL_S, POLL_S = 0.01, 0.1


class JobQueue:
    def __init__(self, documents: DocumentService, loop: BackgroundLoop) -> None:
        home = documents.settings.home
        self._documents, self._loop = documents, loop
        self._database = open_database(documents.settings)
        self._folders = JobFolders(home / JOBS_FOLDER)
        if isinstance(self._database, Postgres):  # whose sweep must spare the folders of SQLite's
            self._folders = SharedFolders(home / "results", self._database)
        self._rows = JobTable(self._database, documents.settings)
        self._checks = ThreadPoolExecutor(CHECKS_AT_ONCE)
        self._runner = JobRunner(self._folders, self._rows, documents)
        loop.run(self._runner.start())

    def submit(
        self, path: str | Path, *, to: str, source: str | None = None, **options: Any
    ) -> Job:
        """`options` takes the other fields of `Options`."""
        return self.add(
            read_file(Path(path)), FileRequest(str(path), Options(to, source, **options))
        )

    def add(self, data: bytes, order: FileRequest) -> Job:
        """A bad file or order raises here, and nothing is stored."""
        order = self._loop.run(self._documents.checked(replace(order, name=safe_name(order.name))))
        self._rows.check_room(order.options.owner, len(data))
        check = self._checks.submit(check_file, data, order, self._documents.settings.languages)
        with suppress(TimeoutError):  # the job will come upon the same fault, if there is one
            check.result(CHECK_S)
        check.cancel()
        id = secrets.token_hex(16)
        try:
            self._folders[id].create(data)
            self._rows.add(id, secrets.token_hex(16), order, len(data))
        except OutageError:  # the row may have been stored, and if not the sweep takes the file
            raise
        except BaseException:
            self._folders[id].remove()
            raise
        self._loop.run(self._runner.wake())
        return self.get(id, order.options.owner)

    def get(self, id: str, owner: str = "") -> Job:
        job = self._rows.get(id)
        if not job or job.order.options.owner != owner:
            raise _not_found()
        if job.is_active:
            self._runner.adopted.add(id)
        return self._with_preview(job)

    def unlocked(self, id: str, key: str) -> Job:
        """Whoever owns it."""
        job = self._rows.get(id)
        if not (job and hmac.compare_digest(job.key.encode(), key.encode(errors="replace"))):
            raise _not_found()
        return job

    def latest(self, owner: str = "", *, limit: int = 100, offset: int = 0) -> list[Job]:
        return [self._with_preview(job) for job in self._rows.page(owner, limit, offset)]

    async def watch(self, id: str, owner: str = "") -> AsyncGenerator[Job]:
        """The job now and after each change, until it ends. Another process may be running it."""
        seen, pause_s = None, FIRST_POLL_S
        with self._runner.ending(id) as ended:
            while True:
                ended.clear()
                job = await in_store_thread(self.get, id, owner)
                if not seen or replace(seen, expires=job.expires) != job:
                    yield (seen := job)
                if not job.is_active:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause_s := min(pause_s * 1.3, POLL_S)):
                        await ended.wait()

    def wait(self, id: str, owner: str = "", timeout_s: float | None = None) -> Job:
        """The job once it has ended, or as it stands after `timeout_s`."""
        return self._loop.run(self.ended(id, owner, timeout_s))

    async def ended(self, id: str, owner: str = "", timeout_s: float | None = None) -> Job:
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
        """Those that are ready, as plain text, and the cursor from which to ask for more."""
        passages = []
        for record, after in islice(
            self._folders[self.get(id, owner).id].journal.records(cursor), limit
        ):
            cursor = after
            if isinstance(record, PassageRecord):
                text, written = (
                    words_of(t, record.format) for t in (record.text, record.translation)
                )
                passages.append(FinishedPassage(record.index, text, written, record.served_by))
        return passages, cursor

    def served_by(self, id: str, owner: str = "") -> str:
        """Who translated its passages: "local", a remote's name, or several joined by "+"."""
        return self._folders[self.get(id, owner).id].journal.served_by()

    def result(self, id: str, owner: str = "") -> Path:
        """The translated file, which is there until the job expires. A failed job raises."""
        job = self.get(id, owner)
        if job.error:
            kind = InputError if job.error.is_input else QuickturnError
            raise kind(job.error.message, code=job.error.code)
        if job.status != "done":
            code = "job_not_ready" if job.is_active else "job_cancelled"
            raise InputError(f"The job is {job.status}, so it has no result.", code=code)
        if not (path := self._folders[id].result()):
            raise _not_found()
        return path

    def cancel(self, id: str, owner: str = "") -> Job:
        """Stops it and deletes its files. A job that has ended stays as it is."""
        if self._rows.update(self.get(id, owner).id, status="cancelled", seconds_remaining=None):
            self._folders[id].remove()
        return self.get(id, owner)

    def delete(self, id: str, owner: str = "") -> None:
        self._rows.delete(self.get(id, owner).id)
        self._folders[id].remove()

    def close(self) -> None:
        """After the loop has closed. Unfinished jobs go on when a process next starts."""
        self._checks.shutdown(wait=False, cancel_futures=True)
        self._runner.close()
        self._database.close()

    def _with_preview(self, job: Job) -> Job:
        return replace(job, progress=replace(job.progress, preview=self._folders[job.id].preview()))


def _not_found() -> InputError:
    return InputError("There is no such job. It may have expired.", code="not_found")
