"""Numbers by value, and figures that a model could change without losing a digit."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.translation.protection.meaning import check_numbers
from quickturn.translation.protection.numbers import match_numbers
from quickturn.translation.protection.spans import apply_edits, find_spans


def number_edits(source, output, pair):
    """Return None if the output is refused or in doubt, and else the edits that put it right."""
    numbers = match_numbers(source, output, pair)
    findings = numbers and check_numbers(numbers.pairs, source, output, pair)
    return sorted(numbers.edits + findings.edits) if numbers and not findings.doubts else None


def cases(table):
    rows = [line.strip().split(" | ") for line in table.strip().splitlines()]
    return [(tuple(pair.split()), source, output) for pair, source, output in rows]


SAME = """
    en de | 283.82 € | 283,82 €
    en fr | 1,299.50 items | 1 299,50 articles
    en de | 1,299 | 1299
    en de | at 7:30 pm | um 19.30 Uhr
    en fr | at 7 p.m. | à 19h00
    de en | um 19:00 Uhr | at 7 pm
    en de | two tickets | 2 Karten
    en pt | 2 tickets | dois bilhetes
    en de | $5 | 5 Dollar
    en zh | on March 5, 2024 | 2024年3月5日
    zh en | 3月5日下午3点30分 | March 5 at 3:30 p.m.
    zh en | 3万件，打8折 | 30,000 pieces, 20% off
    en zh | 1.5 million | 150万
    zh en | 二十五个 | 25 pieces
    zh en | １２个，5千克 | 12 pieces, 5 kg
    en de | sizes 1,2,3 | Größen 1,2,3
"""
CHANGED = """
    en de | 283.82 € | 28382 €
    en de | 283.82 € | 283,8 €
    en zh | 1,299 | 1.299
    en de | order 12 and 12 | Bestellung 12
    en de | the order | die 2 Bestellungen
    en de | at 7:30 | um 19:30 Uhr
    en pt | $5 | R$ 5
    en de | $5 | 5 €
    en de | $5 | 5
    en de | it is -5 | es sind 5
    zh en | 3万 | 3 million
    en zh | 5 billion | 5亿
    en de | 5 billion | 5 Billionen
    zh en | 3月5日 | May 5
    zh en | 打8折 | 80% off
"""


@pytest.mark.parametrize(("pair", "source", "output"), cases(SAME))
def test_the_same_value_may_be_written_another_way(pair, source, output):
    assert number_edits(source, output, pair) == []


@pytest.mark.parametrize(("pair", "source", "output"), cases(CHANGED))
def test_a_lost_changed_or_added_value_is_found(pair, source, output):
    assert number_edits(source, output, pair) != []


def test_a_copied_separator_that_would_change_the_value_is_swapped():
    output = "Es kostet 1.299 €"
    assert apply_edits(output, number_edits(output, output, ("de", "en"))) == "Es kostet 1,299 €"


@settings(derandomize=True, max_examples=300)
@given(st.text("0129.,: -$€万点折hapm٣", max_size=16), st.sampled_from(["de", "es", "zh", "ru"]))
def test_a_copy_passes_and_an_extra_number_does_not(text, language):
    edits = number_edits(text, text, (language, language))
    assert edits is not None
    assert not edits or re.search(r"[ap]\.? ?m", text)  # which become the language's own notation
    assert number_edits(text + " x 7771", text, (language, language)) is None


@pytest.mark.parametrize(
    ("pair", "source", "right", "wrong"),
    [
        ("en pt", "It is $.50 each", "Custa $0,50 cada", "Custa $50 cada"),
        ("en fr", "A refund of $-5.00", "Un avoir de -5,00 $", "Un avoir de 5,00 $"),
        ("zh en", "温度是-5度", "It is -5 degrees", "It is 5 degrees"),
        ("zh en", "要3天-5天", "It takes 3-5 days", "It takes 3-6 days"),
        ("en pt", "We sold 5 million", "Vendemos 5 milhões", "Vendemos 5"),
        ("zh en", "一共50元", "It is 50 yuan", "It is 50 dollars"),
        ("zh en", "打8折", "20% off", "8% off"),
        ("en fr", "Come at 7 pm", "Venez à 19h00", "Venez à 7 am"),
        ("zh en", "预算1万5", "The budget is 15,000", "The budget is 10,000"),
        ("zh en", "只要3块5", "Only 3.5 yuan", "Only 35 yuan"),
    ],
)
def test_a_changed_value_is_caught_and_a_right_one_passes(pair, source, right, wrong):
    assert number_edits(source, right, tuple(pair.split())) == []
    assert number_edits(source, wrong, tuple(pair.split())) != []


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("See example.it/shoes now", "example.it/shoes"),
        ("Watch youtu.be/abc today", "youtu.be/abc"),
        ("Version 1.100 is out", "1.100"),
        ("Where is order 12345?", "12345"),
        ("订单12345到了吗", "12345"),
    ],
)
def test_links_and_labels_are_protected(text, kept):
    assert [span.text for span in find_spans(text)] == [kept]


@pytest.mark.parametrize(
    ("markup", "kept"),
    [
        ("The price is $19<sup>99</sup> today.", r"19\D*<sup>99</sup>"),
        ("It costs <del>30</del><ins>20</ins> now.", r"<del>30</del>.*<ins>20</ins>"),
        ("<span>Water</span><span>Milk</span>", r"^<span>Água</span><span>Leite</span>$"),
        ("<td>1,299</td>", r"^<td>1\.299</td>$"),
    ],
)
def test_tags_that_touch_keep_their_figures_and_words_apart(firefox, markup, kept):
    assert re.search(kept, firefox.translate(markup, to="pt", source="en", format="html").text)
