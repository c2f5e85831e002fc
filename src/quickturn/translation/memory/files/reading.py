"""Collects a file's entries, whatever its format, and names the place of a bad one."""

from collections import Counter
from itertools import islice

import regex

from quickturn.runtime.errors import InputError, LimitError
from quickturn.text.languages import base_code, language_name, scripts_of
from quickturn.translation.memory.entries import (
    MAX_TERMS,
    Entry,
    checked_phrase,
    checked_term,
    fold,
)

MAX_BYTES = 100_000_000
MAX_ENTRIES = 1_000_000
_SAMPLED_ENTRIES = 50


class Reading:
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
