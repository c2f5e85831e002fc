"""The sound of a reply."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import Protocol, TypeAlias, TypeVar

import numpy as np
from cachetools import LRUCache

from quickturn.audio.samples import Samples, silence
from quickturn.conversation.events import (
    Event,
    FillerStarted,
    ReplyAudio,
    ReplyPaused,
    ReplyResumed,
    ReplyVisemes,
)
from quickturn.conversation.line import Line
from quickturn.conversation.options import Replying
from quickturn.models.registry import ModelRegistry
from quickturn.models.voice import Voice
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.spans import Trace
from quickturn.tts.synthesiser import Synthesiser, Timeline
from quickturn.tts.visemes import Viseme

PACKET_S = 0.02
FADE_S = 0.005  # a wave that is cut anywhere clicks


class Playback:
    """Its times are for a client that plays each chunk as soon as it can."""

    def __init__(self, line: Line, sample_rate: int, emit: Callable[[Event], None]) -> None:
        self.duration_s = 0.0
        self._line, self._sample_rate, self._emit = line, sample_rate, emit
        self._unsent: deque[ReplyVisemes | Samples] = deque()
        self._sent_s = 0.0
        self._drained_s = 0.0  # when everything sent will have been played
        self._paused = False
        self._timer: asyncio.TimerHandle | None = None
        self._empty = asyncio.Event()
        self._empty.set()

    @property
    def played_s(self) -> float:
        return max(self._sent_s - self._ahead_s, 0)

    @property
    def unplayed_s(self) -> float:
        return self.duration_s - self.played_s if self._unsent else self._ahead_s

    def add(self, samples: Samples, visemes: tuple[Viseme, ...] = ()) -> None:
        self._unsent += [ReplyVisemes(visemes), samples] if visemes else [samples]
        self.duration_s += len(samples) / self._sample_rate
        self._empty.clear()
        self._send_due()

    async def sent(self) -> None:
        await self._empty.wait()

    def pause(self) -> None:
        if not self._paused:
            self._fade(1, 0)
            self._paused = True
            self._emit(ReplyPaused())

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self._emit(ReplyResumed())
            self._fade(0, 1)
            self._send_due()

    def stop(self) -> None:
        self._unsent.clear()
        if self._ahead_s:
            self._line.echo.stop()
        self._send_due()

    @property
    def _ahead_s(self) -> float:
        return max(self._drained_s - time.monotonic(), 0)

    def _send_due(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._unsent and not self._paused:
            room_s = self._line.lead_s - self._ahead_s
            if room_s < PACKET_S - 0.002:  # timers are only good to a millisecond or two
                loop = asyncio.get_running_loop()
                self._timer = loop.call_later(PACKET_S - room_s, self._send_due)
                return
            self._send(self._take(room_s))
        if not self._unsent:
            self._empty.set()

    def _fade(self, start: float, end: float) -> None:
        if self._unsent and self._sent_s:
            samples = self._take(FADE_S)
            self._send(samples * np.linspace(start, end, len(samples), dtype=np.float32))

    def _take(self, seconds: float) -> Samples:
        while isinstance(samples := self._unsent.popleft(), ReplyVisemes):
            self._emit(samples)
        count = len(samples) if math.isinf(seconds) else round(seconds * self._sample_rate)
        if count < len(samples):
            self._unsent.appendleft(samples[count:])
        return samples[:count]

    def _send(self, samples: Samples) -> None:
        seconds = len(samples) / self._sample_rate
        self._sent_s += seconds
        self._drained_s = max(self._drained_s, time.monotonic()) + seconds
        self._emit(ReplyAudio(samples))
        self._line.play(samples, self._sample_rate)


# The answer waits for a filler to end, so a wait shorter than the shortest is left silent.
LATE_S = 0.6

# None of them agrees, refuses or promises, since the answer is not known yet.
BUILT_IN_FILLERS = {
    "en": ("Let's see.", "One moment.", "Just a second.", "Let me check."),
    "zh": ("请稍等。", "我看看。", "稍等一下。", "我想一想。"),
    "de": ("Mal sehen.", "Einen Moment.", "Einen Augenblick."),
    "es": ("A ver.", "Un momento.", "Un segundo."),
    "fr": ("Voyons.", "Un instant.", "Une seconde."),
    "it": ("Vediamo.", "Un momento.", "Un attimo."),
    "pt": ("Vejamos.", "Um momento.", "Só um instante."),
    "ru": ("Секунду.", "Минутку.", "Сейчас посмотрю."),
}


class Filler(Protocol):
    @property
    def text(self) -> str: ...
    @property
    def duration_s(self) -> float: ...


F = TypeVar("F", bound=Filler)


class Delays:
    """How long recent answers took from their start to their first sound, tools aside."""

    def __init__(self) -> None:
        self._recent_s: deque[float] = deque(maxlen=5)

    @property
    def usual_s(self) -> float:
        return median(self._recent_s) if self._recent_s else 0

    def note(self, seconds: float) -> None:
        self._recent_s.append(max(seconds, 0))


class FillerPicker:
    def __init__(self) -> None:
        self._used: deque[str] = deque(maxlen=32)

    def pick(self, fillers: Sequence[F], wait_s: float | None) -> F | None:
        """Of those that fit the wait, the one unused for longest; else the shortest."""
        if wait_s is not None and wait_s < LATE_S:
            return None
        used = list(self._used)
        fresh = sorted((f for f in fillers if [f.text] != used[-1:]), key=lambda f: f.duration_s)
        fitting = [filler for filler in fresh if filler.duration_s <= (wait_s or 0)] or fresh[:1]
        last_use = {text: index for index, text in enumerate(used)}
        filler = min(fitting, key=lambda f: last_use.get(f.text, -1), default=None)
        if filler:
            self._used.append(filler.text)
        return filler


MAX_SAMPLES = 4_000_000  # 16 MB, or nearly three minutes at 24 kHz
_Key: TypeAlias = tuple[str, str | None, str | None, float, int]


@dataclass(frozen=True)
class CachedSpeech:
    text: str
    samples: Samples
    duration_s: float
    timeline: Timeline


class SpeechCache:
    """One serves all of an engine's conversations."""

    def __init__(self, models: ModelRegistry) -> None:
        self.delays = Delays()
        self._models = models
        self._phrases: LRUCache[_Key, CachedSpeech] = LRUCache(
            MAX_SAMPLES, lambda p: len(p.samples) + 1
        )
        self._languages: LRUCache[tuple[str | None, str | None], str] = LRUCache(256)

    async def voice(self, options: Replying) -> Voice:
        wanted = options.language and not options.voice
        own = await self._models.voice_for(str(options.language)) if wanted else None
        return own or await self._models.voice(options.voice)

    async def speaker(
        self, options: Replying, trace: Trace | None = None, urgency: Urgency | None = None
    ) -> Synthesiser:
        models, voice = self._models, await self.voice(options)
        return Synthesiser(
            *(voice, models.scheduler, options.speed, options.sample_rate, trace),
            second_voice=None if options.voice else await models.second_voice(voice),
            urgency=urgency,
        )

    async def record(self, options: Replying, *others: str) -> None:
        """Synthesise what a conversation with these options may need, unless that is done."""
        if not options.spoken:
            return
        self._languages[options.voice, options.language] = (await self.voice(options)).language
        for text in filter(None, [options.greeting, *self._filler_texts(options), *others]):
            if self.recorded(text, options):
                continue
            speaker = await self.speaker(options, urgency=Urgency.AHEAD)
            speaker.write(text)
            speaker.finish()
            samples = np.concatenate([silence(0), *[chunk async for chunk in speaker.audio()]])
            if 0 < len(samples) < MAX_SAMPLES // 4:
                phrase = CachedSpeech(
                    text, samples, len(samples) / options.sample_rate, speaker.timeline
                )
                self._phrases[_key(text, options)] = phrase

    def recorded(self, text: str, options: Replying) -> CachedSpeech | None:
        return self._phrases.get(_key(text, options))

    def fillers(self, options: Replying) -> list[CachedSpeech]:
        phrases = (self.recorded(text, options) for text in self._filler_texts(options))
        return [phrase for phrase in phrases if phrase]

    def _filler_texts(self, options: Replying) -> tuple[str, ...]:
        built_in = BUILT_IN_FILLERS.get(
            self._languages.get((options.voice, options.language), ""), ()
        )
        return built_in if options.fillers is None else options.fillers


