"""Finds the sentences of a text. Whatever lies between them is layout, and is kept as it is."""

import re
from collections.abc import Iterator

import sentencex

from quickturn.text.languages import base_code
from quickturn.translation.protection.spans import Span, blanked, find_spans

# No step looks at more than this, so time grows with the text and each step is short.
WINDOW = 1000

_START = re.compile(r"[^\s\ufeff]")
# A line break, a tab or three spaces end a cell. In markup, white space is only a space.
_CELL = re.compile(r"(?:\S++|[ \u00a0\u202f\u2009\u3000]{1,2}+(?=\S))++")
_FLOWING = re.compile(r".+", re.DOTALL)
_FENCED = re.compile(r"(?<![^\n])```[^`\n]*\n.*?^```", re.DOTALL | re.MULTILINE)
_BULLETS = re.compile(
    r"(?:(?:[-*+–—>]+|#{1,6}|\(?(?:\d{1,3}|[a-z])\)|\d{1,3}(?:\.\d{1,2})*\.|[a-z]\.|\[[ xX]\]) +"
    r"|[•·・] *|\d{1,3}、|（\d{1,3}）)*"
)
_WINDOW_ENDS = (
    re.compile(r".*(?:[.!?]\s|[。！？])", re.DOTALL),
    re.compile(r".*[\s，、]", re.DOTALL),
    re.compile(r".*[^!-~]", re.DOTALL),
)
_UNBROKEN = re.compile(r"[!-~]*")
_MAY_END_EARLY = re.compile(r"[^A-Za-z ](?<![\w\s,'’\"-])(?!$)")
# sentencex reads these as Oklahoma and "number".
_NO_ABBREVIATION = re.compile(r"\b(?:ok|no)(?=\.\s+[^\dX])", re.IGNORECASE)
_LETTER = re.compile(r"[^\W\d_]")
_AMBIGUOUS_NUMBER = re.compile(r"\d[.,]\d{3}")  # its separator may have to change, words or not


def sentences(
    text: str, language: str, *, split: bool = True, flowing: bool = False
) -> Iterator[range]:
    """In order. An empty range marks a step that found none, where the caller may pause."""
    position = 0
    while first := _START.search(text, position):
        start = first.start()
        if not flowing and (fenced := _FENCED.match(text, start)):
            position = fenced.end()
        else:
            position = _cell_end(text, start, flowing)
            if position - start <= WINDOW:
                yield from _in_cell(text[start:position], start, base_code(language), split)
        yield range(position, position)


def _cell_end(text: str, start: int, flowing: bool) -> int:
    limit = start + WINDOW
    cell = (_FLOWING if flowing else _CELL).match(text, start, limit)
    end = cell.end() if cell else start + 1
    if end < limit - 2 or limit >= len(text):
        return end
    for pattern in _WINDOW_ENDS:
        if found := pattern.match(text, start, end):
            return found.end()
    unbroken = _UNBROKEN.match(text, start)  # a key or a data: link, which is copied whole
    return unbroken.end() if unbroken else end


def _in_cell(cell: str, offset: int, language: str, split: bool) -> Iterator[range]:
    spans = find_spans(cell)
    bullets = _BULLETS.match(cell)
    start = bullets.end() if bullets else 0
    solid = blanked(cell, spans, "X")  # so that no sentence ends inside a link or code
    ends = [len(cell)]
    if split and _MAY_END_EARLY.search(solid, start):
        plain = _NO_ABBREVIATION.sub("xx", solid[start:].replace("\n", " "))
        found = sentencex.get_sentence_boundaries(language, plain)
        ends = [start + sentence["end_index"] for sentence in found[:-1]] + ends
    bare = blanked(cell, [span for span in spans if _is_ornament(span)])
    for end in ends:
        stretch = bare[start:end]
        if _LETTER.search(stretch) or _AMBIGUOUS_NUMBER.search(stretch):
            first = offset + end - len(stretch.lstrip())
            yield range(first, first + len(stretch.strip()))
        start = end


def _is_ornament(span: Span) -> bool:
    """At either end of a sentence, these are left out of it and so stay where they are."""
    return span.kind in ("emoji", "sign")
