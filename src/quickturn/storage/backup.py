"""Backing up all that is stored, and restoring it into either kind of database.

Whatever the source, a backup is laid out as a home with SQLite is. So an old one is upgraded by the
same migrations as an old home.
"""

import filecmp
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from sqlalchemy import Connection, select

from quickturn.documents.jobs.folders import JobFolders
from quickturn.documents.jobs.table import now
from quickturn.documents.messages import ACTIVE_STATUSES
from quickturn.runtime.errors import InputError, StoreError, describe_os_error
from quickturn.runtime.files import replacing
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import (
    CALLS_FOLDER,
    EXPERIMENTS_FILE,
    FILE_NAME,
    JOBS_FOLDER,
    RECORDINGS_FOLDER,
    SHARE_FOLDER,
    schema,
)
from quickturn.runtime.store.database import Sqlite, holds_data
from quickturn.runtime.store.keys import stored_keys
from quickturn.runtime.telemetry.store import FILE_NAME as TRACES_FILE
from quickturn.storage import archive
from quickturn.storage.stored import Stored, files_under

# What a home holds beside its databases, its jobs and its caches.
HOME_FILES = (EXPERIMENTS_FILE, "traces.key")
HOME_FOLDERS = (CALLS_FOLDER, RECORDINGS_FOLDER, "candidates", SHARE_FOLDER)
TAKEN_FILE = "taken"  # holds the time of the backup, in UTC

# Jobs' files are copied as files, and client secrets are too short-lived to keep.
_TABLES = [
    table
    for table in schema.metadata.sorted_tables
    if table not in (schema.job_files, schema.client_secrets)
]
_ROWS_AT_ONCE = 5000


@dataclass(frozen=True)
class Restored:
    """What a restore did."""

    taken: datetime  # in UTC
    kept: list[str]  # the home's files that it left, though the backup has others of their names


def back_up(stored: Stored, path: Path) -> None:
    """Write a backup that has every write that was acknowledged before it began."""
    with archive.writing(path) as backup, _scratch(path.absolute().parent, "backup") as scratch:
        backup.writestr(TAKEN_FILE, now().isoformat())
        with closing(Sqlite(scratch / FILE_NAME)) as copy, copy.writing() as target:
            with stored.database.reading() as source:
                _copy_rows(source, target)
            for id in target.scalars(select(schema.jobs.c.id)).all():
                _back_up_job(stored, id, target, backup)
        backup.write(scratch / FILE_NAME, FILE_NAME)
        home = stored.settings.home
        if (home / TRACES_FILE).exists():
            _copy_sqlite(home / TRACES_FILE, scratch / TRACES_FILE)
            backup.write(scratch / TRACES_FILE, TRACES_FILE)
        for file in _home_files(home):
            with suppress(FileNotFoundError):  # it has just expired, or been erased
                backup.write(file, file.relative_to(home))


def _copy_rows(source: Connection, target: Connection) -> None:
    for table in _TABLES:
        rows = source.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE))
        for batch in rows.mappings().partitions():
            target.execute(table.insert(), [dict(row) for row in batch])


def _back_up_job(stored: Stored, id: str, target: Connection, backup: ZipFile) -> None:
    """Copy a job's files, and bring its row up to the same moment.

    A job that ends gains and loses files, so they are read between two looks at its row.
    """
    jobs = schema.jobs
    state = _job_state(stored, id)
    while True:
        files = stored.job_folders[id].read_all()
        earlier = state
        state = _job_state(stored, id)
        if state is None:
            target.execute(jobs.delete().filter_by(id=id))
            return
        if earlier and (earlier["status"] == state["status"] or state["status"] in ACTIVE_STATUSES):
            break
    target.execute(jobs.update().filter_by(id=id).values(state))
    for name, data in files.items():
        backup.writestr(f"{JOBS_FOLDER}/{id}/{name}", data)


def _job_state(stored: Stored, id: str) -> dict[str, Any] | None:
    """Return a job's row but for its workspace, which must stay that of the glossaries' copy."""
    columns = [column for column in schema.jobs.c if column.name not in ("owner", "request")]
    rows = stored.database.fetch(select(*columns).filter_by(id=id))
    return dict(rows[0]._asdict()) if rows else None


def _copy_sqlite(path: Path, copy: Path) -> None:
    try:
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
    except sqlite3.Error as error:
        raise StoreError(f"Cannot copy {path}: {error}.") from error


