"""Joins a page's words into lines. A line ends where its column or its cell does.

Words are joined by where they stand, since programs draw them in any order. A length in ems is a
multiple of the font's size.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, pairwise, takewhile
from statistics import median_high, median_low

import numpy as np
import regex

from quickturn.documents.formats.pdf.content import THIN_PT, WORD_GAP_EMS
from quickturn.documents.formats.pdf.elements import PdfShape, Rect, bounding_rect
from quickturn.documents.formats.pdf.page import PdfWord
from quickturn.text.lines import BULLET, is_finished, is_unspaced
from quickturn.text.scripts import CJK, HAN_CHARACTER
from quickturn.text.sentences import is_punctuation

ORDINARY_SPACE_EMS = 0.45  # a gap up to this is a space between words, whatever else is so
# A wider gap starts a cell, unless the line's other gaps are as wide, as in justified text.
CELL_GAP_EMS = 0.85
WIDEST_SPACE_EMS = 2.5
EVEN_GAPS_EMS = 0.03
NEARBY_ROW_EMS = 6
BULLET_GAP_EMS = 4
UNDERLINE_DROP_EMS = 0.3
STRIKE_RISE_EMS = 0.45
DROP_CAP_FROM = 1.9  # times the size of its paragraph
MAX_DROP_CAPS = 20  # on a page
SUPERSCRIPT_BELOW = 0.87  # of the prose's size; a browser sets a footnote's number at 0.83
MAX_SCRIPT_CHARACTERS = 5
FIXED_SPACE_EMS = 0.3  # half of a space in fixed pitch. TeX's listings set signs less far apart
SPREAD_LABEL_EMS = 5  # Chinese spreads a short label over the width of the longer ones

RIGHT_TO_LEFT = regex.compile(r"(?V1)[[\p{Bidi_Class=R}\p{Bidi_Class=AL}]&&\p{L}]")
_SECTION_NUMBER = re.compile(r"\d{1,2}(?:\.\d{1,2})+\.?")
_AMOUNT = re.compile(r"[-$€£¥]?[\d.,]*\d%?")
_DECIMALS = re.compile(r"[.,]\d\d%?$")
_FOUR_LETTERS = re.compile(r"[^\W\d_]{4}")
_CJK_WORD = regex.compile(rf"[{CJK}]{{2}}")
_REST_OF_LABEL = regex.compile(r"\p{Han}(?:$|(?:、\p{Han}{1,2})?[:：])")


@dataclass(eq=False, slots=True)
class PdfLine:
    """The part of a line of text that lies in one column or cell, without its bullet."""

    words: list[PdfWord]
    bullet: PdfWord | None = None
    rect: Rect = field(init=False)
    size_pt: float = field(init=False)
    baseline: float = field(init=False)
    text: str = field(init=False)

    def __post_init__(self) -> None:
        self.rect = bounding_rect(word.rect for word in self.words)
        # Code, indexes and raised numbers are set smaller.
        prose = [word for word in self.words if not word.style.fixed_pitch] or self.words
        if any(word.style.maths for word in prose):
            prose = [word for word in prose if word.text.isalpha() and len(word.text) > 2] or prose
        self.size_pt = median_high(word.size_pt for word in prose for _ in word.text)
        self.baseline = next(word.baseline for word in prose if word.size_pt == self.size_pt)
        self.text = join_words(self.words)

    @property
    def is_prose(self) -> bool:
        """Whether it has a real word. In a figure, the rest is ticks and symbols."""
        texts = (word.text for word in self.words if not word.style.maths)
        return any(_FOUR_LETTERS.search(text) or _CJK_WORD.search(text) for text in texts)


class Rules:
    """The straight lines on a page, which include the edges of shaded areas and pictures."""

    def __init__(self, shapes: Sequence[PdfShape]) -> None:
        vertical = []
        horizontal = []
        for shape in shapes:
            left, top, right, bottom = shape.rect
            if shape.rect.height >= THIN_PT:
                vertical += [(left, top, bottom), (right, top, bottom)]
            if shape.rect.width >= THIN_PT:
                horizontal += [(top, left, right), (bottom, left, right)]
        self._vertical = sorted(vertical)
        self._horizontal = sorted(horizontal)

    def any_vertical(self, area: Rect) -> bool:
        """Whether one runs through an area from its top to its bottom."""
        return _any_across(self._vertical, area.left, area.right, area.top, area.bottom)

    def sides_of(self, area: Rect) -> tuple[float, float] | None:
        """Return the nearest that run down an area's left and its right, if it has both."""
        start = bisect_right(self._vertical, (area.left + 1,))
        end = bisect_left(self._vertical, (area.right - 1,))
        sides: list[float] = []
        for rules in (reversed(self._vertical[:start]), self._vertical[end:]):
            beside = (x for x, top, bottom in rules if top <= area.top and area.bottom <= bottom)
            sides += islice(beside, 1)
        return (sides[0], sides[1]) if len(sides) == 2 else None

    def any_horizontal(self, area: Rect) -> bool:
        """Whether one runs through an area from side to side."""
        return _any_across(self._horizontal, area.top, area.bottom, area.left, area.right)


