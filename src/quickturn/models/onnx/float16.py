"""Turns float32 graphs into those for a GPU. For builders only.

Weights and their products are float16, and all that lies between the products stays float32. A
variance, an exponential or a residual sum would overflow float16, whose largest value is 65,504.

Convolutions become products too. cuDNN plans a convolution again whenever its input's shape
changes, and every sentence and every line of text has a shape of its own.
"""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from quickturn.models.onnx.rewriting import NodeWriter, replace_nodes, save_folded
from quickturn.models.onnx.session import Tensor
from quickturn.runtime.errors import ModelError

MIN_WEIGHTS = 8192  # a smaller product gains less than its two casts cost
_END = np.iinfo(np.int64).max


class Writer(Protocol):
    """Anything that adds nodes to a graph."""

    def op(self, kind: str, /, *inputs: str | Tensor, **attributes: Any) -> str: ...


def halved(weights: Tensor) -> Tensor:
    """Round weights to float16, or raise `ModelError` if one is too large for it."""
    if np.abs(weights).max(initial=0) > np.finfo(np.float16).max:
        raise ModelError("its weights are too large for float16. Set provider to cpu.")
    return weights.astype(np.float16)


def half_product(
    writer: Writer, x: str, weights: Tensor | str, *, weights_first: bool = False
) -> str:
    """Add a matrix product in float16, from and to float32. Named weights are already float16."""
    stored = weights if isinstance(weights, str) else halved(weights)
    factors = [writer.op("Cast", x, to=TensorProto.FLOAT16), stored]
    product = writer.op("MatMul", *(factors[::-1] if weights_first else factors))
    return writer.op("Cast", product, to=TensorProto.FLOAT)


def save_for_gpu(model: onnx.ModelProto, path: Path, *, keeps_convolutions: bool = False) -> None:
    """Save a float32 graph with its large products and convolutions in float16."""
    save_folded(model, path)  # which also makes constants of weights that are transposed as it runs
    model = onnx.load(path)
    graph = model.graph
    rewriter = _Rewriter(graph)
    replace_nodes(graph, "MatMul", rewriter.product)
    if keeps_convolutions:
        replace_nodes(graph, "Conv", rewriter.half_convolution)
    else:
        replace_nodes(graph, "Conv", rewriter.convolution)
        replace_nodes(graph, "ConvTranspose", rewriter.transposed_convolution)
    used = {name for node in graph.node for name in _inputs(node)}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    onnx.save(model, path)


def _inputs(node: onnx.NodeProto) -> list[str]:
    """List the values that a node reads, with those that its subgraphs do."""
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in _inputs(each))]


