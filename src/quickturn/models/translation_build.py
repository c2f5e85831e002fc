"""Hands a translation model to the builder of its family."""

from pathlib import Path

from quickturn.models import marian_build, t5_build
from quickturn.models.layouts import marian_models
from quickturn.runtime.errors import ModelError


def build(source: Path, target: Path, *, int8: bool = True) -> None:
    match list(marian_models(source).values()):
        case []:
            t5_build.build(source, target, int8=int8)
        case [model]:
            marian_build.build(model, target, int8=int8)
        case [first, *_]:
            raise ModelError(f"it holds several pairs. Name one model file, such as {first}.")
