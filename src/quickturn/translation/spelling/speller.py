"""Finds the words of a sentence that lack their accents, apostrophes, capitals or vowels.

A word is restored anywhere if it can hardly mean anything else, as "nao" cannot. Such a word, or a
start in lower case, shows that the sentence was typed in haste, and only then are the less certain
words restored too. So well-formed text is left alone.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anyascii import anyascii

from quickturn.text.frequencies import word_frequencies
from quickturn.translation.protection.spans import Edit, ProtectedSpan, blanked, is_in_capitals
from quickturn.translation.spelling.short_forms import ShortForms

# A word that touches no digit, and no mark that would make it part of a name or a code.
_WORD = re.compile(
    r"(?<![\w'’´/@#&-])(?<!\w\.)(?:w/o\b|[wpcs]/(?= )|[^\W\d_]++(?![\w'’´/&]|\.\w|-\d))"
)
_BARE_WORD = re.compile(r"[^\W\d_]+")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})
_ELISION = {
    "fr": re.compile(r"(qu|[cdjlmnst])([aeiouyhéêà].*)"),
    "it": re.compile(r"(dell|all|nell|[lcd])([aeiouhè].+)"),
}
_CLAUSE_START = re.compile(
    r"(?:^|[,;:] |\b(?:and|but|so|if|when|because|think|thought|said|told|hope) )$", re.IGNORECASE
)
# A single letter may be a size, a grade or short for "number".
_BEFORE_LETTER = re.compile(
    r"(?:\d|\b(?:size|letter|type|tamanho|letra|tipo|the|meu|seu)) $", re.IGNORECASE
)
_AFTER_LETTER = re.compile(r" ?[\d.º°)-]|(?<=n) d[aeo]\b", re.IGNORECASE)
# These stand for "because", and at the start for "why".
_WHY_OR_BECAUSE = ("pq", "xq", "pk")
_WHY = {"pt": "por que", "es": "por qué"}
_CONTEXT_CHARACTERS = 10

# How many times commoner than the typed word its restored form must be.
_CERTAIN_RATIO = 100
_LIKELY_RATIO = 8
# In uses per million words.
_CERTAIN_FROM = 30  # a rarer word's plain spelling may be a real word that the list lacks
_SHORT_CERTAIN_FROM = 300  # and a short one may be foreign: "the" is seldom French for "thé"
_CONTRACTION_FROM = 5  # rarer ones are mostly possessives, which look like plurals
_ELIDED_FROM = 100


class _Respelling(NamedTuple):
    word: str
    is_certain: bool
    is_also_word: bool = False  # as typed, like "its" and "ill"


class Speller:
    """Restores chat spelling in one language, for one model."""

    def __init__(self, language: str, vocabulary: Mapping[str, float]) -> None:
        """`vocabulary` has the model's whole words, in their case, with their uses per million.

        It serves the languages that have no list of their own, and knows names and acronyms.
        """
        self._language = language
        self._vocabulary = vocabulary
        self._frequencies = word_frequencies(language)
        self._short_forms = ShortForms(language, self._frequencies)
        # A vocabulary has the target's words too, and lacks rare ones, so nothing in it is certain.
        self._respellings = {
            typed: found._replace(is_certain=False)
            for typed, found in _respellings(vocabulary, language).items()
            if typed not in self._frequencies and language != "en"
        }
        self._respellings |= _respellings(self._frequencies, language)
        for short, full in self._short_forms.irregular.items():
            is_certain = len(short) > 2 and short != "net"
            self._respellings[short] = _Respelling(full, is_certain or short in ("ñ", "ur"))

    def edits(self, text: str, spans: Sequence[ProtectedSpan] = ()) -> list[Edit]:
        """Return the edits that restore the sentence's spelling. None touches a span."""
        words = blanked(text, spans, "0")
        is_shouted = is_in_capitals(words)
        first = _BARE_WORD.search(words)
        if not first:
            return []
        starts_small = first[0].islower()
        is_hasty = is_shouted or starts_small
        if not is_hasty and not self._has_certain_word(words):
            return []

        found = []
        for word in _WORD.finditer(words):
            typed = word[0]
            is_first = word.start() == first.start()
            if typed.islower() or is_shouted or (is_first and typed.istitle()):  # not a name
                respelling = self._respelling(typed.lower())
                if respelling and is_first and typed.lower() in _WHY_OR_BECAUSE:
                    respelling = respelling._replace(word=_WHY.get(self._language, respelling.word))
                if respelling and self._fits(respelling, word):
                    found.append((word, respelling))
        if not is_hasty and not any(respelling.is_certain for _, respelling in found):
            return []

        edits = {
            word.start(): Edit(*word.span(), _in_case_of(word[0], respelling.word, is_shouted))
            for word, respelling in found
        }
        if starts_small:
            capitals = self._capitals(words, edits)
            # Models read a small "i" well, so by itself it is no reason to change their input.
            if edits or any(edit.text != "I" for edit in capitals):
                edits = {edit.start: edit for edit in capitals} | edits
        return sorted(edits.values())

    def _has_certain_word(self, text: str) -> bool:
        """Whether the text may have a word to restore. Most have none, so this is the hot path."""
        for word in _BARE_WORD.findall(text.lower()):
            if word in self._respellings:
                if self._respellings[word].is_certain:
                    return True
            elif word not in self._frequencies:
                respelling = self._respelling(word)
                if respelling and respelling.is_certain:
                    return True
        return False

    def _respelling(self, typed: str) -> _Respelling | None:
        if known := self._respellings.get(typed):
            return known
        if typed in self._frequencies:
            return None
        if elided := self._elided(typed):
            return elided
        # A model with no vocabulary to tell "sms" from "pls" is a large one, and reads both.
        if not self._vocabulary or not self._short_forms.may_be_short(typed):
            return None
        if typed in self._vocabulary or typed.upper() in self._vocabulary:
            return None
        full = self._short_forms.derive(typed)
        return _Respelling(full, is_certain=True) if full else None

    def _elided(self, typed: str) -> _Respelling | None:
        """Restore the apostrophe of French "nai" or Italian "lho"."""
        elision = _ELISION.get(self._language)
        parts = elision.fullmatch(typed) if elision else None
        if not parts:
            return None
        known = self._respellings.get(parts[2])
        rest = known.word if known and known.is_certain else parts[2]
        frequency = self._frequencies.get(rest, 0)
        if frequency < _ELIDED_FROM:
            return None
        return _Respelling(f"{parts[1]}'{rest}", is_certain=frequency >= 10 * _ELIDED_FROM)

    def _fits(self, respelling: _Respelling, word: re.Match[str]) -> bool:
        """Whether the words around a typed one allow its respelling."""
        text = word.string
        before = text[max(word.start() - _CONTEXT_CHARACTERS, 0) : word.start()]
        if len(word[0]) == 1:
            if word[0].isupper() and len(text) == 1:
                return False
            return not (_BEFORE_LETTER.search(before) or _AFTER_LETTER.match(text, word.end()))
        if len(respelling.word) > len(word[0]) + 1:  # a short form, unless it is a unit or a state
            is_last_code = word[0].isupper() and len(word[0]) == 2 and word.end() == len(text)
            return not (before[-2:-1].isdigit() or is_last_code)
        if not respelling.is_also_word:
            return True
        if "'" in respelling.word:
            return bool(_CLAUSE_START.search(before))
        return text.isascii()  # whoever typed one accent would have typed this one

    def _capitals(self, text: str, respelled: Mapping[int, Edit]) -> list[Edit]:
        """Capitalise the words that the model knows only so: names, days, German nouns."""
        edits = []
        for word in _WORD.finditer(text):
            typed = word[0]
            if typed == "i" and self._language == "en":
                edits.append(Edit(*word.span(), "I"))
            elif word.start() and word.start() not in respelled and len(typed) > 3:
                capital = typed.capitalize()
                if (
                    typed.islower()
                    and typed not in self._vocabulary
                    and capital in self._vocabulary
                ):
                    edits.append(Edit(*word.span(), capital))
        return edits


