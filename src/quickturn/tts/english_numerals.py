"""English dates, times, money, measures and codes, rewritten so that espeak reads them right.

espeak reads plain cardinals, ordinals, decimals and percentages well, so those stay as digits:
"$49.95" becomes "49 dollars and 95 cents". Rules run in order, most specific first.
"""

import re
import unicodedata

from quickturn.text.sentences import MONTHS
from quickturn.tts.rules import Match, RewriteRules, any_of


def _regular(name: str) -> tuple[str, str]:
    """Return a name's singular and its regular plural."""
    head, per, rest = name.partition(" per ")
    return name, f"{head}s{per}{rest}"


def _dollars(country: str) -> tuple[str, ...]:
    return *_regular(f"{country} dollar"), *_CENTS


_CENTS = _regular("cent")
_DOLLARS = (*_regular("dollar"), *_CENTS)
_EUROS = (*_regular("euro"), *_CENTS)
_POUNDS = (*_regular("pound"), "penny", "pence")

# Each has a singular and a plural, and some have two more names for their hundredth.
CURRENCIES: dict[str, tuple[str, ...]] = {
    "$": _DOLLARS, "USD": _DOLLARS, "€": _EUROS, "EUR": _EUROS, "£": _POUNDS, "GBP": _POUNDS,
    **dict.fromkeys(("¥", "JPY"), ("yen", "yen")),
    **dict.fromkeys(("￥", "CN¥", "CNY", "RMB"), ("yuan", "yuan")),
    **dict.fromkeys(("₹", "INR"), _regular("rupee")),
    "₩": ("won", "won"), "₽": _regular("ruble"), "R$": ("real", "reais"), "¢": _CENTS,
    "US$": _dollars("U-S"), "HK$": _dollars("Hong Kong"),
    **dict.fromkeys(("C$", "CAD"), _dollars("Canadian")),
    **dict.fromkeys(("A$", "AUD"), _dollars("Australian")),
}  # fmt: skip

MAGNITUDES = {
    "k": "thousand", "K": "thousand", "m": "million", "M": "million",
    "B": "billion", "bn": "billion", "T": "trillion",
}  # fmt: skip

# What a price or rate can be "per", besides a unit.
PERIODS = {
    "s": "second", "mo": "month", "yr": "year", "wk": "week",
    **{name: name for name in ("hour", "day", "night", "week", "month", "year", "person", "user")},
}  # fmt: skip

_REGULAR_UNITS = {
    "mm": "millimeter", "cm": "centimeter", "m": "meter", "km": "kilometer", "mi": "mile",
    "yd": "yard", "nm": "nanometer", "m²": "square meter", "km²": "square kilometer",
    "mg": "milligram", "g": "gram", "kg": "kilogram", "lb": "pound", "lbs": "pound",
    "oz": "ounce", "fl oz": "fluid ounce", "ml": "milliliter", "mL": "milliliter", "L": "liter",
    "gal": "gallon", "tsp": "teaspoon", "tbsp": "tablespoon", "m³": "cubic meter",
    "ms": "millisecond", "sec": "second", "secs": "second", "min": "minute", "mins": "minute",
    "h": "hour", "hr": "hour", "hrs": "hour", "mph": "mile per hour",
    "kph": "kilometer per hour", "fps": "frame per second", "kcal": "kilocalorie",
    "KB": "kilobyte", "kB": "kilobyte", "MB": "megabyte", "GB": "gigabyte", "TB": "terabyte",
    "kbps": "kilobit per second", "Mbps": "megabit per second", "Gbps": "gigabit per second",
    "W": "watt", "kW": "kilowatt", "kWh": "kilowatt hour", "V": "volt", "dB": "decibel",
    "mAh": "milliamp hour", "px": "pixel", "°": "degree",
}  # fmt: skip
UNITS: dict[str, tuple[str, ...]] = {
    **{symbol: _regular(name) for symbol, name in _REGULAR_UNITS.items()},
    "ft": ("foot", "feet"), "sq ft": ("square foot", "square feet"),
    **dict.fromkeys(("°C", "℃"), ("degree Celsius", "degrees Celsius")),
    **dict.fromkeys(("°F", "℉"), ("degree Fahrenheit", "degrees Fahrenheit")),
    "Hz": ("hertz",) * 2, "kHz": ("kilohertz",) * 2,
    "MHz": ("megahertz",) * 2, "GHz": ("gigahertz",) * 2,
}  # fmt: skip


