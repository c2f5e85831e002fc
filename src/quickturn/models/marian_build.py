"""Builds the graphs of a Firefox Translations model: a transformer encoder and an SSRU decoder.

The weights and the lexical shortlist are read from Marian's own binary formats.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceProcessor

from quickturn.models.layouts import MarianFiles, marian_models
from quickturn.models.marian import MarianConfig, keep_originals, reference_outputs
from quickturn.models.onnx.float16 import half_product
from quickturn.models.onnx.graph import ZERO, Graph, Precision, RowGraph
from quickturn.models.onnx.providers import FLOAT16
from quickturn.models.onnx.session import Tensor
from quickturn.runtime.errors import ModelError

# The types of the items in a model file.
_TEXT = 0x101
_FLOAT32 = 0x404
_INTGEMM8 = 0x4101
_SHORTLIST_MAGIC = 0xF11A48D5013417F5


def build(source: Path, target: Path, *, int8: bool = True, float16: bool = False) -> None:
    """Build a model file, or the only one in a folder, and with `float16` for a GPU too."""
    model, *others = marian_models(source).values()
    if others:
        raise ModelError(f"it holds several pairs. Name one model file, such as {model}.")
    files = MarianFiles.beside(model)
    checkpoint = read_checkpoint(model.read_bytes())
    sizes = [_vocabulary_size(path) for path in (files.source_words, files.target_words)]
    lexicon = files.shortlist and read_lexicon(files.shortlist.read_bytes(), *sizes)
    keep_originals(files, target)
    expected = reference_outputs(target, model.name)
    folders: dict[Precision, Path] = {"int8" if int8 else "float32": target}
    if float16:
        folders["float16"] = target / FLOAT16
    try:
        weights = _named_weights(checkpoint)
        config = MarianConfig(
            heads=int(checkpoint.options["transformer-heads"]),
            encoder_layers=int(checkpoint.options["enc-depth"]),
            decoder_layers=int(checkpoint.options["dec-depth"]),
            steps=[float(weights[f"{side}.step"]) for side in ("source", "target")],
            shared_words=files.source_words.read_bytes() == files.target_words.read_bytes(),
            common_words=lexicon.common if lexicon else sizes[1],
            int8=int8,
            expected=expected,
        )
        for precision, folder in folders.items():
            folder.mkdir(exist_ok=True)
            _MarianGraph(weights, config, precision).encoder(folder / "encoder.onnx")
            _MarianGraph(weights, config, precision).decoder(folder / "decoder.onnx", drafts=False)
            _MarianGraph(weights, config, precision).decoder(folder / "verifier.onnx", drafts=True)
    except (KeyError, ValueError) as error:
        raise ModelError(f"{model} is not a Firefox Translations model: {error!r}.") from None
    transposer = Graph({}, independent_rows=True)
    table = transposer.op("Transpose", transposer.input([None] * 3, np.int8), perm=[0, 2, 1])
    transposer.save(target / "transpose.onnx", [table], np.int8)

    levels = {
        side: np.rint(weights[f"{side}.weight"] / weights[f"{side}.step"]).astype(np.int8)
        for side in ("source", "target")
    }
    if [len(levels["source"]), len(levels["target"])] != sizes:
        raise ModelError(f"{model} was not trained with the vocabulary beside it.")
    np.save(target / "target.npy", levels["target"])
    if "Wemb" not in checkpoint.tensors:
        np.save(target / "source.npy", levels["source"])
    # The projection reads unsigned inputs, and its bias takes their offset away again.
    offset = levels["target"].sum(axis=1) * float(ZERO) * _logit_step(weights) if int8 else 0
    np.save(target / "bias.npy", (weights["target.bias"] - offset).astype(np.float32))
    if float16:
        np.save(target / FLOAT16 / "bias.npy", weights["target.bias"])
    np.save(target / "offsets.npy", lexicon.offsets if lexicon else np.zeros(sizes[0] + 1, int))
    np.save(target / "lexicon.npy", lexicon.targets if lexicon else np.zeros(0, np.uint32))
    (target / "marian.json").write_bytes(config.model_dump_json().encode())


class _BinaryReader:
    """Reads a binary file from its start, and raises `ModelError` where it is cut short."""

    def __init__(self, content: bytes | memoryview, kind: str) -> None:
        self._rest = memoryview(content)
        self._kind = kind

    def take(self, size: int) -> memoryview:
        self.expect(0 <= size <= len(self._rest), "it is cut short")
        taken = self._rest[:size]
        self._rest = self._rest[size:]
        return taken

    def array(self, dtype: str, count: int) -> Tensor:
        return np.frombuffer(self.take(count * np.dtype(dtype).itemsize), dtype)

    def expect(self, passed: object, failure: str) -> None:
        if not passed:
            raise ModelError(f"This is not a whole Marian {self._kind}: {failure}.")


@dataclass(frozen=True)
class MarianCheckpoint:
    """The contents of a Marian model file."""

    options: dict[str, str]
    tensors: dict[str, Tensor]  # matrices are [outputs, inputs]
    steps: dict[str, Tensor]  # what one level is worth, for each tensor that was stored in int8


def read_checkpoint(content: bytes) -> MarianCheckpoint:
    """Parse a Marian model file, turning its int8 tensors into floats."""
    reader = _BinaryReader(content, "model")
    version, count = reader.array("<u8", 2).tolist()
    reader.expect(version == 1, "its format version is not 1")
    headers = reader.array("<u8", 4 * count).reshape(-1, 4).tolist()
    names = [_text(reader.take(length)) for length, *_ in headers]
    shapes = [reader.array("<u4", rank).tolist() for _, _, rank, _ in headers]
    reader.take(reader.array("<u8", 1).item())
    found = MarianCheckpoint({}, {}, {})
    for name, shape, (_, kind, _, size) in zip(names, shapes, headers, strict=True):
        data = reader.take(size)
        item = _BinaryReader(data, "model")
        reader.expect(len(shape) in (1, 2) and all(shape), f"{name!r} has a bad shape")
        if kind == _TEXT:
            lines = (line.partition(":") for line in _text(data).splitlines())
            found.options.update({key: value.strip(' "') for key, _, value in lines})
        elif kind == _FLOAT32:
            found.tensors[name] = item.array("<f4", math.prod(shape))
        else:
            reader.expect(kind == _INTGEMM8, f"{name!r} is neither int8 nor float32")
            levels = item.array("i1", math.prod(shape))
            [per_unit] = item.array("<f4", 1)
            reader.expect(1e-30 < per_unit < np.inf, f"{name!r} has a bad scale")
            step = np.array(1 / per_unit, np.float32)
            found.steps[name] = step
            # Matrices are stored transposed under their old shape, and embeddings as they are.
            stored_shape = shape if "Wemb" in name else shape[::-1]
            found.tensors[name] = levels.reshape(stored_shape) * step
    return found


@dataclass(frozen=True)
class Lexicon:
    """The target tokens that each source token may turn into."""

    common: int  # this many of the most frequent are always allowed
    offsets: Tensor
    targets: Tensor


def read_lexicon(content: bytes, source_size: int, target_size: int) -> Lexicon:
    """Parse a binary lexical shortlist for vocabularies of these sizes."""
    reader = _BinaryReader(content, "shortlist")
    magic, _, common, _, offset_count, target_count = reader.array("<u8", 6).tolist()
    reader.expect(magic == _SHORTLIST_MAGIC, "it does not start like one")
    offsets = reader.array("<u8", offset_count)
    targets = reader.array("<u4", target_count)
    reader.expect(offset_count and offsets.max() <= target_count, "an offset is out of range")
    reader.expect(targets.max(initial=0) < target_size, "it is for a larger vocabulary")
    offsets = np.pad(offsets, (0, max(source_size + 1 - offset_count, 0)), "edge")
    return Lexicon(min(common, target_size), offsets.astype(np.int64), targets)


def _text(data: memoryview) -> str:
    return bytes(data).rstrip(b"\0").decode(errors="replace")


def _vocabulary_size(path: Path) -> int:
    try:
        return SentencePieceProcessor(model_proto=path.read_bytes()).vocab_size()
    except (RuntimeError, ValueError):
        raise ModelError(f"{path} is not a SentencePiece vocabulary.") from None


def _named_weights(checkpoint: MarianCheckpoint) -> dict[str, Tensor]:
    """Return Marian's tensors under the names that `RowGraph` looks for."""
    tensors = checkpoint.tensors
    weights = {}
    for name, step in checkpoint.steps.items():
        if "Wemb" in name:
            continue
        weights[f"{name}.weight"] = tensors[name]
        weights[f"{name}.step"] = step
        weights[f"{name}.input_step"] = np.array(1 / tensors[f"{name}_QuantMultA"].item(), "f")
        bias = re.sub(r"_W(\w?)$", r"_b\1", name)
        if bias in tensors:
            weights[f"{name}.bias"] = tensors[bias]
    for name, tensor in tensors.items():
        if norm := re.fullmatch(r"(.*_ln)_(?:scale|(bias))", name):
            weights[f"{norm[1]}.{norm[2] or 'weight'}"] = tensor
    for side, own in ("source", "encoder_Wemb"), ("target", "decoder_Wemb"):
        name = "Wemb" if "Wemb" in tensors else own
        weights[f"{side}.weight"] = tensors[name]
        weights[f"{side}.step"] = checkpoint.steps[name]
    per_unit = tensors["none_QuantMultA" if "none_QuantMultA" in tensors else f"{name}_QuantMultA"]
    weights["target.input_step"] = np.array(1 / per_unit.item(), np.float32)
    weights["target.bias"] = tensors["decoder_ff_logit_out_b"]
    return weights


