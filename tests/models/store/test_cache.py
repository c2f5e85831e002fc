import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pytest

from quickturn.models.store import ModelStore
from quickturn.models.store.families import BUILD_FORMATS, EARLIER_FORMATS
from quickturn.runtime.errors import ModelError
from quickturn.runtime.settings import Settings
from tests.models.store.checkpoints import write_checkpoint
from tests.models.store.mirror import Mirror

REPO, WEIGHTS = "acme/chat-GGUF", bytes(range(256)) * 4000
PULL = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
from quickturn.models.store import ModelStore
from quickturn.runtime.settings import Settings
print(ModelStore(Settings()).path(sys.argv[1]))
print(sorted({"httpx", "huggingface_hub", "onnx", "gguf", "numpy", "rich"} & set(sys.modules)))
"""


@pytest.fixture(autouse=True)
def repo(mirror: Mirror) -> None:
    mirror.add_repo(REPO, {"chat.gguf": WEIGHTS})


def start_pull(name: str) -> subprocess.Popen[str]:
    return subprocess.Popen([sys.executable, "-c", PULL, name], stdout=subprocess.PIPE, text=True)


def kill_when(
    process: subprocess.Popen[str], reached: Callable[[], bool], how: int = signal.SIGKILL
) -> None:
    with process:
        deadline_s = time.monotonic() + 30
        while not reached() and time.monotonic() < deadline_s:
            time.sleep(0.005)
        assert process.poll() is None
        process.send_signal(how)
        process.wait(10)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_killed_download_is_resumed(
    store: ModelStore, mirror: Mirror, tmp_path: Path, how: int
) -> None:
    mirror.cut_after_bytes = 500_000
    mirror.cut_now.clear()
    kill_when(
        start_pull(REPO), lambda: any(p.stat().st_size for p in tmp_path.rglob("*.part")), how
    )
    assert not store.is_cached(REPO)
    mirror.cut_after_bytes = None
    assert store.path(REPO).read_bytes() == WEIGHTS
    assert mirror.downloads()[-1].range is not None


def test_killed_build_is_made_again(store: ModelStore, tmp_path: Path) -> None:
    write_checkpoint(source := tmp_path / "tiny")
    kill_when(start_pull(str(source)), lambda: any(tmp_path.glob("cache/work/*/scratch-*/files")))
    assert not store.is_cached(str(source))
    assert store.path(str(source)).read_bytes()[:4] == b"GGUF"
    assert not list(tmp_path.glob("cache/work/*"))


def test_concurrent_pulls_download_once(mirror: Mirror) -> None:
    mirror.cut_after_bytes = 200_000  # several requests long, so that the pulls overlap
    pulls = [start_pull(REPO) for _ in range(3)]
    (path,) = {pull.communicate()[0].splitlines()[0] for pull in pulls}
    assert Path(path).read_bytes() == WEIGHTS
    assert [sent.range for sent in mirror.downloads()].count(None) == 1


def test_cached_model_is_found_without_heavy_imports(store: ModelStore) -> None:
    path = store.path(REPO)
    assert start_pull(REPO).communicate()[0].splitlines() == [str(path), "[]"]


def test_truncated_model_is_fetched_again(store: ModelStore) -> None:
    store.path(REPO).write_bytes(WEIGHTS[:10])
    assert store.path(REPO).read_bytes() == WEIGHTS


def test_folder_is_rebuilt_only_when_it_or_the_builder_changes(
    store: ModelStore, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    write_checkpoint(source := tmp_path / "tiny")
    path = store.path(str(source))
    first, built_ns = path.read_bytes(), path.stat().st_mtime_ns
    assert store.path(str(source)).stat().st_mtime_ns == built_ns
    write_checkpoint(source, seed=1)
    assert store.path(str(source)).read_bytes() != first
    assert store.is_cached(str(source))
    assert store.cached() == []
    monkeypatch.setitem(BUILD_FORMATS, "chat", -1)
    assert not store.is_cached(str(source))


def test_builders_refusal_is_the_whole_message(store: ModelStore, tmp_path: Path) -> None:
    write_checkpoint(source := tmp_path / "tiny")
    (source / "tokenizer.json").unlink()
    with pytest.raises(ModelError) as refusal:
        store.path(str(source))
    cause = "tokenizer.json is missing or is not a JSON object."
    assert str(refusal.value) == f"Cannot build {source}: {cause}"
    assert not list(tmp_path.glob("cache/work/*"))


def test_remove_frees_the_space(store: ModelStore, tmp_path: Path) -> None:
    store.path(REPO)
    store.remove(REPO)
    assert not store.is_cached(REPO)
    assert not list(tmp_path.rglob("*.gguf"))


def test_cache_that_cannot_be_written_is_explained(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    with pytest.raises(ModelError, match=f"Cannot prepare {REPO}: .*file"):
        ModelStore(Settings(cache=tmp_path / "file")).path(REPO)


def test_an_earlier_build_serves_offline_and_is_made_again_online(
    store: ModelStore, mirror: Mirror, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    write_checkpoint(source := tmp_path / "tiny")
    files = {path.name: path.read_bytes() for path in source.iterdir()}
    mirror.add_repo("acme/tiny", files)
    built_ns = store.path("acme/tiny").stat().st_mtime_ns
    store.export_bundle(tmp_path / "models.zip", ["acme/tiny"])
    monkeypatch.setitem(EARLIER_FORMATS, "chat", (BUILD_FORMATS["chat"],))
    monkeypatch.setitem(BUILD_FORMATS, "chat", 99)
    mirror.pages.clear()
    assert store.path("acme/tiny").stat().st_mtime_ns == built_ns

    mirror.requests.clear()
    elsewhere = ModelStore(Settings(cache=tmp_path / "elsewhere"))
    elsewhere.import_bundle(tmp_path / "models.zip")
    assert elsewhere.path("acme/tiny").read_bytes() == store.path("acme/tiny").read_bytes()
    assert mirror.requests == []

    mirror.add_repo("acme/tiny", files)
    assert store.pull("acme/tiny").stat().st_mtime_ns != built_ns
