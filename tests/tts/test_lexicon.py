import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.tts.lexicon import Lexicon

LEXICON = Lexicon(
    {
        "Nguyen": "win",
        "US": "U S",
        "Van": "vahn",
        "Van Nuys": "van eyes",
        "C++": "see plus plus",
        "O'Shea": "oh shay",
        "Straße": r"\1 strahsse",
        "重庆": "虫庆",
    }
)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Dr. NGUYEN's room, not Nguyenville.", "Dr. win's room, not Nguyenville."),
        ("Call us in the US.", "Call us in the U S."),
        ("Van is in Van Nuys, in a caravan.", "vahn is in van eyes, in a caravan."),
        ("O’Shea writes C++.", "oh shay writes see plus plus."),
        ("Straße", r"\1 strahsse"),
        ("我在重庆找Nguyen医生", "我在虫庆找win医生"),
    ],
)
def test_whole_words_and_phrases_are_respelled(written, read):
    assert LEXICON.respell(written) == read


def test_words_that_may_open_a_phrase_wait_for_the_next():
    assert LEXICON.settled_length("We are in Van ") == len("We are in ")
    assert LEXICON.settled_length("We are in town ") == len("We are in town ")


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(["Van ", "Nuys ", "US ", "a ", "重", "庆"])), st.integers(0, 8))
def test_what_is_settled_is_read_the_same_whatever_follows(pieces, count):
    start = "".join(pieces[:count])
    settled = start[: LEXICON.settled_length(start)]
    assert LEXICON.respell("".join(pieces)).startswith(LEXICON.respell(settled))
