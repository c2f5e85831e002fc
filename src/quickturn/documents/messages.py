"""What is asked of a file's translation, how far it has come, and what it gives."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from quickturn.translation.messages import Options

Stage = Literal["reading", "translating", "writing", "finished"]


@dataclass(frozen=True)
class FileOrder:
    name: str  # its suffix tells the format, and errors call the file by it
    options: Options  # the file sets `format`
    suffix: str | None = None  # the output's, where the format offers a choice
    encoding: str | None = None  # of a text file; else detected


@dataclass(frozen=True)
class Phrase:
    text: str
    translation: str


@dataclass(frozen=True)
class Figure:
    kind: str  # as `Fact.kind`
    text: str


@dataclass(frozen=True)
class Preview:
    """What a file is about, ready before the rest of it."""

    source: str
    title: Phrase | None
    terms: tuple[Phrase, ...]
    facts: tuple[Figure, ...]


@dataclass(frozen=True)
class Progress:
    stage: Stage = "reading"
    fraction: float = 0.0  # of the whole work
    characters: int = 0  # to translate; 0 until the file has been read
    seconds_remaining: int | None = None
    preview: Preview | None = None


@dataclass(frozen=True)
class TranslatedFile:
    data: bytes
    suffix: str
    source: str
    target: str
    characters: int
    served_by: str  # as `Translation.served_by`
    path: Path | None = None  # where it was written
