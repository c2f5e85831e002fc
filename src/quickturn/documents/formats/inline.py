"""Turns a formatted paragraph into inline HTML, and its translation into a paragraph again.

The HTML holds only numbered tags, so nothing in a translation can become the file's own markup.
"""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, NamedTuple

import regex

from quickturn.text.scripts import UNSPACED_SCRIPTS

_TAG = re.compile(r'<(?:span|img|br) id="(?P<number>\d+)">|(?P<closing></span>)')
_LAYOUT_SPACE = re.compile(r"(\s{3,}|\s?[\t\r\n]\s?)")
_WORD = rf"[{UNSPACED_SCRIPTS}]{{1,2}}\p{{P}}*|[^\s{UNSPACED_SCRIPTS}]{{1,40}}"
_FIRST_WORD = regex.compile(_WORD)
_LAST_WORD = regex.compile(f"(?r){_WORD}")


@dataclass(eq=False, slots=True)
class Wrapper:
    """A style, a link or anything else that goes around words."""

    value: Any = None  # whatever the format needs to write it again
    is_link: bool = False  # it must keep some words, or it could not be followed


Wrappers = tuple[Wrapper, ...]  # from the outside in


class Inline(NamedTuple):
    """One element of a paragraph, with the wrappers that it lies in. Its kind is one of:

    - text, which is translated;
    - an atom, which is read as a word but not translated (code, a page number);
    - a break, which ends a sentence (a tab);
    - a marker, which has no place in the sentence (a bookmark, a footnote's number). The model
      never sees it, and it follows the word that it touched.
    """

    kind: Literal["text", "atom", "break", "marker"]
    text: str = ""
    wrappers: Wrappers = ()
    value: Any = None  # whatever the format needs to write it again

    @property
    def is_content(self) -> bool:
        """Whether it is read as part of a sentence."""
        return self.kind in ("text", "atom")

    def with_text(self, text: str) -> "Inline":
        """Return a copy that holds other text."""
        return Inline(self.kind, text, self.wrappers, self.value)

    def with_wrappers(self, wrappers: Wrappers) -> "Inline":
        """Return a copy that lies in other wrappers."""
        return Inline(self.kind, self.text, wrappers, self.value)


class WrapperEdge(NamedTuple):
    """The place where a wrapper opens or closes."""

    wrapper: Wrapper
    opens: bool


def text_of(inlines: Iterable[Inline]) -> str:
    """Join the text of some inlines."""
    return "".join(inline.text for inline in inlines)


def with_edges(inlines: Iterable[Inline]) -> Iterator[Inline | WrapperEdge]:
    """Yield the inlines, and between them each place where a wrapper opens or closes."""
    opened: Wrappers = ()
    for inline in inlines:
        if inline.wrappers != opened:
            shared = len(shared_wrappers(opened, inline.wrappers))
            for wrapper in reversed(opened[shared:]):
                yield WrapperEdge(wrapper, opens=False)
            for wrapper in inline.wrappers[shared:]:
                yield WrapperEdge(wrapper, opens=True)
            opened = inline.wrappers
        yield inline
    for wrapper in reversed(opened):
        yield WrapperEdge(wrapper, opens=False)


def shared_wrappers(first: Wrappers, second: Wrappers) -> Wrappers:
    """Return the outer wrappers that two inlines have in common."""
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one is not other:
            return first[:index]
    return first[: len(second)]


def merge_text(inlines: Iterable[Inline]) -> Iterator[Inline]:
    """Join neighbouring stretches of text that have the same wrappers."""
    for (kind, wrappers), group in groupby(inlines, lambda inline: (inline.kind, inline.wrappers)):
        if kind == "text":
            yield Inline("text", text_of(group), wrappers)
        else:
            yield from group


