"""From pixels to paragraphs, the most prominent first."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from typing import TypeVar

from PIL import Image

from quickturn.documents.images import ink
from quickturn.documents.images.blocks import ELONGATED, Block, blocks_of, facing, prominence
from quickturn.documents.images.files import Page
from quickturn.documents.images.finding import find_lines
from quickturn.documents.images.frames import Frame
from quickturn.documents.images.messages import Box, Paragraph
from quickturn.documents.images.ordering import in_reading_order
from quickturn.documents.images.paragraphs import (
    IDEOGRAPH,
    PrintedLine,
    PrintedParagraph,
    paragraphs_of,
)
from quickturn.models.onnx.session import Interruption
from quickturn.models.ppocr import COLUMN_PX, LINE_PX, Pixels, PpOcr, RecognisedLine
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import LimitError
from quickturn.runtime.scheduler import Steps, Urgency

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
) -> list[Paragraph]:
    """In reading order."""
    return await read_pixels(models, (await asyncio.to_thread(Page.of, image)).pixels, urgency)


async def read_pixels(
    models: ModelRegistry, pixels: Pixels, urgency: Urgency, area: Box | None = None
) -> list[Paragraph]:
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

    blocks = await asyncio.to_thread(blocks_of, await run(reader.find()))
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

    def find(self) -> Steps[list[Frame]]:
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
            paragraphs += paragraphs_of([line for line in printed if _is_text(line)])
            yield
        return paragraphs

    def _is_upside_down(self, frames: Sequence[Frame]) -> Steps[bool]:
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

    def _lines(self, frames: Sequence[Frame]) -> Steps[list[PrintedLine]]:
        inks, quick = [], []
        for frame in frames:
            inks.append(found := ink.measure(self._pixels, frame))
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

    def _roomy_cut(self, frame: Frame, first: RecognisedLine) -> Pixels:
        """Superscripts make a frame tall, which leaves its letters too few columns."""
        wanted = ROOMY_COLUMNS * len(first.text) * COLUMN_PX * frame.height / frame.width / LINE_PX
        return self._cut(frame, LINE_PX, min(max(wanted, 1), 2))

    def _cut(self, frame: Frame, rows: int, stretch: float = 1) -> Pixels:
        columns = round(rows * stretch * frame.width / frame.height / COLUMN_PX) * COLUMN_PX
        columns = min(max(columns, 3 * COLUMN_PX), ink.MAX_COLUMNS)
        return frame.cut(self._pixels, columns, rows)[..., :3]


def _is_level(frame: Frame, angle: float) -> bool:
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
