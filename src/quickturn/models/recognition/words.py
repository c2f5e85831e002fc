"""Recognised words and when they were spoken."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from quickturn.text.languages import HAN_RANGE

# Han and kana, where each character stands alone, and Thai, Lao, Tibetan, Myanmar and Khmer.
_UNSPACED = f"\u3040-\u30ff{HAN_RANGE}\u0e00-\u109f\u1780-\u17ff"
_STARTS_WORD = re.compile(rf"[\s{_UNSPACED}]")
_PIECES = re.compile(rf"\s*(?:[{_UNSPACED}]|[^\W{_UNSPACED}]+|\S)")


@dataclass(frozen=True)
class TimedWord:
    """Texts join with nothing between them. The punctuation after a word may stand alone."""

    text: str  # with the space before it, if there is one
    start_s: float
    end_s: float
    probability: float = 1.0
    tokens: tuple[int, ...] = ()

    @property
    def is_punctuation(self) -> bool:
        return not any(character.isalnum() for character in self.text)

    def shifted(self, seconds: float) -> "TimedWord":
        return replace(self, start_s=self.start_s + seconds, end_s=self.end_s + seconds)


def text_of(words: Iterable[TimedWord]) -> str:
    return "".join(word.text for word in words)


def joined(pieces: Sequence[TimedWord]) -> TimedWord:
    """It is as doubtful as its most doubtful piece."""
    return TimedWord(
        text_of(pieces),
        pieces[0].start_s,
        pieces[-1].end_s,
        min(piece.probability for piece in pieces),
        tuple(token for piece in pieces for token in piece.tokens),
    )


def words_of(pieces: Iterable[TimedWord]) -> tuple[TimedWord, ...]:
    """A model's tokens as words, and as the punctuation that follows each."""
    runs: list[list[TimedWord]] = []
    for piece in pieces:
        if not runs or _begins_word(piece.text, after=runs[-1][-1].text):
            runs.append([])
        runs[-1].append(piece)
    words = []
    for run in runs:
        length = max((n for n, piece in enumerate(run, 1) if _is_spoken(piece.text)), default=0)
        if length:
            words.append(joined(run[:length]))
        if marks := run[length:]:
            words.append(replace(joined(marks), end_s=marks[0].start_s))
    return tuple(words)


def spread(text: str, start_s: float, end_s: float) -> tuple[TimedWord, ...]:
    """Words at an even pace, for a recogniser that does not time them."""
    text = f" {text}" if text and not _STARTS_WORD.match(text) else text
    pace_s = (end_s - start_s) / max(len(text), 1)
    return words_of(
        TimedWord(piece[0], start_s + piece.start() * pace_s, start_s + piece.end() * pace_s)
        for piece in _PIECES.finditer(text)
    )


def _is_spoken(text: str) -> bool:
    return any(unicodedata.category(character)[0] in "LMN" for character in text)


def _begins_word(text: str, after: str) -> bool:
    if text and unicodedata.category(text[0])[0] == "M":  # a vowel sign or a tone mark
        return False
    after_unspaced = _STARTS_WORD.match(after[-1:].strip()) or after[-1:] in set("，。、？！；：")
    return bool(_STARTS_WORD.match(text) or (after_unspaced and _is_spoken(text)))
