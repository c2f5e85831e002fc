"""Everything in a sentence that must come out of one route as it went in, or as a glossary says."""

from functools import lru_cache

import regex

from quickturn.routing.masking import find_personal
from quickturn.text.languages import scripts_of
from quickturn.text.scripts import UNSPACED_SCRIPTS
from quickturn.translation.memory import Terms
from quickturn.translation.protection.numbers import find_numbers
from quickturn.translation.protection.spans import Span, blanked, find_spans
from quickturn.translation.routes import Route

_WORD_OR_CHARACTER = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+|\S")
_INVISIBLE = regex.compile(r"[\s\p{Cf}]")
_MAX_VERDICTS = 20_000


class Guards:
    def __init__(self, route: Route, readable: set[str] | None = None) -> None:
        """`readable` gathers the route's characters. Keeping the route would keep its models."""
        self._route, self._foreign = route, _foreign_letters(route.source)
        self._readable = set() if readable is None else readable

    def find(self, text: str, terms: Terms, *, masks: bool = False) -> list[Span]:
        """In order and apart. With `masks`, no model sees an address, a card or a phone number."""
        spans = _with_personal(text, with_terms(text, terms)) if masks else with_terms(text, terms)
        rest = blanked(text, spans, "\0")
        numbers = [
            Span(n.start, n.end, "number", n.written(self._route.source, self._route.target))
            for n in find_numbers(rest, self._route.source)
        ]
        spans = sorted(spans + numbers)
        if unread := self._unreadable(text):
            hidden = [s if unread.isdisjoint(text[s.start : s.end]) else _hidden(s) for s in spans]
            words = _WORD_OR_CHARACTER.finditer(blanked(text, spans))
            foreign = [Span(*w.span(), "foreign", w[0]) for w in words if unread & set(w[0])]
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


def _with_personal(text: str, spans: list[Span]) -> list[Span]:
    for start, end, _ in find_personal(text):
        touched = [span for span in spans if span.start < end and start < span.end]
        if not any(s.start <= start and end <= s.end and not s.exposed for s in touched):
            start = min([start, *(span.start for span in touched)])
            end = max([end, *(span.end for span in touched)])
            spans = [span for span in spans if span not in touched]
            spans.append(Span(start, end, "personal", text[start:end]))
    return sorted(spans)


@lru_cache(maxsize=256)
def _foreign_letters(language: str) -> regex.Pattern[str]:
    """A model with byte pieces can spell any script, but garbles those it never learned."""
    own = ("Latin", "Common", "Inherited", *scripts_of(language))
    letters = "".join(rf"\p{{{script}}}" for script in own)
    return regex.compile(rf"(?V1)[\p{{L}}--[{letters}]]")


def _hidden(span: Span) -> Span:
    return span._replace(kind="foreign") if span.exposed else span


def with_terms(text: str, terms: Terms) -> list[Span]:
    """A term may take in whole spans ("iPhone X11"), but never a part of one, such as a link."""
    spans = find_spans(text)
    for term in terms.find(text):
        touched = [span for span in spans if span.start < term.end and term.start < span.end]
        if all(term.start <= span.start and span.end <= term.end for span in touched):
            spans = [span for span in spans if span not in touched]
            spans.append(Span(term.start, term.end, "term", term.translation))
    return sorted(spans)
