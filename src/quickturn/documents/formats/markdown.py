"""Markdown."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, groupby
from typing import Any
from urllib.parse import unquote

import regex
from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from quickturn.documents.formats.html import Marked
from quickturn.documents.formats.inline import Edge, Inline, Wrapper, nested
from quickturn.documents.formats.limits import MAX_MARKDOWN_NESTING, too_deep
from quickturn.documents.formats.segments import OutputOptions
from quickturn.text.lines import is_plainly_spaced, line_joiner, split_lines

Rule = Callable[[StateInline, bool], bool]
Caption = tuple[list[str], str]  # an image in three parts, and the text of the middle one

_VERBATIM = re.compile(
    r"""
    (?P<marker> \[\^[^\]\s]{1,100}\] | \A\[[ xX]\][ ] | \{[\#.:][^{}]{1,200}\}\Z )
    | \$\$[^$]{1,4000}\$\$ | \$(?=\S)[^$\n]{1,500}(?<=\S)\$(?!\d) | \\\([^\n]{1,500}?\\\)
    | \{\{[^\n]{1,300}?\}\} | \{%[^\n]{1,300}?%\} | \[\[[^\[\]\n]{1,200}\]\]
    | <(?P<code>code|kbd|samp|var|math|svg|sup|sub)\b[^<>]*>.{0,2000}?</(?P=code)>
    """,
    re.VERBOSE,
)
_HTML_TAG = re.compile(r"<(/?)([A-Za-z][\w-]*)")
_SPACING = re.compile(r"[ \t\r\n](?:[ \t\r\n]+|(?<! ))")  # any but a lone space
_MARKUP = re.compile(r"[\\`*_~\[<&${]")  # every span starts with one of these, or with `![`
_RECORDED = ("backticks", "link", "image", "autolink", "escape", "entity")


def parse_spans(content: str, references: dict[str, Any]) -> list[Token]:
    parser = _parser()
    return parser.inline.parse(content, parser, references, [])


def read_spans(content: str, references: dict[str, Any]) -> tuple[list[Inline], list[Caption]]:
    """A wrapper's value is how it opens and closes, and an atom's is a list of strings."""
    if is_plainly_spaced(content) and not _MARKUP.search(content):
        return [Inline("text", content)], []
    tokens = parse_spans(content, references)
    closings = _closings(tokens)
    ends = set(closings.values())
    pieces, captions, opened = list[Inline](), list[Caption](), list[Wrapper]()
    index = -1
    while (index := index + 1) < len(tokens):
        token, path = tokens[index], tuple(opened)
        raw = token.meta.get("raw", token.content)
        if token.type == "link_open" and (
            token.markup == "autolink" or closings[index] == index + 1
        ):
            pieces.append(Inline("atom", "", path, [raw]))
            index = closings[index]
        elif index in closings:
            opened.append(_wrapper(token, tokens[closings[index]]))
            if len(opened) > MAX_MARKDOWN_NESTING:
                raise too_deep(MAX_MARKDOWN_NESTING)
        elif index in ends:
            opened.pop()
        elif token.type in ("text", "text_special"):
            pieces.append(Inline("text", _SPACING.sub(" ", token.content), path))
        elif token.type == "softbreak":
            before = pieces[-1].text if pieces else ""
            after = tokens[index + 1].content if index + 1 < len(tokens) else ""
            pieces.append(Inline("text", line_joiner(before, after), path))
        elif token.type == "hardbreak":
            pieces.append(Inline("break", "", path, ["\\\n" if raw else "  \n"]))
        elif token.type == "image":
            parts = ["![", token.content, raw[len(token.content) + 2 :]]
            if all(child.type == "text" for child in token.children or ()) and parts[2][1:2] == "(":
                captions.append((parts, token.content))
            pieces.append(Inline("atom", "", path, parts))
        elif re.match(r"<br\b", raw, re.IGNORECASE):
            pieces.append(Inline("break", "", path, [raw]))
        else:
            is_marker = token.type == "marker" or (
                token.type == "html_inline" and raw[1:4] != "img"
            )
            pieces.append(Inline("marker" if is_marker else "atom", "", path, [raw]))
    return pieces, captions


def _wrapper(opening: Token, closing: Token) -> Wrapper:
    if opening.type == "html_inline":
        return Wrapper((opening.content, closing.content), opening.content.startswith("<a "))
    if opening.type != "link_open":
        return Wrapper((opening.markup, closing.markup))
    label, tail = opening.meta["label"], opening.meta["raw"][len(opening.meta["label"]) + 2 :]
    # The words of `[words]` and `[words][]` are also the name of the link's definition.
    return Wrapper(("[", f"][{label}]" if tail in ("", "[]") else f"]{tail}"), is_link=True)


def _closings(tokens: list[Token]) -> dict[int, int]:
    """Where each element ends. HTML tags pair up only if they nest properly and hold something."""
    closings, opened = dict[int, int](), list[tuple[str, int]]()
    for index, token in enumerate(tokens):
        tag = _HTML_TAG.match(token.content) if token.type == "html_inline" else None
        if token.nesting > 0:
            opened.append(("", index))
        elif token.nesting < 0:
            while (entry := opened.pop())[0]:
                pass
            closings[entry[1]] = index
        elif tag and not tag[1] and tag[2].lower() not in ("br", "img", "wbr", "input"):
            opened.append((tag[2].lower(), index))
        elif tag and tag[1] and opened and opened[-1][0] == tag[2].lower():
            start = opened.pop()[1]
            closings |= {start: index} if start + 1 < index else {}
    return closings


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable("strikethrough")
    parser.inline.ruler.before("escape", "verbatim", _verbatim)
    for name in _RECORDED:
        rule = getattr(rules_inline, "backtick" if name == "backticks" else name)
        parser.inline.ruler.at(name, _recorded(rule))
    for ruler in (parser.inline.ruler, parser.inline.ruler2):
        ruler.getRules("")  # compiled now, since threads will share it
    return parser


def _verbatim(state: StateInline, silent: bool) -> bool:
    if not (match := _VERBATIM.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("marker" if match["marker"] else "verbatim", "", 0).content = match[0]
    state.pos = match.end()
    return True


def _recorded(rule: Rule) -> Rule:
    """The parser keeps no positions, so each rule notes the source that it took."""

    def recording(state: StateInline, silent: bool) -> bool:
        start, index = state.pos, len(state.tokens) + bool(state.pending)
        if not rule(state, silent):
            return False
        if not silent and index < len(state.tokens):
            meta = state.tokens[index].meta
            meta["raw"] = state.src[start : state.pos]
            if rule is rules_inline.link:
                meta["label"] = state.src[start + 1 : state.md.helpers.parseLinkLabel(state, start)]
        return True

    return recording


_TAGS = {"*": "em", "_": "em", "**": "strong", "__": "strong", "~~": "del"}
_ACTIVE = re.compile(
    r"""
    (?P<link> \b(?:https?://|www\.) (?:[A-Za-z0-9/.?=%#+:@,;~-]|&(?!\#?\w+;)|(?<=\w)_+(?=[^\W_]))+ )
    | [`\[\]|] | \\(?![^\W_]) | (?<![ ])\* | \*(?![ ]) | (?<![^\W_])_ | _(?![^\W_])
    | <(?![ \d=]) | &(?=\#?\w+;) | ~(?=~) | (?<=~)~ | \$(?=[^\s\d])
    | \{(?=[{%]) | (?<=[ ])\#(?=\#*\Z)
    """,
    re.VERBOSE,
)
_STARTS_BLOCK = re.compile(r"^ *(?:\d{1,9}(?=[.)](?: |$))|(?=[>=]|[-+*#]+(?: |$)))")


def write_spans(pieces: Sequence[Inline], references: dict[str, Any]) -> str:
    items = list(nested(_joined(pieces)))
    text = _written(items, {})
    wanted = sum(isinstance(item, Edge) and item.wrapper.value[0] in _TAGS for item in items)
    if not wanted:
        return text
    # Asterisks do not work between punctuation and a letter, as they often stand in Chinese.
    found = sum(token.tag in ("em", "strong", "s") for token in parse_spans(text, references))
    return text if found == wanted else _written(items, _TAGS)


def _joined(pieces: Sequence[Inline]) -> list[Inline]:
    joined: list[Inline] = []
    for (is_text, path), group in groupby(pieces, lambda p: (p.kind == "text", p.path)):
        run = list(group)
        joined += [Inline("text", "".join(piece.text for piece in run), path)] if is_text else run
    return joined


def _written(items: Sequence[Inline | Edge], tags: dict[str, str]) -> str:
    parts = ["\n"]
    for item in items:
        if isinstance(item, Edge):
            sign = item.wrapper.value[not item.opens]
            text = f"<{'/' * (not item.opens)}{tags[sign]}>" if sign in tags else sign
        elif item.kind == "text":
            text = _ACTIVE.sub(
                lambda m: m["link"] or f"\\{m[0]}", re.sub("[\r\n]+", " ", item.text)
            )
            if parts[-1].endswith("\n"):
                text = _STARTS_BLOCK.sub(r"\g<0>\\", text.lstrip(" \t"))
            elif parts[-1].endswith("]") and text.startswith(("(", ":")):
                text = "\\" + text
        else:
            text = "".join(item.value)
        if text.startswith("[") and parts[-1].endswith("!"):  # which would make a link an image
            parts[-1] = parts[-1][:-1] + "\\!"
        parts += filter(None, [text])
    return "".join(parts[1:])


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
    pieces: Sequence[Inline]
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

    def _change(self, prose: _Prose, pieces: Sequence[Inline]) -> None:
        prose.pieces = pieces
        self._changed.add(prose)

    def _caption(self, prose: _Prose, parts: list[str], text: str) -> None:
        parts[1] = write_spans([Inline("text", text)], self._references)
        self._changed.add(prose)

    def save(self, target: OutputOptions) -> bytes:
        for prose in self._changed:
            text = write_spans(prose.pieces, self._references).replace("\n", prose.newline)
            prose.put(text + prose.anchor)
        return super().save(target)


def _disguised(line: str) -> str:
    for pattern, disguise in _DISGUISES:
        if found := pattern.match(line):  # `sub` would try every position
            line = found.expand(disguise) + line[found.end() :]
    return line
