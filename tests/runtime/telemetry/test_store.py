import math
import sqlite3
import struct
import time
from contextlib import closing

import pytest

from quickturn.runtime.errors import InputError, StoreError
from quickturn.runtime.record import Record, user_number
from quickturn.runtime.settings import Settings
from quickturn.runtime.telemetry.store import (
    BLOCK_ROWS,
    DAY_S,
    FILE_NAME,
    TraceStore,
    TraceWriter,
    blank_rows,
)

FORMAT_1 = """
CREATE TABLE layouts (id INTEGER PRIMARY KEY, columns TEXT NOT NULL UNIQUE);
CREATE TABLE blocks (id INTEGER PRIMARY KEY AUTOINCREMENT, layout INTEGER NOT NULL,
    count INTEGER NOT NULL, first_s REAL NOT NULL, last_s REAL NOT NULL, rows BLOB NOT NULL);
CREATE TABLE user_days (day INTEGER, user INTEGER, PRIMARY KEY (day, user)) WITHOUT ROWID;
INSERT INTO layouts VALUES (1, '{"time_s": "<f8", "dropped": "<u2", "queue_ms": "<f4"}');
PRAGMA user_version = 1;
"""


@pytest.fixture
def store(tmp_path):
    return TraceStore(tmp_path / FILE_NAME)


def rows_at(*times_s):
    rows = blank_rows(len(times_s))
    rows["time_s"], rows["user"] = times_s, 1 << 63
    return rows


def test_rows_come_back_by_time_however_they_were_batched(store):
    assert not len(store.read()) and not len(store.user_days()) and not store.path.exists()
    times_s = [time.time() + offset for offset in range(2 * BLOCK_ROWS + 3)]
    for batch in (times_s[:1], times_s[1:3], times_s[3:]):
        store.append(rows_at(*batch))
    assert store.read()["time_s"].tolist() == times_s
    assert store.read(times_s[2], times_s[300])["time_s"].tolist() == times_s[2:300]


def test_old_and_surplus_rows_go_but_users_days_outlast_the_limit_on_rows(store):
    now_s = time.time()
    for age_days in (100, 40, 3):
        store.append(rows_at(*[now_s - age_days * DAY_S] * 10))
    store.prune(days=90, rows=1000)
    assert len(store.read()) == 20
    store.prune(days=90, rows=10)
    assert len(store.read()) == 10
    assert store.user_days().tolist() == [(1 << 63, now_s // DAY_S - age) for age in (40, 3)]


def test_a_file_with_other_columns_is_read_and_a_newer_format_is_refused(store):
    with closing(sqlite3.connect(store.path, isolation_level=None)) as database:
        database.executescript(FORMAT_1)
        row = struct.pack("<dHf", 5, 6, 7)
        database.execute("INSERT INTO blocks VALUES (1, 1, 1, 5, 5, ?)", [row])
        store.append(rows_at(8))
        old, new = store.read()
        assert (old["queue_ms"], new["time_s"]) == (7, 8) and math.isnan(old["rtt_ms"])
        database.execute("PRAGMA user_version = 2")
    for use in (store.read, lambda: store.append(rows_at(9))):
        with pytest.raises(StoreError, match="newer quickturn"):
            use()


def test_a_late_report_replaces_its_row_and_a_user_stays_the_same_after_a_restart(store, tmp_path):
    for span in (1, 2):
        archive = TraceWriter(Settings(home=tmp_path))
        record = Record(time.time(), span=span, user=user_number("ann"))
        for record.retries in (0, 3):
            archive.add(record)
            archive.write()
    rows = store.read()
    assert rows["retries"].tolist() == [3, 3]
    assert rows["user"][0] == rows["user"][1] != user_number("ann")


def test_zero_days_stores_nothing(tmp_path):
    archive = TraceWriter(Settings(home=tmp_path, trace_days=0))
    archive.add(Record(time.time(), user=1))
    archive.write()
    assert not list(tmp_path.iterdir())


def test_an_address_that_is_no_url_is_refused_without_being_shown():
    with pytest.raises(InputError, match="'alert_webhook': it must start with http") as refusal:
        Settings.load(alert_webhook="hooks.example.com/token")
    assert "token" not in str(refusal.value)
