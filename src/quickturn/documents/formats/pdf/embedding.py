"""The fonts that translations are set in: choosing them, shaping text, and embedding subsets."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import uharfbuzz
from pikepdf import Array, Dictionary, Name, Pdf, String

from quickturn.documents.formats.pdf.elements import FontStyle
from quickturn.documents.formats.pdf.objects import SharedResources
from quickturn.documents.formats.pdf.source_fonts import SourceFont, SourceFonts
from quickturn.documents.formats.pdf.syntax import hex_string
from quickturn.documents.images.typesetting import FULL_WIDTH_TO_ASCII, FontFace, FontFinder
from quickturn.runtime.errors import ModelError
from quickturn.text.languages import scripts_of
from quickturn.text.lines import is_unspaced

SMALLEST_LIKE_SIZE = 0.9

_COMMON_LETTERS = "aeinorstlAEINORSTL"
# Without these, a glyph stands for one letter, so that every reader finds and copies the text.
_FEATURES = {"liga": False, "clig": False, "kern": False}
_LAYOUT_TABLES = (b"GSUB", b"GPOS", b"GDEF", b"kern", b"BASE", b"MATH")
_SYMBOLIC = 4  # a flag of a font's descriptor
_CMAP = b"""/CIDInit /ProcSet findresource begin 12 dict begin begincmap
/CIDSystemInfo << /Registry (Adobe) /Ordering (UCS) /Supplement 0 >> def
/CMapName /Adobe-Identity-UCS def /CMapType 2 def
1 begincodespacerange <0000> <FFFF> endcodespacerange
%b
endcmap CMapName currentdict /CMap defineresource pop end end"""
_CMAP_BLOCK = 100  # entries, at most


class Shaped(NamedTuple):
    """Glyphs in one font on one baseline, ready to show. Lengths are in ems."""

    font: bytes  # its name among the `SharedResources`
    operands: bytes  # for `TJ`
    width: float
    rise: float = 0
    is_italic: bool = False  # by design, so it needs no slant


class _EmbeddedFont:
    """A font file, with the glyphs of it that have been used.

    A code is a glyph's number. In a TrueType font a glyph that stands for two texts, as joined
    scripts have, gets a further code.
    """

    def __init__(self, face: FontFace, pdf: Pdf, shared: SharedResources) -> None:
        self._pdf = pdf
        self._face = uharfbuzz.Face(_unpacked(face), face.index)
        self._font = uharfbuzz.Font(self._face)
        self._font.scale = (1000, 1000)
        self._is_truetype = "glyf" in self._face.table_tags
        self._is_italic = any(self._face.reference_table("post").data[4:8])  # its angle
        self._dictionary = pdf.make_indirect(Dictionary(Type=Name.Font, Subtype=Name.Type0))
        self._name = shared.name("/Font", self._dictionary)
        self._codes: dict[tuple[int, str], int] = {}  # by glyph and text
        self._glyphs: dict[int, tuple[int, str]] = {}  # the reverse

    def has(self, letter: str) -> bool:
        return bool(self._font.get_nominal_glyph(ord(letter)))

    def shape(self, text: str, *, backwards: bool) -> Iterator[Shaped]:
        """Yield a text's glyphs from left to right."""
        buffer = uharfbuzz.Buffer()
        buffer.add_codepoints([ord(letter) for letter in text])
        buffer.guess_segment_properties()
        buffer.direction = "rtl" if backwards else "ltr"
        buffer.cluster_level = uharfbuzz.BufferClusterLevel.MONOTONE_CHARACTERS
        uharfbuzz.shape(self._font, buffer, _FEATURES)
        infos = buffer.glyph_infos
        starts = sorted({info.cluster for info in infos})
        ends = [*starts[1:], len(text)]
        clusters = {start: text[start:end] for start, end in zip(starts, ends, strict=True)}
        glyphs = zip(infos, buffer.glyph_positions, strict=True)
        for rise, group in groupby(glyphs, lambda glyph: glyph[1].y_offset):
            operands = []
            width = 0
            for info, position in group:
                code = b"<%04x>" % self._code(info.codepoint, clusters.pop(info.cluster, ""))
                own_width = self._font.get_glyph_h_advance(info.codepoint)
                back = own_width + position.x_offset - position.x_advance
                if position.x_offset or back:
                    code = b"%d%b%d " % (-position.x_offset, code, back)
                operands.append(code)
                width += position.x_advance
            joined = b"".join(operands).replace(b"><", b"")
            yield Shaped(self._name, joined, width / 1000, rise / 1000, self._is_italic)

    def _code(self, glyph: int, text: str) -> int:
        if (glyph, text) not in self._codes:
            code = glyph
            if self._is_truetype:
                code = len(self._codes) + 1
            self._codes[glyph, text] = code
            self._glyphs.setdefault(code, (glyph, text))
        return self._codes[glyph, text]

    def embed(self) -> None:
        """Put the glyphs that were used into the file."""
        glyphs = sorted(self._glyphs.items())
        digest = hashlib.sha256(repr(glyphs).encode()).digest()
        tag = "".join(chr(ord("A") + byte % 26) for byte in digest[:6])
        own_name = self._face.get_name(uharfbuzz.OTNameIdPredefined.POSTSCRIPT_NAME) or "Font"
        name = Name(f"/{tag}+{own_name}")
        extents = self._font.get_font_extents("ltr")
        descriptor = Dictionary(
            Type=Name.FontDescriptor,
            FontName=name,
            Flags=_SYMBOLIC,
            FontBBox=[-500, extents.descender, 1500, extents.ascender],
            ItalicAngle=-12 if self._is_italic else 0,
            Ascent=min(extents.ascender, 880),
            Descent=max(extents.descender, -220),
            CapHeight=700,
            StemV=80,
        )
        widths = ((code, [self._font.get_glyph_h_advance(glyph)]) for code, (glyph, _) in glyphs)
        font = Dictionary(
            Type=Name.Font,
            BaseFont=name,
            CIDSystemInfo=Dictionary(
                Registry=String("Adobe"), Ordering=String("Identity"), Supplement=0
            ),
            W=Array([item for pair in widths for item in pair]),
        )
        subset = self._subset()
        if self._is_truetype:
            font.Subtype = Name.CIDFontType2
            numbers = b"".join(glyph.to_bytes(2) for _, (glyph, _) in glyphs)
            font.CIDToGIDMap = self._pdf.make_stream(b"\0\0" + numbers)
            program = subset.blob.data
            descriptor.FontFile2 = self._pdf.make_stream(program, Length1=len(program))
        else:
            font.Subtype = Name.CIDFontType0
            descriptor.FontFile3 = self._pdf.make_stream(subset.blob.data, Subtype=Name.OpenType)
        font.FontDescriptor = self._pdf.make_indirect(descriptor)
        self._dictionary.BaseFont = name
        self._dictionary.Encoding = Name("/Identity-H")
        self._dictionary.DescendantFonts = [self._pdf.make_indirect(font)]
        self._dictionary.ToUnicode = self._pdf.make_stream(self._to_unicode())

    def _subset(self) -> uharfbuzz.Face:
        wanted = uharfbuzz.SubsetInput()
        flags = uharfbuzz.SubsetFlags
        wanted.flags = flags.RETAIN_GIDS | flags.NO_LAYOUT_CLOSURE | flags.CFF_IDENTITY_CHARSET
        wanted.glyph_set.update({glyph for glyph, _ in self._codes})
        wanted.drop_table_tag_set.update({int.from_bytes(tag) for tag in _LAYOUT_TABLES})
        return uharfbuzz.subset(self._face, wanted)

    def _to_unicode(self) -> bytes:
        # A glyph that is a further part of a letter has no text of its own.
        entries = [
            b"<%04x> %b" % (code, hex_string((text or "\u200b").encode("utf-16-be")))
            for code, (_, text) in sorted(self._glyphs.items())
        ]
        blocks = (entries[at : at + _CMAP_BLOCK] for at in range(0, len(entries), _CMAP_BLOCK))
        return _CMAP % b"\n".join(
            b"%d beginbfchar\n%b\nendbfchar" % (len(block), b"\n".join(block)) for block in blocks
        )


