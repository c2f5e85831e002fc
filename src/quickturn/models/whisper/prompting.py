"""Keeps a prompt to spelling, by comparing the words heard with it and without it.

Whisper takes its prompt for what was said just before. So it skips speech that begins the same way,
and on noise it writes the prompt out.
"""

from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import TypeAlias

from quickturn.models.recogniser import TimedWord, text_of

Unit: TypeAlias = list[TimedWord]  # a word and its marks

ALIKE = 0.5  # the share of their letters that two wordings of the same speech have in common
LENGTH_FACTOR = 2  # a respelling is at most this many times as long or as short


def respelled(plain: Sequence[TimedWord], prompted: Sequence[TimedWord]) -> tuple[TimedWord, ...]:
    """Return the `plain` words at their own times, spelled and punctuated like the `prompted`."""
    if SequenceMatcher(None, _letters(plain), _letters(prompted), autojunk=False).ratio() < ALIKE:
        return tuple(plain)
    old = _units(plain)
    new = _units(prompted)
    old_keys = [_letters(unit) for unit in old]
    new_keys = [_letters(unit) for unit in new]
    words: list[TimedWord] = []
    changes = SequenceMatcher(None, old_keys, new_keys, autojunk=False).get_opcodes()
    for change, old_start, old_stop, new_start, new_stop in changes:
        heard = old[old_start:old_stop]
        spelled = new[new_start:new_stop]
        shorter, longer = sorted(
            [len("".join(old_keys[old_start:old_stop])), len("".join(new_keys[new_start:new_stop]))]
        )
        if change == "equal":
            for unit, spelling in zip(heard, spelled, strict=True):
                words += _in_place_of([unit], [spelling])
        elif change == "replace" and longer <= LENGTH_FACTOR * shorter:
            words += _in_place_of(heard, spelled)
        else:
            words += [word for unit in heard for word in unit]
    return tuple(words)


def _letters(words: Sequence[TimedWord]) -> str:
    return "".join(filter(str.isalnum, text_of(words).casefold()))


def _units(words: Sequence[TimedWord]) -> list[Unit]:
    units: list[Unit] = []
    for word in words:
        if not units or not word.is_punctuation:
            units.append([])
        units[-1].append(word)
    return units


def _in_place_of(old: Sequence[Unit], new: Sequence[Unit]) -> list[TimedWord]:
    """Share the time of some words evenly among those that replace them."""
    start_s = old[0][0].start_s
    each_s = (old[-1][0].end_s - start_s) / len(new)
    words = []
    for word, *marks in new:
        end_s = start_s + each_s
        words.append(replace(word, start_s=start_s, end_s=end_s))
        words += [replace(mark, start_s=end_s, end_s=end_s) for mark in marks]
        start_s = end_s
    return words
