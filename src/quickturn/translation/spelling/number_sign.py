"""Spells out the "No." of "Invoice No.", which models take for a denial: "Rechnung nicht"."""

import re
from collections.abc import Sequence

from quickturn.translation.protection.labels import NUMBERED_THINGS
from quickturn.translation.protection.spans import Edit, ProtectedSpan, blanked

_WORD = r"[A-Za-z][A-Za-z./-]*"
_NUMBER_SIGN = re.compile(
    rf"""
    # After a thing that has a number, or in any short label that a number or a code follows
    \b (?i:{NUMBERED_THINGS}) \.?\ (?P<known> (?i:no) (?: \.(?=\ ?[:\#\d\0]|$) | (?=\ ?[:\#]|$) )
        | No\b(?=\ [\d\0]) )
    | ^ (?:{_WORD}\ ){{1,3}} (?<!\b[Ii]f\ ) (?<!\bor\ ) (?<!Yes\ ) (?<!Oh\ )
      (?P<other> N[Oo]\.? (?=\ ?:\ ?\#?\ ?[\d\0][^a-z]*$) | No\.(?=\ ?[\d\0][^a-z]*$) )
    """,
    re.VERBOSE,
)


def number_sign_edits(text: str, spans: Sequence[ProtectedSpan]) -> list[Edit]:
    """Return the edits that write "number" in an English text. None touches a span."""
    if " no" not in text.lower():
        return []
    edits = []
    for found in _NUMBER_SIGN.finditer(blanked(text, spans, "\0")):
        start, end = found.span("known" if found["known"] else "other")
        edits.append(Edit(start, end, "NUMBER" if text[start:end].isupper() else "number"))
    return edits