def _unpacked(face: FontFace) -> bytes:
    """Return a font file as HarfBuzz reads it. Those that we download are packed for the web."""
    data = face.path.read_bytes()
    if not data.startswith(b"wOF"):
        return data
    from fontTools.ttLib import TTFont

    font = TTFont(io.BytesIO(data))
    font.flavor = None
    file = io.BytesIO()
    font.save(file)
    return file.getvalue()


@dataclass
class _Typeface:
    """The fonts that have been needed for one look, and what they have shaped."""

    style: FontStyle
    fonts: dict[bool, list[_EmbeddedFont]] = field(default_factory=lambda: {False: [], True: []})
    letters: dict[str, tuple[_EmbeddedFont | SourceFont | None, str]] = field(default_factory=dict)
    shaped: dict[tuple[str, bool], list[Shaped]] = field(default_factory=dict)


class TextFonts:
    """Shapes the translations of one file, each letter in the first font that has it."""

    def __init__(
        self,
        pdf: Pdf,
        shared: SharedResources,
        originals: SourceFonts,
        find_fonts: FontFinder,
        language: str,
    ) -> None:
        self._pdf = pdf
        self._shared = shared
        self._originals = originals
        self._find_fonts = find_fonts
        self._is_ideographic = "Han" in scripts_of(language)
        self._embedded: dict[FontFace, _EmbeddedFont] = {}
        self._like_sizes: dict[SourceFont, float] = {}
        self._typefaces: dict[tuple[bool, bool, str], _Typeface] = {}

    def shape(self, text: str, style: FontStyle, *, backwards: bool = False) -> list[Shaped]:
        """Return the glyphs of a text that runs in one direction, from left to right."""
        look = (style.bold, style.italic, style.family)
        if look not in self._typefaces:
            self._typefaces[look] = _Typeface(style)
        typeface = self._typefaces[look]
        if (text, backwards) not in typeface.shaped:
            chosen = (self._choose(letter, typeface) for letter in text)
            parts = []
            for font, group in groupby(chosen, lambda choice: choice[0]):
                letters = "".join(letter for _, letter in group)
                if isinstance(font, _EmbeddedFont):
                    parts.append(list(font.shape(letters, backwards=backwards)))
                elif font:
                    parts.append([in_original_font(letters[:: -1 if backwards else 1], font)])
            ordered = reversed(parts) if backwards else parts
            typeface.shaped[text, backwards] = [shaped for part in ordered for shaped in part]
        return typeface.shaped[text, backwards]

    def like_size(self, original: SourceFont) -> float:
        """Return the share of a font's size at which ours looks as large, as Calibri is small."""
        if original not in self._like_sizes:
            letters = "".join(letter for letter in _COMMON_LETTERS if original.spell(letter))
            share = 1.0
            if len(letters) > 3 and not self._is_ideographic:
                ours = sum(shaped.width for shaped in self.shape(letters, original.style))
                share = in_original_font(letters, original).width / original.scale / ours
            self._like_sizes[original] = min(max(round(share, 2), SMALLEST_LIKE_SIZE), 1)
        return self._like_sizes[original]

    def _choose(
        self, letter: str, typeface: _Typeface
    ) -> tuple[_EmbeddedFont | SourceFont | None, str]:
        """Return a letter's font, and the letter or its stand-in. A sign may have none."""
        if letter not in typeface.letters:
            # A Chinese name must not bring its font to the Latin text that follows it.
            fonts = typeface.fonts[is_unspaced(letter) and not self._is_ideographic]
            failure = None
            if not any(font.has(letter) for font in fonts):
                try:
                    fonts += self._load(letter, typeface.style, is_first=not fonts)
                except ModelError as error:
                    failure = error
            stand_ins = (letter, letter.translate(FULL_WIDTH_TO_ASCII))
            found = ((font, form) for form in stand_ins for font in fonts if font.has(form))
            originals = self._originals.by_name.values()
            own = ((font, letter) for font in originals if font.spell(letter))
            choice = next(found, None) or next(own, None)
            if failure and not choice:
                raise failure
            typeface.letters[letter] = choice or (None, letter)
        return typeface.letters[letter]

    def _load(self, letter: str, style: FontStyle, *, is_first: bool) -> list[_EmbeddedFont]:
        text = f"一{letter}" if is_first and self._is_ideographic else letter
        faces = self._find_fonts(text, bold=style.bold, italic=style.italic, family=style.family)
        for face in faces:
            if face not in self._embedded:
                self._embedded[face] = _EmbeddedFont(face, self._pdf, self._shared)
        return [self._embedded[face] for face in faces]

    def embed(self) -> None:
        """Put the fonts into the file, once all text has been shaped."""
        for font in self._embedded.values():
            font.embed()


def in_original_font(text: str, font: SourceFont) -> Shaped:
    """Return a text's glyphs in one of the file's own fonts, which must be able to `spell` it."""
    glyphs = font.spell(text) or []
    codes = b"".join(glyph.code for glyph in glyphs)
    width = sum(glyph.width_ems for glyph in glyphs)
    return Shaped(font.name, hex_string(codes), width, is_italic=True)
