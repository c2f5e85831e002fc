"""Cuts a Piper voice in two before its vocoder, so that audio can be made a chunk at a time."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from quickturn.models.onnx.rewriting import NodeWriter, replace_nodes, save_folded, subgraph
from quickturn.runtime.errors import ModelError

NOISE = "noise"
PHONEME_TYPES = ("espeak", "pinyin")


def build(source: Path, target: Path) -> None:
    """Build a voice's ONNX file, which has its .json file beside it."""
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
    save_folded(subgraph(model, [NOISE, *inputs], durations + latents), target / "planner.onnx")
    save_folded(subgraph(model, latents + speaker, [graph.output[0].name]), target / "vocoder.onnx")
    shutil.copyfile(config, target / "voice.json")


def _given_noise(random: onnx.NodeProto, writer: NodeWriter) -> str:
    """Replace a random node with the caller's noise, repeated to fill the same shape."""
    shape = writer.op("Shape", random.input[0])
    size = writer.op("ReduceProd", shape)
    copies = writer.op("Add", writer.op("Div", size, writer.op("Shape", NOISE)), np.array([1]))
    values = writer.op("Slice", writer.op("Tile", NOISE, copies), np.array([0]), size)
    return writer.op("Reshape", values, shape)
