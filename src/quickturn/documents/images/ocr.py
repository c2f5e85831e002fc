"""OCR: detects the lines of text in an image and reads them, the most prominent first."""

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

from quickturn.documents.images.files import ImagePage
from quickturn.documents.images.geometry import RotatedRect, resize
from quickturn.documents.images.layout import (
    LineBlock,
    PrintedLine,
    PrintedParagraph,
    find_blocks,
    has_ideographs,
    in_reading_order,
    prominence,
    split_paragraphs,
)
from quickturn.documents.images.scanned import ScannedParagraph
from quickturn.documents.images.text_style import (
    MAX_CROP_COLUMNS,
    TextStyle,
    measure_style,
    split_at_rules,
)
from quickturn.documents.messages import Box, ImageParagraph
from quickturn.models.onnx.session import Interruption
from quickturn.models.ppocr import COLUMN_PX, LINE_PX, STRIDE_PX, Pixels, PpOcr, RecognisedLine
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import LimitError
from quickturn.runtime.scheduler import Steps, Urgency

T = TypeVar("T")

MAX_LINES = 5000
URGENT_S = 1.0  # after this, a large image gives way to other people's messages
# The length of text in each batch, in line heights. The last value holds from then on.
STREAMED_BATCH_LENGTHS = (0, 60, 120)  # the first is one block, and the next ones fill every core
BULK_BATCH_LENGTHS = (240,)
# The area of the copy on which lines are first looked for, for each screenful of an image
FIRST_SEARCH_PIXELS = 240_000
PAGE_SEARCH_PIXELS = 2_000_000  # or the small print of a letterhead or a footer is lost


async def read_paragraphs(
    models: ModelRegistry, image: Image.Image, urgency: Urgency = Urgency.BULK
) -> list[ScannedParagraph]:
    """Read the paragraphs of a scanned page, in reading order."""
    page = await asyncio.to_thread(ImagePage.from_image, image)
    found = await _read_in_order(models, page.pixels, urgency, PAGE_SEARCH_PIXELS)
    return await asyncio.to_thread(lambda: [one.to_scanned(page.pixels.shape) for one in found])


async def read_pixels(
    models: ModelRegistry, pixels: Pixels, urgency: Urgency, area: Box
) -> list[ImageParagraph]:
    """Read paragraphs in reading order. `area` is where the pixels lie in a larger image."""
    found = await _read_in_order(models, pixels, urgency, FIRST_SEARCH_PIXELS)
    return await asyncio.to_thread(lambda: [paragraph.to_result(area) for paragraph in found])


async def _read_in_order(
    models: ModelRegistry, pixels: Pixels, urgency: Urgency, search_pixels: int
) -> list[PrintedParagraph]:
    batches = read_batches(models, pixels, urgency, BULK_BATCH_LENGTHS, search_pixels)
    async with aclosing(batches):
        found = [paragraph async for batch in batches for paragraph in batch]
    return await asyncio.to_thread(in_reading_order, found)


async def read_batches(
    models: ModelRegistry,
    pixels: Pixels,
    urgency: Urgency,
    batch_lengths: Sequence[int],
    search_pixels: int = FIRST_SEARCH_PIXELS,
) -> AsyncGenerator[list[PrintedParagraph]]:
    """Yield the paragraphs a batch at a time, the most prominent first."""
    reader = _ImageReader(await models.ocr(), pixels)
    urgent_until_s = time.monotonic() + URGENT_S

    def priority() -> Urgency:
        return urgency if time.monotonic() < urgent_until_s else max(urgency, Urgency.AHEAD)

    async def run(steps: Steps[T]) -> T:
        return await models.scheduler.run(steps, priority, interrupt=reader.stop.request)

    lines = await run(reader.find_lines(search_pixels))
    blocks = await asyncio.to_thread(find_blocks, lines)
    for batch in _batches(blocks, batch_lengths):
        yield await run(reader.read_blocks(batch))


def _batches(blocks: Sequence[LineBlock], lengths: Sequence[int]) -> Iterator[list[LineBlock]]:
    batch: list[LineBlock] = []
    length = 0.0
    for block in blocks:
        batch.append(block)
        length += sum(line.width / line.height for line in block)
        if length >= lengths[0]:
            yield batch
            batch = []
            length = 0
            lengths = lengths[1:] or lengths
    if batch:
        yield batch


# Recognition

