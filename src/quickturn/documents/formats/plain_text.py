"""Plain text. A paragraph that was wrapped by hand is joined, translated and wrapped again."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from quickturn.documents.formats.limits import check_lines
from quickturn.documents.formats.segments import InPlaceEditor, InputFile
from quickturn.text.lines import (
    BULLET,
    TextLine,
    display_width,
    is_finished,
    is_unspaced,
    join_lines,
    split_lines,
    unbreakable_chunks,
)
from quickturn.text.sentences import has_letters

WRAPPED_COLUMNS = range(36, 133)  # narrower lines are a list or verse, and wider ones paragraphs

_FENCE = "```"
_MARGIN = re.compile(r"^[\s>]*")  # indentation, and the quoting of an e-mail
_TABULAR = re.compile(r"\t|\S {3}|\|")
# A job stores its progress passage by passage, so a line of megabytes is cut between sentences.
_PASSAGE = re.compile(r".{1,8000}(?:\Z|[.!?](?=\s)|[。！？])|.{1,8000}(?=\s)|.{1,8000}", re.DOTALL)


def open_document(file: InputFile) -> "PlainTextDocument":
    """Open a .txt file."""
    text = file.decode()
    check_lines(text)
    return PlainTextDocument(text, file.suffix, with_bom=file.needs_bom(text))


class PlainTextDocument(InPlaceEditor):
    """A text file with a segment for each paragraph."""

    format = "text"

    def __init__(self, text: str, suffix: str, *, with_bom: bool) -> None:
        super().__init__(suffix, with_bom=with_bom)
        for is_prose, group in groupby(_flag_prose(split_lines(text)), lambda pair: pair[0]):
            lines = [line for _, line in group]
            if is_prose:
                for paragraph in _paragraphs(lines):
                    self._add_paragraph(paragraph)
            else:
                self.parts += [line.text + line.ending for line in lines]

    def _add_paragraph(self, lines: Sequence[TextLine]) -> None:
        margin, _ = _split_margin(lines[0].text)
        text = join_lines(_split_margin(line.text)[1] for line in lines)
        self.parts.append(margin)
        if len(lines) == 1:
            is_title = not self.passages and len(text) <= WRAPPED_COLUMNS.stop
            for passage in _PASSAGE.findall(text):
                self.add_segment(passage, self.append_replaceable(passage), is_title=is_title)
        else:
            original = "".join(line.text + line.ending for line in lines)
            replace = self.append_replaceable(original[len(margin) :].rstrip())
            indent, _ = _split_margin(lines[-1].text)
            newline = lines[0].ending + indent
            width = max(display_width(line.text) for line in lines) - display_width(indent)
            self.add_segment(text, lambda new: replace(newline.join(_wrap(new, width))))
        last = lines[-1]
        trailing_space = last.text[len(last.text.rstrip()) :]
        self.parts.append(trailing_space + last.ending)


def _flag_prose(lines: Sequence[TextLine]) -> Iterator[tuple[bool, TextLine]]:
    """Yield each line, after a flag that says whether it has words outside fenced code."""
    fences = sum(line.text.startswith(_FENCE) for line in lines)
    fences -= fences % 2  # a last fence without a partner opens nothing
    in_code = False
    for line in lines:
        if fences and line.text.startswith(_FENCE):
            in_code = not in_code
            fences -= 1
            yield False, line
        else:
            yield not in_code and has_letters(line.text), line


def _split_margin(line: str) -> tuple[str, str]:
    """Split a line into its margin and its words."""
    words = _MARGIN.sub("", line, count=1)
    return line[: len(line) - len(words)], words.rstrip()


def _paragraphs(lines: Sequence[TextLine]) -> Iterator[Sequence[TextLine]]:
    """Group neighbouring lines of prose into paragraphs."""
    widths = [display_width(line.text.rstrip()) for line in lines]
    widest = max((width for width in widths if width in WRAPPED_COLUMNS), default=0)
    start = 0
    for index in range(1, len(lines)):
        width = widths[index - 1]
        continues = width in WRAPPED_COLUMNS and _was_wrapped(
            lines[index - 1].text, lines[index].text, widest - width
        )
        if not continues:
            yield lines[start:index]
            start = index
    yield lines[start:]


def _was_wrapped(line: str, following: str, spare_columns: int) -> bool:
    """Whether `following` continues the paragraph of `line`."""
    margin, words = _split_margin(line)
    next_margin, next_words = _split_margin(following)
    if margin.count(">") != next_margin.count(">"):
        return False
    if BULLET.match(next_words) or is_finished(words):
        return False
    if _TABULAR.search(words) or _TABULAR.search(next_words):
        return False
    is_full = display_width(next(unbreakable_chunks(next_words))) >= spare_columns
    if next_words[0].islower():
        return is_full or spare_columns < 20
    # The longest line of a list is full too, so a capital needs a sentence that ends or goes on.
    is_prose = is_unspaced(next_words[0]) or words[-1] == "," or words.split()[-1].islower()
    return is_full and is_prose and any(sign in next_words for sign in ".,!?。，！？")


def _wrap(text: str, width: int) -> Iterator[str]:
    """Break a text into lines of at most `width` columns."""
    line = ""
    used = 0
    for word in unbreakable_chunks(text):
        if line and used + display_width(word.rstrip()) > width:
            yield line.rstrip()
            line = ""
            used = 0
        line += word
        used += display_width(word)
    yield line
