"""Audio in memory: mono float32 between -1 and 1."""

from collections import deque
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from quickturn.runtime.errors import InputError

Samples: TypeAlias = NDArray[np.float32]

LISTENING_RATE = 16_000  # what every model that listens takes


def silence(count: int) -> Samples:
    return np.zeros(count, np.float32)


def clipped(samples: Samples) -> Samples:
    """A copy within range. One NaN would otherwise spread through every filter and model."""
    return np.where(np.isfinite(samples), samples, 0).clip(-1, 1)


def level_db(samples: Samples) -> float:
    return float(10 * np.log10(np.square(samples).mean() + 1e-10))


def blocks_of(samples: Samples) -> Iterator[Samples]:
    """A program's own samples, checked and a second at a time."""
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise InputError(
            f"Samples must be one channel of floats between -1 and 1 at {LISTENING_RATE} Hz, "
            f"not {samples.dtype} in the shape {samples.shape}."
        )
    for start in range(0, len(samples), LISTENING_RATE):
        yield clipped(samples[start : start + LISTENING_RATE].astype(np.float32))


def resample(samples: Samples, from_rate: int, to_rate: int) -> Samples:
    from quickturn.audio.resampler import Resampler

    resampler = Resampler(from_rate, to_rate)
    return np.concatenate([resampler.push(samples), resampler.flush()])


WORD_LEAD_S = 0.2  # word times are rough, and a clipped first sound costs a word


class RecentAudio:
    def __init__(self, length_s: float) -> None:
        self._length = length_s * LISTENING_RATE
        self._blocks = deque[tuple[int, Samples]]()
        self._samples = 0

    @property
    def end_s(self) -> float:
        return self._samples / LISTENING_RATE

    def add(self, samples: Samples) -> None:
        if len(samples):
            self._blocks.append((self._samples, samples))
            self._samples += len(samples)
        while len(self._blocks) > 1 and self._blocks[1][0] < self._samples - self._length:
            self._blocks.popleft()

    def around(self, start_s: float, end_s: float) -> list[Samples]:
        """Views, in order, of as much of it as is left."""
        start, end = round((start_s - WORD_LEAD_S) * LISTENING_RATE), round(end_s * LISTENING_RATE)
        found = []
        for first, block in reversed(self._blocks):
            if first < end:
                found.append(block[max(start - first, 0) : end - first])
            if first <= start:
                break
        return found[::-1]
