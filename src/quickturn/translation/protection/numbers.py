"""Finds numbers, and checks that a translation has those of its source, no more and no fewer.

They are compared by value: 1,299 is 1.299 in German, 7 pm is 19 Uhr, 3万 is 30,000, and 2 is "two".
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from text_to_num import alpha2digit

from quickturn.text.languages import base_code
from quickturn.text.scripts import CJK_CHARACTER
from quickturn.translation.protection.spans import Edit


class _Currency(NamedTuple):
    sign: str
    codes: str  # a pattern, as are the names
    names: str  # in the languages that the models know best


_CURRENCIES = (
    _Currency("$", "usd|hkd", "d[oó]ll?ar(?:s|es|i)?|bucks|美元|美金|港元|ドル|달러"),
    _Currency("€", "eur", "euros?|欧元|歐元|ユーロ|유로"),
    _Currency("£", "gbp", "pounds?|pfund|livres?|libras?|英镑|英鎊"),
    _Currency("¥", "rmb|cny|jpy", "yuans?|yens?|日?元|円|块|塊|人民币"),
    _Currency("R$", "brl", "rea(?:l|is)"),
)
CURRENCY_CODES = "|".join(currency.codes for currency in _CURRENCIES)
CURRENCY_NAMES = "|".join(currency.names for currency in _CURRENCIES)
_CURRENCY_IN_WORDS = {
    currency.sign: re.compile(f"{currency.names}|{currency.codes}", re.IGNORECASE)
    for currency in _CURRENCIES
}

# A language in neither set (Spanish, Arabic) is written both ways, depending on the country.
_DECIMAL_POINT = "bn en ga gu he hi ja kn ko ml mr ms mt sw ta te th tl ur yue zh".split()
_DECIMAL_COMMA = (
    "af az be bg bs ca cs da de el et eu fi fr gl hr hu id is it kk lt lv mk nb nl nn pl pt ro ru "
    "sk sl sq sr sv tr uk vi"
).split()
_DECIMAL_MARKS = dict.fromkeys(_DECIMAL_POINT, ".") | dict.fromkeys(_DECIMAL_COMMA, ",")

# The words for each power of ten, which are all known only for the languages after them.
_POWERS = {
    3: "千|천|thousand|tausend|mil|mille",
    4: "[万萬만]",
    6: "百[万萬]|mill?ion(?:s|en|e|i|es)?|millón|millones|milh(?:ão|ões)|milioane|mio",
    7: "千[万萬]",
    8: "[亿億억]",
    9: "billions?|bn|mill?iard(?:s|en?|o|i)?|bilh(?:ão|ões)|mrd",
    12: "[万萬][亿億]|trillions?|billionen",
}
_LANGUAGES_WITH_POWERS = {"de", "en", "es", "fr", "ja", "ko", "pt", "zh"}
_SCALE = "|".join(f"(?P<e{power}>{words})" for power, words in reversed(_POWERS.items()))
_CURRENCY = r"(?:(?<![A-Z])(?:US|R|HK|NT|A|C))?\$|[€£¥￥₹₩₽]"
# On `re`, and so with a range for Chinese: `regex` knows newer digits than `int` can read.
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
    """A quantity or a time of day in a text, with its sign, currency and scale word."""

    start: int
    end: int
    text: str
    digits: str
    readings: frozenset[Hashable]  # its possible values; two numbers are the same if they share one
    currency: str = ""
    scaled: Decimal | None = None  # the value, where a word such as "million" is part of it
    half_of_day: str = ""  # "a" or "p"

    def written_for(self, source: str, target: str) -> str:
        """Return it as it was, unless a reader of the target language would misread that."""
        if self.scaled is not None:
            mark = _DECIMAL_MARKS.get(base_code(target))
            plain = format(self.scaled.normalize(), ",f" if mark else "f")
            if mark == ",":
                plain = plain.translate(_SWAP_MARKS)
            return self.currency + plain
        if self.misleads(source, target):
            return self.text.translate(_SWAP_MARKS)
        return self.text

    def misleads(self, source: str, target: str) -> bool:
        """Whether its digits, such as 1,299, have another value in the target language."""
        marks = {_DECIMAL_MARKS.get(base_code(source)), _DECIMAL_MARKS.get(base_code(target))}
        return marks == {".", ","} and bool(_AMBIGUOUS.fullmatch(self.digits))


def find_numbers(text: str, language: str) -> list[Number]:
    """Return the numbers that the text writes in digits, in order."""
    numbers = []
    position = 0
    while digit := _DIGIT.search(text, position):
        match = _NUMBER.search(text, max(position, digit.start() - _LONGEST_PREFIX))
        assert match  # any digit is a number
        if match["hour"]:
            numbers.append(_time(match))
        else:
            numbers.append(_quantity(match, _DECIMAL_MARKS.get(base_code(language))))
        position = match.end()
    return numbers


def _time(match: re.Match[str]) -> Number:
    hour = int(match["hour"])
    minute = int(match["minute"] or match["dotted"] or 0)
    half = (match["half"] or "").lower()
    hours = {hour}
    if half:
        hours.add(hour % 12 + (12 if half == "p" else 0))
    readings: set[Hashable] = {(each, minute) if minute else Decimal(each) for each in hours}
    return Number(*match.span(), match[0], match[0], frozenset(readings), half_of_day=half)


def _quantity(match: re.Match[str], decimal_mark: str | None) -> Number:
    digits = match["digits"]
    sign = -1 if match["minus"] or match["owed"] else 1
    tenths = Decimal(match["tenths"] or 0) / 10
    values = {sign * (value + tenths) for value in _values(digits, decimal_mark)}
    power = next((power for power in _POWERS if match[f"e{power}"]), 0)
    readings: set[Hashable] = set(values) or {digits}
    scaled = None
    if values and power:
        scaled = max(values).scaleb(power)
        readings = {scaled}
        if not CJK_CHARACTER.match(match[f"e{power}"]):
            # The bare figure stays a reading for the languages whose scale words are not listed.
            readings.update(values)
    elif clock := re.fullmatch(r"(\d\d?)\.(\d\d)", digits):
        readings.add((int(clock[1]), int(clock[2])))
    elif match.string.startswith("折", match.end()):
        readings = {_percent_off(value) for value in values}
    elif values and match["yuan"]:
        scaled = max(values)
    currency = match["before"] or match["after"] or ("¥" if match["yuan"] else "")
    currency = currency.upper().replace("￥", "¥")
    return Number(*match.span(), match[0], digits, frozenset(readings), currency, scaled)


def _percent_off(share_paid: Decimal | int) -> Decimal | int:
    """Read a Chinese discount: 8折 is 20% off, and so is 80折."""
    return 100 - (share_paid * 10 if share_paid < 10 else share_paid)


def _values(digits: str, decimal_mark: str | None) -> list[Decimal]:
    """Return the value: two where the language does not settle it, and none for a list (1,2,3)."""
    if digits.startswith("."):
        digits = "0" + digits
    values = []
    ambiguous = _AMBIGUOUS.fullmatch(digits)
    if _is_whole(digits) and not (ambiguous and ambiguous[1] == decimal_mark):
        values.append(Decimal(re.sub(r"\D", "", digits)))
    fraction = _DECIMAL.fullmatch(digits)
    may_be_fraction = not values or (ambiguous and not decimal_mark)
    if may_be_fraction and fraction and _is_whole(fraction[1]):
        values.append(Decimal(re.sub(r"\D", "", fraction[1]) + "." + fraction[2]))
    return values


def _is_whole(digits: str) -> bool:
    return digits.isdecimal() or (digits[0] != "0" and bool(_GROUPED.fullmatch(digits)))


# Comparing a translation's numbers with those of its source.


def number_edits(source: str, output: str, pair: tuple[str, str]) -> list[Edit] | None:
    """Return None if a number was lost, changed or added, and otherwise the edits that it needs.

    They swap the separators of a number that the model copied and the reader would misread.
    """
    unmatched = find_numbers(output, pair[1])
    lost = []
    edits = []
    # A number with few readings chooses first, so that "7 pm" does not take the match of a "7".
    for number in sorted(find_numbers(source, pair[0]), key=lambda number: len(number.readings)):
        candidates = [other for other in unmatched if number.readings & other.readings]
        if not candidates and number.misleads(*pair):
            copied = next((other for other in unmatched if other.digits == number.digits), None)
            if copied:
                candidates = [copied]
                start = output.index(copied.digits, copied.start)
                digits = find_numbers(number.digits, pair[0])[0].written_for(*pair)
                edits.append(Edit(start, start + len(digits), digits))
        for other in candidates:
            if _same_value(number, other, pair) and _same_currency(number, source, other, output):
                unmatched.remove(other)
                break
        else:
            lost.append(number)
    if lost and not _are_spelled(lost, source, output, pair[1], strict=True):
        return None
    if unmatched and not _are_spelled(unmatched, output, source, pair[0], strict=False):
        return None
    return edits


def _same_value(number: Number, other: Number, pair: tuple[str, str]) -> bool:
    """Whether two numbers that share a reading also agree on am or pm, and on a scale word."""
    if {number.half_of_day, other.half_of_day} == {"a", "p"}:
        return False
    scaled = {each.scaled for each in (number, other) if each.scaled is not None}
    if len(scaled) == 2:
        return False
    if _LANGUAGES_WITH_POWERS.issuperset(map(base_code, pair)):
        return scaled <= number.readings & other.readings
    return True


def _same_currency(number: Number, source: str, other: Number, output: str) -> bool:
    """Whether both have one currency. One side may name it in words, anywhere in its text."""
    named = {_named_currency(number, source), _named_currency(other, output)} - {""}
    if len(named) == 2:
        return False
    source_sign = number.currency.removeprefix("US")
    output_sign = other.currency.removeprefix("US")
    if source_sign == output_sign:
        return True
    if source_sign and output_sign:
        return False
    sign = source_sign or output_sign
    unsigned_text = output if source_sign else source
    if sign in unsigned_text:
        return True
    return sign in _CURRENCY_IN_WORDS and bool(_CURRENCY_IN_WORDS[sign].search(unsigned_text))


def _named_currency(number: Number, text: str) -> str:
    """Return the sign of the currency whose name or code follows the number, if any."""
    following = text[number.end : number.end + 12].lstrip()
    return next((sign for sign, name in _CURRENCY_IN_WORDS.items() if name.match(following)), "")


def _are_spelled(
    numbers: list[Number], own_text: str, text: str, language: str, *, strict: bool
) -> bool:
    """Whether `text` has these numbers of `own_text` as words.

    Where the language's number words are not known, `strict` decides. A lost number is a fault,
    as a mask can put it back. An added round number passes, as it most likely was a word and
    nothing could take it out.
    """
    spelled = _spelled_readings(text, language)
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


# Numbers that are written as words, which a translation may rightly turn into digits or back.

_TEXT2NUM_LANGUAGES = ("de", "en", "es", "fr", "it", "nl", "pt")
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
    "零": 0, "〇": 0, "一": 1, "二": 2, "两": 2, "兩": 2, "三": 3,
    "四": 4, "五": 5, "六": 6, "七": 7, "八": 8, "九": 9,
}  # fmt: skip
_HAN_UNITS = {"十": 10, "百": 100, "千": 1000}
_HAN_MYRIADS = {"万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_HAN_NUMBER = re.compile(f"[{''.join(_HAN_DIGITS | _HAN_UNITS | _HAN_MYRIADS)}]{{1,20}}")


def _spelled_readings(text: str, language: str) -> set[Hashable] | None:
    """Return the values that the text spells out, or None if its number words are not known."""
    language = base_code(language)
    text = re.sub(r"\d", "#", text.lower())
    readings: set[Hashable] = set()
    if language in _HAN_LANGUAGES:
        for run in _HAN_NUMBER.finditer(text):
            values = _han_values(run[0])
            readings.update(values)
            if text.startswith("折", run.end()):
                readings.add(_percent_off(values[0]))
    elif language in _TEXT2NUM_LANGUAGES:
        for number in find_numbers(alpha2digit(text, language, 0), language):
            readings |= number.readings
        readings |= {_MONTHS.index(month[:3]) + 1 for month in _MONTH.findall(text)}
    else:
        return None
    readings |= {value for words, value in _OTHER_WORDS.items() if re.search(words, text)}
    small = [int(each) for each in readings if isinstance(each, int | Decimal) and 0 < each < 60]
    return readings | {(hour, minute) for hour in small for minute in small}  # "seven thirty"


def _han_values(numerals: str) -> list[int]:
    """Return the value of a run of Chinese numerals, and then any others that it may mean."""
    if all(numeral in _HAN_DIGITS for numeral in numerals):  # 二〇二四, or 三四 for "three or four"
        digits = [_HAN_DIGITS[numeral] for numeral in numerals]
        return [int("".join(map(str, digits))), *filter(None, digits)]
    total = 0
    group = 0  # the part below ten thousand
    digit = 0
    for numeral in numerals:
        if numeral in _HAN_UNITS:
            group += (digit or 1) * _HAN_UNITS[numeral]
            digit = 0
        elif numeral in _HAN_MYRIADS:
            total += (group + digit or 1) * _HAN_MYRIADS[numeral]
            group = 0
            digit = 0
        else:
            digit = _HAN_DIGITS[numeral]
    return [total + group + digit]
