import socket
from datetime import datetime
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from quickturn.audio.samples import LISTENING_RATE, resample
from quickturn.engine import Engine
from quickturn.models.piper import Piper
from quickturn.models.store import model_store
from tests.harness import chat_servers
from tests.postgres import database_url, postgres  # noqa: F401
from tests.serving import running
from tests.support import CALLER_VOICE, MODELS
from tests.translating import firefox, firefox_pair, translating  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test touches the user's stored state, or asks Mozilla's registry for anything.

    Nor does the machine's speed choose its models, which on a quick one are large downloads. And
    every call begins at the same time, because the time is in the chat model's prompt. Steps run
    one at a time, whatever the cores, unless a test asks for lanes.
    """
    modest = [entry for entry in model_store.read_catalog() if not entry.gauges]
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # held, but never listening
        patch.setenv("QUICKTURN_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("QUICKTURN_FIREFOX_REGISTRY", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("QUICKTURN_LANES", "1")
        patch.setattr(model_store, "read_catalog", lambda: modest)
        clock = SimpleNamespace(now=lambda _zone: datetime(2027, 1, 4, 10))
        patch.setattr("quickturn.conversation.call.datetime", clock)
        yield


@pytest.fixture(scope="session")
def engine():
    with Engine(**MODELS) as engine:
        engine.warm()
        yield engine


@pytest.fixture(scope="session")
def server(engine):
    with running(engine) as url:
        yield url


@pytest.fixture(scope="session")
def _chat_server():
    with chat_servers.chat_server() as server:
        yield server


@pytest.fixture
def chat_server(_chat_server):
    """A remote chat model that behaves as the test tells it to."""
    _chat_server.reset()
    return _chat_server


@pytest.fixture(scope="session")
def say(engine):
    """Speech at 16 kHz in a second voice, the same on every run."""
    voice = Piper(engine.models.store.path(CALLER_VOICE), engine.models.threads)
    voice.scales |= {"noise_scale": 0, "noise_w": 0}

    @cache
    def say(text):
        plan = voice.plan(voice.phonemes(text), speed=1)
        samples = resample(voice.render(plan, 0, plan.frames), voice.sample_rate, LISTENING_RATE)
        return samples * np.float32(0.5 / np.abs(samples).max())

    return say
