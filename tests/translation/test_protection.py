import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.translation.protection.spans import find_spans
from tests.harness.parallel_text import read_turns
from tests.harness.seeded_text import is_kept, seeded
from tests.support import SHARED_DATA, needs_shared
from tests.translation.scripted import through

KEPT = [
    ("Thanks {} we ship tomorrow", ["😊"]),
    ("We are sorry {} it ships tomorrow {}", [":(", "👨‍👩‍👧"]),
    ("Hi {}, {} items are in {} today", ["{name}", "%1$s", "{{cart}}"]),
    ("Track {} at {} or write to {} tomorrow.", ["#A-10293", "https://x.com/a?b=1", "a.b@x.co"]),
    ("Run {} and tell {} about {} tomorrow.", ["`pip install x`", "@bob_1", "SKU-77/B"]),
    ("Pay into {} or call {} tomorrow.", ["DE89 3704 0044 0532 0130 00", "+86 138 0013 8000"]),
    ("Ask {} or {} tomorrow.", ["王小明", "Иван Петров"]),
    ("Check tomorrow that 3 {} 4 {} 20, and remove {} from it.", ["×", "<", "</s>"]),
]
ITEMS = [item for _, items in KEPT for item in items]


@pytest.mark.parametrize(("template", "items"), KEPT)
def test_protected_text_is_unchanged_and_the_rest_is_translated(translate, template, items):
    text = template.format(*items)
    output = translate(text).text
    assert [output.count(item) for item in items] == [text.count(item) for item in items]
    assert re.search("morgen|heute|amanhã|hoje", output, re.IGNORECASE)


def test_portuguese_to_english_is_protected_too(firefox):
    output = firefox.translate("Olá {name} 😊 o pedido #A-10293 custa 1.299 €.", to="en").text
    assert all(item in output for item in ("{name}", "😊", "#A-10293", "1,299", "€", "order"))


def test_numbers_keep_their_value(translate):
    output = translate("It costs 283.82 € for 1,299 pieces.").text
    assert re.search(r"283[.,]82", output) and re.search(r"1[. ]?299", output)


@pytest.mark.parametrize("text", ["👍", "", " \n", "https://x.com/a", "12:30", "{name}!"])
def test_a_text_with_no_words_is_returned(translate, text):
    assert translate(text).text == text


@pytest.mark.parametrize("text", ["thanks", "good", "Thank you.", "awesome.", "no " * 40, "ha" * 9])
def test_short_and_repeated_words_do_not_loop(translate, text):
    assert 0 < len(translate(text).text.split()) <= len(text.split()) + 2


def test_capitals_are_translated_and_stay_capitals(translate):
    output = translate("WHERE IS MY ORDER FROM https://x.com/Shop?").text
    assert re.match("(WO|ONDE) ", output) and "https://x.com/Shop" in output


def test_nothing_of_five_sentences_is_dropped(translate):
    text = "It is red. The dog sleeps. We sell milk. My house is old. She reads a book."
    output = translate(text, split_sentences=False).text.lower()
    wanted = ["rot|vermelh", "hund|cão|cachorro", "milch|leite", "haus|casa", "buch|livro"]
    assert all(re.search(word, output) for word in wanted)


def test_a_600_word_sentence_with_no_punctuation_is_not_cut_short(firefox):
    things = ["dog", "house", "book", "table", "window", "car", "garden", "letter", "river", "town"]
    text = " and ".join(
        f"then my friend looked at the {things[n % 10]} for a while" for n in range(55)
    )
    output = firefox.translate(text, to="pt", source="en").text
    assert len(text.split()) > 600 and output.count("amig") >= 50


@pytest.mark.parametrize("item", ["https://x.com/a?b=1", "a.b@x.co", "#A-10293", "SKU-77/B", "{n}"])
def test_spans_are_found_in_chinese_with_no_spaces(item):
    assert [span.text for span in find_spans(f"请看{item}谢谢。")] == [item]


@pytest.mark.parametrize(
    "text", ["a 5-star hotel, 5-7pm", "20%off, 100% sure", "and/or 10kg", "it´s the 2nd, $1,299.50"]
)
def test_ordinary_text_has_no_spans(text):
    assert find_spans(text) == []


def test_ordinary_text_reaches_the_model_as_it_is():
    asked = []
    text = "sure, 2 tickets for Łukasz at 7:30 pm cost $24."
    through(lambda sentence: asked.append(sentence) or sentence, text)
    assert asked == [text]


def test_mixed_chinese_reaches_the_model_whole():
    script = {"这个 size 有 XL 吗": "Is this size available in XL?"}.get
    assert through(script, "这个 size 有 XL 吗", "zh", "en").text == "Is this size available in XL?"


FAULTS = {
    "drops stand-ins": lambda text: re.sub(r"X?\d+", "", text),
    "doubles stand-ins": lambda text: re.sub(r"X?\d+", r"\g<0> \g<0>", text),
    "changes digits": lambda text: text.translate(str.maketrans("123", "234")),
    "invents a number": lambda text: f"{text} 4711",
    "loops": lambda text: f"{text} " * 30,
    "says nothing": lambda text: "",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_model_is_repaired_and_the_result_says_so(fault):
    result = through(FAULTS[fault], "Send 12 boxes of SKU-77/B to {name} today")
    assert result.repaired
    assert result.text.lower() == "send 12 boxes of sku-77/b to {name} today"


def test_a_dropped_clause_is_translated_on_its_own():
    text = "we packed the order this morning, but the courier has not picked it up yet"
    result = through(lambda sentence: sentence.split(",")[0], text, target="nl")
    assert (result.text, result.repaired) == (text, True)


def test_a_masked_chinese_amount_comes_back_as_its_value():
    english = {"一共701件。": "In all 701 pieces."}
    result = through(lambda text: english.get(text, "In all 3 million."), "一共3万件。", "zh", "en")
    assert result.text == "In all 30,000 pieces."


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.sampled_from([*ITEMS, "send", "it,", "now.", "X11", "701", "4.2"]), max_size=14),
    st.sampled_from([str, *FAULTS.values()]),
)
def test_whatever_the_model_does_every_item_comes_back_as_often(words, script):
    text = " ".join(words)
    output = through(script, text).text
    for item in {*words} - {"send", "it,", "now."}:
        assert output.count(item) == text.count(item)


@needs_shared
def test_seeded_chat_turns_keep_everything(firefox):
    chance, turns = random.Random(0), read_turns(SHARED_DATA / "text" / "chat-en-de.tsv")[::10]
    cases = [seeded(turn.texts["en"], chance) for turn in turns]
    results = firefox.translate([case.text for case in cases], to="pt", source="en")
    for case, result in zip(cases, results, strict=True):
        assert all(is_kept(*item, case.text, result.text) for item in case.items)


def test_a_curly_apostrophe_is_read_as_a_straight_one(firefox):
    curly, straight = (f"You don{mark}t often see this." for mark in "’'")
    assert firefox.translate(curly, to="pt", source="en") == firefox.translate(
        straight, to="pt", source="en"
    )
