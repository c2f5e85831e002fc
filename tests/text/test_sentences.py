import pytest

from quickturn.text.sentences import (
    ends_sentence,
    ends_with_mark,
    folded_words,
    is_question,
    shared_length,
    split_final_marks,
    split_sentences,
)


@pytest.mark.parametrize(
    "sentences",
    [
        ["It is 3.5 km.", " See example.com!", "\nWhy?"],
        ["你好。", "真的吗？！", "好"],
        ["هل أنت هنا؟", " نعم"],
    ],
)
def test_a_text_splits_after_each_sentence_and_loses_nothing(sentences):
    assert split_sentences("".join(sentences)) == sentences


@pytest.mark.parametrize(
    ("text", "before", "marks"),
    [('"Why?!"', '"Why', "?!"), ("「好。」", "「好", "。"), ("and so,", "and so,", "")],
)
def test_final_marks_are_found_inside_quotation_marks(text, before, marks):
    assert split_final_marks(text) == (before, marks)
    assert ends_with_mark(text) == bool(marks)


def test_each_script_has_its_question_mark():
    assert all(map(is_question, ["Yes?", "好吗？", "نعم؟"]))
    assert not any(map(is_question, ["", "Why? Because."]))


@pytest.mark.parametrize(
    ("word", "following", "ends"),
    [("Mr", " The", False), ("No", " 5", False), ("U.S", " Army", False), ("U.S", " We ", True)],
)
def test_an_abbreviation_ends_a_sentence_only_before_a_new_one(word, following, ends):
    assert ends_sentence(word, following) == ends


def test_each_character_of_an_unspaced_script_is_a_word():
    assert folded_words("USB线, 안녕 Straße!") == ["usb", "线", "안녕", "strasse"]


def test_the_shared_length_stops_at_a_difference_or_at_the_shorter():
    assert (shared_length("abc", "abd"), shared_length([1, 2], (1, 2, 3))) == (2, 2)
