"""Dates in a caller's words, counted from today, since a small model cannot count days.

dateparser knows each language's months, weekdays and relative days. Its own search takes "do" and
"second" for dates and splits "Tuesday next week", so here its vocabulary finds the parts of a date,
it reads each part, and neighbouring parts are put together.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Any, TypeAlias

import regex

from quickturn.text.languages import base_code
from quickturn.text.scripts import HAN_CHARACTER, HAN_KANA
from quickturn.text.sentences import MONTHS

Span: TypeAlias = tuple[int, int]

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MAX_DAYS_TO_AGREE = 62  # how far off "Monday the 18th" is looked for
MIN_NAME_LETTERS = 5  # the shorter names of a month or a weekday are abbreviations: "sat", "do"
MIN_ABBREVIATION_LETTERS = 3

_START = rf"(?V1)(?<![\w--[{HAN_KANA}]])"
_END = rf"(?:(?<=[{HAN_KANA}])|(?![\w--[{HAN_KANA}]]))"
_ORDINAL = r"(?:st|nd|rd|th|er|º|°|[日号號])"
_DAY = r"(?P<day>\d\d?|first)(?![:.]?\d| ?[ap]\.?m\b| o'clock)"
_YEAR = r"(?:,? (?:de )?(?P<year>(?:19|20)\d\d)(?![ -]?\d))?"
_DAYS_AHEAD = {  # what dateparser's lists lack
    "tonight": 0, "this afternoon": 0, "this evening": 0, "esta tarde": 0, "esta noche": 0,
    "ce soir": 0, "今晚": 0, "明早": 1, "明晚": 1, "pasado mañana": 2, "大后天": 3,
}  # fmt: skip
# What may stand between two parts of one date: "Monday, the 18th", "Tuesday of next week".
_JOINT = regex.compile(r"[\s,]*(?:(?!or|no|to|and|bis|ou|o\b)\w{1,3}\b\s*){0,2}", regex.IGNORECASE)
_BARE_DATE = regex.compile(r"\W*(?:\p{L}{1,4} )?(?P<digits>\d{1,4}|\d{6}|\d{8})\W*")
# As the parser of numbers writes a spoken year: "19 80", "20 0 5", "58".
_SPOKEN_YEAR = r"(?P<year>(?:(?:19|20) ?)?\d ?\d)(?![ :.-]?\d|\w| [ap]\.?m\b| o'clock)"
_YEAR_AFTER_DATE = regex.compile(rf"[ ,]+(?:(?:of|in|de) )?'?{_SPOKEN_YEAR}")
_LONE_YEAR = regex.compile(rf"(?<!\d ?)(?=(?:19|20) ?\d){_SPOKEN_YEAR}")
_DIGITS_OF_DATE = regex.compile(
    rf"(?<![\d/.-] ?)(?|(\d\d?)[ /.-](\d\d?)[ /.-]|(\d\d)(\d\d)){_SPOKEN_YEAR}"
)
_ISO_DATE = regex.compile(r"\d{4}-\d\d-\d\d")
_IN_LEAP_YEAR = date(2000, 7, 1)


@dataclass(frozen=True)
class Calendar:
    """What the words for a date are read against."""

    today: date
    language: str | None = None
    looks_ahead: bool = False  # a date without a year is the next such, and not the nearest
    current: date | None = None  # the date that the words may be correcting


def find_dates(text: str, calendar: Calendar) -> Iterator[tuple[date, Span]]:
    """Yield each date in a text whose numbers are in figures, with its span."""
    language = "zh" if not calendar.language and HAN_CHARACTER.search(text) else calendar.language
    vocabulary = vocabulary_of(language)
    for parts, span in _grouped_parts(text, vocabulary.pattern):
        with suppress(ValueError, OverflowError):  # 31 June
            if day := _date_of(parts, vocabulary, calendar):
                yield day, span


def find_birth_dates(text: str, calendar: Calendar) -> Iterator[tuple[date, Span]]:
    """Yield each date that has its year, which is never a coming one. A lone year corrects one."""
    vocabulary = vocabulary_of(calendar.language)
    yearless = Calendar(_IN_LEAP_YEAR, calendar.language)
    found: list[tuple[date | None, str, Span]] = []
    for parts, (start, end) in _grouped_parts(text, vocabulary.pattern):
        following = _YEAR_AFTER_DATE.match(text, end)
        with suppress(ValueError):
            if "year" in parts or _ISO_DATE.fullmatch(parts.get("numeric", "")):
                day = _date_of(parts, vocabulary, yearless)
                found += [(day, str(day.year), (start, end))] if day else []
            elif "month" in parts and following:
                day = _date_of(parts, vocabulary, yearless)
                found.append((day, following["year"], (start, following.end())))
    for digits in [] if found else _DIGITS_OF_DATE.finditer(text):
        day = vocabulary.parse(f"{digits[1]}/{digits[2]}/{_IN_LEAP_YEAR.year}", yearless)
        found.append((day, digits["year"], digits.span()))
    if not found and (lone := _LONE_YEAR.search(text)):
        found.append((calendar.current, lone["year"], lone.span()))
    for day, figures, span in found:
        year = int(figures.replace(" ", ""))
        if year < 100:
            year = calendar.today.year - (calendar.today.year - year) % 100
        with suppress(ValueError):  # 29 February
            if day and day.replace(year=year) <= calendar.today:
                yield day.replace(year=year), span


def bare_date(text: str, calendar: Calendar) -> date | None:
    """Read a whole answer to a question for a date: "Sat", or digits for a day, month and year."""
    word = text.strip(" .").casefold()
    weekdays = [name for name in vocabulary_of(calendar.language).weekdays if name.startswith(word)]
    if len(word) >= MIN_ABBREVIATION_LETTERS and weekdays:
        return next((day for day, _ in find_dates(weekdays[0], calendar)), None)
    found = _BARE_DATE.fullmatch(text)
    if not found:
        return None
    digits = found["digits"]
    with suppress(ValueError):
        if len(digits) < 3:
            return _day_of_month(int(digits), None, calendar)
        digits = digits.zfill(4)
        numeric = "/".join(filter(None, (digits[:2], digits[2:4], digits[4:])))
        return vocabulary_of(calendar.language).parse(numeric, calendar)
    return None


def spoken_date(day: date, today: date, language: str | None) -> str:
    """Write a date as it is read back, with its weekday, so that a wrong one stands out."""
    from babel.dates import format_date, format_skeleton  # few calls need it
    from babel.localedata import exists

    is_far = abs(day - today) > timedelta(180)
    vocabulary = vocabulary_of(language)
    locale = vocabulary.language if exists(vocabulary.language) else "en"
    if is_far:
        return format_date(day, "long", locale)
    weekday = format_date(day, "EEEE", locale)
    month_and_day = format_skeleton("MMMMd", datetime.combine(day, time()), locale=locale)
    return month_and_day + weekday if locale in ("zh", "ja") else f"{weekday}, {month_and_day}"


class Vocabulary:
    """One language's words for dates."""

    def __init__(self, language: str) -> None:
        from dateparser.languages.loader import default_loader  # it takes 250 ms to import

        try:
            info = default_loader.get_locale(language).info
        except ValueError:
            info = default_loader.get_locale("en").info
        self.language = info["name"]
        self.months = _numbered(info, MONTHS, first=1)
        self.weekdays = _numbered(info, WEEKDAYS, first=0)
        month = f"(?P<month>{_any_of(self.months)})"
        parts = [
            r"(?P<numeric>\d{4}-\d\d-\d\d|\d\d?/\d\d?(?:/\d\d(?:\d\d)?)?|\d\d?[.-]\d\d?[.-]\d{4})",
            rf"(?:(?P<year>\d{{4}})年)?{month},? ?(?:the )?{_DAY}{_ORDINAL}?{_YEAR}",
            rf"(?<![:.]){_DAY}(?:{_ORDINAL}|\.)? (?:of |de )?{month}{_YEAR}",
            # Not "the 2nd one", or "the first available".
            rf"(?:(?P<day>\d\d?){_ORDINAL}|(?<=the )(?P<day>first))"
            r"(?! (?:one|time|thing|floor|option|visit|name|appointment|slot|avail\w+)\b)",
            r"(?P<weeks>a|one|\d\d?) weeks? (?:from|on)(?P<now> now)?",
            r"(?:(?P<next_week>下个?)|(?P<last>last |上个?)|(?P<coming>(?:next|this|coming) ))?"
            f"(?P<weekday>{_any_of(self.weekdays)})",
            f"(?P<soon>{_any_of(_DAYS_AHEAD)})",
            # "Por la mañana" is a morning.
            f"(?<!\\b(?:la|esta|guten) )(?P<relative>{_relative(info, 'day')})",
            f"(?P<week>{_relative(info, 'week')})",
            f"(?P<other_month>{_relative(info, 'month')})",
        ]
        self.pattern = regex.compile(f"{_START}(?:{'|'.join(parts)}){_END}", regex.IGNORECASE)
        self.parse("1/2", Calendar(date.today()))  # its first use is slow

    def parse(self, text: str, calendar: Calendar) -> date | None:
        """Have dateparser read words that are a date and nothing else."""
        from dateparser.date import DateDataParser

        settings: Any = {
            "RELATIVE_BASE": datetime.combine(calendar.today, time()),
            "PREFER_DATES_FROM": "future" if calendar.looks_ahead else "current_period",
        }
        found = DateDataParser([self.language], settings=settings).get_date_data(text).date_obj
        return found.date() if found else None


