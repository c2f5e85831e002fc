import asyncio
import os
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine, func, inspect, select, text

from quickturn.runtime.context import current_context, set_owner
from quickturn.runtime.errors import StoreError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import THREADS, in_store_thread
from quickturn.runtime.store.database import MIGRATIONS, Sqlite, open_database
from quickturn.runtime.store.schema import VERSION, jobs, metadata, revisions
from quickturn.runtime.telemetry.metrics import _POOLED
from quickturn.translation.memory import Memory

COUNT = select(func.count()).select_from(revisions)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "100% 主页?" / "quickturn.db"


@pytest.fixture
def settings(path, database_url):
    return Settings(home=path.parent, database_url=database_url)


@pytest.fixture
def database(settings):
    with closing(open_database(settings)) as database:
        yield database


def insert(connection, owner="a"):
    connection.execute(revisions.insert().values(owner=owner, revision="secret words"))


def test_migrations_produce_the_declared_schema(database):
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == VERSION
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        for table in metadata.tables.values():  # Alembic does not compare primary keys
            stored = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert stored == [column.name for column in table.primary_key]


@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_database_of_an_earlier_version_gains_tables_and_keeps_its_rows(tmp_path, revision):
    path = tmp_path / "quickturn.db"
    earlier = create_engine(f"sqlite:///{path}")
    with earlier.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, revision)
        insert(connection)
        assert not inspect(connection).has_table("job_files")
    earlier.dispose()
    with closing(Sqlite(path)) as database:
        assert database.fetch(COUNT) == [(1,)]
        assert database.fetch(select(jobs)) == []


def test_a_nul_is_stored_and_looked_for_like_any_character(database):
    with database.writing("a\0b") as connection:
        insert(connection, "a\0b")
    named = select(revisions.c.owner).where
    assert database.fetch(named(revisions.c.owner == "a\0b")) == [("a\0b",)]
    assert database.fetch(named(revisions.c.owner.in_(["a", "a\0c"]))) == []


def test_database_of_a_newer_version_is_refused_and_left_alone(database, settings):
    with database.writing() as newer:
        newer.execute(text("UPDATE alembic_version SET version_num = '0999'"))
    with pytest.raises(StoreError, match=r"newer quickturn.*0999.*Upgrade"):
        open_database(settings)
    with pytest.raises(StoreError, match="newer quickturn"), database.writing() as connection:
        insert(connection)
    assert database.fetch(COUNT) == [(0,)]


def test_damaged_file_is_named_and_not_overwritten(tmp_path):
    path = tmp_path / "quickturn.db"
    path.write_bytes(b"notes " * 100)
    with pytest.raises(StoreError, match=r"quickturn\.db: file is not a database"):
        Sqlite(path)
    assert path.read_bytes() == b"notes " * 100


def test_home_that_is_a_file_is_explained(tmp_path):
    (tmp_path / "home").touch()
    with pytest.raises(StoreError, match="Cannot use the database"):
        Sqlite(tmp_path / "home" / "quickturn.db")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no permission bits")
@pytest.mark.parametrize("database_url", [None])
def test_files_are_private(database, path):
    with database.writing() as connection:
        insert(connection)
    files = list(path.parent.iterdir())
    assert path.with_name("quickturn.db-wal") in files
    assert {file.stat().st_mode & 0o077 for file in [path.parent, *files]} == {0}


def test_reads_go_on_during_a_write_and_see_it_once_it_ends(database, settings):
    with closing(open_database(settings)) as other:
        with other.writing() as connection:
            insert(connection)
            assert database.fetch(COUNT) == [(0,)]
        assert database.fetch(COUNT) == [(1,)]


def test_failed_write_changes_nothing_and_shows_no_text(database):
    with pytest.raises(StoreError) as failure, database.writing() as connection:
        insert(connection)
        insert(connection)
    assert database.fetch(COUNT) == [(0,)]
    assert "secret" not in f"{failure.value} {failure.value.__cause__}"


async def test_a_stalled_database_leaves_other_work_its_threads(monkeypatch):
    answers = threading.Event()
    monkeypatch.setattr(Memory, "terms", lambda *_: answers.wait())
    memory = Memory(Settings(database_url="postgresql://127.0.0.1/never-opened"))
    stalled = [asyncio.create_task(memory.aterms("en", "de")) for _ in range(3 * THREADS)]
    await asyncio.sleep(0)
    try:
        assert await asyncio.wait_for(asyncio.to_thread(len, "free"), 10) == 4
        assert not any(task.done() for task in stalled)
    finally:
        answers.set()
        await asyncio.gather(*stalled)


async def test_a_store_thread_knows_its_caller_and_counts_as_pooled():
    set_owner("ann")
    assert await in_store_thread(lambda: current_context().owner) == "ann"
    assert _POOLED.fullmatch((await in_store_thread(threading.current_thread)).name)


def test_processes_that_start_together_create_it_once_and_lose_no_write(settings, database_url):
    script = """
import sys
from quickturn.runtime.settings import Settings
from quickturn.translation.memory import Memory
import alembic.command, quickturn.runtime.store.database
print(flush=True)
input()
memory = Memory(Settings(home=sys.argv[1]))
for n in range(20):
    memory.remember("en", "de", f"text {n}", "Text", owner=f"{sys.argv[2]} {n}")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    pipes["env"] = os.environ | {"QUICKTURN_DATABASE_URL": database_url or ""}
    writers = [
        subprocess.Popen([sys.executable, "-c", script, settings.home, n], **pipes) for n in "abc"
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    with closing(open_database(settings)) as database:
        assert database.fetch(COUNT) == [(60,)]
