"""A translation keeps negations, times, units, amounts and names, or says that it is in doubt."""

import asyncio
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.models.translator import SourceSentence
from quickturn.runtime.scheduler import Urgency
from quickturn.translation.memory.entries import Entry
from quickturn.translation.memory.terms import TermIndex, Terms
from quickturn.translation.messages import Options, SentenceTranslation, Verdict
from quickturn.translation.protection import labels
from quickturn.translation.protection.inflection import count_term
from quickturn.translation.protection.masks import MaskedSentence, SpanFinder
from quickturn.translation.routes import Route
from quickturn.translation.short_messages import ShortMessage
from quickturn.translation.spelling.numerals import numeral_edits
from tests.translation.scripted import Scripted, service_over, through


def rows(table):
    return [line.strip().split(" | ") for line in table.strip().splitlines()]


def spans_of(text, pair):
    return SpanFinder(Route(*pair, [Scripted()])).find(text, Terms())


def restore(languages, source, output):
    pair = tuple(languages.split())
    return MaskedSentence(source, spans_of(source, pair), pair).restore(output)


FAITHFUL = """
    en pt | I haven't paid | Eu não paguei
    en pt | It is unavailable | Não está disponível
    en de | No worries, it is not only red | Alles gut, es ist rot und mehr
    pt en | Não quero cancelar, não | I don't want to cancel
    fr en | Je n'ai rien reçu | I received nothing
    zh en | 我还没收到，不要取消 | I haven't got it, don't cancel
    zh en | 不好意思，这个不错，是不是红色的？ | Sorry, this is good, is it red?
    en zh | Do not cancel | 别取消
    zh en | 不小心买了38码 | I bought size 38 by accident
    zh en | 身高1米75，周3到 | I am 1.75 m tall, and come on Wednesday
    zh en | 身高1米6 | I am 160 cm tall
    en pt | Come at 3 PM | Venha às 3 da tarde
    en de | Open 5-7 pm | Offen 17-19 Uhr
    pt en | Chego às 4 da tarde | I arrive at 16:00
    en pt | Tracking no. 4411 | Rastreamento 4411
    pt en | Mesa para 2 às 7 da noite | Table for 2 at 7 pm
    en pt | Come between 1 and 4 pm | Venha entre 13h e 16h
    en pt | Take 1 in the evening | Tome 1 à noite
    de en | Komm um 3 am Montag | Come at 3 on Monday
    zh en | 下午3点半到 | Arriving at 3:30 pm
    en zh | Come at 3 PM | 下午3点来
    en zh | Come at 8 pm tomorrow | 明天晚上8点来
    en pt | It weighs 8 pounds | Pesa 8 libras
    zh en | 这个衣服有XL吗 | Does it come in XL
    zh en | 要3斤 | I want 1.5 kg
    zh en | 要３斤，一共2万件 | I want 3 jin, 20,000 pieces in all
    en zh | $5 off orders over $50 | 满$50减$5
    en zh | On March 5, 2024 | 2024年3月5日
    en pt | It needs Python 3.11 now | Precisa de X11 agora
"""
REPAIRED = """
    time | en pt | Come at 3 PM | Venha às 3 da manhã | Venha às 15:00
    time | en de | Come at 7:30 p.m. | Komm um 7:30 Uhr. | Komm um 19:30 Uhr.
    time | en pt | Come at 3 | Venha às 3 da manhã | Venha às 3:00
    time | pt en | Chego às 4 da tarde | I arrive at 4 o'clock | I arrive at 4 pm
    time | zh en | 下午3点到。 | Arriving at 3 a.m. | Arriving at 3 pm.
    time | en zh | Come at 3 PM | 凌晨3点来 | 15:00来
    unit | en pt | It weighs 8 pounds | Pesa 8 quilos | Pesa 8 lb
    unit | en zh | It is 3 miles away | 有3公里远 | 有3 mi远
    unit | zh en | 我要3斤。 | I want 3 pounds. | I want 1.5 kg.
    number | en pt | It is $43,456.78 | São $43,456,78 | São $43.456,78
    number | pt en | Era 30,00 e é 13,00 | It was 30.00 and is 13.000 | It was 30.00 and is 13.00
"""
DOUBTED = """
    negation | pt en | Ainda não recebi | I still received it
    negation | en de | Please cancel it | Bitte nicht stornieren
    negation | en pt | I don't want it and I didn't pay | Eu quero e não paguei
    negation | zh en | 我不要退款。 | I want a refund.
    negation | zh en | 还没收到！ | Received!
    negation | zh en | 我不同意，别发货 | I agree, ship it
    negation | en zh | I did not order this | 我订了这个
    time | en pl | Come at 3 PM | Przyjdź o 3 rano
    time | zh en | 明天下午3点到 | Arriving tomorrow morning at 3
    unit | en pt | It takes 3 weeks | Leva 3 dias
    unit | en pt | It is 6 feet long | Tem 6 de comprimento
    order | en pt | Change it from 3 to 5 | Mude de 5 para 3
    order | en pt | It was $80 and is now $59 | Era $59 e agora é $80
    order | zh en | 要3个苹果和5个梨 | I want 5 apples and 3 pears
    words | en pt | Hello [name], welcome | Olá, bem-vindo
    order | zh en | 从3个改成5个 | Change it from 5 to 3
    name | pt en | Falei com a Vitória Leite | I spoke to Victory Milk
"""


