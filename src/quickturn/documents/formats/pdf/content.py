"""Runs a page's content: which glyphs and shapes it draws where, and by which instruction.

Places are in the page's own coordinates, in which y runs upwards.
"""

import math
import re
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import pikepdf
from pikepdf import Array, Dictionary, Stream

from quickturn.documents.formats import limits
from quickturn.documents.formats.pdf.elements import BLACK, Rect
from quickturn.documents.formats.pdf.objects import (
    SharedResources,
    entry,
    items_of,
    joined_content,
    name_of,
    number_of,
    page_content,
    rect_of,
    resource,
)
from quickturn.documents.formats.pdf.source_fonts import Glyph, GlyphKind, SourceFont, SourceFonts
from quickturn.documents.formats.pdf.syntax import (
    Matrix,
    instructions,
    names,
    numbers,
    strings_and_numbers,
    written,
)
from quickturn.runtime.errors import LimitError

MAX_SHAPES = 5000  # beyond these, only a page's pictures are noted
MAX_FORM_DEPTH = 32
WORD_GAP_EMS = 0.14
THIN_PT = 3  # a rule is thinner
WHITE = b"1 g"

_PALE_FROM = 0.67  # a paler fill is the shading of a cell, and no part of a chart
_GROUNDS_SEARCHED = 100
_SHOW_OPERATORS = (b"Tj", b"TJ", b"'", b'"')
_PAINT_OPERATORS = (b"S", b"s", b"f", b"F", b"f*", b"B", b"B*", b"b", b"b*", b"n")
_DEVICE_SPACES = (b"/DeviceGray", b"/DeviceRGB", b"/DeviceCMYK", b"/Pattern")
_SAME_COLOURS = {
    b"0 0 0 rg": BLACK, b"0 0 0 1 k": BLACK, b"1 1 1 rg": WHITE, b"0 0 0 0 k": WHITE,
}  # fmt: skip
_UNIT_SQUARE = Rect(0, 0, 1, 1)

Instruction = re.Match[bytes]
Span = tuple[int, int]  # of bytes


@dataclass(eq=False, slots=True)
class Content:
    """The content of a page, or of one use of a form: a part that pages can share."""

    data: bytes
    resources: Any
    form: Stream | None = None
    used_at: "tuple[Content, Span] | None" = None
    unmatched_restores: list[Span] = field(default_factory=list)
    unmatched_saves: int = 0


@dataclass(slots=True)
class GraphicsState:
    """What `q` saves and `Q` restores, as far as it matters here."""

    clip: Rect
    font: SourceFont
    matrix: Matrix = Matrix()  # noqa: RUF009 (it is immutable)
    colour_space: bytes = b"/DeviceGray cs"
    fill: bytes = BLACK  # the instructions that set it
    lightness: float = 0
    opacity: float = 1
    is_plain: bool = True  # no blending, soft mask or clip other than a rectangle
    font_size: float = 0
    character_spacing: float = 0
    word_spacing: float = 0
    stretch: float = 1
    leading: float = 0
    rise: float = 0
    render_mode: int = 0

    @property
    def paint(self) -> bytes:
        """`fill`, with one spelling for black and one for white."""
        if self.fill.endswith(b" cs 1 1 1 scn"):
            return WHITE
        return _SAME_COLOURS.get(self.fill, self.fill)

    def step(self, glyph: Glyph) -> float:
        """Return how far a glyph moves the pen, before any stretch."""
        spacing = self.character_spacing + (self.word_spacing if glyph.code == b" " else 0)
        return glyph.width_ems * self.font_size + spacing


class Show(NamedTuple):
    """An instruction that shows text, and the state in which it does."""

    content: Content
    instruction: Instruction
    state: GraphicsState
    line_matrix: Matrix
    advance: float  # of the pen, since the start of the line
    replacement: Span | None  # the start of the marked content whose `ActualText` stands for it


@dataclass(slots=True)
class GlyphRun:
    """Glyphs of one kind that one instruction shows side by side, with no space among them."""

    number: int  # on the page
    show: Show
    start: int  # among the glyphs of the instruction
    glyphs: list[Glyph]
    text: str
    x: float  # where its baseline starts
    y: float
    length: float
    size_pt: float
    angle: int  # anticlockwise
    spaces_before: int
    is_hidden: bool


class Shape(NamedTuple):
    """A picture, or a part of a path."""

    kind: Literal["image", "drawing", "frame"]
    rect: Rect
    painted_at: tuple[Content, Span] | None  # the operator, if that paints nothing else


