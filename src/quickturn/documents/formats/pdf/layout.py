"""The layout of one page: its words are joined into lines, and the lines into paragraphs.

Pictures, charts and equations are found too, and are carried over as images. A length in ems is a
multiple of the font's size.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median, median_high

import regex

from quickturn.documents.formats.inline import Inline, Wrapper
from quickturn.documents.formats.pdf.elements import (
    FontStyle,
    PageContent,
    PdfFigure,
    PdfParagraph,
    PdfShape,
    PdfWord,
    Rect,
    bounding_rect,
)
from quickturn.text.lines import BULLET, is_finished, is_unspaced, line_joiner
from quickturn.text.scripts import CJK

# Justified text stretches its spaces, but a gap with no space in it starts a new cell.
CELL_GAP_EMS = 1.2
CELL_GAP_WITH_SPACE_EMS = 2.5
# A narrower gap is enough where a nearby row has a cell's edge at the same place.
ALIGNED_CELL_GAP_EMS = 0.7
NEARBY_ROW_EMS = 6
PROSE_WIDTH_EMS = 18  # in a narrower column, a line that reaches the edge may be an item of a list
SUPERSCRIPT_BELOW = 0.87  # of the prose's size; a browser sets a footnote's number at 0.83
SMALLEST_FIGURE_PT = 24  # an icon or a bullet is smaller
BACKGROUND_FROM = 0.1  # with more of it under text, a picture is that text's background
MAX_CLUSTERS = 200

_SECTION_NUMBER = re.compile(r"\d{1,2}(?:\.\d{1,2})+")
_AMOUNT = re.compile(r"[-$€£¥]?[\d.,]+%?")
_FOUR_LETTERS = re.compile(r"[^\W\d_]{4}")
_CJK_WORD = regex.compile(rf"[{CJK}]{{2}}")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


@dataclass(slots=True)
class _PdfLine:
    """The part of a line of text that lies in one column or cell."""

    words: list[PdfWord]
    rect: Rect
    size_pt: float

    @property
    def text(self) -> str:
        return _join_words(self.words)

    @property
    def is_fixed_pitch(self) -> bool:
        return all(word.style.fixed_pitch for word in self.words)

    @property
    def is_prose(self) -> bool:
        """Whether it has a real word. In a figure, the rest is ticks and symbols."""
        texts = (word.text for word in self.words if not word.style.maths)
        return any(_FOUR_LETTERS.search(text) or _CJK_WORD.search(text) for text in texts)


def analyse_page(
    number: int, page: Rect, words: Sequence[PdfWord], shapes: Sequence[PdfShape]
) -> PageContent:
    """Group the words and shapes of a page into paragraphs and figures."""
    vertical_rules = [shape.rect for shape in shapes if shape.rect.width < 3 < shape.rect.height]
    lines = _find_lines(words, vertical_rules)
    figures = [PdfFigure(number, rect) for rect in _find_figures(shapes, lines, page)]
    text_lines = [
        line
        for line in lines
        if not any(figure.holds(line.rect) for figure in figures) or line.is_prose
    ]
    return PageContent(page, list(_find_paragraphs(text_lines)), figures)


def _join_words(words: Iterable[PdfWord]) -> str:
    return "".join(f" {word.text}" if word.after_space else word.text for word in words).lstrip()


# Lines


def _find_lines(words: Sequence[PdfWord], vertical_rules: Sequence[Rect]) -> list[_PdfLine]:
    lines: list[list[PdfWord]] = []
    has_typed_spaces = sum(word.after_typed_space for word in words) > len(words) / 5
    for word in words:
        if lines and _continues_line(lines[-1], word, vertical_rules, has_typed_spaces):
            # PDFium takes a step up or down, as to a footnote's number, for a new line.
            touches = lines[-1][-1].rect.x_overlap(word.rect) > -0.08 * word.size_pt
            word.after_space = word.after_typed_space or (word.after_space and not touches)
            lines[-1].append(word)
        else:
            lines.append([word])
    return [
        _PdfLine(line, bounding_rect(word.rect for word in line), _prose_size(line))
        for line in _split_at_column_edges(lines)
    ]


def _continues_line(
    line: Sequence[PdfWord], word: PdfWord, vertical_rules: Sequence[Rect], has_typed_spaces: bool
) -> bool:
    """Whether a word is in the same line and cell. One after a bullet is also given its space."""
    last = line[-1]
    if last.rect.y_overlap(word.rect) < 0.4 * min(last.rect.height, word.rect.height):
        return False
    gap_ems = -last.rect.x_overlap(word.rect) / max(last.size_pt, word.size_pt)
    if gap_ems > 0.4 and _has_rule_between(last, word, vertical_rules):
        return False
    if len(line) == 1:
        if gap_ems < 4 and (BULLET.fullmatch(last.text) or _SECTION_NUMBER.match(last.text)):
            word.after_space = word.after_space or gap_ems > 0.2
            return True
        # A number at the right of its cell stands as close to the next cell as a word would.
        is_amount = _AMOUNT.fullmatch(last.text) and last.size_pt == word.size_pt
        lacks_its_space = has_typed_spaces and word.after_space and not word.after_typed_space
        if is_amount and lacks_its_space and not word.style.bold:
            return is_unspaced(word.text[0]) and gap_ems < CELL_GAP_EMS
    if word.after_typed_space or last.style.fixed_pitch:
        return gap_ems < CELL_GAP_WITH_SPACE_EMS
    return gap_ems < CELL_GAP_EMS


def _has_rule_between(last: PdfWord, word: PdfWord, rules: Sequence[Rect]) -> bool:
    gap = Rect(last.rect.right - 1, word.rect.top, word.rect.left + 1, word.rect.bottom)
    return any(rule.x_overlap(gap) >= 0 and rule.y_overlap(gap) >= 2 for rule in rules)


def _split_at_column_edges(lines: Sequence[list[PdfWord]]) -> Iterator[list[PdfWord]]:
    """Split lines at a narrow gap that lines up with a gap between cells in a nearby row.

    The widest cell of a table's column stands close to the next one.
    """

    def edges(last: PdfWord, word: PdfWord) -> tuple[int, int]:
        """Return keys for the two sides of a gap. The left side's is negative."""
        return -round(last.rect.right), round(word.rect.left)

    row_tops = defaultdict[int, list[float]](list)  # of the rows that have each edge
    for line, following in pairwise(lines):
        last = line[-1]
        word = following[0]
        if last.rect.y_overlap(word.rect) > word.size_pt / 2:
            for edge in edges(last, word):
                row_tops[edge].append(word.rect.top)

    def starts_cell(last: PdfWord, word: PdfWord) -> bool:
        if not word.rect.left - last.rect.right > ALIGNED_CELL_GAP_EMS * word.size_pt:
            return False
        if word.after_typed_space or last.style.fixed_pitch or BULLET.fullmatch(last.text):
            return False
        tops = (top for edge in edges(last, word) for top in row_tops[edge])
        return any(abs(top - word.rect.top) < NEARBY_ROW_EMS * word.size_pt for top in tops)

    for line in lines:
        start = 0
        for index in range(1, len(line)):
            if starts_cell(line[index - 1], line[index]):
                yield line[start:index]
                start = index
        yield line[start:]