ELONGATED_FROM = 1.6  # a rectangle that is squarer says nothing of its direction
# A line at this height takes half the time of one at the model's own, which is kept for doubts.
QUICK_LINE_PX = 32
MAX_DOUBT = 0.2
MAX_CROWDING = 0.6
# Latin letters are narrow, and at that height one line in five lost a letter unless stretched.
LATIN_STRETCH = 1.1
COLUMNS_PER_CHARACTER = 2.2  # in the second reading
# With less confidence than these, it is a pattern or an icon.
TEXT_CONFIDENCE = 0.65
LONE_CHARACTER_CONFIDENCE = 0.95


class _ImageReader:
    """Reads one image, in steps for the scheduler."""

    def __init__(self, ocr: PpOcr, pixels: Pixels) -> None:
        self._ocr = ocr
        self._pixels = pixels
        self._angle = 0.0  # at which most of the text reads
        self._stretch = LATIN_STRETCH
        self.stop = Interruption()

    def find_lines(self, search_pixels: int) -> Steps[list[RotatedRect]]:
        """Detect the lines, work out which way up the page is, and orient them to it."""
        rects = yield from _detect_lines(self._ocr, self._pixels, search_pixels, self.stop)
        if len(rects) > MAX_LINES:
            raise LimitError(f"The image has {len(rects):,} lines; the limit is {MAX_LINES:,}.")
        rects = [_orient(rect, 0) for rect in rects]
        elongated = [rect for rect in rects if rect.width >= ELONGATED_FROM * rect.height]
        horizontal = [rect for rect in elongated if _runs_at(rect, 0)]
        vertical = [rect for rect in elongated if not _runs_at(rect, 0)]
        is_sideways = _total_width(vertical) > 2 * _total_width(horizontal)
        samples = sorted(vertical if is_sideways else horizontal, key=prominence, reverse=True)
        is_upside_down = yield from self._is_upside_down(samples[:4])
        self._angle = 90 if is_sideways else 0
        if is_upside_down:
            self._angle += 180
        upright = (_orient(rect, self._angle) for rect in rects)
        return [cell for rect in upright for cell in split_at_rules(self._pixels, rect)]

    def _is_upside_down(self, samples: Sequence[RotatedRect]) -> Steps[bool]:
        """Read a few letters of each line both ways up, until one way is clearly the surer.

        This also shows whether the text is Chinese or Japanese, which needs no stretching.
        """
        lead = 0.0
        for rect in samples:
            start = rect.part(0, 0, min(rect.width, 6 * rect.height), rect.height)
            crop = self._crop(start, QUICK_LINE_PX)
            upright, inverted = yield from self._ocr.read([crop, crop[::-1, ::-1]], self.stop)
            surer = max(upright, inverted, key=lambda reading: reading.confidence)
            if has_ideographs(surer.text):
                self._stretch = 1
            lead += upright.confidence - inverted.confidence
            if lead > 0.15 or lead < -0.4:
                break
        return lead < -0.1

    def read_blocks(self, blocks: Sequence[LineBlock]) -> Steps[list[PrintedParagraph]]:
        all_lines = yield from self._read_lines([rect for block in blocks for rect in block])
        remaining = iter(all_lines)
        paragraphs = []
        for block in blocks:
            lines = [next(remaining) for _ in block]
            # Text along a page's edge or a book's spine runs either way.
            if not _runs_at(block[0], self._angle) and _mean_confidence(lines) < 0.97:
                turned = yield from self._read_lines([rect.turned(2) for rect in reversed(block)])
                lines = max(lines, turned, key=_mean_confidence)
            paragraphs += split_paragraphs([line for line in lines if _is_text(line)])
            yield
        return paragraphs

    def _read_lines(self, rects: Sequence[RotatedRect]) -> Steps[list[PrintedLine]]:
        """Read each line at a small size, and again at full size if that leaves a doubt."""
        styles = []
        crops = []
        for rect in rects:
            style = measure_style(self._pixels, rect)
            styles.append(style)
            crops.append(self._quick_crop(rect, style))
            yield
        readings = yield from self._ocr.read(crops, self.stop)

        doubtful = [index for index, reading in enumerate(readings) if _is_doubtful(reading)]
        crops = [self._full_size_crop(rects[index], readings[index]) for index in doubtful]
        second_readings = yield from self._ocr.read(crops, self.stop)
        for index, second in zip(doubtful, second_readings, strict=True):
            if second.confidence > readings[index].confidence - 0.05:
                readings[index] = second
        return [
            PrintedLine(reading.text, reading.confidence, style)
            for reading, style in zip(readings, styles, strict=True)
        ]

    def _quick_crop(self, detected: RotatedRect, style: TextStyle) -> Pixels:
        """Crop close around a line's letters, so that they are as large as they can be."""
        height = max(style.rect.height, 0.5 * detected.height)
        padded = style.rect.grown(0.3 * height, (1.25 * height - style.rect.height) / 2)
        return self._crop(padded, QUICK_LINE_PX, self._stretch)

    def _full_size_crop(self, rect: RotatedRect, first: RecognisedLine) -> Pixels:
        """Crop at the model's own height, stretched if superscripts left too few columns."""
        wanted_px = COLUMNS_PER_CHARACTER * len(first.text) * COLUMN_PX
        stretch = wanted_px * rect.height / rect.width / LINE_PX
        return self._crop(rect, LINE_PX, min(max(stretch, 1), 2))

    def _crop(self, rect: RotatedRect, rows: int, stretch: float = 1) -> Pixels:
        columns = round(rows * stretch * rect.width / rect.height / COLUMN_PX) * COLUMN_PX
        columns = min(max(columns, 3 * COLUMN_PX), MAX_CROP_COLUMNS)
        return rect.crop(self._pixels, columns, rows)[..., :3]