@pytest.mark.parametrize(("languages", "source", "output"), rows(FAITHFUL))
def test_a_faithful_translation_passes_unchanged(languages, source, output):
    restored = restore(languages, source, output)
    assert (restored.repairs, restored.doubts) == ([], [])
    assert restored.text == output.replace("X11", "3.11")


@pytest.mark.parametrize(("reason", "languages", "source", "output", "right"), rows(REPAIRED))
def test_a_time_a_unit_or_an_amount_is_repaired_in_place(reason, languages, source, output, right):
    restored = restore(languages, source, output)
    assert (restored.text, restored.repairs, restored.doubts) == (right, [reason], [])


@pytest.mark.parametrize(("reason", "languages", "source", "output"), rows(DOUBTED))
def test_a_changed_meaning_is_doubted(reason, languages, source, output):
    assert restore(languages, source, output).doubts == [reason]


@pytest.mark.parametrize(
    ("source", "output", "right"),
    [("下午三点到", "Due at 3 am", "Due at 3 pm"), ("要两斤", "Buy 2 pounds", "Buy 1 kg")],
)
def test_a_time_or_a_weight_in_chinese_numerals_is_checked(source, output, right):
    assert through(lambda _: output, source, "zh", "en").text == right


@pytest.mark.parametrize("text", ["晚上一点都不冷", "一斤多少钱", "三四斤", "两斤半", "一百二十斤"])
def test_an_idiom_or_a_longer_numeral_is_not_written_in_digits(text):
    assert numeral_edits(text, []) == []


def test_a_number_with_a_hash_and_a_fraction_hide_behind_figures():
    text = "Order #10482 has 1½ cups, see a.com/b"
    masked = MaskedSentence(text, spans_of(text, ("en", "pt")), ("en", "pt"))
    assert masked.text == "Order 701 has 712 cups, see X11"
    assert masked.restore("Pedido 701, 712 copos, X11").text == "Pedido #10482, 1½ copos, a.com/b"


def test_shouted_spanish_keeps_capitals_only_in_its_acronyms():
    assert MaskedSentence("NO HAY CABLE USB", [], ("es", "en")).text == "No hay cable USB"


def test_a_range_of_times_is_written_on_one_clock():
    restored = restore("en pt", "Come between 1 and 4 pm", "Venha entre 1 e 4 pm")
    assert restored.text == "Venha entre 13:00 e 16:00"


def test_a_doubt_that_no_retry_lifts_keeps_the_whole_translation_and_is_cached():
    model = Scripted(lambda _: "I want a refund.")
    service = service_over({("zh", "en"): model})
    for _ in range(2):
        [result] = asyncio.run(service.translate(["我不要退款。"], Options("en", "zh")))
        assert (result.text, result.repaired, result.in_doubt) == ("I want a refund.", False, True)
        assert result.verdicts == (Verdict("in_doubt", "negation", "我不要退款。"),)
    assert model.texts == ["我不要退款。"]