_START = r"(?<![\w.])(?<!\d[,:/])"  # not inside a word or a longer number
_END = r"(?!\w|[.,:/]\d)"
_NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,5}|\d{1,15})(?:\.\d{1,15})?"
_MONTH = "|".join(MONTHS)
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_PARTS = {2: "half", 3: "third", 4: "quarter", 5: "fifth", 6: "sixth", 7: "seventh", 8: "eighth"}
_PARTS |= {9: "ninth", 10: "tenth", 16: "sixteenth", 100: "hundredth"}
_DECADES = (
    "hundreds", "tens", "twenties", "thirties", "forties",
    "fifties", "sixties", "seventies", "eighties", "nineties",
)  # fmt: skip
_MEASURES = {"cup", "inch", *(names[0] for names in UNITS.values())}

_SLASHED_DATE = re.compile(rf"{_START}({_DAY})([/.-])({_DAY})\2([12]\d{{3}}|(?<=/)\d\d){_END}")

_rules = RewriteRules()
_rule = _rules.rule
_rewrite = _rules.rewrite


def read(text: str, *, day_first: bool) -> str:
    """Return the text with its numbers rewritten. `day_first` settles dates such as 3/4/2025."""
    text = _SLASHED_DATE.sub(lambda date: _slashed_date(date, day_first), text)
    return _rules.apply(text)


def _digit_by_digit(code: str) -> str:
    return ", ".join(" ".join(group) for group in re.findall(r"\d+", code))


def _second_half(digits: str) -> str:
    """Read the second half of a year or time."""
    if digits == "00":
        return "hundred"
    return f"oh {digits[1]}" if digits[0] == "0" else digits


def _ordinal(number: int) -> str:
    endings = {} if number in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"


def _quantity(number: str) -> str:
    """Add thousands separators, so that later rules do not take an amount for a year or a code."""
    whole, point, decimals = number.replace(",", "").partition(".")
    return f"{int(whole):,}{point}{decimals}"


def _noun(names: tuple[str, ...], amount: str, match: Match) -> str:
    """Choose the singular for one and for an adjective ("a 5 dollar bill"), or else the plural."""
    before = " " + match.string[max(match.start() - 4, 0) : match.start()].lower()
    return names[0] if amount == "1" or before.endswith((" a ", " an ")) else names[1]


def _slashed_date(match: Match, day_first: bool) -> str:
    month = int(match[1])
    day = int(match[3])
    if month > 12 or (day <= 12 and (day_first or match[2] == ".")):
        month, day = day, month
    return f"{MONTHS[month - 1]} {day}, {match[4]}" if month <= 12 else match[0]


@_rule(rf"{_START}([12]\d{{3}})([-/])(0[1-9]|1[0-2])\2({_DAY})(?:(T)(?=\d)|{_END})")
def _iso_date(match: Match) -> str:
    return f"{MONTHS[int(match[3]) - 1]} {match[4]}, {match[1]}{' at ' if match[5] else ''}"


@_rule(rf"\b({_MONTH}) ({_DAY})(?:[-–]({_DAY}))?{_END}")
def _month_and_day(match: Match) -> str:
    return f"{match[1]} " + " to ".join(_ordinal(int(day)) for day in match.groups()[1:] if day)


@_rule(rf"(\b[Tt]he )?{_START}({_DAY})(?:st|nd|rd|th)? ({_MONTH})\b")
def _day_and_month(match: Match) -> str:
    return f"{match[1] or 'the '}{_ordinal(int(match[2]))} of {match[3]}"


@_rule(
    rf"""(?x) {_START} (?:
      \+\d{{1,3}} (?: [ .-]?\(\d{{1,4}}\) | [ .-]\d\d ) (?:[ .-]?\d){{0,14}} | \+\d{{7,15}}
    | (?:1[ .-])? (?: \(\d{{3}}\)[ ]? | \d{{3}}[ .-] ) \d{{3}} [ .-] \d{{4}}
    | \d{{3}} - (?!\d\d00) \d{{4}}  # but 500-1000 is a range
    | \d{{2,6}} (?:-\d{{2,6}}){{2,7}}
    | 0\d{{2,4}} (?:[ ]\d{{3,6}}){{1,3}}
    | \d{{4}} (?:[ ]\d{{4}}){{3}}  # a card
    ) {_END}"""
)
def _grouped_code(match: Match) -> str:
    return ("plus " if match[0].startswith("+") else "") + _digit_by_digit(match[0])