class TaggedParagraph:
    """A paragraph as the `passage` that a model gets, with what is needed to `restore` it.

    A wrapper becomes a `<span>`, an atom an `<img>` and a break a `<br>`. Markers are taken out,
    and an anchor, which is an extra wrapper around the word beside them, records their place.
    """

    __slots__ = ("_anchors", "_head", "_links", "_markers", "_numbered", "_tail", "passage")

    def __init__(self, inlines: Sequence[Inline]) -> None:
        inlines = list(_normalise(inlines))
        content = [index for index, inline in enumerate(inlines) if inline.is_content]
        body = inlines[content[0] : content[-1] + 1]
        self._head = inlines[: content[0]]
        self._tail = inlines[content[-1] + 1 :]
        self._markers: list[list[Inline]] = []  # in groups of neighbours
        self._anchors: dict[Wrapper, Literal["before", "after"]] = {}  # where its markers go
        self._numbered: list[Wrapper | Inline] = []  # what each tag's number stands for
        self._links: dict[Wrapper, list[Inline]] = {}  # the original words of each
        for inline in body:
            for wrapper in inline.wrappers:
                if wrapper.is_link and inline.is_content:
                    self._links.setdefault(wrapper, []).append(inline)
        self.passage = "".join(self._markup(self._anchor_markers(body)))

    def restore(self, markup: str) -> list[Inline]:
        """Turn a translation of the passage into inlines.

        Every atom, break, marker and link comes back once, whatever `markup` holds.
        """
        inlines: list[Inline] = []
        opened: list[Wrapper] = []
        # Markers keep their own order, so that no range ends before it starts.
        markers = iter(self._markers)
        missing = {
            number: item for number, item in enumerate(self._numbered) if isinstance(item, Inline)
        }

        def add_text(escaped: str) -> None:
            if text := html.unescape(escaped):
                inlines.append(Inline("text", text, self._without_anchors(opened)))

        position = 0
        for tag in _TAG.finditer(markup):
            add_text(markup[position : tag.start()])
            position = tag.end()
            if tag["closing"]:
                if opened and self._anchors.get(opened.pop()) == "after":
                    inlines += next(markers, [])
                continue
            number = int(tag["number"])
            item = self._numbered[number] if number < len(self._numbered) else None
            if isinstance(item, Wrapper):
                opened.append(item)
                if self._anchors.get(item) == "before":
                    inlines += next(markers, [])
            elif number in missing:
                inlines += self._with_its_markers(missing.pop(number), markers)
        add_text(markup[position:])

        for lost in missing.values():
            inlines += self._with_its_markers(lost, markers)
        inlines += self._emptied_links(inlines)
        for group in markers:
            inlines += group
        return [_layout_as_text(inline) for inline in (*self._head, *inlines, *self._tail)]

    def _without_anchors(self, wrappers: Iterable[Wrapper]) -> Wrappers:
        return tuple(wrapper for wrapper in wrappers if wrapper not in self._anchors)

    def _with_its_markers(self, inline: Inline, markers: Iterator[list[Inline]]) -> list[Inline]:
        """Return an atom or a break, followed by the next markers if it is their anchor."""
        if inline.wrappers and inline.wrappers[-1] in self._anchors:
            return [inline.with_wrappers(inline.wrappers[:-1]), *next(markers, [])]
        return [inline]

    def _emptied_links(self, translated: Sequence[Inline]) -> list[Inline]:
        """Return the original words of each link that has none in the translation."""
        used = {
            wrapper for inline in translated if inline.is_content for wrapper in inline.wrappers
        }
        inlines: list[Inline] = []
        for link, words in self._links.items():
            if link not in used:
                inlines += [Inline("text", " "), *words]
        return inlines

    def _anchor_markers(self, body: Sequence[Inline]) -> list[Inline]:
        """Replace each group of markers with an anchor around the word beside it."""
        inlines: list[Inline] = []
        for is_marker, group in groupby(body, lambda inline: inline.kind == "marker"):
            if is_marker:
                self._markers.append(list(group))
                continue
            first, *rest = group
            if inlines:
                inlines += self._anchor_between(inlines.pop(), first)
            else:
                inlines.append(first)
            inlines += rest
        return inlines

    def _anchor_between(self, left: Inline, right: Inline) -> list[Inline]:
        """Return the neighbours of some markers, with an anchor around the word that they touch."""
        next_word = _FIRST_WORD.match(right.text) if right.kind == "text" else None
        last_word = _LAST_WORD.search(left.text) if left.kind == "text" else None
        anchor = Wrapper()
        if next_word and (not last_word or left.text[-1].isspace()):
            self._anchors[anchor] = "before"
            return [left, *_wrap_part(right, next_word.start(), next_word.end(), anchor)]
        self._anchors[anchor] = "after"
        if last_word:
            return [*_wrap_part(left, last_word.start(), len(left.text), anchor), right]
        if left.kind == "text":  # only a space, which a wrapper would turn into an atom
            left = left._replace(kind="break")
        return [left.with_wrappers((*left.wrappers, anchor)), right]

    def _markup(self, body: Sequence[Inline]) -> Iterator[str]:
        for item in with_edges(self._as_shown(inline) for inline in body):
            if isinstance(item, WrapperEdge):
                yield self._new_tag("span", item.wrapper) if item.opens else "</span>"
            elif item.kind == "text":
                yield html.escape(item.text, quote=False)
            else:
                yield self._new_tag("br" if item.kind == "break" else "img", item.value)

    def _as_shown(self, inline: Inline) -> Inline:
        """Return an inline as the model sees it. An atom or a break holds its original as value."""
        if inline.kind == "text":
            return inline
        # An element with a break inside it would count as a block, and cut its sentences.
        wrappers = () if inline.kind == "break" else self._without_anchors(inline.wrappers)
        return Inline(inline.kind, "", wrappers, inline)

    def _new_tag(self, name: str, item: Wrapper | Inline) -> str:
        self._numbered.append(item)
        return f'<{name} id="{len(self._numbered) - 1}">'


