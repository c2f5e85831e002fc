"""Finds the files of Firefox Translations models in a folder, by Mozilla's names for them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from quickturn.runtime.errors import ModelError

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
