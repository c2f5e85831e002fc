"""Puts a sentence's inline tags back, around the words of its translation that they belong to."""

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

# In a sentence each atom has a private-use character of its own, so that they can be reordered.
_FIRST_ATOM = 0xF0000
_ESCAPES = {ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;"}

_WORD_OR_MARK = regex.compile(rf"(?V1)\b(?:US|R) ?\$|[\w--[{UNSPACED_SCRIPTS}]]+|\X(?<=\S)")
_ALIKE_FROM = 0.6  # "rot" and "rote" are one word, "red" and "read" may be too
_POSITION_WEIGHT = 0.1
_UNMISTAKABLE_CHARACTERS = 5


@dataclass(frozen=True)
class TaggedText:
    """A sentence, or the gap between two, with its share of its paragraph's inline elements."""

    text: str
    elements: Sequence[InlineElement]
    spellings: dict[int, str]  # the markup for each atom, entity and escaped character

    def content_of(self, element: InlineElement) -> str:
        return self.text[element.start : element.end].strip()

    def original_markup(self) -> str:
        return self.write(self.text, [range(each.start, each.end) for each in self.elements])

    def write(self, text: str, places: Sequence[range]) -> str:
        """Return `text` as markup, with each element at its place. The places must nest."""
        tags: list[tuple[int, str]] = []  # each with its position
        unclosed: list[tuple[int, InlineElement]] = []  # each with its end
        for element, place in _in_writing_order(self.elements, places):
            while unclosed and unclosed[-1][1].depth >= element.depth:
                end, inner = unclosed.pop()
                tags.append((end, inner.closing))
            tags.append((place.start, element.opening))
            unclosed.append((place.stop, element))
        tags += [(end, element.closing) for end, element in reversed(unclosed)]

        parts = []
        position = 0
        for tag_position, tag in tags:
            parts.append(text[position:tag_position].translate(self.spellings))
            parts.append(tag)
            position = max(position, tag_position)
        return "".join(parts) + text[position:].translate(self.spellings)


def _in_writing_order(
    elements: Sequence[InlineElement], places: Sequence[range]
) -> list[tuple[InlineElement, range]]:
    """Sort parents before their children, and siblings by where they now stand."""
    paths = []
    path: list[tuple[bool, bool, int, int, int]] = []  # the keys of an element and its ancestors
    for index, (element, place) in enumerate(zip(elements, places, strict=True)):
        # An element that came from the last sentence stays first, and one that goes on stays last.
        key = (bool(element.opening), not element.closing, place.start, place.stop, index)
        path[element.depth :] = [key]
        paths.append(tuple(path))
    order = sorted(range(len(elements)), key=paths.__getitem__)
    return [(elements[index], places[index]) for index in order]


class ParagraphCutter:
    """Cuts a paragraph into `TaggedText`, from left to right."""

    def __init__(self, paragraph: MarkupParagraph) -> None:
        self._paragraph = paragraph
        self._ahead = deque(paragraph.elements)
        self._open: list[InlineElement] = []
        self._spellings = _ESCAPES | paragraph.entities if paragraph.is_html else {}

    def cut(self, start: int, end: int) -> TaggedText:
        """Return the next stretch. An element that crosses its edge lacks the tag on that side."""
        while self._ahead and self._ahead[0].start < end:
            self._open.append(self._ahead.popleft())
        elements = [
            replace(
                element,
                start=max(element.start, start) - start,
                end=min(element.end, end) - start,
                opening=element.opening if element.start >= start else "",
                closing=element.closing if element.end <= end else "",
            )
            for element in self._open
        ]
        self._open = [element for element in self._open if element.end > end]
        atoms: dict[int, str] = {}

        def own_character(atom: re.Match[str]) -> str:
            code = _FIRST_ATOM + len(atoms)
            atoms[code] = self._paragraph.atoms[start + atom.start()]
            return chr(code)

        text = re.sub(ATOM, own_character, self._paragraph.text[start:end])
        return TaggedText(text, elements, self._spellings | atoms)


def tagged_phrases(source: TaggedText) -> list[str]:
    """Return the contents of the elements that cover only a part of the sentence.

    Each is also translated alone, which helps to find it in the sentence's translation.
    """
    contents = dict.fromkeys(map(source.content_of, source.elements))
    return [content for content in contents if content and content != source.text]


def with_tags(
    source: TaggedText, translation: SentenceTranslation, phrases: Mapping[str, str]
) -> SentenceTranslation:
    """Return the translation as markup. `phrases` has the translations of `tagged_phrases`."""

    def tagged(text: str, links: Sequence[AlignmentLink] = ()) -> str:
        places = _TagPlacer(source, text, links, phrases).place() if source.elements else []
        return source.write(text, places)

    # Alternatives have no links of their own.
    alternatives = tuple(map(tagged, translation.alternatives))
    best = tagged(translation.text, translation.links)
    return replace(translation, text=best, alternatives=alternatives)


class _TagPlacer:
    """Chooses a run of the translation's words for each element, from the outermost inwards.

    A word scores by the model's alignment links, by its likeness to the element's own
    translation, and a little by its position.
    """

    def __init__(
        self,
        source: TaggedText,
        text: str,
        links: Sequence[AlignmentLink],
        phrases: Mapping[str, str],
    ) -> None:
        self._source = source
        self._text = text
        self._phrases = phrases
        self._unsplittable = _unsplittable_spans(source)
        self._words = _find_words(text, self._unsplittable)
        self._spellings = [text[word.start : word.stop].lower() for word in self._words]
        self._origins = {position: link.source for link in links for position in link.target}
        self._runs = [range(0)] * len(source.elements)  # of indexes into `_words`

    def place(self) -> list[range]:
        """Return each element's place in the translation, in characters."""
        self._assign(list(range(len(self._runs))), range(len(self._words)), depth=0)
        starts = [word.start for word in self._words] + [len(self._text)]
        places = []
        for run in self._runs:
            start = starts[run.start]
            places.append(range(start, self._words[run[-1]].stop if run else start))
        return places

    def _assign(self, indexes: list[int], parent_run: range, depth: int) -> None:
        """Share a parent's words among its children, and theirs among its other descendants."""
        elements = self._source.elements
        free = set(parent_run)
        siblings = [index for index in indexes if elements[index].depth == depth]
        # One that crosses the sentence's edge is tied to that edge, and so chooses first.
        for index in sorted(siblings, key=lambda index: _has_both_tags(elements[index])):
            element = elements[index]
            if self._source.content_of(element) != self._parent_content(index):
                run = _best_run(self._scores(element), parent_run, free, element)
            elif len(free) == len(parent_run):
                run = parent_run
            else:
                run = parent_run[:0]
            self._runs[index] = run
            free.difference_update(run)
        for index, following in zip(siblings, [*siblings[1:], len(elements)], strict=False):
            descendants = [other for other in indexes if index < other < following]
            self._assign(descendants, self._runs[index], depth + 1)

    def _parent_content(self, index: int) -> str:
        """Return the text of the element's parent, or of the whole sentence."""
        elements = self._source.elements
        for earlier in reversed(elements[:index]):
            if earlier.depth < elements[index].depth:
                return self._source.content_of(earlier)
        return self._source.text.strip()

    def _scores(self, element: InlineElement) -> list[float]:
        """Score each word: above zero if it seems to belong inside the element."""
        content = self._source.content_of(element)
        if len(content) >= _UNMISTAKABLE_CHARACTERS and self._text.count(content) == 1:
            start = self._text.index(content)  # a link, an id or a name
            end = start + len(content)
            return [1 if start < word.stop and word.start < end else -1 for word in self._words]

        source_words = self._spell(content)
        phrase_words = self._spell(self._phrases.get(content, ""))
        # The more of the phrase's own translation is in the sentence, the less else belongs to it.
        present = [word for word in phrase_words if _likeness(word, self._spellings)]
        coverage = len(present) / max(len(phrase_words), 1)
        unlike_score = -0.2 - (coverage if self._origins else 0.1)
        middle = (element.start + element.end) / 2 / len(self._source.text)
        scores = []
        for word, spelling in zip(self._words, self._spellings, strict=True):
            is_copied = spelling in source_words or (spelling[-1] == "$" and "$" in content)
            likeness = 1 if is_copied else _likeness(spelling, phrase_words)
            score = likeness or unlike_score
            if likeness or spelling[-1].isalnum():
                score += self._alignment(word, element)
            distance = abs((word.start + word.stop) / 2 / len(self._text) - middle)
            scores.append(score - _POSITION_WEIGHT * distance)
        return scores

    def _alignment(self, word: range, element: InlineElement) -> float:
        """Return 1 if the whole word came from inside the element, and -1 if all from outside."""
        total = 0
        for position in word:
            if origin := self._origins.get(position):
                middle = (origin.start + origin.stop) // 2
                total += 1 if element.start <= middle < element.end else -1
        return total / len(word)

    def _spell(self, text: str) -> list[str]:
        words = _find_words(text, self._unsplittable)
        return [text[word.start : word.stop].lower() for word in words]


def _has_both_tags(element: InlineElement) -> bool:
    return bool(element.opening and element.closing)


def _unsplittable_spans(source: TaggedText) -> set[str]:
    """Return the ids, links and the like that have no tag inside them, and so must get none."""
    edges = {edge for element in source.elements for edge in (element.start, element.end)}
    return {
        span.text
        for span in find_spans(source.text)
        if span.kind not in ("sign", "emoji") and edges.isdisjoint(range(span.start + 1, span.end))
    }


def _find_words(text: str, unsplittable: Collection[str]) -> list[range]:
    """Return the place of each word and mark. An unsplittable span counts as one word."""
    spans = [span for span in find_spans(text) if span.text in unsplittable] if unsplittable else []
    places = [(span.start, span.end) for span in spans]
    places += [word.span() for word in _WORD_OR_MARK.finditer(blanked(text, spans))]
    return [range(start, end) for start, end in sorted(places)]


def _likeness(word: str, expected: Sequence[str]) -> float:
    """Return how like the nearest expected word it is, up to 1, or 0 if it is like none."""
    if word in expected:
        return 1.0
    near = (other for other in expected if other[:2] == word[:2] or other in word)
    best = max((SequenceMatcher(None, word, other).ratio() for other in near), default=0.0)
    return best if best >= _ALIKE_FROM else 0.0


def _best_run(
    scores: Sequence[float], within: range, free: set[int], element: InlineElement
) -> range:
    """Return the run of free words with the highest sum, which is empty only if none is free.

    An element with no opening tag must start at the first word, and one with no closing tag must
    end at the last.
    """
    best = within[:0] if element.closing else within[len(within) :]
    best_sum = float("-inf")
    start = within.start
    total = 0.0
    for index in within:
        if index not in free:
            if not element.opening:
                break
            start = index + 1
            total = 0.0
            continue
        if total < 0 and element.opening:
            start = index
            total = 0.0
        total += scores[index]
        if total > best_sum and (element.closing or index == within[-1]):
            best = range(start, index + 1)
            best_sum = total
    return best
