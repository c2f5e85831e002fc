"""The sound of a reply: pacing it so that it can pause, and playing a filler while it is late.

`Playback` paces any audio. `SpeechPlayback` adds the synthesis of a local reply, with its fillers
and mouth shapes. `SpeechCache` holds the phrases that are synthesised ahead of time.
"""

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
from typing import TypeAlias

import numpy as np
from cachetools import LRUCache

from quickturn.audio.input import AudioInput
from quickturn.audio.samples import Samples, silence
from quickturn.conversation.events import (
    Emit,
    FillerStarted,
    ReplyAudio,
    ReplyPaused,
    ReplyResumed,
    ReplyVisemes,
)
from quickturn.conversation.options import Replying
from quickturn.models.registry import ModelRegistry
from quickturn.models.voice import Voice
from quickturn.runtime.context import Trace
from quickturn.runtime.scheduler import Urgency
from quickturn.tts.lexicon import Lexicon
from quickturn.tts.synthesiser import Synthesiser, Timeline
from quickturn.tts.visemes import Viseme

PACKET_S = 0.04  # each costs the event loop a wake-up
TIMER_SLACK_S = 0.002  # timers are only good to a millisecond or two
FADE_S = 0.005  # a wave that is cut anywhere clicks
MAX_UNPLAYED_S = 60  # bounds the audio that a rambling model can pile up
# What lies past an interruption is wasted, so the voice rests while this much sound is in hand.
# The chat model rests sooner, and so starts on the next sentence only when the voice has no more.
SOUND_AHEAD_S = 3.5
TEXT_AHEAD_S = 3.0
SHORTEST_REST_S = 0.1
MAX_CACHED_SAMPLES = 4_000_000  # 16 MB, or nearly three minutes at 24 kHz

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

_CacheKey: TypeAlias = tuple[str, str | None, str | None, float, int, Lexicon | None]


@dataclass
class AudioOutput:
    """The way to the caller's loudspeaker, which all the replies of a conversation share."""

    microphone: AudioInput  # which may hear the loudspeaker
    pausable_lead_s: float
    allows_barge_in: bool = True
    in_real_time: bool = True  # False: whatever is sent counts as played at once

    @property
    def lead_s(self) -> float:
        """How far audio may be sent ahead of its playback.

        What has been sent cannot be paused, so the lead is short if the caller can interrupt.
        """
        can_interrupt = self.allows_barge_in and self.microphone.heard_samples > 0
        return self.pausable_lead_s if can_interrupt and self.in_real_time else math.inf


