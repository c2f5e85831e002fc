import gzip
import hashlib
import json

import pytest

from quickturn.engine import Engine
from quickturn.models.store import ModelStore
from quickturn.models.store.download import Downloader, DownloadError
from quickturn.models.store.sources import FirefoxSource
from quickturn.models.translator import SourceSentence
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.settings import Settings

KINDS = {"model": "model", "lex": "lexicalShortlist", "vocab": "vocab"}
KINDS |= {"srcvocab": "srcVocab", "trgvocab": "trgVocab"}
SMALL = {
    "model.enzh.intgemm.alphas.bin": bytes(range(256)) * 9,
    "lex.50.50.enzh.s2t.bin": b"shortlist",
    "srcvocab.enzh.spm": b"source",
    "trgvocab.enzh.spm": b"target",
}


def publish(mirror, pair, files, status="Release", architecture="base-memory"):
    """Add a model as mozilla/translations' db/updater.py lists it."""
    empty = json.dumps({"baseUrl": "http://127.0.0.1:9/original", "models": {}})
    registry, listed = json.loads(mirror.pages.get("/db/models.json", empty)), {}
    for name, content in files.items():
        # The mirror cuts downloads only under /resolve/.
        path = f"models/{pair}/resolve/{status}-{architecture}/exported/{name}.gz"
        mirror.pages[f"/{path}"] = gzip.compress(content, compresslevel=0)
        listed[kind := KINDS[name.partition(".")[0]]] = {"path": path}
        if kind == "model":
            listed[kind]["uncompressedHash"] = hashlib.sha256(content).hexdigest()
    model = {"architecture": architecture, "releaseStatus": status, "files": listed}
    registry["models"].setdefault(pair, []).append(model)
    mirror.pages["/db/models.json"] = json.dumps(registry).encode()


@pytest.fixture
def fetch(mirror, tmp_path):
    def fetch():
        source = FirefoxSource("firefox/en-zh", ("en", "zh"), f"{mirror.url}/")
        [model] = source.fetch(Downloader(quiet=True), tmp_path, None)
        return {name: model.with_name(name).read_bytes() for name in SMALL}

    return fetch


def test_the_released_middle_size_is_preferred(mirror, fetch):
    others = dict.fromkeys(SMALL, b"another model")
    publish(mirror, "en-zh", others, None)
    publish(mirror, "en-zh", others, "Release Desktop", "base")
    publish(mirror, "en-zh", SMALL, "Release Android")
    publish(mirror, "en-zh", others, "Nightly")
    publish(mirror, "en-zh", others, architecture="tiny")
    assert fetch() == SMALL


def test_a_cut_download_resumes(mirror, fetch):
    publish(mirror, "en-zh", SMALL)
    mirror.cut_after_bytes = 1000
    assert fetch() == SMALL
    ranges = [request.range for request in mirror.requests if "intgemm" in request.path]
    assert ranges == [None, "bytes=1000-", "bytes=2000-"]


@pytest.mark.parametrize("damage", ["model", "srcvocab"])
def test_a_damaged_file_is_refused(mirror, fetch, damage):
    publish(mirror, "en-zh", SMALL)
    [path] = [path for path in mirror.pages if f"/{damage}.enzh" in path]
    swapped, flipped = gzip.compress(b"other"), mirror.pages[path].replace(b"source", b"sourcE")
    mirror.pages[path] = swapped if damage == "model" else flipped
    with pytest.raises(DownloadError, match=f"{damage}.enzh.* has the wrong checksum"):
        fetch()


@pytest.mark.parametrize(
    ("listing", "message"),
    [(b"<html>", "not a registry"), (b'{"models": {"en-zh": [{"files": {}}]}}', "no model for")],
)
def test_a_bad_listing_is_explained(mirror, fetch, listing, message):
    mirror.pages["/db/models.json"] = listing
    with pytest.raises(DownloadError, match=message):
        fetch()


async def test_a_pair_goes_from_the_registry_through_a_bundle_to_an_offline_machine(
    mirror, firefox_pair, tmp_path, monkeypatch
):
    files = {path.name: path.read_bytes() for path in (firefox_pair / "pten").iterdir()}
    publish(mirror, "pt-en", files, architecture="tiny")
    with Engine(only="translate", languages="pt-BR", firefox_registry=mirror.url) as engine:
        await engine.models.warm()
        assert [(used.id, used.fallback) for used in engine.models.in_use()] == [
            ("firefox/pt-en", None)
        ]
        assert engine.models.store.export_bundle(tmp_path / "models.zip") == ["firefox/pt-en"]
    assert not any(request.authorization for request in mirror.requests)

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    ModelStore(Settings(cache=tmp_path / "other")).import_bundle(tmp_path / "models.zip")
    with Engine(cache=tmp_path / "other") as engine:
        translator = await engine.models.translator("pt", "en")
        [output] = await translator.translate(
            [SourceSentence("A casa é pequena.")], Urgency.REQUEST
        )
    assert output.text == "The house is small."