def _orient(rect: RotatedRect, page_angle: float) -> RotatedRect:
    """Turn a line to read as its page does. One that runs across the page reads downwards."""
    turn = rect.angle_to(page_angle)
    if rect.width < ELONGATED_FROM * rect.height:
        return rect.turned(round(turn / 90))
    return rect if -125 < turn <= 55 else rect.turned(2)


def _runs_at(rect: RotatedRect, angle: float) -> bool:
    return abs(rect.angle_to(angle)) < 45


def _total_width(rects: Sequence[RotatedRect]) -> float:
    return sum(rect.width for rect in rects)


def _is_doubtful(reading: RecognisedLine) -> bool:
    if reading.crowding > MAX_CROWDING and any(letter.isdigit() for letter in reading.text):
        return True  # 555 can come out as 55, with no sign of doubt
    # A short text gives the model too little to notice a slip by.
    return reading.doubt > (MAX_DOUBT if len(reading.text) > 4 else MAX_DOUBT / 10)


def _is_text(line: PrintedLine) -> bool:
    return line.confidence >= (TEXT_CONFIDENCE if len(line.text) > 1 else LONE_CHARACTER_CONFIDENCE)


def _mean_confidence(lines: Sequence[PrintedLine]) -> float:
    return sum(line.confidence for line in lines) / len(lines)


# Detection. The search is on a small copy of the image, and on a larger one only if need be.

# This area is of one screenful. A long screenshot is several, all searched at one scale.
MAX_SEARCH_PIXELS = 4_000_000
SCREEN_ASPECT = 2.4
MAX_SEARCH_PIXELS_IN_ALL = 30_000_000
MAX_ENLARGEMENT = 2
RETRY_ENLARGEMENT = 2.5  # when the first search finds nothing
TILE_PX = 800
TILE_OVERLAP_PX = 64
# The model marks only the core of a line. These are its makers' values for getting the line back.
PIXEL_THRESHOLD = 0.3
LINE_THRESHOLD = 0.5
UNCLIP_RATIO = 1.6
THIN_CORE_PX = 4.0  # lines whose cores are thinner than this get lost, or run together
WANTED_CORE_PX = 6.0


@dataclass(frozen=True)
class _LineCore:
    """The strip along the middle of a line that the detector marks, with its mean probability."""

    rect: RotatedRect
    score: float


def _detect_lines(
    ocr: PpOcr, image: Pixels, search_pixels: int, stop: Interruption
) -> Steps[list[RotatedRect]]:
    """Return a rectangle for each line, whose width is its longer side, read in any direction."""
    short, long = sorted(image.shape[:2])
    screen_pixels = short * min(long, SCREEN_ASPECT * short)
    max_scale = min(
        math.sqrt(MAX_SEARCH_PIXELS / screen_pixels),
        math.sqrt(MAX_SEARCH_PIXELS_IN_ALL / (short * long)),
        MAX_ENLARGEMENT if screen_pixels < FIRST_SEARCH_PIXELS else 1.25,
    )
    first_scale = min(math.sqrt(search_pixels / screen_pixels), max_scale, 1)
    scale = first_scale
    while True:
        probabilities = yield from _text_probabilities(ocr, image, scale, stop)
        cores = list(_find_cores(probabilities))
        sure = [core for core in cores if core.score >= LINE_THRESHOLD]
        wanted = scale * _needed_enlargement(cores) if sure else first_scale * RETRY_ENLARGEMENT
        next_scale = min(wanted, max_scale)
        if next_scale < 1.2 * scale:
            return [_line_around(core.rect, scale) for core in sure]
        scale = next_scale


