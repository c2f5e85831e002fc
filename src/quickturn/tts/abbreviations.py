"""English abbreviations: how each is read, and whether its full stop also ends the sentence."""

import re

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
_STREETS = {"Dr": "Drive", "St": "Street"}

INITIALS = re.compile(r"[A-Z]|(?:[A-Za-z]\.)+[A-Za-z]")
_OPENER = re.compile(
    r"(?:An?|The|Th(?:is|at|ese|ose|ere|en|ey)|I[tfn]?|We|You|Your|S?[Hh]e|His|Her|Our|My|And|But"
    r"|So|Also|However|Please|Let|Wh(?:at|en|ere|y|ich|o)|How|Is|Are|Do|Does|Can|Would|For)[\s,'’]"
)
_DOTTED_WORD = re.compile(r"(?<![\w.'’])([A-Za-z]{1,6}(?:\.[A-Za-z]){0,5})\.(?![\w.])")
_STREET_NAME = re.compile(r"(?:\S [A-Z][a-z]+|\d(?:st|nd|rd|th)) \Z")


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


def expand(text: str) -> str:
    """Write abbreviations out. espeak would pause at each full stop as if a sentence had ended."""
    return _DOTTED_WORD.sub(_expansion, text)


def _expansion(match: re.Match[str]) -> str:
    word, text = match[1], match.string
    following = text[match.end() : match.end() + 12]
    if word in LEADING_ABBREVIATIONS:
        return LEADING_ABBREVIATIONS[word]
    if word in NUMBERING_ABBREVIATIONS:
        return NUMBERING_ABBREVIATIONS[word] if following.lstrip()[:1].isdigit() else match[0]
    stop = "." if not following or ends_sentence(word, following) else ""
    if word in _STREETS:
        names_someone = not stop and following.lstrip()[:1].isupper()
        if not names_someone and _STREET_NAME.search(
            text, max(match.start() - 30, 0), match.start()
        ):
            return _STREETS[word] + stop
    if word in TRAILING_ABBREVIATIONS:
        return TRAILING_ABBREVIATIONS[word] + stop
    if INITIALS.fullmatch(word):
        # Hyphens keep the letters apart, and keep "A" from being read as the article.
        return word.upper().replace(".", "-") + (stop or "-" * word.endswith("A"))
    return match[0]
