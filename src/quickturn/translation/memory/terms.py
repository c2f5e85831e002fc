"""Finds glossary terms in a text, in time that does not depend on how many there are.

`protection.retries` then sees to it that the output has the translation of each.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import regex

from quickturn.text.scripts import HANGUL, UNSPACED_SCRIPTS
from quickturn.translation.memory.entries import fold

# In these each character is a token. Korean has spaces, but its particles join the word before.
_BY_CHARACTER = UNSPACED_SCRIPTS + HANGUL
_TOKEN = regex.compile(
    rf"(?V1)[[\w\u00ad]--[{_BY_CHARACTER}]]+"
    rf"|(?P<unspaced>[{_BY_CHARACTER}]\p{{M}}*)|[^\s\u200b]\p{{M}}*"
)
_ACRONYM_LETTERS = 4

_fold_character = lru_cache(maxsize=8192)(fold)


@dataclass(frozen=True)
class TermMatch:
    """The place of a term in a text, and the glossary's translation of it."""

    start: int
    end: int
    translation: str


class _TermToken(NamedTuple):
    start: int
    end: int
    alone: str  # folded, in its own case
    joined: str  # the same, after the space or line break that parts it from the token before


class TermIndex:
    """One glossary's terms for one pair, as a trie over their tokens.

    The trie is one dict. Its keys are every term and every prefix of one, without case; its values
    are the spellings and translations of the terms that end there.
    """

    def __init__(self, terms: Iterable[tuple[str, str]], *, case_sensitive: bool = False) -> None:
        """With `case_sensitive`, the term "Apple" is not found in "apple" or in "APPLE"."""
        self._is_case_sensitive = case_sensitive
        self._nodes: dict[str, tuple[tuple[str, str], ...]] = {}
        for term, translation in terms:
            *prefixes, spelling = accumulate(token.joined for token in _tokens(term))
            for prefix in prefixes:
                self._nodes.setdefault(prefix.casefold(), ())
            key = spelling.casefold()
            self._nodes[key] = (*self._nodes.get(key, ()), (spelling, translation))

    def __len__(self) -> int:
        return len(self._nodes)

    def longest(self, tokens: Sequence[_TermToken], first: int) -> tuple[int, str] | None:
        """Return the last token and the translation of the longest term that starts at `first`."""
        found = None
        written = ""
        for last in range(first, len(tokens)):
            written += tokens[last].joined if written else tokens[last].alone
            spellings = self._nodes.get(written.casefold())
            if spellings is None:
                break
            if not spellings:  # it is only the start of a term
                continue
            if self._is_case_sensitive:
                translation = dict(reversed(spellings)).get(written)
            else:
                translation = _translation_for_case(written, spellings)
            if translation:
                found = (last, translation)
        return found


@dataclass(frozen=True)
class Terms:
    """The glossaries that apply to a request, strongest first. `version` changes when they do."""

    indexes: tuple[TermIndex, ...] = ()
    version: str = ""

    def find(self, text: str) -> list[TermMatch]:
        """Return the longest term at each place, from left to right. Matches never overlap."""
        if not self.indexes:
            return []
        tokens = list(_tokens(text))
        matches = []
        first = 0
        while first < len(tokens):
            hits = []
            for index in self.indexes:
                if hit := index.longest(tokens, first):
                    hits.append(hit)
            if hits:
                last, translation = max(hits, key=lambda hit: hit[0])
                matches.append(TermMatch(tokens[first].start, tokens[last].end, translation))
                first = last
            first += 1
        return matches


def _tokens(text: str) -> Iterator[_TermToken]:
    previous_end = 0
    previous_is_unspaced = True
    for found in _TOKEN.finditer(text):
        start, end = found.span()
        is_unspaced = found.lastgroup == "unspaced"
        alone = found[0]
        if not alone.isascii():
            folded = _fold_character(alone) if len(alone) == 1 else fold(alone)
            alone = folded or alone
        joined = alone
        if start > previous_end > 0:
            if "\n" in text[previous_end:start]:
                joined = "\n" + alone
            elif not (is_unspaced or previous_is_unspaced):  # "USB 线" and "USB线" are one term
                joined = " " + alone
        yield _TermToken(start, end, alone, joined)
        previous_end = end
        previous_is_unspaced = is_unspaced


def _translation_for_case(written: str, spellings: Sequence[tuple[str, str]]) -> str | None:
    """Choose among terms that differ only in case, and capitalise the translation like the text.

    The exact spelling wins. Any case will do otherwise, but "us" is not the acronym "US".
    """
    for spelling, translation in spellings:
        if spelling == written:
            return translation
    lower_case_first = sorted(spellings, key=lambda term: not term[0].islower())
    for spelling, translation in lower_case_first:
        if _is_acronym(spelling):
            continue
        if written[0].isupper() and spelling[0].islower() and translation.split()[0].islower():
            return translation[0].title() + translation[1:]
        return translation
    return None


def _is_acronym(spelling: str) -> bool:
    is_capitals = spelling.isascii() and spelling.isalpha() and spelling.isupper()
    return is_capitals and len(spelling) <= _ACRONYM_LETTERS
