"""Judges a translated PDF by what PDFium finds in it, with none of quickturn's own reading."""

import ctypes
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

import pypdfium2
import pypdfium2.raw as raw

_LATIN = "abcdefghijklmnopqrstuvwxyz"
_CYRILLIC = "абцдефгхийклмнопщрстувшжыз"
_TO_CYRILLIC = str.maketrans(_LATIN + _LATIN.upper(), _CYRILLIC + _CYRILLIC.upper())
_WORD = re.compile(r"<[^>]*>|&#?\w+;|([\u3400-\u9fff]{1,3})|([^\W\d_\u3400-\u9fff]+)")
_SOURCE_WORD = re.compile(r"[A-Za-zÀ-ÿ]{4,}|[\u3400-\u9fff]{2,}")
_ADDRESS_OR_IDENTIFIER = re.compile(r"https?:\S+|\b[A-Z]?[a-z]+(?:[A-Z][a-z]+)+")
_GRID_PT = 12
_CELL_GAP = 1.5  # times the height of a digit, which is about an em


class Letter(NamedTuple):
    """A character, and the box of its ink in the page's own coordinates."""

    text: str
    left: float
    bottom: float
    right: float
    top: float
    shown_by: int  # the same for the letters of one instruction


def scripted(passage: str) -> str:
    """Stand in for a model: write each word in Cyrillic, and longer, as translations are.

    Latin words grow by a quarter, and an ideograph becomes three letters and a part of a space.
    """

    def rewrite(match: re.Match[str]) -> str:
        if match[1]:
            return " " + "".join(_CYRILLIC[ord(sign) % 24 :][:3] for sign in match[1]) + " "
        if word := match[2]:
            longer = word + word[len(word) - len(word) // 4 :]
            return re.sub("[À-ɏ]", "ю", longer.translate(_TO_CYRILLIC))
        return match[0]

    return " ".join(_WORD.sub(rewrite, passage).split())


def letters_of(data: bytes) -> list[list[Letter]]:
    """Return each page's characters, in the order in which a reader would copy them."""
    pages = []
    sides = [ctypes.c_double() for _ in range(4)]
    for page in pypdfium2.PdfDocument(data):
        text = page.get_textpage()
        letters = []
        for index in range(text.count_chars()):
            raw.FPDFText_GetCharBox(text, index, *sides)
            left, right, bottom, top = (side.value for side in sides)
            shown_by = hash(bytes(raw.FPDFText_GetTextObject(text, index)))
            letter = chr(raw.FPDFText_GetUnicode(text, index))
            letters.append(Letter(letter, left, bottom, right, top, shown_by))
        pages.append(letters)
    return pages


def text_of(letters: Sequence[Letter]) -> str:
    """Return some characters as one line."""
    return " ".join("".join(letter.text for letter in letters).split())


def box_of(letters: Sequence[Letter], text: str) -> Letter:
    """Return the box around the first place where a text stands."""
    start = "".join(letter.text for letter in letters).index(text)
    return _joined(letters[start : start + len(text)])


def _joined(letters: Sequence[Letter]) -> Letter:
    texts, lefts, bottoms, rights, tops, _ = zip(*letters, strict=True)
    return Letter("".join(texts), min(lefts), min(bottoms), max(rights), max(tops), 0)


def source_words(text: str) -> list[str]:
    """Return the Latin and Chinese words of a text, of which `scripted` leaves none.

    An address or an identifier such as LayoutParser is in no language.
    """
    return _SOURCE_WORD.findall(_ADDRESS_OR_IDENTIFIER.sub(" ", text))


def new_overlaps(before: Sequence[Letter], after: Sequence[Letter]) -> list[tuple[Letter, Letter]]:
    """Return the pairs of letters and digits that cover each other, unless both were there."""
    old = defaultdict[str, list[Letter]](list)
    for letter in before:
        old[letter.text].append(letter)

    def is_old(one: Letter) -> bool:
        return any(abs(one.left - was.left) + abs(one.top - was.top) < 0.5 for was in old[one.text])

    grid = defaultdict[tuple[int, int], list[Letter]](list)
    for letter in (letter for letter in after if letter.text.isalnum()):
        columns = range(int(letter.left // _GRID_PT), int(letter.right // _GRID_PT) + 1)
        rows = range(int(letter.bottom // _GRID_PT), int(letter.top // _GRID_PT) + 1)
        for cell in product(columns, rows):
            grid[cell].append(letter)
    pairs = {pair for cell in grid.values() for pair in combinations(cell, 2) if _covers(*pair)}
    return [pair for pair in pairs if not all(map(is_old, pair))]


def _covers(first: Letter, second: Letter) -> bool:
    width = min(first.right, second.right) - max(first.left, second.left)
    height = min(first.top, second.top) - max(first.bottom, second.bottom)
    if first.shown_by == second.shown_by or width <= 0 or height <= 0:
        return False
    areas = ((one.right - one.left) * (one.top - one.bottom) for one in (first, second))
    return width * height > 0.25 * min(areas)


def moved_amounts(before: Sequence[Letter], after: Sequence[Letter]) -> list[Letter]:
    """Return the numbers that stood alone in a cell, and whose digits are no longer there."""
    digits = [letter for letter in after if letter.text.isdigit()]
    moved = []
    for amount in _lone_numbers(before):
        slack = min(amount.top - amount.bottom, amount.right - amount.left) / 2
        there = [
            digit.text
            for digit in digits
            if amount.left - slack < (digit.left + digit.right) / 2 < amount.right + slack
            and amount.bottom - slack < (digit.bottom + digit.top) / 2 < amount.top + slack
        ]
        if any(there.count(digit) < amount.text.count(digit) for digit in "0123456789"):
            moved.append(amount)
    return moved


def _lone_numbers(letters: Sequence[Letter]) -> Iterator[Letter]:
    """Yield the numbers of two digits or more whose cells have no letter, unlike a sentence."""
    inked = [letter for letter in letters if not letter.text.isspace()]
    text = "".join(letter.text for letter in letters)
    for match in re.finditer(r"[0-9][0-9.,]*[0-9]", text):
        own = letters[match.start() : match.end()]
        box = _joined(own)
        if abs(own[-1].left - own[0].left) >= abs(own[-1].top - own[0].top):
            level = (one for one in inked if one.top > box.bottom and one.bottom < box.top)
            row = [(one.left, one.right, one.text) for one in level]
            start, height = box.left, box.top - box.bottom
        else:
            level = (one for one in inked if one.right > box.left and one.left < box.right)
            row = [(one.bottom, one.top, one.text) for one in level]
            start, height = box.bottom, box.right - box.left
        cell = ""
        reached = -math.inf
        for low, high, sign in sorted(row):
            if low - reached > _CELL_GAP * height:
                if low > start:
                    break
                cell = ""
            cell += sign
            reached = max(reached, high)
        if not any(map(str.isalpha, cell)) and not cell.endswith("."):  # as a reference does
            yield box
