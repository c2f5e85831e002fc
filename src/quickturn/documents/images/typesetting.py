"""Breaks a text into lines at the largest size that fits, and draws them as a mask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import regex
from numpy.typing import NDArray
from PIL import Image, ImageDraw, features

from quickturn.documents.images.fonts import NARROW, Face
from quickturn.runtime.errors import ModelError
from quickturn.text.scripts import UNSPACED_SCRIPTS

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
    def __init__(self, text: str, faces: Sequence[Face]) -> None:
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

    def _runs(self, text: str) -> Iterator[tuple[str, Face]]:
        for face, characters in groupby(text, self._faces.get):
            if face:
                yield "".join(characters), face
