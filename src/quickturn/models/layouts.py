"""Tells models from their files."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from quickturn.models.translator import Pair
from quickturn.runtime.errors import ModelError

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


_MODEL = re.compile(r"model\.(\w+)\.intgemm.*\.bin")
# Two codes run together. Nearly all have two letters, and English is on one side.
_PAIR = re.compile(r"(en)([a-z]{2,3})|([a-z]{2,3})(en)|([a-z]{2})([a-z]{2})")


def is_marian_model(path: Path) -> bool:
    return bool(_MODEL.fullmatch(path.name))


def marian_models(path: Path) -> dict[tuple[str, str], Path]:
    """The model file of each pair: the path itself, in it, or in a folder of it."""
    files = [*sorted(path.glob("*/model.*")), *sorted(path.glob("model.*")), path]
    found = {}
    for file in filter(is_marian_model, files):
        if match := _PAIR.fullmatch(file.name.split(".")[1]):
            source, target = filter(None, match.groups())
            found[source, target] = file
    return found


@dataclass(frozen=True)
class MarianFiles:
    model: Path
    source_words: Path
    target_words: Path
    shortlist: Path | None

    @classmethod
    def beside(cls, model: Path) -> Self:
        code = model.name.split(".")[1]

        def find(pattern: str) -> Path | None:
            return min(model.parent.glob(pattern), default=None)

        # Some pairs have one vocabulary for both directions, named after either.
        shared = find(f"vocab.{code}.spm") or find(f"vocab.{code[2:]}{code[:2]}.spm")
        source, target = (find(f"{side}vocab.{code}.spm") or shared for side in ("src", "trg"))
        if not (source and target):
            raise ModelError(
                f"{model} needs vocab.{code}.spm beside it, or srcvocab.{code}.spm and "
                f"trgvocab.{code}.spm. Unpack any that end in .gz."
            )
        return cls(model, source, target, find(f"lex.*{code}.s2t.bin"))


TUNED_PAIR_KEY = "quickturn.pair"  # a string such as "en>de", among the first keys
_HEAD_BYTES = 1024
_STRING_TYPE = 8


def tuned_pair(path: Path) -> Pair | None:
    """Only the head is searched: the gguf package takes seconds to parse a vocabulary."""
    if path.suffix.lower() != ".gguf":
        return None
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return None  # loading it will give the reason
    value = head.partition(TUNED_PAIR_KEY.encode() + struct.pack("<I", _STRING_TYPE))[2]
    text = value[8:][: int.from_bytes(value[:8], "little")].decode(errors="replace")
    found = re.fullmatch("([a-z]{2,3})>([a-z]{2,3})", text)
    return (found[1], found[2]) if found else None
