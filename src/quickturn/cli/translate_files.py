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

from quickturn.documents.files import (
    BINARY_SUFFIXES,
    SUFFIXES,
    read_file,
    suffix_of,
    without_controls,
)
from quickturn.documents.messages import FileProgress, FileRequest, translated_name
from quickturn.documents.service import DocumentService, OnProgress
from quickturn.runtime.errors import InputError, describe_os_error
from quickturn.runtime.tasks import explained
from quickturn.text.languages import CODES

FILES_AT_ONCE = 4  # so that short files fill a batch of sentences together


@dataclass
class FileBatch:
    """The files to translate in one run, and what to say about those that are left out."""

    outputs: dict[Path, Path | None] = field(default_factory=dict)  # by input; None is beside it
    notes: list[str] = field(default_factory=list)  # on files that are left out for good reason
    refusals: list[str] = field(default_factory=list)  # which count as failures


def plan_batch(paths: Sequence[Path], output_folder: Path | None, language: str) -> FileBatch:
    """List the files in these paths, and decide where each one's translation goes.

    In `output_folder` they keep their names and places, so links between them still work.
    """
    if output_folder and output_folder.exists() and not output_folder.is_dir():
        raise InputError(f"Cannot write several files to {output_folder}: it is not a folder.")
    batch = FileBatch()
    relative_names: dict[Path, Path] = {}
    for path in paths:
        if path.is_dir():
            for file in _supported_files(path, output_folder, batch):
                relative_names[file] = file.relative_to(path)
        else:
            relative_names[path] = Path(path.name)
    if not relative_names:
        raise InputError(f"There is no file to translate. The kinds are {' '.join(SUFFIXES)}.")

    # The files that must not be written, each with the reason
    taken = {_identity(path): f"is the input {path}" for path in relative_names}
    for path, name in relative_names.items():
        if output_folder:
            output = output_folder / name
        else:
            output = path.with_name(translated_name(path.name, language))
        identity = _identity(output)
        if not output_folder and os.path.lexists(output):
            batch.notes.append(f"Left out {path}: {output} exists.")
        elif identity in taken:
            batch.refusals.append(f"Cannot translate {path}: {output} {taken[identity]}.")
        else:
            taken[identity] = f"is the output of {path}"
            batch.outputs[path] = output if output_folder else None
    return batch


def _supported_files(folder: Path, output_folder: Path | None, batch: FileBatch) -> list[Path]:
    """List the files in a folder that can be translated, and note how many cannot."""
    files = list(_walk(folder, output_folder, batch))
    others = [file for file in files if suffix_of(file.name) not in SUFFIXES]
    if others:
        kinds = ", ".join(sorted({file.suffix or "no suffix" for file in others})[:8])
        batch.notes.append(f"Left out {len(others)} of other kinds in {folder}: {kinds}.")
    return [file for file in files if suffix_of(file.name) in SUFFIXES]


def _walk(folder: Path, output_folder: Path | None, batch: FileBatch) -> Iterator[Path]:
    """Yield a folder's files, but not hidden ones, Office's lock files or earlier translations."""

    def refuse(error: OSError) -> None:
        batch.refusals.append(f"Cannot read {error.filename}: {describe_os_error(error)}.")

    skipped = _identity(output_folder) if output_folder else None
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and _identity(Path(parent, name)) != skipped
        )
        siblings = set(files)
        for name in sorted(files):
            stem, _, language = Path(name).stem.rpartition(".")
            is_translation = language in CODES and stem + Path(name).suffix in siblings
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

    async def run(self, paths: Sequence[Path], output: Path | None) -> None:
        """Translate files and folders. A single text file goes to stdout if there is no output."""
        # A bad language or glossary is reported once, and not for each file.
        self._request = await self._documents.check_request(self._request)
        if await asyncio.to_thread(_is_batch, paths, output):
            await self._translate_batch(plan_batch(paths, output, self._request.options.target))
            return
        path = paths[0]
        if output or suffix_of(self._request_for(path).name) in BINARY_SUFFIXES:
            with self._showing_bars():
                await self._translate_to_file(path, output)
        else:
            await self._translate_to_stdout(path)

    async def _translate_batch(self, batch: FileBatch) -> None:
        for line in batch.notes + batch.refusals:
            self._print(line)
        waiting = iter(batch.outputs.items())
        failures = len(batch.refusals)
        overall = self._bars.add_task(f"{len(batch.outputs)} files", total=len(batch.outputs))

        async def work() -> None:
            nonlocal failures
            for path, output in waiting:
                try:
                    if output:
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
        if failures:
            total = len(batch.outputs) + len(batch.refusals)
            raise InputError(f"{failures} of {total} could not be translated.")

    async def _translate_to_file(self, path: Path, output: Path | None) -> None:
        request = self._request_for(path)
        with self._bar_for(path) as on_progress:
            translated = await self._documents.translate_path(path, output, request, on_progress)
        if not translated.characters:
            remark = "no text"
        elif translated.source == translated.target:
            remark = f"it was in {translated.target} already"
        else:
            remark = f"{translated.source} to {translated.target}"
        self._print(f"Wrote {translated.path} ({remark}).")

    async def _translate_to_stdout(self, path: Path) -> None:
        data = read_file(path)
        with self._showing_bars(), self._bar_for(path) as on_progress:
            translated = await self._documents.translate(data, self._request_for(path), on_progress)
        sys.stdout.buffer.write(translated.data)
        if sys.stdout.isatty() and not translated.data.endswith(b"\n"):
            sys.stdout.buffer.write(b"\n")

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


def _is_batch(paths: Sequence[Path], output: Path | None) -> bool:
    return len(paths) > 1 or paths[0].is_dir() or bool(output and output.is_dir())
