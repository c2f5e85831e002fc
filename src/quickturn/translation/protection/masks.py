"""A sentence with stand-ins for its protected spans, and the check of what a model made of it."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count, pairwise, takewhile
from typing import NamedTuple

from quickturn.models.translation.translator import AlignmentLink
from quickturn.translation.edits import Edit, apply, inverse, moved
from quickturn.translation.protection.number_check import number_edits
from quickturn.translation.protection.spans import Span, blanked

_SHOUTED = re.compile(
    r"[^\W\d_]{5}|[^\W\d_]{2}\W+[^\W\d_]{2,}\W+[^\W\d_]|[^\W\d_]{3}\W+[^\W\d_]{3}"
)
_JOINS = re.compile(r"[0-9A-Za-z\u00c0-\u024f\u0370-\u052f]")
_SPACES = re.compile(r"[^\S ]")


# These two styles came through the models best; docs/translation.md has the figures.
def _codes() -> Iterator[str]:
    return (f"X{number}" for number in count(11))


def _figures() -> Iterator[str]:
    return map(str, count(701, 11))


class _Mask(NamedTuple):
    name: str
    value: str
    before: str  # the words that touched it, as in "{count}kg"
    after: str

    def find(self, output: str) -> Span | None:
        pattern = f"[Xx] ?{self.name[1:]}" if self.name[0] == "X" else rf"(?<!\d){self.name}"
        matches = list(re.finditer(pattern + r"(?!\d)", output))
        if len(matches) != 1:
            return None
        (start, end), value = matches[0].span(), self.value
        if self.before and output[:start].lower().endswith(f"{self.before} "):
            start -= 1
        elif not self.before and _JOINS.match(output[:start][-1:]):
            value = " " + value
        if self.after and output[end:].lower().startswith(f" {self.after}"):
            end += 1
        elif not self.after and _JOINS.match(output[end:][:1]):
            value += " "
        return Span(start, end, "mask", value)


class Masked:
    """At first a model sees numbers and signs. With `everything`, it sees none."""

    def __init__(
        self, text: str, spans: Sequence[Span], pair: tuple[str, str], *, everything: bool = False
    ) -> None:
        self._pair = pair
        words = blanked(text, spans)
        # Models learned from ordinary case, and loop on capitals or copy them.
        self._shouted = words.isupper() and bool(_SHOUTED.search(words))
        hidden = [s for s in spans if everything or not s.exposed]
        shown = [s for s in spans if s.exposed and not everything]
        self._literals = {span.text for span in shown if span.kind != "number"}
        self._masks: list[_Mask] = []
        capitals = text.upper()
        names = (name for name in (_figures() if everything else _codes()) if name not in capitals)
        edits = []
        for start, end, value in _merged(text, hidden):
            before, after = _word_before(text, start), _word_after(text, end)
            self._masks.append(_Mask(name := next(names), value, before, after))
            apart = [" " * bool(_JOINS.match(side)) for side in (text[:start][-1:], text[end:][:1])]
            edits.append(Edit(start, end, name.join(apart)))
        self._undo = inverse(text, edits)
        self._plain = blanked(text, hidden, "_")
        if self._shouted:
            text = _recased(text, spans, str.lower)
            text = text[0].upper()[0] + text[1:]
        self.text = _SPACES.sub(" ", apply(text, edits))

    def __len__(self) -> int:
        return len(self._masks)

    def restore(
        self, output: str, links: Sequence[AlignmentLink] = ()
    ) -> tuple[str, list[AlignmentLink]] | None:
        """None unless every stand-in is there once, and the numbers and signs are as they were."""
        found = sorted(filter(None, (mask.find(output) for mask in self._masks)))
        if len(found) < len(self._masks) or any(a.end > b.start for a, b in pairwise(found)):
            return None
        rest = blanked(output, found, "\0")
        if not any(map(str.isalnum, rest)):  # every word is gone
            return None
        if any(rest.count(text) != self.text.count(text) for text in self._literals):
            return None
        fixes = number_edits(self._plain, rest, self._pair)
        if fixes is None:
            return None
        if self._shouted:
            kept = [m for text in self._literals for m in re.finditer(re.escape(text), rest)]
            output = _recased(output, [Span(*m.span(), "", "") for m in kept], str.upper)
        edits = sorted([*fixes, *(Edit(span.start, span.end, span.text) for span in found)])
        links = [
            AlignmentLink(moved(link.source, self._undo), moved(link.target, edits))
            for link in links
        ]
        return apply(output, edits), links


def _word_after(text: str, position: int) -> str:
    return "".join(takewhile(_JOINS.match, text[position:])).lower()


def _word_before(text: str, position: int) -> str:
    return _word_after(text[:position][::-1], 0)[::-1]


def _merged(text: str, spans: Sequence[Span]) -> list[Edit]:
    """Neighbours share a stand-in, since models drop one of two in a row."""
    merged: list[Edit] = []
    for index, span in enumerate(spans):
        gap = text[merged[-1].end : span.start] if merged else None
        movable = index and "term" in (span.kind, spans[index - 1].kind)
        if gap is not None and not gap.strip() and not (gap and movable):
            merged[-1] = Edit(merged[-1].start, span.end, merged[-1].text + gap + span.text)
        else:
            merged.append(Edit(span.start, span.end, span.text))
    return merged


def _recased(text: str, spans: Sequence[Span], case: Callable[[str], str]) -> str:
    """Letter for letter, so that positions hold: ß has no capital of its own length."""
    kept = {position for span in spans for position in range(span.start, span.end)}
    return "".join(c if i in kept or len(case(c)) != 1 else case(c) for i, c in enumerate(text))
