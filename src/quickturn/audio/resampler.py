"""Sample-rate conversion for live audio."""

from typing import TYPE_CHECKING

import numpy as np

from quickturn.audio.samples import Samples, silence

if TYPE_CHECKING:
    import av

_FILTER_TAPS = 32  # FFmpeg's default, counted at the lower of the two rates


def to_frame(samples: Samples, sample_rate: int) -> "av.AudioFrame":
    import av

    row = np.ascontiguousarray(samples, np.float32)[None]
    frame = av.AudioFrame.from_ndarray(row, format="flt", layout="mono")
    frame.sample_rate = sample_rate
    return frame


class Resampler:
    """Holds back half a filter: 1 ms at 16 kHz, 2 ms at 8 kHz. The output is not shifted."""

    def __init__(self, from_rate: int, to_rate: int) -> None:
        self._from_rate = from_rate
        self._to_rate = to_rate
        self._restart()

    def push(self, samples: Samples) -> Samples:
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
