"""Joins a page's lines into paragraphs, and puts those in reading order.

A length in ems is a multiple of the font's size.
"""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice, pairwise, takewhile
from statistics import median
from unicodedata import normalize

from quickturn.documents.formats.inline import Inline, Wrapper
from quickturn.documents.formats.pdf.elements import (
    ASCENT_EMS,
    DESCENT_EMS,
    Atom,
    FontStyle,
    OriginalGlyphs,
    PdfParagraph,
    Rect,
    Setting,
    bounding_rect,
)
from quickturn.documents.formats.pdf.lines import (
    MAX_SCRIPT_CHARACTERS,
    SUPERSCRIPT_BELOW,
    PdfLine,
    Rules,
    join_words,
)
from quickturn.documents.formats.pdf.page import PdfWord, View
from quickturn.documents.images.reading_order import TextBox, reading_order
from quickturn.text.lines import is_finished, is_unspaced, line_joiner
from quickturn.text.sentences import has_letters

PROSE_WIDTH_EMS = 18  # in a narrower column, a line that reaches the edge may be an item of a list
COLUMN_WIDTH_EMS = 10
USUAL_STEP_EMS = 1.6  # from one baseline to the next, at most, unless the page is more open
WIDEST_STEP_EMS = 2.6
STACKED_STEP_EMS = 3.5
CELL_PADDING_EMS = 2.2  # on both sides, with a space
MAX_CELL_LINES = 5
MAX_ROW_CELLS = 10  # that are looked at
HANGING_INDENT_EMS = 12  # at most
MAX_CODE_WORDS = 3  # in fixed pitch inside a sentence; more are a quotation, or typed into a form

_AMOUNT = re.compile(r"(?:[A-Z]{3} ?)?[^\w]{0,3}\d[\d\W]*+(?:[^\W\d]{1,3}\.?)?")
_LABEL = re.compile(r"(?:\w+[ .]{0,2}){1,3}?[:：]")
_ITEM_NUMBER = re.compile(
    r"\d{1,3}(?:\.[^\W\d]|、)|（\d{1,3}）|[一二三四五六七八九十]+、|\[\d+] [A-Z]"
)
_ADDRESS = re.compile(r"@|://|^www\.")
_CODE_SIGN = re.compile(r"[{}\[\]<>=\\|]|\w_\w|[a-z]\((?!s\))|\(\)|\);|^\$ |(?<!\S)--?[a-z]")
# What a receipt or a typed form is drawn with: rules, the sides of cells, and boxes to tick
_TYPED_DRAWING = re.compile(r"([=<>|])\1{2,}|(?<!\S)\|(?!\S)|^\||\|$|\[[ xX_]*]")
_ACCENTS = dict(
    zip("´ˆ˜¨¯˘˚ˇ¸", "\u0301\u0302\u0303\u0308\u0304\u0306\u030a\u030c\u0327", strict=True)
)
# A typist's ´ before s, t or the like is an apostrophe.
_ACCENT_AND_LETTER = re.compile(f"(?!´[^aeıiouyAEIOU])([{''.join(_ACCENTS)}])([A-Za-zı])")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def find_paragraphs(
    lines: Sequence[PdfLine], rules: Rules, view: View, underlines: Mapping[PdfLine, list[int]]
) -> list[PdfParagraph]:
    """Return the paragraphs that some lines make, in reading order."""
    page = _Lines(lines, rules)
    paragraphs = []
    for stack in page.stacks():
        for group in [stack] if _is_code(stack) else page.split(stack):
            numbers = [number for line in group for number in underlines.get(line, ())]
            paragraphs.append(_paragraph(group, view, numbers))
    boxes = [
        TextBox(
            *paragraph.rect,
            paragraph.size_pt,
            paragraph.rect.height > 2.8 * paragraph.size_pt
            and paragraph.rect.width > COLUMN_WIDTH_EMS * paragraph.size_pt,
        )
        for paragraph in paragraphs
    ]
    return [paragraphs[index] for index in reading_order(boxes)]


