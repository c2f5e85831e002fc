"""PDF."""

import io
import math
import re
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

import pypdfium2 as pdfium
from PIL.Image import Image

from quickturn.documents.formats import limits
from quickturn.documents.formats.inline import Inline
from quickturn.documents.formats.pdf.elements import Figure, Paragraph, Rect, paragraphs_in
from quickturn.documents.formats.pdf.layout import (
    find_figures,
    find_fragments,
    find_paragraphs,
    is_prose,
)
from quickturn.documents.formats.pdf.page import Sheet
from quickturn.documents.formats.pdf.reflow import PageContent, flow
from quickturn.documents.formats.segments import OutputOptions, ScannedParagraph, SegmentedDocument
from quickturn.runtime.errors import LimitError
from quickturn.text.lines import BULLET

_START, _END = re.compile(rb"stream\r?\n"), b"endstream"
_MAX_LAYERS = 16
_NOT_DRAWING = re.compile(rb"/Subtype\s*+/(?!Form)|/Length1|/EmbeddedFile")  # pictures and fonts


def check_unpacked(data: bytes) -> None:
    """It sees streams that are only deflated and not encrypted, which is the usual form."""
    position = total = 0
    while (start := _START.search(data, position)) and (end := data.find(_END, start.end())) > 0:
        entries, position = data[position : start.start()].rpartition(b"obj")[2], end + len(_END)
        if not _NOT_DRAWING.search(entries):
            total += (size := _inflated_size(data[start.end() : end]))
            limits.check_bytes(size, limits.MAX_DRAWING_BYTES, "Unpacked, a page of it is")
            limits.check_bytes(total, limits.MAX_UNPACKED_BYTES, "Unpacked, it is")


def _inflated_size(stream: bytes) -> int:
    """The largest of its layers, as a stream may be deflated again and again."""
    size = len(stream)
    with suppress(zlib.error):
        for _ in range(_MAX_LAYERS):
            stream = zlib.decompressobj().decompress(stream, limits.MAX_DRAWING_BYTES + 1)
            size = max(size, len(stream))
    return size


SCAN_DPI, FIGURE_DPI = 200, 150
MAX_RENDERED_PIXELS = 8_000_000  # A3 at 200 dpi
STAMP_CHARACTERS = 100  # a scanner's stamp or a page number is all the text that a scan has
A4 = Rect(0, 0, 595, 842)

_PDFIUM = threading.RLock()  # it is not safe in two threads, even on different files
_UNMAPPED = re.compile("[\0-\x1f\ufffd\ue000-\uf8ff]")


