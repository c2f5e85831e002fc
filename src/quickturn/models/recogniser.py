"""The speech recogniser interface, and the timed words that a recogniser returns."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import chain
from typing import Protocol

import regex

from quickturn.audio.samples import Samples
from quickturn.models.onnx.session import Tensor
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Priority, Scheduler, Steps
from quickturn.text.languages import spoken_code
from quickturn.text.scripts import UNSPACED_SCRIPTS

# In a script without spaces, each character counts as a word.
_STARTS_WORD = regex.compile(rf"[\s{UNSPACED_SCRIPTS}]")
_PIECES = regex.compile(rf"\s*(?:[{UNSPACED_SCRIPTS}]|[^\W{UNSPACED_SCRIPTS}]+|\S)")
_WIDE_MARKS = frozenset("，。、？！；：")


@dataclass(frozen=True)
class TimedWord:
    """A recognised word, or the punctuation after one, and when it was spoken."""

    text: str  # with the space before it, if there is one
    start_s: float
    end_s: float
    probability: float = 1.0
    tokens: tuple[int, ...] = ()

    @property
    def is_punctuation(self) -> bool:
        """Whether it has no letter or digit."""
        return not any(character.isalnum() for character in self.text)

    def shifted(self, seconds: float) -> "TimedWord":
        """Return the same word, this many seconds later."""
        return replace(self, start_s=self.start_s + seconds, end_s=self.end_s + seconds)


def text_of(words: Iterable[TimedWord]) -> str:
    """Join words into text. Each already has the space before it."""
    return "".join(word.text for word in words)


def joined(pieces: Sequence[TimedWord]) -> TimedWord:
    """Join pieces into one word, with the probability of the least likely piece."""
    return TimedWord(
        text_of(pieces),
        pieces[0].start_s,
        pieces[-1].end_s,
        min(piece.probability for piece in pieces),
        tuple(token for piece in pieces for token in piece.tokens),
    )


def words_of(pieces: Iterable[TimedWord]) -> tuple[TimedWord, ...]:
    """Group a model's tokens into words. The punctuation after a word becomes an item too."""
    runs: list[list[TimedWord]] = []
    for piece in pieces:
        if not runs or _begins_word(piece.text, after=runs[-1][-1].text):
            runs.append([])
        runs[-1].append(piece)
    words = []
    for run in runs:
        spoken = len(run)
        while spoken and not _is_spoken(run[spoken - 1].text):
            spoken -= 1
        if spoken:
            words.append(joined(run[:spoken]))
        if marks := run[spoken:]:
            words.append(replace(joined(marks), end_s=marks[0].start_s))
    return tuple(words)


def spread(text: str, start_s: float, end_s: float) -> tuple[TimedWord, ...]:
    """Split text into words at an even pace, for a recogniser that does not time them."""
    text = f" {text}" if text and not _STARTS_WORD.match(text) else text
    pace_s = (end_s - start_s) / max(len(text), 1)
    return words_of(
        TimedWord(piece[0], start_s + piece.start() * pace_s, start_s + piece.end() * pace_s)
        for piece in _PIECES.finditer(text)
    )


def letters_of(words: Iterable[TimedWord]) -> str:
    """Return the words' letters and digits without case, for comparing two wordings."""
    return "".join(filter(str.isalnum, text_of(words).casefold()))


def paired(
    old: Sequence[TimedWord], new: Sequence[TimedWord]
) -> Iterator[tuple[list[TimedWord], list[TimedWord]]]:
    """Line up two transcripts of a clip: each word that they share, and each run that differs.

    A word comes with its marks. One side is empty where only the other has words.
    """
    olds = _with_marks(old)
    news = _with_marks(new)
    old_letters = [letters_of(unit) for unit in olds]
    new_letters = [letters_of(unit) for unit in news]
    matcher = SequenceMatcher(None, old_letters, new_letters, autojunk=False)
    for change, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        before = olds[old_start:old_stop]
        after = news[new_start:new_stop]
        if change == "equal":
            yield from zip(before, after, strict=True)
        else:
            yield list(chain.from_iterable(before)), list(chain.from_iterable(after))


def in_time_of(old: Sequence[TimedWord], new: Sequence[TimedWord]) -> list[TimedWord]:
    """Share the time of some words evenly among those that replace them."""
    units = _with_marks(new)
    start_s = old[0].start_s
    each_s = (_with_marks(old)[-1][0].end_s - start_s) / len(units)
    words = []
    for word, *marks in units:
        end_s = round(start_s + each_s, 3)
        words.append(replace(word, start_s=start_s, end_s=end_s))
        words += [replace(mark, start_s=end_s, end_s=end_s) for mark in marks]
        start_s = end_s
    return words


