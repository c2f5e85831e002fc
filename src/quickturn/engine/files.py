"""The engine's translation of documents and images."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

from quickturn.documents.images.messages import ImageSource, Paragraph, Region, TranslatedImage
from quickturn.engine.text import Text
from quickturn.runtime.store import JOBS_FOLDER
from quickturn.translation.messages import Options

if TYPE_CHECKING:
    from quickturn.documents.images.service import ImageService
    from quickturn.documents.jobs.queue import Jobs
    from quickturn.documents.messages import TranslatedFile
    from quickturn.documents.service import DocumentService, OnProgress

_STARTING_JOBS = Lock()


class Files(Text):
    _jobs: "Jobs | None" = None

    @cached_property
    def documents(self) -> "DocumentService":
        from quickturn.documents.service import DocumentService

        return DocumentService(self.models, self.translation, lambda: self.images)

    def translate_file(
        self, path: str | Path, output: str | Path | None = None, *, to: str, **options: Any
    ) -> "TranslatedFile":
        """A document or an image. `options` are those of `atranslate_file`."""
        return self._loop.run(self.atranslate_file(path, output, to=to, **options))

    async def atranslate_file(
        self,
        path: str | Path,
        output: str | Path | None = None,
        *,
        to: str,
        source: str | None = None,
        encoding: str | None = None,
        on_progress: "OnProgress | None" = None,
        **options: Any,
    ) -> "TranslatedFile":
        """Without `output`, report.docx gives a new report.de.docx beside it."""
        from quickturn.documents.messages import FileOrder

        order = FileOrder(str(path), Options(to, source, **options), encoding=encoding)
        destination = Path(output) if output else None
        return await self.documents.translate_path(Path(path), destination, order, on_progress)

    @property
    def jobs(self) -> "Jobs":
        """Files that are translated in the background. Its first use resumes unfinished ones."""
        if self._jobs is None:
            from quickturn.documents.jobs.queue import Jobs

            with _STARTING_JOBS:  # two queues would both resume them
                self._jobs = self._jobs or Jobs(self.documents, self._loop)
        return self._jobs

    def resume_jobs(self) -> None:
        """Goes on with stored jobs, and expires them. Where there are none it loads nothing."""
        is_shared = self.settings.database_url or self.settings.replica  # another may leave some
        if is_shared or any((self.settings.home / JOBS_FOLDER).glob("*")):
            _ = self.jobs

    @cached_property
    def images(self) -> "ImageService":
        from quickturn.documents.images.service import ImageService  # it loads OpenCV

        return ImageService(self.models, self.translation)

    def read_image(self, image: ImageSource, area: Sequence[int] | None = None) -> list[Paragraph]:
        """`image` is a path or a file's bytes, and `area` is x, y, width and height."""
        return self._loop.run(self.aread_image(image, area))

    async def aread_image(
        self, image: ImageSource, area: Sequence[int] | None = None
    ) -> list[Paragraph]:
        return await self.images.read(image, area=area)

    def translate_image(self, image: ImageSource, **options: Any) -> TranslatedImage:
        """`options` are those of `astream_image`."""
        return self._loop.run(self.atranslate_image(image, **options))

    async def atranslate_image(self, image: ImageSource, **options: Any) -> TranslatedImage:
        *_, whole = [event async for event in self.astream_image(image, **options)]
        assert isinstance(whole, TranslatedImage)
        return whole

    def stream_image(
        self, image: ImageSource, **options: Any
    ) -> Iterator[Region | TranslatedImage]:
        return self._loop.iterate(self.astream_image(image, **options))

    def astream_image(
        self,
        image: ImageSource,
        *,
        to: str,
        source: str | None = None,
        area: Sequence[int] | None = None,
        output_format: str | None = None,
        **options: Any,
    ) -> AsyncGenerator[Region | TranslatedImage]:
        """Each region as it is ready, the most prominent first, and then the whole."""
        order = Options(to, source, **options)
        return self.images.stream(image, order, area=area, output_format=output_format)