class PdfFile(SegmentedDocument):
    def __init__(self, data: bytes) -> None:
        super().__init__(".pdf", ".docx")
        check_unpacked(data)
        self._data, self._turns = data, list[int]()
        with self._opened() as pdf:
            with _PDFIUM:
                count = len(pdf)
            if count > limits.MAX_PAGES:
                raise LimitError(f"It has {count:,} pages, over the limit of {limits.MAX_PAGES:,}.")
            self._pages = [self._read(pdf, number) for number in range(count)]
        self._scans = [number for number, page in enumerate(self._pages) if page.scanned]
        if not self._scans:
            self._lay_out()

    @contextmanager
    def _opened(self) -> Iterator[pdfium.PdfDocument]:
        """Only for as long as it is used: the collector would close it without the lock."""
        pdf = None
        try:
            with _PDFIUM:
                pdf = pdfium.PdfDocument(self._data)
            yield pdf
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                raise limits.encrypted() from None
            raise limits.corrupt("it is not a whole PDF") from None
        finally:
            with _PDFIUM:
                if pdf is not None:
                    pdf.close()

    def _read(self, pdf: pdfium.PdfDocument, number: int) -> PageContent:
        with _PDFIUM, closing(pdf[number]) as page:
            sheet = Sheet(page)
            if not all(side <= limits.MAX_PAGE_PT for side in sheet.rect[2:]):  # or is NaN
                raise LimitError(
                    f"A page is over the limit of {limits.MAX_PAGE_PT:,} points a side."
                )
            words, shapes = sheet.words(), sheet.shapes()
            text = "".join(word.text for word in words)
            # Letters may also be drawn as outlines, or come from a font that does not name them.
            drawn = sum(shape.rect.area for shape in shapes if shape.kind == "image")
            is_picture = drawn > sheet.rect.area / 2 if text else bool(shapes)
            is_garbled = len(_UNMAPPED.findall(text)) > len(text) / 3
            scanned = is_garbled or (is_picture and len(text) < STAMP_CHARACTERS)
        self._turns.append(sheet.turn)
        if scanned:
            return PageContent(sheet.rect, [], [], scanned=True)
        rules = [s.rect for s in shapes if s.rect.width < 3 < s.rect.height]
        fragments = find_fragments(words, rules)
        figures = [Figure(number, rect) for rect in find_figures(shapes, fragments, sheet.rect)]
        read = [f for f in fragments if is_prose(f) or not any(g.holds(f.rect) for g in figures)]
        return PageContent(sheet.rect, list(find_paragraphs(read)), figures)

    @property
    def scans(self) -> Sequence[int]:
        return self._scans

    def render(self, page: int) -> Image:
        with self._opened() as pdf:
            return self._image(pdf, Figure(page, self._pages[page].rect), SCAN_DPI)

    def _image(self, pdf: pdfium.PdfDocument, figure: Figure, dpi: int) -> Image:
        rect, whole = figure.rect, self._pages[figure.page].rect
        crop = rect.left, whole.bottom - rect.bottom, whole.right - rect.right, rect.top
        with _PDFIUM, closing(pdf[figure.page]) as page:
            turn = (self._turns[figure.page] - page.get_rotation()) % 360
            with closing(page.render(_scale(rect, dpi), turn, crop)) as bitmap:
                image: Image = bitmap.to_pil().convert("RGB")
                return image

    def add_scans(self, pages: Sequence[Sequence[ScannedParagraph]]) -> None:
        for number, found in zip(self._scans, pages, strict=True):
            page = self._pages[number]
            scale = _scale(page.rect, SCAN_DPI)
            page.paragraphs = [_scanned(item, scale) for item in found if item.text.strip()]
            is_picture = sum(len(item.text) for item in found) < STAMP_CHARACTERS
            page.figures = [Figure(number, page.rect)] * is_picture
        if self._scans:
            self._lay_out()

    def _lay_out(self) -> None:
        self._blocks = flow(self._pages)
        for paragraph in paragraphs_in(self._blocks):
            put = partial(setattr, paragraph, "pieces")
            self.add_pieces(paragraph.pieces, put, is_title=paragraph.level == 1)

    def save(self, target: OutputOptions) -> bytes:
        paper = self._pages[0].rect
        paper = paper if all(400 <= side <= 1200 for side in paper[2:]) else A4
        with self._opened() as pdf:

            def picture(figure: Figure) -> io.BytesIO:
                image, file = self._image(pdf, figure, FIGURE_DPI), io.BytesIO()
                image.save(file, "PNG" if image.getcolors(4096) else "JPEG", quality=85)
                return io.BytesIO(file.getvalue())

            if target.suffix == ".docx":
                from quickturn.documents.formats.pdf.word_writer import write_word

                return write_word(self._blocks, paper, picture, target)
            from quickturn.documents.formats.pdf.pdf_writer import write_pdf

            return write_pdf(self._blocks, paper, picture, target)


def _scale(rect: Rect, dpi: int) -> float:
    return min(dpi / 72, math.sqrt(MAX_RENDERED_PIXELS / max(rect.area, 1)))


def _scanned(found: ScannedParagraph, scale: float) -> Paragraph:
    text, *sides, line_height = found
    text = re.sub("^。", "◦", text)  # as OCR reads that bullet
    bullet = match[0] if (match := BULLET.match(text)) and text[match.end() :].strip() else ""
    rect = Rect(*(side / scale for side in sides))
    pieces = [Inline("text", text.removeprefix(bullet).strip())]
    return Paragraph(pieces, rect, max(line_height / scale, 1), bullet=bullet)
