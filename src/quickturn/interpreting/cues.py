"""Cuts timed sentences into cues that can be read as they show, in one language or two in step."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import nsmallest
from itertools import accumulate, pairwise
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import TypeAdapter, ValidationError

from quickturn.models.recogniser import TimedWord, spread, text_of
from quickturn.models.translator import AlignmentLink
from quickturn.runtime.errors import InputError, describe_invalid
from quickturn.runtime.settings import LineLength, ReadingSpeed, Settings
from quickturn.stt.transcriber import TranscriptSegment, attach_punctuation
from quickturn.text.lines import display_width
from quickturn.text.sentences import CLAUSE_MARKS, ends_with_mark, folded_words

_Words: TypeAlias = Sequence[TimedWord]

LINES_PER_CUE = 2
SHORTEST_CUE_S = 1.0
LONGEST_CUE_S = 7.0
MAX_SHIFT_S = 0.5  # from its speech, by which a translated cue may move to get time for reading
_SHIFT_PASSES = 8
_STEM_LETTERS = 4  # words of two languages that start with the same ones are taken for one word
_BEAM = 6
# What cutting two languages costs, beside the unevenness of the parts and the bonus of a break:
_PARTED_COST = 0.5  # for each word that is parted from its translation
_PARTED_ALIKE_COST = 1.5  # the same for a name or a number, which any reader can match
_DRIFT_COST = 1.0  # for each line's length by which one language is further on than the other
_HURRY_COST = 2.0  # for a cue that must be read at twice the speed, or shows for no time
_EXTRA_CUE_COST = 0.5
_OVERFLOW_COST = 100.0  # for each column


@dataclass(frozen=True)
class CueStyle:
    """How much text a cue may show. A Chinese character takes two columns."""

    line_length: LineLength = 42
    reading_speed: ReadingSpeed = 17  # in columns a second, of each language

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Return the style that the settings give."""
        return cls(settings.subtitle_line_length, settings.subtitle_reading_speed)

    def changed(self, line_length: int | None, reading_speed: float | None) -> "CueStyle":
        """Return it with those values that are given, once they have been checked."""
        values = {
            "line_length": self.line_length if line_length is None else line_length,
            "reading_speed": self.reading_speed if reading_speed is None else reading_speed,
        }
        try:
            return TypeAdapter(CueStyle).validate_python(values)
        except ValidationError as error:
            invalid = describe_invalid(error)
            raise InputError(f"Bad {invalid.path[0]}: {invalid.cause}.") from None


DEFAULT_STYLE = CueStyle()


@dataclass(frozen=True)
class Cue:
    """The lines that show on the screen together, and when."""

    start_s: float
    end_s: float
    lines: tuple[str, ...]
    speaker: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


@dataclass
class _Draft:
    """A cue whose times are still those of its speech."""

    cue: Cue
    columns: int  # to read, in the language that has more
    is_translated: bool

    def reading_s(self, reading_speed: float) -> float:
        """Return how long it needs to show."""
        return min(max(self.columns / reading_speed, SHORTEST_CUE_S), LONGEST_CUE_S)


def speaker_label(speaker: str | None) -> str:
    """Return what stands before a speaker's words, where a format has no other place for it."""
    return f"{speaker}: " if speaker else ""


def cues(
    segments: Sequence[TranscriptSegment],
    translations: Sequence[str] | None = None,
    *,
    original: bool = True,
    style: CueStyle = DEFAULT_STYLE,
    links: Sequence[Sequence[AlignmentLink]] = (),
) -> list[Cue]:
    """Cut sentences into cues of at most two lines, which overlap only where speakers do.

    They are in one language, or with `original` the speech stands above its translation.
    """
    drafts: list[_Draft] = []
    for number, segment in enumerate(segments):
        translation = " ".join(translations[number].split()) if translations else ""
        linked = links[number] if links else ()
        drafts += _sentence_drafts(segment, translation, linked, original, style)
    if any(segment.speaker for segment in segments):
        drafts.sort(key=lambda draft: draft.cue.start_s)
    return _timed(drafts, style.reading_speed)


