"""Placement."""

import re
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

import regex

from quickturn.models.translator import AlignmentLink
from quickturn.text.scripts import UNSPACED_SCRIPTS
from quickturn.translation.markup.parser import ATOM, InlineElement, MarkupParagraph
from quickturn.translation.messages import SentenceTranslation
from quickturn.translation.protection.spans import blanked, find_spans

# Within a stretch each atom has a private-use character of its own, so that they may change places.
_FIRST_ATOM = 0xF0000
_ESCAPES = {ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;"}


@dataclass(frozen=True)
class Stretch:
    text: str
    marks: Sequence[InlineElement]
    spellings: dict[int, str]

    def write(self, text: str, places: Sequence[range]) -> str:
        """`places` has the place in `text` of each of `marks`, properly nested."""
        parts, position, opened = list[str](), 0, list[tuple[int, InlineElement]]()

        def tag(at: int, raw: str) -> None:
            nonlocal position
            parts.extend((text[position:at].translate(self.spellings), raw))
            position = max(position, at)

        for mark, place in _in_writing_order(self.marks, places):
            while opened and opened[-1][1].depth >= mark.depth:
                stop, inner = opened.pop()
                tag(stop, inner.closing)
            tag(place.start, mark.opening)
            opened.append((place.stop, mark))
        for stop, mark in reversed(opened):
            tag(stop, mark.closing)
        tag(len(text), "")
        return "".join(parts)

    def as_it_was(self, text: str | None = None) -> str:
        """`text` takes the place of the stretch's own, letter for letter."""
        places = [range(mark.start, mark.end) for mark in self.marks]
        return self.write(self.text if text is None else text, places)


class Cutter:
    """Hands out the stretches of a paragraph from left to right."""

    def __init__(self, paragraph: MarkupParagraph) -> None:
        self._paragraph = paragraph
        self._waiting, self._open = deque(paragraph.marks), list[InlineElement]()
        self._spellings = _ESCAPES | paragraph.entities

    def cut(self, start: int, end: int) -> Stretch:
        while self._waiting and self._waiting[0].start < end:
            self._open.append(self._waiting.popleft())
        marks = [
            replace(
                mark,
                start=max(mark.start, start) - start,
                end=min(mark.end, end) - start,
                opening=mark.opening * (mark.start >= start),
                closing=mark.closing * (mark.end <= end),
            )
            for mark in self._open
        ]
        self._open = [mark for mark in self._open if mark.end > end]
        atoms: dict[int, str] = {}

        def numbered(atom: re.Match[str]) -> str:
            atoms[code := _FIRST_ATOM + len(atoms)] = self._paragraph.atoms[start + atom.start()]
            return chr(code)

        text = re.sub(ATOM, numbered, self._paragraph.text[start:end])
        return Stretch(text, marks, self._spellings | atoms)


def _in_writing_order(
    marks: Sequence[InlineElement], places: Sequence[range]
) -> list[tuple[InlineElement, range]]:
    """Parents before their children, and siblings by where they now stand."""
    paths, path = [], list[tuple[bool, bool, int, int, int]]()
    for index, (mark, place) in enumerate(zip(marks, places, strict=True)):
        # An element that came from the last stretch stays first, and one that goes on stays last.
        path[mark.depth :] = [
            (bool(mark.opening), not mark.closing, place.start, place.stop, index)
        ]
        paths.append(tuple(path))
    return [(marks[path[-1][-1]], places[path[-1][-1]]) for path in sorted(paths)]


_WORD = regex.compile(rf"(?V1)[\w--[{UNSPACED_SCRIPTS}]]+|\X(?<=\S)")
_ALIKE_FROM = 0.6  # "rot" and "rote" are one word, "red" and "read" may be too
_POSITION_WEIGHT = 0.1
_UNMISTAKABLE = 5  # characters


def phrases_to_match(stretch: Stretch) -> list[str]:
    """The contents of the elements that cover only a part of the sentence."""
    contents = (stretch.text[mark.start : mark.end].strip() for mark in stretch.marks)
    return [content for content in dict.fromkeys(contents) if content and content != stretch.text]


def tagged(
    stretch: Stretch, rendering: SentenceTranslation, phrases: Mapping[str, str]
) -> SentenceTranslation:
    """The translation as markup. Alternatives have no links of their own."""
    best = stretch.write(rendering.text, place(stretch, rendering.text, rendering.links, phrases))
    others = (stretch.write(t, place(stretch, t, (), phrases)) for t in rendering.alternatives)
    return replace(rendering, text=best, alternatives=tuple(others))


def place(
    stretch: Stretch, text: str, links: Sequence[AlignmentLink], phrases: Mapping[str, str]
) -> list[range]:
    """By the model's links, by each element's own translation in `phrases`, and by position."""
    if not stretch.marks:
        return []
    whole = _uncut(stretch)
    words, spelled = _words(text, whole), _spelled(text, whole)
    origins = {position: link.source for link in links for position in link.target}
    chosen = [range(0)] * len(stretch.marks)

    def scores(mark: InlineElement) -> list[float]:
        content = stretch.text[mark.start : mark.end].strip()
        if len(content) >= _UNMISTAKABLE and text.count(content) == 1:  # a link, an id or a name
            first = text.index(content)
            return [1 if first < w.stop and w.start < first + len(content) else -1 for w in words]
        copied, alone = (_spelled(t, whole) for t in (content, phrases.get(content, "")))
        # The more of the phrase's own translation is in the sentence, the less else belongs to it.
        covered = sum(bool(_likeness(word, spelled)) for word in alone) / max(len(alone), 1)
        stranger = -0.2 - (covered if origins else 0.1)
        middle = (mark.start + mark.end) / 2 / len(stretch.text)
        found = []
        for word, spelling in zip(words, spelled, strict=True):
            likeness = 1 if spelling in copied else _likeness(spelling, alone)
            linked = _linked(word, origins, mark) if likeness or spelling[-1].isalnum() else 0
            distance = abs((word.start + word.stop) / 2 / len(text) - middle)
            found.append((likeness or stranger) + linked - _POSITION_WEIGHT * distance)
        return found

    def assign(indexes: list[int], room: range, depth: int) -> None:
        free = set(room)
        siblings = [i for i in indexes if stretch.marks[i].depth == depth]
        tied = [i for i in siblings if not (stretch.marks[i].opening and stretch.marks[i].closing)]
        for index in dict.fromkeys(tied + siblings):
            mark = stretch.marks[index]
            if stretch.text[mark.start : mark.end].strip() == _content(stretch, index):
                chosen[index] = room if len(free) == len(room) else room[:0]
            else:
                chosen[index] = _best_run(scores(mark), room, free, mark)
            free -= set(chosen[index])
        for index, following in zip(siblings, [*siblings[1:], len(chosen)], strict=False):
            assign([i for i in indexes if index < i < following], chosen[index], depth + 1)

    assign(list(range(len(chosen))), range(len(words)), 0)
    starts = [word.start for word in words] + [len(text)]
    return [
        range(starts[r.start], words[r.stop - 1].stop if r else starts[r.start]) for r in chosen
    ]


def _uncut(stretch: Stretch) -> set[str]:
    """The ids, links and the like that have no tag inside them, and so must get none."""
    edges = {edge for mark in stretch.marks for edge in (mark.start, mark.end)}
    spans = (span for span in find_spans(stretch.text) if span.kind not in ("sign", "emoji"))
    return {span.text for span in spans if edges.isdisjoint(range(span.start + 1, span.end))}


def _words(text: str, whole: Collection[str]) -> list[range]:
    kept = [span for span in find_spans(text) if span.text in whole] if whole else []
    others = [word.span() for word in _WORD.finditer(blanked(text, kept))]
    return [range(*ends) for ends in sorted([*others, *((s.start, s.end) for s in kept)])]


def _spelled(text: str, whole: Collection[str]) -> list[str]:
    return [text[word.start : word.stop].lower() for word in _words(text, whole)]


def _content(stretch: Stretch, index: int) -> str:
    """The text of the element's parent, or of the whole sentence."""
    depth = stretch.marks[index].depth
    parent = next((mark for mark in reversed(stretch.marks[:index]) if mark.depth < depth), None)
    return (stretch.text[parent.start : parent.end] if parent else stretch.text).strip()


def _linked(word: range, origins: Mapping[int, range], mark: InlineElement) -> float:
    """From 1, where the whole word came from inside the element, to -1."""
    sources = [origins[position] for position in word if origins.get(position)]
    inside = sum(mark.start <= (source.start + source.stop) // 2 < mark.end for source in sources)
    return (2 * inside - len(sources)) / len(word)


def _likeness(word: str, expected: Sequence[str]) -> float:
    if word in expected:
        return 1.0
    near = (other for other in expected if other[:2] == word[:2] or other in word)
    best = max((SequenceMatcher(None, word, other).ratio() for other in near), default=0.0)
    return best if best >= _ALIKE_FROM else 0.0


def _best_run(scores: Sequence[float], room: range, free: set[int], mark: InlineElement) -> range:
    """The run of free words with the highest sum. It is empty only if no word is free."""
    best, best_sum = room[:0] if mark.closing else room[len(room) :], float("-inf")
    start, total = room.start, 0.0
    for index in room:
        if index not in free:
            if not mark.opening:
                break
            start, total = index + 1, 0.0
            continue
        if total < 0 and mark.opening:
            start, total = index, 0.0
        total += scores[index]
        if total > best_sum and (mark.closing or index == room[-1]):
            best, best_sum = range(start, index + 1), total
    return best
