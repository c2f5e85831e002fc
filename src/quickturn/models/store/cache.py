"""The cache of finished models on disk, and bundles that carry them to a machine with no network.

A model appears by one rename, so it is whole or it is absent.

    models/SLOT/manifest.json, models/SLOT/files/   a finished model
    work/SLOT/                                      its downloads and half-made copies
    locks/SLOT                                      held by whoever changes either
"""

import hashlib
import os
import re
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from quickturn.models.store.catalog import ModelJob
from quickturn.models.store.families import BUILD_FORMATS, EARLIER_FORMATS, FLOAT16_FORMATS
from quickturn.models.store.progress import progress
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing

BUNDLE_FORMAT = 1
BUNDLE_INDEX = "bundle.json"
_MAX_INDEX_BYTES = 1 << 20
# No part may be empty, start with a dot or name a drive, so a file cannot leave its folder.
_SAFE_PATH = re.compile(r"\w[\w.+ -]*(/\w[\w.+ -]*)*")


class ModelManifest(BaseModel, frozen=True):
    """The record of a cached model: what it was made from, and its files' sizes."""

    id: str
    job: ModelJob
    stamp: str  # its source's, when it was made
    format: int | None  # the builder's; None for a file that is kept as downloaded
    result: str  # the file to load; empty for the whole folder
    sizes: dict[str, int] = {}
    float16: int | None = None  # the format of its graphs for a GPU, if it has them

    @property
    def current(self) -> bool:
        """Whether this version of quickturn would build it the same way."""
        return self.format in (None, BUILD_FORMATS.get(self.job))

    @property
    def suits_gpu(self) -> bool:
        """Whether it has all that this version of quickturn would build for a GPU."""
        return self.format is None or self.float16 == FLOAT16_FORMATS.get(self.job)

    @property
    def loads(self) -> bool:
        """Whether this version of quickturn can load the build."""
        return self.current or self.format in EARLIER_FORMATS.get(self.job, ())


def slot_name(model_id: str) -> str:
    """Return a folder name for a model that is safe, readable and unique."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", model_id)[-48:].strip("-")
    return f"{readable}-{hashlib.sha256(os.fsencode(model_id)).hexdigest()[:8]}"


class ModelCache:
    """The folder of finished models, which several processes may share."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def files(self, model_id: str) -> Path:
        """Return the folder of a model's files, whether or not it exists."""
        return self._place("models", model_id) / "files"

    def find(self, model_id: str) -> ModelManifest | None:
        """Return a model's manifest, or None if it is missing, damaged or too old to load."""
        return _read_intact(self._place("models", model_id))

    def manifests(self) -> list[ModelManifest]:
        """List the manifests of all intact models."""
        found = [_read_intact(slot) for slot in sorted(self.root.glob("models/*"))]
        return [manifest for manifest in found if manifest]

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
        """Make an empty folder to fill and `publish`.

        It is new each time, because the builder of a killed run may still be writing to an old one.
        """
        files = self._scratch(model_id) / "files"
        files.mkdir(parents=True)
        return files

    def publish(self, files: Path, manifest: ModelManifest) -> None:
        """Make a staged folder the model's finished files, in place of any earlier ones."""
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
        """Delete a model and its partial downloads. Return whether there was anything."""
        if not any(self._place(area, model_id).exists() for area in ("models", "work")):
            return False
        with self.working_on(model_id):
            self._retire(model_id)
        return True

    def _retire(self, model_id: str) -> None:
        """Move a finished model to the work folder, which is deleted when the lock is released."""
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
        if manifest.loads and sizes == manifest.sizes:
            return manifest
    return None


class _BundledModel(BaseModel):
    manifest: ModelManifest
    sha256: dict[str, str]


class _BundleVersion(BaseModel):
    format: int


class _BundleIndex(_BundleVersion):
    models: list[_BundledModel]


def write_bundle(cache: ModelCache, manifests: Sequence[ModelManifest], target: Path) -> None:
    """Write cached models to one ZIP file, with each file's checksum."""
    index = _BundleIndex(
        format=BUNDLE_FORMAT,
        models=[_BundledModel(manifest=found, sha256={}) for found in manifests],
    )
    with replacing(target) as draft, zipfile.ZipFile(draft, "w") as archive:
        for number, model in enumerate(index.models):
            for name in model.manifest.sizes:
                with (
                    (cache.files(model.manifest.id) / name).open("rb") as file,
                    archive.open(f"{number}/{name}", "w", force_zip64=True) as member,
                ):
                    model.sha256[name] = _copy_and_hash(file, member)
        archive.writestr(BUNDLE_INDEX, index.model_dump_json(indent=2))


def read_bundle(cache: ModelCache, bundle: Path, stamps: dict[str, str]) -> list[ModelManifest]:
    """Import a bundle, verifying every model before the first is published.

    `stamps` are those that the catalog expects.
    """
    try:
        with zipfile.ZipFile(bundle) as archive, ExitStack() as locks:
            models = _read_index(archive, bundle, stamps)
            for model_id in sorted({model.manifest.id for model in models}):  # sorted: no deadlock
                locks.enter_context(cache.working_on(model_id))
            staged = [cache.stage(model.manifest.id) for model in models]
            for number, (model, files) in enumerate(zip(models, staged, strict=True)):
                _extract(archive, number, model, files)
            for model, files in zip(models, staged, strict=True):
                cache.publish(files, model.manifest)
    # zipfile raises RuntimeError for encryption and for compression methods that it lacks.
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
        cause = f"its {BUNDLE_INDEX} is not valid" if isinstance(error, ValidationError) else error
        raise InputError(f"{bundle} is damaged or is not a model bundle: {cause}.") from None
    return [model.manifest for model in models]


def _extract(archive: zipfile.ZipFile, number: int, model: _BundledModel, files: Path) -> None:
    for name, size_bytes in model.manifest.sizes.items():
        info = archive.getinfo(f"{number}/{name}")
        if info.file_size != size_bytes:
            raise zipfile.BadZipFile(f"{name} has the wrong size")
        (files / name).parent.mkdir(parents=True, exist_ok=True)
        with archive.open(info) as member, (files / name).open("xb") as file:
            if _copy_and_hash(member, file) != model.sha256.get(name):
                raise zipfile.BadZipFile(f"{name} has the wrong checksum")


def _read_index(
    archive: zipfile.ZipFile, bundle: Path, stamps: dict[str, str]
) -> list[_BundledModel]:
    with archive.open(BUNDLE_INDEX) as member:
        text = member.read(_MAX_INDEX_BYTES)
    advice = "Export it with the version of quickturn that imports it."
    version = _BundleVersion.model_validate_json(text).format
    if version != BUNDLE_FORMAT:
        raise InputError(f"{bundle} is in bundle format {version}, not {BUNDLE_FORMAT}. {advice}")
    models = _BundleIndex.model_validate_json(text).models
    for manifest in (model.manifest for model in models):
        if not manifest.loads or manifest.stamp != stamps.get(manifest.id, ""):
            raise InputError(f"{bundle} holds another version's build of {manifest.id}. {advice}")
        named = manifest.sizes and manifest.result in ("", *manifest.sizes)
        if not (named and all(map(_SAFE_PATH.fullmatch, manifest.sizes))):
            raise zipfile.BadZipFile(f"{manifest.id} has a bad list of files")
    return models


def _copy_and_hash(source: IO[bytes], target: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := source.read(1 << 20):
        digest.update(chunk)
        target.write(chunk)
    return digest.hexdigest()
