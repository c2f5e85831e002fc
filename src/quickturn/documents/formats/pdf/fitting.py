"""Fits translations where their originals stood: into free space first, and then by shrinking.

A length in ems is a multiple of the original's font size.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quickturn.documents.formats.pdf.content import THIN_PT
from quickturn.documents.formats.pdf.elements import ASCENT_EMS, DESCENT_EMS, PdfParagraph, Rect
from quickturn.documents.formats.pdf.layout import PROSE_WIDTH_EMS
from quickturn.documents.formats.pdf.setting import SetLine, SetText, Text
from quickturn.text.sentences import has_letters

# An alignment is the share of a line's spare width that lies on its left.
LEFT = 0.0
CENTRE = 0.5
RIGHT = 1.0

SQUEEZE = 0.93  # letters are narrowed this far before they shrink
SHRINK_STEP = 0.96
WRAP_LABELS_BELOW = 0.82  # of full size; above it, a label keeps to one line
BREAK_WORDS_BELOW = 0.45
SHARED_DOWN_TO = 0.7  # prose that must be smaller does not take the rest of its style with it
PROSE_SHARE = 0.8  # of the lines in one style, at whose size all of them are set
SMALLEST_SCALE = 0.02
# How much free space stays free
TEXT_GUTTER_EMS = 0.4
BLOCK_GUTTER_EMS = 3  # at most, beside a paragraph of several lines
WALL_GUTTER_EMS = 0.2
NEIGHBOURS_EMS = 9  # how far up and down other lines tell of a line's alignment
NEARBY_ROWS_EMS = 3.5
FLUSH_PT = 0.8
SURE_VOTES = 0.2  # what one line counts for that is flush, five ems away

_WALL = -1  # the owner of what is not text
_MARK = -2  # and of text that is in no paragraph

Boxes = NDArray[np.float64]  # a row for each: left, top, right, bottom and owner


class Alignment(NamedTuple):
    """How a paragraph's lines are placed."""

    share: float
    is_sure: bool = True  # else it may slide to where there is room
    is_justified: bool = False


class Slot(NamedTuple):
    """A stretch from left to right that a paragraph may fill, and how far up and down."""

    left: float
    right: float
    top: float
    bottom: float


class Room(NamedTuple):
    """Where a translation may go."""

    slots: list[Slot]  # in order of preference
    intruders: list[Rect]  # that the original was set around


def fit_translations(
    page: Rect,
    paragraphs: Sequence[PdfParagraph],
    texts: Mapping[PdfParagraph, Text],
    marks: Sequence[Rect],
    shapes: Sequence[Rect],
) -> dict[PdfParagraph, SetText]:
    """Set the `texts` of some of a view's paragraphs. `marks` are the other text on the page."""
    space = _Space(page, paragraphs, marks, shapes)
    alignments = {paragraph: space.alignment(paragraph) for paragraph in texts}
    rooms = {paragraph: space.room(paragraph, alignments[paragraph]) for paragraph in texts}
    alone = {
        paragraph: _fit(paragraph, text, rooms[paragraph], alignments[paragraph], 0)
        for paragraph, text in texts.items()
    }
    shared = _shared_steps({paragraph: step for paragraph, (step, _) in alone.items()})
    fitted = {}
    for paragraph, text in texts.items():
        step, result = alone[paragraph]
        if shared[paragraph] > step:
            step, result = _fit(
                paragraph, text, rooms[paragraph], alignments[paragraph], shared[paragraph]
            )
        if space.is_taken(paragraph, result):  # by a neighbour that grew
            room = space.room(paragraph, alignments[paragraph])
            _, result = _fit(paragraph, text, room, alignments[paragraph], step)
        space.take(paragraph, result)
        fitted[paragraph] = result
    return fitted


def _lines_of(paragraph: PdfParagraph) -> list[Rect]:
    assert paragraph.setting, "a scan is fitted as an image is"
    return paragraph.setting.lines


def _is_prose(paragraph: PdfParagraph) -> bool:
    return paragraph.rect.width > PROSE_WIDTH_EMS * paragraph.size_pt


