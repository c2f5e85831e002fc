"""A text's words apart from how they were typed: their case, end punctuation and emoji.

The memory matches on the words, and `in_style_of` gives its translation the rest back.
"""

import re
from typing import NamedTuple

import regex

from quickturn.text.languages import base_code
from quickturn.text.sentences import (
    CLAUSE_MARKS,
    LETTER,
    QUESTION_MARKS,
    SENTENCE_BREAK,
    SENTENCE_MARKS,
)
from quickturn.translation.memory.entries import fold

_PICTURE = r"[[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}]--[©®™]]"
_EMOJI = rf"(?:{_PICTURE}[\ufe0e\ufe0f\u200d\U000e0020-\U000e007f]*+)++"
_EMOTICON = r"(?<!\S)(?:[:;]-?[()DP]|<3)(?!\w)"
_SPACED_EMOJI = regex.compile(rf"(?V1) ?({_EMOJI}|{_EMOTICON})")
_MARKS = CLAUSE_MARKS + "~～"
_OPENING_MARKS = {"?": "¿", "!": "¡"}
# An id, an address or a placeholder, in which case may matter. An apostrophe makes none.
_LITERAL = regex.compile(
    r"(?<![!-~])[(\"']*+\K(?=[!-~]*?(?:[0-9@{%]|\w[./_]\w))[!-~]*[A-Za-z0-9}/]"
)
_SHORT_ACRONYM = re.compile(r"\b[A-Z]{2}\b")

_TO_NARROW = str.maketrans("。！？，、；：～؟،۔।", ".!?,,;:~?,..")
_TO_WIDE = str.maketrans(".!?,;:~", "。！？，；：～")
_TO_ARABIC = str.maketrans("?,;", "؟،؛")
_MARKS_IN = {
    **dict.fromkeys(("zh", "ja", "yue"), _TO_WIDE),
    **dict.fromkeys(("ar", "fa", "ur"), _TO_ARABIC),
    **dict.fromkeys(("hi", "bn", "ne"), str.maketrans(".", "।")),
    "el": str.maketrans("?", ";"),
}


class Phrase(NamedTuple):
    """A text, taken apart."""

    words: str  # without emoji or end punctuation
    mark: str  # the end punctuation
    emoji: tuple[str, ...]
    before: str  # the emoji that open the text, with their spacing
    after: str  # the other emoji

    @property
    def is_question(self) -> bool:
        return any(mark in QUESTION_MARKS for mark in self.mark)

    @property
    def is_shouted(self) -> bool:
        return _LITERAL.sub("", self.words).isupper() and len(LETTER.findall(self.words)) > 1


def take_apart(text: str) -> Phrase:
    """Split a text into its words, its end punctuation and its emoji."""
    text = text.strip()
    emoji: list[str] = []
    before = ""
    after = ""
    rest = text
    if not text.isascii() or ":" in text or ";" in text or "<" in text:
        for found in _SPACED_EMOJI.finditer(text):
            emoji.append(found[1])
            if found.start() == len(before):
                before += found[0]
            else:
                after += found[0]
        if before and text.startswith(" ", len(before)):
            before += " "
        rest = _SPACED_EMOJI.sub("", text).strip()
    words = rest.rstrip(_MARKS + " \u00a0\u202f")
    if not words:
        return Phrase(text, "", (), "", "")
    mark = "".join(rest[len(words) :].split())
    return Phrase(words, mark, tuple(emoji), before, after)


def plain_words(text: str) -> str:
    """Return what the memory matches, still in its own case."""
    return take_apart(fold(text)).words.lstrip("¿¡")


def caseless(text: str) -> str:
    """Lower a text's case letter for letter, so that positions in it hold."""
    return text.replace("İ", "i").lower().replace("ς", "σ").replace("ı", "i")


def means_the_same(asked: Phrase, stored: Phrase, translation: Phrase) -> bool:
    """Whether an entry's translation holds for a text that has the same words."""
    if asked.mark != stored.mark:
        is_statement = not asked.is_question and any(m in SENTENCE_MARKS for m in asked.mark)
        if is_statement and (stored.is_question or translation.is_question):
            return False
        is_abbreviation = stored.mark == "." and " " not in stored.words and not translation.mark
        if is_abbreviation:  # "No." is a number
            return False
    # An emoji that the translation lacks was put into words, as three stars may be.
    if stored.emoji and not translation.emoji and asked.emoji != stored.emoji:
        return False
    return not _differs_in_an_acronym(asked.words, stored.words)


