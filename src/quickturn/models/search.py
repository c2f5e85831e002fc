"""Greedy and beam search over a decoder's logits, for Whisper and the translation models.

Greedy search verifies a draft in one pass. Both stop a loop as soon as it shows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from quickturn.models.onnx.session import Tensor
from quickturn.runtime.scheduler import Steps

# People repeat themselves too, so only this much of one pattern counts as a loop.
LOOP_REPEATS = 4
LOOP_TOKENS = 20
REJOIN_TOKENS = 5  # how far into a draft the output may pick it up again


@dataclass(eq=False)
class DecodeRow:
    """One output sequence being decoded: a row of the decoder's batch."""

    end: int  # the token that finishes it
    limit: int  # the most tokens that it may have
    draft: list[int] = field(default_factory=list)  # a guess at the tokens still to come
    slot: int = 0  # where the decoder keeps its state
    shortlist: Tensor | None = None  # the token of each column of logits, if not its number
    tokens: list[int] = field(default_factory=list)
    guesses: list[int] = field(default_factory=list)  # the part of the draft to verify next
    copies: dict[int, list[int]] = field(default_factory=dict)  # what to guess after a token
    log_probabilities: list[float] | None = None  # of each token, and then of the end
    may_repeat: int = 0  # up to this many tokens, repetition is not taken for a loop
    finished: bool = False
    looped: bool = False

    def add(self, column: int) -> int:
        """Append and return the token of a column of logits. An end or a loop finishes the row."""
        token = column if self.shortlist is None else self.shortlist.item(column)
        if token == self.end:
            self.finished = True
            return token
        self.tokens.append(token)
        excess = _looping_tokens(self.tokens) if len(self.tokens) > self.may_repeat else 0
        if excess or len(self.tokens) >= self.limit:
            del self.tokens[len(self.tokens) - excess :]
            self.finished = True
            self.looped = True
        return token

    def accept(self, columns: Sequence[int]) -> int:
        """Add the best column of each place, up to the first wrong guess. Return how many."""
        for taken, column in enumerate(columns, 1):
            token = self.add(column)
            if self.finished or taken > len(self.guesses) or token != self.guesses[taken - 1]:
                break
            del self.draft[0]
        else:
            self.guesses = self.draft.copy()
            return taken
        # After a changed word or comma, the draft is picked up again where the output rejoins it.
        self.guesses = []
        if token in self.draft[:REJOIN_TOKENS]:
            self.guesses = self.draft[self.draft.index(token) + 1 :]
            self.draft = self.guesses.copy() or self.draft
        elif token in self.copies:
            self.guesses = self.copies[token].copy()
            self.draft = self.copies[token].copy()
        return taken


class BatchDecoder(Protocol):
    """A decoder that scores the next token of several rows at once."""

    def scores(self, rows: Sequence[DecodeRow]) -> Steps[Tensor]:
        """Return logits by row, then by place: after its tokens, and after some of its guesses."""


def decode_rows(decoder: BatchDecoder, rows: Sequence[DecodeRow]) -> Steps[None]:
    """Finish each row greedily. Any draft gives the same result; a good one gives it sooner."""
    live = list(rows)
    for row in live:
        row.guesses = row.draft.copy()
    while live:
        logits = yield from decoder.scores(live)
        best = logits.argmax(-1).tolist()
        for index in reversed(range(len(live))):
            row = live[index]
            taken = row.accept(best[index])
            if row.log_probabilities is not None:
                row.log_probabilities += log_softmax(logits[index, :taken]).max(-1).tolist()
            if row.finished:
                live[index] = live[-1]  # so the decoder moves one row's state, not all later ones
                live.pop()


def log_softmax(logits: Tensor) -> Tensor:
    """Turn logits into log probabilities along the last axis."""
    shifted: Tensor = logits - logits.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted


def _looping_tokens(tokens: Sequence[int]) -> int:
    """Count the tokens at the end that only repeat a pattern. It is 0 if there is no loop."""
    if len(tokens) < LOOP_TOKENS or tokens.count(tokens[-1]) < LOOP_REPEATS:
        return 0
    for period in range(1, len(tokens) // LOOP_REPEATS + 1):
        span = max(period * LOOP_REPEATS, LOOP_TOKENS)
        if tokens[-span:-period] == tokens[period - span :]:
            while span < len(tokens) and tokens[-span - 1] == tokens[period - span - 1]:
                span += 1
            return span - period
    return 0


@dataclass
class _Beam:
    """The rows of one sentence, each with the sum of its log probabilities."""

    width: int
    live: dict[DecodeRow, float]
    finished: dict[DecodeRow, float] = field(default_factory=dict)

    def advance(self, logits: Tensor) -> None:
        """Extend the live rows by a token, and keep the best `width` of the results."""
        parents = list(self.live)
        totals = np.array(list(self.live.values()), np.float32)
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
        """Sort the finished rows by mean log probability. By the sum, the shortest would win."""
        return sorted(self.finished, key=lambda row: (row.looped, -self.finished[row]))


def search_beams(
    decoder: BatchDecoder, rows: Sequence[DecodeRow], width: int
) -> Steps[list[list[DecodeRow]]]:
    """Beam search: return the ways to finish each row, best first."""
    beams = [_Beam(width, {row: 0.0}) for row in rows]
    while growing := [beam for beam in beams if beam.live]:
        logits = yield from decoder.scores([row for beam in growing for row in beam.live])
        for beam in growing:
            own, logits = np.split(logits, [len(beam.live)])
            beam.advance(own[:, 0])
            yield
    return [beam.ranked() for beam in beams]
