"""Estimates whether a slide's text fits its box. PowerPoint fits a text only when it is edited.

A presentation seldom holds its fonts, so letters are given the widths of a usual sans serif.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lxml import etree

from quickturn.documents.formats.archive import Element, local_name, qualify
from quickturn.text.lines import display_width

_EMU_PER_POINT = 12_700
_DEFAULT_SIZE = 1800  # in hundredths of a point
_DEFAULT_INSETS = {"lIns": 91_440, "rIns": 91_440, "tIns": 45_720, "bIns": 45_720}
_FULL_SCALE = 100_000
_SCALES = [percent / 100 for percent in range(100, 45, -5)]  # those that are tried, of the old one
_SMALLEST_IF_BOX_GROWS = 0.7
_LINE_HEIGHT = 1.2  # this and the widths are in ems
_COLUMN_WIDTH = 0.5
_CAPITAL_WIDTH = 0.67
_SPACE_WIDTH = 0.28
_TITLES = ("title", "ctrTitle")
_FITS = ("noAutofit", "normAutofit", "spAutoFit")


@dataclass(frozen=True)
class _Line:
    """A paragraph up to a line break, measured in points."""

    size: float
    indent: float
    spacing: float  # of its lines, in ems
    gap: float  # above and below it
    words: list[float]


class SlideBox:
    """A shape's text as it was read, and the space that it has."""

    def __init__(self, shape: Element, templates: Sequence[Element]) -> None:
        """`templates` are the slide's layout and its master."""
        self._shapes = [shape, *_inherited_shapes(shape, templates)]
        role = _role(shape)
        style = "titleStyle" if role in _TITLES else "bodyStyle" if role == "body" else "otherStyle"
        styles = f"{{*}}txStyles/{{*}}{style}"
        self._list_styles = [
            *(found for each in self._shapes for found in each.iterfind("{*}txBody/{*}lstStyle")),
            *(found for root in templates for found in root.iterfind(styles)),
        ]
        self._properties = [
            found for each in self._shapes for found in each.iterfind("{*}txBody/{*}bodyPr")
        ]
        own_fit = shape.find("{*}txBody/{*}bodyPr/{*}normAutofit")
        self._scale = (_number(own_fit, "fontScale") or _FULL_SCALE) / _FULL_SCALE
        self._old_lines = list(self._lines())

    def fit(self) -> bool:
        """Scale the text down until it fits as well as it did. Return whether it then does."""
        lines = list(self._lines())
        size = self._inner_size()
        if size is None or not self._properties or lines == self._old_lines:
            return True
        width, height = size
        height = max(height, self._height(self._old_lines, width, 1))
        widest = max(width, self._widest(self._old_lines))
        fits = (
            scale
            for scale in _SCALES
            if self._height(lines, width, scale) <= height and self._widest(lines) * scale <= widest
        )
        scale = next(fits, 0)
        kinds = (local_name(child) for each in self._properties for child in each)
        grows = next((kind for kind in kinds if kind in _FITS), "") == "spAutoFit"
        if scale == 1 or (grows and scale < _SMALLEST_IF_BOX_GROWS):
            return True
        self._set_scale(self._scale * (scale or _SCALES[-1]))
        return bool(scale)

    def _property(self, name: str) -> str:
        return next(filter(None, (each.get(name) for each in self._properties)), "")

    def _inner_size(self) -> tuple[float, float] | None:
        """Return the length of a line and the space for lines, in points, if the box has a size."""
        extents = (each.find("{*}spPr/{*}xfrm/{*}ext") for each in self._shapes)
        extent = next((each for each in extents if each is not None), None)
        sides = []
        for axis, insets in (("cx", ("lIns", "rIns")), ("cy", ("tIns", "bIns"))):
            side = float(_number(extent, axis))
            for group in self._shapes[0].iterancestors("{*}grpSp"):
                outer = _number(group.find("{*}grpSpPr/{*}xfrm/{*}ext"), axis)
                inner = _number(group.find("{*}grpSpPr/{*}xfrm/{*}chExt"), axis)
                side *= outer / inner if outer and inner else 1
            for name in insets:
                inset = self._property(name)
                side -= int(inset[:12]) if inset.isdecimal() else _DEFAULT_INSETS[name]
            sides.append(side / _EMU_PER_POINT)
        width, height = sides if self._property("vert") in ("", "horz") else reversed(sides)
        return (width, height) if width > 0 else None

    def _lines(self) -> Iterator[_Line]:
        for paragraph in self._shapes[0].iterfind("{*}txBody/{*}p"):
            own = paragraph.find("{*}pPr")
            path = f"{{*}}lvl{_number(own, 'lvl') + 1}pPr"
            levels = [level for style in self._list_styles for level in style.iterfind(path)]
            inherited = (_number(level.find("{*}defRPr"), "sz") for level in levels)
            default = next(filter(None, inherited), _DEFAULT_SIZE)
            sizes = (_number(run.find("{*}rPr"), "sz") for run in paragraph.iterfind("{*}r"))
            size = max((each or default for each in sizes), default=default) / 100 * self._scale
            styles = levels if own is None else [own, *levels]
            indented = (each for each in styles if each.get("marL"))
            indent = _number(next(indented, None), "marL") / _EMU_PER_POINT
            spacing = _space(styles, "lnSpc", size) / size or _LINE_HEIGHT
            gap = _space(styles, "spcBef", size) + _space(styles, "spcAft", size)
            pieces = paragraph.iter("{*}t", "{*}br")
            text = "".join("\n" if local_name(each) == "br" else each.text or "" for each in pieces)
            for line in text.split("\n"):
                words = [size * width for width in self._word_widths(line)]
                yield _Line(size, indent, spacing, gap, words)
                gap = 0

    def _word_widths(self, line: str) -> Iterator[float]:
        """Yield the width of each stretch that is never broken, with the space after it."""
        for word in [line] if self._property("wrap") == "none" else line.split():
            columns = display_width(word)
            if columns > len(word) and self._property("wrap") != "none":  # Chinese breaks anywhere
                yield from [2 * _COLUMN_WIDTH] * math.ceil(columns / 2)
                continue
            capitals = sum(map(str.isupper, word))
            yield capitals * _CAPITAL_WIDTH + (columns - capitals) * _COLUMN_WIDTH + _SPACE_WIDTH

    def _widest(self, lines: Sequence[_Line]) -> float:
        return max((word for line in lines for word in line.words), default=0)

    def _height(self, lines: Sequence[_Line], width: float, scale: float) -> float:
        height = 0.0
        for line in lines:
            count = 1
            used = 0.0
            for word in line.words:
                if used and used + word * scale > width - line.indent:
                    count += 1
                    used = 0
                used += word * scale
            height += count * line.size * scale * line.spacing + line.gap
        return height

    def _set_scale(self, scale: float) -> None:
        properties = self._properties[0]
        fit = properties.find("{*}normAutofit")
        if fit is None:
            etree.strip_elements(properties, "{*}noAutofit", "{*}spAutoFit")
            fit = properties.makeelement(qualify(properties, "normAutofit"))
            properties.insert(len(properties.findall("{*}prstTxWarp")), fit)  # the schema's order
        fit.set("fontScale", str(round(scale * _FULL_SCALE)))


