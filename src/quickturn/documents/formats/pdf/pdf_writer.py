"""Writes the reflowed document as a PDF, with a subset of its fonts embedded.

Lines are broken here: fpdf2 breaks either at spaces or anywhere, and Chinese needs both.
"""

import io
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from importlib import import_module
from itertools import accumulate, groupby, zip_longest

import regex
from fpdf import FPDF

from quickturn.documents.formats.pdf.elements import (
    BODY_SIZE_PT,
    INDENT_PT,
    LINK_COLOUR,
    MARGIN_PT,
    Block,
    FontStyle,
    PdfFigure,
    PdfParagraph,
    PdfTable,
    Rect,
    StyledText,
    paragraphs_in,
)
from quickturn.documents.formats.segments import OutputOptions
from quickturn.documents.images.typesetting import FontFinder
from quickturn.text.languages import is_right_to_left
from quickturn.text.lines import unbreakable_chunks

LEADING = 1.4  # from one baseline to the next, in font sizes
CELL_PADDING_PT = 4
SLANT_DEGREES = 12  # Chinese fonts have no italic, so every font is slanted

_NEEDS_SHAPING = regex.compile(r"[\u0590-\u109f\u1780-\u17ff]")  # Hebrew to Myanmar, and Khmer
_COURIER = "courier"  # which every PDF reader has

# These libraries log each glyph that they lack or keep, which is the user's text.
logging.getLogger("fpdf").setLevel(logging.CRITICAL)
logging.getLogger("fontTools").setLevel(logging.CRITICAL)


def write_pdf(
    blocks: Sequence[Block],
    paper: Rect,
    picture_of: Callable[[PdfFigure], io.BytesIO],
    output: OutputOptions,
) -> bytes:
    """Set the blocks on pages of the size of `paper`, and return the file."""
    assert output.fonts, "a PDF needs fonts"
    pdf = FPDF(unit="pt", format=(paper.width, paper.height))
    pdf.set_auto_page_break(False)
    pdf.set_lang(output.language)
    renderer = _TextRenderer(pdf, _letters_by_weight(blocks), output.fonts)
    writer = _PageWriter(pdf, renderer, is_right_to_left(output.language))
    for block in blocks:
        if isinstance(block, PdfParagraph):
            writer.add_paragraph(block)
        elif isinstance(block, PdfTable):
            writer.add_table(block)
        else:
            writer.add_figure(block.rect, picture_of(block))
    return bytes(pdf.output())


def _letters_by_weight(blocks: Sequence[Block]) -> dict[bool, set[str]]:
    """Return all the letters that will be drawn, by whether they are bold."""
    letters = {False: set("0123456789 "), True: set[str]()}  # the digits are for page numbers
    for paragraph in paragraphs_in(blocks):
        letters[False].update(paragraph.bullet)
        letters[paragraph.style.bold].update(paragraph.bullet)
        for text, style in paragraph.runs():
            letters[style.bold].update(text)
    return letters


