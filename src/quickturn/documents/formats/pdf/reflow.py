"""Joins a PDF's pages into one flow of headings, paragraphs, tables and figures.

Page numbers are dropped, a running head is kept once, and a sentence stays whole over a page break.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from quickturn.documents.formats.inline import Inline
from quickturn.documents.formats.pdf.elements import (
    BODY_SIZE_PT,
    Block,
    PageContent,
    PdfFigure,
    PdfParagraph,
    PdfTable,
    Rect,
    TableRow,
    bounding_rect,
    paragraphs_in,
)
from quickturn.documents.formats.pdf.layout import continues_elsewhere, joined_halves
from quickturn.text.lines import is_finished
from quickturn.text.sentences import has_letters

MARGIN_SHARE = 0.12  # of the page's height, where running heads and page numbers stand
EDGE_SHARE = 0.04  # a browser prints its small ones here, with the body close by
HEADING_FROM = 1.15  # times the size of the body
SCANNED_HEADING_FROM = 1.35  # the height of a scanned line varies with its letters
MAX_HEADING_CHARACTERS = 150
MAX_HEADING_LEVEL = 4
MAX_LIST_DEPTH = 5
LOOK_BACK_BLOCKS = 4  # footnotes or figures may lie between the halves of a sentence
MAX_ROW_SHARE = 0.3  # of the page's height; anything taller is a column of text
MAX_COLUMNS = 20
MAX_LONE_ROWS = 3
ROW_GAP_EMS = 1.8  # a wider gap may lie between two tables
PROSE_CHARACTERS = 120  # a lone row with this much in every cell is a short stretch of columns

_PAGE_NUMBER = re.compile(r"[-–\s]*(?:page |第 ?)?#(?: ?(?:/|of) ?#| ?页)?[-–\s]*", re.IGNORECASE)


def reflow(pages: Sequence[PageContent]) -> list[Block]:
    """Return the blocks of the whole document, in reading order and sized for the output."""
    typed = [paragraph for page in pages if not page.is_scan for paragraph in page.paragraphs]
    typed_body_pt = _body_size(typed)
    blocks: list[Block] = []
    for page, zones in zip(pages, _zones_by_page(pages), strict=True):
        paragraphs = [paragraph for zone in zones for paragraph in zone]
        body_pt = _body_size(paragraphs) if page.is_scan else typed_body_pt
        labels = {figure: _labels_of(figure, paragraphs, page) for figure in page.figures}
        all_labels = {label for found in labels.values() for label in found}
        text_blocks: list[Block] = []
        for zone in zones:
            prose = [paragraph for paragraph in zone if paragraph not in all_labels]
            text_blocks += _with_tables(prose, page.rect)
        _set_output_sizes(text_blocks, page, body_pt)
        _classify_paragraphs(text_blocks, page, body_pt)
        for block in _with_figures(text_blocks, page.figures):
            _append_block(blocks, block)
            if isinstance(block, PdfFigure) and labels[block]:
                blocks.append(_legend(labels[block]))
    _rank_headings(blocks)
    return blocks


# Running heads and page numbers


def _zones_by_page(pages: Sequence[PageContent]) -> Iterator[list[list[PdfParagraph]]]:
    """Yield each page's header, body and footer, without page numbers or repeated running heads.

    Some programs draw the header and footer before everything else, or after it.
    """
    keys = [[_margin_key(paragraph, page) for paragraph in page.paragraphs] for page in pages]
    page_counts = Counter(key for page_keys in keys for key in set(page_keys))
    seen: set[str] = set()
    for page, page_keys in zip(pages, keys, strict=True):
        header: list[PdfParagraph] = []
        body: list[PdfParagraph] = []
        footer: list[PdfParagraph] = []
        for paragraph, key in zip(page.paragraphs, page_keys, strict=True):
            if not key:
                body.append(paragraph)
                continue
            is_repeat = key in seen and page_counts[key] > max(len(pages) / 3, 1)
            seen.add(key)
            if is_repeat or _PAGE_NUMBER.fullmatch(key):
                continue
            zone = header if paragraph.rect.top < page.rect.height / 2 else footer
            zone.append(paragraph)
        yield [header, body, footer]


def _margin_key(paragraph: PdfParagraph, page: PageContent) -> str:
    """Return the text of a paragraph in the margin, with # for its page number, or else ""."""
    if not _is_in_margin(paragraph, page):
        return ""
    text = paragraph.text
    masked = re.sub(r"\d{1,4}", "#", text)
    may_hold_page_number = len(text) > 20 or _PAGE_NUMBER.fullmatch(masked)
    return masked if may_hold_page_number and len(re.findall(r"\d+", text)) < 3 else text


