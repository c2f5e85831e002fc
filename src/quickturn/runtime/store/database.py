"""The database: SQLite for one machine's processes, or PostgreSQL for many machines."""

import shutil
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import SecretStr
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Executable,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError

from quickturn.runtime.errors import (
    InputError,
    OutageError,
    StoreError,
    describe_os_error,
    naming_extras,
)
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import database_file
from quickturn.runtime.store.schema import DATA_TABLES, VERSION

MIGRATIONS = Path(__file__).with_name("migrations")
WRITER_WAIT_S = 60  # for another writer, such as a large import

_ALEMBIC = threading.Lock()  # it keeps the running migration in module globals


def open_database(settings: Settings) -> "Database":
    """Open the database that the settings name, and upgrade it to this version's format."""
    if settings.database_url:
        return Postgres(settings.database_url)

    return Sqlite(database_file(settings))


def holds_data(connection: Connection) -> bool:
    """Whether a database has any key, entry, glossary or job."""
    return any(connection.execute(table.select().limit(1)).first() for table in DATA_TABLES)


class Database(ABC):
    """A database that several processes may use at once. A write is on disk when its block ends."""

    def __init__(self, engine: Engine, name: str) -> None:
        """`name` is for messages."""
        self._engine = engine
        self._name = name
        try:
            with self._explained():
                self._upgrade()
        except BaseException:
            engine.dispose()
            raise

    @abstractmethod
    def fetch(self, statement: Executable, **values: object) -> Sequence[Any]:
        """Read a few indexed rows, without waiting for any writer."""

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Open a transaction that reads one snapshot, however many statements it runs."""
        with self._explained(), self._engine.begin() as connection:
            self._begin_reading(connection)
            yield connection

    @contextmanager
    def writing(self, subject: str = "") -> Iterator[Connection]:
        """Open a transaction to write. The writers of one subject take turns; in SQLite, all do."""
        with self._explained(), self._engine.begin() as connection:
            self._begin_writing(connection, subject)
            self._version(connection)  # a newer quickturn may have upgraded it meanwhile
            yield connection

    @abstractmethod
    def purge(self) -> None:
        """Clear deleted rows out of the database's files, as far as it allows."""

    def close(self) -> None:
        self._engine.dispose()

    @abstractmethod
    def _begin_reading(self, connection: Connection) -> None: ...

    @abstractmethod
    def _begin_writing(self, connection: Connection, subject: str) -> None: ...

    @abstractmethod
    def _explained(self) -> AbstractContextManager[None]:
        """Turn the driver's errors into `StoreError`."""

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


_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
_OPENING_BYTES = 32 * 1024  # for the log's index


class Sqlite(Database):
    """The database as a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": WRITER_WAIT_S},
            hide_parameters=True,  # keeps users' text out of tracebacks
            max_overflow=-1,  # waiting writers must not leave readers without a connection
        )
        event.listen(engine, "connect", _prepare_sqlite)
        super().__init__(engine, str(path))
        self._quick_lock = threading.Lock()
        self._quick = engine.connect()

    def fetch(self, statement: Executable, **values: object) -> Sequence[Any]:
        """Read a few indexed rows, quickly enough for an event loop."""
        with self._quick_lock, self._explained():
            return self._quick.execute(statement, values).all()

    def purge(self) -> None:
        """Empty the log, which still has the pages as they were. The file's own are zeroed."""
        with self._explained(), self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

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
            cause = error.orig if isinstance(error, DBAPIError) else describe_os_error(error)
            with suppress(OSError):  # SQLite calls some of these a "disk I/O error"
                if shutil.disk_usage(self._path.parent).free < _OPENING_BYTES:
                    cause = "the disk is full"
            raise StoreError(f"Cannot use the database {self._path}: {cause}.") from error


def _prepare_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # we send BEGIN ourselves; sqlite3 would skip it for DDL
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


