"""Answers that give a value indirectly: "me and my wife", "three nights", "ann at example dot com".

Each is reworded as the value itself, for the usual parsers. Its numbers are in figures.
"""

import re
from contextlib import suppress
from datetime import date, timedelta

from quickturn.conversation.tools.arguments import ToolParameter, parameters_of
from quickturn.conversation.tools.forms import Intent

_OPENING = re.compile(r"^(?:\W*\b(?:u[mh]|it's|it'll be|there'll be|we're|just|only|for|somos)\b)*")
_PEOPLE = re.compile(r"people|person|guest|party|passenger|diner|人|几位", re.IGNORECASE)
_JOINT = re.compile(r",? (?:and|plus|y|und|et) |[和加]")
_ONE_PERSON = re.compile(
    r"me|myself|i|yo|ich|moi|我|一个\w+"
    r"|(?:my|a|one|mi|una?) (?!couple|group|team|famil|children)\w+(?<!s)"  # not "my parents"
)
_COUNT = re.compile(r"(\d{1,3})(?: ?[^\W\d]+){1,2}")
_WHOLE_PARTIES = {"me": "1", "myself": "1", "a couple": "2"}
_STAY = re.compile(
    r"(?:\b(?P<one>a|one|una?|eine?)|(?<!\d)(?P<count>\d{1,3})) ?"
    r"(?:(?:nights?|noches?|nächte|nacht|nuits?|days?)\b|晚|天|(?P<weeks>weeks?)\b)(?! from| on)",
    re.IGNORECASE,
)
_PRICE = re.compile(r"\D*(\d+)(?: (?:dollars?|euros?|pounds?))? (\d\d)\W*")  # "forty-two fifty"
_SPOKEN_ADDRESS = re.compile(r"\w+(?: dot \w+)* at \w+(?:(?: dot |\.)\w+)+", re.IGNORECASE)


def as_value(answer: str, asked: ToolParameter, intent: Intent) -> str | None:
    """Return the value that an answer stands for, or None if it is not indirect."""
    if asked.kind == "number" and _PEOPLE.search(f"{asked.name} {asked.description}"):
        return _head_count(answer)
    is_decimal = asked.kind == "number" and asked.schema.get("type") == "number"
    if is_decimal and (price := _PRICE.fullmatch(answer)):
        return f"{price[1]}.{price[2]}"
    if asked.kind == "date" and not asked.is_birth_date:
        return _end_of_stay(answer, asked, intent)
    if "mail" in asked.name.lower() and (spoken := _SPOKEN_ADDRESS.search(answer)):
        return spoken[0].lower().replace(" at ", "@").replace(" dot ", ".")
    return None


def _head_count(answer: str) -> str | None:
    parts = _JOINT.split(_OPENING.sub("", answer.lower()).strip(" ,.!。"))
    if len(parts) == 1:
        return _WHOLE_PARTIES.get(parts[0])
    total = 0
    for part in parts:
        if counted := _COUNT.fullmatch(part):
            total += int(counted[1])
        elif _ONE_PERSON.fullmatch(part):
            total += 1
        else:
            return None
    return str(total)


def _end_of_stay(answer: str, asked: ToolParameter, intent: Intent) -> str | None:
    """Count a length of time from the first of a tool's dates. "In 3 days" counts from today."""
    dates = [each for each in parameters_of(intent.tool) if each.kind == "date"]
    first = next(each for each in dates if not each.is_birth_date)
    stay = _STAY.search(answer)
    if stay and first.name != asked.name and not answer[: stay.start()].lower().endswith("in "):
        days = int(stay["count"] or 1) * (7 if stay["weeks"] else 1)
        with suppress(ValueError, OverflowError):
            start = date.fromisoformat(str(intent.arguments.get(first.name)))
            return (start + timedelta(days)).isoformat()
    return None
