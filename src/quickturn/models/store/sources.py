"""Where a model's files come from: the disk, the Hugging Face hub, Mozilla's registry or a package.

`find_source` turns a model's name into one of these.
"""

import gzip
import hashlib
import os
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Protocol
from urllib.parse import quote

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from quickturn.models.layouts import marian_models
from quickturn.models.store.catalog import CatalogEntry, ModelJob, Pin
from quickturn.models.store.download import Downloader, DownloadError, RemoteFile, Site
from quickturn.models.store.families import expect_job, job_of
from quickturn.models.store.packages import NpmSource, WheelSource
from quickturn.runtime.errors import ModelError
from quickturn.runtime.http import host_of
from quickturn.text.languages import base_code


class ModelSource(Protocol):
    """A place that has one model's files."""

    @property
    def id(self) -> str:
        """The name under which the model is cached."""

    @property
    def stamp(self) -> str:
        """A value that changes when the cached model must be made again. It needs no network."""

    def fetch(self, downloader: Downloader, into: Path, job: ModelJob | None) -> list[Path]:
        """Download the model, and return its file or folder, then any files that go beside it."""


def find_source(
    name: str, catalog: Mapping[str, CatalogEntry], job: ModelJob | None, registry: str
) -> ModelSource:
    """Return the source for a catalog entry, a path, a Firefox pair or a repository."""
    model, colon, speaker = name.partition(":")
    speakers = catalog[model].speakers if model in catalog else ()
    if colon and speakers:
        if speaker not in speakers:
            raise ModelError(f"{model} has no speaker {speaker!r}. It has {', '.join(speakers)}.")
        name = model
    entry = catalog.get(name)
    packages: list[ModelSource] = []
    if entry and entry.npm:
        packages.append(NpmSource(name, entry.npm))
    if entry and entry.wheel:
        packages.append(WheelSource(name, entry.wheel))
    if entry and entry.files:
        hub = HubSource(name, entry.repo or name, paths=entry.files, pin=entry.pin)
        return _HubAndPackages(hub, tuple(packages))
    if packages:
        return packages[0]
    if not entry and name and disk_path(name).exists():
        return DiskSource(disk_path(name))
    if name.startswith((".", "~")) or name.endswith((".gguf", ".onnx")) or Path(name).anchor:
        raise ModelError(f"There is no file or folder {name}.")
    if pair := firefox_pair(name):
        return FirefoxSource(name, pair, registry, released_only=bool(entry))
    if source := HubSource.parse(name):
        return replace(source, pin=entry.pin) if entry else source
    raise ModelError(f"Unknown model '{name}'. {suggest(name, catalog, job)}")


def disk_path(name: str) -> Path:
    """Return a name as an absolute path."""
    # Links stay as they are: in the hub's own cache they lead to blobs without a suffix.
    return Path(os.path.abspath(os.path.expanduser(name)))  # noqa: PTH100, PTH111


def suggest(name: str, catalog: Mapping[str, CatalogEntry], job: ModelJob | None) -> str:
    """Word a hint for an unknown name, with the catalog's nearest names."""

    def short(model_id: str) -> str:
        return model_id.rpartition("/")[2].lower()

    known = {short(entry.id): entry.id for entry in catalog.values() if job in (None, entry.job)}
    close = get_close_matches(short(name), known, n=2, cutoff=0.7)
    if not close and short(name):
        close = [other for other in known if short(name) in other]
    guess = f"Did you mean {' or '.join(known[other] for other in close)}? " if close else ""
    return f"{guess}`quickturn models list` shows the catalog."


@dataclass(frozen=True)
class DiskSource:
    """A `ModelSource` for the user's own file or folder. Its stamp follows sizes and times."""

    path: Path

    @property
    def id(self) -> str:
        return str(self.path)

    @property
    def stamp(self) -> str:
        voice = [self.path, Path(f"{self.path}.json")]
        files = sorted(self.path.iterdir()) if self.path.is_dir() else voice
        for model in marian_models(self.path).values():
            files += sorted(model.parent.glob("*.spm")) + sorted(model.parent.glob("*.bin"))
        stats = [(file.name, file.stat()) for file in files if file.is_file()]
        facts = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def fetch(self, downloader: Downloader, into: Path, job: ModelJob | None) -> list[Path]:
        return [self.path]


# The Hugging Face hub

VOICES_REPO = "rhasspy/piper-voices"
_VOICE = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)")
_REPO = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?", re.ASCII)
_BUILD_INPUTS = re.compile(
    r"(generation_config|tokenizer|tokenizer_config)\.json|chat_template\.(jinja|json)"
    r"|model(-\d+-of-\d+)?\.safetensors|spiece\.model"
)
_SHARD = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$")
_QUANTS = ("Q8_0", "Q4_K_M", "Q4_0")  # in order of preference


class _HubBlob(BaseModel):
    oid: str = ""


class _HubListing(_HubBlob):
    type: str
    path: str
    size: int = 0
    lfs: _HubBlob | None = None


