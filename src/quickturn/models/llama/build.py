"""Converts a Llama, Mistral, Qwen2 or Qwen3 checkpoint to GGUF, a block of rows at a time."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which safetensors asks for by name)
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveInt, ValidationError
from safetensors import SafetensorError, safe_open

from quickturn.runtime.errors import ModelError, describe_invalid

Json = dict[str, Any]

_GgmlType = gguf.GGMLQuantizationType

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
}
BLOCK_VALUES = 1 << 18  # quantising in pieces that fit the CPU cache is also the quickest

# A GGUF names its pre-tokenizer instead of describing it. These are the descriptions we know.
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PRE_TOKENIZERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS % r"\p{N}{1,3}", "ByteLevel"): "llama-bpe",
    (_WORDS % r"\p{N}", "ByteLevel"): "qwen2",
    (_CASED_WORDS, "ByteLevel"): "tekken",
}


def build(source: Path, target: Path) -> None:
    """Convert a checkpoint folder to `model.gguf` in the folder `target`."""
    convert(source, target / "model.gguf")


def convert(
    source: Path, target: Path, quantisation: str = "Q8_0", notes: Mapping[str, str] | None = None
) -> None:
    """Convert a checkpoint folder to the GGUF file `target`.

    `quantisation` is Q8_0 or Q4_0. `notes` go at the head of the file's metadata.
    """
    try:
        _convert(source, target, gguf.GGMLQuantizationType[quantisation], notes or {})
    except SafetensorError as error:
        raise ModelError(f"The safetensors weights are damaged: {error}.") from None


def check(source: Path) -> None:
    """Refuse a config or a tokenizer that cannot be converted. It needs no weights."""
    LlamaConfig.read(source)
    _read_tokenizer(source)


class LlamaConfig(BaseModel):
    """The parts of a checkpoint's config.json that we use."""

    model_type: str
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    max_position_embeddings: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10_000.0
    rope_scaling: Json | None = None
    rope_parameters: Json | None = None  # replaces the two above from transformers 5 on
    quantization_config: Json | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a folder's config, and refuse a model that cannot be converted."""
        try:
            config = cls.model_validate(read_json(folder / "config.json"))
        except ValidationError as error:
            raise ModelError(f"config.json, {describe_invalid(error)}.") from None
        if config.model_type not in ("llama", "mistral", "qwen2", "qwen3"):
            raise _unsupported(f"A '{config.model_type}' model")
        if config.quantization_config:
            raise _unsupported("An already quantised checkpoint")
        kind = config.rope["rope_type"]
        if kind not in ("default", "linear", "llama3"):
            raise _unsupported(f"A model with '{kind}' rope scaling")
        return config

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def rope(self) -> Json:
        """The rotary embedding's settings, from whichever fields the checkpoint uses."""
        rope = self.rope_parameters or self.rope_scaling or {}
        return {"rope_theta": self.rope_theta, "rope_type": rope.get("type", "default")} | rope

    def frequencies(self, *, scaled: bool = True) -> NDArray[np.float64]:
        """Return how far each pair of a head's values turns for each token, in radians."""
        rope = self.rope
        size = self.head_size
        plain = rope["rope_theta"] ** (-np.arange(0, size, 2) / size)
        speeds = 1 / rope["factor"] if scaled and rope["rope_type"] != "default" else 1
        if scaled and rope["rope_type"] == "llama3":
            # Frequencies that turn only a few times in the trained context slow down by the whole
            # factor, those that turn often stay, and the ones between are blended.
            turns = rope["original_max_position_embeddings"] * plain / math.tau
            bounds = [rope["low_freq_factor"], rope["high_freq_factor"]]
            speeds = np.interp(turns, bounds, [speeds, 1])
        return np.asarray(plain * speeds)


def read_json(path: Path) -> Json:
    """Read a JSON object, or raise `ModelError`."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        content = None
    if not isinstance(content, dict):
        raise ModelError(f"{path.name} is missing or is not a JSON object.")
    return content


def _unsupported(what: str) -> ModelError:
    return ModelError(f"{what} cannot be converted. Name a GGUF file or repository instead.")


@dataclass(frozen=True)
class _StoredTensor:
    """A tensor in a safetensors file, with its name and type in the GGUF file."""

    file: Path
    key: str
    name: str
    shape: tuple[int, ...]
    wanted: _GgmlType

    @property
    def type(self) -> _GgmlType:
        if len(self.shape) == 1:
            return _GgmlType.F32
        return (
            _GgmlType.F16 if self.shape[1] % gguf.GGML_QUANT_SIZES[self.wanted][0] else self.wanted
        )

    @property
    def byte_shape(self) -> tuple[int, ...]:
        return gguf.quant_shape_to_byte_shape(self.shape, self.type)


def start_file(
    source: Path, target: Path, config: LlamaConfig, layer_type: _GgmlType, notes: Mapping[str, str]
) -> gguf.GGUFWriter:
    """Return the writer of a GGUF file, with a checkpoint's shape and tokenizer described."""
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[ARCHITECTURES[config.model_type]])
    for key, note in notes.items():
        writer.add_string(key, note)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{layer_type.name}"])
    _describe_model(writer, config)
    _describe_tokenizer(writer, source, config.vocab_size)
    return writer


