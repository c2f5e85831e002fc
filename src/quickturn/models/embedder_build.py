"""Builds the graph of a BERT sentence embedder from safetensors."""

import json
from functools import partial
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from safetensors.numpy import load_file

from quickturn.models.onnx.graph import Graph
from quickturn.runtime.errors import ModelError


def build(source: Path, target: Path) -> None:
    """Build a checkpoint folder."""
    for name in ("tokenizer.json", "model.safetensors"):
        if not (source / name).is_file():
            raise ModelError(f"{source} is not a whole embedding model: it lacks {name}.")
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    unpadded = tokenizer | {"padding": None, "truncation": None}
    (target / "tokenizer.json").write_text(json.dumps(unpadded), encoding="utf-8")
    config = json.loads((source / "config.json").read_bytes())
    weights = {
        name.removeprefix("bert."): tensor.astype(np.float32, copy=False)
        for name, tensor in load_file(source / "model.safetensors").items()
    }
    tokens, positions, types = (
        weights[f"embeddings.{kind}_embeddings.weight"]
        for kind in ("word", "position", "token_type")
    )
    np.save(target / "tokens.npy", tokens.astype(np.float16))
    np.save(target / "positions.npy", positions + types[0])

    g = Graph(weights, independent_rows=True)
    norm = partial(g.norm, epsilon=config.get("layer_norm_eps", 1e-12))
    x = norm(g.input([1, None, config["hidden_size"]]), "embeddings.LayerNorm")

    def add_and_norm(x: str, update: str, name: str) -> str:
        return norm(g.op("Add", x, g.linear(update, f"{name}.dense")), f"{name}.LayerNorm")

    for index in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{index}"
        query, key, value = (
            g.linear(x, f"{layer}.attention.self.{kind}") for kind in ("query", "key", "value")
        )
        [mixed] = g.attend(query, key, value, config["num_attention_heads"])
        x = add_and_norm(x, mixed, f"{layer}.attention.output")
        x = add_and_norm(x, g.gelu(g.linear(x, f"{layer}.intermediate.dense")), f"{layer}.output")
    g.save(target / "encoder.onnx", [x])
