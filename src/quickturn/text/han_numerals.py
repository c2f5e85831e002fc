"""Reads numbers that are written in Chinese numerals."""

import re

_DIGITS = {
    "零": 0, "〇": 0, "一": 1, "二": 2, "两": 2, "兩": 2, "三": 3,
    "四": 4, "五": 5, "六": 6, "七": 7, "八": 8, "九": 9,
}  # fmt: skip
_UNITS = {"十": 10, "百": 100, "千": 1000}
_MYRIADS = {"万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
HAN_NUMBER = re.compile(f"[{''.join(_DIGITS | _UNITS | _MYRIADS)}]{{1,20}}")


def han_values(numerals: str) -> list[int]:
    """Return the value of a run of Chinese numerals, and then any others that it may mean."""
    if all(numeral in _DIGITS for numeral in numerals):  # 二〇二四, or 三四 for "three or four"
        digits = [_DIGITS[numeral] for numeral in numerals]
        return [int("".join(map(str, digits))), *filter(None, digits)]
    total = 0
    group = 0  # the part below ten thousand
    digit = 0
    for numeral in numerals:
        if numeral in _UNITS:
            group += (digit or 1) * _UNITS[numeral]
            digit = 0
        elif numeral in _MYRIADS:
            total += (group + digit or 1) * _MYRIADS[numeral]
            group = 0
            digit = 0
        else:
            digit = _DIGITS[numeral]
    return [total + group + digit]