def _convert(source: Path, target: Path, layer_type: _GgmlType, notes: Mapping[str, str]) -> None:
    config = LlamaConfig.read(source)
    architecture = ARCHITECTURES[config.model_type]
    writer = start_file(source, target, config, layer_type, notes)
    factors = _describe_rope(writer, config)
    tensors = _list_tensors(source, config, layer_type)
    for tensor in tensors:
        shape = tensor.byte_shape
        writer.add_tensor_info(tensor.name, shape, np.dtype("u1"), math.prod(shape), tensor.type)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    if factors is not None:
        writer.write_tensor_data(factors)
    for tensor in tensors:
        rotary = tensor.name.split(".")[-2] in ("attn_q", "attn_k")
        paired = rotary and architecture == gguf.MODEL_ARCH.LLAMA
        data = np.empty(tensor.byte_shape, np.uint8)
        row = 0
        for block in _read_blocks(tensor, config.head_size):
            rows = _pair_rotary_rows(block, config.head_size) if paired else block
            encoded = gguf.quantize(rows, tensor.type).view(np.uint8)
            data[row : row + len(encoded)] = encoded
            row += len(encoded)
        writer.write_tensor_data(data)
    writer.close()


def _describe_model(writer: gguf.GGUFWriter, config: LlamaConfig) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.key_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _describe_rope(writer: gguf.GGUFWriter, config: LlamaConfig) -> NDArray[np.float32] | None:
    """Write the rotary settings. Return the tensor that Llama 3's scaling adds, to write first."""
    rope = config.rope
    size = config.head_size
    writer.add_rope_dimension_count(size)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "default":
        return None
    if rope["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
        return None
    factors = np.asarray(config.frequencies(scaled=False) / config.frequencies(), np.float32)
    writer.add_tensor_info("rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes)
    return factors


def _read_tokenizer(source: Path) -> tuple[Json, str]:
    """Return the tokenizer, and llama.cpp's name for its pre-tokenizer."""
    tokenizer = read_json(source / "tokenizer.json")
    first = tokenizer.get("pre_tokenizer") or {}
    steps = first.get("pretokenizers", [first])
    splitting = tuple(step.get("pattern", {}).get("Regex", step.get("type")) for step in steps)
    if tokenizer.get("model", {}).get("type") != "BPE" or splitting not in PRE_TOKENIZERS:
        raise _unsupported("A tokenizer other than the byte-level BPE of Llama 3, Qwen or SmolLM")
    return tokenizer, PRE_TOKENIZERS[splitting]


def _describe_tokenizer(writer: gguf.GGUFWriter, source: Path, vocab_size: int) -> None:
    tokenizer, pre_tokenizer = _read_tokenizer(source)
    kinds = gguf.TokenType
    known = {index: (text, kinds.NORMAL) for text, index in tokenizer["model"]["vocab"].items()}
    for added in tokenizer.get("added_tokens", []):
        kind = kinds.CONTROL if added["special"] else kinds.USER_DEFINED
        known[added["id"]] = added["content"], kind
    if max(known) >= vocab_size:
        raise ModelError("tokenizer.json has more tokens than the vocab_size in config.json.")
    tokens = [known.get(index, (f"[PAD{index}]", kinds.UNUSED)) for index in range(vocab_size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    special = gguf.SpecialVocab(source, load_merges=True, n_vocab=vocab_size)
    special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)


def _list_tensors(source: Path, config: LlamaConfig, layer_type: _GgmlType) -> list[_StoredTensor]:
    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    tensors: dict[str, _StoredTensor] = {}
    for file in sorted(source.glob("model*.safetensors")):
        with safe_open(file, "np") as weights:
            for key in weights.offset_keys():
                if key.endswith("rotary_emb.inv_freq"):
                    continue
                name = names.get_name(key, try_suffixes=(".weight", ".bias"))
                if name is None:
                    raise _unsupported(f"A model with the tensor {key}")
                # Four bits cost the most in the embeddings, which also score the output.
                wanted = layer_type if name.startswith("blk.") else _GgmlType.Q8_0
                shape = tuple(weights.get_slice(key).get_shape())
                tensors[name] = _StoredTensor(file, key, name, shape, wanted)
    parts = ["attn_norm", "attn_q", "attn_k", "attn_v", "attn_output"]
    parts += ["ffn_norm", "ffn_gate", "ffn_up", "ffn_down"]
    layers = [f"blk.{layer}.{part}" for layer in range(config.num_hidden_layers) for part in parts]
    for name in ("token_embd", *layers, "output_norm"):
        if f"{name}.weight" not in tensors:
            raise ModelError(f"The weights lack {name}. Is a model*.safetensors file missing?")
    return list(tensors.values())


def _read_blocks(tensor: _StoredTensor, head_size: int) -> Iterator[NDArray[np.float32]]:
    """Yield a tensor's rows, whole heads at a time. Reopening the file frees its read pages."""
    step = max(BLOCK_VALUES // (math.prod(tensor.shape[1:]) * head_size), 1) * head_size
    with safe_open(tensor.file, "np") as weights:
        rows = weights.get_slice(tensor.key)
        for start in range(0, tensor.shape[0], step):
            yield rows[start : min(start + step, tensor.shape[0])].astype(np.float32)


def _pair_rotary_rows(rows: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """Reorder rows: transformers rotates a head's two halves together, llama.cpp neighbours."""
    order = np.arange(len(rows)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1)
    return rows[order.ravel()]
