"""Subtitles."""

import html
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from pathlib import Path

from quickturn.documents.formats.lines import columns
from quickturn.interpreting.events import Event, Phrase
from quickturn.models.recogniser import TimedWord, spread, text_of
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.stt.captions import Caption
from quickturn.stt.transcriber import TranscriptSegment, attach_punctuation, split_into_sentences

LINE_COLUMNS = 42  # a Chinese character takes two
LONGEST_S, SHORTEST_S = 7.0, 1.0
READING_COLUMNS_PER_S = 17
_CLAUSE_END = re.compile(r"[,;:.?!…—，、；：。？！]['\"”’»)）」』]*$")
# In SubRip nothing can be escaped, so what a player would take for markup is broken up.
_SUBRIP_MARKUP = re.compile(r"(?<=<)(?=/?[A-Za-z])|(?<=\{)(?=\\)|(?<=--)(?=>)")
_WORD_JOINER = "\u2060"


@dataclass(frozen=True)
class Cue:
    start_s: float
    end_s: float
    lines: tuple[str, ...]


def cues(
    segments: Sequence[TranscriptSegment],
    translations: Sequence[str] | None = None,
    *,
    original: bool = True,
) -> list[Cue]:
    """Two lines at most: of one language, or of the original above its translation."""
    made: list[Cue] = []
    for segment, translation in zip(segments, translations or [""] * len(segments), strict=True):
        spoken = segment.words or _words(segment.text, segment)
        tracks = [spoken] if original or not translation.strip() else []
        tracks += [_words(" ".join(translation.split()), segment)] if translation.strip() else []
        if all(tracks):
            made += _sentence_cues(tracks)
    limits_s = [cue.start_s for cue in made[1:]] + [math.inf]
    return [_lingering(cue, limit_s) for cue, limit_s in zip(made, limits_s, strict=False)]


def to_srt(cues: Sequence[Cue]) -> str:
    return "".join(
        f"{number}\n{_span(cue, ',')}\n{_SUBRIP_MARKUP.sub(_WORD_JOINER, _text(cue))}\n\n"
        for number, cue in enumerate(cues, 1)
    )


def to_vtt(cues: Sequence[Cue]) -> str:
    blocks = (f"{_span(cue, '.')}\n{html.escape(_text(cue), quote=False)}\n\n" for cue in cues)
    return "WEBVTT\n\n" + "".join(blocks)


def _words(text: str, segment: TranscriptSegment) -> Sequence[TimedWord]:
    return attach_punctuation(spread(text, segment.start_s, segment.end_s))


def _sentence_cues(tracks: Sequence[Sequence[TimedWord]]) -> list[Cue]:
    """The fewest cues that hold the sentence. The first track sets their times."""
    rows = 2 // len(tracks)
    least = max(
        math.ceil((tracks[0][-1].end_s - tracks[0][0].start_s) / LONGEST_S),
        *(math.ceil(_width(track) / (rows * LINE_COLUMNS)) for track in tracks),
        1,
    )
    most = min(map(len, tracks))
    for count in range(min(least, most), most + 1):
        parts = list(zip(*(_divided(t, count, rows * LINE_COLUMNS) for t in tracks), strict=True))
        made = [
            Cue(part[0][0].start_s, part[0][-1].end_s, sum((_lines(t, rows) for t in part), ()))
            for part in parts
        ]
        lines = [line for cue in made for line in cue.lines]
        # A word longer than a line never fits, so the search does not go far.
        if count > least * 1.3 + 1 or all(columns(line) <= LINE_COLUMNS for line in lines):
            break
    return made


def _lines(words: Sequence[TimedWord], rows: int) -> tuple[str, ...]:
    count = min(rows, len(words)) if _width(words) > LINE_COLUMNS else 1
    return tuple(text_of(line).strip() for line in _divided(words, count, LINE_COLUMNS))


