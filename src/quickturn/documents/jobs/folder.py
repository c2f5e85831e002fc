"""A job's files. The document's text is nowhere else, so deleting the folder deletes all of it."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from quickturn.documents.journal import Journal
from quickturn.documents.messages import Preview
from quickturn.runtime.errors import InputError, StoreError
from quickturn.runtime.files import replacing, sync_folder

INPUT, OUTPUT, PREVIEW, JOURNAL = "input", "output", "preview.json", "finished.jsonl"
ORPHAN_S = 600  # a job's input is saved a moment before its row

_PREVIEW = TypeAdapter(Preview)


class JobFolder:
    """No name in it comes from a client."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = Journal(path / JOURNAL)

    def create(self, data: bytes) -> None:
        self.make()
        self.save(INPUT, data)

    def make(self) -> None:
        with _saving():
            for folder in self.path.parent, self.path:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                sync_folder(folder.parent)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreError(f"Cannot read the job's file: {error.strerror}.") from error

    def save(self, name: str, data: bytes) -> None:
        with _saving(), replacing(self.path / name) as file:
            file.write(data)

    def discard(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def result(self) -> Path | None:
        return path if (path := self.path / OUTPUT).is_file() else None

    def preview(self) -> Preview | None:
        with suppress(ValidationError):
            return _PREVIEW.validate_json(self.read(PREVIEW) or b"")
        return None

    def keep_preview(self, preview: Preview) -> None:
        self.save(PREVIEW, _PREVIEW.dump_json(preview))

    def claim(self) -> bool:
        """One process at a time has it. The system frees it the moment that process dies."""
        self._lock = FileLock(self.path / "lock", mode=0o600, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except (Timeout, FileNotFoundError):
            return False
        return True

    def check_claim(self) -> None:
        """Raises if it has been lost, which a file's lock cannot be."""

    def release(self) -> None:
        self._lock.release()

    def remove(self) -> None:
        """What cannot go now, such as an open file on Windows, goes with the next sweep."""
        shutil.rmtree(self.path, ignore_errors=True)


class JobFolders:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __getitem__(self, id: str) -> JobFolder:
        return JobFolder(self._root / id)

    def sweep(self, wanted: set[str]) -> None:
        """Deletes what is left of any other job."""
        for path in self._root.glob("*"):
            with suppress(OSError):
                if path.name not in wanted and path.stat().st_mtime < time.time() - ORPHAN_S:
                    JobFolder(path).remove()


@contextmanager
def _saving() -> Iterator[None]:
    try:
        yield
    except (OSError, InputError) as error:  # their messages have the server's paths
        cause = getattr(error.__cause__ or error, "strerror", None)
        raise StoreError(f"Cannot save the job: {cause}.") from error
