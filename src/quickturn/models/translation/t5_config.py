"""T5's config.json, and the pairs that a checkpoint was trained on."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from quickturn.runtime.errors import ModelError


class T5Config(BaseModel):
    d_model: int
    d_kv: int
    num_heads: int
    num_layers: int
    num_decoder_layers: int | None = None
    vocab_size: int
    feed_forward_proj: Literal["relu", "gated-gelu"] = "relu"
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool = True  # false in T5 1.1, where older files say "not tied"
    layer_norm_epsilon: float = 1e-6
    relative_attention_max_distance: int = 128
    decoder_start_token_id: int = 0
    eos_token_id: int = 1
    task_specific_params: dict[str, dict[str, Any]] | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / "config.json").read_bytes())
        except ValidationError as error:
            problem = error.errors()[0]
            cause = ": ".join([*map(str, problem["loc"]), problem["msg"]])
            raise ModelError(f"{folder} is not a supported T5 model ({cause}).") from None

    @property
    def decoder_layers(self) -> int:
        return self.num_decoder_layers or self.num_layers

    @property
    def prefixes(self) -> dict[tuple[str, str], str]:
        """Empty for MADLAD-400, which takes any source and a `<2xx>` token for the target."""
        return {
            (pair[1], pair[2]): str(task.get("prefix", ""))
            for name, task in (self.task_specific_params or {}).items()
            if (pair := re.fullmatch(r"translation_([a-z]+)_to_([a-z]+)", name))
        }
