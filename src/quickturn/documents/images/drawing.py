"""Draws each translation where its original was, in the same colour, weight and alignment."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from quickturn.documents.images.erasing import erase, paint
from quickturn.documents.images.fonts import Face
from quickturn.documents.images.frames import Frame, Points
from quickturn.documents.images.paragraphs import PrintedParagraph
from quickturn.documents.images.room import Room, room_around
from quickturn.documents.images.typesetting import TIGHT_LEADING, Typesetter
from quickturn.models.ppocr import Pixels

BOLD_FROM = 0.1  # stroke over size; Arial measures 0.075, and its bold 0.115
LEFT, CENTRE, RIGHT = 0.0, 0.5, 1.0
GUTTER_ALONG, GUTTER_ACROSS = 0.4, 0.25  # in font sizes: how much free ground stays free


def draw(
    canvas: Pixels,
    translations: Mapping[PrintedParagraph, str],
    faces_for: Callable[[str, bool], Sequence[Face]],
) -> None:
    """A paragraph that is its own translation stays as it is."""
    changed = {p: text for p, text in translations.items() if text.strip() not in ("", p.text)}
    for line in (line for paragraph in changed for line in paragraph.lines):
        erase(canvas, line.ink)
    originals = np.array([paragraph.frame.corners for paragraph in translations])
    occupied = originals.copy()
    for index, paragraph in enumerate(translations):
        if text := changed.get(paragraph):
            bold = statistics.median(line.weight for line in paragraph.lines) >= BOLD_FROM
            room = room_around(canvas, paragraph, np.delete(occupied, index, axis=0))
            setter, anchor = (
                Typesetter(text, faces_for(text, bold)),
                _anchor(paragraph, room, originals),
            )
            occupied[index] = _write(canvas, paragraph, setter, room, anchor).corners


def _write(
    canvas: Pixels, paragraph: PrintedParagraph, setter: Typesetter, room: Room, anchor: float
) -> Frame:
    """Returns what the text covers."""
    frame, size, count = paragraph.frame, paragraph.size_px, len(paragraph.lines)
    pitch = (paragraph.edges[-1][1] - paragraph.edges[0][1]) / max(count - 1, 1)
    leading = max(pitch / size, TIGHT_LEADING) if count > 1 else 1.2
    # A paragraph keeps its column, where a label may stretch.
    most = frame.width * 0.05 if count > 2 else np.inf
    left, right = (min(max(side - GUTTER_ALONG * size, 0), most) for side in room[:2])
    above, below = (max(side - GUTTER_ACROSS * size, 0) * 0.8 for side in room[2:])
    if count == 1:  # it stays level with its row
        above = below = min(above, below)
    spare = {LEFT: right, CENTRE: 2 * min(left, right), RIGHT: left}[anchor]
    height = max(frame.height, size * (1 + leading * (count - 1))) + 1
    layout = setter.fit(size, leading, frame.width + 1, height)
    if layout.size_px < size or layout.leading < leading:
        layout = setter.fit(size, leading, frame.width + spare, height + min(above, size) + below)
    overflow = layout.height - frame.height
    y = -overflow / 2 if count == 1 else -min(above, max(overflow / 2, overflow - below, 0))
    if len(layout.lines) == count == 1 and overflow > 0:
        y = -overflow / 5  # the original had no tails, and the two share a baseline
    align = RIGHT if setter.right_to_left and anchor == LEFT else anchor
    x, margin = (frame.width - layout.width) * anchor, round(size / 2) + 1
    if align != anchor:
        x = max(frame.width - layout.width, 0)
    mask = setter.draw(layout, align, margin)
    place = frame.part(x - margin, y - margin, x - margin + mask.shape[1], y - margin + len(mask))
    colour = (*paragraph.ink.colour, 255)[: canvas.shape[2]]
    paint(canvas, _on_whole_pixels(place), np.array([[colour]], np.uint8), mask)
    return place.grown(-margin, -margin)


def _anchor(paragraph: PrintedParagraph, room: Room, originals: Points) -> float:
    """`originals` holds the corners of every paragraph."""
    frame, size = paragraph.frame, paragraph.size_px
    ragged = {
        anchor: np.ptp([left + (right - left) * anchor for left, _, right, _ in paragraph.edges])
        for anchor in (LEFT, CENTRE, RIGHT)
    }
    if max(ragged.values()) > 0.6 * size:
        return min(ragged, key=lambda anchor: ragged[anchor] - (anchor == LEFT) * 0.3 * size)
    even = abs(room.left - room.right) < 0.6 * size + 0.1 * min(room[:2])
    shifts = (originals[:, :2] - frame.corners[:2]) @ frame.axes.T
    lefts, rights = shifts[abs(shifts[:, 0, 1]) < 16 * size + frame.height, :, 0].T
    flush, centred = (abs(lefts) < 0.2 * size).sum(), (abs(lefts + rights) < 0.6 * size).sum()
    in_line = flush > centred or (flush == centred > 1 and not even)
    if len(paragraph.lines) > 2 or (in_line and room.right > room.left / 2):
        return LEFT
    if even or centred > max(flush, 2):
        return CENTRE
    return RIGHT if room.left > 3 * room.right + 2 * size else LEFT


def _on_whole_pixels(frame: Frame) -> Frame:
    """Level text is then copied as it is, and stays sharp."""
    x, y = (frame.corners[0].round() - frame.corners[0]).tolist()
    return replace(frame, x=frame.x + x, y=frame.y + y)
