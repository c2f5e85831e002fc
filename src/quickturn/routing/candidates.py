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
from quickturn.runtime.errors import InputError, describe_invalid, describe_os_error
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
    """Start a canary of a model file, for chat or else for translating `pair`."""
    check_name(name)
    store = ExperimentStore(settings)
    try:
        design = Design(
            task="translation" if pair else "chat",
            pairs=("-".join(map(base_code, pair)),) if pair else (),
            treatment=Arm(),
            canary=True,
            share=share,
        )
    except ValidationError as error:
        invalid = describe_invalid(error)
        raise InputError(f"Bad {invalid.path[0]}: {invalid.cause}.") from None
    treatment = Arm(model=add_candidate(store, gguf, name))
    return store.start(name, design.model_copy(update={"treatment": treatment}))


def add_candidate(store: ExperimentStore, gguf: Path, name: str) -> str:
    """Copy a model file among the store's candidates, and return the name that an arm gives it.

    The name ends in a digest, so that no cache takes a newer model for an older one.
    """
    try:
        with gguf.open("rb") as source:
            if source.read(4) != b"GGUF":
                raise InputError(f"{gguf} is not a GGUF file.")
            listed = f"{name}-{hashlib.file_digest(source, 'sha256').hexdigest()[:8]}"
            if not store.candidate(listed).exists():
                store.candidates.mkdir(mode=0o700, parents=True, exist_ok=True)
                source.seek(0)
                with replacing(store.candidate(listed)) as copy:
                    shutil.copyfileobj(source, copy)
    except OSError as error:
        raise InputError(f"Cannot copy {gguf}: {describe_os_error(error)}.") from None
    return listed
