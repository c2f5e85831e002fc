"""Translates an image."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Generic, TypeVar

import regex

from quickturn.documents.images.drawing import draw
from quickturn.documents.images.files import ImageFile, ImagePage, ImageWriter
from quickturn.documents.images.layout import (
    IDEOGRAPH,
    PrintedParagraph,
    in_reading_order,
    prominence,
)
from quickturn.documents.images.ocr import read_batches, read_pixels
from quickturn.documents.images.typesetting import FontFace, faces_for
from quickturn.documents.messages import Box, ImageParagraph, ImageSource, Region, TranslatedImage
from quickturn.models.ppocr import Pixels
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError
from quickturn.runtime.pacing import together
from quickturn.runtime.remotes import served_by_all
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.text.languages import base_code, canonical, language_name, scripts_of
from quickturn.translation.detection import SAMPLE_CHARACTERS
from quickturn.translation.messages import Detection, Options
from quickturn.translation.service import BULK_AHEAD, TranslationService

T = TypeVar("T")

READABLE_SCRIPTS = {"Han", "Hiragana", "Katakana", "Greek"}  # and Latin
SURE_FROM = 0.9
SENTENCE_CHARACTERS = 30  # from this length a region may be in another language than the rest


class RegionLanguages(Generic[T]):
    """Signs and labels often give two languages, so each script is judged on its own."""

    def __init__(self, service: TranslationService, options: Options) -> None:
        self._service, self._options = service, options
        self.target = canonical(options.target)
        named = (options.source or "auto").lower() != "auto"
        self._named = canonical(options.source or "") if named else None
        if self._named and set(scripts_of(self._named)) - READABLE_SCRIPTS:
            raise InputError(
                f"{language_name(self._named)} cannot be read in images. "
                "Chinese, Japanese, Greek and languages in Latin letters can.",
                code="unsupported_language",
            )
        self._samples = {True: "", False: ""}  # by whether they have ideographs
        self._held: list[tuple[T, str]] = []

    async def settle(
        self, regions: Sequence[tuple[T, str]], *, last: bool = False
    ) -> list[tuple[T, str | None]]:
        """Those whose language is now clear, with None for any that needs no translation.

        The others wait for more text.
        """
        for _, text in regions:
            if _has_words(text) and len(self._samples[_is_ideographic(text)]) < SAMPLE_CHARACTERS:
                self._samples[_is_ideographic(text)] += f"{text}\n"
        usual = {key: await self._usual(key) for key, sample in self._samples.items() if sample}
        waiting, self._held, settled = [*self._held, *regions], [], list[tuple[T, str | None]]()
        for region, text in waiting:
            found = usual.get(_is_ideographic(text))
            if not _has_words(text) and not _is_ideographic(text):
                settled.append((region, None))
            elif last or (found and found.confidence >= SURE_FROM):
                # A lone ideograph in an image with no others is an icon, misread.
                lone = found is None and self._samples[False] and not self._named
                found = found or (None if lone else await self._usual(True, text))
                settled.append((region, await self._own(text, found.language) if found else None))
            else:
                self._held.append((region, text))
        return settled

    async def _usual(self, ideographic: bool, text: str = "") -> Detection:
        if self._named:  # text in the other script is not what the caller asked for
            matches = ideographic == ("Han" in scripts_of(self._named))
            return Detection(self._named if matches else "", 1)
        if not ideographic and self._samples[True]:  # brands, codes and units, beside ideographs
            return Detection("en", 1)
        return await self._detect(text or self._samples[ideographic])

    async def _own(self, text: str, usual: str) -> str | None:
        if not self._named and len(text) >= SENTENCE_CHARACTERS:
            own = await self._detect(text)
            if own.confidence >= 0.98 and base_code(own.language) != base_code(usual):
                return own.language
        return usual or None

    async def _detect(self, text: str) -> Detection:
        guesses = await self._service.detect(text, context=self._options.context)
        if guesses[0].confidence >= SURE_FROM:
            return guesses[0]
        return next((guess for guess in guesses if self.connects(guess.language)), guesses[0])

    def connects(self, source: str) -> bool:
        return source == self.target or (source, self.target) in self._service.pairs()


def _is_ideographic(text: str) -> bool:
    return bool(IDEOGRAPH.search(text))


def _has_words(text: str) -> bool:
    return bool(regex.search(r"\p{L}{2}", text))


Area = Sequence[int]  # x, y, width and height


class ImageService:
    def __init__(self, models: ModelRegistry, translation: TranslationService) -> None:
        self._models, self._translation = models, translation

    async def read(
        self, image: ImageSource, *, name: str = "The file", area: Area | None = None
    ) -> list[ImageParagraph]:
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
        self._sources = RegionLanguages[PrintedParagraph](service, options)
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
        self,
        writer: ImageWriter,
        page: ImagePage,
        box: Box,
        regions: dict[PrintedParagraph, Region],
    ) -> None:
        def faces(text: str, bold: bool) -> list[FontFace]:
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
