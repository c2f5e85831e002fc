"""Makes one flow of the pages."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from quickturn.documents.formats.inline import Inline
from quickturn.documents.formats.pdf.elements import (
    BODY_SIZE_PT,
    Block,
    Figure,
    Paragraph,
    Rect,
    Table,
    around,
    paragraphs_in,
)
from quickturn.text.lines import has_words, is_finished, is_unspaced, line_joiner

TALLEST_ROW = 0.3  # of the page; anything taller is a column of text
MAX_COLUMNS = 20
PROSE_CHARACTERS = 120  # a lone row with this much in every cell is a short stretch of columns

Row = list[list[Paragraph]]


def with_tables(paragraphs: Sequence[Paragraph], page: Rect) -> Iterator[Block]:
    for is_table, group in groupby(_rows(paragraphs, page), lambda row: len(row) > 1):
        rows = list(group)
        least = min(sum(len(paragraph.text) for paragraph in cell) for cell in rows[0])
        is_prose = len(rows) == 1 and least >= PROSE_CHARACTERS
        if is_table and not is_prose and max(map(len, rows)) <= MAX_COLUMNS:
            yield _table(rows)
        else:
            yield from (paragraph for row in rows for cell in row for paragraph in cell)


def _rows(paragraphs: Sequence[Paragraph], page: Rect) -> list[Row]:
    rows: list[tuple[Rect, list[Paragraph]]] = []
    for paragraph in paragraphs:
        rect, count, tallest = paragraph.rect, 0, TALLEST_ROW * page.height
        for earlier, _ in reversed(rows):
            if earlier.bottom < rect.top + 0.3 * paragraph.size_pt:
                break
            if earlier.bottom - rect.top > tallest or count > MAX_COLUMNS:
                count = 0
                break
            count += 1
        beside = rows[len(rows) - count :]
        if sum(len(members) > 1 for _, members in beside) > 1:
            # A cell that is drawn after the rest of its table goes back to its own row.
            max(beside, key=lambda row: row[0].down(rect))[1].append(paragraph)
            continue
        whole = around([rect, *(earlier for earlier, _ in beside)])
        if whole.height > tallest or not any(earlier.down(rect) > 0 for earlier, _ in beside):
            rows.append((rect, [paragraph]))
        else:
            members = beside[0][1]
            members += [*(member for _, others in beside[1:] for member in others), paragraph]
            rows[len(rows) - count :] = [(whole, members)]
    return [_cells(members) for _, members in rows]


def _cells(members: Sequence[Paragraph]) -> Row:
    cells, right = list[list[Paragraph]](), float("-inf")
    for paragraph in sorted(members, key=lambda member: member.rect.left):
        if paragraph.rect.left > right:
            cells.append([])
        cells[-1].append(paragraph)
        right = max(right, paragraph.rect.right)
    return [sorted(cell, key=lambda paragraph: paragraph.rect.top) for cell in cells]


def _table(rows: Sequence[Row]) -> Table:
    """The fullest rows say where the columns are, and the cells of the others go to the nearest."""
    count = max(map(len, rows))
    full = [row for row in rows if len(row) == count]
    columns = [around(p.rect for row in full for p in row[index]) for index in range(count)]
    placed = []
    for row in rows:
        cells: Row = [[] for _ in columns]
        for cell in row:
            overlaps = [around(p.rect for p in cell).across(column) for column in columns]
            cells[overlaps.index(max(overlaps))] += cell
        placed.append(row if len(row) == count else cells)
    widths = [column.width + 4 * rows[0][0][0].size_pt for column in columns]
    return Table(placed, [width / sum(widths) for width in widths])


MARGIN = 0.12  # of the page's height, where running heads and page numbers stand
EDGE = 0.04  # a browser prints its small ones here, with the body close by
HEADING_FROM, HEADING_CHARACTERS = 1.15, 150  # times the size of the body
SCANNED_HEADING_FROM = 1.35  # the height of a scanned line varies with its letters
_PAGE_NUMBER = re.compile(r"[-–\s]*(?:page |第 ?)?#(?: ?(?:/|of) ?#| ?页)?[-–\s]*", re.IGNORECASE)
_PAST_NOTES = 4  # how many footnotes or figures may lie between the halves of a sentence


@dataclass
class PageContent:
    rect: Rect
    paragraphs: list[Paragraph]
    figures: list[Figure]
    scanned: bool = False


def flow(pages: Sequence[PageContent]) -> list[Block]:
    heads = Counter(key for page in pages for key in {_head(p, page) for p in page.paragraphs})
    typed_body = _body_size([p for page in pages if not page.scanned for p in page.paragraphs])
    blocks, seen = list[Block](), set[str]()
    for page in pages:
        kept, sides, middle = [], dict[Paragraph, float](), page.rect.height / 2
        for paragraph in page.paragraphs:
            key = _head(paragraph, page)
            is_running = key and heads[key] > max(len(pages) / 3, 1)
            if not _PAGE_NUMBER.fullmatch(key) and not (is_running and key in seen):
                kept.append(paragraph)
            seen.add(key)
            sides[paragraph] = math.copysign(1, paragraph.rect.top - middle) if key else 0
        # Some programs draw the running head and foot before everything else, or after it.
        kept.sort(key=sides.__getitem__)
        body = _body_size(kept) if page.scanned else typed_body
        labels = {figure: [p for p in kept if figure.holds(p.rect)] for figure in page.figures}
        labelling = (
            {label for found in labels.values() for label in found} if not page.scanned else ()
        )
        parts = groupby((p for p in kept if p not in labelling), sides.__getitem__)
        on_page = [block for _, part in parts for block in with_tables([*part], page.rect)]
        _describe(on_page, page, body)
        for block in _with_figures(on_page, page.figures):
            if not (isinstance(block, Paragraph) and _join(blocks, block)):
                blocks.append(block)
            if isinstance(block, Figure) and labelling and labels[block]:
                blocks.append(_legend(labels[block]))
    _rank(blocks)
    return blocks


def _legend(labels: Sequence[Paragraph]) -> Paragraph:
    """The words in a figure stay in its picture, so their translations are listed under it."""
    between = Inline("break", "  ·  ")
    pieces = [piece for label in labels for piece in (between, Inline("text", label.text))]
    return Paragraph(pieces[1:], labels[0].rect, 0.8 * BODY_SIZE_PT, centred=True)


def _head(paragraph: Paragraph, page: PageContent) -> str:
    rect, height = paragraph.rect, page.rect.height
    if MARGIN * height < rect.bottom and rect.top < (1 - MARGIN) * height:
        return ""
    # The first and last rows of a long table lie there too, but with others close by or beside.
    others = [other for other in page.paragraphs if other is not paragraph]
    if rect.bottom < EDGE * height or rect.top > (1 - EDGE) * height:
        others = [other for other in others if other.size_pt <= paragraph.size_pt]
    gaps = [other.rect.down(rect) for other in others]
    if sum(gap > 0 for gap in gaps) > 2 or any(-0.8 * paragraph.size_pt < gap <= 0 for gap in gaps):
        return ""
    text = paragraph.text
    numbered = len(text) > 20 or _PAGE_NUMBER.fullmatch(re.sub(r"\d{1,4}", "#", text))
    return re.sub(r"\d{1,4}", "#", text) if numbered and len(re.findall(r"\d+", text)) < 3 else text


def _body_size(paragraphs: Sequence[Paragraph]) -> float:
    """The size that half of the text is no larger than."""
    left = sum(len(paragraph.text) for paragraph in paragraphs) / 2
    for paragraph in sorted(paragraphs, key=lambda paragraph: paragraph.size_pt):
        if (left := left - len(paragraph.text)) <= 0:
            return paragraph.size_pt
    return BODY_SIZE_PT


def _describe(blocks: Sequence[Block], page: PageContent, body_pt: float) -> None:
    """Sets each size for the output, and marks headings, centred lines and the depth of lists."""
    larger = SCANNED_HEADING_FROM if page.scanned else HEADING_FROM
    for block in blocks:
        for paragraph in paragraphs_in([block]):
            scale = min(max(paragraph.size_pt / body_pt, 0.75), 2.4)
            is_body = page.scanned and (scale < larger or paragraph is not block)
            paragraph.size_pt = BODY_SIZE_PT if is_body else round(scale * BODY_SIZE_PT * 2) / 2
    lefts: list[float] = []
    for block in blocks:
        if not isinstance(block, Paragraph):
            continue
        rect, text = block.rect, block.text
        stands_out = block.size_pt >= larger * BODY_SIZE_PT or (
            block.look.bold and not is_finished(text) and not any(p.path for p in block.pieces)
        )
        block.level = int(stands_out and len(text) <= HEADING_CHARACTERS and has_words(text))
        off_centre = abs(rect.left + rect.right - page.rect.width) / 2
        block.centred = (
            off_centre < body_pt
            and rect.left > 0.2 * page.rect.width
            and (block.level > 0 or rect.height < 1.8 * body_pt)
        )
        listed = block.bullet and not block.level
        lefts = [*(x for x in lefts if x < rect.left - body_pt / 2), rect.left] if listed else []
        block.depth = min(len(lefts), 5)


def _with_figures(blocks: Sequence[Block], figures: Sequence[Figure]) -> Iterator[Block]:
    waiting = sorted(figures, key=lambda figure: figure.rect.top)
    for block in blocks:
        rect = around(paragraph.rect for paragraph in paragraphs_in([block]))
        due = [
            f for f in waiting if f.rect.top < rect.top and f.rect.across(rect) > -rect.width / 4
        ]
        waiting = [figure for figure in waiting if figure not in due]
        yield from (*due, block)
    yield from waiting


def _join(blocks: Sequence[Block], rest: Paragraph) -> bool:
    """Adds `rest` to the paragraph that broke off at the foot of the last column or page."""
    start = rest.text[:1]
    if rest.bullet or rest.level or not (start.islower() or is_unspaced(start)):
        return False
    for block in reversed(blocks[-_PAST_NOTES:]):
        if isinstance(block, Paragraph) and block.size_pt >= rest.size_pt:
            text = block.text
            is_prose = len(text) > (30 if is_unspaced(start) else 60) and not block.level
            broke_off = block.rect.bottom - rest.size_pt > rest.rect.top and not is_finished(text)
            if not (is_prose and broke_off and block.look == rest.look):
                return False
            last = block.pieces[-1]
            if last.text.endswith("-") and last.text[-2:-1].islower():
                block.pieces[-1] = last._replace(text=last.text[:-1])
            else:
                block.pieces.append(Inline("text", line_joiner(text, start)))
            block.pieces += rest.pieces
            block.rect = rest.rect
            return True
    return False


def _rank(blocks: Sequence[Block]) -> None:
    headings = [block for block in blocks if isinstance(block, Paragraph) and block.level]
    sizes = sorted({heading.size_pt for heading in headings}, reverse=True)
    for heading in headings:
        heading.level = min(sizes.index(heading.size_pt) + 1, 4)
