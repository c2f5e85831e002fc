"""The plain types of files, jobs and images: requests, progress and results."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from quickturn.translation.messages import Options

FileStage = Literal["reading", "translating", "writing", "finished"]


@dataclass(frozen=True)
class FileRequest:
    name: str  # its suffix tells the format, and errors call the file by it
    options: Options  # the file sets `format`
    suffix: str | None = None  # the output's, where the format offers a choice
    encoding: str | None = None  # of a text file; else detected


@dataclass(frozen=True)
class PreviewPhrase:
    text: str
    translation: str


@dataclass(frozen=True)
class KeyFact:
    kind: str  # as `Fact.kind`
    text: str


@dataclass(frozen=True)
class Preview:
    """What a file is about, ready before the rest of it."""

    source: str
    title: PreviewPhrase | None
    terms: tuple[PreviewPhrase, ...]
    facts: tuple[KeyFact, ...]


@dataclass(frozen=True)
class FileProgress:
    stage: FileStage = "reading"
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


def translated_name(name: str, language: str, suffix: str | None = None) -> str:
    """`report.docx` becomes `report.de.docx`."""
    path = PurePosixPath(name)
    return f"{path.stem}.{language}{suffix or path.suffix}"


JobStatus = Literal["queued", "running", "done", "failed", "cancelled"]
ACTIVE = ("queued", "running")


@dataclass(frozen=True)
class JobFailure:
    code: str
    message: str
    is_input: bool  # the file or the order is at fault, so a retry would not help


@dataclass(frozen=True)
class Job:
    id: str
    key: str  # a secret that opens the result without an API key
    status: JobStatus
    order: FileRequest
    source: str | None  # None until it has been detected
    progress: FileProgress
    error: JobFailure | None
    created: datetime
    expires: datetime

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    @property
    def result_name(self) -> str:
        return translated_name(self.order.name, self.order.options.target, self.order.suffix)


@dataclass(frozen=True)
class FinishedPassage:
    index: int  # in reading order
    text: str
    translation: str
    served_by: str


ImageSource = bytes | str | Path
Point = tuple[int, int]
ImageFormat = Literal["png", "jpeg", "webp", "tiff", "heic"]

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".heic", ".heif"})


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class ImageLine:
    text: str
    corners: tuple[Point, ...]  # clockwise from the top left, as the text is read
    confidence: float


@dataclass(frozen=True)
class ImageParagraph:
    text: str
    box: Box
    line_height_px: float  # a heading's is larger
    lines: tuple[ImageLine, ...]


@dataclass(frozen=True)
class Region(ImageParagraph):
    translation: str
    source: str | None  # None for what needs no translation, such as a number
    target: str
    page: int  # from 0; only a TIFF has more than one


@dataclass(frozen=True)
class TranslatedImage:
    regions: tuple[Region, ...]  # in reading order
    width: int
    height: int
    format: ImageFormat
    data: bytes  # the file, with the translation drawn in; empty if it was not asked for
    served_by: str  # as `Translation.served_by`

    @property
    def media_type(self) -> str:
        return f"image/{self.format}"

    @property
    def text(self) -> str:
        return "\n".join(region.translation for region in self.regions)
