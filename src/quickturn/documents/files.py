"""Input and output files: what their names say, reading one, and writing its translation."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from quickturn.documents.formats import FORMAT_BY_SUFFIX
from quickturn.documents.formats.limits import MAX_BYTES
from quickturn.documents.locales import languages_in
from quickturn.runtime.errors import InputError, LimitError, describe_os_error
from quickturn.runtime.files import read_start, replacing
from quickturn.text.encoding import decode_text

IMAGE_SUFFIXES = (".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
SUFFIXES = (*FORMAT_BY_SUFFIX, *IMAGE_SUFFIXES)
BINARY_SUFFIXES = frozenset(SUFFIXES) - {
    suffix for suffix, format in FORMAT_BY_SUFFIX.items() if format.is_text
}
MONOLINGUAL_SUFFIXES = frozenset(
    suffix for suffix, format in FORMAT_BY_SUFFIX.items() if format.is_monolingual
)
LANGUAGE_FIELD = "{lang}"  # in an output's path

_MAX_STEM_BYTES = 200  # leaves space for a language code within the 255 of most file systems
# Control characters, half surrogates, and the marks that make "exe.txt" of "txt.exe"
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_IMAGE_FORMATS = {".png": "png", ".jpg": "jpeg", ".webp": "webp", ".tiff": "tiff", ".heic": "heic"}
_SYNONYMS = {
    ".htm": ".html", ".markdown": ".md", ".jpeg": ".jpg", ".tif": ".tiff", ".heif": ".heic",
    ".yml": ".yaml", ".xliff": ".xlf", ".pot": ".po",
}  # fmt: skip


def suffix_of(name: str) -> str:
    """Return a file name's suffix in lower case, with its dot."""
    return PurePosixPath(name).suffix.lower()


def is_image(name: str) -> bool:
    """Whether a file's name says that it is an image."""
    return suffix_of(name) in IMAGE_SUFFIXES


def without_controls(text: str) -> str:
    """Remove the characters that would act on a terminal or a header."""
    return _CONTROLS.sub("", text)


def safe_name(sent: str) -> str:
    """Make a client's name for a file fit to show: no folders or controls, and not too long.

    It is never used as a path.
    """
    name = re.split(r"[/\\]", without_controls(sent))[-1].strip(". ") or "document"
    suffix = PurePosixPath(name).suffix[:20]
    stem = name.removesuffix(suffix).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    return stem + suffix


def output_suffix(name: str, offered: Sequence[str], wanted: str | None) -> str:
    """Return the suffix on offer that was asked for, or raise. The first is the default."""
    default = offered[0]
    if wanted is None or (wanted == ".txt" and default not in BINARY_SUFFIXES):
        return default
    for suffix in offered:
        if _SYNONYMS.get(suffix, suffix) == _SYNONYMS.get(wanted, wanted):
            return suffix
    message = f"{name} can be written as {' or '.join(offered)}, not as {wanted[:20]}."
    raise InputError(message, code="unsupported_file")


def image_output(name: str, wanted: str | None) -> tuple[str, str | None]:
    """Return the suffix of a translated image, and its format if that is not the input's."""
    own = suffix_of(name)
    offered = [own, *(suffix for suffix in _IMAGE_FORMATS if suffix != own)]
    suffix = output_suffix(name, offered, wanted)
    return suffix, None if suffix == own else _IMAGE_FORMATS[suffix]


def check_size(size: int, name: str) -> None:
    """Refuse a file of more than `MAX_BYTES`."""
    if size > MAX_BYTES:
        message = f"{name} is over the limit of {MAX_BYTES // 10**6} MB."
        raise LimitError(message, code="request_too_large")


def read_file(path: Path) -> bytes:
    """Read a file or a pipe, unless it is too large."""
    with suppress(OSError):  # reading it will say why
        check_size(path.stat().st_size, str(path))
    data = read_start(path, MAX_BYTES + 1)
    check_size(len(data), str(path))
    return data


def outputs_by_language(output: Path | None, tags: Sequence[str]) -> dict[str, Path | None]:
    """Return each language's output: the path with its tag filled in, or a folder of its own."""
    if output and LANGUAGE_FIELD in str(output):
        return {tag: Path(str(output).replace(LANGUAGE_FIELD, tag)) for tag in tags}
    if not output or len(tags) == 1:
        return dict.fromkeys(tags, output)
    if output.is_file() or (suffix_of(output.name) in SUFFIXES and not output.is_dir()):
        example = output.with_name(f"{output.stem}.{LANGUAGE_FIELD}{output.suffix}")
        raise InputError(f"Several languages need a folder, or a name such as '{example}'.")
    return {tag: output / tag for tag in tags}


def read_existing(output: Path, target: str) -> str | None:
    """Return the locale file that an output would replace, if its path names the target.

    Under any other name, it may be in another language.
    """
    if suffix_of(output.name) not in MONOLINGUAL_SUFFIXES or target not in languages_in(output):
        return None
    return decode_text(read_file(output), str(output), None, [target]) if output.exists() else None


def check_destination(output: Path, input: Path | None, *, replaces: bool = True) -> None:
    """Refuse an output path that cannot be written, or is the input, before the work is done.

    Unless `replaces`, any file that exists is refused too.
    """
    try:
        if output.exists():
            _check_existing(output, input, replaces)
        tempfile.TemporaryFile(dir=output.resolve().parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {output}: {describe_os_error(error)}.") from None


def _check_existing(output: Path, input: Path | None, replaces: bool) -> None:
    if not output.is_file():
        raise InputError(f"Cannot write {output}: it is not an ordinary file.")
    if input and output.samefile(input):
        raise InputError(f"{output} is the input, which is never overwritten. Choose another name.")
    if not replaces:
        message = f"{output} exists. To replace it, name it as the output."
        raise InputError(message, code="output_exists")


def save(data: bytes, output: Path) -> None:
    """Write a file whole or not at all. A symbolic link is written through, not replaced."""
    with replacing(output.resolve() if output.is_symlink() else output) as file:
        file.write(data)
