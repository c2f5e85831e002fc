"""Subtitles in SubRip and WebVTT: timed sentences, cut into cues that can be read as they show."""

import html
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from pathlib import Path

from quickturn.interpreting.events import Event, Phrase
from quickturn.models.recogniser import TimedWord, spread, text_of
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.stt.captions import Caption
from quickturn.stt.transcriber import (
    TranscriptSegment,
    attach_punctuation,
    segment_of,
    split_into_sentences,
)
from quickturn.text.lines import display_width
from quickturn.text.sentences import CLAUSE_MARKS, ends_with_mark

LINES_PER_CUE = 2
LINE_COLUMNS = 42  # a Chinese character takes two
SHORTEST_CUE_S = 1.0
LONGEST_CUE_S = 7.0
READING_COLUMNS_PER_S = 17
# In SubRip nothing can be escaped, so what a player would take for markup is broken up.
_SUBRIP_MARKUP = re.compile(r"(?<=<)(?=/?[A-Za-z])|(?<=\{)(?=\\)|(?<=--)(?=>)")
_WORD_JOINER = "\u2060"


@dataclass(frozen=True)
class Cue:
    """The lines that show on the screen together, and when."""

    start_s: float
    end_s: float
    lines: tuple[str, ...]

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


@dataclass(frozen=True)
class Subtitles:
    """Timed sentences and their translations, to be written as a subtitle file."""

    sentences: Sequence[TranscriptSegment]
    translations: Sequence[str]  # empty for a sentence that stays as it is
    duration_s: float = 0.0

    def text(self, format: str = "srt", *, both: bool = False) -> str:
        """Write them as "srt" or "vtt". With `both`, the original stands above its translation."""
        if format not in ("srt", "vtt"):
            raise InputError(f"Subtitles are written as srt or vtt, not {format[:20]!r}.")
        write = to_srt if format == "srt" else to_vtt
        return write(cues(self.sentences, self.translations, original=both))

    def save(self, path: str | Path, *, both: bool = False) -> None:
        """Write them to a file, whose suffix picks the format."""
        text = self.text(Path(path).suffix.lower().lstrip("."), both=both)
        with replacing(Path(path)) as file:
            file.write(text.encode())


class LiveTranscript:
    """Keeps what a live interpreter heard and translated, to be saved as subtitles."""

    def __init__(self) -> None:
        self._heard: list[tuple[str, TimedWord]] = []  # each word with its language
        self._sources: list[tuple[TimedWord, ...]] = []  # the words of each translated sentence
        self._translations: list[str] = []
        self._open_translation = ""

    def add(self, event: Event) -> None:
        if isinstance(event, Caption):
            self._heard += ((event.language, word) for word in event.committed)
        elif isinstance(event, Phrase):
            self._open_translation += event.text
            if event.sentence_ended:
                self._sources.append(event.source)
                self._translations.append(self._open_translation.strip())
                self._open_translation = ""

    def subtitles(self) -> Subtitles:
        """Pair each sentence with its translation. Speech that has none is kept too."""
        sentence_numbers = self._sentence_numbers()

        def language_and_sentence(heard: tuple[str, TimedWord]) -> tuple[str, int | None]:
            language, word = heard
            return language, sentence_numbers.get(id(word))

        sentences = []
        translations = []
        for (language, number), run in groupby(self._heard, language_and_sentence):
            words = attach_punctuation([word for _, word in run])
            if number is None:
                untranslated = split_into_sentences(words, language)
                sentences += untranslated
                translations += [""] * len(untranslated)
            else:
                sentences.append(segment_of(words, language))
                translations.append(self._translations[number])
        return Subtitles(sentences, translations)

    def _sentence_numbers(self) -> dict[int, int]:
        """Map the `id` of each translated word to the number of its sentence."""
        numbers = {id(word): number for number, words in enumerate(self._sources) for word in words}
        for (_, before), (_, word) in pairwise(self._heard):
            if word.is_punctuation and id(before) in numbers:  # it may come after the end
                numbers[id(word)] = numbers[id(before)]
        return numbers


