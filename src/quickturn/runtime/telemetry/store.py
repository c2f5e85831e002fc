"""The trace store and its writer."""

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

from quickturn.runtime.errors import StoreError
from quickturn.runtime.settings import Settings
from quickturn.runtime.telemetry.record import COLUMNS, Record, hash_64

# was: Records in a SQLite file of their own.
#
# Rows are packed into blocks, as SQLite hands Python a million wide rows in seconds and their bytes
# in a fraction of one. Each block names its layout, so columns can be added without an upgrade.


Rows: TypeAlias = NDArray[np.void]

FILE_NAME = "traces.db"
VERSION = 1
ROW = np.dtype(list(COLUMNS.items()))
USER_DAY = np.dtype([("user", "<u8"), ("day", "<i8")])
BLOCK_ROWS = 256
DAY_S = 86_400

_SCHEMA = (
    "CREATE TABLE layouts (id INTEGER PRIMARY KEY, columns TEXT NOT NULL UNIQUE)",
    """CREATE TABLE blocks (id INTEGER PRIMARY KEY AUTOINCREMENT, layout INTEGER NOT NULL,
       count INTEGER NOT NULL, first_s REAL NOT NULL, last_s REAL NOT NULL, rows BLOB NOT NULL)""",
    "CREATE TABLE user_days (day INTEGER, user INTEGER, PRIMARY KEY (day, user)) WITHOUT ROWID",
    f"PRAGMA user_version = {VERSION}",
)
_WRITER_WAIT_S = 5
_values = attrgetter(*COLUMNS)


def rows_of(records: Sequence[Record]) -> Rows:
    return np.array([*map(_values, records)], ROW)


def blank_rows(count: int) -> Rows:
    return np.frombuffer(bytearray(rows_of([Record()]).tobytes()) * count, ROW)


class TraceStore:
    """Several processes may use one file. Every method blocks, and raises only `StoreError`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(
        self, since_s: float = -math.inf, until_s: float = math.inf, experiment: int | None = None
    ) -> Rows:
        """The rows that started in this time, in the order in which they ended."""
        where, bounds = "WHERE last_s >= ? AND first_s < ?", (since_s, until_s)
        if not self.path.exists():
            return blank_rows(0)
        with self._transaction(writing=False) as database:
            if not self._version(database):
                return blank_rows(0)
            total = database.execute(f"SELECT total(count) FROM blocks {where}", bounds).fetchone()
            layouts = dict(database.execute("SELECT id, columns FROM layouts"))
            packed, end = np.empty(int(total[0]) * ROW.itemsize, np.uint8), 0
            query = f"SELECT layout, first_s, last_s, rows FROM blocks {where} ORDER BY id"
            for layout, first_s, last_s, data in database.execute(query, bounds):
                block = _unpacked(data, layouts[layout])
                if first_s < since_s or last_s >= until_s:
                    block = block[(block["time_s"] >= since_s) & (block["time_s"] < until_s)]
                if experiment is not None:
                    block = block[block["experiment"] == experiment]
                packed[end : (end := end + block.nbytes)] = block.view(np.uint8)
        return packed[:end].view(ROW)

    def user_days(self) -> NDArray[np.void]:
        """Each user's days of use, as days since 1970 in UTC. The limit on rows spares these."""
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
        """Returns the place of each row, for `amend`."""
        places: list[tuple[int, int]] = []
        with self._transaction(writing=True) as database:
            _note_users(database, rows)
            database.execute("INSERT OR IGNORE INTO layouts (columns) VALUES (?)", [_LAYOUT])
            query = "SELECT id FROM layouts WHERE columns = ?"
            (layout,) = database.execute(query, [_LAYOUT]).fetchone()
            # A quiet server tops up its last block, but not for so long that old rows outstay.
            block_id, data = database.execute(
                """SELECT id, rows FROM blocks WHERE id = (SELECT max(id) FROM blocks)
                   AND layout = ? AND count < ? AND first_s > ?""",
                (layout, BLOCK_ROWS, time.time() - DAY_S),
            ).fetchone() or (None, b"")
            while len(rows):
                held = len(data) // ROW.itemsize
                added, rows = rows[: BLOCK_ROWS - held], rows[BLOCK_ROWS - held :]
                times = np.frombuffer(data := data + added.tobytes(), ROW)["time_s"]
                block_id = database.execute(
                    "INSERT OR REPLACE INTO blocks VALUES (?, ?, ?, ?, ?, ?)",
                    (block_id, layout, len(times), times.min(), times.max(), data),
                ).lastrowid
                places += [(block_id or 0, index) for index in range(held, len(times))]
                block_id, data = None, b""
        return places

    def amend(self, rows: Rows, places: Sequence[tuple[int, int]]) -> None:
        """Replace rows that are still there."""
        by_block = defaultdict[int, dict[int, int]](dict)
        for number, (block_id, index) in enumerate(places):
            by_block[block_id][index] = number
        with self._transaction(writing=True) as database:
            _note_users(database, rows)
            for block_id, numbers in by_block.items():
                query = "SELECT rows FROM blocks WHERE id = ?"
                for (data,) in database.execute(query, [block_id]).fetchall():
                    block = np.frombuffer(bytearray(data), ROW)
                    for index, number in numbers.items():  # the file may have been started afresh
                        if index < len(block) and block[index]["span"] == rows[number]["span"]:
                            block[index] = rows[number]
                    query = "UPDATE blocks SET rows = ? WHERE id = ?"
                    database.execute(query, (block.tobytes(), block_id))

    def prune(self, days: float, rows: int) -> None:
        """Whole blocks go, once all of their rows are past a limit."""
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
        """A connection each time costs little, and survives the file being deleted or replaced."""
        try:
            if writing and not self.path.exists():
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.path.touch(0o600)
            connection = sqlite3.connect(self.path, timeout=_WRITER_WAIT_S, isolation_level=None)
            with closing(connection) as database:
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                for statement in _SCHEMA if writing and not self._version(database) else ():
                    database.execute(statement)
                yield database
                database.execute("COMMIT")
        except (sqlite3.Error, OSError, ValueError, KeyError, TypeError) as error:
            cause = str(error.strerror).lower() if isinstance(error, OSError) else error
            raise StoreError(f"Cannot use the trace store {self.path}: {cause}.") from error

    def _version(self, database: sqlite3.Connection) -> int:
        found: int = database.execute("PRAGMA user_version").fetchone()[0]
        if found > VERSION:
            raise StoreError(
                f"{self.path} is from a newer quickturn: its format is {found}, and this version "
                f"reads up to {VERSION}. Upgrade quickturn, or move the file away."
            )
        return found


