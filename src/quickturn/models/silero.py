"""Silero VAD: how likely each 32 ms frame is to hold speech."""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.models.onnx.session import OnnxSession, Tensor

FRAME_SAMPLES = 512
FRAME_MS = FRAME_SAMPLES * 1000 // LISTENING_RATE
CONTEXT_SAMPLES = 64
STATE_SHAPE = (1, 1, 128)
# The model learns a speaker's level, and is then deaf to anyone 30 dB quieter for a minute or more.
FORGET_FRAMES, SPOKEN_PROBABILITY = 12, 0.35
_FRESH: list[Tensor] = [np.zeros(STATE_SHAPE, np.float32)] * 2


class Silero:
    def __init__(self, folder: Path) -> None:
        # A frame takes about 0.1 ms: less than waking another thread would.
        self._session = OnnxSession(folder / "silero.onnx", threads=1, tiny=True)

    def stream(self) -> "SpeechDetector":
        return SpeechDetector(self._session)

    def stream_of_anyone(self) -> "SpeechDetector":
        """For several speakers, near and far. A caller's own stream should ignore the far ones."""
        return _Forgetful(self._session)


class SpeechDetector:
    """The model's memory of one stream of audio."""

    def __init__(self, session: OnnxSession) -> None:
        self._session = session
        self._state = _FRESH
        self._pending = silence(CONTEXT_SAMPLES)

    def push(self, samples: Samples) -> list[tuple[Samples, float]]:
        """Returns each frame that is now whole, with its probability."""
        pending, size = np.concatenate([self._pending, samples]), CONTEXT_SAMPLES + FRAME_SAMPLES
        if len(pending) < size:
            self._pending = pending
            return []
        windows = sliding_window_view(pending, size)[::FRAME_SAMPLES].copy()
        self._pending = pending[len(windows) * FRAME_SAMPLES :]
        return list(zip(windows[:, CONTEXT_SAMPLES:], self._score(windows), strict=True))

    def _score(self, windows: Tensor) -> list[float]:
        probabilities, *self._state = self._session(windows, *self._state)
        return list(probabilities.ravel().tolist())


class _Forgetful(SpeechDetector):
    """It starts afresh in each pause, at the same frame however the audio is divided."""

    _frames_left = 0

    def _score(self, windows: Tensor) -> list[float]:
        scores: list[float] = []
        while len(scores) < len(windows):
            for probability in super()._score(windows[len(scores) :]):
                scores.append(probability)
                spoken = probability >= SPOKEN_PROBABILITY
                self._frames_left = FORGET_FRAMES if spoken else self._frames_left - 1
                if not self._frames_left:
                    self._state = _FRESH
                    break
        return scores
