"""Reads one page with PDFium: its words with their places and styles, and whatever is drawn."""

import ctypes
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from quickturn.documents.formats.pdf.elements import FontStyle, PdfShape, PdfWord, Rect

# No more than these are read from one page.
MAX_SHAPES = 5000
MAX_LINKS = 200
MAX_FORM_DEPTH = 8

# In a font's name
_BOLD = re.compile(r"bold|black|heavy|demi|-medi|cmbx", re.IGNORECASE)
_ITALIC = re.compile(r"ital|oblique|cmti", re.IGNORECASE)
_FIXED_PITCH = re.compile(r"mono(?!type)|courier|consol|menlo|cmtt|monl", re.IGNORECASE)
_MATHS = re.compile(r"math|cm(?:mi|sy|ex)|ms[ab]m", re.IGNORECASE)

_SAFE_LINKS = ("http://", "https://", "mailto:")  # not javascript: or file:
# PDFium's codes for a hyphen at the end of a line, and the ligatures
_SUBSTITUTES = {2: "\xad", 0xFFFE: "\xad", 0xFB00: "ff", 0xFB01: "fi", 0xFB02: "fl", 0xFB03: "ffi"}
_PALE_FROM = 170  # of 255: a paler fill is the shading of a cell, and no part of a chart
_RECTANGLE_SEGMENTS = 5


class _TextFont(NamedTuple):
    size_pt: float
    style: FontStyle
    rotation: int


