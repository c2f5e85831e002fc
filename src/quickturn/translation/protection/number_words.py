"""Numbers that are written as words, which a translation may rightly turn into digits or back."""

import re
from collections.abc import Hashable
from decimal import Decimal

from text_to_num import alpha2digit

from quickturn.text.languages import base_code
from quickturn.translation.protection.numbers import find_numbers

_TEXT2NUM = ("de", "en", "es", "fr", "it", "nl", "pt")
_HAN_LANGUAGES = ("ja", "yue", "zh")

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_MONTH = re.compile(
    r"\b(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_OTHER_WORDS = {
    r"\b(?:an?|single|once|eine[mnrs]?|einmal|una?)\b": 1,
    r"\b(?:both|twice|double|couple|pair|beiden?|zweit|zweimal)\b": 2,
    r"\b(?:dozen|noon|midnight|dutzend|mittag)\b": 12,
    r"\b(?:half|halbe?|demie?|meia|media)\b|半": 30,
}
_HAN_DIGITS = {
    c: n for n, cs in enumerate("零〇 一 二两兩 三 四 五 六 七 八 九".split()) for c in cs
}
_HAN_UNITS = {"十": 10, "百": 100, "千": 1000}
_HAN_MYRIADS = {"万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_HAN_NUMBER = re.compile(f"[{''.join(_HAN_DIGITS | _HAN_UNITS | _HAN_MYRIADS)}]{{1,20}}")


def spelled_readings(text: str, language: str) -> set[Hashable] | None:
    """None for a language whose number words are not known."""
    language, text = base_code(language), re.sub(r"\d", "#", text.lower())
    readings: set[Hashable]
    if language in _HAN_LANGUAGES:
        readings = {value for run in _HAN_NUMBER.finditer(text) for value in _han_values(run)}
    elif language in _TEXT2NUM:
        numbers = find_numbers(alpha2digit(text, language, 0), language)
        readings = {reading for number in numbers for reading in number.readings}
        readings |= {_MONTHS.index(month[:3]) + 1 for month in _MONTH.findall(text)}
    else:
        return None
    readings |= {value for words, value in _OTHER_WORDS.items() if re.search(words, text)}
    small = [int(r) for r in readings if isinstance(r, int | Decimal) and 0 < r < 60]
    return readings | {(hour, minute) for hour in small for minute in small}  # "seven thirty"


def _han_values(run: re.Match[str]) -> list[int]:
    digits = [_HAN_DIGITS.get(character) for character in run[0]]
    if None not in digits:  # 二〇二四, or 三四 for "three or four"
        values = [int("".join(map(str, digits))), *filter(None, digits)]
    else:
        total = group = digit = 0
        for character in run[0]:
            if unit := _HAN_UNITS.get(character):
                group, digit = group + (digit or 1) * unit, 0
            elif myriad := _HAN_MYRIADS.get(character):
                total, group, digit = total + (group + digit or 1) * myriad, 0, 0
            else:
                digit = _HAN_DIGITS[character]
        values = [total + group + digit]
    if run.string.startswith("折", run.end()):
        values.append(100 - (values[0] * 10 if values[0] < 10 else values[0]))
    return values
