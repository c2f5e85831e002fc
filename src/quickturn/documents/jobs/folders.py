"""The files of jobs: in folders on disk, or as rows in PostgreSQL that every replica can reach.

A document's text is nowhere else, so removing its job's folder deletes all of it.
"""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError
from sqlalchemy import ColumnElement, and_, func, select

from quickturn.documents.jobs.table import now
from quickturn.documents.journal import Journal
from quickturn.documents.messages import Preview
from quickturn.documents.review import Review
from quickturn.runtime.errors import InputError, StoreError, describe_os_error
from quickturn.runtime.files import replacing, sync_folder
from quickturn.runtime.store import JOBS_FOLDER
from quickturn.runtime.store.database import AdvisoryLock, Database, Postgres
from quickturn.runtime.store.schema import job_files

# The files of a job. No name comes from a client.
INPUT = "input"
EXISTING = "existing"  # a locale file's earlier translation
OUTPUT = "output"
PREVIEW = "preview.json"
REVIEW = "review.json"
SHORT_REVIEW = "short-review.json"  # which is read each time that the job is asked for
JOURNAL = "finished.jsonl"
RENEWED = "renewed"  # it has had its second life, after a time when nobody could fetch it
ORPHAN_AFTER_S = 600  # a job's input is saved a moment before its row
SHORT_REVIEW_ITEMS = 20

_LOCK = "lock"
_PREVIEW = TypeAdapter(Preview)
_REVIEW = TypeAdapter(Review)
_PART_BYTES = 1 << 20  # the database driver holds several copies of a row
_ROWS_PER_QUERY = 1000


class JobFolder:
    """One job's files on disk, and the claim that lets one process run the job."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = Journal(path / JOURNAL)

    def create(self, data: bytes) -> None:
        """Make the folder, and save the job's input in it."""
        self.make_directory()
        self.save(INPUT, data)

    def make_directory(self) -> None:
        """Make the folder and its parent, both private and safe from a power cut."""
        with _hiding_paths():
            for folder in (self.path.parent, self.path):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                sync_folder(folder.parent)

    def read(self, name: str) -> bytes | None:
        """Return one of the job's files, or None if it is not there."""
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(f"Cannot read the job's file: {describe_os_error(error)}.") from error

    def save(self, name: str, data: bytes) -> None:
        """Write one of the job's files, whole or not at all."""
        with _hiding_paths(), replacing(self.path / name) as file:
            file.write(data)

    def read_all(self) -> dict[str, bytes]:
        """Return every file that the job has, by its name."""
        names = [path.name for path in self.path.glob("[!.]*") if path.name != _LOCK]
        return {name: data for name in names if (data := self.read(name)) is not None}

    def write_all(self, files: dict[str, bytes]) -> None:
        """Put what `read_all` gave, from either kind of folder, in place of the job's files."""
        self.remove()
        if files:
            self.make_directory()
        for name, data in files.items():
            self.save(name, data)

    def discard(self, name: str) -> None:
        """Delete one of the job's files, if it is there."""
        (self.path / name).unlink(missing_ok=True)

    def result(self) -> Path | None:
        """Return the path of the translated file, if there is one."""
        path = self.path / OUTPUT
        return path if path.is_file() else None

    def preview(self) -> Preview | None:
        """Return the saved preview, if there is one that can be read."""
        with suppress(ValidationError):
            return _PREVIEW.validate_json(self.read(PREVIEW) or b"")
        return None

    def save_preview(self, preview: Preview) -> None:
        """Save the preview, in place of any earlier one."""
        self.save(PREVIEW, _PREVIEW.dump_json(preview))

    def review(self, name: str = REVIEW) -> Review | None:
        """Return the review list, or with `SHORT_REVIEW` its counts and first items, if saved."""
        with suppress(ValidationError):
            return _REVIEW.validate_json(self.read(name) or b"")
        return None

    def save_review(self, review: Review) -> None:
        """Save the review list, whole and in short."""
        self.save(REVIEW, _REVIEW.dump_json(review))
        short = replace(review, items=review.items[:SHORT_REVIEW_ITEMS])
        self.save(SHORT_REVIEW, _REVIEW.dump_json(short))

    def claim(self) -> bool:
        """Try to become the one process that runs the job. The claim ends if the process dies."""
        self._file_lock = FileLock(self.path / _LOCK, mode=0o600, thread_local=False)
        try:
            self._file_lock.acquire(blocking=False)
        except (Timeout, FileNotFoundError):
            return False
        return True

    def check_claim(self) -> None:
        """Raise if the claim has been lost, which a lock on a file cannot be."""

    def release(self) -> None:
        """Give up the claim."""
        self._file_lock.release()

    def remove(self) -> None:
        """Delete all the files. Any that Windows holds open go with the next sweep."""
        shutil.rmtree(self.path, ignore_errors=True)


class JobFolders:
    """The folders of all jobs, by id."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def __getitem__(self, id: str) -> JobFolder:
        return JobFolder(self._root / id)

    def sweep(self, keep: set[str]) -> None:
        """Delete what is left of every job but those with these ids."""
        for path in self._root.glob("*"):
            with suppress(OSError):
                if path.name not in keep and path.stat().st_mtime < time.time() - ORPHAN_AFTER_S:
                    JobFolder(path).remove()


@contextmanager
def _hiding_paths() -> Iterator[None]:
    """Turn a failure to write into a `StoreError` that does not show the server's paths."""
    try:
        yield
    except (OSError, InputError) as error:  # `replacing` raises the second from the first
        cause = error.__cause__ or error
        reason = describe_os_error(cause) if isinstance(cause, OSError) else "it cannot be written"
        raise StoreError(f"Cannot save the job: {reason}.") from error


