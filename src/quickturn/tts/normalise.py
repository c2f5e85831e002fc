"""Rewrites text as a person would read it aloud, ready for a voice to turn into phonemes.

Markdown, emoji and link targets go; addresses, signs, abbreviations and numbers become words.
"""

import html
import re

import regex

from quickturn.text.scripts import HAN_CHARACTER, KANA
from quickturn.text.sentences import (
    CLAUSE_MARKS,
    INITIALS,
    LEADING_ABBREVIATIONS,
    NUMBERING_ABBREVIATIONS,
    TRAILING_ABBREVIATIONS,
    ends_sentence,
    ends_with_mark,
)
from quickturn.tts import chinese_numerals, english_numerals
from quickturn.tts.english_labels import spelled
from quickturn.tts.romanisation import romanised
from quickturn.tts.rules import SMALL_ROMAN_NUMERAL, roman_value

MIN_FOREIGN_WORDS = 3  # fewer may be a name that opens a Chinese sentence
_KANA_WORD = regex.compile(f"[{KANA}]+")
_LATIN_WORD = re.compile("[A-Za-z][a-z]+")
_ROMAN_NUMERAL = regex.compile(rf"(?<![\p{{Latin}}\d]){SMALL_ROMAN_NUMERAL}(?![\p{{Latin}}\d])")
# In Chinese, XX stands for any name.
_NO_NUMERAL = re.compile(rf"(?<![A-Za-z])(?:XX+|{SMALL_ROMAN_NUMERAL.lower()})(?![A-Za-z])")
# A number, and after it what may still become a street's name or more of the number.
_OPEN_NUMERAL = re.compile(
    r"(?<![!-~])[!-~]{0,3}\d[!-~]{0,20} (?:[A-Z\d(][!-~]{0,20}(?<![,;:]) ){0,3}\Z"
)

_ENTITY = re.compile(r"&#?\w{2,8};")
_INVISIBLE = re.compile(
    "[\r\xad®™\u200b\u200d-\u200f\u202a-\u202e\u2060-\u206f\u20e3\ufe00-\ufe0f\ufeff]"
)
_UNSPEAKABLE = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\xa0\u2009\u202f"  # odd spaces; espeak takes \x01 as a command
    "\u2139\u2194-\u21ff\u2300-\u23ff\u2500-\u27bf\u2900-\u297f\u2b00-\u2bff\U0001f000-\U0001faff"
    "\ud800-\uf8ff\ufff0-\uffff\U000e0000-\U0010ffff]"  # surrogates, private use, flag tags
)

_URL = re.compile(
    r"""(?<![A-Za-z0-9@./-])
    (?: (?:https?://(?:www\.)?|www\.) (?P<host>[\w-]++(?:\.[\w-]++)*+)
      | (?P<bare>(?:[a-z0-9-]{1,63}\.){1,4}(?:com|org|net|edu|gov|io|ai|dev|app|co|uk|cn|de)\b) )
    (?P<rest> (?:[/?\#]|:(?=\d)) (?:[\w/?\#:.,=&%+~@-]*[A-Za-z0-9/])? (?<![?\#]) )?""",
    re.VERBOSE | re.ASCII,
)
_READABLE_PATH = re.compile(r"(?::\d+)?(?:/[\w.-]{1,24}){0,3}(?=/?(?:[?#]|\Z))")
_EMAIL = re.compile(
    r"(?<![A-Za-z0-9.+-])[A-Za-z0-9][\w.+-]{0,63}@[\w-]+(?:\.[A-Za-z0-9-]+)+", re.ASCII
)
_ADDRESS_SIGNS = {".": "dot", "/": "slash", "@": "at", "-": "dash", "_": "underscore", ":": "colon"}
_ADDRESS_WORDS = str.maketrans({sign: f" {word} " for sign, word in _ADDRESS_SIGNS.items()})
_CHINESE_ADDRESS_WORDS = str.maketrans(
    {".": "点", "/": "斜杠", "@": " at ", "-": "杠", "_": "下划线"}
)

_ENGLISH_SIGNS = {
    "<=": "is at most", ">=": "is at least", "!=": "is not", "==": "equals", "&": "and",
    "<": "less than", ">": "greater than", "->": "to", "→": "to", "=>": "gives",
    "and/or": "and or", "w/o": "without", "w/": "with", "N/A": "not applicable",
}  # fmt: skip
_JOINED_INITIALS = re.compile(r"\b([A-Z]{1,2})&([A-Z]{1,2})\b")
_ENGLISH_SIGN = re.compile(
    r"[<>!=]=|[-=]>|[→&]|(?<= )[<>](?= )|\A<(?= \d)|[<>](?=\$?\d)|\b(?:and/or|w/o|N/A)\b|\bw/(?= )"
)

