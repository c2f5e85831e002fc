"""English abbreviations: how each is read, and whether its full stop also ends the sentence."""

import re

from quickturn.text.sentences import (
    INITIALS,
    LEADING_ABBREVIATIONS,
    NUMBERING_ABBREVIATIONS,
    TRAILING_ABBREVIATIONS,
    ends_sentence,
)

_STREETS = {"Dr": "Drive", "St": "Street"}
_DOTTED_WORD = re.compile(r"(?<![\w.'’])([A-Za-z]{1,6}(?:\.[A-Za-z]){0,5})\.(?![\w.])")
_STREET_NAME = re.compile(r"(?:\S [A-Z][a-z]+|\d(?:st|nd|rd|th)) \Z")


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
