"""Typesetting: finds fonts that have a text's glyphs, fits it into a box and draws it as a mask."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np
import regex
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, features

from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError, ModelError
from quickturn.text.languages import base_code
from quickturn.text.scripts import HAN_CHARACTER, UNSPACED_SCRIPTS

# Fonts

Family = Literal["sans", "serif", "mono"]  # of a font


class _CjkFonts(NamedTuple):
    """The fonts of one language. The same character has different forms in each."""

    noto_index: int  # of its face in Noto's collection
    others: tuple[str, ...]
    download: str


_FILE_STEMS: dict[Family, tuple[str, str, str]] = {
    "sans": ("LiberationSans", "arial", "Arial"),
    "serif": ("LiberationSerif", "times", "TimesNewRoman"),
    "mono": ("LiberationMono", "cour", "CourierNew"),
}
# Each family is its file names, regular and then bold, on Linux, Windows or macOS. These also have
# their italic and bold italic, and the widths of Arial, Times and Courier, which most files use.
_LIKE_FAMILIES: dict[Family, tuple[str, ...]] = {
    family: (
        " ".join(f"{linux}-{face}.ttf" for face in ("Regular", "Bold", "Italic", "BoldItalic")),
        " ".join(f"{windows}{face}.ttf" for face in ("", "bd", "i", "bi")),
        " ".join(f"{macos}{face}.ttf" for face in ("", "Bold", "Italic", "BoldItalic")),
    )
    for family, (linux, windows, macos) in _FILE_STEMS.items()
}
_OTHER_FAMILIES: dict[Family, tuple[str, ...]] = {
    "sans": (),
    "serif": ("NotoSerif-Regular.ttf NotoSerif-Bold.ttf", "DejaVuSerif.ttf DejaVuSerif-Bold.ttf"),
    "mono": ("DejaVuSansMono.ttf DejaVuSansMono-Bold.ttf",),
}
_GENERAL_FAMILIES = (
    *_LIKE_FAMILIES["sans"],
    "NotoSans-Regular.ttf NotoSans-Bold.ttf", "DejaVuSans.ttf DejaVuSans-Bold.ttf",
    "Nirmala.ttf NirmalaB.ttf", "LeelawUI.ttf LeelaUIb.ttf", "ArialUnicode.ttf",
)  # fmt: skip
_NOTO_CJK_FAMILY = "NotoSansCJK-Regular.ttc NotoSansCJK-Bold.ttc"
_NOTO_SERIF_CJK_FAMILY = "NotoSerifCJK-Regular.ttc NotoSerifCJK-Bold.ttc"
_CJK_FONTS = {
    "zh-Hans": _CjkFonts(
        2, ("msyh.ttc msyhbd.ttc", "HiraginoSansGB.ttc", "wqy-microhei.ttc"), "noto-sans-sc"
    ),
    "zh-Hant": _CjkFonts(
        3, ("msjh.ttc msjhbd.ttc", "STHeitiLight.ttc STHeitiMedium.ttc"), "noto-sans-tc"
    ),
    "ja": _CjkFonts(0, ("YuGothR.ttc YuGothB.ttc", "meiryo.ttc meiryob.ttc"), "noto-sans-jp"),
    "ko": _CjkFonts(1, ("malgun.ttf malgunbd.ttf", "AppleSDGothicNeo.ttc"), "noto-sans-kr"),
}
# The fonts of the model catalog, and the characters for which each is downloaded
_DOWNLOADS = {
    "noto-sans": r"[\p{Latin}\p{Greek}\p{Cyrillic}\p{Devanagari}\p{Sc}!-~]",
    "noto-sans-jp": r"[\p{Hiragana}\p{Katakana}]",
    "noto-sans-kr": r"\p{Hangul}",
    "noto-sans-sc": r"\p{Han}",
    "noto-sans-tc": r"\p{Han}",
    "noto-sans-arabic": r"\p{Arabic}",
    "noto-sans-hebrew": r"\p{Hebrew}",
    "noto-sans-thai": r"\p{Thai}",
}
# Some fonts' web subsets lack full-width punctuation, and ASCII's then stands in.
FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


@dataclass(frozen=True)
class FontFace:
    """One face of a font file."""

    path: Path
    index: int = 0  # in a collection

    def load(self, size_px: float) -> ImageFont.FreeTypeFont:
        """Return Pillow's font at that size."""
        return _load_font(self, size_px)

    def has_glyph(self, character: str) -> bool:
        """Whether it can draw the character."""
        return _has_glyph(self, character)


