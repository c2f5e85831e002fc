"""Finds and reads the lines of an image."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from quickturn.documents.images import text_style
from quickturn.documents.images.files import ImagePage
from quickturn.documents.images.geometry import RotatedRect, resized
from quickturn.documents.images.layout import (
    ELONGATED,
    IDEOGRAPH,
    Block,
    PrintedLine,
    PrintedParagraph,
    facing,
    find_blocks,
    in_reading_order,
    prominence,
    split_paragraphs,
)
from quickturn.documents.messages import Box, ImageParagraph
from quickturn.models.onnx.session import Interruption
from quickturn.models.ppocr import COLUMN_PX, LINE_PX, STRIDE_PX, Pixels, PpOcr, RecognisedLine
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import LimitError
from quickturn.runtime.scheduler import Steps, Urgency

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
    frame: RotatedRect
    score: float


def find_lines(ocr: PpOcr, image: Pixels, stop: Interruption) -> Steps[list[RotatedRect]]:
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
        frame = RotatedRect(x + 0.5, y + 0.5, sides[0] + 1, sides[1] + 1, angle)
        # Steps of a pixel, or the shape of one letter, would tilt a line that is level.
        if min(width, height) <= max(1.15 * min(sides), min(sides) + 0.5) + 1:
            frame = RotatedRect(left + width / 2, top + height / 2, width, height)
        inside = np.zeros((height, width), np.uint8)
        cv2.drawContours(inside, [outline], 0, [1], cv2.FILLED, offset=(-left, -top))
        score = cv2.mean(marks[top : top + height, left : left + width], inside)[0]
        yield _Core(frame.turned(frame.height > frame.width), score)


def _line(core: RotatedRect, scale: float) -> RotatedRect:
    reach = UNCLIP * core.width * core.height / (2 * (core.width + core.height))
    line = core.grown(reach, reach)
    return RotatedRect(
        line.x / scale, line.y / scale, line.width / scale, line.height / scale, line.angle
    )


T = TypeVar("T")

MAX_LINES = 5000
# A line at this height takes half the time of one at the model's own, which is kept for doubts.
QUICK_LINE_PX, MAX_DOUBT, MAX_CROWDING = 32, 0.2, 0.6
# Latin letters are narrow, and at that height one line in five lost a letter unless stretched.
LATIN_STRETCH = 1.1
ROOMY_COLUMNS = 2.2  # for each character, in the second reading
TEXT_FROM, LONE_CHARACTER_FROM = 0.65, 0.95  # below these, it is a pattern or an icon
# In line heights of text. The first batch is one block; the next ones fill every core.
BATCH_LENGTHS = 0, 60, 120
URGENT_S = 1.0  # after this, a large image gives way to other people's messages


async def read_paragraphs(
    models: ModelRegistry, image: Image.Image, urgency: Urgency = Urgency.BULK
) -> list[ImageParagraph]:
    """In reading order."""
    return await read_pixels(models, (await asyncio.to_thread(ImagePage.of, image)).pixels, urgency)


async def read_pixels(
    models: ModelRegistry, pixels: Pixels, urgency: Urgency, area: Box | None = None
) -> list[ImageParagraph]:
    """`area` is where the pixels lie in a larger image."""
    async with aclosing(read_batches(models, pixels, urgency, eager=False)) as batches:
        found = [paragraph async for batch in batches for paragraph in batch]
    place = area or Box(0, 0, *pixels.shape[1::-1])
    return await asyncio.to_thread(lambda: [p.described(place) for p in in_reading_order(found)])


async def read_batches(
    models: ModelRegistry, pixels: Pixels, urgency: Urgency, *, eager: bool
) -> AsyncGenerator[list[PrintedParagraph]]:
    """With `eager`, the first batches are small, so that they come sooner."""
    reader = _Reader(await models.ocr(), pixels)
    until_s = time.monotonic() + URGENT_S

    def priority() -> Urgency:
        return urgency if time.monotonic() < until_s else max(urgency, Urgency.AHEAD)

    async def run(steps: Steps[T]) -> T:
        return await models.scheduler.run(steps, priority, interrupt=reader.stop.request)

    blocks = await asyncio.to_thread(find_blocks, await run(reader.find()))
    for batch in _batches(blocks, BATCH_LENGTHS if eager else [2 * BATCH_LENGTHS[-1]]):
        yield await run(reader.read(batch))


def _batches(blocks: Sequence[Block], lengths: Sequence[int]) -> Iterator[list[Block]]:
    batch, length = list[Block](), 0.0
    for block in blocks:
        batch.append(block)
        length += sum(frame.width / frame.height for frame in block)
        if length >= lengths[0] or block is blocks[-1]:
            yield batch
            batch, length, lengths = [], 0, lengths[1:] or lengths


class _Reader:
    def __init__(self, ocr: PpOcr, pixels: Pixels) -> None:
        self._ocr, self._pixels = ocr, pixels
        self._angle = 0.0  # in which most of the text reads
        self._stretch = LATIN_STRETCH
        self.stop = Interruption()

    def find(self) -> Steps[list[RotatedRect]]:
        frames = yield from find_lines(self._ocr, self._pixels, self.stop)
        if len(frames) > MAX_LINES:
            raise LimitError(f"The image has {len(frames):,} lines; the limit is {MAX_LINES:,}.")
        frames = [facing(frame, 0) for frame in frames]
        lines = [frame for frame in frames if frame.width >= ELONGATED * frame.height]
        level, upright = ([f for f in lines if _is_level(f, 0) == wanted] for wanted in (1, 0))
        sideways = sum(f.width for f in upright) > 2 * sum(f.width for f in level)
        probes = sorted(upright if sideways else level, key=prominence, reverse=True)
        self._angle = 90 * sideways + 180 * (yield from self._is_upside_down(probes[:4]))
        return [facing(frame, self._angle) for frame in frames]

    def read(self, blocks: Sequence[Block]) -> Steps[list[PrintedParagraph]]:
        lines = iter((yield from self._lines([frame for block in blocks for frame in block])))
        paragraphs = []
        for block in blocks:
            printed = [next(lines) for _ in block]
            # Text along a page's edge or a book's spine runs either way.
            if not _is_level(block[0], self._angle) and _score(printed) < 0.97:
                other = yield from self._lines([frame.turned(2) for frame in reversed(block)])
                printed = max(printed, other, key=_score)
            paragraphs += split_paragraphs([line for line in printed if _is_text(line)])
            yield
        return paragraphs

    def _is_upside_down(self, frames: Sequence[RotatedRect]) -> Steps[bool]:
        """The model reads a few letters both ways up, until one way is clearly the surer."""
        lead = 0.0
        for frame in frames:
            start = frame.part(0, 0, min(frame.width, 6 * frame.height), frame.height)
            line = self._cut(start, QUICK_LINE_PX)
            up, down = yield from self._ocr.read([line, line[::-1, ::-1]], self.stop)
            if IDEOGRAPH.search(max(up, down, key=lambda reading: reading.confidence).text):
                self._stretch = 1
            lead += up.confidence - down.confidence
            if lead > 0.15 or lead < -0.4:
                break
        return lead < -0.1

    def _lines(self, frames: Sequence[RotatedRect]) -> Steps[list[PrintedLine]]:
        inks, quick = [], []
        for frame in frames:
            inks.append(found := text_style.measure(self._pixels, frame))
            height = max(found.frame.height, 0.5 * frame.height)
            tight = found.frame.grown(0.3 * height, (1.25 * height - found.frame.height) / 2)
            quick.append(self._cut(tight, QUICK_LINE_PX, self._stretch))
            yield
        readings = yield from self._ocr.read(quick, self.stop)
        doubtful = [index for index, reading in enumerate(readings) if _is_doubtful(reading)]
        again = [self._roomy_cut(frames[index], readings[index]) for index in doubtful]
        for index, second in zip(
            doubtful, (yield from self._ocr.read(again, self.stop)), strict=True
        ):
            if second.confidence > readings[index].confidence - 0.05:
                readings[index] = second
        return [PrintedLine(r.text, r.confidence, i) for r, i in zip(readings, inks, strict=True)]

    def _roomy_cut(self, frame: RotatedRect, first: RecognisedLine) -> Pixels:
        """Superscripts make a frame tall, which leaves its letters too few columns."""
        wanted = ROOMY_COLUMNS * len(first.text) * COLUMN_PX * frame.height / frame.width / LINE_PX
        return self._cut(frame, LINE_PX, min(max(wanted, 1), 2))

    def _cut(self, frame: RotatedRect, rows: int, stretch: float = 1) -> Pixels:
        columns = round(rows * stretch * frame.width / frame.height / COLUMN_PX) * COLUMN_PX
        columns = min(max(columns, 3 * COLUMN_PX), text_style.MAX_COLUMNS)
        return frame.cut(self._pixels, columns, rows)[..., :3]


def _is_level(frame: RotatedRect, angle: float) -> bool:
    return abs(frame.turn_to(angle)) < 45


def _is_doubtful(reading: RecognisedLine) -> bool:
    if reading.crowding > MAX_CROWDING and any(map(str.isdigit, reading.text)):
        return True  # 555 can come out as 55, with no sign of doubt
    # A short text gives the model too little to notice a slip by.
    return reading.doubt > (MAX_DOUBT if len(reading.text) > 4 else MAX_DOUBT / 10)


def _is_text(line: PrintedLine) -> bool:
    return line.confidence >= (TEXT_FROM if len(line.text) > 1 else LONE_CHARACTER_FROM)


def _score(lines: Sequence[PrintedLine]) -> float:
    return sum(line.confidence for line in lines) / len(lines)
