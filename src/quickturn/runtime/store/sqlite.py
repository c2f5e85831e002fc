"""The database as a file, for the processes of one machine."""

import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Executable, create_engine, event
from sqlalchemy.exc import DBAPIError

from quickturn.runtime.errors import StoreError
from quickturn.runtime.store.database import WRITER_WAIT_S, Database

_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
_OPENING_BYTES = 32 * 1024  # for the log's index


class Sqlite(Database):
    def __init__(self, path: Path) -> None:
        self._path = path
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": WRITER_WAIT_S},
            hide_parameters=True,  # keeps users' text out of tracebacks
            max_overflow=-1,  # waiting writers must not leave readers without a connection
        )
        event.listen(engine, "connect", _prepare)
        super().__init__(engine, str(path))
        self._quick_lock = threading.Lock()
        self._quick = engine.connect()

    def fetch(self, statement: Executable, **values: object) -> Sequence[Any]:
        """Quick enough for an event loop."""
        with self._quick_lock, self._explained():
            return self._quick.execute(statement, values).all()

    def close(self) -> None:
        with self._quick_lock:
            self._quick.close()
        super().close()

    def _begin_reading(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def _begin_writing(self, connection: Connection, subject: str) -> None:
        # A transaction that reads first and asks for the lock later fails instead of waiting.
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def _upgrade(self) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite does not wait for other processes while it switches a new file to WAL.
        with FileLock(f"{self._path}.lock", mode=0o600):
            if not self._path.exists():
                # First, because every translation that sees the file waits until it is ready.
                import_module("alembic.command")
                self._path.touch(0o600)  # SQLite gives its -wal and -shm files the same mode
            super()._upgrade()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else str(error.strerror).lower()
            with suppress(OSError):  # SQLite calls some of these a "disk I/O error"
                if shutil.disk_usage(self._path.parent).free < _OPENING_BYTES:
                    cause = "the disk is full"
            raise StoreError(f"Cannot use the database {self._path}: {cause}.") from error


def _prepare(connection: Any, _: object) -> None:
    connection.isolation_level = None  # we send BEGIN ourselves; sqlite3 would skip it for DDL
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
