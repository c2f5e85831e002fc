"""The finished parts of a long translation, appended to a file as they come."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from quickturn.documents.formats import ScannedParagraph
from quickturn.runtime.errors import StoreError
from quickturn.runtime.remotes import LOCAL, served_by_all


@dataclass(frozen=True)
class PassageRecord:
    index: int  # of its first use, in reading order
    format: str
    text: str
    translation: str
    served_by: str = LOCAL


@dataclass(frozen=True)
class ScanRecord:
    page: int
    paragraphs: tuple[ScannedParagraph, ...]


@dataclass(frozen=True)
class ImageRecord:
    """An image is done. It has no passages to say who translated it."""

    served_by: str


Record = PassageRecord | ScanRecord | ImageRecord
_RECORD = TypeAdapter[Record](Record)


@dataclass
class Finished:
    # By their text, so that a version that cuts the file differently cannot misplace them.
    translations: dict[str, str] = field(default_factory=dict)
    scans: dict[int, tuple[ScannedParagraph, ...]] = field(default_factory=dict)
    servers: set[str] = field(default_factory=set)


class Journal:
    """A line of JSON a record. One that cannot be read is skipped, and its work is done again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.added = 0

    def records(self, cursor: int = 0) -> Iterator[tuple[Record, int]]:
        """Each with the cursor that follows it."""
        for line, after in self._lines(cursor):
            with suppress(ValidationError):
                yield _RECORD.validate_json(line), after

    def served_by(self) -> str:
        return served_by_all(self.finished().servers)

    def finished(self) -> Finished:
        finished = Finished()
        for record, _ in self.records():
            if isinstance(record, ScanRecord):
                finished.scans[record.page] = record.paragraphs
                continue
            finished.servers.add(record.served_by)
            if isinstance(record, PassageRecord):
                finished.translations[record.text] = record.translation
        return finished

    def add(self, *records: Record) -> None:
        self._append([*map(_RECORD.dump_json, records)])
        self.added += len(records)

    def _lines(self, cursor: int) -> Iterator[tuple[bytes, int]]:
        with suppress(FileNotFoundError, NotADirectoryError), self.path.open("rb") as file:
            file.seek(cursor)
            for line in file:
                yield line, (cursor := cursor + len(line))

    def _append(self, lines: list[bytes]) -> None:
        try:
            with open(self.path, "ab", opener=lambda name, how: os.open(name, how, 0o600)) as file:
                # The first line break ends whatever a crash left half written.
                file.write(b"\n%b\n" % b"\n".join(lines))
        except OSError as error:
            raise StoreError(f"Cannot save the job's work: {error.strerror}.") from error


class TemporaryJournal(Journal):
    """For a caller that waits. Short work leaves nothing on disk, and a failed save is no error."""

    KEPT_AFTER_S = 1.0

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._held: list[Record] = []
        self._started_s = time.monotonic()

    def add(self, *records: Record) -> None:
        self._held += records
        if time.monotonic() - self._started_s >= self.KEPT_AFTER_S:
            with suppress(OSError, StoreError):
                for folder in self.path.parents[1], self.path.parent:
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                super().add(*self._held)
            self._held = []

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()