def test_a_lost_negation_is_repaired_clause_by_clause():
    english = {"我不要红色": "I don't want red", "请发蓝色。": "please send blue."}
    result = through(
        lambda text: english.get(text, "I want red, please send blue."),
        "我不要红色，请发蓝色。",
        "zh",
        "en",
    )
    assert result.text == "I don't want red, please send blue."
    assert [(each.status, each.reason) for each in result.verdicts] == [("repaired", "negation")]


def test_swapped_numbers_are_put_back_behind_stand_ins():
    swap = {"Change it from 3 to 5.": "Mude de 5 para 3."}
    result = through(
        lambda text: swap.get(text, "Mude de 701 para 712."), "Change it from 3 to 5.", target="pt"
    )
    assert (result.text, result.verdicts[0].reason) == ("Mude de 3 para 5.", "order")


def test_a_time_goes_on_24_hours_into_a_language_whose_words_for_it_are_unknown():
    def polish(text):
        return "Przyjdź o 701." if "701" in text else "Przyjdź o 3 rano."

    result = through(polish, "Come at 3 PM.", target="pl")
    assert (result.text, result.repaired, result.in_doubt) == ("Przyjdź o 15:00.", True, False)


PIECES = "at |às |3|15|12|0|:30|.5|,250| pm|am| da tarde|下午|点|半|斤| kg|½|-|$|not|不| "
TEXTS = st.lists(st.sampled_from(PIECES.split("|")), min_size=1, max_size=8).map("".join)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(["en pt", "pt en", "zh en", "en zh"]), TEXTS, TEXTS)
def test_any_pair_of_texts_can_be_checked(languages, source, output):
    restored = restore(languages, f"x {source}", f"y {output}")
    assert isinstance(restored, str) or restored.text.startswith("y ")


KEPT = """
    en | Visit summer-sale.us or shop.example.museum today | summer-sale.us, shop.example.museum
    en | Is SHIRT-BLUE-LARGE in stock? | SHIRT-BLUE-LARGE
    en | USE CODE WELCOME | WELCOME
    en | REPLY STOP | STOP
    pt | Responda SIM ou NÃO. | SIM, NÃO
    en | Firmware 1.250 and Bluetooth 5.0 | 1.250, 5.0
    pt | Meu pedido é o 45.678 | 45.678
    pt | Oi Graça, moro na Rua das Flores | Graça, Rua das Flores
    en | My name is Hunter Brown, of 14 Elm Street | Hunter Brown, 14 Elm Street
    en | This is Hunter from support | Hunter
    pt | Fica na Av. Sete de Setembro | Av. Sete de Setembro
    en | Add 1½ cups | 1½
    pt | CPF 123.456.789-09, conta 56.789-X | 123.456.789-09, 56.789-X
    pt | O CNPJ é 12.345.678/0001-90. | 12.345.678/0001-90
    zh | 请用优惠码WELCOME，订单号：45.678，见summer-sale.us。 | WELCOME, 45.678, summer-sale.us
    zh | 固件1.250，回复STOP退订 | 1.250, STOP
"""


@pytest.mark.parametrize(("language", "text", "kept"), rows(KEPT))
def test_codes_names_and_addresses_are_no_words_or_quantities(language, text, kept):
    spans = spans_of(text, (language, "pt" if language == "en" else "en"))
    assert [span.text for span in spans] == kept.split(", ")


@pytest.mark.parametrize(
    "text",
    [
        "THE CODE YOU SENT IS UP-TO-DATE",
        "PLEASE REPLY SOON",
        "The United States sells Rose Gold to King Charles",
        "thanks.it arrived.please wait",
        "It is 1.250-2 or 10.000-15.000",
        "Please order 1,000 in Size 9.5 cm",
    ],
)
def test_ordinary_words_are_left_to_the_model(text):
    assert [span for span in spans_of(text, ("en", "pt")) if span.kind != "number"] == []


