"""The work of `quickturn translate --file`: which files it takes, where each goes, and progress."""

import asyncio
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from rich import progress as bars
from rich.console import Console
from rich.table import Column

from quickturn.cli.review import describe_result, review_table
from quickturn.documents.files import (
    BINARY_SUFFIXES,
    LANGUAGE_FIELD,
    MONOLINGUAL_SUFFIXES,
    SUFFIXES,
    check_destination,
    outputs_by_language,
    read_file,
    save,
    suffix_of,
    without_controls,
)
from quickturn.documents.locales import known_code, languages_in, name_labels
from quickturn.documents.messages import FileProgress, FileRequest, TranslatedFile, translated_name
from quickturn.documents.review import Review
from quickturn.documents.service import DocumentService, OnProgress
from quickturn.runtime.errors import InputError, describe_os_error
from quickturn.runtime.tasks import explained

FILES_AT_ONCE = 4  # so that short files fill a batch of sentences together


@dataclass
class FileBatch:
    """The files to translate in one run, and what to say about those that are left out."""

    outputs: dict[Path, Path] = field(default_factory=dict)  # by input
    notes: list[str] = field(default_factory=list)  # on files that are left out for good reason
    refusals: list[str] = field(default_factory=list)  # which count as failures


def plan_batch(
    paths: Sequence[Path],
    output_folder: Path | None,
    language: str,
    source: str | None,
    outputs: Sequence[Path],
) -> FileBatch:
    """List the files in these paths, and decide where each one's translation goes.

    In `output_folder` they keep their names and places, so links between them still work.
    `outputs` are the folders of the run's other languages, which hold no input either.
    """
    if output_folder and output_folder.exists() and not output_folder.is_dir():
        raise InputError(f"Cannot write several files to {output_folder}: it is not a folder.")
    batch = FileBatch()
    relative_names: dict[Path, Path] = {}
    skipped = {_identity(folder) for folder in (output_folder, *outputs) if folder}
    for path in paths:
        if path.is_dir():
            for file in _supported_files(path, skipped, source, batch):
                relative_names[file] = file.relative_to(path)
        else:
            relative_names[path] = Path(path.name)
    if not relative_names:
        raise InputError(f"There is no file to translate. The kinds are {' '.join(SUFFIXES)}.")

    # The files that must not be written, each with the reason
    taken = {_identity(path): f"is the input {path}" for path in relative_names}
    for path, name in relative_names.items():
        if output_folder:
            output = output_folder / (name.with_suffix(".po") if name.suffix == ".pot" else name)
        else:
            output = path.with_name(translated_name(path.name, language))
        identity = _identity(output)
        if not output_folder and os.path.lexists(output):
            batch.notes.append(f"Left out {path}: {output} exists.")
        elif identity in taken:
            batch.refusals.append(f"Cannot translate {path}: {output} {taken[identity]}.")
        else:
            taken[identity] = f"is the output of {path}"
            batch.outputs[path] = output
    return batch


def _supported_files(
    folder: Path, skipped: set[object], source: str | None, batch: FileBatch
) -> list[Path]:
    """List the files in a folder that can be translated, and note how many cannot."""
    files = list(_walk(folder, skipped, batch))
    others = [file for file in files if suffix_of(file.name) not in SUFFIXES]
    if others:
        kinds = ", ".join(sorted({file.suffix or "no suffix" for file in others})[:8])
        batch.notes.append(f"Left out {len(others)} of other kinds in {folder}: {kinds}.")
    supported = [file for file in files if suffix_of(file.name) in SUFFIXES]
    wanted = [file for file in supported if not _is_data(file, source)]
    if count := len(supported) - len(wanted):
        named = source or "a language"
        batch.notes.append(
            f"Left out {count} JSON or YAML in {folder}: their paths do not name {named}."
        )
    return wanted


def _is_data(file: Path, source: str | None) -> bool:
    """Whether a file found in a folder is JSON or YAML, but no locale file of the source."""
    if suffix_of(file.name) not in MONOLINGUAL_SUFFIXES:
        return False
    languages = languages_in(file)
    return source not in languages if source else not languages


def _walk(folder: Path, skipped: set[object], batch: FileBatch) -> Iterator[Path]:
    """Yield a folder's files, but not hidden ones, Office's lock files or earlier translations."""

    def refuse(error: OSError) -> None:
        batch.refusals.append(f"Cannot read {error.filename}: {describe_os_error(error)}.")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and _identity(Path(parent, name)) not in skipped
        )
        siblings = set(files)
        for name in sorted(files):
            stem, _, language = Path(name).stem.rpartition(".")
            is_translation = known_code(language) and stem + Path(name).suffix in siblings
            if not (name.startswith((".", "~$")) or is_translation):
                yield Path(parent, name)


def _identity(path: Path) -> object:
    """Return a key that is the same for every name of one file, whether or not it exists yet."""
    try:
        status = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


