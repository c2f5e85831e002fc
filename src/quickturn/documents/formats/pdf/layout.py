"""Finds the lines, paragraphs and figures of a page."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median, median_high

from quickturn.documents.formats.inline import Inline, Wrapper
from quickturn.documents.formats.pdf.elements import Fragment, Look, Paragraph, Rect, Word, around
from quickturn.documents.formats.pdf.page import Shape
from quickturn.text.lines import BULLET, is_finished, is_unspaced, line_joiner

# In ems. Justified text stretches its spaces, but a gap with no space in it is a new cell.
CELL_GAP, CELL_GAP_WITH_SPACE = 1.2, 2.5
CELL_GAP_IN_COLUMN, COLUMN_REACH = 0.7, 6  # where a row this near has a cell's edge at that place
PROSE_EMS = 18  # in a narrower column, a line that reaches the edge may be an item of a list

_NUMBERING = re.compile(r"\d{1,2}(?:\.\d{1,2})+")
_FIGURE = re.compile(r"[-$€£¥]?[\d.,]+%?")
_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_LOWERED = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_SMALL = 0.87  # of the prose's size; a browser sets a footnote's number at 0.83


def find_fragments(words: Sequence[Word], rules: Sequence[Rect]) -> list[Fragment]:
    """`rules` are the upright lines of tables."""
    lines: list[list[Word]] = []
    types_spaces = sum(word.typed_space for word in words) > len(words) / 5
    for word in words:
        if lines and _continues(lines[-1], word, rules, types_spaces):
            # PDFium takes a step up or down, as to a footnote's number, for a new line.
            touches = lines[-1][-1].rect.across(word.rect) > -0.08 * word.size_pt
            word.spaced = word.typed_space or (word.spaced and not touches)
            lines[-1].append(word)
        else:
            lines.append([word])
    return [Fragment(cell, around(w.rect for w in cell), _size(cell)) for cell in _cells(lines)]


def _cells(lines: Sequence[list[Word]]) -> Iterator[list[Word]]:
    """The widest cell of a column stands close to the next, but in line with other rows."""

    def edges(last: Word, word: Word) -> tuple[int, int]:
        return -round(last.rect.right), round(word.rect.left)

    tops = defaultdict[int, list[float]](list)
    for (*_, last), (word, *_) in pairwise(lines):
        for edge in edges(last, word) if last.rect.down(word.rect) > word.size_pt / 2 else ():
            tops[edge].append(word.rect.top)
    for line in lines:
        start = 0
        for index, (last, word) in enumerate(pairwise(line), 1):
            em, rows = word.size_pt, (top for edge in edges(last, word) for top in tops[edge])
            is_wide = word.rect.left - last.rect.right > CELL_GAP_IN_COLUMN * em
            is_text = word.typed_space or last.look.fixed_pitch or BULLET.fullmatch(last.text)
            if (
                is_wide
                and not is_text
                and any(abs(y - word.rect.top) < COLUMN_REACH * em for y in rows)
            ):
                yield line[start:index]
                start = index
        yield line[start:]


def _size(words: Sequence[Word]) -> float:
    """That of its prose: code and raised numbers are set smaller."""
    prose = [word for word in words if not word.look.fixed_pitch] or words
    return median_high(word.size_pt for word in prose for _ in word.text)


def _continues(line: Sequence[Word], word: Word, rules: Sequence[Rect], types_spaces: bool) -> bool:
    last = line[-1]
    if last.rect.down(word.rect) < 0.4 * min(last.rect.height, word.rect.height):
        return False
    gap = -last.rect.across(word.rect) / max(last.size_pt, word.size_pt)
    between = Rect(last.rect.right - 1, word.rect.top, word.rect.left + 1, word.rect.bottom)
    if gap > 0.4 and any(min(r.across(between), r.down(between) - 2) >= 0 for r in rules):
        return False
    if len(line) == 1 and gap < 4 and (BULLET.fullmatch(last.text) or _NUMBERING.match(last.text)):
        word.spaced = word.spaced or gap > 0.2
        return True
    # A number at the right of its cell stands as close to the next as a word would.
    is_figure = len(line) == 1 and _FIGURE.fullmatch(last.text) and last.size_pt == word.size_pt
    if is_figure and types_spaces and word.spaced and not (word.typed_space or word.look.bold):
        return is_unspaced(word.text[0]) and gap < CELL_GAP
    return gap < (CELL_GAP_WITH_SPACE if word.typed_space or last.look.fixed_pitch else CELL_GAP)


def find_paragraphs(fragments: Sequence[Fragment]) -> Iterator[Paragraph]:
    # A page typed wholly in Courier is a letter or a script, and not code.
    typed = all(word.look.fixed_pitch for f in fragments for word in f.words)
    for word in (word for fragment in fragments for word in fragment.words) if typed else ():
        word.look = word.look._replace(fixed_pitch=False)
    for column in _columns(fragments):
        edges, start = around(fragment.rect for fragment in column), 0
        is_code = all(word.look.fixed_pitch for fragment in column for word in fragment.words)
        for index in range(1, len(column)):
            if not is_code and not _runs_on(column[index - 1], column[index], edges):
                yield _paragraph(column[start:index])
                start = index
        yield _code(column, edges) if is_code else _paragraph(column[start:])


def _columns(fragments: Sequence[Fragment]) -> Iterator[list[Fragment]]:
    """Lines of one size, each right under the last."""
    steps = [
        (b.rect.bottom - a.rect.bottom) / b.size_pt
        for a, b in pairwise(fragments)
        if a.rect.width > PROSE_EMS * a.size_pt and not is_finished(a.words[-1].text)
    ]
    usual = [step for step in steps if 0.9 < step < 2.5]
    spacing = max(median(usual) + 0.2 if len(usual) > 1 else 0, 1.6)
    column: list[Fragment] = []
    for fragment in fragments:
        if column and not _is_under(column[-1], fragment, spacing):
            yield column
            column = []
        column.append(fragment)
    if column:
        yield column


def _is_under(above: Fragment, below: Fragment, spacing_ems: float) -> bool:
    step = (below.rect.bottom - above.rect.bottom) / below.size_pt
    fixed = {all(word.look.fixed_pitch for word in line.words) for line in (above, below)}
    return (
        0.5 < step <= spacing_ems
        and abs(above.size_pt - below.size_pt) < 0.1 * below.size_pt
        and above.rect.across(below.rect) > -4 * below.size_pt * (True in fixed)
        and len(fixed) == 1
    )


def _runs_on(above: Fragment, below: Fragment, edges: Rect) -> bool:
    em, first = below.size_pt, below.words[0]
    if BULLET.match(below.text) and not BULLET.fullmatch(below.text):
        return False
    needed = em if is_unspaced(first.text[0]) else first.rect.width
    is_full = above.rect.right + needed + 1.5 * em > edges.right
    if first.text[0].islower():
        return is_full or above.rect.width > 0.6 * edges.width
    if is_finished(above.text) and below.rect.left > above.rect.left + em / 2:
        return False
    is_heading = all(word.look.bold for word in above.words) and not first.look.bold
    is_wide = edges.width > PROSE_EMS * em or is_unspaced(first.text[0])
    return is_full and is_wide and not is_heading


def _paragraph(lines: Sequence[Fragment]) -> Paragraph:
    words, size = [word for line in lines for word in line.words], lines[0].size_pt
    for above, below in pairwise(lines):
        last, first = above.words[-1], below.words[0]
        first.spaced = bool(line_joiner(last.text, first.text)) and not last.text.endswith(
            ("\xad", "-")
        )
        if last.text.endswith("\xad"):
            last.text = last.text[:-1] + "-" * (not first.text[0].islower())
    bullet = ""
    if len(words) > 1 and (BULLET.fullmatch(words[0].text) or _NUMBERING.fullmatch(words[0].text)):
        bullet = re.sub("[\ue000-\uf8ff]", "•", words.pop(0).text)  # a symbol font's own codes
    looks = Counter[Look]()
    for word in words:
        looks[word.look] += len(word.text)
    plain = looks.most_common(1)[0][0]._replace(link="", fixed_pitch=False, maths=False)
    pieces = list(_pieces(words, plain, size))
    return Paragraph(pieces, around(line.rect for line in lines), size, plain, bullet)


def _pieces(words: Sequence[Word], plain: Look, size_pt: float) -> Iterator[Inline]:
    def kind(word: Word) -> tuple[Look, bool]:
        return word.look, word.text.isdigit() and word.size_pt < _SMALL * size_pt

    run: list[Word] = []
    for (look, is_small), group in groupby(words, kind):
        before, run = run[-1] if run else None, list(group)
        text = "".join(" " * word.spaced + word.text for word in run).lstrip().replace("\xad", "-")
        if before and run[0].spaced:
            yield Inline("text", " ")
        path = () if look == plain else (Wrapper(look, is_link=bool(look.link)),)
        if is_small:
            drop_pt = run[0].rect.bottom - before.rect.bottom if before else 0
            yield Inline(
                "marker", text.translate(_LOWERED if 0 < drop_pt < size_pt / 2 else _RAISED)
            )
        else:
            yield Inline("atom" if look.fixed_pitch or look.maths else "text", text, path)


def _code(lines: Sequence[Fragment], edges: Rect) -> Paragraph:
    rows = [
        " " * round((line.rect.left - edges.left) / (0.6 * line.size_pt)) + line.text
        for line in lines
    ]
    return Paragraph(
        [Inline("atom", "\n".join(rows))], edges, lines[0].size_pt, Look(fixed_pitch=True)
    )


SMALLEST_PT = 24  # an icon or a bullet is less
BACKGROUND_FROM = 0.1  # with more of it under text, a picture is that text's background
_MAX_GROUPS = 200
_WORD = re.compile(r"[^\W\d_]{4}|[\u2e80-\ud7ff]{2}")


def find_figures(shapes: Sequence[Shape], fragments: Sequence[Fragment], page: Rect) -> list[Rect]:
    def written(rect: Rect) -> float:
        return sum(rect.shared_area(f.rect) for f in fragments) / max(rect.area, 1)

    images = _grouped((shape.rect for shape in shapes if shape.kind == "image"), 1)
    vectors = [s for s in shapes if s.kind != "image" and s.rect.area < 0.7 * page.area]
    drawings = [s.rect for s in vectors if s.kind == "drawing" and written(s.rect) < 0.02]
    charts = [
        _with_labels(group, fragments)
        for group in _grouped((shape.rect for shape in vectors), 4)
        if sum(map(group.shared_area, drawings)) > 0.04 * group.area
    ]
    pictures = [
        rect
        for rect in (*images, *charts)
        if min(rect.width, rect.height) >= SMALLEST_PT and written(rect) < BACKGROUND_FROM
    ]
    equations = [
        f.rect for f in fragments if not is_prose(f) and any(w.look.maths for w in f.words)
    ]
    displayed = [r for r in _grouped(equations, 8) if r.width > 2 * SMALLEST_PT]
    return _grouped([*pictures, *(_with_labels(rect, fragments) for rect in displayed)], 0)


def is_prose(fragment: Fragment) -> bool:
    """Inside a figure, only this is worth translating. The rest is ticks and symbols."""
    return any(_WORD.search(word.text) for word in fragment.words if not word.look.maths)


def _with_labels(rect: Rect, fragments: Sequence[Fragment]) -> Rect:
    near = (
        fragment.rect
        for fragment in fragments
        if min(rect.across(fragment.rect), rect.down(fragment.rect)) > -0.8 * fragment.size_pt
        and not is_prose(fragment)
    )
    return around([rect, *near])


def _grouped(rects: Iterable[Rect], reach_pt: float) -> list[Rect]:
    groups: list[Rect] = []
    for rect in rects:
        while near := [g for g in groups if min(g.across(rect), g.down(rect)) >= -reach_pt]:
            groups = [group for group in groups if group not in near]
            rect = around([rect, *near])
        groups.append(rect)
        if len(groups) > _MAX_GROUPS:
            groups = sorted(groups, key=lambda group: group.area)[_MAX_GROUPS // 2 :]
    return groups
