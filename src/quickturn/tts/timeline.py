"""Maps a time in a reply's audio to the words that have been said, and to the mouth's shapes."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import regex

from quickturn.models.onnx.session import Tensor
from quickturn.models.voice import Phonemes, SpeechPlan, Voice
from quickturn.text.scripts import HAN_KANA
from quickturn.tts.normalise import normalise
from quickturn.tts.visemes import SILENCE, Viseme, merged, visemes

_WORD = regex.compile(rf"[{HAN_KANA}][^\w\s]*|[^\s{HAN_KANA}]+")  # with the marks after it


@dataclass(frozen=True)
class _SpokenSentence:
    text: str
    voice: Voice
    phonemes: Phonemes
    phoneme_starts_s: Tensor  # from the sentence's start, and then the end of the last one
    start_s: float
    duration_s: float

    @property
    def end_s(self) -> float:
        return self.start_s + self.duration_s

    @cached_property
    def shapes(self) -> list[Viseme]:
        starts_ms = (self.phoneme_starts_s * 1000).tolist()
        return visemes(self.phonemes, starts_ms, self.duration_s * 1000)

    def said(self, played_s: float) -> str:
        """Return the text up to the last word that is half spoken, this far into the sentence."""
        # espeak joins and rewrites words, so each written word gets its share of the phonemes.
        words = list(_WORD.finditer(self.text))
        readings = [normalise(word[0], self.voice.language) for word in words]
        sizes = np.array([len(self.voice.phonemes(reading)) + 1 for reading in readings])
        middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
        shares = np.linspace(0, 1, len(self.phoneme_starts_s))
        middles_s = np.interp(middles, shares, self.phoneme_starts_s)
        count = np.count_nonzero(middles_s <= played_s)
        return self.text[: words[count - 1].end()] if count else ""


class Timeline:
    """The sentences of one reply, with when each is spoken. Times count from its first sample."""

    def __init__(self) -> None:
        self._sentences: list[_SpokenSentence] = []
        self._skipped_s = 0.0

    def add(self, text: str, voice: Voice, plan: SpeechPlan | None, *, replaces_last: bool) -> None:
        """Add a sentence, or a newer take of the last. One with nothing to say has no plan."""
        if replaces_last:
            self._sentences.pop()
        frame_s = voice.frame_samples / voice.sample_rate
        plan = plan or SpeechPlan((), np.zeros(1), np.zeros((1, 0, 0)))
        start_s = self._sentences[-1].end_s if self._sentences else 0.0
        sentence = _SpokenSentence(
            text, voice, plan.phonemes, plan.starts * frame_s, start_s, plan.frames * frame_s
        )
        self._sentences.append(sentence)

    def skip(self, seconds: float) -> None:
        """Allow for silence cut from the audio's start or, if negative, for sound put before it."""
        self._skipped_s += seconds

    def said(self, played_s: float) -> str:
        """Return the written text up to the last word that was more than half spoken."""
        now_s = played_s + self._skipped_s
        if not played_s or now_s <= 0:
            return ""
        text = ""
        for sentence in self._sentences:
            if now_s < sentence.end_s:
                text += sentence.said(now_s - sentence.start_s)
                break
            text += sentence.text
        return text.rstrip()

    def sentence_at(self, played_s: float) -> str:
        """Return the text of the sentence that is being spoken, as far as it is known."""
        now_s = played_s + self._skipped_s
        return next((sentence.text for sentence in self._sentences if now_s < sentence.end_s), "")

    def visemes(self, start_s: float, end_s: float) -> tuple[Viseme, ...]:
        """Return the shapes that fill a stretch of the audio made so far."""
        start_ms = start_s * 1000
        end_ms = end_s * 1000
        names = [SILENCE]
        edges_ms = [start_ms]
        first = bisect_right(self._sentences, start_s + self._skipped_s, key=lambda s: s.end_s)
        for sentence in self._sentences[first:]:
            offset_ms = (sentence.start_s - self._skipped_s) * 1000
            if offset_ms >= end_ms:
                break
            for shape in sentence.shapes:
                edge_ms = round(shape.start_ms + offset_ms, 1)
                names.append(shape.name)
                edges_ms.append(min(max(edge_ms, start_ms), end_ms))
        edges_ms.append(end_ms)
        shapes = (Viseme(name, *span) for name, span in zip(names, pairwise(edges_ms), strict=True))
        return tuple(merged(shapes))
