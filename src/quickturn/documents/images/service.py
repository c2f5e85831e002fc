"""Translates an image: decode it, read it, translate each region, draw and encode it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

import regex

from quickturn.documents.images.drawing import Placement, draw_translations
from quickturn.documents.images.files import ImageFile, ImagePage, ImageWriter
from quickturn.documents.images.findings import (
    DOUBTFUL_BELOW,
    DOUBTFUL_READING,
    FIRST_FRAME_ONLY,
    SET_SMALL,
    SMALL_BELOW,
)
from quickturn.documents.images.layout import (
    PrintedParagraph,
    has_ideographs,
    in_reading_order,
    prominence,
)
from quickturn.documents.images.ocr import STREAMED_BATCH_LENGTHS, read_batches, read_pixels
from quickturn.documents.images.typesetting import find_fonts
from quickturn.documents.messages import Box, ImageParagraph, ImageSource, Region, TranslatedImage
from quickturn.documents.review import Finding, ReviewItem, finding_of
from quickturn.models.ppocr import Pixels
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError
from quickturn.runtime.remotes import served_by_all
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import in_daemon_thread, together
from quickturn.text.languages import base_code, canonical, language_name, scripts_of
from quickturn.text.scripts import HAN_KANA
from quickturn.translation.detection import SAMPLE_CHARACTERS
from quickturn.translation.messages import Detection, Options, Translation
from quickturn.translation.service import BULK_AHEAD, TranslationService

T = TypeVar("T")
Area = Sequence[int]  # x, y, width and height

READABLE_SCRIPTS = {"Han", "Hiragana", "Katakana", "Greek"}  # and Latin
SURE_CONFIDENCE = 0.9
# A region this long may be in another language than the rest, if detection is this sure of it.
SENTENCE_CHARACTERS = 30
OWN_LANGUAGE_CONFIDENCE = 0.98


class ImageService:
    """Reads and translates images.

    Errors call an image by `name` if it is given as bytes. With `area`, only that part is read.
    """

    def __init__(self, models: ModelRegistry, translation: TranslationService) -> None:
        self._models = models
        self._translation = translation

    async def read(
        self, image: ImageSource, *, name: str = "The file", area: Area | None = None
    ) -> list[ImageParagraph]:
        """Return every page's paragraphs, in reading order."""
        file = await asyncio.to_thread(ImageFile, image, name)
        paragraphs = []
        for index in range(len(file.sizes)):
            page = await asyncio.to_thread(file.page, index)
            box = _checked_area(area, page)
            pixels = _view(page.pixels, box)
            paragraphs += await read_pixels(self._models, pixels, Urgency.REQUEST, box)
        return paragraphs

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
        """Return the translated image, with its regions."""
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
        """Yield each region as it is ready, then the whole. The format "none" draws nothing."""
        file = await asyncio.to_thread(ImageFile, image, name)
        writer = None if output_format == "none" else ImageWriter(file, output_format)
        translator = _RegionTranslator(self._models, self._translation, options, urgency)
        await translator.check_languages()
        regions: list[Region] = []
        upright_sizes = []
        for index in range(len(file.sizes)):
            page = await asyncio.to_thread(file.page, index)
            upright_sizes.append(page.size)
            box = _checked_area(area, page)
            translated: dict[PrintedParagraph, Region] = {}
            async with aclosing(translator.translate_page(page, box, index)) as results:
                async for paragraph, region in results:
                    translated[paragraph] = region
                    yield region
            ordered = await asyncio.to_thread(in_reading_order, list(translated))
            regions += [translated[paragraph] for paragraph in ordered]
            if writer:
                for region in await self._draw(writer, page, box, translated, translator.target):
                    translator.report(region, Finding("in_doubt", SET_SMALL))
        await translator.check_mostly_translated(regions)
        width, height = upright_sizes[0]
        review = translator.review(regions, len(file.sizes))
        if file.unread_frames:
            frames = f"{file.unread_frames + 1:,} frames"
            review += (ReviewItem("untranslated", FIRST_FRAME_ONLY, frames),)
        yield TranslatedImage(
            tuple(regions),
            width,
            height,
            format=writer.format if writer else file.format,
            data=writer.data() if writer else b"",
            served_by=served_by_all(translator.servers),
            review=review,
        )

    async def _draw(
        self,
        writer: ImageWriter,
        page: ImagePage,
        box: Box,
        regions: dict[PrintedParagraph, Region],
        language: str,
    ) -> list[Region]:
        """Add a page with its translations to the output. Return those that came out very small."""
        translations = {paragraph: region.translation for paragraph, region in regions.items()}
        fonts = partial(find_fonts, self._models, language=language)

        def draw() -> list[Placement]:
            pixels = page.pixels.copy()
            placements = draw_translations(_view(pixels, box), translations, fonts)
            writer.add(replace(page, pixels=pixels))
            return placements

        placements = await in_daemon_thread(draw)  # a font may have to be downloaded
        return [
            regions[placement.paragraph]
            for placement in placements
            if placement.layout.size_px < SMALL_BELOW * placement.paragraph.size_px
        ]


