"""Measures how a line of text looks: the rectangle that its letters fill, colours and weight."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from quickturn.documents.images.geometry import Mask, RotatedRect
from quickturn.models.ppocr import Pixels

CROP_ROWS = 40  # every line is measured at this height
MAX_CROP_COLUMNS = 4096
COLOUR_STRETCHES = 6
RULE_SEARCH_PX = 32  # the height of a line in which rules are looked for

Colour = tuple[int, ...]


@dataclass(frozen=True)
class TextStyle:
    """How a line is printed."""

    rect: RotatedRect  # tight around its letters
    colour: Colour
    background: Colour
    stroke_px: float

    @property
    def contrast(self) -> int:
        return colour_distance(self.colour, self.background)


def colour_distance(first: Colour, second: Colour) -> int:
    """Return the largest difference in any channel."""
    return max(abs(a - b) for a, b in zip(first, second, strict=True))


def colour_distances(pixels: Pixels, colour: Colour) -> NDArray[np.uint8]:
    """Return the `colour_distance` of each pixel from a colour."""
    gaps = cv2.absdiff(np.ascontiguousarray(pixels[..., :3]), np.array([*colour, 0], float))
    return np.maximum(np.maximum(gaps[..., 0], gaps[..., 1]), gaps[..., 2]).astype(np.uint8)


def find_rules(foreground: Mask, line_px: float) -> Mask:
    """Mask table lines and the edges of buttons: straight, and longer than any letter's stroke."""
    length = max(round(1.5 * line_px), 3) | 1
    horizontal = cv2.morphologyEx(foreground, cv2.MORPH_OPEN, np.ones((1, length), np.uint8))
    full_height = np.ones((2 * len(foreground) + 1, 1), np.uint8)
    vertical = cv2.morphologyEx(foreground, cv2.MORPH_OPEN, full_height)
    return np.asarray(cv2.bitwise_or(horizontal, vertical))


def split_at_rules(image: Pixels, rect: RotatedRect) -> list[RotatedRect]:
    """Cut a rectangle from the detector wherever a table's line runs down through it.

    Such a line is thin and unbroken, and goes on above the letters or below them.
    """
    height = rect.height
    if rect.width < 4 * height:
        return [rect]
    scale = min(RULE_SEARCH_PX / height, MAX_CROP_COLUMNS / rect.width, 1)
    columns = max(round(rect.width * scale), 8)
    rows = max(round(1.7 * height * scale), 8)
    crop = rect.grown(0, 0.35 * height).crop(image, columns, rows)
    ink = (colour_distances(crop, _median_colour(crop[::3, ::3, :3])) > 50).astype(np.uint8)
    wide = cv2.dilate(ink, np.ones((1, 2), np.uint8))
    is_rule = np.zeros(columns, bool)
    for band in (slice(None, round(0.65 * rows)), slice(round(0.35 * rows), None)):
        is_rule |= wide[band].all(axis=0)
    line_px = rows / 1.7
    letters = ink[round(0.3 * rows) : round(0.7 * rows)]
    cuts = [
        (start * rect.width / columns, end * rect.width / columns)
        for start, end in np.flatnonzero(np.diff(is_rule, prepend=False, append=False)).reshape(
            -1, 2
        )
        if end - start < 0.15 * line_px + 2
        and line_px < start < columns - line_px
        and letters[:, [start - 2, end]].mean() < 0.1  # no stroke of an ideograph crosses it
    ]
    bounds = [0, *(float(side) for cut in cuts for side in cut), rect.width]
    cells = list(zip(bounds[::2], bounds[1::2], strict=True))
    if any(right - left < 0.8 * height for left, right in cells):  # a pattern, or a bar code
        return [rect]
    return [rect.part(left, 0, right, height) for left, right in cells]


def measure_style(image: Pixels, rect: RotatedRect) -> TextStyle:
    """Measure the line in a rectangle from the detector, which is loose by up to half a line."""
    columns = min(max(round(CROP_ROWS * rect.width / rect.height), 4), MAX_CROP_COLUMNS)
    crop = rect.crop(image, columns, CROP_ROWS)[..., :3]
    background, letters, distances = _threshold(crop, _median_colour(crop[::3, ::3]))
    if _is_inverted(letters):
        background, letters, distances = _threshold(crop, _median_colour(crop[letters > 0]))
    _clear_rules(letters)

    top, bottom = _rows_of_line(letters.sum(axis=1))
    crop = crop[top:bottom]
    letters = letters[top:bottom]
    distances = distances[top:bottom]
    filled_columns = np.flatnonzero(letters.any(axis=0))
    if not filled_columns.size:
        return TextStyle(rect, tuple(255 - level for level in background), background, 0)
    left = int(filled_columns[0])
    right = int(filled_columns[-1]) + 1
    column_px = rect.width / columns
    row_px = rect.height / CROP_ROWS
    tight = rect.part(left * column_px, top * row_px, right * column_px, bottom * row_px)

    colour = _ink_colour(crop, letters, distances)
    return TextStyle(tight, colour, background, _stroke_width(letters, distances) * row_px)


