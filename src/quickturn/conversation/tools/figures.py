"""Spoken numbers, written as figures for the parsers of dates, times, amounts and codes."""

import re
from contextlib import suppress

from text_to_num import alpha2digit

from quickturn.text.languages import base_code

_HOLD_ON = re.compile(r"\b(?:a|one) second\b(?=\W*(?:please\W*)?$)", re.IGNORECASE)  # not "2nd"
_SPOKEN_ZERO = re.compile(r"(?<=\d)[ ,-]+oh?\b(?!')|\boh?[ -]+(?=\d\W*\d)", re.IGNORECASE)
_REPEATED_DIGIT = re.compile(r"\b(?:(double)|triple)[ -](\d|one\b|oh?\b)", re.IGNORECASE)
_GERMAN_ORDINAL = re.compile(r"\b((?:am|de[nr]|zum) \d\d?)\.(?!\d)", re.IGNORECASE)
_HAN_DIGITS = "〇一二三四五六七八九"
# A number in a date or a time. 早一点 is "a little earlier".
_HAN_NUMBER = re.compile(
    r"(?<![早晚快慢])(?:(?P<tens>[二三四五]?十)(?P<units>[一二三四五六七八九])?"
    r"|(?P<digit>[一二两三四五六七八九]))"
    r"(?=[月日号號点點分])"
)


def in_figures(text: str, language: str | None) -> str:
    """Write spoken numbers as figures. A lone "one" stays, as in "the last one"."""
    text = _HOLD_ON.sub("a moment", text)
    with suppress(ValueError):  # it knows seven languages
        text = str(alpha2digit(text, base_code(language or "en"), 2))
    text = _HAN_NUMBER.sub(_han_number, text)
    if base_code(language or "en") == "de":  # its full stop would end a sentence
        text = _GERMAN_ORDINAL.sub(r"\1º", text)
    text = _REPEATED_DIGIT.sub(_repeated_digit, text)
    return _SPOKEN_ZERO.sub(lambda zero: " 0 " if zero[0][0].isalpha() else " 0", text)


def _repeated_digit(found: re.Match[str]) -> str:
    digit = found[2] if found[2].isdecimal() else "1" if found[2].lower() == "one" else "0"
    return digit * (2 if found[1] else 3)


def _han_number(found: re.Match[str]) -> str:
    tens = max(_HAN_DIGITS.find(found["tens"][0]), 1) if found["tens"] else 0
    units = (found["units"] or found["digit"] or "〇").replace("两", "二")
    return str(10 * tens + _HAN_DIGITS.index(units))
