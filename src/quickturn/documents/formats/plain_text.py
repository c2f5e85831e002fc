"""Plain text. A paragraph that was wrapped by hand is joined, translated and wrapped again."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from quickturn.documents.formats.segments import InPlaceEditor
from quickturn.text.lines import (
    BULLET,
    display_width,
    has_words,
    is_finished,
    is_unspaced,
    join_lines,
    split_lines,
    unbreakable_chunks,
)

WRAPPED_COLUMNS = range(36, 133)  # narrower lines are a list or verse, and wider ones paragraphs

Line = tuple[str, str]

_MARGIN = re.compile(r"^[\s>]*")  # indentation, and the quoting of an e-mail
_TABULAR = re.compile(r"\t|\S {3}|\|")
# A job stores its progress passage by passage, so a line of megabytes is cut between sentences.
_STRETCH = re.compile(r".{1,8000}(?:\Z|[.!?](?=\s)|[。！？])|.{1,8000}(?=\s)|.{1,8000}", re.DOTALL)


class PlainText(InPlaceEditor):
    format = "text"

    def __init__(self, text: str, suffix: str, *, marked: bool) -> None:
        super().__init__(suffix, marked=marked)
        for kind, group in groupby(_classified(split_lines(text)), lambda pair: pair[0]):
            lines = [line for _, line in group]
            if kind == "copied":
                self.parts += map("".join, lines)
            else:
                for paragraph in _paragraphs(lines):
                    self._paragraph(paragraph)

    def _paragraph(self, lines: Sequence[Line]) -> None:
        (first, newline), (last, ending) = lines[0], lines[-1]
        margin, text = _apart(first)[0], join_lines(_apart(line)[1] for line, _ in lines)
        self.parts.append(margin)
        if len(lines) == 1:
            is_title = not self.passages and len(text) <= WRAPPED_COLUMNS.stop
            for stretch in _STRETCH.findall(text):
                self.add(stretch, self.hold(stretch), is_title=is_title)
        else:
            put = self.hold("".join(map("".join, lines))[len(margin) :].rstrip())
            hanging = _apart(last)[0]
            width = max(display_width(line) for line, _ in lines) - display_width(hanging)
            self.add(text, lambda other: put((newline + hanging).join(_wrap(other, width))))
        self.parts.append(last[len(last.rstrip()) :] + ending)


def _classified(lines: Sequence[Line]) -> Iterator[tuple[str, Line]]:
    fenced = False
    fences = sum(line.startswith("```") for line, _ in lines) // 2 * 2
    for line in lines:
        if is_fence := fences > 0 and line[0].startswith("```"):
            fenced, fences = not fenced, fences - 1
        yield "copied" if fenced or is_fence or not has_words(line[0]) else "words", line


def _apart(line: str) -> tuple[str, str]:
    """Its margin and its words."""
    words = _MARGIN.sub("", line, count=1)
    return line[: len(line) - len(words)], words.rstrip()


def _paragraphs(lines: Sequence[Line]) -> Iterator[Sequence[Line]]:
    widths = [display_width(line.rstrip()) for line, _ in lines]
    widest, start = max((w for w in widths if w in WRAPPED_COLUMNS), default=0), 0
    for index in range(1, len(lines)):
        width = widths[index - 1]
        if not (
            width in WRAPPED_COLUMNS
            and _runs_on(lines[index - 1][0], lines[index][0], widest - width)
        ):
            yield lines[start:index]
            start = index
    yield lines[start:]


def _runs_on(line: str, following: str, spare_columns: int) -> bool:
    (margin, words), (next_margin, more) = _apart(line), _apart(following)
    if margin.count(">") != next_margin.count(">") or BULLET.match(more) or is_finished(words):
        return False
    if _TABULAR.search(words) or _TABULAR.search(more):
        return False
    is_full = display_width(next(unbreakable_chunks(more))) >= spare_columns
    if more[0].islower():
        return is_full or spare_columns < 20
    # The longest line of a list is full too, so a capital needs a sentence that ends or goes on.
    is_prose = is_unspaced(more[0]) or words[-1] == "," or words.split()[-1].islower()
    return is_full and is_prose and any(sign in more for sign in ".,!?。，！？")


def _wrap(text: str, width: int) -> Iterator[str]:
    line, used = "", 0
    for word in unbreakable_chunks(text):
        if line and used + display_width(word.rstrip()) > width:
            yield line.rstrip()
            line, used = "", 0
        line, used = line + word, used + display_width(word)
    yield line