_LAYOUT = json.dumps(COLUMNS)


@cache
def _dtype(layout: str) -> np.dtype[np.void]:
    return np.dtype(list(json.loads(layout).items()))


def _unpacked(data: bytes, layout: str) -> Rows:
    """A column that the block lacks gets its default, and one that we do not know is left out."""
    stored = np.frombuffer(data, _dtype(layout))
    if layout == _LAYOUT:
        return stored
    rows = blank_rows(len(stored))
    for name in COLUMNS.keys() & set(stored.dtype.names or ()):
        rows[name] = stored[name]
    return rows


def _note_users(database: sqlite3.Connection, rows: Rows) -> None:
    known = rows["user"] != 0
    days, users = rows["time_s"][known] // DAY_S, rows["user"][known].view(np.int64)
    pairs = set(zip(days.astype(int).tolist(), users.tolist(), strict=True))
    database.executemany("INSERT OR IGNORE INTO user_days VALUES (?, ?)", sorted(pairs))


RETRY_S, PRUNE_S = 10, 600
_BACKLOG = 20_000  # records held while the store is locked or broken
_CHUNK = 8 * BLOCK_ROWS  # packed in about 5 ms, for which the event loop may have to wait

_log = logging.getLogger("quickturn")


class TraceWriter:
    def __init__(self, settings: Settings) -> None:
        self.failure = ""
        self._store, self._settings = TraceStore(settings.home / FILE_NAME), settings
        self._unwritten = deque[Record](maxlen=_BACKLOG)
        self._writing = threading.Lock()
        self._retry_s = self._prune_s = 0.0
        self._unpruned = 0

    def add(self, record: Record) -> None:
        if self._settings.trace_days:
            self._unwritten.append(record)

    def write(self) -> None:
        with self._writing:
            if time.monotonic() < self._retry_s:
                return
            try:
                self._write()
            except StoreError as error:
                if str(error) != self.failure:
                    _log.warning("%s Traces are not being stored.", error)
                self.failure, self._retry_s = str(error), time.monotonic() + RETRY_S
            else:
                self.failure = ""

    def _write(self) -> None:
        settings, unwritten = self._settings, self._unwritten
        for _ in range(0, len(unwritten), _CHUNK):
            records = dict.fromkeys(unwritten.popleft() for _ in range(min(len(unwritten), _CHUNK)))
            try:
                if stored := {record: record.place for record in records if record.place}:
                    self._store.amend(self._rows([*stored]), [*stored.values()])
                if new := [record for record in records if not record.place]:
                    for record, place in zip(new, self._store.append(self._rows(new)), strict=True):
                        record.place = place
                    self._unpruned += len(new)
            except StoreError:
                unwritten.extendleft(reversed(records))
                raise
        due = time.monotonic() > self._prune_s or self._unpruned > settings.trace_rows / 100
        if due and settings.trace_days and self._store.path.exists():
            self._store.prune(settings.trace_days, settings.trace_rows)
            self._prune_s, self._unpruned = time.monotonic() + PRUNE_S, 0

    def _rows(self, records: list[Record]) -> Rows:
        rows = rows_of(records)
        rows["user"] = [r.user and hash_64(r.user.to_bytes(8), self._key) for r in records]
        return rows

    @cached_property
    def _key(self) -> bytes:
        """Kept apart from the store, so that a copy of the store cannot be tried for known ids."""
        path = self._store.path.with_suffix(".key")
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
            if not path.stat().st_size:
                with path.open("ab") as file:  # of two processes, the first to append wins
                    file.write(secrets.token_bytes(32))
            return path.read_bytes()[:32]
        except OSError as error:
            raise StoreError(f"Cannot use {path}: {str(error.strerror).lower()}.") from error
