"""The work of `quickturn translate --file`."""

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
from quickturn.runtime.errors import InputError
from quickturn.runtime.tasks import explained
from quickturn.text.languages import CODES


@dataclass
class FileBatch:
    outputs: dict[Path, Path | None] = field(default_factory=dict)  # by input; None is beside it
    notes: list[str] = field(default_factory=list)  # on files that are left out for good reason
    refusals: list[str] = field(default_factory=list)


def plan(paths: Sequence[Path], folder: Path | None, language: str) -> FileBatch:
    """In `folder` the files keep their names and places, so links between them still work."""
    if folder and folder.exists() and not folder.is_dir():
        raise InputError(f"Cannot write several files to {folder}: it is not a folder.")
    batch, names = FileBatch(), dict[Path, Path]()
    for path in paths:
        if not path.is_dir():
            names[path] = Path(path.name)
            continue
        found = list(_files(path, folder, batch))
        if others := [file for file in found if suffix_of(file.name) not in SUFFIXES]:
            kinds = ", ".join(sorted({file.suffix or "no suffix" for file in others})[:8])
            batch.notes.append(f"Left out {len(others)} of other kinds in {path}: {kinds}.")
        names |= {f: f.relative_to(path) for f in found if suffix_of(f.name) in SUFFIXES}
    taken = {_identity(path): f"is the input {path}" for path in names}
    for path, name in names.items():
        output = folder / name if folder else path.with_name(translated_name(path.name, language))
        if not folder and os.path.lexists(output):
            batch.notes.append(f"Left out {path}: {output} exists.")
        elif (identity := _identity(output)) in taken:
            batch.refusals.append(f"Cannot translate {path}: {output} {taken[identity]}.")
        else:
            taken[identity] = f"is the output of {path}"
            batch.outputs[path] = output if folder else None
    if not names:
        raise InputError(f"There is no file to translate. The kinds are {' '.join(SUFFIXES)}.")
    return batch


def _files(folder: Path, outputs: Path | None, batch: FileBatch) -> Iterator[Path]:
    """Without hidden files, Office's lock files, and the translations of earlier runs."""

    def refuse(error: OSError) -> None:
        batch.refusals.append(f"Cannot read {error.filename}: {str(error.strerror).lower()}.")

    skipped = outputs and _identity(outputs)
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and _identity(Path(parent, name)) != skipped
        )
        beside = set(files)
        for name in sorted(files):
            stem, _, language = Path(name).stem.rpartition(".")
            is_translation = language in CODES and stem + Path(name).suffix in beside
            if not (name.startswith((".", "~$")) or is_translation):
                yield Path(parent, name)


def _identity(path: Path) -> object:
    """The same for every name of one file, whether or not it exists yet."""
    try:
        status = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino


AT_ONCE = 4  # short files fill a batch together


class FileRun:
    def __init__(self, documents: DocumentService, order: FileRequest, suffix: str | None) -> None:
        """`suffix` is the format to read every file as, whatever it is called."""
        self._documents, self._order, self._suffix = documents, order, suffix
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
        self._order = await self._documents.checked(self._order)  # once, and not for each file
        if (
            len(paths) > 1
            or paths[0].is_dir()
            or (output and await asyncio.to_thread(output.is_dir))
        ):
            await self._many(plan(paths, output, self._order.options.target))
        elif output or suffix_of(self._order_of(paths[0]).name) in BINARY_SUFFIXES:
            with self._shown():
                await self._to_file(paths[0], output)
        else:
            data, order = read_file(paths[0]), self._order_of(paths[0])
            with self._shown(), self._bar(paths[0]) as on_progress:
                translated = await self._documents.translate(data, order, on_progress)
            sys.stdout.buffer.write(translated.data)
            if sys.stdout.isatty() and not translated.data.endswith(b"\n"):
                sys.stdout.buffer.write(b"\n")

    async def _many(self, batch: FileBatch) -> None:
        for line in batch.notes + batch.refusals:
            self._say(line)
        waiting, failed = iter(batch.outputs.items()), len(batch.refusals)
        whole = self._bars.add_task(f"{len(batch.outputs)} files", total=len(batch.outputs))

        async def work() -> None:
            nonlocal failed
            for path, output in waiting:
                try:
                    with suppress(OSError):  # writing to it will name the cause
                        if output:
                            output.parent.mkdir(parents=True, exist_ok=True)
                    await self._to_file(path, output)
                except Exception as error:
                    message, failed = str(explained(error)), failed + 1
                    self._say(message if str(path) in message else f"{path}: {message}")
                self._bars.advance(whole)

        with self._shown():
            await asyncio.gather(*(work() for _ in range(AT_ONCE)))
        if failed:
            total = len(batch.outputs) + len(batch.refusals)
            raise InputError(f"{failed} of {total} could not be translated.")

    async def _to_file(self, path: Path, output: Path | None) -> None:
        with self._bar(path) as on_progress:
            order = self._order_of(path)
            translated = await self._documents.translate_path(path, output, order, on_progress)
        pair = f"{translated.source} to {translated.target}"
        if translated.source == translated.target:
            pair = f"it was in {translated.target} already"
        self._say(f"Wrote {translated.path} ({pair if translated.characters else 'no text'}).")

    def _order_of(self, path: Path) -> FileRequest:
        renamed = self._suffix and self._suffix != suffix_of(path.name)
        return replace(self._order, name=f"{path} as {self._suffix}" if renamed else str(path))

    def _shown(self) -> AbstractContextManager[object]:
        """Rich ends with an empty line where there is no terminal."""
        return self._bars if self._console.is_terminal else nullcontext()

    @contextmanager
    def _bar(self, path: Path) -> Iterator[OnProgress | None]:
        task = self._bars.add_task(name := without_controls(path.name), total=1)

        def show(progress: FileProgress) -> None:
            title = progress.preview and progress.preview.title
            label = f"{name}: {without_controls(title.translation)}" if title else name
            self._bars.update(task, completed=progress.fraction, description=label)

        try:
            yield show if self._console.is_terminal else None
        finally:
            self._bars.remove_task(task)

    def _say(self, line: str) -> None:
        self._console.out(without_controls(line), highlight=False)
