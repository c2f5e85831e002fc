"""English dates: "Mon-Fri", "Jan 5", "2024-03-15", and "3/4" where it is no fraction."""

import re

from quickturn.text.sentences import MONTHS
from quickturn.tts.english_labels import (
    END,
    SCORE_CUE,
    START,
    SUM_CUE,
    are_odds,
    next_content_word,
    ordinal,
    second_half,
)
from quickturn.tts.rules import (
    Match,
    RewriteRules,
    any_of,
    around,
    before,
    followed_by,
    frozen,
    preceded_by,
)
from quickturn.tts.units import is_unit

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SHORT_NAMES = {
    **{name[:3]: name for name in (*WEEKDAYS, *MONTHS)},
    "Tues": "Tuesday", "Thur": "Thursday", "Thurs": "Thursday", "Sept": "September",
}  # fmt: skip
_NAME = any_of({*_SHORT_NAMES, *WEEKDAYS, *MONTHS})
_MONTH = "|".join(MONTHS)
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_EVERYDAY_DENOMINATORS = (2, 3, 4, 5, 8, 10, 16)

_FULL_DATE = re.compile(rf"{START}({_DAY})([/.-])({_DAY})\2([12]\d{{3}}|(?<=/)\d\d){END}")
_DASH_BETWEEN_DATES = re.compile(r"(?:(?<=\d/\d\d)|(?<=/\d{4})) ?[-–] ?(?=\d\d?/\d\d?/\d\d)")
_SHORT_DATES = re.compile(
    rf"{START}(\d\d?)/(\d\d?|20\d\d)(?:(?: ?[-–] ?| (to|and|or|through) )(\d\d?)/(\d\d?))?{END}"
)
# A date follows the `sure` words. It follows the others unless it is an everyday fraction.
_DATE_CUE = rf"""(?ix) \b (?:
    (?P<sure> on | due(?:[ ]by)? | until | till | since | dated? | deadline | birthday | born | dob
      | (?P<expiry> exp(?:ir\w+)?\.? (?:[ ](?:date|on|in))? | valid[ ]thr(?:u|ough) )
      | effective | as[ ]of | today | tomorrow | appointment | {"|".join(WEEKDAYS)}
      | (?:schedul|book|plann|set)\w*[ ](?:for|to) | (?:start|end|begin|arrive|ship|open|close)s )
    | by | for | from | to | before | after | between | through | starting | ending | is )
    (?:[ ]is|[ ]was)? [,:]? [ ] \(? """

_FRACTION_CUE = re.compile(r"(?i)fraction|probabilit|\bchance|\bratio\b|simplif|divide|multipl[yi]")
# On a card, 12/28 is a month and a year.
_CARD = re.compile(r"(?i)\b(?:card|visa|mastercard|amex|debit|cv[vc]|ending in|valid thru)\b")

# With dashes, these would be a code or a range.
_DASHED_DATE = re.compile(rf"{START}{_DAY}-{_DAY}(?:-\d\d)?{END}(?!-)")

_name_rules = RewriteRules()
_rules = RewriteRules()


def read_names(text: str) -> str:
    """Write out the short names of days and months, and the dashes between them."""
    return _name_rules.apply(_DASHED_DATE.sub(_with_slashes, text))


def read(text: str, *, day_first: bool) -> str:
    """Rewrite the dates that have digits. `day_first` settles those such as 3/4/2025."""
    text = _DASH_BETWEEN_DATES.sub(" to ", text)
    text = _FULL_DATE.sub(lambda date: _full_date(date, day_first), text)
    text = _SHORT_DATES.sub(lambda dates: _short_dates(dates, day_first), text)
    return _rules.apply(text)


_name_rules.rewrite(r"\bM[-–]F\b(?=[,:]? (?:from )?\d)", "Monday to Friday")


@_name_rules.rule(rf"{START}({_DAY})-([A-Z][a-zA-Z]{{2}})-((?:19|20)?\d\d){END}")
def _ledger_date(match: Match) -> str:
    """Read 15-Mar-24, as spreadsheets and statements write it."""
    month = _SHORT_NAMES.get(match[2].title())
    return f"{match[1]} {month}, {_year(match[3])}" if month in MONTHS else match[0]


@_name_rules.rule(rf"\b({_NAME})\.?(?: ?[-–—] ?| to |(/)| (through|thru) )({_NAME})\b")
def _span(match: Match) -> str:
    first = _SHORT_NAMES.get(match[1], match[1])
    last = _SHORT_NAMES.get(match[4], match[4])
    if (first in WEEKDAYS) != (last in WEEKDAYS):
        return match[0]
    if match[2]:
        return f"{first} and {last}"
    return f"{first} {'through' if match[3] else 'to'} {last}"