def vocabulary_of(language: str | None) -> Vocabulary:
    """Return a language's vocabulary, or the English one. The first call takes 0.4 s."""
    return _vocabulary(base_code(language or "en"))


_vocabulary = cache(Vocabulary)


def _numbered(info: Mapping[str, Any], names: tuple[str, ...], first: int) -> dict[str, int]:
    """The number of each month or weekday, by its unabbreviated names in the language."""
    numbers = {}
    for number, name in enumerate(names, first):
        spellings = [spelling.casefold() for spelling in info[name.lower()]]
        letters = min(MIN_NAME_LETTERS, max(map(len, spellings)))
        for spelling in spellings:
            if len(spelling) >= letters or HAN_CHARACTER.search(spelling):
                numbers[spelling] = number
    return numbers


def _any_of(names: Mapping[str, int] | list[str]) -> str:
    return "|".join(regex.escape(name) for name in sorted(names, key=len, reverse=True))


def _relative(info: Mapping[str, Any], unit: str) -> str:
    """A pattern for the words that count in a unit from today: "tomorrow", "in 3 days"."""
    fixed: list[str] = []
    for meaning, phrases in info.get("relative-type", {}).items():
        fixed += phrases if unit in meaning else []
    patterns = [_any_of(fixed)] if fixed else []
    for meaning, counted in info.get("relative-type-regex", {}).items():
        patterns += counted if unit in meaning else []
    if info["name"] == "en":  # dateparser reads these too, but by rules and not from its lists
        patterns.insert(0, rf"in (?:a|one) {unit}")
        if unit == "day":
            patterns.insert(0, "day after tomorrow|day before yesterday")
    return "|".join(patterns) or "(?!)"


