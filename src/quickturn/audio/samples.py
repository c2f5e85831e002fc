"""Audio in memory, as mono float32 between -1 and 1, and its conversion between sample rates.

FFmpeg does the resampling. It is imported only then, because translating text does without it.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from quickturn.runtime.errors import InputError

if TYPE_CHECKING:
    import av

Samples: TypeAlias = NDArray[np.float32]

LISTENING_RATE = 16_000  # what every model that listens takes
WORD_LEAD_S = 0.2  # word times are rough, and a clipped first sound costs a word
_FILTER_TAPS = 32  # FFmpeg's default, counted at the lower of the two rates


def silence(count: int) -> Samples:
    """Return this many samples of silence."""
    return np.zeros(count, np.float32)


def clipped(samples: Samples) -> Samples:
    """Return a copy within range. One NaN would otherwise spread through every filter and model."""
    return np.where(np.isfinite(samples), samples, 0).clip(-1, 1)


def level_db(samples: Samples) -> float:
    """Return the mean power in decibels below full scale. Silence is -100."""
    return 10 * math.log10(float(samples @ samples) / max(len(samples), 1) + 1e-10)


def blocks_of(samples: Samples) -> Iterator[Samples]:
    """Check 16 kHz samples that a user's program passed in, and yield them a second at a time."""
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise InputError(
            f"Samples must be one channel of floats between -1 and 1 at {LISTENING_RATE} Hz, "
            f"not {samples.dtype} in the shape {samples.shape}."
        )
    for start in range(0, len(samples), LISTENING_RATE):
        yield clipped(samples[start : start + LISTENING_RATE].astype(np.float32))


def to_frame(samples: Samples, sample_rate: int) -> "av.AudioFrame":
    """Wrap samples in a frame for FFmpeg."""
    import av

    row = np.ascontiguousarray(samples, np.float32)[None]
    frame = av.AudioFrame.from_ndarray(row, format="flt", layout="mono")
    frame.sample_rate = sample_rate
    return frame


def resample(samples: Samples, from_rate: int, to_rate: int) -> Samples:
    """Convert a whole clip to another sample rate."""
    resampler = Resampler(from_rate, to_rate)
    return np.concatenate([resampler.push(samples), resampler.flush()])


class Resampler:
    """Converts live audio to another sample rate, without shifting it in time.

    It holds back half a filter: 1 ms at 16 kHz, 2 ms at 8 kHz.
    """

    def __init__(self, from_rate: int, to_rate: int) -> None:
        self._from_rate = from_rate
        self._to_rate = to_rate
        self._restart()

    def push(self, samples: Samples) -> Samples:
        """Convert the next piece of the stream."""
        if self._from_rate == self._to_rate or not len(samples):
            return samples
        frames = self._filter.resample(to_frame(samples, self._from_rate))
        converted = np.concatenate([silence(0), *(frame.to_ndarray()[0] for frame in frames)])
        self._owed += len(samples) * self._to_rate - len(converted) * self._from_rate
        return converted

    def flush(self) -> Samples:
        """Return what was held back. The next `push` starts a new stream."""
        count = round(self._owed / self._from_rate)
        # FFmpeg's own flush loses a stream that is shorter than the filter; silence does not.
        padding = 2 * _FILTER_TAPS * (self._from_rate // self._to_rate + 1)
        tail = self.push(silence(padding))[:count]
        self._restart()
        return tail

    def _restart(self) -> None:
        import av

        # By default each filter graph would start a thread per core.
        self._filter = av.AudioResampler(rate=self._to_rate, threads=1)
        self._owed = 0  # output samples not yet returned, times `from_rate` to stay exact


class RecentAudio:
    """Keeps the last stretch of a 16 kHz stream, so that parts of it can be heard again."""

    def __init__(self, length_s: float) -> None:
        self._max_samples = length_s * LISTENING_RATE
        self._blocks: deque[tuple[int, Samples]] = deque()  # each with its place in the stream
        self._total_samples = 0

    @property
    def end_s(self) -> float:
        """The length of the whole stream so far."""
        return self._total_samples / LISTENING_RATE

    def add(self, samples: Samples) -> None:
        """Append a block, and drop those that are no longer needed."""
        if len(samples):
            self._blocks.append((self._total_samples, samples))
            self._total_samples += len(samples)
        oldest_needed = self._total_samples - self._max_samples
        while len(self._blocks) > 1 and self._blocks[1][0] < oldest_needed:
            self._blocks.popleft()

    def around(self, start_s: float, end_s: float) -> list[Samples]:
        """Return views of the audio from just before `start_s` to `end_s`, as far as it is kept."""
        start = round((start_s - WORD_LEAD_S) * LISTENING_RATE)
        end = round(end_s * LISTENING_RATE)
        views = []
        for block_start, block in reversed(self._blocks):
            if block_start < end:
                views.append(block[max(start - block_start, 0) : end - block_start])
            if block_start <= start:
                break
        views.reverse()
        return views
