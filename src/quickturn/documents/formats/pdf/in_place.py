"""A PDF that keeps its pages: each paragraph is removed, and its translation is set in its place.

Only the paragraphs are kept while the model works. A page is run again when it is written, so
that memory grows with the file's text and not with its glyphs and drawings.
"""

import io
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import pikepdf

from quickturn.documents.formats.inline import Inline, text_of
from quickturn.documents.formats.pdf import pdfium
from quickturn.documents.formats.pdf.content import GlyphRun
from quickturn.documents.formats.pdf.editing import FormCopies, PageEditor
from quickturn.documents.formats.pdf.elements import UNKNOWN, PdfParagraph, Rect, bounding_rect
from quickturn.documents.formats.pdf.embedding import TextFonts
from quickturn.documents.formats.pdf.findings import (
    report_doubtful_scan,
    report_outlines,
    report_unread,
)
from quickturn.documents.formats.pdf.fitting import fit_on_line, fit_translations
from quickturn.documents.formats.pdf.labels import add_labels, finish_catalog
from quickturn.documents.formats.pdf.layout import (
    continues_elsewhere,
    find_paragraphs,
    joined_halves,
)
from quickturn.documents.formats.pdf.lines import (
    PdfLine,
    Rules,
    find_lines,
    find_underlines,
    foreground,
)
from quickturn.documents.formats.pdf.links import move_links
from quickturn.documents.formats.pdf.objects import entry, items_of, rect_of
from quickturn.documents.formats.pdf.page import PdfWord, View
from quickturn.documents.formats.pdf.setting import SetText, Text
from quickturn.documents.formats.pdf.source import SCAN_DPI, SourcePage, SourcePdf, damage_in
from quickturn.documents.formats.pdf.syntax import Matrix, written
from quickturn.documents.formats.segments import OutputOptions, SegmentedDocument
from quickturn.documents.images.findings import SET_SMALL, SMALL_BELOW
from quickturn.documents.images.scanned import ScannedParagraph
from quickturn.text.languages import scripts_of
from quickturn.text.lines import is_unspaced, unbreakable_chunks
from quickturn.text.sentences import has_letters

if TYPE_CHECKING:
    from PIL.Image import Image

LOOK_BACK_PARAGRAPHS = 6  # footnotes, captions and running heads lie between the halves of one
LARGE_PICTURE = 0.04  # of a page; a logo is smaller
# How much of a row of dots, and of a blank to fill in, a longer label may take
LEADER_TAKEN = 0.9
BLANK_TAKEN = 0.35


class _Leader(NamedTuple):
    """Dots or underscores after a label, whose start its translation may take."""

    rect: Rect
    glyph_runs: list[int]


@dataclass
class _Layer:
    """The text of a page that runs in one direction."""

    view: View
    paragraphs: list[PdfParagraph]
    marks: list[Rect] = field(default_factory=list)  # of bullets, boxes and leaders, which stay
    leaders: list[_Leader] = field(default_factory=list)
    is_hidden: bool = False


@dataclass
class _Page:
    """What is kept of a page between reading it and writing it."""

    view: View
    layers: list[_Layer] = field(default_factory=list)
    needs_ocr: bool = False
    scanned: dict[ScannedParagraph, str] = field(default_factory=dict)  # with their translations
    translations: dict[PdfParagraph, list[Inline]] = field(default_factory=dict)

    @property
    def pixels_to_page(self) -> Matrix:
        """The map from its picture for OCR."""
        scale = 1 / pdfium.pixels_per_point(self.view.rect, SCAN_DPI)
        return Matrix(scale, 0, 0, scale).then(self.view.from_page.inverse())

    @property
    def has_changed_scan(self) -> bool:
        return any(text != found.text for found, text in self.scanned.items())


_Part = tuple[_Page, PdfParagraph]