class Cover(NamedTuple):
    """An area that was painted over, after so many runs of glyphs."""

    rect: Rect
    runs_before: int
    is_opaque: bool  # wholly, and for certain


@dataclass
class Drawing:
    """All that a page draws."""

    content: Content
    runs: list[GlyphRun] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    covers: list[Cover] = field(default_factory=list)


class ContentReader:
    """Runs the pages of one file. `note_glyphs` must see them all before the first is `run`."""

    def __init__(self, pdf: pikepdf.Pdf) -> None:
        self.shared = SharedResources(pdf)
        self.fonts = SourceFonts(pdf, self.shared)
        self.default_font = self.fonts.get(None)
        off = items_of(entry(pdf.Root, "/OCProperties", "/D", "/OFF"))
        self.hidden_layers = {layer.objgen for layer in off if isinstance(layer, Dictionary)}

    def note_glyphs(self, page: Any) -> None:
        """Tell each font which of its codes a page uses."""
        _GlyphFinder(self, page, _UNIT_SQUARE).run()

    def run(self, page: Any, box: Rect) -> Drawing:
        """Return what a page draws within its box."""
        return _Painter(self, page, box).run()


class _Interpreter:
    """Follows the instructions of a page and of its forms, and keeps track of the font."""

    def __init__(self, reader: ContentReader, page: Any, box: Rect) -> None:
        self._reader = reader
        self._content = Content(page_content(page), entry(page, "/Resources"))
        self._drawing = Drawing(self._content)
        self._state = GraphicsState(box, reader.default_font)
        self._saved: list[GraphicsState] = []
        self._open_forms: list[tuple[int, int]] = []
        self._form_data: dict[tuple[int, int], bytes] = {}
        self._fonts: dict[bytes, SourceFont] = {}  # by their names in the current content
        self._bytes_run = 0
        self._instructions_run = 0
        self._handlers: dict[bytes, Callable[[Instruction], None]] = {
            b"q": self._save,
            b"Q": self._restore,
            b"Tf": self._set_font,
            b"gs": self._set_parameters,
            b"Do": self._draw_object,
        }

    def run(self) -> Drawing:
        self._run_content()
        self._handlers.clear()  # they refer to this object, which would keep the page in memory
        return self._drawing

    def _run_content(self) -> None:
        content = self._content
        self._bytes_run += len(content.data)
        limits.check_bytes(self._bytes_run, limits.MAX_DRAWING_BYTES, "Unpacked, a page of it is")
        handlers = self._handlers
        for instruction in instructions(content.data):
            self._instructions_run += 1
            if self._instructions_run > limits.MAX_INSTRUCTIONS:
                raise LimitError(
                    f"A page is over the limit of {limits.MAX_INSTRUCTIONS:,} instructions."
                )
            if handler := handlers.get(instruction[2][:3].rstrip(b"\r\n\t /")):
                try:  # noqa: SIM105 (`suppress` would double the time)
                    handler(instruction)
                except (ValueError, IndexError, OverflowError):
                    pass  # readers skip an instruction whose operands are wrong
        content.unmatched_saves = len(self._saved)

    def _changed(self) -> GraphicsState:
        """Return a new state to change. The old one may be saved, or be that of some text."""
        self._state = copy(self._state)
        return self._state

    def _save(self, instruction: Instruction) -> None:
        self._saved.append(self._state)

    def _restore(self, instruction: Instruction) -> None:
        if self._saved:
            self._state = self._saved.pop()
        else:
            self._content.unmatched_restores.append(instruction.span(2))

    def _resource(self, kind: str, instruction: Instruction) -> Any:
        return resource(self._content.resources, kind, names(instruction[1])[-1])

    def _set_font(self, instruction: Instruction) -> None:
        name = names(instruction[1])[-1]
        if name not in self._fonts:
            self._fonts[name] = self._reader.fonts.get(self._resource("/Font", instruction))
        size = numbers(instruction[1].rpartition(name)[2])[-1]
        if (self._fonts[name], size) != (self._state.font, self._state.font_size):
            state = self._changed()
            state.font = self._fonts[name]
            state.font_size = size

    def _set_parameters(self, instruction: Instruction) -> None:
        parameters = self._resource("/ExtGState", instruction)
        state = self._changed()
        state.opacity = number_of(entry(parameters, "/ca"), state.opacity)
        blends = name_of(entry(parameters, "/BM")) not in ("", "/Normal", "/Compatible")
        if blends or isinstance(entry(parameters, "/SMask"), Dictionary):
            state.is_plain = False
        if font := items_of(entry(parameters, "/Font")):
            state.font = self._reader.fonts.get(font[0])
            state.font_size = number_of(font[-1])

    def _draw_object(self, instruction: Instruction) -> None:
        drawn = self._resource("/XObject", instruction)
        if not isinstance(drawn, Stream):
            return
        if drawn.get("/Subtype") != "/Form":
            self._draw_image(is_opaque=not {"/SMask", "/Mask", "/ImageMask"} & drawn.keys())
        elif drawn.objgen not in self._open_forms and len(self._open_forms) < MAX_FORM_DEPTH:
            self._draw_form(drawn, instruction.span())

    def _draw_image(self, *, is_opaque: bool) -> None:
        """Note an image, which fills the unit square."""

    def _draw_form(self, form: Stream, span: Span) -> None:
        outer = (self._content, self._state, self._saved, self._fonts)
        if form.objgen not in self._form_data:
            self._form_data[form.objgen] = joined_content([form])
        resources = form.get("/Resources", self._content.resources)
        self._content = Content(self._form_data[form.objgen], resources, form, (outer[0], span))
        self._saved = []
        self._fonts = {}
        state = self._changed()
        values = items_of(form.get("/Matrix"))
        if len(values) == 6:
            state.matrix = Matrix(*map(number_of, values)).then(state.matrix)
        if box := rect_of(form.get("/BBox")):
            state.clip = state.clip.intersection(state.matrix.rect(box))
        state.is_plain = state.is_plain and state.opacity == 1
        self._open_forms.append(form.objgen)
        self._run_content()
        self._open_forms.pop()
        self._content, self._state, self._saved, self._fonts = outer