def _key(text: str, options: Replying) -> _Key:
    return text, options.voice, options.language, options.speed, options.sample_rate


MAX_LEAD_S = 60  # bounds the audio that a rambling model can pile up


@dataclass
class Mouth:
    """What the replies of one conversation share."""

    phrases: SpeechCache
    line: Line
    choice: FillerPicker = field(default_factory=FillerPicker)


class Voicing(Playback):
    def __init__(
        self,
        mouth: Mouth,
        options: Replying,
        trace: Trace,
        emit: Callable[[Event], None],
        gate: Callable[[Callable[[], None]], Awaitable[None]],
    ) -> None:
        """`gate` is given each sending of the answer's sound, to do when the reply is released."""
        super().__init__(mouth.line, options.sample_rate, emit)
        self.timeline: Timeline | None = None
        self.filled_s: float | None = None  # when a filler started
        self._mouth, self._options, self._trace, self._gate = mouth, options, trace, gate
        self._speaker: Synthesiser | None = None
        self._written = False
        self._opening_s = 0.0  # of the filler
        self._started_s = time.monotonic()
        self._expected_s = self._started_s + mouth.phrases.delays.usual_s
        self._extra_s = 0.0
        self._covering: asyncio.TimerHandle | None = None
        self._fillable = options.spoken

    @property
    def answered_s(self) -> float:
        """How much has been played, but for a filler."""
        return max(self.played_s - self._opening_s, 0)

    @asynccontextmanager
    async def speaking(self) -> AsyncIterator[None]:
        """`write` inside it. It ends when everything written has been synthesised."""
        if not self._options.spoken:
            yield
            return
        try:
            self._speaker = speaker = await self._mouth.phrases.speaker(self._options, self._trace)
            self.timeline = speaker.timeline
            async with asyncio.TaskGroup() as group:
                group.create_task(self._speak(speaker))
                yield
                speaker.finish()
        finally:
            self._stop_covering()

    async def write(self, text: str, *, fixed: bool = False) -> None:
        """Nothing follows a fixed phrase."""
        assert self._speaker
        opens, self._written = not self._written, True
        if fixed and opens and (phrase := self._mouth.phrases.recorded(text, self._options)):
            self.timeline = copy(phrase.timeline)
            self._stop_covering()
            await self._gate(partial(self._add_answer, phrase.samples))
        else:
            self._speaker.write(text)

    def expect(self, seconds: float) -> None:
        """Something, such as a tool, is about to hold the answer up for this long."""
        self._expected_s = time.monotonic() + seconds + self._mouth.phrases.delays.usual_s
        if self._covering:
            self._cover(self._expected_s - time.monotonic())

    def excuse(self, seconds: float) -> None:
        """This much of the delay says nothing about the next answer's."""
        self._extra_s += seconds

    def cover_wait(self) -> None:
        """The turn is over and the answer is not ready."""
        if self._fillable:
            self._covering = asyncio.get_running_loop().call_later(LATE_S, self._cover, None)
            self._cover(self._expected_s - time.monotonic())

    def stop(self) -> None:
        self._stop_covering()
        super().stop()

    def _cover(self, wait_s: float | None) -> None:
        """A wait of None has outlasted its prediction."""
        fillers = self._mouth.phrases.fillers(self._options)
        if self._fillable and (filler := self._mouth.choice.pick(fillers, wait_s)):
            self._stop_covering()
            self.filled_s, self._opening_s = time.monotonic(), filler.duration_s
            self._emit(FillerStarted(filler.text, filler.duration_s * 1000))
            self.add(filler.samples, filler.timeline.visemes(0, filler.duration_s))

    def _stop_covering(self) -> None:
        self._fillable = False
        if self._covering:
            self._covering.cancel()

    async def _speak(self, speaker: Synthesiser) -> None:
        async with aclosing(speaker.audio()) as stream:
            async for samples in stream:
                if self.duration_s == self._opening_s:
                    self._stop_covering()
                    waited_s = time.monotonic() - self._started_s
                    self._mouth.phrases.delays.note(waited_s - self._extra_s)
                await self._gate(partial(self._add_answer, samples))
                while self.unplayed_s > MAX_LEAD_S:  # noqa: ASYNC110 (it falls with the clock)
                    await asyncio.sleep(self.unplayed_s - MAX_LEAD_S)

    def _add_answer(self, samples: Samples) -> None:
        assert self.timeline
        if self.duration_s == self._opening_s:
            self.timeline.skip(-self._opening_s)
        end_s = self.duration_s + len(samples) / self._options.sample_rate
        with self._trace.span("lip_sync"):
            visemes = self.timeline.visemes(self.duration_s, end_s)
        self.add(samples, visemes)
