"""What is stored, what makes it valid, and when two spellings count as the same."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from quickturn.runtime.errors import InputError, LimitError
from quickturn.text.languages import base_code, canonical

SHARED = ""  # the owner whose entries every API key sees

MAX_TEXT_CHARACTERS = 10_000
MAX_TERM_CHARACTERS = 200
MAX_TERMS = 100_000  # for one pair of one glossary
MAX_GLOSSARIES, MAX_PHRASES = 1000, 1_000_000  # of one API key

Pair = tuple[str, str]

# What XML cannot hold, and the marks that a wrong encoding leaves.
_UNFIT = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffd-\uffff]")
_LINE_BREAK = re.compile("\r\n?|[\x0b\x0c]")
_INVISIBLE = "\u00ad\u200b\u2060\ufeff"
_VISIBLE = re.compile(rf"[^\s{_INVISIBLE}]")
# Not NFKC, which would make 10² the same as 102.
_FOLDS = (
    {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys(map(ord, "‘’ʼ"), "'")
    | dict.fromkeys(map(ord, "“”„"), '"')
    | dict.fromkeys(map(ord, "\u2010\u2011"), "-")
    | dict.fromkeys(map(ord, _INVISIBLE), "")
)


class Entry(NamedTuple):
    """A remembered phrase or a glossary term."""

    source: str
    target: str
    text: str
    translation: str

    @property
    def pair(self) -> Pair:
        return self.source, self.target


@dataclass(frozen=True)
class Glossary:
    id: str
    name: str
    owner: str
    default: bool  # applies to every request of its pairs, without being named
    created: datetime
    pairs: Mapping[Pair, int]  # how many terms each has


def fold(text: str) -> str:
    """Evens out what keyboards and input methods vary: width, quotes, accents and spacing."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_FOLDS))
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())


def digest(source: str, target: str, text: str) -> bytes:
    """Leaves the script out: an entry for one Chinese script also serves the other."""
    key = f"{base_code(source)} {base_code(target)} {fold(text)}"
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=16).digest()


def checked_phrase(entry: Entry) -> Entry:
    return _checked(entry, MAX_TEXT_CHARACTERS)


def checked_term(entry: Entry) -> Entry:
    source, target, text, translation = entry
    one_line = Entry(source, target, " ".join(text.split()), " ".join(translation.split()))
    return _checked(one_line, MAX_TERM_CHARACTERS)


def checked_name(name: str) -> str:
    return _checked_text(" ".join(name.split()), "glossary name", MAX_TERM_CHARACTERS)


def _checked(entry: Entry, limit: int) -> Entry:
    source, target = canonical(entry.source), canonical(entry.target)
    if source == target:
        raise InputError(f"The source and target languages are both {source}.")
    text = _checked_text(entry.text, "source text", limit)
    return Entry(source, target, text, _checked_text(entry.translation, "translation", limit))


def _checked_text(text: str, role: str, limit: int) -> str:
    text = _LINE_BREAK.sub("\n", text.strip())
    if len(text) > limit:
        raise LimitError(f"The {role} has {len(text):,} characters; the limit is {limit:,}.")
    if not _VISIBLE.search(text):
        raise InputError(f"The {role} is empty.")
    if unfit := _UNFIT.search(text):
        raise InputError(
            f"The {role} holds U+{ord(unfit[0]):04X}, a control character or the mark of a "
            "wrong encoding."
        )
    return text