@_name_rules.rule(rf"\b({any_of(_SHORT_NAMES)})\b(?!['’])(?:\.(?=,| \d| (?:{_NAME})\b))?")
def _short_name(match: Match) -> str:
    """Write out "Sat" or "Jan" where its neighbours show that it is no word or person."""
    name = _SHORT_NAMES[match[1]]
    if name in MONTHS:
        leading = r"(?:\d(?:st|nd|rd|th)?(?: of)? |\b(?:in|since|until|early|late) |mid-)"
        following = r" '?\d"
    else:
        word = rf"\b(?:[Oo]n|next|this|every|until|closed|{_NAME})(?:,? (?:and|or|&)|,)?"
        leading = rf"(?:{word}|\d ?[AaPp][Mm]) "
        following = rf"(?:[,:]?| and| or| at) (?:\d|(?:{_NAME})\b)"
    is_no_word = match[1] in ("Tue", "Tues", "Thur", "Thurs", "Fri", "Feb", "Sept")
    is_date = is_no_word or preceded_by(leading, match) or followed_by(following, match)
    return name if is_date else match[0]


def _with_slashes(match: Match) -> str:
    """Write 10-15-23 or 06-07 with slashes, if it is introduced as a date."""
    cue = preceded_by(_DATE_CUE, match)
    looks_like_date = match[0].count("-") == 2 or match[0].startswith("0")
    return match[0].replace("-", "/") if cue and cue["sure"] and looks_like_date else match[0]


def _month_and_day(first: int, second: int, day_first: bool) -> tuple[int, int]:
    return (second, first) if first > 12 or (second <= 12 and day_first) else (first, second)


def _year(digits: str) -> str:
    if len(digits) > 2:
        return digits
    return "2000" if digits == "00" else second_half(digits)


def _full_date(match: Match, day_first: bool) -> str:
    month, day = _month_and_day(int(match[1]), int(match[3]), day_first or match[2] == ".")
    return f"{MONTHS[month - 1]} {day}, {_year(match[4])}" if month <= 12 else match[0]


def _short_dates(match: Match, day_first: bool) -> str:
    """Read 3/4, or two of its kind, as dates. Without a sign of that, leave them as fractions."""
    top = int(match[1])
    bottom = int(match[2])
    cue = preceded_by(_DATE_CUE, match)
    expires = cue and cue["expiry"]
    if 1 <= top <= 12 and not match[4]:
        if bottom > 2000 or (expires and bottom > 19 and _CARD.search(around(match))):
            return f"{MONTHS[top - 1]} {2000 + bottom % 100}"
        if expires and bottom > 24:  # "December 28" will do for a day and for a year
            return f"{MONTHS[top - 1]} {frozen(match[2])}"
    pairs = [(top, bottom)]
    if match[4]:
        pairs.append((int(match[4]), int(match[5])))
    dates = [_month_and_day(*pair, day_first) for pair in pairs]
    are_valid = all(1 <= month <= 12 and 1 <= day <= 31 for month, day in dates)
    is_measure = followed_by(r" (?:of|stars)\b", match) or is_unit(next_content_word(match))
    if not are_valid or is_measure or match[0] in ("24/7", "9/11") or are_odds(match):
        return match[0]
    is_padded = "0" in (match[1][0], match[2][0])
    is_sure = is_padded or (cue and cue["sure"]) or followed_by(r",? (?:at|from) \d", match)
    are_fractions = all(a < b and b in _EVERYDAY_DENOMINATORS for a, b in pairs)
    is_score = top == bottom or (top < bottom and SCORE_CUE.search(before(match)))
    is_sum = SUM_CUE.search(around(match))
    stands_alone = bottom > 12 and not (next_content_word(match) or is_sum)
    is_no_date = are_fractions or is_score or _FRACTION_CUE.search(around(match))
    is_likely = (cue or match[4] or stands_alone) and not is_no_date
    if not is_sure and not is_likely:
        return match[0]
    link = f" {match[3] or 'to'} "
    return link.join(f"{MONTHS[month - 1]} {ordinal(day)}" for month, day in dates)


@_rules.rule(
    rf"{START}([12]\d{{3}})([-/])(0[1-9]|1[0-2])\2({_DAY})(?:[T ](\d\d:[\d:]{{2,5}})(Z)?|{END})"
)
def _iso_date(match: Match) -> str:
    time = f" at {match[5]}" if match[5] else ""
    zone = " UTC" if match[6] else ""
    return f"{MONTHS[int(match[3]) - 1]} {match[4]}, {match[1]}{time}{zone}"


@_rules.rule(rf"\b({_MONTH}) ({_DAY})(?:st|nd|rd|th)?(?: ?[-–] ?({_DAY})(?! ?[AaPp][Mm]))?{END}")
def _month_first(match: Match) -> str:
    return f"{match[1]} " + " to ".join(ordinal(int(day)) for day in match.group(2, 3) if day)


@_rules.rule(
    rf"(\b[Tt]he )?{START}(?:({_DAY})[-–])?({_DAY})(?:st|nd|rd|th)? ({_MONTH})\b(?! \d\d?[a-z])"
)
def _day_first(match: Match) -> str:
    days = " to the ".join(ordinal(int(day)) for day in match.group(2, 3) if day)
    return f"{match[1] or 'the '}{days} of {match[4]}"


# A span of dates, and a season such as 2019/20.
_rules.rewrite(rf"((?:{_MONTH})(?: \d\d?[a-z]{{2}})?) ?[-–] ?(?=(?:{_MONTH}|the) \d)", r"\1 to ")
_rules.rewrite(rf"{START}((?:19|20)\d\d)/(\d\d|20\d\d){END}", r"\1 \2")
