"""Models on the Hugging Face hub or a mirror of it."""

import os
import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from pydantic import BaseModel, TypeAdapter, ValidationError

from quickturn.models.store.catalog import ModelJob
from quickturn.models.store.download import Downloader, DownloadError, RemoteFile, Site
from quickturn.models.store.families import expect_job, job_of
from quickturn.runtime.errors import ModelError

VOICES_REPO = "rhasspy/piper-voices"
_VOICE = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)")
_REPO = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+))?", re.ASCII)
_BUILD_INPUTS = re.compile(
    r"(generation_config|tokenizer|tokenizer_config)\.json|chat_template\.(jinja|json)"
    r"|model(-\d+-of-\d+)?\.safetensors|spiece\.model"
)
_SHARD = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$")
_QUANTS = ("Q8_0", "Q4_K_M", "Q4_0")  # in order of preference


class _Blob(BaseModel):
    oid: str = ""


class _Listed(_Blob):
    type: str
    path: str
    size: int = 0
    lfs: _Blob | None = None


@dataclass(frozen=True)
class HubSource:
    id: str
    repo: str
    folder: str = ""
    quant: str | None = None
    stamp: str = ""
    paths: tuple[str, ...] = ()  # these files and no others, side by side

    @classmethod
    def parse(cls, name: str) -> "HubSource | None":
        if voice := _VOICE.fullmatch(name):
            locale, language, speaker, quality = voice.groups()
            return cls(name, VOICES_REPO, folder=f"/{language}/{locale}/{speaker}/{quality}")
        if repo := _REPO.fullmatch(name):
            return cls(name, repo[1], quant=repo[2])
        return None

    def fetch(self, downloader: Downloader, into: Path, job: ModelJob | None) -> list[Path]:
        from huggingface_hub import constants, get_token

        token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
        site = Site(
            (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/"),
            "HF_ENDPOINT",
            {"Authorization": f"Bearer {token}"} if token else {},
        )
        folders = dict.fromkeys(f"/{path}".rpartition("/")[0] for path in self.paths)
        files: dict[str, RemoteFile] = {}
        for folder in folders or [self.folder]:
            files |= self._list(downloader, site, folder)
        blobs = Path(constants.HF_HUB_CACHE, f"models--{self.repo.replace('/', '--')}", "blobs")

        def save(name: str) -> Path:
            if (held := blobs / Path(files[name].digest).name).is_file():
                shutil.copyfile(held, into / name)  # another program has downloaded it already
            return downloader.save(site, files[name], into / name, f"{self.id} ({name})")

        if names := [PurePosixPath(path).name for path in self.paths]:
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
        from quickturn.models.chat.gguf_convert import check

        try:
            check(folder)
        except ModelError as error:
            raise ModelError(f"Cannot build {self.id}: {error}") from None

    def _list(self, downloader: Downloader, site: Site, folder: str) -> dict[str, RemoteFile]:
        url = f"{site.url}/api/models/{self.repo}/tree/main{quote(folder)}"
        try:
            listing = TypeAdapter(list[_Listed]).validate_json(downloader.read(site, url)[0])
        except ValidationError:
            raise DownloadError("the hub's answer is not a file list. Check HF_ENDPOINT.") from None
        return {
            name: RemoteFile(
                f"{site.url}/{self.repo}/resolve/main/{quote(item.path)}",
                (item.lfs or item).oid,
                item.size,
            )
            for item in listing
            if item.type == "file" and (name := Path(PurePosixPath(item.path).name).name)
        }


def pick_gguf(repo: str, files: Collection[str], quant: str | None) -> list[str]:
    """The shards of one quantisation, or nothing if there is no GGUF and none was asked for."""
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