class _Lines:
    """The lines of a page, from the top down."""

    def __init__(self, lines: Sequence[PdfLine], rules: Rules) -> None:
        self._lines = sorted(lines, key=lambda line: line.baseline)
        self._baselines = [line.baseline for line in self._lines]
        self._rules = rules
        self._text_right = max((line.rect.right for line in lines), default=0)
        self._text_width = self._text_right - min((line.rect.left for line in lines), default=0)

    def _between(self, line: PdfLine, low_ems: float, high_ems: float) -> list[PdfLine]:
        """Return the lines whose baselines are between two distances below that of a line."""
        start = bisect_left(self._baselines, line.baseline + low_ems * line.size_pt)
        end = bisect_right(self._baselines, line.baseline + high_ems * line.size_pt)
        return self._lines[start:end]

    def stacks(self) -> Iterator[list[PdfLine]]:
        """Group the lines that have one size, and each lie right under the last."""
        unders = ((line, self._line_under(line)) for line in self._lines)
        pairs = [(line, below) for line, below in unders if below]
        steps = [
            _step_ems(above, below)
            for above, below in pairs
            if above.rect.width > PROSE_WIDTH_EMS * above.size_pt and not is_finished(above.text)
        ]
        widest = max(median(steps) + 0.2, USUAL_STEP_EMS) if len(steps) > 1 else USUAL_STEP_EMS
        following = {
            above: below
            for above, below in pairs
            if _step_ems(above, below) <= widest + (0.3 if below.text[0].islower() else 0)
            or _are_stacked(above, below)
        }
        # Under several lines side by side, one that starts a row goes on from the last.
        preceding: dict[PdfLine, PdfLine] = {}
        for above, below in following.items():
            if below not in preceding or above.rect.left > preceding[below].rect.left:
                preceding[below] = above
        following = {above: below for below, above in preceding.items()}
        for line in self._lines:
            if line not in preceding:
                stack = [line]
                while stack[-1] in following:
                    stack.append(following[stack[-1]])
                yield stack

    def _line_under(self, line: PdfLine) -> PdfLine | None:
        em = line.size_pt
        left = line.rect.left
        right = line.rect.right
        is_lone = len(line.text) == 1
        under = [
            other
            for other in self._between(line, 0.7, STACKED_STEP_EMS if is_lone else WIDEST_STEP_EMS)
            if other.rect.left < right and left < other.rect.right
        ]
        if not under or (len(under) > 1 and under[1].baseline - under[0].baseline < em / 2):
            return None
        below = under[0]
        if abs(below.size_pt - em) > 0.07 * em:
            return None
        both = line.rect.intersection(below.rect)
        between = Rect(both.left, line.baseline, both.right, below.baseline - 0.6 * em)
        is_underlined = any(word.style.underlined for word in line.words)
        return below if is_underlined or not self._rules.any_horizontal(between) else None

    def split(self, stack: Sequence[PdfLine]) -> Iterator[Sequence[PdfLine]]:
        """Split a stack of lines wherever one does not run on from the last."""
        if len(stack) == 1:
            yield stack
            return
        bounds = bounding_rect(line.rect for line in stack)
        em = stack[0].size_pt
        full_lines = sum(line.rect.width > bounds.width - 3 * em for line in stack)
        is_prose = bounds.width > PROSE_WIDTH_EMS * em and full_lines > max(len(stack) / 3, 1)
        steps = sorted(_step_ems(above, below) for above, below in pairwise(stack))
        tightest = steps[len(steps) // 8]  # but for a stray line that sits low
        cell_width = self._cell_width(stack, bounds)
        if not cell_width and bounds.width > max(PROSE_WIDTH_EMS * em, self._text_width / 2):
            cell_width = self._text_right - bounds.left  # the page is its cell
        start = 0
        for index, (above, below) in enumerate(pairwise(stack), 1):
            # Paragraphs stand further apart than lines. So do lines with a tall formula.
            slack = 1.5 if is_prose and below.text[0].islower() else 1.22
            runs_on = _are_stacked(above, below) or (
                _step_ems(above, below) < max(slack * tightest, 1.25)
                and _continues(above, below, bounds, cell_width, is_prose=is_prose)
            )
            is_label = cell_width and _are_stacked(above, below)
            runs_on = runs_on and (bool(cell_width) or not self._are_rows(above, below))
            if not runs_on or (
                not is_label and self._starts_row(stack[start], above, below, is_prose=is_prose)
            ):
                yield stack[start:index]
                start = index
        yield stack[start:]

    def _cell_width(self, stack: Sequence[PdfLine], bounds: Rect) -> float | None:
        """Return the width of the ruled cell that a few lines have to themselves, if they do."""
        reach = 2 * stack[0].size_pt
        over = Rect(bounds.left, bounds.top - reach, bounds.right, bounds.top + 2)
        under = Rect(bounds.left, bounds.bottom - 2, bounds.right, bounds.bottom + reach)
        if len(stack) > MAX_CELL_LINES or not all(map(self._rules.any_horizontal, (over, under))):
            return None
        sides = self._rules.sides_of(
            bounds._replace(top=stack[0].baseline, bottom=bounds.bottom - 3)
        )
        return sides[1] - sides[0] if sides else None

    def _starts_row(self, first: PdfLine, above: PdfLine, line: PdfLine, *, is_prose: bool) -> bool:
        """Whether a line has an amount beside it, in a column that its paragraph has filled."""
        amounts = self._amounts_beside(line)
        if is_prose and (line.text[0].islower() or is_unspaced(line.text[0])):
            # Lines may be numbered, or a table may stand in the next column.
            amounts = [rect for rect in amounts if rect.left > line.rect.right]
            if not self._amounts_beside(first):
                return False
        if not amounts:
            return False
        earlier = self._amounts_beside(first) + self._amounts_beside(above)
        if not is_prose and not line.text[0].islower():  # it may be under a heading
            earlier += [other.rect for other in self._between(above, -0.25, 0.25)]
        return any(rect.x_overlap(other) > 0 for rect in amounts for other in earlier)

    def _are_rows(self, above: PdfLine, line: PdfLine) -> bool:
        """Whether two short lines are in two rows of a table, as the cells beside them show."""
        if max(above.rect.width, line.rect.width) > COLUMN_WIDTH_EMS * line.size_pt:
            return False
        row_above = [other for other in self._between(above, -0.25, 0.25) if other is not above]
        starts = [
            cell
            for cell in self._between(line, -0.25, 0.25)
            if cell is not line and (cell.text[0].isupper() or cell.text[0].isdigit())
        ]
        row = islice(starts, MAX_ROW_CELLS)
        under = sum(any(cell.rect.x_overlap(one.rect) > 0 for one in row_above) for cell in row)
        return under > 1

    def _amounts_beside(self, line: PdfLine) -> list[Rect]:
        return [
            other.rect
            for other in self._between(line, -0.25, 0.25)
            if other is not line and _AMOUNT.fullmatch(other.text)
        ]


def _step_ems(above: PdfLine, below: PdfLine) -> float:
    return (below.baseline - above.baseline) / below.size_pt


def _are_stacked(above: PdfLine, below: PdfLine) -> bool:
    """Whether two lines are lone ideographs of one label that runs down a narrow cell."""
    text = above.text + below.text
    return len(text) == 2 and all(map(is_unspaced, text)) and text[0] != text[1]


def _continues(
    above: PdfLine, below: PdfLine, column: Rect, cell_width: float | None, *, is_prose: bool
) -> bool:
    """Whether the words of two lines read as one paragraph that was wrapped."""
    if below.bullet or _AMOUNT.fullmatch(above.text) or _is_formula(above) or _is_formula(below):
        return False
    if _is_equation(above) and _is_equation(below):
        return False
    if _ITEM_NUMBER.match(below.text) or (is_finished(above.text) and _starts_note(below)):
        return False
    em = below.size_pt
    last = above.words[-1]
    first = below.words[0]
    is_ideographic = is_unspaced(first.text[0]) or is_unspaced(last.text[-1])
    needed = em if is_unspaced(first.text[0]) else _first_word_width(below)
    spare = min(column.right - above.rect.right, column.width - above.rect.width)
    is_full = spare < needed + 1.5 * em
    is_open = not is_finished(above.text)
    is_wide = above.rect.width > PROSE_WIDTH_EMS * em
    if not is_prose and {word.style for word in above.words}.isdisjoint(
        word.style for word in below.words
    ):
        return False
    if first.text[0].islower() and not _ADDRESS.search(first.text) and not is_ideographic:
        if _ADDRESS.search(above.text) and len(above.words) == 1:
            return False
        is_long = above.rect.width > 0.6 * column.width or len(above.words) > 3
        return is_full or (is_open and is_long)
    if first.style.bold != last.style.bold and all(word.style.bold for word in above.words):
        return False  # it is a heading
    if _LABEL.match(below.text) and not (is_prose and is_open and not _LABEL.match(above.text)):
        return False
    if _AMOUNT.fullmatch(below.text) and not is_prose:
        return False
    if cell_width and is_open and above.rect.width + needed + CELL_PADDING_EMS * em > cell_width:
        return True
    if not is_full or (below.rect.left > above.rect.left + em / 2 and not is_open):
        return False
    if is_ideographic:
        return spare < 2 * em and above.rect.width > COLUMN_WIDTH_EMS * em
    is_small_word = last.text == "&" or (last.text.islower() and len(last.text) < 5)
    if is_open and len(above.words) > 1 and is_small_word:
        return True
    is_centred = abs(above.rect.left + above.rect.right - below.rect.left - below.rect.right) < em
    is_flush = is_centred or abs(above.rect.right - below.rect.right) < em
    if not is_flush and below.rect.left > above.rect.left + HANGING_INDENT_EMS * em:
        return False
    leads_on = is_open and (last.text[-1] in ",-" or last.text.islower() or is_centred)
    return is_wide and (is_prose or leads_on or len(above.words) > 9)


def _first_word_width(line: PdfLine) -> float:
    """Return how wide a line is up to its first space. Letters that are spaced out lie apart."""
    first, *rest = line.words
    letters = [first, *takewhile(lambda word: len(word.text) == 1 and not word.after_space, rest)]
    return letters[-1].rect.right - first.rect.left


def _starts_note(line: PdfLine) -> bool:
    """Whether a line starts with a footnote's raised number."""
    first = line.words[0]
    return first.text.isdigit() and line.baseline - first.baseline > 0.1 * line.size_pt


def _is_formula(line: PdfLine) -> bool:
    return any(word.style.maths for word in line.words) and not line.is_prose


def _is_equation(line: PdfLine) -> bool:
    """Whether a line is an equation with a few words in it."""
    return "=" in line.text and 2 * sum(word.style.maths for word in line.words) > len(line.words)


def _is_code(lines: Sequence[PdfLine]) -> bool:
    """Whether lines are a program's. A letter or a receipt may be set in fixed pitch too."""
    if not all(word.style.fixed_pitch for line in lines for word in line.words):
        return False
    texts = [_TYPED_DRAWING.sub(" ", line.text) for line in lines]
    signs = [sign for text in texts for sign in _CODE_SIGN.findall(text)]
    if len(signs) == 1 and signs[0][-1] in "=<>(":  # as in "Total = 5" and "Age(years)"
        return False
    return len(signs) >= max(sum(len(text.split()) for text in texts) / 4, 1)


def _paragraph(lines: Sequence[PdfLine], view: View, underlines: list[int]) -> PdfParagraph:
    size_pt = lines[0].size_pt
    words = [word for line in lines for word in line.words]
    characters = Counter[FontStyle]()
    for word in words:
        characters[word.style] += 0 if word.style.maths else len(word.text)
    style = characters.most_common(1)[0][0]._replace(link="", underlined=False, struck=False)
    rect = bounding_rect(line.rect for line in lines)
    if _is_code(lines):
        indents = (round((line.rect.left - rect.left) / (0.6 * size_pt)) for line in lines)
        rows = (" " * indent + line.text for indent, line in zip(indents, lines, strict=True))
        inlines = [Inline("atom", "\n".join(rows))]
    elif _is_formula(lines[0]):
        inlines = [Inline("atom", lines[0].text)]
    else:
        for above, below in pairwise(lines):
            _join_across_line_break(above.words[-1], below.words[0])
        inlines = list(_inlines(lines, style, view))
    boxes = [
        line.rect._replace(
            top=line.baseline - ASCENT_EMS * size_pt, bottom=line.baseline + DESCENT_EMS * size_pt
        )
        for line in lines
    ]
    numbers = array("I", [run.number for word in words for run in word.runs])
    bullet = lines[0].bullet
    return PdfParagraph(
        inlines,
        rect,
        size_pt,
        style,
        bullet=_bullet_text(bullet) if bullet else "",
        setting=Setting(boxes, numbers, underlines),
    )


def _bullet_text(bullet: PdfWord) -> str:
    """Return a bullet as other fonts can show it. A font of signs has codes of its own."""
    return bullet.text if bullet.kind == "text" or "\u2000" < bullet.text < "\u3000" else "•"


def _join_across_line_break(last: PdfWord, first: PdfWord) -> None:
    """Put a space between two lines' words, or mend the word that was hyphenated."""
    is_hyphenated = len(last.text) > 1 and last.text.endswith(("-", "‐"))
    first.after_space = not is_hyphenated and bool(line_joiner(last.text, first.text))
    if is_hyphenated and last.text[-2].isalpha() and first.text[0].islower():
        last.text = last.text[:-1]


def _inlines(lines: Sequence[PdfLine], usual: FontStyle, view: View) -> Iterator[Inline]:
    """Convert words to inlines. Code and maths are atoms, and raised numbers are markers."""
    wrappers: tuple[Wrapper, ...] = ()
    for line in lines:
        roles = list(_roles(line, usual))
        for index, word in enumerate(line.words[1:-1], 1):  # a formula's brackets and digits
            is_between = roles[index - 1] == "maths" and line.words[index + 1].style.maths
            is_accent = word.text in _ACCENTS and line.words[index + 1].style.maths
            if is_accent or (
                is_between and not has_letters(word.text) and word.text[-1] not in ".,;"
            ):
                roles[index] = "maths"
        for role, group in groupby(zip(line.words, roles, strict=True), lambda pair: pair[1]):
            words = [word for word, _ in group]
            first = words[0]
            before = wrappers
            style = role if isinstance(role, FontStyle) else first.style
            if style == usual or (isinstance(role, str) and not style.link and role != "code"):
                wrappers = ()
            elif not (before and before[0].value == style):
                wrappers = (Wrapper(style, is_link=bool(style.link)),)
            if first.after_space and first is not lines[0].words[0]:
                yield Inline("text", " ", before if before is wrappers else ())
            text = join_words(words).replace("\u200b", "")
            if isinstance(role, FontStyle):
                yield Inline("text", _with_accents(text), wrappers)
            elif role == "marker" and first.baseline > line.baseline and text.isdigit():
                yield Inline("text", text.translate(_SUBSCRIPTS), wrappers)  # a part of its word
            elif role == "marker":
                raised = text.translate(_SUPERSCRIPTS)
                yield Inline("marker", raised, wrappers, _atom(words, line, view))
            else:
                yield Inline("atom", text, wrappers, _atom(words, line, view))


def _with_accents(text: str) -> str:
    """Put accents on their letters, where TeX drew each before its letter."""
    return _ACCENT_AND_LETTER.sub(
        lambda pair: normalize("NFC", pair[2].replace("ı", "i") + _ACCENTS[pair[1]]), text
    )


def _roles(line: PdfLine, usual: FontStyle) -> Iterator[FontStyle | str]:
    """Yield the style of each word that is text, and else "code", "maths" or "marker"."""
    fixed = sum(word.style.fixed_pitch for word in line.words)
    may_have_code = fixed <= MAX_CODE_WORDS and fixed < len(line.words) and not usual.fixed_pitch
    role: FontStyle | str = usual
    last = None
    for word in line.words:
        is_shifted = abs(word.baseline - line.baseline) > 0.1 * line.size_pt
        is_small = is_shifted and word.size_pt < SUPERSCRIPT_BELOW * line.size_pt
        is_ordinal = word.text.isalpha() and last and last.text[-1].isdigit()
        if word.style.maths or word.kind == "symbol" or (is_small and role == "maths"):
            role = "maths"
        elif is_small and len(word.text) <= MAX_SCRIPT_CHARACTERS and not is_ordinal:
            role = "marker"
        elif may_have_code and word.style.fixed_pitch and word.text.isascii():
            is_value = role == word.style or (last and last.text.endswith(":"))
            role = word.style if is_value else "code"
        else:
            role = word.style
        last = word
        yield role


def _atom(words: Sequence[PdfWord], line: PdfLine, view: View) -> Atom:
    bounds = bounding_rect(word.rect for word in words)
    glyphs = []
    for run in (run for word in words for run in word.runs):
        x, y = view.from_page.point(run.x, run.y)
        font = run.show.state.font
        codes = b"".join(glyph.code for glyph in run.glyphs)
        size = run.size_pt / font.scale
        rise = line.baseline - y
        paint = run.show.state.paint
        glyphs.append(OriginalGlyphs(font.name, codes, size, x - bounds.left, rise, paint))
    return Atom(tuple(glyphs), bounds.width)


def continues_elsewhere(first: PdfParagraph, rest: PdfParagraph) -> bool:
    """Whether a paragraph broke off at the foot of a column or a page, and `rest` goes on."""
    start = rest.text[:1]
    if rest.bullet or not (start.islower() or is_unspaced(start)) or first.style != rest.style:
        return False
    is_prose = len(first.text) > (30 if is_unspaced(start) else 60)
    goes_back_up = first.rect.bottom - rest.size_pt > rest.rect.top
    return is_prose and goes_back_up and not is_finished(first.text)


def joined_halves(first: Sequence[Inline], rest: Sequence[Inline]) -> list[Inline]:
    """Join the two parts of a paragraph, and mend a word that was hyphenated between them."""
    *start, last = first
    if last.text.endswith("-") and last.text[-2:-1].islower():
        return [*start, last.with_text(last.text[:-1]), *rest]
    return [*first, Inline("text", line_joiner(last.text, rest[0].text)), *rest]
