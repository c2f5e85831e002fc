"""Translates one document: open, OCR, detect the language, preview, translate, write."""

import asyncio
import html
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from quickturn.documents.files import (
    SUFFIXES,
    check_size,
    image_output,
    is_image,
    output_suffix,
    suffix_of,
)
from quickturn.documents.formats import Original, OutputOptions, ScannedParagraph, open_file
from quickturn.documents.journal import Finished, Journal, PassageRecord, ScanRecord
from quickturn.documents.key_terms import key_facts, key_terms
from quickturn.documents.messages import (
    FileProgress,
    FileRequest,
    Preview,
    PreviewPhrase,
    TranslatedFile,
)
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError
from quickturn.runtime.pacing import Pacer
from quickturn.runtime.remotes import served_by_all
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.text.languages import base_code, canonical
from quickturn.translation.messages import Options
from quickturn.translation.service import REFUSED_FROM, TranslationService

_TAG = re.compile(r"<(?:(br)\b)?[^<>]*>")


def check_file(data: bytes, order: FileRequest, languages: Sequence[str]) -> None:
    check_size(len(data), order.name)
    if is_image(order.name):
        from quickturn.documents.images.files import check_image

        check_image(data, order.name)
        image_output(order.name, order.suffix)
    else:
        open_document(data, order, languages)


def open_document(data: bytes, order: FileRequest, languages: Sequence[str]) -> Original:
    """`languages` are those to expect, if the order names no source."""
    if suffix_of(order.name) not in SUFFIXES:
        message = f"{order.name} is unsupported: its name must end in one of {', '.join(SUFFIXES)}."
        raise InputError(message, code="unsupported_file")
    expected = []
    for tag in [order.options.source] if order.options.source else languages:
        with suppress(InputError):  # a language that only speech has
            expected.append(canonical(tag))
    original = open_file(data, order.name, languages=expected, encoding=order.encoding)
    output_suffix(order.name, original.suffixes, order.suffix)
    return original


def words_of(passage: str, format: str) -> str:
    """A passage as plain text on one line."""
    if format == "html":
        passage = html.unescape(_TAG.sub(lambda tag: " " if tag[1] else "", passage))
    return " ".join(passage.split())


# was: The language of a whole document, by a vote of samples from all over it.
#
# Its opening is a poor guide: a cover page, an address or a quotation is often in another language.


MAX_SAMPLES = 32
SAMPLE_CHARACTERS = 200
SHORTEST_SAMPLE = 60  # shorter lines, such as a table's cells, are judged together
# With this share of the vote a language is really there, and is not a wrong guess at some names.
PRESENT_FROM = 0.08


class Source(NamedTuple):
    language: str
    is_mixed: bool = False  # some of the text is in the target language already


async def detect_source(service: TranslationService, text: str, target: str) -> Source:
    """`text` has a paragraph a line. Of a bilingual text, the other language is the source."""
    votes, samples = defaultdict[str, float](float), list(_samples(text))
    for sample in samples:
        for guess in await service.detect(sample):
            votes[guess.language] += guess.confidence / len(samples)
    ranked, pairs = sorted(votes, key=votes.__getitem__, reverse=True), service.pairs()
    present = [language for language in ranked if votes[language] >= PRESENT_FROM]
    usable = [language for language in present if (language, target) in pairs]
    if not ranked:
        return Source(target)
    if usable and (ranked[0] == target or votes[ranked[0]] < REFUSED_FROM):
        ranked = usable
    return Source(ranked[0], base_code(ranked[0]) != base_code(target) and target in present)


async def is_in(service: TranslationService, text: str, language: str) -> bool:
    [best, *_] = await service.detect(text[:SAMPLE_CHARACTERS])
    return best.language == language and best.confidence >= REFUSED_FROM


