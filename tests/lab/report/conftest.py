import json
import time

import numpy as np
import pytest

from quickturn.runtime.context import STAGES
from quickturn.runtime.record import Api
from quickturn.runtime.telemetry.store import FILE_NAME, TraceStore, blank_rows


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("QUICKTURN_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture
def record(home):
    """Stores answered requests whose stages add up, unless a column says otherwise."""

    def add(count, api=Api.CHAT, *, ago_s=60, into=home, **columns):
        rows = blank_rows(count)
        rows["api"], rows["time_s"] = api, time.time() - ago_s - np.arange(count) / count
        rows["trace_low"] = 1 + np.arange(count)
        for name, values in columns.items():
            rows[name] = values
        for name in {"wait_ms", "server_ms", "perceived_ms", "total_ms"} - set(columns):
            rows[name] = sum(rows[f"{stage}_ms"] for stage in STAGES)
        TraceStore(into / FILE_NAME).append(rows)

    return add


@pytest.fixture
def said(home, command):
    """What the command prints, on one line."""

    def run(*arguments):
        status, out, err = command("report", *arguments)
        assert (status, err) == (0, "")
        return " ".join(out.split())

    return run


@pytest.fixture
def found(said):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return lambda *arguments: json.loads(said(*arguments, "--json"), parse_constant=refuse)
