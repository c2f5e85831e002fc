"""GGUF models with random weights, which cost what a trained model of their shape does.

One of them is the probe that tells how large a chat model is worth downloading.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from numpy.typing import NDArray

from quickturn.models.llama.build import LlamaConfig, start_file
from quickturn.models.llama.library import Llama
from quickturn.runtime.stopwatch import Stopwatch, Timing

_Q8_0 = gguf.GGMLQuantizationType.Q8_0
_BLOCKS = 10_007  # every matrix repeats this many random blocks; a prime, so that its rows differ
_LIKELY_GAIN = 3

# Ten of Qwen3-0.6B's layers: at 167 MB, too large for a processor's cache, as a real model is.
_PROBE_CONFIG = {
    "model_type": "qwen3",
    "vocab_size": 256,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 10,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 256,
}
_PROBE_TOKENIZER = {
    "added_tokens": [],
    "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"type": "BPE", "vocab": {"a": 0, "Ċ": 1, "aa": 2}, "merges": [["a", "a"]]},
}
_PROBE_TOKENS = 8


@contextmanager
def probe(place: Path, threads: int) -> Iterator[tuple[Path, Callable[[], Timing]]]:
    """Load a small model in a temporary folder under `place`.

    Yield its file, and a function that times one token for each MB of weights.
    """
    with TemporaryDirectory(dir=place) as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(_PROBE_CONFIG))
        (folder / "tokenizer.json").write_text(json.dumps(_PROBE_TOKENIZER))
        file = folder / "probe.gguf"
        write_random(folder, file)
        with closing(Llama(file, 256, threads)) as model:

            def time_token() -> Timing:
                model.read([0], predict=1)  # untimed, as the first maps the file
                stopwatch = Stopwatch()
                for _ in range(_PROBE_TOKENS):
                    model.read([0], predict=1)
                return stopwatch.read().per(_PROBE_TOKENS * file.stat().st_size / 1e6)

            yield file, time_token


def write_random(source: Path, target: Path, likely_tokens: Sequence[int] = ()) -> None:
    """Write a Q8_0 model for a folder that has a Qwen3 config and tokenizer, and no weights.

    Its replies are made of the `likely_tokens`, if there are any.
    """
    config = LlamaConfig.read(source)
    writer = start_file(source, target, config, _Q8_0, {})
    writer.add_rope_freq_base(config.rope["rope_theta"])
    values = np.random.default_rng(0).normal(0, 0.02, (_BLOCKS, gguf.GGML_QUANT_SIZES[_Q8_0][0]))
    blocks = gguf.quantize(values.astype(np.float32), _Q8_0)
    matrices, norms = _shapes(config)
    byte_shapes = {name: gguf.quant_shape_to_byte_shape(s, _Q8_0) for name, s in matrices.items()}
    for name, shape in byte_shapes.items():
        writer.add_tensor_info(f"{name}.weight", shape, np.dtype("u1"), math.prod(shape), _Q8_0)
    for name, size in norms.items():
        writer.add_tensor_info(f"{name}.weight", (size,), np.dtype("f4"), 4 * size)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for index, (name, shape) in enumerate(byte_shapes.items()):
        matrix: NDArray[np.uint8] = np.resize(np.roll(blocks, index, axis=0), shape)
        if name == "token_embd" and likely_tokens:
            rows = list(likely_tokens)
            matrix[rows] = gguf.quantize(_LIKELY_GAIN * gguf.dequantize(matrix[rows], _Q8_0), _Q8_0)
        writer.write_tensor_data(matrix)
    for size in norms.values():
        writer.write_tensor_data(np.ones(size, np.float32))
    writer.close()


def _shapes(config: LlamaConfig) -> tuple[dict[str, tuple[int, int]], dict[str, int]]:
    """Return the shapes of Qwen3's matrices, and the sizes of its norms, by their GGUF names."""
    width = config.hidden_size
    queries = config.num_attention_heads * config.head_size
    keys = config.key_heads * config.head_size
    matrices = {"token_embd": (config.vocab_size, width)}  # which also scores the output
    norms = {"output_norm": width}
    for layer in range(config.num_hidden_layers):
        matrices |= {
            f"blk.{layer}.attn_q": (queries, width),
            f"blk.{layer}.attn_k": (keys, width),
            f"blk.{layer}.attn_v": (keys, width),
            f"blk.{layer}.attn_output": (width, queries),
            f"blk.{layer}.ffn_gate": (config.intermediate_size, width),
            f"blk.{layer}.ffn_up": (config.intermediate_size, width),
            f"blk.{layer}.ffn_down": (width, config.intermediate_size),
        }
        norms |= {
            f"blk.{layer}.attn_norm": width,
            f"blk.{layer}.attn_q_norm": config.head_size,
            f"blk.{layer}.attn_k_norm": config.head_size,
            f"blk.{layer}.ffn_norm": width,
        }
    return matrices, norms
