"""Graphs in which a token's result is the same, to the bit, whatever is computed beside it.

Rounding to int8 turns a difference in the last bit into a different word. So that neither batch
mates nor a draft can change a translation, no scale is shared between rows and every sum is taken
in one order. `MatMulNBits` would do as well, but is four times slower on a batch without VNNI.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from quickturn.models.graphs.graph import CONTRIB, Graph
from quickturn.models.graphs.sessions import Tensor

ZERO = np.array(128, np.uint8)
RECTIFIED_ZERO = np.array(0, np.uint8)  # saturation at zero is then the ReLU


class RowGraph(Graph):
    """Values are [batch, tokens, width]. A calibrated weight has a `.step` and an `.input_step`."""

    opset = 24  # for TensorScatter

    def __init__(self, weights: Mapping[str, Tensor], heads: int, *, int8: bool) -> None:
        super().__init__(weights, independent_rows=True)
        self.heads, self.int8 = heads, int8

    def linear(self, x: str, name: str) -> str:
        return self._scaled(*self._product(x, [name]))

    def rectified(self, x: str, first: str, second: str) -> str:
        """Two products with a ReLU between them. It lets a row's scale wait until both are done."""
        hidden, scale = self._product(x, [first])
        y, second_scale = self._product(hidden, [second], rectify=True)
        return self._scaled(y, self._scaled(scale, second_scale))

    def linears(self, x: str, names: Sequence[str]) -> list[str]:
        """Several products of one size in a single pass."""
        fused, count = self._scaled(*self._product(x, names)), len(names)
        return self.node("Split", fused, outputs=count, axis=-1, num_outputs=count)

    def by_head(self, x: str) -> str:
        """Keys or values as [batch, 1, head, token, width]."""
        return self.op("Transpose", self._each_token(x), perm=[0, 3, 2, 1, 4])

    def attend_alone(
        self, query: str, key: str, value: str, bias: str, scale: float
    ) -> tuple[str, str]:
        """The mixed values and the weights, with one product for each token and head."""
        query = self._each_token(query)
        scores = self.op(f"{CONTRIB}.FusedMatMul", query, key, transB=1, alpha=scale)
        weights = self.op("Softmax", self.op("Add", scores, bias))
        return self.op("Reshape", self.op("MatMul", weights, value), np.array([0, 0, -1])), weights

    def _each_token(self, x: str) -> str:
        return self.op("Reshape", x, np.array([0, 0, self.heads, 1, -1]))

    def _scaled(self, x: str, scale: str) -> str:
        return self.op("Mul", x, scale) if scale else x

    def _product(self, x: str, names: Sequence[str], *, rectify: bool = False) -> tuple[str, str]:
        """The result, and each row's factor that it has yet to be multiplied by, if any."""
        weights, biases = zip(*map(self._weight_and_bias, names), strict=True)
        weight, bias = np.concatenate(weights), np.concatenate(biases)
        if not self.int8:
            x = self.op("Relu", x) if rectify else x
            return self.op("Add", self.op("MatMul", x, weight.T), bias), ""
        zero = RECTIFIED_ZERO if rectify else ZERO

        def multiply(x: str, input_step: Tensor, steps: Tensor, bias: Tensor | str) -> str:
            levels = np.rint(weight / steps[:, None]).T.astype(np.int8)
            inputs = self.op("QuantizeLinear", x, input_step, zero), levels, input_step, steps
            return self.op(f"{CONTRIB}.MatMulIntegerToFloat", *inputs, zero, "", bias)

        if (input_step := self._weights.get(f"{names[0]}.input_step")) is not None:
            each = [self._weights[f"{name}.step"] for name in names]
            steps = np.concatenate([np.broadcast_to(step, len(weights[0])) for step in each])
            return multiply(x, input_step, steps, bias), ""
        assert not bias.any(), "a bias needs calibration"
        peak = self.op("ReduceMax", x if rectify else self.op("Abs", x), np.array([-1]))
        if rectify:
            peak = self.op("Max", peak, np.array(1e-9, np.float32))
        input_step = np.array(1 / (255 if rectify else 127), np.float32)
        return multiply(self.op("Div", x, peak), input_step, safe_steps(weight), ""), peak


def safe_steps(weight: Tensor) -> Tensor:
    """The finest step for each output that cannot saturate an x86 processor without VNNI.

    Those add two neighbouring products in 16 bits, so like-signed neighbours may sum to 128.
    """
    pairs = np.abs(weight[:, 0::2] + weight[:, 1::2])
    peaks: Tensor = np.maximum(np.abs(weight).max(axis=1), pairs.max(axis=1))
    return np.maximum(peaks, 1e-12) / 127