def _number(element: Element | None, name: str) -> int:
    """Return an attribute's whole number, or 0 if there is none."""
    value = "" if element is None else element.get(name, "")
    return int(value[:12]) if value.isdecimal() else 0


def _space(styles: Sequence[Element], name: str, size: float) -> float:
    """Return in points the first spacing that some styles give, as points or as lines, or 0."""
    space = next((found for each in styles for found in each.iterfind(f"{{*}}{name}/*")), None)
    if space is not None and local_name(space) == "spcPts":
        return _number(space, "val") / 100
    return _number(space, "val") / _FULL_SCALE * size * _LINE_HEIGHT


def _placeholder(shape: Element) -> Element | None:
    return shape.find("{*}nvSpPr/{*}nvPr/{*}ph")


def _role(shape: Element) -> str:
    """Return the kind of the master's placeholder that a shape follows, or "" if it is none."""
    placeholder = _placeholder(shape)
    if placeholder is None:
        return ""
    kind = placeholder.get("type", "body")
    return "title" if kind in _TITLES else kind if kind in ("dt", "ftr", "sldNum") else "body"


def _inherited_shapes(shape: Element, templates: Sequence[Element]) -> Iterator[Element]:
    """Yield the placeholder that a shape follows in each template."""
    role = _role(shape)
    index = _number(_placeholder(shape), "idx")
    for root in templates if role else ():
        alike = [each for each in root.iterfind(".//{*}sp") if _role(each) == role]
        numbered = [each for each in alike if _number(_placeholder(each), "idx") == index]
        yield from (numbered or alike)[:1]