def cues(
    segments: Sequence[TranscriptSegment],
    translations: Sequence[str] | None = None,
    *,
    original: bool = True,
) -> list[Cue]:
    """Cut sentences into cues of at most two lines.

    They are in one language, or with `original` the speech stands above its translation.
    """
    made: list[Cue] = []
    for segment, translation in zip(segments, translations or [""] * len(segments), strict=True):
        translation = " ".join(translation.split())
        tracks = []
        if original or not translation:
            tracks.append(segment.words or _spread_over(segment, segment.text))
        if translation:
            tracks.append(_spread_over(segment, translation))
        if all(tracks):
            made += _sentence_cues(tracks)
    next_starts_s = [cue.start_s for cue in made[1:]] + [math.inf]
    return [_extend(cue, limit_s) for cue, limit_s in zip(made, next_starts_s, strict=False)]


def to_srt(cues: Sequence[Cue]) -> str:
    """Write cues as a SubRip file."""
    return "".join(
        f"{number}\n{_time_range(cue, ',')}\n{_SUBRIP_MARKUP.sub(_WORD_JOINER, cue.text)}\n\n"
        for number, cue in enumerate(cues, 1)
    )


def to_vtt(cues: Sequence[Cue]) -> str:
    """Write cues as a WebVTT file."""
    blocks = (f"{_time_range(cue, '.')}\n{html.escape(cue.text, quote=False)}\n\n" for cue in cues)
    return "WEBVTT\n\n" + "".join(blocks)


def _spread_over(segment: TranscriptSegment, text: str) -> Sequence[TimedWord]:
    return attach_punctuation(spread(text, segment.start_s, segment.end_s))


def _sentence_cues(tracks: Sequence[Sequence[TimedWord]]) -> list[Cue]:
    """Make the fewest cues that hold a sentence, given its words in one language or two."""
    rows = LINES_PER_CUE // len(tracks)
    needed_by_time = math.ceil((tracks[0][-1].end_s - tracks[0][0].start_s) / LONGEST_CUE_S)
    needed_by_width = math.ceil(max(map(_width, tracks)) / (rows * LINE_COLUMNS))
    fewest = max(needed_by_time, needed_by_width, 1)
    most = min(map(len, tracks))
    for count in range(min(fewest, most), most + 1):
        divided = [_divide(track, count, rows * LINE_COLUMNS) for track in tracks]
        made = [_cue(parts, rows) for parts in zip(*divided, strict=True)]
        fits = all(display_width(line) <= LINE_COLUMNS for cue in made for line in cue.lines)
        # A word longer than a line never fits, so the search does not go far.
        if fits or count > fewest * 1.3 + 1:
            break
    return made


def _cue(parts: Sequence[Sequence[TimedWord]], rows: int) -> Cue:
    """Make a cue of some words of each language. The first language sets its times."""
    lines = []
    for words in parts:
        count = min(rows, len(words)) if _width(words) > LINE_COLUMNS else 1
        lines += [text_of(line).strip() for line in _divide(words, count, LINE_COLUMNS)]
    return Cue(parts[0][0].start_s, parts[0][-1].end_s, tuple(lines))


def _divide(words: Sequence[TimedWord], count: int, max_columns: int) -> list[Sequence[TimedWord]]:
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


def _width(words: Sequence[TimedWord]) -> int:
    return display_width(text_of(words).strip())


def _extend(cue: Cue, limit_s: float) -> Cue:
    """Keep a cue on the screen until it can have been read, or until the next one comes."""
    reading_s = display_width(cue.text) / READING_COLUMNS_PER_S
    reading_s = min(max(reading_s, SHORTEST_CUE_S), LONGEST_CUE_S)
    end_s = min(max(cue.end_s, cue.start_s + reading_s), limit_s)
    return replace(cue, end_s=max(end_s, cue.start_s + 0.001))


def _time_range(cue: Cue, decimal_point: str) -> str:
    return f"{_timestamp(cue.start_s, decimal_point)} --> {_timestamp(cue.end_s, decimal_point)}"


def _timestamp(time_s: float, decimal_point: str) -> str:
    seconds, milliseconds = divmod(round(time_s * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_point}{milliseconds:03}"