def _sentence_drafts(
    segment: TranscriptSegment,
    translation: str,
    links: Sequence[AlignmentLink],
    original: bool,
    style: CueStyle,
) -> Iterator[_Draft]:
    """Make the cues of one sentence."""
    spoken = segment.words or _spread_over(segment, segment.text)
    translated = _spread_over(segment, translation)
    columns = style.line_length - display_width(speaker_label(segment.speaker))
    if translated and spoken and original:
        cutter = _BilingualCutter(spoken, translated, links, columns, style.reading_speed)
        for above, below in cutter.cut():
            lines = text_of(above).strip(), text_of(below).strip()
            cue = Cue(above[0].start_s, above[-1].end_s, lines, segment.speaker)
            yield _Draft(cue, max(map(display_width, lines)), is_translated=True)
    elif words := translated or spoken:
        for cue in _one_language(words, columns):
            spoken_cue = replace(cue, speaker=segment.speaker)
            yield _Draft(spoken_cue, display_width(cue.text), bool(translated))


def _spread_over(segment: TranscriptSegment, text: str) -> _Words:
    return attach_punctuation(spread(text, segment.start_s, segment.end_s))


def _fewest_cues(words: _Words, columns: int) -> int:
    needed_by_time = math.ceil((words[-1].end_s - words[0].start_s) / LONGEST_CUE_S)
    return max(needed_by_time, math.ceil(_width(words) / columns), 1)


def _counts_to_try(fewest: int, most: int) -> range:
    """List the numbers of cues to try. A word longer than a line never fits, so there are few."""
    return range(min(fewest, most), min(int(fewest * 1.3) + 2, most) + 1)


# One language


def _one_language(words: _Words, columns: int) -> list[Cue]:
    """Make the fewest cues that hold a sentence."""
    cue_columns = LINES_PER_CUE * columns
    for count in _counts_to_try(_fewest_cues(words, cue_columns), len(words)):
        made = [_cue(part, columns) for part in _divide(words, count, cue_columns)]
        if all(display_width(line) <= columns for cue in made for line in cue.lines):
            break
    return made


def _cue(words: _Words, columns: int) -> Cue:
    count = min(LINES_PER_CUE, len(words)) if _width(words) > columns else 1
    lines = tuple(text_of(line).strip() for line in _divide(words, count, columns))
    return Cue(words[0].start_s, words[-1].end_s, lines)


def _divide(words: _Words, count: int, max_columns: int) -> list[_Words]:
    """Cut words into parts of about one width, after a clause or at a pause where one is near."""
    edges = [0, *accumulate(display_width(word.text) for word in words)]
    cuts = [0]
    for parts_left in range(count, 1, -1):
        start = cuts[-1]
        even_width = (edges[-1] - edges[start]) / parts_left
        costs = {}
        for cut in range(start + 1, len(words) - parts_left + 2):
            width = edges[cut] - edges[start] - 1
            rest = edges[-1] - edges[cut] - 1
            overflow = max(width - max_columns, rest - max_columns * (parts_left - 1), 0)
            unevenness = abs(width - even_width) / max(even_width, 1)
            costs[cut] = overflow + unevenness - _break_bonus(words[cut - 1], words[cut])
            if width > max_columns:
                break
        cuts.append(min(costs, key=costs.__getitem__))
    return [words[start:end] for start, end in pairwise([*cuts, len(words)])]


def _break_bonus(before: TimedWord, after: TimedWord) -> float:
    """Score a break between two words: up to a half for a pause, and a half for a clause's end."""
    bonus = min(after.start_s - before.end_s, 0.5)
    if ends_with_mark(before.text, CLAUSE_MARKS + "—"):
        bonus += 0.5
    return bonus


def _width(words: _Words) -> int:
    return display_width(text_of(words).strip())


# Two languages


class _Cuts(NamedTuple):
    """A way to cut the start of a sentence, as a chain from its last cut to its first."""

    cost: float
    spoken: int  # the number of words before the cut
    translated: int
    earlier: "_Cuts | None" = None


