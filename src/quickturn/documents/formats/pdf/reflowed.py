"""A PDF that is set again in one column, as a PDF or as a Word file."""

import io
import re
from collections.abc import Sequence
from functools import partial

import pypdfium2
from PIL.Image import Image

from quickturn.documents.formats.inline import Inline
from quickturn.documents.formats.pdf import pdfium
from quickturn.documents.formats.pdf.elements import (
    PageContent,
    PdfFigure,
    PdfParagraph,
    Rect,
    paragraphs_in,
)
from quickturn.documents.formats.pdf.figures import find_figures
from quickturn.documents.formats.pdf.findings import report_doubtful_scan, report_unread
from quickturn.documents.formats.pdf.layout import find_paragraphs
from quickturn.documents.formats.pdf.lines import PdfLine, Rules, find_lines, foreground
from quickturn.documents.formats.pdf.page import View
from quickturn.documents.formats.pdf.reflow import reflow
from quickturn.documents.formats.pdf.source import SCAN_DPI, STAMP_CHARACTERS, SourcePdf
from quickturn.documents.formats.segments import OutputOptions, SegmentedDocument
from quickturn.documents.images.scanned import ScannedParagraph
from quickturn.text.lines import BULLET

FIGURE_DPI = 150
A4 = Rect(0, 0, 595, 842)


class ReflowedPdf(SegmentedDocument):
    """A PDF with a segment for each paragraph. If it has scans, the segments wait for their OCR."""

    format = "html"

    def __init__(self, source: SourcePdf) -> None:
        super().__init__(".pdf", ".docx")
        self._source = source
        self._views: list[View] = []
        self._pages = [self._read_page(number) for number in range(source.page_count)]
        self._scans = [number for number, page in enumerate(self._pages) if page.is_scan]
        if not self._scans:
            self._add_paragraphs()

    def _read_page(self, number: int) -> PageContent:
        page = self._source.read(number)
        main = page.main_view
        self._views.append(main)
        if page.needs_ocr:
            return PageContent(main.rect, [], [], is_scan=True)
        shapes = main.shapes(page.drawing)
        upright: list[PdfParagraph] = []
        turned: list[PdfParagraph] = []
        figures = [PdfFigure(number, rect) for rect in find_figures(shapes, [], main.rect)]
        for view, words in page.words():
            rules = Rules(foreground(view.shapes(page.drawing), [word.rect for word in words]))
            lines, marks = find_lines(words, rules)
            used = {id(line.bullet) for line in lines}
            ticks = [mark for mark in marks if mark.kind == "bullet" and id(mark) not in used]
            lines += [PdfLine([tick]) for tick in ticks]
            if view.angle == main.angle:
                areas = find_figures(shapes, lines, main.rect)
                figures = [PdfFigure(number, rect) for rect in areas]
                lines = [
                    line
                    for line in lines
                    if line.is_prose or not any(figure.holds(line.rect) for figure in figures)
                ]
                upright = find_paragraphs(lines, rules, view, {})
                continue
            for paragraph in find_paragraphs(lines, rules, view, {}):
                paragraph.rect = view.from_page.inverse().then(main.from_page).rect(paragraph.rect)
                turned.append(paragraph)
        for paragraph in upright + turned:
            report_unread(self, paragraph, f"page {number + 1}")
        return PageContent(main.rect, upright + turned, figures)

    @property
    def scans(self) -> Sequence[int]:
        return self._scans

    def render(self, page: int) -> Image:
        return self._source.render(page, self._views[page])

    def add_scans(self, pages: Sequence[Sequence[ScannedParagraph]]) -> None:
        for number, scanned in zip(self._scans, pages, strict=True):
            page = self._pages[number]
            scale = pdfium.pixels_per_point(page.rect, SCAN_DPI)
            page.paragraphs = [_from_scan(found, scale) for found in scanned if found.text.strip()]
            is_picture = sum(len(found.text) for found in scanned) < STAMP_CHARACTERS
            page.figures = [PdfFigure(number, page.rect)] if is_picture else []
            report_doubtful_scan(self, scanned, f"page {number + 1}")
        if self._scans:
            self._add_paragraphs()

    def _add_paragraphs(self) -> None:
        places = {
            paragraph: f"page {number}"
            for number, page in enumerate(self._pages, 1)
            for paragraph in page.paragraphs
        }
        self._blocks = reflow(self._pages)
        for paragraph in paragraphs_in(self._blocks):
            self.place = places.get(paragraph, self.place)
            replace = partial(setattr, paragraph, "inlines")
            self.add_inlines(paragraph.inlines, replace, is_title=paragraph.heading_level == 1)

    def serialise(self, output: OutputOptions) -> bytes:
        paper = self._pages[0].rect
        if not (400 <= paper.right <= 1200 and 400 <= paper.bottom <= 1200):
            paper = A4
        with pdfium.opened(self._source.data) as pdf:
            picture_of = partial(self._picture_file, pdf)
            # Each writer loads a library of its own.
            if output.suffix == ".docx":
                from quickturn.documents.formats.pdf.word_writer import write_word

                return write_word(self._blocks, paper, picture_of, output)
            from quickturn.documents.formats.pdf.pdf_writer import write_pdf

            return write_pdf(self._blocks, paper, picture_of, output)

    def _picture_file(self, pdf: pypdfium2.PdfDocument, figure: PdfFigure) -> io.BytesIO:
        """Render a figure as a PNG if it has few colours, as a chart does, or else as a JPEG."""
        view = self._views[figure.page]
        area = figure.rect.intersection(view.rect)
        image = pdfium.render(pdf, figure.page, view.angle, view.rect, area, FIGURE_DPI)
        file = io.BytesIO()
        image.save(file, "PNG" if image.getcolors(4096) else "JPEG", quality=85)
        file.seek(0)
        return file


def _from_scan(found: ScannedParagraph, scale: float) -> PdfParagraph:
    text = re.sub("^。", "◦", found.text)  # as OCR reads that bullet
    match = BULLET.match(text)
    bullet = match[0] if match and text[match.end() :].strip() else ""
    rect = Rect(found.left / scale, found.top / scale, found.right / scale, found.bottom / scale)
    inlines = [Inline("text", text.removeprefix(bullet).strip())]
    return PdfParagraph(inlines, rect, max(found.line_height / scale, 1), bullet=bullet)