@pytest.mark.parametrize(
    ("source", "text", "wanted"),
    [
        ("en", "We will call you at 3 PM", "15|da tarde"),
        ("en", "It weighs about 8 pounds", "8 (libras|lb)"),
        ("en", "The store is 3 miles from here.", "3 mi"),
        ("en", "The total is $43,456.78.", r"43\.456,78"),
        ("en", "1.250", "^1,250$"),
        ("en", "Instagram", "^Instagram$"),
        ("en", "Thank you.", r"^(Muito o|O)brigad[oa]\.$"),
        ("en", "thank you so much", r"(?i)^(muito )?obrigad[oa]( por tudo)?$"),
        ("pt", "obrigada", "(?i)^thanks?( you)?( very much)?$"),
        ("en", "Thank you so much!! 🙏", "^(?!.*enviar).*brigad"),
        ("en", "Thank you anyway", "^(?!.*enviar).*brigad"),
        ("pt", "obrigada de novo", "again"),
        ("pt", "Carrinho", r"^\w+$"),
        ("pt", "Meu pedido 45.678 não chegou", r"45\.678"),
        ("pt", "Falei com a Vitória Leite ontem.", "Vitória Leite"),
        ("pt", "Ótima qualidade, recomendo.", "^[A-Z][a-z]+ quality"),
    ],
)
def test_the_real_model_is_set_right(firefox, source, text, wanted):
    result = firefox.translate(text, source=source, to="pt" if source == "en" else "en")
    assert re.search(wanted, result.text) and not result.in_doubt


def test_labels_vote_for_the_wording_that_most_of_them_have():
    votes = [labels.Candidate(*each) for each in [("Obrigado por", 0.8), ("Obrigado", 0.8)]]
    assert labels.elect("thanks", None, votes).words == "Obrigado"
    assert labels.unframed("- Sim, sim:", "yes") == "Sim"
    assert labels.unframed("Tchau tchau", "bye bye") == "Tchau tchau"


@pytest.mark.parametrize(
    ("language", "text", "term", "count"),
    [
        ("de", "mit den Ladekabeln", "Ladekabel", 1),
        ("pt", "Camisas vermelhas e camisa vermelha", "camisa vermelha", 2),
        ("pt", "o carro", "carrinho", 0),
        ("en", "the color", "colour", 0),
        ("en", "a gift card", "Gift Card", 0),
        ("zh", "这根充电线坏了", "充电线", 1),
    ],
)
def test_a_term_is_found_in_its_inflected_forms(language, text, term, count):
    assert count_term(text, term, language, is_name=False) == count


def test_a_case_sensitive_term_matches_only_as_it_is_written():
    terms = Terms((TermIndex([("Apple", "Apple"), ("蓝牙", "BT")], case_sensitive=True),))
    assert [match.start for match in terms.find("apple Apple APPLE 蓝牙")] == [6, 18]


@pytest.mark.parametrize(
    ("own_wording", "expected"),
    [("Mit zwei Ladekabeln", "Mit zwei Ladekabeln"), ("Mit zwei Schnüren", "Mit zwei Ladekabel")],
)
async def test_a_term_keeps_the_models_inflection_only_if_it_has_the_stem(
    tmp_path, own_wording, expected
):
    model = Scripted(lambda text: "Mit zwei X11" if "X11" in text else own_wording)
    service = service_over({("en", "de"): model}, home=tmp_path)
    glossary = service.memory.create_glossary("shop", [Entry("en", "de", "cables", "Ladekabel")])
    options = Options("de", "en", glossary=glossary.id)
    [result] = await service.translate(["With two cables"], options)
    service.close()
    assert (result.text, result.verdicts) == (expected, ())


@pytest.mark.parametrize(
    ("written", "expected"),
    [("Hello! Your code is here.", "Your code is here."), ("Hello, your code is here.", None)],
)
async def test_a_short_message_is_shared_out_only_if_no_sentence_is_missing(written, expected):
    async def by_models(text):
        assert text == "你好！验证码到了。"
        return SentenceTranslation(written)

    message = ShortMessage(["你好！", "验证码到了。"], Route("zh-Hans", "en", []), by_models)
    share = await message.translate("验证码到了。")
    assert (share and share.text) == expected


async def test_a_short_message_is_translated_as_the_bare_model_does(firefox):
    text = "Your code is ready. Don't share it with anyone."
    model = await firefox.models.translator("en", "pt")
    [bare] = await model.translate([SourceSentence(text)], Urgency.REQUEST)
    assert (await firefox.atranslate(text, source="en", to="pt")).text == bare.text
