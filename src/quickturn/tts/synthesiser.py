"""Synthesiser."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from quickturn.audio.resampler import Resampler
from quickturn.audio.samples import Samples, clipped
from quickturn.models.voice import OVERLAP_FRAMES, WORD_GAP, Phonemes, SpeechPlan, Voice
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.spans import Trace
from quickturn.text.languages import HAN_RANGE
from quickturn.text.sentences import ends_sentence
from quickturn.tts.normalise import is_chinese, normalise
from quickturn.tts.timeline import Timeline

_MAX_LEAD = 40  # spaces and marks before the first word, often left from the sentence before
_MAX_SENTENCE = 240
_MAX_PIECE = 300
_MIN_CLAUSE = 80  # a run-on sentence is not cut at an earlier comma
# Chinese is cut at its commas: a character takes four times as long to say as a letter.
_MIN_CHINESE_CLAUSE, _MAX_CHINESE_RUN = 5, 48

_UNSPACED = f"\u3001-\u30ff{HAN_RANGE}\uf900-\ufaff\uff01-\uff9f"
_CLOSERS = r"""["'”’»)*_~）」』】》]*"""
_WORD_START = re.compile(r"[^\W_]")
_LANDMARK = re.compile(
    rf"""
    # No sentence ends inside these, whether they are closed yet or not.
      \[ [^\]\n]* (?: \]\( [^)\n]* )?
    | ` [^`\n]* `?
    | (?: :// | www\. | \.[a-z]{{2,}}/ ) (?: [!-~]*\Z | [!-~]*[A-Za-z0-9/] )
    | (?<!\S) ! (?= \[ | \Z )
    | \.{{2,}}
    | (?P<end> \n | [?!。？！؟۔।]+ {_CLOSERS} | [{HAN_RANGE}]{{{_MAX_CHINESE_RUN}}} )
    | (?P<clause> (?<=[{HAN_RANGE}]) [，；：,;] | (?<=[%A-Za-z）”》]) [，；] )
    | (?P<stop> \. {_CLOSERS} (?= [\s{_UNSPACED}] )
        | (?<=[a-z]{{2}}) \. (?= [A-Z][a-z]* (?: [\s,?!'’] | \.\s ) ) )
    """,
    re.VERBOSE,
)
_LAST_WORD = re.compile(r"(?<![\w.'’])[\w.]*\Z")
_LIST_NUMBER = re.compile(r"(?:\A\d{1,2}|:\s+1)\Z")
_OPEN_LINK_TARGET = re.compile(r"\]\([^)\n]*\Z")
_THROUGH_LAST_CLAUSE = re.compile(rf"(?s).{{{_MIN_CLAUSE},}}(?:[,;:—–،]\s+|[，、；：])")
_THROUGH_LAST_WORD = re.compile(rf"(?s).*[\s{_UNSPACED}]")
_SPACES = re.compile(r"\s*")


@dataclass(frozen=True)
class SettledText:
    length: int
    complete: bool  # a whole sentence, line or Chinese clause, rather than the first words of one


def settled_text(text: str, *, finished: bool) -> SettledText:
    """How much of `text`, which starts a sentence, can no longer change.

    The length never shrinks as text is added. "?" ends a sentence at once, so a quote mark or
    space that arrives after it opens the next piece; words always fall in the same pieces.
    """
    first_word = _WORD_START.search(text, 0, _MAX_LEAD)
    start = first_word.start() if first_word else _MAX_LEAD
    window = text[: start + _MAX_SENTENCE]
    if end := _sentence_end(window, start):
        return SettledText(_end_of(_SPACES.match(text, end, _MAX_PIECE)), complete=True)
    if len(text) > len(window):
        words = _whole_words(window, start)
        return SettledText(words if words > start else len(window), complete=True)
    return SettledText(len(text) if finished else _whole_words(window, start), complete=finished)


def _sentence_end(text: str, start: int) -> int | None:
    for mark in _LANDMARK.finditer(text):
        if mark.start() < start:
            continue
        if mark["end"] or (mark["clause"] and mark.start() - start >= _MIN_CHINESE_CLAUSE):
            return mark.end()
        if mark["stop"]:
            before = text[start : mark.start()]
            word = _LAST_WORD.search(before)
            if not _LIST_NUMBER.search(before) and (
                not word or ends_sentence(word[0], text[mark.end() :])
            ):
                return mark.end()
    return None


def _whole_words(text: str, start: int) -> int:
    """Far into a sentence this stops at the last comma, where a run-on would be cut."""
    if target := _OPEN_LINK_TARGET.search(text):
        text = text[: target.start()]
    return _end_of(_THROUGH_LAST_CLAUSE.match(text, start) or _THROUGH_LAST_WORD.match(text))


def _end_of(match: re.Match[str] | None) -> int:
    return match.end() if match else 0


# was: Speaks text while it is still being written, without gaps or clicks.
#
# The first sound needs only a few words. They are planned together with the word after them, so that
# they do not sound final. Just before they run out, the sentence as written by then is planned again
# and the vocoder crosses over to the new take, inside a voiceless sound where there is one.


MIN_SPEED, MAX_SPEED = 0.25, 4.0
# A take of unfinished text must add this many phonemes: about 400 ms, time enough to write more.
MIN_NEW_PHONEMES = 8
# The next take is planned when this little sound is left to play.
LOW_WATER_S = 0.2
# Chunks grow with the sound in hand, up to the voice's own limit at this lead.
FIRST_CHUNK_FRAMES, FULL_CHUNK_LEAD_S = 12, 0.5
ONSET_LEVEL, ONSET_MARGIN_S = 0.01, 0.004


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
    ) -> None:
        """Of two voices, the Chinese one takes the Chinese sentences and the other the rest.

        Without a fixed `urgency`, the work is as urgent as a listener is short of sound.
        """
        if not MIN_SPEED <= speed <= MAX_SPEED:
            raise InputError(f"The speed must be between {MIN_SPEED} and {MAX_SPEED}.")
        self.timeline = Timeline()
        self._second_voice, self._fixed_urgency = second_voice, urgency
        self._voice, self._scheduler, self._speed = voice, scheduler, speed
        self._sample_rate, self._trace = sample_rate, trace or Trace()
        self._resampler = Resampler(voice.sample_rate, sample_rate)
        self._text = ""  # from the start of the sentence that is being spoken
        self._finished = False
        self._written = asyncio.Event()
        self._take: _Take | None = None
        self._rendered_frames = 0
        self._audible = False
        self._drained_s = 0.0  # when a listener will have played everything so far

    def write(self, text: str) -> None:
        self._text += text
        self._written.set()

    def finish(self) -> None:
        self._finished = True
        self._written.set()

    async def audio(self) -> AsyncGenerator[Samples]:
        """Playback is taken to start when the caller comes back for the second chunk."""
        while self._take or self._text or not self._finished:
            self._written.clear()
            take = self._take
            if take and self._rendered_frames < take.usable_frames:
                if len(samples := await self._render(take)):
                    yield samples
                    start_s = max(self._drained_s, time.monotonic())
                    self._drained_s = start_s + len(samples) / self._sample_rate
            elif take and take.complete:
                self._take, self._rendered_frames = None, 0
            elif not take and (other := self._better_voice()):
                if len(samples := self._resampler.flush()):
                    yield samples
                self._voice, self._second_voice = other, self._voice
                self._resampler = Resampler(other.sample_rate, self._sample_rate)
            elif not await self._plan():
                spare_s = self._lead_s() - LOW_WATER_S
                with suppress(TimeoutError):
                    async with asyncio.timeout(spare_s if spare_s > 0 else None):
                        await self._written.wait()
        if len(samples := self._resampler.flush()):
            yield samples

    def _better_voice(self) -> Voice | None:
        """The other voice, if the next sentence is in its script."""
        if not (other := self._second_voice):
            return None
        piece = settled_text(self._text, finished=self._finished)
        chinese = is_chinese(self._text[: piece.length] if piece.complete else self._text)
        suits = chinese == (other.language == "zh") != (self._voice.language == "zh")
        return other if suits else None

    async def _plan(self) -> bool:
        """Make the next take, if there is text for one and it is time to."""
        piece, lead_s = settled_text(self._text, finished=self._finished), self._lead_s()
        if piece.complete:
            text, self._text = self._text[: piece.length], self._text[piece.length :]
            usable = len(phonemes := self._phonemes(text))
        elif lead_s > LOW_WATER_S:
            return False
        else:
            text = self._text
            phonemes = self._phonemes(text)
            last_gap = max((n for n, p in enumerate(phonemes) if p == WORD_GAP), default=0)
            usable = min(len(self._phonemes(text[: piece.length])), last_gap)
            if usable < MIN_NEW_PHONEMES + (self._take.usable_phonemes if self._take else 0):
                return False
        if not phonemes:
            self.timeline.note(text, self._voice, None, self._take is not None)
            self._take, self._rendered_frames = None, 0
            return True
        with self._trace.span("speech"):
            plan = await self._scheduler.call(
                lambda: self._voice.plan(phonemes, self._speed), self._urgency
            )
        if self._take:
            plan = self._take.plan.continued_by(plan, self._rendered_frames)
        self.timeline.note(text, self._voice, plan, self._take is not None)
        usable += len(plan.phonemes) - len(phonemes)
        self._take = _Take(plan, max(usable, 0), piece.complete)
        return True

    async def _render(self, take: _Take) -> Samples:
        frame_s = self._voice.frame_samples / self._voice.sample_rate
        growth = self._voice.max_chunk_frames - FIRST_CHUNK_FRAMES
        count = FIRST_CHUNK_FRAMES + int(growth * min(self._lead_s() / FULL_CHUNK_LEAD_S, 1))
        start = self._rendered_frames
        self._rendered_frames = stop = min(start + count, take.usable_frames)
        with self._trace.span("speech"):
            samples = await self._scheduler.call(
                lambda: self._voice.render(take.plan, start, stop), self._urgency
            )
        if not self._audible:
            samples = self._from_onset(samples)
            self.timeline.skip((stop - start) * frame_s - len(samples) / self._voice.sample_rate)
        return clipped(self._resampler.push(samples))

    def _from_onset(self, samples: Samples) -> Samples:
        """Every take opens with some silence, which at the start would only be more waiting."""
        loud = np.flatnonzero(np.abs(samples) > ONSET_LEVEL)
        if not len(loud):
            return samples[:0]
        self._audible = True
        return samples[max(loud[0] - int(ONSET_MARGIN_S * self._voice.sample_rate), 0) :]

    def _phonemes(self, text: str) -> Phonemes:
        return self._voice.phonemes(normalise(text, self._voice.language))

    def _lead_s(self) -> float:
        return max(self._drained_s - time.monotonic(), 0)

    def _urgency(self) -> Urgency:
        if self._fixed_urgency is not None:
            return self._fixed_urgency
        lead_s = self._lead_s()
        return Urgency.AUDIO if lead_s < 1 else Urgency.REQUEST if lead_s < 5 else Urgency.BULK
