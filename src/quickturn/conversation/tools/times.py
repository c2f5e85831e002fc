"""Times of day in a caller's words, as a recogniser writes them: "3.30pm", "half past 2", "at 930".

dateparser reads only the written forms, and takes "15 Uhr" and "a las 3" for days.
"""

from collections.abc import Iterator
from datetime import time

import regex

from quickturn.conversation.tools.dates import Span
from quickturn.text.languages import base_code

FIRST_DAYTIME_HOUR = 7  # without an "a.m." or a "p.m.", 7 is in the morning and 6 in the evening

_HOUR = r"(?P<hour>[01]?\d|2[0-3]|one|noon|midday|midnight)"
_MINUTE = r"(?P<minute>[0-5]\d)"
_HALF_OF_DAY = r"(?: ?(?P<half_of_day>[ap])\.? ?m\b\.?)"
_UNIT = r"(?: ?(?:o'? ?clock|uhr|heures?|horas?|h)\b| (?:in the|this) (?=morn|after|even))"
_NOT_IN_NUMBER = r"(?!\)?[ :.-]?\d|, \d\W+\d|\w)"
_ENDS_PHRASE = (
    r"(?=\s*(?:$|[^\w\s])"
    r"| (?:\w{1,4}|please|instead|works|would|available|possible|tomorrow|today)\b)"
)
# The first of these that fits at a place is taken.
_CLEAR_FORMS = [
    r"(?<!from )(?P<offset>half|quar?ter|[12]?[05])(?: minutes)?"
    rf" (?:(?P<before>to|till?|before)|past|pass(?:ed)?|after) {_HOUR}{_HALF_OF_DAY}?(?!\w)",
    rf"(?P<offset>half)[ -]{_HOUR}{_HALF_OF_DAY}?(?!\w)",
    rf"{_HOUR}(?:(?:[:.-]|,? ?){_MINUTE})?(?:{_UNIT}?{_HALF_OF_DAY}|{_UNIT}(?: {_MINUTE}\b)?)",
    rf"{_HOUR}[:.h]{_MINUTE}(?::00)?(?![:.-]?\d|\w)",
    rf"{_HOUR}[点點时時](?:(?P<offset>半)|{_MINUTE}分?)?",
    r"(?P<hour>noon|midday|midnight)\b",
    rf"(?<=\b(?:at|around|um|à|las?|alle|às) ){_HOUR}(?:[ -]?{_MINUTE})?{_NOT_IN_NUMBER}",
]
_BARE_FORM = rf"(?<!\d[ ,)]+|\bthe |that |this )(?:{_HOUR}(?:[ -]?{_MINUTE})?){_NOT_IN_NUMBER}"
_START = r"(?<![a-z\d$€£]|\d[:./-])"
_CLEAR = regex.compile(rf"{_START}(?:{'|'.join(_CLEAR_FORMS)})", regex.IGNORECASE)
_LOOSE = regex.compile(
    rf"{_START}(?:{'|'.join(_CLEAR_FORMS)}|{_BARE_FORM}{_ENDS_PHRASE})", regex.IGNORECASE
)
_PART_OF_DAY = regex.compile(
    r"(?<!good )(?:(?P<a>morning|morgens|vormittag|matin|la mañana|上午|早上|午前)"
    r"|(?P<p>afternoon|evening|night|nachmittag|abends|après-midi|soir|la tarde|下午|晚上|午後))",
    regex.IGNORECASE,
)
_NAMED_HOURS = {"one": 1, "noon": 12, "midday": 12, "midnight": 0}
_NAMED_MINUTES = {"half": 30, "半": 30, "quarter": 15, "quater": 15}


def find_times(
    text: str, *, loose: bool = False, current: time | None = None
) -> Iterator[tuple[time, Span]]:
    """Yield each time in a text whose numbers are in figures, with its span.

    If a time is expected, `loose` takes a bare "4" or "230" too. `current` is the one that the
    words may be correcting.
    """
    part_of_day = _PART_OF_DAY.search(text)
    for found in (_LOOSE if loose else _CLEAR).finditer(text):
        half_of_day = found["half_of_day"] or (part_of_day and part_of_day.lastgroup) or ""
        minutes = 60 * _hour(found["hour"].lower(), half_of_day.lower(), current)
        minutes += int(found["minute"] or 0)
        if offset := found["offset"]:
            offset_minutes = _NAMED_MINUTES.get(offset.lower()) or int(offset)
            minutes += -offset_minutes if found["before"] else offset_minutes
        yield time(minutes // 60 % 24, minutes % 60), found.span()


def spoken_time(moment: time, language: str | None) -> str:
    """Write a time as it is read back."""
    if base_code(language or "en") != "en":
        return f"{moment.hour}:{moment.minute:02}"
    minutes = f":{moment.minute:02}" if moment.minute else ""
    return f"{moment.hour % 12 or 12}{minutes} {'AM' if moment.hour < 12 else 'PM'}"


def _hour(said: str, half_of_day: str, current: time | None) -> int:
    """Return an hour on the 24-hour clock. `half_of_day` is "a", "p" or ""."""
    hour = _NAMED_HOURS[said] if said in _NAMED_HOURS else int(said)
    if hour > 12 or hour == 0 or said in ("noon", "midday"):
        return hour
    if half_of_day:
        return hour % 12 + (12 if half_of_day == "p" else 0)
    if said.startswith("0") or hour == 12:
        return hour
    is_evening = current is not None and abs(hour + 12 - current.hour) <= 2
    return hour + 12 if hour < FIRST_DAYTIME_HOUR or is_evening else hour
