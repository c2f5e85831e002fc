"""Sets a translation: shapes its words, breaks them into lines, and writes those as content."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import regex

from quickturn.documents.formats.inline import Inline
from quickturn.documents.formats.pdf.elements import (
    ASCENT_EMS,
    DESCENT_EMS,
    Atom,
    FontStyle,
    Rect,
    bounding_rect,
)
from quickturn.documents.formats.pdf.embedding import Shaped, TextFonts, in_original_font
from quickturn.documents.formats.pdf.lines import RIGHT_TO_LEFT
from quickturn.documents.formats.pdf.source_fonts import SourceFont
from quickturn.documents.formats.pdf.syntax import Matrix, hex_string, written
from quickturn.text.lines import unbreakable_chunks

SLANT = 0.2  # for a font that has no italic

_ATOM = "\ufffc"
_AFTER_JOINER = re.compile(r"(?<=[^\W\d]{2}[-/])(?=[^\W\d]{2})")
_RTL = r"\p{Bidi_Class=R}\p{Bidi_Class=AL}"
_LTR = r"\p{Bidi_Class=L}\p{Nd}"
# A stretch that runs against its paragraph, with the spaces and signs inside it
_FORWARDS = regex.compile(rf"[\p{{Sc}}#+]?[{_LTR}](?:[^{_RTL}{_LTR}]*+[{_LTR}])*+%?")
_BACKWARDS = regex.compile(rf"[{_RTL}](?:[^{_RTL}{_LTR}]*+[{_RTL}])*+\p{{M}}*")


class Piece(NamedTuple):
    """Glyphs of one style, measured in points at the paragraph's full size."""

    glyphs: Shaped
    font_size: float
    style: FontStyle
    advance: float
    offset: float = 0  # from the pen
    is_backwards: bool = False
    is_space: bool = False


class Word(NamedTuple):
    """What stays together on a line, in the order of reading, and the space after it."""

    pieces: list[Piece]
    width: float  # without the space
    advance: float


class SetLine(NamedTuple):
    """A line of words in its place."""

    words: Sequence[Word]
    left: float
    baseline: float
    width: float  # more than that of its words, if it is justified


class Text:
    """A translated paragraph, as words that have been shaped.

    An amount stays in its `original` font, if that is given and has all its signs.
    """

    def __init__(
        self,
        inlines: Sequence[Inline],
        style: FontStyle,
        size_pt: float,
        fonts: TextFonts,
        original: SourceFont | None = None,
    ) -> None:
        self.size_pt = size_pt
        self._fonts = fonts
        self._looks: list[tuple[FontStyle, Atom | None]] = []  # of each character
        parts = []
        for inline in inlines:
            atom = inline.value if isinstance(inline.value, Atom) else None
            part = _ATOM if atom else re.sub(rf"[^\S\xa0]|{_ATOM}", " ", inline.text)
            parts.append(part)
            own_style = inline.wrappers[-1].value if inline.wrappers else style
            self._looks += [(own_style, atom)] * len(part)
        self._text = "".join(parts)
        words = self._text.replace(_ATOM, "")
        self._original = original if original and original.spell(words) else None
        self._backwards = [False] * len(self._text)
        backwards_letters = len(RIGHT_TO_LEFT.findall(self._text))
        self.is_backwards = backwards_letters > sum(map(str.isalpha, self._text)) / 3
        if backwards_letters:
            self._find_directions()
        chunks = unbreakable_chunks(self._text)
        self.words = self._shape([part for chunk in chunks for part in _AFTER_JOINER.split(chunk)])

    def _find_directions(self) -> None:
        self._backwards = [self.is_backwards] * len(self._text)
        for stretch in (_FORWARDS if self.is_backwards else _BACKWARDS).finditer(self._text):
            self._backwards[slice(*stretch.span())] = [not self.is_backwards] * len(stretch[0])

    def break_long_words(self, width: float) -> None:
        """Let the words that are wider than this break between any two letters."""
        parts: list[str] = []
        for part, word in zip(self._parts, self.words, strict=True):
            parts += regex.findall(r"\X *", part) if word.width > width else [part]
        self.words = self._shape(parts)

    def _shape(self, parts: list[str]) -> list[Word]:
        self._parts = parts
        words = []
        start = 0
        for part in parts:
            end = start + len(part.rstrip(" "))
            pieces = list(self._pieces(start, end))
            width = sum(piece.advance for piece in pieces)
            spaces = list(self._pieces(end, end + 1)) if pieces and part.endswith(" ") else []
            words.append(Word(pieces + spaces, width, width + sum(gap.advance for gap in spaces)))
            start += len(part)
        return words

    def _pieces(self, start: int, end: int) -> Iterator[Piece]:
        size = self.size_pt
        looks = zip(self._looks[start:end], self._backwards[start:end], strict=True)
        for ((style, atom), is_backwards), group in groupby(looks):
            text = self._text[start : start + len(list(group))]
            start += len(text)
            if atom:
                for index, run in enumerate(atom.glyphs * len(text), 1):
                    rise = run.rise / run.font_size
                    glyphs = Shaped(run.font, hex_string(run.codes), 0, rise, is_italic=True)
                    advance = 0 if index % len(atom.glyphs) else atom.width
                    yield Piece(
                        glyphs, run.font_size, style._replace(paint=run.paint), advance, run.x
                    )
                continue
            shaped = [in_original_font(text, self._original)] if self._original else []
            shaped = shaped or self._fonts.shape(text, style, backwards=is_backwards)
            for glyphs in reversed(shaped) if is_backwards else shaped:
                yield Piece(glyphs, size, style, glyphs.width * size, 0, is_backwards, text == " ")

    def wrap(self, width_of: Callable[[int], float]) -> list[tuple[list[Word], float]] | None:
        """Return each line's words and their width, or None if a word is wider than its line."""
        lines: list[tuple[list[Word], float]] = []
        words: list[Word] = []
        used = 0.0
        inked = 0.0
        limit = width_of(0)
        for word in self.words:
            if words and used + word.width > limit:
                lines.append((words, inked))
                words = []
                used = 0
                limit = width_of(len(lines))
            if word.width > limit:
                return None
            words.append(word)
            inked = used + word.width
            used += word.advance
        return [*lines, (words, inked)]


