"""Translates one document: open it, read its scans, detect its language, preview, translate, write.

Finished work goes into a journal, and whatever the journal already holds is not done again.
"""

import asyncio
import html
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from quickturn.documents.files import SUFFIXES, output_suffix, suffix_of
from quickturn.documents.formats import OutputOptions, SegmentedDocument, open_file
from quickturn.documents.images.scanned import ScannedParagraph
from quickturn.documents.journal import FinishedWork, Journal, PassageRecord, ScanRecord
from quickturn.documents.key_terms import key_facts, key_terms
from quickturn.documents.locales import locale_tag
from quickturn.documents.messages import (
    FileProgress,
    FileRequest,
    Preview,
    PreviewPhrase,
    TranslatedFile,
)
from quickturn.documents.review import Finding, Review, ReviewItem, finding_of
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError
from quickturn.runtime.remotes import served_by_all
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import Pacer, in_daemon_thread
from quickturn.text.languages import base_code, canonical
from quickturn.text.sentences import has_letters
from quickturn.translation.messages import Options
from quickturn.translation.service import TranslationService
from quickturn.translation.sources import REFUSED_FROM

T = TypeVar("T")

# The sentences under way at once are about a quarter of the file's. More make fuller batches, but
# progress is jumpier and a crash loses more.
MIN_SENTENCES_AHEAD = 96
MAX_SENTENCES_AHEAD = 512
CHARACTERS_PER_SENTENCE_AHEAD = 500
# A sentence with tags needs alignment, and so a batch of its own kind. In reading order those
# batches held one to four sentences, so within this many passages they go last, together.
REORDERED_PASSAGES = 200
MAX_TITLE_CHARACTERS = 200
# Shares of the whole work, for its progress
OCR_SHARE = 0.6  # where a file has scans
WRITING_SHARE = 0.01

_TAG = re.compile(r"<(?:(?P<line_break>br)\b)?[^<>]*>")
_IN_TARGET = Finding("untranslated", "It is in the target language already.")


@dataclass(frozen=True)
class PipelineHooks:
    """How a caller follows the translation of a file."""

    # Without this nobody would see a preview, so none is made.
    on_progress: Callable[[FileProgress], None] | None = None
    # Entered around each step that hands the file to a parser, which it might crash.
    around_parsing: Callable[[], AbstractAsyncContextManager[None]] = nullcontext


class _SourceLanguage(NamedTuple):
    language: str
    is_mixed: bool = False  # some of the text is in the target language already


def open_requested(
    data: bytes, request: FileRequest, usual_languages: Sequence[str]
) -> SegmentedDocument:
    """Open the document of a request, or raise the reason why it cannot be translated. It blocks.

    `usual_languages` help to detect its encoding, if the request names no source.
    """
    if suffix_of(request.name) not in SUFFIXES:
        raise InputError(
            f"{request.name} is unsupported: its name must end in one of {', '.join(SUFFIXES)}.",
            code="unsupported_file",
        )
    tags = [request.options.source] if request.options.source else usual_languages
    languages = []
    for tag in tags:
        with suppress(InputError):  # a language that only speech has
            languages.append(canonical(tag))
    document = open_file(
        data,
        request.name,
        languages=languages,
        encoding=request.encoding,
        source=request.options.source,
        target=request.options.target,
        locale=locale_tag(request.options),
        existing=request.existing,
        output_suffix=request.suffix,
        layout=request.layout,
        columns=request.columns,
        keep_columns=request.keep_columns,
    )
    output_suffix(request.name, document.suffixes, request.suffix)  # raises if it is not on offer
    return document


def plain_text_of(passage: str, format: str) -> str:
    """Return a passage as plain text on one line."""
    if format == "html":
        passage = html.unescape(_TAG.sub(lambda tag: " " if tag["line_break"] else "", passage))
    return " ".join(passage.split())