def _prose_size(words: Sequence[PdfWord]) -> float:
    """Return the font size of a line's prose. Code and raised numbers are set smaller."""
    prose = [word for word in words if not word.style.fixed_pitch] or words
    return median_high(word.size_pt for word in prose for _ in word.text)


# Paragraphs


def _find_paragraphs(lines: Sequence[_PdfLine]) -> Iterator[PdfParagraph]:
    # A page typed wholly in Courier is a letter or a script, and not code.
    if all(line.is_fixed_pitch for line in lines):
        for line in lines:
            for word in line.words:
                word.style = word.style._replace(fixed_pitch=False)
    for column in _find_columns(lines):
        bounds = bounding_rect(line.rect for line in column)
        if all(line.is_fixed_pitch for line in column):
            yield _code_block(column, bounds)
            continue
        start = 0
        for index in range(1, len(column)):
            if not _continues_paragraph(column[index - 1], column[index], bounds):
                yield _paragraph(column[start:index])
                start = index
        yield _paragraph(column[start:])


def _find_columns(lines: Sequence[_PdfLine]) -> Iterator[list[_PdfLine]]:
    """Group the lines that have one size, and each lie right under the last."""
    steps = [
        _step_ems(above, below)
        for above, below in pairwise(lines)
        if above.rect.width > PROSE_WIDTH_EMS * above.size_pt
        and not is_finished(above.words[-1].text)
    ]
    usual_steps = [step for step in steps if 0.9 < step < 2.5]
    max_step_ems = 1.6
    if len(usual_steps) > 1:  # the page may be double-spaced
        max_step_ems = max(median(usual_steps) + 0.2, max_step_ems)
    column: list[_PdfLine] = []
    for line in lines:
        if column and not _is_right_under(column[-1], line, max_step_ems):
            yield column
            column = []
        column.append(line)
    if column:
        yield column


