"""Ordered rewriting rules, of which each language's reading of numbers is made."""

import re
from collections.abc import Callable, Iterable
from typing import TypeAlias

Match: TypeAlias = re.Match[str]
Reader: TypeAlias = Callable[[Match], str]

CONTEXT_CHARACTERS = 60
_PRIVATE_DIGITS = "".join(chr(0xE000 + digit) for digit in range(10))
FROZEN_DIGIT = f"[{_PRIVATE_DIGITS}]"
_HIDE_DIGITS = str.maketrans("0123456789", _PRIVATE_DIGITS)
_SHOW_DIGITS = str.maketrans(_PRIVATE_DIGITS, "0123456789")
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}

# A well-formed Roman numeral of two letters or more, up to 39. espeak says "Roman" before these.
SMALL_ROMAN_NUMERAL = r"(?=[IVX]{2})X{0,3}(?:IX|IV|V?I{0,3})(?<=[IVX]{2})"


class RewriteRules:
    """Regular-expression substitutions, which are applied in the order that they were added."""

    def __init__(self) -> None:
        self._rules: list[tuple[re.Pattern[str], Reader | str]] = []

    def rewrite(self, pattern: str, replacement: Reader | str) -> None:
        """Add a rule."""
        self._rules.append((re.compile(pattern, re.ASCII), replacement))

    def rule(self, pattern: str) -> Callable[[Reader], Reader]:
        """Return a decorator that adds a rule, whose function reads a match aloud."""

        def add(reader: Reader) -> Reader:
            self.rewrite(pattern, reader)
            return reader

        return add

    def apply(self, text: str) -> str:
        for pattern, replacement in self._rules:
            text = pattern.sub(replacement, text)
        return text


def any_of(names: Iterable[str]) -> str:
    """Return a pattern that matches any of the names, the longest first."""
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))


def before(match: Match) -> str:
    """Return the text that leads up to a match."""
    return match.string[max(match.start() - CONTEXT_CHARACTERS, 0) : match.start()]


def after(match: Match) -> str:
    """Return the text that follows a match."""
    return match.string[match.end() : match.end() + CONTEXT_CHARACTERS]


def around(match: Match) -> str:
    """Return the text on both sides of a match."""
    return f"{before(match)} {after(match)}"


def preceded_by(pattern: str, match: Match) -> Match | None:
    """Find a pattern that ends where a match starts."""
    return re.search(rf"{pattern}\Z", before(match))


def followed_by(pattern: str, match: Match) -> Match | None:
    """Find a pattern that starts where a match ends."""
    return re.match(pattern, after(match))


def frozen(reading: str) -> str:
    """Hide the digits of a finished reading from later rules, until `thawed` brings them back."""
    return reading.translate(_HIDE_DIGITS)


def thawed(text: str) -> str:
    """Bring back the digits that `frozen` hid."""
    return text.translate(_SHOW_DIGITS)


def roman_value(numeral: str) -> int:
    """Return the value of a well-formed Roman numeral."""
    values = [_ROMAN_VALUES[letter] for letter in numeral.upper()]
    following = [*values[1:], 0]
    return sum(-a if a < b else a for a, b in zip(values, following, strict=True))
