"""Lines of text: splitting them, joining them into a paragraph, breaking and measuring them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from unicodedata import combining, east_asian_width

import regex

from quickturn.text.scripts import UNSPACED_SCRIPTS
from quickturn.text.sentences import CLOSING_MARKS, SENTENCE_MARKS

# The bullet or the number that opens an item of a list
BULLET = re.compile(
    r"(?:[-*+–—](?=\s|$)|[•◦▪■□●○·‣➢✓\ue000-\uf8ff]"
    r"|\(?(?:\d{1,3}(?:\.\d{1,2})*|[a-zA-Z]|[ivx]{2,4})[.)](?=\s|$)|\d{1,3}、|（\d{1,3}）)"
)
_LINE = re.compile(r"([^\r\n]*)(\r\n?|\n|\Z)")
_FINAL_MARKS = tuple(SENTENCE_MARKS + "…:：")
# The scripts without spaces, and their full-width punctuation
_UNSPACED = rf"{UNSPACED_SCRIPTS}\u3000-\u303f\uff00-\uff65"
_UNSPACED_CHARACTER = regex.compile(f"[{_UNSPACED}]")
# A line never starts with closing punctuation, nor ends with opening punctuation.
_UNBREAKABLE = regex.compile(
    rf"(?V1)[\p{{Ps}}\p{{Pi}}]*+(?:(?=[{_UNSPACED}])\X|[^ {_UNSPACED}]*+)"
    r"[\p{Pe}\p{Pf}，。、！？；：]*+ *+"
)


class TextLine(NamedTuple):
    """A line of a file and its line break, which the last line may lack."""

    text: str
    ending: str


def split_lines(text: str) -> list[TextLine]:
    """Split a text at CR, LF and CRLF. Unlike `splitlines`, it leaves form feeds alone."""
    return [TextLine(line, ending) for line, ending in _LINE.findall(text) if line or ending]


def is_finished(line: str) -> bool:
    """Whether a line ends as a sentence does, or with a colon, and so need not run on."""
    return line.rstrip().rstrip(CLOSING_MARKS + "]").endswith(_FINAL_MARKS)


def is_unspaced(character: str) -> bool:
    """Whether a character belongs to a script that puts no spaces between words."""
    return bool(_UNSPACED_CHARACTER.match(character))


def line_joiner(before: str, after: str) -> str:
    """Return what goes between two lines of a paragraph when they are joined: a space or ""."""
    return "" if is_unspaced(before[-1:]) and is_unspaced(after[:1]) else " "


def join_lines(lines: Iterable[str]) -> str:
    """Join the lines of a paragraph into one."""
    parts: list[str] = []
    for line in lines:
        if parts:
            parts.append(line_joiner(parts[-1], line))
        parts.append(line)
    return "".join(parts)


def unbreakable_chunks(text: str) -> Iterator[str]:
    """Split a text wherever a line may break. Each chunk keeps the spaces after it."""
    return (match[0] for match in _UNBREAKABLE.finditer(text) if match[0])


def display_width(text: str) -> int:
    """Return a text's width in a terminal, where a Chinese character takes two columns."""
    if text.isascii():
        return len(text)
    width = 0
    for character in text:
        if not combining(character):
            width += 2 if east_asian_width(character) in "WF" else 1
    return width
