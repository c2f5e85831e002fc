"""Splits a text into the sentences to translate and the layout between them, which is kept."""

import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Self

import sentencex

from quickturn.runtime.tasks import Pacer
from quickturn.text.languages import base_code
from quickturn.text.sentences import (
    WIDE_SENTENCE_MARKS,
    gap_in_target,
    has_letters,
)
from quickturn.translation.facts import find_facts
from quickturn.translation.icu import ARGUMENT_START, MAX_ARGUMENT_CHARACTERS, parse_argument
from quickturn.translation.markup.attributes import attribute_texts
from quickturn.translation.markup.emphasis import HINT, read_emphasis
from quickturn.translation.markup.parser import MarkupParagraph, read_markup
from quickturn.translation.markup.placement import ParagraphCutter, TaggedText
from quickturn.translation.messages import Fact, Options
from quickturn.translation.protection.spans import blanked, find_spans

# No step looks at more characters than this, so time grows with the text and each step is short.
WINDOW = 1000
_MAX_TAG_CHARACTERS = 20_000  # how far the markup may carry a fact from its place in the text

_NOT_SPACE = re.compile(r"[^\s\ufeff]")
# A cell is a stretch that no sentence runs beyond. A line break, a tab or three spaces end one,
# except in flowing text, such as markup, where white space is only a space.
_CELL = re.compile(r"(?:\S++|[ \u00a0\u202f\u2009\u3000]{1,2}+(?=\S))++")
_FLOWING_CELL = re.compile(r".+", re.DOTALL)
_FENCED_CODE = re.compile(r"(?<![^\n])```[^`\n]*\n.*?^```", re.DOTALL | re.MULTILINE)
_BULLETS = re.compile(
    r"(?:(?:[-*+–—>]+|#{1,6}|\(?(?:\d{1,3}|[a-z])\)|\d{1,3}(?:\.\d{1,2})*\.|[a-z]\.|\[[ xX]\]) +"
    r"|[•·・] *|\d{1,3}、|（\d{1,3}）)*"
)
# Where to end a cell that fills the window, from the best place to the worst.
_WINDOW_ENDS = (
    re.compile(rf".*(?:[.!?]\s|[{WIDE_SENTENCE_MARKS}])", re.DOTALL),
    re.compile(r".*[\s，、]", re.DOTALL),
    re.compile(r".*[^!-~]", re.DOTALL),
)
_UNBROKEN = re.compile(r"[!-~]*")
# A mark before the end of the cell. Most cells have none, and need no sentence splitter.
_INNER_MARK = re.compile(r"[^A-Za-z ](?<![\w\s,'’\"-])(?!$)")
# sentencex reads these as Oklahoma and "number".
_NO_ABBREVIATION = re.compile(r"\b(?:ok|no)(?=\.\s+[^\dX])", re.IGNORECASE)
# And it ends a sentence at these, which lead into the name of a street or a person.
_BEFORE_NAME = re.compile(r"\b(Av|Avda|Trav|Rod|R|Sra?|Srta|Dra|Mme)\.(?= )")
_SEPARATOR = re.compile(r"\d[.,]\d")  # it may have to change, words or not
_FENCE = re.compile(r"^```", re.MULTILINE)


@dataclass(frozen=True)
class TextSentence:
    """A sentence to translate, as plain text. One from markup also has its inline tags."""

    text: str
    markup: TaggedText | None = None


@dataclass(frozen=True)
class SourceText:
    """One text of a call, read as paragraphs. Plain text is a single paragraph."""

    text: str
    options: Options
    blocks: list[str | MarkupParagraph]  # a string is markup between paragraphs

    @classmethod
    async def read(cls, text: str, options: Options, pacer: Pacer) -> Self:
        """Parse a text in the format that the options name."""
        if options.format == "text":
            return cls(text, options, [MarkupParagraph(text)])
        blocks = []
        for block in read_markup(text, options.ignore_tags):
            if block:
                blocks.append(block)
            await pacer.yield_if_due()
        return cls(text, options, blocks)

    @property
    def is_markup(self) -> bool:
        return self.options.format == "html"

    async def sample(self, characters: int, pacer: Pacer) -> str:
        """Return about this much of the first sentences, without markup."""
        if len(self.text) <= characters and not self.is_markup:
            return self.text
        sample = ""
        for piece in self.pieces("en", "en"):
            if isinstance(piece, TextSentence):
                sample += piece.text + " "
            if len(sample) >= characters:
                break
            await pacer.yield_if_due()
        if self.is_markup and not sample:
            opening = self.text[:_MAX_TAG_CHARACTERS]
            return " ".join(attribute_texts(opening, self.options.ignore_tags))[:characters]
        return sample

    def pieces(self, source: str, target: str) -> Iterator[str | TextSentence]:
        """Yield the sentences, and as strings the layout that goes to the output as it is.

        An empty string gives the caller a chance to pause.
        """
        for block in self.blocks if self.is_markup else _plain_paragraphs(self.text):
            if isinstance(block, str):
                yield block
            else:
                yield from self._paragraph_pieces(block, source, target)

    async def facts(self, language: str, pacer: Pacer) -> AsyncIterator[Fact]:
        """Yield the text's facts, each with its position in the input."""
        for block in self.blocks:
            if isinstance(block, str):
                continue
            start = 0
            markup_position = block.offset
            # Lines with no words hold facts too, so the stretches between sentences count.
            for sentence in find_sentences(block.text, language, flowing=self.is_markup):
                text = block.text[start : sentence.stop]
                facts = find_facts(text, language) if len(text) <= 2 * WINDOW else []
                for fact in facts:
                    position = start + fact.start
                    if self.is_markup:
                        limit = markup_position + _MAX_TAG_CHARACTERS
                        found = self.text.find(fact.text, markup_position, limit)
                        position = max(found, markup_position)
                        markup_position = position + 1
                    yield Fact(fact.kind, fact.text, position)
                start = sentence.stop
                await pacer.yield_if_due()

    def _paragraph_pieces(
        self, paragraph: MarkupParagraph, source: str, target: str
    ) -> Iterator[str | TextSentence]:
        text = paragraph.text
        cutter = ParagraphCutter(paragraph) if self.is_markup or paragraph.elements else None

        def layout(start: int, end: int) -> str:
            if cutter and end > start:
                return cutter.cut(start, end).original_markup()
            return text[start:end]

        position = 0
        after_sentence = False
        split = self.options.split_sentences
        for found in find_sentences(text, source, split=split, flowing=self.is_markup):
            gap = layout(position, found.start)
            if found and after_sentence and gap in ("", " "):
                gap = gap_in_target(gap, source, target)
            yield gap
            if found and cutter:
                markup = cutter.cut(found.start, found.stop)
                yield TextSentence(markup.text, markup)
            elif found:
                yield TextSentence(text[found.start : found.stop])
            after_sentence = bool(found) or (after_sentence and found.start == position)
            position = found.stop
        yield layout(position, len(text))


