"""English in the phonemes of misaki, the phonemiser that Kokoro was trained with.

misaki itself needs spaCy and PyTorch, so only its dictionaries are used. espeak-ng reads the
sentence, which settles the words that depend on their neighbours and those that no dictionary has.
The other words then get the dictionary's pronunciation.
"""

import json
import re
from bisect import bisect_left
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, TypeAlias

from quickturn.models.piper import espeak_phonemes
from quickturn.models.voice import trimmed

Accent: TypeAlias = Literal["us", "gb"]

# What the symbols that are not IPA stand for.
IPA = {"A": "eɪ", "I": "aɪ", "W": "aʊ", "Y": "ɔɪ", "O": "oʊ", "Q": "əʊ", "T": "ɾ", "ᵊ": "ə"}

_ESPEAK_VOICES = {"us": "en-us", "gb": "en"}
_DIPHTHONGS = {"eɪ": "A", "aɪ": "I", "aʊ": "W", "ɔɪ": "Y"}
_CONSONANTS = {"tʃ": "ʧ", "dʒ": "ʤ", "r": "ɹ", "x": "k", "ɬ": "l", "n\u0329": "ᵊn", "ʲ": ""}
_AMERICAN_T = {"ɾ": "T", "ʔ": "t"}
_AMERICAN_R = {"ɚɹ": "əɹ", "ɚ": "əɹ", "ɜːɹ": "ɜɹ", "ɜː": "ɜɹ"}
_SYMBOLS = {
    "us": _DIPHTHONGS | _CONSONANTS | _AMERICAN_T | _AMERICAN_R | {"oʊ": "O", "o": "ɔ", "ː": ""},
    "gb": _DIPHTHONGS | _CONSONANTS | {"əʊ": "Q", "eə": "ɛː", "iə": "ɪə"},
}
_SOUNDS = {
    accent: re.compile("|".join(sorted(symbols, key=len, reverse=True)))
    for accent, symbols in _SYMBOLS.items()
}
_SYLLABIC_L = re.compile("(?<=[pbtdkɡfvszʃʒʧʤθðmnT])ə(?=l(?![ˈˌ]?[AIWYOQaæɑɒɔəɛɜiɪuʊʌᵻ]))")
_TURNED_A = re.compile(r"(?<=\w)ɐ|ɐ(?!n?\b)")  # misaki keeps it only for "a" and "an"
_PAUSES = ",.?!:;"
_BRACKETS = "\"'“”‘()[]"
_SPOKEN_WORD = re.compile(rf"[^\s{_PAUSES}]+")
# These are listed in their strong forms, which misaki too replaces according to the next word.
_WEAK_WORDS = ("a", "an", "the", "to")


def from_espeak(text: str, accent: Accent) -> str:
    """Return espeak-ng's reading of a text, in misaki's notation."""
    ipa = "".join(trimmed(espeak_phonemes(text, _ESPEAK_VOICES[accent])))
    symbols = _SOUNDS[accent].sub(lambda sound: _SYMBOLS[accent][sound[0]], ipa)
    return _SYLLABIC_L.sub("ᵊ", _TURNED_A.sub("ə", symbols))


@lru_cache(maxsize=4096)  # a sentence is read again whenever it grows
def _spoken_words(text: str, accent: Accent) -> int:
    return len(_SPOKEN_WORD.findall(from_espeak(text, accent)))


def write_dictionary(source: Path, target: Path, accent: Accent) -> None:
    """Merge misaki's two dictionaries of an accent into sorted lines.

    Each has a word, its phonemes, and its phonemes before a pause, with tabs between.
    """
    entries = json.loads((source / f"{accent}_silver.json").read_bytes())
    entries |= json.loads((source / f"{accent}_gold.json").read_bytes())
    entries["I"] = "ˌI"  # the pronoun, where the letter is listed
    spelling = str.maketrans(_AMERICAN_T)
    lines = []
    for word, entry in entries.items():
        forms = entry if isinstance(entry, dict) else {"DEFAULT": entry}
        needs_part_of_speech = forms.keys() - {"DEFAULT", "None"}
        if not needs_part_of_speech and word.lower() not in _WEAK_WORDS:
            usual = forms["DEFAULT"]
            line = f"{word}\t{usual}\t{forms.get('None') or usual}"
            lines.append(line.translate(spelling).encode())
    (target / f"{accent}.tsv").write_bytes(b"\n".join(sorted(lines)))


class Phonemiser:
    """Reads English in one accent, with the dictionary that `write_dictionary` made."""

    def __init__(self, folder: Path, accent: Accent) -> None:
        self._accent = accent
        # Sorted lines take a third of the memory of a dict.
        self._lines = (folder / f"{accent}.tsv").read_bytes().split(b"\n")

    def __call__(self, text: str) -> str:
        words = text.replace("’", "'").split()
        reading = from_espeak(self._kept_apart(words), self._accent)
        listed: list[str | None] = []  # for each spoken word
        for word in words:
            count = _spoken_words(word, self._accent)
            listed += [self._pronounce(word)] if count == 1 else [None] * count
        if len(listed) != len(_SPOKEN_WORD.findall(reading)):
            return reading  # the words cannot be paired
        in_turn = iter(listed)
        return _SPOKEN_WORD.sub(lambda spoken: next(in_turn) or spoken[0], reading)

    def _kept_apart(self, words: list[str]) -> str:
        """Join the words, with a mark between any that espeak-ng would run together, as "for the".

        The mark hides a word's part of speech, so it goes nowhere else.
        """
        pieces = []
        for word, following in pairwise(words):
            apart = _spoken_words(word, self._accent) + _spoken_words(following, self._accent)
            run_together = _spoken_words(f"{word} {following}", self._accent) < apart
            is_marked = run_together and word[-1].isalpha()  # or a full stop would be read out
            pieces.append(f"{word}\N{ZERO WIDTH SPACE}" if is_marked else word)
        return " ".join(pieces + words[-1:])

    def _pronounce(self, written: str) -> str | None:
        """Return the dictionary's phonemes for a word, which may have punctuation around it."""
        word = written.strip(_PAUSES + _BRACKETS)
        forms = self._look_up(word)
        # A capital may only open the sentence, but a word in capitals may be spelt out.
        if not forms and not word.isupper():
            forms = self._look_up(word.lower())
        if not (word and forms):
            return None
        usual, before_pause = forms
        return before_pause if written.rstrip(_BRACKETS)[-1] in _PAUSES else usual

    def _look_up(self, word: str) -> list[str]:
        key = f"{word}\t".encode()
        line = self._lines[min(bisect_left(self._lines, key), len(self._lines) - 1)]
        return line.decode().split("\t")[1:] if line.startswith(key) else []
