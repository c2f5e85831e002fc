"""Which files `quickturn translate --file` takes, and where each one's translation goes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from quickturn.documents.names import SUFFIXES, suffix_of, translated_name
from quickturn.runtime.errors import InputError
from quickturn.text.languages import CODES


@dataclass
class Batch:
    outputs: dict[Path, Path | None] = field(default_factory=dict)  # by input; None is beside it
    notes: list[str] = field(default_factory=list)  # on files that are left out for good reason
    refusals: list[str] = field(default_factory=list)


def plan(paths: Sequence[Path], folder: Path | None, language: str) -> Batch:
    """In `folder` the files keep their names and places, so links between them still work."""
    if folder and folder.exists() and not folder.is_dir():
        raise InputError(f"Cannot write several files to {folder}: it is not a folder.")
    batch, names = Batch(), dict[Path, Path]()
    for path in paths:
        if not path.is_dir():
            names[path] = Path(path.name)
            continue
        found = list(_files(path, folder, batch))
        if others := [file for file in found if suffix_of(file.name) not in SUFFIXES]:
            kinds = ", ".join(sorted({file.suffix or "no suffix" for file in others})[:8])
            batch.notes.append(f"Left out {len(others)} of other kinds in {path}: {kinds}.")
        names |= {f: f.relative_to(path) for f in found if suffix_of(f.name) in SUFFIXES}
    taken = {_identity(path): f"is the input {path}" for path in names}
    for path, name in names.items():
        output = folder / name if folder else path.with_name(translated_name(path.name, language))
        if not folder and os.path.lexists(output):
            batch.notes.append(f"Left out {path}: {output} exists.")
        elif (identity := _identity(output)) in taken:
            batch.refusals.append(f"Cannot translate {path}: {output} {taken[identity]}.")
        else:
            taken[identity] = f"is the output of {path}"
            batch.outputs[path] = output if folder else None
    if not names:
        raise InputError(f"There is no file to translate. The kinds are {' '.join(SUFFIXES)}.")
    return batch


def _files(folder: Path, outputs: Path | None, batch: Batch) -> Iterator[Path]:
    """Without hidden files, Office's lock files, and the translations of earlier runs."""

    def refuse(error: OSError) -> None:
        batch.refusals.append(f"Cannot read {error.filename}: {str(error.strerror).lower()}.")

    skipped = outputs and _identity(outputs)
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and _identity(Path(parent, name)) != skipped
        )
        beside = set(files)
        for name in sorted(files):
            stem, _, language = Path(name).stem.rpartition(".")
            is_translation = language in CODES and stem + Path(name).suffix in beside
            if not (name.startswith((".", "~$")) or is_translation):
                yield Path(parent, name)


def _identity(path: Path) -> object:
    """The same for every name of one file, whether or not it exists yet."""
    try:
        status = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino
