"""Writes the reflowed document as a PDF."""

import io
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import accumulate, groupby, zip_longest

import regex
from fpdf import FPDF

from quickturn.documents.formats.pdf.elements import (
    BODY_SIZE_PT,
    INDENT_PT,
    LINK_COLOUR,
    MARGIN_PT,
    Block,
    Figure,
    Look,
    Paragraph,
    Rect,
    Table,
    paragraphs_in,
)
from quickturn.documents.formats.segments import OutputOptions
from quickturn.text.lines import is_right_to_left, unbreakable_chunks

Run = tuple[str, Look]

_SHAPED = regex.compile(r"[\u0590-\u109f\u1780-\u17ff]")  # from Hebrew to Myanmar, and Khmer
_SLANT_DEGREES = 12  # Chinese fonts have no italic, so every font is slanted
_COURIER = "courier"  # which every reader has


class Pen:
    def __init__(self, pdf: FPDF, letters: Mapping[bool, set[str]], target: OutputOptions) -> None:
        """`letters` are all that will be drawn, by whether they are bold."""
        assert target.fonts, "a PDF needs fonts"
        self._pdf, self._shaped = pdf, False
        self._family_of: dict[bool, dict[str, str]] = {False: {}, True: {}}
        self._main: dict[bool, str] = {}
        self._widths: dict[tuple[str, bool, bool], float] = {}
        families: list[str] = []
        for bold, wanted in letters.items():
            text = "".join(sorted(wanted))
            self._shaped |= bool(_SHAPED.search(text))
            for face in target.fonts(text, bold=bold) if text else ():
                families.append(family := f"text{len(families)}")
                pdf.add_font(family, fname=face.path, collection_font_number=face.index)
                self._main.setdefault(bold, family)
                self._family_of[bold] = (
                    dict.fromkeys(filter(face.has, text), family) | self._family_of[bold]
                )
        if self._shaped:
            pdf.set_fallback_fonts(families)
        pdf.c_margin = 0

    def width(self, text: str, look: Look, size_pt: float) -> float:
        if (key := (text, look.bold, look.fixed_pitch)) not in self._widths:
            parts = self._in_their_fonts(text, look, size_pt)
            self._widths[key] = sum(map(self._pdf.get_string_width, parts)) / size_pt
        return self._widths[key] * size_pt

    def draw(self, runs: Sequence[Run], size_pt: float, x: float, y: float, height: float) -> None:
        pdf, baseline = self._pdf, y + height / 2 + 0.3 * size_pt
        for text, look in runs:
            start = x
            pdf.set_text_color(LINK_COLOUR if look.link else (0, 0, 0))
            for part in self._in_their_fonts(text, look, size_pt):
                pdf.set_xy(x, y)
                with pdf.skew(_SLANT_DEGREES, 0, x, baseline) if look.italic else nullcontext():
                    pdf.cell(None, height, part)
                x = pdf.x
            if look.link:
                pdf.link(start, y, x - start, height, look.link)

    def _in_their_fonts(self, text: str, look: Look, size_pt: float) -> Iterator[str]:
        """Each part of the text, while its font is the current one."""
        is_code = look.fixed_pitch and text.isascii()
        main = _COURIER if is_code else self._main.get(look.bold, self._main[False])
        # Joined letters and right-to-left order are worked out on the whole, with fpdf2's fallback.
        known = {} if is_code or self._shaped else self._family_of[look.bold]
        for family, letters in groupby(text, lambda letter: known.get(letter, main)):
            self._pdf.set_font(family, "B" if is_code and look.bold else "", size_pt)
            if self._shaped:
                self._pdf.set_text_shaping(not is_code)
            yield "".join(letters)


# was: Sets the reflowed document as a PDF, with a subset of its fonts embedded.
#
# Lines are broken here: fpdf2 breaks either at spaces or anywhere, and Chinese needs both.


LEADING = 1.4
PADDING_PT = 4  # of a cell

Line = tuple[Paragraph, list[Run]]

