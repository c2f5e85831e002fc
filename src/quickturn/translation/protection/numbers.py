"""Finds numbers, and checks that a translation has those of its source, no more and no fewer.

They are compared by value: 1,299 is 1.299 in German, 7 pm is 19 Uhr, 3万 is 30,000, and 2 is "two".
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

from text_to_num import alpha2digit

from quickturn.text.han_numerals import HAN_NUMBER, han_values
from quickturn.text.languages import base_code
from quickturn.text.scripts import CJK_CHARACTER
from quickturn.translation.protection import times, units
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
                               | [点點时時] (?P<half_past>半)
                               | (?:\.(?P<dotted>[0-5]\d))? (?=(?:\ d[ae])?\ ?[ap]\.?m(?![a-z])) )
        (?: (?:\ d[ae])?\ ?(?P<half>[ap]) (?:m|\.m\.?) (?![a-z]) )?
    | (?P<minus>(?<![^\s(:=：\u4e00-\u9fff])(?<!\d[\u4e00-\u9fff])[-−])?
      (?: (?P<before>{_CURRENCY}) (?:\ |(?P<owed>[-−]))? )?
      (?P<digits> \d{{1,3}} (?:[\ \u00a0\u202f']\d{{3}})+ (?!\d) (?:[.,]\d+)? | \d+ (?:[.,]\d+)*
                  | (?<![\w.)])\.\d+ )
      (?: \ ?(?:{_SCALE}) (?![a-z克米瓦]) )?
      # 1万5 is 15,000 and 3块5 is 3.50.
      (?: (?:(?<=[千万萬])|(?P<yuan>[块塊])) (?P<tenths>\d) (?![\d.,]\d|\d) [千百毛]? )?
      (?: (?<=(?<![\d.,])[12])米 (?P<centimetres>\d\d?) (?![\d.,]\d|\d) )?  # 1米75
      (?: \s?(?P<after>{_CURRENCY}) (?!\ ?\d) )?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_DIGIT = re.compile(r"\d")
_LONGEST_PREFIX = len("-US$ .")
_GROUPED = re.compile(r"\d{1,3}(?:,\d\d)*(?:([., \u00a0\u202f'])\d{3})(?:\1\d{3})*")
_DECIMAL = re.compile(r"(.*)[.,](\d+)")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_WELL_FORMED = {
    ".": re.compile(r"(?:\d{1,3}(?:(?:,\d\d)*,\d{3})+|[\d \u00a0\u202f']*)(?:\.\d+)?"),
    ",": re.compile(r"(?:\d{1,3}(?:\.\d{3})+|[\d \u00a0\u202f']*)(?:,\d+)?"),
}
_DOTTED_TIME = re.compile(r"(\d\d?)\.(\d\d)")
_RANGE_GAP = re.compile(r"[h点點]? ?(?:(?P<dash>[-–~到至])|to|and|às|[aàey]|et|bis|und) ?")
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
    clock: tuple[int, int] | None = None  # its hour and minute as written, if it may be a time
    value: Decimal | None = None  # where it has only one
    is_measure: bool = False  # and so no version or heading, whose point stays in any language

    def written_for(self, source: str, target: str) -> str:
        """Return it as it was, unless a reader of the target language would misread that."""
        if self.half_of_day and self.clock:
            hour, minute = self.clock
            return times.written_time(times.on_24_hours(hour, self.half_of_day), minute, target)
        if self.scaled is not None:
            return self.currency + written_value(self.scaled, target)
        return self.text.replace(self.digits, self.digits_for(source, target))

    def digits_for(self, source: str, target: str) -> str:
        """Return its digits with the target's separators, if it is a measure and they differ."""
        own = _DECIMAL_MARKS.get(base_code(source))
        theirs = _DECIMAL_MARKS.get(base_code(target))
        if self.is_measure and own and theirs and own != theirs and _is_well_formed(self, source):
            return self.digits.translate(_SWAP_MARKS)
        return self.digits


NumberPair = tuple[Number, Number]  # one of a source, and the same in its translation


def written_value(value: Decimal, language: str) -> str:
    """Write a value in digits, with the language's separators."""
    mark = _DECIMAL_MARKS.get(base_code(language))
    plain = format(value.normalize(), ",f" if mark else "f")
    return plain.translate(_SWAP_MARKS) if mark == "," else plain


def _is_well_formed(number: Number, language: str) -> bool:
    mark = _DECIMAL_MARKS.get(base_code(language))
    return any(_WELL_FORMED[each].fullmatch(number.digits) for each in mark or ".,")


