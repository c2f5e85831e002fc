"""Matches a text with the memory's entries: by its words, or as a template with `{name}` slots.

Every entry is stored under one search key, and a text has a few keys under which to look. So a
lookup is one indexed query, however many entries and templates there are.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

import regex

from quickturn.text.languages import base_code
from quickturn.text.scripts import UNSPACED_SCRIPTS
from quickturn.text.sentences import CLAUSE_MARKS, WORD, has_letters
from quickturn.translation.memory.entries import Entry, fold
from quickturn.translation.memory.phrases import (
    caseless,
    in_style_of,
    means_the_same,
    plain_words,
    take_apart,
)

ANCHOR_WORDS = 3  # a template is stored under this many of its first or last words, at most
SEARCH_KEYS = 2 * ANCHOR_WORDS + 2
MAX_VALUE_WORDS = 4
MAX_VALUE_CHARACTERS = 200

_SLOT = re.compile(r"\{\{ ?\w+ ?\}\}|\{\w+\}")
_SLOT_AS_WORD = "_slot_"
_WORD_FROM_THE_END = regex.compile(WORD.pattern, regex.REVERSE)
_NAME_SLOT = re.compile("name|名", re.IGNORECASE)
_UNSPACED = regex.compile(rf"[{UNSPACED_SCRIPTS}]")
_CLAUSE_BREAK = regex.compile(r"[,;!?。](?!\d)|\p{L}{4}\.\s")  # not "Mr. Li" or "1,000"
_PLAIN_WORD = regex.compile(r"[\p{L}\p{M}'-]+")


class SlotValue(NamedTuple):
    """What a text has in a template's slot."""

    slot: str  # as the entry writes it: "{name}"
    text: str
    start: int  # in the match's `words`
    is_literal: bool  # an id, a number or a name; other words may have to be translated


@dataclass(frozen=True)
class Match:
    """An entry that holds for a text."""

    words: str  # the text's, without emoji or end punctuation
    wording: str  # the translation in the text's style, with its slots still empty
    values: tuple[SlotValue, ...] = ()
    distance: int = 0  # 0 for the very text, 1 for the same case, 2 for another, 3 for a template
    fixed_characters: int = 0  # of a template: the one with more says more

    @property
    def is_literal(self) -> bool:
        """Whether every value can be copied into the translation."""
        return all(value.is_literal for value in self.values)

    def filled(self, translated: Mapping[str, str] | None = None) -> str:
        """Return the translation with each slot's value, or with what `translated` has for it."""
        values = {value.slot: value.text for value in self.values} | dict(translated or {})
        return _SLOT.sub(lambda slot: values.get(slot[0], slot[0]), self.wording)


def entry_key(entry: Entry) -> bytes:
    """Return the search key under which an entry is stored."""
    words = caseless(plain_words(entry.text))
    if not _is_template(entry.text, entry.translation):
        return _key(entry.source, entry.target, "=", words)
    tokens = WORD.findall(_SLOT.sub(_SLOT_AS_WORD, words))
    first = list(takewhile(_is_fixed, tokens[:ANCHOR_WORDS]))
    last = list(takewhile(_is_fixed, tokens[::-1][:ANCHOR_WORDS]))
    if len(first) >= len(last):
        return _key(entry.source, entry.target, "^", " ".join(first))
    return _key(entry.source, entry.target, "$", " ".join(last))


def search_keys(source: str, target: str, text: str) -> list[bytes]:
    """Return the `SEARCH_KEYS` keys of the entries that may hold for a text. Some may repeat."""
    words = caseless(plain_words(text))
    keys = [_key(source, target, "=", words), _key(source, target, "^", "")]
    for side, pattern in ("^", WORD), ("$", _WORD_FROM_THE_END):
        tokens = [found[0] for found in islice(pattern.finditer(words), ANCHOR_WORDS)]
        for count in range(1, ANCHOR_WORDS + 1):
            keys.append(_key(source, target, side, " ".join(tokens[:count])))
    return keys


def _key(source: str, target: str, kind: str, words: str) -> bytes:
    key = f"{base_code(source)} {base_code(target)} {kind}{words}"
    return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest()


