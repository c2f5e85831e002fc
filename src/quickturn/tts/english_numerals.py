"""English times, money, measures and codes, rewritten so that espeak reads them right.

espeak reads plain cardinals, ordinals, decimals and percentages well, so those stay as digits:
"$49.95" becomes "49 dollars and 95 cents". Rules run in order, most specific first.
"""

import re
import unicodedata

from quickturn.text.sentences import MONTHS
from quickturn.tts import english_dates, english_labels
from quickturn.tts.english_labels import (
    END,
    SCORE_CUE,
    START,
    SUM_CUE,
    are_odds,
    compass,
    counts_something,
    digit_by_digit,
    in_pairs,
    is_wordlike,
    next_content_word,
    second_half,
    spelled,
    spelled_code,
)
from quickturn.tts.rules import (
    Match,
    RewriteRules,
    after,
    any_of,
    around,
    before,
    followed_by,
    frozen,
    preceded_by,
    thawed,
)
from quickturn.tts.units import INCH, UNITS, is_unit, plural


def _regular(name: str) -> tuple[str, str]:
    return name, plural(name)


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
    **dict.fromkeys(("₹", "INR", "Rs"), _regular("rupee")),
    **dict.fromkeys(("₱", "MXN", "MX$"), _regular("peso")),
    "usd": _DOLLARS, "eur": _EUROS, "gbp": _POUNDS, "CHF": _regular("Swiss franc"),
    "₺": ("lira", "lira"), "₪": _regular("shekel"), "₦": ("naira", "naira"), "฿": ("baht", "baht"),
    **dict.fromkeys(("₿", "BTC"), ("bitcoin", "bitcoin")),
    **dict.fromkeys(("NZ$", "NZD"), _dollars("New Zealand")),
    **dict.fromkeys(("S$", "SGD"), _dollars("Singapore")),
    "₩": ("won", "won"), "₽": _regular("ruble"), "R$": ("real", "reais"), "¢": _CENTS,
    "US$": _dollars("U-S"),
    **dict.fromkeys(("HK$", "HKD"), _dollars("Hong Kong")),
    **dict.fromkeys(("C$", "CA$", "CAD"), _dollars("Canadian")),
    **dict.fromkeys(("A$", "AU$", "AUD"), _dollars("Australian")),
}  # fmt: skip

MAGNITUDES = {
    "k": "thousand", "K": "thousand", "m": "million", "M": "million",
    "mn": "million", "MM": "million", "B": "billion", "b": "billion", "bn": "billion",
    "T": "trillion", "tn": "trillion",
}  # fmt: skip

_BARE_UNITS = {
    "s": _regular("second"),
    "l": _regular("liter"),
    "J": _regular("joule"),
    "N": _regular("newton"),
}
_PACKS = ("tablet", "pill", "capsule", "stick", "can", "block", "bottle", "bag", "jar", "pack")
_PORTIONS = (*_PACKS, "onion", "lemon")
# Words that follow an amount without being what it describes.
_AFTER_AMOUNTS = re.compile(
    r"\w+(?:ed|ly|able|ing|wide)|free|max|worth|cash|short|overall|higher|lower|alone|went|came"
    r"|spent|paid|lost|made|one|two|three|four|five|six|ten|several|some"
)
_MAX_QUOTATION = 300
_SWAP_SEPARATORS = str.maketrans(".,", ",.")
# What a price or a rate can be "per", besides a unit or a plain word.
_PERIODS = {"s": "second", "d": "day", "ea": "item", "pp": "person"}
_PERIODS |= dict.fromkeys(("s²", "s2"), "second squared")

