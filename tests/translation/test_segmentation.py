import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.translation.segmentation import WINDOW, find_sentences
from tests.translation.scripted import through

PIECES = [*" \t\n.,!?。-1é好😊`\0", "\r\n", "word", "Dr.", "- ", "```\n", "http://a.b/c?d", "{x}"]


def split(text, language="en", **options):
    return [text[s.start : s.stop] for s in find_sentences(text, language, **options) if s]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ok. i can help. what is it?", ["ok.", "i can help.", "what is it?"]),
        ("Dr. Lee paid $29.50 for No. 5. Good.", ["Dr. Lee paid $29.50 for No. 5.", "Good."]),
        ("See https://a.com/?q=1. Or `a. B` too", ["See https://a.com/?q=1.", "Or `a. B` too"]),
        ("你好。请问有货吗？", ["你好。", "请问有货吗？"]),
        ("😊 Thanks! 🎉🎉", ["Thanks!"]),
        ("  - [x] one\r\n\r\n2) two\tthree\n# Four", ["one", "two", "three", "Four"]),
        ("Run:\n```sh\nmake all\n```\nDone", ["Run:", "Done"]),
    ],
)
def test_sentences_leave_out_the_layout(text, expected):
    assert split(text) == expected


def test_splitting_can_be_left_to_the_caller():
    assert split("One. Two.\nThree.", split=False) == ["One. Two.", "Three."]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_a_model_that_copies_gives_the_text_back(text):
    assert through(str, text).text.lower().split() == text.lower().split()
    assert re.findall(r"[\r\n\t]", through(str, text).text) == re.findall(r"[\r\n\t]", text)


@pytest.mark.parametrize("unit", ["word ", "好", "Short one. ", "a,", "(", "1 ", "😊", "\n"])
def test_a_long_line_is_read_in_bounded_steps_and_loses_no_letter(unit):
    text = unit * 4000 + " end"
    found = split(text)
    assert max(map(len, found)) <= WINDOW
    if unit != "a,":  # with no space in it, that is a key or data
        assert re.findall(r"[^\W\d]", "".join(found)) == re.findall(r"[^\W\d]", text)


def test_sentences_are_spaced_as_the_target_language_does():
    english = {"你好。": "Hello.", "有货吗？": "In stock?"}
    chinese = {to: of for of, to in english.items()}
    assert through(english.get, "你好。有货吗？", "zh", "en").text == "Hello. In stock?"
    assert through(chinese.get, "Hello. In stock?", "en", "zh").text == "你好。有货吗？"


def test_real_models_keep_the_layout(translate):
    text = "Good morning,\r\n\r\n  - the red shoes\r\n  2. the green house\n\tSee you soon. "
    output = translate(text).text
    assert "shoes" not in output
    assert re.fullmatch(r"\w[^\r\n]+\r\n\r\n  - \w.+\r\n  2\. \w.+\n\t\w.+\S ", output)
