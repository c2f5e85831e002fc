"""Hands a translation model to the builder of its family."""

from pathlib import Path

from quickturn.models.translation import marian_build, t5_build
from quickturn.models.translation.marian_files import marian_models
from quickturn.runtime.errors import ModelError


def build(source: Path, target: Path, *, int8: bool = True) -> None:
    match list(marian_models(source).values()):
        case []:
            t5_build.build(source, target, int8=int8)
        case [model]:
            marian_build.build(model, target, int8=int8)
        case [first, *_]:
            raise ModelError(f"it holds several pairs. Name one model file, such as {first}.")
