"""Noise removal."""

import numpy as np

from quickturn.audio.echo import STEP
from quickturn.audio.samples import LISTENING_RATE, Samples, silence


class NoiseRemover:
    """Takes steady noise out of a microphone, with WebRTC's suppressor."""

    def __init__(self) -> None:
        from pywebrtc_audio import NoiseSuppressor

        self._suppressor = NoiseSuppressor(LISTENING_RATE)
        self._unread = silence(0)

    def clean(self, samples: Samples) -> Samples:
        """Remove the noise from 16 kHz audio. What does not fill a step waits for the next call."""
        samples = np.concatenate([self._unread, samples])
        whole, self._unread = np.split(samples, [len(samples) // STEP * STEP])
        return self._suppressor.process(whole) if len(whole) else whole
