"""Sentences and words: the marks that end them, and how to split and compare a text by them.

These rules are quick and need no language. Translation finds its sentences with a library that
knows each language's abbreviations, in `quickturn.translation.segmentation`.
"""

import re
from collections.abc import Sequence

import regex

from quickturn.text.languages import base_code
from quickturn.text.scripts import UNSPACED_SCRIPTS

# Each of these works after `in`, in `str.strip`, and between brackets in a pattern.
QUESTION_MARKS = "?？؟"
WIDE_SENTENCE_MARKS = "。！？"  # Chinese and Japanese put no space after these
SENTENCE_MARKS = ".!?؟۔।" + WIDE_SENTENCE_MARKS
CLAUSE_MARKS = ",;:…،，、；：" + SENTENCE_MARKS
CLOSING_MARKS = "\"'”’»)）」』】》"  # quotation marks and brackets, which may follow those above

# Matches the empty place after a sentence. A narrow mark needs white space after it, unlike the
# point in 3.5 or example.com.
SENTENCE_BREAK = regex.compile(
    rf"(?<=[{SENTENCE_MARKS}])(?=\s)"
    rf"|(?<=[{WIDE_SENTENCE_MARKS}])(?![{WIDE_SENTENCE_MARKS}”」』）])"
)
# A run of letters and digits, or one character of a script that has no spaces.
WORD = regex.compile(rf"(?V1)[{UNSPACED_SCRIPTS}]|[\w--[{UNSPACED_SCRIPTS}]]+")
LETTER = re.compile(r"[^\W\d_]")

MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip

# English abbreviations, each with how it is read aloud.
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
    **{unit: unit for unit in ("ft", "lb", "lbs", "oz", "tsp", "tbsp", "sq", "cu", "fl")},
    **{street: street for street in ("Ln", "Ct", "Pl", "Hwy", "Pkwy")},
    **{day: day for day in ("Mon", "Tue", "Tues", "Wed", "Thu", "Thur", "Thurs", "Fri")},
}  # fmt: skip
# These are abbreviations only before a number.
NUMBERING_ABBREVIATIONS = {
    "No": "number", "Fig": "figure", "Vol": "volume", "Ch": "chapter", "Apt": "apartment",
    "p": "page", "pp": "pages", "ext": "extension", "Ext": "extension", "Sept": "September",
    "Ste": "suite", "Rm": "room", "Bldg": "building", "Rte": "route", "Rs": "Rs",
    "vol": "volume", "ch": "chapter", "Sec": "section", "apt": "apartment",
    **{month[:3]: month for month in MONTHS if month != "May"},
}  # fmt: skip
INITIALS = regex.compile(r"[A-Z]|(?:[A-Za-z]\.)+[A-Za-z]")
_SENTENCE_OPENER = regex.compile(
    r"(?:An?|The|Th(?:is|at|ese|ose|ere|en|ey)|I[tfn]?|We|You|Your|S?[Hh]e|His|Her|Our|My|And|But"
    r"|So|Also|However|Please|Let|Wh(?:at|en|ere|y|ich|o)|How|Is|Are|Do|Does|Can|Would|For)[\s,'’]"
)


def is_question(text: str) -> bool:
    """Whether the text's last character is a question mark."""
    return text.endswith(tuple(QUESTION_MARKS))


def split_final_marks(text: str, marks: str = SENTENCE_MARKS) -> tuple[str, str]:
    """Split a text into what precedes its final marks, and those marks, which may be "".

    Closing quotation marks and brackets after them are dropped: `(Why?)` gives `(Why` and `?`.
    """
    unclosed = text.rstrip(CLOSING_MARKS)
    before = unclosed.rstrip(marks)
    return before, unclosed[len(before) :]


def ends_with_mark(text: str, marks: str = SENTENCE_MARKS) -> bool:
    """Whether the text ends with one of the marks, perhaps inside quotation marks or brackets."""
    return text.rstrip(CLOSING_MARKS).endswith(tuple(marks))


def split_sentences(text: str) -> list[str]:
    """Split a text at every sentence mark, even an abbreviation's. The parts join to the text."""
    return [sentence for sentence in SENTENCE_BREAK.split(text) if sentence]


def ends_sentence(word: str, following: str) -> bool:
    """Whether the full stop after `word` is known to end a sentence, given the text after it."""
    following = following.lstrip()
    if word in LEADING_ABBREVIATIONS:
        return False
    if word in NUMBERING_ABBREVIATIONS:
        return bool(following) and not following[0].isdigit()
    if word in TRAILING_ABBREVIATIONS or INITIALS.fullmatch(word):
        # A capital is not enough: "the U.S. Army", "9 a.m. Monday".
        return bool(_SENTENCE_OPENER.match(following))
    return True


def folded_words(text: str) -> list[str]:
    """Return a text's words without case or punctuation, for comparing two wordings."""
    words: list[str] = WORD.findall(text.casefold())
    return words


def has_letters(text: str) -> bool:
    """Whether the text has a letter of any script."""
    return bool(LETTER.search(text))


def is_punctuation(text: str) -> bool:
    """Whether the text has no letter or digit."""
    return not any(map(str.isalnum, text))


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    """Return the length of the common prefix of two texts, or of two lists of words or tokens."""
    for index, (x, y) in enumerate(zip(a, b, strict=False)):
        if x != y:
            return index
    return min(len(a), len(b))


_WIDE_LANGUAGES = ("zh", "ja", "yue")  # Thai has no spaces between words, but has between sentences
_TO_NARROW = str.maketrans(
    {"，": ", ", "、": ", ", "；": "; ", "：": ": ", "。": ". ", "！": "! ", "？": "? "}
)
_TO_WIDE = {"": "", ",": "，", ";": "；", ":": "："}


def gap_in_target(gap: str, source: str, target: str) -> str:
    """Return what stood between two sentences or clauses, as the target language writes it."""
    is_wide_source = base_code(source) in _WIDE_LANGUAGES
    is_wide_target = base_code(target) in _WIDE_LANGUAGES
    if is_wide_source == is_wide_target:
        return gap
    if is_wide_source:
        return gap.translate(_TO_NARROW) or " "
    return _TO_WIDE.get(gap.removesuffix(" "), gap)