class FontFinder(Protocol):
    """Finds the fonts that together have a text's glyphs, the main one first."""

    def __call__(
        self, text: str, /, *, bold: bool, italic: bool = False, family: Family = "sans"
    ) -> Sequence[FontFace]: ...


def find_fonts(
    models: ModelRegistry,
    text: str,
    language: str,
    *,
    bold: bool = False,
    italic: bool = False,
    family: Family = "sans",
) -> list[FontFace]:
    """Return fonts that together have a text's glyphs, the main one first.

    It tries the `font` setting, then the system's fonts, then Noto, so it may block to download.
    A sign that no font has is left out, but a letter is an error. Where the system lacks `italic`
    or the `family`, it gives an upright or a sans-serif font.
    """
    missing = {letter for letter in text if letter.isprintable() and not letter.isspace()} or {"a"}
    missing |= {letter.translate(FULL_WIDTH_TO_ASCII) for letter in missing}
    faces = []

    def take_useful(candidates: Iterable[FontFace]) -> None:
        for face in candidates:
            if found := set(filter(face.has_glyph, missing)):
                faces.append(face)
                missing.difference_update(found)
            if not missing:
                return

    if own := models.settings.font:
        if not _can_load(FontFace(own)):
            raise InputError(f"Bad setting 'font': {own.name} is not a font file that can be read.")
        take_useful([FontFace(own)])
    if missing:
        prefer_cjk = bool(HAN_CHARACTER.search(text))
        take_useful(_installed_faces(language, family, bold, italic, prefer_cjk=prefer_cjk))
    preferred = _cjk_fonts(language).download
    for name in sorted(_DOWNLOADS, key=lambda name: name != preferred):
        if regex.search(_DOWNLOADS[name], "".join(missing)):
            take_useful(_downloaded_faces(models, name, bold))
    if letters := [letter for letter in missing if letter.isalpha()]:
        raise ModelError(
            f"No font here has the letter U+{ord(min(letters)):04X}. "
            "Install a font for the language, or name one in the `font` setting.",
            code="font_unavailable",
        )
    return faces


def _cjk_fonts(language: str) -> _CjkFonts:
    return _CJK_FONTS.get(language) or _CJK_FONTS.get(base_code(language), _CJK_FONTS["zh-Hans"])


def _installed_faces(
    language: str, like: Family, bold: bool, italic: bool, *, prefer_cjk: bool
) -> Iterator[FontFace]:
    """Yield a face of each known family that the system has, the most suitable first."""
    files = system_fonts()
    cjk_fonts = _cjk_fonts(language)
    noto = [_NOTO_SERIF_CJK_FAMILY, _NOTO_CJK_FAMILY] if like == "serif" else [_NOTO_CJK_FAMILY]
    cjk = [*noto, *cjk_fonts.others]
    general = [*_LIKE_FAMILIES[like], *_OTHER_FAMILIES[like], *_GENERAL_FAMILIES]
    families = [*cjk, *general] if prefer_cjk else [*general, *cjk]
    for name in files:
        if regex.fullmatch(r"notosans\w+-regular\.[ot]tf", name):  # Noto for some other script
            families.append(f"{name} {name.replace('regular', 'bold')}")
    for family in families:
        names = family.lower().split()
        wanted = [*names[bold + 2 * italic :][:1], *names[bold:][:1], names[0]]
        if path := next((files[name] for name in wanted if name in files), None):
            face = FontFace(path, cjk_fonts.noto_index if family in noto else 0)
            if _can_load(face):
                yield face


