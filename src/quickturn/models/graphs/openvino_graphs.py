"""Our graphs as onnxruntime-openvino can take them. They compute the same."""

from pathlib import Path

import numpy as np
import onnx

from quickturn.models.graphs.graph_parts import NodeWriter, replace_nodes
from quickturn.models.graphs.sessions import Tensor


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
