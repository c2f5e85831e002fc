"""Hides a sentence's protected spans from the model behind stand-ins, and puts them back.

With a glossary that gives "Ladekabel" for "charging cable":

    source              Your charging cable ships on 2027-03-05.
    `SpanFinder.find`   a "term" span whose text is "Ladekabel", and a "date" span
    `MaskedSentence`    Your X11 ships on X12.
    the model           Ihr X11 wird am X12 versandt.
    `restore`           Ihr Ladekabel wird am 2027-03-05 versandt.

If the model loses or repeats a stand-in, `restore` refuses its output, and `retries` asks again in
a safer way. `restore` also runs the checks of meaning.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count, pairwise, takewhile
from typing import NamedTuple

import regex

from quickturn.models.translator import AlignmentLink
from quickturn.text.frequencies import word_frequencies
from quickturn.text.languages import base_code, scripts_of
from quickturn.text.scripts import UNSPACED_SCRIPTS
from quickturn.text.sentences import is_punctuation
from quickturn.translation.memory import Terms
from quickturn.translation.messages import Reason
from quickturn.translation.protection.meaning import check_numbers
from quickturn.translation.protection.names import find_names
from quickturn.translation.protection.negation import keeps_negation
from quickturn.translation.protection.numbers import Number, NumberPair, find_numbers, match_numbers
from quickturn.translation.protection.spans import (
    Edit,
    ProtectedSpan,
    apply_edits,
    blanked,
    find_spans,
    inverse_edits,
    is_in_capitals,
    range_after_edits,
)
from quickturn.translation.routes import Route

_WORD_OR_CHARACTER = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+|\S")
_INVISIBLE = regex.compile(r"[\s\p{Cf}]")
_MAX_READABLE_CHARACTERS = 20_000
# Enough letters that a sentence in capitals is shouted, and not just an acronym or two.
_SHOUTED = re.compile(
    r"[^\W\d_]{5}|[^\W\d_]{2}\W+[^\W\d_]{2,}\W+[^\W\d_]|[^\W\d_]{3}\W+[^\W\d_]{3}"
)
# Digits, and Latin, Greek and Cyrillic letters: these would join a stand-in into one word.
_JOINING = re.compile(r"[0-9A-Za-z\u00c0-\u024f\u0370-\u052f]")
# A model takes "Order X11" for a product and drops the noun, and moves the X11 of "X11 cups".
_READS_AS_FIGURE = re.compile(r"#[0-9]+|[0-9]* ?[¼-¾⅐-⅞]")
_OPENING_BRACKETS = frozenset("[(［（【〔")
_ODD_SPACE = re.compile(r"[^\S ]")
_ACCENTED_CAPITALS = regex.compile(r"(?<!\w)(?=\p{Lu}*[^\0-\x7f])\p{Lu}{2,}+(?!\w)")
_MAY_BE_ACRONYM = re.compile(r"(?<![\w'’])(?:I\b|[A-Z]{2,3}(?![\w'’]))")
_TWO_WORDS = re.compile(r"([^\W\d_]+)\.(?!com$)([a-z]+)")
_FUNCTION_WORD_FROM = 2000  # uses per million words


class SpanFinder:
    """Finds all that must come out of one route as it went in, or as a glossary says."""

    def __init__(self, route: Route, readable: set[str] | None = None) -> None:
        """`readable` caches the characters that the route's models can read.

        A caller keeps that set rather than this object, which would keep the models loaded.
        """
        self._route = route
        self._foreign_letter = _foreign_letter(route.source)
        self._readable = set() if readable is None else readable

    def find(self, text: str, terms: Terms, personal: Sequence[range] = ()) -> list[ProtectedSpan]:
        """Return the terms, links, ids, numbers and words that the models cannot read, in order.

        `personal` has the places of data that no model may see, such as a card number.
        """
        pair = (self._route.source, self._route.target)
        spans = find_spans_and_terms(text, terms)
        spans = [span for span in spans if not _lacks_space(span, text, pair[0])]
        if personal:
            spans = _with_personal_data(text, spans, personal)
        spans = sorted(spans + find_names(blanked(text, spans, "\0"), pair))
        for number in find_numbers(blanked(text, spans, "\0"), pair[0]):
            written = number.written_for(*pair)
            spans.append(ProtectedSpan(number.start, number.end, "number", written))
        spans.sort()
        if unreadable := self._unreadable_characters(text):
            return _with_foreign_words(text, spans, unreadable, self._lacks_only_capitals)
        return spans

    def _lacks_only_capitals(self, word: regex.Match[str]) -> bool:
        """Whether the models can read a word although they lack its capitals, as many lack "Ã".

        One in capitals reaches them in lower case, and they recognise a common one by its rest.
        """
        if self._unreadable_characters(word[0].lower()):
            return False
        if word[0].isupper() and (len(word[0]) > 1 or word.string.isupper()):
            return True
        frequencies = word_frequencies(base_code(self._route.source))
        return not word.start() and word[0].lower() in frequencies

    def _unreadable_characters(self, text: str) -> set[str]:
        if len(self._readable) > _MAX_READABLE_CHARACTERS:
            self._readable.clear()
        unreadable = set()
        for character in set(text) - self._readable:
            is_known = not self._foreign_letter.match(character) and self._route.knows(character)
            if is_known or _INVISIBLE.match(character):
                self._readable.add(character)
            else:
                unreadable.add(character)
        return unreadable


def _lacks_space(span: ProtectedSpan, text: str, language: str) -> bool:
    """Whether a domain is only two sentences with no space between them, as in "ok.no quiero"."""
    words = _TWO_WORDS.fullmatch(span.text) if span.kind == "link" else None
    if not words or not text[span.end + 1 : span.end + 2].isalpha():
        return False
    frequencies = word_frequencies(base_code(language))
    return words[1].lower() in frequencies and frequencies.get(words[2], 0) >= _FUNCTION_WORD_FROM


def find_spans_and_terms(text: str, terms: Terms) -> list[ProtectedSpan]:
    """Return the text's links, ids and so on, and a span for each glossary term, in order.

    A term may take in whole spans ("iPhone X11"), but never a part of one, such as of a link.
    """
    spans = find_spans(text)
    for term in terms.find(text):
        touched = _overlapping(spans, term.start, term.end)
        if all(term.start <= span.start and span.end <= term.end for span in touched):
            spans = [span for span in spans if span not in touched]
            spans.append(ProtectedSpan(term.start, term.end, "term", term.translation))
    return sorted(spans)


def _with_personal_data(
    text: str, spans: list[ProtectedSpan], places: Sequence[range]
) -> list[ProtectedSpan]:
    """Add a span for each piece of personal data that no masked span covers yet."""
    for place in places:
        start = place.start
        end = place.stop
        touched = _overlapping(spans, start, end)
        masked = [span for span in touched if not span.is_shown_to_model]
        if any(span.start <= start and end <= span.end for span in masked):
            continue
        start = min([start, *(span.start for span in touched)])
        end = max([end, *(span.end for span in touched)])
        spans = [span for span in spans if span not in touched]
        spans.append(ProtectedSpan(start, end, "personal", text[start:end]))
    return sorted(spans)


def _with_foreign_words(
    text: str,
    spans: Sequence[ProtectedSpan],
    unreadable: set[str],
    is_exempt: Callable[[regex.Match[str]], bool],
) -> list[ProtectedSpan]:
    """Mark each word, number or sign that has an unreadable character, so that it is masked."""
    marked = []
    for span in spans:
        if span.is_shown_to_model and unreadable.intersection(text[span.start : span.end]):
            span = span._replace(kind="foreign")
        marked.append(span)
    for word in _WORD_OR_CHARACTER.finditer(blanked(text, spans)):
        if unreadable.intersection(word[0]) and not is_exempt(word):
            marked.append(ProtectedSpan(*word.span(), "foreign", word[0]))
    return sorted(marked)


def _overlapping(spans: Sequence[ProtectedSpan], start: int, end: int) -> list[ProtectedSpan]:
    return [span for span in spans if span.start < end and start < span.end]


@lru_cache(maxsize=256)
def _foreign_letter(language: str) -> regex.Pattern[str]:
    """Return a pattern for a letter of a script that the language does not use.

    A model with byte pieces can spell any script, but garbles those that it never learned.
    """
    own = ("Latin", "Common", "Inherited", *scripts_of(language))
    letters = "".join(rf"\p{{{script}}}" for script in own)
    return regex.compile(rf"(?V1)[\p{{L}}--[{letters}]]")


class _Mask(NamedTuple):
    """A stand-in, and the text that takes its place in the translation."""

    stand_in: str
    replacement: str
    word_before: str  # the words that touched the span, as in "{count}kg"
    word_after: str
    number: Number | None  # the one that it hides, whose unit and place can still be checked

    def find(self, output: str) -> ProtectedSpan | None:
        """Return its place in a model's output, or None unless it is there exactly once.

        The span's text is the replacement, with the spacing that the source had around it.
        """
        if self.stand_in.startswith("X"):
            pattern = rf"[Xx] ?{self.stand_in[1:]}(?!\d)"
        else:
            pattern = rf"(?<!\d){self.stand_in}(?!\d)"
        matches = list(re.finditer(pattern, output))
        if len(matches) != 1:
            return None
        start, end = matches[0].span()
        replacement = self.replacement
        if self.word_before and output[:start].lower().endswith(f"{self.word_before} "):
            start -= 1
        elif not self.word_before and _JOINING.match(output[:start][-1:]):
            replacement = " " + replacement
        if self.word_after and output[end:].lower().startswith(f" {self.word_after}"):
            end += 1
        elif not self.word_after and _JOINING.match(output, end):
            replacement += " "
        return ProtectedSpan(start, end, "mask", replacement)


class Restored(NamedTuple):
    """A model's output with its stand-ins replaced, and what the checks of meaning found in it."""

    text: str
    links: list[AlignmentLink]
    repairs: list[Reason]  # put right in place
    doubts: list[Reason]


