"""Edits a page's content: removes glyphs and underlines, and puts new instructions in.

Only the instructions that change are written again. A form that changes is copied, since other
pages may use it differently.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pikepdf import Name, Pdf, Stream

from quickturn.documents.formats.pdf.content import (
    Content,
    Drawing,
    GlyphRun,
    Shape,
    Show,
    Span,
    shown_items,
)
from quickturn.documents.formats.pdf.objects import SharedResources
from quickturn.documents.formats.pdf.syntax import hex_string, without_actual_text, written

_ENCODING_KEYS = ("/Length", "/Filter", "/DecodeParms", "/DL")
_STALE_KEYS = ("/Thumb", "/PieceInfo")  # a picture of the page, and an editor's own copy of it


class FormCopies:
    """The forms of one file that have been changed. Uses that change alike share a copy."""

    def __init__(self, pdf: Pdf, shared: SharedResources) -> None:
        self._pdf = pdf
        self._shared = shared
        self._names: dict[tuple[tuple[int, int], bytes], bytes] = {}

    def name(self, form: Stream, resources: Any, data: bytes) -> bytes:
        """Return the name of a copy of a form, with other content."""
        if (form.objgen, data) not in self._names:
            copy = self._pdf.make_stream(data)
            for key, value in form.items():
                if key not in _ENCODING_KEYS + _STALE_KEYS:
                    copy[key] = value
            copy.Resources = self._shared.extended(resources, data)
            self._names[form.objgen, data] = self._shared.name("/XObject", copy)
        return self._names[form.objgen, data]

    def drop_originals(self) -> None:
        """Take the forms that nothing uses any more out of the file, with their words."""
        if self._names:
            self._pdf.remove_unreferenced_resources()


@dataclass
class _ShowEdit:
    """The changes to one instruction that shows text, by the indexes of its glyphs."""

    show: Show
    removed: set[int] = field(default_factory=set)
    inserted: dict[int, bytes] = field(default_factory=dict)


class PageEditor:
    """Collects the changes to one page."""

    def __init__(self, drawing: Drawing) -> None:
        self._page_content = drawing.content
        self._shows: dict[int, _ShowEdit] = {}  # by the identity of the `Show`
        self._splices = defaultdict[Content, dict[Span, bytes]](dict)
        self._on_top: list[bytes] = []

    def _edit_of(self, run: GlyphRun) -> _ShowEdit:
        if id(run.show) not in self._shows:
            self._shows[id(run.show)] = _ShowEdit(run.show)
        return self._shows[id(run.show)]

    def remove(self, runs: Iterable[GlyphRun]) -> None:
        """Remove glyphs. Those that follow them stay where they are."""
        for run in runs:
            self._edit_of(run).removed.update(range(run.start, run.start + len(run.glyphs)))

    def remove_start(self, run: GlyphRun, count: int) -> None:
        """Remove the first glyphs of a run."""
        self._edit_of(run).removed.update(range(run.start, run.start + count))

    def remove_shape(self, shape: Shape) -> None:
        """Leave a path unpainted."""
        if shape.painted_at:
            content, span = shape.painted_at
            self._splices[content][span] = b"n"

    def insert(self, run: GlyphRun, text: bytes) -> None:
        """Put instructions that show text where a run is, in its layer and its tagged element."""
        self._edit_of(run).inserted[run.start] = text

    def add_on_top(self, instructions: bytes) -> None:
        """Add instructions after all else, in the page's own coordinates."""
        self._on_top.append(instructions)

    def apply(self, pdf: Pdf, page: Any, shared: SharedResources, forms: FormCopies) -> None:
        """Write the changes into the page."""
        for edit in self._shows.values():
            show = edit.show
            splices = self._splices[show.content]
            splices[show.instruction.span()] = _rewritten(edit)
            if show.replacement:
                mark = show.content.data[slice(*show.replacement)]
                splices[show.replacement] = without_actual_text(mark)
        while changed := [content for content in self._splices if content.used_at]:
            deepest = max(map(_depth, changed))
            for content in changed:
                if content.form is not None and content.used_at and _depth(content) == deepest:
                    name = forms.name(content.form, content.resources, self._spliced(content))
                    user, span = content.used_at
                    self._splices[user][span] = b"\n%b Do" % name
        content = self._page_content
        self._splices[content].update(dict.fromkeys(content.unmatched_restores, b""))
        restores = b"Q " * (content.unmatched_saves + 1)
        data = b"\n".join([b"q", self._spliced(content), restores, *self._on_top])
        page.Contents = pdf.make_stream(zlib.compress(data), Filter=Name.FlateDecode)
        page.Resources = shared.extended(content.resources, data)
        for key in _STALE_KEYS:
            if key in page:
                del page[key]

    def _spliced(self, content: Content) -> bytes:
        parts = []
        position = 0
        for (start, end), new in sorted(self._splices.pop(content).items()):
            parts += [content.data[position:start], new]
            position = end
        return b"".join([*parts, content.data[position:]])


def _depth(content: Content) -> int:
    return 1 + _depth(content.used_at[0]) if content.used_at else 0


def _rewritten(edit: _ShowEdit) -> bytes:
    """Write an instruction again, with a move of the pen for each glyph that is removed."""
    show = edit.show
    state = show.state
    per_unit = -1000 / state.font_size
    parts = [b"\n"]
    if show.instruction[2] == b'"':
        parts.append(
            b"%b Tw %b Tc " % (written(state.word_spacing), written(state.character_spacing))
        )
    if show.instruction[2] in (b"'", b'"'):
        parts.append(b"T* ")
    parts.append(b"[")
    stretch = 1 if state.font.is_vertical else state.stretch
    pen = 0.0
    written_to = 0.0  # where the pen is after `parts`
    index = 0
    for item in shown_items(show.instruction):
        if not isinstance(item, bytes):
            pen += item / per_unit
            continue
        for glyph in state.font.glyphs(item):
            if index in edit.inserted:
                parts += [b"] TJ\n", edit.inserted[index], b"\n", _restored(show), b" ["]
                written_to = -show.advance / stretch
            step = state.step(glyph)
            # A space goes with the word before it.
            if glyph.text.isspace() and index - 1 in edit.removed:
                edit.removed.add(index)
            if index not in edit.removed:
                if abs(pen - written_to) > 1e-6:
                    parts.append(written((pen - written_to) * per_unit))
                parts.append(hex_string(glyph.code))
                written_to = pen + step
            pen += step
            index += 1
    if abs(pen - written_to) > 1e-6:
        parts.append(written((pen - written_to) * per_unit))
    return b"".join([*parts, b"] TJ"]).replace(b"><", b"").replace(b"[] TJ", b"")


def _restored(show: Show) -> bytes:
    """Return the instructions that set the state of some text again, at the start of its line."""
    state = show.state
    return b"%b %b %b Tf %b Tc %b Tw %b Tz %b Ts %d Tr %b Tm" % (
        state.fill,
        state.font.name,
        written(state.font_size),
        written(state.character_spacing),
        written(state.word_spacing),
        written(100 * state.stretch),
        written(state.rise),
        state.render_mode,
        written(*show.line_matrix),
    )