def _divided(words: Sequence[TimedWord], count: int, room: int) -> list[Sequence[TimedWord]]:
    """Parts of about one width, cut after a clause or at a pause where one is near."""
    ends, cuts = [0, *accumulate(columns(word.text) for word in words)], [0]
    for left in range(count, 1, -1):
        start = cuts[-1]
        share = (ends[-1] - ends[start]) / left
        costs = {}
        for cut in range(start + 1, len(words) - left + 2):
            width, rest = ends[cut] - ends[start] - 1, ends[-1] - ends[cut] - 1
            pause_s = min(words[cut].start_s - words[cut - 1].end_s, 0.5)
            natural = 0.5 * bool(_CLAUSE_END.search(words[cut - 1].text)) + pause_s
            overflow = max(width - room, rest - room * (left - 1), 0)
            costs[cut] = overflow + abs(width - share) / max(share, 1) - natural
            if width > room:
                break
        cuts.append(min(costs, key=costs.__getitem__))
    return [words[start:end] for start, end in pairwise([*cuts, len(words)])]


def _width(words: Sequence[TimedWord]) -> int:
    return columns(text_of(words).strip())


def _lingering(cue: Cue, limit_s: float) -> Cue:
    """It stays until it can have been read, or until the next one comes."""
    reading_s = min(max(columns(_text(cue)) / READING_COLUMNS_PER_S, SHORTEST_S), LONGEST_S)
    end_s = min(max(cue.end_s, cue.start_s + reading_s), limit_s)
    return replace(cue, end_s=max(end_s, cue.start_s + 0.001))


def _text(cue: Cue) -> str:
    return "\n".join(cue.lines)


def _span(cue: Cue, point: str) -> str:
    def stamp(seconds: float) -> str:
        ms = round(seconds * 1000)
        return (
            f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"
        )

    return f"{stamp(cue.start_s)} --> {stamp(cue.end_s)}"


WRITERS = {"srt": to_srt, "vtt": to_vtt}


@dataclass(frozen=True)
class Subtitles:
    sentences: Sequence[TranscriptSegment]
    translations: Sequence[str]  # empty for a sentence that stays as it is
    duration_s: float = 0.0

    def text(self, format: str = "srt", *, both: bool = False) -> str:
        """With `both`, the original stands above its translation."""
        if format not in WRITERS:
            raise InputError(f"Subtitles are written as srt or vtt, not {format[:20]!r}.")
        return WRITERS[format](cues(self.sentences, self.translations, original=both))

    def save(self, path: str | Path, *, both: bool = False) -> None:
        """The suffix picks the format."""
        text = self.text(Path(path).suffix.lower().lstrip("."), both=both)
        with replacing(Path(path)) as file:
            file.write(text.encode())


class LiveTranscript:
    def __init__(self) -> None:
        self._heard: list[tuple[str, TimedWord]] = []
        self._translated: list[tuple[tuple[TimedWord, ...], str]] = []
        self._translation = ""

    def add(self, event: Event) -> None:
        if isinstance(event, Caption):
            self._heard += ((event.language, word) for word in event.committed)
        elif isinstance(event, Phrase):
            self._translation += event.text
            if event.sentence_ended:
                self._translated.append((event.source, self._translation.strip()))
                self._translation = ""

    def subtitles(self) -> Subtitles:
        sentence_of = {id(w): n for n, (words, _) in enumerate(self._translated) for w in words}
        rows: list[tuple[TranscriptSegment, str]] = []
        for (_, before), (_, word) in pairwise(self._heard):
            if word.is_punctuation and id(before) in sentence_of:  # it may come after the end
                sentence_of[id(word)] = sentence_of[id(before)]
        runs = groupby(self._heard, lambda heard: (heard[0], sentence_of.get(id(heard[1]))))
        for (language, index), run in runs:
            words = tuple(attach_punctuation([word for _, word in run]))
            if index is None:
                rows += ((segment, "") for segment in split_into_sentences(words, language))
            else:
                text = text_of(words).strip()
                segment = TranscriptSegment(
                    words[0].start_s, words[-1].end_s, text, language, words
                )
                rows.append((segment, self._translated[index][1]))
        return Subtitles([segment for segment, _ in rows], [text for _, text in rows])