def _samples(text: str) -> Iterator[str]:
    """Each begins and ends with a line where it can, so that it holds one language."""
    count = min(-(-len(text) // SHORTEST_SAMPLE), MAX_SAMPLES) if text.strip() else 0
    for number in range(count):
        at = len(text) * number // count
        start = text.rfind("\n", max(at - SAMPLE_CHARACTERS, 0), at) + 1
        start = start if start or at < SAMPLE_CHARACTERS else at
        end = text.find("\n", start + SHORTEST_SAMPLE // 2, start + SAMPLE_CHARACTERS)
        yield text[start : end if end > 0 else start + SAMPLE_CHARACTERS]


T = TypeVar("T")

# Sentences under way: about a quarter of the file's. More make fuller batches, but progress is
# jumpier and a crash loses more.
LEAST_AHEAD, MOST_AHEAD, CHARACTERS_FOR_ONE_AHEAD = 96, 512, 500
# A sentence with tags needs alignment, and so a batch of its own kind. In reading order those
# batches held one to four sentences, so within this many passages they go last, together.
SORTED_PASSAGES = 200
TITLE_CHARACTERS = 200
SCANS_SHARE = 0.6  # of the work, where a file has any
LAST_SHARE = 0.01  # for writing


@dataclass(frozen=True)
class Watcher:
    """Without `on_progress` nobody would see a preview, so none is made."""

    on_progress: Callable[[FileProgress], None] | None = None
    # Entered around each step that hands the file to a parser, which it might crash.
    handling: Callable[[], AbstractAsyncContextManager[None]] = nullcontext


class DocumentPipeline:
    def __init__(
        self,
        models: ModelRegistry,
        translation: TranslationService,
        order: FileRequest,
        journal: Journal,
        watcher: Watcher,
    ) -> None:
        """The order's languages are canonical, and its source is None if it is to be detected."""
        self._models, self._translation, self._order = models, translation, order
        self._journal, self._watcher = journal, watcher
        self._progress = FileProgress()

    async def run(self, data: bytes) -> TranslatedFile:
        order, target = self._order, self._order.options.target
        opening = partial(open_document, data, order, self._models.settings.languages)
        original = await self._handle(opening)
        finished = await in_store_thread(self._journal.finished)
        if scanned := bool(original.scans):
            await self._read_scans(original, finished)

        words = await asyncio.to_thread(
            lambda: [words_of(passage, original.format) for passage in original.passages]
        )
        source = await self._source(text := "\n".join(words))
        self._report(stage="translating", characters=sum(map(len, words)))
        if words:
            await self._preview(
                text, "" if original.title is None else words[original.title], source
            )
        kept = await self._in_target(original.passages, words) if source.is_mixed else {}
        finished.translations |= kept
        options = replace(order.options, source=source.language, format=original.format)
        await self._translate(original.passages, finished, options, SCANS_SHARE * scanned)

        self._report(stage="writing", fraction=1 - LAST_SHARE, seconds_remaining=None)
        suffix = output_suffix(order.name, original.suffixes, order.suffix)
        translations = [finished.translations[passage] for passage in original.passages]
        written = await self._handle(lambda: original.write(translations, self._target(suffix)))
        characters, served_by = self._progress.characters, served_by_all(finished.servers)
        return TranslatedFile(written, suffix, source.language, target, characters, served_by)

    async def _handle(self, work: Callable[[], T]) -> T:
        async with self._watcher.handling():
            return await in_daemon_thread(work)

    def _report(self, **changes: Any) -> None:
        self._progress = replace(self._progress, **changes)
        if self._watcher.on_progress:
            self._watcher.on_progress(self._progress)

    async def _read_scans(self, original: Original, finished: Finished) -> None:
        from quickturn.documents.images.ocr import read_paragraphs

        pages = list(original.scans)
        for count, page in enumerate(pages, 1):
            if page not in finished.scans:
                image = await self._handle(partial(original.render, page))
                finished.scans[page] = tuple(
                    ScannedParagraph(p.text, x, y, x + width, y + height, p.line_height_px)
                    for p in await read_paragraphs(self._models, image, Urgency.BULK)
                    for x, y, width, height in [p.box]
                )
                await in_store_thread(self._journal.add, ScanRecord(page, finished.scans[page]))
            self._report(fraction=SCANS_SHARE * count / len(pages))
            if (read := finished.scans[page]) and count < len(pages) and not self._progress.preview:
                text = "\n".join(paragraph.text for paragraph in read)
                title = max(read, key=lambda paragraph: paragraph.line_height).text
                with suppress(InputError):  # one page may be in a language that has no model
                    await self._preview(text, title, await self._source(text))
        await self._handle(partial(original.add_scans, [finished.scans[page] for page in pages]))

    async def _source(self, text: str) -> Source:
        options = self._order.options
        if options.source:
            return Source(options.source)
        source = await detect_source(self._translation, text, options.target)
        await self._translation.check(replace(options, source=source.language), detected=True)
        return source

    async def _preview(self, text: str, title: str, source: Source) -> None:
        if not self._watcher.on_progress:
            return
        language, titles = source.language, [title[:TITLE_CHARACTERS]] if title else []
        terms, facts = await asyncio.to_thread(
            lambda: (key_terms(text, language), key_facts(text, language))
        )
        # These few words go in the fast lane, so they do not wait for other files.
        options = replace(self._order.options, source=language, format="text")
        translations = await self._translation.translate(titles + terms, options)
        phrases = [
            PreviewPhrase(a, b.text) for a, b in zip(titles + terms, translations, strict=True)
        ]
        heading = phrases.pop(0) if titles else None
        self._report(preview=Preview(language, heading, tuple(phrases), tuple(facts)))

    async def _in_target(self, passages: Iterable[str], words: Iterable[str]) -> dict[str, str]:
        kept, pacer = {}, Pacer()
        for passage, text in zip(passages, words, strict=True):
            if await is_in(self._translation, text, self._order.options.target):
                kept[passage] = passage
            await pacer.yield_if_due()
        return kept

    async def _translate(
        self, passages: Sequence[str], finished: Finished, options: Options, start: float
    ) -> None:
        """Adds what `finished` lacks. `start` is the fraction of the work that came before."""
        done = finished.translations
        order = sorted(
            range(len(passages)), key=lambda i: (i // SORTED_PASSAGES, "</" in passages[i])
        )
        wanted = {passages[index]: index for index in order if passages[index] not in done}
        total, left = sum(map(len, passages)) or 1, sum(map(len, wanted))
        share, at_first, started_s = 1 - LAST_SHARE - start, left, time.monotonic()
        self._report(fraction=start + share * (1 - left / total))
        ahead = min(max(total // CHARACTERS_FOR_ONE_AHEAD, LEAST_AHEAD), MOST_AHEAD)
        async with aclosing(self._translation.each([*wanted], options, ahead)) as translations:
            for passage, index in wanted.items():
                done[passage] = (made := await anext(translations)).text
                finished.servers.add(made.served_by)
                record = PassageRecord(index, options.format, passage, made.text, made.served_by)
                await in_store_thread(self._journal.add, record)
                left -= len(passage)
                rate = (at_first - left) / (time.monotonic() - started_s + 1e-6)
                self._report(
                    fraction=start + share * (1 - left / total),
                    # The first passages wait for a whole window of sentences.
                    seconds_remaining=round(left / rate) if left < 0.95 * at_first else None,
                )

    def _target(self, suffix: str) -> OutputOptions:
        language = self._order.options.target
        if suffix != ".pdf":
            return OutputOptions(language, suffix)
        from quickturn.documents.images.typesetting import faces_for

        return OutputOptions(language, suffix, partial(faces_for, self._models, language=language))
