"""Respells in Latin letters the words that a voice cannot read.

Left as they are, espeak would name each character ("Japanese letter"), and a pinyin voice would
skip them.
"""

import unicodedata
from functools import cache

import regex
from anyascii import anyascii

from quickturn.models.piper import espeak_phonemes
from quickturn.text.languages import NAMES, base_code, scripts_of
from quickturn.text.scripts import HAN_CHARACTER, KANA

# espeak's own reader of these scripts supplies the vowels and syllables that a table of letters
# lacks: שלום is "shalom", not "slvm".
_READERS = {
    KANA: "ja", r"\p{Arabic}": "ar", r"\p{Hebrew}": "he", r"\p{Devanagari}": "hi",
    r"\p{Bengali}": "bn", r"\p{Gujarati}": "gu", r"\p{Gurmukhi}": "pa", r"\p{Kannada}": "kn",
    r"\p{Malayalam}": "ml", r"\p{Oriya}": "or", r"\p{Sinhala}": "si", r"\p{Tamil}": "ta",
    r"\p{Telugu}": "te",
}  # fmt: skip
_ABJADS = ("ar", "he")
_MAX_RUN = 24  # espeak cuts a very long word short
_SCRIPT_RUN = regex.compile(
    "|".join(
        rf"(?P<{voice}>[{script}][{script}\p{{M}}]{{0,{_MAX_RUN}}})"
        for script, voice in _READERS.items()
    )
    + rf"|[^{''.join(_READERS)}]+"
)
# Sounds whose usual spelling is not the letter that their IPA symbol looks like.
_SOUNDS = str.maketrans(
    {
        "j": "y", "ʲ": "y", "ʒ": "j", "ɕ": "sh", "ʂ": "sh", "ʑ": "j", "ɟ": "j", "c": "ch", "x": "h",
        "χ": "h", "ç": "h", "ɸ": "f", "ɯ": "u", "ə": "a", "ʌ": "a", "ɐ": "a", "ð": "th", "q": "k",
        "ɣ": "g", "ɜ": "", "ʰ": "", "ᵝ": "",
    }
)  # fmt: skip
_UNVOWELLED = regex.compile(r"(?:^|(?<=[^aeiou]))(?:[st]h|[^aeiou])(?![aeiouh]|$)(?<!^[^aeiou]$)")
# What espeak says in place of a character that its reader lacks.
_NAMED = regex.compile("let[ae]|arabik|hibru")
_NOT_A_TO_Z = regex.compile("[^a-z]")
# Styled and full-width letters and digits, ligatures, Roman numerals, squared units and the like.
_VARIANTS = regex.compile(
    r"(?V1)[[\p{L}\p{Nd}\p{Nl}\u2460-\u24ff\u3380-\u33df]--\p{Decomposition_Type=None}--[ºª]]+"
)
# espeak names most of these in the languages that do not use them: Vietnamese, IPA and others.
_RARE_LATIN = regex.compile(r"(?V1)[\p{Latin}\p{Lm}&&[^\x00-\u017fー々]]")
# Vowel signs without their letter, and the punctuation that espeak takes for Hebrew letters.
_STRAY_MARKS = regex.compile(r"(?V1)[\p{M}\p{Cf}\p{Hebrew}ͺ--[\u0300-\u0344]]+")
_LANGUAGES_WITH_RARE_LATIN = ("az", "ha", "ig", "ro", "uz", "vi", "yo")


def romanised(text: str, language: str) -> str:
    """Return the text with only Latin letters and those of the language's own scripts."""
    code = base_code(language)
    if text.isascii() or (code not in NAMES and code != "no"):
        return text
    text = _VARIANTS.sub(lambda letters: unicodedata.normalize("NFKC", letters[0]), text)
    text = _foreign_word(code).sub(_respell_word, text)
    if not scripts_of(code):
        text = _STRAY_MARKS.sub(" ", text)
    if code in _LANGUAGES_WITH_RARE_LATIN:
        return text
    return _RARE_LATIN.sub(lambda letter: _plain_letter(letter[0]), text)


@cache
def _foreign_word(code: str) -> regex.Pattern[str]:
    """Match a word in none of a language's scripts, except a lone Greek letter: π, 5 μm."""
    own = "".join(rf"\p{{{script}}}" for script in ("Latin", "Inherited", *scripts_of(code)))
    if code in ("ja", "yue", "zh"):
        own += "ー"
    foreign = rf"[[\p{{L}}\p{{M}}\p{{Nd}}\p{{Nl}}]--[{own}0-9\u02b0-\u02ff]]"
    return regex.compile(rf"(?V1)(?![Α-Ωα-ω](?!{foreign})){foreign}[{foreign}\p{{M}}]*")


def _plain_letters(text: str) -> str:
    return _NOT_A_TO_Z.sub("", anyascii(text).lower())


def _respell_han(character: regex.Match[str]) -> str:
    """Return a character's pinyin, without the initials that other languages would misread."""
    return _plain_letters(character[0]).replace("x", "sh").replace("q", "ch").replace("zh", "j")


def _plain_letter(letter: str) -> str:
    plain = anyascii(letter)
    return plain if plain.isalpha() else ""


def _respell_word(word: regex.Match[str]) -> str:
    if word[0].isdecimal():
        return "".join(str(int(digit)) for digit in word[0])
    spelling = " ".join(map(_respell_run, _SCRIPT_RUN.finditer(word[0])))
    follows_word = word.string[: word.start()][-1:].isalnum()
    precedes_word = word.string[word.end() : word.end() + 1].isalnum()
    return " " * follows_word + spelling + " " * precedes_word


def _respell_run(run: regex.Match[str]) -> str:
    voice = run.lastgroup
    letters = _plain_letters(HAN_CHARACTER.sub(_respell_han, run[0]))
    if not voice:
        return letters
    sounds = "".join(espeak_phonemes(run[0], voice)).translate(_SOUNDS).replace("tsh", "ch")
    words = [_plain_letters(word) for word in sounds.split()]
    if _NAMED.search(" ".join(words)):
        return letters
    if voice in _ABJADS:
        words = [_UNVOWELLED.sub(r"\g<0>a", word) for word in words]
    return " ".join(words)
