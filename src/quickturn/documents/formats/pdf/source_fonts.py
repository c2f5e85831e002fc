"""The fonts of the file that is read: the text and the width of each code, and how each looks.

PDF has a dozen ways to say what a code means. PDFium knows them all, so each code that the file
uses is shown once on a specimen page, and PDFium reads that.
"""

import io
import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

import pikepdf
import regex
import uharfbuzz
from pikepdf import Dictionary, Stream

from quickturn.documents.formats.pdf import pdfium
from quickturn.documents.formats.pdf.elements import UNKNOWN, FontStyle
from quickturn.documents.formats.pdf.objects import (
    SharedResources,
    copy_of,
    entry,
    items_of,
    name_of,
    number_of,
)
from quickturn.documents.formats.pdf.syntax import hex_string, strings_and_numbers
from quickturn.documents.images.typesetting import Family
from quickturn.text.lines import is_unspaced

# In a font's name
_BOLD = re.compile(
    r"bold|black|heavy|demi|(?<!futura)-medi|cmbx|sfbx|-[bm]d|\.bi?\b", re.IGNORECASE
)
_ITALIC = re.compile(r"ital|oblique|cmti|sfti|-\w*it\b|\.b?i\b", re.IGNORECASE)
_FIXED_PITCH = re.compile(r"mono(?!type)|courier|consol|menlo|cmtt|sftt|monl", re.IGNORECASE)
_SANS = re.compile(r"sans|arial|helvet|gothic|grotes|hei|cmss|calibri|verdana", re.IGNORECASE)
_SERIF = re.compile(
    r"serif|times|roman|rom(?=no)|georgia|garamond|cambria|palat|minion|century|baskerv|caslon"
    r"|antiqua|bookman|charter|libertine|cm(?:r|bx|ti|csc)\d|sf(?:rm|bx|ti)|song|sun\b|ming|mincho",
    re.IGNORECASE,
)
_MATHS = re.compile(r"math|cm(?:mi|sy|ex)|ms[ab]m|[pt]x(?:mi|sy|ex)|mt(?:mi|sy|ex)", re.IGNORECASE)
_PICTORIAL = re.compile(r"dings|dingbats|awesome|icons", re.IGNORECASE)
# Journals that are set with Advent number their fonts, and put signs on letters: Z may be "=".
_NUMBERED = re.compile(r"/?AdvPS?[0-9A-F]+ ")
# Flags of a font's descriptor
_HAS_SERIFS = 1 << 1
_IS_ITALIC = 1 << 6
_IS_BOLD = 1 << 18

# How the encodings that PDF names cut a string into codes. The others have two bytes a code.
_MIXED_ENCODINGS = (
    ("UTF16", rb"[\xd8-\xdb]...|..?"),
    ("UTF32", rb".{1,4}"),
    ("UTF8", rb".[\x80-\xbf]*"),
    ("RKSJ", rb"[\x81-\x9f\xe0-\xfc].|."),
    ("GBK2K", rb"[\x81-\xfe]\d..|[\x81-\xfe].|."),
    ("EUC|B5|UHC", rb"[\x81-\xfe].|."),
)
_ONE_BYTE = re.compile(rb".", re.DOTALL)
_CODE_SPACE = re.compile(rb"begincodespacerange([^n]*+)")

_BOX_OR_BULLET = regex.compile(r"[•‣◦\u25a0-\u25ff\u2610-\u2612\u2700-\u27bf]")
_SYMBOL = regex.compile(rf"(?V1)[\p{{Co}}\p{{Cc}}\p{{So}}--[®©™°№℃\u3200-\u33ff]]|{UNKNOWN}")
# Ligatures, Arabic's joined forms, and the radicals that some fonts name for ideographs
_COMPATIBILITY_FORM = regex.compile(r"[\ufb00-\ufdff\ufe70-\ufefc\u2f00-\u2fdf]")

_SPECIMEN_SIZE_PT = 10
_SPECIMEN_ROW_PT = 100
_SPECIMEN_SPACING_PT = 4  # or PDFium would take a glyph with no width for a repeat of the last


class GlyphKind(IntEnum):
    """The part that a glyph can play in a line."""

    LETTER = 0
    SPACE = 1
    DOT = 2  # or an underscore: in a row they lead the eye, or make a blank to fill in
    BULLET = 3  # or a box to tick
    SYMBOL = 4  # which is not translated, and which only its own font may be able to draw
    IDEOGRAPH = 5  # a run of its own, as bold ones are drawn again in groups of any length


class Glyph(NamedTuple):
    """One code of a font."""

    code: bytes
    text: str
    width_ems: float
    kind: GlyphKind


