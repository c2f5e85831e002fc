"""A formatted paragraph as inline HTML, and its translation as a formatted paragraph again.

The HTML holds only numbered tags, so nothing in a translation can become the file's own markup.
"""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, NamedTuple

import regex

from quickturn.text.lines import is_plainly_spaced
from quickturn.text.scripts import UNSPACED_SCRIPTS

_TAG = re.compile(r'<(span|img|br) id="(\d+)">|(</span>)')
# Three spaces, or a tab or line end. A plain class first lets the engine skip ahead.
_GAP = re.compile(r"(\s(?:\s{2,}|[\t\r\n]\s?|(?<=[\t\r\n])\s?))")
_WORD = rf"[{UNSPACED_SCRIPTS}]{{1,2}}\p{{P}}*|[^\s{UNSPACED_SCRIPTS}]{{1,40}}"
_FIRST_WORD, _LAST_WORD = regex.compile(_WORD), regex.compile(f"(?r){_WORD}")


@dataclass(eq=False, slots=True)
class Wrapper:
    """A style, a link or anything else that goes around words."""

    value: Any = None
    is_link: bool = False  # it must keep some words, or it could not be followed


Path = tuple[Wrapper, ...]  # from the outside in


class Inline(NamedTuple):
    """An atom is read as a word (code, a page number), and a break ends a sentence (a tab).

    A marker has no place in the sentence (a bookmark, a footnote's number). The model never sees
    it, and it follows the word that it touched.
    """

    kind: Literal["text", "atom", "break", "marker"]
    text: str = ""
    path: Path = ()
    value: Any = None


class Edge(NamedTuple):
    wrapper: Wrapper
    opens: bool


def nested(pieces: Iterable[Inline]) -> Iterator[Inline | Edge]:
    """The pieces, with each place where a wrapper opens or closes."""
    opened: Path = ()
    for piece in pieces:
        if piece.path != opened:
            shared = len(common(opened, piece.path))
            yield from (Edge(wrapper, False) for wrapper in reversed(opened[shared:]))
            yield from (Edge(wrapper, True) for wrapper in piece.path[shared:])
            opened = piece.path
        yield piece
    yield from (Edge(wrapper, False) for wrapper in reversed(opened))


def common(one: Path, other: Path) -> Path:
    differing = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a is not b)
    return one[: next(differing, len(other))]


