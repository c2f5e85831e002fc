"""The trace store, which keeps records in a SQLite file of their own, and its buffered writer.

Rows are packed into blocks, as SQLite hands Python a million wide rows in seconds and their bytes
in a fraction of one. Each block names its layout, so columns can be added without an upgrade.
"""

import json
import logging
import math
import secrets
import sqlite3
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from quickturn.runtime.errors import StoreError, describe_os_error
from quickturn.runtime.record import COLUMNS, Record, hash_64
from quickturn.runtime.settings import Settings

Rows: TypeAlias = NDArray[np.void]

FILE_NAME = "traces.db"
VERSION = 1
ROW = np.dtype(list(COLUMNS.items()))
USER_DAY = np.dtype([("user", "<u8"), ("day", "<i8")])
BLOCK_ROWS = 256
DAY_S = 86_400
RETRY_S = 10
PRUNE_S = 600

_SCHEMA = (
    "CREATE TABLE layouts (id INTEGER PRIMARY KEY, columns TEXT NOT NULL UNIQUE)",
    """CREATE TABLE blocks (id INTEGER PRIMARY KEY AUTOINCREMENT, layout INTEGER NOT NULL,
       count INTEGER NOT NULL, first_s REAL NOT NULL, last_s REAL NOT NULL, rows BLOB NOT NULL)""",
    "CREATE TABLE user_days (day INTEGER, user INTEGER, PRIMARY KEY (day, user)) WITHOUT ROWID",
    f"PRAGMA user_version = {VERSION}",
)
_LAYOUT = json.dumps(COLUMNS)
_WRITER_WAIT_S = 5
_MAX_UNWRITTEN = 20_000  # records held while the store is locked or broken
_CHUNK_ROWS = 8 * BLOCK_ROWS  # packed in about 5 ms, for which the event loop may have to wait
_KEY_BYTES = 32

_column_values = attrgetter(*COLUMNS)
_log = logging.getLogger("quickturn")


def rows_of(records: Sequence[Record]) -> Rows:
    """Pack records into an array with a named column for each stored field."""
    return np.array([_column_values(record) for record in records], ROW)


def blank_rows(count: int) -> Rows:
    """Return writable rows in which every column has its default."""
    return np.frombuffer(bytearray(rows_of([Record()]).tobytes()) * count, ROW)