def _differs_in_an_acronym(first: str, second: str) -> bool:
    """Whether "US" is "us" in the other text. One in a single case does not tell."""
    if any(text.islower() or text.isupper() for text in (first, second)):
        return False
    for text, other in (first, second), (second, first):
        for acronym in _SHORT_ACRONYM.findall(text):
            if acronym not in other and re.search(rf"\b{acronym.lower()}\b", other):
                return True
    return False


def in_style_of(asked: Phrase, stored: Phrase, translation: str, target: str) -> str:
    """Give an entry's translation the case, end punctuation and emoji of the asked text."""
    language = base_code(target)
    if asked.words != stored.words:
        translation = _recased(translation, asked, stored, language)
    if (asked.mark, asked.emoji) == (stored.mark, stored.emoji):
        return translation
    written = take_apart(translation)
    text = _punctuated(written, asked, stored, language)
    emoji = written if asked.emoji == stored.emoji else asked
    return emoji.before + text + emoji.after


def _recased(translation: str, asked: Phrase, stored: Phrase, language: str) -> str:
    """Shout, capitalise or lower a translation as the text was. Ids keep the text's spelling."""
    kept = _LITERAL.findall(translation) + _LITERAL.findall(asked.words)
    if asked.is_shouted and not stored.is_shouted:
        translation = _upper(translation, language)
    elif stored.is_shouted and not asked.is_shouted and take_apart(translation).is_shouted:
        translation = translation.replace("İ", "i").lower()
        if not asked.words.islower():
            translation = _with_first_letter(translation, language, capital=True)
    else:
        first = LETTER.search(asked.words)
        stored_first = LETTER.search(stored.words)
        if first and stored_first and first[0].isupper() != stored_first[0].isupper():
            capital = first[0].isupper()
            if capital or _may_start_in_lower_case(translation, stored.words, language):
                translation = _with_first_letter(translation, language, capital=capital)
    spellings = {caseless(literal): literal for literal in kept}
    return _LITERAL.sub(lambda found: spellings.get(caseless(found[0]), found[0]), translation)


def _upper(text: str, language: str) -> str:
    return (text.replace("i", "İ") if language in ("tr", "az") else text).upper()


def _with_first_letter(text: str, language: str, *, capital: bool) -> str:
    def changed(letter: re.Match[str]) -> str:
        return _upper(letter[0], language) if capital else letter[0].lower()[0]

    return LETTER.sub(changed, text, count=1)


def _may_start_in_lower_case(translation: str, source: str, language: str) -> bool:
    """Whether the first word has its capital only for being first: it is no name, noun or "I"."""
    word = regex.search(r"\p{L}+", translation)
    if not word or language == "de" or word[0] == "I" or not word[0].istitle():
        return False
    return len(word[0]) == 1 or word[0] not in source


def _punctuated(written: Phrase, asked: Phrase, stored: Phrase, language: str) -> str:
    """Return a translation's words with the end punctuation of the text that was asked."""
    # A question that was typed without its mark is still one.
    if asked.mark == stored.mark or (not asked.mark and written.is_question):
        return written.words + _spaced(written.mark, language)
    mark = asked.mark.translate(_TO_NARROW)
    if "..." not in mark:
        mark = mark.translate(_MARKS_IN.get(language, {}))
    words = written.words
    if not stored.mark and written.mark == "." and mark.startswith((":", ",")):  # "Qtd.:"
        words += "."
    if language == "es":
        start = max((found.end() + 1 for found in SENTENCE_BREAK.finditer(words)), default=0)
        last = re.sub("[¿¡]", "", words[start:])
        words = words[:start] + _OPENING_MARKS.get(mark[:1], "") + last
    return words + _spaced(mark, language)


def _spaced(mark: str, language: str) -> str:
    return f"\u00a0{mark}" if language == "fr" and mark.startswith(tuple("!?:;")) else mark
