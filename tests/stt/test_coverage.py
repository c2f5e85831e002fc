"""Which speech a clip's words leave out, and how it is filled in."""

import random
from itertools import chain, pairwise

import pytest

from quickturn.audio.samples import silence
from quickturn.models.recogniser import TimedWord, paired, spread, text_of
from quickturn.models.silero import FRAME_SAMPLES
from quickturn.stt.coverage import SpeechClip, is_recited
from quickturn.stt.speech_frames import FRAME_S, SpeechFrames


def clip_of(*spans_s, probability=1.0):
    audio = SpeechFrames()
    for frame in range(round((spans_s[-1][1] + 0.3) / FRAME_S)):
        is_speech = any(start_s <= frame * FRAME_S < end_s for start_s, end_s in spans_s)
        audio.add(silence(FRAME_SAMPLES), probability * is_speech)
    return SpeechClip(audio, range(audio.end), "en")


def test_a_word_that_is_timed_over_a_skipped_sentence_does_not_cover_it():
    clip = clip_of((0.3, 3), (3.4, 5))
    [gap] = clip.gaps([TimedWord(" The", 0.3, 3.6), *spread("shop was closed.", 3.6, 5)])
    assert [cut * FRAME_S for cut in clip.cuts_around(gap)] == [pytest.approx(3.2, abs=0.1)]


def test_a_word_that_is_drawn_out_over_other_speech_does_not_cover_it():
    clip = clip_of((0.3, 1.2), (1.6, 3))
    [gap] = clip.gaps([TimedWord(" The", 0.3, 1.2), *spread("shop was closed.", 1.6, 3)])
    assert gap.stop * FRAME_S == pytest.approx(1.2, abs=0.1)


def test_speech_that_has_its_words_has_no_gap():
    words = [*spread("The shop was closed.", 0.3, 2), TimedWord(" 1984", 3, 4.5)]
    assert clip_of((0.3, 2), (3, 4.5)).gaps(words) == []


def test_only_the_gap_is_filled_from_the_parts():
    clip = clip_of((0.3, 2), (2.4, 4))
    first = spread("The shop was closed.", 0.3, 2)
    again = [*spread("The sharp was closed.", 0.3, 2), *spread("We went home again.", 2.4, 4)]
    assert text_of(clip.filled(first, again)) == " The shop was closed. We went home again."


def test_a_repeat_is_filled_in_whichever_time_was_heard_first():
    clip = clip_of((0.3, 1), (2, 2.7))
    again = [*spread("Stop it.", 0.3, 1), *spread("Stop it.", 2, 2.7)]
    for first in again[:3], again[3:]:
        assert text_of(clip.filled(first, again)) == " Stop it. Stop it."


def test_a_doubtful_stock_phrase_does_not_fill_a_gap_of_noise():
    clip = clip_of((0.3, 2), (2.4, 4), probability=0.5)
    first = spread("The shop was closed.", 0.3, 2)
    again = [*first, TimedWord(" Thank", 2.4, 3, 0.1), TimedWord(" you", 3, 3.4, 0.97)]
    assert clip.filled(first, again) == first


@pytest.mark.parametrize(
    ("scores", "expected"),
    [((0.1, 0.98), True), ((0.8, 0.98), False), ((0.1, 0.6), False), ((0.1,), False)],
)
def test_a_stock_phrase_is_a_guess_and_then_a_recitation(scores, expected):
    words = [TimedWord(" word", 0, 1, score) for score in scores]
    assert is_recited([*words, TimedWord(".", 1, 1, 0.3)]) == expected


@pytest.mark.parametrize("seed", range(30))
def test_any_two_transcripts_pair_up_whole_and_fill_in_order(seed):
    rng = random.Random(seed)
    pieces = ["a", "go,", "stop.", "好", "42", "—"]
    first = spread(" ".join(rng.choices(pieces, k=rng.randint(1, 12))), 0.3, rng.uniform(1, 6))
    again = spread(" ".join(rng.choices(pieces, k=rng.randint(1, 12))), 0.3, 6)
    olds, news = zip(*paired(first, again), strict=True)
    assert (tuple(chain(*olds)), tuple(chain(*news))) == (first, again)
    filled = clip_of((0.3, 2), (2.5, 6)).filled(first, again)
    assert all(a.start_s <= a.end_s <= b.start_s for a, b in pairwise(filled))


def test_a_word_that_the_parts_lack_does_not_move_the_others():
    first = spread("It would be a quiet night.", 0.3, 2)
    again = [*spread("We went home again.", 0.3, 2), *spread("It would be quiet night.", 2.4, 4)]
    filled = clip_of((0.3, 2), (2.4, 4)).filled(first, again)
    assert text_of(filled) == " We went home again. It would be a quiet night."
    assert filled[5].start_s == pytest.approx(2.4)
