"""PDF. The pages are read into headings, paragraphs, tables and figures, and set again.

`page` reads words and shapes with PDFium, `layout` groups them into paragraphs and figures, and
`reflow` joins the pages into one flow, which `pdf_writer` or `word_writer` writes.
"""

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
from quickturn.documents.formats.pdf.elements import (
    PageContent,
    PdfFigure,
    PdfParagraph,
    PdfShape,
    PdfWord,
    Rect,
    paragraphs_in,
)
from quickturn.documents.formats.pdf.layout import analyse_page
from quickturn.documents.formats.pdf.page import PageReader
from quickturn.documents.formats.pdf.reflow import reflow
from quickturn.documents.formats.segments import (
    InputFile,
    OutputOptions,
    ScannedParagraph,
    SegmentedDocument,
)
from quickturn.runtime.errors import LimitError
from quickturn.text.lines import BULLET

SCAN_DPI = 200
FIGURE_DPI = 150
MAX_RENDERED_PIXELS = 8_000_000  # A3 at 200 dpi
STAMP_CHARACTERS = 100  # a scanner's stamp or a page number is all the text that a scan has
A4 = Rect(0, 0, 595, 842)

_PDFIUM_LOCK = threading.RLock()  # it is not safe in two threads, even on different files
_UNMAPPED_GLYPH = re.compile("[\0-\x1f\ufffd\ue000-\uf8ff]")
_STREAM_START = re.compile(rb"stream\r?\n")
_STREAM_END = b"endstream"
_PICTURE_OR_FONT = re.compile(rb"/Subtype\s*+/(?!Form)|/Length1|/EmbeddedFile")
_MAX_DEFLATE_LAYERS = 16


def open_document(file: InputFile) -> "PdfDocument":
    """Open a .pdf file."""
    _check_unpacked_size(file.data)
    return PdfDocument(file.data)