def find_numbers(text: str, language: str) -> list[Number]:
    """Return the numbers that the text writes in digits, in order."""
    numbers: list[Number] = []
    position = 0
    while digit := _DIGIT.search(text, position):
        match = _NUMBER.search(text, max(position, digit.start() - _LONGEST_PREFIX))
        assert match  # any digit is a number
        if match["hour"]:
            number = _time(match, language)
        else:
            number = _quantity(match, _DECIMAL_MARKS.get(base_code(language)))
        if number.clock and not number.half_of_day:
            number = _with_part_of_day(number, text, language, is_time=bool(match["hour"]))
        if number.half_of_day and numbers:
            numbers[-1] = _as_start_of_range(numbers[-1], number, text)
        numbers.append(number)
        position = number.end
    return numbers


def _time(match: re.Match[str], language: str) -> Number:
    minute = 30 if match["half_past"] else int(match["minute"] or match["dotted"] or 0)
    clock = (int(match["hour"]), minute)
    half = (match["half"] or "").lower()
    start, end = match.span()
    if base_code(language) == "de" and match[0].endswith(" am"):  # "um 3 am Montag"
        half = ""
        end -= len(" am")
    text = match.string[start:end]
    return _in_half(Number(start, end, text, text, frozenset(), clock=clock), half)


def _in_half(number: Number, half: str) -> Number:
    """Return a time that is known to be in one half of the day, or with "" in either."""
    assert number.clock
    hour, minute = number.clock
    hours = {hour, times.on_24_hours(hour, half)} if half else {hour}
    readings = frozenset((each, minute) if minute else Decimal(each) for each in hours)
    return replace(number, readings=readings, half_of_day=half, is_measure=False)


def _with_part_of_day(number: Number, text: str, language: str, *, is_time: bool) -> Number:
    """Take in the words beside a time that give its half, as in "4 da tarde" and "下午4点"."""
    assert number.clock
    found = times.find_half(text, range(number.start, number.end), number.clock[0], language)
    if not found or not (is_time or times.reads_as_time(text, number.start, number.end)):
        return number
    half, place = found
    whole = replace(number, start=place.start, end=place.stop, text=text[place.start : place.stop])
    return _in_half(whole, half)


def _as_start_of_range(number: Number, last: Number, text: str) -> Number:
    """Give the 5 of "5-7 pm" the half of the day of the 7."""
    if number.half_of_day or not number.clock or not last.clock:
        return number
    is_earlier = number.clock[0] < last.clock[0] % 12
    gap = _RANGE_GAP.fullmatch(text, number.end, last.start) if is_earlier else None
    # "Mesa para 2 às 7 da noite" is no range.
    if gap and (gap["dash"] or times.reads_as_time(text, number.start, number.end)):
        return _in_half(number, last.half_of_day)
    return number


def _quantity(match: re.Match[str], decimal_mark: str | None) -> Number:
    digits = match["digits"]
    sign = -1 if match["minus"] or match["owed"] else 1
    part = Decimal(f"0.{match['tenths'] or match['centimetres'] or 0}")
    values = {sign * (value + part) for value in _values(digits, decimal_mark)}
    power = next((power for power in _POWERS if match[f"e{power}"]), 0)
    readings: set[Hashable] = set(values) or {digits}
    scaled = None
    clock = None
    if values and power:
        scaled = max(values).scaleb(power)
        readings = {scaled}
        if not CJK_CHARACTER.match(match[f"e{power}"]):
            # The bare figure stays a reading for the languages whose scale words are not listed.
            readings.update(values)
    elif match.string.startswith("斤", match.end()):
        readings |= {value * share for value in values for share in (Decimal("0.5"), 500)}
    elif match["centimetres"]:
        readings |= {value * 100 for value in values}
    elif dotted := _DOTTED_TIME.fullmatch(digits):
        clock = (int(dotted[1]), int(dotted[2]))
        readings.add(clock)
    elif match.string.startswith("折", match.end()):
        readings = {_percent_off(value) for value in values}
    elif values and match["yuan"]:
        scaled = max(values)
    elif digits.isdecimal() and len(digits) <= 2:
        clock = (int(digits), 0)
    currency = match["before"] or match["after"] or ("¥" if match["yuan"] else "")
    currency = currency.upper().replace("￥", "¥")
    if clock and (currency or sign < 0 or clock[0] > 24 or clock[1] > 59):
        clock = None
    return Number(
        *match.span(),
        match[0],
        digits,
        frozenset(readings),
        currency,
        scaled,
        clock=clock,
        value=max(values) if len(values) == 1 and scaled is None else None,
        is_measure=not digits.isdecimal() and bool(currency or power or _is_measure(match)),
    )


