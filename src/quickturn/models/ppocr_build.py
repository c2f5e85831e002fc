"""Rewrites PP-OCR's two networks for speed: their channel mixers become int8 matrix products."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from quickturn.models.onnx.float16 import save_for_gpu
from quickturn.models.onnx.graph import Graph
from quickturn.models.onnx.providers import FLOAT16
from quickturn.models.onnx.session import Tensor
from quickturn.models.ppocr import CHARACTERS, DETECTOR, RECOGNISER

CHANNELS_LAST = [0, 2, 3, 1]
CHANNELS_FIRST = [0, 3, 1, 2]
# A narrower mixer gains less from int8 than its two changes of layout cost.
MIN_QUANTIZED_CHANNELS = 96
MIXER = ("Conv", "Add", "Div", "Erf", "Add", "Mul", "Mul", "Conv", "Add")


def build(source: Path, target: Path, *, float16: bool = False) -> None:
    """Build the two networks that lie in the folder of `source`, with `float16` for a GPU too."""
    [detector] = source.parent.glob("*_det_*.onnx")
    [recogniser] = source.parent.glob("*_rec_*.onnx")
    _build_detector(onnx.load(detector), target / DETECTOR, int8=True)
    model = onnx.load(recogniser)
    _build_recogniser(model, target / RECOGNISER, int8=True)
    [characters] = [entry.value for entry in model.metadata_props if entry.key == "character"]
    (target / CHARACTERS).write_bytes(characters.encode())
    if float16:
        folder = target / FLOAT16
        folder.mkdir()
        _build_detector(onnx.load(detector), folder / DETECTOR, int8=False)
        _build_recogniser(onnx.load(recogniser), folder / RECOGNISER, int8=False)
        # As products, the detector's large kernels would take gigabytes for one photograph.
        save_for_gpu(onnx.load(folder / DETECTOR), folder / DETECTOR, keeps_convolutions=True)
        save_for_gpu(onnx.load(folder / RECOGNISER), folder / RECOGNISER)


def _build_detector(model: onnx.ModelProto, path: Path, *, int8: bool) -> None:
    copy = _NetworkCopy(model.graph, int8=int8)
    copy.graph.save(path, [copy.add_nodes(copy.nodes)])


def _build_recogniser(model: onnx.ModelProto, path: Path, *, int8: bool) -> None:
    copy = _NetworkCopy(model.graph, int8=int8)
    *body, projection, bias, _ = copy.nodes
    weight = copy.weights[projection.input[1]].T
    logits = copy.linear(copy.add_nodes(body), weight, copy.weights[bias.input[1]])
    copy.graph.save(path, [copy.graph.op("Softmax", logits, axis=2)])


class _Opset11Graph(Graph):
    opset = 11  # the originals', in which several operators take attributes that are now inputs


class _NetworkCopy:
    """A copy of a network being written. It takes RGB bytes, and its wide mixers are products."""

    def __init__(self, original: onnx.GraphProto, *, int8: bool) -> None:
        self._int8 = int8
        self.weights = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in original.initializer
        }
        g = _Opset11Graph(self.weights, independent_rows=False)
        self.graph = g
        self.nodes = _without_identities(original)
        x = g.op("Cast", g.input([1, 3, None, None], np.uint8), to=onnx.TensorProto.FLOAT)
        x = g.op("Sub", g.op("Mul", x, np.array(1 / 127.5, np.float32)), np.array(1, np.float32))
        first = self.nodes[0].input[1]
        self.weights[first] = self.weights[first][:, ::-1].copy()  # it was trained on BGR
        self._values: dict[str, str | Tensor] = {**self.weights, original.input[0].name: x}

    def add_nodes(self, nodes: list[onnx.NodeProto]) -> str:
        """Copy these nodes of the original, and return the last one's output."""
        at = 0
        result = ""
        while at < len(nodes):
            ahead = nodes[at : at + len(MIXER) + 1]
            if tuple(node.op_type for node in ahead[:-1]) == MIXER and self._is_wide(ahead[0]):
                result, taken = self._mixer(ahead)
            else:
                result = self._node(ahead[0])
                taken = 1
            at += taken
            self._values[nodes[at - 1].output[0]] = result
        return result

    def linear(self, x: str, weight: Tensor, bias: Tensor) -> str:
        matrix = weight.reshape(len(weight), -1)
        if not self._int8:
            return self.graph.op("Add", self.graph.op("MatMul", x, matrix.T), bias.ravel())
        self.weights |= {".weight": matrix, ".bias": bias.ravel()}
        return self.graph.linear(x, "")

    def _is_wide(self, convolution: onnx.NodeProto) -> bool:
        return bool(self.weights[convolution.input[1]].shape[1] >= MIN_QUANTIZED_CHANNELS)

    def _mixer(self, nodes: list[onnx.NodeProto]) -> tuple[str, int]:
        """Add two pointwise convolutions around a GELU, and the residual sum if one follows.

        It returns the output, and how many of the original's nodes it stands for.
        """
        g = self.graph
        up, up_bias, *_, down, down_bias, after = nodes
        x = g.op("Transpose", self._values[up.input[0]], perm=CHANNELS_LAST)
        y = g.gelu(self.linear(x, self.weights[up.input[1]], self.weights[up_bias.input[1]]))
        y = self.linear(y, self.weights[down.input[1]], self.weights[down_bias.input[1]])
        taken = len(MIXER)
        if after.op_type == "Add" and up.input[0] in after.input:
            y = g.op("Add", x, y)
            taken += 1
        return g.op("Transpose", y, perm=CHANNELS_FIRST), taken

    def _node(self, node: onnx.NodeProto) -> str:
        g = self.graph
        inputs = [self._values[name] for name in node.input]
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