class InPlacePdf(SegmentedDocument):
    """A PDF with a segment for each paragraph. If it has scans, the segments wait for their OCR."""

    format = "html"

    def __init__(self, source: SourcePdf, target: str) -> None:
        super().__init__(".pdf", ".docx")
        self._source = source
        self._stacks_letters = "Han" in scripts_of(target)
        self._pages = [self._read_page(number) for number in range(source.page_count)]
        if not self.scans:
            self._add_segments()

    # Reading

    def _read_page(self, number: int) -> _Page:
        source = self._source.read(number)
        place = f"page {number + 1}"
        page = _Page(source.main_view, needs_ocr=source.needs_ocr)
        curved = []
        for view, words in source.words():
            if view.angle % 90 and all(len(word.text) == 1 for word in words) and len(words) < 4:
                curved += words  # each letter of a seal has an angle of its own
                continue
            shapes = foreground(view.shapes(source.drawing), [word.rect for word in words])
            rules = Rules(shapes)
            lines, marks = find_lines(words, rules)
            if page.needs_ocr:  # which reads the lines whose fonts do not name their letters
                lines = [line for line in lines if line.text.count(UNKNOWN) < 3]
            paragraphs = find_paragraphs(lines, rules, view, find_underlines(lines, shapes))
            for paragraph in paragraphs:
                report_unread(self, paragraph, place)
            stacked = [one for one in paragraphs if _is_stacked(one) and not self._stacks_letters]
            upright = [one for one in paragraphs if one not in stacked]
            page.layers.append(_Layer(view, upright, *_marks_and_leaders(marks, lines)))
            if stacked:
                page.layers.append(_turned(stacked, view, source.view((view.angle + 90) % 360)))
        curved.sort(key=lambda word: word.runs[0].number)
        text = "".join(word.text for word in curved)
        if has_letters(text):
            self.report("untranslated", "It follows a curve.", text, place=place)
        page.layers.sort(key=lambda layer: layer.view.angle != page.view.angle)
        if not page.needs_ocr:
            page.layers += _hidden_layers(source)
            self._report_pictures(source, place)
            report_outlines(self, page.view.shapes(source.drawing), place)
        return page

    def _report_pictures(self, source: SourcePage, place: str) -> None:
        pictures = (shape.rect for shape in source.drawing.shapes if shape.kind == "image")
        if any(picture.area > LARGE_PICTURE * source.box.area for picture in pictures):
            reason = "Any words in it were not read, as the page has text of its own."
            self.report("untranslated", reason, f"(the picture on {place})", place=place)

    @property
    def scans(self) -> Sequence[int]:
        return [number for number, page in enumerate(self._pages) if page.needs_ocr]

    def render(self, page: int) -> "Image":
        return self._source.render(page, self._pages[page].view)

    def add_scans(self, pages: Sequence[Sequence[ScannedParagraph]]) -> None:
        for number, scanned in zip(self.scans, pages, strict=True):
            page = self._pages[number]
            typed = [rect for layer in page.layers for rect in _text_rects(layer, Matrix())]
            for found in scanned:
                rect = page.pixels_to_page.rect(Rect(*found[1:5]))
                if sum(rect.shared_area(line) for line in typed) < 0.3 * rect.area:
                    page.scanned[found] = found.text
            if page.scanned or not typed:
                report_doubtful_scan(self, list(page.scanned), f"page {number + 1}")
        if pages:
            self._add_segments()

    def _add_segments(self) -> None:
        wholes = self._whole_paragraphs()
        opening = [one for layer in self._pages[0].layers[:1] for one in layer.paragraphs]
        worded = [paragraph for paragraph in opening if has_letters(paragraph.text)]
        title = max(worded, key=lambda paragraph: paragraph.size_pt, default=None)
        for number, page in enumerate(self._pages, 1):
            self.place = f"page {number}"
            for paragraph in (one for layer in page.layers for one in layer.paragraphs):
                if parts := wholes.get(paragraph):
                    inlines = paragraph.inlines
                    for _, rest in parts[1:]:
                        inlines = joined_halves(inlines, rest.inlines)
                    self.add_inlines(inlines, partial(_deal, parts), is_title=paragraph is title)
            largest = max(page.scanned, key=lambda found: found.line_height, default=None)
            for found in page.scanned:
                replace = partial(page.scanned.__setitem__, found)
                self.add_text(found.text, replace, is_title=number == 1 and found is largest)
        with damage_in("its bookmarks or its form"):
            add_labels(self, self._source.pdf, self._source.pages)

    def _whole_paragraphs(self) -> dict[PdfParagraph, list[_Part]]:
        """Return the parts of each paragraph by its first. One may run over columns and pages."""
        wholes: list[list[_Part]] = []
        for page in self._pages:
            for layer in page.layers:
                for paragraph in layer.paragraphs:
                    earlier = (
                        parts
                        for parts in reversed(wholes[-LOOK_BACK_PARAGRAPHS:])
                        if _is_body_like(parts[-1][1], paragraph)
                    )
                    parts = next(earlier, None)
                    if parts and not layer.is_hidden and _goes_on(parts[-1], (page, paragraph)):
                        parts.append((page, paragraph))
                    else:
                        wholes.append([(page, paragraph)])
        return {parts[0][1]: parts for parts in wholes}

    # Writing

    def serialise(self, output: OutputOptions) -> bytes:
        assert output.fonts, "a PDF needs fonts"
        pdf = self._source.pdf
        reader = self._source.reader
        fonts = TextFonts(pdf, reader.shared, reader.fonts, output.fonts, output.language)
        forms = FormCopies(pdf, reader.shared)
        for number, page in enumerate(self._pages):
            if page.translations or page.has_changed_scan:
                writer = _PageWriter(self, self._source, number, fonts)
                if page.has_changed_scan:
                    writer.write_scan(page, output)
                writer.write_layers(page)
                writer.finish(forms)
            page.translations.clear()
            page.layers.clear()
        file = io.BytesIO()
        with damage_in("a part of it"):
            fonts.embed()
            forms.drop_originals()
            finish_catalog(pdf, output.language)
            pdf.save(
                file,
                min_version="1.6",  # for OpenType fonts
                fix_metadata_version=False,
                stream_decode_level=None if pdf.is_encrypted else pikepdf.StreamDecodeLevel.none,
                encryption=pdf.is_encrypted,  # which keeps what its author allows and forbids
            )
        pdf.close()
        return file.getvalue()