class _Line:
    """One language's words of a sentence, and the widths of the lines that they can make."""

    def __init__(self, words: _Words, columns: int) -> None:
        self.words = words
        self._columns = columns
        self._edges = [0, *accumulate(display_width(word.text) for word in words)]
        self._bonuses = [0.0, *(_break_bonus(*pair) for pair in pairwise(words)), 0.0]

    def width(self, start: int, end: int) -> int:
        return self._edges[end] - self._edges[start] - self.words[start].text.startswith(" ")

    def share(self, end: int) -> float:
        """Return how much of the sentence lies before a word, from 0 to 1."""
        return self._edges[end] / max(self._edges[-1], 1)

    def ends(self, start: int, lines_left: int) -> list[tuple[float, int]]:
        """List the best places to end a line, each after its cost."""
        count = len(self.words)
        even_width = max((self._edges[-1] - self._edges[start]) / lines_left, 1)
        costs = []
        for end in range(count if lines_left == 1 else start + 1, count - lines_left + 2):
            width = self.width(start, end)
            rest = self._edges[-1] - self._edges[end] - (self._columns + 1) * (lines_left - 1)
            overflow = max(width - self._columns, 0) + max(rest, 0)
            unevenness = (width / even_width - 1) ** 2
            costs.append((_OVERFLOW_COST * overflow + unevenness - self._bonuses[end], end))
            if width > self._columns:
                break
        return nsmallest(_BEAM, costs)


class _BilingualCutter:
    """Cuts a sentence and its translation into pairs of lines that say the same.

    It looks for cuts that part few words from their translations, by a beam search.
    """

    def __init__(
        self,
        spoken: _Words,
        translated: _Words,
        links: Sequence[AlignmentLink],
        columns: int,
        reading_speed: float,
    ) -> None:
        self._spoken = _Line(spoken, columns)
        self._translated = _Line(translated, columns)
        self._columns = columns
        self._reading_speed = reading_speed
        self._lines = max(_width(spoken), _width(translated)) / columns
        costs = np.zeros((len(spoken) + 1, len(translated) + 1), np.float32)
        for source, target in _linked_words(spoken, translated, links):
            costs[source + 1, target + 1] = _PARTED_COST
        for source, target in _alike_words(spoken, translated):
            costs[source + 1, target + 1] = _PARTED_ALIKE_COST
        before = costs.cumsum(axis=0).cumsum(axis=1)  # the pairs wholly before each two cuts
        self._parting_costs = before[:, -1:] + before[-1:] - 2 * before

    def cut(self) -> list[tuple[_Words, _Words]]:
        """Return the words of each cue, in both languages."""
        spoken = self._spoken.words
        translated = self._translated.words
        fewest = max(_fewest_cues(words, self._columns) for words in (spoken, translated))
        if fewest == 1:
            return [(spoken, translated)]
        found: list[_Cuts] = []
        for count in _counts_to_try(fewest, min(len(spoken), len(translated))):
            found.append(self._search(count))
            # Once the lines fit, one more cue may yet keep them better in step.
            if any(cuts.cost < _OVERFLOW_COST / 2 for cuts in found[:-1]):
                break
        cuts = min(found, key=lambda cuts: cuts.cost)
        parts = []
        while earlier := cuts.earlier:
            above = spoken[earlier.spoken : cuts.spoken]
            parts.append((above, translated[earlier.translated : cuts.translated]))
            cuts = earlier
        return parts[::-1]

    def _search(self, count: int) -> _Cuts:
        beam = [_Cuts(0, 0, 0)]
        for lines_left in range(count, 0, -1):
            best: dict[tuple[int, int], _Cuts] = {}
            for earlier in beam:
                for cuts in self._next_cuts(earlier, lines_left):
                    known = best.get((cuts.spoken, cuts.translated))
                    if not known or cuts.cost < known.cost:
                        best[cuts.spoken, cuts.translated] = cuts
            beam = nsmallest(_BEAM, best.values(), key=lambda cuts: cuts.cost)
        return beam[0]

    def _next_cuts(self, earlier: _Cuts, lines_left: int) -> Iterator[_Cuts]:
        words = self._spoken.words
        translated_ends = self._translated.ends(earlier.translated, lines_left)
        for spoken_cost, spoken in self._spoken.ends(earlier.spoken, lines_left):
            end_s = words[spoken].start_s if spoken < len(words) else words[-1].end_s
            length_s = end_s - words[earlier.spoken].start_s
            brevity = max(1 - length_s / SHORTEST_CUE_S, 0)
            readable = (max(length_s, 0) + MAX_SHIFT_S) * self._reading_speed
            for translated_cost, translated in translated_ends:
                hurry = max(self._translated.width(earlier.translated, translated) / readable, 1)
                drift = abs(self._spoken.share(spoken) - self._translated.share(translated))
                cost = earlier.cost + spoken_cost + translated_cost + _EXTRA_CUE_COST
                cost += float(self._parting_costs[spoken, translated])
                cost += _DRIFT_COST * drift * self._lines + _HURRY_COST * (hurry - 1 + brevity)
                yield _Cuts(cost, spoken, translated, earlier)


