"""Groups the lines of an image into paragraphs, and puts them in reading order."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
import regex

from quickturn.documents.images.geometry import RotatedRect
from quickturn.documents.images.text_style import TextStyle, difference
from quickturn.documents.messages import Box, ImageLine, ImageParagraph

Block = list[RotatedRect]  # from the top line down

PARALLEL_DEGREES = 8
ELONGATED = 1.6  # a frame that is squarer says nothing of its direction


def facing(frame: RotatedRect, angle: float) -> RotatedRect:
    """Read as a page at that angle would have it. A line across the page reads downwards."""
    if frame.width < ELONGATED * frame.height:
        return frame.turned(round(frame.turn_to(angle) / 90))
    return frame if -125 < frame.turn_to(angle) <= 55 else frame.turned(2)


def find_blocks(frames: Sequence[RotatedRect]) -> list[Block]:
    """The most prominent first."""
    lines = [
        RotatedRect.joining(row) if row[1:] else row[0] for row in _chains(frames, beside=True)
    ]
    blocks = _chains(lines, beside=False)
    return sorted(blocks, key=lambda block: -_block_prominence(block))


def prominence(frame: RotatedRect) -> float:
    """Size, mostly. A lone letter or an icon counts for less than a word."""
    return float(frame.height * min(frame.width / frame.height, 4) ** 0.5)


def _block_prominence(block: Block) -> float:
    return max(prominence(block[0]), statistics.median(map(prominence, block)))


def _chains(frames: Sequence[RotatedRect], *, beside: bool) -> list[Block]:
    """Runs of frames, each the only one that goes on from the last: to its right, or below."""
    if not frames:
        return []
    table = np.array([(f.x, f.y, f.width, f.height, f.angle) for f in frames])
    centres, (widths, heights, angles) = table[:, :2], table[:, 2:].T
    followers: dict[int, int] = {}
    for index, frame in enumerate(frames):
        along, down = frame.axes @ (centres - (frame.x, frame.y)).T
        size, narrower = (heights + frame.height) / 2, np.minimum(widths, frame.width)
        overlap = (widths + frame.width) / 2 - abs(along)
        fits = abs((angles - frame.angle + 180) % 360 - 180) < PARALLEL_DEGREES
        fits &= abs(heights - frame.height) < 0.5 * size
        if beside:  # the detector cuts some lines at a wide space or a superscript
            fits &= (along > 0) & (abs(down) < 0.3 * size) & (overlap > 0.2 * size)
            fits &= narrower > 2 * size
        else:
            fits &= (down > 0.4 * size) & (down < 1.5 * size) & (overlap > 0.5 * narrower)
            fits &= down < down[fits].min(initial=np.inf) + 0.3 * size
        if fits.sum() == 1:
            followers[index] = int(fits.argmax())
    claims = np.bincount(list(followers.values()), minlength=len(frames))
    chains, placed = [], set[int]()
    for start in sorted(range(len(frames)), key=lambda index: claims[index] == 1):
        chain, at = [], start
        while at not in placed:
            chain.append(frames[at])
            placed.add(at)
            if at in followers and claims[followers[at]] == 1:
                at = followers[at]
        chains.append(chain)
    return [chain for chain in chains if chain]


BLUR_PX = 1.25  # what a hairline measures in a photo

IDEOGRAPH = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_UNSPACED = regex.compile(rf"{IDEOGRAPH.pattern}|[，。、；：！？）】」（【「ー]")
_TALL = regex.compile(r"[\p{Lu}\d\p{Greek}bdfhijklt!?/&%#$€£'\"()\[\]{}]|[^\x00-\x7f]")
_HANGING = regex.compile(r"[gjpqyç()\[\]{}@]")
# A bullet, an item's number, or a field's label
_NEW_ITEM = regex.compile(
    r"[•·●○■□▪◆►▶*※✓√①-⑳【]|[-–—] |\(?(\d{1,2}|[a-z])[.)] "
    r"|[（(]?[\d一二三四五六七八九十]{1,2}[、．）]"
    r"|\d{1,2}\.\p{Han}|\p{Han}{2,6} ?[:：]|\p{Lu}\p{L}+( \p{L}+)? ?: "
)


@dataclass(frozen=True)
class PrintedLine:
    text: str
    confidence: float
    ink: TextStyle

    @cached_property
    def size_px(self) -> float:
        """The font's size, from how much of it these letters fill in a usual face."""
        if IDEOGRAPH.search(self.text):
            return self.ink.frame.height / 0.94
        above = 0.74 if _TALL.search(self.text) else 0.54
        return self.ink.frame.height / (above + 0.21 * bool(_HANGING.search(self.text)))

    @property
    def weight(self) -> float:
        """Stroke over size."""
        stroke_px = max(self.ink.stroke_px**2 - BLUR_PX**2, 0.25) ** 0.5
        return float(stroke_px / self.size_px)


