"""Smart Turn: how likely it is, from the sound of the last 8 seconds, that a turn is over."""

from pathlib import Path

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.models.graphs.sessions import OnnxSession
from quickturn.models.recognition.mel import log_mel

SMART_TURN_SAMPLES = 8 * LISTENING_RATE


class SmartTurn:
    def __init__(self, path: Path, threads: int) -> None:
        self._session = OnnxSession(path, threads)

    def completeness(self, samples: Samples) -> float:
        window = np.pad(
            samples[-SMART_TURN_SAMPLES:], (max(SMART_TURN_SAMPLES - len(samples), 0), 0)
        )
        window = (window - window.mean()) / np.sqrt(window.var() + 1e-7)
        return float(self._session(log_mel(window, 80))[0].item())