def _with_marks(words: Sequence[TimedWord]) -> list[list[TimedWord]]:
    units: list[list[TimedWord]] = []
    for word in words:
        if not units or not word.is_punctuation:
            units.append([])
        units[-1].append(word)
    return units


def _is_spoken(text: str) -> bool:
    return any(unicodedata.category(character)[0] in "LMN" for character in text)


def _begins_word(text: str, after: str) -> bool:
    if text and unicodedata.category(text[0])[0] == "M":  # a vowel sign or a tone mark
        return False
    if _STARTS_WORD.match(text):
        return True
    previous = after[-1:].strip()
    follows_unspaced = previous in _WIDE_MARKS or bool(_STARTS_WORD.match(previous))
    return follows_unspaced and _is_spoken(text)


@dataclass(frozen=True)
class Hypothesis:
    """What a recogniser heard in a clip."""

    text: str
    language: str
    tokens: tuple[int, ...] = ()
    words: tuple[TimedWord, ...] = ()  # timed from the clip's start; none if they were not timed
    language_probability: float = 1.0
    log_probability: float = 0.0  # the mean over its tokens
    state: object = field(default=None, compare=False, repr=False)  # see `Hints`
    doubtful: bool = False  # it looped or is unlikely
    looped: bool = False  # it was stopped in a loop, so it lacks the rest of the clip
    summary: Tensor | None = field(default=None, compare=False, repr=False)  # see `Hints`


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
    paused: bool = False  # a live speaker has stopped, so its words may be the last
    timed: bool = False  # its words are wanted, with their times
    growing: bool = False  # it will be heard again, longer, with this result's state in the draft
    summarised: bool = False  # a vector of the model's state is wanted, for the end-of-turn model
    examined: bool = False  # its result's state is wanted, for `language_probabilities`
    spelling_only: bool = False  # the prompt may not add words or remove any
    to_english: bool = False  # only for a recogniser that `translates`
    urgent: bool = False  # a caller is waiting, so a server that is silent is soon asked again


NO_HINTS = Hints()


class Recogniser(Protocol):
    """A speech-to-text model. Its scheduler jobs yield between short steps."""

    languages: tuple[str, ...]
    translates: bool = False
    fingerprint: str = ""  # tells its weights from others', if it gives summaries
    is_external: bool = False  # it runs outside the scheduler, and each request may cost money

    async def hear(
        self, samples: Samples, hints: Hints, scheduler: Scheduler, urgency: Priority
    ) -> Hypothesis:
        """Recognise a clip, when its turn comes."""
        return await scheduler.run(self.recognise(samples, hints), urgency)

    async def hear_all(
        self, clips: Sequence[Samples], hints: Hints, scheduler: Scheduler, urgency: Priority
    ) -> list[Hypothesis]:
        """Recognise several clips, when their turn comes."""
        return await scheduler.run(self.recognise_all(clips, hints), urgency)

    def recognise(self, samples: Samples, hints: Hints = NO_HINTS) -> Steps[Hypothesis]:
        """Recognise up to 30 s of speech."""

    def recognise_all(self, clips: Sequence[Samples], hints: Hints) -> Steps[list[Hypothesis]]:
        """Recognise several clips, which some recognisers do faster as a batch."""
        heard = []
        for clip in clips:
            heard.append((yield from self.recognise(clip, hints)))
        return heard

    def language_probabilities(
        self, heard: Hypothesis, spans_s: Sequence[tuple[float, float]], hints: Hints
    ) -> Steps[list[float]]:
        """Return how likely each span of an `examined` clip is to be in the clip's language."""
        yield
        return [1.0] * len(spans_s)

    def on_one_thread(self) -> "Recogniser | None":
        """Return a single-threaded copy that several threads may use at once, if there can be one.

        The first call may block while the copy loads.
        """
        return None


def language_code(tag: str, recogniser: Recogniser) -> str:
    """Return the recogniser's code for a language tag, or raise `InputError` if it lacks it."""
    code = spoken_code(tag)
    if code not in recogniser.languages:
        known = ", ".join(sorted(recogniser.languages))
        raise InputError(f"The recogniser does not know the language {tag[:20]!r}. It has {known}.")
    return code
