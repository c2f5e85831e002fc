"""One page as PDFium reads it: words with their places and looks, and whatever is drawn."""

import ctypes
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from quickturn.documents.formats.pdf.elements import Look, Rect, Word

MAX_SHAPES, MAX_LINKS, MAX_FORM_DEPTH = 5000, 200, 8  # read from one page

_BOLD = re.compile(r"bold|black|heavy|demi|-medi|cmbx", re.IGNORECASE)
_ITALIC = re.compile(r"ital|oblique|cmti", re.IGNORECASE)
_FIXED = re.compile(r"mono(?!type)|courier|consol|menlo|cmtt|monl", re.IGNORECASE)
_MATHS = re.compile(r"math|cm(?:mi|sy|ex)|ms[ab]m", re.IGNORECASE)
_FOLLOWED = ("http://", "https://", "mailto:")  # not javascript: or file:
_SPELLED = {2: "\xad", 0xFFFE: "\xad", 0xFB00: "ff", 0xFB01: "fi", 0xFB02: "fl", 0xFB03: "ffi"}
_LIGHT = 170  # of 255: a fill paler than this is the shading of a cell, and no part of a chart
_RECTANGLE_SEGMENTS = 5


class Shape(NamedTuple):
    kind: Literal["image", "drawing", "frame"]  # a frame is a rule, a border or shading
    rect: Rect


class _Font(NamedTuple):
    size_pt: float
    look: Look
    turn: int


