"""A model file on offer: it is copied among the candidates, and tried as a canary."""

import hashlib
import shutil
from pathlib import Path

from pydantic import ValidationError

from quickturn.routing.experiments.experiment import (
    CANARY_SHARE,
    Arm,
    Design,
    Experiment,
    ExperimentStore,
    check_name,
)
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.runtime.settings import Settings
from quickturn.text.languages import base_code


def offer(
    settings: Settings,
    gguf: Path,
    name: str,
    *,
    pair: tuple[str, str] | None = None,
    share: float = CANARY_SHARE,
) -> Experiment:
    """It serves chat, or else the translation of `pair`."""
    check_name(name)
    book = ExperimentStore(settings)
    try:
        design = Design(
            task="translation" if pair else "chat",
            pairs=("-".join(map(base_code, pair)),) if pair else (),
            treatment=Arm(),
            canary=True,
            share=share,
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"Bad {problem['loc'][0]}: {problem['msg']}.") from None
    treatment = Arm(model=add_candidate(book, gguf, name))
    return book.start(name, design.model_copy(update={"treatment": treatment}))


def add_candidate(book: ExperimentStore, gguf: Path, name: str) -> str:
    """Its name ends in a digest, so that no cache takes a newer model for an older one."""
    try:
        with gguf.open("rb") as source:
            if source.read(4) != b"GGUF":
                raise InputError(f"{gguf} is not a GGUF file.")
            listed = f"{name}-{hashlib.file_digest(source, 'sha256').hexdigest()[:8]}"
            if not book.candidate(listed).exists():
                book.candidates.mkdir(mode=0o700, parents=True, exist_ok=True)
                source.seek(0)
                with replacing(book.candidate(listed)) as copy:
                    shutil.copyfileobj(source, copy)
    except OSError as error:
        raise InputError(f"Cannot copy {gguf}: {str(error.strerror).lower()}.") from None
    return listed
