"""How to tell the folder of a sherpa-onnx recogniser. It is loaded as it is, with no build."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

SHERPA_TOKENS = "tokens.txt"


@dataclass(frozen=True)
class SherpaFiles:
    family: Literal["sense_voice", "moonshine_v2"]
    models: tuple[Path, ...]
    tokens: Path


def sherpa_files(path: Path) -> SherpaFiles | None:
    """`path` is the folder or its tokens. sherpa-onnx exits on a model of another family."""
    tokens = path if path.name == SHERPA_TOKENS else path / SHERPA_TOKENS
    if not tokens.is_file():
        return None

    def find(*names: str) -> Path | None:
        return next((file for name in names if (file := tokens.with_name(name)).is_file()), None)

    if (model := find("model.int8.onnx", "model.onnx")) and b"<|withitn|>" in tokens.read_bytes():
        return SherpaFiles("sense_voice", (model,), tokens)
    encoder = find("encoder_model.ort", "encoder_model.onnx")
    decoder = find("decoder_model_merged.ort", "decoder_model_merged.onnx")
    return SherpaFiles("moonshine_v2", (encoder, decoder), tokens) if encoder and decoder else None
