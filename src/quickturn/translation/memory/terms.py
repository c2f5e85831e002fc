"""Finds glossary terms in a text, in time that does not depend on how many there are."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import regex

from quickturn.translation.memory.entries import fold

# Scripts with no spaces between words, and Korean, whose particles join the word before.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc"
_TOKEN = regex.compile(
    rf"(?V1)([[\w\u00ad]--[{_UNSPACED}]]+)|([{_UNSPACED}]\p{{M}}*)|[^\s\u200b]\p{{M}}*"
)
_UNSPACED_GROUP = 2
_ACRONYM_LETTERS = 4


@dataclass(frozen=True)
class TermMatch:
    start: int
    end: int
    translation: str


class _Token(NamedTuple):
    start: int
    end: int
    alone: str  # folded, in its own case
    joined: str  # the same, after the space or line break that parts it from the token before


class TermIndex:
    """A trie over tokens, flattened into one dict that has every term and every prefix of one."""

    def __init__(self, terms: Iterable[tuple[str, str]]) -> None:
        self._nodes: dict[str, tuple[tuple[str, str], ...]] = {}
        for term, translation in terms:
            for spelling in accumulate(token.joined for token in _tokens(term)):
                key = spelling.casefold()
                known = self._nodes.setdefault(key, ())
            self._nodes[key] = (*known, (spelling, translation))

    def __len__(self) -> int:
        return len(self._nodes)

    def longest(self, tokens: Sequence[_Token], first: int) -> tuple[int, str] | None:
        """The last token and the translation of the longest term that starts at `first`."""
        found, last, written = None, first, tokens[first].alone
        while (spellings := self._nodes.get(written.casefold())) is not None:
            if spellings and (translation := _by_case(written, spellings)):
                found = last, translation
            last += 1
            if last == len(tokens):
                break
            written += tokens[last].joined
        return found


@dataclass(frozen=True)
class Terms:
    """The glossaries that apply to a request, strongest first. `version` changes when they do."""

    indexes: tuple[TermIndex, ...] = ()
    version: str = ""

    def find(self, text: str) -> list[TermMatch]:
        """From left to right, the longest term at each place. Matches never overlap."""
        tokens = list(_tokens(text)) if self.indexes else []
        matches, first = [], 0
        while first < len(tokens):
            found = [hit for index in self.indexes if (hit := index.longest(tokens, first))]
            if found:
                last, translation = max(found, key=lambda hit: hit[0])
                matches.append(TermMatch(tokens[first].start, tokens[last].end, translation))
                first = last
            first += 1
        return matches


_fold_character = lru_cache(maxsize=8192)(fold)


def _tokens(text: str) -> Iterator[_Token]:
    previous_end, previous_unspaced = 0, True
    for found in _TOKEN.finditer(text):
        start, end = found.span()
        unspaced = found.lastindex == _UNSPACED_GROUP
        alone = joined = found[0]
        if not alone.isascii():
            folded = _fold_character(alone) if end - start == 1 else fold(alone)
            alone = joined = folded or alone
        if start > previous_end > 0:
            if "\n" in text[previous_end:start]:
                joined = "\n" + alone
            elif not (unspaced or previous_unspaced):  # "USB 线" and "USB线" are one term
                joined = " " + alone
        yield _Token(start, end, alone, joined)
        previous_end, previous_unspaced = end, unspaced


def _by_case(written: str, spellings: Sequence[tuple[str, str]]) -> str | None:
    """The exact spelling wins. Any case will do otherwise, but "us" is not "US"."""
    for spelling, translation in spellings:
        if spelling == written:
            return translation
    for spelling, translation in sorted(spellings, key=lambda term: not term[0].islower()):
        if spelling.isascii() and spelling.isupper() and _is_short_word(spelling):
            continue
        if written[0].isupper() and spelling[0].islower() and translation.split()[0].islower():
            return translation[0].title() + translation[1:]
        return translation
    return None


def _is_short_word(spelling: str) -> bool:
    return spelling.isalpha() and len(spelling) <= _ACRONYM_LETTERS
