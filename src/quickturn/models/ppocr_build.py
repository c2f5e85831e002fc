"""Rewrites PP-OCR's two networks for speed: their channel mixers become int8 matrix products."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from quickturn.models.onnx.graph import Graph
from quickturn.models.onnx.session import Tensor
from quickturn.models.ppocr import CHARACTERS, DETECTOR, RECOGNISER

CHANNELS_LAST, CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
# A narrower mixer gains less from int8 than its two changes of layout cost.
MIN_QUANTIZED_CHANNELS = 96
MIXER = ("Conv", "Add", "Div", "Erf", "Add", "Mul", "Mul", "Conv", "Add")


def build(source: Path, target: Path) -> None:
    detector, recogniser = (
        onnx.load(next(source.parent.glob(f"*_{k}_*.onnx"))) for k in ("det", "rec")
    )

    copy = _Copy(detector.graph)
    copy.graph.save(target / DETECTOR, [copy.run(copy.nodes)])

    copy = _Copy(recogniser.graph)
    *body, projection, bias, _ = copy.nodes
    g, weight = copy.graph, copy.weights[projection.input[1]].T
    chances = g.op(
        "Softmax", copy.linear(copy.run(body), weight, copy.weights[bias.input[1]]), axis=2
    )
    g.save(target / RECOGNISER, [chances])
    [characters] = [entry.value for entry in recogniser.metadata_props if entry.key == "character"]
    (target / CHARACTERS).write_bytes(characters.encode())


class _OldGraph(Graph):
    opset = 11  # the originals', in which several operators take attributes that are now inputs


class _Copy:
    """A network that takes RGB bytes, and is otherwise the original node for node."""

    def __init__(self, original: onnx.GraphProto) -> None:
        self.weights = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in original.initializer
        }
        self.graph = g = _OldGraph(self.weights, independent_rows=False)
        self.nodes = _without_identities(original)
        x = g.op("Cast", g.input([1, 3, None, None], np.uint8), to=onnx.TensorProto.FLOAT)
        x = g.op("Sub", g.op("Mul", x, np.array(1 / 127.5, np.float32)), np.array(1, np.float32))
        first = self.nodes[0].input[1]
        self.weights[first] = self.weights[first][:, ::-1].copy()  # it was trained on BGR
        self._values: dict[str, str | Tensor] = {**self.weights, original.input[0].name: x}

    def run(self, nodes: list[onnx.NodeProto]) -> str:
        at, result = 0, ""
        while at < len(nodes):
            ahead = nodes[at : at + len(MIXER) + 1]
            if tuple(node.op_type for node in ahead[:-1]) == MIXER and self._is_wide(ahead[0]):
                result, taken = self._mixer(ahead)
            else:
                result, taken = self._node(ahead[0]), 1
            at += taken
            self._values[nodes[at - 1].output[0]] = result
        return result

    def linear(self, x: str, weight: Tensor, bias: Tensor) -> str:
        self.weights |= {".weight": weight.reshape(len(weight), -1), ".bias": bias.ravel()}
        return self.graph.linear(x, "")

    def _is_wide(self, convolution: onnx.NodeProto) -> bool:
        return bool(self.weights[convolution.input[1]].shape[1] >= MIN_QUANTIZED_CHANNELS)

    def _mixer(self, nodes: list[onnx.NodeProto]) -> tuple[str, int]:
        """Two pointwise convolutions around a GELU, and the residual sum if one follows."""
        g, (up, up_bias, *_, down, down_bias, after) = self.graph, nodes
        x = g.op("Transpose", self._values[up.input[0]], perm=CHANNELS_LAST)
        y = g.gelu(self.linear(x, self.weights[up.input[1]], self.weights[up_bias.input[1]]))
        y = self.linear(y, self.weights[down.input[1]], self.weights[down_bias.input[1]])
        residual = after.op_type == "Add" and up.input[0] in after.input
        y = g.op("Add", x, y) if residual else y
        return g.op("Transpose", y, perm=CHANNELS_FIRST), len(MIXER) + residual

    def _node(self, node: onnx.NodeProto) -> str:
        g, inputs = self.graph, [self._values[name] for name in node.input]
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "ReduceMean" and attributes["axes"] == [2, 3]:
            return g.op("GlobalAveragePool", *inputs)  # which keeps the blocked layout
        if node.op_type == "AveragePool":  # over all rows, so that a line may have any height
            rows = g.op("ReduceMean", *inputs, axes=[2])
            return g.op("AveragePool", rows, kernel_shape=[1, 2], strides=[1, 2])
        return g.op(node.op_type, *inputs, **attributes)


def _without_identities(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    same: dict[str, str] = {}
    for node in graph.node:
        node.input[:] = [same.get(name, name) for name in node.input]
        if node.op_type == "Identity":
            same[node.output[0]] = node.input[0]
    return [node for node in graph.node if node.op_type != "Identity"]