class MaskedSentence:
    """A sentence as a model is to see it, in `text`, and the way back from the model's output.

    Numbers, signs, names and short ids stay in view, unless their kind is in `also_hidden`. The
    spans in `also_shown` stay in view as well.
    """

    def __init__(
        self,
        text: str,
        spans: Sequence[ProtectedSpan],
        pair: tuple[str, str],
        also_hidden: Collection[str] = (),
        also_shown: Collection[ProtectedSpan] = (),
    ) -> None:
        self._pair = pair
        hidden = []
        self._literals: dict[str, str] = {}  # shown to the model, which must copy them; their kinds
        for span in spans:
            if span.kind in also_hidden or not (span.is_shown_to_model or span in also_shown):
                hidden.append(span)
            elif span.kind != "number":
                self._literals[span.text] = span.kind

        figures = _stand_ins(text, as_figures=True)
        codes = _stand_ins(text, as_figures=False)
        numbers = {span.end: span for span in hidden if span.kind in ("number", "fraction")}
        self._masks: list[_Mask] = []
        edits = []
        for start, end, replacement in _merge_neighbours(text, hidden):
            is_figure = "number" in also_hidden or _READS_AS_FIGURE.fullmatch(replacement)
            stand_in = next(figures if is_figure else codes)
            before = _word_before(text, start)
            after = _word_after(text, end)
            number = _hidden_number(numbers[end], pair[1]) if end in numbers else None
            self._masks.append(_Mask(stand_in, replacement, before, after, number))
            if before:
                stand_in = " " + stand_in
            if after:
                stand_in += " "
            edits.append(Edit(start, end, stand_in))
        self._unmasking = inverse_edits(text, edits)
        self._shown_source = blanked(text, sorted([*hidden, *also_shown]), "_")
        self._codes = sorted({span.text for span in also_shown}, key=len, reverse=True)

        # Models learned from ordinary case, and loop on capitals or copy them.
        words = blanked(text, spans)
        self._is_shouted = is_in_capitals(words) and bool(_SHOUTED.search(words))
        if self._is_shouted:
            text = _in_ordinary_case(text, spans, pair[0])
        elif not words.isascii():
            for word in _ACCENTED_CAPITALS.finditer(words):  # few models know "Ã" or "Ó"
                start = word.start() + 1 if word[0][0].isascii() else word.start()
                small = _recased(text[start : word.end()], (), str.lower)
                text = text[:start] + small + text[word.end() :]
        self.text = _ODD_SPACE.sub(" ", apply_edits(text, edits))

    @property
    def mask_count(self) -> int:
        return len(self._masks)

    def restore(self, output: str, links: Sequence[AlignmentLink] = ()) -> Restored | Reason:
        """Replace the stand-ins in a model's output, and move its alignment links to match.

        Returns the reason instead unless every stand-in is there once, and the numbers and signs
        are unchanged.
        """
        for code in self._codes:
            if code not in output:  # the model may have taken order 45.678 for a quantity
                output = output.replace(code.replace(".", ","), code)
        found = []
        hidden_numbers: list[NumberPair] = []
        for mask in self._masks:
            place = mask.find(output)
            if place is None:
                return "protected"
            found.append(place)
            if mask.number:
                moved = replace(mask.number, start=place.start, end=place.end)
                hidden_numbers.append((mask.number, moved))
        found.sort()
        if any(first.end > second.start for first, second in pairwise(found)):
            return "protected"
        rest = blanked(output, found, "\0")
        if is_punctuation(rest):  # every word is gone
            return "words"
        literals = self._literals.items()
        changed = {kind for text, kind in literals if rest.count(text) != self.text.count(text)}
        if changed - {"proper"}:
            return "protected"
        with_literals = rest
        for code in self._codes:  # their digits are no numbers
            alone = rf"(?<![\w./@-]){re.escape(code)}(?![\w/@-]|[.?#=&:]\w)"
            rest = re.sub(alone, "\0" * len(code), rest, flags=re.ASCII)
            if code in rest:  # as a part of something longer
                return "protected"
        numbers = match_numbers(self._shown_source, rest, self._pair)
        if numbers is None:
            return "number"

        pairs = numbers.pairs + hidden_numbers
        findings = check_numbers(pairs, self._shown_source, rest, self._pair)
        if numbers.is_garbled:
            findings.repairs.append("number")
        if changed:
            findings.doubts.append("name")
        if "[" in self._shown_source and _OPENING_BRACKETS.isdisjoint(rest):  # "Hello [name]"
            findings.doubts.append("words")
        if not keeps_negation(self._shown_source, rest, self._pair):
            findings.doubts.append("negation")

        if self._is_shouted:
            kept: list[tuple[int, int]] = []
            for literal in self._literals:
                kept += (match.span() for match in re.finditer(re.escape(literal), with_literals))
            output = _recased(output, kept, str.upper)
        edits = [Edit(span.start, span.end, span.text) for span in found]
        for edit in findings.edits + numbers.edits:
            if not any(other.start < edit.end and edit.start < other.end for other in edits):
                edits.append(edit)
        edits.sort()
        moved_links = [
            AlignmentLink(
                range_after_edits(link.source, self._unmasking),
                range_after_edits(link.target, edits),
            )
            for link in links
        ]
        return Restored(apply_edits(output, edits), moved_links, findings.repairs, findings.doubts)


