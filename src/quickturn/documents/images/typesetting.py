"""Finds fonts, and fits a text into a box."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
import regex
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, features

from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError, ModelError
from quickturn.text.languages import base_code
from quickturn.text.scripts import UNSPACED_SCRIPTS

# File names on Linux, Windows and macOS, regular and then bold.
_GENERAL = (
    "LiberationSans-Regular.ttf LiberationSans-Bold.ttf", "arial.ttf arialbd.ttf",
    "NotoSans-Regular.ttf NotoSans-Bold.ttf", "DejaVuSans.ttf DejaVuSans-Bold.ttf",
    "Nirmala.ttf NirmalaB.ttf", "LeelawUI.ttf LeelaUIb.ttf", "ArialUnicode.ttf",
)  # fmt: skip
_NOTO_CJK = "NotoSansCJK-Regular.ttc NotoSansCJK-Bold.ttc"
# One character has different forms in each: the face in Noto's collection, others, and a download.
_IDEOGRAPHIC = {
    "zh-Hans": (2, ("msyh.ttc msyhbd.ttc", "HiraginoSansGB.ttc", "wqy-microhei.ttc"), "sc"),
    "zh-Hant": (3, ("msjh.ttc msjhbd.ttc", "STHeitiLight.ttc STHeitiMedium.ttc"), "tc"),
    "ja": (0, ("YuGothR.ttc YuGothB.ttc", "meiryo.ttc meiryob.ttc"), "jp"),
    "ko": (1, ("malgun.ttf malgunbd.ttf", "AppleSDGothicNeo.ttc"), "kr"),
}
_DOWNLOADS = {
    "noto-sans": r"[\p{Latin}\p{Greek}\p{Cyrillic}\p{Devanagari}\p{Sc}!-~]",
    "noto-sans-jp": r"[\p{Hiragana}\p{Katakana}]", "noto-sans-kr": r"\p{Hangul}",
    "noto-sans-sc": r"\p{Han}", "noto-sans-tc": r"\p{Han}", "noto-sans-arabic": r"\p{Arabic}",
    "noto-sans-hebrew": r"\p{Hebrew}", "noto-sans-thai": r"\p{Thai}",
}  # fmt: skip

# Some fonts' web subsets lack full-width punctuation, and ASCII's then stands in.
NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


@dataclass(frozen=True)
class FontFace:
    path: Path
    index: int = 0  # in a collection

    def at(self, size_px: float) -> ImageFont.FreeTypeFont:
        return _open(self, size_px)

    def has(self, character: str) -> bool:
        return _has(self, character)


def faces_for(
    models: ModelRegistry, text: str, language: str, *, bold: bool = False
) -> list[FontFace]:
    """The main one first. It blocks, and may download. A sign that no font has is left out."""
    missing, faces = {c for c in text if c.isprintable() and not c.isspace()} or {"a"}, []
    missing |= {c.translate(NARROW) for c in missing}

    def take(candidates: Iterator[FontFace]) -> None:
        while missing and (face := next(candidates, None)):
            if found := set(filter(face.has, missing)):
                faces.append(face)
                missing.difference_update(found)

    if own := models.settings.font:
        if not _opens(FontFace(own)):
            raise InputError(f"Bad setting 'font': {own.name} is not a font file that can be read.")
        take(iter([FontFace(own)]))
    take(_installed(language, bold=bold, ideographs=bool(regex.search(r"\p{Han}", text))))
    usual = f"noto-sans-{_ideographic(language)[2]}"
    for name, script in sorted(_DOWNLOADS.items(), key=lambda item: item[0] != usual):
        if regex.search(script, "".join(missing)):
            files = models.store.path(name, "font").parent.glob(f"*-{700 if bold else 400}-*")
            take(
                map(FontFace, sorted(files, key=lambda file: ("latin" not in file.name, file.name)))
            )
    if letters := sorted(filter(str.isalpha, missing)):
        raise ModelError(
            f"No font here has the letter U+{ord(letters[0]):04X}. "
            "Install a font for the language, or name one in the `font` setting.",
            code="font_unavailable",
        )
    return faces


def _ideographic(language: str) -> tuple[int, Sequence[str], str]:
    return _IDEOGRAPHIC.get(language) or _IDEOGRAPHIC.get(
        base_code(language), _IDEOGRAPHIC["zh-Hans"]
    )


def _installed(language: str, *, bold: bool, ideographs: bool) -> Iterator[FontFace]:
    files, (index, others, _) = system_fonts(), _ideographic(language)
    general, eastern = [(n, 0) for n in _GENERAL], [(_NOTO_CJK, index), *((n, 0) for n in others)]
    noto = (name for name in files if regex.fullmatch(r"notosans\w+-regular\.[ot]tf", name))
    scripts = [(f"{name} {name.replace('regular', 'bold')}", 0) for name in noto]
    for names, face_index in (eastern + general if ideographs else general + eastern) + scripts:
        weights = [files[name] for name in names.lower().split() if name in files]
        if weights and _opens(face := FontFace(weights[-1 if bold else 0], face_index)):
            yield face


@cache
def system_fonts() -> dict[str, Path]:
    """By file name, in lower case and without spaces."""
    if sys.platform == "win32":
        folders = [f"{os.environ.get('WINDIR', 'C:/Windows')}/Fonts"]
    elif sys.platform == "darwin":
        folders = ["/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"]
    else:
        folders = ["/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"]
    files = (file for folder in folders for file in sorted(Path(folder).expanduser().rglob("*.*")))
    return {file.name.lower().replace(" ", ""): file for file in files}


def _opens(face: FontFace) -> bool:
    with suppress(OSError):
        return bool(face.at(16))
    return False


@lru_cache(maxsize=64)
def _open(face: FontFace, size_px: float) -> ImageFont.FreeTypeFont:
    return ImageFont.FreeTypeFont(face.path, size_px, face.index)


@lru_cache(maxsize=1 << 16)
def _has(face: FontFace, character: str) -> bool:
    """A font draws whatever it lacks as it draws a code point that is no character."""
    return _glyph(face, character) != _glyph(face, "\U0010ffff")


@lru_cache(maxsize=256)
def _glyph(face: FontFace, character: str) -> bytes:
    return bytes(_plain(face).getmask(character))


@lru_cache(maxsize=64)
def _plain(face: FontFace) -> ImageFont.FreeTypeFont:
    return ImageFont.FreeTypeFont(face.path, 12, face.index, layout_engine=ImageFont.Layout.BASIC)


MEASURED_PX = 64  # widths are measured once at this size, and scaled
SMALLEST_PX, SHRINK = 5, 0.95
ASCENT = 0.78  # of the size, from the top of the ink to the baseline
TIGHT_LEADING = 1.12

_CLOSING, _OPENING = r"\p{Pe}\p{Pf}，。、；：！？,.!?:;%", r"\p{Ps}\p{Pi}"
# What may not be broken: a word, or a character of a script without spaces, with its punctuation.
_UNBROKEN = regex.compile(
    rf"[{_OPENING}]*(?:(?=[{UNSPACED_SCRIPTS}])\X|[^\s{UNSPACED_SCRIPTS}][^\s{UNSPACED_SCRIPTS}/-]*"
    rf"[/-]*)[{_CLOSING}]* ?"
)
_RIGHT_TO_LEFT = regex.compile(r"[\p{Arabic}\p{Hebrew}]")
_SHAPED = regex.compile(r"[\p{Arabic}\p{Hebrew}\u0900-\u0dff\p{Khmer}\p{Myanmar}]")


@dataclass(frozen=True)
class Layout:
    lines: tuple[str, ...]
    size_px: float
    leading: float  # from one baseline to the next, in sizes
    width: float

    @property
    def height(self) -> float:
        return self.size_px * (1 + self.leading * (len(self.lines) - 1))


class Typesetter:
    def __init__(self, text: str, faces: Sequence[FontFace]) -> None:
        if _SHAPED.search(text) and not features.check_feature("raqm"):
            message = (
                "Drawing this script needs the FriBiDi library (libfribidi), which is missing."
            )
            raise ModelError(message, code="font_unavailable")
        text = "".join(c if any(f.has(c) for f in faces) else c.translate(NARROW) for c in text)
        self._faces = {c: next((face for face in faces if face.has(c)), None) for c in set(text)}
        text = " ".join("".join(c for c in text if self._faces[c] or c.isspace()).split())
        self._faces[" "] = faces[0] if faces else None
        self.right_to_left = bool(_RIGHT_TO_LEFT.search(text))
        self._words: list[str] = _UNBROKEN.findall(text)
        self._widths: dict[str, float] = {}

    def fit(self, size_px: float, leading: float, width: float, height: float) -> Layout:
        """Lines close up before letters shrink, and words break only where they would be tiny."""
        words, whole_until_px = self._words, max(size_px * 0.4, SMALLEST_PX)
        while True:
            lines, widest = self._wrap(words, width / size_px)
            for spacing in leading, (leading + TIGHT_LEADING) / 2, TIGHT_LEADING:
                layout = Layout(lines, size_px, spacing, widest * size_px)
                if layout.height <= height and layout.width <= width:
                    return layout
            if size_px <= SMALLEST_PX:
                return layout
            size_px = max(size_px * SHRINK, SMALLEST_PX)
            if size_px <= whole_until_px:
                room = width / size_px
                parts = ([w] if self._width(w) <= room else regex.findall(r"\X", w) for w in words)
                words = [piece for pieces in parts for piece in pieces]

    def draw(self, layout: Layout, anchor: float, margin_px: int) -> NDArray[np.uint8]:
        """`anchor` is 0 to align lines left, 0.5 to centre them and 1 to align them right."""
        size = round(layout.width) + 2 * margin_px, round(layout.height) + 2 * margin_px
        canvas = ImageDraw.Draw(mask := Image.new("L", size))
        size_px = round(layout.size_px * 4) / 4
        for index, line in enumerate(layout.lines):
            runs = [(run, face.at(size_px)) for run, face in self._runs(line)]
            lengths = [font.getlength(run) for run, font in runs]
            x = margin_px + (layout.width - sum(lengths)) * anchor
            y = margin_px + round(layout.size_px * (ASCENT + index * layout.leading))
            direction, step = ("rtl", -1) if self.right_to_left else (None, 1)
            for (run, font), length in list(zip(runs, lengths, strict=True))[::step]:
                canvas.text((round(x), y), run, 255, font, "ls", direction=direction)
                x += length
        return np.asarray(mask)

    def _wrap(self, words: Sequence[str], room: float) -> tuple[tuple[str, ...], float]:
        lines, used, widest = [""], 0.0, 0.0
        for word in words:
            bare = self._width(word.rstrip())
            if lines[-1] and used + bare > room:
                lines.append("")
                used = 0
            lines[-1] += word
            widest = max(widest, used + bare)
            used += bare + self._width(" ") * word.endswith(" ")
        return tuple(line.rstrip() for line in lines), widest

    def _width(self, text: str) -> float:
        """In sizes."""
        if text not in self._widths:
            lengths = (face.at(MEASURED_PX).getlength(run) for run, face in self._runs(text))
            self._widths[text] = sum(lengths) / MEASURED_PX
        return self._widths[text]

    def _runs(self, text: str) -> Iterator[tuple[str, FontFace]]:
        for face, characters in groupby(text, self._faces.get):
            if face:
                yield "".join(characters), face
