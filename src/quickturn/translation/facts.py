"""The amounts, dates and ids of a message, which an agent can act on before it is translated."""

import re
from typing import Literal

from quickturn.translation.messages import Fact
from quickturn.translation.protection.numbers import CURRENCY_CODES, CURRENCY_NAMES, find_numbers
from quickturn.translation.protection.spans import ProtectedSpan, blanked, find_spans

# The kinds of span that are facts.
_KINDS: dict[str, Literal["amount", "date", "id", "phone", "link"]] = {
    "amount": "amount", "date": "date", "id": "id", "phone": "phone", "link": "link",
}  # fmt: skip
_MONTH = (
    r"(?:Jan(?:uary?)?|Feb(?:ruary?)?|Mar(?:ch)?|März|Apr(?:il)?|Ma[iy]|Ju[nl][eiy]?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|O[ck]t(?:ober)?|Nov(?:ember)?|De[cz](?:ember)?)\b"
)
_DAY = r"[0-3]?\d(?:st|nd|rd|th|\.)?"
_DATE = re.compile(
    r"(?<!\d)(?:(?:\d{4}年)?[01]?\d月[0-3]?\d[日号號]"
    rf"|(?:\b{_MONTH}\.? [0-3]?\d(?:st|nd|rd|th)?\b|{_DAY} (?:of )?{_MONTH})(?:,? \d{{4}})?)"
)
# Pounds, livres and reals are left out: they are as often a weight, a book or an adjective.
_CURRENCY_AFTER = re.compile(
    rf" ?(?!pound|pfund|livre|libra|real)(?:{CURRENCY_NAMES}|{CURRENCY_CODES})(?![a-z])",
    re.IGNORECASE,
)
_CURRENCY_BEFORE = re.compile(rf"(?:{CURRENCY_CODES.upper()}) ?$")


def find_facts(text: str, language: str) -> list[Fact]:
    """Return the text's amounts of money, dates, ids, phone numbers and links, in order."""
    spans = find_spans(text)
    for date in _DATE.finditer(blanked(text, spans, "\0")):
        spans.append(ProtectedSpan(*date.span(), "date", date[0]))
    spans.sort()
    rest = blanked(text, spans, "\0")
    for number in find_numbers(rest, language):
        before = _CURRENCY_BEFORE.search(rest, max(number.start - len("USD "), 0), number.start)
        after = _CURRENCY_AFTER.match(rest, number.end)
        if number.currency or before or after:
            start = before.start() if before else number.start
            end = after.end() if after else number.end
            spans.append(ProtectedSpan(start, end, "amount", text[start:end]))
    spans.sort()
    return [Fact(_KINDS[span.kind], span.text, span.start) for span in spans if span.kind in _KINDS]
