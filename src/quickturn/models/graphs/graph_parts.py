"""Takes an exported ONNX graph apart."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.utils import Extractor

from quickturn.models.graphs.sessions import Tensor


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
