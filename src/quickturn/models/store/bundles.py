"""Built models in one ZIP file, to carry to a machine that has no network."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from quickturn.models.store.cache import ModelCache, ModelManifest
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing

BUNDLE_FORMAT = 1
BUNDLE_INDEX = "bundle.json"
_MAX_INDEX_BYTES = 1 << 20
# No part may be empty, start with a dot or name a drive, so a file cannot leave its folder.
_SAFE_PATH = re.compile(r"\w[\w.+ -]*(/\w[\w.+ -]*)*")


class _BundledModel(BaseModel):
    manifest: ModelManifest
    sha256: dict[str, str]


class _Version(BaseModel):
    format: int


class _Index(_Version):
    models: list[_BundledModel]


def write_bundle(cache: ModelCache, manifests: Sequence[ModelManifest], target: Path) -> None:
    index = _Index(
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
                    model.sha256[name] = _copy(file, member)
        archive.writestr(BUNDLE_INDEX, index.model_dump_json(indent=2))


def read_bundle(cache: ModelCache, bundle: Path, stamps: dict[str, str]) -> list[ModelManifest]:
    """Verify every model before the first is published. `stamps` are those the catalog expects."""
    try:
        with zipfile.ZipFile(bundle) as archive, ExitStack() as locks:
            models = _read_index(archive, bundle, stamps)
            for model_id in sorted({model.manifest.id for model in models}):  # sorted: no deadlock
                locks.enter_context(cache.working_on(model_id))
            staged = [cache.stage(model.manifest.id) for model in models]
            for number, (model, files) in enumerate(zip(models, staged, strict=True)):
                for name, size_bytes in model.manifest.sizes.items():
                    info = archive.getinfo(f"{number}/{name}")
                    if info.file_size != size_bytes:
                        raise zipfile.BadZipFile(f"{name} has the wrong size")
                    (files / name).parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(info) as member, (files / name).open("xb") as file:
                        if _copy(member, file) != model.sha256.get(name):
                            raise zipfile.BadZipFile(f"{name} has the wrong checksum")
            for model, files in zip(models, staged, strict=True):
                cache.publish(files, model.manifest)
    # zipfile raises RuntimeError for encryption and for compression methods that it lacks.
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
        cause = f"its {BUNDLE_INDEX} is not valid" if isinstance(error, ValidationError) else error
        raise InputError(f"{bundle} is damaged or is not a model bundle: {cause}.") from None
    return [model.manifest for model in models]


def _read_index(
    archive: zipfile.ZipFile, bundle: Path, stamps: dict[str, str]
) -> list[_BundledModel]:
    with archive.open(BUNDLE_INDEX) as member:
        text = member.read(_MAX_INDEX_BYTES)
    advice = "Export it with the version of quickturn that imports it."
    if (version := _Version.model_validate_json(text).format) != BUNDLE_FORMAT:
        raise InputError(f"{bundle} is in bundle format {version}, not {BUNDLE_FORMAT}. {advice}")
    models = _Index.model_validate_json(text).models
    for manifest in (model.manifest for model in models):
        if not manifest.current or manifest.stamp != stamps.get(manifest.id, ""):
            raise InputError(f"{bundle} holds another version's build of {manifest.id}. {advice}")
        named = manifest.sizes and manifest.result in ("", *manifest.sizes)
        if not (named and all(map(_SAFE_PATH.fullmatch, manifest.sizes))):
            raise zipfile.BadZipFile(f"{manifest.id} has a bad list of files")
    return models


def _copy(source: IO[bytes], target: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := source.read(1 << 20):
        digest.update(chunk)
        target.write(chunk)
    return digest.hexdigest()
