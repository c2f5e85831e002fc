"""Builds Whisper's graphs from safetensors, and measures its padding once. See `padding.py`."""

import json
import shutil
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from onnx import TensorProto
from safetensors import safe_open

from quickturn.models.onnx.float16 import halved, unfolded
from quickturn.models.onnx.graph import CONTRIB, Graph, safe_steps
from quickturn.models.onnx.providers import FLOAT16
from quickturn.models.onnx.session import Tensor
from quickturn.models.recogniser import NO_HINTS
from quickturn.models.samples import sample_speech
from quickturn.models.search import DecodeRow, decode_rows, log_softmax
from quickturn.models.whisper.gpu import CHOICES, aligned
from quickturn.models.whisper.network import (
    HEAD_WIDTH,
    POSITION_SAMPLES,
    STEM_REACH,
    UNSEEN,
    ClipDecoder,
    DecoderGraph,
    EncodedClip,
    WhisperEncoder,
    WhisperVocabulary,
    alignment_heads,
    spectrogram,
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


def build(source: Path, target: Path, *, float16: bool = False) -> None:
    """Build a checkpoint folder, and with `float16` its graphs for a GPU too."""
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
    if float16:
        folder = target / FLOAT16
        folder.mkdir()
        _GpuGraph(weights, config).encoder(Padding.load(target), folder / "encoder.onnx")
        vocabulary = WhisperVocabulary(target)
        heads = alignment_heads(target)
        _GpuGraph(weights, config).decoder(vocabulary, heads, folder / "decoder.onnx")


def _measure_padding(folder: Path, config: Mapping[str, Any]) -> Padding:
    """Recognise a short clip on the full window, and note how its words attend to the padding."""
    encoder = WhisperEncoder(folder, config, default_threads())
    speech = sample_speech()
    spoken = len(speech) // POSITION_SAMPLES
    mel = spectrogram(speech, WINDOW_POSITIONS, config["num_mel_bins"])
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


class _GpuGraph(Graph):
    """Writes Whisper in float16, in which it was trained, for a batch of clips. See `gpu.py`.

    Keys and values are [clip, position, width], the layout that CUDA's attention reads as it is.
    """

    opset = 24  # for TensorScatter

    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        super().__init__(weights, independent_rows=False)
        self._config = config
        self._width: int = config["d_model"]

    def constant(self, value: Tensor) -> str:
        return super().constant(halved(value) if value.dtype == np.float32 else value)

    def linear(self, x: str, name: str) -> str:
        weight, bias = self._weight_and_bias(name)
        product = self.op("MatMul", x, weight.T)
        return self.op("Add", product, bias) if bias.any() else product

    def encoder(self, padding: Padding, path: Path) -> None:
        """Write the whole encoder. Its outputs are the keys and values for each decoder layer."""
        bands = self._config["num_mel_bins"]
        x = self._stem(self._half_input([None, bands, None]))
        silence = self._half_input([None, bands, 4 * STEM_REACH])
        bias = self._half_input([None, 1, 1, None])
        table = self._weights["encoder.embed_positions.weight"]
        table = np.pad(table, [(0, aligned(len(table)) - len(table)), (0, 0)])
        length = self.op("Shape", x, start=1, end=2)
        x = self.op("Add", x, self.op("Slice", table, np.array([0]), length))
        if len(padding.landmarks):
            quiet = self.op("Gather", self._stem(silence), np.array([STEM_REACH]), axis=1)
            landmarks = self.op("Add", quiet, padding.landmark_inputs + table[STEM_REACH])
            x = self.op("Concat", x, landmarks, axis=1)
        bias = self._for_each_query(bias, x)
        each_clip = self.op("Concat", self.op("Shape", x, end=1), np.array([1, 1]), axis=0)
        states = iter(padding.states)

        def after_padding(x: str, name: str) -> str:
            stored = next(states).swapaxes(1, 2).reshape(1, -1, self._width)
            spare = aligned(stored.shape[1]) - stored.shape[1]
            stored = np.pad(stored, [(0, 0), (0, spare), (0, 0)])
            return self.op(
                "Concat", self.op("Expand", stored, each_clip), self.linear(x, name), axis=1
            )

        for index in range(self._config["encoder_layers"]):
            layer = f"encoder.layers.{index}"
            normed = self.norm(x, f"{layer}.self_attn_layer_norm")
            key, value = (after_padding(normed, f"{layer}.self_attn.{kind}_proj") for kind in "kv")
            query = self.linear(normed, f"{layer}.self_attn.q_proj")
            x = self._add_attention(x, f"{layer}.self_attn", query, key, value, bias)
            x = self.op("Add", x, self.linear(_widened(self, x, layer), f"{layer}.fc2"))
        x = self.norm(x, "encoder.layer_norm")
        layers = range(self._config["decoder_layers"])
        names = [f"decoder.layers.{n}.encoder_attn.{kind}_proj" for n in layers for kind in "kv"]
        self.save(path, [after_padding(x, name) for name in names], np.float16)

    def decoder(
        self, vocabulary: WhisperVocabulary, aligning: list[tuple[int, int]], path: Path
    ) -> None:
        """Write the decoder. Its outputs are the choices, the aligning queries and the history."""
        tokens, places = (self.input([None, None], np.int64) for _ in range(2))
        starts = self.input([None], np.int64)
        causal = self.input([None, 1, None, None], np.float16)
        bias = self._half_input([None, 1, 1, None])
        scored, openings = (self.input([None], np.int64) for _ in range(2))
        layers = range(self._config["decoder_layers"])
        memories, pasts = (
            [[self.input([None, None, self._width], np.float16) for _ in "kv"] for _ in layers]
            for _ in range(2)
        )
        embeddings = self._weights["decoder.embed_tokens.weight"]
        # Tensor cores need a whole number of blocks of tokens. The spare ones are cut off again.
        spare = aligned(len(embeddings)) - len(embeddings)
        table = self.constant(np.pad(embeddings, [(0, spare), (0, 0)]))
        positions = self._weights["decoder.embed_positions.weight"]
        places = self.op("Min", places, np.array(len(positions) - 1))  # a row may be filled out
        x = self.op("Add", self.op("Gather", table, tokens), self.op("Gather", positions, places))
        bias = self._for_each_query(bias, x)
        history = []
        queries = []
        for index in layers:
            layer = f"decoder.layers.{index}"
            normed = self.norm(x, f"{layer}.self_attn_layer_norm")
            query, *own = (self.linear(normed, f"{layer}.self_attn.{kind}_proj") for kind in "qkv")
            for past, new in zip(pasts[index], own, strict=True):
                history.append(self.op("TensorScatter", past, new, starts, axis=1))
            x = self._add_attention(x, f"{layer}.self_attn", query, *history[-2:], causal)
            query = self.norm(x, f"{layer}.encoder_attn_layer_norm")
            query = self.linear(query, f"{layer}.encoder_attn.q_proj")
            if heads := [head for number, head in aligning if number == index]:
                by_head = self.op("Reshape", query, np.array([0, 0, -1, HEAD_WIDTH]))
                queries.append(self.op("Gather", by_head, np.array(heads), axis=2))
            x = self._add_attention(x, f"{layer}.encoder_attn", query, *memories[index], bias)
            x = self.op("Add", x, self.linear(_widened(self, x, layer), f"{layer}.fc2"))
        x = self.op("Gather", self.op("Reshape", x, np.array([-1, self._width])), scored)
        logits = self.op("Gemm", self.norm(x, "decoder.layer_norm"), table, transB=1)
        self._choose(self._single(self._columns(logits, 0, len(embeddings))), openings, vocabulary)
        self.output([self._single(self.op("Concat", *queries, axis=2))])
        self.save(path, history, np.float16)

    def _choose(self, logits: str, openings: str, words: WhisperVocabulary) -> None:
        """Output the best text tokens, their log probabilities, and those of the special tokens."""
        barred = np.zeros((2, words.end + 1), np.float32)
        barred[:, words.suppressed] = UNSEEN
        barred[1, words.suppressed_first] = UNSEEN
        rules = self.op("Gather", super().constant(barred), openings)
        text = self.op("Add", self._columns(logits, 0, words.end + 1), rules)
        score, best = self.node("TopK", self.op("LogSoftmax", text), np.array([CHOICES]), outputs=2)
        special = self._columns(self.op("LogSoftmax", logits), words.end, words.no_speech + 1)
        self.output([best], np.int64)
        self.output([score, special])

    def _stem(self, mel: str) -> str:
        """Add the two convolutions as products, and return [clip, position, width]."""
        x = mel
        for name, stride in ("encoder.conv1", 1), ("encoder.conv2", 2):
            weight, bias = self._weight_and_bias(name)
            taps = unfolded(self, x, [3], {"pads": [1, 1], "strides": [stride]})
            product = self.op("MatMul", weight.swapaxes(1, 2).reshape(len(weight), -1), taps)
            x = self.gelu(self.op("Add", product, bias[:, None]))
        return self.op("Transpose", x, perm=[0, 2, 1])

    def _add_attention(self, x: str, name: str, *inputs: str) -> str:
        query, key, value, bias = inputs
        [mixed] = self.attend(query, key, value, self._width // HEAD_WIDTH, bias)
        return self.op("Add", x, self.linear(mixed, f"{name}.out_proj"))

    def _for_each_query(self, bias: str, x: str) -> str:
        shape = self.op("Concat", self.op("Shape", x, start=1, end=2), np.array([1]), axis=0)
        return self.op("Expand", bias, shape)

    def _columns(self, x: str, start: int, stop: int) -> str:
        return self.op("Slice", x, np.array([start]), np.array([stop]), np.array([1]))

    def _half_input(self, shape: list[int | None]) -> str:
        return self.op("Cast", self.input(shape), to=TensorProto.FLOAT16)

    def _single(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)
