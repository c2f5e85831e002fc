import asyncio
import socket
import time
import traceback
from contextlib import closing

import pytest
from sqlalchemy import select

from quickturn.runtime.errors import InputError, OutageError, StoreError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store.database import open_database
from quickturn.translation.memory import Entry, Memory
from tests.postgres import PASSWORD

pytestmark = pytest.mark.slow


@pytest.fixture
def settings(postgres):
    return Settings(database_url=postgres.new_database())


def test_it_reconnects_after_a_crash_of_the_server_and_has_every_write(postgres, settings):
    with closing(Memory(settings)) as memory:
        memory.remember("en", "de", "One", "Eins")
        postgres.stop()
        try:
            with pytest.raises(OutageError, match="Cannot use the database"):
                memory.lookup("en", "de", "One")
        finally:
            postgres.start()
        memory.remember("en", "de", "Two", "Zwei")
        postgres.stop()
        postgres.start()
        assert [memory.lookup("en", "de", text) for text in ("One", "Two")] == ["Eins", "Zwei"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda url: url.replace(PASSWORD, f"{PASSWORD}-wrong"),
        lambda url: url.replace(PASSWORD, f"a@{PASSWORD}"),
        lambda url: url.replace(PASSWORD, f"a@b/{PASSWORD}"),
        lambda url: url.replace(PASSWORD, f"a@b:{PASSWORD}"),
        lambda url: url.replace(PASSWORD, f"a@{PASSWORD}/{PASSWORD}?x"),
        lambda url: url.replace("@127.0.0.1", ""),
        lambda url: f"{url}-missing?password={PASSWORD}",
        lambda url: url.replace("postgresql", "mysql"),
    ],
)
def test_no_error_shows_the_password(postgres, spoil):
    with pytest.raises((InputError, StoreError), match="database") as failure:
        open_database(Settings.load(database_url=spoil(postgres.url("postgres"))))
    assert PASSWORD not in "".join(traceback.format_exception(failure.value))


def test_a_hold_is_one_connections_until_that_ends(postgres, settings):
    with closing(open_database(settings)) as one, closing(open_database(settings)) as two:
        hold = one.hold("job")
        assert two.hold("job") is None
        postgres.stop()
        postgres.start()
        for _ in range(2):  # it must not quietly connect again, without its lock
            with pytest.raises(OutageError):
                hold.execute(select(1))
        hold.release()
        assert two.hold("job")
        two.close()
        assert any(one.hold("job") or time.sleep(0.1) for _ in range(100))


async def test_a_silent_server_does_not_stop_the_event_loop(postgres):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://nobody@127.0.0.1:{silent.getsockname()[1]}/none?connect_timeout=60"
        memory = Memory(Settings(database_url=url))
        asked = asyncio.gather(
            memory.alookup("en", "de", "One"), memory.aterms("en", "de"), return_exceptions=True
        )
        connection, _ = await asyncio.to_thread(silent.accept)
        assert not asked.done()
        connection.close()
    assert [type(error) for error in await asked] == [OutageError, OutageError]


async def test_lookups_that_share_a_query_each_get_their_own_answer(settings):
    with closing(Memory(settings)) as memory:
        memory.remember_all([Entry("en", "de", f"text {n}", f"shared {n}") for n in range(1500)])
        memory.remember("en", "de", "text 7", "Ann's", "ann")
        asked = [(n, owner) for n in range(1600) for owner in ("ann", "bob")]
        found = await asyncio.gather(
            *(memory.alookup("en", "de", f"text {n}", o) for n, o in asked)
        )
    expected = {(n, o): f"shared {n}" if n < 1500 else None for n, o in asked}
    assert dict(zip(asked, found, strict=True)) == expected | {(7, "ann"): "Ann's"}
