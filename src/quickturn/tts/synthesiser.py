"""Speaks text while it is still being written, without gaps or clicks.

A take is the voice's plan for a sentence as far as it is written. The first sound needs only a few
words. They are planned together with the word after them, so that they do not sound final. Just
before they run out, the sentence as written by then is planned again and the vocoder crosses over
to the new take, inside a voiceless sound where there is one.

A `Timeline` then maps any time in the audio to the words said by then, and to mouth shapes.
"""

import asyncio
import time
from bisect import bisect_right
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import regex

from quickturn.audio.samples import Resampler, Samples, clipped
from quickturn.models.external import ExternalVoice
from quickturn.models.onnx.session import Tensor
from quickturn.models.voice import OVERLAP_FRAMES, WORD_GAP, Phonemes, SpeechPlan, Voice
from quickturn.runtime.context import Trace
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.text.scripts import HAN, HAN_KANA
from quickturn.text.sentences import CLOSING_MARKS, SENTENCE_MARKS, ends_sentence
from quickturn.tts.lexicon import Lexicon
from quickturn.tts.normalise import is_chinese, normalise, readable_length
from quickturn.tts.visemes import SILENCE, Viseme, merged, visemes

MIN_SPEED = 0.25
MAX_SPEED = 4.0
# A take of unfinished text must add this many phonemes: about 400 ms, time enough to write more.
MIN_NEW_PHONEMES = 8
# The next take is planned when this little sound is left to play.
LOW_WATER_S = 0.2
# Chunks grow with the sound in hand, up to the voice's own limit at this lead.
FIRST_CHUNK_FRAMES = 12
FULL_CHUNK_LEAD_S = 0.5
# The audio starts this long before its first sample above this level.
ONSET_MARGIN_S = 0.004
ONSET_LEVEL = 0.01


@dataclass
class _Take:
    plan: SpeechPlan
    usable_phonemes: int  # those after these belong to a word that may still change
    complete: bool

    @property
    def usable_frames(self) -> int:
        if self.complete:
            return self.plan.frames
        return int(self.plan.starts[self.usable_phonemes]) - OVERLAP_FRAMES


