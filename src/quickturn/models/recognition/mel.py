"""The log-mel spectrogram that Whisper and Smart Turn listen to."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.models.graphs.sessions import Tensor

FFT_SAMPLES = 400
HOP_SAMPLES = 160
_HANN = np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)


def log_mel(samples: Samples, bands: int) -> Tensor:
    """Returns [1, bands, frames], with a frame every 10 ms."""
    padded = np.pad(samples, FFT_SAMPLES // 2, mode="reflect")
    spectrum = np.fft.rfft(sliding_window_view(padded, FFT_SAMPLES)[::HOP_SAMPLES][:-1] * _HANN)
    power = spectrum.real**2 + spectrum.imag**2
    # A sparse product, because a dense one wakes BLAS threads that then spin on our cores.
    bins, weights, starts = _filters(bands)
    level = np.log10(np.maximum(np.add.reduceat(power[:, bins] * weights, starts, axis=1), 1e-10))
    level = (np.maximum(level, level.max() - 8) + 4) / 4
    return np.ascontiguousarray(level.T[None], np.float32)


@cache
def _filters(bands: int) -> tuple[Tensor, Tensor, Tensor]:
    """Slaney's triangles of equal area: linear to 1 kHz (mel 15), logarithmic above."""
    log_step, nyquist = np.log(6.4) / 27, LISTENING_RATE / 2
    mels = np.linspace(0, 15 + np.log(nyquist / 1000) / log_step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(log_step * (mels - 15)))
    hertz = np.linspace(0, nyquist, FFT_SAMPLES // 2 + 1)
    corners = sliding_window_view(edges, 3)
    dense = np.array([np.interp(hertz, c, [0, 2 / (c[2] - c[0]), 0]) for c in corners], np.float32)
    band, bins = np.nonzero(dense)
    return bins, dense[band, bins], np.searchsorted(band, np.arange(bands))
