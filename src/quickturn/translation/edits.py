"""Replacing stretches of a text, and following a position through the change."""

from collections.abc import Sequence
from typing import NamedTuple


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def apply(text: str, edits: Sequence[Edit]) -> str:
    """The edits are in order and do not overlap."""
    parts, position = list[str](), 0
    for edit in edits:
        parts += text[position : edit.start], edit.text
        position = edit.end
    return "".join(parts) + text[position:]


def inverse(text: str, edits: Sequence[Edit]) -> list[Edit]:
    """The edits that turn the edited text back into `text`."""
    undoing, shift = [], 0
    for start, end, new in edits:
        undoing.append(Edit(start + shift, start + shift + len(new), text[start:end]))
        shift += len(new) - (end - start)
    return undoing


def moved(stretch: range, edits: Sequence[Edit]) -> range:
    """Where a stretch is afterwards. It grows to take in any edit that it touches."""
    start, stop, shift = stretch.start, stretch.stop, 0
    for edit in edits:
        growth = len(edit.text) - (edit.end - edit.start)
        if edit.end <= stretch.start:
            start += growth
        elif edit.start <= stretch.start:
            start = edit.start + shift
        if edit.end <= stretch.stop:
            stop += growth
        elif edit.start < stretch.stop:
            stop = edit.end + shift + growth
        shift += growth
    return range(start, stop)
