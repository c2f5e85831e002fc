"""How far two texts, or two lists of tokens, begin alike."""

import re
from collections.abc import Sequence

import regex

from quickturn.text.scripts import UNSPACED_SCRIPTS


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((index for index, (x, y) in pairs if x != y), min(len(a), len(b)))


MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip

# These lead into something, so they never end a sentence.
LEADING_ABBREVIATIONS = {
    "Mr": "Mister", "Mrs": "Missus", "Ms": "Miz", "Prof": "Professor", "Rev": "Reverend",
    "Gen": "General", "Col": "Colonel", "Capt": "Captain", "Lt": "Lieutenant",
    "Sgt": "Sergeant", "Sen": "Senator", "Rep": "Representative", "Gov": "Governor",
    "Mt": "Mount", "Ft": "Fort", "vs": "versus", "cf": "compare", "incl": "including",
    "e.g": "for example", "E.g": "For example", "i.e": "that is", "I.e": "That is",
    "approx": "approximately", "Approx": "Approximately",
}  # fmt: skip
# These may close a sentence too.
TRAILING_ABBREVIATIONS = {
    "Dr": "Doctor", "St": "Saint", "Jr": "Junior", "Sr": "Senior", "etc": "et cetera",
    "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard", "Dept": "Department", "al": "al",
    "Inc": "Incorporated", "Ltd": "Limited", "Corp": "Corporation", "Co": "Company",
    "a.m": "AM", "p.m": "PM", "Ph.D": "PhD",
    **{unit: unit for unit in ("ft", "lb", "lbs", "oz", "tsp", "tbsp", "sq")},
}  # fmt: skip
# These are abbreviations only before a number.
NUMBERING_ABBREVIATIONS = {
    "No": "number", "Fig": "figure", "Vol": "volume", "Ch": "chapter", "Apt": "apartment",
    "p": "page", "pp": "pages", "ext": "extension", "Ext": "extension", "Sept": "September",
    **{month[:3]: month for month in MONTHS if month != "May"},
}  # fmt: skip

INITIALS = re.compile(r"[A-Z]|(?:[A-Za-z]\.)+[A-Za-z]")
_OPENER = re.compile(
    r"(?:An?|The|Th(?:is|at|ese|ose|ere|en|ey)|I[tfn]?|We|You|Your|S?[Hh]e|His|Her|Our|My|And|But"
    r"|So|Also|However|Please|Let|Wh(?:at|en|ere|y|ich|o)|How|Is|Are|Do|Does|Can|Would|For)[\s,'’]"
)


def ends_sentence(word: str, following: str) -> bool:
    """Whether the full stop after `word` is known to end a sentence, given the text after it."""
    following = following.lstrip()
    if word in LEADING_ABBREVIATIONS:
        return False
    if word in NUMBERING_ABBREVIATIONS:
        return bool(following) and not following[0].isdigit()
    if word in TRAILING_ABBREVIATIONS or INITIALS.fullmatch(word):
        # A capital is not enough: "the U.S. Army", "9 a.m. Monday".
        return following[:1].isupper() and bool(_OPENER.match(following))
    return True


CLAUSE_MARKS = ",;:.!?…，、；：。！？،؟।"
_TOKEN = regex.compile(rf"(?V1)[{UNSPACED_SCRIPTS}]|[\w--[{UNSPACED_SCRIPTS}]]+")


def is_punctuation(text: str) -> bool:
    return not any(map(str.isalnum, text))


def folded_words(text: str) -> list[str]:
    """For comparing two wordings, whatever their case and punctuation."""
    found: list[str] = _TOKEN.findall(text.casefold())
    return found
