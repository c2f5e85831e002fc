"""Fits the end-of-turn network to replayed turns, and chooses its waits on turns it did not see."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
WARM_UP_STEPS = 50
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
class _CheckExamples:
    """The training set, with a row for each check that found words."""

    summaries: Tensor
    checks: Tensor  # which of a pause's checks it was
    is_end: Tensor
    remainders: Tensor  # the logarithm of the speech still to come
    weights: Tensor
    groups: Tensor

    @classmethod
    def of(cls, replays: Sequence[Replay]) -> "_CheckExamples":
        rows = []
        first_checks_are_ends = []
        for replay in replays:
            group = replay.recording.group
            weight = 1.0 if group else SYNTHESISED_WEIGHT
            for pause in replay.pauses:
                remainder = 0.0 if pause.is_end else np.log1p(-pause.start_ms / 300)
                for number, check in enumerate(pause.checks):
                    # Where a recording runs out the room falls silent, which gives its end away.
                    if check.summary is None or (number > 0 and not check.is_recorded):
                        continue
                    rows.append((check.summary, number, pause.is_end, remainder, weight, group))
                    if number == 0:
                        first_checks_are_ends.append(pause.is_end)
        ends = first_checks_are_ends.count(True)
        inside = first_checks_are_ends.count(False)
        if min(ends, inside) < MIN_EXAMPLES:
            raise InputError(
                f"Training needs at least {MIN_EXAMPLES} turns, and as many pauses inside turns. "
                f"These recordings have {ends} and {inside}."
            )
        columns = [np.array(column) for column in zip(*rows, strict=True)]
        return cls(*columns)


class _Parameters(NamedTuple):
    """A network in training, or its gradients. It has an output a check, and one more.

    That last output predicts the remainder, and is dropped from the finished network.
    """

    hidden_weights: Tensor
    hidden_bias: Tensor
    output_weights: Tensor
    output_bias: Tensor


def train(
    replays: Sequence[Replay], cut_off_share: float, start: TurnEndNetwork | None
) -> tuple[TurnEndNetwork, WaitCurve]:
    """Fit a network to all turns, and choose waits that cut off this share by default.

    It is tuned from `start`, if there is one. The original recordings are left scored by networks
    that saw none of their groups.
    """
    examples = _CheckExamples.of(replays)
    originals = [replay for replay in replays if replay.recording.is_original]
    groups = groups_of([replay.recording for replay in originals])
    for fold in range(min(FOLDS, len(groups))):
        held_out = groups[fold::FOLDS]
        network = _fit(examples, np.flatnonzero(~np.isin(examples.groups, held_out)), start)
        score(network, [replay for replay in originals if replay.recording.group in held_out])
    network = _fit(examples, np.arange(len(examples.groups)), start)
    return network, _calibrate(originals, cut_off_share)


def score(network: TurnEndNetwork, replays: Sequence[Replay]) -> None:
    """Set the score of each check that found words."""
    for replay in replays:
        for pause in replay.pauses:
            for number, check in enumerate(pause.checks):
                if check.summary is not None:
                    check.score = network.score(check.summary.astype(np.float32), number)


def groups_of(recordings: Sequence[TurnRecording]) -> list[str]:
    """Return their groups in a shuffled order that is always the same. There must be two."""
    groups = {recording.group for recording in recordings}
    if len(groups) < 2:
        raise InputError("Training needs two or more groups or speakers, to test on one of them.")
    return sorted(groups, key=lambda group: zlib.crc32(group.encode()))


def _calibrate(replays: Sequence[Replay], cut_off_share: float) -> WaitCurve:
    """Map each threshold to the patience that it stands for.

    That is its mean wait, over the mean wait that cuts off `cut_off_share` of these turns.
    """
    points = []
    for threshold in THRESHOLDS:
        fixed = WaitCurve(np.array([threshold]), np.ones(1))
        points.append(measure(replays, by_model(fixed)))
    means_ms = np.maximum.accumulate([point.mean_ms for point in points])
    shares = np.minimum.accumulate([point.cut_off_share for point in points])
    default_ms = np.interp(-cut_off_share, -shares, means_ms)
    means_ms, firsts = np.unique(means_ms, return_index=True)
    return WaitCurve(THRESHOLDS[firsts], means_ms / default_ms)


def _fit(examples: _CheckExamples, rows: Tensor, start: TurnEndNetwork | None) -> TurnEndNetwork:
    """Fit these rows by AdamW, with dropout on the inputs and a rate that falls to nothing."""
    random = np.random.default_rng(0)
    inputs = examples.summaries[rows].astype(np.float32)
    mean = inputs.mean(axis=0)
    deviation = inputs.std(axis=0) + 1e-3
    inputs -= mean
    inputs /= deviation

    width = inputs.shape[1]
    checks = len(CHECK_SILENCES_MS)
    parameters = _Parameters(
        random.standard_normal((width, UNITS), np.float32) * 0.1 / width**0.5,
        np.zeros(UNITS, np.float32),
        random.standard_normal((checks + 1, UNITS), np.float32) / UNITS**0.5,
        np.zeros(checks + 1, np.float32),
    )
    hidden_weights, hidden_bias, output_weights, output_bias = parameters  # changed in place
    if start:  # rewritten for standardised inputs
        hidden_weights[:] = start.hidden_weights * deviation[:, None]
        hidden_bias[:] = start.hidden_bias + mean @ start.hidden_weights
        output_weights[:] = np.vstack([start.output_weights, np.zeros(UNITS)])
        output_bias[:checks] = start.output_bias
    anchor = hidden_weights.copy() if start else 0  # what the weights decay towards
    momenta = [np.zeros_like(parameter) for parameter in parameters]
    mean_squares = [np.zeros_like(parameter) for parameter in parameters]
    steps = max(EPOCHS * len(rows) // BATCH, MIN_STEPS)
    highest_rate = TUNING_RATE if start else LEARNING_RATE
    for step in range(1, steps + 1):
        batch = random.integers(len(rows), size=BATCH)
        is_kept = random.random(width, np.float32) >= INPUT_DROPOUT
        dropout = np.where(is_kept, np.float32(1 / (1 - INPUT_DROPOUT)), np.float32(0))
        gradients = _gradients(parameters, inputs[batch] * dropout, examples, rows[batch])
        rate = highest_rate * min(step / WARM_UP_STEPS, 1) * (1 - step / steps)
        for parameter, gradient, momentum, mean_square in zip(
            parameters, gradients, momenta, mean_squares, strict=True
        ):
            momentum += 0.1 * (gradient - momentum)
            mean_square += max(0.01, 1 / step) * (gradient**2 - mean_square)
            parameter -= rate * momentum / (np.sqrt(mean_square) + 1e-8)
        hidden_weights -= rate * WEIGHT_DECAY * (hidden_weights - anchor)

    # The standardisation is folded into the first layer.
    hidden_weights /= deviation[:, None]
    hidden_bias -= mean @ hidden_weights
    return TurnEndNetwork(
        hidden_weights, hidden_bias, output_weights[:checks], output_bias[:checks]
    )


def _gradients(
    parameters: _Parameters, inputs: Tensor, examples: _CheckExamples, rows: Tensor
) -> _Parameters:
    """Differentiate cross-entropy at each row's check and squared error of the remainder."""
    hidden = np.maximum(inputs @ parameters.hidden_weights + parameters.hidden_bias, 0)
    outputs = hidden @ parameters.output_weights.T + parameters.output_bias
    own_check = (np.arange(len(rows)), examples.checks[rows])
    end_probabilities = (1 + np.tanh(outputs[own_check] / 2)) / 2
    errors = np.zeros_like(outputs)
    errors[own_check] = end_probabilities - examples.is_end[rows]
    errors[:, -1] = REMAINDER_WEIGHT * (outputs[:, -1] - examples.remainders[rows])
    errors *= examples.weights[rows, None] / len(rows)
    hidden_errors = np.where(hidden > 0, errors @ parameters.output_weights, 0)
    return _Parameters(
        inputs.T @ hidden_errors, hidden_errors.sum(0), errors.T @ hidden, errors.sum(0)
    )