def _size_at(step: int) -> tuple[float, float]:
    """Return the scale and the squeeze of letters, so many steps from their full size."""
    return (SHRINK_STEP ** (step - 1), SQUEEZE) if step else (1, 1)


def _shared_steps(steps: Mapping[PdfParagraph, int]) -> dict[PdfParagraph, int]:
    """Give text of one style one size: one at which most of it fits. The rest is smaller."""
    groups = defaultdict[object, list[PdfParagraph]](list)
    for paragraph in steps:
        if has_letters(paragraph.text):
            groups[paragraph.style, paragraph.size_pt, _is_prose(paragraph)].append(paragraph)
    shared = dict.fromkeys(steps, 0)
    for group in groups.values():
        own = [steps[one] for one in group if _size_at(steps[one])[0] >= SHARED_DOWN_TO] or [0]
        if _is_prose(group[0]):
            own = [steps[one] for one in group if steps[one] in own for _ in _lines_of(one)] or own
        rank = PROSE_SHARE if _is_prose(group[0]) else 0.5
        shared.update(dict.fromkeys(group, sorted(own)[int(rank * len(own))]))
    return shared


class _Space:
    """What stands on a page, and so where there is room."""

    def __init__(
        self,
        page: Rect,
        paragraphs: Sequence[PdfParagraph],
        marks: Sequence[Rect],
        shapes: Sequence[Rect],
    ) -> None:
        self._page = page
        self._numbers = {paragraph: number for number, paragraph in enumerate(paragraphs)}
        rows = [(*line, number) for one, number in self._numbers.items() for line in _lines_of(one)]
        lefts, tops, rights, bottoms, _ = zip(*rows, strict=True)
        # Text stays within the margins that the page has, on the other side too.
        side = max(min(min(lefts), page.right - max(rights)), 0)
        end = max(min(min(tops), page.bottom - max(bottoms), 0.06 * page.height), 0)
        self._margins = Rect(side, end, page.right - side, page.bottom - end)
        rows += [(*mark, _MARK) for mark in marks]
        rows += [(*wall, _WALL) for shape in shapes for wall in _walls_of(shape)]
        self._boxes: Boxes = np.array(rows)
        self._grown: list[Rect] = []  # the lines that have left their originals' boxes

    def _near(self, paragraph: PdfParagraph, ems: float) -> Boxes:
        """Return the boxes of all else that lies within some distance up or down."""
        rect = paragraph.rect
        reach = ems * paragraph.size_pt
        _, top, _, bottom, owner = self._boxes.T
        is_near = (bottom > rect.top - reach) & (top < rect.bottom + reach)
        return np.compress(is_near & (owner != self._numbers[paragraph]), self._boxes, axis=0)

    def is_taken(self, paragraph: PdfParagraph, result: SetText) -> bool:
        """Whether a translation reaches into space that another has taken."""
        rect = result.rect
        if paragraph.rect.contains(rect, 0.1) and len(result.lines) == 1:
            return False
        gutter = TEXT_GUTTER_EMS * paragraph.size_pt
        return any(
            line.y_overlap(rect) > 0 and line.x_overlap(rect) > -gutter for line in self._grown
        )

    def take(self, paragraph: PdfParagraph, result: SetText) -> None:
        """Keep other translations out of the space that one has taken."""
        own = _lines_of(paragraph)
        grown = [new for new in result.line_rects if not any(old.contains(new, 0.1) for old in own)]
        if grown:
            self._grown += grown
            rows = [(*line, self._numbers[paragraph]) for line in grown]
            self._boxes = np.concatenate([self._boxes, rows])

    def alignment(self, paragraph: PdfParagraph) -> Alignment:
        """Judge a paragraph by its own lines, or else by its neighbours and its cell."""
        if own := _alignment_of_lines(_lines_of(paragraph), paragraph.size_pt):
            return own
        rect = paragraph.rect
        em = paragraph.size_pt
        left, top, right, bottom, owner = self._near(paragraph, NEIGHBOURS_EMS).T
        to_left = abs(left - rect.left)
        to_right = abs(right - rect.right)
        off_centre = abs(left + right - rect.left - rect.right) / 2
        # The nearer a line is, the more it counts. One of the same width says nothing.
        weights = (owner != _WALL) / np.maximum(abs(top - rect.top) / em, 1)
        weights *= np.maximum(to_left, to_right) > 2 * FLUSH_PT
        votes = {
            LEFT: weights[to_left < FLUSH_PT].sum(),
            CENTRE: weights[off_centre < FLUSH_PT].sum(),
            RIGHT: weights[to_right < 2 * FLUSH_PT].sum(),
        }
        if votes[RIGHT] < 2 * SURE_VOTES and (weights[to_right < 2 * FLUSH_PT] > 0).sum() < 2:
            votes[RIGHT] *= not has_letters(paragraph.text)  # one far line may end there by chance
        middle = (rect.top + rect.bottom) / 2
        is_wall = (owner == _WALL) & (top < middle) & (bottom > middle)
        before = rect.left - right[is_wall & (right < rect.left + 1)].max(initial=0)
        after = left[is_wall & (left > rect.right - 1)].min(initial=self._page.right) - rect.right
        is_inset = rect.left > self._margins.left + 2 * em and not votes[LEFT] > SURE_VOTES
        if abs(before - after) < 1.5 + 0.04 * before and (is_inset or not _is_prose(paragraph)):
            votes[CENTRE] += 2 * SURE_VOTES
        if paragraph.bullet:
            return Alignment(LEFT)
        best = max(votes, key=votes.__getitem__)
        if votes[best]:
            return Alignment(best, is_sure=bool(votes[best] > SURE_VOTES))
        after = min(after, self._margins.right - rect.right)
        is_at_right = (after < em and before > 3 * em) or not has_letters(paragraph.text)
        return Alignment(RIGHT if is_at_right and not _is_prose(paragraph) else LEFT, is_sure=False)

    def room(self, paragraph: PdfParagraph, alignment: Alignment) -> Room:
        """Return the space that a paragraph's translation may fill."""
        rect = paragraph.rect
        em = paragraph.size_pt
        lines = _lines_of(paragraph)
        boxes = self._near(paragraph, NEIGHBOURS_EMS)
        left, top, right, bottom, owner = boxes.T
        is_text = owner != _WALL
        gap = np.maximum(left - rect.right, rect.left - right)
        gutter = np.where(is_text, np.clip(gap / 3, TEXT_GUTTER_EMS * em, em), WALL_GUTTER_EMS * em)
        if len(lines) > 1:  # it can grow longer, and two that are side by side must read as two
            gutter = np.where(is_text, np.clip(0.6 * gap, gutter, BLOCK_GUTTER_EMS * em), gutter)
        is_level = (bottom > rect.top + 0.1 * em) & (top < rect.bottom - 0.1 * em)
        is_before = right < rect.left + 0.2 * em
        is_after = left > rect.right - 0.2 * em
        is_wall = is_level & ~is_text
        in_cell = (left > right[is_wall & is_before].max(initial=-np.inf)) & (
            right < left[is_wall & is_after].min(initial=np.inf)
        )
        is_in_row = bool((is_level & is_text & (is_before | is_after) & in_cell).any())
        # A cell keeps out of the next column where that is empty too, and a line out of the prose.
        is_column = is_text & (abs(top - rect.top) < NEARBY_ROWS_EMS * em)
        if not is_in_row:
            is_column &= right - left > PROSE_WIDTH_EMS * em
        is_column &= (right < rect.left - em) | (left > rect.right + em)
        stops = is_level | is_column
        start = min((right + gutter)[stops & is_before].max(initial=self._margins.left), rect.left)
        end = max((left - gutter)[stops & is_after].min(initial=self._margins.right), rect.right)
        if len(lines) > 2 and _is_prose(paragraph):  # it keeps its column
            slack = 0 if alignment.is_justified else 0.03 * rect.width
            start = max(start, rect.left - slack)
            end = min(end, rect.right + slack)
        if alignment.is_sure and alignment.share == LEFT:
            start = rect.left
        elif alignment.is_sure and alignment.share == RIGHT:
            end = rect.right

        is_above = bottom < rect.top + 0.3 * em
        is_below = top > rect.bottom - 0.3 * em
        # Text that the original touches is in the way too.
        is_above |= is_text & (top < rect.top - 0.3 * em) & (bottom < lines[0].bottom - 0.2 * em)
        is_below |= is_text & (bottom > rect.bottom + 0.3 * em) & (top > lines[-1].top)
        reach = em * (1.3 if is_in_row and not _is_prose(paragraph) else 3.5)
        # Between paragraphs, half of the gap stays.
        kept_below = np.where(
            is_text, np.clip((top - rect.bottom) / 2, 0.1 * em, 0.6 * em), 0.1 * em
        )

        def slot(start: float, end: float) -> Slot:
            in_way = (left < end - 0.1) & (right > start + 0.1)
            high = (bottom + 0.1 * em)[in_way & is_above].max(initial=self._margins.top)
            low = (top - kept_below)[in_way & is_below].min(initial=self._margins.bottom)
            high = max(high, rect.top - (0.6 * em if len(lines) < 3 else 0))
            low = min(low, rect.bottom + reach)
            return Slot(*map(float, (start, end, min(high, rect.top), max(low, rect.bottom))))

        if len(lines) == 1:
            # Where the original ran into the next cell, the translation need not.
            is_hit = is_level & is_text & ~is_after & (left > rect.left + rect.width / 2)
            is_hit &= abs(top - rect.top) < 0.3 * em
            limit = left[is_hit].min(initial=np.inf) - WALL_GUTTER_EMS * em
            return Room([slot(start, min(end, limit)), slot(rect.left, min(rect.right, limit))], [])
        slots = [slot(rect.left, rect.right), slot(start, end)]
        if not _is_prose(paragraph):  # it grows wider before it grows longer
            slots = [Slot(rect.left, rect.right, rect.top, rect.bottom), *reversed(slots)]
        # A wall counts if it is tall, as a picture's is, and not a speck beside a short line.
        is_inside = is_level & ~is_before & ~is_after & (is_text | (bottom - top > 1.5 * em))
        inside = (Rect(*box[:4]) for box in boxes[is_inside].tolist())
        intruders = [box for box in inside if all(box.gap(line) > -0.2 * em for line in lines)]
        return Room(slots, intruders)


