"""Translates a document or an image for a caller that waits. Stored jobs run the same work."""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from quickturn.documents.files import (
    LANGUAGE_FIELD,
    MONOLINGUAL_SUFFIXES,
    SUFFIXES,
    check_destination,
    check_size,
    image_output,
    is_image,
    outputs_by_language,
    read_existing,
    read_file,
    save,
    suffix_of,
)
from quickturn.documents.journal import ImageRecord, Journal, TemporaryJournal
from quickturn.documents.locales import name_labels
from quickturn.documents.messages import (
    FileProgress,
    FileRequest,
    Layout,
    TranslatedFile,
    TranslatedImage,
    translated_name,
)
from quickturn.documents.pipeline import DocumentPipeline, PipelineHooks, open_requested
from quickturn.documents.review import Review
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.store import UNFINISHED_FOLDER, in_store_thread
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.text.languages import canonical
from quickturn.translation.service import TranslationService

if TYPE_CHECKING:
    from quickturn.documents.images.service import ImageService

MAX_TARGETS = 50

OnProgress = Callable[[FileProgress], None]


class DocumentService:
    """Translates files, given as bytes or as paths."""

    def __init__(
        self,
        models: ModelRegistry,
        translation: TranslationService,
        images: "Callable[[], ImageService]",
    ) -> None:
        """`images` is called only for an image, as it loads heavy libraries."""
        self.settings = models.settings
        self._models = models
        self._translation = translation
        self._images = images
        self._journals_folder = self.settings.home / UNFINISHED_FOLDER

    async def translate_path(
        self,
        path: Path,
        output: Path | None,
        request: FileRequest,
        on_progress: OnProgress | None = None,
    ) -> TranslatedFile:
        """Translate a file into `output`, or else a new file beside it, named for the language."""
        request = await self.check_request(request)
        data = await in_daemon_thread(lambda: read_file(path))
        replaces = output is not None
        output = output or path.with_name(translated_name(path.name, request.options.target))
        await asyncio.to_thread(check_destination, output, path, replaces=replaces)
        if request.existing is None and suffix_of(request.name) in MONOLINGUAL_SUFFIXES:
            existing = await asyncio.to_thread(read_existing, output, request.options.target)
            request = replace(request, existing=existing)
        suffix = suffix_of(output.name)
        if suffix in SUFFIXES and suffix != suffix_of(path.name):
            request = replace(request, suffix=suffix)
        translated = await self.translate(data, request, on_progress)
        await asyncio.to_thread(save, translated.data, output)
        return replace(translated, path=output)

    async def translate_path_to_each(
        self,
        path: Path,
        output: Path | None,
        request: FileRequest,
        tags: Sequence[str],
        on_progress: OnProgress | None = None,
    ) -> list[TranslatedFile]:
        """Translate a file into several languages. `output` is a folder, or has `{lang}` in it."""
        requests = await self.check_targets(request, tags)
        named = await asyncio.to_thread(outputs_by_language, output, list(requests))
        labels = name_labels([each.options for each in requests.values()])
        outputs = []
        for place, label in zip(named.values(), labels, strict=True):
            if place is None:
                place = path.with_name(translated_name(path.name, label))
            elif LANGUAGE_FIELD not in str(output):
                place = place / path.name
            with suppress(OSError):  # checking it will name the cause
                await asyncio.to_thread(place.parent.mkdir, parents=True, exist_ok=True)
            await asyncio.to_thread(check_destination, place, path, replaces=output is not None)
            outputs.append(place)
        return [
            await self.translate_path(path, place, each, on_progress)
            for place, each in zip(outputs, requests.values(), strict=True)
        ]

    async def translate(
        self, data: bytes, request: FileRequest, on_progress: OnProgress | None = None
    ) -> TranslatedFile:
        """Translate a file's bytes. If it is cut short, the same call goes on where it stopped."""
        request = await self.check_request(request)
        journal = await in_store_thread(self._journal_for, data, request)
        translated = await self.run(data, request, journal, PipelineHooks(on_progress))
        await asyncio.to_thread(journal.discard)
        return translated

    async def check_request(self, request: FileRequest) -> FileRequest:
        """Return the request with canonical languages. Raise if it has no such pair or glossary."""
        options = request.options
        if request.layout not in get_args(Layout):
            raise InputError(f"The layout is 'keep' or 'reflow', not {str(request.layout)[:40]!r}.")
        if request.existing is not None and suffix_of(request.name) not in MONOLINGUAL_SUFFIXES:
            raise InputError("Only a JSON or YAML file takes an existing translation.")
        await self._translation.check(options)
        source = None
        if options.source and options.source.lower() != "auto":
            source = canonical(options.source)
        options = replace(options, target=canonical(options.target), source=source)
        return replace(request, options=options)

    async def check_targets(
        self, request: FileRequest, tags: Sequence[str]
    ) -> dict[str, FileRequest]:
        """Return a checked request for each distinct target, by its tag. Raise if any fails."""
        if not 0 < len(tags) <= MAX_TARGETS:
            raise LimitError(f"Name 1 to {MAX_TARGETS} target languages, not {len(tags):,}.")
        if request.existing is not None and len(tags) > 1:
            raise InputError("An existing translation is in one language, so name one target.")
        requests: dict[str, FileRequest] = {}
        for tag in tags:
            options = replace(request.options, target=tag, region="")
            checked = await self.check_request(replace(request, options=options))
            if checked not in requests.values():
                requests[tag] = checked
        return requests

    def routing_digest(self) -> str:
        """Return a digest of the settings that say where a text may go, or "" if nowhere."""
        routed = self._translation.routed()
        return routed.router.translation_digest() if routed else ""

    def check_file(self, data: bytes, request: FileRequest) -> None:
        """Open a file only to raise the reason why it cannot be translated, if any. It blocks."""
        check_size(len(data), request.name)
        if is_image(request.name):
            from quickturn.documents.images.files import check_image  # it loads Pillow

            check_image(data, request.name)
            image_output(request.name, request.suffix)
        else:
            open_requested(data, request, self.settings.languages)

    async def run(
        self, data: bytes, request: FileRequest, journal: Journal, hooks: PipelineHooks
    ) -> TranslatedFile:
        """Translate a file with the caller's journal, for a request from `check_request`."""
        if is_image(request.name):
            return await self._translate_image(data, request, journal, hooks)
        pipeline = DocumentPipeline(self._models, self._translation, request, journal, hooks)
        return await pipeline.run(data)

    async def _translate_image(
        self, data: bytes, request: FileRequest, journal: Journal, hooks: PipelineHooks
    ) -> TranslatedFile:
        options = request.options
        suffix, format = image_output(request.name, request.suffix)
        async with hooks.around_parsing():
            images = await in_daemon_thread(self._images)
            image = await images.translate(
                data, options, name=request.name, output_format=format, urgency=Urgency.BULK
            )
        await in_store_thread(journal.add, ImageRecord(image.served_by))
        source = _main_source(image, options.target) or options.source or options.target
        characters = sum(len(region.text) for region in image.regions)
        in_target = source == options.target and any(region.source for region in image.regions)
        review = Review(len(image.regions), already_in_target=in_target).with_items(image.review)
        return TranslatedFile(
            image.data, suffix, source, options.target, characters, image.served_by, review
        )

    def expire(self) -> None:
        """Delete the unfinished work that nobody came back for."""
        oldest_s = time.time() - self.settings.job_expiry_hours * 3600
        for path in self._journals_folder.glob("*.jsonl"):
            with suppress(OSError):
                if path.stat().st_mtime < oldest_s:
                    path.unlink()

    def _journal_for(self, data: bytes, request: FileRequest) -> TemporaryJournal:
        """Return a journal named for all that decides the result, so any change starts afresh."""
        self.expire()
        inputs = (
            suffix_of(request.name),
            request.encoding,
            request.options,
            self.settings.translator,
            self._translation.memory.version(request.options.owner),
        )
        digest = hashlib.sha256(data)
        digest.update(ascii(inputs).encode())
        return TemporaryJournal(self._journals_folder / f"{digest.hexdigest()[:32]}.jsonl")


def _main_source(image: TranslatedImage, target: str) -> str | None:
    """Return the language of most of an image's text, other than the target."""
    characters = Counter[str]()
    for region in image.regions:
        if region.source and region.source != target:
            characters[region.source] += len(region.text)
    return characters.most_common(1)[0][0] if characters else None
