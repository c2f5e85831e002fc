import pytest

from tests.cli.conftest import command  # noqa: F401


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The home of the test's commands and engines, whose servers follow their keys closely."""
    monkeypatch.setenv("QUICKTURN_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("quickturn.storage.keys.TAKES_EFFECT_S", 0.02)
    monkeypatch.setattr("quickturn.server.keyring.TAKES_EFFECT_S", 0.02)
    monkeypatch.setattr("quickturn.server.keyring.STALL_S", 120)
    return tmp_path / "home"


@pytest.fixture
def run(command, home):  # noqa: F811
    """Run a command that must succeed, and return what it printed."""

    def run(*arguments):
        status, printed, errors = command(*arguments)
        assert status == 0, errors
        return printed

    return run


@pytest.fixture
def refusal(command, home):  # noqa: F811
    """Run a command that must fail, and return its message."""

    def refusal(*arguments):
        status, _, errors = command(*arguments)
        assert status == 1
        return errors

    return refusal
