"""Chat spelling is restored before the model, and nothing else is touched."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.translation.protection.spans import apply_edits, find_spans
from quickturn.translation.spelling.speller import Speller
from tests.harness.parallel_text import read_turns
from tests.support import SHARED_DATA, needs_shared
from tests.translation.scripted import through

# As much of a model's vocabulary as these tests need.
VOCABULARY = {"SMS": 14.0, "CSS": 4.0, "Sunday": 25.0, "Bestellung": 30.0, "llegó": 40.0}


@cache
def speller(language):
    return Speller(language, VOCABULARY)


def restored(text, language):
    return apply_edits(text, speller(language).edits(text, find_spans(text)))


def rows(table):
    return [line.strip().split(" | ") for line in table.strip().splitlines()]


RESTORED = """
    en | dont cancel it | don't cancel it
    en | I cant log in. | I can't log in.
    en | WHY HAVENT YOU ANSWERED | WHY HAVEN'T YOU ANSWERED
    en | pls tell ppl im out on sunday | please tell people I'm out on Sunday
    en | its late and i lost its lid | it's late and I lost its lid
    en | can u send an sms w/o the link | can you send an sms without the link
    pt | ainda nao recebi a devolucao | ainda não recebi a devolução
    pt | Voce nao respondeu. | Você não respondeu.
    pt | vc tem hj? n sei qdo | você tem hoje? não sei quando
    pt | NAO QUERO | NÃO QUERO
    pt | pq ninguem responde | por que ninguém responde
    de | das ist nich fuer mich, meine bestellung | das ist nicht für mich, meine Bestellung
    de | Ich kann das nicht zuruck schicken. | Ich kann das nicht zurück schicken.
    fr | je nai pas recu le colis, cest bcp | je n'ai pas reçu le colis, c'est beaucoup
    es | todavia no llego, tmb falta q pague | todavía no llegó, también falta que pague
"""
LEFT = """
    en | The box and its lid were ill packed.
    en | Ask Mr. Im about the wont_fix tag.
    en | see https://x.com/dont/im or `cant` or dont@x.com
    pt | Esta camisa e a calça são do Andre.
    pt | qual o n do pedido, tamanho n 38
    pt | comprei 2 mt e 1 tb de css
    pt | ENVIE PARA PALMAS TO
    de | Wir haben schon bezahlt.
    fr | The Times est un journal.
    es | Llego el lunes.
"""


@pytest.mark.parametrize(("language", "typed", "expected"), rows(RESTORED))
def test_chat_spelling_is_restored(language, typed, expected):
    assert restored(typed, language) == expected


@pytest.mark.parametrize(("language", "text"), rows(LEFT))
def test_real_words_names_and_spans_are_left(language, text):
    assert restored(text, language) == text


def test_a_language_with_no_list_is_restored_from_the_models_vocabulary():
    czech = Speller("cs", {"není": 400.0, "ještě": 300.0, "to": 9000.0, "byt": 90.0, "být": 500.0})
    assert apply_edits("to jeste neni byt", czech.edits("to jeste neni byt")) == "to ještě není byt"


@needs_shared
def test_edited_english_is_never_touched():
    lines = [turn.texts["en"] for turn in read_turns(SHARED_DATA / "text" / "ntrex.tsv")]
    assert [line for line in lines if restored(line, "en") != line] == []


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from(["nao", "VC", "n", "İß", "{nao}", "a.b@x.co", "5", "’", ""])))
def test_edits_are_in_order_and_outside_the_spans(words):
    text = " ".join(words)
    spans = find_spans(text)
    edits = speller("pt").edits(text, spans)
    places = sorted((each.start, each.end) for each in [*edits, *spans])
    edges = [edge for place in places for edge in place]
    assert edits == sorted(edits) and edges == sorted(edges)


def test_chinese_reaches_the_model_as_it_is_with_its_latin_words():
    asked = []
    through(lambda text: asked.append(text) or "Yes, it is.", "这个 im 是 pls 吗？", "zh", "en")
    assert asked == ["这个 im 是 pls 吗？"]


@pytest.mark.parametrize("text", ["ainda nao recebi o reembolso", "NÃO QUERO CANCELAR", "n quero"])
def test_a_hasty_negation_survives_the_real_model(firefox, text):
    output = firefox.translate(text, source="pt", to="en").text.lower()
    assert ("n't" in output or "not" in output) and "não" not in output


def test_tags_find_their_words_after_the_spelling_has_changed(firefox):
    text = "vc nao viu o <b>livro</b> hj"
    assert "<b>book</b>" in firefox.translate(text, source="pt", to="en", format="html").text
