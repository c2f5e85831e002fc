import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from quickturn.models.store import ModelStore
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.settings import Settings
from tests.models.store.mirror import Mirror

IDS = ["acme/one", "acme/two"]


@pytest.fixture
def bundle(mirror: Mirror, tmp_path: Path) -> Path:
    online = ModelStore(Settings(cache=tmp_path / "online"))
    for name in IDS:
        mirror.add_repo(name, {f"{name[5:]}.gguf": f"weights of {name}".encode()})
        online.path(name)
    assert online.export_bundle(tmp_path / "models.zip") == IDS
    mirror.pages.clear()
    return tmp_path / "models.zip"


def rewrite(bundle: Path, old: str, new: str) -> None:
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, text in members.items():
            archive.writestr(name.replace(old, new), text.replace(old, new))


def test_concurrent_imports_both_succeed(store: ModelStore, bundle: Path) -> None:
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(store.import_bundle, [bundle, bundle])) == [IDS, IDS]
    assert [store.path(name).read_text() for name in IDS] == [f"weights of {name}" for name in IDS]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weights of acme/two", "WEIGHTS of acme/two", "two.gguf has the wrong checksum"),
        ("weights of acme/two", "short", "two.gguf has the wrong size"),
        ("1/two.gguf", "1/other.gguf", "is damaged"),
        ("two.gguf", "../../../../../two.gguf", "bad list of files"),
        ('"result": "two.gguf"', '"result": "../manifest.json"', "bad list of files"),
        ('"format": 1', '"format": 2', "bundle format 2, not 1"),
        ('"format": null', '"format": 999', "another version's build of acme/one"),
        ('"chat"', '"dance"', "bundle.json is not valid"),
        ("bundle.json", "other.json", "not a model bundle"),
    ],
)
def test_bad_bundle_imports_nothing(
    store: ModelStore, bundle: Path, tmp_path: Path, old: str, new: str, message: str
) -> None:
    rewrite(bundle, old, new)
    with pytest.raises(InputError, match=message):
        store.import_bundle(bundle)
    assert store.cached() == []
    assert all("online" in path.parts for path in tmp_path.rglob("*.gguf"))


def test_truncated_bundle_leaves_the_cache_as_it_was(store: ModelStore, bundle: Path) -> None:
    store.import_bundle(bundle)
    bundle.write_bytes(bundle.read_bytes()[:-40])
    with pytest.raises(InputError, match="is damaged"):
        store.import_bundle(bundle)
    assert store.cached() == IDS


def test_missing_places_and_models_are_explained(
    store: ModelStore, bundle: Path, tmp_path: Path
) -> None:
    with pytest.raises(InputError, match="nothing to export"):
        store.export_bundle(tmp_path / "empty.zip")
    with pytest.raises(ModelError, match=r"Cannot import .*absent\.zip: no such file"):
        store.import_bundle(tmp_path / "absent.zip")
    store.import_bundle(bundle)
    with pytest.raises(InputError, match="Cannot write"):
        store.export_bundle(tmp_path / "absent/models.zip")
    with pytest.raises(InputError, match="is on disk"):
        store.export_bundle(tmp_path / "own.zip", [str(tmp_path)])
