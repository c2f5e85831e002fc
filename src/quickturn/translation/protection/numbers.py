"""Numbers by value: 1,299 is 1.299 in German, 7 pm is 19 Uhr, and 3万 is 30,000."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal

from quickturn.text.languages import base_code

# A language in neither set (Spanish, Arabic) is written both ways, depending on the country.
_DECIMAL_POINT = "bn en ga gu he hi ja kn ko ml mr ms mt sw ta te th tl ur yue zh".split()
_DECIMAL_COMMA = (
    "af az be bg bs ca cs da de el et eu fi fr gl hr hu id is it kk lt lv mk nb nl nn pl pt ro ru "
    "sk sl sq sr sv tr uk vi"
).split()
_DECIMAL_MARKS = dict.fromkeys(_DECIMAL_POINT, ".") | dict.fromkeys(_DECIMAL_COMMA, ",")

_POWERS = {
    3: "千|천|thousand|tausend|mil|mille",
    4: "[万萬만]",
    6: "百[万萬]|mill?ion(?:s|en|e|i|es)?|millón|millones|milh(?:ão|ões)|milioane|mio",
    7: "千[万萬]",
    8: "[亿億억]",
    9: "billions?|bn|mill?iard(?:s|en?|o|i)?|bilh(?:ão|ões)|mrd",
    12: "[万萬][亿億]|trillions?|billionen",
}
_SCALE = "|".join(f"(?P<e{power}>{words})" for power, words in reversed(_POWERS.items()))
_CURRENCY = r"(?:(?<![A-Z])(?:US|R|HK|NT|A|C))?\$|[€£¥￥₹₩₽]"
_NUMBER = re.compile(
    rf"""
    (?P<hour>[01]?\d|2[0-4]) (?: (?::|\ ?h\ ?|[点點时時]) (?P<minute>[0-5]\d) (?!\d|[.,:]\d) 分?
                               | (?:\.(?P<dotted>[0-5]\d))? (?=\ ?[ap]\.?m(?![a-z])) )
        (?: \ ?(?P<half>[ap]) (?:m|\.m\.?) (?![a-z]) )?
    | (?P<minus>(?<![^\s(:=：\u4e00-\u9fff])(?<!\d[\u4e00-\u9fff])[-−])?
      (?: (?P<before>{_CURRENCY}) (?:\ |(?P<owed>[-−]))? )?
      (?P<digits> \d{{1,3}} (?:[\ \u00a0\u202f']\d{{3}})+ (?!\d) (?:[.,]\d+)? | \d+ (?:[.,]\d+)*
                  | (?<![\w.)])\.\d+ )
      (?: \ ?(?:{_SCALE}) (?![a-z克米瓦]) )?
      # 1万5 is 15,000 and 3块5 is 3.50.
      (?: (?:(?<=[千万萬])|(?P<yuan>[块塊])) (?P<tenths>\d) (?![\d.,]\d|\d) [千百毛]? )?
      (?: \s?(?P<after>{_CURRENCY}) (?!\ ?\d) )?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_DIGIT = re.compile(r"\d")
_LONGEST_PREFIX = len("-US$ .")
_GROUPED = re.compile(r"\d{1,3}(?:,\d\d)*(?:([., \u00a0\u202f'])\d{3})(?:\1\d{3})*")
_DECIMAL = re.compile(r"(.*)[.,](\d+)")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_SWAP_MARKS = str.maketrans(".,", ",.")


@dataclass(frozen=True)
class Number:
    start: int
    end: int
    text: str
    digits: str
    readings: frozenset[Hashable]  # two numbers are the same if they share one
    currency: str = ""
    scaled: Decimal | None = None  # the value, where a word such as "million" is part of it
    half: str = ""  # of the day: "a" or "p"

    def written(self, source: str, target: str) -> str:
        """As it was, unless a reader of the target language would take it for another value."""
        mark = _DECIMAL_MARKS.get(base_code(target))
        if self.scaled is not None:
            plain = format(self.scaled.normalize(), ",f" if mark else "f")
            return self.currency + (plain.translate(_SWAP_MARKS) if mark == "," else plain)
        if self.misleads(source, target):
            return self.text.translate(_SWAP_MARKS)
        return self.text

    def misleads(self, source: str, target: str) -> bool:
        marks = {_DECIMAL_MARKS.get(base_code(source)), _DECIMAL_MARKS.get(base_code(target))}
        return marks == {".", ","} and bool(_AMBIGUOUS.fullmatch(self.digits))


def find_numbers(text: str, language: str) -> list[Number]:
    numbers, position = [], 0
    while digit := _DIGIT.search(text, position):
        match = _NUMBER.search(text, max(position, digit.start() - _LONGEST_PREFIX))
        assert match  # any digit is a number
        mark = _DECIMAL_MARKS.get(base_code(language))
        numbers.append(_time(match) if match["hour"] else _quantity(match, mark))
        position = match.end()
    return numbers


def _time(match: re.Match[str]) -> Number:
    hour, minute = int(match["hour"]), int(match["minute"] or match["dotted"] or 0)
    hours = {hour}
    if half := match["half"]:
        hours.add(hour % 12 + 12 * (half in "pP"))
    readings: set[Hashable] = {(h, minute) if minute else Decimal(h) for h in hours}
    return Number(*match.span(), match[0], match[0], frozenset(readings), half=(half or "").lower())


def _quantity(match: re.Match[str], mark: str | None) -> Number:
    digits, following = match["digits"], match.string[match.end() : match.end() + 1]
    sign, tenths = -1 if match["minus"] or match["owed"] else 1, Decimal(match["tenths"] or 0) / 10
    values = {sign * (value + tenths) for value in _values(digits, mark)}
    readings: set[Hashable] = set(values) or {digits}
    scaled = None
    if values and (power := next((p for p in _POWERS if match[f"e{p}"]), 0)):
        scaled = max(values).scaleb(power)
        # The bare figure stays a reading for the languages whose scale words are not listed.
        readings = {scaled} if match[f"e{power}"][0] > "\u2e80" else {scaled, *values}
    elif clock := re.fullmatch(r"(\d\d?)\.(\d\d)", digits):
        readings.add((int(clock[1]), int(clock[2])))
    elif following == "折":  # 8折 is 20% off, and so is 80折
        readings = {100 - (value * 10 if value < 10 else value) for value in values}
    elif values and match["yuan"]:
        scaled = max(values)
    currency = (
        (match["before"] or match["after"] or "¥" * bool(match["yuan"])).upper().replace("￥", "¥")
    )
    return Number(*match.span(), match[0], digits, frozenset(readings), currency, scaled)


def _values(digits: str, mark: str | None) -> list[Decimal]:
    """Two values where the language does not settle it, and none for a list such as 1,2,3."""
    values, digits = [], f"0{digits}" if digits[0] == "." else digits
    ambiguous = _AMBIGUOUS.fullmatch(digits)
    if _is_whole(digits) and not (ambiguous and ambiguous[1] == mark):
        values.append(Decimal(re.sub(r"\D", "", digits)))
    fraction = _DECIMAL.fullmatch(digits)
    if fraction and _is_whole(fraction[1]) and (not values or (ambiguous and not mark)):
        values.append(Decimal(re.sub(r"\D", "", fraction[1]) + "." + fraction[2]))
    return values


def _is_whole(digits: str) -> bool:
    return digits.isdecimal() or (digits[0] != "0" and bool(_GROUPED.fullmatch(digits)))
