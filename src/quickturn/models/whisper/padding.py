"""What stands in for Whisper's 30 seconds of padding, and how it is chosen.

Cutting the window short ruins the output, because every layer attends to the padding. But most of
it looks the same after any clip, so its keys and values are measured when the model is built.
Attention to it is very uneven: a few positions, such as the last dozen, draw much of it. So the
stored positions lie close together where attention is strong, and each stands for many where it is
weak. The large models also keep notes on the clip in those few. They are its landmarks, and are
encoded with every clip.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from quickturn.models.onnx.session import Tensor

WINDOW_POSITIONS = 1500
FIRST_LANDMARK = 300  # a clip's own audio usually fills the positions before this
EVENNESS = 0.7  # a stored position stands for an equal share of attention to this power
FORMAT_3_STRIDE = 7  # builds of that format stored every seventh position


@dataclass(frozen=True)
class PaddingPlan:
    """How much padding a size of Whisper needs."""

    stored: int
    landmarks: int
    averaged: bool  # a stored position is the mean of those it stands for, not the middle one
    tail_s: float  # how much is encoded straight after a finished clip


# Each plan is the cheapest found whose token probabilities stay close to the full window's, on
# accented, noisy and foreign speech. Base and small gain from a tail, and turbo from landmarks.
SMALL_PLAN = PaddingPlan(stored=200, landmarks=0, averaged=False, tail_s=1.2)
LARGE_PLAN = PaddingPlan(stored=80, landmarks=40, averaged=True, tail_s=0.4)
LARGE_WIDTH = 1024


@dataclass(frozen=True)
class Padding:
    """A model's measured padding."""

    states: Tensor  # each attention's keys and values: [tensor, 1, head, stored, width]
    positions: Tensor  # of the stored ones, in order
    counts: Tensor  # how many positions each stands for
    landmarks: Tensor  # their positions, in order
    landmark_inputs: Tensor  # the stem's output for each, less its output for silence
    tail_s: float

    @classmethod
    def choose(cls, states: list[Tensor], inputs: Tensor, attention: Tensor) -> Self:
        """Reduce a full window's `states`, given the `attention` that each position drew."""
        plan = LARGE_PLAN if inputs.shape[-1] >= LARGE_WIDTH else SMALL_PLAN
        ranked = FIRST_LANDMARK + np.argsort(-attention[FIRST_LANDMARK:])
        landmarks = np.sort(ranked[: plan.landmarks])
        others = np.setdiff1d(np.arange(WINDOW_POSITIONS), landmarks)
        runs = split_evenly(others, attention[others] ** EVENNESS, plan.stored)
        middles = np.array([run[len(run) // 2] for run in runs])
        sources = runs if plan.averaged else middles[:, None]
        stored = [
            np.stack([tensor[:, :, source].mean(axis=2) for source in sources], axis=2)
            for tensor in states
        ]
        counts = np.array([len(run) for run in runs])
        return cls(np.stack(stored), middles, counts, landmarks, inputs[:, landmarks], plan.tail_s)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a built model's padding. A build of format 3 has only the states."""
        states = np.load(folder / "padding.npy")
        if not (folder / "padding.npz").exists():
            positions = np.arange(FORMAT_3_STRIDE // 2, WINDOW_POSITIONS, FORMAT_3_STRIDE)
            counts = np.full(len(positions), FORMAT_3_STRIDE)
            return cls(states, positions, counts, np.arange(0), np.empty(0), SMALL_PLAN.tail_s)
        with np.load(folder / "padding.npz") as saved:
            return cls(states, **{**saved, "tail_s": float(saved["tail_s"])})

    def save(self, folder: Path) -> None:
        layout = dict(vars(self))
        np.save(folder / "padding.npy", layout.pop("states"))
        np.savez(folder / "padding.npz", **layout)


def split_evenly(positions: Tensor, weights: Tensor, count: int) -> list[Tensor]:
    """Split positions into about `count` runs of equal weight. A heavy one is a run by itself."""
    shares = weights * count / weights.sum()
    while shares.max() > 1.01:
        shares = np.minimum(shares, 1)
        shares *= count / shares.sum()
    run_of_each = (np.cumsum(shares) - shares / 2).astype(int)
    is_heavy = shares >= 1
    ends = (np.diff(run_of_each) > 0) | is_heavy[:-1] | is_heavy[1:]
    return np.split(positions, np.flatnonzero(ends) + 1)
