"""A document as segments, and an editor of text files in place."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol
from unicodedata import is_normalized, normalize

from quickturn.documents.formats.inline import Inline, TaggedParagraph
from quickturn.documents.formats.limits import MAX_PASSAGE_CHARACTERS
from quickturn.runtime.errors import LimitError
from quickturn.text.lines import has_words
from quickturn.translation.messages import MAX_CHARACTERS

if TYPE_CHECKING:
    from PIL.Image import Image

    from quickturn.documents.images.typesetting import FontFace


class ScannedParagraph(NamedTuple):
    """In pixels of the rendered page. It goes to JSON as a list, and back by `*fields`."""

    text: str
    left: float
    top: float
    right: float
    bottom: float
    line_height: float


class Fonts(Protocol):
    def __call__(self, text: str, /, *, bold: bool) -> Sequence["FontFace"]:
        """Those that together have the text's glyphs, the main one first."""


@dataclass(frozen=True)
class OutputOptions:
    language: str  # canonical: de, zh-Hans
    suffix: str  # one of `Original.suffixes`
    fonts: Fonts | None = None  # only a PDF needs them


class Original(ABC):
    """An opened file. Every method blocks, and the same bytes always give the same passages."""

    format: Literal["text", "html"] = "html"  # of all its passages
    suffixes: tuple[str, ...]  # what it can be written as, the default first
    passages: Sequence[str]  # in reading order, and only those with words
    title: int | None = None  # an index into `passages`

    @abstractmethod
    def write(self, translations: Sequence[str], target: OutputOptions) -> bytes:
        """The translated file, given one translation for each passage. Call it once."""

    @property
    def scans(self) -> Sequence[int]:
        """The pages, from 0, that need OCR. `passages` is whole once `add_scans` has them."""
        return ()

    def render(self, page: int) -> "Image":
        raise IndexError(page)

    def add_scans(self, pages: Sequence[Sequence[ScannedParagraph]]) -> None:
        """Takes the paragraphs of each of `scans`, in reading order."""
        if pages:
            raise IndexError(len(pages))


_OUTSIDE_TAGS = re.compile(r"(?:^|>)[^<]+")
_CONTROLS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # which XML cannot hold


class SegmentedDocument(Original):
    """A file whose reader says, for each passage, how to put its translation back."""

    def __init__(self, *suffixes: str) -> None:
        self.suffixes = suffixes
        self._passages: list[str] = []
        self._numbers: dict[str, int] = {}
        self._slots: list[tuple[int, Callable[[str], object]]] = []
        self.passages, self._characters = self._passages, 0

    def add(self, passage: str, put: Callable[[str], object], *, is_title: bool = False) -> None:
        """A passage that recurs is listed once, so it reads the same everywhere."""
        if len(passage) > MAX_PASSAGE_CHARACTERS:
            raise LimitError(
                f"A paragraph is over the limit of {MAX_PASSAGE_CHARACTERS:,} characters."
            )
        if not is_normalized("NFC", passage):  # as macOS writes accents; addresses stay as they are
            passage = _OUTSIDE_TAGS.sub(lambda text: normalize("NFC", text[0]), passage)
        number = self._numbers.setdefault(passage, len(self._passages))
        if number == len(self._passages):
            self._passages.append(passage)
            self._characters += len(passage)
            if self._characters > MAX_CHARACTERS:
                raise LimitError(f"Its text is over the limit of {MAX_CHARACTERS:,} characters.")
        self._slots.append((number, put))
        if is_title and self.title is None:
            self.title = number

    def add_pieces(
        self,
        pieces: Sequence[Inline],
        put: Callable[[list[Inline]], object],
        is_title: bool = False,
    ) -> None:
        if any(has_words(piece.text) for piece in pieces if piece.kind == "text"):
            inline = TaggedParagraph(pieces)
            self.add(inline.passage, lambda markup: put(inline.restore(markup)), is_title=is_title)

    def add_text(self, text: str, put: Callable[[str], object], is_title: bool = False) -> None:
        """Plain text, in a file whose passages are HTML."""
        self.add_pieces(
            [Inline("text", text)], lambda pieces: put("".join(p.text for p in pieces)), is_title
        )

    def fill(self, translations: Sequence[str]) -> None:
        if len(translations) != len(self._passages):
            raise ValueError(f"{len(translations)} translations of {len(self._passages)} passages")
        self._slots.reverse()
        while self._slots:  # each is freed once it is used
            number, put = self._slots.pop()
            if translations[number] != self._passages[number]:
                put(_CONTROLS.sub(" ", translations[number]))

    def write(self, translations: Sequence[str], target: OutputOptions) -> bytes:
        self.fill(translations)
        return self.save(target)

    @abstractmethod
    def save(self, target: OutputOptions) -> bytes:
        """The file as it now stands."""


class InPlaceEditor(SegmentedDocument):
    """A text file. Whatever is not translated is copied, character for character."""

    def __init__(self, suffix: str, *, marked: bool) -> None:
        """With `marked`, the output starts with a byte order mark."""
        super().__init__(suffix)
        self.parts: list[str] = []
        self.marked = marked

    def hold(self, text: str) -> Callable[[str], None]:
        """Adds text, and returns what replaces it."""
        index = len(self.parts)
        self.parts.append(text)
        return lambda other: self.parts.__setitem__(index, other)

    def save(self, target: OutputOptions) -> bytes:
        return "".join(self.parts).encode("utf-8-sig" if self.marked else "utf-8")
