"""Edits exported ONNX graphs."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.utils import Extractor

from quickturn.models.onnx.session import Tensor


class NodeWriter:
    """Appends nodes to a graph. An array passed as an input becomes a constant."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self._graph = graph
        self._names = (f"{prefix}/{number}" for number in itertools.count())

    def op(self, kind: str, *inputs: str | Tensor, **attributes: Any) -> str:
        sources = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = next(self._names)
        self._graph.node.append(helper.make_node(kind, sources, [name], name, **attributes))
        return name

    def _constant(self, value: Tensor) -> str:
        self._graph.initializer.append(numpy_helper.from_array(value, name := next(self._names)))
        return name


def replace_nodes(
    graph: onnx.GraphProto, kind: str, rewrite: Callable[[onnx.NodeProto, NodeWriter], str | None]
) -> None:
    """`rewrite` returns the value that stands for the node's output, or None to keep the node."""
    nodes = list(graph.node)
    graph.ClearField("node")
    for node in nodes:
        if node.op_type == kind and (value := rewrite(node, NodeWriter(graph, node.output[0]))):
            node = helper.make_node("Identity", [value], node.output)
        graph.node.append(node)


def subgraph(model: onnx.ModelProto, inputs: list[str], outputs: list[str]) -> onnx.ModelProto:
    """What lies between those values. One that the export left undescribed is taken for floats."""
    graph = model.graph
    described = {value.name for value in (*graph.input, *graph.output, *graph.value_info)}
    graph.value_info.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in dict.fromkeys(inputs + outputs)
        if name not in described
    )
    return Extractor(model).extract_model(inputs, outputs)


def save_folded(model: onnx.ModelProto, path: Path) -> None:
    """Fold the export's thousands of constants now, rather than at every start."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    options.log_severity_level = 3
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def for_openvino(path: Path) -> bytes:
    """Weights that lie in a file of their own stay there."""
    model = onnx.load(path, load_external_data=False)
    replace_nodes(model.graph, "TensorScatter", _scatter_elements)
    replace_nodes(model.graph, "DynamicQuantizeMatMul", _with_zero_point)
    _rank_inputs(model.graph)
    return model.SerializeToString()


def _with_zero_point(node: onnx.NodeProto, graph: NodeWriter) -> str | None:
    """OpenVINO does not know that it is optional. Our weights are signed and centred."""
    x, weights, scales, zero, *bias = *node.input, *[""] * (4 - len(node.input))
    if zero:
        return None
    inputs: list[str | Tensor] = [x, weights, scales, np.zeros((), np.int8), *bias]
    return graph.op(node.op_type, *inputs, domain=node.domain)


def _rank_inputs(graph: onnx.GraphProto) -> None:
    """It passes over a graph whose input has no rank, as a vocoder's has where it was cut out."""
    ranks = {weight.name: len(weight.dims) for weight in graph.initializer}
    convolved = {n.input[0]: ranks.get(n.input[1], 0) for n in graph.node if n.op_type == "Conv"}
    for value in graph.input:
        if not (tensor := value.type.tensor_type).HasField("shape"):
            for _ in range(convolved.get(value.name, 0)):
                tensor.shape.dim.add()


def _scatter_elements(node: onnx.NodeProto, graph: NodeWriter) -> str:
    """That build is older than TensorScatter. A cache is [row, 1, head, token, width]."""
    cache, update, starts = node.input
    shape = graph.op("Shape", update)
    count = graph.op("Gather", shape, np.array(3, np.int64))
    offsets = graph.op("Range", np.array(0, np.int64), count, np.array(1, np.int64))
    places = graph.op(
        "Add",
        graph.op("Unsqueeze", starts, np.array([1, 2, 3, 4], np.int64)),
        graph.op("Unsqueeze", offsets, np.array([1], np.int64)),
    )
    return graph.op("ScatterElements", cache, graph.op("Expand", places, shape), update, axis=3)
