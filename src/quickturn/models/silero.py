"""Silero VAD: how likely each 32 ms frame is to hold speech."""

from pathlib import Path

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.models.onnx.session import OnnxSession, Tensor

FRAME_SAMPLES = 512
FRAME_MS = FRAME_SAMPLES * 1000 // LISTENING_RATE
CONTEXT_SAMPLES = 64
STATE_SHAPE = (1, 1, 128)
# The model learns a speaker's level, and is then deaf to anyone 30 dB quieter for a minute or more.
FORGET_FRAMES = 12
SPOKEN_PROBABILITY = 0.35
_INITIAL_STATE: list[Tensor] = [np.zeros(STATE_SHAPE, np.float32)] * 2


class Silero:
    """The voice activity model, which all streams share."""

    def __init__(self, folder: Path) -> None:
        # A frame takes about 0.1 ms: less than waking another thread would.
        self._session = OnnxSession(folder / "silero.onnx", threads=1, tiny=True)

    def stream(self) -> "SpeechDetector":
        """Start a detector for one speaker. It learns their level and ignores distant voices."""
        return SpeechDetector(self._session)

    def stream_of_anyone(self) -> "SpeechDetector":
        """Start a detector for several speakers, near and far."""
        return _ResettingDetector(self._session)


class SpeechDetector:
    """Scores one stream of audio, keeping the model's state between calls."""

    def __init__(self, session: OnnxSession) -> None:
        self._session = session
        self._state = _INITIAL_STATE
        self._pending = silence(CONTEXT_SAMPLES)

    def push(self, samples: Samples) -> list[tuple[Samples, float]]:
        """Add audio, and return each frame that is now whole with its probability of speech."""
        pending = np.concatenate([self._pending, samples])
        size = CONTEXT_SAMPLES + FRAME_SAMPLES
        if len(pending) < size:
            self._pending = pending
            return []
        starts = range(0, len(pending) - size + 1, FRAME_SAMPLES)
        windows = np.array([pending[start : start + size] for start in starts])
        self._pending = pending[len(windows) * FRAME_SAMPLES :]
        return list(zip(windows[:, CONTEXT_SAMPLES:], self._score(windows), strict=True))

    def _score(self, windows: Tensor) -> list[float]:
        probabilities, *self._state = self._session(windows, *self._state)
        return list(probabilities.ravel().tolist())


class _ResettingDetector(SpeechDetector):
    """Resets the model's state in each pause, at the same frame however the audio is divided."""

    _frames_left = 0

    def _score(self, windows: Tensor) -> list[float]:
        scores: list[float] = []
        while len(scores) < len(windows):
            for probability in super()._score(windows[len(scores) :]):
                scores.append(probability)
                spoken = probability >= SPOKEN_PROBABILITY
                self._frames_left = FORGET_FRAMES if spoken else self._frames_left - 1
                if not self._frames_left:
                    self._state = _INITIAL_STATE
                    break
        return scores
