"""Erases the text of an image, and draws its translation."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from quickturn.documents.images.geometry import Points, RotatedRect, resized
from quickturn.documents.images.layout import PrintedParagraph
from quickturn.documents.images.text_style import MAX_COLUMNS, TextStyle, distances, rules
from quickturn.documents.images.typesetting import TIGHT_LEADING, FontFace, Typesetter
from quickturn.models.ppocr import Pixels

MAX_LINE_PX = 48  # a taller line is worked on in a smaller copy
# In line heights: the ground that is sampled, the reach of accents and tails, and of blur.
SURROUND, REACH, HALO = 0.45, 0.25, 0.09


def erase(canvas: Pixels, ink: TextStyle) -> None:
    height = ink.frame.height
    frame = ink.frame.grown(SURROUND * height + 2, SURROUND * height + 2)
    scale = min(MAX_LINE_PX / height, 2 * MAX_COLUMNS / frame.width, 1)
    columns, rows = max(round(frame.width * scale), 1), max(round(frame.height * scale), 1)
    copy, line_px = frame.cut(canvas, columns, rows), height * scale
    marked = _off_the_ground(copy, line_px, ink)
    inset, edge = round((SURROUND - REACH) * line_px) + 1, round(SURROUND * line_px) + 2
    kept = rules(marked, line_px) | _reaching_in(marked, inset)
    kept[edge - 1 : 1 - edge, edge - 1 : 1 - edge] = 0  # letters may touch them, or blur into one
    letters = np.zeros_like(marked)
    letters[inset:-inset, inset:-inset] = (marked & ~kept)[inset:-inset, inset:-inset]
    covered = _widened(letters, line_px)
    ground = _spread(copy, (covered | marked) == 0, line_px, ink)
    soft = np.maximum(cv2.blur(covered * 255, (3, 3)), covered * 255) * (1 - kept)
    paint(canvas, frame, ground, soft.astype(np.uint8))


def paint(canvas: Pixels, frame: RotatedRect, colours: Pixels, cover: NDArray[np.uint8]) -> None:
    """Lays a straightened copy back in its frame. `colours` may be a single pixel."""
    x, y, width, height = frame.box(canvas.shape)
    if not width or not height:
        return
    matrix, size = frame.matrix(*cover.shape[::-1]) - [[0, 0, x], [0, 0, y]], (width, height)
    share = cv2.warpAffine(cover, matrix, size).astype(np.float32) / 255
    top = cv2.warpAffine(colours, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    below = canvas[y : y + height, x : x + width]
    below[:] = cv2.blendLinear(top, np.ascontiguousarray(below), share, 1 - share)


def _off_the_ground(copy: Pixels, line_px: float, ink: TextStyle) -> NDArray[np.uint8]:
    apart = distances(copy, ink.ground)
    if np.percentile(apart, 30) > 1:  # a photo, where light and shade change along the line
        towards_ink = np.subtract(ink.colour, ink.ground, dtype=np.float32)
        inkiness = (copy[..., :3] - np.array(ink.ground, np.float32)) @ towards_ink
        strong = _widened((inkiness > 0.4 * towards_ink @ towards_ink).astype(np.uint8), line_px)
        apart = np.max(cv2.absdiff(copy, _spread(copy, strong == 0, line_px, ink))[..., :3], axis=2)
    level = min(max(4 * float(np.percentile(apart, 30)), 10), ink.contrast / 2)
    return (apart > level).astype(np.uint8)


def _reaching_in(marked: NDArray[np.uint8], inset: int) -> NDArray[np.uint8]:
    """Shapes that are mostly outside the line, such as the next line's letters or an icon."""
    count, labels = cv2.connectedComponents(marked)
    within = np.bincount(labels[inset:-inset, inset:-inset].ravel(), minlength=count)
    foreign = within < 0.75 * np.bincount(labels.ravel(), minlength=count)
    return np.asarray(foreign[np.asarray(labels, int)] & marked)


def _widened(marked: NDArray[np.uint8], line_px: float) -> NDArray[np.uint8]:
    halo = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(HALO * line_px + 1) + 1,) * 2)
    return np.asarray(cv2.dilate(marked, halo))