def _hidden_layers(source: SourcePage) -> Iterator[_Layer]:
    """Yield the text that a search finds but that cannot be seen, with a paragraph for each line.

    A translation that was wrapped again could come out from under what hides it.
    """
    no_rules = Rules([])
    for view, words in source.words(hidden=True):
        lines, _ = find_lines(words, no_rules)
        paragraphs = [one for line in lines for one in find_paragraphs([line], no_rules, view, {})]
        yield _Layer(view, paragraphs, is_hidden=True)


def _marks_and_leaders(
    marks: Sequence[PdfWord], lines: Sequence[PdfLine]
) -> tuple[list[Rect], list[_Leader]]:
    """Return the areas that must stay free, and the leaders that may be shortened."""
    line_ends = {line.words[-1].runs[-1].number: line for line in lines}
    areas = [mark.rect for mark in marks if mark.kind != "leader"]
    leaders = []
    stretches: list[list[PdfWord]] = []
    for mark in (mark for mark in marks if mark.kind == "leader"):
        last = stretches[-1][-1] if stretches else None
        if last and last.baseline == mark.baseline and last.rect.gap(mark.rect) < 2 * mark.size_pt:
            stretches[-1].append(mark)
        else:
            stretches.append([mark])
    for stretch in stretches:
        rect = bounding_rect(mark.rect for mark in stretch)
        numbers = [run.number for mark in stretch for run in mark.runs]
        label = line_ends.get(numbers[0] - 1)
        if label and label.rect.y_overlap(rect) > 0:
            leaders.append(_Leader(rect, numbers))
            share = BLANK_TAKEN if "_" in stretch[0].text else LEADER_TAKEN
            rect = rect._replace(left=rect.left + share * rect.width)
        areas.append(rect)
    return areas, leaders