class DocumentPipeline:
    """The translation of one document.

    The request's languages are canonical, and its source is None if it is to be detected.
    """

    def __init__(
        self,
        models: ModelRegistry,
        translation: TranslationService,
        request: FileRequest,
        journal: Journal,
        hooks: PipelineHooks,
    ) -> None:
        self._models = models
        self._translation = translation
        self._request = request
        self._target = request.options.target
        self._journal = journal
        self._hooks = hooks
        self._progress = FileProgress()

    async def run(self, data: bytes) -> TranslatedFile:
        """Translate the file with these bytes."""
        usual_languages = self._models.settings.languages
        document = await self._parse(lambda: open_requested(data, self._request, usual_languages))
        finished = await in_store_thread(self._journal.finished)
        if document.scans:
            await self._read_scans(document, finished)

        plain_texts = await asyncio.to_thread(
            lambda: [plain_text_of(passage, document.format) for passage in document.passages]
        )
        whole_text = "\n".join(plain_texts)
        source = await self._source_language("\n".join([*plain_texts, *document.kept_texts]))
        characters = sum(len(text) for text in plain_texts)
        self._report(stage="translating", characters=characters)
        if plain_texts:
            title = "" if document.title is None else plain_texts[document.title]
            await self._report_preview(whole_text, title, source.language)

        if source.is_mixed:
            await self._keep_passages_in_target(document.passages, plain_texts, finished)
        options = replace(self._request.options, source=source.language, format=document.format)
        share_done = OCR_SHARE if document.scans else 0.0
        await self._translate(document.passages, options, finished, share_done)

        if self._request.options.source and await self._was_in_target(
            document, whole_text, finished
        ):
            source = _SourceLanguage(self._target)
            finished.translations = {passage: passage for passage in document.passages}
            finished.findings.clear()

        self._report(stage="writing", fraction=1 - WRITING_SHARE, seconds_remaining=None)
        suffix = output_suffix(self._request.name, document.suffixes, self._request.suffix)
        translations = [finished.translations[passage] for passage in document.passages]
        output = await self._parse(lambda: document.write(translations, self._output(suffix)))
        served_by = served_by_all(finished.servers)
        in_target = source.language == self._target and translations == document.passages
        review = await asyncio.to_thread(_review, document, plain_texts, finished, in_target)
        return TranslatedFile(
            output, suffix, source.language, self._target, characters, served_by, review
        )

    async def _parse(self, step: Callable[[], T]) -> T:
        """Run a step in which a parser has the file, off the event loop."""
        async with self._hooks.around_parsing():
            return await in_daemon_thread(step)

    def _report(self, **changes: Any) -> None:
        self._progress = replace(self._progress, **changes)
        if self._hooks.on_progress:
            self._hooks.on_progress(self._progress)

    async def _read_scans(self, document: SegmentedDocument, finished: FinishedWork) -> None:
        """Read the scanned pages with OCR. The first that has text gives an early preview."""
        from quickturn.documents.images.ocr import read_paragraphs  # it loads OpenCV

        pages = document.scans
        for count, page in enumerate(pages, 1):
            stored = finished.scans.get(page)
            # Version 1 of journals kept too little of a page to erase its words.
            if stored is None or not all(paragraph.lines for paragraph in stored):
                image = await self._parse(partial(document.render, page))
                found = await read_paragraphs(self._models, image, Urgency.BULK)
                finished.scans[page] = tuple(found)
                await in_store_thread(self._journal.add, ScanRecord(page, finished.scans[page]))
            self._report(fraction=OCR_SHARE * count / len(pages))
            if finished.scans[page] and count < len(pages) and not self._progress.preview:
                await self._preview_scan(finished.scans[page])
        await self._parse(partial(document.add_scans, [finished.scans[page] for page in pages]))

    async def _preview_scan(self, paragraphs: Sequence[ScannedParagraph]) -> None:
        text = "\n".join(paragraph.text for paragraph in paragraphs)
        title = max(paragraphs, key=lambda paragraph: paragraph.line_height).text
        with suppress(InputError):  # one page may be in a language that has no model
            source = await self._source_language(text)
            await self._report_preview(text, title, source.language)

    async def _source_language(self, text: str) -> _SourceLanguage:
        options = self._request.options
        if options.source:
            return _SourceLanguage(options.source)
        source = await _detect_source(self._translation, text, self._target)
        await self._translation.check(replace(options, source=source.language), detected=True)
        return source

    async def _report_preview(self, text: str, title: str, language: str) -> None:
        if not self._hooks.on_progress:
            return
        terms, facts = await asyncio.to_thread(
            lambda: (key_terms(text, language), key_facts(text, language))
        )
        originals = [title[:MAX_TITLE_CHARACTERS], *terms] if title else terms
        # These few words go in the fast lane, so they do not wait for other files.
        options = replace(self._request.options, source=language, format="text")
        translations = await self._translation.translate(originals, options)
        phrases = [
            PreviewPhrase(original, translation.text)
            for original, translation in zip(originals, translations, strict=True)
        ]
        translated_title = phrases.pop(0) if title else None
        self._report(preview=Preview(language, translated_title, tuple(phrases), tuple(facts)))

    async def _keep_passages_in_target(
        self, passages: Sequence[str], plain_texts: Sequence[str], finished: FinishedWork
    ) -> None:
        """Make each passage that is already in the target language its own translation."""
        pacer = Pacer()
        for passage, text in zip(passages, plain_texts, strict=True):
            guesses = await self._translation.detect(text[:SAMPLE_CHARACTERS])
            if guesses[0].language == self._target and guesses[0].confidence >= REFUSED_FROM:
                finished.translations[passage] = passage
                finished.findings[passage] = _IN_TARGET
            await pacer.yield_if_due()

    async def _was_in_target(
        self, document: SegmentedDocument, text: str, finished: FinishedWork
    ) -> bool:
        """Whether a file is in the target language, although another source was named.

        A model copies most words of such a file. Only then is the detector loaded.
        """
        source = self._request.options.source or ""
        if len(text) < SAMPLE_CHARACTERS or base_code(source) == base_code(self._target):
            return False
        if await asyncio.to_thread(_share_copied, document, finished) < COPIED_FROM:
            return False
        votes = await _votes(self._translation, text)
        return votes[self._target] >= REFUSED_FROM and votes[source] < PRESENT_FROM

    async def _translate(
        self, passages: Sequence[str], options: Options, finished: FinishedWork, share_done: float
    ) -> None:
        """Translate the passages that `finished` lacks. `share_done` is the work before this."""
        pending = {
            passages[index]: index
            for index in _translation_order(passages)
            if passages[index] not in finished.translations
        }
        total = sum(len(passage) for passage in passages) or 1
        to_do = sum(len(passage) for passage in pending)
        remaining = to_do
        share = 1 - WRITING_SHARE - share_done
        started_s = time.monotonic()
        self._report(fraction=share_done + share * (1 - remaining / total))

        ahead = total // CHARACTERS_PER_SENTENCE_AHEAD
        ahead = min(max(ahead, MIN_SENTENCES_AHEAD), MAX_SENTENCES_AHEAD)
        async with aclosing(self._translation.each(list(pending), options, ahead)) as results:
            for passage, index in pending.items():
                result = await anext(results)
                finished.translations[passage] = result.text
                finished.servers.add(result.served_by)
                if finding := finding_of(passage, result):
                    finished.findings[passage] = finding
                record = PassageRecord(
                    index, options.format, passage, result.text, result.served_by, finding
                )
                await in_store_thread(self._journal.add, record)
                remaining -= len(passage)
                self._report(
                    fraction=share_done + share * (1 - remaining / total),
                    seconds_remaining=_seconds_remaining(remaining, to_do, started_s),
                )

    def _output(self, suffix: str) -> OutputOptions:
        if suffix != ".pdf":
            return OutputOptions(self._target, suffix)
        from quickturn.documents.images.typesetting import find_fonts  # it loads Pillow

        fonts = partial(find_fonts, self._models, language=self._target)
        return OutputOptions(self._target, suffix, fonts)