def _any_across(
    rules: list[tuple[float, float, float]], low: float, high: float, start: float, end: float
) -> bool:
    within = rules[bisect_left(rules, (low,)) : bisect_right(rules, (high,))]
    return any(first <= start and end <= last for _, first, last in within)


def join_words(words: Iterable[PdfWord]) -> str:
    """Return the text of some words."""
    return "".join(f" {word.text}" if word.after_space else word.text for word in words).lstrip()


def find_lines(words: Sequence[PdfWord], rules: Rules) -> tuple[list[PdfLine], list[PdfWord]]:
    """Return the lines from the top down, and the bullets, boxes and leaders among them."""
    rows = _find_rows(_with_scripts_in_place(_with_drop_caps_joined(words)))
    splitter = _CellSplitter(rows, rules)
    lines: list[PdfLine] = []
    marks: list[PdfWord] = []
    for row in rows:
        cells = _with_spread_labels(list(splitter.split(row)), rules)
        bullet = None
        for cell in cells:
            if cell[0].kind in ("leader", "bullet"):
                marks += cell
                bullet = cell[-1] if cell[0].kind == "bullet" else None
                continue
            if bullet and _gap_ems(bullet, cell[0]) > BULLET_GAP_EMS:
                bullet = None
            _set_spaces(cell)
            if not bullet and len(cell) > 1 and _is_bullet_of(cell[0], cell[1]):
                bullet = cell.pop(0)
                marks.append(bullet)
            lines.append(PdfLine(_in_logical_order(cell), bullet))
            bullet = None
    return lines, marks


def _gap_ems(last: PdfWord, word: PdfWord) -> float:
    return (word.rect.left - last.rect.right) / max(last.size_pt, word.size_pt)


def _with_drop_caps_joined(words: Sequence[PdfWord]) -> list[PdfWord]:
    """Make each large initial a part of its word. The lines beside it take its space."""
    if not words:
        return []
    em = median_low(word.size_pt for word in words)
    large = (word for word in words if word.size_pt > DROP_CAP_FROM * em and len(word.text) == 1)
    joined = list(words)
    for cap in islice((word for word in large if word.text.isupper()), MAX_DROP_CAPS):
        level = [
            word
            for word in words
            if cap.rect.top < word.baseline < cap.rect.bottom + em
            and cap.size_pt > DROP_CAP_FROM * word.size_pt
        ]
        under = {word.baseline for word in level if abs(word.rect.left - cap.rect.left) < em / 2}
        beside = [
            word
            for word in level
            if abs(word.rect.left - cap.rect.right) < em and word.baseline not in under
        ]
        first = min(beside, key=lambda word: word.baseline, default=None)
        if not (first and len(beside) > 1 and first.text[0].islower()):
            continue
        for word in beside:
            word.rect = word.rect._replace(left=cap.rect.left)
        first.text = cap.text + " " * bool(first.typed_spaces) + first.text
        first.runs += cap.runs
        joined.remove(cap)
    return joined


def _with_scripts_in_place(words: list[PdfWord]) -> list[PdfWord]:
    """Put each raised or lowered word after the one that it touches. Some are drawn last."""
    by_end = defaultdict[int, list[PdfWord]](list)
    for word in words:
        by_end[int(word.rect.right)].append(word)
    scripts = defaultdict[int, list[PdfWord]](list)  # by the identity of the word before them
    for last, word in pairwise(words):
        if len(word.text) > MAX_SCRIPT_CHARACTERS or abs(_gap_ems(last, word)) < CELL_GAP_EMS:
            continue
        start = int(word.rect.left)
        for base in (one for end in range(start - 1, start + 2) for one in by_end.get(end, ())):
            is_shifted = 0.05 < abs(word.baseline - base.baseline) / base.size_pt < 0.6
            if is_shifted and 0.45 < word.size_pt / base.size_pt < SUPERSCRIPT_BELOW:
                scripts[id(base)].append(word)
                break
    if not scripts:
        return words
    moved = {id(word) for group in scripts.values() for word in group}

    def with_scripts(word: PdfWord) -> Iterator[PdfWord]:
        yield word
        for script in scripts.get(id(word), ()):
            yield from with_scripts(script)

    return [one for word in words if id(word) not in moved for one in with_scripts(word)]