def _grouped_parts(text: str, pattern: regex.Pattern[str]) -> Iterator[tuple[dict[str, str], Span]]:
    """Yield the parts of each date, by their names in the pattern."""
    parts: dict[str, str] = {}
    start = end = 0
    for found in pattern.finditer(text):
        new = {name: value for name, value in found.groupdict().items() if value}
        goes_on = not new.keys() & parts.keys() and _JOINT.fullmatch(text, end, found.start())
        if parts and not goes_on:
            yield parts, (start, end)
            parts = {}
        if not parts:
            start = found.start()
        parts |= new
        end = found.end()
    if parts:
        yield parts, (start, end)


def _date_of(parts: dict[str, str], vocabulary: Vocabulary, calendar: Calendar) -> date | None:
    """Put the parts of one date together. The most exact one wins."""
    today = calendar.today
    weekday = vocabulary.weekdays.get(parts.get("weekday", "").casefold())
    if "numeric" in parts:
        with suppress(ValueError):
            return date.fromisoformat(parts["numeric"])
        return vocabulary.parse(parts["numeric"], calendar)
    if "day" in parts:
        day = int(parts["day"]) if parts["day"].isdecimal() else 1
        if month := vocabulary.months.get(parts.get("month", "").casefold()):
            year = parts.get("year")
            return date(int(year), month, day) if year else _day_of_year(month, day, calendar)
        if in_month := "other_month" in parts and vocabulary.parse(parts["other_month"], calendar):
            return in_month.replace(day=day)
        return _day_of_month(day, weekday, calendar)

    weeks = parts.get("weeks", "0")
    later = timedelta(weeks=int(weeks) if weeks.isdecimal() else 1)
    in_week = vocabulary.parse(parts["week"], calendar) if "week" in parts else None
    if "next_week" in parts:
        in_week = today + timedelta(weeks=1)
    if "relative" in parts:
        relative = vocabulary.parse(parts["relative"], calendar)
        return relative and relative + later
    if weekday is None and "soon" in parts:
        return today + timedelta(_DAYS_AHEAD.get(parts["soon"].casefold(), 0)) + later
    if weekday is not None and in_week:
        return _in_week_of(in_week, weekday)
    if weekday is not None:
        days_ahead = (weekday - today.weekday()) % 7
        if "last" in parts:
            return today + timedelta(days_ahead - 7)
        corrected = calendar.current and _in_week_of(calendar.current, weekday)
        if corrected and corrected > today and parts.keys() == {"weekday"}:  # "make it Friday"
            return corrected
        return today + timedelta(days_ahead or 7) + later
    if "now" in parts:
        return today + later
    # "In 2 weeks" is a day, but "next week" is not.
    is_counted = regex.search(r"\d|^in ", parts.get("week", ""), regex.IGNORECASE)
    return in_week if is_counted else None


def _in_week_of(day: date, weekday: int) -> date:
    return day + timedelta(weekday - day.weekday())


def _day_of_year(month: int, day: int, calendar: Calendar) -> date | None:
    today = calendar.today
    days = []
    for year in range(today.year - 1, today.year + 2):
        with suppress(ValueError):
            days.append(date(year, month, day))
    if calendar.looks_ahead:
        days = [each for each in days if each >= today]
    return min(days, key=lambda each: abs(each - today), default=None)


def _day_of_month(day: int, weekday: int | None, calendar: Calendar) -> date | None:
    """Find "the 18th": on its weekday if it has one, and near the date that it corrects."""
    today = calendar.today
    near = calendar.current or today
    reach = range(-MAX_DAYS_TO_AGREE, MAX_DAYS_TO_AGREE + 1)
    around = [near + timedelta(offset) for offset in reach]
    days = [each for each in around if each.day == day]
    if calendar.looks_ahead and near >= today:
        days = [each for each in days if each >= today]

    def distance(each: date) -> tuple[bool, bool, timedelta]:
        changes_month = calendar.current is not None and each.month != near.month
        return weekday not in (None, each.weekday()), changes_month, abs(each - near)

    return min(days, key=distance, default=None)
