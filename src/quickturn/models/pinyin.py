"""Mandarin text to pinyin, and pinyin to IPA. Importing this loads three dictionaries."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import regex
import rjieba
from opencc import OpenCC
from pypinyin import Style, lazy_pinyin
from pypinyin.contrib.tone_convert import to_finals, to_initials

from quickturn.text.scripts import HAN

PAUSES = ",.?!:;"
_LATIN = "0-9A-Za-zÀ-ÖØ-öø-ɏ"
_RUNS = regex.compile(
    rf"(?P<han>[{HAN}]+)"
    rf"|(?P<latin>[{_LATIN}]+(?:(?:['’ -]+|(?<=[0-9])[.,](?=[0-9]))[{_LATIN}]+)*%?)|[{PAUSES}]"
)
_MARKS = str.maketrans("，、。？！：；—…（）()", ",,.?!:;,,,,,,")
# Standing alone, these are nearly always read otherwise than the dictionary lists first.
_ALONE = {"地": "de5", "得": "de5", "长": "chang2", "啊": "a5", "嗯": "en4", "谁": "shei2"}
_PRONOUNS = ("我", "你", "您", "他", "她", "我们", "你们", "他们", "就", "还", "也", "都")
_SIMPLIFY = OpenCC("t2s")
_SIMPLIFY_TAIWANESE = OpenCC("tw2s")
_SYLLABLE = re.compile(r"[a-z]*[aeiouv][a-z]*[1-5]")

_INITIALS = {
    "b": "p", "p": "pʰ", "d": "t", "t": "tʰ", "g": "k", "k": "kʰ", "h": "x", "r": "ɻ",
    "j": "ʨ", "q": "ʨʰ", "x": "ɕ", "zh": "ꭧ", "ch": "ꭧʰ", "sh": "ʂ", "z": "ʦ", "c": "ʦʰ",
}  # fmt: skip
_APICAL = ("zh", "ch", "sh", "r", "z", "c", "s")
_GLIDES = {"i": "j", "u": "w", "v": "ɥ"}
_VOWELS = {"ao": "au", "e": "ɤ", "er": "ɚ", "o": "wo", "v": "y"}
_BEFORE_NASAL = {"e": "ə", "o": "ʊ", "v": "y"}


@dataclass(frozen=True)
class PinyinWord:
    """A word to be spoken, with its pinyin if it is Chinese."""

    text: str  # a Chinese word, a run of Latin words, or one of PAUSES
    syllables: tuple[str, ...] = ()  # of a Chinese word, such as `lv4`; tone 5 is neutral


def words(text: str) -> Iterator[PinyinWord]:
    """Split text into words and pauses, leaving out repeated pauses and what cannot be said."""
    paused = True
    for run in _RUNS.finditer(text.translate(_MARKS)):
        if run["han"]:
            for before, word in pairwise(["", *rjieba.cut(_simplified(run[0]))]):
                if syllables := _syllables(word, before):
                    paused = False
                    yield PinyinWord(word, syllables)
        elif run["latin"] or not paused:
            paused = not run["latin"]
            yield PinyinWord(run[0])


def ipa(syllable: str) -> tuple[str, str, str]:
    """Split a pinyin syllable into IPA: its initial, its vowel with any glide, and its nasal.

    The initial and the nasal may be empty.
    """
    initial = to_initials(syllable)
    final = to_finals(syllable)
    vowel, nasal, velar = final.partition("n")
    glide = _GLIDES.get(vowel[0], "") if len(vowel) > 1 else ""
    if glide:
        vowel = vowel[1:]
    if nasal:
        fronted = vowel == "a" and glide in ("j", "ɥ") and not velar
        vowel = "ɛ" if fronted else _BEFORE_NASAL.get(vowel, vowel)
    elif final == "i" and initial in _APICAL:
        vowel = "ɨ"
    elif final == "o" and not initial:
        vowel = "ɔ"
    elif not (glide and vowel in ("e", "o")):
        vowel = _VOWELS.get(vowel, vowel)
    return _INITIALS.get(initial, initial), glide + vowel, "ŋ" if velar else nasal


def _simplified(han: str) -> str:
    """Convert Traditional text to Simplified, which the dictionaries know.

    Simplified text is left alone, because Taiwan's 著 becomes 着 only in Traditional text.
    """
    return han if _SIMPLIFY.convert(han) == han else str(_SIMPLIFY_TAIWANESE.convert(han))


def _syllables(word: str, before: str) -> tuple[str, ...]:
    if word == "得" and before in _PRONOUNS:
        return ("dei3",)  # "must"
    if word in _ALONE:
        return (_ALONE[word],)
    read = lazy_pinyin(word, Style.TONE3, errors="ignore", neutral_tone_with_five=True)
    if len(read) == len(word) == 3 and word[1] == "得" and word[0] != "不":
        read[1] = "de5"  # as in 跑得快
    # A hum, such as `n2`, has no vowel.
    return tuple(s if _SYLLABLE.fullmatch(s) else f"en{s[-1]}" for s in read)
