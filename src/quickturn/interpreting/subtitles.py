"""Subtitles in SubRip and WebVTT: timed sentences and their translations, written as a file."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from quickturn.interpreting.cues import DEFAULT_STYLE, Cue, CueStyle, cues, speaker_label
from quickturn.interpreting.events import Event, Phrase
from quickturn.models.recogniser import TimedWord
from quickturn.models.translator import AlignmentLink
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.stt.captions import Caption
from quickturn.stt.transcriber import (
    TranscriptSegment,
    attach_punctuation,
    segment_of,
    split_into_sentences,
)

# In SubRip nothing can be escaped, so what a player would take for markup is broken up.
_SUBRIP_MARKUP = re.compile(r"(?<=<)(?=/?[A-Za-z])|(?<=\{)(?=\\)|(?<=--)(?=>)")
_WORD_JOINER = "\u2060"


@dataclass(frozen=True)
class Subtitles:
    """Timed sentences and their translations, to be written as a subtitle file."""

    sentences: Sequence[TranscriptSegment]
    translations: Sequence[str]  # empty for a sentence that stays as it is
    duration_s: float = 0.0
    style: CueStyle = DEFAULT_STYLE
    links: Sequence[Sequence[AlignmentLink]] = ()  # for each translation, if they are known

    def text(
        self,
        format: str = "srt",
        *,
        both: bool = False,
        line_length: int | None = None,
        reading_speed: float | None = None,
    ) -> str:
        """Write them as "srt" or "vtt". With `both`, the original stands above its translation."""
        if format not in ("srt", "vtt"):
            raise InputError(f"Subtitles are written as srt or vtt, not {format[:20]!r}.")
        write = to_srt if format == "srt" else to_vtt
        style = self.style.changed(line_length, reading_speed)
        return write(
            cues(self.sentences, self.translations, original=both, style=style, links=self.links)
        )

    def save(self, path: str | Path, **options: Any) -> None:
        """Write them to a file, whose suffix picks the format. `options` are those of `text`."""
        text = self.text(Path(path).suffix.lower().lstrip("."), **options)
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


def to_srt(cues: Sequence[Cue]) -> str:
    """Write cues as a SubRip file. A speaker's name opens each of their cues."""
    blocks = []
    for number, cue in enumerate(cues, 1):
        text = speaker_label(cue.speaker) + _SUBRIP_MARKUP.sub(_WORD_JOINER, cue.text)
        blocks.append(f"{number}\n{_time_range(cue, ',')}\n{text}\n\n")
    return "".join(blocks)


def to_vtt(cues: Sequence[Cue]) -> str:
    """Write cues as a WebVTT file. Speakers are its voices."""
    blocks = []
    for cue in cues:
        voice = f"<v {html.escape(cue.speaker)}>" if cue.speaker else ""
        blocks.append(f"{_time_range(cue, '.')}\n{voice}{html.escape(cue.text, quote=False)}\n\n")
    return "WEBVTT\n\n" + "".join(blocks)


def _time_range(cue: Cue, decimal_point: str) -> str:
    return f"{_timestamp(cue.start_s, decimal_point)} --> {_timestamp(cue.end_s, decimal_point)}"


def _timestamp(time_s: float, decimal_point: str) -> str:
    seconds, milliseconds = divmod(round(time_s * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_point}{milliseconds:03}"
