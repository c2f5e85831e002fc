"""Translates a document or an image for a caller that waits. `jobs` stores the same work."""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from quickturn.documents.files import (
    SUFFIXES,
    check_destination,
    image_output,
    is_image,
    read_file,
    save,
    suffix_of,
)
from quickturn.documents.journal import ImageRecord, Journal, TemporaryJournal
from quickturn.documents.messages import FileProgress, FileRequest, TranslatedFile, translated_name
from quickturn.documents.pipeline import DocumentPipeline, Watcher
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.text.languages import canonical
from quickturn.translation.service import TranslationService

if TYPE_CHECKING:
    from quickturn.documents.images.service import ImageService

OnProgress = Callable[[FileProgress], None]


class DocumentService:
    def __init__(
        self,
        models: ModelRegistry,
        translation: TranslationService,
        images: "Callable[[], ImageService]",
    ) -> None:
        """`images` is called only for an image, as it loads heavy libraries."""
        self.settings = models.settings
        self._models, self._translation, self._images = models, translation, images
        self._unfinished = self.settings.home / "unfinished"

    async def checked(self, order: FileRequest) -> FileRequest:
        """The order with canonical languages. Raises if there is no such pair or glossary."""
        options = order.options
        await self._translation.check(options)
        named = options.source if (options.source or "").lower() != "auto" else None
        languages = replace(
            options, target=canonical(options.target), source=canonical(named) if named else None
        )
        return replace(order, options=languages)

    async def translate_path(
        self,
        path: Path,
        output: Path | None,
        order: FileRequest,
        on_progress: OnProgress | None = None,
    ) -> TranslatedFile:
        """Without `output`, it makes a new file beside the input, named for the language."""
        order, replaces = await self.checked(order), output is not None
        data = await in_daemon_thread(lambda: read_file(path))
        output = output or path.with_name(translated_name(path.name, order.options.target))
        await asyncio.to_thread(check_destination, output, path, replaces=replaces)
        if suffix_of(output.name) in SUFFIXES and suffix_of(output.name) != suffix_of(path.name):
            order = replace(order, suffix=suffix_of(output.name))
        translated = await self.translate(data, order, on_progress)
        await asyncio.to_thread(save, translated.data, output)
        return replace(translated, path=output)

    async def translate(
        self, data: bytes, order: FileRequest, on_progress: OnProgress | None = None
    ) -> TranslatedFile:
        """If it is cut short, the same call goes on from where it stopped."""
        order = await self.checked(order)
        journal = await in_store_thread(self._journal, data, order)
        translated = await self.run(data, order, journal, Watcher(on_progress))
        await asyncio.to_thread(journal.discard)
        return translated

    async def run(
        self, data: bytes, order: FileRequest, journal: Journal, watcher: Watcher
    ) -> TranslatedFile:
        """`order` has been `checked`."""
        if not is_image(order.name):
            return await DocumentPipeline(
                self._models, self._translation, order, journal, watcher
            ).run(data)
        options, (suffix, format) = order.options, image_output(order.name, order.suffix)
        async with watcher.handling():
            images = await in_daemon_thread(self._images)
            image = await images.translate(
                data, options, name=order.name, output_format=format, urgency=Urgency.BULK
            )
        await in_store_thread(journal.add, ImageRecord(image.served_by))
        sizes = Counter[str]()
        for region in image.regions:
            sizes[region.source or ""] += len(region.text)
        sources = (
            language for language, _ in sizes.most_common() if language not in ("", options.target)
        )
        source = next(sources, options.source or options.target)
        return TranslatedFile(
            image.data, suffix, source, options.target, sizes.total(), image.served_by
        )

    def expire(self) -> None:
        """Deletes the unfinished work that nobody came back for."""
        oldest_s = time.time() - self.settings.job_expiry_hours * 3600
        for path in self._unfinished.glob("*.jsonl"):
            with suppress(OSError):
                if path.stat().st_mtime < oldest_s:
                    path.unlink()

    def _journal(self, data: bytes, order: FileRequest) -> TemporaryJournal:
        """Named for all that decides the result, so that changed terms start it afresh."""
        self.expire()
        terms = self._translation.memory.version(order.options.owner)
        kind = suffix_of(order.name), order.encoding, order.options, self.settings.translator, terms
        digest = hashlib.sha256(data)
        digest.update(ascii(kind).encode())
        return TemporaryJournal(self._unfinished / f"{digest.hexdigest()[:32]}.jsonl")
