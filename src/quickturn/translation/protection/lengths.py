"""Tells from its size and shape whether a translation looped or left something out."""

import re
from itertools import pairwise

from quickturn.text.languages import base_code, is_spaced

# Characters for each one of English, with a Han character counted as three.
_WORDINESS = {"de": 1.15, "es": 1.1, "fr": 1.15, "it": 1.1, "pt": 1.05, "ro": 1.1, "ko": 1.1}
_DENSE = re.compile("[\u3400-\u9fff\uac00-\ud7af]")
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\w+")
_CLAUSE_END = re.compile(r"[,;:.!?]\s+(?=\S)|[，；：。！？](?=.)")
_SENTENCE_END = re.compile(r"[^\W\d]{3}[.!?](?:\s+(?=\S)|(?=[A-Za-z]{2}))|[。！？](?=\w)")

# Shares of the length that the source leads one to expect.
SHORT_BELOW = 0.5
_SHORT_WITH_FEWER = {_CLAUSE_END: 0.7, _SENTENCE_END: 0.9}
JUDGED_FROM = 24  # "you are welcome" is rightly "bitte"
LONG_ABOVE, LONG_SLACK = 2.0, 24
TERSE_LONG_ABOVE = 2.5


def is_terse(text: str, language: str) -> bool:
    """One or two words, on which models fail most."""
    return is_spaced(language) and text.count(" ") < 2 and len(text) < JUDGED_FROM


def runs_on(text: str, language: str, limit: int) -> bool:
    """Whether some stretch without punctuation is longer than `limit` characters of English."""
    return _size(text, language) > limit and any(
        _size(clause, language) > limit for clause in _CLAUSE_END.split(text)
    )


def has_looped(source: str, output: str, pair: tuple[str, str]) -> bool:
    if _size(output, pair[1]) > LONG_ABOVE * _size(source, pair[0]) + LONG_SLACK:
        return True
    if is_terse(source, pair[0]) and is_spaced(pair[1]):  # "Bom, bom", or a sentence made up
        words, written = source.lower().split(), [w.strip(",.!?") for w in output.lower().split()]
        doubled = len(set(written)) < len(written) and len(
            set(_TOKEN.findall(source.lower()))
        ) >= len(words)
        invented = len(written) > len(words) + 2 and len(output) > TERSE_LONG_ABOVE * len(source)
        return doubled or invented or output.count("(") > source.count("(")
    tokens = _tokens(output, pair[1])
    repeats = _repeats(tokens)
    if repeats < max(2, len(tokens) / 4):
        return False
    return repeats > 2 * _repeats(_tokens(source, pair[0])) + 1


def is_cut_short(source: str, output: str, pair: tuple[str, str]) -> bool:
    expected = _size(source, pair[0])
    share = _size(output, pair[1]) / expected
    if expected < JUDGED_FROM:
        return False
    return share < SHORT_BELOW or any(
        share < below and len(end.findall(output)) < len(end.findall(source))
        for end, below in _SHORT_WITH_FEWER.items()
    )


def _size(text: str, language: str) -> float:
    dense = 0 if text.isascii() else len(_DENSE.findall(text))
    return (len(text) + 2 * dense) / _WORDINESS.get(base_code(language), 1)


def _tokens(text: str, language: str) -> list[str]:
    return text.lower().split() if is_spaced(language) else _TOKEN.findall(text.lower())


def _repeats(tokens: list[str]) -> int:
    """How many pairs of neighbouring words have come before."""
    return max(len(tokens) - 1, 0) - len(set(pairwise(tokens)))
