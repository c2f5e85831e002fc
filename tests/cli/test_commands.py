import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from quickturn.audio.encoder import write_audio
from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.engine import Engine

Run = Callable[..., tuple[int, str, str]]


@pytest.fixture
def run(engine: Engine, monkeypatch: pytest.MonkeyPatch, command: Run) -> Run:
    """A command, with the test models."""
    for name in ("asr", "llm", "voice", "cache"):
        monkeypatch.setenv(f"QUICKTURN_{name.upper()}", str(getattr(engine.settings, name)))
    return command


def test_version_is_the_packages(run: Run) -> None:
    assert run("--version") == (0, f"quickturn {version('quickturn')}\n", "")


def test_help_loads_no_runtime_or_web_framework() -> None:
    command = [sys.executable, "-X", "importtime", "-m", "quickturn", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"onnxruntime", "fastapi", "av"}


def test_transcribe_keeps_a_line_for_each_file_and_names_bad_ones(
    run: Run, say: Callable[[str], Samples], tmp_path: Path
) -> None:
    good, corrupt, missing = (tmp_path / name for name in ("a.mp3", "b.wav", "c.wav"))
    write_audio(good, say("The weather is lovely this morning."), LISTENING_RATE)
    corrupt.write_text("not audio")
    status, out, err = run("transcribe", corrupt, good, missing)
    assert status == 1
    assert ["weather" in line for line in out.splitlines()] == [False, True, False]
    first, second = err.splitlines()
    assert str(corrupt) in first
    assert str(missing) in second


def test_speak_writes_stdin_to_a_file(run: Run, engine: Engine, tmp_path: Path) -> None:
    output = tmp_path / "out.flac"
    assert run("speak", "--output", output, stdin=b"Good **morning** to you.") == (0, "", "")
    assert "morning" in engine.transcribe(output, language="en").text


def test_speak_plays_at_the_devices_rate(
    run: Run, engine: Engine, monkeypatch: pytest.MonkeyPatch
) -> None:
    device = MagicMock(samplerate=float(LISTENING_RATE))
    monkeypatch.setitem(
        sys.modules, "sounddevice", SimpleNamespace(OutputStream=lambda **_: device)
    )
    assert run("speak", "Good morning to you.")[0] == 0
    played = np.concatenate([call.args[0] for call in device.write.call_args_list])
    assert "morning" in engine.transcribe(played, language="en").text


def test_speak_without_a_device_points_to_output(run: Run, monkeypatch: pytest.MonkeyPatch) -> None:
    missing = MagicMock(PortAudioError=LookupError, **{"OutputStream.side_effect": LookupError})
    monkeypatch.setitem(sys.modules, "sounddevice", missing)
    status, _, err = run("speak", "Hello.")
    assert (status, "--output" in err) == (1, True)


def test_doctor_reports_the_models_and_a_round_trip(run: Run) -> None:
    status, out, _ = run("doctor")
    rows = {line[:16].strip(): line[16:] for line in out.splitlines()}
    assert status == 0
    assert rows["recognition"] == "openai/whisper-base (cpu)"
    assert "onnxruntime" in rows["runtimes"]
    assert rows["llama.cpp"] == "loads"
    assert rows["restart"] == "a new worker takes over the port"
    assert "France" in rows["transcribe"]
    assert "Paris" in rows["reply"]
    assert "--only translate" in rows["translate"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("speak --output out.wav", "no text"),
        ("speak Hello --speed 9", "--speed"),
        ("transcribe a.wav b.wav --language klingon", "klingon"),
        ("doctor --config missing.toml", "missing.toml"),
        ("doctor --asr ./missing-model", "missing-model"),
    ],
)
def test_bad_input_gets_one_line(run: Run, arguments: str, named: str) -> None:
    status, _, err = run(*arguments.split())
    (line,) = err.splitlines()
    assert (status, named in line) == (1, True)
