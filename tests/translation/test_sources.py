"""Which language each text and sentence is translated from, and what the memory then fills in."""

import pytest

from quickturn.engine import Engine
from quickturn.runtime.errors import InputError, ModelError
from quickturn.translation.messages import Options
from tests.translation.scripted import Scripted, service_over

SPANISH = "¿Dónde está mi pedido?"


@pytest.fixture
def models():
    return {pair: Scripted() for code in ("pt", "zh") for pair in (("en", code), (code, "en"))}


@pytest.fixture
def service(models, tmp_path):
    service = service_over(models, home=tmp_path)
    yield service
    service.close()


@pytest.mark.parametrize("text", ["R$ 50", "500 ml", "3x4 cm", "5 lbs", "BRL 1.250", "￥1,280"])
async def test_a_price_or_a_size_alone_is_unchanged(service, text):
    for target in ("en", "pt", "zh"):
        [result] = await service.translate([text], Options(target))
        assert (result.text, result.model, result.in_doubt) == (text, "none", False)


@pytest.mark.parametrize(
    "text", ["Kowalski", "Nguyễn Văn An", "jan van dijk", "Иван Петров", "김민준"]
)
async def test_a_name_is_never_refused(service, text):
    [result] = await service.translate([text], Options("en"))
    assert result.text == text


@pytest.mark.parametrize(("text", "expected"), [("The", "en"), ("Dr", "en"), ("я", "ru")])
async def test_a_word_with_no_letter_statistics_goes_by_what_is_usual(service, text, expected):
    assert (await service.detect(text))[0].language == expected


async def test_one_item_never_fails_a_batch_but_all_of_them_do(service):
    texts = [SPANISH, "R$ 50", "Meu pedido ainda está atrasado."]
    spanish, price, portuguese = await service.translate(texts, Options("en"))
    assert (spanish.text, spanish.source, spanish.in_doubt) == (SPANISH, "es", True)
    assert [verdict.reason for verdict in spanish.verdicts] == ["language"]
    assert (price.text, portuguese.model) == ("R$ 50", "scripted")
    with pytest.raises(InputError, match="seems to be in Spanish"):
        await service.translate([SPANISH, SPANISH], Options("en"))


async def test_a_model_that_cannot_be_had_is_tried_once_and_fails_only_its_items(tmp_path):
    tries = []

    class Models(dict):
        def __getitem__(self, pair):
            if pair == ("es", "en"):
                tries.append(pair)
                raise ModelError("No download.")
            return Scripted()

    service = service_over(Models.fromkeys([("es", "en"), ("pt", "en")]), home=tmp_path)
    results = await service.translate([SPANISH, SPANISH, "Você já enviou?"], Options("en"))
    assert ([result.in_doubt for result in results], len(tries)) == ([True, True, False], 1)
    with pytest.raises(ModelError):
        await service.translate([SPANISH], Options("en"))


async def test_the_other_items_are_context():
    service = service_over({(code, "en"): Scripted() for code in ("es", "pt")})
    for code, other in ("es", "Mi pedido no ha llegado."), ("pt", "Você não enviou o meu pedido."):
        results = await service.translate(
            ["por favor", other, "Ich warte seit Tagen."], Options("en")
        )
        assert [result.source for result in results] == [code, code, "de"]


@pytest.mark.parametrize(
    ("text", "pair", "asked"),
    [
        ("I have been waiting for a week now. Você já enviou?", "pt", "Você já enviou?"),
        (
            "O meu pedido chegou com a caixa aberta. What should I do?",
            "pt",
            "O meu pedido chegou com a caixa aberta.",
        ),
        ("Thank you for the quick answer. 我的订单还在路上。", "zh", "我的订单还在路上。"),
    ],
)
async def test_a_message_in_two_languages_is_translated_by_sentence(
    service, models, text, pair, asked
):
    [result] = await service.translate([text], Options("en"))
    assert [sentence for model in models.values() for sentence in model.texts] == [asked]
    assert models[pair, "en"].texts == [asked] and result.source.startswith(pair)


async def test_sentences_that_touched_in_chinese_are_parted_in_english(service, models):
    models["zh", "en"].script = lambda _: "It's on its way."
    text = "在路上了。Thank you for waiting, and please tell us when it is there."
    [result] = await service.translate([text], Options("en"))
    assert result.text.startswith("It's on its way. Thank you")


async def test_a_sentence_with_no_model_is_left_and_marked(service):
    german = "Ich warte schon seit einer Woche."
    text = f"O meu pedido chegou com a caixa aberta e rasgada. {german}"
    [result] = await service.translate([text], Options("en"))
    assert [
        (each.reason, each.sentence) for each in result.verdicts if each.status == "in_doubt"
    ] == [("language", german)]


async def test_a_region_of_chinese_gets_its_vocabulary(service, models):
    models["en", "zh"].script = lambda _: "这个软件的内存很大。"
    for target, expected in (
        ("zh-TW", "這個軟體的記憶體很大。"),
        ("zh-Hant", "這個軟件的內存很大。"),
    ):
        for text, source in ("The software's memory is big.", "en"), ("这个软件的内存很大。", "zh"):
            [result] = await service.translate([text], Options(target, source))
            assert (result.text, result.target) == (expected, "zh-Hant")
    [back] = await service.translate(["<b>記憶體</b>很大"], Options("zh", "zh-TW", "html"))
    assert back.text == "<b>内存</b>很大"


def test_the_memory_fills_in_values_as_the_target_writes_them(firefox_pair, tmp_path):
    with Engine(only="translate", translator=str(firefox_pair), home=tmp_path) as engine:
        remember = engine.translation.memory.remember
        remember("en", "pt", "Sold out", "Esgotado")
        remember("en", "pt", "Hi {who}! We refunded {amount}.", "Oi, {who}! Estornamos {amount}.")
        remember("en", "pt", "Your {item} has shipped.", "Despachamos: {item}.")
        remember("en", "pt", "Welcome back, {name}", "Que bom te ver, {name}")
        cases = {
            "Welcome back, Rose": "Que bom te ver, Rose",
            "Welcome back, Customer": "Que bom te ver, Cliente",
            "SOLD OUT": "ESGOTADO",
            "Sold out! Sold out 😢": "Esgotado! Esgotado 😢",
            "Hi Maria! We refunded €1,250.": "Oi, Maria! Estornamos €1.250.",
            "Your book has shipped.": "Despachamos: livro.",
        }
        results = engine.translate(list(cases), to="pt-BR", source="en")
        assert [(r.text, r.model) for r in results] == [(t, "memory") for t in cases.values()]
        near = engine.translate("Thanks. Sold ouut.", to="pt", source="en", near_matches=2)
        assert [(each.sentence, each.score) for each in near.near_matches] == [("Sold ouut.", 88)]
        assert near.model != "memory"
