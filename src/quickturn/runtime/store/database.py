"""Opens and upgrades the database, which several processes may use at once."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, Executable, inspect, text

from quickturn.runtime.errors import StoreError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import database_file
from quickturn.runtime.store.schema import VERSION

MIGRATIONS = Path(__file__).with_name("migrations")
WRITER_WAIT_S = 60  # for another writer, such as a large import

_ALEMBIC = threading.Lock()  # it keeps the running migration in module globals


def open_database(settings: Settings) -> "Database":
    if settings.database_url:
        from quickturn.runtime.store.postgres import Postgres

        return Postgres(settings.database_url)
    from quickturn.runtime.store.sqlite import Sqlite

    return Sqlite(database_file(settings))


class Database(ABC):
    """A write is on disk when its block ends."""

    def __init__(self, engine: Engine, name: str) -> None:
        """`name` is for messages."""
        self._engine, self._name = engine, name
        try:
            with self._explained():
                self._upgrade()
        except BaseException:
            engine.dispose()
            raise

    @abstractmethod
    def fetch(self, statement: Executable, **values: object) -> Sequence[Any]:
        """For a few indexed rows. It never waits for a writer."""

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One snapshot, however many statements read it."""
        with self._explained(), self._engine.begin() as connection:
            self._begin_reading(connection)
            yield connection

    @contextmanager
    def writing(self, subject: str = "") -> Iterator[Connection]:
        """The writers of one subject take turns. In SQLite, all writers do."""
        with self._explained(), self._engine.begin() as connection:
            self._begin_writing(connection, subject)
            self._version(connection)  # a newer quickturn may have upgraded it meanwhile
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    @abstractmethod
    def _begin_reading(self, connection: Connection) -> None: ...

    @abstractmethod
    def _begin_writing(self, connection: Connection, subject: str) -> None: ...

    @abstractmethod
    def _explained(self) -> AbstractContextManager[None]:
        """Turns the driver's errors into `StoreError`."""

    def _upgrade(self) -> None:
        with self.reading() as connection:
            if self._version(connection) == VERSION:
                return
        with self.writing() as connection:  # of those that start together, the rest find it done
            _migrate(connection)

    def _version(self, connection: Connection) -> str | None:
        if not inspect(connection).has_table("alembic_version"):
            return None
        found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if found and found > VERSION:
            raise StoreError(
                f"The database {self._name} is from a newer quickturn: its format is {found}, and "
                f"this version reads up to {VERSION}. Upgrade quickturn, or use another database."
            )
        return found


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _ALEMBIC:
        command.upgrade(config, VERSION)