class TraceStore:
    """Reads and writes the rows of one trace file, which several processes may share.

    Every method blocks, and raises only `StoreError`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(
        self, since_s: float = -math.inf, until_s: float = math.inf, experiment: int | None = None
    ) -> Rows:
        """Return the rows that started in this time, in the order in which they ended."""
        if not self.path.exists():
            return blank_rows(0)
        where = "WHERE last_s >= ? AND first_s < ?"
        bounds = (since_s, until_s)
        with self._transaction(writing=False) as database:
            if not self._version(database):
                return blank_rows(0)
            total = database.execute(f"SELECT total(count) FROM blocks {where}", bounds).fetchone()
            layouts = dict(database.execute("SELECT id, columns FROM layouts"))
            packed = np.empty(int(total[0]) * ROW.itemsize, np.uint8)
            filled = 0
            query = f"SELECT layout, first_s, last_s, rows FROM blocks {where} ORDER BY id"
            for layout, first_s, last_s, data in database.execute(query, bounds):
                block = _unpack(data, layouts[layout])
                if first_s < since_s or last_s >= until_s:
                    block = block[(block["time_s"] >= since_s) & (block["time_s"] < until_s)]
                if experiment is not None:
                    block = block[block["experiment"] == experiment]
                packed[filled : filled + block.nbytes] = block.view(np.uint8)
                filled += block.nbytes
        return packed[:filled].view(ROW)

    def user_days(self) -> NDArray[np.void]:
        """Return each user's days of use, counted from 1970 in UTC. They outlast the row limit."""
        if not self.path.exists():
            return np.empty(0, USER_DAY)
        with self._transaction(writing=False) as database:
            # As text, since a Python tuple for each pair takes five times as long.
            query = "SELECT day, group_concat(user) FROM user_days GROUP BY day"
            days = database.execute(query).fetchall() if self._version(database) else []
        pairs = [np.empty((0, 2), np.int64)]
        for day, listed in days:
            users = np.fromstring(listed, np.int64, sep=",")
            pairs.append(np.column_stack([users, np.full_like(users, day)]))
        return np.concatenate(pairs).reshape(-1).view(USER_DAY)

    def append(self, rows: Rows) -> list[tuple[int, int]]:
        """Add rows, and return the block and index of each, for `amend`."""
        places: list[tuple[int, int]] = []
        with self._transaction(writing=True) as database:
            _note_user_days(database, rows)
            database.execute("INSERT OR IGNORE INTO layouts (columns) VALUES (?)", [_LAYOUT])
            query = "SELECT id FROM layouts WHERE columns = ?"
            (layout,) = database.execute(query, [_LAYOUT]).fetchone()
            # A quiet server tops up its last block, but for a day at most, so that it can expire.
            unfilled = database.execute(
                """SELECT id, rows FROM blocks WHERE id = (SELECT max(id) FROM blocks)
                   AND layout = ? AND count < ? AND first_s > ?""",
                (layout, BLOCK_ROWS, time.time() - DAY_S),
            ).fetchone()
            block_id, data = unfilled or (None, b"")
            while len(rows):
                held = len(data) // ROW.itemsize
                room = BLOCK_ROWS - held
                data += rows[:room].tobytes()
                rows = rows[room:]
                times_s = np.frombuffer(data, ROW)["time_s"]
                written = database.execute(
                    "INSERT OR REPLACE INTO blocks VALUES (?, ?, ?, ?, ?, ?)",
                    (block_id, layout, len(times_s), times_s.min(), times_s.max(), data),
                )
                places += [(written.lastrowid or 0, index) for index in range(held, len(times_s))]
                block_id = None
                data = b""
        return places

    def amend(self, rows: Rows, places: Sequence[tuple[int, int]]) -> None:
        """Replace the rows at these places, unless they have been pruned since."""
        by_block = defaultdict[int, dict[int, int]](dict)
        for number, (block_id, index) in enumerate(places):
            by_block[block_id][index] = number
        with self._transaction(writing=True) as database:
            _note_user_days(database, rows)
            for block_id, numbers in by_block.items():
                query = "SELECT rows FROM blocks WHERE id = ?"
                found = database.execute(query, [block_id]).fetchone()
                if found is None:
                    continue
                block = np.frombuffer(bytearray(found[0]), ROW)
                for index, number in numbers.items():
                    # The file may have been started afresh, with other rows in these places.
                    if index < len(block) and block[index]["span"] == rows[number]["span"]:
                        block[index] = rows[number]
                query = "UPDATE blocks SET rows = ? WHERE id = ?"
                database.execute(query, (block.tobytes(), block_id))

    def prune(self, days: float, rows: int) -> None:
        """Delete each block whose rows are all older than `days`, or beyond the newest `rows`."""
        oldest_s = time.time() - days * DAY_S
        with self._transaction(writing=True) as database:
            database.execute(
                """DELETE FROM blocks WHERE last_s < ? OR id IN (SELECT id FROM (
                   SELECT id, sum(count) OVER (ORDER BY id DESC) - count AS newer FROM blocks)
                   WHERE newer >= ?)""",
                (oldest_s, rows),
            )
            database.execute("DELETE FROM user_days WHERE day < ?", [oldest_s // DAY_S])

    @contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[sqlite3.Connection]:
        """Open a new connection, which costs little and survives the file being replaced."""
        try:
            if writing and not self.path.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.path.touch(0o600)
            connection = sqlite3.connect(self.path, timeout=_WRITER_WAIT_S, isolation_level=None)
            with closing(connection) as database:
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                if writing and not self._version(database):
                    for statement in _SCHEMA:
                        database.execute(statement)
                yield database
                database.execute("COMMIT")
        except (sqlite3.Error, OSError, ValueError, KeyError, TypeError) as error:
            cause = describe_os_error(error) if isinstance(error, OSError) else error
            raise StoreError(f"Cannot use the trace store {self.path}: {cause}.") from error

    def _version(self, database: sqlite3.Connection) -> int:
        """Return the file's format, or 0 if it has no tables yet. A newer format is refused."""
        found: int = database.execute("PRAGMA user_version").fetchone()[0]
        if found > VERSION:
            raise StoreError(
                f"{self.path} is from a newer quickturn: its format is {found}, and this version "
                f"reads up to {VERSION}. Upgrade quickturn, or move the file away."
            )
        return found


@cache
def _dtype(layout: str) -> np.dtype[np.void]:
    return np.dtype(list(json.loads(layout).items()))


def _unpack(data: bytes, layout: str) -> Rows:
    """Read a block. A column that it lacks gets its default, and an unknown one is left out."""
    stored = np.frombuffer(data, _dtype(layout))
    if layout == _LAYOUT:
        return stored
    rows = blank_rows(len(stored))
    for name in COLUMNS.keys() & set(stored.dtype.names or ()):
        rows[name] = stored[name]
    return rows


def _note_user_days(database: sqlite3.Connection, rows: Rows) -> None:
    has_user = rows["user"] != 0
    days = rows["time_s"][has_user] // DAY_S
    users = rows["user"][has_user].view(np.int64)
    pairs = set(zip(days.astype(int).tolist(), users.tolist(), strict=True))
    database.executemany("INSERT OR IGNORE INTO user_days VALUES (?, ?)", sorted(pairs))


class TraceWriter:
    """Buffers records, and writes them to the home's store within the limits in the settings.

    A broken store costs only traces: `failure` says why, and the write is tried again later.
    """

    def __init__(self, settings: Settings) -> None:
        self.failure = ""
        self._settings = settings
        self._store = TraceStore(settings.home / FILE_NAME)
        self._unwritten = deque[Record](maxlen=_MAX_UNWRITTEN)
        self._writing = threading.Lock()
        self._retry_at_s = 0.0
        self._prune_at_s = 0.0
        self._rows_since_pruning = 0

    def add(self, record: Record) -> None:
        """Queue a record. If it has been stored before, its row will be replaced."""
        if self._settings.trace_days:
            self._unwritten.append(record)

    def write(self) -> None:
        """Store the queued records, and prune the store if that is due. It blocks."""
        with self._writing:
            if time.monotonic() < self._retry_at_s:
                return
            try:
                self._write_queued()
                self._prune_if_due()
            except StoreError as error:
                if str(error) != self.failure:
                    _log.warning("%s Traces are not being stored.", error)
                self.failure = str(error)
                self._retry_at_s = time.monotonic() + RETRY_S
            else:
                self.failure = ""

    def _write_queued(self) -> None:
        queued = self._unwritten
        for _ in range(0, len(queued), _CHUNK_ROWS):
            taken = [queued.popleft() for _ in range(min(len(queued), _CHUNK_ROWS))]
            records = list(dict.fromkeys(taken))  # a revised record may be queued twice
            try:
                self._write_chunk(records)
            except StoreError:
                queued.extendleft(reversed(records))
                raise

    def _write_chunk(self, records: list[Record]) -> None:
        revised = {record: record.stored_at for record in records if record.stored_at}
        if revised:
            self._store.amend(self._rows(list(revised)), list(revised.values()))
        new = [record for record in records if not record.stored_at]
        if new:
            places = self._store.append(self._rows(new))
            for record, place in zip(new, places, strict=True):
                record.stored_at = place
            self._rows_since_pruning += len(new)

    def _prune_if_due(self) -> None:
        settings = self._settings
        has_grown = self._rows_since_pruning > settings.trace_rows / 100
        is_due = has_grown or time.monotonic() > self._prune_at_s
        if is_due and settings.trace_days and self._store.path.exists():
            self._store.prune(settings.trace_days, settings.trace_rows)
            self._prune_at_s = time.monotonic() + PRUNE_S
            self._rows_since_pruning = 0

    def _rows(self, records: list[Record]) -> Rows:
        rows = rows_of(records)
        rows["user"] = [self._keyed(record.user) for record in records]
        return rows

    def _keyed(self, user: int) -> int:
        return hash_64(user.to_bytes(8), self._user_key) if user else 0

    @cached_property
    def _user_key(self) -> bytes:
        """The key of users' hashes, in its own file so that a copy of the store names nobody."""
        path = self._store.path.with_suffix(".key")
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
            if not path.stat().st_size:
                with path.open("ab") as file:  # of two processes, the first to append wins
                    file.write(secrets.token_bytes(_KEY_BYTES))
            return path.read_bytes()[:_KEY_BYTES]
        except OSError as error:
            raise StoreError(f"Cannot use {path}: {describe_os_error(error)}.") from error