def _find_rows(words: Sequence[PdfWord]) -> list[list[PdfWord]]:
    """Group words by their baselines. A raised one goes with the word that it touches."""
    stretches: list[list[PdfWord]] = []
    largest: list[PdfWord] = []  # of each
    for word in words:
        if stretches and _goes_with(word, stretches[-1][-1], largest[-1]):
            stretches[-1].append(word)
            if word.size_pt >= largest[-1].size_pt:
                largest[-1] = word
        else:
            stretches.append([word])
            largest.append(word)
    rows: list[list[list[PdfWord]]] = []
    first = None
    for main, stretch in sorted(zip(largest, stretches, strict=True), key=lambda p: p[0].baseline):
        if first and main.baseline - first.baseline < 0.25 * min(main.size_pt, first.size_pt):
            rows[-1].append(stretch)
        else:
            rows.append([stretch])
            first = main
    return [
        [word for stretch in sorted(row, key=lambda words: words[0].rect.left) for word in stretch]
        for row in rows
    ]


def _goes_with(word: PdfWord, last: PdfWord, largest: PdfWord) -> bool:
    """Whether a word is close after the last that was drawn, on the line of the largest."""
    gap = _gap_ems(last, word)
    is_shifted = abs(word.baseline - largest.baseline) > 0.3 * word.size_pt
    if is_shifted and word.size_pt == largest.size_pt and not word.style.maths:
        return False
    return (
        gap < CELL_GAP_EMS
        and (gap > -0.7 or _are_scripts(last, word))
        and largest.rect.y_overlap(word.rect) > 0.3 * min(largest.rect.height, word.rect.height)
        and not _differ_in_size(largest, word)
    )


def _are_scripts(last: PdfWord, word: PdfWord) -> bool:
    """Whether two words may be a formula's upper and lower index, one over the other."""
    is_stacked = 0.4 < abs(word.baseline - last.baseline) / word.size_pt < 1.4
    return is_stacked and _gap_ems(last, word) > -3 and len(last.text) < 3 > len(word.text)


def _differ_in_size(first: PdfWord, second: PdfWord) -> bool:
    return not 0.45 < first.size_pt / second.size_pt < 2.2


