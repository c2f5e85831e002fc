"""The types of `catalog.toml`."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from pydantic import TypeAdapter

from quickturn.text.languages import spoken_code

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
    input: str = ""
    expect: str = ""


@dataclass(frozen=True)
class Wheel:
    file: str
    sha256: str
    members: tuple[str, ...]


@dataclass(frozen=True)
class NpmPackage:
    name: str
    version: str
    sha256: str  # of the tarball
    members: tuple[str, ...]  # paths or glob patterns, from the package's top folder


@dataclass(frozen=True)
class CatalogEntry:
    id: str
    job: ModelJob
    licence: str
    size_mb: int
    max_cost: float
    languages: tuple[str, ...] = ()  # empty for a model that does not depend on the language
    check: SelfCheck = SelfCheck()
    min_cores: int = 1
    wheel: Wheel | None = None
    npm: NpmPackage | None = None
    repo: str = ""  # on the hub, if it is not the id
    files: tuple[str, ...] = ()  # the ones to take from it, where they cannot be told by name
    speakers: tuple[str, ...] = ()  # of a voice, each named as ID:SPEAKER; the default first
    # Languages for which it goes ahead of the others, on any machine, and its place for them.
    first_for: tuple[str, ...] = ()
    rank: int = 0

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """A translation model's languages are pairs, such as `en>de`."""
        return [pair.partition(">")[::2] for pair in self.languages if ">" in pair]

    def lists(self, language: str | None) -> bool:
        """All of them, where there are several with commas between."""
        if not language or not self.languages:
            return True
        return set(map(spoken_code, language.split(","))) <= set(map(spoken_code, self.languages))


def read_catalog() -> tuple[CatalogEntry, ...]:
    catalog = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    firefox = catalog["firefox"]
    into, out_of = firefox.pop("into_english").split(), firefox.pop("from_english").split()
    pairs = [(code, "en") for code in into] + [("en", code) for code in out_of]
    models = [firefox | {"id": f"firefox/{a}-{b}", "languages": f"{a}>{b}"} for a, b in pairs]
    voices = [
        {"id": name, "job": "speech", "languages": name.partition("_")[0], "size_mb": 64} | terms
        for name, terms in catalog["piper"].items()
    ]
    rows = [catalog["jobs"][row["job"]] | row for row in models + catalog["models"] + voices]
    for row in rows:
        listed = row.get("languages", "")
        row["languages"] = catalog["languages"].get(listed, listed).split()
    return TypeAdapter(tuple[CatalogEntry, ...]).validate_python(rows)
