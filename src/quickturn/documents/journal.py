"""The journal of a long translation: its finished parts, appended as they come, so it can resume.

Records are stored by their field names, which also tell their types apart.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from quickturn.documents.images.scanned import ScannedParagraph
from quickturn.documents.review import Finding
from quickturn.runtime.errors import StoreError, describe_os_error
from quickturn.runtime.remotes import LOCAL, served_by_all


@dataclass(frozen=True)
class PassageRecord:
    """A passage has been translated."""

    index: int  # of its first use, in reading order
    format: str
    text: str
    translation: str
    served_by: str = LOCAL
    finding: Finding | None = None


@dataclass(frozen=True)
class ScanRecord:
    """OCR has read a scanned page."""

    page: int
    paragraphs: tuple[ScannedParagraph, ...]


@dataclass(frozen=True)
class ImageRecord:
    """An image has been translated. It has no passages to say who did that."""

    served_by: str


Record = PassageRecord | ScanRecord | ImageRecord
_RECORD = TypeAdapter[Record](Record)


@dataclass
class FinishedWork:
    """All that a journal holds."""

    # By their text, so that a version that cuts the file differently cannot misplace them.
    translations: dict[str, str] = field(default_factory=dict)
    findings: dict[str, Finding] = field(default_factory=dict)  # by their passage
    scans: dict[int, tuple[ScannedParagraph, ...]] = field(default_factory=dict)  # by page
    servers: set[str] = field(default_factory=set)  # that translated any of it


class Journal:
    """A file with a line of JSON for each record.

    A line that cannot be read is skipped, and its work is done again.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.added = 0  # how many records this object has written

    def records(self, cursor: int = 0) -> Iterator[tuple[Record, int]]:
        """Yield the records after a cursor, each with the cursor at which to go on from it."""
        for line, next_cursor in self._read_lines(cursor):
            with suppress(ValidationError):
                yield _RECORD.validate_json(line), next_cursor

    def finished(self) -> FinishedWork:
        """Read the whole journal."""
        finished = FinishedWork()
        for record, _ in self.records():
            if isinstance(record, ScanRecord):
                finished.scans[record.page] = record.paragraphs
                continue
            finished.servers.add(record.served_by)
            if isinstance(record, PassageRecord):
                finished.translations[record.text] = record.translation
                if record.finding:
                    finished.findings[record.text] = record.finding
        return finished

    def served_by(self) -> str:
        """Return who translated the work so far, in the form of `Translation.served_by`."""
        return served_by_all(self.finished().servers)

    def add(self, *records: Record) -> None:
        """Append records, or raise `StoreError`."""
        self._append_lines([_RECORD.dump_json(record) for record in records])
        self.added += len(records)

    def _read_lines(self, cursor: int) -> Iterator[tuple[bytes, int]]:
        with suppress(FileNotFoundError, NotADirectoryError), self.path.open("rb") as file:
            file.seek(cursor)
            for line in file:
                cursor += len(line)
                yield line, cursor

    def _append_lines(self, lines: list[bytes]) -> None:
        try:
            with open(self.path, "ab", opener=_open_private) as file:
                # The first line break ends whatever a crash left half written.
                file.write(b"\n" + b"\n".join(lines) + b"\n")
        except OSError as error:
            raise StoreError(f"Cannot save the job's work: {describe_os_error(error)}.") from error


class TemporaryJournal(Journal):
    """The journal of a caller that waits for its translation.

    Short work leaves nothing on disk, and a failure to save is no error.
    """

    KEPT_AFTER_S = 1.0

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._unsaved: list[Record] = []
        self._started_s = time.monotonic()

    def add(self, *records: Record) -> None:
        """Append records, or hold them back until the work has taken `KEPT_AFTER_S`."""
        self._unsaved += records
        if time.monotonic() - self._started_s < self.KEPT_AFTER_S:
            return
        with suppress(OSError, StoreError):
            for folder in (self.path.parent.parent, self.path.parent):  # so that both are private
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            super().add(*self._unsaved)
        self._unsaved = []

    def discard(self) -> None:
        """Delete the file, if there is one."""
        with suppress(OSError):
            self.path.unlink()


def _open_private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)
