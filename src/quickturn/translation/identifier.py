"""py3langid's model, unpacked once into the cache and mapped from there.

It ships compressed, and unpacking takes half a second, which every command would pay.
"""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import py3langid
from py3langid.langid import MODEL_DIR, MODEL_FILE, LanguageIdentifier
from py3langid.modelio import load_model

from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing

_TABLES = "weights", "priors", "languages", "moves", "rows", "features"


@cache
def load_identifier(cache_folder: Path) -> LanguageIdentifier:
    """It blocks."""
    folder = cache_folder.expanduser() / f"py3langid-{py3langid.__version__}"
    weights, priors, languages, moves, rows, features = _tables(folder)
    # It reads these a value at a time, at which a memoryview is quicker than an array.
    return LanguageIdentifier(
        weights, priors, languages.tolist(), moves.data, features.data, tk_row=rows.data
    )


def _tables(folder: Path) -> list[Any]:
    paths = [folder / f"{name}.npy" for name in _TABLES]
    with suppress(OSError, ValueError, EOFError):  # missing, or cut short
        return [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
    tables = [np.asarray(table) for table in load_model(MODEL_DIR / MODEL_FILE)]
    with suppress(OSError, InputError):  # a read-only cache costs only the time
        folder.mkdir(parents=True, exist_ok=True)
        for path, table in zip(paths, tables, strict=True):
            with replacing(path) as file:
                np.save(file, table)
    return tables