# They report each glyph that they lack or keep, which is the user's text.
for _name in ("fpdf", "fontTools"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


def write_pdf(
    blocks: Sequence[Block],
    paper: Rect,
    picture: Callable[[Figure], io.BytesIO],
    target: OutputOptions,
) -> bytes:
    letters = {False: set("0123456789 "), True: set[str]()}
    for paragraph in paragraphs_in(blocks):
        letters[False].update(paragraph.bullet)
        for text, look in ((paragraph.bullet, paragraph.look), *paragraph.runs()):
            letters[look.bold].update(text)
    pdf = FPDF(unit="pt", format=(paper.width, paper.height))
    pdf.set_auto_page_break(False)
    pdf.set_lang(target.language)
    setter = _Setter(pdf, Pen(pdf, letters, target), target.language)
    for block in blocks:
        if isinstance(block, Paragraph):
            setter.paragraph(block)
        elif isinstance(block, Table):
            setter.table(block)
        else:
            setter.figure(block.rect, picture(block))
    return bytes(pdf.output())


class _Setter:
    def __init__(self, pdf: FPDF, pen: Pen, language: str) -> None:
        self._pdf, self._pen, self._mirrored = pdf, pen, is_right_to_left(language)
        self._width, self._foot = pdf.w - 2 * MARGIN_PT, pdf.h - MARGIN_PT
        self._level = 0
        self._new_page()

    def _new_page(self) -> None:
        self._pdf.add_page()
        self._pen.draw([(str(self._pdf.page), Look())], 8, self._pdf.w / 2, self._foot + 20, 12)
        self._y: float = MARGIN_PT

    def _make_room(self, height: float) -> None:
        if self._y + height > self._foot and self._y > MARGIN_PT:
            self._new_page()

    def paragraph(self, block: Paragraph) -> None:
        indent, step = INDENT_PT * block.depth, block.size_pt * LEADING
        if block.level:
            self._y += 0.6 * block.size_pt * (self._y > MARGIN_PT)
            self._make_room(step + 4 * BODY_SIZE_PT * LEADING)  # it stays with what follows
            self._level = min(block.level, self._level + 1)  # an outline skips no level
            self._pdf.set_xy(MARGIN_PT, self._y)
            self._pdf.start_section(block.text, self._level - 1)
            self._pdf.set_title(self._pdf.title or block.text)
        hanging = indent and self._pen.width(block.bullet, Look(), block.size_pt) < INDENT_PT
        for index, runs in enumerate(self._lines(block, self._width - indent, not hanging)):
            self._make_room(step)
            if hanging and not index:
                self._line(
                    (block, [(block.bullet, Look())]), indent - INDENT_PT, INDENT_PT, self._y
                )
            self._line((block, runs), indent, self._width - indent, self._y)
            self._y += step
        self._y += BODY_SIZE_PT * (0.25 if block.depth else 0.6)

    def table(self, table: Table) -> None:
        widths = [share * self._width for share in table.shares]
        lefts = list(accumulate(widths, initial=0.0))
        self._y += PADDING_PT
        ruled = len(table.rows) > 1  # one row is two things side by side, such as an address
        for row in table.rows:
            cells = [
                [(p, runs) for p in cell for runs in self._lines(p, width - 2 * PADDING_PT, True)]
                for cell, width in zip(row, widths, strict=True)
            ]
            step = LEADING * max(p.size_pt for cell in row for p in cell)
            self._make_room(min(step * max(map(len, cells)) + PADDING_PT, self._foot / 3))
            top = self._y
            self._y += PADDING_PT / 2
            for lines in zip_longest(*cells):
                if self._y + step > self._foot + PADDING_PT:
                    self._borders(lefts[:-1] * ruled, widths, top)
                    self._new_page()
                    top = self._y
                for line, left, width in zip(lines, lefts, widths, strict=False):
                    if line:
                        self._line(line, left + PADDING_PT, width - 2 * PADDING_PT, self._y)
                self._y += step
            self._y += PADDING_PT / 2
            self._borders(lefts[:-1] * ruled, widths, top)
        self._y += BODY_SIZE_PT

    def _borders(self, lefts: Sequence[float], widths: Sequence[float], top: float) -> None:
        with self._pdf.local_context(draw_color=160, line_width=0.5):
            for left, width in zip(lefts, widths, strict=False):
                self._pdf.rect(self._x(left, width), top, width, self._y - top)

    def figure(self, rect: Rect, image: io.BytesIO) -> None:
        scale = min(1, self._width / rect.width, (self._foot - MARGIN_PT) / rect.height)
        width, height = scale * rect.width, scale * rect.height
        self._make_room(height)
        self._pdf.image(image, (self._pdf.w - width) / 2, self._y, width, height)
        self._y += height + BODY_SIZE_PT

    def _x(self, left: float, width: float) -> float:
        return MARGIN_PT + (self._width - left - width if self._mirrored else left)

    def _line(self, line: Line, left: float, width: float, y: float) -> None:
        block, runs = line
        if self._mirrored and runs:  # the order of its words is worked out a whole line at a time
            runs = [("".join(text for text, _ in runs), block.look)]
        if block.centred or self._mirrored:
            spare = width - sum(self._pen.width(*run, block.size_pt) for run in runs)
            left, width = left + spare / 2 * block.centred, width - spare
        self._pen.draw(runs, block.size_pt, self._x(left, width), y, block.size_pt * LEADING)

    def _lines(self, block: Paragraph, width: float, with_bullet: bool) -> Iterator[list[Run]]:
        runs = [(f"{block.bullet} ", block.look)] * bool(with_bullet and block.bullet)
        runs += block.runs()
        looks = [look for text, look in runs for _ in text]
        text, start = "".join(text for text, _ in runs).replace("\t", " "), 0

        def stretch(first: int, last: int) -> list[Run]:
            groups = groupby(range(first, last), looks.__getitem__)
            return [("".join(text[i] for i in indexes), look) for look, indexes in groups]

        for row in text.split("\n"):
            end, used = start, 0.0
            for word in unbreakable_chunks(row):
                # An address that is wider than the column is cut wherever it has to be.
                fits = self._pen.width(word.rstrip(), looks[end], block.size_pt) <= width
                for part in [word] if fits else word:
                    needed = self._pen.width(part.rstrip(), looks[end], block.size_pt)
                    if used and needed and used + needed > width:
                        yield stretch(start, start + len(text[start:end].rstrip()))
                        start, used = end, 0.0
                    used += self._pen.width(part, looks[end], block.size_pt)
                    end += len(part)
            yield stretch(start, end)
            start = end + 1