def _ink_colour(crop: Pixels, letters: Mask, distances: NDArray[np.uint8]) -> Colour:
    """Return the colour of most of a line, even if a link in it stands out more.

    Thin strokes are mostly blurred edge, so each stretch has the colour of its strongest part.
    """
    filled = np.flatnonzero(letters.any(axis=0))
    count = min(len(filled) // (2 * CROP_ROWS) + 1, COLOUR_STRETCHES)
    strongest = []
    for columns in np.array_split(filled, count):
        is_letter = letters[:, columns] > 0
        strengths = distances[:, columns][is_letter]
        strongest.append(crop[:, columns][is_letter][strengths >= np.percentile(strengths, 85)])
    return _median_colour(np.concatenate(strongest))


def _clear_rules(letters: Mask) -> None:
    """Take a table's lines out of a line's mask, with whatever lies beyond them."""
    rules = find_rules(letters, CROP_ROWS)
    ruled_rows = np.flatnonzero(rules.mean(axis=1) > 0.7)
    top = ruled_rows[ruled_rows < 0.3 * CROP_ROWS].max(initial=-2) + 2
    bottom = ruled_rows[ruled_rows > 0.7 * CROP_ROWS].min(initial=CROP_ROWS + 1) - 1
    if bottom - top < CROP_ROWS:
        sides = letters[top:bottom].all(axis=0).astype(np.uint8)
        letters[:, np.convolve(sides, np.ones(3), "same") > 0] = 0
        letters[:top] = 0
        letters[bottom:] = 0
    letters &= ~rules


def _threshold(crop: Pixels, guess: Colour) -> tuple[Colour, Mask, NDArray[np.uint8]]:
    """Separate letters from their background, given a guess at its colour.

    Returns the background's colour, the letters, and each pixel's distance from the guess.
    """
    distances = colour_distances(crop, guess)
    level, _ = cv2.threshold(distances[CROP_ROWS // 4 : -CROP_ROWS // 4], 0, 1, cv2.THRESH_OTSU)
    letters = (distances > level).astype(np.uint8)
    background = _median_colour(crop[::2, ::2][letters[::2, ::2] == 0]) or guess
    return background, letters, distances


def _is_inverted(letters: Mask) -> bool:
    """Whether the mask holds the background instead.

    Heavy letters cover more than their background does, but only it runs from end to end.
    """
    band = letters[CROP_ROWS // 8 : -CROP_ROWS // 8]
    return bool(band.mean() >= 0.3 and _widest_shape(band) > 1.15 * _widest_shape(1 - band))


def _widest_shape(mask: Mask) -> int:
    statistics = cv2.connectedComponentsWithStats(mask)[2]
    return int(statistics[1:, cv2.CC_STAT_WIDTH].max(initial=0))


def _rows_of_line(counts: NDArray[np.integer]) -> tuple[int, int]:
    """Return the first row of the line and the one after its last, from each row's letter pixels.

    It reaches from the middle out to the emptiest row each way, past which lies another line.
    """
    top = round(0.35 * CROP_ROWS)
    bottom = round(0.65 * CROP_ROWS)
    top -= int(counts[:top][::-1].argmin())
    bottom += int(counts[bottom:].argmin())
    filled = np.flatnonzero(counts[top:bottom])
    if filled.size and filled[-1] - filled[0] >= CROP_ROWS // 5:
        return top + int(filled[0]), top + int(filled[-1]) + 1
    return top, bottom


def _stroke_width(letters: Mask, distances: NDArray[np.uint8]) -> float:
    """Return twice the letters' area over the length of their outline, in the crop's pixels."""
    solid = np.float32(np.percentile(distances[letters > 0], 75))
    coverage = np.minimum(distances / solid, 1) * cv2.dilate(letters, np.ones((3, 3), np.uint8))
    outline = np.hypot(np.diff(coverage, axis=0)[:, 1:], np.diff(coverage, axis=1)[1:]).sum()
    return float(2 * coverage.sum() / max(outline, 1))


def _median_colour(pixels: Pixels) -> Colour:
    """Return the median of each channel, or () if there are no pixels."""
    if not pixels.size:
        return ()
    return tuple(np.median(pixels.reshape(-1, 3), axis=0).astype(int).tolist())