@dataclass
class SetText:
    """A paragraph as it will stand in a view of its page."""

    text: Text
    lines: list[SetLine]
    scale: float  # of its letters, to their full size
    squeeze: float = 1  # of their widths, beyond that

    @property
    def line_rects(self) -> list[Rect]:
        return [self._rect(line, line.left, line.width) for line in self.lines]

    @property
    def rect(self) -> Rect:
        return bounding_rect(self.line_rects)

    def _rect(self, line: SetLine, left: float, width: float) -> Rect:
        size = self.text.size_pt * self.scale
        top = line.baseline - ASCENT_EMS * size
        return Rect(left, top, left + width, line.baseline + DESCENT_EMS * size)

    def _placed(self, line: SetLine) -> Iterator[tuple[Piece, float, float]]:
        """Yield a line's pieces from left to right, with their places and the extra gaps after."""
        narrowing = self.scale * self.squeeze
        pieces = [piece for word in line.words for piece in word.pieces]
        if pieces and pieces[-1].is_space:
            pieces.pop()
        if self.text.is_backwards or any(piece.is_backwards for piece in pieces):
            pieces = _in_visual_order(pieces, self.text.is_backwards)
        spare = line.width - narrowing * sum(piece.advance for piece in pieces)
        spaces = sum(piece.is_space for piece in pieces)
        has_spaces = spaces > len(line.words) / 3  # Chinese is spread between all its letters
        gaps = spaces if has_spaces else len(pieces) - 1
        extra = spare / gaps if gaps and spare > 0.01 else 0
        x = line.left
        for piece in pieces:
            gap = extra if piece.is_space or not has_spaces else 0
            yield piece, x, gap
            x += piece.advance * narrowing + gap

    def instructions(self, to_content: Matrix, render_mode: int = 0) -> bytes:
        """Return what shows it inside a text object, given the map from its view to there."""
        content = [b"0 Tc 0 Tw 100 Tz 0 Ts %d Tr" % render_mode]
        font = None
        paint = None
        for line in self.lines:
            for _, group in groupby(self._placed(line), _shown_together):
                placed = list(group)
                piece, x, _ = placed[0]
                size = piece.font_size * self.scale
                if font != (piece.glyphs.font, size):
                    font = (piece.glyphs.font, size)
                    content.append(b"%b %b Tf" % (piece.glyphs.font, written(size)))
                if paint != piece.style.paint:
                    paint = piece.style.paint
                    content.append(paint)
                slant = SLANT if piece.style.italic and not piece.glyphs.is_italic else 0
                x += piece.offset * self.scale * self.squeeze
                y = line.baseline - piece.glyphs.rise * size
                matrix = Matrix(self.squeeze, 0, slant, -1, x, y).then(to_content)
                per_point = -1000 / (size * self.squeeze)
                operands = b"".join(
                    one.glyphs.operands + (b" %.1f " % (gap * per_point) if gap else b"")
                    for one, _, gap in placed
                )
                content.append(b"%b Tm [%b] TJ" % (written(*matrix), operands.replace(b"><", b"")))
        return b"\n".join(content)

    def stretches(self, key: Callable[[FontStyle], object]) -> Iterator[tuple[FontStyle, Rect]]:
        """Yield the parts of lines whose styles have one true `key`, with the first of those."""
        if not any(key(piece.style) for word in self.text.words for piece in word.pieces):
            return
        for line in self.lines:
            for value, group in groupby(self._placed(line), lambda placed: key(placed[0].style)):
                if value:
                    placed = list(group)
                    first, left, _ = placed[0]
                    last, x, _ = placed[-1]
                    width = x + last.advance * self.scale * self.squeeze - left
                    yield first.style, self._rect(line, left, width)

    def underlines(self, to_page: Matrix) -> Iterator[bytes]:
        """Yield the instructions that draw its underlines, and the lines that strike words out."""
        size = self.text.size_pt * self.scale
        under = self.stretches(lambda style: style.underlined and style.paint)
        through = self.stretches(lambda style: style.struck and style.paint)
        strokes = [*((*each, 0.1) for each in under), *((*each, 0.5) for each in through)]
        for style, rect, rise in strokes:
            stroke = written(rect.left, rect.bottom - rise * size, rect.width, 0.06 * size)
            yield b"q %b cm %b %b re f Q" % (written(*to_page), style.paint, stroke)


def _shown_together(placed: tuple[Piece, float, float]) -> object:
    """Return what neighbours must share to be shown by one instruction."""
    piece, x, _ = placed
    if not piece.glyphs.width:  # a part of an atom, which has a place of its own
        return piece, x
    return piece.glyphs.font, piece.glyphs.rise, piece.style.paint, piece.style.italic


def _in_visual_order(pieces: list[Piece], is_backwards: bool) -> list[Piece]:
    stretches = [
        list(group)[:: -1 if backwards else 1]
        for backwards, group in groupby(pieces, lambda piece: piece.is_backwards)
    ]
    return [piece for stretch in stretches[:: -1 if is_backwards else 1] for piece in stretch]