class _GlyphFinder(_Interpreter):
    """Notes the codes that are shown in each font."""

    def __init__(self, reader: ContentReader, page: Any, box: Rect) -> None:
        super().__init__(reader, page, box)
        self._handlers.update(dict.fromkeys(_SHOW_OPERATORS, self._note))

    def _note(self, instruction: Instruction) -> None:
        for item in strings_and_numbers(instruction[1]):
            if isinstance(item, bytes):
                self._state.font.note(item)


class _Mark(NamedTuple):
    """The marked content that an instruction lies in."""

    is_hidden: bool = False
    replacement: Span | None = None  # where the mark that has an `ActualText` stands


class _Painter(_Interpreter):
    """Places every glyph and shape."""

    def __init__(self, reader: ContentReader, page: Any, box: Rect) -> None:
        super().__init__(reader, page, box)
        self._line_matrix = Matrix()
        self._advance = 0.0
        self._spaces = 0  # since the last glyph
        self._marks = [_Mark()]
        self._actual_text: str | None = None  # what the next glyphs stand for
        self._path: list[list[tuple[float, float]]] = []
        self._is_curved = False
        self._clips = False
        self._grounds: list[tuple[Rect, bytes]] = []  # filled areas with their paint
        self._handlers |= {
            b"cm": self._transform,
            b"BT": lambda _: self._start_line(Matrix()),
            b"Tm": lambda instruction: self._start_line(_matrix_of(instruction)),
            b"Td": self._move,
            b"TD": self._move,
            b"T*": self._next_line,
            b"cs": self._set_colour_space,
            b"BMC": lambda _: self._marks.append(self._marks[-1]),
            b"BDC": self._open_mark,
            b"EMC": self._close_mark,
            b"re": self._add_rectangle,
            b"BI": lambda _: self._draw_image(is_opaque=False),
            b"sh": lambda _: self._add_area("drawing", self._state.clip, b"", is_opaque=False),
            **dict.fromkeys((b"Tc", b"Tw", b"Tz", b"TL", b"Ts", b"Tr"), self._set_text_state),
            **dict.fromkeys((b"g", b"rg", b"k", b"sc", b"scn"), self._set_fill),
            **dict.fromkeys((b"m", b"l", b"c", b"v", b"y"), self._add_to_path),
            **dict.fromkeys((b"W", b"W*"), lambda _: setattr(self, "_clips", True)),
            **dict.fromkeys(_PAINT_OPERATORS, self._paint),
            **dict.fromkeys(_SHOW_OPERATORS, self._show),
        }

    def _transform(self, instruction: Instruction) -> None:
        matrix = _matrix_of(instruction).then(self._state.matrix)
        self._changed().matrix = matrix

    # Colour

    def _set_colour_space(self, instruction: Instruction) -> None:
        name = names(instruction[1])[-1]
        if name not in _DEVICE_SPACES:
            space = self._resource("/ColorSpace", instruction)
            is_defined = isinstance(space, Array)
            name = self._reader.shared.name("/ColorSpace", space) if is_defined else b""
            name = name or name_of(space).encode("latin_1") or b"/DeviceGray"
        state = self._changed()
        state.colour_space = name + b" cs"
        state.fill = state.colour_space

    def _set_fill(self, instruction: Instruction) -> None:
        levels = numbers(instruction[1])
        operands = written(*levels)
        operator = instruction[2]
        if operator in (b"sc", b"scn"):
            if b"/" in instruction[1]:
                pattern = self._resource("/Pattern", instruction)
                if not isinstance(pattern, Dictionary | Stream):
                    return
                operands += b" " + self._reader.shared.name("/Pattern", pattern)
            fill = b"%b %b scn" % (self._state.colour_space, operands)
            space = self._state.colour_space
        else:
            fill = b"%b %b" % (operands, operator)
            space = _DEVICE_SPACES[(b"g", b"rg", b"k").index(operator)] + b" cs"
        if fill != self._state.fill:
            state = self._changed()
            state.fill = fill
            state.colour_space = space
            state.lightness = 1 - max(levels) if len(levels) == 4 else min(levels, default=0)

    # Marked content

    def _open_mark(self, instruction: Instruction) -> None:
        mark = self._marks[-1]
        self._marks.append(mark)
        operands = instruction[1]
        if b"/ActualText" in operands and not mark.replacement:
            text = strings_and_numbers(operands.partition(b"/ActualText")[2])[0]
            if isinstance(text, bytes):
                actual = str(pikepdf.String(text)).strip("\ufeff \xad")
                # InDesign gives one for capitals in several columns, which are read apart.
                self._actual_text = actual if actual and "\t" not in actual.strip() else None
                self._marks[-1] = mark._replace(replacement=instruction.span())
        elif self._reader.hidden_layers and names(operands)[0] == b"/OC":
            layer = self._resource("/Properties", instruction)
            if isinstance(layer, Dictionary) and layer.objgen in self._reader.hidden_layers:
                self._marks[-1] = mark._replace(is_hidden=True)

    def _close_mark(self, instruction: Instruction) -> None:
        if len(self._marks) > 1:
            self._marks.pop()
        if not self._marks[-1].replacement:
            self._actual_text = None

    def _draw_form(self, form: Stream, span: Span) -> None:
        outer = (self._marks, self._actual_text)
        layer = form.get("/OC")
        is_off = isinstance(layer, Dictionary) and layer.objgen in self._reader.hidden_layers
        self._marks = [_Mark(is_off or self._marks[-1].is_hidden)]
        self._actual_text = None
        super()._draw_form(form, span)
        self._marks, self._actual_text = outer

    # Text

    def _set_text_state(self, instruction: Instruction) -> None:
        value = numbers(instruction[1])[-1]
        state = self._changed()
        match instruction[2]:
            case b"Tc":
                state.character_spacing = value
            case b"Tw":
                state.word_spacing = value
            case b"Tz":
                state.stretch = value / 100
            case b"TL":
                state.leading = value
            case b"Ts":
                state.rise = value
            case _:
                state.render_mode = int(value)

    def _start_line(self, matrix: Matrix) -> None:
        self._line_matrix = matrix
        self._advance = 0

    def _move(self, instruction: Instruction) -> None:
        x, y = numbers(instruction[1])[-2:]
        if instruction[2] == b"TD":
            self._changed().leading = -y
        self._move_by(x, y)

    def _next_line(self, instruction: Instruction) -> None:
        self._move_by(0, -self._state.leading)

    def _move_by(self, x: float, y: float) -> None:
        a, b, c, d, e, f = self._line_matrix
        self._start_line(Matrix(a, b, c, d, a * x + c * y + e, b * x + d * y + f))

    def _show(self, instruction: Instruction) -> None:
        if instruction[2] == b'"':
            spacings = numbers(re.split(rb"[(<]", instruction[1], maxsplit=1)[0])
            state = self._changed()
            state.word_spacing, state.character_spacing = spacings
        if instruction[2] in (b"'", b'"'):
            self._next_line(instruction)
        state = self._state
        show = Show(
            self._content,
            instruction,
            state,
            self._line_matrix,
            self._advance,
            self._marks[-1].replacement,
        )
        groups, distance = self._group_glyphs(show)
        self._advance += distance * (1 if state.font.is_vertical else state.stretch)
        if groups:
            self._add_runs(show, groups)

    def _group_glyphs(self, show: Show) -> "tuple[list[_Group], float]":
        """Group an instruction's glyphs into runs. Also return how far they move the pen."""
        state = show.state
        size = state.font_size
        spacing = state.character_spacing
        widest_gap = WORD_GAP_EMS * abs(size) * state.font.scale
        groups: list[_Group] = []
        group = None
        pen = 0.0
        index = 0
        for item in shown_items(show.instruction):
            if not isinstance(item, bytes):
                pen -= item * size / 1000
                continue
            for glyph in state.font.glyphs(item):
                code, _, width_ems, kind = glyph
                if kind is GlyphKind.SPACE:
                    self._spaces += 1
                    group = None
                else:
                    if (
                        not group
                        or kind is not group.kind
                        or kind is GlyphKind.IDEOGRAPH
                        or abs(pen - group.end) > widest_gap
                    ):
                        group = _Group(kind, index, [], pen, pen, self._spaces)
                        groups.append(group)
                        self._spaces = 0
                    group.glyphs.append(glyph)
                    group.end = pen + width_ems * size
                # As `GraphicsState.step`, written out because it runs for every letter.
                pen += width_ems * size + spacing + (state.word_spacing if code == b" " else 0)
                index += 1
        return groups, pen

    def _add_runs(self, show: Show, groups: "list[_Group]") -> None:
        state = show.state
        a, b, c, d, e, f = show.line_matrix.then(state.matrix)
        area = abs(a * d - b * c)
        size = state.font_size
        stretch = state.stretch
        if state.font.is_vertical:  # it reads as a line that was turned to run downwards
            stretch = 1
            e -= 0.3 * size * a
            f -= 0.3 * size * b
            a = c
            b = d
            direction = -size
        else:
            e += c * state.rise
            f += d * state.rise
            direction = size * stretch
        unit = math.hypot(a, b)
        if not (0 < area * abs(direction) < 1e12 and math.isfinite(e + f)):  # it is on no page
            return
        size_pt = max(round(abs(size) * state.font.scale * area / unit, 1), 0.1)
        angle = round(math.degrees(math.atan2(b * direction, a * direction))) % 360
        # From mode 4 on, text clips what is painted next, so its translation must too.
        is_hidden = state.render_mode > 2 or not state.opacity or self._marks[-1].is_hidden
        runs = self._drawing.runs
        if self._actual_text and (len(groups) > 1 or len(groups[0].glyphs) > 4):
            self._actual_text = None  # it is only taken for a ligature or a cluster
        for group in groups:
            along = show.advance + group.start * stretch
            text = "".join([glyph.text for glyph in group.glyphs])
            if self._actual_text is not None:
                text = self._actual_text
                self._actual_text = ""
            run = GlyphRun(
                number=len(runs),
                show=show,
                start=group.index,
                glyphs=group.glyphs,
                text=text,
                x=e + a * along,
                y=f + b * along,
                length=abs((group.end - group.start) * stretch) * unit,
                size_pt=size_pt,
                angle=angle,
                spaces_before=group.spaces_before,
                is_hidden=is_hidden,
            )
            runs.append(run)
        limits.check_count(len(runs), limits.MAX_PAGE_WORDS, "or more words on one page")

    # Shapes

    def _add_rectangle(self, instruction: Instruction) -> None:
        x, y, width, height = numbers(instruction[1])[-4:]
        corners = ((x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y))
        self._path.append([self._state.matrix.point(*corner) for corner in corners])

    def _add_to_path(self, instruction: Instruction) -> None:
        x, y = numbers(instruction[1])[-2:]
        if instruction[2] == b"m":
            self._path.append([])
        elif instruction[2] != b"l":
            self._is_curved = True
        self._path[-1].append(self._state.matrix.point(x, y))

    def _paint(self, instruction: Instruction) -> None:
        path = [points for points in self._path if len(points) > 1]
        is_curved = self._is_curved
        clips = self._clips
        self._path = []
        self._is_curved = False
        self._clips = False
        if not path:
            return
        operator = instruction[2]
        is_rectangle = len(path) == 1 and not is_curved and _is_rectangle(path[0])
        if operator != b"n" and len(self._drawing.shapes) < MAX_SHAPES:
            painted_at = (self._content, instruction.span(2)) if len(path) == 1 else None
            for points in path[:MAX_SHAPES]:
                self._add_part(points, operator, painted_at, is_curved, is_rectangle)
        if clips:
            state = self._changed()
            state.clip = state.clip.intersection(_around([p for points in path for p in points]))
            state.is_plain = state.is_plain and is_rectangle

    def _add_part(
        self,
        points: list[tuple[float, float]],
        operator: bytes,
        painted_at: tuple[Content, Span] | None,
        is_curved: bool,
        is_whole_rectangle: bool,
    ) -> None:
        """Note one connected part of a path that is painted."""
        rect = _around(points)
        state = self._state
        if min(rect.width, rect.height) < THIN_PT:
            self._add_shape("frame", rect, painted_at)
            return
        is_square = not is_curved and all(map(_is_upright, pairwise(points)))
        if operator not in (b"S", b"s"):
            is_pale_box = is_square and state.lightness >= _PALE_FROM
            kind: Literal["frame", "drawing"] = "frame" if is_pale_box else "drawing"
            self._add_area(kind, rect, state.paint, is_opaque=is_whole_rectangle)
        if operator in (b"f", b"F", b"f*"):
            return
        if not is_square:
            self._add_shape("drawing", rect)
            return
        is_closed = len(points) == 4  # by an instruction that adds no point
        for side in pairwise([*points, points[0]] if is_closed else points):
            self._add_shape("frame", _around(list(side)))

    def _draw_image(self, *, is_opaque: bool) -> None:
        self._add_area("image", self._state.matrix.rect(_UNIT_SQUARE), b"", is_opaque=is_opaque)

    def _add_area(
        self,
        kind: Literal["image", "drawing", "frame"],
        rect: Rect,
        paint: bytes,
        *,
        is_opaque: bool,
    ) -> None:
        """Note a filled area. One in the colour of its ground covers, but has no edges to see."""
        state = self._state
        rect = rect.intersection(state.clip)
        if not (rect.width > 0 and rect.height > 0) or self._marks[-1].is_hidden:
            return
        is_pattern = b"/" in paint.rpartition(b" cs ")[2]
        is_opaque = is_opaque and state.is_plain and state.opacity == 1 and not is_pattern
        if len(self._drawing.covers) < MAX_SHAPES:
            self._drawing.covers.append(Cover(rect, len(self._drawing.runs), is_opaque))
        grounds = reversed(self._grounds[-_GROUNDS_SEARCHED:])
        ground = next((other for area, other in grounds if area.contains(rect, 0.5)), WHITE)
        if not paint or paint != ground:
            self._grounds.append((rect, paint))
            self._add_shape(kind, rect)

    def _add_shape(
        self,
        kind: Literal["image", "drawing", "frame"],
        rect: Rect,
        painted_at: tuple[Content, Span] | None = None,
    ) -> None:
        rect = rect.intersection(self._state.clip)
        if rect.width >= 0 and rect.height >= 0 and not self._marks[-1].is_hidden:
            self._drawing.shapes.append(Shape(kind, rect, painted_at))