class PageReader:
    """One open page, turned so that most of its text is upright. The caller holds PDFium's lock."""

    def __init__(self, page: pdfium.PdfPage) -> None:
        self._page = page
        self._text = page.get_textpage()
        self._box = page.get_bbox()
        count = self._text.count_chars()
        sample = range(0, count, count // 32 + 1)
        rotations = Counter(self._rotation_of(index) for index in sample)
        self.rotation: int = rotations.most_common(1)[0][0] if rotations else page.get_rotation()
        self.rect = self._upright(*self._box)
        if self.rotation != page.get_rotation():  # PDFium orders the words as it would show them
            self._text.close()
            page.set_rotation(self.rotation)
            self._text = page.get_textpage()

    def _rotation_of(self, index: int) -> int:
        """Return how far the page must turn clockwise for a character to stand upright."""
        matrix = raw.FS_MATRIX()
        raw.FPDFText_GetMatrix(self._text, index, matrix)
        angle = math.atan2(matrix.b, matrix.a)
        return 0 if math.isnan(angle) else round(angle / math.pi * 2) % 4 * 90

    def _upright(self, left: float, bottom: float, right: float, top: float) -> Rect:
        """Convert a box from PDF's coordinates, which start at the bottom left."""
        x0, y0, x1, y1 = self._box
        if self.rotation == 90:
            return Rect(bottom - y0, left - x0, top - y0, right - x0)
        if self.rotation == 180:
            return Rect(x1 - right, bottom - y0, x1 - left, top - y0)
        if self.rotation == 270:
            return Rect(y1 - top, x1 - right, y1 - bottom, x1 - left)
        return Rect(left - x0, y1 - top, right - x0, y1 - bottom)

    def words(self) -> list[PdfWord]:
        """Return the words in the file's order, which keeps columns together better than place."""
        text = self._text.raw
        box = raw.FS_RECTF()
        fonts: dict[bytes, _TextFont] = {}  # by the address of a text object
        links = list(islice(self._links(), MAX_LINKS))
        words: list[PdfWord] = []
        last_font = None
        after_space = False
        after_typed_space = False
        for index in range(self._text.count_chars()):
            code = raw.FPDFText_GetUnicode(text, index)
            letter = _SUBSTITUTES.get(code) or (chr(code) if 8 < code < 0x110000 else "\ufffd")
            if letter.isspace():
                after_space = True
                after_typed_space = after_typed_space or not raw.FPDFText_IsGenerated(text, index)
                continue
            address = bytes(raw.FPDFText_GetTextObject(text, index))
            if address not in fonts:
                fonts[address] = self._font_of(index)
            font = fonts[address]
            raw.FPDFText_GetLooseCharBox(text, index, box)
            rect = self._upright(box.left, box.bottom, box.right, box.top)
            if not math.isfinite(sum(rect)):  # it is on no page
                continue
            style = font.style
            for area, link in links:
                if area.x_overlap(rect) > rect.width / 2 and area.y_overlap(rect) > rect.height / 2:
                    style = style._replace(link=link)

            if font != last_font:
                continues_word = False
            elif font.rotation != self.rotation:  # a label up the side of a chart is one word
                continues_word = True
                if after_space:
                    letter = " " + letter
            else:
                continues_word = not after_space and _touches(words[-1], rect)
            if continues_word and style == words[-1].style:
                _extend(words[-1], letter, rect)
            else:
                word = PdfWord(letter, rect, font.size_pt, style, after_space, after_typed_space)
                words.append(word)
            last_font = font
            after_space = False
            after_typed_space = False
        for word in words:  # PDFium gives UTF-16 code units
            word.text = word.text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return words

    def _font_of(self, index: int) -> _TextFont:
        buffer = ctypes.create_string_buffer(256)
        raw.FPDFText_GetFontInfo(self._text, index, buffer, len(buffer), None)
        name = buffer.value.decode("latin_1")
        style = FontStyle(
            bold=bool(_BOLD.search(name)),
            italic=bool(_ITALIC.search(name)),
            fixed_pitch=bool(_FIXED_PITCH.search(name)),
            maths=bool(_MATHS.search(name)),
        )
        matrix = raw.FS_MATRIX()
        raw.FPDFText_GetMatrix(self._text, index, matrix)
        size = abs(raw.FPDFText_GetFontSize(self._text, index)) * math.hypot(matrix.c, matrix.d)
        return _TextFont(max(round(size, 1), 1), style, self._rotation_of(index))

    def _links(self) -> Iterator[tuple[Rect, str]]:
        position = ctypes.c_int()
        link = raw.FPDF_LINK()
        box = raw.FS_RECTF()
        while raw.FPDFLink_Enumerate(self._page, position, link):
            action = raw.FPDFLink_GetAction(link)
            if not (action and raw.FPDFLink_GetAnnotRect(link, box)):
                continue
            buffer = ctypes.create_string_buffer(4096)
            raw.FPDFAction_GetURIPath(self._page.pdf, action, buffer, len(buffer))
            address = buffer.value.decode("utf-8", "replace")
            if address.startswith(_SAFE_LINKS):
                bottom, top = sorted((box.bottom, box.top))
                yield self._upright(box.left, bottom, box.right, top), address

    def shapes(self) -> list[PdfShape]:
        """Return the images and paths, each cut to the page."""
        count = raw.FPDFPage_CountObjects(self._page)
        objects = (raw.FPDFPage_GetObject(self._page, index) for index in range(count))
        return list(islice(self._shapes_in(objects, pdfium.PdfMatrix(), 0), MAX_SHAPES))

    def _shapes_in(self, objects: Iterable[Any], to_page: Any, depth: int) -> Iterator[PdfShape]:
        """Yield the shapes among some objects, and in the forms (groups) among them."""
        sides = [ctypes.c_float() for _ in range(4)]
        matrix = raw.FS_MATRIX()
        for item in objects:
            object_type = raw.FPDFPageObj_GetType(item)
            if object_type == raw.FPDF_PAGEOBJ_FORM:
                if depth < MAX_FORM_DEPTH and raw.FPDFPageObj_GetMatrix(item, matrix):
                    count = raw.FPDFFormObj_CountObjects(item)
                    members = [raw.FPDFFormObj_GetObject(item, index) for index in range(count)]
                    form_to_page = pdfium.PdfMatrix.from_raw(matrix).multiply(to_page)
                    yield from self._shapes_in(members, form_to_page, depth + 1)
            elif object_type != raw.FPDF_PAGEOBJ_TEXT and raw.FPDFPageObj_GetBounds(item, *sides):
                rect = self._upright(*to_page.on_rect(*(side.value for side in sides)))
                if rect.gap(self.rect) <= 0:
                    visible = _clip(rect, self.rect)
                    yield PdfShape(_shape_kind(item, object_type, visible), visible)


def _touches(word: PdfWord, letter: Rect) -> bool:
    is_on_its_line = word.rect.y_overlap(letter) > letter.height / 2
    return is_on_its_line and word.rect.x_overlap(letter) > -word.size_pt / 3


def _extend(word: PdfWord, letter: str, rect: Rect) -> None:
    word.text += letter
    # Written out, and not `bounding_rect`, because it runs for every letter of the file.
    word.rect = Rect(
        min(word.rect.left, rect.left),
        min(word.rect.top, rect.top),
        max(word.rect.right, rect.right),
        max(word.rect.bottom, rect.bottom),
    )


def _clip(rect: Rect, page: Rect) -> Rect:
    return Rect(
        max(rect.left, page.left),
        max(rect.top, page.top),
        min(rect.right, page.right),
        min(rect.bottom, page.bottom),
    )


def _shape_kind(item: Any, object_type: int, rect: Rect) -> Literal["image", "drawing", "frame"]:
    if object_type == raw.FPDF_PAGEOBJ_IMAGE:
        return "image"
    if min(rect.width, rect.height) < 3:
        return "frame"
    if object_type != raw.FPDF_PAGEOBJ_PATH:
        return "drawing"
    if raw.FPDFPath_CountSegments(item) > _RECTANGLE_SEGMENTS + 1:
        return "drawing"
    fill_mode = ctypes.c_int()
    raw.FPDFPath_GetDrawMode(item, fill_mode, ctypes.c_int())
    rgba = [ctypes.c_uint() for _ in range(4)]
    raw.FPDFPageObj_GetFillColor(item, *rgba)
    is_pale = min(channel.value for channel in rgba[:3]) >= _PALE_FROM
    return "drawing" if fill_mode.value and not is_pale else "frame"
