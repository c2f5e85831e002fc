"""Writes transformer graphs for ONNX Runtime straight from named weights."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from quickturn.models.graphs.sessions import Tensor

CONTRIB = "com.microsoft"
BLOCK = 64
MAX_INLINE_BYTES = 1 << 30  # a protocol buffer holds 2 GiB


class Graph:
    """Values are names; an array passed as an input becomes a constant."""

    opset = 17

    def __init__(self, weights: Mapping[str, Tensor], *, independent_rows: bool) -> None:
        """With `independent_rows`, a row's result never depends on the rows beside it.

        A decoder needs that, or verifying a draft would change its output. An encoder does not,
        and runs faster with one scale for all rows.
        """
        self._weights = weights
        self._independent_rows = independent_rows
        self._graph = onnx.GraphProto(name="graph")
        self._names = (f"v{number}" for number in itertools.count())
        self._constant_bytes = 0

    def input(
        self, shape: Sequence[int | None] | None, dtype: type[np.generic] = np.float32
    ) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(
            helper.make_tensor_value_info(name := next(self._names), kind, shape)
        )
        return name

    def node(self, op: str, *inputs: str | Tensor, outputs: int, **attributes: Any) -> list[str]:
        domain, _, op = op.rpartition(".")
        sources = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        results = list(itertools.islice(self._names, outputs))
        self._graph.node.append(helper.make_node(op, sources, results, domain=domain, **attributes))
        return results

    def op(self, op: str, *inputs: str | Tensor, **attributes: Any) -> str:
        return self.node(op, *inputs, outputs=1, **attributes)[0]

    def body(self, step: Callable[..., Sequence[str]], inputs: int) -> onnx.GraphProto:
        """The nodes that `step` adds, as the subgraph of a scan."""
        outer, self._graph = self._graph, onnx.GraphProto(name=next(self._names))
        self._declare(step(*(self.input(None) for _ in range(inputs))), np.float32)
        body, self._graph = self._graph, outer
        return body

    def save(
        self, path: Path, outputs: Sequence[str], dtype: type[np.generic] = np.float32
    ) -> None:
        self._declare(outputs, dtype)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(CONTRIB, 1)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=8)
        large = self._constant_bytes > MAX_INLINE_BYTES
        onnx.save(model, path, save_as_external_data=large, location=f"{path.stem}.weights")

    def norm(self, x: str, name: str, epsilon: float = 1e-5) -> str:
        return self.op("LayerNormalization", x, *self._weight_and_bias(name), epsilon=epsilon)

    def gelu(self, x: str) -> str:
        return self.op(f"{CONTRIB}.Gelu", x)

    def convolution(self, x: str, name: str, stride: int) -> str:
        return self.op("Conv", x, *self._weight_and_bias(name), pads=[1, 1], strides=[stride])

    def linear(self, x: str, name: str) -> str:
        """An int8 matrix product."""
        weight, bias = self._weight_and_bias(name)
        rows, width = weight.shape
        if self._independent_rows:
            blocks, scales = _quantize(weight.reshape(rows, -1, BLOCK), 127)
            stored = (blocks + 128).astype(np.uint8)
            shape = {"K": width, "N": rows, "bits": 8, "block_size": BLOCK}
            return self.op(
                f"{CONTRIB}.MatMulNBits", x, stored, scales, "", "", bias, accuracy_level=4, **shape
            )
        # Seven bits: with eight, the 16-bit sums of x86 processors without VNNI saturate.
        levels, scales = _quantize(weight, 63)
        return self.op(
            f"{CONTRIB}.DynamicQuantizeMatMul", x, levels.T.astype(np.int8), scales, "", bias
        )

    def attend(
        self,
        query: str,
        key: str,
        value: str,
        heads: int,
        bias: str = "",
        *,
        past: Sequence[str] = (),
        causal: bool = False,
    ) -> list[str]:
        """Returns the mixed values and, given `past` keys and values, those with ours appended."""
        return self.node(
            f"{CONTRIB}.MultiHeadAttention",
            *(query, key, value, "", "", bias, *past),
            outputs=1 + len(past),
            num_heads=heads,
            unidirectional=int(causal),
        )

    def _weight_and_bias(self, name: str) -> tuple[Tensor, Tensor]:
        weight = self._weights[f"{name}.weight"]
        return weight, self._weights.get(f"{name}.bias", np.zeros(len(weight), np.float32))

    def _declare(self, outputs: Sequence[str], dtype: type[np.generic]) -> None:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.output.extend(helper.make_tensor_value_info(n, kind, None) for n in outputs)

    def _constant(self, value: Tensor) -> str:
        self._constant_bytes += value.nbytes
        self._graph.initializer.append(numpy_helper.from_array(value, name := next(self._names)))
        return name


def _quantize(values: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Whole numbers within the limit, and one scale for each run along the last axis."""
    scales = np.maximum(np.abs(values).max(axis=-1), 1e-12) / limit
    return np.rint(values / scales[..., None]), scales.astype(np.float32)