def _review(
    document: SegmentedDocument, plain_texts: Sequence[str], finished: FinishedWork, in_target: bool
) -> Review:
    """Join what the translator found to what the format reported, once the file is written."""
    items = []
    for passage, text, place in zip(document.passages, plain_texts, document.places, strict=True):
        finding = finished.findings.get(passage)
        translation = finished.translations[passage]
        if finding and (translation != passage or has_letters(text)):  # a number may stay as it is
            shown = "" if translation == passage else plain_text_of(translation, document.format)
            items.append(ReviewItem(finding.kind, finding.reason, text, shown, place))
    review = replace(
        document.review,
        passages=len(plain_texts),
        kept=len(document.kept_texts),
        already_in_target=in_target and bool(plain_texts),
    )
    return review.with_items([*items, *document.reported])


def _translation_order(passages: Sequence[str]) -> list[int]:
    """Return the passages' indexes, with those that have tags last in each stretch of the file."""
    return sorted(
        range(len(passages)),
        key=lambda index: (index // REORDERED_PASSAGES, "</" in passages[index]),
    )


def _seconds_remaining(remaining: int, to_do: int, started_s: float) -> int | None:
    """Estimate the time for the remaining characters, once enough are done to tell."""
    if remaining >= 0.95 * to_do:  # the first passages wait for a whole window of sentences
        return None
    return round((time.monotonic() - started_s) * remaining / (to_do - remaining))


# The source language

MAX_SAMPLES = 32
SAMPLE_CHARACTERS = 200
SHORTEST_SAMPLE = 60  # shorter lines, such as a table's cells, are judged together
# With this share of the vote a language is really there, and is not a wrong guess at some names.
PRESENT_FROM = 0.08
COPIED_FROM = 0.4
_WORD = re.compile(r"[^\W\d]+")


async def _detect_source(service: TranslationService, text: str, target: str) -> _SourceLanguage:
    """Detect the language of a text with a paragraph a line, by a vote of samples from all of it.

    Its opening is a poor guide: a cover page or an address is often in another language. Of a
    bilingual text, the language that is not the target is the source.
    """
    votes = await _votes(service, text)
    if not votes:
        return _SourceLanguage(target)
    ranked = sorted(votes, key=lambda language: votes[language], reverse=True)
    present = [language for language in ranked if votes[language] >= PRESENT_FROM]
    pairs = service.pairs()
    translatable = [language for language in present if (language, target) in pairs]
    source = ranked[0]
    if translatable and (source == target or votes[source] < REFUSED_FROM):
        source = translatable[0]
    is_mixed = base_code(source) != base_code(target) and target in present
    return _SourceLanguage(source, is_mixed)


async def _votes(service: TranslationService, text: str) -> defaultdict[str, float]:
    """Return each language's share of the text."""
    samples = list(_samples(text))
    votes = defaultdict[str, float](float)
    for sample in samples:
        for guess in await service.detect(sample):
            votes[guess.language] += guess.confidence / len(samples)
    return votes


def _share_copied(document: SegmentedDocument, finished: FinishedWork) -> float:
    """Return the share of words that are also in their translation, in a sample of passages."""
    copied = 0
    total = 0
    for passage in document.passages[:: len(document.passages) // MAX_SAMPLES + 1]:
        words = _WORD.findall(plain_text_of(passage, document.format))
        translated = set(_WORD.findall(finished.translations[passage]))
        copied += sum(word in translated for word in words)
        total += len(words)
    return copied / (total or 1)


def _samples(text: str) -> Iterator[str]:
    """Yield evenly spread samples. Each is whole lines where it can be, to hold one language."""
    if not text.strip():
        return
    count = min(math.ceil(len(text) / SHORTEST_SAMPLE), MAX_SAMPLES)
    for number in range(count):
        position = len(text) * number // count
        start = text.rfind("\n", max(position - SAMPLE_CHARACTERS, 0), position) + 1
        if start == 0 and position >= SAMPLE_CHARACTERS:  # no line starts nearby
            start = position
        end = text.find("\n", start + SHORTEST_SAMPLE // 2, start + SAMPLE_CHARACTERS)
        yield text[start : end if end > 0 else start + SAMPLE_CHARACTERS]