class Playback:
    """Sends one reply's audio just ahead of its playback, so that it can pause at any moment.

    Its times are for a client that plays each chunk as soon as it can.
    """

    def __init__(self, output: AudioOutput, sample_rate: int, emit: Emit) -> None:
        self.duration_s = 0.0  # of all the audio that has been added
        self._output = output
        self._sample_rate = sample_rate
        self._emit = emit
        self._unsent: deque[ReplyVisemes | Samples] = deque()
        self._sent_s = 0.0
        self._drained_at_s = 0.0  # when everything sent will have been played
        self._paused = False
        self._send_timer: asyncio.TimerHandle | None = None
        self._all_sent = asyncio.Event()
        self._all_sent.set()

    @property
    def played_s(self) -> float:
        """How much the caller has heard."""
        return max(self._sent_s - self._buffered_s, 0)

    @property
    def unplayed_s(self) -> float:
        """How much the caller has yet to hear, whether it has been sent or not."""
        return self.duration_s - self.played_s if self._unsent else self._buffered_s

    def add(self, samples: Samples, visemes: tuple[Viseme, ...] = ()) -> None:
        """Queue audio, after the mouth shapes that go with it."""
        if visemes:
            self._unsent.append(ReplyVisemes(visemes))
        self._unsent.append(samples)
        self.duration_s += len(samples) / self._sample_rate
        self._all_sent.clear()
        self._send_due()

    async def wait_until_sent(self) -> None:
        await self._all_sent.wait()

    async def wait_until_needed(self, ahead_s: float) -> None:
        """Wait until no more than this much is left to play, if the caller can interrupt it."""
        while True:
            limit_s = MAX_UNPLAYED_S if math.isinf(self._output.lead_s) else ahead_s
            if self.unplayed_s <= limit_s:
                return
            await asyncio.sleep(max(self.unplayed_s - limit_s, SHORTEST_REST_S))

    def pause(self) -> None:
        """Fade out, and send nothing more until `resume`."""
        if not self._paused:
            self._send_fade(1, 0)
            self._paused = True
            self._emit(ReplyPaused())

    def resume(self) -> None:
        """Fade in and go on, if it is paused."""
        if self._paused:
            self._paused = False
            self._emit(ReplyResumed())
            self._send_fade(0, 1)
            self._send_due()

    def stop(self) -> None:
        """Drop the rest of the audio."""
        self._unsent.clear()
        if self._buffered_s:
            self._output.microphone.note_playback_stopped()
        self._send_due()

    @property
    def _buffered_s(self) -> float:
        """How much the client has been sent and has not played yet."""
        return max(self._drained_at_s - time.monotonic(), 0) if self._output.in_real_time else 0

    def _send_due(self) -> None:
        """Send as much as the lead allows, and set a timer for the next packet."""
        if self._send_timer:
            self._send_timer.cancel()
        while self._unsent and not self._paused:
            room_s = self._output.lead_s - self._buffered_s
            packet_s = min(PACKET_S, self._output.lead_s / 2)
            if room_s < packet_s - TIMER_SLACK_S:
                loop = asyncio.get_running_loop()
                self._send_timer = loop.call_later(packet_s - room_s, self._send_due)
                return
            self._send(self._take(room_s))
        if not self._unsent:
            self._all_sent.set()

    def _send_fade(self, from_gain: float, to_gain: float) -> None:
        if self._unsent and self._sent_s:
            samples = self._take(FADE_S)
            self._send(samples * np.linspace(from_gain, to_gain, len(samples), dtype=np.float32))

    def _take(self, seconds: float) -> Samples:
        """Take at most this much audio from the queue, and emit the mouth shapes before it."""
        chunk = self._unsent.popleft()
        while isinstance(chunk, ReplyVisemes):
            self._emit(chunk)
            chunk = self._unsent.popleft()
        count = len(chunk) if math.isinf(seconds) else round(seconds * self._sample_rate)
        if count < len(chunk):
            self._unsent.appendleft(chunk[count:])
        return chunk[:count]

    def _send(self, samples: Samples) -> None:
        seconds = len(samples) / self._sample_rate
        self._sent_s += seconds
        if self._output.in_real_time:
            self._drained_at_s = max(self._drained_at_s, time.monotonic()) + seconds
        self._emit(ReplyAudio(samples))
        self._output.microphone.note_played(samples, self._sample_rate)


@dataclass(frozen=True)
class CachedSpeech:
    """A fixed phrase with its audio."""

    text: str
    samples: Samples
    duration_s: float
    timeline: Timeline


class AnswerDelays:
    """How long recent answers took from their start to their first sound, tools aside."""

    def __init__(self) -> None:
        self._recent_s: deque[float] = deque(maxlen=5)

    @property
    def usual_s(self) -> float:
        return median(self._recent_s) if self._recent_s else 0

    def note(self, seconds: float) -> None:
        self._recent_s.append(max(seconds, 0))