@_rule(
    r"(?i)(\b(?:(?:code|pin|zip|id|extension|call|dial)(?: is|:)? #?(?=\d{3})"
    r"|(?:order|number|account|ticket|reference)(?: is|:)? #?(?=\d{5}))|#(?=\d{4})"
    r"|(?-i:[A-Z])-?(?=\d{5}))(\d++)(?<!000)(?![.,]\d)"
)
def _labelled_code(match: Match) -> str:
    return f"{match[1].replace('#', 'number ').rstrip('-')} {_digit_by_digit(match[2])} "


@_rule(rf"{_START}(v)?(\d{{1,4}}(?:\.\d{{1,4}}){{1,5}})(?!\w|\.\d)")
def _version(match: Match) -> str:
    if not match[1] and match[2].count(".") == 1:
        return match[0]
    return ("version " if match[1] else "") + match[2].replace(".", " point ")


# Signs and arithmetic.
_rewrite(r"(?<!\w)#(?=\d|[A-Z]{1,4}[ -]?\d)", "number ")
_rewrite(r"~ ?(?=[$€£¥]?\d)", "about ")
_rewrite(r"(?<![\w.)])\.(?=\d)", "0.")
_rewrite(r"(?<![^ (=])[-−–](?=[$€£¥]?\d)", "minus ")
_rewrite(r"(?<=\d) [-−] (?=[\d. ]{1,20}=)|(?<=\d)[-−](?=[\d. ]{1,20}=)| − ", " minus ")
_rewrite(r"(?<=\d) ?x ?(?=[1-9])|(?<=\d) x (?=0)", lambda x: " times " if " " in x[0] else " by ")
_rewrite(r"(?<=\d)x\b(?! ?[-+=])", " times")
_rewrite(r"(?<=\w)\^2\b", " squared")
_rewrite(r"(?<=\w)\^(?=-?\d)", " to the power of ")
_rewrite(r"(?<=\d) / (?=\d)", " divided by ")

_SYMBOL = any_of(CURRENCIES)
_MAGNITUDE = rf"(?: ?(?:{any_of(MAGNITUDES.values())})|{any_of(MAGNITUDES)})\b"
_PER = rf"(?:/(?P<per>{any_of([*PERIODS, *UNITS])})\b)?"


def _per(match: Match) -> str:
    name = match["per"]
    return f" per {PERIODS.get(name) or UNITS[name][0]}" if name else ""


@_rule(
    rf"{_START}(?:(?P<low>{_NUMBER})[-–])?(?P<amount>{_NUMBER})(?P<magnitude>{_MAGNITUDE})?"
    rf" ?(?P<symbol>{_SYMBOL})(?!\w| \d){_PER}"
)
@_rule(
    rf"(?<![A-Za-z])(?P<symbol>{_SYMBOL}) ?(?:(?P<low>{_NUMBER})[-–](?:{_SYMBOL})?)?"
    rf"(?P<amount>{_NUMBER})(?!\d)(?P<magnitude>{_MAGNITUDE})?"
    rf"(?: (?:dollars?|USD|EUR|GBP)\b)?{_PER}"
)
def _money(match: Match) -> str:
    names = CURRENCIES[match["symbol"]]
    amount = _quantity(match["amount"])
    whole, _, cents = amount.partition(".")
    if magnitude := match["magnitude"]:
        amount += " " + MAGNITUDES.get(magnitude, magnitude.strip())
    if magnitude or match["low"] or len(cents) != 2 or len(names) == 2:
        low = f"{_quantity(match['low'])} to " if match["low"] else ""
        return f"{low}{amount} {_noun(names, amount, match)}{_per(match)} "
    parts = [f"{whole} {_noun(names, whole, match)}"] if whole != "0" or cents == "00" else []
    if cents != "00":
        parts.append(f"{int(cents)} {_noun(names[2:], cents.lstrip('0'), match)}")
    return f"{' and '.join(parts)}{_per(match)} "


@_rule(r"(?:\b(?<![\d.,])(\d{1,3}) ?)?([¼-¾⅐-⅞])")
def _fraction_sign(match: Match) -> str:
    return f"{match[1] or ''} {unicodedata.normalize('NFKC', match[2]).replace('⁄', '/')}".lstrip()


