import logging
import os

import pytest

from quickturn import Assistant, Engine
from tests.serving import running
from tests.support import MODELS


@pytest.fixture(scope="session")
def seed():
    """Another seed gives other inputs, for a longer search than CI makes."""
    return int(os.environ.get("FUZZ_SEED", 0))


@pytest.fixture(scope="module")
def whole_server(firefox_pair, tmp_path_factory):
    """With every job, and a home of its own to fill with nonsense."""
    home = tmp_path_factory.mktemp("fuzzed")
    calls = {"max_calls": 200, "call_days": 1}
    named = {"assistants": {"desk": Assistant("Be brief.")}}
    with Engine(**MODELS, **calls, **named, translator=str(firefox_pair), home=home) as engine:
        engine.warm()
        with running(engine) as url:
            yield url


@pytest.fixture
def faults(whole_server):
    """What the server logs as its own failure. One in a stream or a task shows in no status."""
    logged, handler = [], logging.Handler(logging.ERROR)
    handler.emit = lambda record: logged.append(handler.format(record))
    loggers = [logging.getLogger(name) for name in ("", "uvicorn.error")]
    for logger in loggers:
        logger.addHandler(handler)
    yield logged
    for logger in loggers:
        logger.removeHandler(handler)