class PostgresJobFolder(JobFolder):
    """One job's files in PostgreSQL, each as numbered parts.

    The folder on disk holds only a copy of the result, once that has been asked for here.
    """

    def __init__(self, path: Path, database: Postgres) -> None:
        super().__init__(path)
        self._database = database
        self._id = path.name
        self._advisory_lock: AdvisoryLock  # once it is claimed
        self.journal = _PostgresJournal(self)

    def create(self, data: bytes) -> None:
        self.save(INPUT, data)

    def read(self, name: str) -> bytes | None:
        query = select(job_files.c.data).where(self._is_file(name)).order_by(job_files.c.position)
        parts = self._database.fetch(query)
        return b"".join(part.data for part in parts) if parts else None

    def save(self, name: str, data: bytes) -> None:
        with self._database.writing(self._id) as connection:
            connection.execute(job_files.delete().where(self._is_file(name)))
            for start in range(0, len(data) or 1, _PART_BYTES):  # an empty file has one part
                part = self._row(name, start, data[start : start + _PART_BYTES])
                connection.execute(job_files.insert(), part)

    def read_all(self) -> dict[str, bytes]:
        query = job_files.select().filter_by(job=self._id).order_by(job_files.c.position)
        parts = defaultdict[str, list[bytes]](list)
        for row in self._database.fetch(query):
            parts[row.name].append(row.data + b"\n" if row.name == JOURNAL else row.data)
        return {name: b"".join(each) for name, each in parts.items()}

    def write_all(self, files: dict[str, bytes]) -> None:
        self.remove()
        for name in files.keys() - {JOURNAL}:
            self.save(name, files[name])
        lines = filter(None, files.get(JOURNAL, b"").split(b"\n"))
        if records := [self._row(JOURNAL, number, line) for number, line in enumerate(lines, 1)]:
            with self._database.writing(self._id) as connection:
                connection.execute(job_files.insert(), records)

    def discard(self, name: str) -> None:
        self._delete(self._is_file(name))

    def result(self) -> Path | None:
        local = JobFolder(self.path)
        if not local.result():
            data = self.read(OUTPUT)
            if data is not None:
                local.make_directory()
                local.save(OUTPUT, data)
        return local.result()

    def claim(self) -> bool:
        lock = self._database.hold(self._id)
        if lock:
            self._advisory_lock = lock
        return bool(lock)

    def check_claim(self) -> None:
        """Raise if the connection that holds the claim has been lost."""
        self._advisory_lock.execute(select(1))

    def release(self) -> None:
        self._advisory_lock.release()

    def remove(self) -> None:
        super().remove()
        self._delete(job_files.c.job == self._id)

    def append(self, name: str, data: bytes) -> None:
        """Add a part to a file, through the claim's connection, so two replicas never both do."""
        last = select(func.coalesce(func.max(job_files.c.position), 0)).where(self._is_file(name))
        part = self._row(name, last.scalar_subquery() + 1, data)
        self._advisory_lock.execute(job_files.insert().values(part))

    def parts_after(self, name: str, position: int) -> Iterator[tuple[bytes, int]]:
        """Yield the parts of a file that come after a position, each with its own position."""
        query = select(job_files.c.data, job_files.c.position).where(self._is_file(name))
        query = query.order_by(job_files.c.position).limit(_ROWS_PER_QUERY)
        while parts := self._database.fetch(query.where(job_files.c.position > position)):
            yield from parts
            position = parts[-1].position

    def _is_file(self, name: str) -> ColumnElement[bool]:
        return and_(job_files.c.job == self._id, job_files.c.name == name)

    def _row(self, name: str, position: object, data: bytes) -> dict[str, object]:
        return {"job": self._id, "name": name, "position": position, "data": data, "written": now()}

    def _delete(self, condition: ColumnElement[bool]) -> None:
        with self._database.writing(self._id) as connection:
            connection.execute(job_files.delete().where(condition))


class _PostgresJournal(Journal):
    """A journal with a part for each record. Its cursor is a part's position."""

    def __init__(self, folder: PostgresJobFolder) -> None:
        super().__init__(folder.path / JOURNAL)
        self._folder = folder

    def _read_lines(self, cursor: int) -> Iterator[tuple[bytes, int]]:
        return self._folder.parts_after(JOURNAL, cursor)

    def _append_lines(self, lines: list[bytes]) -> None:
        for line in lines:
            self._folder.append(JOURNAL, line)


class PostgresJobFolders(JobFolders):
    """The files of all jobs in PostgreSQL. `root` is for the local copies of results."""

    def __init__(self, root: Path, database: Postgres) -> None:
        super().__init__(root)
        self._database = database

    def __getitem__(self, id: str) -> JobFolder:
        return PostgresJobFolder(self._root / id, self._database)

    def sweep(self, keep: set[str]) -> None:
        super().sweep(keep)
        is_old = job_files.c.written < now() - timedelta(seconds=ORPHAN_AFTER_S)
        for row in self._database.fetch(select(job_files.c.job).where(is_old).distinct()):
            if row.job not in keep:
                self[row.job].remove()


def open_folders(database: Database, home: Path) -> JobFolders:
    """Return the folders of the jobs whose rows are in a database."""
    if isinstance(database, Postgres):
        # It has a folder of its own, or its sweep would delete the jobs of SQLite.
        return PostgresJobFolders(home / "results", database)
    return JobFolders(home / JOBS_FOLDER)
