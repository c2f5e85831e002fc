"""Figures that a model could change without losing a digit."""

import re

import pytest

from quickturn.translation.protection.numbers import number_edits
from quickturn.translation.protection.spans import find_spans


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
    assert number_edits(source, wrong, tuple(pair.split())) is None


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
