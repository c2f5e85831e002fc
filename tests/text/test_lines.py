import pytest

from quickturn.text.lines import (
    display_width,
    is_finished,
    join_lines,
    split_lines,
    unbreakable_chunks,
)


def test_lines_keep_their_endings_and_a_form_feed_is_none():
    assert split_lines("a\r\n\rb\fc") == [("a", "\r\n"), ("", "\r"), ("b\fc", "")]


def test_lines_are_joined_with_a_space_except_within_chinese():
    assert join_lines(["one", "two", "好的，", "谢谢"]) == "one two 好的，谢谢"


def test_punctuation_stays_with_its_word():
    assert list(unbreakable_chunks("a (b) 你好。")) == ["a ", "(b) ", "你", "好。"]


@pytest.mark.parametrize(
    ("line", "finished"),
    [("Go.", True), ('["Go!"] ', True), ("如下：", True), ("and then,", False), ("", False)],
)
def test_a_line_is_finished_by_a_sentence_mark_or_a_colon(line, finished):
    assert is_finished(line) == finished


def test_an_ideograph_takes_two_columns_and_an_accent_none():
    assert display_width("好e\u0301") == 3