class SourceFont:
    """A font of the file. `note` each string that is shown in it, then `learn`, then `glyphs`."""

    def __init__(self, font: Dictionary, name: bytes) -> None:
        self.name = name  # among the `SharedResources`
        self._font = font
        encoding = font.get("/Encoding")
        self._code = _code_pattern(encoding) if font.get("/Subtype") == "/Type0" else None
        self.is_vertical = name_of(encoding).endswith("V") or entry(encoding, "/WMode") == 1
        self._glyphs: dict[bytes, Glyph] = {}
        self._by_text: dict[str, Glyph] = {}
        self._noted: set[bytes] = set()
        self._shows_words = False
        self.style = FontStyle()
        self.scale = 1.0  # of its letters, to the size that the content gives

    def note(self, string: bytes) -> None:
        """Record the codes of a string."""
        codes = self._split(string)
        self._noted.update(codes)
        self._shows_words |= len(codes) > 2

    def glyphs(self, string: bytes) -> list[Glyph]:
        """Return the glyphs of a string."""
        return [self._glyphs[code] for code in self._split(string)]

    def spell(self, text: str) -> list[Glyph] | None:
        """Return the glyphs for a text, if the file shows all of them somewhere."""
        if not self._by_text.keys() >= set(text):
            return None
        return [self._by_text[letter] for letter in text]

    def _split(self, string: bytes) -> list[bytes]:
        return (self._code or _ONE_BYTE).findall(string)

    def learn(self) -> None:
        """Find out what the codes that were noted mean, and how the font looks."""
        codes = sorted(self._noted)
        if not codes:
            return
        descendants = items_of(self._font.get("/DescendantFonts"))
        descriptor = entry(descendants[0] if descendants else self._font, "/FontDescriptor")
        name = f"{name_of(self._font.get('/BaseFont'))} {_embedded_name(descriptor)}"
        name = re.sub(r"[A-Z]{6}\+", "", name)  # the tag of a subset
        is_pictorial = bool(_PICTORIAL.search(name))
        found = list(self._read_specimen(codes))
        # A font for one sign, such as the rupee's, puts it on a key that is seldom used.
        is_one_sign = "rupee" in name.lower() or {text for _, text, _ in found} <= set("`~^ ")
        has_only_signs = is_one_sign or (_NUMBERED.match(name) and not self._shows_words)
        for code, text, width in found:
            kind = _kind_of(text, is_pictorial)
            if has_only_signs and kind is GlyphKind.LETTER:
                kind = GlyphKind.SYMBOL
            self._glyphs[code] = Glyph(code, text, width, kind)
        self._by_text = {glyph.text: glyph for glyph in self._glyphs.values()}
        widths = {text: glyph.width_ems for text, glyph in self._by_text.items()}
        self.style = _style_of(name, descriptor, widths)
        if self._font.get("/Subtype") == "/Type3":  # its glyphs may be drawn at any scale
            letters = [width for text, width in widths.items() if text.isalnum() and width > 0]
            usual = sum(letters) / len(letters) if letters else 0.5
            self.scale = 1 if 0.3 < usual < 1.2 else usual / 0.55

    def _read_specimen(self, codes: list[bytes]) -> Iterable[tuple[bytes, str, float]]:
        """Yield each code with its text and width. The second string of a row shows the width."""
        content = [b"BT /F %d Tf %d Tc" % (_SPECIMEN_SIZE_PT, _SPECIMEN_SPACING_PT)]
        for row, code in enumerate(codes):
            string = hex_string(code)
            place = b"1 0 0 1 0 %d Tm" % (row * _SPECIMEN_ROW_PT)
            content.append(b"%b [%b %b] TJ %b Tj" % (place, string, string, string))
        file = io.BytesIO()
        with pikepdf.new() as specimen:
            page = specimen.add_blank_page()
            page.Resources = Dictionary(Font=Dictionary(F=specimen.copy_foreign(self._font)))
            page.Contents = specimen.make_stream(b"\n".join([*content, b"ET"]))
            unchanged = pikepdf.StreamDecodeLevel.none
            specimen.save(file, compress_streams=False, stream_decode_level=unchanged)
        rows, origins = pdfium.read_specimen(file.getvalue(), _SPECIMEN_ROW_PT)
        is_readable = len(origins) == 2 * len(codes)
        for row, code in enumerate(codes):
            if not is_readable:
                yield code, UNKNOWN, 0.5
                continue
            width = (origins[2 * row + 1][0] / 2 - _SPECIMEN_SPACING_PT) / _SPECIMEN_SIZE_PT
            thrice = "".join(rows.get(row, "").split()) or " "
            text = _normalised(thrice[: math.ceil(len(thrice) / 3)])
            if text == UNKNOWN:
                text = _normalised(self._by_glyph_name(code)) or (" " if code == b" " else UNKNOWN)
            yield code, text, -1 if self.is_vertical else width

    def _by_glyph_name(self, code: bytes) -> str:
        """Return the text that a glyph's name stands for. PDFium lacks some, such as ffi."""
        number = 0
        for item in items_of(entry(self._font, "/Encoding", "/Differences")):
            if isinstance(item, int):
                number = item
                continue
            if number == code[0]:
                from fontTools.agl import toUnicode  # its list is large, and seldom needed

                return str(toUnicode(name_of(item)[1:]))
            number += 1
        return ""


