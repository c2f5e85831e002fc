"""Firefox Translations models, from Mozilla's registry or a copy of it."""

import gzip
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, Field, ValidationError

from quickturn.models.store.catalog import ModelJob
from quickturn.models.store.download import Downloader, DownloadError, RemoteFile, Site

MIRROR_SETTING = "QUICKTURN_FIREFOX_REGISTRY"
_FIREFOX_ID = re.compile(r"firefox/([a-z]{2,3})-([a-z]{2,3})")
# In order of preference. The middle size is nearly as good as the largest, and much quicker.
_ARCHITECTURES = ("base-memory", "base", "tiny")
_FIREFOX_FILE_NAMES = {
    "model": "model.{}.intgemm.alphas.bin",
    "lexicalShortlist": "lex.50.50.{}.s2t.bin",
    "vocab": "vocab.{}.spm",
    "srcVocab": "srcvocab.{}.spm",
    "trgVocab": "trgvocab.{}.spm",
}


class _RegistryFile(BaseModel):
    path: str
    sha256: str | None = Field(default=None, alias="uncompressedHash")


class _RegistryModel(BaseModel):
    architecture: str | None = None
    status: str | None = Field(default=None, alias="releaseStatus")
    files: dict[str, _RegistryFile]

    @property
    def whole(self) -> bool:
        return any(
            self.files.keys() >= {"model", *words}
            for words in (["vocab"], ["srcVocab", "trgVocab"])
        )

    def rank(self) -> tuple[bool, bool, list[bool]]:
        released = (self.status or "").startswith("Release")
        return released, bool(self.status), [self.architecture == name for name in _ARCHITECTURES]


class _Registry(BaseModel):
    models: dict[str, list[_RegistryModel]]


def firefox_pair(name: str) -> tuple[str, str] | None:
    return (match[1], match[2]) if (match := _FIREFOX_ID.fullmatch(name)) else None


@dataclass(frozen=True)
class FirefoxSource:
    id: str
    pair: tuple[str, str]
    registry: str
    stamp: str = ""

    def fetch(self, downloader: Downloader, into: Path, job: ModelJob | None) -> list[Path]:
        # Not the registry's own `baseUrl`, which in a plain copy still points at the original.
        site = Site(self.registry.rstrip("/"), MIRROR_SETTING)
        files = self._choose(downloader.read(site, f"{site.url}/db/models.json")[0]).files
        for kind in sorted(files.keys() & _FIREFOX_FILE_NAMES.keys()):
            name, url = (
                _FIREFOX_FILE_NAMES[kind].format("".join(self.pair)),
                f"{site.url}/{quote(files[kind].path)}",
            )
            remote = RemoteFile(url, (files[kind].sha256 or "").lower(), gzipped=True)
            saved = downloader.save(site, remote, into / f"{name}.gz", f"{self.id} ({name})")
            with gzip.open(saved) as packed, (into / name).open("wb") as file:
                shutil.copyfileobj(packed, file)
        return [into / _FIREFOX_FILE_NAMES["model"].format("".join(self.pair))]

    def _choose(self, listing: str) -> _RegistryModel:
        try:
            models = _Registry.model_validate_json(listing).models.get("-".join(self.pair), [])
        except ValidationError:
            raise DownloadError(f"models.json is not a registry. Check {MIRROR_SETTING}.") from None
        if best := max(
            (model for model in models if model.whole), key=_RegistryModel.rank, default=None
        ):
            return best
        raise DownloadError("the registry has no model for this pair.")
