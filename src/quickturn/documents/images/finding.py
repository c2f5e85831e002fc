"""Where the lines of text lie. The search is on a small copy, and a larger one only if need be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from quickturn.documents.images.frames import Frame, resized
from quickturn.models.onnx.session import Interruption
from quickturn.models.ppocr import STRIDE_PX, Pixels, PpOcr
from quickturn.runtime.scheduler import Steps

# Areas are of one screenful. A long screenshot is several, each searched at the same scale.
FIRST_PIXELS, MOST_PIXELS, SCREEN_ASPECT = 240_000, 4_000_000, 2.4
MOST_PIXELS_IN_ALL = 30_000_000
MAX_ENLARGEMENT = 2
SECOND_LOOK = 2.5  # times larger, when the first finds nothing
TILE_PX, OVERLAP_PX = 800, 64

# The model marks a line's core, and these are its makers' values for getting the line back.
MARKED_FROM, LINE_FROM, UNCLIP = 0.3, 0.5, 1.6
# Lines whose cores are thinner than this get lost, or run together.
THIN_PX, WANTED_PX = 4.0, 6.0


@dataclass(frozen=True)
class _Core:
    frame: Frame
    score: float


def find_lines(ocr: PpOcr, image: Pixels, stop: Interruption) -> Steps[list[Frame]]:
    """Each frame's width is its longer side. Which way it reads is not known yet."""
    short, long = sorted(image.shape[:2])
    screen = short * min(long, SCREEN_ASPECT * short)
    largest = min(
        math.sqrt(MOST_PIXELS / screen),
        math.sqrt(MOST_PIXELS_IN_ALL / (short * long)),
        MAX_ENLARGEMENT if screen < FIRST_PIXELS else 1.25,
    )
    scale = first = min(math.sqrt(FIRST_PIXELS / screen), largest, 1)
    while True:
        cores = list(_cores((yield from _marks(ocr, image, scale, stop))))
        found = any(core.score >= LINE_FROM for core in cores)
        closer = min(scale * _enlargement(cores) if found else first * SECOND_LOOK, largest)
        if closer < 1.2 * scale:
            return [_line(core.frame, scale) for core in cores if core.score >= LINE_FROM]
        scale = closer


def _enlargement(cores: list[_Core]) -> float:
    """How much larger a copy the smallest text calls for."""
    lines = [c for c in cores if c.frame.width >= 3 * c.frame.height and c.score > 0.4]
    small = [c.frame for c in lines if c.frame.height < THIN_PX or c.score < 0.7]
    if sum(frame.width for frame in small) <= 0.1 * sum(core.frame.width for core in lines):
        return 1
    return min(max(WANTED_PX / float(np.median([frame.height for frame in small])), 1.5), 2.5)


def _marks(
    ocr: PpOcr, image: Pixels, scale: float, stop: Interruption
) -> Steps[NDArray[np.float32]]:
    rows, columns = (max(round(side * scale), 1) for side in image.shape[:2])
    # Text that touches the edge, as in a crop of one line, is found only with room around it.
    margin = STRIDE_PX // 2 * (min(rows, columns) < 4 * STRIDE_PX)
    below, beside = (margin + -(side + 2 * margin) % STRIDE_PX for side in (rows, columns))
    small = np.ascontiguousarray(resized(image, columns, rows)[..., :3])
    colour = np.median(np.concatenate([small[-1], small[:, -1]]), axis=0).tolist()
    padding = (margin, below, margin, beside)
    small = np.asarray(cv2.copyMakeBorder(small, *padding, cv2.BORDER_CONSTANT, value=colour))
    marks = np.empty(small.shape[:2], np.float32)
    for (down, top), (across, left) in product(*map(_tiles, marks.shape)):
        tile = yield from ocr.mark(small[down, across], stop)
        marks[down, across][top:, left:] = tile[top:, left:]
    return marks[margin : margin + rows, margin : margin + columns]


def _tiles(length: int) -> list[tuple[slice, int]]:
    """Each tile, and how much of its start is better taken from the one before."""
    count = max(math.ceil((length - OVERLAP_PX) / (TILE_PX - OVERLAP_PX)), 1)
    step = math.ceil(max(length - OVERLAP_PX, 1) / count / STRIDE_PX) * STRIDE_PX
    starts = range(0, max(length - OVERLAP_PX, 1), step)
    return [(slice(at, at + step + OVERLAP_PX), OVERLAP_PX // 2 * (at > 0)) for at in starts]


def _cores(marks: NDArray[np.float32]) -> Iterator[_Core]:
    marked = (marks > MARKED_FROM).astype(np.uint8)
    for outline in cv2.findContours(marked, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        if max(width, height) < 3:
            continue
        (x, y), sides, angle = cv2.minAreaRect(outline)
        frame = Frame(x + 0.5, y + 0.5, sides[0] + 1, sides[1] + 1, angle)
        # Steps of a pixel, or the shape of one letter, would tilt a line that is level.
        if min(width, height) <= max(1.15 * min(sides), min(sides) + 0.5) + 1:
            frame = Frame(left + width / 2, top + height / 2, width, height)
        inside = np.zeros((height, width), np.uint8)
        cv2.drawContours(inside, [outline], 0, [1], cv2.FILLED, offset=(-left, -top))
        score = cv2.mean(marks[top : top + height, left : left + width], inside)[0]
        yield _Core(frame.turned(frame.height > frame.width), score)


def _line(core: Frame, scale: float) -> Frame:
    reach = UNCLIP * core.width * core.height / (2 * (core.width + core.height))
    line = core.grown(reach, reach)
    return Frame(
        line.x / scale, line.y / scale, line.width / scale, line.height / scale, line.angle
    )