class SpeechCache:
    """Fillers, greetings and other fixed phrases, synthesised before any caller needs them.

    One serves all of an engine's conversations.
    """

    def __init__(self, models: ModelRegistry) -> None:
        self.delays = AnswerDelays()
        self._models = models
        self._phrases: LRUCache[_CacheKey, CachedSpeech] = LRUCache(
            MAX_CACHED_SAMPLES, getsizeof=lambda phrase: len(phrase.samples) + 1
        )
        # The language of the voice that each choice of voice and language leads to.
        self._languages: LRUCache[tuple[str | None, str | None], str] = LRUCache(256)

    async def voice(self, options: Replying) -> Voice:
        """Return the voice that the options name, or else their language's, or the default."""
        return await self._models.voice_to_reply(options.voice, options.language)

    async def synthesiser(
        self, options: Replying, trace: Trace | None = None, urgency: Urgency | None = None
    ) -> Synthesiser:
        """Return a new synthesiser that speaks as the options ask."""
        voice = await self.voice(options)
        second_voice = await self._models.second_voice(voice, name=options.voice)
        return Synthesiser(
            voice,
            self._models.scheduler,
            options.speed,
            options.sample_rate,
            trace,
            second_voice=second_voice,
            urgency=urgency,
            lexicon=options.lexicon,
        )

    async def record(self, options: Replying, *others: str) -> None:
        """Synthesise the greeting, the fillers and any other phrases that are not cached yet."""
        if not options.spoken:
            return
        voice = await self.voice(options)
        self._languages[options.voice, options.language] = voice.language
        for text in (options.greeting, *self._filler_texts(options), *others):
            if text and not self.find(text, options):
                await self._record(text, options)

    def find(self, text: str, options: Replying) -> CachedSpeech | None:
        """Return a phrase, if it is cached in the voice, speed and rate of these options."""
        return self._phrases.get(_cache_key(text, options))

    def fillers(self, options: Replying) -> list[CachedSpeech]:
        """Return the fillers that are ready to play."""
        phrases = [self.find(text, options) for text in self._filler_texts(options)]
        return [phrase for phrase in phrases if phrase]

    async def _record(self, text: str, options: Replying) -> None:
        synthesiser = await self.synthesiser(options, urgency=Urgency.AHEAD)
        synthesiser.write(text)
        synthesiser.finish()
        chunks = [chunk async for chunk in synthesiser.audio()]
        samples = np.concatenate([silence(0), *chunks])
        if 0 < len(samples) < MAX_CACHED_SAMPLES // 4:
            duration_s = len(samples) / options.sample_rate
            phrase = CachedSpeech(text, samples, duration_s, synthesiser.timeline)
            self._phrases[_cache_key(text, options)] = phrase

    def _filler_texts(self, options: Replying) -> tuple[str, ...]:
        if options.fillers is not None:
            return options.fillers
        language = self._languages.get((options.voice, options.language), "")
        return BUILT_IN_FILLERS.get(language, ())


def _cache_key(text: str, options: Replying) -> _CacheKey:
    return (
        text,
        options.voice,
        options.language,
        options.speed,
        options.sample_rate,
        options.lexicon,
    )


class FillerPicker:
    """Chooses the fillers of one conversation, and never the same one twice running."""

    def __init__(self) -> None:
        self._used: deque[str] = deque(maxlen=32)

    def pick(self, fillers: Sequence[CachedSpeech], wait_s: float | None) -> CachedSpeech | None:
        """Of the fillers that fit the wait, return the one unused for longest, else the shortest.

        A wait of None means that the answer is overdue.
        """
        if wait_s is not None and wait_s < LATE_S:
            return None
        last_text = self._used[-1] if self._used else None
        candidates = [filler for filler in fillers if filler.text != last_text]
        if not candidates:
            return None
        candidates.sort(key=lambda filler: filler.duration_s)
        fitting = [filler for filler in candidates if filler.duration_s <= (wait_s or 0)]
        last_use = {text: index for index, text in enumerate(self._used)}
        chosen = min(fitting or candidates[:1], key=lambda filler: last_use.get(filler.text, -1))
        self._used.append(chosen.text)
        return chosen


@dataclass(frozen=True)
class AssistantVoice:
    """What the spoken replies of one local conversation share."""

    cache: SpeechCache
    output: AudioOutput
    fillers: FillerPicker = field(default_factory=FillerPicker)