class Synthesiser:
    """Speaks one reply: `write` its text as it comes, then `finish`, while reading `audio`."""

    def __init__(
        self,
        voice: Voice,
        scheduler: Scheduler,
        speed: float,
        sample_rate: int,
        trace: Trace | None = None,
        *,
        second_voice: Voice | None = None,
        urgency: Urgency | None = None,
        lexicon: Lexicon | None = None,
    ) -> None:
        """With a `second_voice`, the Chinese one takes Chinese sentences and the other the rest.

        Without a fixed `urgency`, the work is as urgent as a listener is short of sound.
        """
        if not MIN_SPEED <= speed <= MAX_SPEED:
            raise InputError(f"The speed must be between {MIN_SPEED} and {MAX_SPEED}.")
        self.timeline = Timeline()
        self._voice = voice
        self._second_voice = second_voice
        self._scheduler = scheduler
        self._fixed_urgency = urgency
        self._lexicon = lexicon
        self._speed = speed
        self._sample_rate = sample_rate
        self._trace = trace or Trace()
        self._resampler = Resampler(voice.sample_rate, sample_rate)
        self._text = ""  # from the start of the sentence that is being spoken
        self._finished = False
        self._written = asyncio.Event()
        self._take: _Take | None = None
        self._rendered_frames = 0
        self._audible = False
        self._drained_s = 0.0  # when a listener will have played everything so far

    def write(self, text: str) -> None:
        """Add the next piece of the text."""
        self._text += text
        self._written.set()

    def finish(self) -> None:
        """Mark the text as complete, so that its last words are spoken too."""
        self._finished = True
        self._written.set()

    async def audio(self) -> AsyncGenerator[Samples]:
        """Yield the sound in chunks. Playback is taken to start when the second is asked for."""
        while self._take or self._text or not self._finished:
            self._written.clear()
            take = self._take
            if take and self._rendered_frames < take.usable_frames:
                samples = await self._render_chunk(take)
                if len(samples):
                    yield samples
                    start_s = max(self._drained_s, time.monotonic())
                    self._drained_s = start_s + len(samples) / self._sample_rate
            elif take and take.complete:
                self._end_sentence()
            elif not take and self._needs_second_voice():
                samples = self._resampler.flush()
                if len(samples):
                    yield samples
                self._swap_voices()
            elif isinstance(self._voice, ExternalVoice):
                async with aclosing(self._external_sentence(self._voice)) as chunks:
                    async for samples in chunks:
                        yield samples
            elif not await self._plan_take():
                await self._wait_for_text()
        samples = self._resampler.flush()
        if len(samples):
            yield samples

    async def _external_sentence(self, voice: ExternalVoice) -> AsyncGenerator[Samples]:
        """Have a voice that takes text say the next sentence, or wait for more of that."""
        settled = settled_text(self._text, finished=self._finished)
        if not settled.complete:
            await self._written.wait()
            return
        text = self._text[: settled.length]
        self._text = self._text[settled.length :]
        reading = self._reading(text).strip()
        letters = voice.phonemes(reading)
        if not any(map(str.isalnum, letters)):
            self.timeline.add(text, voice, None, replaces_last=False)
            return
        # Until all of its sound has come, the sentence's length is a guess.
        guessed_frames = voice.plan(letters, self._speed).frames
        count = 0
        is_timed = False
        async with aclosing(voice.speak(reading, self._speed)) as chunks:
            while True:
                with self._trace.span("speech"):
                    samples = await anext(chunks, None)
                if samples is None:
                    break
                if not self._audible:
                    samples = self._trim_opening_silence(samples)
                count += len(samples)
                frames = max(guessed_frames, count // voice.frame_samples + 1)
                plan = voice.even_plan(letters, frames)
                self.timeline.add(text, voice, plan, replaces_last=is_timed)
                is_timed = True
                samples = clipped(self._resampler.push(samples))
                if len(samples):
                    yield samples
        plan = voice.even_plan(letters, count // voice.frame_samples)
        self.timeline.add(text, voice, plan, replaces_last=is_timed)

    def _end_sentence(self) -> None:
        self._take = None
        self._rendered_frames = 0

    def _needs_second_voice(self) -> bool:
        """Whether the next sentence is in the second voice's script, and not in this one's."""
        if not self._second_voice:
            return False
        settled = settled_text(self._text, finished=self._finished)
        chinese = is_chinese(self._text[: settled.length] if settled.complete else self._text)
        suits_second = chinese == (self._second_voice.language == "zh")
        suits_current = chinese == (self._voice.language == "zh")
        return suits_second and not suits_current

    def _swap_voices(self) -> None:
        assert self._second_voice
        self._voice, self._second_voice = self._second_voice, self._voice
        self._resampler = Resampler(self._voice.sample_rate, self._sample_rate)

    async def _wait_for_text(self) -> None:
        """Wait for more text, or until the sound in hand runs low and a take is due."""
        spare_s = self._lead_s() - LOW_WATER_S
        with suppress(TimeoutError):
            async with asyncio.timeout(spare_s if spare_s > 0 else None):
                await self._written.wait()

    async def _plan_take(self) -> bool:
        """Plan the next take, and return True, if there is text for one and it is time to."""
        settled = settled_text(self._text, finished=self._finished)
        if settled.complete:
            text = self._text[: settled.length]
            self._text = self._text[settled.length :]
            phonemes = self._phonemes(text)
            usable = len(phonemes)
        elif self._lead_s() > LOW_WATER_S:
            return False
        else:
            text = self._text
            phonemes = self._phonemes(text)
            last_gap = max((n for n, each in enumerate(phonemes) if each == WORD_GAP), default=0)
            readable = readable_length(text[: settled.length])
            if self._lexicon:
                readable = self._lexicon.settled_length(text[:readable])
            usable = min(len(self._phonemes(text[:readable])), last_gap)
            usable_before = self._take.usable_phonemes if self._take else 0
            if usable < usable_before + MIN_NEW_PHONEMES:
                return False

        is_retake = self._take is not None
        if not phonemes:
            self.timeline.add(text, self._voice, None, replaces_last=is_retake)
            self._end_sentence()
            return True
        with self._trace.span("speech"):
            plan = await self._scheduler.call(
                lambda: self._voice.plan(phonemes, self._speed), self._urgency
            )
        if self._take:
            plan = self._take.plan.continued_by(plan, self._rendered_frames)
        self.timeline.add(text, self._voice, plan, replaces_last=is_retake)
        usable += len(plan.phonemes) - len(phonemes)  # it keeps the start of the earlier take
        self._take = _Take(plan, max(usable, 0), settled.complete)
        return True

    async def _render_chunk(self, take: _Take) -> Samples:
        """Run the vocoder on the take's next frames: few when sound is short, for a quick start."""
        growth = self._voice.max_chunk_frames - FIRST_CHUNK_FRAMES
        frames = FIRST_CHUNK_FRAMES + int(growth * min(self._lead_s() / FULL_CHUNK_LEAD_S, 1))
        start = self._rendered_frames
        stop = min(start + frames, take.usable_frames)
        self._rendered_frames = stop
        with self._trace.span("speech"):
            samples = await self._scheduler.call(
                lambda: self._voice.render(take.plan, start, stop), self._urgency
            )
        if not self._audible:
            samples = self._trim_opening_silence(samples)
            frame_s = self._voice.frame_samples / self._voice.sample_rate
            self.timeline.skip((stop - start) * frame_s - len(samples) / self._voice.sample_rate)
        return clipped(self._resampler.push(samples))

    def _trim_opening_silence(self, samples: Samples) -> Samples:
        """Cut the silence that every take opens with, which at the start is only more waiting."""
        loud = np.flatnonzero(np.abs(samples) > ONSET_LEVEL)
        if not len(loud):
            return samples[:0]
        self._audible = True
        return samples[max(loud[0] - int(ONSET_MARGIN_S * self._voice.sample_rate), 0) :]

    def _phonemes(self, text: str) -> Phonemes:
        return self._voice.phonemes(self._reading(text))

    def _reading(self, text: str) -> str:
        """Return a text as it is to be said."""
        if self._lexicon:
            text = self._lexicon.respell(text)
        return normalise(text, self._voice.locale)

    def _lead_s(self) -> float:
        """Return how much sound a listener has left to play."""
        return max(self._drained_s - time.monotonic(), 0)

    def _urgency(self) -> Urgency:
        if self._fixed_urgency is not None:
            return self._fixed_urgency
        lead_s = self._lead_s()
        if lead_s < 1:
            return Urgency.AUDIO
        return Urgency.REQUEST if lead_s < 5 else Urgency.BULK


_WRITTEN_WORD = regex.compile(rf"[{HAN_KANA}][^\w\s]*|[^\s{HAN_KANA}]+")  # with the marks after it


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
        words = list(_WRITTEN_WORD.finditer(self.text))
        readings = [normalise(word[0], self.voice.locale) for word in words]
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


# Where a text that is still being written can be cut for speech. Lengths are in characters.

_MAX_LEAD = 40  # spaces and marks before the first word, often left from the sentence before
_MAX_SENTENCE = 240
_MAX_PIECE = 300
_MIN_CLAUSE = 80  # a run-on sentence is not cut at an earlier comma
# Chinese is cut at its commas: a character takes four times as long to say as a letter.
_MIN_CHINESE_CLAUSE = 5
_MAX_CHINESE_RUN = 48

_WIDE = rf"{HAN_KANA}\u3001-\u303f・\uff01-\uff9f"  # with their punctuation and full-width forms
_CLOSERS = rf"[{CLOSING_MARKS}*_~]*"  # and Markdown's emphasis
_CERTAIN_ENDS = SENTENCE_MARKS.replace(".", "")  # a full stop may be an abbreviation's
_WORD_START = regex.compile(r"[\p{L}\p{N}]")
_LANDMARK = regex.compile(
    rf"""
    # No sentence ends inside these, whether they are closed yet or not.
      \[ [^\]\n]* (?: \]\( [^)\n]* )?
    | ` [^`\n]* `?
    | (?: :// | www\. | \.[a-z]{{2,}}/ ) (?: [!-~]*\Z | [!-~]*[A-Za-z0-9/] )
    | (?<!\S) ! (?= \[ | \Z )
    | \.{{2,}}
    | (?P<end> \n | [{_CERTAIN_ENDS}]+ {_CLOSERS} | [{HAN}]{{{_MAX_CHINESE_RUN}}} )
    | (?P<clause> (?<=[{HAN}]) [，；：,;] | (?<=[%A-Za-z）”》]) [，；] )
    | (?P<stop> \. {_CLOSERS} (?= [\s{_WIDE}] )
        | (?<=[a-z]{{2}}) \. (?= [A-Z][a-z]* (?: [\s,?!'’] | \.\s ) ) )
    """,
    regex.VERBOSE,
)
_LAST_WORD = regex.compile(r"(?<![\w.'’])[\w.]*\Z")
_LIST_NUMBER = regex.compile(r"(?:\A\d{1,2}|:\s+1)\Z")
_OPEN_LINK_TARGET = regex.compile(r"\]\([^)\n]*\Z")
_THROUGH_LAST_CLAUSE = regex.compile(rf"(?s).{{{_MIN_CLAUSE},}}(?:[,;:—–،]\s+|[，、；：])")
_THROUGH_LAST_WORD = regex.compile(rf"(?s).*[\s{_WIDE}]")
_SPACES = regex.compile(r"\s*")


@dataclass(frozen=True)
class SettledText:
    """The start of a text, which more writing cannot change."""

    length: int
    complete: bool  # a whole sentence, line or Chinese clause, rather than the first words of one


def settled_text(text: str, *, finished: bool) -> SettledText:
    """Return how much of `text`, which starts a sentence, can no longer change.

    The length never shrinks as text is added. "?" ends a sentence at once, so a quote mark or
    space that arrives after it opens the next piece; words always fall in the same pieces.
    """
    first_word = _WORD_START.search(text, 0, _MAX_LEAD)
    start = first_word.start() if first_word else _MAX_LEAD
    window = text[: start + _MAX_SENTENCE]
    if end := _sentence_end(window, start):
        spaces = _SPACES.match(text, end, _MAX_PIECE)
        return SettledText(spaces.end() if spaces else end, complete=True)
    if len(text) > len(window):  # a run-on sentence
        end = _last_cut(window, start)
        return SettledText(end if end > start else len(window), complete=True)
    if finished:
        return SettledText(len(text), complete=True)
    return SettledText(_last_cut(window, start), complete=False)


def _sentence_end(text: str, start: int) -> int | None:
    """Return where the first sentence, line or Chinese clause ends, if that is known yet."""
    for mark in _LANDMARK.finditer(text):
        if mark.start() < start:
            continue
        if mark["end"] or (mark["clause"] and mark.start() - start >= _MIN_CHINESE_CLAUSE):
            return mark.end()
        if mark["stop"]:
            before = text[start : mark.start()]
            word = _LAST_WORD.search(before)
            is_abbreviation = word and not ends_sentence(word[0], text[mark.end() :])
            if not is_abbreviation and not _LIST_NUMBER.search(before):
                return mark.end()
    return None


def _last_cut(text: str, start: int) -> int:
    """Return the end of the last whole word or, far into a sentence, of the last clause."""
    if target := _OPEN_LINK_TARGET.search(text):
        text = text[: target.start()]
    through = _THROUGH_LAST_CLAUSE.match(text, start) or _THROUGH_LAST_WORD.match(text)
    return through.end() if through else 0
