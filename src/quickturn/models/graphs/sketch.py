"""A low-rank sketch of an output projection, which finds the few tokens worth scoring exactly.

The projection is 43% of the weights that t5-small reads for each token. The sketch reads half
as much, and keeps the directions in which the decoder's states really vary.
"""

import math
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from quickturn.models.graphs.row_graph import RowGraph, safe_steps
from quickturn.models.graphs.sessions import Tensor

# With these, t5-small's best token is a candidate 99.98% of the time on news.
RANK_SHARE, CANDIDATES = 1 / 2, 48
GROUP = 32
LEAD = np.array(128, np.float32)  # added to a candidate's logit: no other token is then likely
SHRINKAGE = 0.3  # a thousand states are too few for a full covariance
DOUBT = 3  # a token gains this many deviations of what the sketch misses of it
CLIP_DEVIATIONS = 6


@dataclass(frozen=True)
class LowRankShortlist:
    exact: Tensor  # [tokens, width]
    down: Tensor  # [rank, width]
    centre: Tensor  # [rank]
    weights: dict[str, Tensor]  # of the product `rough`, from the rank to the tokens

    def project(self, g: RowGraph, x: str) -> str:
        """Logits that are exact for the candidates but for their lead, and rough for the rest."""
        column, rows = g.op("Unsqueeze", x, np.array([-1])), np.array([0, 0, -1])
        small = g.op("Sub", g.op("Reshape", g.op("MatMul", self.down, column), rows), self.centre)
        rough = g.linear(small, "rough")
        tokens = _highest(g, rough, len(self.exact))
        steps = np.maximum(np.abs(self.exact).max(axis=1), 1e-12) / 127
        levels = np.rint(self.exact / steps[:, None]).astype(np.int8)
        table = g.op("Cast", g.op("Gather", levels, tokens), to=TensorProto.FLOAT)
        exact = g.op("Reshape", g.op("MatMul", table, column), rows)
        exact = g.op("Mul", exact, g.op("Gather", steps, tokens))
        return g.op("ScatterElements", rough, tokens, g.op("Add", exact, LEAD), axis=-1)


def _highest(g: RowGraph, scores: str, columns: int) -> str:
    """The best columns lie in the groups with the best peaks, which are far quicker to rank."""

    def best(values: str, count: int) -> str:
        return g.node("TopK", values, np.array([min(CANDIDATES, count)]), outputs=2, sorted=0)[1]

    size, last = math.gcd(columns, GROUP), np.array([-1])
    peaks = g.op("ReduceMax", g.op("Reshape", scores, np.array([0, 0, -1, size])), last, keepdims=0)
    firsts = g.op("Mul", g.op("Unsqueeze", best(peaks, columns // size), last), np.array(size))
    near = g.op("Reshape", g.op("Add", firsts, np.arange(size)), np.array([0, 0, -1]))
    chosen = best(g.op("GatherElements", scores, near, axis=-1), columns)
    return g.op("GatherElements", near, chosen, axis=-1)


def fit_shortlist(projection: Tensor, states: Tensor) -> LowRankShortlist:
    """`states` are typical inputs of the projection, one a row."""
    projection = projection - projection.mean(axis=0)  # which no probability depends on
    mean, spread = states.mean(axis=0), np.cov(states.T)
    root = np.linalg.cholesky((1 - SHRINKAGE) * spread + SHRINKAGE * np.diag(np.diag(spread)))
    whitened = projection @ root.astype(np.float32)
    energies, directions = np.linalg.eigh(whitened.T @ whitened)
    rank = int(RANK_SHARE * len(mean))
    up = whitened @ directions[:, -rank:]
    missed = np.linalg.norm(whitened @ directions[:, :-rank], axis=1)
    # Both sides are rounded to int8, so they share the range between strong and weak directions.
    balance = energies[-rank:] ** 0.25
    down = np.linalg.solve(root.T, directions[:, -rank:] * balance).T.astype(np.float32)
    weights = {
        "rough.weight": up / balance,
        "rough.step": safe_steps(up / balance),
        "rough.input_step": CLIP_DEVIATIONS * balance.max() / 127,
        "rough.bias": projection @ mean + DOUBT * missed,
    }
    floats = {name: np.asarray(tensor, np.float32) for name, tensor in weights.items()}
    return LowRankShortlist(projection, down, (down @ mean).astype(np.float32), floats)
