"""The file of a backup: a ZIP archive whose comment has its format and a checksum of the rest."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from quickturn.runtime.errors import InputError, describe_os_error
from quickturn.runtime.files import replacing

FORMAT = 1

_CHECKSUM_BYTES = 64  # SHA-256 in hexadecimal
_COMMENT = re.compile(rb"quickturn backup (\d{1,9}) ([0-9a-f]{64})\Z")
_TAIL_BYTES = 128
_BLOCK_BYTES = 1 << 20
_COMPRESSION_LEVEL = 1  # most of a large backup is sound and documents, which do not shrink


@contextmanager
def writing(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a new, private archive. It takes the place of `path` only once it is whole."""
    with replacing(path, 0o600) as file:
        with zipfile.ZipFile(
            file,
            "w",
            zipfile.ZIP_DEFLATED,
            compresslevel=_COMPRESSION_LEVEL,
            strict_timestamps=False,
        ) as archive:
            archive.comment = f"quickturn backup {FORMAT} ".encode() + bytes(_CHECKSUM_BYTES)
            yield archive
        file.flush()
        size = file.tell() - _CHECKSUM_BYTES
        with Path(file.name).open("rb") as written:
            checksum = _checksum(written, size)
        file.seek(size)
        file.write(checksum)


def check(path: Path) -> None:
    """Raise `InputError` unless a file is a backup that is whole, and that this version reads."""
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            file.seek(max(size - _TAIL_BYTES, 0))
            comment = _COMMENT.search(file.read())
            file.seek(0)
            is_whole = comment and _checksum(file, size - _CHECKSUM_BYTES) == comment[2]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {describe_os_error(error)}.") from None
    if not comment:
        raise InputError(f"{path} is not a quickturn backup, or is damaged: its end is missing.")
    if not is_whole:
        raise InputError(f"{path} is damaged: it does not match its checksum.")
    if int(comment[1]) > FORMAT:
        raise InputError(f"{path} is from a newer quickturn. Upgrade quickturn to restore it.")


def unpack(path: Path, folder: Path) -> None:
    """Extract an archive that has been checked. No name in it can lead out of the folder."""
    try:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None


def _checksum(file: BinaryIO, size: int) -> bytes:
    digest = hashlib.sha256()
    for start in range(0, size, _BLOCK_BYTES):
        digest.update(file.read(min(_BLOCK_BYTES, size - start)))
    return digest.hexdigest().encode()