@_rule(
    rf"{_START}(?:(?P<low>{_NUMBER}) ?[-–] ?)?"
    rf"(?P<amount>(?:\d{{1,3}} )?\d/\d{{1,2}}|{_NUMBER})[ -]?"
    rf"(?P<unit>{any_of(UNITS)}|(?<= )s){_PER}(?![\w'’-])"
)
def _measure(match: Match) -> str:
    amount = match["amount"]
    names = UNITS.get(match["unit"], UNITS["sec"])
    if "/" in amount:
        noun = names[1] if " " in amount else names[0]
        return f"{match.string[match.start() : match.end('amount')]} {noun}{_per(match)}"
    low = f"{_quantity(match['low'])} to " if match["low"] else ""
    return f"{low}{_quantity(amount)} {_noun(names, amount, match)}{_per(match)}"


@_rule(rf"{_START}({_NUMBER})([kKMB])\b(?<![48]K)")
def _round_number(match: Match) -> str:
    # "Seat 12B" and "3M" are names more often than amounts.
    return f"{match[1]} {MAGNITUDES[match[2]]}" if match[2] in "kK" or "." in match[1] else match[0]


@_rule(
    rf"{_START}(\d[\d,.:/]{{0,20}}+(?:%|st|nd|rd|th|s| ?[AaPp][Mm])?)"
    rf"( ?)[-–]\2(?=(\d{{1,9}}\b(?![,:]\d))|\d)"
)
def _range(match: Match) -> str:
    subtracts = match[2] and match[1].isdigit() and match[3] and int(match[1]) > int(match[3])
    return f"{match[1]} {'minus' if subtracts else 'to'} "


@_rule(
    rf"{_START}([01]?\d|2[0-4])(?::([0-5]\d)(?::([0-5]\d))?)?(?: ?([AaPp])[Mm])?(?<=[\dMm]){_END}"
)
def _time(match: Match) -> str:
    hour, minutes, seconds, half = match.groups()
    if not minutes and not half:
        return match[0]
    words = [str(int(hour))]
    if minutes and minutes != "00":
        words.append(_second_half(minutes))
    elif not half and int(hour) % 24 == 0:
        words = ["midnight"]
    elif not half:
        words.append("o'clock" if int(hour) <= 12 else "hundred")
    if seconds and int(seconds):
        words.append("and 1 second" if seconds == "01" else f"and {int(seconds)} seconds")
    if half:
        words.append(f"{half.upper()}-M")  # espeak reads "AM" as "am" at the end of a sentence
    return " ".join(words)


_rewrite(r"(?<=\d):(?=\d)", " to ")


@_rule(rf"{_START}(?:(\d{{1,3}}) )?(\d{{1,4}})/(\d{{1,4}}){_END}(?=(?: ([a-z]+))?)")
def _fraction(match: Match) -> str:
    whole = f"{match[1]} " if match[1] else ""
    top = int(match[2])
    bottom = int(match[3])
    next_word = match[4]
    if (top, bottom) in ((24, 7), (9, 11), (50, 50), (20, 20)):
        return f"{whole}{top} {bottom}"
    is_rating = next_word == "stars" or (bottom in (10, 100) and top > 1) or top == bottom
    if top <= bottom and is_rating:
        return f"{whole}{top} out of {bottom}"
    if top > bottom or bottom not in _PARTS:
        return f"{whole}{top} over {bottom}"
    part = _PARTS[bottom] if top == 1 else f"{_PARTS[bottom]}s"
    if whole and top == 1:
        return f"{whole}and an {part}" if part == "eighth" else f"{whole}and a {part}"
    if whole:
        return f"{whole}and {top} {part}"
    if next_word in _MEASURES:
        article = "an" if next_word in ("hour", "inch", "ounce") else "a"
        return f"half {article}" if part == "half" else f"{top} {part} of {article}"
    return f"{top} {part}"


@_rule(rf"['’]?{_START}(1\d|20)?(\d)0['’]?s\b")
def _decade(match: Match) -> str:
    century = match[1] or ""
    decade = match[2]
    if century + decade == "200":
        return "2 thousands"
    return f"{century} {_DECADES[int(decade)]}".lstrip()


@_rule(rf"(\b(?:[Ii]n|[Ss]ince|year|AD) )?{_START}(1\d|20)(\d\d){_END}(?! ?[%+×=])")
def _year(match: Match) -> str:
    cue, century, rest = match.groups("")
    if (int(century) < 15 and not cue) or (century in ("10", "20") and rest[0] == "0"):
        return match[0]
    return f"{cue}{century} {_second_half(rest)}"


@_rule(r"(?<![\d.])(?<!\d,)(?:0\d++|\d{7,}+(?<!000)|\d{16,}+)(?!\.\d)")
def _long_code(match: Match) -> str:
    return f" {_digit_by_digit(match[0])} "
