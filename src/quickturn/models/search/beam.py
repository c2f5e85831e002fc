"""Beam search, on the rows and decoders of greedy.py."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from quickturn.models.graphs.sessions import Tensor
from quickturn.models.search.greedy import BatchDecoder, DecodeRow, log_softmax
from quickturn.runtime.scheduler import Steps


@dataclass
class _Beam:
    """The rows of one sentence, each with the sum of its log probabilities."""

    width: int
    live: dict[DecodeRow, float]
    finished: dict[DecodeRow, float] = field(default_factory=dict)

    def advance(self, logits: Tensor) -> None:
        parents, totals = list(self.live), np.array(list(self.live.values()), np.float32)
        scores = (log_softmax(logits) + totals[:, None]).ravel()
        # Each parent can end once, so twice the width always leaves enough that go on.
        count = min(2 * self.width, len(scores))
        best = np.argpartition(scores, -count)[-count:].tolist()
        self.live = {}
        for rank, index in enumerate(sorted(best, key=lambda index: (-scores[index], index))):
            if len(self.live) == self.width:
                break
            parent, column = divmod(index, logits.shape[-1])
            row = replace(parents[parent], tokens=parents[parent].tokens.copy())
            row.add(column)
            if not row.finished:
                self.live[row] = float(scores[index])
            elif rank < self.width:
                self.finished[row] = float(scores[index]) / (len(parents[parent].tokens) + 1)
        if len(self.finished) >= self.width:
            self.live = {}

    def ranked(self) -> list[DecodeRow]:
        """By log probability a token, or the shortest would always win."""
        return sorted(self.finished, key=lambda row: (row.looped, -self.finished[row]))


def search_beams(
    decoder: BatchDecoder, rows: Sequence[DecodeRow], width: int
) -> Steps[list[list[DecodeRow]]]:
    """For each row, the ways to finish it, best first."""
    beams = [_Beam(width, {row: 0.0}) for row in rows]
    while growing := [beam for beam in beams if beam.live]:
        logits = yield from decoder.scores([row for beam in growing for row in beam.live])
        for beam in growing:
            own, logits = np.split(logits, [len(beam.live)])
            beam.advance(own[:, 0])
            yield
    return [beam.ranked() for beam in beams]
