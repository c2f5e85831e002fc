from contextlib import closing

import pytest

from quickturn.runtime.settings import Settings
from quickturn.translation.memory import Memory


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path / "home")


@pytest.fixture
def with_database(settings, database_url):
    return Settings(home=settings.home, database_url=database_url)


@pytest.fixture
def memory(with_database):
    with closing(Memory(with_database)) as memory:
        yield memory