class Sheet:
    def __init__(self, page: pdfium.PdfPage) -> None:
        self._page, self._text = page, page.get_textpage()
        self._box = page.get_bbox()
        count = self._text.count_chars()
        turns = Counter(self._turn(index) for index in range(0, count, count // 32 + 1))
        self.turn: int = turns.most_common(1)[0][0] if turns else page.get_rotation()
        self.rect = self._rect(*self._box)
        if self.turn != page.get_rotation():  # PDFium orders the words as it would show them
            self._text.close()
            page.set_rotation(self.turn)
            self._text = page.get_textpage()

    def _turn(self, index: int) -> int:
        """How far the page must turn clockwise for a character to stand upright."""
        matrix = raw.FS_MATRIX()
        raw.FPDFText_GetMatrix(self._text, index, matrix)
        angle = math.atan2(matrix.b, matrix.a)
        return 0 if math.isnan(angle) else round(angle / math.pi * 2) % 4 * 90

    def _rect(self, left: float, bottom: float, right: float, top: float) -> Rect:
        x0, y0, x1, y1 = self._box
        if self.turn == 90:
            return Rect(bottom - y0, left - x0, top - y0, right - x0)
        if self.turn == 180:
            return Rect(x1 - right, bottom - y0, x1 - left, top - y0)
        if self.turn == 270:
            return Rect(y1 - top, x1 - right, y1 - bottom, x1 - left)
        return Rect(left - x0, y1 - top, right - x0, y1 - bottom)

    def words(self) -> list[Word]:
        """In the file's order, which keeps columns and cells together better than position does."""
        text, box, fonts = self._text.raw, raw.FS_RECTF(), dict[bytes, _Font]()
        words, links = list[Word](), list(islice(self._links(), MAX_LINKS))
        spaced, typed, last = False, False, None
        for index in range(self._text.count_chars()):
            code = raw.FPDFText_GetUnicode(text, index)
            letter = _SPELLED.get(code) or (chr(code) if 8 < code < 0x110000 else "\ufffd")
            if letter.isspace():
                spaced, typed = True, typed or not raw.FPDFText_IsGenerated(text, index)
                continue
            key = bytes(raw.FPDFText_GetTextObject(text, index))
            font = fonts.get(key) or fonts.setdefault(key, self._font(index))
            raw.FPDFText_GetLooseCharBox(text, index, box)
            rect = self._rect(box.left, box.bottom, box.right, box.top)
            if not math.isfinite(sum(rect)):  # it is on no page
                continue
            look, word = font.look, words[-1] if words and font == last else None
            for area, link in links:
                if area.across(rect) > rect.width / 2 and area.down(rect) > rect.height / 2:
                    look = look._replace(link=link)
            if word and font.turn != self.turn:  # a label up the side of a chart is one word
                letter, touches = " " * spaced + letter, True
            else:
                touches = not spaced and word is not None and _touches(word, rect)
            if word and touches and look == word.look:
                old = word.rect
                word.text += letter
                word.rect = Rect(
                    min(old.left, rect.left),
                    min(old.top, rect.top),
                    max(old.right, rect.right),
                    max(old.bottom, rect.bottom),
                )
            else:
                words.append(Word(letter, rect, font.size_pt, look, spaced, typed))
            spaced, typed, last = False, False, font
        for word in words:  # PDFium gives UTF-16 code units
            word.text = word.text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return words

    def _font(self, index: int) -> _Font:
        buffer, matrix = ctypes.create_string_buffer(256), raw.FS_MATRIX()
        raw.FPDFText_GetFontInfo(self._text, index, buffer, len(buffer), None)
        raw.FPDFText_GetMatrix(self._text, index, matrix)
        name = buffer.value.decode("latin_1")
        size = abs(raw.FPDFText_GetFontSize(self._text, index)) * math.hypot(matrix.c, matrix.d)
        bold, italic, fixed, maths = (
            bool(p.search(name)) for p in (_BOLD, _ITALIC, _FIXED, _MATHS)
        )
        return _Font(max(round(size, 1), 1), Look(bold, italic, fixed, maths), self._turn(index))

    def _links(self) -> Iterator[tuple[Rect, str]]:
        position, link, box = ctypes.c_int(), raw.FPDF_LINK(), raw.FS_RECTF()
        while raw.FPDFLink_Enumerate(self._page, position, link):
            action, buffer = raw.FPDFLink_GetAction(link), ctypes.create_string_buffer(4096)
            if action and raw.FPDFLink_GetAnnotRect(link, box):
                raw.FPDFAction_GetURIPath(self._page.pdf, action, buffer, len(buffer))
                if (address := buffer.value.decode("utf-8", "replace")).startswith(_FOLLOWED):
                    bottom, top = sorted((box.bottom, box.top))
                    yield self._rect(box.left, bottom, box.right, top), address

    def shapes(self) -> list[Shape]:
        count = raw.FPDFPage_CountObjects(self._page)
        objects = (raw.FPDFPage_GetObject(self._page, index) for index in range(count))
        return list(islice(self._shapes(objects, pdfium.PdfMatrix(), 0), MAX_SHAPES))

    def _shapes(self, objects: Iterator[Any], placed: Any, depth: int) -> Iterator[Shape]:
        sides, matrix = [ctypes.c_float() for _ in range(4)], raw.FS_MATRIX()
        for item in objects:
            kind = raw.FPDFPageObj_GetType(item)
            if kind == raw.FPDF_PAGEOBJ_FORM:
                if depth < MAX_FORM_DEPTH and raw.FPDFPageObj_GetMatrix(item, matrix):
                    count = raw.FPDFFormObj_CountObjects(item)
                    inner = [raw.FPDFFormObj_GetObject(item, index) for index in range(count)]
                    moved = pdfium.PdfMatrix.from_raw(matrix).multiply(placed)
                    yield from self._shapes(iter(inner), moved, depth + 1)
            elif kind != raw.FPDF_PAGEOBJ_TEXT and raw.FPDFPageObj_GetBounds(item, *sides):
                rect = self._rect(*placed.on_rect(*(side.value for side in sides)))
                if min(rect.across(self.rect), rect.down(self.rect)) >= 0:
                    seen = Rect(
                        *map(max, rect[:2], self.rect[:2]), *map(min, rect[2:], self.rect[2:])
                    )
                    yield Shape(_kind(item, kind, seen), seen)


def _touches(word: Word, rect: Rect) -> bool:
    return word.rect.down(rect) > rect.height / 2 and word.rect.across(rect) > -word.size_pt / 3


def _kind(item: Any, kind: int, rect: Rect) -> Literal["image", "drawing", "frame"]:
    if kind == raw.FPDF_PAGEOBJ_IMAGE:
        return "image"
    if min(rect.width, rect.height) < 3:
        return "frame"
    if kind != raw.FPDF_PAGEOBJ_PATH or raw.FPDFPath_CountSegments(item) > _RECTANGLE_SEGMENTS + 1:
        return "drawing"
    filled, colour = ctypes.c_int(), [ctypes.c_uint() for _ in range(4)]
    raw.FPDFPath_GetDrawMode(item, filled, ctypes.c_int())
    raw.FPDFPageObj_GetFillColor(item, *colour)
    return "drawing" if filled.value and min(c.value for c in colour[:3]) < _LIGHT else "frame"