def _is_stacked(paragraph: PdfParagraph) -> bool:
    """Whether it is a label of ideographs one under another, where no word in letters would fit."""
    rect = paragraph.rect
    is_narrow = rect.width < 1.3 * paragraph.size_pt < rect.height / 1.5
    return is_narrow and all(map(is_unspaced, paragraph.text))


def _turned(paragraphs: list[PdfParagraph], view: View, turned: View) -> _Layer:
    """Make each of some stacked labels one line that runs up the page."""
    for paragraph in paragraphs:
        assert paragraph.setting
        paragraph.rect = view.from_page.inverse().then(turned.from_page).rect(paragraph.rect)
        paragraph.setting.lines = [paragraph.rect]
    return _Layer(turned, paragraphs)


def _text_rects(layer: _Layer, from_page: Matrix) -> list[Rect]:
    """Return the boxes of all of a layer's text, in the page's coordinates and then mapped."""
    lines = [line for one in layer.paragraphs if one.setting for line in one.setting.lines]
    matrix = layer.view.from_page.inverse().then(from_page)
    return [matrix.rect(rect) for rect in lines + layer.marks]


def _is_body_like(earlier: PdfParagraph, paragraph: PdfParagraph) -> bool:
    return earlier.size_pt == paragraph.size_pt and has_letters(earlier.text)


def _goes_on(first: _Part, rest: _Part) -> bool:
    """Whether the last line of one column runs on in another that is as wide. Cells do not."""
    first_page, start = first
    rest_page, end = rest
    assert start.setting and end.setting
    em = start.size_pt
    if len(start.setting.lines) < 2 or start.setting.lines[-1].width < 0.75 * start.rect.width:
        return False
    if len(end.setting.lines) > 1 and abs(start.rect.width - end.rect.width) > 3 * em:
        return False
    is_beside = first_page is rest_page
    if is_beside and (
        end.rect.left < start.rect.right or end.rect.width > start.rect.width + 3 * em
    ):
        return False
    if (
        is_beside
        and is_unspaced(end.text[0])
        and start.rect.bottom < 0.7 * first_page.view.rect.bottom
    ):
        return False  # with no lower case to go by, only the foot of the page is evidence
    return continues_elsewhere(start, end)


def _deal(parts: Sequence[_Part], inlines: list[Inline]) -> None:
    """Deal a translation out to the parts of its paragraph, in proportion to their lengths."""
    if len(parts) == 1:
        page, paragraph = parts[0]
        page.translations[paragraph] = inlines
        return
    ends = list(accumulate(len(paragraph.text) for _, paragraph in parts))
    per_character = ends[-1] / max(len(text_of(inlines)), 1)
    shares: list[list[Inline]] = [[] for _ in parts]
    index = 0
    position = 0
    may_break = False
    for inline in _word_by_word(inlines):
        is_due = (position + len(inline.text) / 2) * per_character > ends[index]
        if is_due and may_break and inline.text.strip() and index < len(parts) - 1:
            index += 1
        shares[index].append(inline)
        position += len(inline.text)
        may_break = inline.text.endswith(" ") or is_unspaced(inline.text[-1:])
    for (page, paragraph), share in zip(parts, shares, strict=True):
        page.translations[paragraph] = share


def _word_by_word(inlines: Sequence[Inline]) -> Iterator[Inline]:
    for inline in inlines:
        if inline.kind == "text":
            yield from map(inline.with_text, unbreakable_chunks(inline.text))
        else:
            yield inline


