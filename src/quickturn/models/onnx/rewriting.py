"""Edits existing ONNX graphs: replaces nodes and cuts out parts."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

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

    def op(self, kind: str, /, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Append a node that has one output, and return that."""
        sources = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = next(self._names)
        self._graph.node.append(helper.make_node(kind, sources, [name], name, **attributes))
        return name

    def constant(self, value: NDArray[Any]) -> str:
        """Store an array, and return its name."""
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