def _checked_area(area: Area | None, page: ImagePage) -> Box:
    """Return the part of an area that lies on the page, or the whole page if there is no area."""
    columns, rows = page.size
    if area is None:
        return Box(0, 0, columns, rows)
    if len(area) != 4 or not all(isinstance(number, int) for number in area):
        raise InputError("The area is four whole numbers of pixels: x, y, width and height.")
    x, y, width, height = area
    left = max(x, 0)
    top = max(y, 0)
    right = min(x + width, columns)
    bottom = min(y + height, rows)
    if left >= right or top >= bottom:
        raise InputError(f"The area holds no part of the image, which is {columns} by {rows}.")
    return Box(left, top, right - left, bottom - top)


def _view(pixels: Pixels, box: Box) -> Pixels:
    return pixels[box.y : box.y + box.height, box.x : box.x + box.width]


class _RegionTranslator:
    """Reads and translates the regions of one image file, each from its own language."""

    def __init__(
        self, models: ModelRegistry, service: TranslationService, options: Options, urgency: Urgency
    ) -> None:
        self._models = models
        self._service = service
        self._urgency = urgency
        self._options = replace(options, format="text", alternatives=0)
        self._languages = RegionLanguages[PrintedParagraph](service, options)
        self.target = self._languages.target
        self.servers: set[str] = set()  # that translated any of it
        self._findings = defaultdict[Region, list[Finding]](list)

    def report(self, region: Region, finding: Finding | None) -> None:
        """Put a region on the review list, if there is something to say."""
        if finding:
            self._findings[region].append(finding)

    def review(self, regions: Sequence[Region], page_count: int) -> tuple[ReviewItem, ...]:
        """Return what was reported of some regions."""
        return tuple(
            ReviewItem(
                kind,
                reason,
                region.text,
                "" if region.translation == region.text else region.translation,
                f"page {region.page + 1}" if page_count > 1 else "",
            )
            for region in regions
            for kind, reason in self._findings.get(region, ())
        )

    async def check_languages(self) -> None:
        """Refuse a named pair that has no model, before the image is read."""
        await self._service.translate([""], self._options)

    async def check_mostly_translated(self, regions: Sequence[Region]) -> None:
        """Refuse an image that is mostly in a language that has no model. A few words may be."""
        translated: list[Region] = []
        untranslated: list[Region] = []
        for region in regions:
            if region.source and self._languages.can_translate(region.source):
                translated.append(region)
            elif region.source:
                untranslated.append(region)
        if _text_bytes(untranslated) > _text_bytes(translated):
            longest = max(untranslated, key=lambda region: len(region.text))
            await self._translate([longest.text], longest.source)  # which raises the usual error

    async def translate_page(
        self, page: ImagePage, box: Box, index: int
    ) -> AsyncGenerator[tuple[PrintedParagraph, Region]]:
        """Yield each paragraph in a box of a page with its region, the most prominent first."""
        pixels = _view(page.pixels, box)
        batches = read_batches(self._models, pixels, self._urgency, STREAMED_BATCH_LENGTHS)
        async with aclosing(batches):
            async for batch in batches:
                batch.sort(key=lambda paragraph: prominence(paragraph.lines[0].rect), reverse=True)
                texts = [(paragraph, paragraph.text) for paragraph in batch]
                for result in await self._regions(await self._languages.decide(texts), box, index):
                    yield result
        rest = await self._languages.decide([], last=True)
        for result in await self._regions(rest, box, index):
            yield result

    async def _regions(
        self, paragraphs: Sequence[tuple[PrintedParagraph, str | None]], box: Box, page: int
    ) -> list[tuple[PrintedParagraph, Region]]:
        """Translate paragraphs, each given with its language, and describe them as regions."""
        by_language: dict[str, list[PrintedParagraph]] = {}
        for paragraph, source in paragraphs:
            if source and self._languages.can_translate(source):
                by_language.setdefault(source, []).append(paragraph)
        results = await together(
            self._translate([paragraph.text for paragraph in group], source)
            for source, group in by_language.items()
        )
        translations: dict[PrintedParagraph, Translation] = {}
        for group, translated in zip(by_language.values(), results, strict=True):
            translations.update(zip(group, translated, strict=True))

        regions = []
        for paragraph, source in paragraphs:
            result = translations.get(paragraph)
            region = Region(
                **vars(paragraph.to_result(box)),
                translation=result.text if result else paragraph.text,
                source=source,
                target=self.target,
                page=page,
                verdicts=result.verdicts if result else (),
            )
            self.report(region, finding_of(region.text, result) if result else _left_out(region))
            if any(line.confidence < DOUBTFUL_BELOW for line in paragraph.lines):
                self.report(region, Finding("in_doubt", DOUBTFUL_READING))
            regions.append((paragraph, region))
        return regions

    async def _translate(self, texts: list[str], source: str | None) -> list[Translation]:
        options = replace(self._options, source=source)
        if self._urgency is Urgency.BULK:  # `translate` would take a short text for a live message
            async with aclosing(self._service.each(texts, options, BULK_AHEAD)) as each:
                translations = [translation async for translation in each]
        else:
            translations = await self._service.translate(texts, options)
        self.servers.update(translation.served_by for translation in translations)
        return translations


