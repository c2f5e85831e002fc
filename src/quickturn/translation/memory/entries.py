"""The entries of the memory and of glossaries: what makes one valid, and when two are the same."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import islice
from typing import NamedTuple

import regex

from quickturn.runtime.errors import InputError, LimitError
from quickturn.text.languages import (
    base_code,
    canonical,
    language_name,
    region_of,
    regional,
    scripts_of,
)

MAX_TEXT_CHARACTERS = 10_000
MAX_TERM_CHARACTERS = 200
MAX_TERMS = 100_000  # for one pair of one glossary
MAX_GLOSSARIES = 1000  # of one API key
MAX_PHRASES = 1_000_000  # of one API key
MAX_ENTRIES = 1_000_000  # in one imported file
_SAMPLED_ENTRIES = 50  # of a file, to see whether its languages are swapped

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
    """A remembered phrase or a glossary term, with the codes of its two languages.

    The target keeps its region, such as pt-BR, and the source has none.
    """

    source: str
    target: str
    text: str
    translation: str

    @property
    def pair(self) -> Pair:
        return self.source, self.target


@dataclass(frozen=True)
class Glossary:
    """A named set of terms, for one or more pairs of languages."""

    id: str
    name: str
    owner: str
    default: bool  # applies to every request of its pairs, without being named
    created: datetime
    pairs: Mapping[Pair, int]  # how many terms each has
    case_sensitive: bool = False


def fold(text: str) -> str:
    """Even out what keyboards and input methods vary: width, quotes, accents and spacing."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_FOLDS))
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())


def digest(source: str, target: str, text: str) -> bytes:
    """Return a phrase's identity, which with its target language makes it one entry."""
    key = f"{base_code(source)} {base_code(target)} {fold(text)}"
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=16).digest()


def checked_phrase(entry: Entry) -> Entry:
    """Return a memory entry as it is stored, or raise `InputError`."""
    return _checked_entry(entry, MAX_TEXT_CHARACTERS)


def checked_term(entry: Entry) -> Entry:
    """Return a glossary term as it is stored, on one line, or raise `InputError`."""
    source, target, text, translation = entry
    one_line = Entry(source, target, " ".join(text.split()), " ".join(translation.split()))
    return _checked_entry(one_line, MAX_TERM_CHARACTERS)


def checked_name(name: str) -> str:
    """Return a glossary's name as it is stored, or raise `InputError`."""
    return _checked_text(" ".join(name.split()), "glossary name", MAX_TERM_CHARACTERS)


def _checked_entry(entry: Entry, limit: int) -> Entry:
    source = canonical(entry.source)
    target = regional(entry.target)
    if source == canonical(target):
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


class EntryCollector:
    """Collects and checks the entries of an imported file, whatever its format.

    `source` and `target` are the languages that the user asked for, if any. `notes` tells the user
    what was guessed or left out.
    """

    def __init__(self, source: str | None, target: str | None, *, terms: bool) -> None:
        self.source = source and canonical(source)
        self.target = target and regional(target)
        self.notes: list[str] = []
        self.skipped: Counter[str] = Counter()  # by the reason
        self._is_glossary = terms
        self._found: dict[tuple[str, str, str], tuple[str, Entry]] = {}  # each with its place

    @property
    def entries(self) -> list[Entry]:
        return [entry for _, entry in self._found.values()]

    def targets_among(self, codes: Iterable[str], source: str | None) -> list[str]:
        """Return the languages of a unit that its source is to be translated into."""
        others = (code for code in codes if source and canonical(code) != canonical(source))
        targets = [code for code in others if is_wanted(code, self.target)]
        if not self.target or not targets:
            return targets
        if region_of(self.target):
            return [min(targets, key=partial(distance, asked=self.target))]
        # A language that is asked for with no region takes in all of its regions.
        return [code for code in targets if canonical(code) == self.target] or targets

    def add(self, place: str, entry: Entry) -> None:
        """Take an entry, or raise an error that starts with its place, such as "Line 7"."""
        try:
            entry = checked_term(entry) if self._is_glossary else checked_phrase(entry)
        except InputError as error:
            raise type(error)(f"{place}: {error}") from None
        if not (is_wanted(entry.source, self.source) and is_wanted(entry.target, self.target)):
            self.skipped["in other languages"] += 1
            return
        if self.target and region_of(self.target) and canonical(self.target) == entry.target:
            entry = entry._replace(target=self.target)  # the user says what the file does not
        key = (*entry.pair, fold(entry.text))
        earlier_place, earlier = self._found.get(key, (place, entry))
        if earlier.translation != entry.translation:
            if self._is_glossary:
                raise InputError(
                    f"{place}: '{entry.text}' has another translation at "
                    f"{earlier_place.lower()}. Keep one."
                )
            self.skipped["replaced by a later translation of the same text"] += 1
        self._found[key] = (place, entry)
        limit = MAX_TERMS if self._is_glossary else MAX_ENTRIES
        if len(self._found) > limit:
            raise LimitError(f"{place}: There are more than {limit:,} entries.")

    def finish(self) -> None:
        """Complete the notes. Raises if there are no entries, or if their languages are swapped."""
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
    source_scripts = set(scripts_of(entry.source))
    for script in sorted(source_scripts.symmetric_difference(scripts_of(entry.target))):
        letter = regex.compile(rf"\p{{{script}}}")
        in_text = bool(letter.search(entry.text))
        in_translation = bool(letter.search(entry.translation))
        if in_text != in_translation:
            return in_translation if script in source_scripts else in_text
    return False


def is_wanted(code: str, asked: str | None) -> bool:
    """Whether a code is the language that was asked for, or none was asked for.

    Any script will do, and any region unless the two name different ones.
    """
    if asked is None:
        return True
    regions = {region_of(code), region_of(asked)} - {""}
    return base_code(code) == base_code(asked) and len(regions) < 2


def closest_code(codes: list[str], asked: str) -> str | None:
    """Return the code that is nearest to the one that was asked for, if any will do."""
    usable = [code for code in codes if is_wanted(code, asked)]
    return min(usable, key=partial(distance, asked=asked), default=None)


def distance(code: str, asked: str) -> tuple[bool, bool, bool]:
    """Rank the codes of a language: the region that was asked for, the script, and no region."""
    region = region_of(code)
    lacks_asked_region = region != region_of(asked) and bool(region_of(asked))
    return lacks_asked_region, canonical(code) != canonical(asked), bool(region)
