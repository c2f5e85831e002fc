"""The database on a PostgreSQL server, for many machines. Every call waits on the network."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pydantic import SecretStr
from sqlalchemy import URL, Connection, Executable, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from quickturn.runtime.errors import InputError, OutageError, StoreError
from quickturn.runtime.store.database import WRITER_WAIT_S, Database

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
    def __init__(self, address: SecretStr) -> None:
        url = _parsed(address)
        try:
            engine = create_engine(
                url.set(drivername="postgresql+psycopg", query=_CLIENT | dict(url.query)),
                hide_parameters=True,
                max_overflow=-1,
                pool_pre_ping=True,  # else a connection from before a restart fails a request
            )
        except ImportError:
            message = "database_url needs a driver: pip install 'quickturn[cluster]'."
            raise InputError(message) from None
        event.listen(engine, "connect", _prepare)
        self._single = engine.execution_options(isolation_level="AUTOCOMMIT")
        self._holds: set[Hold] = set()
        self._is_closed = False
        super().__init__(engine, f"'{url.database or ''}' in PostgreSQL")

    def fetch(self, statement: Executable, **values: object) -> Sequence[Any]:
        with self._explained(), self._single.connect() as connection:
            return connection.execute(statement, values).all()

    def hold(self, subject: str) -> "Hold | None":
        """None if another connection has it."""
        with self._explained(), ExitStack() as returning:
            connection = returning.enter_context(self._single.connect())
            if not connection.scalar(select(func.pg_try_advisory_lock(_lock_number(subject)))):
                return None
            returning.pop_all()
        self._holds.add(hold := Hold(self, connection))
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


class Hold:
    """A lock that lasts as long as its connection, so the holder's death frees it."""

    def __init__(self, database: Postgres, connection: Connection) -> None:
        self._database, self._connection = database, connection
        self._using = threading.Lock()

    def execute(self, statement: Executable) -> None:
        """It takes effect only while the lock is still held."""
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
    """A bare @ or / in a password would make the rest of it a host or a name, which errors show."""
    with suppress(ArgumentError, ValueError):
        url = make_url(text := address.get_secret_value())
        is_ambiguous = text.count("@") > 1 or "@" in f"{url.host}{url.database}"
        if url.drivername.startswith("postgres") and not is_ambiguous:
            return url
    raise InputError(
        "Bad setting 'database_url': it should read postgresql://USER:PASSWORD@HOST/NAME, with "
        "any other @, and any / or % in the password, percent-encoded."
    )


def _prepare(connection: Any, _: object) -> None:
    connection.execute(_SERVER)
    connection.commit()