def _walls_of(shape: Rect) -> Iterator[Rect]:
    """Yield what text must not cross: a rule itself, and the four sides of anything larger."""
    left, top, right, bottom = shape
    if min(shape.width, shape.height) < THIN_PT:
        yield shape
        return
    yield Rect(left, top, left, bottom)
    yield Rect(right, top, right, bottom)
    yield Rect(left, top, right, top)
    yield Rect(left, bottom, right, bottom)


def _alignment_of_lines(lines: Sequence[Rect], em: float) -> Alignment | None:
    if len(lines) == 1:
        return None

    def raggedness(share: float, some: Sequence[Rect]) -> float:
        edges = [line.left + share * line.width for line in some]
        return max(edges) - min(edges)

    edge = max(line.right for line in lines)
    flush = sum(line.right > edge - 0.3 * em for line in lines[:-1])
    is_justified = flush > max(0.7 * (len(lines) - 1), 1)
    if raggedness(LEFT, lines) < FLUSH_PT:
        is_a_block = raggedness(RIGHT, lines) < FLUSH_PT and len(lines) == 2
        return None if is_a_block else Alignment(LEFT, is_justified=is_justified)
    margin = min(line.left for line in lines)
    if sum(line.left < margin + FLUSH_PT for line in lines) > max(len(lines) / 2, 1):
        return Alignment(LEFT, is_justified=is_justified)
    if raggedness(CENTRE, lines) < 0.3 * em:
        return Alignment(CENTRE)
    is_indent = raggedness(LEFT, lines) < 3 * em and lines[0].width > PROSE_WIDTH_EMS * em
    if raggedness(RIGHT, lines) < 0.3 * em and not is_indent:
        return Alignment(RIGHT)
    return Alignment(LEFT, is_justified=is_justified)


