"""Writes transformer graphs for ONNX Runtime straight from named weights. For builders only."""

import itertools
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from quickturn.models.onnx.float16 import half_product
from quickturn.models.onnx.session import Tensor

CONTRIB = "com.microsoft"  # the domain of ONNX Runtime's own operators
BLOCK = 64  # weights that share a scale in MatMulNBits
MAX_INLINE_BYTES = 1 << 30  # a protocol buffer holds 2 GiB

ZERO = np.array(128, np.uint8)  # the zero point of quantised activations
RECTIFIED_ZERO = np.array(0, np.uint8)  # saturation at zero is then the ReLU

Precision: TypeAlias = Literal["int8", "float16", "float32"]  # of a graph's matrix products


class Graph:
    """An ONNX graph being written. Values are names, and an array input becomes a constant."""

    opset = 17

    def __init__(self, weights: Mapping[str, Tensor], *, independent_rows: bool) -> None:
        """Start a graph on these weights, which layers find as NAME.weight and NAME.bias.

        With `independent_rows`, a row's result never depends on the rows beside it. A decoder needs
        that, or verifying a draft would change its output. An encoder does not, and runs faster
        with one scale for all rows.
        """
        self._weights = weights
        self._independent_rows = independent_rows
        self._graph = onnx.GraphProto(name="graph")
        self._names = (f"v{number}" for number in itertools.count())
        self._constant_bytes = 0

    def input(
        self, shape: Sequence[int | None] | None, dtype: type[np.generic] = np.float32
    ) -> str:
        """Declare the graph's next input. None stands for any size, or for any shape."""
        name = next(self._names)
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value: Tensor) -> str:
        """Store an array once, for several nodes to use."""
        name = next(self._names)
        self._constant_bytes += value.nbytes
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name

    def node(self, op: str, *inputs: str | Tensor, outputs: int, **attributes: Any) -> list[str]:
        """Add a node and return its outputs. `op` may start with a domain; "" omits an input."""
        domain, _, op = op.rpartition(".")
        sources = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        results = list(itertools.islice(self._names, outputs))
        self._graph.node.append(helper.make_node(op, sources, results, domain=domain, **attributes))
        return results

    def op(self, op: str, /, *inputs: str | Tensor, **attributes: Any) -> str:
        """Add a node that has one output, and return that."""
        return self.node(op, *inputs, outputs=1, **attributes)[0]

    def body(self, step: Callable[..., Sequence[str]], inputs: int) -> onnx.GraphProto:
        """Collect the nodes that `step` adds as the subgraph of a scan."""
        outer = self._graph
        body = onnx.GraphProto(name=next(self._names))
        self._graph = body
        arguments = [self.input(None) for _ in range(inputs)]
        self.output(step(*arguments))
        self._graph = outer
        return body

    def output(self, outputs: Sequence[str], dtype: type[np.generic] = np.float32) -> None:
        """Declare the graph's next outputs."""
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.output.extend(helper.make_tensor_value_info(n, kind, None) for n in outputs)

    def save(
        self, path: Path, outputs: Sequence[str], dtype: type[np.generic] = np.float32
    ) -> None:
        """Declare the last outputs and write the file. Large weights go in a file beside it."""
        self.output(outputs, dtype)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(CONTRIB, 1)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=8)
        large = self._constant_bytes > MAX_INLINE_BYTES
        onnx.save(model, path, save_as_external_data=large, location=f"{path.stem}.weights")
        if large:  # onnx lets only the owner read it, and a cache may be shared
            shutil.copymode(path, path.with_suffix(".weights"))

    def norm(self, x: str, name: str, epsilon: float = 1e-5) -> str:
        """Add a layer normalisation."""
        return self.op("LayerNormalization", x, *self._weight_and_bias(name), epsilon=epsilon)

    def gelu(self, x: str) -> str:
        return self.op(f"{CONTRIB}.Gelu", x)

    def convolution(self, x: str, name: str, stride: int) -> str:
        """Add a one-dimensional convolution, padded for a kernel of three."""
        return self.op("Conv", x, *self._weight_and_bias(name), pads=[1, 1], strides=[stride])

    def linear(self, x: str, name: str) -> str:
        """Add a linear layer with int8 weights."""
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
        """Add multi-head attention.

        It returns the mixed values and, given `past` keys and values, those with the new ones
        appended.
        """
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


