"""The layout of an image: its lines are grouped into paragraphs, and those put in reading order.

Lines are first chained into blocks by their places alone, before any is read. Once its words and
styles are known, each block is split into paragraphs.
"""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import regex
from numpy.typing import NDArray

from quickturn.documents.images.geometry import Edges, Points, RotatedRect, reading_axes
from quickturn.documents.images.reading_order import TextBox, reading_order
from quickturn.documents.images.scanned import ScannedLine, ScannedParagraph
from quickturn.documents.images.text_style import TextStyle, colour_distance
from quickturn.documents.messages import Box, ImageLine, ImageParagraph
from quickturn.text.scripts import HAN_KANA

PARALLEL_DEGREES = 8
BLUR_PX = 1.25  # what a hairline measures in a photo

_IDEOGRAPH = regex.compile(rf"[{HAN_KANA}]")
_UNSPACED = regex.compile(rf"[{HAN_KANA}，。、；：！？）】」（【「]")
_ASCENDER = regex.compile(r"[\p{Lu}\d\p{Greek}bdfhijklt!?/&%#$€£'\"()\[\]{}]|[^\x00-\x7f]")
_DESCENDER = regex.compile(r"[gjpqyç()\[\]{}@]")
LIST_MARK = regex.compile(r"[•·●○■□▪◆►▶✓√①-⑳]|\(?(\d{1,2}|[a-z])[.)] ")
# A bullet, an item's number, or a field's label
_NEW_ITEM = regex.compile(
    rf"{LIST_MARK.pattern}|[*※【]|[-–—] "
    r"|[（(]?[\d一二三四五六七八九十]{1,2}[、．）]"
    r"|\d{1,2}\.\p{Han}|\p{Han}{2,6} ?[:：]|\p{Lu}\p{L}+( \p{L}+)? ?: "
)


def has_ideographs(text: str) -> bool:
    """Whether a text has Chinese or Japanese characters."""
    return bool(_IDEOGRAPH.search(text))


@dataclass(frozen=True)
class PrintedLine:
    """A line that has been read, and how it looks."""

    text: str
    confidence: float
    style: TextStyle

    @property
    def rect(self) -> RotatedRect:
        return self.style.rect

    @cached_property
    def size_px(self) -> float:
        """The font's size, from how much of it these letters fill in a usual typeface."""
        if has_ideographs(self.text):
            return self.rect.height / 0.94
        share = 0.74 if _ASCENDER.search(self.text) else 0.54
        if _DESCENDER.search(self.text):
            share += 0.21
        return self.rect.height / share

    @property
    def weight(self) -> float:
        """The width of its strokes over the font's size."""
        stroke_px = max(self.style.stroke_px**2 - BLUR_PX**2, 0.25) ** 0.5
        return float(stroke_px / self.size_px)


@dataclass(frozen=True, eq=False)
class PrintedParagraph:
    """Lines that are translated and redrawn together."""

    lines: tuple[PrintedLine, ...]

    @cached_property
    def rect(self) -> RotatedRect:
        return RotatedRect.around([line.rect for line in self.lines])

    @cached_property
    def size_px(self) -> float:
        return statistics.median(line.size_px for line in self.lines)

    @cached_property
    def weight(self) -> float:
        return statistics.median(line.weight for line in self.lines)

    @property
    def style(self) -> TextStyle:
        """The style of its longest line."""
        return max(self.lines, key=lambda line: len(line.text)).style

    @cached_property
    def line_edges(self) -> list[Edges]:
        """Where each line lies within `rect`."""
        return [self.rect.edges_of(line.rect) for line in self.lines]

    @cached_property
    def text(self) -> str:
        """Its lines joined, with hyphenated words mended."""
        # Typesetters hyphenate justified text. Elsewhere a line breaks at a hyphen that was there.
        is_justified = all(
            self.rect.width - edges.right < self.size_px / 2 for edges in self.line_edges[:-1]
        )
        text = self.lines[0].text
        for line in self.lines[1:]:
            if regex.fullmatch(r"\p{L}-", text[-2:]):
                if is_justified and line.text[0].islower():
                    text = text[:-1]
            elif not (_UNSPACED.match(text[-1]) or _UNSPACED.match(line.text)):
                text += " "
            text += line.text
        return text

    @classmethod
    def from_scanned(cls, scanned: ScannedParagraph) -> Self:
        """Return the paragraph that a journal stored."""
        lines = (
            PrintedLine(text, confidence, TextStyle(RotatedRect(*place), colour, ground, stroke_px))
            for text, confidence, place, colour, ground, stroke_px in scanned.lines
        )
        return cls(tuple(lines))

    def to_scanned(self, image_shape: tuple[int, ...]) -> ScannedParagraph:
        """Describe it for a journal, with all that is needed to erase it."""
        x, y, width, height = self.rect.bounding_box(image_shape)
        lines = tuple(
            ScannedLine(
                line.text,
                round(line.confidence, 3),
                astuple(line.rect),
                line.style.colour,
                line.style.background,
                line.style.stroke_px,
            )
            for line in self.lines
        )
        return ScannedParagraph(self.text, x, y, x + width, y + height, self.size_px, lines)

    def to_result(self, area: Box) -> ImageParagraph:
        """Describe it for the caller, in pixels of the whole image, of which `area` was read."""
        lines = []
        for line in self.lines:
            within_area = line.rect.corners.clip(0, (area.width, area.height)).round().astype(int)
            corners = tuple((area.x + x, area.y + y) for x, y in within_area.tolist())
            lines.append(ImageLine(line.text, corners, round(line.confidence, 3)))
        x, y, width, height = self.rect.bounding_box((area.height, area.width))
        box = Box(area.x + x, area.y + y, width, height)
        return ImageParagraph(self.text, box, round(self.size_px, 1), tuple(lines))


