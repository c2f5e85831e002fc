"""Builds Whisper's graphs from safetensors, and measures its padding once. See `padding.py`."""

import json
import shutil
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors import safe_open

from quickturn.models.onnx.graph import CONTRIB, Graph, safe_steps
from quickturn.models.onnx.session import Tensor
from quickturn.models.recogniser import NO_HINTS
from quickturn.models.samples import sample_speech
from quickturn.models.search import DecodeRow, decode_rows, log_softmax
from quickturn.models.whisper.network import (
    HEAD_WIDTH,
    POSITION_SAMPLES,
    ClipDecoder,
    DecoderGraph,
    EncodedClip,
    WhisperEncoder,
    WhisperVocabulary,
    alignment_heads,
)
from quickturn.models.whisper.padding import WINDOW_POSITIONS, Padding
from quickturn.runtime.errors import ModelError
from quickturn.runtime.machine import default_threads
from quickturn.runtime.scheduler import run_now

Weights = Mapping[str, Tensor]

SAMPLE_TOKENS = 16
SPEECH_REACH = 20  # positions after the sample that draw attention only for being near its words
DECODER_WEIGHT = 0.5  # of the decoder's attention to the padding, against the encoder's
GELU_LOW = 0.17  # no output of GELU is further below zero
GELU_ZERO = 32  # the zero point of its outputs as bytes


class _Checkpoint(Weights):
    """A folder's weights in float32. Each is read when wanted, as turbo's would take 3 GB."""

    def __init__(self, folder: Path) -> None:
        self._places: dict[str, tuple[Path, str]] = {}
        for shard in folder.glob("model*.safetensors"):
            if "fp32" not in shard.name:
                with safe_open(shard, "numpy") as file:
                    names = file.keys()
                self._places |= {name.removeprefix("model."): (shard, name) for name in names}

    def __getitem__(self, name: str) -> Tensor:
        shard, stored_name = self._places[name]
        with safe_open(shard, "numpy") as file:
            return np.asarray(file.get_tensor(stored_name), np.float32)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class _EncoderGraph(Graph):
    """A graph whose int8 weights are as fine as every processor allows."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights, independent_rows=False)

    def linear(self, x: str, name: str) -> str:
        levels, steps, bias = self._quantised(name)
        return self.op(f"{CONTRIB}.DynamicQuantizeMatMul", x, levels, steps, "", bias)

    def linear_after_gelu(self, x: str, name: str) -> str:
        """Add a linear layer whose input has a scale for each row.

        A few rows grow far larger than the rest here, and a shared scale would blur the rest.
        """
        levels, steps, bias = self._quantised(name)
        peak = self.op("ReduceMax", x, axes=[-1])
        scale = self.op("Div", peak, np.array(255 - GELU_ZERO, np.float32))
        scale = self.op("Max", scale, np.array(GELU_LOW / GELU_ZERO, np.float32))
        one = np.array(1, np.float32)
        zero = np.array(GELU_ZERO, np.uint8)
        x = self.op("QuantizeLinear", self.op("Div", x, scale), one, zero)
        x = self.op(f"{CONTRIB}.MatMulIntegerToFloat", x, levels, one, steps, zero)
        return self.op("Add", self.op("Mul", x, scale), bias)

    def _quantised(self, name: str) -> tuple[Tensor, Tensor, Tensor]:
        weight, bias = self._weight_and_bias(name)
        steps = safe_steps(weight)
        return np.rint(weight / steps[:, None]).T.astype(np.int8), steps, bias


def build(source: Path, target: Path) -> None:
    """Build a checkpoint folder."""
    for name in ("config.json", "generation_config.json", "tokenizer.json"):
        if not (source / name).is_file():
            raise ModelError(f"{source} is not a whole Whisper model: it lacks {name}.")
        shutil.copyfile(source / name, target / name)
    config = json.loads((source / "config.json").read_bytes())
    weights = _Checkpoint(source)
    if config.get("model_type") != "whisper" or not weights:
        raise ModelError(f"{source} holds no Whisper model in safetensors.")
    width = config["d_model"]
    layers = config["decoder_layers"]

    _stem(weights, config["num_mel_bins"], target / "stem.onnx")
    for index in range(config["encoder_layers"]):
        _encoder_layer(weights, width, index, target / f"encoder-{index}.onnx")
    _memory(weights, width, layers, target / "memory.onnx")
    _alignment(target / "alignment.onnx")
    np.save(target / "tokens.npy", weights["decoder.embed_tokens.weight"].astype(np.float16))
    np.save(target / "positions.npy", weights["decoder.embed_positions.weight"])
    # Measuring takes the queries of every head, and timing words only those of a few.
    every_head = list(product(range(layers), range(width // HEAD_WIDTH)))
    _decoder(weights, width, layers, every_head, target / "decoder.onnx")
    _measure_padding(target, config).save(target)
    _decoder(weights, width, layers, alignment_heads(target), target / "decoder.onnx")


def _measure_padding(folder: Path, config: Mapping[str, Any]) -> Padding:
    """Recognise a short clip on the full window, and note how its words attend to the padding."""
    encoder = WhisperEncoder(folder, config, default_threads())
    speech = sample_speech()
    spoken = len(speech) // POSITION_SAMPLES
    mel = encoder.spectrogram(speech, WINDOW_POSITIONS)
    x = encoder.stem(mel)
    inputs = x - encoder.stem_of_silence(mel)
    none = np.zeros((1, config["d_model"] // HEAD_WIDTH, 0, HEAD_WIDTH), np.float32)
    bias = np.zeros((1, 1, WINDOW_POSITIONS, WINDOW_POSITIONS), np.float32)
    states = []
    in_encoder = []
    for layer in encoder.layers:
        x, keys, values, queries = layer(x, bias, none, none)
        states += [keys, values]
        in_encoder.append(_attention(queries[0, :spoken], keys[0]))
    memory = encoder.memory(x, *[none] * (2 * config["decoder_layers"]))

    clip = EncodedClip(memory, bias[0, 0, 0], 0, [], speech, peak=1)
    vocabulary = WhisperVocabulary(folder)
    prefix = vocabulary.prefix("en", NO_HINTS)
    decoder = ClipDecoder(DecoderGraph(folder, default_threads()), vocabulary, [clip], prefix)
    run_now(decode_rows(decoder, [DecodeRow(vocabulary.end, SAMPLE_TOKENS, [], 0)]))
    queries = np.stack(decoder.queries[0][len(prefix) - 1 :])
    in_decoder = _attention(queries, np.concatenate([keys[0] for keys in memory[::2]]))

    attention = np.mean(in_encoder, axis=0) + DECODER_WEIGHT * in_decoder
    attention[: spoken + SPEECH_REACH] = attention[spoken + 3 * SPEECH_REACH]
    return Padding.choose(states + memory, inputs, attention)


def _attention(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the mean attention that each position draws. `keys` are [head, position, width]."""
    by_head = queries.reshape(len(queries), -1, HEAD_WIDTH).swapaxes(0, 1)
    scores = by_head @ keys.swapaxes(1, 2) / HEAD_WIDTH**0.5
    return np.asarray(np.exp(log_softmax(scores)).mean(axis=(0, 1)))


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
    """Write one layer. Its outputs are the new state, and then the keys, values and queries."""
    g = _EncoderGraph(weights)
    layer = f"encoder.layers.{index}"
    x = g.input([1, None, width])
    bias = g.input([1, 1, None, None])
    x, *attention = _self_attention(g, x, layer, width, bias, causal=False)
    narrowed = g.linear_after_gelu(_widened(g, x, layer), f"{layer}.fc2")
    g.save(path, [g.op("Add", x, narrowed), *attention])