class _TextRenderer:
    """Measures and draws text, each letter in the first font that has it."""

    def __init__(self, pdf: FPDF, letters: Mapping[bool, set[str]], find_fonts: FontFinder) -> None:
        self._pdf = pdf
        # These two are keyed by whether the text is bold.
        self._main_family: dict[bool, str] = {}
        self._family_by_letter: dict[bool, dict[str, str]] = {False: {}, True: {}}
        self._widths_ems: dict[tuple[str, bool, bool], float] = {}
        self._needs_shaping = False
        families: list[str] = []
        for bold, wanted in letters.items():
            if not wanted:
                continue
            text = "".join(sorted(wanted))
            if _NEEDS_SHAPING.search(text):
                self._needs_shaping = True
            for face in find_fonts(text, bold=bold):
                family = f"text{len(families)}"
                families.append(family)
                pdf.add_font(family, fname=face.path, collection_font_number=face.index)
                self._main_family.setdefault(bold, family)
                for letter in filter(face.has_glyph, text):
                    self._family_by_letter[bold].setdefault(letter, family)
        if self._needs_shaping:
            import_module("uharfbuzz")  # fpdf2 would report its absence as an error of its own
            pdf.set_fallback_fonts(families)
        pdf.c_margin = 0

    def width(self, text: str, style: FontStyle, size_pt: float) -> float:
        key = (text, style.bold, style.fixed_pitch)
        if key not in self._widths_ems:
            parts = self._select_fonts(text, style, size_pt)
            width = sum(self._pdf.get_string_width(part) for part in parts)
            self._widths_ems[key] = width / size_pt
        return self._widths_ems[key] * size_pt

    def draw(
        self, runs: Sequence[StyledText], size_pt: float, x: float, y: float, height: float
    ) -> None:
        pdf = self._pdf
        baseline = y + height / 2 + 0.3 * size_pt
        for text, style in runs:
            start = x
            pdf.set_text_color(LINK_COLOUR if style.web_link else (0, 0, 0))
            for part in self._select_fonts(text, style, size_pt):
                pdf.set_xy(x, y)
                with pdf.skew(SLANT_DEGREES, 0, x, baseline) if style.italic else nullcontext():
                    pdf.cell(None, height, part)
                x = pdf.x
            if style.web_link:
                pdf.link(start, y, x - start, height, style.web_link)

    def _select_fonts(self, text: str, style: FontStyle, size_pt: float) -> Iterator[str]:
        """Split a text by font, and yield each part while its font is the current one."""
        is_code = style.fixed_pitch and text.isascii()
        main = _COURIER if is_code else self._main_family.get(style.bold, self._main_family[False])
        # Joined letters and right-to-left order are worked out on the whole, with fpdf2's fallback.
        families = {} if is_code or self._needs_shaping else self._family_by_letter[style.bold]
        for family, letters in groupby(text, lambda letter: families.get(letter, main)):
            self._pdf.set_font(family, "B" if is_code and style.bold else "", size_pt)
            if self._needs_shaping:
                self._pdf.set_text_shaping(not is_code)
            yield "".join(letters)


