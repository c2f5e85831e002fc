"""A job's files as rows in PostgreSQL, where every replica can reach them."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from sqlalchemy import ColumnElement, and_, func, select

from quickturn.documents.jobs.folder import (
    INPUT,
    JOURNAL,
    ORPHAN_S,
    OUTPUT,
    JobFolder,
    JobFolders,
)
from quickturn.documents.jobs.rows import now
from quickturn.documents.journal import Journal
from quickturn.runtime.store.database import AdvisoryLock, Postgres
from quickturn.runtime.store.schema import job_files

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
