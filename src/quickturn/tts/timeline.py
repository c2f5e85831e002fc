"""What a stretch of a reply's audio holds: which words, and which mouth shapes."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quickturn.models.onnx.session import Tensor
from quickturn.models.voice import Phonemes, SpeechPlan, Voice
from quickturn.tts.normalise import normalise
from quickturn.tts.visemes import SILENCE, Viseme, merged, visemes

_WORD = re.compile(r"[\u3040-\u9fff][^\w\s]*|[^\s\u3040-\u9fff]+")


@dataclass(frozen=True)
class _Sentence:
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


class Timeline:
    def __init__(self) -> None:
        self._sentences: list[_Sentence] = []
        self._skipped_s = 0.0

    def note(self, text: str, voice: Voice, plan: SpeechPlan | None, replaces_last: bool) -> None:
        """Text with nothing to say, such as an emoji, has no plan."""
        if replaces_last:
            self._sentences.pop()
        frame_s = voice.frame_samples / voice.sample_rate
        plan = plan or SpeechPlan((), np.zeros(1), np.zeros((1, 0, 0)))
        start_s = self._sentences[-1].end_s if self._sentences else 0.0
        starts_s, duration_s = plan.starts * frame_s, plan.frames * frame_s
        self._sentences.append(_Sentence(text, voice, plan.phonemes, starts_s, start_s, duration_s))

    def skip(self, seconds: float) -> None:
        """Silence that was cut from the start of the audio or, if negative, sound put before it."""
        self._skipped_s += seconds

    def said(self, played_s: float) -> str:
        """The written text up to the last word that was more than half spoken."""
        text, now_s = "", played_s + self._skipped_s
        for sentence in self._sentences if played_s and now_s > 0 else ():
            if now_s < sentence.end_s:
                return (text + self._part(sentence, now_s - sentence.start_s)).rstrip()
            text += sentence.text
        return text.rstrip()

    def sentence_at(self, played_s: float) -> str:
        """The text of the sentence that is being spoken, as far as it is known."""
        now_s = played_s + self._skipped_s
        return next((sentence.text for sentence in self._sentences if now_s < sentence.end_s), "")

    def visemes(self, start_s: float, end_s: float) -> tuple[Viseme, ...]:
        """The shapes that fill a stretch of the audio made so far, timed from its first sample."""
        start_ms, end_ms = start_s * 1000, end_s * 1000
        changes = [(SILENCE, start_ms)]
        first = bisect_right(self._sentences, start_s + self._skipped_s, key=lambda s: s.end_s)
        for sentence in self._sentences[first:]:
            if (offset_ms := (sentence.start_s - self._skipped_s) * 1000) >= end_ms:
                break
            changes += [(shape.name, shape.start_ms + offset_ms) for shape in sentence.shapes]
        edges_ms = [min(max(round(ms, 1), start_ms), end_ms) for _, ms in changes[1:]]
        spans_ms = zip([start_ms, *edges_ms], [*edges_ms, end_ms], strict=True)
        shapes = (Viseme(name, *span) for (name, _), span in zip(changes, spans_ms, strict=True))
        return tuple(merged(shapes))

    def _part(self, sentence: _Sentence, played_s: float) -> str:
        # espeak joins and rewrites words, so each written word gets its share of the phonemes.
        words, voice = list(_WORD.finditer(sentence.text)), sentence.voice
        sizes = np.array([len(voice.phonemes(normalise(w[0], voice.language))) + 1 for w in words])
        middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
        starts_s = sentence.phoneme_starts_s
        count = (np.interp(middles, np.linspace(0, 1, len(starts_s)), starts_s) <= played_s).sum()
        return sentence.text[: words[count - 1].end()] if count else ""