def _downloaded_faces(models: ModelRegistry, name: str, bold: bool) -> list[FontFace]:
    """Return the subsets that a font of the catalog comes in, the Latin ones first."""
    files = models.store.path(name, "font").parent.glob(f"*-{700 if bold else 400}-*")
    ordered = sorted(files, key=lambda file: ("latin" not in file.name, file.name))
    return [FontFace(file) for file in ordered]


@cache
def system_fonts() -> dict[str, Path]:
    """Return the system's font files by name, in lower case and without spaces."""
    if sys.platform == "win32":
        folders = [f"{os.environ.get('WINDIR', 'C:/Windows')}/Fonts"]
    elif sys.platform == "darwin":
        folders = ["/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"]
    else:
        folders = ["/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"]
    files = (file for folder in folders for file in sorted(Path(folder).expanduser().rglob("*.*")))
    return {file.name.lower().replace(" ", ""): file for file in files}


def _can_load(face: FontFace) -> bool:
    try:
        face.load(16)
    except OSError:
        return False
    return True


@lru_cache(maxsize=64)
def _load_font(face: FontFace, size_px: float) -> ImageFont.FreeTypeFont:
    return ImageFont.FreeTypeFont(face.path, size_px, face.index)


@lru_cache(maxsize=1 << 16)
def _has_glyph(face: FontFace, character: str) -> bool:
    # A font draws whatever it lacks as it draws a code point that is no character.
    return _glyph_bitmap(face, character) != _glyph_bitmap(face, "\U0010ffff")


@lru_cache(maxsize=256)
def _glyph_bitmap(face: FontFace, character: str) -> bytes:
    return bytes(_load_unshaped(face).getmask(character))


@lru_cache(maxsize=64)
def _load_unshaped(face: FontFace) -> ImageFont.FreeTypeFont:
    return ImageFont.FreeTypeFont(face.path, 12, face.index, layout_engine=ImageFont.Layout.BASIC)


# Fitting and drawing. A length in ems is a multiple of the font's size.

MEASURED_PX = 64  # widths are measured once at this size, and scaled
SMALLEST_PX = 5
SHRINK_STEP = 0.95
ASCENT_EMS = 0.78  # from the top of the letters to the baseline
TIGHT_LEADING = 1.12

_OPENING = r"\p{Ps}\p{Pi}"
_CLOSING = r"\p{Pe}\p{Pf}，。、；：！？,.!?:;%"
# A word, or a character of a script without spaces, with its punctuation. Labels are narrow, so
# unlike `text.lines` this also breaks after a slash or a hyphen.
_UNBREAKABLE = regex.compile(
    rf"[{_OPENING}]*(?:(?=[{UNSPACED_SCRIPTS}])\X|[^\s{UNSPACED_SCRIPTS}][^\s{UNSPACED_SCRIPTS}/-]*"
    rf"[/-]*)[{_CLOSING}]* ?"
)
_RIGHT_TO_LEFT = regex.compile(r"[\p{Arabic}\p{Hebrew}]")
_NEEDS_SHAPING = regex.compile(r"[\p{Arabic}\p{Hebrew}\u0900-\u0dff\p{Khmer}\p{Myanmar}]")


@dataclass(frozen=True)
class TextLayout:
    """A text broken into lines, at the size at which it will be drawn."""

    lines: tuple[str, ...]
    size_px: float
    leading: float  # from one baseline to the next, in ems
    width: float

    @property
    def height(self) -> float:
        return self.size_px * (1 + self.leading * (len(self.lines) - 1))