def _step_ems(above: _PdfLine, below: _PdfLine) -> float:
    return (below.rect.bottom - above.rect.bottom) / below.size_pt


def _is_right_under(above: _PdfLine, below: _PdfLine, max_step_ems: float) -> bool:
    if above.is_fixed_pitch != below.is_fixed_pitch:
        return False
    max_offset = 4 * below.size_pt if below.is_fixed_pitch else 0  # code is indented
    return (
        0.5 < _step_ems(above, below) <= max_step_ems
        and abs(above.size_pt - below.size_pt) < 0.1 * below.size_pt
        and above.rect.x_overlap(below.rect) > -max_offset
    )


def _continues_paragraph(above: _PdfLine, below: _PdfLine, column: Rect) -> bool:
    if BULLET.match(below.text) and not BULLET.fullmatch(below.text):
        return False
    em = below.size_pt
    first = below.words[0]
    needed = em if is_unspaced(first.text[0]) else first.rect.width
    is_full = above.rect.right + needed + 1.5 * em > column.right
    if first.text[0].islower():
        return is_full or above.rect.width > 0.6 * column.width
    is_indented = below.rect.left > above.rect.left + em / 2
    if is_indented and is_finished(above.text):
        return False
    is_heading = all(word.style.bold for word in above.words) and not first.style.bold
    is_wide = column.width > PROSE_WIDTH_EMS * em or is_unspaced(first.text[0])
    return is_full and is_wide and not is_heading


def _paragraph(lines: Sequence[_PdfLine]) -> PdfParagraph:
    for above, below in pairwise(lines):
        _join_across_line_break(above.words[-1], below.words[0])
    words = [word for line in lines for word in line.words]
    bullet = ""
    opening = words[0].text
    if len(words) > 1 and (BULLET.fullmatch(opening) or _SECTION_NUMBER.fullmatch(opening)):
        bullet = re.sub("[\ue000-\uf8ff]", "•", opening)  # a symbol font's own codes
        del words[0]
    characters = Counter[FontStyle]()
    for word in words:
        characters[word.style] += len(word.text)
    commonest = characters.most_common(1)[0][0]
    style = FontStyle(commonest.bold, commonest.italic)
    size_pt = lines[0].size_pt
    inlines = list(_inlines(words, style, size_pt))
    return PdfParagraph(inlines, bounding_rect(line.rect for line in lines), size_pt, style, bullet)


def _join_across_line_break(last: PdfWord, first: PdfWord) -> None:
    """Put a space between two lines' words, or mend the word that was hyphenated."""
    is_hyphenated = last.text.endswith(("\xad", "-"))
    first.after_space = not is_hyphenated and bool(line_joiner(last.text, first.text))
    if last.text.endswith("\xad"):
        last.text = last.text[:-1]
        if not first.text[0].islower():
            last.text += "-"


