"""Files on disk: their names, reading one, and where its translation is written."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from quickturn.documents import formats
from quickturn.documents import messages as images
from quickturn.documents.formats import MAX_BYTES
from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.files import read_start, replacing

SUFFIXES = (*formats.SUFFIXES, *sorted(images.IMAGE_SUFFIXES))
BINARY_SUFFIXES = frozenset({".docx", ".xlsx", ".pdf", *images.IMAGE_SUFFIXES})

_NAME_BYTES = 200  # leaves room for a language code within the 255 of most file systems
# Control characters, half surrogates, and the marks that make "exe.txt" of "txt.exe".
_INVISIBLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_IMAGE_FORMATS = {".png": "png", ".jpg": "jpeg", ".webp": "webp", ".tiff": "tiff", ".heic": "heic"}
_SAME_FORMAT = {
    ".htm": ".html", ".markdown": ".md", ".jpeg": ".jpg", ".tif": ".tiff", ".heif": ".heic",
}  # fmt: skip


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def is_image(name: str) -> bool:
    return suffix_of(name) in images.IMAGE_SUFFIXES


def without_controls(text: str) -> str:
    """Without the characters that would act on a terminal or a header."""
    return _INVISIBLE.sub("", text)


def safe_name(sent: str) -> str:
    """A client's name for a file, without its folders. It is shown, and never used as a path."""
    name = re.split(r"[/\\]", without_controls(sent))[-1].strip(". ") or "document"
    suffix = PurePosixPath(name).suffix[:20]
    return name.removesuffix(suffix).encode()[:_NAME_BYTES].decode(errors="ignore") + suffix


def image_output(name: str, wanted: str | None) -> tuple[str, str | None]:
    """The suffix of a translated image, and its format if that is not the input's."""
    offered = list(dict.fromkeys([suffix_of(name), *_IMAGE_FORMATS]))
    suffix = output_suffix(name, offered, wanted)
    return suffix, None if suffix == offered[0] else _IMAGE_FORMATS[suffix]


def output_suffix(name: str, offered: Sequence[str], wanted: str | None) -> str:
    """Which of the formats on offer was asked for. The first is the default."""
    if wanted is None or (wanted == ".txt" and offered[0] not in BINARY_SUFFIXES):
        return offered[0]
    for suffix in offered:
        if _SAME_FORMAT.get(suffix, suffix) == _SAME_FORMAT.get(wanted, wanted):
            return suffix
    message = f"{name} can be written as {' or '.join(offered)}, not as {wanted[:20]}."
    raise InputError(message, code="unsupported_file")


def read_file(path: Path) -> bytes:
    with suppress(OSError):  # reading it says why
        check_size(path.stat().st_size, str(path))
    data = read_start(path, MAX_BYTES + 1)
    check_size(len(data), str(path))
    return data


def check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        message = f"{name} is over the limit of {MAX_BYTES // 10**6} MB."
        raise LimitError(message, code="request_too_large")


def check_destination(output: Path, input: Path | None, *, replaces: bool = True) -> None:
    """Called first, so that a bad path is reported before the work and not after it."""
    try:
        if output.exists():
            _check_existing(output, input, replaces)
        tempfile.TemporaryFile(dir=output.resolve().parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {output}: {str(error.strerror).lower()}.") from None


def save(data: bytes, output: Path) -> None:
    with replacing(output.resolve() if output.is_symlink() else output) as file:
        file.write(data)


def _check_existing(output: Path, input: Path | None, replaces: bool) -> None:
    if not output.is_file():
        raise InputError(f"Cannot write {output}: it is not an ordinary file.")
    if input and output.samefile(input):
        raise InputError(f"{output} is the input, which is never overwritten. Choose another name.")
    if not replaces:
        message = f"{output} exists. To replace it, name it as the output."
        raise InputError(message, code="output_exists")
