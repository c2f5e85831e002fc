import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.models.search import DecodeRow, decode_rows
from quickturn.runtime.scheduler import run_now

END, WORDS = 0, 40
tokens = st.lists(st.integers(1, WORDS - 1), max_size=19)


class Reciter:
    """Goes on with its text after any start of it, and is lost after anything else."""

    def __init__(self, text):
        self.text, self.passes = [*text, END], 0

    def scores(self, rows):
        yield
        [row], self.passes = rows, self.passes + 1
        tokens = [*row.tokens, *row.guesses]
        ends = range(len(row.tokens), len(tokens) + 1)
        best = [self.text[n] if tokens[:n] == self.text[:n] else WORDS - 1 for n in ends]
        return np.eye(WORDS)[best][None]


def decode(decoder, draft, end, limit):
    yield from decode_rows(decoder, [row := DecodeRow(end, limit, list(draft))])
    return row


@settings(derandomize=True, deadline=None)
@given(tokens, tokens, st.integers(0, 19))
def test_no_draft_changes_the_result(text, noise, right):
    decoded = run_now(decode(Reciter(text), text[:right] + noise + text[right:], END, 100))
    assert (decoded.tokens, decoded.looped) == (text, False)


def test_a_right_draft_takes_one_pass():
    decoder = Reciter(text := list(range(1, 30)))
    assert run_now(decode(decoder, text, END, 100)).tokens == text
    assert decoder.passes == 1


def test_a_draft_is_picked_up_again_after_a_changed_word():
    decoder = Reciter(text := list(range(1, 30)))
    assert run_now(decode(decoder, [1, 2, 35, *text[3:]], END, 100)).tokens == text
    assert decoder.passes == 3


def test_a_loop_is_stopped_early_and_said_once():
    decoder = Reciter([7, 8, *[1, 2, 3, 4, 5] * 50])
    decoded = run_now(decode(decoder, [], END, 400))
    assert (decoded.tokens, decoded.looped) == ([7, 8, 1, 2, 3, 4, 5], True)
    assert decoder.passes < 25


def test_saying_a_digit_a_few_times_is_no_loop():
    assert not run_now(decode(Reciter([4, 1, *[5] * 8, 2]), [], END, 100)).looped
