"""What a line looks like: the box that its letters fill, their colour and their weight."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from quickturn.documents.images.geometry import RotatedRect
from quickturn.models.ppocr import Pixels

ROWS = 40  # of the copy that is measured
MAX_COLUMNS = 4096

Colour = tuple[int, ...]


@dataclass(frozen=True)
class TextStyle:
    frame: RotatedRect
    colour: Colour
    ground: Colour
    stroke_px: float

    @property
    def contrast(self) -> int:
        return difference(self.colour, self.ground)


def difference(first: Colour, second: Colour) -> int:
    return max(abs(a - b) for a, b in zip(first, second, strict=True))


def distances(pixels: Pixels, colour: Colour) -> NDArray[np.uint8]:
    """The `difference` of each pixel from a colour."""
    apart = cv2.absdiff(np.ascontiguousarray(pixels[..., :3]), np.array([*colour, 0], float))
    return np.maximum(np.maximum(apart[..., 0], apart[..., 1]), apart[..., 2]).astype(np.uint8)


def rules(marked: NDArray[np.uint8], line_px: float) -> NDArray[np.uint8]:
    """Table lines and the edges of buttons: straight, and longer than any letter's stroke."""
    length = max(round(1.5 * line_px), 3) | 1
    across, down = (
        cv2.morphologyEx(marked, cv2.MORPH_OPEN, np.ones(shape, np.uint8))
        for shape in ((1, length), (2 * len(marked) + 1, 1))
    )
    return np.asarray(cv2.bitwise_or(across, down))


def measure(image: Pixels, frame: RotatedRect) -> TextStyle:
    """`frame` is the detector's, which is loose by anything up to half a line."""
    columns = min(max(round(ROWS * frame.width / frame.height), 4), MAX_COLUMNS)
    copy = frame.cut(image, columns, ROWS)[..., :3]
    ground, marked, apart = _split(copy, _median(copy[::3, ::3]))
    if _is_ground(marked):
        ground, marked, apart = _split(copy, _median(copy[marked > 0]))
    marked &= ~rules(marked, ROWS)
    top, bottom = _own_rows(marked.sum(axis=1))
    marked, copy, apart = marked[top:bottom], copy[top:bottom], apart[top:bottom]
    if not (filled := np.flatnonzero(marked.any(axis=0))).size:
        return TextStyle(frame, tuple(255 - level for level in ground), ground, 0)
    # Thin strokes are mostly blurred edge, so the colour is that of their strongest part.
    full = float(np.percentile(apart[marked > 0], 75))
    colour = _median(copy[(apart >= np.percentile(apart[marked > 0], 85)) & (marked > 0)])
    cover = np.minimum(apart / np.float32(full), 1) * cv2.dilate(marked, np.ones((3, 3), np.uint8))
    outline = np.hypot(np.diff(cover, axis=0)[:, 1:], np.diff(cover, axis=1)[1:]).sum()
    along, across = frame.width / columns, frame.height / ROWS
    left, right = int(filled[0]), int(filled[-1]) + 1
    tight = frame.part(left * along, top * across, right * along, bottom * across)
    return TextStyle(tight, colour, ground, float(2 * cover.sum() / max(outline, 1)) * across)


def _split(copy: Pixels, ground: Colour) -> tuple[Colour, NDArray[np.uint8], NDArray[np.uint8]]:
    apart = distances(copy, ground)
    level, _ = cv2.threshold(apart[ROWS // 4 : -ROWS // 4], 0, 1, cv2.THRESH_OTSU)
    marked = (apart > level).astype(np.uint8)
    return _median(copy[::2, ::2][marked[::2, ::2] == 0]) or ground, marked, apart


def _is_ground(marked: NDArray[np.uint8]) -> bool:
    """Heavy letters cover more than their ground does, but only the ground runs from end to end."""
    band = marked[ROWS // 8 : -ROWS // 8]
    if band.mean() < 0.3:
        return False
    marks, rest = (
        cv2.connectedComponentsWithStats(part)[2][1:, cv2.CC_STAT_WIDTH].max(initial=0)
        for part in (band, 1 - band)
    )
    return bool(marks > 1.15 * rest)


def _own_rows(counts: NDArray[np.integer]) -> tuple[int, int]:
    """From the middle out to the emptiest row each way, past which lies another line."""
    top, bottom = round(0.35 * ROWS), round(0.65 * ROWS)
    above, below = counts[:top][::-1], counts[bottom:]
    top, bottom = top - int(above.argmin()), bottom + int(below.argmin())
    filled = np.flatnonzero(counts[top:bottom])
    if filled.size and filled[-1] - filled[0] >= ROWS // 5:
        return top + int(filled[0]), top + int(filled[-1]) + 1
    return top, bottom


def _median(pixels: Pixels) -> Colour:
    return (
        tuple(np.median(pixels.reshape(-1, 3), axis=0).astype(int).tolist()) if pixels.size else ()
    )