class _CellSplitter:
    """Decides which gaps of a row are spaces, and which lie between cells or columns."""

    def __init__(self, rows: Sequence[Sequence[PdfWord]], rules: Rules) -> None:
        self._rules = rules
        words = [word for row in rows for word in row]
        self._has_typed_spaces = sum(word.typed_spaces > 0 for word in words) > len(words) / 5
        self._baselines = defaultdict[int, list[float]](list)  # of the rows that have each edge
        for row in rows:
            for last, word in pairwise(row):
                if _gap_ems(last, word) > 1.5:
                    for edge in _edges(last, word):
                        self._baselines[edge].append(word.baseline)

    def split(self, row: list[PdfWord]) -> Iterator[list[PdfWord]]:
        for stretch in _cut(row, [self._is_apart(*pair) for pair in pairwise(row)]):
            gaps = [_gap_ems(last, word) for last, word in pairwise(stretch)]
            spaces = [gap for gap in gaps if gap > WORD_GAP_EMS]
            usual = 0.6 if stretch[0].style.fixed_pitch else 0.3
            lower_case = sum(word.text[0].islower() for word in stretch)
            if len(spaces) > 1 and (lower_case > len(spaces) / 3 or median_low(spaces) < 0.7):
                usual = median_low(spaces)
            starts = [
                self._starts_cell(stretch, index, gap, usual)
                and not _is_stretched_space(stretch, gaps, index)
                for index, gap in enumerate(gaps, 1)
            ]
            yield from _cut(stretch, starts)

    def _is_apart(self, last: PdfWord, word: PdfWord) -> bool:
        if last.kind != word.kind and {last.kind, word.kind} & {"leader", "bullet"}:
            return True
        gap = _gap_ems(last, word)
        if gap > BULLET_GAP_EMS or _differ_in_size(last, word):
            return True
        if _is_clipped_apart(last, word):
            return True
        if gap < -0.7:
            return not (_are_scripts(last, word) or _runs_into(last, word))
        differs = (last.style.family, last.style.paint) != (word.style.family, word.style.paint)
        if differs and last.text[-1] in ":：)）" and not _follows(last, word):
            return True  # it was filled into a printed form
        if gap < WORD_GAP_EMS:
            return False
        between = Rect(
            last.rect.right + 0.1,
            word.baseline - 0.5 * word.size_pt,
            word.rect.left - 0.1,
            word.baseline - 0.1 * word.size_pt,
        )
        is_alike = last.style == word.style and word.typed_spaces == 1 and gap < 0.35
        return not is_alike and self._rules.any_vertical(between)

    def _starts_cell(self, words: Sequence[PdfWord], index: int, gap: float, usual: float) -> bool:
        last = words[index - 1]
        word = words[index]
        if gap < WORD_GAP_EMS or (index == 1 and _is_bullet_of(last, word)):
            return False
        are_amounts = _AMOUNT.fullmatch(word.text) and _AMOUNT.fullmatch(last.text)
        if are_amounts and (gap > 1.3 * usual or (index == 1 and _DECIMALS.search(last.text))):
            return True
        lacks_its_space = self._has_typed_spaces and not word.typed_spaces
        if lacks_its_space and gap > CELL_GAP_EMS and not is_unspaced(word.text[0]):
            return True
        if gap <= ORDINARY_SPACE_EMS:
            # A number at the right of its cell stands as close to the next cell as a word would.
            is_amount = index == 1 and _AMOUNT.fullmatch(last.text) and last.size_pt == word.size_pt
            return bool(is_amount and lacks_its_space and not is_unspaced(word.text[0]))
        if gap > WIDEST_SPACE_EMS or (gap > CELL_GAP_EMS and not _follows(last, word)):
            return True
        if gap > 1.3 * usual and self._is_at_column_edge(last, word):
            return True
        if is_finished(last.text) and not last.text.endswith(":") and gap < 1.5:
            return False
        if is_unspaced(last.text[-1]) and is_unspaced(word.text[0]):
            return gap > 1.1
        return gap > max(CELL_GAP_EMS, 1.8 * usual)

    def _is_at_column_edge(self, last: PdfWord, word: PdfWord) -> bool:
        """Whether a gap lines up with a wide one nearby, as after a column's widest cell."""
        return any(
            0 < abs(baseline - word.baseline) < NEARBY_ROW_EMS * word.size_pt
            for edge in _edges(last, word)
            for baseline in self._baselines.get(edge, ())
        )


def _runs_into(last: PdfWord, word: PdfWord) -> bool:
    """Whether a word overlaps the next of its sentence, and not the next cell.

    A Chinese font may give a narrow mark a whole em, and a font that was swapped may be too wide.
    """
    if not _follows(last, word) or _differ_in_size(last, word):
        return False
    if is_punctuation(last.text[-1]) and _gap_ems(last, word) > -1:
        return True
    changes_weight = last.style.bold != word.style.bold and last.size_pt == word.size_pt
    return changes_weight and word.text[0].isalpha()


def _is_clipped_apart(last: PdfWord, word: PdfWord) -> bool:
    """Whether a word lies outside the clip of the last. Each cell may have its own."""
    run = word.runs[0]
    clip = last.runs[-1].show.state.clip
    if any(one.show.state.clip == run.show.state.clip for one in last.runs):
        return False
    start = Rect(run.x, run.y, run.x, run.y)
    return clip.gap(run.show.state.clip) > -1 or clip.gap(start) > WORD_GAP_EMS * run.size_pt