@dataclass(frozen=True, eq=False)
class PrintedParagraph:
    lines: tuple[PrintedLine, ...]

    @cached_property
    def frame(self) -> RotatedRect:
        return RotatedRect.joining([line.ink.frame for line in self.lines])

    @cached_property
    def size_px(self) -> float:
        return statistics.median(line.size_px for line in self.lines)

    @property
    def ink(self) -> TextStyle:
        return max(self.lines, key=lambda line: len(line.text)).ink

    @cached_property
    def edges(self) -> list[tuple[float, float, float, float]]:
        return [self.frame.edges_of(line.ink.frame) for line in self.lines]

    @cached_property
    def text(self) -> str:
        # Typesetters hyphenate justified text. Elsewhere a line breaks at a hyphen that was there.
        justified = all(self.frame.width - edge[2] < self.size_px / 2 for edge in self.edges[:-1])
        text = self.lines[0].text
        for line in self.lines[1:]:
            if regex.fullmatch(r"\p{L}-", text[-2:]):
                text = text[:-1] if justified and line.text[0].islower() else text
            elif not (_UNSPACED.match(text[-1]) or _UNSPACED.match(line.text)):
                text += " "
            text += line.text
        return text

    def described(self, area: Box) -> ImageParagraph:
        """In the whole image, of which `area` was read."""
        lines = []
        for line in self.lines:
            corners = line.ink.frame.corners.clip(0, area[2:]).round().astype(int) + area[:2]
            points = tuple((x, y) for x, y in corners.tolist())
            lines.append(ImageLine(line.text, points, round(line.confidence, 3)))
        x, y, width, height = self.frame.box((area.height, area.width))
        box = Box(x + area.x, y + area.y, width, height)
        return ImageParagraph(self.text, box, round(self.size_px, 1), tuple(lines))


def split_paragraphs(block: Sequence[PrintedLine]) -> list[PrintedParagraph]:
    if not block:
        return []
    edges = PrintedParagraph(tuple(block)).edges
    widest = max(right - left for left, _, right, _ in edges)
    margin = max(right for _, _, right, _ in edges)
    gaps = [below[1] - above[3] for above, below in pairwise(edges)]
    usual_gap = statistics.median_low(gaps or [0])
    runs = [[block[0]]]
    for (line, following), (left, _, right, _), gap in zip(
        pairwise(block), edges, gaps, strict=False
    ):
        close = gap < min(usual_gap + 0.45 * line.size_px, 1.2 * line.size_px)
        spare = min(widest - (right - left), margin - right)
        alike = close and _looks_alike(line, following)
        if alike and _runs_on(line, following, spare) and not _is_next_item(runs, following):
            runs[-1].append(following)
        else:
            runs.append([following])
    return [PrintedParagraph(tuple(run)) for run in runs]


def _is_next_item(runs: Sequence[Sequence[PrintedLine]], following: PrintedLine) -> bool:
    """The longest item of a list looks wrapped, and the detector often leaves bullets out."""
    lines = [line for run in runs[-2:] for line in run] + [following]
    items = (line.text[0].isupper() and line.text[-1].isalnum() for line in lines)
    return len(runs) > 1 and len(lines) == 3 and all(items)


def _looks_alike(first: PrintedLine, second: PrintedLine) -> bool:
    slack = 2 if second.text[0].islower() else 1  # a link or a bold word may fill a short line
    smaller, larger = sorted([first.size_px, second.size_px])
    lighter, heavier = sorted([first.weight, second.weight])
    return (
        larger < (1 + 0.22 * slack) * smaller
        and heavier - lighter < 0.03 * slack + 0.3 / smaller
        and difference(first.ink.colour, second.ink.colour) < 70 * slack**2
    )


