"""Finished models on disk. A model appears by one rename, so it is whole or it is absent.

models/SLOT/manifest.json, models/SLOT/files/   a finished model
work/SLOT/                                      its downloads and half-made copies
locks/SLOT                                      held by whoever changes either
"""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from quickturn.models.store.catalog import ModelJob
from quickturn.models.store.families import BUILDERS
from quickturn.models.store.progress import progress


class ModelManifest(BaseModel, frozen=True):
    id: str
    job: ModelJob
    stamp: str
    format: int | None  # the builder's; None for a file that is kept as downloaded
    result: str  # the file to load; empty for the whole folder
    sizes: dict[str, int] = {}

    @property
    def current(self) -> bool:
        builder = BUILDERS.get(self.job)
        return self.format in (None, builder and builder.format)


def slot_name(model_id: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9]+", "-", model_id)[-48:].strip("-")
    return f"{readable}-{hashlib.sha256(os.fsencode(model_id)).hexdigest()[:8]}"


class ModelCache:
    def __init__(self, root: Path) -> None:
        self.root = root

    def files(self, model_id: str) -> Path:
        return self._place("models", model_id) / "files"

    def find(self, model_id: str) -> ModelManifest | None:
        return _read_intact(self._place("models", model_id))

    def manifests(self) -> list[ModelManifest]:
        return list(filter(None, map(_read_intact, sorted(self.root.glob("models/*")))))

    @contextmanager
    def working_on(self, model_id: str, *, quiet: bool = False) -> Iterator[Path]:
        """Lock the model and yield its work folder, which outlives a failure in order to resume."""
        from filelock import FileLock, Timeout

        path = self._place("locks", model_id)
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            with progress(f"Waiting for another download of {model_id}", quiet=quiet):
                lock.acquire()
        work = self._place("work", model_id)
        try:
            (work / "downloads").mkdir(parents=True, exist_ok=True)
            yield work
            shutil.rmtree(work, ignore_errors=True)
        finally:
            for scratch in work.glob("scratch-*"):
                shutil.rmtree(scratch, ignore_errors=True)
            with suppress(OSError):  # unless there is something to resume
                (work / "downloads").rmdir()
                work.rmdir()
            lock.release()

    def stage(self, model_id: str) -> Path:
        """An empty folder for `publish`. New each time: a killed run's builder may still write."""
        files = self._scratch(model_id) / "files"
        files.mkdir(parents=True)
        return files

    def publish(self, files: Path, manifest: ModelManifest) -> None:
        found = sorted(path for path in files.rglob("*") if path.is_file())
        sizes = {path.relative_to(files).as_posix(): path.stat().st_size for path in found}
        record = files.with_name("manifest.json")
        record.write_bytes(manifest.model_copy(update={"sizes": sizes}).model_dump_json().encode())
        for path in (*found, record):
            with path.open("rb+") as file:
                os.fsync(file.fileno())  # or a power cut could keep the rename and lose the data
        slot = self._place("models", manifest.id)
        slot.parent.mkdir(exist_ok=True)
        self._retire(manifest.id)
        files.parent.rename(slot)

    def remove(self, model_id: str) -> bool:
        if not any(self._place(area, model_id).exists() for area in ("models", "work")):
            return False
        with self.working_on(model_id):
            self._retire(model_id)
        return True

    def _retire(self, model_id: str) -> None:
        with suppress(FileNotFoundError):
            self._place("models", model_id).rename(self._scratch(model_id))

    def _scratch(self, model_id: str) -> Path:
        return self._place("work", model_id) / f"scratch-{uuid.uuid4().hex[:12]}"

    def _place(self, area: str, model_id: str) -> Path:
        return self.root / area / slot_name(model_id)


def _read_intact(slot: Path) -> ModelManifest | None:
    with suppress(OSError, ValidationError):
        manifest = ModelManifest.model_validate_json((slot / "manifest.json").read_bytes())
        sizes = {name: (slot / "files" / name).stat().st_size for name in manifest.sizes}
        if manifest.current and sizes == manifest.sizes:
            return manifest
    return None