_DIGIT = re.compile("[0-9¼-¾⅐-⅞²³]")
_NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,5}|\d{1,15})(?:\.\d{1,15})?"
_PARTS = {2: "half", 3: "third", 4: "quarter", 5: "fifth", 6: "sixth", 7: "seventh", 8: "eighth"}
_PARTS |= {9: "ninth", 10: "tenth", 16: "sixteenth", 100: "hundredth"}
_DECADES = (
    "hundreds", "tens", "twenties", "thirties", "forties",
    "fifties", "sixties", "seventies", "eighties", "nineties",
)  # fmt: skip
# espeak reads ordinals, and short codes whose letters make no syllable: MP3, 5G, H2O.
_READABLE_CODE = re.compile(
    r"(?i:\d+(?:st|nd|rd|th))|(?:[1-9]\d?(?!\d)|(?:[B-DF-HJ-NP-TV-Z]{2}|[B-Za-z])(?![A-Za-z])){2,3}"
)
_DATE_BEFORE_YEAR = rf"\b(?:{any_of(MONTHS)})(?: \d\d?[a-z]{{2}},)? "
_TOTAL = (
    r"(?i)\b(?:population|audience|revenue|sales|profit|budget|worth|total|balance|score)\b\D{0,20}"
)
_DETERMINER = (
    r"(?i)(?:\b(?:an?|the|this|its|his|her|their|your|our|my|each)|\w['’]s) "
    r"(?:(?:new|extra|huge|small|large|flat|\w+(?:al|ly|ed|ive|ous)) )?"
)
_ESTIMATE = r"\b(?:about|over|than|nearly|are|were|has|have|had|least) "
_THERMAL_CUE = re.compile(
    r"(?i)temp|oven|bake|heat|fever|degree|\b(?:high|low|cold|warm|hot)s?\b|°"
    r"|weather|forecast|outside|sunny|cloud|rain|snow|thermo|chill|freez|roast|cook"
)

_rules = RewriteRules()
_rule = _rules.rule
_rewrite = _rules.rewrite


def read(text: str, *, day_first: bool) -> str:
    """Return the text with its numbers rewritten. `day_first` settles dates such as 3/4/2025."""
    text = english_labels.read(english_dates.read_names(text))
    if _DIGIT.search(text):
        text = _rules.apply(english_dates.read(text, day_first=day_first))
    return thawed(text)


def _quantity(number: str) -> str:
    """Add thousands separators, so that later rules do not take an amount for a year or a code."""
    whole, point, decimals = number.replace(",", "").partition(".")
    return f"{int(whole):,}{point}{decimals}"


def _noun(names: tuple[str, ...], amount: str, match: Match) -> str:
    """Choose the singular for one and for an adjective ("a 5 dollar bill"), or else the plural."""
    if amount == "1" or preceded_by(r"(?i)\ban? ", match):
        return names[0]
    return names[0] if _describes_noun(match) and preceded_by(_DETERMINER, match) else names[1]


def _describes_noun(match: Match) -> bool:
    word = next_content_word(match)
    return bool(word) and not _AFTER_AMOUNTS.fullmatch(word)


@_rule(rf"{START}\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?::\d{{2,5}})?(?!\w|\.\d)")
def _network_address(match: Match) -> str:
    address, _, port = match[0].partition(":")
    parts = [digit_by_digit(part) if len(part) > 2 else frozen(part) for part in address.split(".")]
    return " dot ".join(parts) + (f" port {in_pairs(port)}" if port else "")


@_rule(rf"{START}(v)?(\d{{1,4}}(?:\.\d{{1,4}}){{1,5}})(?!\w|\.\d)")
def _version(match: Match) -> str:
    if not match[1] and match[2].count(".") == 1:
        return match[0]
    return ("version " if match[1] else "") + match[2].replace(".", " point ")


# Numerals with a reading of their own.
_rewrite(r"\b(401|403|457)(?:\(([kKb])\)|([kKb])\b)", lambda m: f"{in_pairs(m[1])} {m[2] or m[3]}")
_rewrite(r"\b(480|720|1080|1440|2160)([pi])\b", lambda m: f"{in_pairs(m[1])} {m[2].upper()}")
_rewrite(r"\b24/7/365\b", "24 7, 3 65")
_rewrite(r"\b24[-x]7\b(?! (?:win|victory|lead|loss))", "24 7")
_rewrite(
    r"\b0(\d)([0-5]\d)(?= hours\b)", lambda time: frozen(f"oh {time[1]} {second_half(time[2])}")
)
_rewrite(r"\b(0\d)([0-5]\d)[-–]([01]\d|2[0-4])([0-5][05])\b(?![-:/])", r"\1:\2-\3:\4")
_rewrite(r"\b(1[0-2]|\d)((?::\d\d)?)a ?[-–] ?(1[0-2]|\d)((?::\d\d)?)p\b", r"\1\2am-\3\4pm")
_rewrite(r"(?<=\d) ?y/o\b", " year old")
_rewrite(r"\b007\b(?![-:/]|[.,]\d)", "double oh 7")
_rewrite(r"\b100s(?= of\b)", "hundreds")
_rewrite(r"\b1,?000s(?= of\b)", "thousands")
_rewrite(r"(?<=\d),(?=\d{3}(?:st|nd|rd|th)\b)", "")