def _linked_words(
    spoken: _Words, translated: _Words, links: Sequence[AlignmentLink]
) -> list[tuple[int, int]]:
    """Turn a model's links between characters into pairs of the words' numbers."""
    spoken_ends = _character_ends(spoken)
    translated_ends = _character_ends(translated)
    pairs = []
    for link in links:
        source = bisect_right(spoken_ends, link.source.start)
        target = bisect_right(translated_ends, link.target.start)
        if source < len(spoken) and target < len(translated):
            pairs.append((source, target))
    return pairs


def _character_ends(words: _Words) -> list[int]:
    """List where each word ends in the text that they make."""
    first = len(words[0].text.lstrip())
    return list(accumulate((len(word.text) for word in words[1:]), initial=first))


def _alike_words(spoken: _Words, translated: _Words) -> list[tuple[int, int]]:
    """Pair the numbers, names and cognates that occur equally often in both languages."""
    places = defaultdict[str, tuple[list[int], list[int]]](lambda: ([], []))
    for side, words in enumerate((spoken, translated)):
        for number, word in enumerate(words):
            stem = "".join(folded_words(word.text))[:_STEM_LETTERS]
            if len(stem) == _STEM_LETTERS or stem.isdecimal():
                places[stem][side].append(number)
    even = (sides for sides in places.values() if len(sides[0]) == len(sides[1]))
    return [pair for sides in even for pair in zip(*sides, strict=True)]


# Times


def _timed(drafts: Sequence[_Draft], reading_speed: float) -> list[Cue]:
    """Keep each cue on the screen until it can have been read, or until the next one comes."""
    following = _following(drafts)
    starts_s = _starts(drafts, following, reading_speed)
    made = []
    for draft, start_s, after in zip(drafts, starts_s, following, strict=True):
        end_s = max(draft.cue.end_s, start_s + draft.reading_s(reading_speed))
        if after is not None:
            end_s = min(end_s, starts_s[after])
        made.append(replace(draft.cue, start_s=start_s, end_s=max(end_s, start_s + 0.001)))
    if any(cue.speaker for cue in made):
        made.sort(key=lambda cue: cue.start_s)
    return made


def _following(drafts: Sequence[_Draft]) -> list[int | None]:
    """Find the cue that replaces each one. A speaker who cuts in does not, and shows beside it."""
    following: list[int | None] = [None] * len(drafts)
    latest: dict[str | None, int] = {}  # by speaker
    for number, draft in enumerate(drafts):
        for speaker, earlier in list(latest.items()):
            cue = drafts[earlier].cue
            is_over = draft.cue.start_s >= max(cue.end_s, cue.start_s + SHORTEST_CUE_S)
            if speaker == draft.cue.speaker or is_over:
                following[latest.pop(speaker)] = number
        latest[draft.cue.speaker] = number
    return following


def _starts(
    drafts: Sequence[_Draft], following: Sequence[int | None], reading_speed: float
) -> list[float]:
    """Move the starts of translated cues, so that one with time to spare gives to one without."""
    starts_s = [draft.cue.start_s for draft in drafts]
    preceding = {after: number for number, after in enumerate(following)}
    movable = [number for number, draft in enumerate(drafts) if draft.is_translated]
    for number in movable * _SHIFT_PASSES:
        draft = drafts[number]
        needed_s = draft.reading_s(reading_speed)
        after = following[number]
        end_s = math.inf if after is None else starts_s[after]
        start_s = min(draft.cue.start_s, end_s - needed_s)
        if (before := preceding.get(number)) is not None:
            earlier_s = drafts[before].reading_s(reading_speed)
            # With too little time for both, they share it in proportion.
            share = min((end_s - starts_s[before]) / (earlier_s + needed_s), 1)
            start_s = max(start_s, starts_s[before] + share * earlier_s)
        earliest_s = max(draft.cue.start_s - MAX_SHIFT_S, 0)
        starts_s[number] = min(max(start_s, earliest_s), draft.cue.start_s + MAX_SHIFT_S)
    return starts_s
