"""Paths for C libraries that open files by a plain `char *`.

On Windows such a library reads the name in the system's code page, and so cannot find a folder such
as `C:\\Users\\张三`. espeak-ng also cuts a long path short, on every system, and then exits.
"""

import atexit
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from quickturn.runtime.errors import ModelError

MAX_PLAIN_CHARACTERS = 120  # espeak-ng has room for 160, with the names of its own files


@cache
def plain_folder(folder: Path) -> Path:
    """Return a short ASCII path to a folder: its own, or a link that lasts until the exit."""
    if _is_plain(folder):
        return folder
    for place in _temporary_places():
        if _is_plain(place):
            with suppress(OSError):
                return _link(folder, place)
    if sys.platform != "win32" and len(os.fsencode(folder)) <= MAX_PLAIN_CHARACTERS:
        return folder
    raise ModelError(
        f"A library cannot open {folder}, and no link to it can be made. "
        "Set TMPDIR to a writable folder with a short name in ASCII."
    )


def _is_plain(path: Path) -> bool:
    return str(path).isascii() and len(str(path)) <= MAX_PLAIN_CHARACTERS


def _temporary_places() -> list[Path]:
    """List where a link may go. The user's own temporary folder is often under the same name."""
    shared = os.environ.get("PROGRAMDATA", "C:/ProgramData") if sys.platform == "win32" else "/tmp"
    with suppress(OSError):
        return [Path(tempfile.gettempdir()), Path(shared)]
    return [Path(shared)]


def _link(folder: Path, place: Path) -> Path:
    private = tempfile.mkdtemp(prefix="quickturn-", dir=place)
    atexit.register(shutil.rmtree, private, ignore_errors=True)  # which does not follow the link
    link = Path(private, "link")
    if sys.platform == "win32":
        import _winapi

        _winapi.CreateJunction(str(folder), str(link))  # a symbolic link would need a privilege
    else:
        link.symlink_to(folder, target_is_directory=True)
    return link