def _respellings(frequencies: Mapping[str, float], language: str) -> dict[str, _Respelling]:
    """Map each spelling without marks to the commonest word with marks that it may stand for."""
    marked = [word for word in frequencies if "'" in word or not word.isascii()]
    respellings = {}
    for word in sorted(marked, key=frequencies.__getitem__):
        frequency = frequencies[word]
        if not word.islower() or ("'" in word and frequency < _CONTRACTION_FROM):
            continue
        plain = anyascii(word).replace("'", "")
        if len(plain) < 2 or not _is_latin(word):
            continue
        spellings = {plain, anyascii(word.translate(_UMLAUTS))} if language == "de" else {plain}
        restored = "I" + word[1:] if word.startswith("i'") else word
        for typed in spellings:
            own = frequencies.get(typed, 0)
            if frequency >= _LIKELY_RATIO * own:
                is_plain = frequency >= _CERTAIN_RATIO * own
                least = _CERTAIN_FROM if len(typed) > 3 else _SHORT_CERTAIN_FROM
                is_certain = is_plain and frequency >= least
                respellings[typed] = _Respelling(restored, is_certain, not is_plain)
    return respellings


def _is_latin(word: str) -> bool:
    return all(letter < "\u0250" or "\u1e00" <= letter <= "\u1eff" for letter in word)


def _in_case_of(typed: str, word: str, is_shouted: bool) -> str:
    if is_shouted:
        return word.upper()
    return word[0].upper() + word[1:] if typed[0].isupper() else word