# Asterisks that are no Markdown: a telephone's key, and the hidden digits of a card.
_STAR_KEY = re.compile(
    r"(?i)\b(press|dial|hit|enter|followed by|the) \*(?=\d{1,4}\b(?![^*]{0,40}\*)|[ .,]|\Z)"
)
_MASK = re.compile(r"(?<![\w*•])(?:ending (?:in )?)?(?:[*•xX]{4,12}[ -]?){1,3}(?=\d{4}\b(?!\*))")

_TIDYING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # espeak can take [[...]] for phonemes and <...> for markup.
        (r"[\[\]<>{}\s•]+", " "),
        (r"(?<=[a-z\d]{2})\.(?=[A-Z][a-z])", ". "),
        # Piper runs the words around an ellipsis together, and does not pause at a hyphen.
        (r" ?(?:\.{2,}+|…++) ?(?=(\w)?)", lambda dots: ", " if dots[1] else ". "),
        (r" --? |(?<=\w)--(?=\w)", " — "),
        (r" (?=[.,;:!?)](?!\w))", ""),
        # What is left of the sentence before would be read out: "exclamation".
        (r"""\A(?:[ ,;:!?)”’。，！？）」』]|["'.](?!\w))+""", ""),
    )
]


def is_chinese(text: str) -> bool | None:
    """Whether a text needs a Chinese voice, or None where there is too little to tell."""
    if han := HAN_CHARACTER.findall(text):
        kana = _KANA_WORD.findall(text.replace("ー", ""))  # Chinese borrows it as a dash
        # Japanese has kana throughout, where Chinese may quote one word.
        return not kana or (len(kana) == 1 and len(kana[0]) < len(han))
    return False if len(_LATIN_WORD.findall(text)) >= MIN_FOREIGN_WORDS else None


def normalise(text: str, language: str) -> str:
    """Return what to say for a text, which may be unfinished. It is empty if there is nothing."""
    language = language.lower().replace("_", "-")
    if language == "zh" and is_chinese(text) is False and not HAN_CHARACTER.search(text):
        language = "en"
    is_english = language.partition("-")[0] == "en"
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    text = _INVISIBLE.sub("", text)
    text = _UNSPEAKABLE.sub(" ", text)
    text = romanised(_without_hidden_markup(text), language)
    if is_english:
        text = _MASK.sub("ending in ", _STAR_KEY.sub(r"\1 star ", text))
        text = _as_prose(_read_addresses(text, _ADDRESS_WORDS))
        text = _JOINED_INITIALS.sub(lambda name: "&".join(map(spelled, name.groups())), text)
        text = _ENGLISH_SIGN.sub(lambda sign: f" {_ENGLISH_SIGNS[sign[0]]} ", text)
        text = _DOTTED_WORD.sub(_read_abbreviation, " ".join(text.split()))
        text = english_numerals.read(text, day_first=language not in ("en", "en-us"))
    elif language == "zh":
        text = _as_prose(_read_addresses(text, _CHINESE_ADDRESS_WORDS))
        text = chinese_numerals.read(_without_roman_numerals(_NO_NUMERAL.sub(_spaced, text)))
    else:
        text = _as_prose(_read_addresses(text, {}))  # espeak has its own words for the signs
        text = _without_roman_numerals(text)
    for pattern, replacement in _TIDYING:
        text = pattern.sub(replacement, text)
    return text.strip()


def readable_length(words: str) -> int:
    """Return how much of a sentence's first words can be read without knowing the rest.

    "1420 Elm " must wait, because "St" would make it a house number.
    """
    numeral = _OPEN_NUMERAL.search(words)
    return numeral.start() if numeral else len(words)


def _spaced(letters: re.Match[str]) -> str:
    return " ".join(letters[0].upper())


def _without_roman_numerals(text: str) -> str:
    """Write Roman numerals in digits, or espeak would say "Roman" with each."""
    return _ROMAN_NUMERAL.sub(lambda numeral: str(roman_value(numeral[0])), text)


def _read_addresses(text: str, sign_words: dict[int, str]) -> str:
    """Spell out email and web addresses. Nobody reads out a scheme, a query or a long path."""

    def read_url(url: re.Match[str]) -> str:
        address = url["host"] or url["bare"]
        if path := _READABLE_PATH.match(url["rest"] or ""):
            address += path[0]
        return address.translate(sign_words)

    text = _EMAIL.sub(lambda email: email[0].translate(sign_words), text)
    return _URL.sub(read_url, text)


