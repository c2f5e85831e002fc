"""Finds the prose of a Markdown file. Everything else, code included, is copied."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import regex
from markdown_it import MarkdownIt
from markdown_it.token import Token

from quickturn.documents.formats.inline import Piece
from quickturn.documents.formats.limits import MAX_MARKDOWN_NESTING, too_deep
from quickturn.documents.formats.markdown.reading import read_spans
from quickturn.documents.formats.markdown.writing import write_spans
from quickturn.documents.formats.original import Target
from quickturn.documents.formats.page import Marked
from quickturn.text.lines import split_lines

_FRONT_MATTER = re.compile(
    r"(---|\+\+\+)[ \t]*[\r\n]+(?=[\w#]).*?[\r\n]\1[ \t]*(?![^\r\n])", re.DOTALL
)
_FIELD = re.compile(
    r"(?<=[\r\n])(title|subtitle|description|summary) *[:=] *"
    r"([^\s>|\[{&*][^\r\n]*+)(?![\r\n]+[ \t])"
)
# Extensions that the parser lacks are shown to it as blocks of the same shape that it knows.
_DISGUISES = (
    (re.compile(r"^\[\^[^\]\s]+\]: +"), "-   "),
    (re.compile(r"^(\s*)\$\$\s*$"), r"\1~~~"),
    (re.compile(r"^([\s>]*)(?:\[![A-Z]+\]\s*|:::.*|\[TOC\])$"), r"\1***"),
    (re.compile(r"^(?:!!!|\?\?\?\+?) \w.*"), "-   ***"),
)
_CELL = re.compile(r"(?:\\\||[^|])+")
_LINKED = regex.compile(r"""#(?<=(?:\]\(|\]: {0,8}|href=["'])#)([^\s)"']+)""")
_MARGIN = re.compile(r"[\s>]*(?:(?:[-*+]|\d+[.)])\s+)?")


@dataclass(eq=False, slots=True)
class _Prose:
    pieces: Sequence[Piece]
    put: Callable[[str], None]
    newline: str  # with the margin of its quotation or list
    anchor: str = ""  # the name that a heading had by its old words, if a link uses it


class Markdown(Marked):
    def __init__(self, text: str, suffix: str, *, marked: bool) -> None:
        super().__init__(suffix, marked=marked)
        self._text, self._position = text, 0
        self._changed: set[_Prose] = set()
        self._linked = {unquote(name).lower() for name in _LINKED.findall(text)}
        self._slugs = Counter[str]()
        matter = _FRONT_MATTER.match(text)
        start = matter.end() if matter else 0
        for field in _FIELD.finditer(text, 0, start):
            self._field(field)
        self._lines = split_lines(text[start:])
        self._starts = list(accumulate((len(a) + len(b) for a, b in self._lines), initial=start))
        self._newline = self._lines[0][1] or "\n" if self._lines else "\n"
        self._references: dict[str, Any] = {}
        parser = MarkdownIt("commonmark", {"maxNesting": MAX_MARKDOWN_NESTING + 2})
        source = "\n".join(_disguised(line) for line, _ in self._lines)
        tokens = parser.enable("table").disable("inline").parse(source, self._references)
        if any(token.level > MAX_MARKDOWN_NESTING for token in tokens):
            raise too_deep(MAX_MARKDOWN_NESTING)
        for index, token in enumerate(tokens):
            self._block(token, tokens[index - 1])
        self._hold(len(text), len(text))

    def _hold(self, start: int, end: int) -> Callable[[str], None]:
        self.parts.append(self._text[self._position : start])
        self._position = end
        return self.hold(self._text[start:end])

    def _field(self, field: re.Match[str]) -> None:
        value = field[2].rstrip()
        if value[0] == value[-1] == "'":
            value = value[1:-1].replace("''", "'")
        elif value[0] == '"':
            with suppress(ValueError):
                value = json.loads(value)
        put = self._hold(*field.span(2))
        self.add_text(
            value, lambda text: put(json.dumps(text, ensure_ascii=False)), field[1] == "title"
        )

    def _block(self, token: Token, before: Token) -> None:
        if not token.map:
            return
        first, last = token.map
        if token.type == "tr_open":
            line = self._lines[first][0]
            for cell in _CELL.finditer(line, len(line) - len(_MARGIN.sub("", line, count=1))):
                start = self._starts[first] + cell.end() - len(cell[0].lstrip())
                self._prose(content := cell[0].strip(), start, start + len(content), "")
        elif token.type == "html_block":
            self._html(token, first, last)
        elif token.type == "inline" and before.tag not in ("td", "th") and token.content:
            rows = token.content.split("\n")
            starts = [self._find(row.strip(), first + n) for n, row in enumerate(rows)]
            if min(starts) >= 0:
                margin = self._text[self._starts[first + len(rows) - 1] : starts[-1]]
                end = starts[-1] + len(rows[-1].strip())
                content = "\n".join(row.lstrip() for row in rows)
                newline = self._newline + margin
                prose = self._prose(content, starts[0], end, newline, before.tag == "h1")
                is_unnamed = before.type == "heading_open" and not content.endswith("}")
                if is_unnamed and (slug := self._slug(prose)) in self._linked:
                    prose.anchor = f'<a id="{slug}"></a>'

    def _slug(self, heading: _Prose) -> str:
        """As GitHub names a heading."""
        text = "".join(
            piece.value[0] if piece.kind == "atom" and piece.value[0][:1] == "`" else piece.text
            for piece in heading.pieces
        )
        self._slugs[slug := re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")] += 1
        return slug if self._slugs[slug] == 1 else f"{slug}-{self._slugs[slug] - 1}"

    def _find(self, row: str, number: int) -> int:
        found = self._lines[number][0].rfind(row)
        return found if found < 0 else self._starts[number] + found

    def _html(self, token: Token, first: int, last: int) -> None:
        """Inside a quotation each line has a margin that is not HTML, so it goes line by line."""
        if token.level and ">" in self._lines[first][0].partition("<")[0]:
            rows = enumerate((row.strip() for row in token.content.split("\n")), first)
            found = ((self._find(row, number), row) for number, row in rows if row)
            spans = [(start, start + len(row)) for start, row in found if start >= 0]
        else:
            spans = [(self._text.index("<", self._starts[first]), self._starts[last])]
        for start, end in spans:
            self._hold(start, start)
            self.add_html(self._text[start:end])
            self._position = end

    def _prose(
        self, content: str, start: int, end: int, newline: str, is_title: bool = False
    ) -> _Prose:
        pieces, captions = read_spans(content, self._references)
        prose = _Prose(pieces, self._hold(start, end), newline)
        self.add_pieces(pieces, partial(self._change, prose), is_title)
        for parts, text in captions:
            self.add_text(text, partial(self._caption, prose, parts))
        return prose

    def _change(self, prose: _Prose, pieces: Sequence[Piece]) -> None:
        prose.pieces = pieces
        self._changed.add(prose)

    def _caption(self, prose: _Prose, parts: list[str], text: str) -> None:
        parts[1] = write_spans([Piece("text", text)], self._references)
        self._changed.add(prose)

    def save(self, target: Target) -> bytes:
        for prose in self._changed:
            text = write_spans(prose.pieces, self._references).replace("\n", prose.newline)
            prose.put(text + prose.anchor)
        return super().save(target)


def _disguised(line: str) -> str:
    for pattern, disguise in _DISGUISES:
        if found := pattern.match(line):  # `sub` would try every position
            line = found.expand(disguise) + line[found.end() :]
    return line
