"""Recognises models by the files that their makers ship, without importing any model runtime."""

import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from quickturn.runtime.errors import ModelError

SHERPA_TOKENS = "tokens.txt"

_MARIAN_MODEL = re.compile(r"model\.(\w+)\.intgemm.*\.bin")
# Two codes run together. Nearly all have two letters, and English is on one side.
_MARIAN_PAIR = re.compile(r"(en)([a-z]{2,3})|([a-z]{2,3})(en)|([a-z]{2})([a-z]{2})")

TUNED_PAIR_KEY = "quickturn.pair"  # a string such as "en>de", among the first keys
_GGUF_HEAD_BYTES = 1024
_GGUF_STRING_TYPE = 8


def is_piper_voice(path: Path) -> bool:
    """Whether an ONNX file has a Piper voice's configuration beside it."""
    return path.with_name(f"{path.name}.json").is_file()


@dataclass(frozen=True)
class SherpaFiles:
    """The files of a sherpa-onnx recogniser, which are loaded as they are, with no build."""

    family: Literal["sense_voice", "moonshine_v2"]
    models: tuple[Path, ...]
    tokens: Path


def sherpa_files(path: Path) -> SherpaFiles | None:
    """Find a SenseVoice or Moonshine model, given its folder or its tokens file.

    The family must be certain, because sherpa-onnx exits the process on a model of another.
    """
    tokens = path if path.name == SHERPA_TOKENS else path / SHERPA_TOKENS
    if not tokens.is_file():
        return None

    def find(*names: str) -> Path | None:
        files = [tokens.with_name(name) for name in names]
        return next((file for file in files if file.is_file()), None)

    model = find("model.int8.onnx", "model.onnx")
    if model and b"<|withitn|>" in tokens.read_bytes():
        return SherpaFiles("sense_voice", (model,), tokens)
    encoder = find("encoder_model.ort", "encoder_model.onnx")
    decoder = find("decoder_model_merged.ort", "decoder_model_merged.onnx")
    if encoder and decoder:
        return SherpaFiles("moonshine_v2", (encoder, decoder), tokens)
    return None


def _is_marian_model(path: Path) -> bool:
    return bool(_MARIAN_MODEL.fullmatch(path.name))


def marian_models(path: Path) -> dict[tuple[str, str], Path]:
    """Find the Firefox model of each pair: the path itself, a file in it, or one a folder down."""
    files = [*sorted(path.glob("*/model.*")), *sorted(path.glob("model.*")), path]
    found = {}
    for file in filter(_is_marian_model, files):
        if match := _MARIAN_PAIR.fullmatch(file.name.split(".")[1]):
            source, target = filter(None, match.groups())
            found[source, target] = file
    return found


@dataclass(frozen=True)
class MarianFiles:
    """The files of one Firefox Translations model."""

    model: Path
    source_words: Path
    target_words: Path
    shortlist: Path | None

    @classmethod
    def beside(cls, model: Path) -> Self:
        """Find a model's vocabularies and shortlist in its folder, by Mozilla's names for them."""
        code = model.name.split(".")[1]

        def find(pattern: str) -> Path | None:
            return min(model.parent.glob(pattern), default=None)

        # Some pairs have one vocabulary for both directions, named after either.
        shared = find(f"vocab.{code}.spm") or find(f"vocab.{code[2:]}{code[:2]}.spm")
        source = find(f"srcvocab.{code}.spm") or shared
        target = find(f"trgvocab.{code}.spm") or shared
        if not (source and target):
            raise ModelError(
                f"{model} needs vocab.{code}.spm beside it, or srcvocab.{code}.spm and "
                f"trgvocab.{code}.spm. Unpack any that end in .gz."
            )
        return cls(model, source, target, find(f"lex.*{code}.s2t.bin"))


def tuned_pair(path: Path) -> tuple[str, str] | None:
    """Return the one pair of languages that `distill` has taught a GGUF model, from its metadata.

    Only the file's head is searched, because the gguf package takes seconds to parse a vocabulary.
    """
    if path.suffix.lower() != ".gguf":
        return None
    try:
        with path.open("rb") as file:
            head = file.read(_GGUF_HEAD_BYTES)
    except OSError:
        return None  # loading it will give the reason
    value = head.partition(TUNED_PAIR_KEY.encode() + struct.pack("<I", _GGUF_STRING_TYPE))[2]
    length = int.from_bytes(value[:8], "little")
    text = value[8 : 8 + length].decode(errors="replace")
    found = re.fullmatch("([a-z]{2,3})>([a-z]{2,3})", text)
    return (found[1], found[2]) if found else None