def _memory(weights: Weights, width: int, layers: int, path: Path) -> None:
    """Write the keys and values that each decoder layer attends to, after those of the padding."""
    g = _EncoderGraph(weights)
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
        x, *kept, _ = _self_attention(g, x, layer, width, "", causal=True)
        history += kept
        query = g.norm(x, f"{layer}.encoder_attn_layer_norm")
        query = g.linear(query, f"{layer}.encoder_attn.q_proj")
        if heads := [head for number, head in aligning if number == index]:
            by_head = g.op("Reshape", query, np.array([0, 0, -1, HEAD_WIDTH]))
            queries.append(g.op("Gather", by_head, np.array(heads), axis=2))
        [mixed] = g.attend(query, key, value, width // HEAD_WIDTH, bias)
        x = g.op("Add", x, g.linear(mixed, f"{layer}.encoder_attn.out_proj"))
        x = g.op("Add", x, g.linear(_widened(g, x, layer), f"{layer}.fc2"))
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
    return [g.op("Add", x, g.linear(mixed, f"{layer}.self_attn.out_proj")), *kept, query]


def _widened(g: Graph, x: str, layer: str) -> str:
    """Add the first half of a layer's feed-forward network."""
    return g.gelu(g.linear(g.norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"))


def _keys_and_values(g: Graph, width: int) -> list[str]:
    return [g.input([None, width // HEAD_WIDTH, None, HEAD_WIDTH]) for _ in "kv"]
