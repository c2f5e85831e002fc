"""Reads markup as paragraphs of plain text, each with a record of where its inline tags were.

No tree is built and nothing is corrected, so that whatever is not translated comes out unchanged.
"""

import html
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from html.entities import html5
from typing import Literal

ATOM = "\ufffc"  # stands in the text for an image, code or anything else that is only carried along
MAX_DEPTH = 16  # an element with more levels inside it is taken for a block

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

_BLOCKS = frozenset(
    "address article aside blockquote body br button caption dd details dialog div dl dt fieldset "
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hr html legend li link main menu "
    "meta nav ol optgroup option p pre script section select style summary table tbody td "
    "textarea tfoot th thead title tr ul".split()
)
_STYLES = frozenset("abbr b cite del em font i ins mark q s small span strong sub sup u".split())
_UNTRANSLATED = frozenset("code kbd math pre samp svg var".split())
_OTHER_HTML = "a audio bdi bdo canvas data dfn iframe label meter object output progress time video"
_HTML = _VOID | _BLOCKS | _STYLES | frozenset(_OTHER_HTML.split())
_FIGURE = re.compile(r"[\d\s.,$€£¥%-]{1,20}</")
# An entity, or a character that we use for atoms.
_SPECIAL = re.compile(
    r"&(?:#\d{1,7}|#[xX][0-9A-Fa-f]{1,6}|\w{1,32});|[\ufffc\U000f0000-\U0010ffff]"
)


@dataclass(slots=True)
class MarkupToken:
    """A tag or a run of text. An opening tag also describes its whole element."""

    kind: Literal["open", "close", "void", "text", "other"]
    start: int
    end: int
    name: str = ""
    partner: int | None = None  # the index of an element's other tag
    parent: "MarkupToken | None" = None
    untranslated: bool = False  # by translate="no" or class="notranslate"
    has_own_text: bool = False  # outside its children
    has_text: bool = False
    height: int = 0  # how many elements deep it goes


@dataclass(slots=True)
class InlineElement:
    """An element within a paragraph. A tag is empty where it goes on in another sentence."""

    start: int
    end: int
    opening: str
    closing: str
    depth: int


@dataclass
class MarkupParagraph:
    """A paragraph's plain text, and all that is needed to write it as markup again."""

    text: str
    offset: int = 0  # in the input
    elements: list[InlineElement] = field(default_factory=list)  # in order of their opening tags
    atoms: dict[int, str] = field(default_factory=dict)  # the markup of each, by position
    entities: dict[int, str] = field(default_factory=dict)  # how a character was spelled
    is_html: bool = True  # and so needs its "<" and "&" escaped


def read_markup(markup: str, ignore_tags: Collection[str]) -> Iterator[str | MarkupParagraph]:
    """Yield the paragraphs, and as strings the markup between them.

    An empty string gives the caller a chance to pause.
    """
    tokens: list[MarkupToken] = []
    for _ in tokenize(markup, tokens):
        yield ""
    yield from read_tokens(markup, tokens, ignore_tags)


def tokenize(markup: str, tokens: list[MarkupToken]) -> Iterator[None]:
    """Append the markup's tokens to `tokens` and pair their tags, yielding after each one."""
    open_indexes: list[int] = []
    open_names = Counter[str]()
    position = 0
    while match := _TOKEN.match(markup, position):
        token = _token(match)
        if open_indexes:
            token.parent = tokens[open_indexes[-1]]
        if token.kind == "open" and token.name in _RAW_TEXT:
            end_tag = re.compile(rf"</{token.name}\s*>", re.IGNORECASE).search(markup, token.end)
            token.kind = "other"
            token.end = end_tag.end() if end_tag else len(markup)
        elif token.kind == "open":
            open_indexes.append(len(tokens))
            open_names[token.name] += 1
        elif token.kind == "close":
            # It also ends the elements that were left open inside its own.
            while open_names[token.name] and token.partner is None:
                index = open_indexes.pop()
                inner = tokens[index]
                open_names[inner.name] -= 1
                if inner.parent:
                    inner.parent.has_text |= inner.has_text
                    inner.parent.height = max(inner.parent.height, inner.height + 1)
                if inner.name == token.name:
                    inner.partner = len(tokens)
                    token.partner = index
        elif token.kind == "text" and token.parent and not match[0].isspace():
            token.parent.has_own_text = True
            token.parent.has_text = True
        tokens.append(token)
        position = token.end
        yield


def _token(match: re.Match[str]) -> MarkupToken:
    if not match["name"]:
        return MarkupToken("text" if match["text"] else "other", *match.span())
    name = match["name"].lower()
    attributes = match["attributes"]
    if match["closing"]:
        return MarkupToken("close", *match.span(), name)
    untranslated = _opts_out(attributes.lower())
    if name in _VOID or attributes.endswith("/"):
        return MarkupToken("void", *match.span(), name, untranslated=untranslated)
    return MarkupToken("open", *match.span(), name, untranslated=untranslated)


def _opts_out(attributes: str) -> bool:
    if "translate" not in attributes:
        return False
    values = {name: "".join(value) for name, *value in ATTRIBUTE.findall(attributes)}
    return values.get("translate") == "no" or "notranslate" in values.get("class", "").split()