# Blocks

LineBlock = list[RotatedRect]  # lines that may belong together, from the top down


def find_blocks(rects: Sequence[RotatedRect]) -> list[LineBlock]:
    """Group the detector's rectangles into blocks, the most prominent first."""
    # The detector cuts some lines at a wide space or a superscript.
    rows = _chain(rects, _continues_to_the_right)
    lines = [RotatedRect.around(row) if len(row) > 1 else row[0] for row in rows]
    return sorted(_chain(lines, _continues_below), key=_block_prominence, reverse=True)


def prominence(rect: RotatedRect) -> float:
    """Score how much a line stands out: by size, but a lone letter counts for less than a word."""
    return float(rect.height * min(rect.width / rect.height, 4) ** 0.5)


def _block_prominence(block: LineBlock) -> float:
    return max(prominence(block[0]), statistics.median(prominence(line) for line in block))


@dataclass(frozen=True)
class _Neighbours:
    """Where every rectangle lies as seen from one of them. Each array has a value for each."""

    along: Points  # from centre to centre
    down: Points
    overlap: Points  # along the line
    mean_height: Points  # of the two
    shorter_width: Points
    is_alike: NDArray[np.bool_]  # in direction and height


def _continues_to_the_right(others: _Neighbours) -> NDArray[np.bool_]:
    size = others.mean_height
    is_beside = (others.along > 0) & (abs(others.down) < 0.3 * size)
    touches = others.overlap > 0.2 * size
    return others.is_alike & is_beside & touches & (others.shorter_width > 2 * size)


def _continues_below(others: _Neighbours) -> NDArray[np.bool_]:
    size = others.mean_height
    is_below = (others.down > 0.4 * size) & (others.down < 1.5 * size)
    candidates = others.is_alike & is_below & (others.overlap > 0.5 * others.shorter_width)
    nearest = others.down[candidates].min(initial=np.inf)
    return np.asarray(candidates & (others.down < nearest + 0.3 * size))


def _chain(
    rects: Sequence[RotatedRect], continues: Callable[[_Neighbours], NDArray[np.bool_]]
) -> list[LineBlock]:
    """Chain the rectangles in which each is the only one that continues the last, and no other."""
    if not rects:
        return []
    successors = _sole_successors(rects, continues)
    predecessors = np.bincount(list(successors.values()), minlength=len(rects))
    chains = []
    placed: set[int] = set()
    # Those that start a chain go first. Any that are then left form a ring.
    for index in sorted(range(len(rects)), key=lambda index: predecessors[index] == 1):
        chain = []
        while index not in placed:
            chain.append(rects[index])
            placed.add(index)
            if index in successors and predecessors[successors[index]] == 1:
                index = successors[index]
        if chain:
            chains.append(chain)
    return chains


def _sole_successors(
    rects: Sequence[RotatedRect], continues: Callable[[_Neighbours], NDArray[np.bool_]]
) -> dict[int, int]:
    """Map the index of each rectangle that exactly one other continues to that one's index."""
    centres = np.array([(rect.x, rect.y) for rect in rects])
    widths, heights, angles = np.array([(rect.width, rect.height, rect.angle) for rect in rects]).T
    successors = {}
    for index, rect in enumerate(rects):
        along, down = rect.axes @ (centres - (rect.x, rect.y)).T
        mean_height = (heights + rect.height) / 2
        is_parallel = abs((angles - rect.angle + 180) % 360 - 180) < PARALLEL_DEGREES
        neighbours = _Neighbours(
            along,
            down,
            overlap=(widths + rect.width) / 2 - abs(along),
            mean_height=mean_height,
            shorter_width=np.minimum(widths, rect.width),
            is_alike=is_parallel & (abs(heights - rect.height) < 0.5 * mean_height),
        )
        candidates = continues(neighbours)
        if candidates.sum() == 1:
            successors[index] = int(candidates.argmax())
    return successors