@dataclass(slots=True)
class _Group:
    """A run of glyphs, measured along the pen's way."""

    kind: GlyphKind
    index: int  # of its first glyph
    glyphs: list[Glyph]
    start: float
    end: float
    spaces_before: int


def shown_items(instruction: Instruction) -> list[bytes | float]:
    """Return the strings that an instruction shows, and the moves of the pen among them."""
    items = strings_and_numbers(instruction[1])
    if instruction[2] == b"TJ":
        return items
    return [item for item in items[-1:] if isinstance(item, bytes)]


def _matrix_of(instruction: Instruction) -> Matrix:
    a, b, c, d, e, f = numbers(instruction[1])[-6:]
    return Matrix(a, b, c, d, e, f)


def _around(points: list[tuple[float, float]]) -> Rect:
    xs, ys = zip(*points, strict=True)
    return Rect(min(xs), min(ys), max(xs), max(ys))


def _is_upright(side: tuple[tuple[float, float], tuple[float, float]]) -> bool:
    (x0, y0), (x1, y1) = side
    return min(abs(x1 - x0), abs(y1 - y0)) < 0.1


def _is_rectangle(points: list[tuple[float, float]]) -> bool:
    return len(points) in (4, 5) and all(map(_is_upright, pairwise([*points, points[0]])))
