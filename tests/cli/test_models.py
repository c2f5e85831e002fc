from collections.abc import Iterator
from pathlib import Path

import pytest
from typer.testing import CliRunner, Result

from quickturn.cli.models import app
from quickturn.models.store import CatalogEntry, model_store
from tests.models.store.mirror import Mirror, isolated_mirror


@pytest.fixture(autouse=True)
def mirror(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> Iterator[Mirror]:
    monkeypatch.chdir(tmp_path)
    with isolated_mirror(monkeypatch, tmp_path) as server:
        server.add_repo("acme/chat", {"chat.gguf": bytes(6_000_000)})
        yield server


def models(*arguments: str) -> Result:
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def listed() -> dict[str, list[str]]:
    return {line.split()[0]: line.split()[1:] for line in models("list").stdout.splitlines()}


def test_path_prints_only_the_path() -> None:
    result = models("path", "acme/chat")
    assert Path(result.stdout.removesuffix("\n")).stat().st_size == 6_000_000
    assert "Downloading acme/chat" in result.stderr


def test_list_follows_pull_and_remove() -> None:
    assert listed()["openai/whisper-base"] == ["recognition", "99", "293", "Apache-2.0"]
    models("pull", "acme/chat")
    assert listed()["acme/chat"] == ["chat", "yes"]
    models("remove", "acme/chat")
    assert "acme/chat" not in listed()


def test_bare_pull_fetches_what_serve_would_use(
    mirror: Mirror, monkeypatch: pytest.MonkeyPatch
) -> None:
    wheel = mirror.add_wheel("net.onnx", b"net")
    catalog = [
        CatalogEntry("acme/absent", "chat", "MIT", 9, 1),
        CatalogEntry("acme/chat", "chat", "MIT", 6, 1),
        CatalogEntry("turn", "turn_end", "MIT", 1, 1, wheel=wheel),
    ]
    monkeypatch.setattr(model_store, "read_catalog", lambda: catalog)
    Path("remote.toml").write_text(f'llm = "{mirror.url}/v1"')
    assert models("--config", "remote.toml", "pull").stdout == "turn is ready.\n"
    result = models("pull")
    assert result.stdout.startswith("acme/chat is ready.")
    assert "Using acme/chat. Cannot download acme/absent" in result.stderr
    mirror.add_repo("acme/absent", {"m.gguf": b"back"})
    assert models("pull").stdout.startswith("acme/absent is ready.")


def test_bundle_carries_models_to_an_offline_machine(monkeypatch: pytest.MonkeyPatch) -> None:
    assert models("export", "models.zip", "acme/chat").stdout == "Exported acme/chat.\n"
    monkeypatch.setenv("QUICKTURN_CACHE", "elsewhere")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert models("import", "models.zip").stdout == "Imported acme/chat.\n"
    assert Path(models("path", "acme/chat").stdout.strip()).is_relative_to(Path.cwd() / "elsewhere")