class _Rewriter:
    """Rewrites the nodes of one graph. A node whose weights are not constant is kept."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._halved: dict[str, str] = {}

    def product(self, node: onnx.NodeProto, writer: NodeWriter) -> str | None:
        weights = self._weights(node)
        if weights is None or weights.size < MIN_WEIGHTS:
            return None
        x, name = node.input
        if name not in self._halved:  # ALBERT's twelve layers share their weights
            self._halved[name] = writer.constant(halved(weights))
        return half_product(writer, x, self._halved[name])

    def half_convolution(self, node: onnx.NodeProto, writer: NodeWriter) -> str | None:
        weights = self._weights(node)
        if weights is None:
            return None
        x = writer.op("Cast", node.input[0], to=TensorProto.FLOAT16)
        y = writer.op("Conv", x, halved(weights), **_attributes(node))
        return self._biased(node, writer, writer.op("Cast", y, to=TensorProto.FLOAT))

    def convolution(self, node: onnx.NodeProto, writer: NodeWriter) -> str | None:
        weights = self._weights(node)
        attributes = _attributes(node)
        if weights is None:
            return None
        padding = attributes.get("auto_pad", b"NOTSET")
        is_plain = {*attributes.get("strides", []), *attributes.get("dilations", [])} <= {1}
        if padding == b"SAME_UPPER" and is_plain:
            kernel = weights.shape[2:]
            attributes["pads"] = [(n - 1) // 2 for n in kernel] + [n // 2 for n in kernel]
        elif padding != b"NOTSET":
            return None
        return self._biased(node, writer, _convolved(writer, node.input[0], weights, attributes))

    def transposed_convolution(self, node: onnx.NodeProto, writer: NodeWriter) -> str | None:
        """Put zeros between the steps of a one-dimensional input, and convolve that."""
        weights = self._weights(node)
        attributes = _attributes(node)
        if weights is None or weights.ndim != 3 or attributes.get("dilations", [1]) != [1]:
            return None
        groups = attributes.get("group", 1)
        [stride] = attributes.get("strides", [1])
        before, after = attributes.get("pads", [0, 0])
        [extra] = attributes.get("output_padding", [0])
        inputs, outputs, kernel = weights.shape
        by_group = weights.reshape(groups, inputs // groups, outputs, kernel)
        flipped = by_group.swapaxes(1, 2)[..., ::-1].reshape(groups * outputs, -1, kernel)
        steps = writer.op("Reshape", node.input[0], np.array([0, 0, -1, 1]))
        spaced = writer.op("Pad", steps, np.array([0] * 7 + [stride - 1]))
        x = writer.op("Reshape", spaced, np.array([0, 0, -1]))
        pads = [kernel - 1 - before, kernel - stride - after + extra]
        y = _convolved(writer, x, flipped, {"group": groups, "pads": pads})
        return self._biased(node, writer, y)

    def _weights(self, node: onnx.NodeProto) -> Tensor | None:
        stored = self._stored.get(node.input[1])
        return None if stored is None else numpy_helper.to_array(stored)

    def _biased(self, node: onnx.NodeProto, writer: NodeWriter, y: str) -> str:
        if len(node.input) < 3 or not node.input[2]:
            return y
        axes = len(self._stored[node.input[1]].dims) - 2
        return writer.op("Add", y, writer.op("Reshape", node.input[2], np.array([-1, *[1] * axes])))


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _convolved(writer: Writer, x: str, weights: Tensor, attributes: dict[str, Any]) -> str:
    """Add a convolution of [batch, channels, ...] as a product with its unfolded input."""
    outputs, _, *kernel = weights.shape
    axes = len(kernel)
    taps = unfolded(writer, x, kernel, attributes)
    columns = writer.op("Reshape", taps, np.array([0, 0, -1])) if axes > 1 else taps
    matrix: Tensor = np.moveaxis(weights, 1, -1).reshape(outputs, -1)
    groups = attributes.get("group", 1)
    if groups > 1:
        shape = np.array([0, np.prod(kernel), groups, weights.shape[1], -1])
        columns = writer.op("Transpose", writer.op("Reshape", columns, shape), perm=[0, 2, 1, 3, 4])
        columns = writer.op("Reshape", columns, np.array([0, groups, matrix.shape[1], -1]))
        matrix = matrix.reshape(groups, outputs // groups, -1)
    if matrix.size < MIN_WEIGHTS:
        y = writer.op("MatMul", matrix, columns)
    else:
        y = half_product(writer, columns, matrix, weights_first=True)
    if axes > 1:
        sizes = writer.op("Slice", writer.op("Shape", taps), np.array([2]), np.array([_END]))
        return writer.op("Reshape", y, writer.op("Concat", np.array([0, outputs]), sizes, axis=0))
    return writer.op("Reshape", y, np.array([0, outputs, -1])) if groups > 1 else y


def unfolded(writer: Writer, x: str, kernel: list[int], attributes: dict[str, Any]) -> str:
    """Stack the inputs under each place of a kernel as channels: by tap, and then by channel."""
    axes = len(kernel)
    pads = attributes.get("pads", [])
    if any(pads):
        x = writer.op("Pad", x, np.array([0, 0, *pads[:axes], 0, 0, *pads[axes:]]))
    for axis in reversed(range(axes)):
        size = kernel[axis]
        stride = attributes.get("strides", [1] * axes)[axis]
        dilation = attributes.get("dilations", [1] * axes)[axis]
        if size == stride == 1:
            continue
        taps = []
        for tap in range(size):
            bounds = tap * dilation, (tap + 1 - size) * dilation or _END, 2 + axis, stride
            taps.append(writer.op("Slice", x, *(np.array([each]) for each in bounds)))
        x = writer.op("Concat", *taps, axis=1)
    return x
