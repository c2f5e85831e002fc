"""Spoken numbers, written as figures for the parsers of dates, times, amounts and codes."""

import re
from contextlib import suppress

from text_to_num import alpha2digit

from quickturn.text.han_numerals import HAN_NUMBER, han_values
from quickturn.text.languages import base_code

_HOLD_ON = re.compile(r"\b(?:a|one) second\b(?=\W*(?:please\W*)?$)", re.IGNORECASE)  # not "2nd"
_SPOKEN_ZERO = re.compile(r"(?<=\d)[ ,-]+oh?\b(?!')|\boh?[ -]+(?=\d\W*\d)", re.IGNORECASE)
_REPEATED_DIGIT = re.compile(r"\b(?:(double)|triple)[ -](\d|one\b|oh?\b)", re.IGNORECASE)
_GERMAN_ORDINAL = re.compile(r"\b((?:am|de[nr]|zum) \d\d?)\.(?!\d)", re.IGNORECASE)
# "Las 9 y media", "8 heures moins le quart". A parser of numbers would take "cuarto" for "4th".
_PART_OF_HOUR = re.compile(
    r"\b(y|et|e|menos|moins|meno) (?:le |un )?(?:(media|demie?|meia|mezz[ao])|[cq]uarto?)\b",
    re.IGNORECASE,
)
_CENTS = re.compile(r"(\d) (dollars?|euros?|pounds?),? (?:and )?(\d\d?) (?:cents?|pence)\b")
_HAN_QUARTERS = re.compile(r"(?<=[点點])([一三])刻")
# The first 六 of 周六六点 is a weekday, and 早一点 is "a little earlier".
_HAN_NUMBER = re.compile(
    rf"(?<![周週])(?<!星期|礼拜)(?!(?<=[早晚快慢多少大小])一[点點])(?P<run>{HAN_NUMBER.pattern})"
)
_HAN_DATE_UNITS = tuple("月日号號点點分")
_HAN_MEASURES = tuple("位个個人名口份张張间間晚天块元岁次件杯瓶")
_HAN_ONE_PERSON = ("位", "人", "个人", "個人")  # before anything else, 一 is an article
MIN_HAN_CODE_DIGITS = 4


def in_figures(text: str, language: str | None) -> str:
    """Write spoken numbers as figures. A lone "one" stays, as in "the last one"."""
    text = _HOLD_ON.sub("a moment", text)
    if base_code(language or "en") != "en":
        text = _PART_OF_HOUR.sub(_minutes, text)
    with suppress(ValueError):  # it knows seven languages
        text = str(alpha2digit(text, base_code(language or "en"), 2))
    text = _CENTS.sub(lambda sum_: f"{sum_[1]}.{sum_[3]:0>2} {sum_[2]}", text)
    text = _HAN_QUARTERS.sub(lambda quarters: "15分" if quarters[1] == "一" else "45分", text)
    text = _HAN_NUMBER.sub(_han_number, text.replace("幺", "一"))
    if base_code(language or "en") == "de":  # its full stop would end a sentence
        text = _GERMAN_ORDINAL.sub(r"\1º", text)
    text = _REPEATED_DIGIT.sub(_repeated_digit, text)
    return _SPOKEN_ZERO.sub(lambda zero: " 0 " if zero[0][0].isalpha() else " 0", text)


def _repeated_digit(found: re.Match[str]) -> str:
    digit = found[2] if found[2].isdecimal() else "1" if found[2].lower() == "one" else "0"
    return digit * (2 if found[1] else 3)


def _minutes(found: re.Match[str]) -> str:
    return f"{found[1]} {30 if found[2] else 15}"


def _han_number(found: re.Match[str]) -> str:
    """Write a run of numerals in figures if it counts something. In 张三 or 千万别 it does not."""
    run = found["run"]
    before = found.string[found.start() - 1 : found.start()]
    after = found.string[found.end() : found.end() + 2]
    digits = [han_values(numeral)[0] for numeral in run]
    if len(run) >= MIN_HAN_CODE_DIGITS and max(digits) < 10:
        return "".join(map(str, digits))
    if len(run) > 1 and max(digits) < 10 and digits[0]:  # 三四个 is "three or four"
        return run
    is_counted = after.startswith(_HAN_ONE_PERSON if run == "一" else _HAN_MEASURES)
    is_minute = before in ("点", "點") and (len(run) > 1 or run == "十" or after[:1] == "分")
    is_alone = not (before.isalpha() or after[:1].isalpha())
    if is_minute:
        return f"{han_values(run)[0]:02}"
    is_number = is_counted or is_alone or after.startswith(_HAN_DATE_UNITS)
    return str(han_values(run)[0]) if is_number else run
