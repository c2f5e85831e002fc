import re
import timeit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.tts.synthesiser import SettledText, settled_text

FRAGMENTS = [
    *(
        "word",
        "Next",
        "The",
        "Dr",
        "etc",
        "No",
        "U.S",
        "1",
        "29.50",
        "你好",
        "这是很长的一句话" * 3,
        "😊",
        "https://a.io/b",
    ),
    *(" ", " ", ". ", ", ", "many more words " * 5, "x" * 90, "](", *'.?!。，\n"[])`*:'),
]
replies = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)
quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def pieces(text: str, step: int) -> list[str]:
    """Cut `text` as it arrives, `step` characters at a time."""
    found: list[str] = []
    start = promised = 0
    for end in range(step, len(text) + step, step):
        while start < min(end, len(text)):
            piece = settled_text(text[start:end], finished=end >= len(text))
            assert piece.length >= promised
            promised = 0 if piece.complete else piece.length
            if not piece.complete:
                break
            assert piece.length > 0
            found.append(text[start : start + piece.length])
            start += piece.length
    return found


def words_of(found: list[str]) -> list[list[str]]:
    return [each for piece in found if (each := re.findall(r"\w+", piece))]


@pytest.mark.parametrize(
    "marked",
    [
        "Ask Dr. Lee. |He knows.",
        "It is $29.50. |Pay now.",
        "It began in 1980. |Nobody knew.",
        "(It is done.) |Next one.",
        'He said "stop." |We did.',
        "**Done.** |Next one.",
        "That was one.|Two is next.",
        "1. First\n|2. Second\n\n|- third",
        "Steps: 1. Mix it. |Bake it.",
        "The answer: 42. |Easy.",
        "你好。|今天怎么样？|很好！|再见",
        "Really?! |Yes! |Good.",
        "Well... maybe. |Fine.",
        "J. K. Rowling met the U.S. Army at 9 a.m. Monday. |Then she left.",
        "Pens, ink, etc. |The rest, e.g. The Times, can wait.",
        "No. |It is No. 5 now.",
        "See https://example.com/a?b=1.Two now. |Or www.example.com? |Yes.",
        "Write to john.Smith@example.com today.",
        "Read [Why? A guide. Part 1](http://a.io/b) and ![this](c.png). |Run `a ? b. C` too.",
    ],
)
def test_reply_is_cut_at_sentence_ends(marked: str) -> None:
    text, expected = marked.replace("|", ""), marked.split("|")
    assert pieces(text, len(text)) == expected
    assert words_of(pieces(text, 1)) == words(expected)


@pytest.mark.parametrize("text", ["Ready?", "Go!", "好。", "Done. ", "# Title\n"])
def test_certain_end_is_recognised_at_once(text: str) -> None:
    assert settled_text(text, finished=False) == SettledText(len(text), complete=True)


@pytest.mark.parametrize(
    "marked",
    [
        *(
            "|",
            "|Hel",
            "Hello there, |my",
            "It is |$29.",
            "Ask Dr. |",
            "1. |",
            "今天天气|",
            "我用|Pyth",
        ),
        *("At 9 a.m. |Th", "See |https://a.io/b?", 'See [the |docs](http://a.io "The '),
    ],
)
def test_unfinished_sentence_gives_its_whole_words(marked: str) -> None:
    piece = settled_text(marked.replace("|", ""), finished=False)
    assert piece == SettledText(marked.index("|"), complete=False)


@pytest.mark.parametrize("text", ["", " ", "Ask Dr.", "no end"])
def test_remainder_of_a_finished_reply_is_complete(text: str) -> None:
    assert settled_text(text, finished=True) == SettledText(len(text), complete=True)


def test_run_on_is_cut_at_a_comma_then_a_space_then_anywhere() -> None:
    clause = "and so on " * 10 + "again, "
    assert pieces(clause * 5, 7)[0] == clause * 2
    assert pieces("wordy " * 100, 7)[0] == "wordy " * 40
    assert pieces("x" * 500, 7)[0] == "x" * 240


@pytest.mark.parametrize(
    "expected",
    [
        ["好的，您的余额是¥1,280。", "还有别的吗？"],
        ["如果您明天有空，", "我们14：30见；", "否则改天。"],
        ["字" * 48, "字" * 12],
    ],
)
def test_chinese_is_cut_at_clauses_that_are_long_enough(expected: list[str]) -> None:
    assert pieces("".join(expected), 1) == expected


@quick
@given(replies | st.text(), st.integers(1, 50))
def test_pieces_are_short_and_add_up_to_the_reply(text: str, step: int) -> None:
    found = pieces(text, step)
    assert "".join(found) == text
    assert all(len(piece) <= 300 for piece in found)


@quick
@given(replies, st.integers(1, 8))
def test_token_boundaries_do_not_move_words_between_pieces(text: str, step: int) -> None:
    assert words_of(pieces(text, step)) == words(pieces(text, len(text) + 1))


@pytest.mark.parametrize("unit", ["word ", " ", "a.", "A. ", "[", "](", "www.", "好"])
def test_cost_does_not_grow_with_the_text(unit: str) -> None:
    text = unit * 1_000_000
    assert (
        min(timeit.repeat(lambda: settled_text(text, finished=False), number=1, repeat=5)) < 0.005
    )
