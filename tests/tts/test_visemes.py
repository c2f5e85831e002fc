from itertools import accumulate, pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.tts.visemes import NAMES, visemes


def shapes(phonemes, each_ms=100):
    starts_ms = [each_ms * (n + 1) for n in range(len(phonemes) + 1)]
    found = visemes(phonemes, starts_ms, starts_ms[-1] + each_ms)
    return [(shape.name, shape.start_ms) for shape in found]


def test_the_names_are_the_common_fifteen():
    assert " ".join(NAMES) == "sil PP FF TH DD kk CH SS nn RR aa E ih oh ou"


def test_stress_and_h_take_the_next_shape_and_length_keeps_the_last():
    assert shapes("mhˈuːv") == [("sil", 0), ("PP", 100), ("ou", 200), ("FF", 600), ("sil", 700)]


def test_words_share_the_gap_between_them():
    assert shapes("a m")[1:3] == [("aa", 100), ("PP", 250)]


def test_the_mouth_closes_for_a_pause_but_not_for_a_comma_that_is_not_heard():
    assert [name for name, _ in shapes("a, m")] == ["sil", "aa", "sil", "PP", "sil"]
    assert [name for name, _ in shapes("a, m", 30)] == ["sil", "aa", "PP", "sil"]


def test_a_phoneme_of_several_sounds_shares_its_time():
    assert shapes(["ai"])[1:3] == [("aa", 100), ("ih", 150)]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(st.text("amsˈːh ,.↗1", max_size=2), st.integers(0, 200))))
def test_shapes_cover_the_take_without_gaps_or_repeats(timed):
    starts_ms = list(accumulate((duration for _, duration in timed), initial=20))
    found = visemes([phoneme for phoneme, _ in timed], starts_ms, starts_ms[-1] + 20)
    assert (found[0].start_ms, found[-1].end_ms) == (0, starts_ms[-1] + 20)
    assert all(a.start_ms < a.end_ms == b.start_ms and a.name != b.name for a, b in pairwise(found))