def _in_ordinary_case(text: str, spans: Sequence[ProtectedSpan], language: str) -> str:
    """Put a shouted sentence in lower case, apart from its first letter, its spans and acronyms."""
    kept = [span[:2] for span in spans if span.kind != "number" or "$" in span.text]
    frequencies = word_frequencies(base_code(language))
    for word in _MAY_BE_ACRONYM.finditer(text):
        is_unknown = frequencies and word[0].lower() not in frequencies
        if is_unknown and language == "es":  # its list lacks inflected forms, such as "hay"
            from stopwordsiso import stopwords

            is_unknown = word[0].lower() not in stopwords(language)
        if is_unknown or (word[0] == "I" and language == "en"):
            kept.append(word.span())
    return _recased(text, [(0, 1), *kept], str.lower)


def _hidden_number(span: ProtectedSpan, language: str) -> Number:
    """Return a masked number with only what the checks of its unit and its place need."""
    currency = "".join(number.currency for number in find_numbers(span.text, language))
    return Number(span.start, span.end, span.text, span.text, frozenset({span.text}), currency)


def _stand_ins(text: str, *, as_figures: bool) -> Iterator[str]:
    """Yield X11, X12... or 701, 712..., skipping those that the text has.

    These two styles came through the models best; docs/translation.md has the figures.
    """
    capitals = text.upper()
    for n in count():
        stand_in = str(701 + 11 * n) if as_figures else f"X{11 + n}"
        if stand_in not in capitals:
            yield stand_in


