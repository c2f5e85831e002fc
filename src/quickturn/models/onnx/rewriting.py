"""Edits existing ONNX graphs: replaces nodes, cuts out parts and adapts them to OpenVINO."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.utils import Extractor


class NodeWriter:
    """Appends nodes to a graph. An array passed as an input becomes a constant."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self._graph = graph
        self._names = (f"{prefix}/{number}" for number in itertools.count())

    def op(self, kind: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Append a node that has one output, and return that."""
        sources = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = next(self._names)
        self._graph.node.append(helper.make_node(kind, sources, [name], name, **attributes))
        return name

    def _constant(self, value: NDArray[Any]) -> str:
        name = next(self._names)
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name


def replace_nodes(
    graph: onnx.GraphProto, kind: str, rewrite: Callable[[onnx.NodeProto, NodeWriter], str | None]
) -> None:
    """Rewrite each node of one kind.

    `rewrite` returns the value that stands for the node's output, or None to keep the node.
    """
    nodes = list(graph.node)
    graph.ClearField("node")
    for node in nodes:
        if node.op_type == kind:
            value = rewrite(node, NodeWriter(graph, node.output[0]))
            if value:
                node = helper.make_node("Identity", [value], node.output)
        graph.node.append(node)


def subgraph(model: onnx.ModelProto, inputs: list[str], outputs: list[str]) -> onnx.ModelProto:
    """Cut out the part between these values. Any that the export left untyped count as floats."""
    graph = model.graph
    described = {value.name for value in (*graph.input, *graph.output, *graph.value_info)}
    graph.value_info.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in dict.fromkeys(inputs + outputs)
        if name not in described
    )
    return Extractor(model).extract_model(inputs, outputs)


def save_folded(model: onnx.ModelProto, path: Path) -> None:
    """Save a graph with its thousands of constants folded, so that no start need fold them."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    options.log_severity_level = 3
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def for_openvino(path: Path) -> bytes:
    """Return one of our graphs in an equivalent form that onnxruntime-openvino can take.

    Weights that lie in a file of their own stay there.
    """
    model = onnx.load(path, load_external_data=False)
    replace_nodes(model.graph, "TensorScatter", _scatter_elements)
    replace_nodes(model.graph, "DynamicQuantizeMatMul", _with_zero_point)
    _rank_inputs(model.graph)
    return model.SerializeToString()


def _with_zero_point(node: onnx.NodeProto, graph: NodeWriter) -> str | None:
    """Add the zero point that OpenVINO requires. Our weights are signed and centred."""
    x, weights, scales, *optional = node.input
    if optional and optional[0]:
        return None
    zero = np.zeros((), np.int8)
    return graph.op(node.op_type, x, weights, scales, zero, *optional[1:], domain=node.domain)


def _rank_inputs(graph: onnx.GraphProto) -> None:
    """Give a rank to inputs that lack one, as a cut-out vocoder's does, or OpenVINO skips it."""
    ranks = {weight.name: len(weight.dims) for weight in graph.initializer}
    convolved = {n.input[0]: ranks.get(n.input[1], 0) for n in graph.node if n.op_type == "Conv"}
    for value in graph.input:
        tensor = value.type.tensor_type
        if not tensor.HasField("shape"):
            for _ in range(convolved.get(value.name, 0)):
                tensor.shape.dim.add()


def _scatter_elements(node: onnx.NodeProto, graph: NodeWriter) -> str:
    """Replace TensorScatter, which that build predates. A cache is [row, 1, head, token, width]."""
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
