"""A job's files, on disk or in PostgreSQL."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError
from sqlalchemy import ColumnElement, and_, func, select

from quickturn.documents.jobs.table import now
from quickturn.documents.journal import Journal
from quickturn.documents.messages import Preview
from quickturn.runtime.errors import InputError, StoreError
from quickturn.runtime.files import replacing, sync_folder
from quickturn.runtime.store.database import AdvisoryLock, Postgres
from quickturn.runtime.store.schema import job_files

INPUT, OUTPUT, PREVIEW, JOURNAL = "input", "output", "preview.json", "finished.jsonl"
ORPHAN_S = 600  # a job's input is saved a moment before its row

_PREVIEW = TypeAdapter(Preview)


class JobFolder:
    """No name in it comes from a client."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = Journal(path / JOURNAL)

    def create(self, data: bytes) -> None:
        self.make()
        self.save(INPUT, data)

    def make(self) -> None:
        with _saving():
            for folder in self.path.parent, self.path:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                sync_folder(folder.parent)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(f"Cannot read the job's file: {error.strerror}.") from error

    def save(self, name: str, data: bytes) -> None:
        with _saving(), replacing(self.path / name) as file:
            file.write(data)

    def discard(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def result(self) -> Path | None:
        return path if (path := self.path / OUTPUT).is_file() else None

    def preview(self) -> Preview | None:
        with suppress(ValidationError):
            return _PREVIEW.validate_json(self.read(PREVIEW) or b"")
        return None

    def keep_preview(self, preview: Preview) -> None:
        self.save(PREVIEW, _PREVIEW.dump_json(preview))

    def claim(self) -> bool:
        """One process at a time has it. The system frees it the moment that process dies."""
        self._lock = FileLock(self.path / "lock", mode=0o600, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except (Timeout, FileNotFoundError):
            return False
        return True

    def check_claim(self) -> None:
        """Raises if it has been lost, which a file's lock cannot be."""

    def release(self) -> None:
        self._lock.release()

    def remove(self) -> None:
        """What cannot go now, such as an open file on Windows, goes with the next sweep."""
        shutil.rmtree(self.path, ignore_errors=True)


class JobFolders:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __getitem__(self, id: str) -> JobFolder:
        return JobFolder(self._root / id)

    def sweep(self, wanted: set[str]) -> None:
        """Deletes what is left of any other job."""
        for path in self._root.glob("*"):
            with suppress(OSError):
                if path.name not in wanted and path.stat().st_mtime < time.time() - ORPHAN_S:
                    JobFolder(path).remove()


@contextmanager
def _saving() -> Iterator[None]:
    try:
        yield
    except (OSError, InputError) as error:  # their messages have the server's paths
        cause = getattr(error.__cause__ or error, "strerror", None)
        raise StoreError(f"Cannot save the job: {cause}.") from error


_PART_BYTES = 1 << 20  # the driver holds several copies of a row
_PAGE_ROWS = 1000


class SharedFolder(JobFolder):
    """The folder on disk holds only a copy of the result, once that has been asked for here."""

    def __init__(self, path: Path, database: Postgres) -> None:
        super().__init__(path)
        self._database, self._id = database, path.name
        self._hold: AdvisoryLock
        self.journal = _SharedJournal(self)

    def create(self, data: bytes) -> None:
        self.save(INPUT, data)

    def read(self, name: str) -> bytes | None:
        parts = select(job_files.c.data).where(self._named(name)).order_by(job_files.c.position)
        found = self._database.fetch(parts)
        return b"".join(part for (part,) in found) if found else None

    def save(self, name: str, data: bytes) -> None:
        with self._database.writing(self._id) as connection:
            connection.execute(job_files.delete().where(self._named(name)))
            for start in range(0, len(data) or 1, _PART_BYTES):
                part = {"position": start, "data": data[start : start + _PART_BYTES]}
                connection.execute(job_files.insert(), self._row(name) | part)

    def discard(self, name: str) -> None:
        self._delete(self._named(name))

    def result(self) -> Path | None:
        copy = JobFolder(self.path)
        if not copy.result() and (data := self.read(OUTPUT)) is not None:
            copy.make()
            copy.save(OUTPUT, data)
        return copy.result()

    def claim(self) -> bool:
        if hold := self._database.hold(self._id):
            self._hold = hold
        return bool(hold)

    def check_claim(self) -> None:
        self._hold.execute(select(1))

    def release(self) -> None:
        self._hold.release()

    def remove(self) -> None:
        super().remove()
        self._delete(job_files.c.job == self._id)

    def append(self, name: str, data: bytes) -> None:
        """Only for as long as the claim lasts, so that two replicas never both add a passage."""
        last = select(func.coalesce(func.max(job_files.c.position), 0)).where(self._named(name))
        part = {"position": last.scalar_subquery() + 1, "data": data}
        self._hold.execute(job_files.insert().values(self._row(name) | part))

    def appended(self, name: str, position: int) -> Iterator[tuple[bytes, int]]:
        """What came after `position`, each with its own."""
        parts = select(job_files.c.data, job_files.c.position).where(self._named(name))
        parts = parts.order_by(job_files.c.position).limit(_PAGE_ROWS)
        while page := self._database.fetch(parts.where(job_files.c.position > position)):
            yield from page
            position = page[-1].position

    def _named(self, name: str) -> ColumnElement[bool]:
        return and_(job_files.c.job == self._id, job_files.c.name == name)

    def _row(self, name: str) -> dict[str, object]:
        return {"job": self._id, "name": name, "written": now()}

    def _delete(self, chosen: ColumnElement[bool]) -> None:
        with self._database.writing(self._id) as connection:
            connection.execute(job_files.delete().where(chosen))


class _SharedJournal(Journal):
    def __init__(self, folder: SharedFolder) -> None:
        super().__init__(folder.path / JOURNAL)
        self._folder = folder

    def _lines(self, cursor: int) -> Iterator[tuple[bytes, int]]:
        return self._folder.appended(JOURNAL, cursor)

    def _append(self, lines: list[bytes]) -> None:
        for line in lines:
            self._folder.append(JOURNAL, line)


class SharedFolders(JobFolders):
    def __init__(self, root: Path, database: Postgres) -> None:
        super().__init__(root)
        self._database = database

    def __getitem__(self, id: str) -> JobFolder:
        return SharedFolder(self._root / id, self._database)

    def sweep(self, wanted: set[str]) -> None:
        super().sweep(wanted)
        old = job_files.c.written < now() - timedelta(seconds=ORPHAN_S)
        for (id,) in self._database.fetch(select(job_files.c.job).where(old).distinct()):
            if id not in wanted:
                self[id].remove()
