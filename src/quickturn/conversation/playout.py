"""Sends one reply's sound just ahead of its playback, so that it can pause at any moment."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from quickturn.audio.samples import Samples
from quickturn.conversation.events import (
    Event,
    ReplyAudio,
    ReplyPaused,
    ReplyResumed,
    ReplyVisemes,
)
from quickturn.conversation.line import Line
from quickturn.tts.visemes import Viseme

PACKET_S = 0.02
FADE_S = 0.005  # a wave that is cut anywhere clicks


class Playout:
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
