"""Fits the end-of-turn network to replayed turns, and chooses its waits on turns it did not see."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from quickturn.conversation.endpointing import CHECK_SILENCES_MS
from quickturn.lab.turns.recordings import TurnRecording
from quickturn.lab.turns.replay import Replay, by_model, measure
from quickturn.models.onnx.session import Tensor
from quickturn.models.turn_end import TurnEndNetwork, WaitCurve
from quickturn.runtime.errors import InputError

FOLDS = 4
MIN_EXAMPLES = 20  # of ends, and of pauses inside turns
UNITS = 64
EPOCHS = 8
MIN_STEPS = 300
BATCH = 128
LEARNING_RATE = 5e-4
TUNING_RATE = 5e-5
WEIGHT_DECAY = 1.0
INPUT_DROPOUT = 0.5
# The network also learns how much speech was still to come, which says more than yes or no.
REMAINDER_WEIGHT = 0.5
SYNTHESISED_WEIGHT = 0.5
THRESHOLDS = np.arange(-4, 9, 0.25)


@dataclass(frozen=True)
class _Examples:
    """A row for each check that found words."""

    summaries: Tensor
    checks: Tensor  # which of a pause's checks it was
    is_end: Tensor
    remainders: Tensor  # the logarithm of the speech still to come
    weights: Tensor
    groups: Tensor

    @classmethod
    def of(cls, replays: Sequence[Replay]) -> "_Examples":
        rows = []
        for replay in replays:
            group = replay.recording.group
            weight = 1.0 if group else SYNTHESISED_WEIGHT
            for pause in replay.pauses:
                remainder = 0.0 if pause.is_end else np.log1p(-pause.start_ms / 300)
                for number, check in enumerate(pause.checks):
                    # Where a recording runs out the room falls silent, which gives its end away.
                    if check.summary is not None and (check.is_recorded or number == 0):
                        rows.append((check.summary, number, pause.is_end, remainder, weight, group))
        ends = sum(row[2] for row in rows if row[1] == 0)
        inside = sum(not row[2] for row in rows if row[1] == 0)
        if min(ends, inside) < MIN_EXAMPLES:
            raise InputError(
                f"Training needs at least {MIN_EXAMPLES} turns, and as many pauses inside turns. "
                f"These recordings have {ends} and {inside}."
            )
        return cls(*(np.array(column) for column in zip(*rows, strict=True)))


def train(
    replays: Sequence[Replay], cut_off_share: float, start: TurnEndNetwork | None
) -> tuple[TurnEndNetwork, WaitCurve]:
    """Returns a network fitted to all turns, and waits that cut off this share by default.

    It is tuned from `start`, if there is one. The original recordings are left scored by networks
    that saw none of their groups.
    """
    examples = _Examples.of(replays)
    originals = [replay for replay in replays if replay.recording.is_original]
    groups = groups_of([replay.recording for replay in originals])
    for fold in range(min(FOLDS, len(groups))):
        held_out = groups[fold::FOLDS]
        network = _fit(examples, np.flatnonzero(~np.isin(examples.groups, held_out)), start)
        score(network, [replay for replay in originals if replay.recording.group in held_out])
    network = _fit(examples, np.arange(len(examples.groups)), start)
    return network, _calibrate(originals, cut_off_share)


def score(network: TurnEndNetwork, replays: Sequence[Replay]) -> None:
    """Give each check its score."""
    for replay in replays:
        for pause in replay.pauses:
            for number, check in enumerate(pause.checks):
                if check.summary is not None:
                    check.score = network.score(check.summary.astype(np.float32), number)


def groups_of(recordings: Sequence[TurnRecording]) -> list[str]:
    """Their groups, in a shuffled order that is always the same."""
    groups = {recording.group for recording in recordings}
    if len(groups) < 2:
        raise InputError("Training needs two or more groups or speakers, to test on one of them.")
    return sorted(groups, key=lambda group: zlib.crc32(group.encode()))


def _calibrate(replays: Sequence[Replay], cut_off_share: float) -> WaitCurve:
    fixed = (WaitCurve(np.array([threshold]), np.ones(1)) for threshold in THRESHOLDS)
    points = [measure(replays, by_model(curve)) for curve in fixed]
    means_ms = np.maximum.accumulate([point.mean_ms for point in points])
    shares = np.minimum.accumulate([point.cut_off_share for point in points])
    default_ms = np.interp(-cut_off_share, -shares, means_ms)
    means_ms, firsts = np.unique(means_ms, return_index=True)
    return WaitCurve(THRESHOLDS[firsts], means_ms / default_ms)


def _fit(examples: _Examples, rows: Tensor, start: TurnEndNetwork | None) -> TurnEndNetwork:
    """AdamW, with dropout on the inputs and a learning rate that falls to nothing."""
    random = np.random.default_rng(0)
    inputs = examples.summaries[rows].astype(np.float32)
    mean = inputs.mean(axis=0)
    deviation = inputs.std(axis=0) + 1e-3
    inputs -= mean
    inputs /= deviation

    width, checks = inputs.shape[1], len(CHECK_SILENCES_MS)
    parameters = [
        random.standard_normal((width, UNITS), np.float32) * 0.1 / width**0.5,
        np.zeros(UNITS, np.float32),
        random.standard_normal((checks + 1, UNITS), np.float32) / UNITS**0.5,
        np.zeros(checks + 1, np.float32),
    ]
    if start:
        parameters[0][:] = start.hidden_weights * deviation[:, None]
        parameters[1][:] = start.hidden_bias + mean @ start.hidden_weights
        parameters[2][:] = np.vstack([start.output_weights, np.zeros(UNITS)])
        parameters[3][:checks] = start.output_bias
    anchor = parameters[0].copy() if start else 0  # what the weights decay towards
    momenta = [np.zeros_like(each) for each in parameters]
    squares = [np.zeros_like(each) for each in parameters]
    steps = max(EPOCHS * len(rows) // BATCH, MIN_STEPS)
    highest_rate = TUNING_RATE if start else LEARNING_RATE
    for step in range(1, steps + 1):
        batch = random.integers(len(rows), size=BATCH)
        kept = random.random(width, np.float32) >= INPUT_DROPOUT
        dropped = inputs[batch] * (kept / np.float32(1 - INPUT_DROPOUT)).astype(np.float32)
        gradients = _gradients(parameters, dropped, examples, rows[batch])
        rate = highest_rate * min(step / 50, 1) * (1 - step / steps)
        for each, gradient, momentum, square in zip(
            parameters, gradients, momenta, squares, strict=True
        ):
            momentum += 0.1 * (gradient - momentum)
            square += max(0.01, 1 / step) * (gradient**2 - square)
            each -= rate * momentum / (np.sqrt(square) + 1e-8)
        parameters[0] -= rate * WEIGHT_DECAY * (parameters[0] - anchor)

    hidden_weights, hidden_bias, output_weights, output_bias = parameters
    hidden_weights /= deviation[:, None]
    hidden_bias -= mean @ hidden_weights
    return TurnEndNetwork(
        hidden_weights, hidden_bias, output_weights[:checks], output_bias[:checks]
    )


def _gradients(
    parameters: Sequence[Tensor], inputs: Tensor, examples: _Examples, rows: Tensor
) -> list[Tensor]:
    """Of the cross-entropy at each row's own check, and the squared error of the remainder."""
    hidden_weights, hidden_bias, output_weights, output_bias = parameters
    hidden = np.maximum(inputs @ hidden_weights + hidden_bias, 0)
    outputs = hidden @ output_weights.T + output_bias
    own = np.arange(len(rows)), examples.checks[rows]
    errors = np.zeros_like(outputs)
    errors[own] = (1 + np.tanh(outputs[own] / 2)) / 2 - examples.is_end[rows]
    errors[:, -1] = REMAINDER_WEIGHT * (outputs[:, -1] - examples.remainders[rows])
    errors *= examples.weights[rows, None] / len(rows)
    hidden_errors = (errors @ output_weights) * (hidden > 0)
    return [inputs.T @ hidden_errors, hidden_errors.sum(0), errors.T @ hidden, errors.sum(0)]