def _wrap_part(inline: Inline, start: int, end: int, wrapper: Wrapper) -> list[Inline]:
    """Split a text so that its characters from `start` to `end` lie in one more wrapper."""
    parts = (
        inline.with_text(inline.text[:start]),
        inline.with_text(inline.text[start:end]).with_wrappers((*inline.wrappers, wrapper)),
        inline.with_text(inline.text[end:]),
    )
    return [part for part in parts if part.text]


def _normalise(inlines: Sequence[Inline]) -> Iterator[Inline]:
    """Join neighbours of one style, and turn white space that is layout into breaks."""
    inlines = [inline for inline in inlines if inline.text or inline.kind != "text"]
    _unstyle_lone_spaces(inlines)
    for inline in merge_text(inlines):
        if inline.kind != "text":
            yield inline
            continue
        for index, part in enumerate(_LAYOUT_SPACE.split(inline.text)):
            if part:
                yield Inline("break" if index % 2 else "text", part, inline.wrappers)


def _unstyle_lone_spaces(inlines: list[Inline]) -> None:
    """Take from each lone space the styles that no neighbour has, since they do not show."""
    for index, space in enumerate(inlines):
        if space.kind != "text" or space.text != " " or not space.wrappers:
            continue
        neighbours = (
            inline for inline in inlines[max(index - 1, 0) : index + 2] if inline is not space
        )
        candidates = (shared_wrappers(space.wrappers, inline.wrappers) for inline in neighbours)
        shared = max(candidates, key=len, default=())
        if not any(wrapper.is_link for wrapper in space.wrappers[len(shared) :]):
            inlines[index] = space.with_wrappers(shared)


def _layout_as_text(inline: Inline) -> Inline:
    """Turn a break that `_normalise` made of white space back into text."""
    is_layout = inline.kind == "break" and inline.value is None and inline.text.isspace()
    return inline._replace(kind="text") if is_layout else inline