def _is_in_margin(paragraph: PdfParagraph, page: PageContent) -> bool:
    """Whether a paragraph stands apart at the top or the bottom of its page."""
    rect = paragraph.rect
    height = page.rect.height
    if MARGIN_SHARE * height < rect.bottom and rect.top < (1 - MARGIN_SHARE) * height:
        return False
    # The first and last rows of a long table lie there too, but with others close by or beside.
    others = [other for other in page.paragraphs if other is not paragraph]
    if rect.bottom < EDGE_SHARE * height or rect.top > (1 - EDGE_SHARE) * height:
        others = [other for other in others if other.size_pt <= paragraph.size_pt]
    overlaps = [other.rect.y_overlap(rect) for other in others]
    beside = sum(overlap > 0 for overlap in overlaps)
    has_close_neighbour = any(-paragraph.size_pt < overlap <= 0 for overlap in overlaps)
    return beside <= 2 and not has_close_neighbour


# Sizes, headings and lists


def _body_size(paragraphs: Sequence[PdfParagraph]) -> float:
    """Return the median font size, by characters."""
    remaining = sum(len(paragraph.text) for paragraph in paragraphs) / 2
    for paragraph in sorted(paragraphs, key=lambda paragraph: paragraph.size_pt):
        remaining -= len(paragraph.text)
        if remaining <= 0:
            return paragraph.size_pt
    return BODY_SIZE_PT


def _heading_scale(page: PageContent) -> float:
    return SCANNED_HEADING_FROM if page.is_scan else HEADING_FROM


def _set_output_sizes(blocks: Sequence[Block], page: PageContent, body_pt: float) -> None:
    """Scale every font size so that the body has `BODY_SIZE_PT`, to the nearest half point."""
    for block in blocks:
        for paragraph in paragraphs_in([block]):
            scale = min(max(paragraph.size_pt / body_pt, 0.75), 2.4)
            if page.is_scan and (scale < _heading_scale(page) or isinstance(block, PdfTable)):
                paragraph.size_pt = BODY_SIZE_PT
            else:
                paragraph.size_pt = round(scale * BODY_SIZE_PT * 2) / 2


def _classify_paragraphs(blocks: Sequence[Block], page: PageContent, body_pt: float) -> None:
    """Mark the headings, the centred lines and the depth of each item of a list."""
    list_indents: list[float] = []  # the left edge of each level of the current list
    for block in blocks:
        if not isinstance(block, PdfParagraph):
            continue
        rect = block.rect
        is_heading = _is_heading(block, page)
        block.heading_level = 1 if is_heading else 0
        off_centre = abs(rect.left + rect.right - page.rect.width) / 2
        block.centred = (
            off_centre < body_pt
            and rect.left > 0.2 * page.rect.width
            and (is_heading or rect.height < 1.8 * body_pt)
        )
        if block.bullet and not is_heading:
            list_indents = [left for left in list_indents if left < rect.left - body_pt / 2]
            list_indents.append(rect.left)
        else:
            list_indents = []
        block.list_depth = min(len(list_indents), MAX_LIST_DEPTH)


def _is_heading(paragraph: PdfParagraph, page: PageContent) -> bool:
    text = paragraph.text
    if len(text) > MAX_HEADING_CHARACTERS or not has_letters(text):
        return False
    if paragraph.size_pt >= _heading_scale(page) * BODY_SIZE_PT:
        return True
    is_all_bold = paragraph.style.bold and not any(inline.wrappers for inline in paragraph.inlines)
    return is_all_bold and not is_finished(text)


def _rank_headings(blocks: Sequence[Block]) -> None:
    """Give each heading its level, by the rank of its size in the whole document."""
    headings = [
        block for block in blocks if isinstance(block, PdfParagraph) and block.heading_level
    ]
    sizes = sorted({heading.size_pt for heading in headings}, reverse=True)
    for heading in headings:
        heading.heading_level = min(sizes.index(heading.size_pt) + 1, MAX_HEADING_LEVEL)


