"""A paragraph of Markdown as pieces, each of which remembers how it was written."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from quickturn.documents.formats.inline import Piece, Wrapper
from quickturn.documents.formats.limits import MAX_MARKDOWN_NESTING, too_deep
from quickturn.text.lines import is_plainly_spaced, line_joiner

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


def read_spans(content: str, references: dict[str, Any]) -> tuple[list[Piece], list[Caption]]:
    """A wrapper's value is how it opens and closes, and an atom's is a list of strings."""
    if is_plainly_spaced(content) and not _MARKUP.search(content):
        return [Piece("text", content)], []
    tokens = parse_spans(content, references)
    closings = _closings(tokens)
    ends = set(closings.values())
    pieces, captions, opened = list[Piece](), list[Caption](), list[Wrapper]()
    index = -1
    while (index := index + 1) < len(tokens):
        token, path = tokens[index], tuple(opened)
        raw = token.meta.get("raw", token.content)
        if token.type == "link_open" and (
            token.markup == "autolink" or closings[index] == index + 1
        ):
            pieces.append(Piece("atom", "", path, [raw]))
            index = closings[index]
        elif index in closings:
            opened.append(_wrapper(token, tokens[closings[index]]))
            if len(opened) > MAX_MARKDOWN_NESTING:
                raise too_deep(MAX_MARKDOWN_NESTING)
        elif index in ends:
            opened.pop()
        elif token.type in ("text", "text_special"):
            pieces.append(Piece("text", _SPACING.sub(" ", token.content), path))
        elif token.type == "softbreak":
            before = pieces[-1].text if pieces else ""
            after = tokens[index + 1].content if index + 1 < len(tokens) else ""
            pieces.append(Piece("text", line_joiner(before, after), path))
        elif token.type == "hardbreak":
            pieces.append(Piece("break", "", path, ["\\\n" if raw else "  \n"]))
        elif token.type == "image":
            parts = ["![", token.content, raw[len(token.content) + 2 :]]
            if all(child.type == "text" for child in token.children or ()) and parts[2][1:2] == "(":
                captions.append((parts, token.content))
            pieces.append(Piece("atom", "", path, parts))
        elif re.match(r"<br\b", raw, re.IGNORECASE):
            pieces.append(Piece("break", "", path, [raw]))
        else:
            is_marker = token.type == "marker" or (
                token.type == "html_inline" and raw[1:4] != "img"
            )
            pieces.append(Piece("marker" if is_marker else "atom", "", path, [raw]))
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