class _PageWriter:
    """Puts the translations into one page."""

    def __init__(
        self, document: SegmentedDocument, source: SourcePdf, number: int, fonts: TextFonts
    ) -> None:
        self._document = document
        self._source = source
        self._number = number
        self._fonts = fonts
        self._page = source.read(number)
        self._editor = PageEditor(self._page.drawing)
        self._link_areas = defaultdict[str, list[Rect]](list)  # by address
        self._rewritten: list[Rect] = []  # the paragraphs that were, in the page's coordinates

    def write_scan(self, page: _Page, output: OutputOptions) -> None:
        from quickturn.documents.formats.pdf import scans  # it loads OpenCV

        assert output.fonts
        image = self._source.render(self._number, page.view)
        picture, placements = scans.repaint(self._source.pdf, image, page.scanned, output.fonts)
        to_page = page.pixels_to_page
        place = Matrix(image.width, 0, 0, -image.height, 0, image.height).then(to_page)
        name = self._source.reader.shared.name("/XObject", picture)
        self._editor.add_on_top(b"q %b cm %b Do Q" % (written(*place), name))
        for placement in placements:
            text = scans.set_placement(placement, self._fonts, to_page)
            self._editor.add_on_top(b"q BT %b ET Q" % text)
            scale = placement.layout.size_px / placement.paragraph.size_px
            self._report_if_small(scale, placement.paragraph.text, " ".join(placement.layout.lines))
        # The text of an earlier OCR goes too, and so do glyphs that only OCR could read.
        changed = [found for found, text in page.scanned.items() if text != found.text]
        areas = [to_page.rect(Rect(*found[1:5])) for found in changed]
        typed = {
            number
            for layer in page.layers
            for paragraph in layer.paragraphs
            if paragraph.setting
            for number in paragraph.setting.glyph_runs
        }
        self._editor.remove(
            run
            for run in self._page.drawing.runs
            if run.number not in typed
            and any(
                area.contains(Rect(run.x, run.y, run.x, run.y), run.size_pt / 2) for area in areas
            )
        )

    def write_layers(self, page: _Page) -> None:
        drawing = self._page.drawing
        for layer in page.layers:
            changed = [one for one in layer.paragraphs if one in page.translations]
            if not changed:
                continue
            view = layer.view
            texts = {one: self._text(one, page.translations[one]) for one in changed}
            if layer.is_hidden:
                for paragraph, text in texts.items():
                    self._replace_hidden(paragraph, fit_on_line(paragraph, text), view)
                continue
            underlines = {
                number for one in changed if one.setting for number in one.setting.underlines
            }
            solid = foreground(view.shapes(drawing), _text_rects(layer, view.from_page))
            shapes = [shape.rect for shape in solid if shape.number not in underlines]
            marks = list(layer.marks)
            if view.angle % 90 == 0:
                shapes += [view.from_page.rect(rect) for rect in self._field_rects()]
                marks += [view.from_page.rect(rect) for rect in self._rewritten]
                for other in page.layers:
                    if other is not layer and other.view.angle % 90 == 0 and not other.is_hidden:
                        marks += _text_rects(other, view.from_page)
            fitted = fit_translations(view.rect, layer.paragraphs, texts, marks, shapes)
            for paragraph, result in fitted.items():
                self._replace(paragraph, result, view)
                translation = text_of(page.translations[paragraph])
                self._report_if_small(result.scale, paragraph.text, translation)
            if layer.leaders:
                taken = [line for result in fitted.values() for line in result.line_rects]
                for leader in layer.leaders:
                    self._shorten(leader, taken, view)

    def _shorten(self, leader: _Leader, lines: Sequence[Rect], view: View) -> None:
        """Remove the part of a leader that a translation has taken."""
        ends = [line.right for line in lines if line.gap(leader.rect) < 0]
        for number in leader.glyph_runs if ends else ():
            run = self._page.drawing.runs[number]
            taken = max(ends) + 0.2 * run.size_pt - view.from_page.point(run.x, run.y)[0]
            if taken > 0:
                share = min(taken / max(run.length, 0.1), 1)
                self._editor.remove_start(run, math.ceil(share * len(run.glyphs)))

    def _field_rects(self) -> list[Rect]:
        annotations = items_of(entry(self._source.pages[self._number], "/Annots"))
        widgets = (one for one in annotations if entry(one, "/Subtype") in ("/Widget", "/FreeText"))
        return list(filter(None, (rect_of(widget.get("/Rect")) for widget in widgets)))

    def _text(self, paragraph: PdfParagraph, inlines: list[Inline]) -> Text:
        assert paragraph.setting
        runs = (self._page.drawing.runs[number] for number in paragraph.setting.glyph_runs[:20])
        font = max(runs, key=lambda run: (run.text.isalnum(), len(run.text))).show.state.font
        if has_letters(text_of(inlines)):
            size_pt = paragraph.size_pt * self._fonts.like_size(font)
            return Text(inlines, paragraph.style, size_pt, self._fonts)
        original = font if font.scale == 1 and not font.is_vertical else None
        return Text(inlines, paragraph.style, paragraph.size_pt, self._fonts, original)

    def _replace(self, paragraph: PdfParagraph, result: SetText, view: View) -> None:
        assert paragraph.setting
        drawing = self._page.drawing
        runs = [drawing.runs[number] for number in paragraph.setting.glyph_runs]
        self._editor.remove(runs)
        for number in paragraph.setting.underlines:
            self._editor.remove_shape(drawing.shapes[number])
        to_page = view.from_page.inverse()
        area = to_page.rect(result.rect)
        anchor = runs[0]
        if self._would_show(anchor, area):
            to_content = to_page.then(anchor.show.state.matrix.inverse())
            self._editor.insert(anchor, result.instructions(to_content))
        else:
            state = b""
            if paragraph.style.opacity < 1:
                parameters = pikepdf.Dictionary(ca=paragraph.style.opacity)
                state = self._source.reader.shared.name("/ExtGState", parameters) + b" gs"
            self._editor.add_on_top(b"q %b BT %b ET Q" % (state, result.instructions(to_page)))
        for underline in result.underlines(to_page):
            self._editor.add_on_top(underline)
        for style, rect in result.stretches(lambda style: style.link):
            self._link_areas[style.link].append(to_page.rect(rect))
        if view.angle % 90 == 0:
            self._rewritten.append(bounding_rect([area, to_page.rect(paragraph.rect)]))

    def _replace_hidden(self, paragraph: PdfParagraph, result: SetText, view: View) -> None:
        """Replace text so that whatever hid it hides its translation."""
        assert paragraph.setting
        runs = [self._page.drawing.runs[number] for number in paragraph.setting.glyph_runs]
        self._editor.remove(runs)
        state = runs[0].show.state
        to_content = state.matrix.then(view.from_page).inverse()
        self._editor.insert(runs[0], result.instructions(to_content, state.render_mode))

    def _would_show(self, anchor: GlyphRun, area: Rect) -> bool:
        """Whether new text that is drawn with a run would be neither clipped nor painted over."""
        return anchor.show.state.clip.contains(area) and not any(
            cover.runs_before > anchor.number and cover.rect.gap(area) < -0.5
            for cover in self._page.drawing.covers
        )

    def _report_if_small(self, scale: float, original: str, translation: str) -> None:
        if scale < SMALL_BELOW:
            place = f"page {self._number + 1}"
            self._document.report("in_doubt", SET_SMALL, original, translation, place=place)

    def finish(self, forms: FormCopies) -> None:
        """Write the changes into the file. A link that lay on words follows them."""
        pdf = self._source.pdf
        page = self._source.pages[self._number]
        self._editor.apply(pdf, page, self._source.reader.shared, forms)
        for address, areas in self._link_areas.items():
            links = [
                link
                for link in self._page.links
                if link.address == address
                and any(rect.contains(bounding_rect(link.areas), 6) for rect in self._rewritten)
            ]
            if links:
                move_links(pdf, page, links, areas)
