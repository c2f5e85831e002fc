"""What is found on a page, and the blocks that a reflowed document is made of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from quickturn.documents.formats.inline import Inline

# Of the output.
BODY_SIZE_PT, MARGIN_PT, INDENT_PT = 10.5, 60, 20
LINK_COLOUR = (5, 80, 174)


class Rect(NamedTuple):
    """In points from the top left corner of the page, once its text is upright."""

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

    def across(self, other: "Rect") -> float:
        """How far they overlap from left to right, or if negative, how far apart they are."""
        return min(self.right, other.right) - max(self.left, other.left)

    def down(self, other: "Rect") -> float:
        return min(self.bottom, other.bottom) - max(self.top, other.top)

    def shared_area(self, other: "Rect") -> float:
        return max(self.across(other), 0) * max(self.down(other), 0)


def around(rects: Iterable[Rect]) -> Rect:
    lefts, tops, rights, bottoms = zip(*rects, strict=True)
    return Rect(min(lefts), min(tops), max(rights), max(bottoms))


class Look(NamedTuple):
    bold: bool = False
    italic: bool = False
    fixed_pitch: bool = False
    maths: bool = False
    link: str = ""


@dataclass(slots=True)
class Word:
    text: str
    rect: Rect
    size_pt: float
    look: Look
    spaced: bool  # from the word before it
    typed_space: bool = False  # that space is in the file, and is not just a gap


@dataclass(slots=True)
class Fragment:
    """The part of a line that lies in one column or cell."""

    words: list[Word]
    rect: Rect
    size_pt: float

    @property
    def text(self) -> str:
        return "".join(" " * word.spaced + word.text for word in self.words).lstrip()


@dataclass(eq=False, slots=True)
class Paragraph:
    """A piece has `look`, unless it has a wrapper, whose value is then its look."""

    pieces: list[Inline]
    rect: Rect
    size_pt: float
    look: Look = field(default_factory=Look)
    bullet: str = ""
    depth: int = 0  # in a list
    level: int = 0  # of a heading, from 1
    centred: bool = False

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    def runs(self) -> Iterator[tuple[str, Look]]:
        return ((p.text, p.path[-1].value if p.path else self.look) for p in self.pieces)


@dataclass(slots=True)
class Table:
    rows: list[list[list[Paragraph]]]
    shares: list[float]  # of the width, by column


class Figure(NamedTuple):
    page: int
    rect: Rect

    def holds(self, rect: Rect) -> bool:
        return self.rect.shared_area(rect) > rect.area / 2


Block = Paragraph | Table | Figure


def paragraphs_in(blocks: Iterable[Block]) -> Iterator[Paragraph]:
    for block in blocks:
        if isinstance(block, Paragraph):
            yield block
        elif isinstance(block, Table):
            yield from (paragraph for row in block.rows for cell in row for paragraph in cell)