def read_tokens(
    markup: str, tokens: list[MarkupToken], ignore_tags: Collection[str] = ()
) -> Iterator[str | MarkupParagraph]:
    """Do what `read_markup` does, for markup that is already tokenised."""
    breaks_before = [0]  # how many tokens before each one end a paragraph
    has_top_level_text = False
    for token in tokens:
        breaks_before.append(breaks_before[-1] + (1 if _ends_paragraph(token) else 0))
        if token.kind == "text" and not token.parent:
            has_top_level_text |= not markup[token.start : token.end].isspace()
        yield ""

    ignored = _UNTRANSLATED | {tag.lower() for tag in ignore_tags}
    builder = _ParagraphBuilder(0)
    index = 0
    while index < len(tokens):
        token = tokens[index]
        last = index  # of the tokens that are taken together, as one atom or one block
        is_inline = not _ends_paragraph(token)
        if token.kind == "open":
            is_skipped = token.untranslated or token.name in ignored
            end = index if token.partner is None else token.partner
            if breaks_before[end] != breaks_before[index] or token.height >= MAX_DEPTH:
                is_inline = False
            if is_skipped and token.partner is None:
                last = _implied_end(tokens, index)
            elif is_skipped or not token.has_text or _is_figure(markup, token, builder):
                last = end
            elif token.name not in _STYLES and not builder.open_elements:
                # With no text beside it, it is a field of an XML record or a link in a menu.
                is_inline &= token.parent.has_own_text if token.parent else has_top_level_text
            if index and tokens[index - 1].kind == "close" and _is_label(markup, token, builder):
                yield builder.finish()
                builder = _ParagraphBuilder(token.start)
        elif token.kind == "close":
            is_inline = bool(builder.open_elements)
        raw = markup[token.start : tokens[last].end]
        if is_inline:
            builder.add("other" if last > index else token.kind, raw)
            yield ""
        else:
            yield builder.finish()
            yield raw
            builder = _ParagraphBuilder(tokens[last].end)
        index = last + 1
    yield builder.finish()


def html_start_tags(markup: str, ignore_tags: Collection[str]) -> Iterator[MarkupToken]:
    """Yield the start tags of HTML's own elements, outside those that are not translated."""
    tokens: list[MarkupToken] = []
    for _ in tokenize(markup, tokens):
        pass
    ignored = _UNTRANSLATED | {tag.lower() for tag in ignore_tags}
    skipped_until = -1
    for index, token in enumerate(tokens):
        if index <= skipped_until or token.kind not in ("open", "void"):
            continue
        if not (token.untranslated or token.name in ignored):
            if token.name in _HTML:
                yield token
        elif token.kind == "open":
            skipped_until = token.partner or _implied_end(tokens, index)


def _ends_paragraph(token: MarkupToken) -> bool:
    is_unpaired = token.kind in ("open", "close") and token.partner is None
    return is_unpaired or token.name in _BLOCKS


def _is_figure(markup: str, element: MarkupToken, builder: "_ParagraphBuilder") -> bool:
    """Whether it holds raised cents, an exponent or a new price, to keep from other digits."""
    may_join = builder.last_character.isdigit() or element.name in ("sup", "sub")
    return may_join and bool(_FIGURE.match(markup, element.end))


def _is_label(markup: str, element: MarkupToken, builder: "_ParagraphBuilder") -> bool:
    """Whether an element that touches the one before it starts a text of its own.

    <span>Home</span><span>Shop</span> is two labels, set apart by the page's style.
    """
    starts_word = markup[element.end : element.end + 1].isupper()
    return starts_word and builder.last_character.islower() and not builder.open_elements


def _implied_end(tokens: list[MarkupToken], index: int) -> int:
    """Return the last token of an element with no end tag, such as <p> or <li>.

    It runs to its next sibling, or to the end of its parent.
    """
    name = tokens[index].name
    for later in range(index + 1, len(tokens)):
        token = tokens[later]
        if token.kind == "close" and token.partner is not None and token.partner < index:
            return later - 1
        if token.kind == "open" and token.name == name:
            return later - 1
    return len(tokens) - 1


class _ParagraphBuilder:
    """Collects one paragraph, a token at a time."""

    def __init__(self, offset: int) -> None:
        self.open_elements: list[InlineElement] = []
        self.last_character = ""
        self._paragraph = MarkupParagraph("", offset)
        self._parts: list[str] = []
        self._length = 0

    def add(self, kind: str, raw: str) -> None:
        if kind == "open":
            element = InlineElement(self._length, self._length, raw, "", len(self.open_elements))
            self.open_elements.append(element)
            self._paragraph.elements.append(element)
        elif kind == "close":
            element = self.open_elements.pop()
            element.end = self._length
            element.closing = raw
        elif kind == "text":
            self._add_text(raw)
        else:
            self._add_atom(raw)

    def finish(self) -> str | MarkupParagraph:
        """Return the paragraph, or an empty string if it has nothing in it."""
        self._paragraph.text = "".join(self._parts)
        return self._paragraph if self._length else ""

    def _add_text(self, raw: str) -> None:
        """Add text with its entities decoded. One that is not a plain character is an atom."""
        position = 0
        for special in _SPECIAL.finditer(raw):
            self._append(raw[position : special.start()])
            spelling = special[0]
            position = special.end()
            is_known = spelling.startswith("&#") or spelling[1:] in html5
            character = html.unescape(spelling) if is_known else ""
            if len(character) == 1 and not _SPECIAL.match(character):
                self._paragraph.entities.setdefault(ord(character), spelling)
                self._append(character)
            else:
                self._add_atom(spelling)
        self._append(raw[position:])

    def _add_atom(self, raw: str) -> None:
        self._paragraph.atoms[self._length] = raw
        self._append(ATOM)

    def _append(self, text: str) -> None:
        if text:
            self._parts.append(text)
            self._length += len(text)
            self.last_character = text[-1]