def _runs_on(line: PrintedLine, following: PrintedLine, spare_px: float) -> bool:
    """Whether the line was wrapped. `spare_px` is how much longer it could have been."""
    text, after, spare = line.text, following.text, spare_px / line.size_px
    if _NEW_ITEM.match(after) or not regex.search(r"\p{L}", text):
        return False
    if IDEOGRAPH.search(text):
        word = regex.match(r"[!-~]*", after)
        long = line.ink.frame.width > 10 * line.size_px
        return text[-1] in "，、," or (long and spare < 2 + len(word[0] if word else "") / 2)
    word_px = following.ink.frame.width * (len(after.split()[0]) + 1) / len(after)
    full, words = spare_px < word_px + line.size_px, text.split()
    if after[0].islower():
        return text[-1] == "-" or (len(words) > 1 and (full or text[-1] not in ".!?:"))
    prose = sum(word.islower() for word in words) >= 2 and len(words) >= 4
    return full and (text[-1] in ",-" or prose or (len(text) >= 32 and len(words) >= 5))


HEADING_FROM = 1.15  # times the size of the prose above it
LEVEL_WITHIN = 5  # in font sizes: columns that end this close together were balanced


@dataclass
class _Span:
    """A stretch of one axis, and what lies in it."""

    start: float
    end: float
    paragraphs: list[PrintedParagraph] = field(default_factory=list)


def in_reading_order(paragraphs: Sequence[PrintedParagraph]) -> list[PrintedParagraph]:
    if not paragraphs:
        return []
    angle = max(paragraphs, key=lambda paragraph: len(paragraph.text)).frame.angle
    axes = RotatedRect(0, 0, 0, 0, angle).axes
    places = {paragraph: paragraph.frame.corners @ axes.T for paragraph in paragraphs}

    def spans(group: Sequence[PrintedParagraph], axis: int) -> list[_Span]:
        found = []
        for paragraph in group:
            low, high = places[paragraph][:, axis].min(), places[paragraph][:, axis].max()
            inset = min(paragraph.size_px, high - low) / 4  # tilted neighbours overlap a little
            found.append(_Span(low + inset, high - inset, [paragraph]))
        return _merged(found)

    def ends_columns(row: _Span, columns: Sequence[_Span]) -> bool:
        """A short heading fits in the first column, but columns that end level end above it."""
        prose = [column.paragraphs for column in columns if _is_prose(column)]
        if len(prose) < 2 or len(row.paragraphs) > 1:
            return False
        size = max(prose[0], key=lambda paragraph: len(paragraph.text)).size_px
        ends = [max(places[paragraph][:, 1].max() for paragraph in column) for column in prose]
        is_level = bool(max(ends) - min(ends) < LEVEL_WITHIN * size)
        return is_level and row.paragraphs[0].size_px > HEADING_FROM * size

    def order(group: Sequence[PrintedParagraph]) -> list[PrintedParagraph]:
        sections: list[tuple[list[_Span], list[_Span]]] = []  # rows that share gutters; columns
        for row in spans(group, 1):
            cells = spans(row.paragraphs, 0)
            goes_on = sections and not ends_columns(row, sections[-1][1])
            if goes_on and len(columns := _merged(sections[-1][1] + cells)) > 1:
                sections[-1] = [*sections[-1][0], row], columns
            else:
                sections.append(([row], cells))
        ordered = []
        for rows, columns in sections:
            if sum(map(_is_prose, columns)) > 1:
                ordered += [p for column in columns for p in order(column.paragraphs)]
                continue
            for cell in (cell for row in rows for cell in spans(row.paragraphs, 0)):
                ordered += sorted(cell.paragraphs, key=lambda p: places[p][:, 1].min())
        return ordered

    return order(paragraphs)


def _merged(spans: Sequence[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        if not merged or span.start > merged[-1].end:
            merged.append(_Span(span.start, span.end))
        merged[-1].end = max(merged[-1].end, span.end)
        merged[-1].paragraphs += span.paragraphs
    return merged


def _is_prose(column: _Span) -> bool:
    return any(len(paragraph.lines) > 2 for paragraph in column.paragraphs)
