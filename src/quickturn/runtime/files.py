"""Reading a file within a limit, and writing one so that even a power cut leaves it whole."""

import os
import secrets
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from quickturn.runtime.errors import InputError, describe_os_error


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a new file that takes the place of `path` if the block ends without an error."""
    partial = path.parent / f".{secrets.token_hex(8)}.part"
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {describe_os_error(error)}.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def sync_folder(path: Path) -> None:
    """Flush a folder's new names to disk, where the system can. Windows cannot."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_start(path: Path, size_bytes: int) -> bytes:
    """Read up to so many bytes. Ask for one more than a limit, because a pipe states no size."""
    try:
        with path.open("rb") as file:
            return file.read(size_bytes)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {describe_os_error(error)}.") from None


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """Parse the text of a TOML file, or raise an `InputError` that names it."""
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # endless digits or brackets too
        raise InputError(f"{path} is not valid TOML: {error}.") from None
