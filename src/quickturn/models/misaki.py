"""English in the phonemes of misaki, the phonemiser that Kokoro was trained with.

misaki itself needs spaCy and PyTorch, so only its dictionaries are used. espeak-ng reads the
sentence, which settles the words that depend on their neighbours and those that no dictionary has.
Each stressed word that it reads as it would alone then gets the dictionary's pronunciation.
"""

import json
import re
from bisect import bisect_left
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
_STRESS = "ˈ"
_WRITTEN_WORD = re.compile(r"\w+(?:'\w+)*")
_SPOKEN_WORD = re.compile(r"[^\s,.?!:;]+")


def from_espeak(text: str, accent: Accent) -> str:
    """Return espeak-ng's reading of a text, in misaki's notation."""
    ipa = "".join(trimmed(espeak_phonemes(text, _ESPEAK_VOICES[accent])))
    symbols = _SOUNDS[accent].sub(lambda sound: _SYMBOLS[accent][sound[0]], ipa)
    return _SYLLABIC_L.sub("ᵊ", _TURNED_A.sub("ə", symbols))


def write_dictionary(source: Path, target: Path, accent: Accent) -> None:
    """Merge misaki's two dictionaries of an accent into sorted lines of a word and its phonemes."""
    entries = json.loads((source / f"{accent}_silver.json").read_bytes())
    entries |= json.loads((source / f"{accent}_gold.json").read_bytes())
    spelling = str.maketrans(_AMERICAN_T)
    lines = [
        f"{word}\t{phonemes.translate(spelling)}".encode()
        for word, phonemes in entries.items()
        if isinstance(phonemes, str)  # the others depend on the part of speech
    ]
    (target / f"{accent}.tsv").write_bytes(b"\n".join(sorted(lines)))


class Phonemiser:
    """Reads English in one accent, with the dictionary that `write_dictionary` made."""

    def __init__(self, folder: Path, accent: Accent) -> None:
        self._accent = accent
        # Sorted lines take a third of the memory of a dict.
        self._lines = (folder / f"{accent}.tsv").read_bytes().split(b"\n")

    def __call__(self, text: str) -> str:
        listed = {}
        for word in _WRITTEN_WORD.findall(text.replace("’", "'")):
            # A capital may only open the sentence, but a word in capitals may be spelt out.
            common = word if word.isupper() else word.lower()
            phonemes = self._look_up(word) or self._look_up(common)
            alone = from_espeak(word, self._accent)
            if phonemes and _STRESS in alone:  # "the" is weak even alone, and is listed as "thee"
                listed[alone] = phonemes
        reading = from_espeak(text, self._accent)
        return _SPOKEN_WORD.sub(lambda word: listed.get(word[0], word[0]), reading)

    def _look_up(self, word: str) -> str | None:
        key = f"{word}\t".encode()
        line = self._lines[min(bisect_left(self._lines, key), len(self._lines) - 1)]
        return line.removeprefix(key).decode() if line.startswith(key) else None
