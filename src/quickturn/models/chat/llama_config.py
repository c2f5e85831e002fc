"""The config.json of a Llama, Mistral, Qwen2 or Qwen3 checkpoint."""

import json
import math
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveInt, ValidationError

from quickturn.runtime.errors import ModelError

Json = dict[str, Any]


class LlamaConfig(BaseModel):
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
        try:
            config = cls.model_validate(read_json(folder / "config.json"))
        except ValidationError as error:
            problem = error.errors()[0]
            raise ModelError(f"config.json, {problem['loc'][0]}: {problem['msg']}.") from None
        if config.model_type not in ("llama", "mistral", "qwen2", "qwen3"):
            raise unsupported(f"A '{config.model_type}' model")
        if config.quantization_config:
            raise unsupported("An already quantised checkpoint")
        if (kind := config.rope["rope_type"]) not in ("default", "linear", "llama3"):
            raise unsupported(f"A model with '{kind}' rope scaling")
        return config

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def key_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def rope(self) -> Json:
        rope = self.rope_parameters or self.rope_scaling or {}
        return {"rope_theta": self.rope_theta, "rope_type": rope.get("type", "default")} | rope

    def frequencies(self, *, scaled: bool = True) -> NDArray[np.float64]:
        """How far each pair of a head's values turns from one token to the next, in radians."""
        rope, size = self.rope, self.head_size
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
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        content = None
    if not isinstance(content, dict):
        raise ModelError(f"{path.name} is missing or is not a JSON object.")
    return content


def unsupported(what: str) -> ModelError:
    return ModelError(f"{what} cannot be converted. Name a GGUF file or repository instead.")
