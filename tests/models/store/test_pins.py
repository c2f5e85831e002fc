import hashlib
import json

import pytest

from quickturn.models.store import CatalogEntry, ModelStore
from quickturn.models.store.catalog import Pin, read_catalog
from quickturn.models.store.download import DownloadError
from quickturn.runtime.settings import Settings

REVISION = "1" * 40
PIN = Pin(REVISION, {"m-Q4_0.gguf": hashlib.sha256(b"pinned").hexdigest()})
ENTRY = CatalogEntry("a/chat", "chat", "MIT", 1, 0.05, pin=PIN)


@pytest.fixture
def store(mirror):
    return ModelStore(Settings(), [ENTRY])


def test_the_pinned_revision_is_taken_when_the_repository_has_moved_on(store, mirror):
    mirror.add_repo(ENTRY.id, {"m-Q4_0.gguf": b"pinned"}, revision=REVISION)
    mirror.add_repo(ENTRY.id, {"m-Q4_0.gguf": b"newer"})
    assert store.path(ENTRY.id).read_bytes() == b"pinned"


def test_a_mirror_of_the_main_branch_alone_will_do(store, mirror):
    mirror.add_repo(ENTRY.id, {"m-Q4_0.gguf": b"pinned", "m-Q8_0.gguf": b"added since"})
    assert store.path(ENTRY.id).read_bytes() == b"pinned"


def test_another_file_is_refused_before_its_download(store, mirror):
    mirror.add_repo(ENTRY.id, {"m-Q4_0.gguf": b"swapped"})
    with pytest.raises(DownloadError, match=r"lacks the m-Q4_0\.gguf that this version"):
        store.path(ENTRY.id)
    assert not mirror.downloads()


def test_the_mirrors_own_hash_is_not_trusted(store, mirror):
    mirror.add_repo(ENTRY.id, {"m-Q4_0.gguf": b"swapped"})
    address = f"/api/models/{ENTRY.id}/tree/main"
    [item] = json.loads(mirror.pages[address])
    mirror.pages[address] = json.dumps([item | {"lfs": None}]).encode()
    with pytest.raises(DownloadError, match="wrong checksum"):
        store.path(ENTRY.id)


def test_only_firefox_pairs_and_pipers_other_languages_have_no_pin():
    for entry in read_catalog():
        is_packaged = (entry.wheel or entry.npm) and not entry.files
        is_other_voice = entry.job == "speech" and not entry.speakers and not entry.lists("en")
        assert entry.pin or is_packaged or is_other_voice or entry.id.startswith("firefox/")
        assert set(entry.files) <= set(entry.pin.sha256 if entry.pin else ())
