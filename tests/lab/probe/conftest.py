import json

import pytest

from quickturn.audio.encoder import write_audio
from tests.harness.scripted_server import scripted, tone


@pytest.fixture(scope="package")
def _scripted():
    with scripted() as served:
        yield served


@pytest.fixture
def url(_scripted):
    return _scripted[0]


@pytest.fixture
def seen(_scripted):
    _scripted[1].clear()
    return _scripted[1]


@pytest.fixture
def clip(tmp_path):
    write_audio(path := tmp_path / "tone.wav", tone(0.05, 16_000), 16_000)
    return path


@pytest.fixture
def probed(command):
    """The exit status and the JSON."""

    def run(*arguments, requests=2):
        status, out, _ = command("probe", *arguments, "--requests", requests, "--json")
        return status, json.loads(out)

    return run