class PdfDocument(SegmentedDocument):
    """A PDF with a segment for each paragraph. If it has scans, the segments wait for their OCR."""

    format = "html"

    def __init__(self, data: bytes) -> None:
        super().__init__(".pdf", ".docx")
        self._data = data
        self._rotations: list[int] = []  # that make each page's text upright
        with self._open() as pdf:
            with _PDFIUM_LOCK:
                count = len(pdf)
            limits.check_count(count, limits.MAX_PAGES, "pages")
            self._pages = [self._read_page(pdf, number) for number in range(count)]
        self._scans = [number for number, page in enumerate(self._pages) if page.is_scan]
        if not self._scans:
            self._add_paragraphs()

    @contextmanager
    def _open(self) -> Iterator[pdfium.PdfDocument]:
        """Open the file for one use. The garbage collector would close it without the lock."""
        pdf = None
        try:
            with _PDFIUM_LOCK:
                pdf = pdfium.PdfDocument(self._data)
            yield pdf
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                raise limits.encrypted() from None
            raise limits.corrupt("it is not a whole PDF") from None
        finally:
            with _PDFIUM_LOCK:
                if pdf is not None:
                    pdf.close()

    def _read_page(self, pdf: pdfium.PdfDocument, number: int) -> PageContent:
        with _PDFIUM_LOCK, closing(pdf[number]) as page:
            reader = PageReader(page)
            rect = reader.rect
            # Written so that NaN fails too.
            if not (rect.right <= limits.MAX_PAGE_PT and rect.bottom <= limits.MAX_PAGE_PT):
                raise LimitError(
                    f"A page is over the limit of {limits.MAX_PAGE_PT:,} points a side."
                )
            words = reader.words()
            shapes = reader.shapes()
        self._rotations.append(reader.rotation)
        if _needs_ocr(words, shapes, rect):
            return PageContent(rect, [], [], is_scan=True)
        return analyse_page(number, rect, words, shapes)

    @property
    def scans(self) -> Sequence[int]:
        return self._scans

    def render(self, page: int) -> Image:
        with self._open() as pdf:
            return self._render(pdf, PdfFigure(page, self._pages[page].rect), SCAN_DPI)

    def _render(self, pdf: pdfium.PdfDocument, figure: PdfFigure, dpi: int) -> Image:
        rect = figure.rect
        whole = self._pages[figure.page].rect
        crop = (rect.left, whole.bottom - rect.bottom, whole.right - rect.right, rect.top)
        with _PDFIUM_LOCK, closing(pdf[figure.page]) as page:
            rotation = (self._rotations[figure.page] - page.get_rotation()) % 360
            with closing(page.render(_pixels_per_point(rect, dpi), rotation, crop)) as bitmap:
                image: Image = bitmap.to_pil().convert("RGB")
                return image

    def add_scans(self, pages: Sequence[Sequence[ScannedParagraph]]) -> None:
        for number, scanned in zip(self._scans, pages, strict=True):
            page = self._pages[number]
            scale = _pixels_per_point(page.rect, SCAN_DPI)
            page.paragraphs = [_from_scan(found, scale) for found in scanned if found.text.strip()]
            is_picture = sum(len(found.text) for found in scanned) < STAMP_CHARACTERS
            page.figures = [PdfFigure(number, page.rect)] if is_picture else []
        if self._scans:
            self._add_paragraphs()

    def _add_paragraphs(self) -> None:
        self._blocks = reflow(self._pages)
        for paragraph in paragraphs_in(self._blocks):
            replace = partial(setattr, paragraph, "inlines")
            self.add_inlines(paragraph.inlines, replace, is_title=paragraph.heading_level == 1)

    def serialise(self, output: OutputOptions) -> bytes:
        paper = self._pages[0].rect
        if not (400 <= paper.right <= 1200 and 400 <= paper.bottom <= 1200):
            paper = A4
        with self._open() as pdf:
            picture_of = partial(self._picture_file, pdf)
            # Each writer loads a library of its own.
            if output.suffix == ".docx":
                from quickturn.documents.formats.pdf.word_writer import write_word

                return write_word(self._blocks, paper, picture_of, output)
            from quickturn.documents.formats.pdf.pdf_writer import write_pdf

            return write_pdf(self._blocks, paper, picture_of, output)

    def _picture_file(self, pdf: pdfium.PdfDocument, figure: PdfFigure) -> io.BytesIO:
        """Render a figure as a PNG if it has few colours, as a chart does, or else as a JPEG."""
        image = self._render(pdf, figure, FIGURE_DPI)
        file = io.BytesIO()
        image.save(file, "PNG" if image.getcolors(4096) else "JPEG", quality=85)
        file.seek(0)
        return file


def _needs_ocr(words: Sequence[PdfWord], shapes: Sequence[PdfShape], page: Rect) -> bool:
    """Whether a page is a scan, has its letters as outlines, or has fonts that do not name them."""
    text = "".join(word.text for word in words)
    if not text:
        return bool(shapes)
    if len(_UNMAPPED_GLYPH.findall(text)) > len(text) / 3:
        return True
    image_area = sum(shape.rect.area for shape in shapes if shape.kind == "image")
    return image_area > page.area / 2 and len(text) < STAMP_CHARACTERS


def _pixels_per_point(rect: Rect, dpi: int) -> float:
    return min(dpi / 72, math.sqrt(MAX_RENDERED_PIXELS / max(rect.area, 1)))


def _from_scan(found: ScannedParagraph, scale: float) -> PdfParagraph:
    text = re.sub("^。", "◦", found.text)  # as OCR reads that bullet
    match = BULLET.match(text)
    bullet = match[0] if match and text[match.end() :].strip() else ""
    rect = Rect(found.left / scale, found.top / scale, found.right / scale, found.bottom / scale)
    inlines = [Inline("text", text.removeprefix(bullet).strip())]
    return PdfParagraph(inlines, rect, max(found.line_height / scale, 1), bullet=bullet)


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
