"""Cuts a Piper voice in two before its vocoder, so that audio can be made a chunk at a time."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from quickturn.models.onnx.float16 import save_for_gpu
from quickturn.models.onnx.providers import FLOAT16
from quickturn.models.onnx.rewriting import NodeWriter, replace_nodes, save_folded, subgraph
from quickturn.runtime.errors import ModelError

NOISE = "noise"
PHONEME_TYPES = ("espeak", "pinyin")
CONVOLUTIONS = ("Conv", "ConvTranspose")
# What makes a convolution's attributes those of an image that is one row high.
_ROW_ATTRIBUTES = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0}


def build(source: Path, target: Path, *, float16: bool = False) -> None:
    """Build a voice's ONNX file, which has its .json file beside it. `float16` is for a GPU."""
    config = source.with_name(f"{source.name}.json")
    try:
        kind = json.loads(config.read_bytes()).get("phoneme_type", "espeak")
        model = onnx.load(source)
    except (OSError, ValueError, DecodeError) as error:
        raise ModelError(f"{source} is not a Piper voice with its .json file: {error}") from None
    if not kind.lower().endswith(PHONEME_TYPES):
        raise ModelError(
            f"{source.name} uses {kind} phonemes; only espeak and pinyin voices are supported."
        )
    graph = model.graph
    latents = [node.input[0] for node in graph.node if "dec.conv_pre.weight" in node.input]
    durations = [node.output[0] for node in graph.node if node.op_type == "Ceil"]
    if len(latents) != 1 or len(durations) != 1:
        raise ModelError(f"{source} does not have the layout of a Piper voice.")
    inputs = [value.name for value in graph.input]
    speaker = inputs[3:]  # only a voice with several speakers has this input
    graph.input.append(helper.make_tensor_value_info(NOISE, onnx.TensorProto.FLOAT, [None]))
    replace_nodes(graph, "RandomNormalLike", _given_noise)
    planner = subgraph(model, [NOISE, *inputs], durations + latents)
    vocoder = subgraph(model, latents + speaker, [graph.output[0].name])
    if float16:
        (target / FLOAT16).mkdir()
        save_for_gpu(planner, target / FLOAT16 / "planner.onnx")
        save_for_gpu(vocoder, target / FLOAT16 / "vocoder.onnx")
    save_folded(planner, target / "planner.onnx")
    _convolve_in_two_dimensions(vocoder.graph)
    save_folded(vocoder, target / "vocoder.onnx")
    shutil.copyfile(config, target / "voice.json")


def _convolve_in_two_dimensions(graph: onnx.GraphProto) -> None:
    """Treat the vocoder's signal as an image of one row, which gives the same sound twice as fast.

    ONNX Runtime has direct kernels, fused with the sums after them, only for two dimensions. All
    that lies between the convolutions works on each value alone, and so needs no change.
    """
    weights = {weight.name: weight for weight in graph.initializer}
    nodes = list(graph.node)
    if any(node.op_type in CONVOLUTIONS and node.input[1] not in weights for node in nodes):
        return  # an export that computes its weights runs as it is
    images: set[str] = set()
    graph.ClearField("node")
    graph.ClearField("value_info")
    graph.output[0].type.tensor_type.ClearField("shape")
    for node in nodes:
        if node.op_type in CONVOLUTIONS:
            weight = weights[node.input[1]]
            if node.input[0] not in images:
                shape = np.array([1, weight.dims[1], 1, -1])
                node.input[0] = NodeWriter(graph, node.name).op("Reshape", node.input[0], shape)
            weight.dims.insert(2, 1)
            for attribute in node.attribute:
                if attribute.name == "pads":
                    attribute.ints[:] = [0, attribute.ints[0], 0, attribute.ints[1]]
                elif attribute.name in _ROW_ATTRIBUTES:
                    attribute.ints.insert(0, _ROW_ATTRIBUTES[attribute.name])
        if node.op_type in CONVOLUTIONS or images.intersection(node.input):
            images.update(node.output)
        graph.node.append(node)


def _given_noise(random: onnx.NodeProto, writer: NodeWriter) -> str:
    """Replace a random node with the caller's noise, repeated to fill the same shape."""
    shape = writer.op("Shape", random.input[0])
    size = writer.op("ReduceProd", shape)
    copies = writer.op("Add", writer.op("Div", size, writer.op("Shape", NOISE)), np.array([1]))
    values = writer.op("Slice", writer.op("Tile", NOISE, copies), np.array([0]), size)
    return writer.op("Reshape", values, shape)
