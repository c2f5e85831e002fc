"""Reads markup as paragraphs of plain text, each with a note of where its inline tags were."""

import html
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from html.entities import html5

from quickturn.translation.markup.tokens import Token, tokenize

ATOM = "\ufffc"  # stands in the text for an image, code or anything else that is only carried along
MAX_DEPTH = 16  # an element with more levels inside it is taken for a block

_BLOCKS = frozenset(
    "address article aside blockquote body br button caption dd details dialog div dl dt fieldset "
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hr html legend li link main menu "
    "meta nav ol optgroup option p pre script section select style summary table tbody td "
    "textarea tfoot th thead title tr ul".split()
)
_STYLES = frozenset("abbr b cite del em font i ins mark q s small span strong sub sup u".split())
_UNTRANSLATED = frozenset("code kbd math pre samp svg var".split())
_FIGURE = re.compile(r"[\d\s.,$€£¥%-]{1,20}</")
_SPECIAL = re.compile(
    r"&(?:#\d{1,7}|#[xX][0-9A-Fa-f]{1,6}|\w{1,32});|[\ufffc\U000f0000-\U0010ffff]"
)


@dataclass(slots=True)
class Mark:
    """An inline element. A tag is empty where the element goes on in another sentence."""

    start: int
    end: int
    opening: str
    closing: str
    depth: int


@dataclass
class Paragraph:
    text: str
    offset: int = 0  # in the input
    marks: list[Mark] = field(default_factory=list)  # in the order of their opening tags
    atoms: dict[int, str] = field(default_factory=dict)  # by position
    entities: dict[int, str] = field(default_factory=dict)  # how a character was spelled


def read(markup: str, ignore_tags: Collection[str]) -> Iterator[str | Paragraph]:
    """Strings are markup to copy. An empty one marks a place where the caller may pause."""
    tokens: list[Token] = []
    yield from ("" for _ in tokenize(markup, tokens))
    yield from read_tokens(markup, tokens, ignore_tags)


def read_tokens(
    markup: str, tokens: list[Token], ignore_tags: Collection[str] = ()
) -> Iterator[str | Paragraph]:
    breaks, loose_text = [0], False
    for token in tokens:
        breaks.append(breaks[-1] + _breaks_text(token))
        if token.kind == "text" and not token.parent:
            loose_text |= not markup[token.start : token.end].isspace()
        yield ""
    ignored = _UNTRANSLATED | {tag.lower() for tag in ignore_tags}
    builder, index = _Builder(0), 0
    while index < len(tokens):
        token, last = tokens[index], index
        inline = not _breaks_text(token)
        if token.kind == "open":
            skipped = token.untranslated or token.name in ignored
            end = index if token.partner is None else token.partner
            inline &= breaks[end] == breaks[index] and token.height < MAX_DEPTH
            if skipped and token.partner is None:
                last = _implied_end(tokens, index)
            elif skipped or not token.has_text or _is_figure(markup, token, builder.last):
                last = end
            elif token.name not in _STYLES and not builder.opened:
                # With no text beside it, it is a field of an XML record or a link in a menu.
                inline &= token.parent.has_own_text if token.parent else loose_text
        elif token.kind == "close":
            inline = bool(builder.opened)
        if token.kind == "open" and index and tokens[index - 1].kind == "close":
            # <span>Home</span><span>Shop</span> is two labels, set apart by the page's style.
            starts_word = markup[token.end : token.end + 1].isupper()
            if starts_word and builder.last.islower() and not builder.opened:
                yield builder.finish()
                builder = _Builder(token.start)
        raw = markup[token.start : tokens[last].end]
        if not inline:
            yield from (builder.finish(), raw)
            builder = _Builder(tokens[last].end)
        else:
            builder.add("other" if last > index else token.kind, raw)
            yield ""
        index = last + 1
    yield builder.finish()


def _is_figure(markup: str, element: Token, before: str) -> bool:
    """Raised cents, an exponent or a new price, which must not join the digits before it."""
    apart = before.isdigit() or element.name in ("sup", "sub")
    return apart and bool(_FIGURE.match(markup, element.end))


def _breaks_text(token: Token) -> bool:
    unpaired = token.kind in ("open", "close") and token.partner is None
    return unpaired or token.name in _BLOCKS


def _implied_end(tokens: list[Token], index: int) -> int:
    """An element with no end tag, such as <p> or <li>, runs to its next sibling or its parent's."""
    element = tokens[index]
    for later in range(index + 1, len(tokens)):
        token = tokens[later]
        closes_parent = (
            token.kind == "close" and token.partner is not None and token.partner < index
        )
        if closes_parent or (token.kind == "open" and token.name == element.name):
            return later - 1
    return len(tokens) - 1


class _Builder:
    def __init__(self, offset: int) -> None:
        self.opened: list[Mark] = []
        self.last = ""  # character of text
        self._paragraph = Paragraph("", offset)
        self._parts: list[str] = []
        self._length = 0

    def add(self, kind: str, raw: str) -> None:
        if kind == "open":
            self.opened.append(Mark(self._length, self._length, raw, "", len(self.opened)))
            self._paragraph.marks.append(self.opened[-1])
        elif kind == "close":
            mark = self.opened.pop()
            mark.end, mark.closing = self._length, raw
        elif kind == "text":
            self._text(raw)
        else:
            self._atom(raw)

    def finish(self) -> str | Paragraph:
        self._paragraph.text = "".join(self._parts)
        return self._paragraph if self._length else ""

    def _text(self, raw: str) -> None:
        position = 0
        for special in _SPECIAL.finditer(raw):
            self._write(raw[position : special.start()])
            spelling, position = special[0], special.end()
            known = spelling.startswith("&#") or spelling[1:] in html5
            character = html.unescape(spelling) if known else ""
            if len(character) == 1 and not _SPECIAL.match(character):
                self._paragraph.entities.setdefault(ord(character), spelling)
                self._write(character)
            else:
                self._atom(spelling)
        self._write(raw[position:])

    def _atom(self, raw: str) -> None:
        self._paragraph.atoms[self._length] = raw
        self._write(ATOM)

    def _write(self, text: str) -> None:
        self._parts.append(text)
        self._length += len(text)
        self.last = text[-1:] or self.last
