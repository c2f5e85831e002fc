"""An opened PDF, whose pages are read one at a time. Both kinds of output start from it."""

import io
import logging
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pikepdf

from quickturn.documents.formats import limits
from quickturn.documents.formats.pdf import pdfium
from quickturn.documents.formats.pdf.content import ContentReader, Drawing
from quickturn.documents.formats.pdf.elements import UNKNOWN, Rect
from quickturn.documents.formats.pdf.links import Link, links_of
from quickturn.documents.formats.pdf.objects import entry, number_of, rect_of
from quickturn.documents.formats.pdf.page import (
    PdfWord,
    View,
    find_words,
    hide_covered,
    runs_by_angle,
)
from quickturn.runtime.errors import LimitError

if TYPE_CHECKING:
    from PIL.Image import Image

SCAN_DPI = 200
STAMP_CHARACTERS = 100  # a scanner's stamp or a page number is all the text that a scan has
# With this many glyphs that name no letter, whole words are lost and not just a symbol.
UNREADABLE_FROM = 40
LETTER_PAPER = Rect(0, 0, 612, 792)  # which readers take for a page that gives no size

_STREAM_START = re.compile(rb"stream\r?\n")
_STREAM_END = b"endstream"
_PICTURE_OR_FONT = re.compile(rb"/Subtype\s*+/(?!Form)|/Length1|/EmbeddedFile")
_MAX_DEFLATE_LAYERS = 16

logging.getLogger("pikepdf").setLevel(logging.CRITICAL)  # its warnings quote the user's file
warnings.filterwarnings("ignore", category=pikepdf.PageCopyWarning)  # of flaws that the file had


@dataclass
class SourcePage:
    """What one page draws."""

    box: Rect
    rotation: int  # by which readers turn it
    drawing: Drawing
    links: list[Link]

    def view(self, angle: int) -> View:
        """Return the view in which text at an angle is upright."""
        return View.of(self.box, angle)

    @property
    def main_view(self) -> View:
        """The view in which most of its text is upright, or else the one that readers show."""
        groups = runs_by_angle([run for run in self.drawing.runs if not run.is_hidden])
        counts = {angle: sum(len(run.text) for run in runs) for angle, runs in groups.items()}
        square = [angle for angle in counts if angle % 90 == 0]
        return self.view(max(square, key=counts.__getitem__, default=self.rotation))

    def words(self, *, hidden: bool = False) -> Iterator[tuple[View, list[PdfWord]]]:
        """Yield the words that can be seen, or the others, in each direction."""
        areas = [(area, link.address) for link in self.links for area in link.areas]
        runs = [run for run in self.drawing.runs if run.is_hidden == hidden]
        for angle, group in runs_by_angle(runs).items():
            view = self.view(angle)
            yield view, find_words(group, view, areas)

    @property
    def needs_ocr(self) -> bool:
        """Whether it is a scan, has its letters as outlines, or has fonts that do not name them."""
        seen = [run for run in self.drawing.runs if not run.is_hidden]
        shapes = self.drawing.shapes
        characters = sum(len(run.text) for run in seen)
        if not characters:
            return any(shape.kind != "frame" for shape in shapes)
        unknown = [run.text.count(UNKNOWN) for run in seen if not run.show.state.font.style.maths]
        in_words = sum(count for count in unknown if count > 2)
        if sum(unknown) > characters / 3 or in_words >= UNREADABLE_FROM:
            return True
        image_area = sum(shape.rect.area for shape in shapes if shape.kind == "image")
        return image_area > self.box.area / 2 and characters < STAMP_CHARACTERS


class SourcePdf:
    """A file that has been checked against the limits, and whose fonts have been read."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        _check_unpacked_size(data)
        self.page_count = pdfium.count_pages(data)
        limits.check_count(self.page_count, limits.MAX_PAGES, "pages")
        with damage_in("it"):
            self.pdf = pikepdf.open(io.BytesIO(data))
            self.pages: list[Any] = [page.obj for page in self.pdf.pages]
            if len(self.pages) < max(self.page_count, 1):
                raise limits.corrupt("some of its pages are missing")
            self.page_count = len(self.pages)
            if entry(self.pdf.Root, "/NeedsRendering") is True:
                raise limits.unsupported(
                    "it is an XFA form, which has no pages until it is shown. Print it to a PDF"
                )
            self._boxes = [_box_of(page) for page in self.pages]
            self.reader = ContentReader(self.pdf)
        for number, page in enumerate(self.pages, 1):
            with damage_in(f"page {number}"):
                self.reader.note_glyphs(page)
        with damage_in("one of its fonts"):
            for font in self.reader.fonts.by_name.values():
                font.learn()

    def read(self, number: int) -> SourcePage:
        """Read a page. Its glyphs and shapes have the same numbers each time."""
        page = self.pages[number]
        with damage_in(f"page {number + 1}"):
            drawing = self.reader.run(page, self._boxes[number])
            hide_covered(drawing)
            rotation = int(number_of(entry(page, "/Rotate"))) // 90 % 4 * 90
            return SourcePage(self._boxes[number], rotation, drawing, links_of(page))

    def render(self, number: int, view: View) -> "Image":
        """Draw a whole page, for OCR."""
        with pdfium.opened(self.data) as pdf:
            return pdfium.render(pdf, number, view.angle, view.rect, view.rect, SCAN_DPI)


@contextmanager
def damage_in(part: str) -> Iterator[None]:
    """Turn pikepdf's errors into one that says which part of the file is damaged."""
    try:
        yield
    except pikepdf.PasswordError:
        raise limits.encrypted() from None
    except (pikepdf.PikepdfError, pikepdf.DataDecodingError):
        raise limits.corrupt(f"{part} cannot be read") from None


def _box_of(page: Any) -> Rect:
    """Return the part of a page that readers show."""
    media = rect_of(entry(page, "/MediaBox"))
    if not (media and media.area):
        media = LETTER_PAPER
    # Written so that NaN fails too.
    if not (media.width <= limits.MAX_PAGE_PT and media.height <= limits.MAX_PAGE_PT):
        raise LimitError(f"A page is over the limit of {limits.MAX_PAGE_PT:,} points a side.")
    crop = rect_of(entry(page, "/CropBox"))
    return crop.intersection(media) if crop and crop.shared_area(media) else media


def _check_unpacked_size(data: bytes) -> None:
    """Refuse a PDF that unpacks to too large a size.

    PDFium has no limit, and needs twenty times a page's size in memory. This sees the streams that
    are only deflated and not encrypted, which is the usual form.
    """
    position = 0
    total = 0
    while start := _STREAM_START.search(data, position):
        end = data.find(_STREAM_END, start.end())
        if end < 0:
            return
        dictionary = data[position : start.start()].rpartition(b"obj")[2]
        position = end + len(_STREAM_END)
        if not _PICTURE_OR_FONT.search(dictionary):
            size = _inflated_size(data[start.end() : end])
            total += size
            limits.check_bytes(size, limits.MAX_DRAWING_BYTES, "Unpacked, a page of it is")
            limits.check_bytes(total, limits.MAX_UNPACKED_BYTES, "Unpacked, it is")


def _inflated_size(stream: bytes) -> int:
    """Return the size of a stream's largest layer, as it may be deflated again and again."""
    size = len(stream)
    with suppress(zlib.error):
        for _ in range(_MAX_DEFLATE_LAYERS):
            stream = zlib.decompressobj().decompress(stream, limits.MAX_DRAWING_BYTES + 1)
            size = max(size, len(stream))
    return size