def _is_stretched_space(words: Sequence[PdfWord], gaps: Sequence[float], index: int) -> bool:
    """Whether the gap before a word is a space, in a line that is justified or spaced out.

    The row's usual gap does not tell, since another column may have most of its words.
    """
    last = words[index - 1]
    word = words[index]
    gap = gaps[index - 1]
    if gap > WIDEST_SPACE_EMS or word.typed_spaces > 1 or not _follows(last, word):
        return False
    if word.typed_spaces and 1 < index < len(gaps):
        letters = words[index - 2 : index + 2]
        spacing = min(gaps[index - 2], gaps[index])
        if all(len(one.text) == 1 and one.text.isalpha() for one in letters) and not (
            letters[1].typed_spaces or letters[3].typed_spaces
        ):
            return gap < 2 * spacing + ORDINARY_SPACE_EMS
    sides = (range(index - 2, max(index - 5, -1), -1), range(index - 1, min(index + 3, len(gaps))))
    alike = [
        words[at + 1]
        for side in sides
        for at in takewhile(lambda at: abs(gaps[at] - gap) < EVEN_GAPS_EMS, side)
    ]
    return len(alike) > 2 and sum(one.text[0].islower() and len(one.text) > 1 for one in alike) > 1


def _follows(last: PdfWord, word: PdfWord) -> bool:
    """Whether the file draws two words one after the other, in either order."""
    return any(abs(word.runs[0].number - run.number) < 3 for run in last.runs)


def _edges(last: PdfWord, word: PdfWord) -> tuple[int, int]:
    """Return keys for the two sides of a gap. The left side's is negative."""
    return -round(last.rect.right), round(word.rect.left)


def _cut(words: list[PdfWord], starts: Sequence[bool]) -> Iterator[list[PdfWord]]:
    """Split some words. `starts` says of each but the first whether it starts a new part."""
    places = [index for index, is_start in enumerate(starts, 1) if is_start]
    return (words[start:end] for start, end in pairwise([0, *places, len(words)]))


def _is_bullet_of(first: PdfWord, word: PdfWord) -> bool:
    gap = _gap_ems(first, word)
    if first.kind == "symbol":
        return gap > WORD_GAP_EMS and not first.style.maths
    if gap < WORD_GAP_EMS or _AMOUNT.fullmatch(word.text):
        return False
    if first.text == "o":  # Word's second level, in another font
        return first.style.family != word.style.family
    if _SECTION_NUMBER.fullmatch(first.text):
        return gap < 2 and not word.text[0].islower()
    is_initial = first.text[0].isupper() and gap <= ORDINARY_SPACE_EMS
    return bool(BULLET.fullmatch(first.text)) and not is_initial


def _with_spread_labels(cells: list[list[PdfWord]], rules: Rules) -> list[list[PdfWord]]:
    """Join the ideographs of a label that stand far apart, such as 合 and 计."""
    joined: list[list[PdfWord]] = []
    for cell in cells:
        if joined and _is_spread_label(joined[-1], cell, rules):
            joined[-1] += cell
        else:
            joined.append(cell)
    return joined


def _is_spread_label(start: list[PdfWord], rest: list[PdfWord], rules: Rules) -> bool:
    last = start[-1]
    word = rest[0]
    if not (len(last.text) == 1 and HAN_CHARACTER.match(last.text)):
        return False
    between = Rect(last.rect.right, word.baseline - 1, word.rect.left, word.baseline)
    return (
        all(len(one.text) == 1 and HAN_CHARACTER.match(one.text) for one in start)
        and bool(_REST_OF_LABEL.match("".join(one.text for one in rest)))
        and (last.style, last.size_pt) == (word.style, word.size_pt)
        and 0 < _gap_ems(last, word) < SPREAD_LABEL_EMS
        and not rules.any_vertical(between)
    )


def _set_spaces(words: Sequence[PdfWord]) -> None:
    """Decide which words follow a space. Letters that are spaced out make one word."""
    gaps = [_gap_ems(last, word) for last, word in pairwise(words)]
    is_spaced_out = len(words) > 3 and sum(len(word.text) == 1 for word in words) > 0.8 * len(words)
    is_spaced_out = is_spaced_out and all(word.text[0].isalpha() for word in words[:3])
    if len(words) == 3 and not any(word.typed_spaces for word in words[1:]):  # as TAX may be
        is_spaced_out = all(len(word.text) == 1 and word.text.isupper() for word in words)
    narrowest_space = median_low(gaps) + 0.12 if is_spaced_out else 0
    for (last, word), gap in zip(pairwise(words), gaps, strict=True):
        if is_unspaced(last.text[-1]) and is_unspaced(word.text[0]):
            word.after_space = gap > ORDINARY_SPACE_EMS and min(len(last.text), len(word.text)) > 1
        elif is_spaced_out:
            word.after_space = gap > max(narrowest_space, WORD_GAP_EMS)
        else:
            is_fixed = last.style.fixed_pitch and word.style.fixed_pitch
            widest_join = FIXED_SPACE_EMS if is_fixed else WORD_GAP_EMS
            is_typed = word.typed_spaces > 0 and (gap > 0.05 or last.style.bold != word.style.bold)
            word.after_space = gap > widest_join or is_typed


