"""What OCR found on a scanned page, in the plain form that journals store."""

from typing import NamedTuple


class ScannedLine(NamedTuple):
    """A line that OCR found, and how it is printed. Journals store it as a list."""

    text: str
    confidence: float
    place: tuple[float, float, float, float, float]  # the fields of a `RotatedRect`
    colour: tuple[int, ...]
    background: tuple[int, ...]
    stroke_px: float


class ScannedParagraph(NamedTuple):
    """A paragraph that OCR found, in pixels of the rendered page. Journals store it as a list."""

    text: str
    left: float
    top: float
    right: float
    bottom: float
    line_height: float
    lines: tuple[ScannedLine, ...] = ()  # version 1 of journals has none