class SpeechPlayback(Playback):
    """The playback of a local reply: a filler if it is late, then its words as synthesised."""

    def __init__(
        self,
        voice: AssistantVoice,
        options: Replying,
        trace: Trace,
        emit: Emit,
        deliver: Callable[[Callable[[], None]], Awaitable[None]],
    ) -> None:
        """Each piece of the answer is queued through `deliver`, which holds a draft back."""
        super().__init__(voice.output, options.sample_rate, emit)
        self.timeline: Timeline | None = None  # of the answer's words
        self.filler_started_s: float | None = None
        self._cache = voice.cache
        self._fillers = voice.fillers
        self._options = options
        self._trace = trace
        self._deliver = deliver
        self._synthesiser: Synthesiser | None = None
        self._has_text = False
        self._started_s = time.monotonic()
        self._answer_due_s = self._started_s + self._cache.delays.usual_s
        self._excused_s = 0.0
        self._may_play_filler = options.spoken
        self._filler_timer: asyncio.TimerHandle | None = None
        self._filler_length_s = 0.0

    @property
    def answer_played_s(self) -> float:
        """How much has been played, not counting a filler."""
        return max(self.played_s - self._filler_length_s, 0)

    @asynccontextmanager
    async def synthesising(self) -> AsyncIterator[None]:
        """Speak what is written inside the block, which ends when all of that is synthesised."""
        if not self._options.spoken:
            yield
            return
        try:
            synthesiser = await self._cache.synthesiser(self._options, self._trace)
            self._synthesiser = synthesiser
            self.timeline = synthesiser.timeline
            async with asyncio.TaskGroup() as group:
                group.create_task(self._play_answer(synthesiser))
                yield
                synthesiser.finish()
        finally:
            self.rule_out_filler()

    async def write(self, text: str, *, fixed: bool = False) -> None:
        """Speak more text. A `fixed` phrase ends the reply, and comes from the cache if it can."""
        assert self._synthesiser
        is_whole_reply = fixed and not self._has_text
        self._has_text = True
        phrase = self._cache.find(text, self._options) if is_whole_reply else None
        if phrase:
            self.timeline = copy(phrase.timeline)
            self.rule_out_filler()
            await self._deliver(partial(self._add_answer, phrase.samples))
        else:
            self._synthesiser.write(text)

    async def play_cached(self, text: str) -> None:
        """Play a phrase if it is cached, for when the voice has failed."""
        if phrase := self._cache.find(text, self._options):
            await self._deliver(partial(self.add, phrase.samples))

    def start_filler_timer(self) -> None:
        """Play a filler now if the answer is expected to be late, or later if it proves to be.

        Call it when the turn is over and the answer is not ready.
        """
        if self._may_play_filler:
            loop = asyncio.get_running_loop()
            self._filler_timer = loop.call_later(LATE_S, self._play_filler, None)
            self._play_filler(self._answer_due_s - time.monotonic())

    def expect_delay(self, seconds: float) -> None:
        """Note that something, such as a tool, is about to hold the answer up for this long."""
        self._answer_due_s = time.monotonic() + seconds + self._cache.delays.usual_s
        if self._filler_timer:
            self._play_filler(self._answer_due_s - time.monotonic())

    def excuse_delay(self, seconds: float) -> None:
        """Leave a wait that was not for the models out of the estimate for later answers."""
        self._excused_s += seconds

    def rule_out_filler(self) -> None:
        """See that no filler plays from now on."""
        self._may_play_filler = False
        if self._filler_timer:
            self._filler_timer.cancel()

    def stop(self) -> None:
        self.rule_out_filler()
        super().stop()

    @property
    def _has_answer_audio(self) -> bool:
        return self.duration_s != self._filler_length_s

    def _play_filler(self, wait_s: float | None) -> None:
        """Play a filler that fits the expected wait or, with None, any one: the answer is late."""
        if not self._may_play_filler:
            return
        filler = self._fillers.pick(self._cache.fillers(self._options), wait_s)
        if filler:
            self.rule_out_filler()
            self.filler_started_s = time.monotonic()
            self._filler_length_s = filler.duration_s
            self._emit(FillerStarted(filler.text, filler.duration_s * 1000))
            self.add(filler.samples, filler.timeline.visemes(0, filler.duration_s))

    async def _play_answer(self, synthesiser: Synthesiser) -> None:
        async with aclosing(synthesiser.audio()) as stream:
            async for samples in stream:
                if not self._has_answer_audio:
                    self.rule_out_filler()
                    waited_s = time.monotonic() - self._started_s
                    self._cache.delays.note(waited_s - self._excused_s)
                await self._deliver(partial(self._add_answer, samples))
                await self.wait_until_needed(SOUND_AHEAD_S)

    def _add_answer(self, samples: Samples) -> None:
        assert self.timeline
        if not self._has_answer_audio:
            self.timeline.skip(-self._filler_length_s)  # the words start after the filler
        end_s = self.duration_s + len(samples) / self._sample_rate
        with self._trace.span("lip_sync"):
            visemes = self.timeline.visemes(self.duration_s, end_s)
        self.add(samples, visemes)
