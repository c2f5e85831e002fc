import pytest
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from quickturn.translation.detection import load_identifier

TEXTS = ["where is my parcel", "¿dónde está mi paquete?", "где моя посылка", "paketim nerede"]
load = load_identifier.__wrapped__


@pytest.fixture(scope="module")
def ranked():
    return list(map(LanguageIdentifier.from_model_file(MODEL_FILE).rank, TEXTS))


def test_the_unpacked_model_scores_as_the_shipped_one_and_is_not_unpacked_again(
    tmp_path, ranked, monkeypatch
):
    load(tmp_path)
    monkeypatch.delattr("quickturn.translation.detection.load_model")
    assert list(map(load(tmp_path).rank, TEXTS)) == ranked


def test_a_table_that_was_cut_short_is_made_again(tmp_path, ranked):
    load(tmp_path)
    [table] = tmp_path.glob("*/weights.npy")
    whole = table.read_bytes()
    table.write_bytes(whole[:1000])
    assert list(map(load(tmp_path).rank, TEXTS)) == ranked
    assert table.read_bytes() == whole


def test_a_cache_that_cannot_be_written_still_detects(tmp_path, ranked):
    (blocked := tmp_path / "a file").touch()
    assert list(map(load(blocked).rank, TEXTS)) == ranked
