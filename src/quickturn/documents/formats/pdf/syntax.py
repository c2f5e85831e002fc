"""The syntax of a page's content: its instructions with their places, strings and matrices.

pikepdf can parse content too, but takes several times as long and does not say where an
instruction lies. With that, the bytes around an edit stay exactly as they were.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from quickturn.documents.formats.pdf.elements import Rect

_MAX_NESTED_BRACKETS = 8
_LARGEST_NUMBER = 1e9
_REGULAR = rb"[^\s\0/\[\]()<>%]"


def _string_pattern(depth: int) -> bytes:
    """Return a pattern for a string in brackets. It cannot fail, which keeps a search linear."""
    if not depth:
        return rb"\((?:[^\\)]++|\\.?)*+\)?"
    return rb"\((?:[^\\()]++|\\.?|%b)*+\)?" % _string_pattern(depth - 1)


_STRING = _string_pattern(_MAX_NESTED_BRACKETS)
_COMMENT = rb"%[^\r\n]*+"
_OPERANDS = rb"(?:[\s\0\d.+\-\[\]]++|/%b*+|%b|<<|>>|<[^<>]*+>|%b|true|false|null)*+" % (
    _REGULAR,
    _STRING,
    _COMMENT,
)
_INLINE_IMAGE = rb"BI[\s/].*?(?:\bID\s.*?(?:[\s>]EI(?=\s[\s!-~]{10}|[\s!-~]{0,10}\Z)|\Z)|\Z)"
_INSTRUCTION = re.compile(
    rb"(%b)(%b|d[01]|[A-Za-z*]++|.|\Z)" % (_OPERANDS, _INLINE_IMAGE), re.DOTALL
)
_NUMBER = rb"[-+]?(?:\d++\.?\d*+|\.\d++)"
_ITEM = re.compile(rb"(%b)|(<[^<>]*+>)|(%b)|%b" % (_STRING, _NUMBER, _COMMENT), re.DOTALL)
_NAME = re.compile(rb"/%b*+" % _REGULAR)
_NAME_OR_COMMENT = re.compile(rb"%b|%b" % (_NAME.pattern, _COMMENT))
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|\r\n|.)", re.DOTALL)
_ESCAPED = {
    b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f",
    b"\n": b"", b"\r": b"", b"\r\n": b"",
}  # fmt: skip


def instructions(content: bytes) -> Iterator[re.Match[bytes]]:
    """Yield a match for each instruction: its operands are group 1, and its operator group 2.

    A whole inline image counts as an operator that starts with BI.
    """
    return _INSTRUCTION.finditer(content)


def numbers(operands: bytes) -> list[float]:
    """Return the numbers among some operands."""
    with suppress(ValueError):
        return list(map(float, operands.split()))
    return [float(number) for number in re.findall(_NUMBER, _NAME_OR_COMMENT.sub(b" ", operands))]


def names(operands: bytes) -> list[bytes]:
    """Return the names among some operands, each with its slash and with #20 and the like read."""
    found = [name for name in _NAME_OR_COMMENT.findall(operands) if name.startswith(b"/")]
    if b"#" not in operands:
        return found
    return [
        re.sub(rb"#([\da-fA-F]{2})", lambda code: bytes([int(code[1], 16)]), name) for name in found
    ]


def strings_and_numbers(operands: bytes) -> list[bytes | float]:
    """Return the operands of an instruction that shows text."""
    items: list[bytes | float] = []
    for literal, hexadecimal, number in _ITEM.findall(operands):
        if literal:
            text = literal[1:-1]
            items.append(_ESCAPE.sub(_unescape, text) if b"\\" in text else text)
        elif hexadecimal:
            items.append(_from_hex(hexadecimal[1:-1]))
        elif number:
            items.append(float(number))
    return items


def _unescape(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes([int(code, 8) & 0xFF]) if code[0] in b"01234567" else _ESCAPED.get(code, code)


def _from_hex(digits: bytes) -> bytes:
    with suppress(ValueError):
        return bytes.fromhex(digits.decode())
    digits = re.sub(rb"[^\da-fA-F]", b"", digits)
    return bytes.fromhex((digits + b"0" * (len(digits) % 2)).decode())


def without_actual_text(instruction: bytes) -> bytes:
    """Return the start of some marked content, without the text that stands for its glyphs."""
    return re.sub(rb"(?s)/ActualText\s*+(?:%b|<[^<>]*+>)" % _STRING, b"", instruction)


def written(*values: float) -> bytes:
    """Write numbers as PDF needs them: with no exponent, and within every reader's range."""
    usable = (value if abs(value) < _LARGEST_NUMBER else 0 for value in values)
    return b" ".join((b"%.6f" % value).rstrip(b"0").rstrip(b".") for value in usable)


def hex_string(codes: bytes) -> bytes:
    """Write a string."""
    return b"<%b>" % codes.hex().encode()


class Matrix(NamedTuple):
    """An affine map, as PDF writes one."""

    a: float = 1
    b: float = 0
    c: float = 0
    d: float = 1
    e: float = 0
    f: float = 0

    def then(self, other: "Matrix") -> "Matrix":
        """Return the map that applies this one and then the other."""
        a, b, c, d, e, f = self
        g, h, i, j, k, m = other
        return Matrix(
            a * g + b * i, a * h + b * j, c * g + d * i, c * h + d * j,
            e * g + f * i + k, e * h + f * j + m,
        )  # fmt: skip

    def inverse(self) -> "Matrix":
        """Return the map that undoes this one, which must not flatten the plane."""
        a, b, c, d, e, f = self
        area = a * d - b * c
        return Matrix(
            d / area, -b / area, -c / area, a / area, (c * f - d * e) / area, (b * e - a * f) / area
        )

    def point(self, x: float, y: float) -> tuple[float, float]:
        """Return where a point goes."""
        a, b, c, d, e, f = self
        return a * x + c * y + e, b * x + d * y + f

    def rect(self, rect: Rect) -> Rect:
        """Return the upright rectangle around where a rectangle goes."""
        a, b, c, d, e, f = self
        left, top, right, bottom = rect
        x = (a * (left + right) + c * (top + bottom)) / 2 + e
        y = (b * (left + right) + d * (top + bottom)) / 2 + f
        across = (abs(a * (right - left)) + abs(c * (bottom - top))) / 2
        down = (abs(b * (right - left)) + abs(d * (bottom - top))) / 2
        return Rect(x - across, y - down, x + across, y + down)