class SourceFonts:
    """The fonts of one file, by their names among its `SharedResources`."""

    def __init__(self, pdf: pikepdf.Pdf, shared: SharedResources) -> None:
        self._pdf = pdf
        self._shared = shared
        self.by_name: dict[bytes, SourceFont] = {}

    def get(self, font: Any) -> SourceFont:
        """Return the font with a dictionary. Readers use Helvetica for one that is missing."""
        if not isinstance(font, Dictionary):
            name = pikepdf.Name
            font = Dictionary(Type=name.Font, Subtype=name.Type1, BaseFont=name.Helvetica)
        shared_name = self._shared.name("/Font", font)
        if shared_name not in self.by_name:
            indirect = font if font.is_indirect else self._pdf.make_indirect(copy_of(font))
            self.by_name[shared_name] = SourceFont(indirect, shared_name)
        return self.by_name[shared_name]


def _code_pattern(encoding: Any) -> re.Pattern[bytes]:
    """Return a pattern that matches one code of a composite font."""
    choices = []
    if isinstance(encoding, Stream):
        ranges = b" ".join(_CODE_SPACE.findall(encoding.read_bytes()))
        bounds = [item for item in strings_and_numbers(ranges) if isinstance(item, bytes)]
        for low, high in zip(bounds[::2], bounds[1::2], strict=False):
            pairs = (sorted(pair) for pair in zip(low, high, strict=False))
            choices.append(b"".join(rb"[\x%02x-\x%02x]" % (least, most) for least, most in pairs))
    else:
        name = name_of(encoding)
        choices = [code for family, code in _MIXED_ENCODINGS if re.search(family, name)][:1]
    return re.compile(b"|".join([*filter(None, choices), rb"..?"]), re.DOTALL)


def _normalised(text: str) -> str:
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if _COMPATIBILITY_FORM.search(text):
        return unicodedata.normalize("NFKC", text)
    return text.replace("\xad", "-")  # it is drawn, so it is no longer soft


def _kind_of(text: str, is_pictorial: bool) -> GlyphKind:
    if text.isspace() or text in ("\u200b", "\ufeff"):
        return GlyphKind.SPACE
    if is_pictorial or _BOX_OR_BULLET.fullmatch(text):
        return GlyphKind.BULLET
    if text in (".", "_", "…"):
        return GlyphKind.DOT
    if is_unspaced(text) and unicodedata.east_asian_width(text[0]) in "WF":
        return GlyphKind.IDEOGRAPH
    return GlyphKind.SYMBOL if _SYMBOL.search(text) else GlyphKind.LETTER


def _embedded_name(descriptor: Any) -> str:
    """Return the name inside a TrueType font, since some programs call every font F1 or F2."""
    program = entry(descriptor, "/FontFile2")
    if isinstance(program, Stream):
        with suppress(pikepdf.PikepdfError):
            face = uharfbuzz.Face(program.read_bytes())
            return face.get_name(uharfbuzz.OTNameIdPredefined.POSTSCRIPT_NAME) or ""
    return ""


def _style_of(name: str, descriptor: Any, widths: dict[str, float]) -> FontStyle:
    flags = int(number_of(entry(descriptor, "/Flags")))
    is_heavy = number_of(entry(descriptor, "/FontWeight")) >= 600 or flags & _IS_BOLD
    latin = {round(width, 2) for text, width in widths.items() if text.isascii() and text.isalpha()}
    has_narrow_and_wide = widths.keys() & set("iltrI") and widths.keys() & set("mwMWODN")
    family: Family = "sans"
    # The Latin letters of a Chinese font are all half an em wide, and are no typewriter's.
    if _FIXED_PITCH.search(name) or (has_narrow_and_wide and len(latin) == 1 and latin != {0.5}):
        family = "mono"
    elif not _SANS.search(name) and (_SERIF.search(name) or flags & _HAS_SERIFS):
        family = "serif"
    return FontStyle(
        bold=bool(_BOLD.search(name) or is_heavy),
        italic=bool(_ITALIC.search(name) or flags & _IS_ITALIC),
        family=family,
        maths=bool(_MATHS.search(name)),
    )
