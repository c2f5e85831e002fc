"""The two ends of Kokoro's vocoder: the tone that drives it, and the spectra that it writes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quickturn.audio.samples import Samples
from quickturn.models.graphs.sessions import Tensor

SAMPLE_RATE, FRAME_SAMPLES = 24_000, 300
WINDOW, HOP = 20, 5
BINS = WINDOW // 2 + 1
STEPS_PER_FRAME = FRAME_SAMPLES // HOP

# As the model was trained.
VOICED_FROM_HZ, TONE_LEVEL, VOICED_NOISE = 10, 0.1, 0.003

_HANN = np.hanning(WINDOW + 1)[:-1].astype(np.float32)
_NOISE = np.random.default_rng(0).standard_normal(4 * SAMPLE_RATE, np.float32)


def excitation(pitch_hz: Tensor, harmonics: Tensor, first_step: int, stop_step: int) -> Tensor:
    """[steps, magnitudes and phases] of a tone that follows the pitch of each frame.

    A step depends on where it is in the utterance, not on the stretch that is asked for.
    `harmonics` holds the weight of each harmonic, and then a bias.
    """
    at = np.arange(first_step * HOP - WINDOW // 2, (stop_step - 1) * HOP + WINDOW // 2)
    cycles = np.cumsum(pitch_hz, dtype=float) * FRAME_SAMPLES / SAMPLE_RATE
    turn = np.interp((at + 0.5) / FRAME_SAMPLES - 0.5, np.arange(len(cycles)), cycles) % 1
    weights, bias = harmonics[:-1], harmonics[-1]
    angles = np.arange(1, len(weights) + 1, dtype="f")[:, None] * (2 * np.pi * turn).astype("f")
    tone = TONE_LEVEL * (np.sin(angles) * weights[:, None]).sum(axis=0)
    noise = _NOISE.take(at, mode="wrap") * np.linalg.norm(weights)
    voiced = pitch_hz.take(at // FRAME_SAMPLES, mode="clip") > VOICED_FROM_HZ
    wave = np.tanh(np.where(voiced, tone + VOICED_NOISE * noise, TONE_LEVEL / 3 * noise) + bias)
    spectra = np.fft.rfft(sliding_window_view(wave, WINDOW)[::HOP] * _HANN)
    return np.concatenate([np.abs(spectra), np.angle(spectra)], axis=1, dtype=np.float32)


def waveform(outputs: Tensor) -> Samples:
    """Adds up the windows of all steps. The result starts at the middle of the second one."""
    magnitudes, phases = np.exp(outputs[:, :BINS]), np.sin(outputs[:, BINS:])
    windows = np.fft.irfft(magnitudes * (np.cos(phases) + 1j * np.sin(phases))) * _HANN
    parts = windows.reshape(len(windows), -1, HOP)
    overlap = parts.shape[1]
    hops = sum(parts[overlap - 1 - n : len(parts) - n, n] for n in range(overlap))
    return np.asarray(hops / (np.square(_HANN).sum() / HOP), np.float32).ravel()
