"""What every format builds on: a document as segments, and an editor of text files in place.

A segment is one place in a file that holds text, such as a paragraph or a cell. Its text is a
passage. Segments with the same text share one passage, so it reads the same everywhere.
"""

import codecs
import dataclasses
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal
from unicodedata import is_normalized, normalize

from quickturn.documents.formats.inline import Inline, TaggedParagraph, text_of
from quickturn.documents.formats.limits import MAX_PASSAGE_CHARACTERS
from quickturn.documents.images.scanned import ScannedParagraph
from quickturn.documents.messages import Layout
from quickturn.documents.review import Review, ReviewItem, ReviewKind
from quickturn.runtime.errors import InputError, LimitError
from quickturn.text.encoding import decode_text
from quickturn.text.sentences import has_letters
from quickturn.translation.messages import MAX_CHARACTERS

if TYPE_CHECKING:
    from PIL.Image import Image

    from quickturn.documents.images.typesetting import FontFinder

# Puts a translation where its original was.
Replace = Callable[[str], object]

# Browsers read these labels as their supersets.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "iso8859-1": "cp1252", "ascii": "cp1252"}
_OUTSIDE_TAGS = re.compile(r"(?:^|>)[^<]+")
_CONTROLS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")  # which XML cannot hold


@dataclass(frozen=True)
class InputFile:
    """A file to open, with what is known of its encoding and what is wanted of it."""

    data: bytes
    suffix: str  # in lower case
    languages: Collection[str] = ()  # that it may be in, which tells legacy encodings apart
    encoding: str | None = None  # else it is detected
    source: str | None = None  # canonical, if it was named
    target: str = "en"  # canonical
    locale: str = ""  # the target with its region, as in pt-BR
    existing: str | None = None  # the text of a locale file's earlier translation
    output_suffix: str | None = None  # as it was asked for, and not yet checked
    layout: Layout = "keep"
    columns: Sequence[str] = ()
    keep_columns: Sequence[str] = ()

    @property
    def has_bom(self) -> bool:
        """Whether it starts with UTF-8's byte order mark."""
        return self.data.startswith(codecs.BOM_UTF8)

    def as_declared(self, label: str) -> "InputFile":
        """Return the file in the legacy encoding that it declares, if its bytes bear that out.

        A file that was saved again as UTF-8 often keeps its old label, which then does not count.
        """
        with suppress(UnicodeError):
            self.data.decode()
            return self
        with suppress(LookupError, UnicodeError):
            name = codecs.lookup(label).name
            name = _SUPERSETS.get(name, name)
            self.data.decode(name)
            if not (self.encoding or name.startswith("utf")):
                return dataclasses.replace(self, encoding=name)
        return self

    def decode(self) -> str:
        """Return the file's text, without a byte order mark."""
        try:
            return decode_text(self.data, encoding=self.encoding, languages=self.languages)
        except InputError as error:
            raise InputError(f"It is corrupt or not text. {error}", code="corrupt_file") from None

    def needs_bom(self, text: str) -> bool:
        """Whether the output should start with a byte order mark, given the decoded `text`.

        The output is always UTF-8. The mark says so to programs that were reading something else.
        """
        return self.has_bom or self.data != text.encode()


@dataclass(frozen=True)
class OutputOptions:
    """The language and the format in which to write a translated document."""

    language: str  # canonical: de, zh-Hans
    suffix: str  # one of `SegmentedDocument.suffixes`
    fonts: "FontFinder | None" = None  # only a PDF needs them


