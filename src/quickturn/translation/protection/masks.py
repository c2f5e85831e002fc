"""Masks."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count, pairwise, takewhile
from typing import NamedTuple

import regex

from quickturn.models.translator import AlignmentLink
from quickturn.routing.masking import find_personal
from quickturn.text.languages import scripts_of
from quickturn.text.scripts import UNSPACED_SCRIPTS
from quickturn.translation.memory import Terms
from quickturn.translation.protection.numbers import find_numbers, number_edits
from quickturn.translation.protection.spans import (
    Edit,
    ProtectedSpan,
    apply_edits,
    blanked,
    find_spans,
    inverse,
    moved,
)
from quickturn.translation.routes import Route

_WORD_OR_CHARACTER = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+|\S")
_INVISIBLE = regex.compile(r"[\s\p{Cf}]")
_MAX_VERDICTS = 20_000


class SpanFinder:
    def __init__(self, route: Route, readable: set[str] | None = None) -> None:
        """`readable` gathers the route's characters. Keeping the route would keep its models."""
        self._route, self._foreign = route, _foreign_letters(route.source)
        self._readable = set() if readable is None else readable

    def find(self, text: str, terms: Terms, *, masks: bool = False) -> list[ProtectedSpan]:
        """In order and apart. With `masks`, no model sees an address, a card or a phone number."""
        spans = _with_personal(text, with_terms(text, terms)) if masks else with_terms(text, terms)
        rest = blanked(text, spans, "\0")
        numbers = [
            ProtectedSpan(
                n.start, n.end, "number", n.written(self._route.source, self._route.target)
            )
            for n in find_numbers(rest, self._route.source)
        ]
        spans = sorted(spans + numbers)
        if unread := self._unreadable(text):
            hidden = [s if unread.isdisjoint(text[s.start : s.end]) else _hidden(s) for s in spans]
            words = _WORD_OR_CHARACTER.finditer(blanked(text, spans))
            foreign = [
                ProtectedSpan(*w.span(), "foreign", w[0]) for w in words if unread & set(w[0])
            ]
            spans = sorted(hidden + foreign)
        return spans

    def _unreadable(self, text: str) -> set[str]:
        if len(self._readable) > _MAX_VERDICTS:
            self._readable.clear()
        unread = set[str]()
        for character in set(text) - self._readable:
            known = not self._foreign.match(character) and self._route.knows(character)
            (self._readable if known or _INVISIBLE.match(character) else unread).add(character)
        return unread


def _with_personal(text: str, spans: list[ProtectedSpan]) -> list[ProtectedSpan]:
    for start, end, _ in find_personal(text):
        touched = [span for span in spans if span.start < end and start < span.end]
        if not any(s.start <= start and end <= s.end and not s.exposed for s in touched):
            start = min([start, *(span.start for span in touched)])
            end = max([end, *(span.end for span in touched)])
            spans = [span for span in spans if span not in touched]
            spans.append(ProtectedSpan(start, end, "personal", text[start:end]))
    return sorted(spans)


@lru_cache(maxsize=256)
def _foreign_letters(language: str) -> regex.Pattern[str]:
    """A model with byte pieces can spell any script, but garbles those it never learned."""
    own = ("Latin", "Common", "Inherited", *scripts_of(language))
    letters = "".join(rf"\p{{{script}}}" for script in own)
    return regex.compile(rf"(?V1)[\p{{L}}--[{letters}]]")


def _hidden(span: ProtectedSpan) -> ProtectedSpan:
    return span._replace(kind="foreign") if span.exposed else span


def with_terms(text: str, terms: Terms) -> list[ProtectedSpan]:
    """A term may take in whole spans ("iPhone X11"), but never a part of one, such as a link."""
    spans = find_spans(text)
    for term in terms.find(text):
        touched = [span for span in spans if span.start < term.end and term.start < span.end]
        if all(term.start <= span.start and span.end <= term.end for span in touched):
            spans = [span for span in spans if span not in touched]
            spans.append(ProtectedSpan(term.start, term.end, "term", term.translation))
    return sorted(spans)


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

    def find(self, output: str) -> ProtectedSpan | None:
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
        return ProtectedSpan(start, end, "mask", value)


class MaskedSentence:
    """At first a model sees numbers and signs. With `everything`, it sees none."""

    def __init__(
        self,
        text: str,
        spans: Sequence[ProtectedSpan],
        pair: tuple[str, str],
        *,
        everything: bool = False,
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
        self.text = _SPACES.sub(" ", apply_edits(text, edits))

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
            output = _recased(output, [ProtectedSpan(*m.span(), "", "") for m in kept], str.upper)
        edits = sorted([*fixes, *(Edit(span.start, span.end, span.text) for span in found)])
        links = [
            AlignmentLink(moved(link.source, self._undo), moved(link.target, edits))
            for link in links
        ]
        return apply_edits(output, edits), links


def _word_after(text: str, position: int) -> str:
    return "".join(takewhile(_JOINS.match, text[position:])).lower()


def _word_before(text: str, position: int) -> str:
    return _word_after(text[:position][::-1], 0)[::-1]


def _merged(text: str, spans: Sequence[ProtectedSpan]) -> list[Edit]:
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


def _recased(text: str, spans: Sequence[ProtectedSpan], case: Callable[[str], str]) -> str:
    """Letter for letter, so that positions hold: ß has no capital of its own length."""
    kept = {position for span in spans for position in range(span.start, span.end)}
    return "".join(c if i in kept or len(case(c)) != 1 else case(c) for i, c in enumerate(text))