class TaggedParagraph:
    __slots__ = ("_anchors", "_head", "_links", "_markers", "_numbered", "_tail", "passage")

    def __init__(self, pieces: Sequence[Inline]) -> None:
        pieces = list(_tidied(pieces))
        inner = [i for i, piece in enumerate(pieces) if piece.kind in ("text", "atom")]
        self._head, self._tail = pieces[: inner[0]], pieces[inner[-1] + 1 :]
        self._markers: list[list[Inline]] = []
        self._anchors: dict[Wrapper, bool] = {}  # whether its markers come before the word
        self._links: dict[Wrapper, list[Inline]] = {}
        self._numbered: list[Wrapper | Inline] = []
        body = pieces[inner[0] : inner[-1] + 1]
        for piece in body:
            for wrapper in piece.path if piece.kind in ("text", "atom") else ():
                if wrapper.is_link:
                    self._links.setdefault(wrapper, []).append(piece)
        self.passage = "".join(self._markup(self._anchored(body)))

    def restore(self, markup: str) -> list[Inline]:
        """Every atom, break, marker and link comes back once, whatever `markup` holds."""
        pieces, opened, position = list[Inline](), list[Wrapper](), 0
        markers = iter(self._markers)  # in their own order, so that no range ends before it starts
        missing = {n: item for n, item in enumerate(self._numbered) if isinstance(item, Inline)}

        def text(end: int) -> None:
            if words := html.unescape(markup[position:end]):
                path = tuple(wrapper for wrapper in opened if wrapper not in self._anchors)
                pieces.append(Inline("text", words, path))

        for tag in _TAG.finditer(markup):
            text(tag.start())
            position, number = tag.end(), int(tag[2] or len(self._numbered))
            item = self._numbered[number] if number < len(self._numbered) else None
            if tag[3] and opened:
                pieces += next(markers, []) if self._anchors.get(opened.pop()) is False else []
            elif isinstance(item, Wrapper):
                opened.append(item)
                pieces += next(markers, []) if self._anchors.get(item) else []
            elif missing.pop(number, None):
                pieces += self._carried(item, markers)
        text(len(markup))
        for item in missing.values():
            pieces += self._carried(item, markers)
        worded = {w for piece in pieces if piece.kind in ("text", "atom") for w in piece.path}
        for link, words in self._links.items():
            if link not in worded:
                pieces += Inline("text", " "), *words
        left = (marker for group in markers for marker in group)
        return [_as_read(piece) for piece in (*self._head, *pieces, *left, *self._tail)]

    def _carried(self, item: Inline | None, markers: Iterator[list[Inline]]) -> list[Inline]:
        if item is None:
            return []
        if item.path and item.path[-1] in self._anchors:
            return [item._replace(path=item.path[:-1]), *next(markers, [])]
        return [item]

    def _anchored(self, body: Sequence[Inline]) -> list[Inline]:
        """Each group of markers gives way to a wrapper around the word beside it."""
        pieces: list[Inline] = []
        waiting = False
        for is_marker, group in groupby(body, lambda piece: piece.kind == "marker"):
            if is_marker:
                self._markers.append(list(group))
                waiting = True
                continue
            first, *rest = group
            pieces += self._anchor(pieces.pop(), first) if waiting else [first]
            pieces += rest
        return pieces

    def _anchor(self, left: Inline, right: Inline) -> list[Inline]:
        ahead = right.kind == "text" and _FIRST_WORD.match(right.text)
        behind = left.kind == "text" and _LAST_WORD.search(left.text)
        anchor = Wrapper()
        if ahead and (not behind or left.text[-1].isspace()):
            self._anchors[anchor] = True
            return [left, *_wrapped(right, ahead.span(), anchor)]
        self._anchors[anchor] = False
        if behind:
            return [*_wrapped(left, (behind.start(), len(left.text)), anchor), right]
        if left.kind == "text":  # only a space, which a wrapper would turn into an atom
            return [left._replace(kind="break", path=(*left.path, anchor)), right]
        return [left._replace(path=(*left.path, anchor)), right]

    def _markup(self, body: Sequence[Inline]) -> Iterator[str]:
        def shown(piece: Inline) -> Inline:
            if piece.kind == "text":
                return piece
            # An element with a break inside it would count as a block, and cut its sentences.
            path = () if piece.kind == "break" else piece.path
            return Inline(piece.kind, "", tuple(w for w in path if w not in self._anchors), piece)

        for item in nested(map(shown, body)):
            if isinstance(item, Edge):
                yield self._tag("span", item.wrapper) if item.opens else "</span>"
            elif item.kind == "text":
                yield html.escape(item.text, quote=False)
            else:
                yield self._tag("br" if item.kind == "break" else "img", item.value)

    def _tag(self, name: str, item: Wrapper | Inline) -> str:
        self._numbered.append(item)
        return f'<{name} id="{len(self._numbered) - 1}">'


def _wrapped(piece: Inline, span: tuple[int, int], wrapper: Wrapper) -> list[Inline]:
    text, (start, end) = piece.text, span
    parts = (
        piece._replace(text=text[:start]),
        piece._replace(text=text[start:end], path=(*piece.path, wrapper)),
        piece._replace(text=text[end:]),
    )
    return [part for part in parts if part.text]


def _tidied(pieces: Sequence[Inline]) -> Iterator[Inline]:
    """Neighbours of one style are joined, and white space that is layout becomes a break."""
    pieces = [piece for piece in pieces if piece.text or piece.kind != "text"]
    for index, piece in enumerate(pieces):
        if piece.kind == "text" and piece.text == " " and piece.path:  # its style does not show
            around = (p.path for p in pieces[max(index - 1, 0) : index + 2] if p is not piece)
            shared = max((common(piece.path, path) for path in around), key=len, default=())
            if not any(wrapper.is_link for wrapper in piece.path[len(shared) :]):
                pieces[index] = piece._replace(path=shared)
    for (is_text, path), group in groupby(pieces, lambda p: (p.kind == "text", p.path)):
        if not is_text:
            yield from group
            continue
        text = "".join(piece.text for piece in group)
        for index, part in enumerate([text] if is_plainly_spaced(text) else _GAP.split(text)):
            if part:
                yield Inline("break" if index % 2 else "text", part, path)


def _as_read(piece: Inline) -> Inline:
    is_gap = piece.kind == "break" and piece.value is None and piece.text.isspace()
    return piece._replace(kind="text") if is_gap else piece
