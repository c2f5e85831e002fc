"""Entries."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import NamedTuple

import regex

from quickturn.runtime.errors import InputError, LimitError
from quickturn.text.languages import base_code, canonical, language_name, scripts_of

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


MAX_BYTES = 100_000_000
MAX_ENTRIES = 1_000_000
_SAMPLED_ENTRIES = 50


class EntryCollector:
    """`source` and `target` are the languages asked for. `notes` says what was guessed or left."""

    def __init__(self, source: str | None, target: str | None, *, terms: bool) -> None:
        self.source, self.target = source, target
        self.notes: list[str] = []
        self.skipped: Counter[str] = Counter()
        self._terms = terms
        self._found: dict[tuple[str, str, str], tuple[str, Entry]] = {}

    @property
    def entries(self) -> list[Entry]:
        return [entry for _, entry in self._found.values()]

    def add(self, place: str, entry: Entry) -> None:
        try:
            entry = checked_term(entry) if self._terms else checked_phrase(entry)
        except InputError as error:
            raise type(error)(f"{place}: {error}") from None
        if not (fits(entry.source, self.source) and fits(entry.target, self.target)):
            self.skipped["in other languages"] += 1
            return
        key = (*entry.pair, fold(entry.text))
        earlier_place, earlier = self._found.get(key, (place, entry))
        if earlier.translation != entry.translation:
            if self._terms:
                raise InputError(
                    f"{place}: '{entry.text}' has another translation at "
                    f"{earlier_place.lower()}. Keep one."
                )
            self.skipped["replaced by a later translation of the same text"] += 1
        self._found[key] = place, entry
        if len(self._found) > (limit := MAX_TERMS if self._terms else MAX_ENTRIES):
            raise LimitError(f"{place}: There are more than {limit:,} entries.")

    def finish(self) -> None:
        self.notes += [f"Skipped {count:,} {cause}." for cause, count in self.skipped.items()]
        if not self._found:
            raise InputError(" ".join(["There are no entries.", *self.notes]))
        sample = list(islice(self._found.values(), _SAMPLED_ENTRIES))
        swapped = [(place, entry) for place, entry in sample if _is_swapped(entry)]
        if len(swapped) > len(sample) / 2:
            place, entry = swapped[0]
            raise InputError(
                f"{place}: This and most entries look like {language_name(entry.target)} to "
                f"{language_name(entry.source)}. Swap the languages."
            )


def _is_swapped(entry: Entry) -> bool:
    """Whether a script that only one of the languages has turns up only on the other's side."""
    ours, theirs = set(scripts_of(entry.source)), set(scripts_of(entry.target))
    for script in sorted(ours ^ theirs):
        in_text, in_translation = (bool(regex.search(rf"\p{{{script}}}", t)) for t in entry[2:])
        if in_text != in_translation:
            return in_text != (script in ours)
    return False


def fits(code: str, asked: str | None) -> bool:
    return asked is None or base_code(code) == base_code(asked)


def closest(codes: list[str], asked: str) -> str | None:
    """The language asked for, or else the same one in another script."""
    return asked if asked in codes else next((code for code in codes if fits(code, asked)), None)
