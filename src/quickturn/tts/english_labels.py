"""English numerals that name something: addresses, rooms, codes and Roman numerals.

The words around a numeral tell a label from an amount: "room 1420" is "room 14 20", and "ending in
4821" is four digits. These rules run before those for amounts.
"""

import re

from quickturn.tts.rules import (
    FROZEN_DIGIT,
    SMALL_ROMAN_NUMERAL,
    Match,
    RewriteRules,
    any_of,
    before,
    followed_by,
    frozen,
    preceded_by,
    roman_value,
)
from quickturn.tts.units import is_unit

START = r"(?<![\w.])(?<!\d[,:/])"  # not inside a word or a longer number
END = r"(?!\w|[.,:/]\d)"

# Words that can follow a noun phrase, and so are not the thing that a number counts or describes.
_FUNCTION_WORDS = """
a about above across after ago ahead along already also an and apart apiece are around as at away
back be because been before behind below between but by can could did do does down due during each
earlier either every extra for from had has have he her here his i if in including instead into is
it its just last late later left less may might minus more must my near next no not now of off on
once only or our out over past per please plus she should since so still than that the their then
there these they this those though through till to today tomorrow tonight too total toward towards
under unless until up upwards us versus was we were when where which while who will with within
without would yesterday yet you your
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
_CONSONANT_CLUSTER = re.compile(r"(?i)[^aeiouy]{4}|^(?![ctw]h|[bcdfgpt][lr]|s)[^aeiouy]{2}")
_NEXT_WORD = re.compile(r" ([a-z]+)\b")
_PLURAL = re.compile(r"[a-z]{2,}[^su]s|people|children|men|women|feet|staff|percent|[bm]illion")
# A label is often the subject of one of these.
_VERBS = re.compile(
    r"(?:leave|depart|arrive|board|land|open|close|run|stop|goe|expire|work|start|end|need|show"
    r"|look|seem|belong|remain|come|take|cost|say|matche|get|give|make|sell|ship|contain|include)s"
)

SCORE_CUE = re.compile(r"(?i)\b(?:scor|rat(?:ed|ing)|got|grade|mark|page|step|question|quiz|test)")

SUM_CUE = re.compile(
    r"(?i)what(?: i|['’])s|calculat|subtract|equal|answer|[=+×÷]|\d (?:is|gives) \d"
)

_STATE_TABLE = """
AL Alabama, AK Alaska, AZ Arizona, AR Arkansas, CA California, CO Colorado, CT Connecticut,
DE Delaware, DC D-C, FL Florida, GA Georgia, HI Hawaii, ID Idaho, IL Illinois, IN Indiana, IA Iowa,
KS Kansas, KY Kentucky, LA Louisiana, ME Maine, MD Maryland, MA Massachusetts, MI Michigan,
MN Minnesota, MS Mississippi, MO Missouri, MT Montana, NE Nebraska, NV Nevada, NH New Hampshire,
NJ New Jersey, NM New Mexico, NY New York, NC North Carolina, ND North Dakota, OH Ohio, OK Oklahoma,
OR Oregon, PA Pennsylvania, PR Puerto Rico, RI Rhode Island, SC South Carolina, SD South Dakota,
TN Tennessee, TX Texas, UT Utah, VT Vermont, VA Virginia, WA Washington, WV West Virginia,
WI Wisconsin, WY Wyoming
"""
_STATES = dict(entry.strip().split(" ", 1) for entry in _STATE_TABLE.split(","))
_STREETS = {
    "St": "Street", "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard", "Dr": "Drive", "Ln": "Lane",
    "Ct": "Court", "Pl": "Place", "Sq": "Square", "Ter": "Terrace", "Cir": "Circle",
    "Hwy": "Highway", "Pkwy": "Parkway", "Trl": "Trail", "Cres": "Crescent", "Plz": "Plaza",
    **{name: name for name in ("Way", "Broadway", "Loop", "Close", "Row", "street", "avenue")},
}  # fmt: skip
_COMPASS = {"N": "North", "S": "South", "E": "East", "W": "West"}
_PREMISES = {"Apt": "apartment", "Ste": "suite", "Rm": "room", "Bldg": "building", "Rte": "route"}

_rules = RewriteRules()
_rule = _rules.rule
_rewrite = _rules.rewrite


def read(text: str) -> str:
    """Return the text with its labels rewritten, and their digits `frozen`."""
    return _rules.apply(text)


def digit_by_digit(code: str) -> str:
    """Read each digit, with a pause between the groups."""
    return frozen(", ".join(" ".join(group) for group in re.findall(r"\d+", code)))


def second_half(digits: str) -> str:
    """Read the last two digits of a year, a time or a house number."""
    if digits == "00":
        return "hundred"
    return f"oh {digits[1]}" if digits[0] == "0" else digits


def in_pairs(digits: str) -> str:
    """Read the number of a house, room or flight: 1420 is "14 20"."""
    if len(digits) > 4 or (digits[0] == "0" and len(digits) > 1):
        return digit_by_digit(digits)
    if len(digits) < 3 or digits.endswith("000"):
        return frozen(digits)
    return frozen(f"{digits[:-2]} {second_half(digits[-2:])}")


def spelled(letters: str) -> str:
    """Spell letters out. Hyphens keep them apart, and keep "A" from being read as the article."""
    return "-".join(letters.upper()) + ("-" if letters.endswith(("A", "a")) else "")


def spelled_code(code: str) -> str:
    """Read a mixture of letters and digits one character at a time."""
    runs = re.findall(r"\d+|[A-Za-z]+", code)
    return " ".join(digit_by_digit(run) if run.isdigit() else spelled(run) for run in runs)


def compass(letters: str) -> str:
    """Read a direction such as "NW"."""
    return "".join(_COMPASS[letter] for letter in letters if letter in _COMPASS).capitalize()


def next_content_word(match: Match, group: int = 0) -> str:
    """Return the word after a match if it is in lower case and no function word, or else ""."""
    word = _NEXT_WORD.match(match.string, match.end(group))
    return word[1] if word and word[1] not in FUNCTION_WORDS else ""


def counts_something(match: Match, group: int = 0) -> bool:
    """Whether a plural noun follows a number, which makes it an amount."""
    word = next_content_word(match, group)
    return bool(_PLURAL.fullmatch(word)) and not _VERBS.fullmatch(word)


def are_odds(match: Match) -> bool:
    """Whether two numbers are the odds of a bet."""
    return bool(preceded_by(r"\b[Oo]dds(?: [a-z]+)? ", match) or followed_by(" odds", match))


def is_wordlike(letters: str) -> bool:
    """Whether the letters in a code can be said as a word, as in SAVE20."""
    return len(letters) >= 4 and not _CONSONANT_CLUSTER.search(letters)


# Telephone and card numbers.


@_rule(
    rf"""(?x) (?=[+(\d]) {START} (?:
      \+\d{{1,3}} (?: [ .-]?\(\d{{1,4}}\) | [ .-]\d\d | [ ]\d[ ]\d\d ) (?:[ .-]?\d){{0,14}}
    | \+\d{{7,15}}
    | (?:1[ .-])? (?: \(?\d{{3}}\)[ -]? | \d{{3}}[ .-] ) \d{{3}} [ .-] \d{{4}}
    | (?!\d\d0-\d{{3}}0) \d{{3}} - (?!\d\d00) \d{{4}}  # but 500-1000 is a range
    | (?![12]\d{{3}}-[01]\d-[0-3]\d(?![-\d])|[0-3]\d-[0-3]\d-[12]\d{{3}}\b)  # a date
      (?!97[89]-\d-) \d{{2,6}} (?:-\d{{2,7}}){{2,7}}
    | \(?0\d{{1,4}}\)? (?:[ ]\d{{3,6}}){{1,3}} (?<!\b\d\d[ ]\d{{4}})
    | \d{{4}} (?:[ ]\d{{4}}){{3}}  # a card
    | (?!19|20) \d{{4}} (?:[ ]\d{{4}}){{2}} (?:[ ]\d{{1,3}})? (?<!00)  # part of an IBAN
    | \d{{1,4}} - \d{{6,12}} (?<!00)  # too far apart for a range
    | \d{{3}} [ ] (?!19|20|\d\d00) \d{{4}} (?![ ]\d)
    | 97[89] (?:-\d{{1,7}}){{4}}  # a book
    | 1-8\d\d (?=-[A-Z])
    ) {END}"""
)
def _grouped_code(match: Match) -> str:
    return ("plus " if match[0].startswith("+") else "") + digit_by_digit(match[0])


_rewrite(rf"#(?={FROZEN_DIGIT})", "number ")


# Addresses.

_DIRECTION = r"(?:[NS][EW]?|[EW]|[NS]-[EW])"
_STREET = any_of({*_STREETS, *_STREETS.values()})
_STREET_NAME = r"(?:(?:[A-Z][\w'’-]{0,20}|\d{1,3}(?:st|nd|rd|th)) )"
_LOWER_CASE_STREET = "st|ave|rd|blvd|dr|ln|hwy|pkwy|street|avenue"


@_rule(
    rf"{START}(\d{{1,5}}) ((?:(?:[a-z]{{1,20}}|\d{{1,3}}(?:st|nd|rd|th)) ){{1,3}}?)"
    rf"({_LOWER_CASE_STREET})\b"
)
def _lower_case_address(match: Match) -> str:
    """Give an address its capitals, by which the next rules know it."""
    name = match[2].split()
    is_doctor = match[3] == "dr" and next_content_word(match)
    if FUNCTION_WORDS.intersection(name) or counts_something(match, 1) or is_doctor:
        return match[0]
    return " ".join(word.capitalize() for word in match[0].split())


@_rule(rf"(?<=[a-z,] )([a-z]{{2}}) (?=\d{{5}}{END})")
def _lower_case_state(match: Match) -> str:
    """Give capitals to the state before a ZIP code. One that is also a word needs a comma."""
    is_word = match[1] in FUNCTION_WORDS or match[1] in ("hi", "id", "me", "oh", "ok")
    is_state = match[1].upper() in _STATES and (not is_word or before(match).endswith(", "))
    return match[0].upper() if is_state else match[0]


@_rule(
    rf"{START}(?<![$€£#])(?:(?P<low>\d{{1,5}}) ?[-–] ?)?(?P<number>\d{{1,5}})(?P<letter>[A-Da-d])? "
    rf"(?:(?P<side>{_DIRECTION}) (?!(?:{_STREET})\b))?"
    rf"(?P<name>{_STREET_NAME}{{1,4}}|(?=Broadway))"
    rf"(?P<street>{_STREET})\b(?: (?P<quarter>{_DIRECTION})(?![\w-]))?"
)
def _street_address(match: Match) -> str:
    is_year = preceded_by(r"(?i)\b(?:in|since) ", match) and len(match["number"]) == 4
    if is_year or match["name"].strip() in FUNCTION_WORDS:
        return match[0]
    words = [
        " to ".join(in_pairs(number) for number in match.group("low", "number") if number),
        spelled(match["letter"] or ""),
        compass(match["side"] or ""),
        match["name"].strip(),
        _STREETS.get(match["street"], match["street"]),
        compass(match["quarter"] or ""),
    ]
    return " ".join(word for word in words if word)


@_rule(rf"(?<=[a-z] )({any_of(_STREETS)})\b(?! [A-Z][a-z]|['’])")
def _street(match: Match) -> str:
    has_name = preceded_by(rf"\b{_STREET_NAME}", match)
    is_placed = re.search(r"\b(?:on|at|to|of|and|onto|along|down|near|off) ", before(match))
    return _STREETS[match[1]] if has_name and is_placed else match[0]


@_rule(rf"\b(?:([A-Z]{{2}})|({any_of(_STATES.values())})),? (\d{{5}}(?:-\d{{4}})?){END}")
def _state_and_zip(match: Match) -> str:
    state = match[2] or _STATES.get(match[1])
    is_other_id = match[1] == "ID" and not before(match).endswith(", ")
    if not state or is_other_id or counts_something(match):
        return match[0]
    return f"{state} {digit_by_digit(match[3])}"


@_rule(rf"(?<=[A-Za-z,] )\d{{5}}{END}")
def _zip_after_street(match: Match) -> str:
    is_address = preceded_by(rf"\b(?:{_STREET})(?:,? [A-Z][A-Za-z]*){{1,5}},? ", match)
    return digit_by_digit(match[0]) if is_address and not counts_something(match) else match[0]


@_rule(r"(?<=[a-z], )([A-Z]{2})(?![\w'’-]|, [A-Z]{2}\b)")
def _state(match: Match) -> str:
    town = r"(?:[A-Z][a-z]+ ){0,2}[A-Z][a-z]+, "
    leading = rf"(?:\b(?:[Ii]n|[Tt]o|[Ff]rom|near|of|(?:{_STREET}),)|\d[A-Z]?,) "
    is_town = preceded_by(leading + town, match)
    is_word = match[1] in ("OK", "LA", "MD", "ID") or next_content_word(match)
    return _STATES.get(match[1], match[0]) if is_town and not is_word else match[0]


@_rule(r"(?i)\b([a-z]{1,2}\d[a-z\d]?) ?(\d(?!st|nd|rd|th|[ap]m)[a-z]{2})\b(?<!\dx\d[a-z]{2})")
def _british_postcode(match: Match) -> str:
    return f"{spelled_code(match[1])}, {spelled_code(match[2])}"


_rewrite(rf"(?i)\b({any_of(_PREMISES)}) (?=#?\d)", lambda m: f"{_PREMISES[m[1].title()]} ")
_rewrite(rf"\b([NSEW]) (?=\d{{1,3}}(?:st|nd|rd|th) (?:{_STREET})\b)", lambda m: f"{compass(m[1])} ")
_rewrite(rf"\bno\. ?(?=\d{{3}}|{FROZEN_DIGIT})|\bNo\.(?=\d)", "number ")
_rewrite(rf"(?<={FROZEN_DIGIT}),? x(?=\d)", ", extension ")  # after a telephone number
_rewrite(r"\b((?:I|US|SR)-\d{1,3}) ?([NSEW])\b", lambda road: f"{road[1]} {compass(road[2])}")
_rewrite(r"\bPO(?= Box)", "P-O")
_rewrite(r"(?<=[a-z] )A(?= [a-z])", spelled("A"))  # "plan A is", not the article
_rewrite(r"(?<=[A-Za-z]{2}) ?# ?(?=[A-Z\d]{3})", " #")


_PLACE = (
    "room|suite|apartment|flat|unit|gate|seat|row|platform|terminal|flight|route|highway|hwy|bus"
    "|train|port|interstate|box|building|exit|locker|cabin|bay|form|boeing|size|grade|class|section"
)


@_rule(
    rf"(?i:\b((?:{_PLACE})(?: number)?(?: is)?|(?:seats|gates|rooms)(?= \d+[A-Z]\b)) (#)?)"
    rf"(?:([A-Z]{{1,2}}|[A-Z]\d)[ -]?)??(\d{{1,5}})(?:-?([A-Z]))?{END}(?![%°]|-\w)"
)
def _numbered_place(match: Match) -> str:
    label, sign, prefix, number, letter = match.groups("")
    unit = next_content_word(match)
    is_amount = counts_something(match) or is_unit(unit) or unit in ("sq", "square")
    if not letter and not prefix and (is_amount or len(number) < 3):
        return match[0]
    words = [label, sign and "number", spelled_code(prefix), in_pairs(number) + letter]
    return " ".join(word for word in words if word)


# Codes.

_SECRET = "code|pin|passcode|password|otp|cvv|cvc|zip|postcode|id|extension|ext|isbn|sku|vin|digits"
_RECORD = (
    r"order|number|account|ticket|reference|ref|confirmation|booking|reservation|invoice|case|claim"
    r"|policy|tracking|serial|plate|locator|member|card"
)
_LABEL = re.compile(
    rf"""(?ix) (?:
      (?P<code> \b (?:{_SECRET}) (?: [ ](?:[\w']+[ ]){{0,5}}? (?:is|are|was|to|as|be) )?
        | \b (?:call|dial|text)(?:[ ]us[ ](?:at|on))?
        | \b[a-z]{{3,}}(?<!the)[ ]number(?:[ ]is)? | \# )
    | (?P<ending> \b end(?:ing|s|ed)? (?:[ ](?:in|with))? | \b last[ ](?:four|4) (?:[ ]are|[ ]is)? )
    | \b (?P<record>{_RECORD}) (?:[ ]is)?
    ) [ ]? :? [ ]? ["“]? \Z""",
    re.ASCII,
)
# Such a code is random, even if it happens to look like a word.
_ISSUED = re.compile(r"(?i)\b(?:ref|confirmation|booking|locator|tracking|serial)")
_NUMBERED_THING = re.compile(rf"(?i)\b(?:{_RECORD}|visa|mastercard|amex|phone|checking|savings)")


@_rule(r"(?<![\w.,$€£¥-])#?(\d{3,}+(?:-\d++|(?: \d{3,4}\b){0,4}))(?![\w%°]|[.,:/]\d)")
def _labelled_digits(match: Match) -> str:
    digits = match[1]
    has_sign = match[0].startswith("#")
    label = _LABEL.search(before(match) + "#" * has_sign)
    if not label:
        is_emergency = digits == "911" and not counts_something(match)
        is_named_after = followed_by(rf"(?i) is your (?:[\w-]+ ){{0,3}}(?:{_SECRET})\b", match)
        return digit_by_digit(digits) if is_emergency or is_named_after else match[0]
    is_round = digits.endswith("000") and digits[0] != "0"
    is_amount = counts_something(match) and not has_sign
    if label["ending"]:
        is_year = re.fullmatch(r"(19|20)\d\d", digits)
        is_code = bool(_NUMBERED_THING.search(before(match))) or not (is_year or is_amount)
    elif label["record"] or has_sign:
        is_code = len(digits) > 3 and not is_round and not is_amount
    else:
        follows_secret = re.match(rf"(?i)(?:{_SECRET})(?: is)?\W*\Z", label[0])
        has_secret = re.match(rf"(?i)(?:{_SECRET})\b", label[0])
        is_code = bool(follows_secret or (not is_amount and (has_secret or not is_round)))
    if not is_code:
        return match[0]
    return "number " * has_sign + digit_by_digit(digits)


@_rule(
    r"(?<![\w.-])(#?)((?=[A-Z\d-]{0,24}[A-Z])[A-Z\d]{1,24}+(?:-[A-Z\d]{1,12}+){0,5})"
    r"(?![\w'’]|[.:]\d)"
)
def _labelled_letters(match: Match) -> str:
    code = match[2]
    label = len(code) >= 4 and _LABEL.search(before(match) + match[1])
    if not label or label["ending"]:
        return match[0]
    is_issued = _ISSUED.search(before(match))
    parts = []
    for part in code.split("-"):
        word = re.fullmatch(r"([A-Z]+)(\d{0,4})", part)
        is_word = word and is_wordlike(word[1]) and (not is_issued or part.endswith("ED"))
        parts.append(f"{word[1]} {word[2]}".strip() if word and is_word else spelled_code(part))
    return "number " * bool(match[1]) + " ".join(parts)


# Roman numerals.

_SERIES = (
    r"(?i)\b(?:war|chapter|part|act|scene|phase|stage|type|class|title|volume|book|bowl|level|grade"
    r"|section|article|tier|episode|schedule|appendix|division|category|mark|annex|table)s? "
    r"(?:(?-i:[IVX]+)(?:,|,? and|,? or| to) ){0,4}"
)
_RULERS = (
    "Alexander Alfonso Benedict Carlos Catherine Charles Clement Edward Elizabeth Felipe"
    " Ferdinand Francis Frederick George Gregory Gustav Henry Innocent Ivan James John Leo Louis"
    " Mary Mehmed Napoleon Nicholas Paul Peter Philip Pius Ramses Ramesses Richard Wilhelm William"
)
_NAME = r"(?:[A-Z][a-z]* )"
_TITLED = rf"\b(?:King|Queen|Pope|Emperor|Empress|Tsar|Czar|Sultan|Prince|Kaiser) {_NAME}{{1,2}}"
_RULER = rf"\b(?:{any_of(_RULERS.split())}) ({_NAME}{{0,2}})"
_ROMAN_NUMERAL = r"(?=[MDCLXVI])M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})"


def ordinal(number: int) -> str:
    """Write a number with its ordinal ending."""
    endings = {} if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"


_rewrite(rf"(?<=[a-z]{{2}})(?={SMALL_ROMAN_NUMERAL}\b)", " ")
_rewrite(r"\bWW ?(II?|[12])\b", r"World War \1")


@_rule(
    rf"(?<![\w-]){_ROMAN_NUMERAL}(?<=\w)(?!\w|-[A-Z\d]\b|-ray|['’](?!s\b))"
    rf"|(?<=\w-){SMALL_ROMAN_NUMERAL}\b|\b{SMALL_ROMAN_NUMERAL}(?=[-'’])"
)
def _roman_numeral(match: Match) -> str:
    numeral = match[0]
    value = roman_value(numeral)
    series = preceded_by(_SERIES, match)
    if len(numeral) == 1 and not _is_lone_numeral(match):
        return numeral
    if value >= 40:  # most short ones are abbreviations: XL, CD, MIX
        is_numeral = len(numeral) > 3 or (series and (len(numeral) == 3 or "Bowl" in series[0]))
        return frozen(str(value)) if is_numeral else numeral
    if series:
        return frozen(str(value))
    is_heir = numeral == "III" and preceded_by(rf"\b{_NAME}{{2}}", match)
    if is_heir or preceded_by(_RULER, match) or preceded_by(_TITLED, match):
        return frozen(f"the {ordinal(value)}")
    name = preceded_by(r"(\w )?\b([A-Z][a-z]+) ", match)
    # A sentence's first word has a capital anyway: "Start IV fluids".
    is_opening_verb = name and not name[1] and next_content_word(match)
    is_name = name and name[2].lower() not in FUNCTION_WORDS and not is_opening_verb
    is_letters = numeral in ("IV", "VI", "XX", "XXX") and not is_name
    return spelled(numeral) if is_letters else frozen(str(value))


def _is_lone_numeral(match: Match) -> bool:
    """Whether one letter is a numeral, and not the pronoun, an initial or a name."""
    if match[0] not in "IVX":
        return False
    verb = r" (?!\(|(?:of|and|or|in|ruled|reigned|became|died|trials?|stud\w+|diabetes|cancer)\b)"
    may_be_pronoun = match[0] == "I" and followed_by(verb, match)
    if series := preceded_by(_SERIES, match):
        is_heading = series[0][0].isupper() and series[0].count(" ") == 1
        return is_heading or not may_be_pronoun
    if followed_by(r" [A-Z]", match):
        return False
    ruler = preceded_by(_RULER, match)
    return bool(preceded_by(_TITLED, match) or (ruler and not ruler[1] and not may_be_pronoun))


@_rule(rf"\b{SMALL_ROMAN_NUMERAL.lower()}\b")
def _lower_case_roman_numeral(match: Match) -> str:
    is_item = followed_by(r"\)", match) or preceded_by(_SERIES, match)
    is_letters = match[0] in ("iv", "vi", "xi", "xx", "xxx") and not is_item
    return spelled(match[0]) if is_letters else frozen(str(roman_value(match[0])))