# Paragraphs that a page or a column cut in two


def _append_block(blocks: list[Block], block: Block) -> None:
    """Append a block, or join it to its first half if it is the rest of a paragraph."""
    if isinstance(block, PdfParagraph):
        first_half = _first_half(block, blocks)
        if first_half:
            first_half.inlines = joined_halves(first_half.inlines, block.inlines)
            first_half.rect = block.rect
            return
    blocks.append(block)


def _first_half(rest: PdfParagraph, earlier: Sequence[Block]) -> PdfParagraph | None:
    """Return the paragraph that broke off before `rest`, if there is one."""
    for block in reversed(earlier[-LOOK_BACK_BLOCKS:]):
        if isinstance(block, PdfParagraph) and block.size_pt >= rest.size_pt:
            is_heading = block.heading_level or rest.heading_level
            return block if not is_heading and continues_elsewhere(block, rest) else None
    return None


# Figures


def _with_figures(blocks: Sequence[Block], figures: Sequence[PdfFigure]) -> Iterator[Block]:
    """Yield the blocks, with each figure before the first that is below it in its column."""
    waiting = sorted(figures, key=lambda figure: figure.rect.top)
    for block in blocks:
        rect = bounding_rect(paragraph.rect for paragraph in paragraphs_in([block]))
        above = [
            figure
            for figure in waiting
            if figure.rect.top < rect.top and figure.rect.x_overlap(rect) > -rect.width / 4
        ]
        waiting = [figure for figure in waiting if figure not in above]
        yield from above
        yield block
    yield from waiting


def _labels_of(
    figure: PdfFigure, paragraphs: Sequence[PdfParagraph], page: PageContent
) -> list[PdfParagraph]:
    """Return the paragraphs inside a figure. A scan's figure is its whole page, and has none."""
    if page.is_scan:
        return []
    return [paragraph for paragraph in paragraphs if figure.holds(paragraph.rect)]


def _legend(labels: Sequence[PdfParagraph]) -> PdfParagraph:
    """List a figure's labels in one paragraph, since the words in its picture stay as they are."""
    inlines = [Inline("text", labels[0].text)]
    for label in labels[1:]:
        inlines += [Inline("break", "  ·  "), Inline("text", label.text)]
    return PdfParagraph(inlines, labels[0].rect, 0.8 * BODY_SIZE_PT, centred=True)


# Tables. Paragraphs that stand side by side are a row, and rows that follow each other are a table.


@dataclass
class _Band:
    """Paragraphs at about one height."""

    rect: Rect
    paragraphs: list[PdfParagraph]


def _with_tables(paragraphs: Sequence[PdfParagraph], page: Rect) -> Iterator[Block]:
    all_rows = [_split_into_cells(band.paragraphs) for band in _find_bands(paragraphs, page)]
    in_table = [_is_in_table(all_rows, index) for index in range(len(all_rows))]
    for has_columns, group in groupby(zip(all_rows, in_table, strict=True), lambda pair: pair[1]):
        rows = [row for row, _ in group]
        shortest_cell = min(sum(len(paragraph.text) for paragraph in cell) for cell in rows[0])
        is_prose = len(rows) == 1 and shortest_cell >= PROSE_CHARACTERS
        if has_columns and not is_prose and max(len(row) for row in rows) <= MAX_COLUMNS:
            yield from _tables(rows)
            continue
        for row in rows:
            for cell in row:
                yield from cell


def _is_in_table(rows: Sequence[TableRow], index: int) -> bool:
    """Whether a row has cells, or is a short line among rows that do, as a subtotal is."""
    if len(rows[index]) > 1:
        return True
    for step in (-1, 1):
        for distance in range(1, MAX_LONE_ROWS + 1):
            near = index + step * (distance - 1)
            far = near + step
            if not 0 <= far < len(rows) or not _is_close(rows[near], rows[far]):
                return False
            if len(rows[far]) > 2:
                break
        else:
            return False
    return sum(len(paragraph.text) for paragraph in rows[index][0]) < PROSE_CHARACTERS


