"""The order in which a page is read: row by row, but columns of prose one after another."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

HEADING_FROM = 1.15  # times the size of the prose above it
BALANCED_WITHIN = 5  # in font sizes: columns that end this close together were balanced

_ALONG = 0
_DOWN = 1


class TextBox(NamedTuple):
    """A paragraph's place, once its text is upright."""

    left: float
    top: float
    right: float
    bottom: float
    font_size: float
    is_prose: bool


@dataclass
class _Strip:
    """A row or a column: a stretch of one axis, and the indexes of the boxes that lie in it."""

    start: float
    end: float
    members: list[int] = field(default_factory=list)


@dataclass
class _Section:
    """Rows that share their gutters, and the columns between those."""

    rows: list[_Strip]
    columns: list[_Strip]


def reading_order(boxes: Sequence[TextBox]) -> list[int]:
    """Return the indexes of the boxes, in the order in which they are read."""
    return _Page(boxes).sort(range(len(boxes)))


class _Page:
    def __init__(self, boxes: Sequence[TextBox]) -> None:
        self._boxes = boxes

    def sort(self, members: Sequence[int]) -> list[int]:
        ordered = []
        for section in self._sections(members):
            if len(self._prose_in(section.columns)) > 1:
                for column in section.columns:
                    ordered += self.sort(column.members)
                continue
            for row in section.rows:
                for cell in self._strips(row.members, _ALONG):
                    ordered += sorted(cell.members, key=lambda index: self._boxes[index].top)
        return ordered

    def _prose_in(self, columns: Sequence[_Strip]) -> list[list[TextBox]]:
        """Return the boxes of each column that has prose."""
        boxes = ([self._boxes[index] for index in column.members] for column in columns)
        return [column for column in boxes if any(box.is_prose for box in column)]

    def _sections(self, members: Sequence[int]) -> list[_Section]:
        sections: list[_Section] = []
        for row in self._strips(members, _DOWN):
            cells = self._strips(row.members, _ALONG)
            if sections and not self._is_heading_below(row, sections[-1].columns):
                columns = _merge_strips(sections[-1].columns + cells)
                if len(columns) > 1:
                    sections[-1].rows.append(row)
                    sections[-1].columns = columns
                    continue
            sections.append(_Section([row], cells))
        return sections

    def _is_heading_below(self, row: _Strip, columns: Sequence[_Strip]) -> bool:
        """Whether a row is a heading under balanced columns, and not part of the first column."""
        if len(row.members) > 1 or len(prose := self._prose_in(columns)) < 2:
            return False
        size = max(prose[0], key=lambda box: box.bottom - box.top).font_size
        ends = [max(box.bottom for box in column) for column in prose]
        is_balanced = max(ends) - min(ends) < BALANCED_WITHIN * size
        return is_balanced and self._boxes[row.members[0]].font_size > HEADING_FROM * size

    def _strips(self, members: Sequence[int], axis: int) -> list[_Strip]:
        strips = []
        for index in members:
            box = self._boxes[index]
            low, high = (box.left, box.right) if axis == _ALONG else (box.top, box.bottom)
            inset = min(box.font_size, high - low) / 4  # tilted neighbours overlap a little
            strips.append(_Strip(low + inset, high - inset, [index]))
        return _merge_strips(strips)


def _merge_strips(strips: Sequence[_Strip]) -> list[_Strip]:
    """Merge the strips that overlap, and sort them."""
    merged: list[_Strip] = []
    for strip in sorted(strips, key=lambda strip: strip.start):
        if not merged or strip.start > merged[-1].end:
            merged.append(_Strip(strip.start, strip.end))
        merged[-1].end = max(merged[-1].end, strip.end)
        merged[-1].members += strip.members
    return merged