def _fit(
    paragraph: PdfParagraph, text: Text, room: Room, alignment: Alignment, first_step: int
) -> tuple[int, SetText]:
    """Return the first step of shrinking at which a text fits, and the text at that size."""
    widest = max(slot.right - slot.left for slot in room.slots)
    is_broken = False
    for step in count(first_step):
        scale, squeeze = _size_at(step)
        if scale < BREAK_WORDS_BELOW and not is_broken:
            text.break_long_words(widest / (scale * squeeze))
            is_broken = True
        for slot in room.slots:
            if lines := _set_in(paragraph, text, slot, room.intruders, alignment, step):
                return step, SetText(text, lines, scale, squeeze)
        if scale < SMALLEST_SCALE:
            break
    return step, fit_on_line(paragraph, text)  # the original had next to no size


def fit_on_line(paragraph: PdfParagraph, text: Text) -> SetText:
    """Set a text within its original's first line, however small that makes it."""
    first = _lines_of(paragraph)[0]
    natural = max(sum(word.advance for word in text.words), 0.1)
    scale = min(max(first.width, 0.1) / natural, 1)
    baseline = first.bottom - DESCENT_EMS * paragraph.size_pt
    return SetText(text, [SetLine(text.words, first.left, baseline, scale * natural)], scale)


