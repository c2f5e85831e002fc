"""The one pair of languages that `distill` has taught a GGUF model, as its metadata says."""

import re
import struct
from pathlib import Path

from quickturn.models.translation.translator import Pair

TUNED_PAIR_KEY = "quickturn.pair"  # a string such as "en>de", among the first keys
_HEAD_BYTES = 1024
_STRING_TYPE = 8


def tuned_pair(path: Path) -> Pair | None:
    """Only the head is searched: the gguf package takes seconds to parse a vocabulary."""
    if path.suffix.lower() != ".gguf":
        return None
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return None  # loading it will give the reason
    value = head.partition(TUNED_PAIR_KEY.encode() + struct.pack("<I", _STRING_TYPE))[2]
    text = value[8:][: int.from_bytes(value[:8], "little")].decode(errors="replace")
    found = re.fullmatch("([a-z]{2,3})>([a-z]{2,3})", text)
    return (found[1], found[2]) if found else None