def _is_fixed(token: str) -> bool:
    return _SLOT_AS_WORD not in token


def _is_template(text: str, translation: str) -> bool:
    """Whether the text has words of its own, and slots that the translation has too."""
    slots = set(_SLOT.findall(text)) if "{" in text else None
    if not slots or slots != set(_SLOT.findall(translation)):
        return False
    return has_letters(_SLOT.sub("", text))


def match(text: str, entry: Entry) -> Match | None:
    """Return the entry's translation for a text, or None if the entry does not hold for it."""
    if text == entry.text or fold(text) == fold(entry.text):
        return Match(text, entry.translation)
    words = plain_words(text)
    stored_words = plain_words(entry.text)
    values: tuple[SlotValue, ...] | None = ()
    if caseless(words) != caseless(stored_words):
        if not _is_template(entry.text, entry.translation):
            return None
        values = _slot_values(words, stored_words, entry.source)
    if values is None:
        return None

    # The style is that of the fixed words, so the values are put aside.
    fixed = words
    for value in reversed(values):
        fixed = fixed[: value.start] + value.slot + fixed[value.start + len(value.text) :]
    asked = take_apart(text)._replace(words=fixed)
    stored = take_apart(entry.text)._replace(words=stored_words)
    if not means_the_same(asked, stored, take_apart(entry.translation)):
        return None
    wording = in_style_of(asked, stored, entry.translation, entry.target)
    if values:
        return Match(words, wording, values, 3, len(_SLOT.sub("", stored_words)))
    return Match(words, wording, distance=1 if words == stored_words else 2)


def _slot_values(words: str, template: str, language: str) -> tuple[SlotValue, ...] | None:
    """Read a text's values by finding the template's fixed pieces in order, in linear time."""
    lowered = caseless(words)
    first, *pieces = _SLOT.split(caseless(template))
    if not (lowered.startswith(first) and lowered.endswith(pieces[-1])):
        return None
    values = []
    seen: dict[str, str] = {}
    position = len(first)
    for index, (slot, piece) in enumerate(zip(_SLOT.findall(template), pieces, strict=True), 1):
        is_last = index == len(pieces)
        end = len(words) - len(piece) if is_last else lowered.find(piece, position + 1)
        if end <= position or not (piece or is_last):
            return None
        text = words[position:end].strip()
        if seen.setdefault(slot, text) != text or not _is_value(text, language):
            return None
        is_name = bool(_NAME_SLOT.search(slot)) and not words.isupper() and _is_name(text)
        is_name = is_name and not _has_function_word(text.split()[:1], language)  # "Everyone"
        is_literal = is_name or not _plain_words_of(text)
        values.append(SlotValue(slot, text, words.index(text, position), is_literal))
        position = end + len(piece)
    return tuple(values)


def _plain_words_of(value: str) -> list[str]:
    """Return the words of a value that are no id, number or address."""
    if _UNSPACED.search(value):
        return [token for token in WORD.findall(value) if token.isalpha()]
    words = (token.strip(CLAUSE_MARKS + '"()') for token in value.split())
    return [word for word in words if _PLAIN_WORD.fullmatch(word)]


def _is_name(value: str) -> bool:
    words = value.split()
    return words[0][0].isupper() and words[-1][0].isupper()


def _is_value(value: str, language: str) -> bool:
    """Whether a slot may hold this: an id, a name or a few content words, but never a clause."""
    if not 0 < len(value) <= MAX_VALUE_CHARACTERS or "\n" in value or "<" in value:
        return False
    words = _plain_words_of(value)
    if len(words) > MAX_VALUE_WORDS * (2 if _UNSPACED.search(value) else 1):
        return False
    if not words:
        return True
    if _CLAUSE_BREAK.search(value):
        return False
    return (_is_name(value) and not value.isupper()) or not _has_function_word(words, language)


def _has_function_word(words: list[str], language: str) -> bool:
    from stopwordsiso import stopwords

    return not stopwords(base_code(language)).isdisjoint(map(str.lower, words))
