"""Builds Whisper's graphs from safetensors, and measures its padding once. See `network.py`."""

import json
import shutil
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors.numpy import load_file

from quickturn.models.onnx.graph import CONTRIB, Graph
from quickturn.models.onnx.session import Tensor
from quickturn.models.whisper.network import HEAD_WIDTH, WhisperEncoder, alignment_heads
from quickturn.runtime.errors import ModelError
from quickturn.runtime.machine import default_threads

Weights = dict[str, Tensor]


def build(source: Path, target: Path) -> None:
    """Build a checkpoint folder."""
    for name in ("config.json", "generation_config.json", "tokenizer.json"):
        if not (source / name).is_file():
            raise ModelError(f"{source} is not a whole Whisper model: it lacks {name}.")
        shutil.copyfile(source / name, target / name)
    config = json.loads((source / "config.json").read_bytes())
    weights = {
        name.removeprefix("model."): tensor.astype(np.float32)
        for shard in source.glob("model*.safetensors")
        if "fp32" not in shard.name
        for name, tensor in load_file(shard).items()
    }
    if config.get("model_type") != "whisper" or not weights:
        raise ModelError(f"{source} holds no Whisper model in safetensors.")
    width = config["d_model"]
    layers = config["decoder_layers"]

    _stem(weights, config["num_mel_bins"], target / "stem.onnx")
    for index in range(config["encoder_layers"]):
        _encoder_layer(weights, width, index, target / f"encoder-{index}.onnx")
    _memory(weights, width, layers, target / "memory.onnx")
    _decoder(weights, width, layers, alignment_heads(target), target / "decoder.onnx")
    _alignment(target / "alignment.onnx")
    np.save(target / "tokens.npy", weights["decoder.embed_tokens.weight"].astype(np.float16))
    np.save(target / "positions.npy", weights["decoder.embed_positions.weight"])
    np.save(
        target / "padding.npy", WhisperEncoder(target, config, default_threads()).measure_padding()
    )


def _stem(weights: Weights, bands: int, path: Path) -> None:
    """Write the two convolutions and the position embeddings, from a given first position on."""
    g = Graph(weights, independent_rows=False)
    x = g.gelu(g.convolution(g.input([1, bands, None]), "encoder.conv1", stride=1))
    x = g.op("Transpose", g.gelu(g.convolution(x, "encoder.conv2", stride=2)), perm=[0, 2, 1])
    first = g.input([1], np.int64)
    end = g.op("Add", first, g.op("Shape", x, start=1, end=2))
    positions = g.op("Slice", weights["encoder.embed_positions.weight"], first, end)
    g.save(path, [g.op("Add", x, positions)])


def _encoder_layer(weights: Weights, width: int, index: int, path: Path) -> None:
    """Write one layer. Its outputs are the new state, and the keys and values it attended to."""
    g = Graph(weights, independent_rows=False)
    layer = f"encoder.layers.{index}"
    x = g.input([1, None, width])
    bias = g.input([1, 1, None, None])
    x, *kept = _self_attention(g, x, layer, width, bias, causal=False)
    g.save(path, [_feed_forward(g, x, layer), *kept])


def _memory(weights: Weights, width: int, layers: int, path: Path) -> None:
    """Write the keys and values that each decoder layer attends to, after those of the padding."""
    g = Graph(weights, independent_rows=False)
    x = g.norm(g.input([1, None, width]), "encoder.layer_norm")
    outputs = []
    for index in range(layers):
        for kind, padding in zip("kv", _keys_and_values(g, width), strict=True):
            own = g.linear(x, f"decoder.layers.{index}.encoder_attn.{kind}_proj")
            own = g.op("Reshape", own, np.array([1, -1, width // HEAD_WIDTH, HEAD_WIDTH]))
            own = g.op("Transpose", own, perm=[0, 2, 1, 3])
            outputs.append(g.op("Concat", padding, own, axis=2))
    g.save(path, outputs)


def _decoder(
    weights: Weights, width: int, layers: int, aligning: list[tuple[int, int]], path: Path
) -> None:
    """Write the decoder. Its outputs are logits, the history and the alignment heads' queries."""
    g = Graph(weights, independent_rows=True)
    x = g.input([None, None, width])
    scored_rows = g.input([None], np.int64)
    bias = g.input([None, 1, None, None])
    history = []
    queries = []
    memories = [_keys_and_values(g, width) for _ in range(layers)]
    for index, (key, value) in enumerate(memories):
        layer = f"decoder.layers.{index}"
        x, *kept = _self_attention(g, x, layer, width, "", causal=True)
        history += kept
        query = g.norm(x, f"{layer}.encoder_attn_layer_norm")
        query = g.linear(query, f"{layer}.encoder_attn.q_proj")
        if heads := [head for number, head in aligning if number == index]:
            by_head = g.op("Reshape", query, np.array([0, 0, -1, HEAD_WIDTH]))
            queries.append(g.op("Gather", by_head, np.array(heads), axis=2))
        [mixed] = g.attend(query, key, value, width // HEAD_WIDTH, bias)
        x = g.op("Add", x, g.linear(mixed, f"{layer}.encoder_attn.out_proj"))
        x = _feed_forward(g, x, layer)
    x = g.norm(g.op("Gather", x, scored_rows, axis=1), "decoder.layer_norm")
    g.save(path, [g.linear(x, "decoder.embed_tokens"), *history, g.op("Concat", *queries, axis=2)])


def _alignment(path: Path) -> None:
    """Write the attention weights, which the decoder's fused operator does not output."""
    g = Graph({}, independent_rows=False)
    queries = g.input([None, None, HEAD_WIDTH])
    keys = g.input([None, None, HEAD_WIDTH])
    scores = g.op(f"{CONTRIB}.FusedMatMul", queries, keys, transB=1, alpha=HEAD_WIDTH**-0.5)
    g.save(path, [g.op("Softmax", scores)])


def _self_attention(
    g: Graph, x: str, layer: str, width: int, bias: str, *, causal: bool
) -> list[str]:
    normed = g.norm(x, f"{layer}.self_attn_layer_norm")
    query, key, value = (g.linear(normed, f"{layer}.self_attn.{kind}_proj") for kind in "qkv")
    past = _keys_and_values(g, width)
    mixed, *kept = g.attend(query, key, value, width // HEAD_WIDTH, bias, past=past, causal=causal)
    return [g.op("Add", x, g.linear(mixed, f"{layer}.self_attn.out_proj")), *kept]


def _feed_forward(g: Graph, x: str, layer: str) -> str:
    hidden = g.gelu(g.linear(g.norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"))
    return g.op("Add", x, g.linear(hidden, f"{layer}.fc2"))


def _keys_and_values(g: Graph, width: int) -> list[str]:
    return [g.input([None, width // HEAD_WIDTH, None, HEAD_WIDTH]) for _ in "kv"]