# Paragraphs


def split_paragraphs(block: Sequence[PrintedLine]) -> list[PrintedParagraph]:
    """Split a block into paragraphs, wherever a line does not run on from the last."""
    if not block:
        return []
    edges = PrintedParagraph(tuple(block)).line_edges
    widest = max(line.right - line.left for line in edges)
    right_margin = max(line.right for line in edges)
    gaps = [below.top - above.bottom for above, below in pairwise(edges)]
    usual_gap = statistics.median_low(gaps or [0])
    paragraphs = [[block[0]]]
    for index, (line, following) in enumerate(pairwise(block)):
        left, _, right, _ = edges[index]
        spare_px = min(widest - (right - left), right_margin - right)
        if (
            gaps[index] < min(usual_gap + 0.45 * line.size_px, 1.2 * line.size_px)
            and _look_alike(line, following)
            and _was_wrapped(line, following, spare_px)
            and not _is_third_item(paragraphs, following)
        ):
            paragraphs[-1].append(following)
        else:
            paragraphs.append([following])
    return [PrintedParagraph(tuple(lines)) for lines in paragraphs]


def _is_third_item(paragraphs: Sequence[Sequence[PrintedLine]], line: PrintedLine) -> bool:
    """Whether a line and the two one-line paragraphs before it look like the items of a list.

    The longest item of a list looks wrapped, and the detector often leaves bullets out.
    """
    if len(paragraphs) < 2:
        return False
    items = [*paragraphs[-2], *paragraphs[-1], line]
    return len(items) == 3 and all(
        item.text[0].isupper() and item.text[-1].isalnum() for item in items
    )


def _look_alike(first: PrintedLine, second: PrintedLine) -> bool:
    slack = 2 if second.text[0].islower() else 1  # a link or a bold word may fill a short line
    smaller, larger = sorted([first.size_px, second.size_px])
    return (
        larger < (1 + 0.22 * slack) * smaller
        and abs(first.weight - second.weight) < 0.03 * slack + 0.3 / smaller
        and colour_distance(first.style.colour, second.style.colour) < 70 * slack**2
    )


def _was_wrapped(line: PrintedLine, following: PrintedLine, spare_px: float) -> bool:
    """Whether `following` continues `line`, which could have been `spare_px` longer."""
    text = line.text
    next_text = following.text
    if _NEW_ITEM.match(next_text) or not regex.search(r"\p{L}", text):
        return False
    if not regex.search(r"\p{L}|[.。]$", next_text):  # an amount, under its column's heading
        return False
    if has_ideographs(text):
        latin_word = regex.match(r"[!-~]+", next_text)  # which could not have been split
        needed_ems = 2 + len(latin_word[0]) / 2 if latin_word else 2
        is_long = line.rect.width > 10 * line.size_px
        return text[-1] in "，、," or (is_long and spare_px / line.size_px < needed_ems)
    next_word_px = following.rect.width * (len(next_text.split()[0]) + 1) / len(next_text)
    is_full = spare_px < next_word_px + line.size_px
    words = text.split()
    if regex.fullmatch(r"\S+@\S+|www\.\S+|https?:\S+", next_text) and not words[-1].islower():
        return False  # the last line of an address
    if next_text[0].islower():
        return text[-1] == "-" or (len(words) > 1 and (is_full or text[-1] not in ".!?:"))
    is_prose = len(words) >= 4 and sum(word.islower() for word in words) >= 2
    is_prose = is_prose and not LIST_MARK.match(text)  # the next item's bullet may not be read
    is_long = len(words) >= 5 and len(text) >= 32
    return is_full and (text[-1] in ",-" or is_prose or is_long)


def in_reading_order(paragraphs: Sequence[PrintedParagraph]) -> list[PrintedParagraph]:
    """Sort paragraphs as a reader of the longest of them would."""
    if not paragraphs:
        return []
    longest = max(paragraphs, key=lambda paragraph: len(paragraph.text))
    axes = reading_axes(longest.rect.angle)
    boxes = []
    for paragraph in paragraphs:
        corners = paragraph.rect.corners @ axes.T
        left, top = corners.min(axis=0).tolist()
        right, bottom = corners.max(axis=0).tolist()
        is_prose = len(paragraph.lines) > 2
        boxes.append(TextBox(left, top, right, bottom, paragraph.size_px, is_prose))
    return [paragraphs[index] for index in reading_order(boxes)]
