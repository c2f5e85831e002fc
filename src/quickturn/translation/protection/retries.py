"""Translates one sentence, and retries in safer ways until the result passes every check.

1. The sentence as it is, with stand-ins for links, ids, emoji and terms.
2. Other stand-ins, for numbers and signs too, in a sentence with a capital and a full stop.
3. Its clauses, each from step 1.
4. The words between the protected spans, which are then copied and so cannot be lost.
5. Its halves, and in the end a copy of the words that the model cannot translate.

The steps come first in this module, then the checks of length, then the ways to cut a sentence.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import regex

from quickturn.models.translator import AlignmentLink, TranslatorOutput
from quickturn.runtime.errors import UpstreamError
from quickturn.runtime.tasks import together
from quickturn.text.languages import base_code, is_spaced
from quickturn.text.scripts import CJK_CHARACTER, HAN, HAN_KANA, HANGUL
from quickturn.text.sentences import (
    LETTER,
    SENTENCE_MARKS,
    WIDE_SENTENCE_MARKS,
    gap_in_target,
    has_letters,
)
from quickturn.translation.messages import SentenceTranslation, Verdict, join_alternatives
from quickturn.translation.protection.masks import MaskedSentence
from quickturn.translation.protection.spans import (
    Edit,
    ProtectedSpan,
    apply_edits,
    blanked,
    spans_within,
)
from quickturn.translation.routes import EarlierOutputs, Pair, Route

# Runs the models on a masked sentence, with the drafts that they may verify.
AskModels = Callable[[str, EarlierOutputs], Awaitable[tuple[TranslatorOutput, EarlierOutputs]]]

MAX_MASKS = 8
MAX_HALVINGS = 2  # smaller pieces would be translated word by word
HALVED_FROM_CHARACTERS = 60  # a shorter clause that comes out short is likelier terse than cut
ALWAYS_FITS_CHARACTERS = 24
# The most characters without punctuation. A longer text is speech or a list, which models abridge.
RUN_ON_CHARACTERS = 320
RUN_ON_FRAGMENT_CHARACTERS = 130


class RetryingTranslator:
    """Takes sentences through the steps above, for one route."""

    def __init__(self, route: Route, ask: AskModels, *, strict: bool = False) -> None:
        """A `strict` one raises after step 2, for a remote that a local model can replace."""
        self._route = route
        self._ask = ask
        self._strict = strict
        self._pair = (route.source, route.target)

    async def translate(
        self,
        text: str,
        spans: Sequence[ProtectedSpan],
        drafts: EarlierOutputs = (),
        *,
        halvings: int = 0,
        is_fragment: bool = False,
    ) -> SentenceTranslation:
        """Return a translation that holds the text of every span.

        `halvings` and `is_fragment` are for the parts of a sentence that was cut.
        """
        if not has_letters(blanked(text, spans)):
            return _untranslated(text, spans)
        masked = MaskedSentence(text, spans, self._pair)
        parts = _cut_at_repeats(text, spans)
        if not parts and not self._fits(masked, is_fragment):
            parts = _cut_to_fit(text, spans)
        if parts:
            return await self._translate_parts(text, spans, parts, halvings)

        best = await self._translate_whole(text, spans, masked, drafts, is_fragment)
        if best and not self._lost_words(text, spans, best.text):
            return best
        if self._strict:
            raise UpstreamError("The remote's translation lost a part of the text.")

        parts = _cut_at_clause(text, spans)
        if not parts and not best:
            parts = _cut_around_spans(text, spans)
        is_worth_halving = not best or len(text) >= HALVED_FROM_CHARACTERS
        if not parts and is_worth_halving and halvings < MAX_HALVINGS:
            parts = _cut_in_half(text, spans)
            halvings += 1
        if parts:
            joined = await self._translate_parts(text, spans, parts, halvings)
            return replace(joined, verdicts=(Verdict("repaired", "words"), *joined.verdicts))
        return best or replace(_untranslated(text, spans), verdicts=(Verdict("in_doubt", "words"),))

    def _fits(self, masked: MaskedSentence, is_fragment: bool) -> bool:
        """Whether the models can take the sentence whole."""
        limit = RUN_ON_FRAGMENT_CHARACTERS if is_fragment else RUN_ON_CHARACTERS
        if masked.mask_count > MAX_MASKS or _runs_on(masked.text, self._route.source, limit):
            return False
        return len(masked.text) <= ALWAYS_FITS_CHARACTERS or self._route.fits(masked.text)

    async def _translate_whole(
        self,
        text: str,
        spans: Sequence[ProtectedSpan],
        masked: MaskedSentence,
        drafts: EarlierOutputs,
        is_fragment: bool,
    ) -> SentenceTranslation | None:
        """Take steps 1 and 2. Returns None if neither output passes the checks."""
        # As a sentence, "no" is "Nein" and not "nicht", and "good" does not loop.
        is_terse = _is_terse(masked.text, self._route.source)
        first_input = _as_sentence(masked.text) if is_terse else masked.text
        if translation := await self._attempt(masked, first_input, drafts, is_fragment):
            return translation

        masked = MaskedSentence(text, spans, self._pair, mask_everything=True)
        second_input = _as_sentence(masked.text)
        if is_terse and second_input == first_input and second_input.endswith("."):
            second_input = second_input[:-1] + "!"
        if second_input == first_input:
            return None
        translation = await self._attempt(masked, second_input, (), is_fragment)
        verdicts = (Verdict("repaired", "protected"),)
        return replace(translation, verdicts=verdicts) if translation else None

    async def _attempt(
        self, masked: MaskedSentence, model_input: str, drafts: EarlierOutputs, is_fragment: bool
    ) -> SentenceTranslation | None:
        """Ask the models once. Returns None if their best output fails a check."""
        output, drafts = await self._ask(model_input, drafts)

        def check_and_restore(
            written: str, links: Sequence[AlignmentLink] = ()
        ) -> tuple[str, list[AlignmentLink]] | None:
            if not written.strip() or has_looped(model_input, written, self._pair):
                return None
            if is_fragment or model_input != masked.text:
                written = self._punctuate_like_source(written, masked.text, model_input)
            return masked.restore(written, links)

        restored = None if output.runaway else check_and_restore(output.text, output.links)
        if restored is None:
            return None
        text, links = restored
        alternatives: list[str] = []
        for alternative in output.alternatives:
            restored = check_and_restore(alternative)
            if restored and restored[0] not in (text, *alternatives):
                alternatives.append(restored[0])
        return SentenceTranslation(
            text,
            self._route.id,
            alternatives=tuple(alternatives),
            links=tuple(links),
            drafts=drafts,
        )

    def _punctuate_like_source(self, written: str, source: str, model_input: str) -> str:
        """Take back the capital and the stop that a fragment got, from us or from the model."""
        if model_input.endswith("!") and not source.endswith("!"):
            written = written.lstrip("¡").replace("!", ".").replace("！", "。")
        if source[-1] not in SENTENCE_MARKS and not written.endswith(".."):
            written = written.rstrip(".。")
        capitalises_nouns = base_code(self._route.target) == "de"
        if source[0].islower() and written[1:2].islower() and not capitalises_nouns:
            written = written[0].lower()[0] + written[1:]
        return written

    def _lost_words(self, text: str, spans: Sequence[ProtectedSpan], translation: str) -> bool:
        """Whether the translation is too short, apart from the spans, which could hide a loss."""
        source = apply_edits(text, [Edit(span.start, span.end, "#") for span in spans])
        for span in spans:
            translation = translation.replace(span.text, "#", 1)
        return is_cut_short(source, translation, self._pair)

    async def _translate_parts(
        self, text: str, spans: Sequence[ProtectedSpan], stretches: Sequence[range], halvings: int
    ) -> SentenceTranslation:
        """Translate each stretch alone, and join the results with what lay between them."""
        sources = [(text[s.start : s.stop], tuple(spans_within(spans, s))) for s in stretches]
        distinct = list(dict.fromkeys(sources))
        results = await together(
            self.translate(*source, halvings=halvings, is_fragment=True) for source in distinct
        )
        translations = dict(zip(distinct, results, strict=True))

        parts: list[SentenceTranslation] = []
        links: list[AlignmentLink] = []
        source_position = 0
        target_position = 0
        for stretch, source in zip(stretches, sources, strict=True):
            part = translations[source]
            gap = text[source_position : stretch.start]
            if parts:
                gap = self._gap_between(parts[-1].text, gap, part.text, has_spans=bool(source[1]))
            target_position += len(gap)
            for link in part.links:
                link_source = _shifted(link.source, stretch.start)
                links.append(AlignmentLink(link_source, _shifted(link.target, target_position)))
            parts += [SentenceTranslation(gap), part]
            source_position = stretch.stop
            target_position += len(part.text)
        parts.append(SentenceTranslation(text[source_position:]))
        return SentenceTranslation(
            "".join(part.text for part in parts),
            self._route.id,
            verdicts=tuple(dict.fromkeys(verdict for part in parts for verdict in part.verdicts)),
            alternatives=join_alternatives(parts),
            links=tuple(links) if all(result.links for result in results) else (),
        )

    def _gap_between(self, before: str, gap: str, after: str, *, has_spans: bool) -> str:
        """Return what goes between two translated parts, whose sources had `gap` between them."""
        starts_word = has_spans or LETTER.match(after) or after[:1].isdigit()
        if not gap and not starts_word:
            return ""
        if converted := gap_in_target(gap, *self._pair):
            return converted
        # Two copied spans must not run together.
        return gap if (before[-1:] + after[:1]).isascii() else ""


def _untranslated(text: str, spans: Sequence[ProtectedSpan]) -> SentenceTranslation:
    """Copy the text, with each span replaced by its fixed translation."""
    copied = apply_edits(text, [Edit(span.start, span.end, span.text) for span in spans])
    return SentenceTranslation(copied, links=(AlignmentLink(range(len(text)), range(len(copied))),))


def _as_sentence(text: str) -> str:
    """Give a text a capital, and a full stop if it ends in a word."""
    if text[-1].isalnum():
        text += "。" if CJK_CHARACTER.match(text[-1]) else "."
    return text[0].upper()[0] + text[1:]


def _shifted(stretch: range, by: int) -> range:
    return range(stretch.start + by, stretch.stop + by)


# Checks of length: whether a translation looped or left something out.

# Characters for each one of English, with a dense character counted as three.
_WORDINESS = {"de": 1.15, "es": 1.1, "fr": 1.15, "it": 1.1, "pt": 1.05, "ro": 1.1, "ko": 1.1}
_DENSE_CHARACTER = regex.compile(rf"[{HAN}{HANGUL}]")
_TOKEN = regex.compile(rf"[{HAN_KANA}]|[\p{{L}}\p{{N}}_]+")
# These two count the breaks inside a text, and so match nothing at its end.
_INNER_CLAUSE_END = re.compile(rf"[,;:.!?]\s+(?=\S)|[，；：{WIDE_SENTENCE_MARKS}](?=.)")
_INNER_SENTENCE_END = re.compile(
    rf"[^\W\d]{{3}}[.!?](?:\s+(?=\S)|(?=[A-Za-z]{{2}}))|[{WIDE_SENTENCE_MARKS}](?=\w)"
)

# Shares of the length that the source leads one to expect.
SHORT_BELOW = 0.5
_SHORT_WITH_FEWER_BREAKS = {_INNER_CLAUSE_END: 0.7, _INNER_SENTENCE_END: 0.9}
LONG_ABOVE = 2.0
TERSE_LONG_ABOVE = 2.5
LONG_SLACK_CHARACTERS = 24
JUDGED_FROM_CHARACTERS = 24  # "you are welcome" is rightly "bitte"


def has_looped(source: str, output: str, pair: Pair) -> bool:
    """Whether a translation is far too long, or repeats itself more than its source does."""
    source_language, target_language = pair
    longest = LONG_ABOVE * _english_length(source, source_language) + LONG_SLACK_CHARACTERS
    if _english_length(output, target_language) > longest:
        return True
    if _is_terse(source, source_language) and is_spaced(target_language):
        return _is_padded(source, output)
    tokens = _tokens(output, target_language)
    repeats = _repeated_pairs(tokens)
    if repeats < max(2, len(tokens) / 4):
        return False
    return repeats > 2 * _repeated_pairs(_tokens(source, source_language)) + 1


def is_cut_short(source: str, output: str, pair: Pair) -> bool:
    """Whether a translation is far too short, or somewhat short and has fewer clauses."""
    expected = _english_length(source, pair[0])
    if expected < JUDGED_FROM_CHARACTERS:
        return False
    share = _english_length(output, pair[1]) / expected
    if share < SHORT_BELOW:
        return True
    return any(
        share < below and len(breaks.findall(output)) < len(breaks.findall(source))
        for breaks, below in _SHORT_WITH_FEWER_BREAKS.items()
    )


def _is_terse(text: str, language: str) -> bool:
    """Whether the text is only one or two words, on which models fail most."""
    return is_spaced(language) and text.count(" ") < 2 and len(text) < JUDGED_FROM_CHARACTERS


def _is_padded(source: str, output: str) -> bool:
    """Whether a terse text came out doubled ("Bom, bom"), glossed, or as a made-up sentence."""
    words = source.lower().split()
    written = [word.strip(",.!?") for word in output.lower().split()]
    if len(set(written)) < len(written):
        source_repeats = len(set(_TOKEN.findall(source.lower()))) < len(words)
        if not source_repeats:
            return True
    if len(written) > len(words) + 2 and len(output) > TERSE_LONG_ABOVE * len(source):
        return True
    return output.count("(") > source.count("(")


def _runs_on(text: str, language: str, limit: int) -> bool:
    """Whether some stretch without punctuation is longer than `limit` characters of English."""
    if _english_length(text, language) <= limit:
        return False
    clauses = _INNER_CLAUSE_END.split(text)
    return any(_english_length(clause, language) > limit for clause in clauses)


def _english_length(text: str, language: str) -> float:
    """Estimate how many characters the text would have in English."""
    dense = 0 if text.isascii() else len(_DENSE_CHARACTER.findall(text))
    return (len(text) + 2 * dense) / _WORDINESS.get(base_code(language), 1)


def _tokens(text: str, language: str) -> list[str]:
    return text.lower().split() if is_spaced(language) else _TOKEN.findall(text.lower())


def _repeated_pairs(tokens: list[str]) -> int:
    """Count the pairs of neighbouring words that have come before."""
    return max(len(tokens) - 1, 0) - len(set(pairwise(tokens)))


# Ways to cut a sentence. Each returns the stretches to translate, or none if it finds no place.

# From the best place to cut to the worst. What a pattern matches is left out of both sides.
_CLAUSE_BREAKS = (
    regex.compile(rf"(?<=[.!?])\s+|(?<=[{WIDE_SENTENCE_MARKS}])(?![{WIDE_SENTENCE_MARKS}”」）])"),
    regex.compile(r"[;:]\s+|[；：]|\s+[-–—]\s+"),
    regex.compile(r",\s+|[，、]"),
)
_WORD_BREAKS = (
    regex.compile(r"\s+(?=(?:and|but|because|so|which|when|und|aber|weil|et|mais|e|mas|y|pero)\s)"),
    regex.compile(rf"\s+|(?<=[{HAN_KANA}])(?=[{HAN_KANA}])"),
)
_ANYWHERE_OUTSIDE_SPANS = regex.compile(r"(?<=[^\0])|(?=[^\0])")
_REPEATED_WORD = regex.compile(
    r"(?<![\w'’])(\p{L}{1,24}+)(?:[ ,]++\1(?![\w'’])){3,}"
    rf"|([{HAN_KANA}]{{1,4}}?)(?:[，、 ]?\2){{4,}}",
    regex.IGNORECASE,
)
_TRIMMED = re.compile(r"[^\s,，、](?:.*[^\s,，、])?", re.DOTALL)


def _cut_at_clause(text: str, spans: Sequence[ProtectedSpan]) -> list[range]:
    return _cut_in_two(text, spans, _CLAUSE_BREAKS, margin=0)


def _cut_in_half(text: str, spans: Sequence[ProtectedSpan]) -> list[range]:
    """Cut near the middle, so that cutting again and again stays cheap."""
    return _cut_in_two(text, spans, _CLAUSE_BREAKS + _WORD_BREAKS, margin=len(text) // 4)


def _cut_to_fit(text: str, spans: Sequence[ProtectedSpan]) -> list[range]:
    """Cut a sentence that is too long, inside a word if there is no other place."""
    last_resorts = (*_WORD_BREAKS, _ANYWHERE_OUTSIDE_SPANS)
    return _cut_in_half(text, spans) or _cut_in_two(text, spans, last_resorts, margin=0)


def _cut_around_spans(text: str, spans: Sequence[ProtectedSpan]) -> list[range]:
    if not spans:
        return []
    return _cut_around(text, [(span.start, span.end) for span in spans])


def _cut_at_repeats(text: str, spans: Sequence[ProtectedSpan]) -> list[range]:
    """Cut out each copy of a word that comes many times, which sends every model into a loop."""
    words = text.lower().replace(",", " ").split()
    if text.isascii() and not any(first == second for first, second in pairwise(words)):
        return []
    run = _REPEATED_WORD.search(blanked(text, spans, "\0"))
    if not run:
        return []
    word = re.compile(re.escape(run[1] or run[2]), re.IGNORECASE)
    return _cut_around(text, [copy.span() for copy in word.finditer(text, *run.span())])


def _cut_around(text: str, places: Sequence[tuple[int, int]]) -> list[range]:
    """Cut at both ends of each place, and trim the spaces and commas from every stretch."""
    edges = [0]
    for place in places:
        edges += place
    edges.append(len(text))
    trimmed = (_TRIMMED.search(text, start, end) for start, end in pairwise(edges))
    return [range(*stretch.span()) for stretch in trimmed if stretch]


def _cut_in_two(
    text: str, spans: Sequence[ProtectedSpan], breaks: Sequence[regex.Pattern[str]], margin: int
) -> list[range]:
    """Cut at the best kind of break, nearest the middle and over `margin` from either end."""
    outside_spans = blanked(text, spans, "\0")
    for pattern in breaks:
        places = [
            match.span()
            for match in pattern.finditer(outside_spans)
            if margin < match.start() and match.end() < len(text) - margin
        ]
        if places:
            start, end = min(places, key=lambda place: abs(2 * place[0] - len(text)))
            return [range(start), range(end, len(text))]
    return []
