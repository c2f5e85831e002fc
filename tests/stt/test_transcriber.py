"""How recognised words are written."""

import pytest

from quickturn.models.recogniser import TimedWord, spread, text_of
from quickturn.stt.transcriber import chinese_script, closing_mark, write_words


def write(text, tag, **options):
    return text_of(write_words(spread(text, 0, 0), "zh", chinese_script(["en", tag]), **options))


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("zh", "头发显著变长，这里"),
        ("zh-CN", "头发显著变长，这里"),
        ("zh-TW", "頭髮顯著變長，這裡"),
        ("zt", "頭髮顯著變長，這裡"),
    ],
)
def test_mixed_scripts_come_out_in_the_one_asked_for(tag, expected):
    assert write("头发显著變長,這里", tag) == expected


def test_a_character_is_converted_in_the_light_of_the_committed_ones():
    assert write("发", "zh-Hant", after=TimedWord("头", 0, 0)) == "髮"


def test_marks_are_chinese_ones_but_not_inside_numbers_and_names():
    assert (
        write("你好 这个 iPhone 15 卖1,299.50元吗?", "zh")
        == "你好，这个 iPhone 15 卖1,299.50元吗？"
    )


def test_a_pause_between_characters_is_a_comma():
    heard = [
        TimedWord("好", 0, 0.2),
        TimedWord("的", 0.2, 0.4),
        TimedWord("再", 0.9, 1),
        TimedWord("见", 1, 1.2),
    ]
    assert text_of(write_words(heard, "zh", "zh-Hans")) == "好的，再见"


def test_only_an_unmarked_chinese_sentence_is_closed():
    said = [("有货吗", "zh"), ("有货", "zh"), ("有货！", "zh"), ("in stock", "en")]
    assert [closing_mark(*each) for each in said] == ["？", "。", "", ""]