def _needed_enlargement(cores: Sequence[_LineCore]) -> float:
    """Return how much larger a copy the smallest text calls for."""
    lines = [core for core in cores if core.rect.width >= 3 * core.rect.height and core.score > 0.4]
    small = [core.rect for core in lines if core.rect.height < THIN_CORE_PX or core.score < 0.7]
    if _total_width(small) <= 0.1 * _total_width([core.rect for core in lines]):
        return 1
    usual_px = float(np.median([rect.height for rect in small]))
    return min(max(WANTED_CORE_PX / usual_px, 1.5), 2.5)


def _text_probabilities(
    ocr: PpOcr, image: Pixels, scale: float, stop: Interruption
) -> Steps[NDArray[np.float32]]:
    """Run the detector, tile by tile, on a scaled copy of the image."""
    rows = max(round(image.shape[0] * scale), 1)
    columns = max(round(image.shape[1] * scale), 1)
    scaled = np.ascontiguousarray(resize(image, columns, rows)[..., :3])
    # Text that touches the edge, as in a crop of one line, is found only with space around it.
    margin = STRIDE_PX // 2 if min(rows, columns) < 4 * STRIDE_PX else 0
    padded = _pad(scaled, margin)
    probabilities = np.empty(padded.shape[:2], np.float32)
    for (down, top), (across, left) in product(_tiles(padded.shape[0]), _tiles(padded.shape[1])):
        tile = yield from ocr.mark(padded[down, across], stop)
        probabilities[down, across][top:, left:] = tile[top:, left:]
    return probabilities[margin : margin + rows, margin : margin + columns]


def _pad(image: Pixels, margin: int) -> Pixels:
    """Add a margin all round, and more below and on the right to reach the model's stride."""
    rows, columns = image.shape[:2]
    below = margin + -(rows + 2 * margin) % STRIDE_PX
    right = margin + -(columns + 2 * margin) % STRIDE_PX
    colour = np.median(np.concatenate([image[-1], image[:, -1]]), axis=0).tolist()
    return np.asarray(
        cv2.copyMakeBorder(image, margin, below, margin, right, cv2.BORDER_CONSTANT, value=colour)
    )


def _tiles(length: int) -> list[tuple[slice, int]]:
    """Split an axis into tiles, each with how much of its start is better taken from the last."""
    span = max(length - TILE_OVERLAP_PX, 1)
    count = math.ceil(span / (TILE_PX - TILE_OVERLAP_PX))
    step = math.ceil(span / count / STRIDE_PX) * STRIDE_PX
    return [
        (slice(start, start + step + TILE_OVERLAP_PX), TILE_OVERLAP_PX // 2 if start else 0)
        for start in range(0, span, step)
    ]


def _find_cores(probabilities: NDArray[np.float32]) -> Iterator[_LineCore]:
    is_text = (probabilities > PIXEL_THRESHOLD).astype(np.uint8)
    outlines, _ = cv2.findContours(is_text, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for outline in outlines:
        left, top, width, height = cv2.boundingRect(outline)
        if max(width, height) < 3:
            continue
        (x, y), sides, angle = cv2.minAreaRect(outline)
        # Steps of a pixel, or the shape of one letter, would tilt a line that is level.
        if min(width, height) <= max(1.15 * min(sides), min(sides) + 0.5) + 1:
            rect = RotatedRect(left + width / 2, top + height / 2, width, height)
        else:
            rect = RotatedRect(x + 0.5, y + 0.5, sides[0] + 1, sides[1] + 1, angle)
        inside = np.zeros((height, width), np.uint8)
        cv2.drawContours(inside, [outline], 0, [1], cv2.FILLED, offset=(-left, -top))
        score = cv2.mean(probabilities[top : top + height, left : left + width], inside)[0]
        yield _LineCore(rect.turned(1 if rect.height > rect.width else 0), score)


def _line_around(core: RotatedRect, scale: float) -> RotatedRect:
    """Grow a core to its whole line, in pixels of the original image."""
    reach = UNCLIP_RATIO * core.width * core.height / (2 * (core.width + core.height))
    line = core.grown(reach, reach)
    return RotatedRect(
        line.x / scale, line.y / scale, line.width / scale, line.height / scale, line.angle
    )