def _home_files(home: Path) -> list[Path]:
    files = [home / name for name in HOME_FILES if (home / name).is_file()]
    return files + [file for name in HOME_FOLDERS for file in files_under(home / name)]


def restore(settings: Settings, path: Path, *, overwrite: bool = False) -> Restored:
    """Bring a backup back, into an empty database or with `overwrite` in place of what is there.

    The rows come last and in one transaction, so a restore that was cut short can be run again.
    """
    archive.check(path)
    try:
        settings.home.mkdir(0o700, parents=True, exist_ok=True)
        for left in settings.home.glob(".restore*.part"):  # by one that was killed
            shutil.rmtree(left, ignore_errors=True)
        with _scratch(settings.home, "restore") as scratch:
            archive.unpack(path, scratch)
            taken = datetime.fromisoformat((scratch / TAKEN_FILE).read_text("ascii"))
            with closing(Sqlite(scratch / FILE_NAME)) as copy, closing(Stored(settings)) as stored:
                if not overwrite:
                    with stored.database.reading() as connection:
                        _check_empty(connection)
                job_ids = _prepare_copy(copy, stored, taken)
                for id in job_ids:
                    files = JobFolders(scratch / JOBS_FOLDER)[id].read_all()
                    stored.job_folders[id].write_all(files)
                kept = _restore_home_files(scratch, settings.home, overwrite)
                for id in _restore_rows(copy, stored, overwrite) - job_ids:
                    stored.job_folders[id].remove()
    except OSError as error:
        raise StoreError(
            f"Cannot restore into {settings.home}: {describe_os_error(error)}."
        ) from error
    return Restored(taken, kept)


def _check_empty(connection: Connection) -> None:
    if holds_data(connection):
        raise InputError(
            "The database already holds keys, entries, glossaries or jobs. "
            "Restore into an empty one, or pass --replace to lose them."
        )


def _prepare_copy(copy: Sqlite, stored: Stored, taken: datetime) -> set[str]:
    """Give each job the time that it had left, and keep later revocations. Return the jobs' ids."""
    jobs = schema.jobs
    keys = schema.api_keys
    age = now() - min(taken, now())
    with copy.writing() as connection:
        for key in stored_keys(stored.database):
            if key.is_revoked:
                revoking = keys.update().filter_by(digest=key.digest).values(is_revoked=True)
                if not connection.execute(revoking).rowcount:
                    connection.execute(keys.insert().values(asdict(key)))
        rows = connection.execute(select(jobs.c.id, jobs.c.expires)).all()
        for row in rows:
            if not (row.id.isascii() and row.id.isalnum()):  # it names a folder
                raise InputError(f"The backup is damaged: a job has the id {row.id!r:.40}.")
            renewing = jobs.update().filter_by(id=row.id)
            connection.execute(renewing.values(expires=row.expires + age))
    return {row.id for row in rows}


def _restore_home_files(scratch: Path, home: Path, overwrite: bool) -> list[str]:
    kept = []
    for file in [*_home_files(scratch), *scratch.glob(TRACES_FILE)]:
        name = file.relative_to(scratch)
        target = home / name
        if target.exists() and not overwrite:
            if not filecmp.cmp(file, target, shallow=False):
                kept.append(name.as_posix())
        elif target.exists() and file.name == TRACES_FILE:
            _copy_sqlite(file, target)  # a journal that a crash left would spoil a plain copy
        else:
            for folder in reversed(name.parents):
                (home / folder).mkdir(0o700, exist_ok=True)
            with file.open("rb") as source, replacing(target, 0o600) as written:
                shutil.copyfileobj(source, written)
    return kept


def _restore_rows(copy: Sqlite, stored: Stored, overwrite: bool) -> set[str]:
    """Put the backup's rows in place of the database's, and return the replaced jobs' ids."""
    with copy.reading() as source, stored.database.writing() as target:
        if not overwrite:
            _check_empty(target)  # a server may have stored something meanwhile
        replaced = set(target.scalars(select(schema.jobs.c.id)))
        for table in reversed(_TABLES):
            target.execute(table.delete())
        _copy_rows(source, target)
    return replaced


@contextmanager
def _scratch(parent: Path, purpose: str) -> Iterator[Path]:
    """Give a private folder on the same disk, because the system's own may be small."""
    with tempfile.TemporaryDirectory(".part", f".{purpose}", parent) as name:
        yield Path(name)
