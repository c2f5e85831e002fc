"""Ordered rewriting rules, of which each language's reading of numbers is made."""

import re
from collections.abc import Callable, Iterable
from typing import TypeAlias

Match: TypeAlias = re.Match[str]
Reader: TypeAlias = Callable[[Match], str]


class Rules:
    def __init__(self) -> None:
        self._rules: list[tuple[re.Pattern[str], Reader | str]] = []

    def rewrite(self, pattern: str, replacement: Reader | str) -> None:
        self._rules.append((re.compile(pattern, re.ASCII), replacement))

    def rule(self, pattern: str) -> Callable[[Reader], Reader]:
        def add(reader: Reader) -> Reader:
            self.rewrite(pattern, reader)
            return reader

        return add

    def apply(self, text: str) -> str:
        for pattern, replacement in self._rules:
            text = pattern.sub(replacement, text)
        return text


def any_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
