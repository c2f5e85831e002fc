"""Turns what a page draws into words and shapes, in a view for each direction that its text has."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from typing import Literal, NamedTuple

import numpy as np

from quickturn.documents.formats.pdf.content import THIN_PT, WORD_GAP_EMS, Drawing, GlyphRun
from quickturn.documents.formats.pdf.elements import (
    ASCENT_EMS,
    DESCENT_EMS,
    FontStyle,
    PdfShape,
    Rect,
)
from quickturn.documents.formats.pdf.source_fonts import GlyphKind
from quickturn.documents.formats.pdf.syntax import Matrix

LEADER_FROM = 4  # dots in a row; three are an ellipsis
_FILLED_AND_STROKED = 2  # the mode in which programs make a regular font bold
_TWIN_CELL_PT = 4

WordKind = Literal["text", "leader", "bullet", "symbol"]


class View(NamedTuple):
    """A page turned so that text at one angle is upright. Its origin is at the top left."""

    angle: int
    rect: Rect
    from_page: Matrix

    @classmethod
    def of(cls, box: Rect, angle: int) -> "View":
        """Return the view of a page with that box."""
        cos = math.cos(math.radians(angle))
        sin = math.sin(math.radians(angle))
        turned = Matrix(cos, sin, sin, -cos).rect(box)
        from_page = Matrix(cos, sin, sin, -cos, -turned.left, -turned.top)
        return cls(angle, Rect(0, 0, turned.width, turned.height), from_page)

    def shapes(self, drawing: Drawing) -> list[PdfShape]:
        """Return a page's shapes. At a slant their boxes say nothing, so there are none."""
        if self.angle % 90:
            return []
        return [
            PdfShape(
                shape.kind, self.from_page.rect(shape.rect), number if shape.painted_at else None
            )
            for number, shape in enumerate(drawing.shapes)
        ]


@dataclass(slots=True)
class PdfWord:
    """Glyphs in one style that touch each other."""

    text: str
    rect: Rect
    baseline: float
    size_pt: float
    style: FontStyle
    kind: WordKind
    typed_spaces: int  # those before it that are in the file, and are not just a gap
    runs: list[GlyphRun]
    after_space: bool = False


def hide_covered(drawing: Drawing) -> None:
    """Mark the runs that are clipped away or painted over."""
    runs = drawing.runs
    if not runs:
        return
    x, y, length, size, angle = np.array([(r.x, r.y, r.length, r.size_pt, r.angle) for r in runs]).T
    cos = np.cos(np.radians(angle))
    sin = np.sin(np.radians(angle))
    xs = x - 0.3 * size * sin + np.outer((0.05, 0.95), length * cos)
    ys = y + 0.3 * size * cos + np.outer((0.05, 0.95), length * sin)
    left, right = np.sort(xs, axis=0)
    low, high = np.sort(ys, axis=0)
    clips = np.array([run.show.state.clip for run in runs]).T
    slack = size / 3
    hidden = (right < clips[0] - slack) | (high < clips[1] - slack)
    hidden |= (left > clips[2] + slack) | (low > clips[3] + slack)
    for rect, count, is_opaque in drawing.covers:
        if is_opaque and count and min(rect.width, rect.height) > THIN_PT:
            within = (left >= rect.left) & (right <= rect.right)
            within &= (low >= rect.top) & (high <= rect.bottom)
            hidden[:count] |= within[:count]
    if not hidden.any():
        return
    seen = {_place_of(runs[number]) for number in np.flatnonzero(~hidden)}
    for number in np.flatnonzero(hidden):
        # A printer's driver draws a line again for each band of the page that it crosses.
        runs[number].is_hidden |= _place_of(runs[number]) not in seen


def _place_of(run: GlyphRun) -> tuple[str, float, float]:
    return run.text, round(run.x, 2), round(run.y, 2)


def runs_by_angle(runs: Sequence[GlyphRun]) -> dict[int, list[GlyphRun]]:
    """Group runs by their direction."""
    groups = defaultdict[int, list[GlyphRun]](list)
    for run in runs:
        groups[run.angle].append(run)
    return groups


