import gzip
import hashlib
import json
from pathlib import Path

import pytest

from quickturn.engine import Engine
from quickturn.models.store import ModelStore
from quickturn.models.store.catalog import read_catalog
from quickturn.models.store.download import Downloader, DownloadError
from quickturn.models.store.sources import FirefoxSource, find_source
from quickturn.models.translator import GREEDY, SourceSentence, TranslatorOutput
from quickturn.runtime.errors import ModelError
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.settings import Settings
from quickturn.translation.routes import Route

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


def fetch_listed(mirror, name, into):
    catalog = {entry.id: entry for entry in read_catalog()}
    [model] = find_source(name, catalog, None, mirror.url).fetch(Downloader(quiet=True), into, None)
    return model.name, model.read_bytes()


def test_an_unreleased_model_is_taken_only_from_outside_the_catalog(mirror, tmp_path):
    for pair in ("de-en", "be-en"):
        publish(mirror, pair, SMALL, "Nightly")
    with pytest.raises(DownloadError, match="no released model"):
        fetch_listed(mirror, "firefox/de-en", tmp_path)
    assert fetch_listed(mirror, "firefox/be-en", tmp_path)[0] == "model.been.intgemm.alphas.bin"


@pytest.mark.parametrize("source", ["bs", "hr", "sr"])
def test_three_languages_share_the_released_hbs_model(mirror, tmp_path, source):
    publish(mirror, f"{source}-en", SMALL, "Nightly")
    publish(mirror, "hbs-en", dict.fromkeys(SMALL, b"hbs"))
    found = fetch_listed(mirror, f"firefox/{source}-en", tmp_path)
    assert found == (f"model.{source}en.intgemm.alphas.bin", b"hbs")


@pytest.mark.parametrize(
    ("languages", "asked"),
    [("en", ["zh"]), ("zh-TW,zh,en", ["zh"]), ("zh-HK,en", ["zh_hant", "zh"])],
)
def test_a_server_for_traditional_chinese_tries_its_own_models_first(mirror, languages, asked):
    for code in ("zh", "zh_hant"):
        publish(mirror, f"en-{code}", SMALL)
    store = ModelStore(Settings.load(languages=languages, firefox_registry=mirror.url))
    for path in [path for path in mirror.pages if path.endswith(".gz")]:
        del mirror.pages[path]
    with pytest.raises(ModelError, match=f"Cannot download firefox/en-{asked[0]}:"):
        store.choose("translation", None, "en>zh", Path, None)
    folders = [sent.path.split("/")[2] for sent in mirror.downloads()]
    assert folders == [f"en-{code}" for code in asked]


class Recorder:
    """Stands for one of Mozilla's models for Traditional Chinese."""

    def __init__(self, name, writes):
        self.id = name
        self.writes = writes

    def knows(self, character):
        return True

    async def translate(self, sources, urgency, search):
        self.read = sources[0].text
        return [TranslatorOutput(self.writes)]


@pytest.mark.parametrize(
    ("script", "text"), [("zh-Hant", "他姓范，住這裡"), ("zh-Hans", "他姓范，住这里")]
)
async def test_a_model_for_traditional_chinese_serves_both_scripts(script, text):
    writer = Recorder("firefox/en-zh_hant", "他姓范，住這裡")
    output, _ = await Route("en", script, [writer]).translate("?", Urgency.REQUEST, GREEDY)
    assert output.text == text
    reader = Recorder("firefox/zh_hant-en", "?")
    await Route(script, "en", [reader]).translate(text, Urgency.REQUEST, GREEDY)
    assert reader.read.endswith("住這裡")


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
