import socket
from contextlib import ExitStack

import httpx
import pytest

from quickturn.engine import Engine
from quickturn.models.remote import RemoteChat
from quickturn.server.hosting.runner import hosted
from tests.routing.faulty import Faulty
from tests.serving import running
from tests.support import MODELS
from tests.translating import T5

# Long enough that no machine misses it by accident. A test of the budget sets its own.
PATIENT = {"remote_budget_ms": 60_000, "remote_patience_ms": 60_000}


@pytest.fixture(scope="session")
def _faulty():
    remote = Faulty()
    with socket.create_server(("127.0.0.1", 0)) as listener, hosted(remote.app, listener):
        remote.host = f"127.0.0.1:{listener.getsockname()[1]}"
        yield remote


@pytest.fixture
def far(_faulty, monkeypatch):
    monkeypatch.setattr(RemoteChat, "check", lambda _: None)  # it would race a test's requests
    _faulty.reset()
    yield _faulty
    _faulty.go.set()


@pytest.fixture
def closed_url():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # held, but never listening
        yield f"http://127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def edge(engine, translating, far, tmp_path, stack):
    """Makes an engine in front of `far`, on the models that the session has loaded."""

    def edge(**settings):
        usual = {"remote": [{"url": far.url, "name": "far"}], "translator": T5, "home": tmp_path}
        made = stack.enter_context(Engine(**(MODELS | PATIENT | usual | settings)))
        loaded, borrowed = made.models._loader.loaded, dict(engine.models._loader.loaded)
        loaded.update(borrowed)
        if made.settings.translator == T5:
            made.models._translators.loaded.update(translating.models._translators.loaded)
        stack.callback(lambda: [loaded.pop(key, None) for key in borrowed])
        return made

    return edge


@pytest.fixture
def serve(edge, stack):
    def serve(**settings):
        url = stack.enter_context(running(made := edge(**settings)))
        http = stack.enter_context(httpx.Client(base_url=url, timeout=60, verify=False))
        http.engine = made
        return http

    return serve
