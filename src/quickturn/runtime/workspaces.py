"""The names of workspaces. All that is stored belongs to one, which the code calls its `owner`.

An owner is the workspace's name, with two exceptions: `default` is "", and the workspace that a key
in the settings starts with is that key's digest, which is shown as `key-` and its first digits.
"""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from quickturn.runtime.errors import InputError

DEFAULT = ""  # of a server without keys, the commands and Python
DEFAULT_NAME = "default"
MAX_NAME_CHARACTERS = 48

_DIGEST = re.compile("[0-9a-f]{64}")
_KEYS_NAME = re.compile("key-[0-9a-f]{8}")
_NAME = re.compile(rf"\w[\w.@-]{{0,{MAX_NAME_CHARACTERS - 1}}}(?<!\.)")
_UNFIT_FOR_A_FOLDER = re.compile(r"[^\w.@-]|^\.")


def is_digest(owner: str) -> bool:
    """Whether a workspace is the one that a key in the settings starts with."""
    return bool(_DIGEST.fullmatch(owner))


def name_of(owner: str) -> str:
    """Return the name by which users know a workspace."""
    return f"key-{owner[:8]}" if is_digest(owner) else owner or DEFAULT_NAME


def folder_name(owner: str) -> str:
    """Return the name of a workspace's folders. A Python program's owner may be any text."""
    return _UNFIT_FOR_A_FOLDER.sub(_percent_encoded, owner or DEFAULT_NAME)


def _percent_encoded(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="replace"))


def owner_of_folder(name: str) -> str:
    """Return the workspace that a folder is named for."""
    return DEFAULT if name == DEFAULT_NAME else unquote(name)


def find_owner(name: str, owners: Iterable[str]) -> str | None:
    """Return the one of these workspaces, or `default`, that has a name in any case."""
    known = [DEFAULT, *owners]
    found = [owner for owner in known if name in (name_of(owner), owner or DEFAULT_NAME)]
    found += [owner for owner in known if name_of(owner).casefold() == name.casefold()]
    return next(iter(found), None)


def check_new_name(name: str, kind: str) -> str:
    """Return the name for a new workspace or key, or raise `InputError`."""
    if _KEYS_NAME.fullmatch(name.lower()):
        raise InputError(f"A {kind} cannot be named {name}: that form is for keys in the settings.")
    if not _NAME.fullmatch(name):
        raise InputError(
            f"A {kind} cannot be named {name!r:.60}. Use up to {MAX_NAME_CHARACTERS} letters and "
            "digits, with _, -, . or @ between them."
        )
    return name