class Typesetter:
    """Lays out and draws one text, each character in the first of the fonts that has it."""

    def __init__(self, text: str, faces: Sequence[FontFace]) -> None:
        if _NEEDS_SHAPING.search(text) and not features.check_feature("raqm"):
            raise ModelError(
                "Drawing this script needs the FriBiDi library (libfribidi), which is missing.",
                code="font_unavailable",
            )
        self._face_of: dict[str, FontFace | None] = {}
        drawable = []
        for character in text:
            face = _first_with_glyph(faces, character)
            if face is None:
                character = character.translate(FULL_WIDTH_TO_ASCII)
                face = _first_with_glyph(faces, character)
            self._face_of[character] = face
            if face or character.isspace():
                drawable.append(character)
        self._face_of[" "] = faces[0] if faces else None
        text = " ".join("".join(drawable).split())
        self.right_to_left = bool(_RIGHT_TO_LEFT.search(text))
        self._words: list[str] = _UNBREAKABLE.findall(text)
        self._widths_ems: dict[str, float] = {}

    def fit(self, size_px: float, leading: float, width: float, height: float) -> TextLayout:
        """Return the largest layout that fits a box, starting from a size and a leading.

        Lines close up before letters shrink, and words break only where they would be tiny.
        """
        words = self._words
        break_words_from_px = max(size_px * 0.4, SMALLEST_PX)
        while True:
            lines, widest_ems = self._wrap(words, width / size_px)
            for spacing in (leading, (leading + TIGHT_LEADING) / 2, TIGHT_LEADING):
                layout = TextLayout(lines, size_px, spacing, widest_ems * size_px)
                if layout.height <= height and layout.width <= width:
                    return layout
            if size_px <= SMALLEST_PX:
                return layout
            size_px = max(size_px * SHRINK_STEP, SMALLEST_PX)
            if size_px <= break_words_from_px:
                words = self._break_long_words(words, width / size_px)

    def draw(self, layout: TextLayout, alignment: float, margin_px: int) -> NDArray[np.uint8]:
        """Draw a layout as a mask. `alignment` is 0 for left, 0.5 for centre and 1 for right."""
        size = (round(layout.width) + 2 * margin_px, round(layout.height) + 2 * margin_px)
        mask = Image.new("L", size)
        canvas = ImageDraw.Draw(mask)
        size_px = round(layout.size_px * 4) / 4  # so that fewer sizes are loaded
        direction = "rtl" if self.right_to_left else None
        for index, line in enumerate(layout.lines):
            runs = []
            for text, face in self._runs(line):
                font = face.load(size_px)
                runs.append((text, font, font.getlength(text)))
            x = margin_px + (layout.width - sum(length for _, _, length in runs)) * alignment
            baseline = margin_px + round(layout.size_px * (ASCENT_EMS + index * layout.leading))
            if self.right_to_left:
                runs.reverse()
            for text, font, length in runs:
                canvas.text((round(x), baseline), text, 255, font, "ls", direction=direction)
                x += length
        return np.asarray(mask)

    def _wrap(self, words: Sequence[str], width_ems: float) -> tuple[tuple[str, ...], float]:
        """Break words into lines. Also return the width of the widest."""
        lines = [""]
        used = 0.0
        widest = 0.0
        for word in words:
            needed = self._width_ems(word.rstrip())
            if lines[-1] and used + needed > width_ems:
                lines.append("")
                used = 0
            lines[-1] += word
            widest = max(widest, used + needed)
            if word.endswith(" "):
                needed += self._width_ems(" ")
            used += needed
        return tuple(line.rstrip() for line in lines), widest

    def _break_long_words(self, words: Sequence[str], width_ems: float) -> list[str]:
        parts = []
        for word in words:
            if self._width_ems(word) <= width_ems:
                parts.append(word)
            else:
                parts += regex.findall(r"\X", word)
        return parts

    def _width_ems(self, text: str) -> float:
        if text not in self._widths_ems:
            lengths = (face.load(MEASURED_PX).getlength(run) for run, face in self._runs(text))
            self._widths_ems[text] = sum(lengths) / MEASURED_PX
        return self._widths_ems[text]

    def _runs(self, text: str) -> Iterator[tuple[str, FontFace]]:
        """Split a text into the stretches that have one font."""
        for face, characters in groupby(text, self._face_of.get):
            if face:
                yield "".join(characters), face


def _first_with_glyph(faces: Sequence[FontFace], character: str) -> FontFace | None:
    return next((face for face in faces if face.has_glyph(character)), None)