class FileRun:
    """One run of the command over its files, with progress bars on stderr."""

    def __init__(
        self, documents: DocumentService, request: FileRequest, suffix: str | None
    ) -> None:
        """`suffix` is the format to read every file as, whatever it is called."""
        self._documents = documents
        self._request = request
        self._suffix = suffix
        self._reviews: list[tuple[Path, str, Review]] = []  # each with its input and its target
        self._console = Console(stderr=True)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False, table_column=Column(max_width=50)),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
            redirect_stdout=False,
        )

    async def run(
        self,
        paths: Sequence[Path],
        output: Path | None,
        tags: Sequence[str] = (),
        review: Path | None = None,
    ) -> None:
        """Translate files and folders into each language, and save the review list if asked to.

        A single text file in a single language goes to stdout if there is no output.
        """
        # A bad language or glossary is reported once, and before any work.
        requests = await self._documents.check_targets(self._request, tags)
        if review:
            await asyncio.to_thread(_check_review_path, review, paths)
        try:
            await self._translate_all(paths, output, requests)
        finally:
            if review and self._reviews:
                await asyncio.to_thread(save, review_table(self._reviews), review)

    async def _translate_all(
        self, paths: Sequence[Path], output: Path | None, requests: dict[str, FileRequest]
    ) -> None:
        outputs = await asyncio.to_thread(outputs_by_language, output, list(requests))
        first, *others = requests
        path = paths[0]
        is_batch = await asyncio.to_thread(_is_batch, paths, outputs[first])
        if not is_batch and not others and LANGUAGE_FIELD not in str(output):
            self._request = requests[first]
            if output or suffix_of(self._request_for(path).name) in BINARY_SUFFIXES:
                with self._showing_bars():
                    await self._translate_to_file(path, outputs[first])
            else:
                await self._translate_to_stdout(path)
            return

        folders = [folder for folder in outputs.values() if folder]
        batches = {}  # all planned first, so that no language's output is another's input
        labels = name_labels([request.options for request in requests.values()])
        source = requests[first].options.source
        for (tag, place), label in zip(outputs.items(), labels, strict=True):
            if place and not is_batch and LANGUAGE_FIELD in str(output):
                batches[tag] = FileBatch({path: place})
            else:
                batches[tag] = plan_batch(paths, place, label, source, folders)
        failures = 0
        for tag, batch in batches.items():
            self._request = requests[tag]
            failures += await self._translate_batch(batch)
        if failures:
            total = sum(len(batch.outputs) + len(batch.refusals) for batch in batches.values())
            raise InputError(f"{failures} of {total} could not be translated.")

    async def _translate_batch(self, batch: FileBatch) -> int:
        """Translate a batch's files, and return how many failed."""
        for line in batch.notes + batch.refusals:
            self._print(line)
        waiting = iter(batch.outputs.items())
        failures = len(batch.refusals)
        overall = self._bars.add_task(f"{len(batch.outputs)} files", total=len(batch.outputs))

        async def work() -> None:
            nonlocal failures
            for path, output in waiting:
                try:
                    with suppress(OSError):  # writing to it will name the cause
                        output.parent.mkdir(parents=True, exist_ok=True)
                    await self._translate_to_file(path, output)
                except Exception as error:
                    failures += 1
                    message = str(explained(error))
                    self._print(message if str(path) in message else f"{path}: {message}")
                self._bars.advance(overall)

        with self._showing_bars():
            await asyncio.gather(*(work() for _ in range(FILES_AT_ONCE)))
        self._bars.remove_task(overall)
        return failures

    async def _translate_to_file(self, path: Path, output: Path | None) -> None:
        request = self._request_for(path)
        with self._bar_for(path) as on_progress:
            translated = await self._documents.translate_path(path, output, request, on_progress)
        self._report(path, translated)

    async def _translate_to_stdout(self, path: Path) -> None:
        data = read_file(path)
        with self._showing_bars(), self._bar_for(path) as on_progress:
            translated = await self._documents.translate(data, self._request_for(path), on_progress)
        sys.stdout.buffer.write(translated.data)
        if sys.stdout.isatty() and not translated.data.endswith(b"\n"):
            sys.stdout.buffer.write(b"\n")
        sys.stdout.buffer.flush()
        self._report(path, translated)

    def _report(self, path: Path, translated: TranslatedFile) -> None:
        self._reviews.append((path, translated.target, translated.review))
        for line in describe_result(path, translated):
            self._print(line)

    def _request_for(self, path: Path) -> FileRequest:
        """Return the request for one file. Its name ends in the suffix to read it as."""
        if self._suffix and self._suffix != suffix_of(path.name):
            return replace(self._request, name=f"{path} as {self._suffix}")
        return replace(self._request, name=str(path))

    def _showing_bars(self) -> AbstractContextManager[object]:
        # Rich would end with an empty line where there is no terminal.
        return self._bars if self._console.is_terminal else nullcontext()

    @contextmanager
    def _bar_for(self, path: Path) -> Iterator[OnProgress | None]:
        """Show a bar for a file, and give the callback that moves it, if there is a terminal."""
        name = without_controls(path.name)
        task = self._bars.add_task(name, total=1)

        def show(progress: FileProgress) -> None:
            title = progress.preview.title if progress.preview else None
            label = f"{name}: {without_controls(title.translation)}" if title else name
            self._bars.update(task, completed=progress.fraction, description=label)

        try:
            yield show if self._console.is_terminal else None
        finally:
            self._bars.remove_task(task)

    def _print(self, line: str) -> None:
        self._console.out(without_controls(line), highlight=False)


def _check_review_path(review: Path, inputs: Sequence[Path]) -> None:
    for path in inputs:
        check_destination(review, path if path.exists() else None)


def _is_batch(paths: Sequence[Path], output: Path | None) -> bool:
    return len(paths) > 1 or paths[0].is_dir() or bool(output and output.is_dir())
