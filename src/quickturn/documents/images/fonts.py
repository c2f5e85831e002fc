"""Fonts that have a text's glyphs: the user's, else the system's, else Noto from the catalog."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import regex
from PIL import ImageFont

from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError, ModelError
from quickturn.text.languages import base_code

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
class Face:
    path: Path
    index: int = 0  # in a collection

    def at(self, size_px: float) -> ImageFont.FreeTypeFont:
        return _open(self, size_px)

    def has(self, character: str) -> bool:
        return _has(self, character)


def faces_for(models: ModelRegistry, text: str, language: str, *, bold: bool = False) -> list[Face]:
    """The main one first. It blocks, and may download. A sign that no font has is left out."""
    missing, faces = {c for c in text if c.isprintable() and not c.isspace()} or {"a"}, []
    missing |= {c.translate(NARROW) for c in missing}

    def take(candidates: Iterator[Face]) -> None:
        while missing and (face := next(candidates, None)):
            if found := set(filter(face.has, missing)):
                faces.append(face)
                missing.difference_update(found)

    if own := models.settings.font:
        if not _opens(Face(own)):
            raise InputError(f"Bad setting 'font': {own.name} is not a font file that can be read.")
        take(iter([Face(own)]))
    take(_installed(language, bold=bold, ideographs=bool(regex.search(r"\p{Han}", text))))
    usual = f"noto-sans-{_ideographic(language)[2]}"
    for name, script in sorted(_DOWNLOADS.items(), key=lambda item: item[0] != usual):
        if regex.search(script, "".join(missing)):
            files = models.store.path(name, "font").parent.glob(f"*-{700 if bold else 400}-*")
            take(map(Face, sorted(files, key=lambda file: ("latin" not in file.name, file.name))))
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


def _installed(language: str, *, bold: bool, ideographs: bool) -> Iterator[Face]:
    files, (index, others, _) = system_fonts(), _ideographic(language)
    general, eastern = [(n, 0) for n in _GENERAL], [(_NOTO_CJK, index), *((n, 0) for n in others)]
    noto = (name for name in files if regex.fullmatch(r"notosans\w+-regular\.[ot]tf", name))
    scripts = [(f"{name} {name.replace('regular', 'bold')}", 0) for name in noto]
    for names, face_index in (eastern + general if ideographs else general + eastern) + scripts:
        weights = [files[name] for name in names.lower().split() if name in files]
        if weights and _opens(face := Face(weights[-1 if bold else 0], face_index)):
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


def _opens(face: Face) -> bool:
    with suppress(OSError):
        return bool(face.at(16))
    return False


@lru_cache(maxsize=64)
def _open(face: Face, size_px: float) -> ImageFont.FreeTypeFont:
    return ImageFont.FreeTypeFont(face.path, size_px, face.index)


@lru_cache(maxsize=1 << 16)
def _has(face: Face, character: str) -> bool:
    """A font draws whatever it lacks as it draws a code point that is no character."""
    return _glyph(face, character) != _glyph(face, "\U0010ffff")


@lru_cache(maxsize=256)
def _glyph(face: Face, character: str) -> bytes:
    return bytes(_plain(face).getmask(character))


@lru_cache(maxsize=64)
def _plain(face: Face) -> ImageFont.FreeTypeFont:
    return ImageFont.FreeTypeFont(face.path, 12, face.index, layout_engine=ImageFont.Layout.BASIC)
