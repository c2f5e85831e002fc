"""ICU MessageFormat's `plural` and `select` arguments, whose branches are text to translate."""

import re
from typing import NamedTuple

MAX_ARGUMENT_CHARACTERS = 10_000
MAX_DEPTH = 8

ARGUMENT_START = re.compile(
    r"\{\s*+(?P<name>[\w.]++)\s*+,\s*+(?P<type>plural|selectordinal|select)\s*+,"
    r"(?:\s*+offset:\s*+\d++)?"
)
_SELECTOR = re.compile(r"\s*+(=\d++|[\w-]++)\s*+\{")
_ARGUMENT_END = re.compile(r"\s*+\}")
# A brace that is not quoted by an apostrophe.
_BRACE = re.compile(r"''|'[{}][^']*+'|([{}])")
_QUOTING = re.compile(r"(?<=[^\W\d_])'(?=[{#])")


class Branch(NamedTuple):
    """The text that an argument chooses for one selector, such as `one` or `=0`."""

    selector: str
    start: int
    end: int


class Argument(NamedTuple):
    """A `plural`, `selectordinal` or `select` argument, from brace to brace."""

    name: str
    type: str
    start: int
    end: int
    branches: tuple[Branch, ...]


def parse_argument(text: str, start: int) -> Argument | None:
    """Return the argument that starts at `start`, or None if no well-formed one does."""
    head = ARGUMENT_START.match(text, start)
    if not head:
        return None
    limit = start + MAX_ARGUMENT_CHARACTERS
    branches = []
    position = head.end()
    while selector := _SELECTOR.match(text, position, limit):
        end = _closing_brace(text, selector.end(), limit)
        if end is None:
            return None
        branches.append(Branch(selector[1], selector.end(), end))
        position = end + 1
    closing = _ARGUMENT_END.match(text, position, limit)
    if not closing or not branches:
        return None
    return Argument(head["name"], head["type"], start, closing.end(), tuple(branches))


def find_arguments(text: str) -> list[Argument]:
    """Return the outermost arguments that have branches, in order."""
    arguments: list[Argument] = []
    position = 0
    while head := ARGUMENT_START.search(text, position):
        argument = parse_argument(text, head.start())
        if argument:
            arguments.append(argument)
        position = argument.end if argument else head.end()
    return arguments


def with_safe_apostrophes(text: str) -> str:
    """Curl the apostrophe of "l'{name}", as a straight one would turn the argument into text."""
    return _QUOTING.sub("’", text)


def _closing_brace(text: str, start: int, limit: int) -> int | None:
    depth = 0
    for found in _BRACE.finditer(text, start, limit):
        if found[1] == "{":
            depth += 1
            if depth > 2 * MAX_DEPTH:
                return None
        elif found[1] == "}":
            if not depth:
                return found.start()
            depth -= 1
    return None
