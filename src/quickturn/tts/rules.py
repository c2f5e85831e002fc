"""Ordered rewriting rules, of which each language's reading of numbers is made."""

import re
from collections.abc import Callable, Iterable
from typing import TypeAlias

Match: TypeAlias = re.Match[str]
Reader: TypeAlias = Callable[[Match], str]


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
