"""Parser."""

import html
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from html.entities import html5
from typing import Literal

_VOID = frozenset("area base br col embed hr img input link meta source track wbr".split())
_RAW_TEXT = ("script", "style", "textarea")
# The bound keeps a run of unclosed tags from being scanned once for each of them.
_TOKEN = re.compile(
    r"""
    (?P<other> <!--.*?(?:-->|\Z) | <!\[CDATA\[.*?(?:\]\]>|\Z) | <[!?][^<>]*+> )
    | <(?P<closing>/)? (?P<name>[^\W\d][\w:.-]*+)
      (?P<attributes> (?: [^<>=]++ | =\s*+(?:"[^"]*+"|'[^']*+')? ){0,200}+ ) >
    | (?P<text> .[^<]{0,1000}+ (?:[\#\w]{0,32};)? )
    """,
    re.VERBOSE | re.DOTALL,
)
ATTRIBUTE = re.compile(r"""([^\s=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""")


@dataclass(slots=True)
class MarkupToken:
    kind: Literal["open", "close", "void", "text", "other"]
    start: int
    end: int
    name: str = ""
    partner: int | None = None  # the index of an element's other tag
    parent: "MarkupToken | None" = None
    untranslated: bool = False  # by translate="no" or class="notranslate"
    has_own_text: bool = False
    has_text: bool = False
    height: int = 0  # how many elements deep it goes


def tokenize(markup: str, tokens: list[MarkupToken]) -> Iterator[None]:
    """Fills `tokens`, yielding wherever the caller may pause."""
    opened, names, position = list[int](), Counter[str](), 0
    while match := _TOKEN.match(markup, position):
        token = _token(match)
        token.parent = parent = tokens[opened[-1]] if opened else None
        if token.kind == "open" and token.name in _RAW_TEXT:
            end = re.compile(rf"</{token.name}\s*>", re.IGNORECASE).search(markup, token.end)
            token.kind, token.end = "other", end.end() if end else len(markup)
        elif token.kind == "open":
            opened.append(len(tokens))
            names[token.name] += 1
        elif token.kind == "close":
            while names[token.name] and token.partner is None:
                inner = tokens[index := opened.pop()]
                names[inner.name] -= 1
                if inner.parent:
                    inner.parent.has_text |= inner.has_text
                    inner.parent.height = max(inner.parent.height, inner.height + 1)
                if inner.name == token.name:
                    inner.partner, token.partner = len(tokens), index
        elif token.kind == "text" and parent and not match[0].isspace():
            parent.has_own_text = parent.has_text = True
        tokens.append(token)
        position = token.end
        yield


def _token(match: re.Match[str]) -> MarkupToken:
    if not match["name"]:
        return MarkupToken("text" if match["text"] else "other", *match.span())
    name, attributes = match["name"].lower(), match["attributes"]
    if match["closing"]:
        return MarkupToken("close", *match.span(), name)
    if name in _VOID or attributes.endswith("/"):
        return MarkupToken("void", *match.span(), name)
    return MarkupToken("open", *match.span(), name, untranslated=_opts_out(attributes.lower()))


def _opts_out(attributes: str) -> bool:
    if "translate" not in attributes:
        return False
    values = {name: "".join(value) for name, *value in ATTRIBUTE.findall(attributes)}
    return values.get("translate") == "no" or "notranslate" in values.get("class", "").split()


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
class InlineElement:
    """An inline element. A tag is empty where the element goes on in another sentence."""

    start: int
    end: int
    opening: str
    closing: str
    depth: int


@dataclass
class MarkupParagraph:
    text: str
    offset: int = 0  # in the input
    marks: list[InlineElement] = field(default_factory=list)  # in the order of their opening tags
    atoms: dict[int, str] = field(default_factory=dict)  # by position
    entities: dict[int, str] = field(default_factory=dict)  # how a character was spelled


def read_markup(markup: str, ignore_tags: Collection[str]) -> Iterator[str | MarkupParagraph]:
    """Strings are markup to copy. An empty one marks a place where the caller may pause."""
    tokens: list[MarkupToken] = []
    yield from ("" for _ in tokenize(markup, tokens))
    yield from read_tokens(markup, tokens, ignore_tags)


def read_tokens(
    markup: str, tokens: list[MarkupToken], ignore_tags: Collection[str] = ()
) -> Iterator[str | MarkupParagraph]:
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


def _is_figure(markup: str, element: MarkupToken, before: str) -> bool:
    """Raised cents, an exponent or a new price, which must not join the digits before it."""
    apart = before.isdigit() or element.name in ("sup", "sub")
    return apart and bool(_FIGURE.match(markup, element.end))


def _breaks_text(token: MarkupToken) -> bool:
    unpaired = token.kind in ("open", "close") and token.partner is None
    return unpaired or token.name in _BLOCKS


def _implied_end(tokens: list[MarkupToken], index: int) -> int:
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
        self.opened: list[InlineElement] = []
        self.last = ""  # character of text
        self._paragraph = MarkupParagraph("", offset)
        self._parts: list[str] = []
        self._length = 0

    def add(self, kind: str, raw: str) -> None:
        if kind == "open":
            self.opened.append(InlineElement(self._length, self._length, raw, "", len(self.opened)))
            self._paragraph.marks.append(self.opened[-1])
        elif kind == "close":
            mark = self.opened.pop()
            mark.end, mark.closing = self._length, raw
        elif kind == "text":
            self._text(raw)
        else:
            self._atom(raw)

    def finish(self) -> str | MarkupParagraph:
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