class _PageWriter:
    """Places blocks down the page, and starts a new page when one is full.

    A `left` is measured from the margin at which lines start: the right one in a mirrored layout.
    """

    def __init__(self, pdf: FPDF, renderer: _TextRenderer, is_mirrored: bool) -> None:
        self._pdf = pdf
        self._renderer = renderer
        self._is_mirrored = is_mirrored
        self._width = pdf.w - 2 * MARGIN_PT
        self._bottom = pdf.h - MARGIN_PT
        self._y: float = MARGIN_PT
        self._outline_level = 0
        self._new_page()

    def _new_page(self) -> None:
        self._pdf.add_page()
        number = [(str(self._pdf.page), FontStyle())]
        self._renderer.draw(number, 8, self._pdf.w / 2, self._bottom + 20, 12)
        self._y = MARGIN_PT

    def _ensure_space(self, height: float) -> None:
        if self._y + height > self._bottom and self._y > MARGIN_PT:
            self._new_page()

    def add_paragraph(self, paragraph: PdfParagraph) -> None:
        if paragraph.heading_level:
            self._start_section(paragraph)
        indent = INDENT_PT * paragraph.list_depth
        width = self._width - indent
        line_height = paragraph.size_pt * LEADING
        bullet_hangs = (
            indent > 0
            and self._renderer.width(paragraph.bullet, FontStyle(), paragraph.size_pt) < INDENT_PT
        )
        lines = self._break_lines(paragraph, width, with_bullet=not bullet_hangs)
        for index, runs in enumerate(lines):
            self._ensure_space(line_height)
            if bullet_hangs and index == 0:
                bullet = [(paragraph.bullet, FontStyle())]
                self._draw_line(paragraph, bullet, indent - INDENT_PT, INDENT_PT)
            self._draw_line(paragraph, runs, indent, width)
            self._y += line_height
        self._y += BODY_SIZE_PT * (0.25 if paragraph.list_depth else 0.6)

    def _start_section(self, heading: PdfParagraph) -> None:
        """Make space for a heading and the lines after it, and add it to the outline."""
        if self._y > MARGIN_PT:
            self._y += 0.6 * heading.size_pt
        self._ensure_space(heading.size_pt * LEADING + 4 * BODY_SIZE_PT * LEADING)
        # An outline skips no level.
        self._outline_level = min(heading.heading_level, self._outline_level + 1)
        self._pdf.set_xy(MARGIN_PT, self._y)
        self._pdf.start_section(heading.text, self._outline_level - 1)
        self._pdf.set_title(self._pdf.title or heading.text)

    def add_table(self, table: PdfTable) -> None:
        widths = [share * self._width for share in table.column_shares]
        has_borders = len(table.rows) > 1  # one row is two things side by side, such as addresses
        self._y += CELL_PADDING_PT
        for row in table.rows:
            self._add_row(row, widths, has_borders)
        self._y += BODY_SIZE_PT

    def _add_row(
        self, row: Sequence[Sequence[PdfParagraph]], widths: Sequence[float], has_borders: bool
    ) -> None:
        """Draw a row a line at a time, so that a tall one can go on to the next page."""
        columns = list(zip(accumulate(widths, initial=0.0), widths, strict=False))
        bordered = columns if has_borders else []
        cells = [self._cell_lines(cell, width) for cell, width in zip(row, widths, strict=True)]
        line_height = LEADING * max(paragraph.size_pt for cell in row for paragraph in cell)
        height = line_height * max(len(lines) for lines in cells) + CELL_PADDING_PT
        self._ensure_space(min(height, self._bottom / 3))
        top = self._y
        self._y += CELL_PADDING_PT / 2
        for lines in zip_longest(*cells):
            if self._y + line_height > self._bottom + CELL_PADDING_PT:
                self._draw_borders(bordered, top)
                self._new_page()
                top = self._y
            for line, (left, width) in zip(lines, columns, strict=True):
                if line:
                    paragraph, runs = line
                    inner_width = width - 2 * CELL_PADDING_PT
                    self._draw_line(paragraph, runs, left + CELL_PADDING_PT, inner_width)
            self._y += line_height
        self._y += CELL_PADDING_PT / 2
        self._draw_borders(bordered, top)

    def _cell_lines(
        self, cell: Sequence[PdfParagraph], width: float
    ) -> list[tuple[PdfParagraph, list[StyledText]]]:
        return [
            (paragraph, runs)
            for paragraph in cell
            for runs in self._break_lines(paragraph, width - 2 * CELL_PADDING_PT, with_bullet=True)
        ]

    def _draw_borders(self, columns: Sequence[tuple[float, float]], top: float) -> None:
        with self._pdf.local_context(draw_color=160, line_width=0.5):
            for left, width in columns:
                self._pdf.rect(self._page_x(left, width), top, width, self._y - top)

    def add_figure(self, rect: Rect, image: io.BytesIO) -> None:
        scale = min(1, self._width / rect.width, (self._bottom - MARGIN_PT) / rect.height)
        width = scale * rect.width
        height = scale * rect.height
        self._ensure_space(height)
        self._pdf.image(image, (self._pdf.w - width) / 2, self._y, width, height)
        self._y += height + BODY_SIZE_PT

    def _page_x(self, left: float, width: float) -> float:
        return MARGIN_PT + (self._width - left - width if self._is_mirrored else left)

    def _draw_line(
        self, paragraph: PdfParagraph, runs: Sequence[StyledText], left: float, width: float
    ) -> None:
        size_pt = paragraph.size_pt
        if self._is_mirrored and runs:  # the order of its words is worked out for the whole line
            runs = [("".join(text for text, _ in runs), paragraph.style)]
        if paragraph.centred or self._is_mirrored:
            spare = width - sum(self._renderer.width(text, style, size_pt) for text, style in runs)
            width -= spare
            if paragraph.centred:
                left += spare / 2
        self._renderer.draw(runs, size_pt, self._page_x(left, width), self._y, size_pt * LEADING)

    def _break_lines(
        self, paragraph: PdfParagraph, width: float, *, with_bullet: bool
    ) -> Iterator[list[StyledText]]:
        """Break a paragraph into lines that fit a width, and yield the runs of each."""
        runs = list(paragraph.runs())
        if with_bullet and paragraph.bullet:
            runs.insert(0, (f"{paragraph.bullet} ", paragraph.style))
        text = "".join(run for run, _ in runs).replace("\t", " ")
        styles = [style for run, style in runs for _ in run]  # of each character

        def runs_between(first: int, last: int) -> list[StyledText]:
            groups = groupby(range(first, last), lambda index: styles[index])
            return [("".join(text[i] for i in indexes), style) for style, indexes in groups]

        def measure(part: str, position: int) -> float:
            return self._renderer.width(part, styles[position], paragraph.size_pt)

        start = 0
        for row in text.split("\n"):
            end = start
            used = 0.0
            for word in unbreakable_chunks(row):
                # An address that is wider than the column is cut wherever it has to be.
                parts = [word] if measure(word.rstrip(), end) <= width else list(word)
                for part in parts:
                    needed = measure(part.rstrip(), end)
                    if used and needed and used + needed > width:
                        yield runs_between(start, start + len(text[start:end].rstrip()))
                        start = end
                        used = 0.0
                    used += measure(part, end)
                    end += len(part)
            yield runs_between(start, end)
            start = end + 1