# Other countries' separators: 1.299,00 and 5 000.
_rewrite(
    rf"{START}\d{{1,3}}(?:\.\d{{3}}){{1,4}},\d\d{END}", lambda m: m[0].translate(_SWAP_SEPARATORS)
)
_rewrite(rf"{START}[1-9]\d{{0,2}}(?: \d{{3}}){{0,3}} 000{END}", lambda m: m[0].replace(" ", ","))

# Signs and arithmetic.
_rewrite(r"(?<!\w)#(?= ?\d|[A-Z]{1,4}[ -]?\d)", "number ")
_rewrite(r"(?<=\d) ?~ ?(?=\d)", " to ")
_rewrite(r"~ ?(?=[$€£¥]?\d)", "about ")
_rewrite(r"(?<![\w.)])\.(?=\d)", "0.")
_rewrite(r"([$€£¥₹])[-−–](?=\d)", r"-\1")
_rewrite(r"(?<=[\dkKmMB]) [-–] (?=[$€£¥]\d(?![\d,. ]{0,20}=))", "-")
_rewrite(r"(?<=[kKmMBn])[-–](?=[$€£¥]\d)", " to ")
_rewrite(r"(?<=\d) [-–](?=\d{1,9} [A-Za-z])", "-")
_rewrite(r"""(?<![^ (=:"“])[-−–](?=[$€£¥₹]?\d)""", "minus ")
_rewrite(r"\+/?-(?= ?\d)", "± ")
_rewrite(r"(?<=\d) ?‰", " per mille")
_rewrite(r"(?<=\d) [-−] (?=[\d. ]{1,20}=)|(?<=\d)[-−](?=[\d. ]{1,20}=)| − ", " minus ")
_rewrite(r"(?<=[a-z]{3} )x ?(?=\d\d?\b(?! ?[-+=]))", "times ")
_rewrite(r"(?<=\d)x\b(?! ?[-+=\d])", " times")
_rewrite(
    r"(?:(?<=[\d)])|(?<=\b[a-ce-ln-rt-z]))⁻?[⁰¹²³⁴-⁹]+",  # but m² is a unit
    lambda power: "^" + unicodedata.normalize("NFKC", power[0]),
)
_rewrite(r"(?<=[\w)])\^2\b", " squared")
_rewrite(r"(?<=[\w)])\^3\b", " cubed")
_rewrite(r"(?<=[\w)])\^[-−](?=\d)", " to the power of minus ")
_rewrite(r"(?<=[\w)])\^(?=\d)", " to the power of ")
_rewrite(r"(?<=\d) / (?=\d)", " divided by ")


@_rule(r"\b(\d{3,4})[x×](\d{3,4})\b(?! ?=| is)")
def _resolution(match: Match) -> str:
    is_size = is_unit(next_content_word(match)) and not followed_by(" p", match)
    return match[0] if is_size else f"{in_pairs(match[1])} by {in_pairs(match[2])}"


@_rule(r"""(?:(?<=[\d"”'])|(?<=\d[cm]m)|(?<=\d (?:[cm]m|in|ft)))( ?[x×] ?(?=[1-9])| [x×] (?=0))""")
def _times_or_by(match: Match) -> str:
    size = followed_by(r"""[\d.]+(?: ?[x×] ?[\d.]+)? ?(?:(in\b|["”'])|([a-z]+))""", match)
    unit = UNITS.get(size[2]) if size else None
    is_size = size and (size[1] or is_unit(size[2]))
    if unit and unit.singular.endswith(("gram", "liter", "ounce")):  # so many packs
        return " times "
    if is_size or (" " not in match[0] and "=" not in after(match)):
        return " by "
    return match[0] if "×" in match[0] else " times "


_rewrite(r"\b(\d\d?)p\b", lambda m: f"{m[1]} {'penny' if m[1] == '1' else 'pence'}")

_SYMBOL = any_of(CURRENCIES)
_MAGNITUDE = rf"(?: ?(?:{any_of(MAGNITUDES.values())})|{any_of(MAGNITUDES)})\b"
_UNIT = any_of(UNITS)
_PER = (
    rf"(?: ?/ ?(?:(?P<count>\d{{1,4}}) ?(?={_UNIT}))?"
    rf"(?P<per>{_UNIT}|s[²2]|[a-z]{{1,12}})(?![\w²]))?"
)


