"""An image's way to its translation: decode, read, translate each region, draw, encode."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from quickturn.documents.images.blocks import prominence
from quickturn.documents.images.drawing import draw
from quickturn.documents.images.files import ImageFile, ImageWriter, Page
from quickturn.documents.images.fonts import Face, faces_for
from quickturn.documents.images.messages import Box, ImageSource, Paragraph, Region, TranslatedImage
from quickturn.documents.images.ordering import in_reading_order
from quickturn.documents.images.paragraphs import PrintedParagraph
from quickturn.documents.images.reading import read_batches, read_pixels
from quickturn.documents.images.sources import Sources
from quickturn.models.ppocr import Pixels
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError
from quickturn.runtime.pacing import together
from quickturn.runtime.remotes import served_by_all
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.translation.messages import Options
from quickturn.translation.service import BULK_AHEAD, TranslationService

Area = Sequence[int]  # x, y, width and height


class ImageService:
    def __init__(self, models: ModelRegistry, translation: TranslationService) -> None:
        self._models, self._translation = models, translation

    async def read(
        self, image: ImageSource, *, name: str = "The file", area: Area | None = None
    ) -> list[Paragraph]:
        """Every page's paragraphs, in reading order."""
        file, found = await asyncio.to_thread(ImageFile, image, name), []
        for index in range(len(file.sizes)):
            pixels = (await asyncio.to_thread(file.page, index)).pixels
            box = _clipped(area, pixels)
            found += await read_pixels(self._models, _part(pixels, box), Urgency.REQUEST, box)
        return found

    async def translate(
        self,
        image: ImageSource,
        options: Options,
        *,
        name: str = "The file",
        area: Area | None = None,
        output_format: str | None = None,
        urgency: Urgency = Urgency.REQUEST,
    ) -> TranslatedImage:
        stream = self.stream(
            image, options, name=name, area=area, output_format=output_format, urgency=urgency
        )
        async with aclosing(stream):
            [whole] = [event async for event in stream if isinstance(event, TranslatedImage)]
        return whole

    async def stream(
        self,
        image: ImageSource,
        options: Options,
        *,
        name: str = "The file",
        area: Area | None = None,
        output_format: str | None = None,
        urgency: Urgency = Urgency.REQUEST,
    ) -> AsyncGenerator[Region | TranslatedImage]:
        """Each region as it is ready, then the whole. The `output_format` "none" draws nothing."""
        file = await asyncio.to_thread(ImageFile, image, name)
        writer = None if output_format == "none" else ImageWriter(file, output_format)
        job = _Job(self._models, self._translation, options, urgency)
        await job.check()
        sizes, regions = [], list[Region]()
        for index in range(len(file.sizes)):
            page = await asyncio.to_thread(file.page, index)
            box, done = _clipped(area, page.pixels), dict[PrintedParagraph, Region]()
            async with aclosing(job.regions(_part(page.pixels, box), box, index)) as stream:
                async for paragraph, region in stream:
                    done[paragraph] = region
                    yield region
            regions += map(done.__getitem__, await asyncio.to_thread(in_reading_order, list(done)))
            sizes.append(page.pixels.shape[1::-1])
            if writer:
                await job.draw(writer, page, box, done)
        await job.check_outcome(regions)
        kind, data = (writer.format, writer.data()) if writer else (file.format, b"")
        (width, height), served_by = sizes[0], served_by_all(job.servers)
        yield TranslatedImage(tuple(regions), width, height, kind, data, served_by)


class _Job:
    def __init__(
        self, models: ModelRegistry, service: TranslationService, options: Options, urgency: Urgency
    ) -> None:
        self._models, self._service, self._urgency = models, service, urgency
        self._options = replace(options, format="text", alternatives=0)
        self._sources = Sources[PrintedParagraph](service, options)
        self.servers: set[str] = set()

    async def check(self) -> None:
        """A named pair that has no model fails before the image is read."""
        await self._service.translate([""], self._options)

    async def check_outcome(self, regions: Sequence[Region]) -> None:
        """A stray language is left as it is, but an image that is mostly in one is refused."""
        lengths = {True: 0, False: 0}
        for region in regions:
            if region.source:
                lengths[self._sources.connects(region.source)] += len(region.text.encode())
        if lengths[False] > lengths[True]:
            stray = (r for r in regions if r.source and not self._sources.connects(r.source))
            longest = max(stray, key=lambda region: len(region.text))
            await self._translated([longest.text], longest.source)

    async def regions(
        self, pixels: Pixels, box: Box, page: int
    ) -> AsyncGenerator[tuple[PrintedParagraph, Region]]:
        async with aclosing(
            read_batches(self._models, pixels, self._urgency, eager=True)
        ) as batches:
            while True:
                batch = await anext(batches, None)
                read = sorted(batch or [], key=lambda p: -prominence(p.lines[0].ink.frame))
                settled = await self._sources.settle(
                    [(p, p.text) for p in read], last=batch is None
                )
                translations = await self._translations(settled)
                for paragraph, source in settled:
                    text, target = translations.get(paragraph, paragraph.text), self._sources.target
                    facts = vars(paragraph.described(box))
                    yield (
                        paragraph,
                        Region(**facts, translation=text, source=source, target=target, page=page),
                    )
                if batch is None:
                    return

    async def draw(
        self, writer: ImageWriter, page: Page, box: Box, regions: dict[PrintedParagraph, Region]
    ) -> None:
        def faces(text: str, bold: bool) -> list[Face]:
            return faces_for(self._models, text, self._sources.target, bold=bold)

        def work() -> None:
            pixels = page.pixels.copy()
            draw(
                _part(pixels, box), {p: region.translation for p, region in regions.items()}, faces
            )
            writer.add(replace(page, pixels=pixels))

        await in_daemon_thread(work)  # a font may have to be downloaded

    async def _translations(
        self, settled: Sequence[tuple[PrintedParagraph, str | None]]
    ) -> dict[PrintedParagraph, str]:
        groups: dict[str, list[PrintedParagraph]] = {}
        for paragraph, source in settled:
            if source and self._sources.connects(source):
                groups.setdefault(source, []).append(paragraph)
        texts = await together(self._translated([p.text for p in g], s) for s, g in groups.items())
        pairs = zip(groups.values(), texts, strict=True)
        return {p: text for group, done in pairs for p, text in zip(group, done, strict=True)}

    async def _translated(self, texts: list[str], source: str | None) -> list[str]:
        options = replace(self._options, source=source)
        if self._urgency is Urgency.BULK:  # `translate` would take a short text for a live message
            async with aclosing(self._service.each(texts, options, BULK_AHEAD)) as each:
                done = [translation async for translation in each]
        else:
            done = await self._service.translate(texts, options)
        self.servers.update(translation.served_by for translation in done)
        return [translation.text for translation in done]


def _clipped(area: Area | None, pixels: Pixels) -> Box:
    rows, columns = pixels.shape[:2]
    if area is None:
        return Box(0, 0, columns, rows)
    if len(area) != 4 or not all(isinstance(number, int) for number in area):
        raise InputError("The area is four whole numbers of pixels: x, y, width and height.")
    x, y, width, height = area
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, columns), min(y + height, rows)
    if left >= right or top >= bottom:
        raise InputError(f"The area holds no part of the image, which is {columns} by {rows}.")
    return Box(left, top, right - left, bottom - top)


def _part(pixels: Pixels, box: Box) -> Pixels:
    return pixels[box.y : box.y + box.height, box.x : box.x + box.width]
