"""What is found on a PDF's pages, and the blocks that the reflowed document is made of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from quickturn.documents.formats.inline import Inline, text_of

# The design of the output, which both writers share
BODY_SIZE_PT = 10.5
MARGIN_PT = 60
INDENT_PT = 20
LINK_COLOUR = (5, 80, 174)


class Rect(NamedTuple):
    """A rectangle in points from the top left corner of the page, once its text is upright."""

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


def bounding_rect(rects: Iterable[Rect]) -> Rect:
    """Return the smallest rectangle that holds them all."""
    lefts, tops, rights, bottoms = zip(*rects, strict=True)
    return Rect(min(lefts), min(tops), max(rights), max(bottoms))


class FontStyle(NamedTuple):
    """How a stretch of text is set, and the address that it links to."""

    bold: bool = False
    italic: bool = False
    fixed_pitch: bool = False
    maths: bool = False
    link: str = ""


StyledText = tuple[str, FontStyle]


@dataclass(slots=True)
class PdfWord:
    """Letters in one font that touch each other."""

    text: str
    rect: Rect
    size_pt: float
    style: FontStyle
    after_space: bool
    after_typed_space: bool = False  # that space is in the file, and is not just a gap


class PdfShape(NamedTuple):
    """Anything on a page that is not text."""

    kind: Literal["image", "drawing", "frame"]  # a frame is a rule, a border or shading
    rect: Rect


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