def find_words(
    runs: Sequence[GlyphRun], view: View, links: Sequence[tuple[Rect, str]] = ()
) -> list[PdfWord]:
    """Join runs into words, in the file's order. `links` are areas of the page, with addresses."""
    areas = [(view.from_page.rect(rect), link) for rect, link in links]
    words: list[PdfWord] = []
    placed: dict[tuple[str, int, int], tuple[GlyphRun, PdfWord]] = {}
    # By the identity of a state
    styles: dict[int, FontStyle] = {}
    clip_ends: dict[int, float] = {}
    for run, kind in _with_kinds(runs):
        if original := _drawn_before(run, placed):
            original.runs.append(run)
            if all(_place_of(run) != _place_of(other) for other in original.runs[:-1]):
                original.style = original.style._replace(bold=True)
            continue
        x, y = view.from_page.point(run.x, run.y)
        size = run.size_pt
        state = run.show.state
        if id(state) not in styles:
            styles[id(state)] = state.font.style._replace(
                bold=state.font.style.bold or state.render_mode == _FILLED_AND_STROKED,
                paint=state.paint,
                opacity=state.opacity,
            )
            clip_ends[id(state)] = view.from_page.rect(state.clip).right
        style = styles[id(state)]
        right = x + run.length
        if not run.is_hidden and x < clip_ends[id(state)] < right - 0.1 * size:
            right = clip_ends[id(state)]  # a spreadsheet cuts off what is too long for its cell
        rect = Rect(x, y - ASCENT_EMS * size, right, y + DESCENT_EMS * size)
        for area, link in areas:
            if area.top < y - size / 3 < area.bottom and area.x_overlap(rect) > rect.width / 2:
                style = style._replace(link=link)
        last = words[-1] if words else None
        if (
            last
            and (last.kind, last.size_pt, last.style) == (kind, size, style)
            and not run.spaces_before
            and abs(last.baseline - y) < 0.1 * size
            and -0.3 * size < x - last.rect.right < WORD_GAP_EMS * size
        ):
            last.text += run.text
            last.rect = last.rect._replace(right=max(rect.right, last.rect.right))
            last.runs.append(run)
        else:
            words.append(PdfWord(run.text, rect, y, size, style, kind, run.spaces_before, [run]))
        placed[run.text, int(run.x // _TWIN_CELL_PT), int(run.y // _TWIN_CELL_PT)] = (
            run,
            words[-1],
        )
    for word in words:
        word.text = word.text or "\u200b"  # its letters were given with an earlier glyph
    return words


def _with_kinds(runs: Sequence[GlyphRun]) -> Iterator[tuple[GlyphRun, WordKind]]:
    for kind, group in groupby(runs, lambda run: run.glyphs[0].kind):
        alike = list(group)
        word_kind: WordKind = "text"
        if kind is GlyphKind.DOT:
            text = "".join(run.text for run in alike)
            if len(text) >= LEADER_FROM or "__" in text:
                word_kind = "leader"
        for run in alike:
            if kind is GlyphKind.BULLET:
                word_kind = "bullet"
            elif kind is GlyphKind.SYMBOL:  # unless the page says which letters it stands for
                is_spelt = run.text.isalpha() and run.text != run.glyphs[0].text
                word_kind = "text" if is_spelt else "symbol"
            yield run, word_kind


def _drawn_before(
    run: GlyphRun, placed: dict[tuple[str, int, int], tuple[GlyphRun, PdfWord]]
) -> PdfWord | None:
    """Return the word that a run draws again, as is done to embolden it or give it a shadow."""
    column = round(run.x / _TWIN_CELL_PT)
    row = round(run.y / _TWIN_CELL_PT)
    for key in product((run.text,), (column - 1, column), (row - 1, row)):
        if key in placed:
            other, word = placed[key]
            reach = min(0.1 * run.size_pt, 0.4 * run.length)
            if abs(other.x - run.x) < reach and abs(other.y - run.y) < reach:
                return word
    return None