@dataclass(frozen=True)
class HubSource:
    """A `ModelSource` for a repository on the Hugging Face hub or a mirror of it."""

    id: str
    repo: str
    folder: str = ""
    quant: str | None = None
    stamp: str = ""
    paths: tuple[str, ...] = ()  # if given, these files and no others
    pin: Pin | None = None

    @classmethod
    def parse(cls, name: str) -> "HubSource | None":
        """Parse `OWNER/REPO`, `OWNER/REPO:QUANT` or the name of a Piper voice."""
        if voice := _VOICE.fullmatch(name):
            locale, language, speaker, quality = voice.groups()
            return cls(name, VOICES_REPO, folder=f"/{language}/{locale}/{speaker}/{quality}")
        if repo := _REPO.fullmatch(name):
            return cls(name, repo[1], quant=repo[2])
        return None

    def fetch(self, downloader: Downloader, into: Path, job: ModelJob | None) -> list[Path]:
        """Download the given paths, or else a GGUF model, a Piper voice or a checkpoint."""
        from huggingface_hub import constants, get_token

        token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
        site = Site(
            (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/"),
            "HF_ENDPOINT",
            {"Authorization": f"Bearer {token}"} if token else {},
        )
        files = self._files(downloader, site)
        blobs = Path(constants.HF_HUB_CACHE, f"models--{self.repo.replace('/', '--')}", "blobs")

        def save(name: str) -> Path:
            held = blobs / Path(files[name].digest).name
            if held.is_file():
                shutil.copyfile(held, into / name)  # another program has downloaded it already
            return downloader.save(site, files[name], into / name, f"{self.id} ({name})")

        if self.paths:
            names = [PurePosixPath(path).name for path in self.paths]
            if missing := [name for name in names if name not in files]:
                raise DownloadError(f"{self.repo} holds no {missing[0]}.")
            return [save(name) for name in names]
        weights = [name for name in files if _BUILD_INPUTS.fullmatch(name)]
        voices = [name for name in files if name.endswith(".onnx") and f"{name}.json" in files]
        if shards := pick_gguf(self.id, files, self.quant):
            expect_job(self.id, "chat", job)
            return [save(name) for name in shards]
        if len(voices) == 1:
            expect_job(self.id, "speech", job)
            return [save(voices[0]), save(f"{voices[0]}.json")]
        if "config.json" not in files or not any(name.endswith("tensors") for name in weights):
            raise ModelError(f"{self.id} holds no safetensors weights, GGUF file or Piper voice.")
        save("config.json")
        # An unsupported model is refused before its gigabytes arrive.
        if job_of(self.id, into, job) == "chat":
            if "tokenizer.json" in files:
                save("tokenizer.json")
            self._check_conversion(into)
        for name in weights:
            save(name)
        return [into]

    def _check_conversion(self, folder: Path) -> None:
        from quickturn.models.llama.build import check

        try:
            check(folder)
        except ModelError as error:
            raise ModelError(f"Cannot build {self.id}: {error}") from None

    def _files(self, downloader: Downloader, site: Site) -> dict[str, RemoteFile]:
        """List the files on offer by name: for a pinned model, the pinned ones alone."""
        if self.pin is None:
            return self._list(downloader, site, "main")
        try:
            listed = self._list(downloader, site, self.pin.revision)
        except DownloadError as error:
            if error.status is None:
                raise
            listed = self._list(downloader, site, "main")  # all that some mirrors keep
        files = {}
        for path, sha256 in self.pin.sha256.items():
            name = PurePosixPath(path).name
            found = listed.get(name)
            # A large file's SHA-256 is in the listing, so the wrong one is not even downloaded.
            if found is None or (len(found.digest) == len(sha256) and found.digest != sha256):
                raise DownloadError(
                    f"{host_of(site.url)} lacks the {name} that this version of quickturn pins. "
                    "Set HF_ENDPOINT to another mirror, or upgrade quickturn."
                )
            files[name] = replace(found, digest=sha256)
        return files

    def _list(self, downloader: Downloader, site: Site, revision: str) -> dict[str, RemoteFile]:
        folders = dict.fromkeys(f"/{path}".rpartition("/")[0] for path in self.paths)
        files: dict[str, RemoteFile] = {}
        for folder in folders or [self.folder]:
            files |= self._list_folder(downloader, site, revision, folder)
        return files

    def _list_folder(
        self, downloader: Downloader, site: Site, revision: str, folder: str
    ) -> dict[str, RemoteFile]:
        url = f"{site.url}/api/models/{self.repo}/tree/{revision}{quote(folder)}"
        try:
            listing = TypeAdapter(list[_HubListing]).validate_json(downloader.read(site, url)[0])
        except ValidationError:
            raise DownloadError("the hub's answer is not a file list. Check HF_ENDPOINT.") from None
        files = {}
        for item in listing:
            name = Path(PurePosixPath(item.path).name).name  # no folder, by either system's rules
            if item.type == "file" and name:
                file_url = f"{site.url}/{self.repo}/resolve/{revision}/{quote(item.path)}"
                files[name] = RemoteFile(file_url, (item.lfs or item).oid, item.size)
        return files


def pick_gguf(repo: str, files: Collection[str], quant: str | None) -> list[str]:
    """Return the shards of one quantisation, or nothing if there is no GGUF and none is wanted."""
    models: dict[str, list[str]] = {}
    for name in sorted(files, key=lambda name: (len(name), name)):
        if name.endswith(".gguf") and not re.search("mmproj|imatrix", name):
            models.setdefault(_SHARD.sub("", name), []).append(name)
    for wanted in (quant,) if quant else _QUANTS:
        for stem, shards in models.items():
            if re.search(rf"(^|[-_.]){re.escape(wanted)}$", stem, re.IGNORECASE):
                return shards
    if not quant and len(models) <= 1:
        return next(iter(models.values()), [])
    offered = ", ".join(re.split("[-.]", stem)[-1] for stem in models) or "none"
    raise ModelError(f"Name one of the GGUF files of {repo} as REPO:QUANT. It has {offered}.")


# Mozilla's registry

FIREFOX_MIRROR_SETTING = "QUICKTURN_FIREFOX_REGISTRY"
_FIREFOX_ID = re.compile(r"firefox/([a-z]{2,3}(?:_hant)?)-([a-z]{2,3}(?:_hant)?)")
# One model reads all three of these languages, and the registry lists it under their common code.
_REGISTRY_NAMES = dict.fromkeys(("bs-en", "hr-en", "sr-en"), "hbs-en")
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
    def is_complete(self) -> bool:
        has_vocabulary = "vocab" in self.files or self.files.keys() >= {"srcVocab", "trgVocab"}
        return "model" in self.files and has_vocabulary

    @property
    def is_released(self) -> bool:
        return (self.status or "").startswith("Release")

    def rank(self) -> tuple[bool, bool, list[bool]]:
        """A sort key that prefers released models, and then the earlier architectures."""
        sizes = [self.architecture == name for name in _ARCHITECTURES]
        return self.is_released, bool(self.status), sizes


class _FirefoxRegistry(BaseModel):
    models: dict[str, list[_RegistryModel]]


def firefox_pair(name: str) -> tuple[str, str] | None:
    """Return the source and target language of a name such as `firefox/zh-en`."""
    match = _FIREFOX_ID.fullmatch(name)
    return (base_code(match[1]), base_code(match[2])) if match else None


def uses_traditional(name: str) -> bool:
    """Whether a name is that of a Firefox model which reads or writes Traditional Chinese."""
    match = _FIREFOX_ID.fullmatch(name)
    return bool(match and "zh_hant" in match.groups())


@dataclass(frozen=True)
class FirefoxSource:
    """A `ModelSource` for a Firefox Translations model, from Mozilla's registry or a copy of it."""

    id: str
    pair: tuple[str, str]
    registry: str
    stamp: str = ""
    released_only: bool = False

    def fetch(self, downloader: Downloader, into: Path, job: ModelJob | None) -> list[Path]:
        # Not the registry's own `baseUrl`, which in a plain copy still points at the original.
        site = Site(self.registry.rstrip("/"), FIREFOX_MIRROR_SETTING)
        files = self._choose(downloader.read(site, f"{site.url}/db/models.json")[0]).files
        for kind in sorted(files.keys() & _FIREFOX_FILE_NAMES.keys()):
            name = _FIREFOX_FILE_NAMES[kind].format("".join(self.pair))
            url = f"{site.url}/{quote(files[kind].path)}"
            remote = RemoteFile(url, (files[kind].sha256 or "").lower(), gzipped=True)
            saved = downloader.save(site, remote, into / f"{name}.gz", f"{self.id} ({name})")
            with gzip.open(saved) as packed, (into / name).open("wb") as file:
                shutil.copyfileobj(packed, file)
        return [into / _FIREFOX_FILE_NAMES["model"].format("".join(self.pair))]

    def _choose(self, listing: str) -> _RegistryModel:
        try:
            registry = _FirefoxRegistry.model_validate_json(listing).models
        except ValidationError:
            raise DownloadError(
                f"models.json is not a registry. Check {FIREFOX_MIRROR_SETTING}."
            ) from None
        name = self.id.removeprefix("firefox/")
        models = registry.get(name, []) + registry.get(_REGISTRY_NAMES.get(name, ""), [])
        complete = [model for model in models if model.is_complete]
        if not complete:
            raise DownloadError("the registry has no model for this pair.")
        best = max(complete, key=_RegistryModel.rank)
        if self.released_only and not best.is_released:
            raise DownloadError("the registry has no released model for this pair.")
        return best


@dataclass(frozen=True)
class _HubAndPackages:
    """A model from the hub, with any more of its files that are in packages."""

    hub: HubSource
    packages: tuple[ModelSource, ...]

    @property
    def id(self) -> str:
        return self.hub.id

    @property
    def stamp(self) -> str:
        return " ".join(package.stamp for package in self.packages)

    def fetch(self, downloader: Downloader, into: Path, job: ModelJob | None) -> list[Path]:
        # The packages are small, so a failure among them wastes little.
        extras = [path for each in self.packages for path in each.fetch(downloader, into, job)]
        return self.hub.fetch(downloader, into, job) + extras