def _quantize(values: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Round to whole numbers within the limit, with one scale for each run along the last axis."""
    scales = np.maximum(np.abs(values).max(axis=-1), 1e-12) / limit
    return np.rint(values / scales[..., None]), scales.astype(np.float32)


class RowGraph(Graph):
    """A graph in which a token's result is the same, to the bit, whatever is computed beside it.

    Rounding to int8 turns a difference in the last bit into a different word. So that neither batch
    mates nor a draft can change a translation, no scale is shared between rows and every sum is
    taken in one order. `MatMulNBits` would do as well, but is four times slower on a batch without
    VNNI. That holds on the CPU only: a GPU picks its order of sums by the shape of the batch.

    Values are [batch, tokens, width]. A calibrated weight also has NAME.step and NAME.input_step.
    """

    opset = 24  # for TensorScatter
    unbounded: tuple[str, ...] = ()  # the endings of the layers whose outputs outgrow float16

    def __init__(self, weights: Mapping[str, Tensor], heads: int, precision: Precision) -> None:
        super().__init__(weights, independent_rows=True)
        self.heads = heads
        self.precision = precision

    def linear(self, x: str, name: str) -> str:
        return self._scaled(*self._product(x, [name]))

    def rectified(self, x: str, first: str, second: str) -> str:
        """Add two linear layers with a ReLU between. A row's scale is applied once, after both."""
        hidden, scale = self._product(x, [first])
        y, second_scale = self._product(hidden, [second], rectify=True)
        return self._scaled(y, self._scaled(scale, second_scale))

    def linears(self, x: str, names: Sequence[str]) -> list[str]:
        """Add several linear layers of one size on the same input, as a single product."""
        fused = self._scaled(*self._product(x, names))
        count = len(names)
        return self.node("Split", fused, outputs=count, axis=-1, num_outputs=count)

    def by_head(self, x: str) -> str:
        """Rearrange keys or values as [batch, 1, head, token, width]."""
        return self.op("Transpose", self._each_token(x), perm=[0, 3, 2, 1, 4])

    def attend_alone(
        self, query: str, key: str, value: str, bias: str, scale: float
    ) -> tuple[str, str]:
        """Add attention with one product for each token and head. Return its result and weights."""
        query = self._each_token(query)
        scores = self.op(f"{CONTRIB}.FusedMatMul", query, key, transB=1, alpha=scale)
        weights = self.op("Softmax", self.op("Add", scores, bias))
        return self.op("Reshape", self.op("MatMul", weights, value), np.array([0, 0, -1])), weights

    def _each_token(self, x: str) -> str:
        return self.op("Reshape", x, np.array([0, 0, self.heads, 1, -1]))

    def _scaled(self, x: str, scale: str) -> str:
        return self.op("Mul", x, scale) if scale else x

    def _product(self, x: str, names: Sequence[str], *, rectify: bool = False) -> tuple[str, str]:
        """Add a matrix product. Also return the rows' scale that it still needs, or "" for none."""
        weights, biases = zip(*map(self._weight_and_bias, names), strict=True)
        weight = np.concatenate(weights)
        bias = np.concatenate(biases)
        if self.precision != "int8":
            x = self.op("Relu", x) if rectify else x
            if self.precision == "float16" and not names[0].endswith(self.unbounded):
                x = half_product(self, x, weight.T)
            else:
                x = self.op("MatMul", x, weight.T)
            return self.op("Add", x, bias) if bias.any() else x, ""
        zero = RECTIFIED_ZERO if rectify else ZERO

        def multiply(x: str, input_step: Tensor, steps: Tensor, bias: Tensor | str) -> str:
            levels = np.rint(weight / steps[:, None]).T.astype(np.int8)
            x = self.op("QuantizeLinear", x, input_step, zero)
            return self.op(
                f"{CONTRIB}.MatMulIntegerToFloat", x, levels, input_step, steps, zero, "", bias
            )

        input_step = self._weights.get(f"{names[0]}.input_step")
        if input_step is not None:
            each = [self._weights[f"{name}.step"] for name in names]
            steps = np.concatenate([np.broadcast_to(step, len(weights[0])) for step in each])
            return multiply(x, input_step, steps, bias), ""
        # Without calibration, each row is scaled by its own peak as it runs.
        assert not bias.any(), "a bias needs calibration"
        peak = self.op("ReduceMax", x if rectify else self.op("Abs", x), np.array([-1]))
        if rectify:
            peak = self.op("Max", peak, np.array(1e-9, np.float32))
        input_step = np.array(1 / (255 if rectify else 127), np.float32)
        return multiply(self.op("Div", x, peak), input_step, safe_steps(weight), ""), peak


def safe_steps(weight: Tensor) -> Tensor:
    """Return the finest step for each output that cannot saturate an x86 processor without VNNI.

    Those add two neighbouring products in 16 bits, so like-signed neighbours may sum to 128.
    """
    pairs = np.abs(weight[:, 0::2] + weight[:, 1::2])
    peaks: Tensor = np.maximum(np.abs(weight).max(axis=1), pairs.max(axis=1))
    return np.maximum(peaks, 1e-12) / 127
