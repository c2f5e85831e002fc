"""The recogniser interface."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from quickturn.audio.samples import Samples
from quickturn.models.onnx.session import Tensor
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Steps
from quickturn.text.languages import HAN_RANGE, spoken_code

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


@dataclass(frozen=True)
class Hypothesis:
    text: str
    language: str
    tokens: tuple[int, ...] = ()
    words: tuple[TimedWord, ...] = ()  # timed from the clip's start; none if they were not timed
    language_probability: float = 1.0
    log_probability: float = 0.0  # the mean over its tokens
    state: object = field(default=None, compare=False, repr=False)  # see `Hints.growing`
    doubtful: bool = False  # it looped or is unlikely
    summary: Tensor | None = field(default=None, compare=False, repr=False)  # of the clip's end


@dataclass(frozen=True)
class Hints:
    """What is known about a clip. A recogniser may ignore all of it but `languages`."""

    languages: Sequence[str] = ()  # it is in one of these or, if there are none, in any
    prompt: str = ""  # words to expect
    likely_language: str = ""  # that of the speech before it
    settled: Sequence[TimedWord] = ()  # the words that it is known to begin with
    draft: Hypothesis | None = None  # a guess, which changes only how soon the result comes
    final: bool = True  # a doubtful result is worth a second attempt
    voiced: bool = False  # the detector is sure that it is speech, so its words are kept
    timed: bool = False  # its words are wanted, with their times
    growing: bool = False  # it will be heard again, longer, with this result's state in the draft
    summarised: bool = False  # a vector of the model's state is wanted, for the end-of-turn model
    to_english: bool = False  # only for a recogniser that `translates`


NO_HINTS = Hints()


class Recogniser(Protocol):
    languages: tuple[str, ...]
    translates: bool = False
    fingerprint: str = ""  # tells its weights from others', if it gives summaries

    def recognise(self, samples: Samples, hints: Hints = NO_HINTS) -> Steps[Hypothesis]:
        """Up to 30 s of speech."""

    def recognise_all(self, clips: Sequence[Samples], hints: Hints) -> Steps[list[Hypothesis]]:
        """Several clips, which some recognisers get through sooner together."""
        heard = []
        for clip in clips:
            heard.append((yield from self.recognise(clip, hints)))
        return heard

    def on_one_thread(self) -> "Recogniser | None":
        """A copy that several threads may use at once, if there can be one. It may load here."""
        return None


def language_code(tag: str, recogniser: Recogniser) -> str:
    code = spoken_code(tag)
    if code not in recogniser.languages:
        known = ", ".join(sorted(recogniser.languages))
        raise InputError(f"The recogniser does not know the language {tag[:20]!r}. It has {known}.")
    return code