# Markdown. A parser would leave the marks of an unfinished sentence in (`**bold`, `[text](ht`), so
# marks are dropped wherever they stand, paired or not.

_LINK_MARKS = re.compile(r"\]\((?:[^()\n]|\([^()\n]*\))*+\)?|!(?=\[)|\[\^\w{1,20}\]:?")
_TAG = re.compile(
    r"</?(?:(br|p|div|li|ul|ol|h[1-6]|table|t[rdh])|[abisu]|em|strong|span|code|pre|su[bp]|img)"
    r"(?:\s+[\w-]+=[^<>]{0,200})?\s?/?>"
)
_WRAP = re.compile(r"(?<=[a-z,])\n(?=[a-z])")
_FENCE = re.compile(r"^ {0,8}(?:```|~~~)[\w+#-]*$", re.MULTILINE)
_RULE = re.compile(r"[-=_*|:+\s]*")  # table borders too
_LINE_MARKS = re.compile(r"(?:>\s*|#{1,6}(?:\s+|\Z)|[-+*•]\s+|\[[ xX]\]\s+)*+")
_LIST_NUMBER = re.compile(r"(\A\d{1,2}|: 1)[.)](?= )")
_TIMES = re.compile(r"(?<=\d)(?: \* |\*)(?=\d)")
_ESCAPE = re.compile(r"\\(?=[^\w\s])")
_INLINE_MARKS = re.compile(r"[*`]|~~|(?<![^\W_])_++|_++(?![^\W_])")


def _without_hidden_markup(text: str) -> str:
    """Drop what a reader would not see: link targets, footnote marks and HTML tags."""
    text = _LINK_MARKS.sub("", text)
    return _TAG.sub(lambda tag: "\n" if tag[1] else "", text)


def _as_prose(text: str) -> str:
    """Return one line, in which headings, list items and table rows have become sentences."""
    text = _FENCE.sub("", text)
    text = _WRAP.sub(" ", text)
    lines = [_plain_line(line.strip()) for line in text.split("\n")]
    for index, line in enumerate(lines[:-1]):
        if line and not ends_with_mark(line, CLAUSE_MARKS):
            lines[index] += "."
    return " ".join(lines)


def _plain_line(line: str) -> str:
    if _RULE.fullmatch(line):
        return ""
    line = _LINE_MARKS.sub("", line, count=1)
    cells = [cell.strip() for cell in line.split("|")]
    line = ", ".join(cell for cell in cells if cell)
    line = _ESCAPE.sub("", line)
    line = _TIMES.sub(" × ", line)
    line = _INLINE_MARKS.sub("", line)
    return _LIST_NUMBER.sub(r"\1,", line).replace("_", " ").strip()


# English abbreviations. espeak would pause at each full stop as if a sentence had ended.

_STREETS = {"Dr": "Drive", "St": "Street"}
_DOTTED_WORD = re.compile(r"(?<![\w.'’])([A-Za-z]{1,6}(?:\.[A-Za-z]){0,5})\.(?![\w.])")
_AFTER_STREET = re.compile(r" (?:Apt|Ste|Suite|Unit|[NS][EW])\b")
_STREET_NAME = re.compile(r"(?:\S [A-Z][a-z]+|\d(?:st|nd|rd|th)) \Z")


def _read_abbreviation(match: re.Match[str]) -> str:
    """Write out a word that ends in a full stop, and keep the stop only if it ends the sentence."""
    word = match[1]
    text = match.string
    following = text[match.end() : match.end() + 12]
    next_character = following.lstrip()[:1]
    if word in LEADING_ABBREVIATIONS:
        return LEADING_ABBREVIATIONS[word]
    if word in NUMBERING_ABBREVIATIONS:
        return NUMBERING_ABBREVIATIONS[word] if next_character.isdigit() else match[0]
    stop = "." if not following or ends_sentence(word, following) else ""
    if word in _STREETS:
        is_title = not stop and next_character.isupper() and not _AFTER_STREET.match(following)
        if not is_title and _STREET_NAME.search(text, max(match.start() - 30, 0), match.start()):
            return _STREETS[word] + stop
    if word in TRAILING_ABBREVIATIONS:
        return TRAILING_ABBREVIATIONS[word] + stop
    if INITIALS.fullmatch(word):
        letters = spelled(word.replace(".", ""))
        return letters.removesuffix("-") + stop if stop else letters
    return match[0]