def _is_close(first: TableRow, second: TableRow) -> bool:
    upper, lower = (_rect_of([one for cell in row for one in cell]) for row in (first, second))
    return -upper.y_overlap(lower) < ROW_GAP_EMS * first[0][0].size_pt


def _find_bands(paragraphs: Sequence[PdfParagraph], page: Rect) -> list[_Band]:
    max_height = MAX_ROW_SHARE * page.height
    bands: list[_Band] = []
    for paragraph in paragraphs:
        rect = paragraph.rect
        beside = _bands_beside(paragraph, bands, max_height)
        if sum(len(band.paragraphs) > 1 for band in beside) > 1:
            # A cell that is drawn after the rest of its table goes back to its own row.
            own_row = max(beside, key=lambda band: band.rect.y_overlap(rect))
            own_row.paragraphs.append(paragraph)
            continue
        whole = bounding_rect([rect, *(band.rect for band in beside)])
        if whole.height > max_height or not any(band.rect.y_overlap(rect) > 0 for band in beside):
            bands.append(_Band(rect, [paragraph]))
            continue
        merged = beside[0]
        for band in beside[1:]:
            merged.paragraphs += band.paragraphs
        merged.paragraphs.append(paragraph)
        merged.rect = whole
        bands[-len(beside) :] = [merged]
    return bands


def _bands_beside(paragraph: PdfParagraph, bands: list[_Band], max_height: float) -> list[_Band]:
    """Return the last bands that reach below a paragraph's top, unless they are a whole column."""
    top = paragraph.rect.top
    count = 0
    for band in reversed(bands):
        if band.rect.bottom < top + 0.3 * paragraph.size_pt:
            break
        if band.rect.bottom - top > max_height or count > MAX_COLUMNS:
            return []
        count += 1
    return bands[len(bands) - count :]


def _split_into_cells(paragraphs: Sequence[PdfParagraph]) -> TableRow:
    cells: TableRow = []
    right = float("-inf")
    for paragraph in sorted(paragraphs, key=lambda paragraph: paragraph.rect.left):
        if paragraph.rect.left > right:
            cells.append([])
        cells[-1].append(paragraph)
        right = max(right, paragraph.rect.right)
    return [sorted(cell, key=lambda paragraph: paragraph.rect.top) for cell in cells]


def _tables(rows: Sequence[TableRow]) -> Iterator[PdfTable]:
    """Make tables of some rows. A row that does not keep to the columns starts a new table."""
    group: list[TableRow] = []
    columns: list[Rect] = []
    for row in rows:
        cells = [_rect_of(cell) for cell in row]
        # A lone cell may span several columns.
        together = columns if columns and len(row) == 1 else _columns_with(columns, cells)
        if together and group and len(together) > len(columns) and not _is_close(group[-1], row):
            together = None
        if together is None:
            yield _table(group, columns)
            group = []
        group.append(row)
        columns = together or cells
    yield _table(group, columns)


def _rect_of(cell: Sequence[PdfParagraph]) -> Rect:
    return bounding_rect(paragraph.rect for paragraph in cell)


def _columns_with(columns: Sequence[Rect], cells: Sequence[Rect]) -> list[Rect] | None:
    """Return the columns once a row is added, unless that would run two of either together."""
    pairs = [(column, cell) for column in columns for cell in cells if column.x_overlap(cell) > 0]
    if columns and not 0 < len(pairs) == len(dict(pairs)) == len({cell for _, cell in pairs}):
        return None
    widened = {column: bounding_rect([column, cell]) for column, cell in pairs}
    new = [cell for cell in cells if not any(cell is other for _, other in pairs)]
    together = sorted([*(widened.get(column, column) for column in columns), *new])
    return together if len(together) <= MAX_COLUMNS else None


def _table(rows: Sequence[TableRow], columns: Sequence[Rect]) -> PdfTable:
    placed = []
    for row in rows:
        cells: TableRow = [[] for _ in columns]
        for cell in row:
            overlaps = [_rect_of(cell).x_overlap(column) for column in columns]
            cells[overlaps.index(max(overlaps))] += cell
        placed.append(cells)
    first_paragraph = rows[0][0][0]
    widths = [column.width + 4 * first_paragraph.size_pt for column in columns]
    return PdfTable(placed, [width / sum(widths) for width in widths])
