"""Emphasis, links and ICU arguments in plain messages."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.translation.icu import find_arguments, with_safe_apostrophes
from tests.translation.scripted import through


def asked(text, source="en", target="nl"):
    sentences = []
    result = through(lambda sentence: sentences.append(sentence) or sentence, text, source, target)
    assert result.text == text
    return sentences


@pytest.mark.parametrize(
    "text",
    [
        "You must *always* lock it.",
        "You must _always_ **lock** it.",
        "You ~~must *always*~~ lock it.",
        "You must [always](https://x.com/a_(b)_c) lock ~it~.",
        "* You must ***always*** lock it.",
    ],
)
def test_the_model_reads_a_sentence_without_its_marks(text):
    assert "You must always lock it." in asked(text)


def test_marks_that_are_no_emphasis_stay_in_their_sentence():
    assert asked("It is 2*3*4 cm & ~5 kg.") == ["It is 2*3*4 cm & ~5 kg."]


def test_code_is_not_read_for_emphasis():
    assert asked("```objective_c\nthe *first* line\n\nsecond\n```\nSee `a *b* c` now") == [
        "See X11 now"
    ]


def test_emphasis_moves_with_its_words_in_chinese():
    english = {"请不要分享密码。": "Please never share the password.", "不要": "never"}
    result = through(english.get, "请**不要**分享密码。", "zh", "en")
    assert result.text == "Please **never** share the password."


@pytest.mark.parametrize("mark", ["*", "_", "**", "~"])
def test_the_real_model_translates_what_is_emphasised(firefox, mark):
    text = f"You must {mark}never{mark} share your password."
    assert f" {mark}nunca{mark} " in firefox.translate(text, source="en", to="pt").text


MARKS = "*|**|_|~|`|[|](a)|{|}|#|'|&|<|\n|```\n|word|Two words. | |{n, plural, one {|} other {|}}"
PIECES = MARKS.split("|")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_a_model_that_copies_loses_no_mark(text):
    output = through(str, text, target="nl").text.replace("’", "'")
    assert sorted("".join(output.lower().split())) == sorted("".join(text.lower().split()))


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_a_branch_always_lies_between_braces(text):
    for argument in find_arguments(text):
        for branch in argument.branches:
            assert text[branch.start - 1] + text[branch.end] == "{}"


def test_each_branch_is_translated_with_a_count_that_fits_it(firefox):
    text = "You have {n, plural, one {# file} other {# files}} here."
    output = firefox.translate(text, source="en", to="pt").text
    assert re.fullmatch(r"Você \w+ \{n, plural, one \{# (\w+o)\} other \{# \1s\}\} aqui\.", output)


def test_a_plural_is_hidden_if_its_sentence_rewords_it():
    dutch = {
        "27 days": "27 dagen",
        "Only 27 days left": "Nog 27 nachten",
        "Only X11 left": "Nog X11",
    }
    result = through(dutch.get, "Only {n, plural, other {# days}} left", target="nl")
    assert result.text == "Nog {n, plural, other {# dagen}}"


def test_branches_may_nest_and_have_lines_of_their_own():
    text = "{g, select,\n    male {He left. Call {x}.}\n    other {{n, plural, =2 {# guests}}}\n}"
    assert sorted(asked(text)) == ["2 guests", "Call X11.", "He left."]


def test_chinese_branches_are_translated():
    english = {
        "你有27个文件。": "You have 27 files.",
        "没有文件": "no files",
        "27个文件": "27 files",
    }
    result = through(english.get, "你有{n, plural, =0 {没有文件} other {#个文件}}。", "zh", "en")
    assert result.text == "You have {n, plural, =0 {no files} other {# files}}."


def test_an_apostrophe_cannot_quote_an_argument_away():
    assert with_safe_apostrophes("l'{name} a '{'") == "l’{name} a '{'"
