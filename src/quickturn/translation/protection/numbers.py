"""Numbers."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from text_to_num import alpha2digit

from quickturn.text.languages import base_code
from quickturn.translation.protection.spans import Edit


class Currency(NamedTuple):
    sign: str
    codes: str
    names: str  # in the languages that the models know best


CURRENCIES = (
    Currency("$", "usd|hkd", "d[oó]ll?ar(?:s|es|i)?|bucks|美元|美金|港元|ドル|달러"),
    Currency("€", "eur", "euros?|欧元|歐元|ユーロ|유로"),
    Currency("£", "gbp", "pounds?|pfund|livres?|libras?|英镑|英鎊"),
    Currency("¥", "rmb|cny|jpy", "yuans?|yens?|日?元|円|块|塊|人民币"),
    Currency("R$", "brl", "rea(?:l|is)"),
)
CURRENCY_CODES = "|".join(currency.codes for currency in CURRENCIES)
CURRENCY_NAMES = "|".join(currency.names for currency in CURRENCIES)
BY_SIGN = {c.sign: re.compile(f"{c.names}|{c.codes}", re.IGNORECASE) for c in CURRENCIES}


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


_SCALED = {"de", "en", "es", "fr", "ja", "ko", "pt", "zh"}  # all their scale words are known


def number_edits(source: str, output: str, pair: tuple[str, str]) -> list[Edit] | None:
    """None if a number was lost, changed or added. The edits fix separators that would mislead."""
    added = find_numbers(output, pair[1])
    lost, edits = [], []
    # A number with few readings chooses first, so that "7 pm" does not take the match of a "7".
    for number in sorted(find_numbers(source, pair[0]), key=lambda number: len(number.readings)):
        same = [other for other in added if number.readings & other.readings]
        if not same and number.misleads(*pair):
            same = [other for other in added if other.digits == number.digits][:1]
            for other in same:
                start = output.index(other.digits, other.start)
                digits = find_numbers(number.digits, pair[0])[0].written(*pair)
                edits.append(Edit(start, start + len(digits), digits))
        if match := next((n for n in same if _agree(number, n, source, output, pair)), None):
            added.remove(match)
        else:
            lost.append(number)
    if lost and not _are_spelled(lost, source, output, pair[1], strict=True):
        return None
    if added and not _are_spelled(added, output, source, pair[0], strict=False):
        return None
    return edits


def _agree(number: Number, other: Number, source: str, output: str, pair: tuple[str, str]) -> bool:
    if {number.half, other.half} == {"a", "p"}:
        return False
    scales = {n.scaled for n in (number, other) if n.scaled is not None}
    if len(scales) == 2:
        return False
    if _SCALED.issuperset(map(base_code, pair)) and not scales <= number.readings & other.readings:
        return False
    if len({_named_currency(number, source), _named_currency(other, output)} - {""}) == 2:
        return False
    ours, theirs = (n.currency.removeprefix("US") for n in (number, other))
    if ours == theirs:
        return True
    if ours and theirs:
        return False
    sign, text = (ours, output) if ours else (theirs, source)
    return sign in text or bool(sign in BY_SIGN and BY_SIGN[sign].search(text))


def _named_currency(number: Number, text: str) -> str:
    """The sign of the currency whose name or code follows the number."""
    following = text[number.end : number.end + 12].lstrip()
    return next((sign for sign, name in BY_SIGN.items() if name.match(following)), "")


def _are_spelled(
    numbers: list[Number], own_text: str, text: str, language: str, *, strict: bool
) -> bool:
    """Whether `text` has these numbers as words.

    Without that language's words, a lost number is a fault, as a mask can put it back. An added
    round number passes, as it most likely was a word and nothing could take it out.
    """
    spelled = spelled_readings(text, language)
    for number in numbers:
        is_month = own_text[number.end :].lstrip().startswith(("月", "월"))
        if is_month and base_code(language) not in ("en", "zh", "ja", "ko"):
            continue
        if spelled is None:
            if strict or not any(map(_is_round, number.readings)):
                return False
        elif not number.readings & spelled:
            return False
    return True


def _is_round(reading: object) -> bool:
    return isinstance(reading, Decimal) and len(reading.normalize().as_tuple().digits) <= 2
