"""From a model's name, or only its job, to files that are ready to load."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from quickturn.models.store.cache import ModelCache, ModelManifest, read_bundle, write_bundle
from quickturn.models.store.catalog import CatalogEntry, ModelJob, SelfCheck, read_catalog
from quickturn.models.store.download import Downloader, DownloadError, offline
from quickturn.models.store.families import builder_for, expect_job, job_of
from quickturn.models.store.progress import progress
from quickturn.models.store.selection import (
    ChosenModel,
    Selection,
    SelfCheckResult,
    SelfCheckResults,
)
from quickturn.models.store.sources import DiskSource, ModelSource, disk_path, find_source, suggest
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.machine import usable_cores
from quickturn.runtime.settings import Settings
from quickturn.text.languages import spoken_code

T = TypeVar("T")


class ModelStore:
    def __init__(self, settings: Settings, catalog: Sequence[CatalogEntry] | None = None) -> None:
        self._catalog = {entry.id: entry for entry in catalog or read_catalog()}
        self._cache = ModelCache(settings.cache)
        self._registry = settings.firefox_registry
        self._cores = min(usable_cores(), settings.threads or usable_cores())
        self._verdicts = SelfCheckResults(self._cache.root, self._cores, settings.provider)
        self._downloader = Downloader()
        self._missed: dict[str, list[str]] = {}  # by the model that is used instead

    def entries(self, job: ModelJob | None = None) -> list[CatalogEntry]:
        return [entry for entry in self._catalog.values() if job in (None, entry.job)]

    def first_listed(self, job: ModelJob, codes: Sequence[str]) -> str | None:
        """The first of the languages that the catalog has a model for."""
        return next((code for code in codes if self._candidates(job, code)), None)

    def deciding(self, job: ModelJob, tags: Sequence[str]) -> str | None:
        """For `choose`: of the languages to serve at once, those that change the best model."""
        codes = sorted(set(map(spoken_code, tags)))
        ahead = [entry for entry in self.entries(job) if set(entry.first_for) & set(codes)]
        leading = [code for code in codes if any(code in entry.first_for for entry in ahead)]
        known = [code for code in codes if self._candidates(job, code)]
        lacking = [code for code in known if not all(entry.lists(code) for entry in ahead)]
        return ",".join(dict.fromkeys(leading + lacking[:1])) or None

    def speaker(self, name: str) -> str | None:
        """Who speaks, if the name is that of a voice with several speakers or of one of them."""
        model, _, speaker = name.partition(":")
        entry = self._catalog.get(model)
        return (speaker or entry.speakers[0]) if entry and entry.speakers else None

    def is_cached(self, name: str) -> bool:
        try:
            return self._find(self._source(name)) is not None
        except (ModelError, OSError):
            return False

    def cached(self, job: ModelJob | None = None) -> list[str]:
        """Ids of the downloaded models. Builds of files on disk have no id, and are left out."""
        ids = [found.id for found in self._cache.manifests() if job in (None, found.job)]
        return [name for name in ids if not Path(name).is_absolute() and self.is_cached(name)]

    def path(self, name: str, job: ModelJob | None = None) -> Path:
        """The file or folder to load, downloaded and built first if need be."""
        return self._path(name, job, self._downloader)

    def job(self, name: str) -> ModelJob | None:
        """What a model that is on disk or in the cache is for."""
        source = self._source(name)
        if isinstance(source, DiskSource):
            return job_of(name, source.path, None)
        return manifest.job if (manifest := self._find(source)) else None

    @contextmanager
    def original(self, name: str) -> Iterator[Path]:
        """The files that a model is built from, downloaded again for as long as they are needed."""
        with _explaining(f"download {name}"), TemporaryDirectory(dir=self._cache.root) as folder:
            yield self._fetch(self._source(name), None, Path(folder), self._downloader)[0]

    def choose(
        self,
        job: ModelJob,
        named: str | None,
        language: str | None,
        load: Callable[[Path], T],
        check: Callable[[T, SelfCheck], float] | None,
    ) -> ChosenModel[T]:
        """Load the named model, or else the best that works here. A loser's `close` is called."""
        if named:
            return ChosenModel(named, load(self.path(named, job)))
        if not (candidates := self._candidates(job, language)):
            raise ModelError(
                f"No {job} model in the catalog lists the language '{language}'. "
                "Name a model that has it."
            )
        trial = Selection(self._verdicts, self.is_cached, self.path, load, check)
        choice = trial.run(candidates, self._cores)
        self._missed[choice.id] = trial.unreachable_before(choice.id)
        return choice

    def retry_first_choices(self) -> threading.Thread:
        """Quietly download what `choose` had to pass over, for the next start to use."""

        def retry(missed: list[list[str]]) -> None:
            downloader = Downloader(quiet=True)
            for better in missed:
                for model_id in better:
                    with suppress(ModelError):
                        self._path(model_id, None, downloader)
                        break

        missed = [] if offline() else list(self._missed.values())
        self._missed = {}
        thread = threading.Thread(target=retry, args=[missed], name="quickturn-retry", daemon=True)
        thread.start()
        return thread

    def pull(self, name: str) -> Path:
        """As `path`, and a model that lost an earlier choice gets a new trial."""
        path = self.path(name)
        self._verdicts.forget(name)
        return path

    def remove(self, name: str) -> None:
        """Delete what the cache holds of a model, never the user's own files."""
        self._verdicts.forget(name)
        with _explaining(f"remove {name}"):
            if not (self._cache.remove(name) or self._cache.remove(str(disk_path(name)))):
                raise ModelError(f"{name} is not in the cache.{self._hint(name, None)}")

    def export_bundle(self, target: Path, names: Sequence[str] = ()) -> list[str]:
        """Write the named models, pulled if need be, or else every cached one."""
        manifests: list[ModelManifest] = []
        for name in dict.fromkeys(names or self.cached()):
            if isinstance(self._source(name), DiskSource):
                raise InputError(f"{name} is on disk, so it needs no bundle. Copy it as it is.")
            self.path(name)
            manifests += filter(None, [self._cache.find(self._source(name).id)])
        if not manifests:
            raise InputError("There is nothing to export. Run `quickturn models pull` first.")
        with progress(f"Writing {target}"):
            write_bundle(self._cache, manifests, target)
        return [manifest.id for manifest in manifests]

    def import_bundle(self, bundle: Path) -> list[str]:
        stamps = {name: self._source(name).stamp for name in self._catalog}
        with _explaining(f"import {bundle}"):
            manifests = read_bundle(self._cache, bundle, stamps)
        for manifest in manifests:
            self._verdicts.forget(manifest.id)
            # This machine is probably offline: its first start should not wait for the hub.
            for entry in self.entries(manifest.job):
                if not self.is_cached(entry.id):
                    reason = f"{entry.id} was not in the imported bundle."
                    self._verdicts.put(
                        entry.id, SelfCheckResult(outcome="unreachable", reason=reason)
                    )
        return [manifest.id for manifest in manifests]

    def _candidates(self, job: ModelJob, language: str | None) -> list[CatalogEntry]:
        listing = [entry for entry in self.entries(job) if entry.lists(language)]
        codes = set(map(spoken_code, (language or "").split(",")))
        ahead = sorted((e for e in listing if codes & set(e.first_for)), key=lambda e: e.rank)
        others = [entry for entry in listing if entry not in ahead]
        return [replace(entry, min_cores=1) for entry in ahead] + others

    def _path(self, name: str, job: ModelJob | None, downloader: Downloader) -> Path:
        if entry := self._catalog.get(name):
            job = expect_job(name, entry.job, job)
        with _explaining(f"prepare {name}"):
            source = self._source(name, job)
            if isinstance(source, DiskSource):
                job = job_of(name, source.path, job)
                if builder_for(source.path, job) is None:
                    return source.path
            manifest = self._find(source)
            if manifest is None:
                with self._cache.working_on(source.id, quiet=downloader.quiet) as work:
                    # Whoever held the lock may have made it meanwhile.
                    manifest = self._find(source) or self._make(source, job, work, downloader)
        expect_job(name, manifest.job, job)
        return self._cache.files(source.id) / manifest.result

    def _source(self, name: str, job: ModelJob | None = None) -> ModelSource:
        return find_source(name, self._catalog, job, self._registry)

    def _find(self, source: ModelSource) -> ModelManifest | None:
        manifest = self._cache.find(source.id)
        return manifest if manifest and manifest.stamp == source.stamp else None

    def _make(
        self, source: ModelSource, job: ModelJob | None, work: Path, downloader: Downloader
    ) -> ModelManifest:
        from quickturn.models.store.families import run_builder  # it is also run as __main__

        stamp = source.stamp
        fetched = self._fetch(source, job, work / "downloads", downloader)
        entry, files = self._catalog.get(source.id), self._cache.stage(source.id)
        # What is taken file by file is what the catalog says it is.
        pinned = entry and (entry.wheel or entry.npm or entry.files)
        job = entry.job if entry and pinned else job_of(source.id, fetched[0], job)
        if builder := builder_for(fetched[0], job):
            with progress(f"Building {source.id}", quiet=downloader.quiet):
                run_builder(builder.module, source.id, fetched[0], files)
        else:
            for path in fetched:
                path.rename(files / path.name)
        manifest = ModelManifest(
            id=source.id,
            job=job,
            stamp=stamp,
            format=builder.format if builder else None,
            result=builder.result if builder else fetched[0].name,
        )
        self._cache.publish(files, manifest)
        self._verdicts.forget(source.id)
        return manifest

    def _fetch(
        self, source: ModelSource, job: ModelJob | None, into: Path, downloader: Downloader
    ) -> list[Path]:
        try:
            return source.fetch(downloader, into, job)
        except DownloadError as error:
            message = f"Cannot download {source.id}: {error}"
            if error.status in (401, 403, 404) and source.id not in self._catalog:
                message += " Check the name, or set HF_TOKEN if it is private or gated."
                message += self._hint(source.id, job)
            raise DownloadError(message) from None

    def _hint(self, name: str, job: ModelJob | None) -> str:
        return "" if name in self._catalog else f" {suggest(name, self._catalog, job)}"


@contextmanager
def _explaining(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise ModelError(f"Cannot {action}: {error.strerror or error}{where}.") from None
