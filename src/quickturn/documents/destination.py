"""Where a translation is written: never over its input, and whole or not at all."""

import tempfile
from pathlib import Path

from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing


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