def _spread(copy: Pixels, known: NDArray[np.bool_], line_px: float, ink: TextStyle) -> Pixels:
    """Each pixel becomes the mean of the known ones near it, or of all if there are none."""
    rows, columns = known.shape
    small = max(round(columns * 6 / line_px), 1), max(round(rows * 6 / line_px), 1)
    weights = known.astype(np.float32)
    sums, counts = (
        cv2.GaussianBlur(cv2.resize(plane, small, interpolation=cv2.INTER_AREA), (0, 0), 1.5)
        for plane in (copy * weights[..., None], weights)
    )
    usual = cv2.mean(copy, known.view(np.uint8)) if known.any() else (*ink.ground, 255)
    means = (sums + 1e-3 * np.array(usual)[: copy.shape[2]]) / (counts[..., None] + 1e-3)
    return resized(np.rint(means).astype(np.uint8), columns, rows)


LOOK_ALONG, LOOK_ACROSS = 16, 1.5  # in font sizes
SIZE_PX = 12  # of the text, in the copy that is searched


class Room(NamedTuple):
    """In pixels."""

    left: float
    right: float
    above: float
    below: float


def room_around(canvas: Pixels, paragraph: PrintedParagraph, others: Points) -> Room:
    """The paragraph has been erased. `others` holds the corners of all other text."""
    size_px, scale = paragraph.size_px, min(SIZE_PX / paragraph.size_px, 1)
    along, across = (round(look * size_px * scale) + 1 for look in (LOOK_ALONG, LOOK_ACROSS))
    columns = max(round(paragraph.frame.width * scale), 1) + 2 * along
    rows = max(round(paragraph.frame.height * scale), 1) + 2 * across
    frame = paragraph.frame.grown(along / scale, across / scale)
    apart = distances(frame.cut(canvas, columns, rows), paragraph.ink.ground)
    grain = np.percentile(apart[across:-across, along:-along], 60)

    to_copy = cv2.invertAffineTransform(frame.matrix(columns, rows))
    whole = np.array([[[0, 0], [1, 0], [1, 1], [0, 1]]]) * canvas.shape[1::-1]
    outlines = (np.concatenate([whole, others]) @ to_copy[:, :2].T + to_copy[:, 2]).round()
    near = (outlines.max(axis=1) >= 0).all(axis=1) & (outlines.min(axis=1) < (columns, rows)).all(
        axis=1
    )
    taken = np.ones((rows, columns), np.uint8)
    for index in np.flatnonzero(near):  # the image's own outline is first, and frees its inside
        cv2.fillConvexPoly(taken, outlines[index].astype(np.int32), [int(index > 0)])
    taken |= apart > min(9 + 4 * grain, 30)

    beside = taken[across:-across].sum(axis=0) > 1
    left, right = _free(beside[:along][::-1]), _free(beside[-along:])
    # The corners count too, or text that grew both ways could reach into one.
    start, end = along - max(left - SIZE_PX // 2, 0), columns - along + max(right - SIZE_PX // 2, 0)
    over = taken[:, start:end].sum(axis=1) > 3
    sides = left, right, _free(over[:across][::-1]), _free(over[-across:])
    return Room(*(side / scale for side in sides))


def _free(blocked: NDArray[np.bool_]) -> int:
    return int(np.append(blocked, True).argmax())


BOLD_FROM = 0.1  # stroke over size; Arial measures 0.075, and its bold 0.115
LEFT, CENTRE, RIGHT = 0.0, 0.5, 1.0
GUTTER_ALONG, GUTTER_ACROSS = 0.4, 0.25  # in font sizes: how much free ground stays free


def draw(
    canvas: Pixels,
    translations: Mapping[PrintedParagraph, str],
    faces_for: Callable[[str, bool], Sequence[FontFace]],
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
) -> RotatedRect:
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


def _on_whole_pixels(frame: RotatedRect) -> RotatedRect:
    """Level text is then copied as it is, and stays sharp."""
    x, y = (frame.corners[0].round() - frame.corners[0]).tolist()
    return replace(frame, x=frame.x + x, y=frame.y + y)