class SegmentedDocument(ABC):
    """An opened file: the passages to translate, and how to put each translation back.

    A format adds its segments as it reads the file, and implements `serialise`. Every method
    blocks, and the same bytes always give the same passages.
    """

    format: Literal["text", "html"]  # of all its passages; each format must say which

    def __init__(self, *suffixes: str) -> None:
        self.suffixes = suffixes  # what it can be written as, the default first
        self.passages: list[str] = []  # in reading order, and only those to translate
        self.title: int | None = None  # an index into `passages`
        self.places: list[str] = []  # where each passage first stands, if the format can say
        self.place = ""  # that of the segments added from now on, such as "page 3"
        self.review = Review()  # what the format knows of it, without its items
        self.kept_texts: list[str] = []  # of messages whose existing translations are kept
        self.reported: list[ReviewItem] = []
        self._passage_indexes: dict[str, int] = {}
        self._segments: list[tuple[int, Replace]] = []  # each with the index of its passage
        self._characters = 0

    def add_segment(self, passage: str, replace: Replace, *, is_title: bool = False) -> None:
        """Add a segment whose passage is already in the document's `format`."""
        if len(passage) > MAX_PASSAGE_CHARACTERS:
            raise LimitError(
                f"A paragraph is over the limit of {MAX_PASSAGE_CHARACTERS:,} characters."
            )
        # macOS writes accents as separate characters. Addresses inside tags stay as they are.
        if not is_normalized("NFC", passage):
            passage = _OUTSIDE_TAGS.sub(lambda text: normalize("NFC", text[0]), passage)
        if passage not in self._passage_indexes:
            self._passage_indexes[passage] = len(self.passages)
            self.passages.append(passage)
            self.places.append(self.place)
            self._characters += len(passage)
            if self._characters > MAX_CHARACTERS:
                raise LimitError(f"Its text is over the limit of {MAX_CHARACTERS:,} characters.")
        index = self._passage_indexes[passage]
        self._segments.append((index, replace))
        if is_title and self.title is None:
            self.title = index

    def add_inlines(
        self,
        inlines: Sequence[Inline],
        replace: Callable[[list[Inline]], object],
        *,
        is_title: bool = False,
    ) -> None:
        """Add a formatted paragraph as a segment, if it has words or a number to write anew."""
        from quickturn.translation.segmentation import needs_translation  # it loads sentencex

        if not needs_translation(text_of(inline for inline in inlines if inline.kind == "text")):
            return
        tagged = TaggedParagraph(inlines)
        self.add_segment(
            tagged.passage, lambda markup: replace(tagged.restore(markup)), is_title=is_title
        )

    def add_text(self, text: str, replace: Replace, *, is_title: bool = False) -> None:
        """Add plain text as a segment of a document whose passages are HTML, if it has words."""
        if has_letters(text):
            inlines = [Inline("text", text)]
            self.add_inlines(inlines, lambda new: replace(text_of(new)), is_title=is_title)

    def include(self, part: "SegmentedDocument") -> None:
        """Take over the segments of a document inside this one, which still serialises itself."""
        for index, replace in part._segments:
            self.add_segment(part.passages[index], replace, is_title=index == part.title)
        for item in part.reported:
            self.report(item.kind, item.reason, item.text, item.translation, place=self.place)
        part._segments.clear()

    def report(
        self, kind: ReviewKind, reason: str, text: str, translation: str = "", *, place: str = ""
    ) -> None:
        """Put some plain text on the review list, at any time until `serialise` returns.

        The pipeline lists what the translator says of each passage. This is for what only the
        format knows: text that it cannot reach, or a translation that it could not fit.
        """
        self.reported.append(ReviewItem(kind, reason, text, translation, place))

    def write(self, translations: Sequence[str], output: OutputOptions) -> bytes:
        """Return the translated file, given one translation for each passage. Call it once."""
        if len(translations) != len(self.passages):
            raise ValueError(f"{len(translations)} translations of {len(self.passages)} passages")
        self._segments.reverse()
        while self._segments:  # popped, so that each is freed once it is used
            index, replace = self._segments.pop()
            if translations[index] != self.passages[index]:
                replace(_CONTROLS.sub(" ", translations[index]))
        return self.serialise(output)

    @abstractmethod
    def serialise(self, output: OutputOptions) -> bytes:
        """Return the file as it stands, once the translations have been put in."""

    @property
    def scans(self) -> Sequence[int]:
        """The pages, from 0, that need OCR. `passages` is complete once `add_scans` has them."""
        return ()

    def render(self, page: int) -> "Image":
        """Return one of the `scans` as an image."""
        raise IndexError(page)

    def add_scans(self, pages: Sequence[Sequence[ScannedParagraph]]) -> None:
        """Take the paragraphs that OCR found on each of the `scans`, in reading order."""
        if pages:
            raise IndexError(len(pages))


class InPlaceEditor(SegmentedDocument):
    """A text file held as a list of parts. What is not translated is copied exactly."""

    def __init__(self, suffix: str, *, with_bom: bool) -> None:
        super().__init__(suffix)
        self.parts: list[str] = []
        self.with_bom = with_bom  # whether the output starts with a byte order mark

    def append_replaceable(self, text: str) -> Replace:
        """Append a part, and return the function that replaces it."""
        self.parts.append(text)
        return partial(self._replace_part, len(self.parts) - 1)

    def _replace_part(self, index: int, text: str) -> None:
        self.parts[index] = text

    def serialise(self, output: OutputOptions) -> bytes:
        return "".join(self.parts).encode("utf-8-sig" if self.with_bom else "utf-8")
