"""Paints a line's letters over with the ground around them."""

import cv2
import numpy as np
from numpy.typing import NDArray

from quickturn.documents.images.frames import Frame, resized
from quickturn.documents.images.ink import MAX_COLUMNS, Ink, distances, rules
from quickturn.models.ppocr import Pixels

MAX_LINE_PX = 48  # a taller line is worked on in a smaller copy
# In line heights: the ground that is sampled, the reach of accents and tails, and of blur.
SURROUND, REACH, HALO = 0.45, 0.25, 0.09


def erase(canvas: Pixels, ink: Ink) -> None:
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


def paint(canvas: Pixels, frame: Frame, colours: Pixels, cover: NDArray[np.uint8]) -> None:
    """Lays a straightened copy back in its frame. `colours` may be a single pixel."""
    x, y, width, height = frame.box(canvas.shape)
    if not width or not height:
        return
    matrix, size = frame.matrix(*cover.shape[::-1]) - [[0, 0, x], [0, 0, y]], (width, height)
    share = cv2.warpAffine(cover, matrix, size).astype(np.float32) / 255
    top = cv2.warpAffine(colours, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    below = canvas[y : y + height, x : x + width]
    below[:] = cv2.blendLinear(top, np.ascontiguousarray(below), share, 1 - share)


def _off_the_ground(copy: Pixels, line_px: float, ink: Ink) -> NDArray[np.uint8]:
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


def _spread(copy: Pixels, known: NDArray[np.bool_], line_px: float, ink: Ink) -> Pixels:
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
