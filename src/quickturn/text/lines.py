"""Joining lines into a paragraph, and the places where a paragraph may be broken into lines."""

import re
from collections.abc import Iterable, Iterator
from unicodedata import combining, east_asian_width

import regex

from quickturn.text.languages import scripts_of
from quickturn.text.scripts import UNSPACED_SCRIPTS

BULLET = re.compile(
    r"(?:[-*+–—](?=\s|$)|[•◦▪■□●○·‣➢✓\ue000-\uf8ff]"
    r"|\(?(?:\d{1,3}(?:\.\d{1,2})*|[a-zA-Z]|[ivx]{2,4})[.)](?=\s|$)|\d{1,3}、|（\d{1,3}）)"
)
_LINE = re.compile(r"([^\r\n]*)(\r\n?|\n|\Z)")
_LETTER = re.compile(r"[^\W\d_]")
_WIDE = rf"{UNSPACED_SCRIPTS}\u3000-\u303f\uff00-\uff65"
_UNSPACED = regex.compile(f"[{_WIDE}]")
_FINISHED = re.compile(r"""[.!?:…。！？：؟।]["'”’»)\]）」]*\s*$""")
# A line never starts with closing punctuation, nor ends with opening punctuation.
_UNBROKEN = regex.compile(
    rf"(?V1)[\p{{Ps}}\p{{Pi}}]*+(?:(?=[{_WIDE}])\X|[^ {_WIDE}]*+)"
    r"[\p{Pe}\p{Pf}，。、！？；：]*+ *+"
)


def has_words(text: str) -> bool:
    return bool(_LETTER.search(text))


def is_plainly_spaced(text: str) -> bool:
    """Whether its only white space is lone spaces. This is ten times quicker than a search."""
    return text.isprintable() and "  " not in text


def is_finished(text: str) -> bool:
    """Whether it ends as a sentence does."""
    return bool(_FINISHED.search(text[-16:]))


def is_unspaced(character: str) -> bool:
    return bool(_UNSPACED.match(character))


def is_right_to_left(language: str) -> bool:
    return bool({"Arabic", "Hebrew"} & set(scripts_of(language)))


def split_lines(text: str) -> list[tuple[str, str]]:
    """Each line and its ending. Unlike `splitlines`, it leaves form feeds and the like alone."""
    return [line for line in _LINE.findall(text) if line != ("", "")]


def line_joiner(before: str, after: str) -> str:
    """What stands between two lines of a paragraph once they are one."""
    return "" if is_unspaced(before[-1:]) and is_unspaced(after[:1]) else " "


def join_lines(lines: Iterable[str]) -> str:
    parts: list[str] = []
    for line in lines:
        parts += (line_joiner(parts[-1], line), line) if parts else (line,)
    return "".join(parts)


def unbreakable_chunks(text: str) -> Iterator[str]:
    """The stretches that stay on one line, each with the spaces after it."""
    return (match[0] for match in _UNBROKEN.finditer(text) if match[0])


def display_width(text: str) -> int:
    """Its width in a terminal."""
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 1 + (east_asian_width(c) in "WF") for c in text)
