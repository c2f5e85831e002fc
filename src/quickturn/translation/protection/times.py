"""The halves of the day: which one a time is in, and how to write it so that none is mistaken."""

import re
from functools import cache

from quickturn.text.languages import base_code

# For each language: what leads up to its words for the parts of the day, and then those words for
# the morning, for the afternoon and evening, and for the night, which has hours in both halves.
_PARTS_OF_DAY = {
    "en": (
        "in the |at |this |(?<=day )|(?<=tomorrow )|to(?=night)",
        "morning", "afternoon|evening", "night",
    ),
    "pt": ("d[ae] |à |pela |n?esta |n?essa ", "manhã|manha|madrugada", "tarde", "noite"),
    "es": ("(?:de|por|en) la |esta ", "(?<=a )mañana|madrugada", "tarde", "noche"),
    "fr": (
        "d[ue] |le |cet? |(?:de )?l['’]|(?:de )?la |(?<=demain )",
        "matin", "après-midi|soir", "nuit",
    ),
    "it": ("d(?:i|el|ella) |(?:que)?sta ?", "mattin[ao]", "pomeriggio|sera", "notte"),
    "de": (
        "am |in der |heute |",
        "morgens|früh|(?<=am )morgen|vormittags?", "nachmittags?|abends?|mittags", "nachts?",
    ),
    "nl": ("['’]s |in de |van", "ochtends?|morgens", "middags?|avonds?", "nachts?"),
    "ru": ("", "утра|утром", "дня|вечера|вечером|дн[её]м", "ночи|ночью"),
    "zh": (
        "",
        "上午|早上|早晨|凌晨|清晨|[今明]早", "下午|中午|傍晚|午后",
        "晚上|夜里|夜裡|半夜|深夜|夜间|[今明昨]晚",
    ),
    "ja": ("", "午前|朝", "午後|夕方", "夜"),
    "ko": ("", "오전|아침|새벽", "오후|저녁", "밤"),
}  # fmt: skip
_WORDS_FIRST = ("zh", "ja", "ko")
# "Tonight" gives the day too, and so no time can take its place.
_DAY_WORD = re.compile("to|this|est|ess|nes|ce|sta|questa|heute|van|[今明昨]")
_O_CLOCK = (
    r"(?: ?(?:o['’]?clock|h(?:oras?|eures?|rs?|s)?|uhr|uur|часов|часа?)\b|[点點时時시][钟鐘整]?)"
)
_O_CLOCK_AFTER = re.compile(_O_CLOCK, re.IGNORECASE)
_PREPOSITION = re.compile(
    r"\b(?:at|by|until|till|after|before|around|from|between|entre|zwischen|von"
    r"|[àa]s?|das|até|las?|vers|alle|um|bis|ab|om|в) $",
    re.IGNORECASE,
)
_LONGEST_WORDS = 8
_NIGHT_ENDS = 5


def knows_parts_of_day(language: str) -> bool:
    """Whether the language's words for morning and evening are known."""
    return base_code(language) in _PARTS_OF_DAY


@cache
def _patterns(language: str) -> tuple[re.Pattern[str], re.Pattern[str]] | None:
    """Return patterns for a part of the day anywhere, and for one that touches a time."""
    language = base_code(language)
    if language not in _PARTS_OF_DAY:
        return None
    lead, morning, later, night = _PARTS_OF_DAY[language]
    parts = f"(?:(?P<a>{morning})|(?P<p>{later})|(?P<night>{night}))"
    words = f"(?P<words>(?:{lead})?{parts})"
    if language in _WORDS_FIRST:
        return re.compile(words), re.compile(f"{words} ?$")
    anywhere = re.compile(rf"\b(?:{lead}){parts}\b", re.IGNORECASE)
    return anywhere, re.compile(rf"{_O_CLOCK}? {words}\b", re.IGNORECASE)


def _half(part_of_day: re.Match[str], hour: int) -> str:
    if part_of_day["night"]:
        return "a" if hour % 12 < _NIGHT_ENDS else "p"
    return "a" if part_of_day["a"] else "p"


def reads_as_time(text: str, start: int, end: int) -> bool:
    """Whether the words around a whole number make it an hour, as in "at 3" and "3 Uhr"."""
    before = max(start - _LONGEST_WORDS, 0)
    return has_o_clock(text, end) or bool(_PREPOSITION.search(text, before, start))


def has_o_clock(text: str, end: int) -> bool:
    """Whether a word such as "o'clock", "h" or "点" follows the number that ends there."""
    return bool(_O_CLOCK_AFTER.match(text, end))


def find_half(text: str, place: range, hour: int, language: str) -> tuple[str, range] | None:
    """Return "a" or "p" if words beside a time give its half, and its place with those words."""
    patterns = _patterns(language)
    if not patterns:
        return None
    _, touching = patterns
    if base_code(language) in _WORDS_FIRST:
        words = touching.search(text, max(place.start - _LONGEST_WORDS, 0), place.start)
        o_clock = _O_CLOCK_AFTER.match(text, place.stop)
        whole = range(words.start() if words else 0, o_clock.end() if o_clock else place.stop)
    else:
        words = touching.match(text, place.stop)
        whole = range(place.start, words.end() if words else 0)
    if not words:
        return None
    return _half(words, hour), place if _DAY_WORD.match(words["words"].lower()) else whole


def halves_named(text: str, hour: int, language: str) -> set[str]:
    """Return the halves that the parts of the day anywhere in the text would put an hour in."""
    patterns = _patterns(language)
    return {_half(words, hour) for words in patterns[0].finditer(text)} if patterns else set()


def end_of_o_clock(text: str, end: int) -> int:
    """Return where a time that ends at `end` does so with its "o'clock", which minutes replace."""
    o_clock = _O_CLOCK_AFTER.match(text, end)
    return o_clock.end() if o_clock and o_clock[0].strip().lower() not in ("uhr", "uur") else end


def on_24_hours(hour: int, half: str) -> int:
    """Return an hour of the morning ("a") or of the afternoon ("p") as 0 to 23."""
    return hour % 12 + (12 if half == "p" else 0)


def written_time(hour: int, minute: int, language: str) -> str:
    """Write a time of the 24-hour clock as the language's readers cannot mistake it."""
    if base_code(language) != "en":
        return f"{hour}:{minute:02}"
    minutes = f":{minute:02}" if minute else ""
    return f"{hour % 12 or 12}{minutes} {'pm' if hour >= 12 else 'am'}"
