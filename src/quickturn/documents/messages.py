"""The plain types of files, jobs and images: requests, progress and results.

Their field names are stored with jobs, and are the JSON of the API. This module needs none of the
optional libraries.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from quickturn.documents.review import Review, ReviewItem
from quickturn.translation.messages import Options, Verdict

# Files

FileStage = Literal["reading", "translating", "writing", "finished"]
# Whether a PDF keeps its pages, or is set again in one column.
Layout = Literal["keep", "reflow"]


@dataclass(frozen=True)
class FileRequest:
    """How to translate a file."""

    name: str  # its suffix tells the format, and errors call the file by it
    options: Options  # the file sets `format`
    suffix: str | None = None  # the output's, where the format offers a choice
    encoding: str | None = None  # of a text file; else detected
    layout: Layout = "keep"
    # Of a CSV or xlsx table, by header or letter: the only ones to translate, and some to leave
    columns: tuple[str, ...] = ()
    keep_columns: tuple[str, ...] = ()
    existing: str | None = None  # a JSON or YAML file's earlier translation, which is kept
    # Of a job: the `routing_digest` of the process that took it. Under any other it is private.
    routing: str | None = None


def file_request(
    name: str,
    to: str,
    *,
    encoding: str | None = None,
    layout: Layout = "keep",
    columns: Sequence[str] = (),
    keep_columns: Sequence[str] = (),
    existing: str | None = None,
    **options: Any,
) -> FileRequest:
    """Make a request of the Python API's keywords. `options` are the other fields of `Options`."""
    chosen = _names(columns)
    kept = _names(keep_columns)
    return FileRequest(name, Options(to, **options), None, encoding, layout, chosen, kept, existing)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@dataclass(frozen=True)
class PreviewPhrase:
    """A document's title or one of its key terms, with its translation."""

    text: str
    translation: str


@dataclass(frozen=True)
class KeyFact:
    """An amount, a date or a reference number, as a document states it."""

    kind: str  # as `Fact.kind`
    text: str


@dataclass(frozen=True)
class Preview:
    """What a file is about, ready before the rest of its translation."""

    source: str
    title: PreviewPhrase | None
    terms: tuple[PreviewPhrase, ...]
    facts: tuple[KeyFact, ...]


@dataclass(frozen=True)
class FileProgress:
    """How far the translation of a file has come."""

    stage: FileStage = "reading"
    fraction: float = 0.0  # of the whole work
    characters: int = 0  # to translate; 0 until the file has been read
    seconds_remaining: int | None = None
    preview: Preview | None = None


@dataclass(frozen=True)
class TranslatedFile:
    """A translated document or image, as the bytes of its file."""

    data: bytes
    suffix: str
    source: str
    target: str
    characters: int
    served_by: str  # as `Translation.served_by`
    review: Review
    path: Path | None = None  # where it was written


def translated_name(name: str, language: str, suffix: str | None = None) -> str:
    """Return the name of a file's translation: `report.docx` becomes `report.de.docx`."""
    path = PurePosixPath(name)
    own = ".po" if path.suffix.lower() == ".pot" else path.suffix  # a template, once filled in
    return f"{path.stem}.{language}{suffix or own}"


# Jobs

JobStatus = Literal["queued", "running", "done", "failed", "cancelled"]
ACTIVE_STATUSES = ("queued", "running")


@dataclass(frozen=True)
class JobFailure:
    """The error that ended a job, or that it is waiting out."""

    code: str
    message: str
    is_input: bool  # the file or the request is at fault, so a retry would not help


@dataclass(frozen=True)
class Job:
    """A file that is stored and translated in the background, as its owner sees it."""

    id: str
    key: str  # a secret that opens the result without an API key
    status: JobStatus
    request: FileRequest
    source: str | None  # None until it has been detected
    progress: FileProgress
    error: JobFailure | None
    created: datetime
    expires: datetime  # at the earliest: only a job that has ended expires
    review: Review | None = None  # once it is done, with only the first of its items
    waiting: JobFailure | None = None  # why a queued job's last attempt stopped
    api_key: str = ""  # the digest of the one that was given `key`, if any

    @property
    def owner(self) -> str:
        """Its workspace. No other can see it."""
        return self.request.options.owner

    @property
    def is_active(self) -> bool:
        """Whether it is still queued or running."""
        return self.status in ACTIVE_STATUSES

    @property
    def result_name(self) -> str:
        """The file name under which its result is offered."""
        return translated_name(self.request.name, self.request.options.target, self.request.suffix)


@dataclass(frozen=True)
class FinishedPassage:
    """A passage that a job has translated, as plain text."""

    index: int  # in reading order
    text: str
    translation: str
    served_by: str


# Images. Places are in pixels of the image as a viewer shows it.

ImageSource = bytes | str | Path  # a file's bytes, or its path
ImageFormat = Literal["png", "jpeg", "webp", "tiff", "heic"]
Point = tuple[int, int]


class Box(NamedTuple):
    """An upright rectangle, from its top left corner."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class ImageLine:
    """A line of text that was read from an image."""

    text: str
    corners: tuple[Point, ...]  # clockwise from the top left, as the text is read
    confidence: float


@dataclass(frozen=True)
class ImageParagraph:
    """A paragraph, a heading or a label that was read from an image."""

    text: str
    box: Box
    line_height_px: float  # a heading's is larger
    lines: tuple[ImageLine, ...]


@dataclass(frozen=True)
class Region(ImageParagraph):
    """A paragraph of an image, with its translation."""

    translation: str
    source: str | None  # None for what needs no translation, such as a number
    target: str
    page: int  # from 0; only a TIFF has more than one
    verdicts: tuple[Verdict, ...] = ()  # of its translation


@dataclass(frozen=True)
class TranslatedImage:
    """An image's translated regions, and its file with them drawn in."""

    regions: tuple[Region, ...]  # in reading order
    width: int
    height: int
    format: ImageFormat
    data: bytes  # empty if no picture was asked for
    served_by: str  # as `Translation.served_by`
    review: tuple[ReviewItem, ...] = ()

    @property
    def media_type(self) -> str:
        """The file's MIME type."""
        return f"image/{self.format}"

    @property
    def text(self) -> str:
        """The whole translation, a region a line."""
        return "\n".join(region.translation for region in self.regions)
