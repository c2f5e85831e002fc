import sys
from pathlib import Path

import pytest

from quickturn.models.store.packages import INDEX_VARIABLES, index_url

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses the POSIX locations")

OURS, OTHER = "http://127.0.0.1/ours", "http://127.0.0.1/other"
UV, PIP = ".config/uv/uv.toml", ".config/pip/pip.conf"


@pytest.fixture(autouse=True)
def home(mirror: object, monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    for name in (*INDEX_VARIABLES, "UV_CONFIG_FILE", "PIP_CONFIG_FILE", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def write(files: dict[str, str]) -> None:
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    "files",
    [
        {UV: f"[[index]]\nurl = '{OTHER}'\n[[index]]\nurl = '{OURS}/'\ndefault = true"},
        {UV: f"[pip]\nindex-url = '{OURS}'", PIP: f"[global]\nindex-url = {OTHER}"},
        {"uv.toml": f"index-url = '{OURS}'", UV: f"index-url = '{OTHER}'"},
        {PIP: f"[global]\nindex-url = {OTHER}\n[install]\nindex-url = {OURS}"},
        {".pip/pip.conf": f"[global]\nindex-url = {OURS}\n[install]\ntrusted-host = x"},
    ],
)
def test_the_nearest_configured_default_index_wins(files: dict[str, str]) -> None:
    write(files)
    assert index_url() == OURS


def test_broken_files_are_passed_over() -> None:
    good = f"[global]\nindex-url = {OURS}"
    write({"uv.toml": "index = [1]", UV: "not toml", PIP: "no section", ".pip/pip.conf": good})
    assert index_url() == OURS


@pytest.mark.parametrize(
    ("variable", "value"), [("PIP_INDEX_URL", OURS), ("UV_CONFIG_FILE", "named.toml")]
)
def test_a_variable_wins_over_the_files(
    monkeypatch: pytest.MonkeyPatch, variable: str, value: str
) -> None:
    write({"uv.toml": f"index-url = '{OTHER}'", "named.toml": f"index-url = '{OURS}'"})
    monkeypatch.setenv(variable, value)
    assert index_url() == OURS