def _in_logical_order(words: list[PdfWord]) -> list[PdfWord]:
    """Put Arabic and Hebrew, which a page holds as they are seen, in the order of reading."""
    backwards = [bool(RIGHT_TO_LEFT.search(word.text)) for word in words]
    if not any(backwards):
        return words
    words = sorted(words, key=lambda word: word.rect.left)
    for word in words:
        if RIGHT_TO_LEFT.search(word.text):
            glyphs = [glyph for run in sorted(word.runs, key=lambda r: r.x) for glyph in run.glyphs]
            text = "".join(glyph.text for glyph in reversed(glyphs))
            word.text = regex.sub(r"[\p{Nd}\p{Latin}]+", lambda part: part[0][::-1], text)
    is_mainly_backwards = sum(backwards) >= len(words) / 2
    ordered: list[PdfWord] = []
    for is_latin, group in groupby(words, lambda word: bool(re.search("[A-Za-z]", word.text))):
        stretch = list(group)[:: 1 if is_latin else -1]
        ordered = stretch + ordered if is_mainly_backwards else ordered + stretch
    for last, word in pairwise(ordered):
        word.after_space = last.rect.x_overlap(word.rect) < -WORD_GAP_EMS * word.size_pt
    return ordered


def foreground(shapes: Sequence[PdfShape], texts: Sequence[Rect]) -> list[PdfShape]:
    """Return the shapes that text keeps clear of, or inside. What it runs across is decoration."""
    if not texts:
        return list(shapes)
    left, top, right, bottom = np.array(texts).T
    inset = (bottom - top) / 4

    def is_crossed(rect: Rect) -> bool:
        touches = (left + inset < rect.right) & (right - inset > rect.left)
        touches &= (top + inset < rect.bottom) & (bottom - inset > rect.top)
        within = (left + 2 * inset > rect.left) & (right - 2 * inset < rect.right)
        within &= (top + inset > rect.top) & (bottom - inset < rect.bottom)
        return bool((touches & ~within).any())

    return [shape for shape in shapes if shape.kind == "frame" or not is_crossed(shape.rect)]


def find_underlines(
    lines: Sequence[PdfLine], shapes: Sequence[PdfShape]
) -> dict[PdfLine, list[int]]:
    """Mark the words that are underlined or struck out, and return the numbers of those shapes."""
    strokes = sorted(
        (shape.rect.top, shape.number, shape.rect)
        for shape in shapes
        if shape.number is not None and shape.rect.height < min(THIN_PT, shape.rect.width)
    )
    found = defaultdict[PdfLine, list[int]](list)
    for line in lines:
        em = line.size_pt
        start = bisect_left(strokes, (line.baseline - 0.5 * em,))  # under a raised word
        end = bisect_right(strokes, (line.baseline + UNDERLINE_DROP_EMS * em,))
        for _, number, rect in strokes[start:end]:
            level = [
                word
                for word in line.words
                if word.rect.x_overlap(rect) > min(word.rect.width, rect.width) / 2
            ]
            above = [
                word for word in level if -0.2 < rect.top - word.baseline < UNDERLINE_DROP_EMS * em
            ]
            if not above:
                if _strike_out(level, rect):
                    found[line].append(number)
                continue
            before = min(word.rect.left for word in above) - rect.left
            after = rect.right - max(word.rect.right for word in above)
            # A table's rule is longer than the words. A link's line may break around their tails.
            is_link = all(word.style.link for word in above)
            if max(before, after) < 0.4 * em and (is_link or min(before, after) > -0.4 * em):
                found[line].append(number)
                for word in above:
                    word.style = word.style._replace(underlined=True)
    return found


def _strike_out(words: Sequence[PdfWord], stroke: Rect) -> bool:
    """Mark some words as struck out, if a stroke runs through them and no further."""
    if not words or any(word.style.maths for word in words):
        return False
    em = words[0].size_pt
    rect = bounding_rect(word.rect for word in words)
    overhang = max(abs(rect.left - stroke.left), abs(rect.right - stroke.right))
    if overhang > 0.4 * em or not 0.15 * em < words[0].baseline - stroke.top < STRIKE_RISE_EMS * em:
        return False
    for word in words:
        word.style = word.style._replace(struck=True)
    return True
