from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.models.recogniser import TimedWord, spread, text_of, words_of
from quickturn.models.whisper.network import best_path


def test_pieces_become_words_and_the_marks_after_them():
    pieces = [" Don", "'t", " pay", " $", "3", ".", "5", '."', "你", "好", "，", "OK"]
    found = words_of(TimedWord(piece, n, n + 1) for n, piece in enumerate(pieces))
    assert [w.text for w in found] == [" Don't", " pay", " $3.5", '."', "你", "好", "，", "OK"]
    assert (found[2].start_s, found[2].end_s) == (3, 7)


@settings(derandomize=True, deadline=None)
@given(st.text("ab1 .,'好ก้é"))
def test_spreading_keeps_the_text_and_its_order(text):
    found = spread(text, 2, 5)
    assert text_of(found).strip() == text.strip()
    assert all(one.end_s <= other.start_s + 1e-9 for one, other in pairwise(found))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=12))
def test_the_alignment_finds_where_each_token_starts(lengths):
    owner = np.repeat(np.arange(len(lengths)), lengths)
    scores = np.where(owner == np.arange(len(lengths))[:, None], 1.0, -1.0)
    assert best_path(scores) == [0, *np.cumsum(lengths)[:-1]]
