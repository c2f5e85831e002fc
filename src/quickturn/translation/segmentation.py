"""Segmentation."""

import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Self

import sentencex

from quickturn.runtime.pacing import Pacer
from quickturn.text.languages import base_code
from quickturn.translation.facts import find_facts
from quickturn.translation.markup.parser import MarkupParagraph, read_markup
from quickturn.translation.markup.placement import Cutter, Stretch
from quickturn.translation.messages import Fact, Options
from quickturn.translation.protection.spans import ProtectedSpan, blanked, find_spans

_NARROW = str.maketrans(
    {"，": ", ", "、": ", ", "；": "; ", "：": ": ", "。": ". ", "！": "! ", "？": "? "}
)
_WIDE = {"": "", ",": "，", ";": "；", ":": "："}
_WIDE_LANGUAGES = ("zh", "ja", "yue")  # Thai has no spaces between words, but has between sentences


def respaced(gap: str, source: str, target: str) -> str:
    """What stood between two sentences or clauses, as the target language writes it."""
    wide_source, wide_target = (base_code(code) in _WIDE_LANGUAGES for code in (source, target))
    if wide_source == wide_target:
        return gap
    if wide_source:
        return gap.translate(_NARROW) or " "
    return _WIDE.get(gap.removesuffix(" "), gap)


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


def find_sentences(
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


def _is_ornament(span: ProtectedSpan) -> bool:
    """At either end of a sentence, these are left out of it and so stay where they are."""
    return span.kind in ("emoji", "sign")


_MAX_TAG_CHARACTERS = 20_000  # how far the markup may carry a fact from its place in the text


@dataclass(frozen=True)
class SourceSentence:
    text: str
    markup: Stretch | None = None


@dataclass(frozen=True)
class SourceText:
    text: str
    options: Options
    blocks: list[str | MarkupParagraph]

    @classmethod
    async def read(cls, text: str, options: Options, pacer: Pacer) -> Self:
        if options.format == "text":
            return cls(text, options, [MarkupParagraph(text)])
        blocks = []
        for block in read_markup(text, options.ignore_tags):
            blocks += [block] if block else []
            await pacer.yield_if_due()
        return cls(text, options, blocks)

    @property
    def is_markup(self) -> bool:
        return self.options.format == "html"

    async def sample(self, size: int, pacer: Pacer) -> str:
        """The first words, without markup."""
        if len(self.text) <= size and not self.is_markup:
            return self.text
        sample = ""
        for piece in self.pieces("en", "en"):
            if isinstance(piece, SourceSentence):
                sample += piece.text + " "
            if len(sample) >= size:
                break
            await pacer.yield_if_due()
        return sample

    def pieces(self, source: str, target: str) -> Iterator[str | SourceSentence]:
        """Strings are output as they are. Empty ones give the caller a chance to pause."""
        for block in self.blocks:
            if isinstance(block, str):
                yield block
            else:
                yield from self._paragraph_pieces(block, source, target)

    async def facts(self, language: str, pacer: Pacer) -> AsyncIterator[Fact]:
        for block in self.blocks:
            if isinstance(block, str):
                continue
            start, cursor = 0, block.offset
            # Lines with no words hold facts too, so the stretches between sentences count.
            for stretch in find_sentences(block.text, language, flowing=self.is_markup):
                text = block.text[start : stretch.stop]
                for fact in find_facts(text, language) if len(text) <= 2 * WINDOW else ():
                    if self.is_markup:
                        found = self.text.find(fact.text, cursor, cursor + _MAX_TAG_CHARACTERS)
                        cursor = max(found, cursor)
                    yield Fact(
                        fact.kind, fact.text, cursor if self.is_markup else start + fact.start
                    )
                    cursor += 1
                start = stretch.stop
                await pacer.yield_if_due()

    def _paragraph_pieces(
        self, paragraph: MarkupParagraph, source: str, target: str
    ) -> Iterator[str | SourceSentence]:
        text, cutter = paragraph.text, Cutter(paragraph) if self.is_markup else None

        def layout(start: int, end: int) -> str:
            return cutter.cut(start, end).as_it_was() if cutter and end > start else text[start:end]

        position, after_sentence = 0, False
        split = self.options.split_sentences
        for found in find_sentences(text, source, split=split, flowing=self.is_markup):
            gap = layout(position, found.start)
            if found and after_sentence and gap in ("", " "):
                gap = respaced(gap, source, target)
            yield gap
            if found:
                stretch = cutter.cut(found.start, found.stop) if cutter else None
                yield SourceSentence(
                    stretch.text if stretch else text[found.start : found.stop], stretch
                )
            after_sentence = bool(found) or (after_sentence and found.start == position)
            position = found.stop
        yield layout(position, len(text))
