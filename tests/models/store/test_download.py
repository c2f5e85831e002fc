import hashlib
import random
import socket
import time
from pathlib import Path

import pytest

from quickturn.models.store import CatalogEntry, ModelStore, download
from quickturn.runtime.errors import ModelError
from quickturn.runtime.settings import Settings
from tests.models.store.mirror import Mirror, serving

REPO, FILE = "acme/chat-GGUF", "/acme/chat-GGUF/resolve/main/chat-Q8_0.gguf"
WEIGHTS = random.Random(0).randbytes(300_000)


@pytest.fixture(autouse=True)
def repo(mirror: Mirror) -> None:
    mirror.add_repo(REPO, {"chat-Q8_0.gguf": WEIGHTS})


def interrupt_download(store: ModelStore, mirror: Mirror) -> None:
    mirror.ranges, mirror.cut_after_bytes = False, 100_000
    with pytest.raises(ModelError, match=r"the connection to 127.* broke"):
        store.path(REPO)
    assert not store.is_cached(REPO)
    mirror.ranges, mirror.cut_after_bytes = True, None


def test_pulled_model_needs_no_network(store: ModelStore, mirror: Mirror) -> None:
    path = store.path(REPO)
    mirror.requests.clear()
    assert ModelStore(Settings()).path(REPO, "chat") == path
    assert path.read_bytes() == WEIGHTS
    assert mirror.requests == []


def test_dropped_connection_resumes_where_it_broke(store: ModelStore, mirror: Mirror) -> None:
    mirror.cut_after_bytes = 120_000
    assert store.path(REPO).read_bytes() == WEIGHTS
    assert [sent.range for sent in mirror.downloads()] == [None, "bytes=120000-", "bytes=240000-"]


@pytest.mark.parametrize("ranges", [True, False])
def test_next_run_finishes_an_interrupted_download(
    store: ModelStore, mirror: Mirror, ranges: bool
) -> None:
    interrupt_download(store, mirror)
    mirror.ranges = ranges
    assert store.path(REPO).read_bytes() == WEIGHTS
    assert mirror.downloads()[-1].range == "bytes=100000-"


@pytest.mark.parametrize("newer", [b"short", WEIGHTS[::-1]], ids=["shorter", "as long"])
def test_part_of_an_older_revision_is_discarded(
    store: ModelStore, mirror: Mirror, newer: bytes
) -> None:
    interrupt_download(store, mirror)
    mirror.add_repo(REPO, {"chat-Q8_0.gguf": newer})
    assert store.path(REPO).read_bytes() == newer


def test_damaged_download_is_refused(store: ModelStore, mirror: Mirror) -> None:
    mirror.pages[FILE] = WEIGHTS[::-1]
    with pytest.raises(ModelError, match="wrong checksum"):
        store.path(REPO)
    assert store.cached() == []


def test_silent_hub_costs_one_timeout_and_one_message(
    store: ModelStore, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(download, "CONNECT_TIMEOUT_S", 0.3)
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "300")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HF_ENDPOINT", f"https://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        started_s = time.monotonic()
        with pytest.raises(ModelError, match=r"whisper-base: .* \(timed out\).*HF_ENDPOINT"):
            store.choose("recognition", None, None, Path, None)
        assert time.monotonic() - started_s < 4
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_offline_mode_sends_nothing(
    store: ModelStore, mirror: Mirror, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE is set"):
        store.path(REPO)
    assert mirror.requests == []


def test_login_page_in_place_of_the_hub_is_explained(store: ModelStore, mirror: Mirror) -> None:
    mirror.pages[f"/api/models/{REPO}/tree/main"] = b"<html>Hotel Wi-Fi</html>"
    with pytest.raises(ModelError, match="not a file list"):
        store.path(REPO)


def test_downloads_go_through_the_proxy(
    store: ModelStore, mirror: Mirror, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("quickturn.runtime.http.is_loopback_url", lambda url: False)
    with serving() as origin:  # which now counts as another machine
        monkeypatch.setenv("HF_ENDPOINT", origin.url)
        monkeypatch.setenv("http_proxy", mirror.url)
        monkeypatch.setenv("no_proxy", "")
        assert store.path(REPO).read_bytes() == WEIGHTS
        assert origin.requests == []


def test_a_mirror_on_this_machine_needs_no_proxy(
    store: ModelStore, monkeypatch: pytest.MonkeyPatch
) -> None:
    with serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert store.path(REPO).read_bytes() == WEIGHTS
        assert proxy.requests == []


def test_token_goes_to_the_hub_and_not_to_its_storage(store: ModelStore, mirror: Mirror) -> None:
    with serving() as storage:
        storage.pages["/blob"], mirror.redirects[FILE] = WEIGHTS, f"{storage.url}/blob"
        assert store.path(REPO).read_bytes() == WEIGHTS
    assert {sent.authorization for sent in mirror.requests} == {"Bearer test-token"}
    assert [sent.authorization for sent in storage.requests] == [None]


def test_file_in_the_hubs_own_cache_is_not_downloaded_again(
    store: ModelStore, mirror: Mirror, tmp_path: Path
) -> None:
    blob = tmp_path / "hub/models--acme--chat-GGUF/blobs" / hashlib.sha256(WEIGHTS).hexdigest()
    blob.parent.mkdir(parents=True)
    blob.write_bytes(WEIGHTS)
    assert store.path(REPO).read_bytes() == blob.read_bytes()
    assert mirror.downloads() == []


@pytest.mark.parametrize(
    ("setting", "prefix"), [("UV_DEFAULT_INDEX", "ours="), ("PIP_INDEX_URL", "")]
)
def test_model_is_taken_from_a_wheel_on_the_configured_index(
    mirror: Mirror, monkeypatch: pytest.MonkeyPatch, setting: str, prefix: str
) -> None:
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.delenv("UV_INDEX_URL", raising=False)
    monkeypatch.setenv(setting, f"{prefix}{mirror.url}/simple/")
    entry = CatalogEntry(
        "turn", "turn_end", "MIT", 1, 1, wheel=mirror.add_wheel("a/v.onnx", b"net")
    )
    path = ModelStore(Settings(), [entry]).path("turn")
    assert (path.name, path.read_bytes()) == ("v.onnx", b"net")
    assert [sent.authorization for sent in mirror.requests] == [None, None]


def test_wheel_with_another_hash_is_refused_without_showing_the_password(
    mirror: Mirror, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{mirror.url}/simple".replace("//", "//me:hunter2@"))
    entry = CatalogEntry("turn", "turn_end", "MIT", 1, 1, wheel=mirror.add_wheel("v.onnx", b"net"))
    mirror.add_wheel("v.onnx", b"something else")
    with pytest.raises(ModelError, match="wrong checksum") as refusal:
        ModelStore(Settings(), [entry]).path("turn")
    assert "hunter2" not in str(refusal.value)
    assert all(sent.authorization for sent in mirror.requests)
