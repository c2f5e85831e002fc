"""What is read from an image. Places are in pixels of the image as a viewer shows it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

ImageSource = bytes | str | Path
Point = tuple[int, int]
OutputFormat = Literal["png", "jpeg", "webp", "tiff", "heic"]

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".heic", ".heif"})


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Line:
    text: str
    corners: tuple[Point, ...]  # clockwise from the top left, as the text is read
    confidence: float


@dataclass(frozen=True)
class Paragraph:
    text: str
    box: Box
    line_height_px: float  # a heading's is larger
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class Region(Paragraph):
    translation: str
    source: str | None  # None for what needs no translation, such as a number
    target: str
    page: int  # from 0; only a TIFF has more than one


@dataclass(frozen=True)
class TranslatedImage:
    regions: tuple[Region, ...]  # in reading order
    width: int
    height: int
    format: OutputFormat
    data: bytes  # the file, with the translation drawn in; empty if it was not asked for
    served_by: str  # as `Translation.served_by`

    @property
    def media_type(self) -> str:
        return f"image/{self.format}"

    @property
    def text(self) -> str:
        return "\n".join(region.translation for region in self.regions)
