"""When a tentative word is safe to commit.

A word that the recogniser is sure of seldom changes once the next has begun, and a doubtful one
gains most from what follows it. So the wait depends on the doubt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from quickturn.models.recognition.words import Word

# By a word's probability, the seconds of audio that must have been heard after it.
PROBABILITIES, WAITS_S = (0.6, 0.8, 0.95), (1.1, 0.7, 0.25)
LONGEST_WAIT_S = 1.2  # even for a word that is new or has just changed
# In the shorter pause the words that are this sure are committed, and in the longer all of them.
SHORT_PAUSE_S, SURE_WORD, PAUSE_S = 0.15, 0.8, 0.25
# In read English, full stops score over 0.9 at the ends of sentences, and under 0.8 elsewhere.
SURE_MARK = 0.8
# Whisper knows other languages less well. Their words gain from waiting this many times as long,
# and a full stop at a comma's pause scores up to 0.93.
FOREIGN_PATIENCE, FOREIGN_SURE_MARK = 1.5, 0.97
CRAMMED_WORDS, CRAMMED_S, OVERLAP_S = 3, 0.1, 0.1
# For a recogniser that neither times its words nor scores them.
UNTIMED_STEADY_S, UNTIMED_HELD_WORDS, UNTIMED_PAUSE_S = 0.5, 2, 0.2


@dataclass(frozen=True)
class Guess:
    word: Word
    steady_s: float = 0.0  # how much audio has come since it, or a word before it, last changed


def after_settled(settled: Sequence[Word], words: Sequence[Word]) -> Sequence[Word]:
    """A recogniser that cannot be told how the clip begins may have heard those words anew."""
    if [word.text for word in settled] == [word.text for word in words[: len(settled)]]:
        return words[len(settled) :]
    old = [word.text.strip().lower() for word in settled if not word.is_punctuation]
    places = [n for n, word in enumerate(words) if not word.is_punctuation]
    new = [words[n].text.strip().lower() for n in places[: len(old) + 3]]
    blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    count = len(old) + (blocks[-2].b - blocks[-2].a if len(blocks) > 1 else 0)
    if settled[-1].is_punctuation or count > len(places):
        return words[places[count] :] if count < len(places) else ()
    return words[places[count - 1] + 1 :] if count else words


def plausible(words: Sequence[Word], settled: Sequence[Word]) -> Sequence[Word]:
    """Those before any that were made up or said again, for which the audio has no room."""
    earliest_s = settled[-1].start_s - OVERLAP_S if settled else 0
    spoken = [n for n, word in enumerate(words) if not word.is_punctuation]
    for index, first in enumerate(spoken):
        run = [words[n] for n in spoken[index : index + CRAMMED_WORDS]]
        crammed = len(run) == CRAMMED_WORDS and run[-1].end_s - run[0].start_s < CRAMMED_S
        if crammed or run[0].end_s < earliest_s:
            return words[:first]
    return words


def carried_over(old: Sequence[Guess], words: Sequence[Word], new_audio_s: float) -> list[Guess]:
    guesses: list[Guess] = []
    for guess, word in zip(old, words, strict=False):
        if guess.word.text != word.text:
            break
        guesses.append(Guess(word, guess.steady_s + new_audio_s))
    return guesses + [Guess(word) for word in words[len(guesses) :]]


def settled_count(guesses: Sequence[Guess], heard_s: float, pause_s: float, language: str) -> int:
    """How many to commit. `pause_s` is the silence after them, if they are all that was said."""
    patience, sure_mark = (
        (1, SURE_MARK) if language == "en" else (FOREIGN_PATIENCE, FOREIGN_SURE_MARK)
    )
    count = 0
    last = max((n for n, guess in enumerate(guesses) if not guess.word.is_punctuation), default=-1)
    for index, guess in enumerate(guesses):
        word, after_s = guess.word, (heard_s - guess.word.end_s) / patience
        if word.is_punctuation:  # the end of a clip is easily taken for that of a sentence
            followed = index < last and (guess.steady_s > 0 or pause_s >= SHORT_PAUSE_S)
            ready = followed or (pause_s >= SHORT_PAUSE_S and word.probability >= sure_mark)
        elif pause_s >= (SHORT_PAUSE_S if word.probability >= SURE_WORD else PAUSE_S):
            ready = True
        else:
            wait_s = float(np.interp(word.probability, PROBABILITIES, WAITS_S))
            ready = guess.steady_s > 0 and index < last and after_s >= wait_s
        overdue = not word.is_punctuation and after_s >= LONGEST_WAIT_S
        if overdue or (ready and count == index):
            count = index + 1
    return count


def settled_count_untimed(guesses: Sequence[Guess], pause_s: float) -> int:
    if pause_s >= UNTIMED_PAUSE_S:
        return len(guesses)
    spoken = [n for n, guess in enumerate(guesses) if not guess.word.is_punctuation]
    held = spoken[-UNTIMED_HELD_WORDS] if len(spoken) >= UNTIMED_HELD_WORDS else 0
    return sum(guess.steady_s >= UNTIMED_STEADY_S for guess in guesses[:held])