def _merge_neighbours(text: str, spans: Sequence[ProtectedSpan]) -> list[Edit]:
    """Join spans with only white space between them, as models drop one of two in a row.

    A term joins only what touches it, because the grammar may need to move it.
    """
    merged: list[Edit] = []
    for index, span in enumerate(spans):
        if merged:
            last = merged[-1]
            gap = text[last.end : span.start]
            has_term = "term" in (span.kind, spans[index - 1].kind)
            if not gap or (gap.isspace() and not has_term):
                merged[-1] = Edit(last.start, span.end, last.text + gap + span.text)
                continue
        merged.append(Edit(span.start, span.end, span.text))
    return merged


def _word_after(text: str, position: int) -> str:
    return "".join(takewhile(_JOINING.match, text[position:])).lower()


def _word_before(text: str, position: int) -> str:
    return _word_after(text[:position][::-1], 0)[::-1]


def _recased(text: str, kept: Sequence[tuple[int, int]], case: Callable[[str], str]) -> str:
    """Change the case outside the `kept` stretches, letter for letter so that positions hold."""
    kept_positions = {position for start, end in kept for position in range(start, end)}
    letters = []
    for position, letter in enumerate(text):
        changed = case(letter)
        if position in kept_positions or len(changed) != 1:  # ß has no capital of its own length
            changed = letter
        letters.append(changed)
    return "".join(letters)