def _is_measure(match: re.Match[str]) -> bool:
    """Whether a number with a separator has a unit, or more digits than "3.2" or "3.2.1" have."""
    if match.string.startswith(("%", " %"), match.end()):
        return True
    if _DOTTED_TIME.fullmatch(match["digits"]) and times.reads_as_time(match.string, *match.span()):
        return False
    return match["digits"][-2:].isdecimal() or bool(units.unit_after(match.string, match.end()))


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


class MatchedNumbers(NamedTuple):
    """The numbers that a source and its translation both write in digits."""

    pairs: list[NumberPair]
    edits: list[Edit]  # they give the translation's numbers the separators of its language
    is_garbled: bool  # some number was neither well formed nor a plain copy


def match_numbers(source: str, output: str, pair: tuple[str, str]) -> MatchedNumbers | None:
    """Pair the numbers by value. Returns None if one was lost, changed or added."""
    unmatched = find_numbers(output, pair[1])
    # A number with few readings chooses first, so that "7 pm" does not take the match of a "7".
    lost = sorted(find_numbers(source, pair[0]), key=lambda number: len(number.readings))
    pairs = []
    for is_same in _has_same_value, _has_same_digits:
        for number in list(lost):
            for other in unmatched:
                if is_same(number, other, pair) and _same_currency(number, source, other, output):
                    pairs.append((number, other))
                    lost.remove(number)
                    unmatched.remove(other)
                    break
    if lost and not _are_spelled(lost, source, output, pair[1], strict=True):
        return None
    if unmatched and not _are_spelled(unmatched, output, source, pair[0], strict=False):
        return None

    edits = []
    is_garbled = False
    for number, other in pairs:
        digits = number.digits_for(*pair)
        if other.digits != digits and _needs_rewriting(number, other, pair):
            start = output.index(other.digits, other.start)
            edits.append(Edit(start, start + len(other.digits), digits))
            is_garbled |= other.digits != number.digits
    return MatchedNumbers(pairs, sorted(edits), is_garbled)


def _has_same_digits(number: Number, other: Number, pair: tuple[str, str]) -> bool:
    """Whether only their separators differ, as when 43,456.78 comes out as 43,456,78."""
    if not number.is_measure or number.scaled is not None or other.scaled is not None:
        return False
    has_same_sign = ("-" in number.text) == ("-" in other.text)
    same = re.sub(r"\D", "", number.digits) == re.sub(r"\D", "", other.digits)
    return same and has_same_sign and _is_well_formed(number, pair[0])


def _needs_rewriting(number: Number, other: Number, pair: tuple[str, str]) -> bool:
    """Whether a translation writes a number as its language does not, or with more decimals."""
    if not number.is_measure or other.half_of_day or ":" in other.digits:
        return False
    if not _is_well_formed(number, pair[0]) or number.scaled != other.scaled:
        return False
    if number.scaled is not None:  # 1.5 million is rightly 150万
        return other.digits == number.digits
    if not number.readings & other.readings or not _is_well_formed(other, pair[1]):
        return True
    if number.value is None or other.value is None:
        return False
    return int(other.value.as_tuple().exponent) < int(number.value.as_tuple().exponent)


def _has_same_value(number: Number, other: Number, pair: tuple[str, str]) -> bool:
    """Whether two numbers share a reading, and agree on a scale word."""
    if not number.readings & other.readings:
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
        if own_text.endswith(_BEFORE_WEEKDAY, 0, number.start) and len(number.digits) == 1:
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

_BEFORE_WEEKDAY = ("周", "週", "星期", "礼拜", "禮拜")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_MONTH = re.compile(
    r"\b(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_OTHER_WORDS = {
    r"\b(?:an?|single|once|eine[mnrs]?|einmal|una?|uma?|une)\b": 1,
    r"\b(?:both|twice|double|couple|pair|beiden?|zweit|zweimal|amb[ao]s|dobro)\b": 2,
    r"\b(?:dozen|dúzia|noon|midnight|dutzend|mittag)\b": 12,
    r"\b(?:meio-dia|meia-noite|mediodía|medianoche|midi|minuit)\b": 12,
    r"\b(?:half|halbe?|demie?|meia|media)\b|半": 30,
}


def _spelled_readings(text: str, language: str) -> set[Hashable] | None:
    """Return the values that the text spells out, or None if its number words are not known."""
    language = base_code(language)
    text = re.sub(r"\d", "#", text.lower())
    readings: set[Hashable] = set()
    if language in _HAN_LANGUAGES:
        for run in HAN_NUMBER.finditer(text):
            values = han_values(run[0])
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
