"""A call's audio as WebRTC frames, in each direction."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
from aiortc import MediaStreamTrack
from aiortc.mediastreams import MediaStreamError

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.runtime.errors import LimitError

TRACK_RATE = 48_000  # Opus's own, so that a reply is resampled once
FRAME_S = 0.02
FRAME_SAMPLES = int(TRACK_RATE * FRAME_S)
_MAX_LATE_S = 0.2  # after a longer stall the clock starts again, in place of a burst
_MAX_UNPLAYED_S = 600  # a client can ask for replies faster than they play
_MAX_LOSS_S = 0.4  # a longer gap is a muted microphone, which the listener sees for itself


class ReplyTrack(MediaStreamTrack):
    """Plays what it is given in real time, and silence in between."""

    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self._frames: deque[Samples] = deque()
        self._rest = silence(0)  # less than a frame, which waits for more so as not to click
        self._empty = asyncio.Event()
        self._due_s = 0.0
        self._sent_samples = 0

    async def play(self, samples: Samples) -> None:
        if len(self._frames) * FRAME_S > _MAX_UNPLAYED_S:
            raise LimitError(f"Over {_MAX_UNPLAYED_S} s of replies were waiting to be played.")
        samples = np.concatenate([self._rest, samples])
        whole = len(samples) - len(samples) % FRAME_SAMPLES
        self._frames.extend(samples[:whole].reshape(-1, FRAME_SAMPLES))
        self._rest = samples[whole:]

    async def clear(self) -> None:
        self._frames.clear()
        self._rest = silence(0)

    async def drain(self) -> None:
        await self.play(silence(-len(self._rest) % FRAME_SAMPLES))
        self._empty.clear()
        await self._empty.wait()

    async def recv(self) -> av.AudioFrame:
        now_s = time.monotonic()
        self._due_s = now_s if now_s - self._due_s > _MAX_LATE_S else self._due_s + FRAME_S
        await asyncio.sleep(self._due_s - now_s)
        if not self._frames:
            self._empty.set()
        samples = self._frames.popleft() if self._frames else silence(FRAME_SAMPLES)
        self._sent_samples += FRAME_SAMPLES
        return track_frame(samples, self._sent_samples - FRAME_SAMPLES)


def track_frame(samples: Samples, position: int) -> av.AudioFrame:
    levels = np.frombuffer(wire.encode(samples, "pcm16"), np.int16)
    frame = av.AudioFrame.from_ndarray(levels[None], format="s16", layout="mono")
    frame.sample_rate, frame.time_base, frame.pts = TRACK_RATE, Fraction(1, TRACK_RATE), position
    return frame


async def heard(
    track: MediaStreamTrack, sample_rate: int = LISTENING_RATE
) -> AsyncIterator[Samples]:
    """Mono samples until the track ends. Lost packets become silence, to keep the time."""
    resampler, source, due_s = None, None, None
    with suppress(MediaStreamError):
        while True:
            frame = await track.recv()
            assert isinstance(frame, av.AudioFrame)
            if resampler is None or source != frame.sample_rate:  # the codec may change
                resampler = av.AudioResampler("fltp", rate=sample_rate, threads=1)
                source = frame.sample_rate
            start_s = frame.time or 0.0
            if due_s is not None and FRAME_S / 4 < start_s - due_s <= _MAX_LOSS_S:
                yield silence(round((start_s - due_s) * sample_rate))
            due_s = start_s + frame.samples / frame.sample_rate
            for converted in resampler.resample(frame):
                # FFmpeg's own mix of two equal channels would be 3 dB louder than either.
                yield converted.to_ndarray().mean(axis=0, dtype=np.float32)
