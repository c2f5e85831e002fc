"""End-of-turn models, which tell whether a pause ends the speaker's turn.

`TurnEndModel` is a small network that reads the state which Whisper has computed anyway.
`SmartTurn` listens to the audio itself, for recognisers and languages that have no such network.
"""

import math
import zipfile
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.models.onnx.session import OnnxSession, Tensor
from quickturn.models.whisper.network import log_mel
from quickturn.runtime.errors import InputError, describe_os_error
from quickturn.runtime.files import replacing

FORMAT = 1  # raise it when the summaries or the network change
SHIPPED = Path(__file__).with_name("turn_models")

# The wait falls from the longest to the shortest as the score passes a threshold.
SHORTEST_WAIT_MS = 256
LONGEST_WAIT_MS = 2000

SMART_TURN_SAMPLES = 8 * LISTENING_RATE


def wait_at(score: float, threshold: float) -> float:
    """Return the wait in milliseconds for a pause with these log odds of being the turn's end."""
    doubt = (1 - math.tanh((score - threshold) / 2)) / 2
    return SHORTEST_WAIT_MS + (LONGEST_WAIT_MS - SHORTEST_WAIT_MS) * doubt


@dataclass(frozen=True)
class WaitCurve:
    """Thresholds, and the mean wait that each gave in training as a multiple of the default's."""

    thresholds: Tensor
    patiences: Tensor

    def wait_ms(self, score: float, patience: float) -> float:
        """Return the wait for a score, at the threshold that gives this patience.

        Past either end of the curve, patience scales the wait.
        """
        measured = min(max(patience, self.patiences[0]), self.patiences[-1])
        threshold = float(np.interp(measured, self.patiences, self.thresholds))
        return float(wait_at(score, threshold) * patience / measured)


@dataclass(frozen=True)
class TurnEndNetwork:
    """A network with one hidden layer, and an output for each check of a pause."""

    hidden_weights: Tensor  # [summary, units]
    hidden_bias: Tensor
    output_weights: Tensor  # [checks, units]
    output_bias: Tensor

    def score(self, summary: Tensor, check: int) -> float:
        """Return the log odds that the turn has ended, from a `Hypothesis.summary`."""
        # `einsum` stays on this thread, where `@` wakes BLAS threads that then spin on our cores.
        hidden = np.einsum("i,ij->j", summary, self.hidden_weights) + self.hidden_bias
        return float(np.maximum(hidden, 0) @ self.output_weights[check] + self.output_bias[check])


@dataclass(frozen=True)
class TurnEndModel:
    """A trained end-of-turn network with its wait curve. It fits one recogniser's weights."""

    network: TurnEndNetwork
    curve: WaitCurve
    recogniser: str  # its name, for messages
    fingerprint: str
    languages: tuple[str, ...]
    checksums: frozenset[int]  # of the recordings that it was trained on

    def save(self, path: Path) -> None:
        """Write the model as an .npz file."""
        # A byte a weight is enough, with a scale for each row.
        weights = self.network.hidden_weights
        scales = np.abs(weights).max(axis=1, keepdims=True) / 127 + 1e-12
        arrays = {
            **vars(self.network),
            **vars(self.curve),
            "hidden_weights": np.rint(weights / scales).astype(np.int8),
            "scales": scales,
            "recogniser": self.recogniser,
            "fingerprint": self.fingerprint,
            "languages": self.languages,
            "format": FORMAT,
            "checksums": np.array(sorted(self.checksums), np.uint32),
        }
        with replacing(path) as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a model that `save` wrote, or raise `InputError`."""
        try:
            with np.load(path) as saved:
                if saved["format"] != FORMAT:
                    raise InputError(
                        f"{path} is from another version of quickturn. Train it again."
                    )
                network = TurnEndNetwork(
                    saved["hidden_weights"] * saved["scales"],
                    saved["hidden_bias"],
                    saved["output_weights"],
                    saved["output_bias"],
                )
                curve = WaitCurve(saved["thresholds"], saved["patiences"])
                return cls(
                    network,
                    curve,
                    str(saved["recogniser"]),
                    str(saved["fingerprint"]),
                    tuple(saved["languages"].tolist()),
                    frozenset(saved["checksums"].tolist()),
                )
        except OSError as error:
            raise InputError(f"Cannot read {path}: {describe_os_error(error)}.") from None
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError(f"{path} is not a model from `quickturn turns train`.") from None


@cache
def shipped_models(fingerprint: str) -> tuple[TurnEndModel, ...]:
    """Return the models in the package that fit the recogniser with this fingerprint."""
    models = (TurnEndModel.load(path) for path in sorted(SHIPPED.glob("*.npz")))
    return tuple(model for model in models if model.fingerprint == fingerprint)


class SmartTurn:
    """Pipecat's Smart Turn model, which judges a turn by the sound of its last 8 seconds."""

    def __init__(self, path: Path, threads: int) -> None:
        self._session = OnnxSession(path, threads)

    def completeness(self, samples: Samples) -> float:
        """Return the probability that the turn is over."""
        window = np.pad(
            samples[-SMART_TURN_SAMPLES:], (max(SMART_TURN_SAMPLES - len(samples), 0), 0)
        )
        window = (window - window.mean()) / np.sqrt(window.var() + 1e-7)
        return float(self._session(log_mel(window, 80))[0].item())