def _logit_step(weights: dict[str, Tensor]) -> Tensor:
    return np.array(weights["target.step"] * weights["target.input_step"])


class _MarianGraph(RowGraph):
    def __init__(
        self, weights: dict[str, Tensor], config: MarianConfig, precision: Precision
    ) -> None:
        super().__init__(weights, config.heads, precision)
        self._config = config
        self._logit_step = _logit_step(weights)
        self._width = weights["target.weight"].shape[1]

    def encoder(self, path: Path) -> None:
        """Write the encoder. Its outputs are the keys and values for each decoder layer."""
        x = self.input([None, None, self._width])
        # On a GPU the sentences are padded to one length.
        mask = self.input([None, 1, None, None]) if self.precision == "float16" else ""
        for number in range(1, self._config.encoder_layers + 1):
            name = f"encoder_l{number}_self"
            query, key, value = self.linears(x, [f"{name}_W{kind}" for kind in "qkv"])
            [mixed] = self.attend(query, key, value, self.heads, mask)
            x = self._add_and_norm(x, self.linear(mixed, f"{name}_Wo"), f"{name}_Wo")
            x = self._feed_forward(x, f"encoder_l{number}")
        names = [f"{layer}_context_W{kind}" for layer in self._decoder_layers() for kind in "kv"]
        self.save(path, [self.by_head(tensor) for tensor in self.linears(x, names)])

    def decoder(self, path: Path, *, drafts: bool) -> None:
        """Write the decoder. Its outputs are logits, each token's cells and the last attention.

        Only with `drafts` does it read more than one token, which costs a scan in each layer.
        """
        x = self.input([None, None, self._width])
        cells = [self.input([None, 1, self._width]) for _ in self._decoder_layers()]
        table = self.input([None] * 3, np.int64 if self.precision == "float16" else np.int8)
        bias = self.input([None] * 3)
        mask = self.input([None] * 5)
        scale = (self._width / self.heads) ** -0.5
        for index, layer in enumerate(self._decoder_layers()):
            new, gate = self.linears(x, [f"{layer}_rnn_W", f"{layer}_rnn_Wf"])
            recur = self._scan if drafts else self._mix
            cells[index] = recur(cells[index], new, self.op("Sigmoid", gate))
            x = self._add_and_norm(x, self.op("Relu", cells[index]), f"{layer}_rnn_ffn")
            name = f"{layer}_context"
            key, value = (self.input([None] * 5) for _ in "kv")
            query = self.linear(x, f"{name}_Wq")
            mixed, attention = self.attend_alone(query, key, value, mask, scale)
            x = self._add_and_norm(x, self.linear(mixed, f"{name}_Wo"), f"{name}_Wo")
            x = self._feed_forward(x, layer)
        self.save(path, [self.op("Add", self._project(x, table), bias), *cells, attention])

    def _decoder_layers(self) -> list[str]:
        return [f"decoder_l{number + 1}" for number in range(self._config.decoder_layers)]

    def _mix(self, cell: str, new: str, gate: str) -> str:
        """One step of the SSRU: the gate blends the old cell with the new value."""
        return self.op("Add", new, self.op("Mul", gate, self.op("Sub", cell, new)))

    def _scan(self, cell: str, new: str, gate: str) -> str:
        """Apply `_mix` to each token in turn, and return the cell after each."""

        def step(*inputs: str) -> list[str]:
            cell = self._mix(*inputs)
            return [cell, self.op("Identity", cell)]

        axes = {"num_scan_inputs": 2, "scan_input_axes": [1, 1], "scan_output_axes": [1]}
        first = self.op("Squeeze", cell, np.array([1]))
        body = self.body(step, inputs=3)
        return self.node("Scan", first, new, gate, outputs=2, body=body, **axes)[1]

    def _project(self, x: str, table: str) -> str:
        """Compute the logits. Each row has its own table: the embeddings of its shortlist.

        A GPU scores every token in no time, so there the table is only the shortlist's tokens.
        """
        if self.precision == "float16":
            logits = half_product(self, x, self._weights["target.weight"].T)
            each_token = self.op("Concat", self.op("Shape", x, end=2), np.array([1]), axis=0)
            return self.op("GatherElements", logits, self.op("Expand", table, each_token), axis=-1)
        if self.precision == "float32":
            table = self.op("DequantizeLinear", table, self._weights["target.step"])
            return self.op("MatMul", x, table)
        x = self.op("QuantizeLinear", x, self._weights["target.input_step"], ZERO)
        return self.op("DequantizeLinear", self.op("MatMulInteger", x, table), self._logit_step)

    def _add_and_norm(self, x: str, branch: str, name: str) -> str:
        return self.norm(self.op("Add", x, branch), f"{name}_ln", epsilon=1e-6)

    def _feed_forward(self, x: str, layer: str) -> str:
        y = self.rectified(x, f"{layer}_ffn_W1", f"{layer}_ffn_W2")
        return self._add_and_norm(x, y, f"{layer}_ffn_ffn")