# With these, each end notices within about 10 s that the other's machine has gone. The server then
# frees that connection's locks.
_CLIENT = {
    "application_name": "quickturn",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "4",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
_SERVER = (
    "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;"
    f"SET tcp_user_timeout = 10000; SET lock_timeout = '{WRITER_WAIT_S}s';"
    f"SET idle_in_transaction_session_timeout = '{WRITER_WAIT_S}s'"
)
# Classes of SQLSTATE: connection, rollback, lock not available, and shutdown or start-up.
_PASSING = ("08", "40", "55P03", "57P", "53300")


class Postgres(Database):
    """The database on a PostgreSQL server. Every call waits on the network."""

    def __init__(self, address: SecretStr) -> None:
        url = _parsed(address)
        with naming_extras():
            engine = create_engine(
                url.set(drivername="postgresql+psycopg", query=_CLIENT | dict(url.query)),
                hide_parameters=True,
                max_overflow=-1,
                pool_pre_ping=True,  # else a connection from before a restart fails a request
            )
        event.listen(engine, "connect", _prepare_postgres)
        self._single = engine.execution_options(isolation_level="AUTOCOMMIT")
        self._holds: set[AdvisoryLock] = set()
        self._is_closed = False
        super().__init__(engine, f"'{url.database or ''}' in PostgreSQL")

    def fetch(self, statement: Executable, **values: object) -> Sequence[Any]:
        with self._explained(), self._single.connect() as connection:
            return connection.execute(statement, values).all()

    def purge(self) -> None:
        with self._explained(), self._single.connect() as connection:
            connection.exec_driver_sql("VACUUM memory, glossaries, terms, jobs, job_files")

    def hold(self, subject: str) -> "AdvisoryLock | None":
        """Take the lock on a subject, or return None if another connection has it."""
        with self._explained(), ExitStack() as returning:
            connection = returning.enter_context(self._single.connect())
            if not connection.scalar(select(func.pg_try_advisory_lock(_lock_number(subject)))):
                return None
            returning.pop_all()
        hold = AdvisoryLock(self, connection)
        self._holds.add(hold)
        if self._is_closed:  # meanwhile, and nobody is left to release it
            hold.release()
        return hold

    def close(self) -> None:
        self._is_closed = True
        for hold in self._holds.copy():
            hold.release()
        super().close()

    def _begin_reading(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def _begin_writing(self, connection: Connection, subject: str) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(_lock_number(f"writing {subject}"))))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            # The lines after the first may quote a row, so the driver's error is not chained.
            cause = str(error.orig).partition("\n")[0].rstrip(".")
            state = getattr(error.orig, "sqlstate", None)  # None where the server did not answer
            kind = OutageError if not state or state.startswith(_PASSING) else StoreError
            raise kind(f"Cannot use the database {self._name}: {cause}.") from None


class AdvisoryLock:
    """A lock that lasts as long as its connection, so the holder's death frees it."""

    def __init__(self, database: Postgres, connection: Connection) -> None:
        self._database = database
        self._connection = connection
        self._using = threading.Lock()

    def execute(self, statement: Executable) -> None:
        """Run a statement, which takes effect only if the lock is still held."""
        with self._using, self._database._explained():
            if self._connection.closed or self._connection.invalidated:
                raise OutageError("The connection to the database was lost.")
            self._connection.execute(statement)

    def release(self) -> None:
        with self._using:
            if not self._connection.closed:
                self._connection.invalidate()  # the pool would keep it open, lock and all
                self._connection.close()
        self._database._holds.discard(self)


def _lock_number(subject: str) -> Any:
    return func.hashtextextended(f"quickturn {subject!a}", 0)


def _parsed(address: SecretStr) -> URL:
    """Parse the address, and refuse one in which a password could pass for a host or a name.

    A bare @ or / in a password does that, and errors show the host and the name.
    """
    with suppress(ArgumentError, ValueError):
        text = address.get_secret_value()
        url = make_url(text)
        is_ambiguous = text.count("@") > 1 or "@" in f"{url.host}{url.database}"
        if url.drivername.startswith("postgres") and not is_ambiguous:
            return url
    raise InputError(
        "Bad setting 'database_url': it should read postgresql://USER:PASSWORD@HOST/NAME, with "
        "any other @, and any / or % in the password, percent-encoded."
    )


def _prepare_postgres(connection: Any, _: object) -> None:
    connection.execute(_SERVER)
    connection.commit()
