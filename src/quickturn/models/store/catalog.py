"""The catalog of known models, read from `catalog.toml`."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import TypeAdapter

from quickturn.text.languages import base_code, spoken_code

ModelJob = Literal[
    "recognition",
    "chat",
    "speech",
    "voice_activity",
    "turn_end",
    "translation",
    "embedding",
    "ocr",
    "font",
]
JOBS: tuple[ModelJob, ...] = get_args(ModelJob)


@dataclass(frozen=True)
class SelfCheck:
    """A model's known input, and text that its output must contain."""

    input: str = ""
    expect: str = ""


@dataclass(frozen=True)
class Wheel:
    """The files to take from a wheel on the package index."""

    file: str
    sha256: str
    members: tuple[str, ...]


@dataclass(frozen=True)
class NpmPackage:
    """The files to take from a package on npm's registry."""

    name: str
    version: str
    sha256: str  # of the tarball
    members: tuple[str, ...]  # paths or glob patterns, from the package's top folder


@dataclass(frozen=True)
class Pin:
    """The exact files to take from a repository on the hub."""

    revision: str
    sha256: Mapping[str, str] = field(hash=False)  # by the file's path in the repository


@dataclass(frozen=True)
class Gauge:
    """A smaller model, whose cost tells whether a machine should download a larger one."""

    id: str
    max_cost: float


@dataclass(frozen=True)
class CatalogEntry:
    """One model of the catalog. `catalog.toml` explains the fields."""

    id: str
    job: ModelJob
    licence: str
    size_mb: int
    max_cost: float
    languages: tuple[str, ...] = ()  # empty for a model that does not depend on the language
    check: SelfCheck = SelfCheck()
    min_cores: int = 1
    built_mb: int = 0  # where it is not the download's size
    context_mb: int = 0
    wheel: Wheel | None = None
    npm: NpmPackage | None = None
    repo: str = ""  # on the hub, if it is not the id
    files: tuple[str, ...] = ()  # the ones to take from it, where they cannot be told by name
    pin: Pin | None = None
    speakers: tuple[str, ...] = ()  # of a voice, each named as ID:SPEAKER; the default first
    first_for: tuple[str, ...] = ()  # languages for which it is preferred, on any machine
    rank: int = 0  # its place among the models preferred for a language, lowest first
    gauges: tuple[Gauge, ...] = ()
    large: bool = False  # a recogniser for recordings and for verifying, never the one that listens

    @property
    def weights_mb(self) -> int:
        """The size of what runs, by which models of one job compare in speed."""
        return self.built_mb or self.size_mb

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """A translation model's source and target languages, which are listed as `en>de`."""
        return [pair.partition(">")[::2] for pair in self.languages if ">" in pair]

    def lists(self, language: str | None) -> bool:
        """Whether the model has the language, or all of several with commas between."""
        if not language or not self.languages:
            return True
        return set(map(spoken_code, language.split(","))) <= set(map(spoken_code, self.languages))


def read_catalog() -> tuple[CatalogEntry, ...]:
    """Read every model's entry, in order of preference within each job."""
    catalog = _read_file("catalog.toml")
    pins = _read_file("pins.toml")
    rows = []
    for own in [
        *_firefox_rows(catalog["firefox"]),
        *catalog["models"],
        *_piper_rows(catalog["piper"]),
    ]:
        row = catalog["jobs"][own["job"]] | own | {"pin": pins.get(own["id"])}
        listed = row.get("languages", "")  # codes, or the name of a list of them
        row["languages"] = catalog["languages"].get(listed, listed).split()
        rows.append(row)
    return TypeAdapter(tuple[CatalogEntry, ...]).validate_python(rows)


@cache
def openai_voices() -> dict[str, list[str]]:
    """Return the voices that may stand for each of OpenAI's, the best first."""
    return dict(_read_file("catalog.toml")["openai_voices"])


def _read_file(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


def _firefox_rows(section: dict[str, Any]) -> Iterator[dict[str, Any]]:
    pairs = [(code, "en") for code in section.pop("into_english").split()]
    pairs += [("en", code) for code in section.pop("from_english").split()]
    for source, target in pairs:
        languages = f"{base_code(source)}>{base_code(target)}"
        yield section | {"id": f"firefox/{source}-{target}", "languages": languages}


def _piper_rows(section: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name, fields in section.items():
        language = name.partition("_")[0]
        yield {"id": name, "job": "speech", "languages": language, "size_mb": 64} | fields