def _set_in(
    paragraph: PdfParagraph,
    text: Text,
    slot: Slot,
    intruders: Sequence[Rect],
    alignment: Alignment,
    step: int,
) -> list[SetLine] | None:
    """Set a text in a slot at one size, if it fits."""
    scale, squeeze = _size_at(step)
    narrowing = scale * squeeze
    originals = _lines_of(paragraph)
    em = paragraph.size_pt
    size = em * scale
    baseline = originals[0].bottom - DESCENT_EMS * em
    leading = 1.15
    if len(originals) > 1:
        leading = (originals[-1].top - originals[0].top) / (len(originals) - 1) / em
    tightest = min(
        leading, 1.04 if scale < 0.8 else 1.15 if scale < 0.95 else max(0.9 * leading, 1.15)
    )
    indent = 0.0  # of the first line; that of the others, if it is negative
    if len(originals) > 1 and alignment.share == LEFT:
        indent = originals[0].left - originals[1].left

    def span(index: int, y: float) -> tuple[float, float]:
        left = slot.left + max(indent if index == 0 else -indent, 0)
        right = slot.right
        for box in intruders:
            if box.top < y + DESCENT_EMS * size and box.bottom > y - ASCENT_EMS * size:
                if box.left > min(originals, key=lambda line: abs(line.top - box.top)).left:
                    right = min(right, box.left - TEXT_GUTTER_EMS * em)
                else:
                    left = max(left, box.right + TEXT_GUTTER_EMS * em)
        return left, right

    def width_of(index: int) -> float:
        left, right = span(index, baseline + index * leading * size)
        return (right - left + 0.05) / narrowing

    wrapped = text.wrap(width_of)
    if not wrapped:
        return None
    steps = len(wrapped) - 1
    step_pt = leading * size
    if steps:
        if len(originals) == 1 and scale > WRAP_LABELS_BELOW and not _is_prose(paragraph):
            return None
        last = slot.bottom - DESCENT_EMS * size
        highest = baseline if intruders else slot.top + ASCENT_EMS * size
        # Around an intruder, the lines must stay where they were measured.
        if steps * (leading if intruders else tightest) * size > last - highest + 0.01:
            return None
        if not intruders:
            own_height = originals[-1].top - originals[0].top
            step_pt = max(min(1.15 * step_pt, leading * em, own_height / steps), tightest * size)
            baseline = max(min(baseline, last - steps * step_pt), highest)
    share = RIGHT if text.is_backwards and alignment.share == LEFT else alignment.share
    rect = paragraph.rect
    block = max(inked for _, inked in wrapped) * narrowing
    # Labels keep to the edge that they share with their column, whichever way they read.
    block_left = rect.left + (rect.width - block) * (share if steps else alignment.share)
    block_left = max(min(block_left, slot.right - block), slot.left)
    lines = []
    for index, (words, inked) in enumerate(wrapped):
        y = baseline + index * step_pt
        left, right = span(index, y)
        width = inked * narrowing
        if alignment.is_justified and index < steps and width > 0.75 * (right - left):
            width = right - left
        x = max(min(block_left + (block - width) * share, right - width), left)
        lines.append(SetLine(words, x, y, width))
    return lines
