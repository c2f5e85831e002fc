"""Markdown: CommonMark with GitHub's tables, footnotes and alerts, front matter and dollar maths.

Only prose is translated; everything else, code included, is copied. The file is first parsed into
blocks, to find the prose. Each paragraph is then read as inlines, and written from its translation.

A wrapper's value here is its opening and its closing markup. The value of an atom, a break or a
marker is its source, as a list of strings.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import unquote

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from quickturn.documents.formats.html import HtmlEditor
from quickturn.documents.formats.inline import (
    Inline,
    Wrapper,
    WrapperEdge,
    Wrappers,
    merge_text,
    with_edges,
)
from quickturn.documents.formats.limits import (
    MAX_MARKDOWN_NESTING,
    check_lines,
    check_marks,
    too_deep,
)
from quickturn.documents.formats.segments import InputFile, OutputOptions, Replace
from quickturn.text.lines import line_joiner, split_lines

References = dict[str, Any]  # the parser's environment, which holds the file's link definitions
InlineRule = Callable[[StateInline, bool], bool]


def open_document(file: InputFile) -> "MarkdownDocument":
    """Open an .md or .markdown file."""
    text = file.decode()
    check_lines(text)
    check_marks(text, "<*_~`[|&\\")
    return MarkdownDocument(text, file.suffix, with_bom=file.has_bom)


# Finding the prose

_FRONT_MATTER = re.compile(
    r"(---|\+\+\+)[ \t]*[\r\n]+(?=[\w#]).*?[\r\n]\1[ \t]*(?![^\r\n])", re.DOTALL
)
_PROSE_FIELD = re.compile(
    r"(?<=[\r\n])(?P<name>title|subtitle|description|summary) *[:=] *"
    r"(?P<value>[^\s>|\[{&*][^\r\n]*+)(?![\r\n]+[ \t])"
)
# Extensions that the parser lacks are shown to it as blocks of the same shape that it knows.
_EXTENSIONS = (
    (re.compile(r"^\[\^[^\]\s]+\]: +"), "-   "),  # a footnote
    (re.compile(r"^(\s*)\$\$\s*$"), r"\1~~~"),  # displayed maths
    (re.compile(r"^([\s>]*)(?:\[![A-Z]+\]\s*|:::.*|\[TOC\])$"), r"\1***"),  # an alert or directive
    (re.compile(r"^(?:!!!|\?\?\?\+?) \w.*"), "-   ***"),  # an admonition
)
_CELL = re.compile(r"(?:\\\||[^|])+")
_HEADING_LINK = re.compile(r"""(?:\]\(|\]: {0,8}|href=["'])#([^\s)"']+)""")
_MARGIN = re.compile(r"[\s>]*(?:(?:[-*+]|\d+[.)])\s+)?")


@dataclass(eq=False, slots=True)
class _Prose:
    """A paragraph, a heading or a table's cell."""

    inlines: Sequence[Inline]
    replace: Replace
    newline: str  # with the margin of its quotation or list
    anchor: str = ""  # keeps the name that a heading had by its old words, if a link uses it


class _AltText(NamedTuple):
    """The description of an image."""

    text: str
    source: list[str]  # the image's markup in three parts, of which the text is the middle one


class MarkdownDocument(HtmlEditor):
    """A Markdown file with a segment for each paragraph, cell, image description and title."""

    def __init__(self, text: str, suffix: str, *, with_bom: bool) -> None:
        super().__init__(suffix, with_bom=with_bom)
        self._text = text
        self._position = 0  # how much of the text is in `parts`
        self._translated: set[_Prose] = set()
        self._linked_slugs = {unquote(slug).lower() for slug in _HEADING_LINK.findall(text)}
        self._slug_counts = Counter[str]()
        self._references: References = {}

        front_matter = _FRONT_MATTER.match(text)
        start = front_matter.end() if front_matter else 0
        for field in _PROSE_FIELD.finditer(text, 0, start):
            self._add_field(field)

        self._lines = split_lines(text[start:])
        lengths = (len(line.text) + len(line.ending) for line in self._lines)
        self._line_starts = list(accumulate(lengths, initial=start))
        first_ending = self._lines[0].ending if self._lines else ""
        self._newline = first_ending or "\n"
        tokens = self._parse_blocks()
        for index, token in enumerate(tokens):
            self._add_block(token, tokens[index - 1])
        self._copy_until(len(text))

    def _parse_blocks(self) -> list[Token]:
        parser = MarkdownIt("commonmark", {"maxNesting": MAX_MARKDOWN_NESTING + 2})
        source = "\n".join(_without_extensions(line.text) for line in self._lines)
        tokens = parser.enable("table").disable("inline").parse(source, self._references)
        if any(token.level > MAX_MARKDOWN_NESTING for token in tokens):
            raise too_deep(MAX_MARKDOWN_NESTING)
        return tokens

    def _copy_until(self, position: int) -> None:
        self.parts.append(self._text[self._position : position])
        self._position = position

    def _make_replaceable(self, start: int, end: int) -> Replace:
        self._copy_until(start)
        self._position = end
        return self.append_replaceable(self._text[start:end])

    def _add_field(self, field: re.Match[str]) -> None:
        """Add a field of the front matter. It is written as JSON, which YAML and TOML both read."""
        value = field["value"].rstrip()
        if value[0] == value[-1] == "'":
            value = value[1:-1].replace("''", "'")
        elif value[0] == '"':
            with suppress(ValueError):
                value = json.loads(value)
        replace = self._make_replaceable(*field.span("value"))
        self.add_text(
            value,
            lambda text: replace(json.dumps(text, ensure_ascii=False)),
            is_title=field["name"] == "title",
        )

    def _add_block(self, token: Token, previous: Token) -> None:
        if not token.map:
            return
        first_line, end_line = token.map
        if token.type == "tr_open":
            self._add_table_row(first_line)
        elif token.type == "html_block":
            self._add_html_block(token, first_line, end_line)
        elif token.type == "inline" and previous.tag not in ("td", "th") and token.content:
            self._add_text_block(token.content, first_line, previous)

    def _add_table_row(self, line_number: int) -> None:
        line = self._lines[line_number].text
        margin = len(line) - len(_MARGIN.sub("", line, count=1))
        for cell in _CELL.finditer(line, margin):
            content = cell[0].strip()
            start = self._line_starts[line_number] + cell.end() - len(cell[0].lstrip())
            self._add_prose(content, start, start + len(content), newline="")

    def _add_text_block(self, source: str, first_line: int, opening: Token) -> None:
        """Add a paragraph or a heading. `opening` is the token that says which it is."""
        rows = source.split("\n")
        starts = [self._find(row.strip(), number) for number, row in enumerate(rows, first_line)]
        if min(starts) < 0:
            return
        margin = self._text[self._line_starts[first_line + len(rows) - 1] : starts[-1]]
        end = starts[-1] + len(rows[-1].strip())
        content = "\n".join(row.lstrip() for row in rows)
        newline = self._newline + margin
        prose = self._add_prose(content, starts[0], end, newline, is_title=opening.tag == "h1")
        has_own_id = content.endswith("}")
        if opening.type == "heading_open" and not has_own_id:
            slug = self._next_slug(prose)
            if slug in self._linked_slugs:
                prose.anchor = f'<a id="{slug}"></a>'

    def _next_slug(self, heading: _Prose) -> str:
        """Name a heading as GitHub does, with a number if the name is taken."""
        text = ""
        for inline in heading.inlines:
            is_code = inline.kind == "atom" and inline.value[0].startswith("`")
            text += inline.value[0] if is_code else inline.text
        slug = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        earlier = self._slug_counts[slug]
        self._slug_counts[slug] += 1
        return f"{slug}-{earlier}" if earlier else slug

    def _find(self, row: str, line_number: int) -> int:
        """Return where in the file a row of a block starts, or -1 if it is not on its line."""
        column = self._lines[line_number].text.rfind(row)
        return column if column < 0 else self._line_starts[line_number] + column

    def _add_html_block(self, token: Token, first_line: int, end_line: int) -> None:
        for start, end in self._html_spans(token, first_line, end_line):
            self._copy_until(start)
            self.add_html(self._text[start:end])
            self._position = end

    def _html_spans(
        self, token: Token, first_line: int, end_line: int
    ) -> Iterator[tuple[int, int]]:
        """Yield where a block of HTML lies: line by line in a quotation, which has a margin."""
        margin = self._lines[first_line].text.partition("<")[0]
        if not (token.level and ">" in margin):
            yield self._text.index("<", self._line_starts[first_line]), self._line_starts[end_line]
            return
        for number, row in enumerate(token.content.split("\n"), first_line):
            row = row.strip()
            start = self._find(row, number) if row else -1
            if start >= 0:
                yield start, start + len(row)

    def _add_prose(
        self, content: str, start: int, end: int, newline: str, *, is_title: bool = False
    ) -> _Prose:
        inlines, alt_texts = _read_inlines(content, self._references)
        prose = _Prose(inlines, self._make_replaceable(start, end), newline)
        self.add_inlines(inlines, partial(self._replace_inlines, prose), is_title=is_title)
        for alt_text in alt_texts:
            self.add_text(alt_text.text, partial(self._replace_alt_text, prose, alt_text))
        return prose

    def _replace_inlines(self, prose: _Prose, inlines: Sequence[Inline]) -> None:
        prose.inlines = inlines
        self._translated.add(prose)

    def _replace_alt_text(self, prose: _Prose, alt_text: _AltText, text: str) -> None:
        alt_text.source[1] = _write_inlines([Inline("text", text)], self._references)
        self._translated.add(prose)

    def serialise(self, output: OutputOptions) -> bytes:
        for prose in self._translated:
            text = _write_inlines(prose.inlines, self._references)
            prose.replace(text.replace("\n", prose.newline) + prose.anchor)
        self.translate_attributes(output.language)
        return super().serialise(output)


def _without_extensions(line: str) -> str:
    for pattern, substitute in _EXTENSIONS:
        line = pattern.sub(substitute, line, count=1)
    return line


# Reading a paragraph

# Footnote references, check boxes and attribute lists are markers. Maths, templates, wiki links
# and HTML elements that hold code are atoms.
_VERBATIM = re.compile(
    r"""
    (?P<marker> \[\^[^\]\s]{1,100}\] | \A\[[ xX]\][ ] | \{[\#.:][^{}]{1,200}\}\Z )
    | \$\$[^$]{1,4000}\$\$ | \$(?=\S)[^$\n]{1,500}(?<=\S)\$(?!\d) | \\\([^\n]{1,500}?\\\)
    | \{\{[^\n]{1,300}?\}\} | \{%[^\n]{1,300}?%\} | \[\[[^\[\]\n]{1,200}\]\]
    | <(?P<code>code|kbd|samp|var|math|svg|sup|sub)\b[^<>]*>.{0,2000}?</(?P=code)>
    """,
    re.VERBOSE,
)
_HTML_TAG = re.compile(r"<(?P<closing>/?)(?P<name>[A-Za-z][\w-]*)")
_VOID_ELEMENTS = ("br", "img", "wbr", "input")
_WHITE_SPACE = re.compile(r"[ \t\r\n]+")


def _read_inlines(content: str, references: References) -> tuple[list[Inline], list[_AltText]]:
    """Read a paragraph as inlines, and list the descriptions of its images."""
    tokens = _parse_inline(content, references)
    closing_index = _pair_tokens(tokens)
    closings = set(closing_index.values())
    inlines: list[Inline] = []
    alt_texts: list[_AltText] = []
    opened: list[Wrapper] = []
    skip_until = -1
    for index, token in enumerate(tokens):
        if index <= skip_until:
            continue
        wrappers = tuple(opened)
        source = token.meta.get("raw", token.content)
        is_link_without_words = token.type == "link_open" and (
            token.markup == "autolink" or closing_index[index] == index + 1
        )
        if is_link_without_words:
            inlines.append(Inline("atom", "", wrappers, [source]))
            skip_until = closing_index[index]
        elif index in closing_index:
            opened.append(_wrapper(token, tokens[closing_index[index]]))
            if len(opened) > MAX_MARKDOWN_NESTING:
                raise too_deep(MAX_MARKDOWN_NESTING)
        elif index in closings:
            opened.pop()
        elif token.type == "softbreak":
            before = inlines[-1].text if inlines else ""
            after = tokens[index + 1].content if index + 1 < len(tokens) else ""
            inlines.append(Inline("text", line_joiner(before, after), wrappers))
        elif token.type == "image":
            tail = source[len(token.content) + 2 :]
            parts = ["![", token.content, tail]
            is_plain = all(child.type == "text" for child in token.children or ())
            if is_plain and tail[1:2] == "(":  # else its words may name a link's definition
                alt_texts.append(_AltText(token.content, parts))
            inlines.append(Inline("atom", "", wrappers, parts))
        else:
            inlines.append(_leaf(token, source, wrappers))
    return inlines, alt_texts


def _leaf(token: Token, source: str, wrappers: Wrappers) -> Inline:
    """Convert a token that stands on its own."""
    if token.type in ("text", "text_special"):
        return Inline("text", _WHITE_SPACE.sub(" ", token.content), wrappers)
    if token.type == "hardbreak":
        return Inline("break", "", wrappers, ["\\\n" if source else "  \n"])
    if re.match(r"<br\b", source, re.IGNORECASE):
        return Inline("break", "", wrappers, [source])
    if token.type == "marker" or (token.type == "html_inline" and source[1:4] != "img"):
        return Inline("marker", "", wrappers, [source])
    return Inline("atom", "", wrappers, [source])


def _wrapper(opening: Token, closing: Token) -> Wrapper:
    if opening.type == "html_inline":
        is_link = opening.content.startswith("<a ")
        return Wrapper((opening.content, closing.content), is_link)
    if opening.type != "link_open":
        return Wrapper((opening.markup, closing.markup))
    label = opening.meta["label"]
    destination = opening.meta["raw"][len(label) + 2 :]
    # The words of `[words]` and `[words][]` are also the name of the link's definition.
    if destination in ("", "[]"):
        destination = f"[{label}]"
    return Wrapper(("[", f"]{destination}"), is_link=True)


def _pair_tokens(tokens: list[Token]) -> dict[int, int]:
    """Map the index of each opening token to that of its closing one.

    HTML tags pair up only if they nest properly and hold something.
    """
    pairs: dict[int, int] = {}
    opened: list[tuple[str, int]] = []  # an HTML element's name, or "" for Markdown's own
    for index, token in enumerate(tokens):
        tag = _HTML_TAG.match(token.content) if token.type == "html_inline" else None
        if token.nesting > 0:
            opened.append(("", index))
        elif token.nesting < 0:
            name, start = opened.pop()
            while name:  # an HTML element that was left open inside it
                name, start = opened.pop()
            pairs[start] = index
        elif tag and not tag["closing"]:
            if tag["name"].lower() not in _VOID_ELEMENTS:
                opened.append((tag["name"].lower(), index))
        elif tag and opened and opened[-1][0] == tag["name"].lower():
            _, start = opened.pop()
            if start + 1 < index:
                pairs[start] = index
    return pairs


def _parse_inline(content: str, references: References) -> list[Token]:
    parser = _inline_parser()
    return parser.inline.parse(content, parser, references, [])


@cache
def _inline_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable("strikethrough")
    parser.inline.ruler.before("escape", "verbatim", _verbatim_rule)
    rules: dict[str, InlineRule] = {
        "backticks": rules_inline.backtick,
        "link": rules_inline.link,
        "image": rules_inline.image,
        "autolink": rules_inline.autolink,
        "escape": rules_inline.escape,
        "entity": rules_inline.entity,
    }
    for name, rule in rules.items():
        parser.inline.ruler.at(name, _recording_source(rule))
    for ruler in (parser.inline.ruler, parser.inline.ruler2):
        ruler.getRules("")  # compiled now, since threads will share it
    return parser


def _verbatim_rule(state: StateInline, silent: bool) -> bool:
    match = _VERBATIM.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    if not silent:
        token = state.push("marker" if match["marker"] else "verbatim", "", 0)
        token.content = match[0]
    state.pos = match.end()
    return True


def _recording_source(rule: InlineRule) -> InlineRule:
    """Make a rule note the source that it took, because the parser keeps no positions."""

    def recording(state: StateInline, silent: bool) -> bool:
        start = state.pos
        index = len(state.tokens)  # of the first token that the rule adds
        if state.pending:  # which becomes a token of text before it
            index += 1
        if not rule(state, silent):
            return False
        if not silent and index < len(state.tokens):
            meta = state.tokens[index].meta
            meta["raw"] = state.src[start : state.pos]
            if rule is rules_inline.link:
                meta["label"] = state.src[start + 1 : state.md.helpers.parseLinkLabel(state, start)]
        return True

    return recording


# Writing a paragraph

_EMPHASIS_TAGS = {"*": "em", "_": "em", "**": "strong", "__": "strong", "~~": "del"}
# A sign that would be read as markup, or else a bare address, in which none may be escaped
_NEEDS_ESCAPE = re.compile(
    r"""
    (?P<link> \b(?:https?://|www\.) (?:[A-Za-z0-9/.?=%#+:@,;~-]|&(?!\#?\w+;)|(?<=\w)_+(?=[^\W_]))+ )
    | [`\[\]|] | \\(?![^\W_]) | (?<![ ])\* | \*(?![ ]) | (?<![^\W_])_ | _(?![^\W_])
    | <(?![ \d=]) | &(?=\#?\w+;) | ~(?=~) | (?<=~)~ | \$(?=[^\s\d])
    | \{(?=[{%]) | (?<=[ ])\#(?=\#*\Z)
    """,
    re.VERBOSE,
)
_STARTS_BLOCK = re.compile(r"^ *(?:\d{1,9}(?=[.)](?: |$))|(?=[>=]|[-+*#]+(?: |$)))")


def _write_inlines(inlines: Sequence[Inline], references: References) -> str:
    """Write a paragraph, escaped so that its text can only be read as text."""
    items = list(with_edges(merge_text(inlines)))
    text = _markup(items, emphasis_as_html=False)
    edges = [item for item in items if isinstance(item, WrapperEdge)]
    wanted = sum(edge.wrapper.value[0] in _EMPHASIS_TAGS for edge in edges)
    if not wanted:
        return text
    # Asterisks do not work between punctuation and a letter, as they often stand in Chinese.
    found = sum(token.tag in ("em", "strong", "s") for token in _parse_inline(text, references))
    return text if found == wanted else _markup(items, emphasis_as_html=True)


def _markup(items: Sequence[Inline | WrapperEdge], *, emphasis_as_html: bool) -> str:
    parts = ["\n"]  # the paragraph starts a line
    for item in items:
        if isinstance(item, WrapperEdge):
            text = _edge_markup(item, emphasis_as_html)
        elif item.kind == "text":
            text = _escape(item.text, parts[-1])
        else:
            text = "".join(item.value)
        if text.startswith("[") and parts[-1].endswith("!"):  # which would make a link an image
            parts[-1] = parts[-1][:-1] + "\\!"
        if text:
            parts.append(text)
    return "".join(parts[1:])


def _edge_markup(edge: WrapperEdge, emphasis_as_html: bool) -> str:
    opening, closing = edge.wrapper.value
    if emphasis_as_html and opening in _EMPHASIS_TAGS:
        name = _EMPHASIS_TAGS[opening]
        return f"<{name}>" if edge.opens else f"</{name}>"
    return str(opening if edge.opens else closing)


def _escape(text: str, preceding: str) -> str:
    text = re.sub("[\r\n]+", " ", text)
    text = _NEEDS_ESCAPE.sub(lambda match: match["link"] or f"\\{match[0]}", text)
    if preceding.endswith("\n"):
        return _STARTS_BLOCK.sub(r"\g<0>\\", text.lstrip(" \t"))
    if preceding.endswith("]") and text.startswith(("(", ":")):
        return "\\" + text
    return text
