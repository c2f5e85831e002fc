"""What is found on a PDF's pages, and the blocks that the reflowed document is made of."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from quickturn.documents.formats.inline import Inline, text_of
from quickturn.documents.images.typesetting import Family

# The design of the one-column output, which both writers share
BODY_SIZE_PT = 10.5
MARGIN_PT = 60
INDENT_PT = 20
LINK_COLOUR = (5, 80, 174)

BLACK = b"0 g"
UNKNOWN = "\ufffd"  # the text of a glyph whose font does not say which letter it is
# How far a line reaches above and below its baseline, in multiples of the font's size
ASCENT_EMS = 0.78
DESCENT_EMS = 0.2


class Rect(NamedTuple):
    """A rectangle in points. `top` is its least y, whichever way that axis runs."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def area(self) -> float:
        return self.width * self.height

    def x_overlap(self, other: "Rect") -> float:
        """Return how far two rectangles overlap from left to right. A gap is negative."""
        return min(self.right, other.right) - max(self.left, other.left)

    def y_overlap(self, other: "Rect") -> float:
        """Return how far two rectangles overlap from top to bottom. A gap is negative."""
        return min(self.bottom, other.bottom) - max(self.top, other.top)

    def gap(self, other: "Rect") -> float:
        """Return the wider of the two gaps between rectangles. It is negative if they overlap."""
        return -min(self.x_overlap(other), self.y_overlap(other))

    def shared_area(self, other: "Rect") -> float:
        """Return the area that lies in both rectangles."""
        return max(self.x_overlap(other), 0) * max(self.y_overlap(other), 0)

    def intersection(self, other: "Rect") -> "Rect":
        """Return the part that lies in both. If there is none, its width or height is negative."""
        return Rect(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def contains(self, other: "Rect", slack: float = 0) -> bool:
        """Whether another rectangle lies inside, or sticks out by no more than `slack`."""
        return (
            self.left - slack <= other.left
            and self.top - slack <= other.top
            and other.right <= self.right + slack
            and other.bottom <= self.bottom + slack
        )


def bounding_rect(rects: Iterable[Rect]) -> Rect:
    """Return the smallest rectangle that holds them all."""
    lefts, tops, rights, bottoms = zip(*rects, strict=True)
    return Rect(min(lefts), min(tops), max(rights), max(bottoms))


class FontStyle(NamedTuple):
    """How a stretch of text is set, and the address that it links to."""

    bold: bool = False
    italic: bool = False
    family: Family = "sans"
    maths: bool = False
    link: str = ""  # a link that is no web address has # and its number on the page
    paint: bytes = BLACK  # the instructions that set its colour
    opacity: float = 1
    underlined: bool = False
    struck: bool = False

    @property
    def fixed_pitch(self) -> bool:
        return self.family == "mono"

    @property
    def web_link(self) -> str:
        """Its link, if that is safe to put in a new file: not `javascript:` or `file:`."""
        return self.link if self.link.startswith(("http://", "https://", "mailto:")) else ""


StyledText = tuple[str, FontStyle]


class PdfShape(NamedTuple):
    """Anything on a page that is not text."""

    kind: Literal["image", "drawing", "frame"]  # a frame is a rule, a border or shading
    rect: Rect
    number: int | None = None  # among the page's shapes, if it can be removed alone


class OriginalGlyphs(NamedTuple):
    """Glyphs to show again in the file's own font, placed from the start of their atom."""

    font: bytes  # its name among the `SharedResources`
    codes: bytes
    font_size: float
    x: float
    rise: float
    paint: bytes


class Atom(NamedTuple):
    """A formula, a symbol or a raised number, which moves with its sentence as it is."""

    glyphs: tuple[OriginalGlyphs, ...]
    width: float


@dataclass(slots=True)
class Setting:
    """How a paragraph is set on its page, and which of the page's contents are its own."""

    lines: list[Rect]
    glyph_runs: Sequence[int]  # by their numbers on the page
    underlines: Sequence[int]  # by their numbers among its shapes


@dataclass(eq=False, slots=True)
class PdfParagraph:
    """A paragraph, a heading, an item of a list or a block of code."""

    inlines: list[Inline]  # a wrapper's value is a `FontStyle`
    rect: Rect
    size_pt: float
    style: FontStyle = field(default_factory=FontStyle)  # of the inlines that have no wrapper
    bullet: str = ""
    list_depth: int = 0  # from 1 in a list
    heading_level: int = 0  # from 1 for a heading
    centred: bool = False
    setting: Setting | None = None  # a scan's paragraphs have none

    @property
    def text(self) -> str:
        return text_of(self.inlines)

    def runs(self) -> Iterator[StyledText]:
        """Yield the text of each inline with its style."""
        for inline in self.inlines:
            yield inline.text, inline.wrappers[-1].value if inline.wrappers else self.style


TableRow = list[list[PdfParagraph]]  # the paragraphs of each cell


@dataclass(slots=True)
class PdfTable:
    """Rows that all have the same number of cells."""

    rows: list[TableRow]
    column_shares: list[float]  # of the table's width


class PdfFigure(NamedTuple):
    """An area of a page that is carried over as an image."""

    page: int
    rect: Rect

    def holds(self, rect: Rect) -> bool:
        """Whether most of a rectangle lies inside the figure."""
        return self.rect.shared_area(rect) > rect.area / 2


Block = PdfParagraph | PdfTable | PdfFigure


@dataclass
class PageContent:
    """The paragraphs and figures of one page. A scan has none until OCR has read it."""

    rect: Rect
    paragraphs: list[PdfParagraph]
    figures: list[PdfFigure]
    is_scan: bool = False


def paragraphs_in(blocks: Iterable[Block]) -> Iterator[PdfParagraph]:
    """Yield every paragraph in reading order, including those in tables."""
    for block in blocks:
        if isinstance(block, PdfParagraph):
            yield block
        elif isinstance(block, PdfTable):
            for row in block.rows:
                for cell in row:
                    yield from cell
