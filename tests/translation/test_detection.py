"""Detecting a message's language, and the library's model that it rests on."""

import inspect

import numpy as np
import pytest
from py3langid.langid import MODEL_DIR, MODEL_FILE, LanguageIdentifier
from py3langid.modelio import load_model

from quickturn.runtime.errors import InputError
from quickturn.translation.detection import load_identifier
from quickturn.translation.messages import Options
from tests.harness.parallel_text import read_turns
from tests.support import SHARED_DATA, needs_shared
from tests.translation.scripted import Scripted, service_over


async def language(service, text, **keywords):
    return (await service.detect(text, **keywords))[0].language


@pytest.fixture
def service(translating):
    return translating.translation


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hello dear", "en"),
        ("ok", "en"),
        ("好的", "zh-Hans"),
        ("謝謝你", "zh-Hant"),
        ("这个 size 有 XL 吗", "zh-Hans"),
        ("iPhone 15 Pro Max 有吗", "zh-Hans"),
        ("Please ship to 北京市朝阳区", "en"),
        ("在庫はありますか", "ja"),
        ("감사합니다", "ko"),
        ("Где мой iPhone", "ru"),
        ("WO IST MEINE BESTELLUNG", "de"),
        ("danke https://example.com/thank-you-for-the-order `the quick brown fox`", "de"),
        ("¿Dónde está mi pedido?", "es"),
    ],
)
async def test_short_and_mixed_messages(service, text, expected):
    assert await language(service, text) == expected


async def test_a_conversation_settles_what_the_words_leave_open(service):
    await service.detect("Wo ist meine Bestellung?", conversation="1", owner="shop")
    await service.detect("請問有貨嗎", conversation="2", owner="shop")
    assert await language(service, "ok", conversation="1", owner="shop") == "de"
    assert await language(service, "好的", conversation="2", owner="shop") == "zh-Hant"
    assert await language(service, "hello dear", conversation="2", owner="shop") == "en"
    assert await language(service, "ok", conversation="1", owner="another shop") == "en"
    assert await language(service, "ok 👍", context="Où est ma commande ?") == "fr"


async def test_the_agents_replies_do_not_count_as_the_customers_language():
    service = service_over({("de", "en"): Scripted(), ("en", "de"): Scripted()})
    await service.translate(["Wo ist meine Bestellung?"], Options("en", conversation="1"))
    await service.translate(["It ships tomorrow."], Options("de", conversation="1"))
    [result] = await service.translate(["ok"], Options("en", conversation="1"))
    assert result.source == "de"


async def test_the_languages_setting_breaks_ties():
    models = {("pt", "en"): Scripted(), ("es", "en"): Scripted()}
    for code in ("pt", "es"):
        assert await language(service_over(models, languages=[code]), "por favor") == code


def test_a_language_with_no_model_is_named(translating):
    with pytest.raises(InputError, match="seems to be in Spanish"):
        translating.translate("¿Dónde está mi pedido?", to="de")


def test_no_words_need_no_model(translating):
    assert translating.translate("👍", to="de", context="¿Dónde está mi pedido?").text == "👍"


@needs_shared
async def test_real_chat_turns(service):
    turns = read_turns(SHARED_DATA / "text" / "chat-en-de.tsv")[:600]
    right = [
        await language(service, text, conversation=turn.conversation + code) == code
        for turn in turns
        for code, text in turn.texts.items()
    ]
    assert sum(right) / len(right) > 0.98


TEXTS = ["where is my parcel", "¿dónde está mi paquete?", "где моя посылка", "paketim nerede"]
load = load_identifier.__wrapped__


@pytest.fixture(scope="module")
def ranked():
    return list(map(LanguageIdentifier.from_model_file(MODEL_FILE).rank, TEXTS))


def test_the_unpacked_model_scores_as_the_shipped_one_and_is_not_unpacked_again(
    tmp_path, ranked, monkeypatch
):
    load(tmp_path)
    monkeypatch.setattr("py3langid.modelio.load_model", None)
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


def test_the_library_keeps_the_private_layout_that_the_cache_relies_on():
    assert list(inspect.signature(LanguageIdentifier).parameters) == [
        "nb_ptc", "nb_pc", "nb_classes", "tk_nextmove", "tk_output",
        "norm_probs", "min_confidence", "tk_row",
    ]  # fmt: skip
    shipped = LanguageIdentifier.from_model_file(MODEL_FILE)
    attributes = ("nb_ptc", "nb_pc", "nb_classes", "tk_nextmove", "tk_row", "tk_output")
    for table, attribute in zip(load_model(MODEL_DIR / MODEL_FILE), attributes, strict=True):
        assert np.array_equal(table, getattr(shipped, attribute)), attribute