def _inlines(words: Sequence[PdfWord], usual: FontStyle, size_pt: float) -> Iterator[Inline]:
    """Convert words to inlines. Code and maths are atoms, and raised numbers are markers."""

    def appearance(word: PdfWord) -> tuple[FontStyle, bool]:
        return word.style, word.text.isdigit() and word.size_pt < SUPERSCRIPT_BELOW * size_pt

    previous = None
    for (style, is_small_number), group in groupby(words, appearance):
        run = list(group)
        text = _join_words(run).replace("\xad", "-")
        if previous and run[0].after_space:
            yield Inline("text", " ")
        if is_small_number:
            drop_pt = run[0].rect.bottom - previous.rect.bottom if previous else 0
            digits = _SUBSCRIPTS if 0 < drop_pt < size_pt / 2 else _SUPERSCRIPTS
            yield Inline("marker", text.translate(digits))
        else:
            wrappers = () if style == usual else (Wrapper(style, is_link=bool(style.link)),)
            yield Inline("atom" if style.fixed_pitch or style.maths else "text", text, wrappers)
        previous = run[-1]


def _code_block(lines: Sequence[_PdfLine], bounds: Rect) -> PdfParagraph:
    rows = []
    for line in lines:
        indent = round((line.rect.left - bounds.left) / (0.6 * line.size_pt))
        rows.append(" " * indent + line.text)
    inlines = [Inline("atom", "\n".join(rows))]
    return PdfParagraph(inlines, bounds, lines[0].size_pt, FontStyle(fixed_pitch=True))


# Figures


def _find_figures(shapes: Sequence[PdfShape], lines: Sequence[_PdfLine], page: Rect) -> list[Rect]:
    """Return where the pictures, charts and displayed equations are."""
    images = _cluster((shape.rect for shape in shapes if shape.kind == "image"), reach_pt=1)
    pictures = [
        rect
        for rect in (*images, *_find_charts(shapes, lines, page))
        if min(rect.width, rect.height) >= SMALLEST_FIGURE_PT
        and _share_under_text(rect, lines) < BACKGROUND_FROM
    ]
    maths = [
        line.rect
        for line in lines
        if any(word.style.maths for word in line.words) and not line.is_prose
    ]
    equations = [
        _with_labels(rect, lines)
        for rect in _cluster(maths, reach_pt=8)
        if rect.width > 2 * SMALLEST_FIGURE_PT
    ]
    return _cluster([*pictures, *equations], reach_pt=0)


def _find_charts(shapes: Sequence[PdfShape], lines: Sequence[_PdfLine], page: Rect) -> list[Rect]:
    """Return the clusters of paths that have something drawn in them, unlike a table's rules."""
    paths = [
        shape for shape in shapes if shape.kind != "image" and shape.rect.area < 0.7 * page.area
    ]
    drawings = [
        path.rect
        for path in paths
        if path.kind == "drawing" and _share_under_text(path.rect, lines) < 0.02
    ]
    return [
        _with_labels(cluster, lines)
        for cluster in _cluster((path.rect for path in paths), reach_pt=4)
        if sum(cluster.shared_area(drawing) for drawing in drawings) > 0.04 * cluster.area
    ]


def _share_under_text(rect: Rect, lines: Sequence[_PdfLine]) -> float:
    return sum(rect.shared_area(line.rect) for line in lines) / max(rect.area, 1)


def _with_labels(figure: Rect, lines: Sequence[_PdfLine]) -> Rect:
    """Extend a figure over the ticks and symbols beside it."""
    labels = [
        line.rect
        for line in lines
        if figure.gap(line.rect) < 0.8 * line.size_pt and not line.is_prose
    ]
    return bounding_rect([figure, *labels])


def _cluster(rects: Iterable[Rect], reach_pt: float) -> list[Rect]:
    """Merge the rectangles that lie within reach of each other."""
    clusters: list[Rect] = []
    for rect in rects:
        while near := [cluster for cluster in clusters if cluster.gap(rect) <= reach_pt]:
            clusters = [cluster for cluster in clusters if cluster not in near]
            rect = bounding_rect([rect, *near])
        clusters.append(rect)
        if len(clusters) > MAX_CLUSTERS:  # the smaller half is dropped, which keeps this linear
            clusters = sorted(clusters, key=lambda cluster: cluster.area)[MAX_CLUSTERS // 2 :]
    return clusters