def _plain_paragraphs(text: str) -> Iterator[str | MarkupParagraph]:
    """Yield each line that has emphasis or links as a paragraph, and the stretches between them."""
    done = 0
    position = 0
    while hint := HINT.search(text, position):
        start = max(text.rfind("\n", position, hint.start()) + 1, position)
        end = text.find("\n", hint.start())
        end = len(text) if end < 0 else end
        starts_in_block = _end_of_block_over(text, position, start) > start
        position = _end_of_block_over(text, position, end)
        is_whole = not starts_in_block and position == end and text[start - 1 : start] in ("", "\n")
        has_branches = ARGUMENT_START.search(text, start, end)
        if is_whole and not has_branches and (line := read_emphasis(text[start:end])):
            yield MarkupParagraph(text[done:start])
            yield line
            done = end
        yield ""
    yield MarkupParagraph(text[done:])


def _end_of_block_over(text: str, start: int, place: int) -> int:
    """Return the end of the code or ICU argument that starts from `start` and covers `place`.

    Returns `place` if there is none.
    """
    position = start
    while fence := _FENCE.search(text, position, place):
        code = _FENCED_CODE.match(text, fence.start())
        if not code:
            break
        position = code.end()
    return max(position, _end_of_arguments(text, start, place))


def _end_of_arguments(text: str, start: int, end: int) -> int:
    """Return `end`, or the end of an ICU argument that starts between the two and goes beyond."""
    while (brace := text.find("{", start, end)) >= 0:
        argument = parse_argument(text, brace)
        start = argument.end if argument else brace + 1
    return max(start, end)


def needs_translation(text: str) -> bool:
    """Whether a text has words, or a number whose separators may differ in another language."""
    return has_letters(text) or bool(_SEPARATOR.search(text))


def find_sentences(
    text: str, language: str, *, split: bool = True, flowing: bool = False
) -> Iterator[range]:
    """Yield the place of each sentence. An empty range marks a step after which a caller may pause.

    Without `split`, each cell is one sentence. In `flowing` text, line breaks end nothing.
    """
    position = 0
    while first := _NOT_SPACE.search(text, position):
        start = first.start()
        code = None if flowing else _FENCED_CODE.match(text, start)
        if code:
            position = code.end()
        else:
            position = _cell_end(text, start, flowing)
            if position - start <= WINDOW:
                position = _with_whole_arguments(text, start, position, flowing)
                yield from _sentences_in_cell(text[start:position], start, language, split)
        yield range(position, position)


def _with_whole_arguments(text: str, start: int, end: int, flowing: bool) -> int:
    """Extend a cell over the ICU arguments that start in it, which may have many lines."""
    position = start
    while (beyond := _end_of_arguments(text, position, end)) > end:
        if beyond - start > 2 * MAX_ARGUMENT_CHARACTERS:
            return position
        position = beyond
        end = _cell_end(text, beyond - 1, flowing)
    return end


def _cell_end(text: str, start: int, flowing: bool) -> int:
    limit = start + WINDOW
    cell = (_FLOWING_CELL if flowing else _CELL).match(text, start, limit)
    end = cell.end() if cell else start + 1
    if end < limit - 2 or limit >= len(text):
        return end
    for pattern in _WINDOW_ENDS:
        if found := pattern.match(text, start, end):
            return found.end()
    unbroken = _UNBROKEN.match(text, start)  # a key or a data: link, which is copied whole
    return unbroken.end() if unbroken else end


def _sentences_in_cell(cell: str, offset: int, language: str, split: bool) -> Iterator[range]:
    spans = find_spans(cell)
    bullets = _BULLETS.match(cell)
    start = bullets.end() if bullets else 0
    without_spans = blanked(cell, spans, "X")  # so that no sentence ends inside a link or code
    ends = []
    if split and _INNER_MARK.search(without_spans, start):
        plain = _NO_ABBREVIATION.sub("xx", without_spans[start:].replace("\n", " "))
        plain = _BEFORE_NAME.sub(r"\1x", plain)
        found = sentencex.get_sentence_boundaries(base_code(language), plain)
        ends = [start + sentence["end_index"] for sentence in found[:-1]]
    ends.append(len(cell))
    # At either end of a sentence, emoji and signs are left out of it and so stay where they are.
    bare = blanked(cell, [span for span in spans if span.kind in ("emoji", "sign")])
    for end in ends:
        stretch = bare[start:end]
        if needs_translation(stretch):
            first = offset + end - len(stretch.lstrip())
            yield range(first, first + len(stretch.strip()))
        start = end