def _left_out(region: Region) -> Finding | None:
    """Say why a region with words was not sent to be translated."""
    if region.source:
        return Finding("untranslated", f"There is no model from {language_name(region.source)}.")
    if _has_word(region.text):
        return Finding("untranslated", "It is in another script than the source language.")
    return None


def _text_bytes(regions: Sequence[Region]) -> int:
    """Measure text in UTF-8, where an ideograph counts for about as much as it says."""
    return sum(len(region.text.encode()) for region in regions)


class RegionLanguages(Generic[T]):
    """Decides the language of each region. A label is too short to tell, so its neighbours decide.

    Signs often give two languages, so text with ideographs and text without are judged apart.
    """

    def __init__(self, service: TranslationService, options: Options) -> None:
        self._service = service
        self._context = options.context
        self.target = canonical(options.target)
        self._named = None
        if options.source and options.source.lower() != "auto":
            self._named = canonical(options.source)
            if set(scripts_of(self._named)) - READABLE_SCRIPTS:
                raise InputError(
                    f"{language_name(self._named)} cannot be read in images. "
                    "Chinese, Japanese, Greek and languages in Latin letters can.",
                    code="unsupported_language",
                )
        self._samples = {True: "", False: ""}  # the text so far, by whether it has ideographs
        self._undecided: list[tuple[T, str]] = []

    def can_translate(self, source: str) -> bool:
        """Whether there is a model from that language to the target, or none is needed."""
        return source == self.target or (source, self.target) in self._service.pairs()

    async def decide(
        self, regions: Sequence[tuple[T, str]], *, last: bool = False
    ) -> list[tuple[T, str | None]]:
        """Take regions with their texts, and return those whose language is now clear with it.

        The others wait for more text, or for the `last` call. None means: leave it as it is.
        """
        if self._named:
            return [(region, self._named_for(text, self._named)) for region, text in regions]
        for _, text in regions:
            ideographic = has_ideographs(text)
            if _has_word(text) and len(self._samples[ideographic]) < SAMPLE_CHARACTERS:
                self._samples[ideographic] += f"{text}\n"
        main_languages = {
            ideographic: await self._main_language(ideographic, sample)
            for ideographic, sample in self._samples.items()
            if sample
        }
        waiting = [*self._undecided, *regions]
        self._undecided = []
        decided: list[tuple[T, str | None]] = []
        for region, text in waiting:
            main = main_languages.get(has_ideographs(text))
            if not _has_word(text) and not has_ideographs(text):
                decided.append((region, None))
            elif last or (main and main.confidence >= SURE_CONFIDENCE):
                decided.append((region, await self._language_of(text, main)))
            else:
                self._undecided.append((region, text))
        return decided

    def _named_for(self, text: str, named: str) -> str | None:
        """Return the language that was asked for, unless a text has no word in its script."""
        if "Han" in scripts_of(named):
            return named if has_ideographs(text) else None
        return named if _has_word(regex.sub(rf"[{HAN_KANA}]", " ", text)) else None

    async def _main_language(self, ideographic: bool, sample: str) -> Detection:
        """Return the language of most text of one kind."""
        if not ideographic and self._samples[True]:  # brands, codes and units, beside ideographs
            return Detection("en", 1)
        return await self._detect(sample)

    async def _language_of(self, text: str, main: Detection | None) -> str | None:
        if main is None:  # the text is a lone ideograph, and the image has no others
            if self._samples[False]:
                return None  # an icon, misread
            main = await self._main_language(True, text)
        if len(text) >= SENTENCE_CHARACTERS:
            own = await self._detect(text)
            differs = base_code(own.language) != base_code(main.language)
            if differs and own.confidence >= OWN_LANGUAGE_CONFIDENCE:
                return own.language
        return main.language

    async def _detect(self, text: str) -> Detection:
        """Detect a language. When unsure, prefer one that can be translated."""
        guesses = await self._service.detect(text, context=self._context)
        if guesses[0].confidence >= SURE_CONFIDENCE:
            return guesses[0]
        return next((guess for guess in guesses if self.can_translate(guess.language)), guesses[0])


def _has_word(text: str) -> bool:
    return bool(regex.search(r"\p{L}{2}", text))
