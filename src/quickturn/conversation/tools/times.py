"""Times of day in a caller's words, as a recogniser writes them: "3.30pm", "half past 2", "at 930".

dateparser reads only the written forms, and takes "15 Uhr" and "a las 3" for days.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time

import regex

from quickturn.conversation.tools.dates import Span
from quickturn.text.languages import base_code

# Without an "a.m." or a "p.m.", these hours may be either. 6 is in the evening, and 11 before noon.
AMBIGUOUS_HOURS = range(7, 11)

_HOUR = r"(?P<hour>[01]?\d|2[0-3]|one|una|eins|une(?= heure)|noon|midday|midnight)"
_MINUTE = r"(?P<minute>[0-5]\d)"
_HALF_OF_DAY = r"(?: ?(?P<half_of_day>[ap])\.? ?m\b\.?)"
_UNIT = r"(?: ?(?:o'? ?clock|-?ish|uhr|heures?|horas?|h)\b| (?:in the|this) (?=morn|after|even))"
_NOT_IN_NUMBER = r"(?!\)?[ :.-]?\d|, \d\W+\d|\w)"
_ENDS_PHRASE = (
    r"(?=\s*(?:$|[^\w\s])"
    r"| (?:\w{1,4}|please|instead|works|would|available|possible|tomorrow|today)\b)"
)
# The first of these that fits at a place is taken.
_CLEAR_FORMS = [
    r"(?<!from )(?P<offset>half|quar?ter|[12]?[05])(?: minutes)?"
    rf" (?:(?P<before>to|till?|before)|past|pass(?:ed)?|after) {_HOUR}{_HALF_OF_DAY}?(?!\w)",
    rf"(?:(?P<offset>viertel|[12]?[05]) (?:(?P<before>vor)|nach)|(?P<offset>(?P<before>halb)))"
    rf" {_HOUR}(?!\w)",
    rf"{_HOUR}(?: heures?| horas?)? (?:y|et|e|(?P<before>menos|moins|meno))"
    r" (?P<offset>[1-5]?[05])(?!\w)",
    rf"(?P<offset>half)[ -]{_HOUR}{_HALF_OF_DAY}?(?!\w)",
    rf"{_HOUR}(?:(?:[:.-]|,? ?){_MINUTE})?(?:{_UNIT}?{_HALF_OF_DAY}|{_UNIT}(?: {_MINUTE}\b)?)",
    rf"{_HOUR}[:.h]{_MINUTE}(?::00)?(?![:.-]?\d|\w)",
    rf"{_HOUR}[点點时時](?:(?P<offset>半)|{_MINUTE}分?)?",
    r"(?P<hour>noon|midday|midnight|mediodía|midi)\b(?<!après-midi|del mediodía)",
    rf"(?<=\b(?:at|around|um|à|las?|alle|às) ){_HOUR}(?:[ -]?{_MINUTE})?{_NOT_IN_NUMBER}",
]
_BARE_FORM = rf"(?<!\d[ ,)]+|\bthe |that |this )(?:{_HOUR}(?:[ -]?{_MINUTE})?){_NOT_IN_NUMBER}"
_START = r"(?<![a-z\d$€£]|\d[:./-])"
_CLEAR = regex.compile(rf"{_START}(?:{'|'.join(_CLEAR_FORMS)})", regex.IGNORECASE)
_LOOSE = regex.compile(
    rf"{_START}(?:{'|'.join(_CLEAR_FORMS)}|{_BARE_FORM}{_ENDS_PHRASE})", regex.IGNORECASE
)
_PART_OF_DAY = regex.compile(
    r"(?<!good |last |all |every |guten |bon)"
    r"(?:(?P<a>morning|morgens|vormittag|matin|la mañana|上午|[今明]早|早[上晨]|凌晨|午前)"
    r"|(?P<p>afternoon|evening|\b(?:to)?night\b|nachmittag|abend|après-midi|soir"
    r"|(?:la|esta) (?:tarde|noche)|下午|[今明傍]晚|晚上|午後))(?![上]?好)",
    regex.IGNORECASE,
)
_MEAL = regex.compile(
    r"(?P<a>breakfast|brunch|desayun|frühstück|早[餐饭茶])|(?P<p>dinner|supper|\bcena|dîner|晚[餐饭])",
    regex.IGNORECASE,
)
_NOON = ("noon", "midday", "mediodía", "midi")
_NAMED_HOURS = dict.fromkeys(_NOON, 12) | {"one": 1, "una": 1, "eins": 1, "une": 1, "midnight": 0}
_NAMED_MINUTES = {"half": 30, "halb": 30, "半": 30, "quarter": 15, "quater": 15, "viertel": 15}


def speaks_of_evening(texts: Iterable[str]) -> bool | None:
    """Whether the last part of the day or meal that some texts name is a late one, if any is."""
    is_late = None
    for text in texts:
        if named := _PART_OF_DAY.search(text) or _MEAL.search(text):
            is_late = named.lastgroup == "p"
    return is_late


def find_times(
    text: str, *, loose: bool = False, current: time | None = None, in_evening: bool = False
) -> Iterator[tuple[time, Span]]:
    """Yield each time in a text whose numbers are in figures, with its span.

    If a time is expected, `loose` takes a bare "4" or "230" too. `current` is the one that the
    words may be correcting. `in_evening` settles an hour that nothing else does.
    """
    part_of_day = _PART_OF_DAY.search(text)
    for found in (_LOOSE if loose else _CLEAR).finditer(text):
        half_of_day = found["half_of_day"] or (part_of_day and part_of_day.lastgroup) or ""
        minutes = 60 * _hour(found["hour"].lower(), half_of_day.lower(), current, in_evening)
        minutes += int(found["minute"] or 0)
        if offset := found["offset"]:
            offset_minutes = _NAMED_MINUTES.get(offset.lower()) or int(offset)
            minutes += -offset_minutes if found["before"] else offset_minutes
        yield time(minutes // 60 % 24, minutes % 60), found.span()


def spoken_time(moment: time, language: str | None) -> str:
    """Write a time as it is read back."""
    if base_code(language or "en") != "en":
        from babel.core import UnknownLocaleError
        from babel.dates import format_skeleton

        with suppress(UnknownLocaleError, ValueError):
            if moment.hour < 12:  # "7:30" alone would be taken for the evening too
                at = datetime.combine(date(2000, 1, 1), moment)
                return format_skeleton("Bhm", at, locale=base_code(language or "en"))
        return f"{moment.hour}:{moment.minute:02}"
    minutes = f":{moment.minute:02}" if moment.minute else ""
    return f"{moment.hour % 12 or 12}{minutes} {'AM' if moment.hour < 12 else 'PM'}"


def _hour(said: str, half_of_day: str, current: time | None, in_evening: bool) -> int:
    """Return an hour on the 24-hour clock. `half_of_day` is "a", "p" or ""."""
    hour = _NAMED_HOURS[said] if said in _NAMED_HOURS else int(said)
    if hour > 12 or hour == 0 or said in _NOON:
        return hour
    if half_of_day:
        return hour % 12 + (12 if half_of_day == "p" else 0)
    if said.startswith("0") or hour == 12:
        return hour
    if hour < AMBIGUOUS_HOURS.start or (current and abs(hour + 12 - current.hour) <= 2):
        return hour + 12
    return hour + 12 if in_evening and hour in AMBIGUOUS_HOURS else hour
