"""One process's go at one job: it saves progress, notices a cancel, and keeps count of crashes.

A process that dies cannot record why. So the job is charged strikes before each step, and they are
taken back after it. Those that remain were left by a crash, and any new progress clears them.
"""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from quickturn.documents.jobs.folder import INPUT, OUTPUT, JobFolder
from quickturn.documents.jobs.messages import Failure, Job
from quickturn.documents.jobs.rows import JobRows, columns_of
from quickturn.documents.messages import Progress, TranslatedFile
from quickturn.documents.pipeline import Watcher
from quickturn.documents.service import DocumentService
from quickturn.runtime.errors import InputError, OutageError, StoreError
from quickturn.runtime.pacing import abandon
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import explained

# Dying while a parser has the file points at the file. At other times it is likelier a restart.
RUNNING_STRIKES, HANDLING_STRIKES, MAX_STRIKES = 1, 5, 25
SAVE_S = 0.2


class Attempt:
    """The caller holds the folder's claim."""

    def __init__(
        self, job: Job, folder: JobFolder, rows: JobRows, documents: DocumentService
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
            failure = Failure(error.code, str(error), isinstance(error, InputError))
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

    def _note(self, progress: Progress) -> None:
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
        columns = columns_of(Progress("finished", 1.0, translated.characters))
        if self._rows.update(self.job.id, status="done", source=translated.source, **columns):
            self._folder.discard(INPUT)
