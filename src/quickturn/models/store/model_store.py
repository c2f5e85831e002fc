"""From a model's name, or only its job, to files that are ready to load."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from quickturn.models.onnx.providers import wants_gpu
from quickturn.models.store.cache import ModelCache, ModelManifest, read_bundle, write_bundle
from quickturn.models.store.catalog import CatalogEntry, ModelJob, SelfCheck, read_catalog
from quickturn.models.store.download import Downloader, DownloadError, offline
from quickturn.models.store.families import (
    BUILD_FORMATS,
    FLOAT16_FORMATS,
    builder_for,
    expect_job,
    job_of,
    run_builder,
)
from quickturn.models.store.meter import Meter
from quickturn.models.store.progress import progress
from quickturn.models.store.selection import (
    REJECTION_KEPT_S,
    ChosenModel,
    Reach,
    Selection,
    SelfCheckResult,
    SelfCheckResults,
)
from quickturn.models.store.sources import (
    DiskSource,
    ModelSource,
    disk_path,
    find_source,
    suggest,
    uses_traditional,
)
from quickturn.runtime.errors import InputError, ModelError, describe_os_error
from quickturn.runtime.machine import default_threads, usable_cores, usable_memory_bytes
from quickturn.runtime.settings import Settings
from quickturn.runtime.stopwatch import Timing
from quickturn.text.languages import TRADITIONAL, canonical, spoken_code

T = TypeVar("T")

MEMORY_PER_DOWNLOAD = 4  # a gauged model wants this many times its size in memory


class ModelStore:
    """Downloads, builds, caches and chooses models. Its methods block, some for minutes."""

    def __init__(self, settings: Settings, catalog: Sequence[CatalogEntry] | None = None) -> None:
        self._catalog = {entry.id: entry for entry in catalog or read_catalog()}
        self._cache = ModelCache(settings.cache)
        self._registry = settings.firefox_registry
        self._languages = settings.languages or ("en",)
        scripts = {canonical(tag) for tag in self._languages if spoken_code(tag) == "zh"}
        self._prefers_traditional = scripts == {TRADITIONAL}
        self._cores = min(usable_cores(), settings.threads or usable_cores())
        self.for_gpu = wants_gpu(settings.provider)
        provider = "cuda" if self.for_gpu and settings.provider == "auto" else settings.provider
        self._check_results = SelfCheckResults(self._cache.root, self._cores, provider)
        threads = min(self._cores, settings.threads or default_threads())
        self._meter = Meter(threads, self._cache.root / "work")
        self._downloader = Downloader()
        self._unreachable: dict[str, list[str]] = {}  # better models, by the one used instead

    def entries(self, job: ModelJob | None = None) -> list[CatalogEntry]:
        """List the catalog's models for a job, or for all jobs, in order of preference."""
        return [entry for entry in self._catalog.values() if job in (None, entry.job)]

    def first_listed(self, job: ModelJob, codes: Sequence[str]) -> str | None:
        """Return the first of the languages that the catalog has a model for."""
        return next((code for code in codes if self._candidates(job, code)), None)

    def deciding_languages(self, job: ModelJob, tags: Sequence[str]) -> str | None:
        """Reduce the languages to serve at once to those that decide the best model, for `choose`.

        Sets of languages with the same result then share one model. The deciding ones are each
        language that has a preferred model, and one language that such a model lacks.
        """
        codes = sorted(set(map(spoken_code, tags)))
        preferred = [entry for entry in self.entries(job) if set(entry.first_for) & set(codes)]
        leading = [code for code in codes if any(code in entry.first_for for entry in preferred)]
        known = [code for code in codes if self._candidates(job, code)]
        lacking = [code for code in known if not all(entry.lists(code) for entry in preferred)]
        return ",".join(dict.fromkeys(leading + lacking[:1])) or None

    def speaker(self, name: str) -> str | None:
        """Return the speaker that a name means, or None for a voice that has only one."""
        model, _, speaker = name.partition(":")
        entry = self._catalog.get(model)
        return (speaker or entry.speakers[0]) if entry and entry.speakers else None

    def is_cached(self, name: str) -> bool:
        """Whether the cache has an up-to-date copy of the model."""
        try:
            return self._find(self._source(name)) is not None
        except (ModelError, OSError):
            return False

    def cached(self, job: ModelJob | None = None) -> list[str]:
        """List the ids of downloaded models. Builds of the user's own files are left out."""
        ids = [found.id for found in self._cache.manifests() if job in (None, found.job)]
        return [name for name in ids if not Path(name).is_absolute() and self.is_cached(name)]

    def is_slower(self, name: str, limit_s: float) -> bool:
        """Whether a model's self-check on this machine has shown its cost to be over a limit."""
        result = self._check_results.get(name)
        return result is not None and result.cost > limit_s and result.settles(limit_s)

    def path(self, name: str, job: ModelJob | None = None) -> Path:
        """Return the file or folder to load, after downloading and building it if need be."""
        return self._path(name, job, self._downloader)

    def job(self, name: str) -> ModelJob | None:
        """Return the job of a model on disk or in the cache, or None if it is not downloaded."""
        source = self._source(name)
        if isinstance(source, DiskSource):
            return job_of(name, source.path, None)
        manifest = self._find(source)
        return manifest.job if manifest else None

    @contextmanager
    def original(self, name: str) -> Iterator[Path]:
        """Download the files that a model is built from again, to a temporary folder."""
        with (
            _wording_os_errors(f"download {name}"),
            TemporaryDirectory(dir=self._cache.root) as folder,
        ):
            yield self._fetch(self._source(name), None, Path(folder), self._downloader)[0]

    def choose(
        self,
        job: ModelJob,
        named: str | None,
        language: str | None,
        load: Callable[[Path], T],
        check: Callable[[T, SelfCheck], Timing] | None,
        reach: Reach = Reach.MODEST,
    ) -> ChosenModel[T]:
        """Load the named model, or else the best for the language that works on this machine.

        `language` may be several with commas between, or a pair such as `en>de`. A model that is
        loaded and then rejected has its `close` called.
        """
        if named:
            return ChosenModel(named, load(self.path(named, job)))
        candidates = self._candidates(job, language)
        if reach is Reach.MODEST:
            candidates = [entry for entry in candidates if not entry.large]
        if not candidates:
            raise ModelError(
                f"No {job} model in the catalog lists the language '{language}'. "
                "Name a model that has it."
            )
        start = partial(
            Selection, self._check_results, self.is_cached, self.path, load, check, self._meter
        )
        memory_mb = usable_memory_bytes() / 1e6
        gauged = [entry for entry in candidates if entry.gauges and not self.is_cached(entry.id)]
        modest = [entry for entry in candidates if entry not in gauged]
        selection = start()
        choice = selection.run(modest, self._cores, memory_mb)
        worthwhile = [entry for entry in gauged if self._is_worth(entry, choice.id, selection)]
        if worthwhile and reach is Reach.CACHED:
            wanted = worthwhile[0].id
            self.want_later(wanted)
            return replace(choice, fallback=f"Using {choice.id} until {wanted} has downloaded.")
        if worthwhile:
            selection = start()
            choice = selection.run([*worthwhile, *modest], self._cores, memory_mb)
        self._unreachable[choice.id] = selection.unreachable_before(choice.id)
        return choice

    def want_later(self, model_id: str) -> None:
        """Have `retry_first_choices` download a model that nothing has to wait for."""
        self._unreachable[f"beside {model_id}"] = [model_id]

    def retry_first_choices(self) -> threading.Thread:
        """Quietly download what `choose` had to pass over, for the next start to use."""

        def retry(missed: list[list[str]]) -> None:
            downloader = Downloader(quiet=True)
            for better in missed:
                for model_id in better:
                    with suppress(ModelError):
                        self._path(model_id, None, downloader)
                        break

        missed = [] if offline() else list(self._unreachable.values())
        self._unreachable = {}
        thread = threading.Thread(target=retry, args=[missed], name="quickturn-retry", daemon=True)
        thread.start()
        return thread

    def pull(self, name: str) -> Path:
        """Do as `path`, and let a model that was rejected earlier be tried again."""
        self._check_results.forget(f"{name} rebuild")
        path = self.path(name)
        self._check_results.forget(name)
        return path

    def remove(self, name: str) -> None:
        """Delete what the cache holds of a model, never the user's own files."""
        self._check_results.forget(name)
        with _wording_os_errors(f"remove {name}"):
            if not (self._cache.remove(name) or self._cache.remove(str(disk_path(name)))):
                raise ModelError(f"{name} is not in the cache.{self._hint(name, None)}")

    def export_bundle(self, target: Path, names: Sequence[str] = ()) -> list[str]:
        """Bundle the named models, downloaded if need be, or else every cached one."""
        manifests: list[ModelManifest] = []
        for name in dict.fromkeys(names or self.cached()):
            if isinstance(self._source(name), DiskSource):
                raise InputError(f"{name} is on disk, so it needs no bundle. Copy it as it is.")
            self.path(name)
            if manifest := self._cache.find(self._source(name).id):
                manifests.append(manifest)
        if not manifests:
            raise InputError("There is nothing to export. Run `quickturn models pull` first.")
        with progress(f"Writing {target}"):
            write_bundle(self._cache, manifests, target)
        return [manifest.id for manifest in manifests]

    def import_bundle(self, bundle: Path) -> list[str]:
        """Put a bundle's models in the cache, and return their ids."""
        stamps = {name: self._source(name).stamp for name in self._catalog}
        with _wording_os_errors(f"import {bundle}"):
            manifests = read_bundle(self._cache, bundle, stamps)
        for manifest in manifests:
            self._check_results.forget(manifest.id)
            # This machine is probably offline: its first start should not wait for the hub.
            self._put_off_rebuild(manifest.id)
            for entry in self.entries(manifest.job):
                if not self.is_cached(entry.id):
                    reason = f"{entry.id} was not in the imported bundle."
                    self._check_results.put(
                        entry.id, SelfCheckResult(outcome="unreachable", reason=reason)
                    )
        return [manifest.id for manifest in manifests]

    def _candidates(self, job: ModelJob, language: str | None) -> list[CatalogEntry]:
        """List the models that have the language, with those preferred for it first."""
        listing = [entry for entry in self.entries(job) if entry.lists(language)]
        if not self._prefers_traditional:
            listing = [entry for entry in listing if not uses_traditional(entry.id)]
        codes = set(map(spoken_code, (language or "").split(",")))
        ahead = sorted((e for e in listing if codes & set(e.first_for)), key=lambda e: e.rank)
        others = [entry for entry in listing if entry not in ahead]
        candidates = [replace(entry, min_cores=1) for entry in ahead] + others
        return self._best_first(candidates) if self.for_gpu else candidates

    def _best_first(self, candidates: list[CatalogEntry]) -> list[CatalogEntry]:
        """Lead with the models that a CPU has to prove itself for, since any GPU has the time."""
        best = [
            entry
            for entry in candidates
            if entry.job in FLOAT16_FORMATS and entry.gauges and self._is_wanted(entry)
        ]
        others = [entry for entry in candidates if entry not in best]
        return [replace(entry, gauges=(), large=False, min_cores=1) for entry in best] + others

    def _is_wanted(self, entry: CatalogEntry) -> bool:
        return any(entry.lists(tag) for tag in self._languages)

    def _is_worth(self, entry: CatalogEntry, chosen: str, selection: Selection[T]) -> bool:
        """Whether to download a model that has a gauge, in place of the one `chosen` without it.

        Only the settings' languages get one, so that no request waits for so large a download.
        """
        gauge = next((gauge for gauge in entry.gauges if gauge.id == chosen), None)
        has_room = usable_memory_bytes() >= MEMORY_PER_DOWNLOAD * entry.size_mb * 1e6
        if not (gauge and has_room and entry.min_cores <= self._cores):
            return False
        return self._is_wanted(entry) and selection.passes_gauge(gauge, self._catalog[chosen])

    def _path(self, name: str, job: ModelJob | None, downloader: Downloader) -> Path:
        if entry := self._catalog.get(name):
            job = expect_job(name, entry.job, job)
        with _wording_os_errors(f"prepare {name}"):
            source = self._source(name, job)
            if isinstance(source, DiskSource):
                job = job_of(name, source.path, job)
                if builder_for(source.path, job) is None:
                    return source.path
            manifest = self._find(source)
            if manifest is None or self._is_due_for_rebuild(manifest):
                with self._cache.working_on(source.id, quiet=downloader.quiet) as work:
                    manifest = self._made(source, job, work, downloader)
        expect_job(name, manifest.job, job)
        return self._cache.files(source.id) / manifest.result

    def _made(
        self, source: ModelSource, job: ModelJob | None, work: Path, downloader: Downloader
    ) -> ModelManifest:
        """Download and build a model. An earlier build stays if its source is out of reach."""
        found = self._find(source)
        if found and self._is_current(found):  # whoever held the lock has made it meanwhile
            return found
        try:
            return self._download_and_build(source, job, work, downloader)
        except DownloadError:
            if found is None:
                raise
            self._put_off_rebuild(found.id)
            return found

    def _is_current(self, manifest: ModelManifest) -> bool:
        return manifest.current and (manifest.suits_gpu or not self.for_gpu)

    def _is_due_for_rebuild(self, manifest: ModelManifest) -> bool:
        if self._is_current(manifest):
            return False
        last_try = self._check_results.get(f"{manifest.id} rebuild")
        return last_try is None or last_try.age_s > REJECTION_KEPT_S

    def _put_off_rebuild(self, model_id: str) -> None:
        self._check_results.put(f"{model_id} rebuild", SelfCheckResult(outcome="unreachable"))

    def _source(self, name: str, job: ModelJob | None = None) -> ModelSource:
        return find_source(name, self._catalog, job, self._registry)

    def _find(self, source: ModelSource) -> ModelManifest | None:
        manifest = self._cache.find(source.id)
        return manifest if manifest and manifest.stamp == source.stamp else None

    def _download_and_build(
        self, source: ModelSource, job: ModelJob | None, work: Path, downloader: Downloader
    ) -> ModelManifest:
        stamp = source.stamp
        fetched = self._fetch(source, job, work / "downloads", downloader)
        entry = self._catalog.get(source.id)
        files = self._cache.stage(source.id)
        # The catalog is trusted on the job of a model whose files it names.
        pinned = entry and (entry.wheel or entry.npm or entry.files)
        job = entry.job if entry and pinned else job_of(source.id, fetched[0], job)
        float16 = FLOAT16_FORMATS.get(job) if self.for_gpu else None
        if builder := builder_for(fetched[0], job):
            with progress(f"Building {source.id}", quiet=downloader.quiet):
                run_builder(builder, source.id, fetched[0], files, float16=bool(float16))
        else:
            for path in fetched:
                path.rename(files / path.name)
        manifest = ModelManifest(
            id=source.id,
            job=job,
            stamp=stamp,
            format=BUILD_FORMATS[job] if builder else None,
            result=builder.result if builder else fetched[0].name,
            float16=float16 if builder else None,
        )
        self._cache.publish(files, manifest)
        self._check_results.forget(source.id)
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
def _wording_os_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise ModelError(f"Cannot {action}: {describe_os_error(error)}{where}.") from None