def _per(match: Match) -> str:
    symbol = match["per"]
    if not symbol:
        return ""
    unit = UNITS.get(symbol)
    if match["count"]:
        return f" per {match['count']} {unit.plural if unit else symbol}"
    return f" per {unit.singular if unit else _PERIODS.get(symbol, symbol)}"


@_rule(
    rf"{START}(?:(?P<low>{_NUMBER})[-–])?(?P<amount>{_NUMBER})(?P<magnitude>{_MAGNITUDE})?"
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
    cents += "0" * (len(cents) == 1)
    if magnitude := match["magnitude"]:
        amount += " " + MAGNITUDES.get(magnitude, magnitude.strip())
    if magnitude or match["low"] or len(cents) != 2 or len(names) == 2:
        low = f"{_quantity(match['low'])} to " if match["low"] else ""
        # A large sum describes a singular noun even in a headline: "wins £11m deal".
        is_adjective = magnitude and _describes_noun(match) and not followed_by(r" \w+s\b", match)
        noun = names[0] if is_adjective else _noun(names, amount, match)
        return f"{low}{amount} {noun}{_per(match)} "
    parts = [f"{whole} {_noun(names, whole, match)}"] if whole != "0" or cents == "00" else []
    if cents != "00":
        parts.append(f"{int(cents)} {_noun(names[2:], cents.lstrip('0'), match)}")
    return f"{' and '.join(parts)}{_per(match)} "


@_rule(r"(?:\b(?<![\d.,])(\d{1,3}) ?)?([¼-¾⅐-⅞])")
def _fraction_sign(match: Match) -> str:
    return f"{match[1] or ''} {unicodedata.normalize('NFKC', match[2]).replace('⁄', '/')}".lstrip()


# Measures. These symbols are units only in the right company.

# Before a small letter, a symbol's full stop ends no sentence.
_rewrite(r"(?<=\d) in\.(?= [a-z])", "in")
_rewrite(rf"(\d ?(?:{_UNIT}|in))\.(?= [a-z])", r"\1")
_rewrite(r"(?<=\d)m(?= ago\b)", " min")
_rewrite(
    r"\b(in|for|after|every|wait|under|within|takes?|took) (\d{1,3})s\b(?<!in \d0s)", r"\1 \2 sec"
)
_rewrite(r"(?<=\d degrees )[CF]\b", lambda m: "Celsius" if m[0] == "C" else "Fahrenheit")
_rewrite(rf"{START}(\d{{2,3}})/(?=\d{{2,3}} ?mmHg)", r"\1 over ")


@_rule(rf"""{START}(\d)(?:['’′] ?| ?ft ?)(1[01]|\d)(?:["”″]|''| ?in\b|(?![\w.]| inch))""")
def _height(match: Match) -> str:
    return frozen(f"{match[1]} foot {match[2]}")


@_rule(r"(?<=\d)(?:hr? ?(\d\d?) ?m(?:in)?(?: ?(\d\d?)s)?|m(?:in)? ?(\d\d?)s)\b")
def _duration(match: Match) -> str:
    minutes = f" h {match[1]} min" if match[1] else " min"
    seconds = match[2] or match[3]
    return f"{minutes} {seconds} sec" if seconds else minutes


@_rule(r"""(?<=\d)°(?: ?(\d\d?)['′](?: ?([\d.]{1,5})["″])?)? ?([NSEW])\b""")
def _bearing(match: Match) -> str:
    minutes, seconds, side = match.groups()
    parts = ["°", minutes and f"{minutes} min", seconds and f"{seconds} sec", compass(side)]
    return " ".join(part for part in parts if part)


@_rule(rf"""{START}({_NUMBER}|\d/\d\d?)( ?in\b|-in\b(?!-)|["”″]|['′](?!\w))""")
def _inches_or_feet(match: Match) -> str:
    amount, mark = match.groups()
    if mark == " in":
        if not followed_by(r"[.,)]|\Z| (?:by|long|wide|tall|high|deep|thick|of)\b", match):
            return match[0]
    elif mark in "\"”'" and _closes_quotation(match.string, match.end() - 1):
        return match[0]
    unit = UNITS["ft"] if mark in "'′" else INCH
    return f"{amount} {_noun(unit[:2], '1' if '/' in amount else amount, match)}"


def _closes_quotation(text: str, index: int) -> bool:
    """Whether the mark at an index closes a quotation, and so is no sign for inches or feet."""
    opening = "'" if text[index] == "'" else '"“'
    lead = text[max(index - _MAX_QUOTATION, 0) : index]
    return bool(re.search(rf"""(?<![\w.,!?])[{opening}]\w[^"”]*\Z""", lead))


@_rule(rf"{START}({_NUMBER}) ?([CFA])(?![\w'’-])")
def _degrees_or_amps(match: Match) -> str:
    amount, letter = match.groups()
    context = around(match)
    if letter == "A":
        is_current = re.search(r"\d ?[VW]\b|current|fuse|breaker|charg|circuit|draw", context)
        return f"{amount} {_noun(_regular('amp'), amount, match)}" if is_current else match[0]
    is_heat = _THERMAL_CUE.search(context) or preceded_by("minus ", match) or "." in amount
    return f"{amount}°{letter}" if is_heat else match[0]


@_rule(rf"{START}({_NUMBER})(k|K|m|M|B|bn|mn|tn)\b(?<!\b[48]K)(?![-/²³])")
def _round_number(match: Match) -> str:
    amount, letter = match.groups()
    is_counted = counts_something(match) or bool(preceded_by(_TOTAL, match))
    if letter in "kK":
        # A "5K" is a race, and "2700K" a colour of light.
        is_amount = is_counted or not (len(amount) == 4 or preceded_by(r"\b(?:a|first) ", match))
    elif letter == "m":
        is_amount = is_counted and not followed_by(" (?:wave|cable|wall|interval|sprint)s", match)
    else:
        # "12B" and "3M" are names more often than amounts.
        is_name = "." not in amount and (letter == "B" or match[0] == "3M")
        is_amount = is_counted or not is_name
    return f"{amount} {MAGNITUDES[letter]}" if is_amount else match[0]


@_rule(
    rf"{START}(?:(?P<low>{_NUMBER}) ?[-–] ?)?(?P<amount>(?:\d{{1,3}} )?\d/\d{{1,2}}|{_NUMBER})"
    r"(?P<size> (?:thousand|[mb]illion))?(?P<gap>[ -]?)"
    rf"(?P<unit>{_UNIT}|(?:(?<= )|(?<=\.\d)|(?<=\.\d\d))s|l|(?<= )[JN](?! [A-Z])){_PER}"
    r"(?:(?P<dash>[-–])(?=\d)|(?![\w'’²³]|-(?!long|wide|tall|high|deep|old)))"
)
def _measure(match: Match) -> str:
    amount = match["amount"]
    names = _BARE_UNITS.get(match["unit"]) or UNITS[match["unit"]][:2]
    ending = _per(match) + (" to " if match["dash"] else "")
    if "/" in amount:
        noun = names[1] if " " in amount else names[0]
        return f"{match.string[match.start() : match.end('amount')]} {noun}{ending}"
    amount = _quantity(amount) + (match["size"] or "")
    # These units describe a device more often than they measure a substance: "60 W bulb".
    is_rating = names[0].endswith(("byte", "watt", "volt", "pixel")) and _describes_noun(match)
    is_pack = next_content_word(match).removesuffix("s") in _PACKS
    is_adjective = is_rating or is_pack or match["gap"] == "-" or followed_by("-[a-z]", match)
    noun = names[0] if is_adjective else _noun(names, amount, match)
    low = f"{_quantity(match['low'])} to " if match["low"] else ""
    return f"{low}{amount} {noun}{ending}"


_rewrite(r"((?:\d|\bper) [a-z]{3,12}|%)/(?=[a-z]{3})", r"\1 per ")

# Times, ranges and scores.

_rewrite(rf"{START}(1[0-2]|0?\d)\.([0-5]\d)(?= ?[AaPp][Mm]\b)", r"\1:\2")
_rewrite(r"(?<=[\dMm]) ?[-–] ?(?=noon|midnight)|(?<=noon) ?[-–] ?(?=\d)", " to ")
# espeak would take these for words.
_rewrite(r"\b(?:(?<=[\dM] )(?:AD|ET|CEST|IST|AEST|AEDT|SAST)|AD(?= \d))\b", lambda m: spelled(m[0]))


@_rule(rf"{START}(?<![-–])(\d{{1,3}})[-–](\d{{1,3}})(?:[-–](\d\d?))?{END}(?![-–%])")
def _tally(match: Match) -> str:
    """Read the numbers with dashes that are no range: a team's record, sets of tennis, 4-4-2."""
    *firsts, last = filter(None, match.groups())
    falls = int(match[1]) > int(match[2])
    is_record = (
        preceded_by(r"\brecord (?:of|is|was|to|at) ", match)
        or followed_by(r" (?:record|start)\b", match)
        or (falls and preceded_by(r"\b(?:(?:improve|move|fall|drop)\w* to|are|went|now) ", match))
    )
    if is_record and not (counts_something(match) or are_odds(match) or _is_timetable(match)):
        return frozen(f"{', '.join(firsts)} and {last}".replace(" and 0", " and oh"))
    sets = r"[0-7][-–][0-7]"
    is_tennis = preceded_by(f"{sets}, ", match) or followed_by(rf", {sets}\b", match)
    if match[3] or match[1] == match[2] == "50" or (is_tennis and {*match.groups()} & {"6", "7"}):
        return frozen(" ".join([*firsts, last]))
    return match[0]


def _is_timetable(match: Match) -> bool:
    """Whether a pair such as 9-5 is the hours of a day."""
    return bool(re.search(r"(?i)\bhours|\bopen|day\b|\b[ap]m\b", around(match)))


@_rule(rf"{START}(\d\d?)[-–](\d){END}(?![-–%])")
def _score(match: Match) -> str:
    if match[2] == "0":
        return f"{match[1]} nil"
    is_result = followed_by(r" (?:win|victory|draw|tie|lead|defeat|loss)\b", match)
    return f"{match[1]} {match[2]}" if is_result else match[0]


@_rule(
    rf"{START}(\d[\d,.:/]{{0,20}}+(?:%|st|nd|rd|th|s| ?[AaPp][Mm])?)"
    rf"( ?)[-–]\2(?=(\d{{1,9}}\b(?![,:]\d))|\d)"
)
def _range(match: Match) -> str:
    descends = match[2] and match[1].isdigit() and match[3] and int(match[1]) > int(match[3])
    subtracts = descends and SUM_CUE.search(around(match))
    if preceded_by(r"\b[Bb]etween ", match) and not followed_by(
        r"\S+(?: [AaPp][Mm])? and \d", match
    ):
        return f"{match[1]} and "
    return f"{match[1]} {'minus' if subtracts else 'to'} "


@_rule(rf"\b(in|lasted|took|time of) (\d\d?):([0-5]\d):([0-5]\d){END}")
def _time_taken(match: Match) -> str:
    amounts = zip(map(int, match.group(2, 3, 4)), ("hour", "minute", "second"), strict=True)
    parts = [f"{n} {unit if n == 1 else plural(unit)}" for n, unit in amounts if n]
    return f"{match[1]} {' '.join(parts)}" if parts else match[0]


@_rule(rf"{START}([01]?\d|2[0-4])(?::([0-5]\d)(?::([0-5]\d))?)?(?: ?([AaPp])[Mm])?(?<=[\dMm]){END}")
def _time(match: Match) -> str:
    hour, minutes, seconds, half = match.groups()
    if not minutes and not half:
        return match[0]
    if hour == "00" and minutes != "00" and not seconds:
        hour = "12"
        half = "A"
    words = [str(int(hour))]
    if minutes and minutes != "00":
        words.append(second_half(minutes))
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


_rewrite(rf"{START}(\d\d?\.\d\d?)/(?=(?:[45]|10|100)(?:\.0)?{END})", r"\1 out of ")


@_rule(rf"{START}(?:(\d{{1,3}}) )?(\d{{1,4}})/(\d{{1,4}}){END}(?=(?: ([a-z]+))?)")
def _fraction(match: Match) -> str:
    whole = f"{match[1]} " if match[1] else ""
    top = int(match[2])
    bottom = int(match[3])
    next_word = match[4] or ""
    is_split = top + bottom == 100 and top >= bottom >= 10  # a 70/30 blend
    if is_split or (top, bottom) in ((24, 7), (9, 11), (20, 20)):
        return f"{whole}{top} {bottom}"
    if are_odds(match):
        return f"{whole}{top} to {bottom}"
    is_scale = bottom in (10, 100) and top > 1
    is_rating = next_word == "stars" or is_scale or top == bottom or SCORE_CUE.search(before(match))
    if top <= bottom and not is_unit(next_word) and (is_rating or bottom not in _PARTS):
        return f"{whole}{top} out of {bottom}"
    if top > bottom or bottom not in _PARTS:
        return f"{whole}{top} over {bottom}"
    part = _PARTS[bottom] if top == 1 else f"{_PARTS[bottom]}s"
    if whole and top == 1:
        return f"{whole}and an {part}" if part == "eighth" else f"{whole}and a {part}"
    if whole:
        return f"{whole}and {top} {part}"
    if is_unit(next_word) or next_word in _PORTIONS:
        article = "an" if next_word in ("hour", "inch", "ounce", "onion", "acre") else "a"
        return f"half {article}" if part == "half" else f"{top} {part} of {article}"
    return f"{top} {part}"


@_rule(rf"['’]?{START}(1\d|20)?(\d)0['’]?s\b")
def _decade(match: Match) -> str:
    century = match[1] or ""
    decade = match[2]
    if century + decade == "200":
        return "2 thousands"
    return f"{century} {_DECADES[int(decade)]}".lstrip()


@_rule(rf"(\b(?:[Ii]n|[Ss]ince|year|AD) )?{START}(1\d|20)(\d\d){END}(?! ?[%+×=])")
def _year(match: Match) -> str:
    cue, century, rest = match.groups("")
    is_bracketed = preceded_by(r"\((?:\w+ )?(?:1\d{3} to )?", match) and followed_by(
        r"\)| to 1\d{3}\)", match
    )
    is_dated = (
        cue
        or is_bracketed
        or preceded_by(_DATE_BEFORE_YEAR, match)
        or followed_by(" (?:BC|A-D|CE)", match)
    )
    if (int(century) < 15 and not is_dated) or (century in ("10", "20") and rest[0] == "0"):
        return match[0]
    is_estimate = preceded_by(_ESTIMATE, match)
    is_amount = is_estimate or int(century) < 19 or followed_by(" people", match)
    if not cue and rest != "00" and is_amount and counts_something(match):
        return match[0]
    return f"{cue}{century} {second_half(rest)}"


# What is left of words that mix letters and digits: flights, models and references.


@_rule(
    r"(?<![\w'’])(?<!\d\.)(?:[A-Z]{1,4}-(?=\d{3})|(?=[A-Za-z]{1,24}+\d|\d{1,24}+[A-Za-z]))"
    r"[A-Za-z\d]++(?!\.\d)"
)
def _mixed_code(match: Match) -> str:
    code = match[0]
    runs = re.findall(r"\d+|[A-Za-z]+", code)
    if _READABLE_CODE.fullmatch(code):
        return code
    if len(runs) > 2 and len(code) > 4 and (code.isupper() or len(runs) > 3):
        return spelled_code(code)
    words = []
    for run in runs:
        if not run.isdigit():
            is_word = is_wordlike(run) or re.fullmatch("[^AEIOU][AEIOU][^AEIOU]", run)  # WIN10
            words.append(spelled(run) if run.isupper() and not is_word else run)
        elif code.startswith(run) and run[0] != "0" and len(runs[1]) > 1:
            words.append(frozen(run))  # an amount of some unit that we do not know
        elif (
            len(run) == 4
            and runs[0].isalpha()
            and len(runs[0]) > 1
            and not re.match("(?:19|20)", run)
        ):
            words.append(digit_by_digit(run))
        else:
            words.append(in_pairs(run))
    return " ".join(words)


@_rule(rf"{START}[1-9]\d{{4,5}}(?<!00){END}(?!%)")
def _short_code(match: Match) -> str:
    """Read five or six bare digits as a code: an amount has a comma, or something to count."""
    is_sum = SUM_CUE.search(around(match)) or followed_by(r" (?:times|to \d)", match)
    has_cue = preceded_by(rf"(?:{_ESTIMATE}|(?:minus|times|by|\d to) )", match)
    is_amount = next_content_word(match) or is_sum or has_cue or preceded_by(_TOTAL, match)
    return match[0] if is_amount else digit_by_digit(match[0])


@_rule(r"(?<![\d.])(?<!\d,)(?:0\d++|\d{7,}+(?<!000)|\d{16,}+)(?!\.\d)")
def _long_code(match: Match) -> str:
    is_amount = counts_something(match) or preceded_by(_TOTAL, match)
    if is_amount and match[0][0] != "0" and len(match[0]) <= 12:
        return _quantity(match[0])
    return f" {digit_by_digit(match[0])} "
