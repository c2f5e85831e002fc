"""Translates one sentence, and retries in safer ways until the result passes every check.

1. The sentence with its terms and ids in view, in case the model's own wording has them.
2. The sentence with stand-ins for links, ids, emoji and terms. A label is put to a vote.
3. The model's next best outputs.
4. Stand-ins for names, and then other stand-ins for numbers and signs too.
5. Its clauses, each from step 1.
6. The words between the protected spans, which are then copied and so cannot be lost.
7. Its halves, and in the end a copy of the words that the model cannot translate.

An output that has every span, and fails only a check of meaning, is better than scraps. So it stays
if step 5 does not repair it, and its verdict says that it is in doubt.

The steps come first in this module, then the checks of length, then the ways to cut a sentence.
"""

import copy
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import regex

from quickturn.models.translator import (
    GREEDY,
    AlignmentLink,
    SearchOptions,
    SubwordTranslator,
    TranslatorOutput,
)
from quickturn.runtime.errors import UpstreamError
from quickturn.runtime.tasks import together
from quickturn.text.languages import base_code, is_spaced
from quickturn.text.scripts import CJK_CHARACTER, HAN, HAN_KANA, HANGUL
from quickturn.text.sentences import (
    LETTER,
    SENTENCE_MARKS,
    WIDE_SENTENCE_MARKS,
    WORD,
    folded_words,
    gap_in_target,
    has_letters,
)
from quickturn.translation.messages import Reason, SentenceTranslation, Verdict, join_alternatives
from quickturn.translation.protection import labels
from quickturn.translation.protection.inflection import count_term
from quickturn.translation.protection.masks import MaskedSentence, Restored
from quickturn.translation.protection.spans import (
    Edit,
    ProtectedSpan,
    apply_edits,
    blanked,
    spans_within,
)
from quickturn.translation.routes import EarlierOutputs, Pair, Route

# Runs the models on a masked sentence, with the least search that is needed and the drafts that
# they may verify.
AskModels = Callable[
    [str, SearchOptions, EarlierOutputs],
    Coroutine[Any, Any, tuple[TranslatorOutput, EarlierOutputs]],
]

_SCORED = SearchOptions(score=True)
_NEXT_BEST = SearchOptions(beam=4, alternatives=3)
# The confidence that a first capital must add. To change a text that is still as it was typed risks
# a worse translation than the model's own, and so takes more.
_CAPITAL_MARGIN = 0.04
_RESPELLED_CAPITAL_MARGIN = 0.02
SHORTEST_COPY = 5  # letters; a shorter word may be the target's own
_BRIEFER_BELOW = 0.7  # of the first output's length
_WIDE_MARKS = str.maketrans(".!:", "。！：")
_CODE_CHARACTER = re.compile(r"[^\w\s'’-]|[\d_]")
_CODE_KINDS = ("id", "link", "keyword", "name", "date", "phone")
_PLAIN_CODE = re.compile(r"[\w ()+./:@#-]{1,40}", re.ASCII)
_EVERY_KIND = ("number", "sign", "id", "proper")

MAX_MASKS = 8
MAX_HALVINGS = 2  # smaller pieces would be translated word by word
HALVED_FROM_CHARACTERS = 60  # a shorter clause that comes out short is likelier terse than cut
ALWAYS_FITS_CHARACTERS = 24
# The most characters without punctuation. A longer text is speech or a list, which models abridge.
RUN_ON_CHARACTERS = 320
RUN_ON_FRAGMENT_CHARACTERS = 130


class _Attempt(NamedTuple):
    """One output of the models after the checks. Without a translation, it is of no use."""

    translation: SentenceTranslation | None
    faults: Sequence[Reason]  # the checks that it failed, even those that were repaired in place

    @property
    def is_sound(self) -> bool:
        return bool(self.translation and not self.translation.in_doubt)


class RetryingTranslator:
    """Takes sentences through the steps above, for one route."""

    def __init__(self, route: Route, ask: AskModels, *, strict: bool = False) -> None:
        """A `strict` one raises after step 4, for a remote that a local model can replace."""
        self._route = route
        self._ask = ask
        self._strict = strict
        self._pair = (route.source, route.target)
        self._capital_margin = _CAPITAL_MARGIN

    def for_respelled(self) -> Self:
        """Return a translator for a text whose spelling has been restored."""
        other = copy.copy(self)
        other._capital_margin = _RESPELLED_CAPITAL_MARGIN
        return other

    @property
    def _searches(self) -> bool:
        """Whether the models give their confidence and their next best outputs."""
        return all(isinstance(model, SubwordTranslator) for model in self._route.models)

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
        translation = await self._take_steps(text, spans, drafts, halvings, is_fragment)
        if translation.text == text and self._searches:
            return await self._translate_field_name(text, spans) or translation
        return translation

    async def _translate_field_name(
        self, text: str, spans: Sequence[ProtectedSpan]
    ) -> SentenceTranslation | None:
        """Translate the label of "Invoice number: INV-2031" alone, after a model copied it all."""
        length = labels.field_name_length(blanked(text, spans, "\0"))
        if not length or not text[length:].strip(" :"):
            return None
        translation = await self._translate_parts(text, spans, [range(length)], MAX_HALVINGS)
        is_better = translation.text.lower() != text.lower() and not translation.in_doubt
        if not is_better:
            return None
        rest = range(length, len(text))  # which is copied
        link = AlignmentLink(rest, _shifted(rest, len(translation.text) - len(text)))
        name = AlignmentLink(range(length), range(link.target.start))
        return replace(translation, links=(name, link))

    async def _take_steps(
        self,
        text: str,
        spans: Sequence[ProtectedSpan],
        drafts: EarlierOutputs,
        halvings: int,
        is_fragment: bool,
    ) -> SentenceTranslation:
        if not has_letters(blanked(text, spans)):
            return _untranslated(text, spans)
        masked = MaskedSentence(text, spans, self._pair)
        parts = _cut_at_repeats(text, spans)
        if not parts and not self._fits(masked, is_fragment):
            parts = _cut_to_fit(text, spans)
        if parts:
            return await self._translate_parts(text, spans, parts, halvings)

        if fitted := await self._translate_in_view(text, spans, drafts, is_fragment):
            return fitted
        best, faults = await self._translate_whole(text, spans, masked, drafts, is_fragment)
        is_whole = bool(best and not self._lost_words(text, spans, best.text))
        if best and is_whole and (self._strict or not best.in_doubt):
            return best
        if self._strict:
            raise UpstreamError("The remote's translation lost a part of the text.")
        reason = faults[0] if is_whole or not best else "words"

        parts = _cut_at_clause(text, spans)
        if not parts and not best:
            parts = _cut_around_spans(text, spans)
        is_worth_halving = not best or (not is_whole and len(text) >= HALVED_FROM_CHARACTERS)
        if not parts and is_worth_halving and halvings < MAX_HALVINGS:
            parts = _cut_in_half(text, spans)
            halvings += 1
        if parts:
            joined = await self._translate_parts(text, spans, parts, halvings)
            if best and is_whole and joined.in_doubt:
                return best
            return _with_verdicts(joined, "repaired", [reason])
        if best and is_whole:
            return best
        return _with_verdicts(best or _untranslated(text, spans), "in_doubt", [reason])

    def _fits(self, masked: MaskedSentence, is_fragment: bool) -> bool:
        """Whether the models can take the sentence whole."""
        limit = RUN_ON_FRAGMENT_CHARACTERS if is_fragment else RUN_ON_CHARACTERS
        if masked.mask_count > MAX_MASKS or _runs_on(masked.text, self._route.source, limit):
            return False
        return len(masked.text) <= ALWAYS_FITS_CHARACTERS or self._route.fits(masked.text)

    async def _translate_in_view(
        self, text: str, spans: Sequence[ProtectedSpan], drafts: EarlierOutputs, is_fragment: bool
    ) -> SentenceTranslation | None:
        """Take step 1. Stand-ins hide a term's gender and number, and disturb the wording."""
        terms = [span for span in spans if span.kind == "term"]
        # A term may have taken in an id, an address or personal data, which stay hidden.
        if any(_CODE_CHARACTER.search(text, term.start, term.end) for term in terms):
            return None
        others = [span for span in spans if span.kind != "term"]
        codes = [span for span in others if self._is_often_copied(span)]
        if not terms and not codes:
            return None
        masked = MaskedSentence(text, others, self._pair, also_shown=codes)
        if not self._fits(masked, is_fragment):
            return None
        translation, faults = await self._attempt(masked, is_fragment, drafts)
        if not translation or faults or self._lost_words(text, others, translation.text):
            return None

        def has_terms(output: str) -> bool:
            for term in terms:
                is_name = text[term.start : term.end].lower() == term.text.lower()
                found = count_term(output, term.text, self._route.target, is_name=is_name)
                if found != sum(other.text == term.text for other in terms):
                    return False
            return True

        if not has_terms(translation.text):
            return None
        return replace(translation, alternatives=tuple(filter(has_terms, translation.alternatives)))

    def _is_often_copied(self, span: ProtectedSpan) -> bool:
        """Whether a masked span is an id or a short link that the models may get right unaided."""
        if span.kind not in _CODE_KINDS or span.is_shown_to_model or not self._searches:
            return False
        return bool(_PLAIN_CODE.fullmatch(span.text))

    async def _translate_whole(
        self,
        text: str,
        spans: Sequence[ProtectedSpan],
        masked: MaskedSentence,
        drafts: EarlierOutputs,
        is_fragment: bool,
    ) -> _Attempt:
        """Take steps 2 to 4. The faults are those of the first output."""
        if labels.can_be_framed(masked.text, self._route.source) and self._searches:
            first = await self._attempt_label(masked, drafts, is_fragment)
        else:
            first = await self._attempt(masked, is_fragment, drafts)
            first = await self._without_additions(masked, first, is_fragment)
            first = await self._without_recital(text, spans, masked, first, is_fragment)
        # A time or a unit reads better in the model's own words than as it was repaired in place.
        if first.is_sound and set(first.faults) <= {"number"}:
            return first

        usable = first.translation
        async for retry in self._retries(text, spans, masked, first, is_fragment):
            if retry.translation and retry.is_sound:
                return _Attempt(
                    _with_verdicts(retry.translation, "repaired", first.faults), first.faults
                )
            if retry.translation and not usable:
                usable = _with_verdicts(retry.translation, "repaired", first.faults)
        return _Attempt(usable, first.faults)

    async def _retries(
        self,
        text: str,
        spans: Sequence[ProtectedSpan],
        masked: MaskedSentence,
        first: _Attempt,
        is_fragment: bool,
    ) -> AsyncIterator[_Attempt]:
        """Yield the attempts of steps 3 and 4, for as long as the caller finds none sound."""
        first_input = _with_capital(masked.text)
        if self._searches:
            output, _ = await self._ask(first_input, _NEXT_BEST, ())
            others = [
                TranslatorOutput(other, confidence=output.confidence)
                for other in output.alternatives
            ]
            for each in replace(output, alternatives=()), *others:
                attempt = self._check(masked, first_input, each, is_fragment)
                passed = None if attempt.faults else attempt.translation
                if passed and not self._lost_words(text, spans, passed.text):
                    yield attempt
        if first.is_sound:
            yield first
        if "name" in first.faults:
            without_names = MaskedSentence(text, spans, self._pair, ("proper",))
            yield await self._attempt(without_names, is_fragment)

        masked = MaskedSentence(text, spans, self._pair, _EVERY_KIND)
        second_input = _as_sentence(masked.text)
        if second_input != first_input:
            output, _ = await self._ask(second_input, GREEDY, ())
            yield self._check(masked, second_input, output, is_fragment)

    async def _attempt(
        self, masked: MaskedSentence, is_fragment: bool, drafts: EarlierOutputs = ()
    ) -> _Attempt:
        """Ask the models, and check their output."""
        text = masked.text
        if not (text[0].islower() and self._searches):
            output, drafts = await self._ask(text, GREEDY, drafts)
            return self._check(masked, text, output, is_fragment, drafts)
        # They learned from sentences with a capital, and often do better with one.
        output, drafts = await self._ask(text, _SCORED, drafts)
        if (output.confidence or 0) < labels.SURE_FROM:
            other, other_drafts = await self._ask(_with_capital(text), _SCORED, drafts)
            is_surer = (other.confidence or 0) > (output.confidence or 0) + self._capital_margin
            if is_surer and _is_as_faithful(other.text, output.text, text):
                output = other
                drafts = other_drafts
        return self._check(masked, _with_capital(text), output, is_fragment, drafts)

    async def _attempt_label(
        self, masked: MaskedSentence, drafts: EarlierOutputs, is_fragment: bool
    ) -> _Attempt:
        """Translate one or two words as they are, and in other frames if the model is unsure."""
        label = masked.text
        output, drafts = await self._ask(label, _SCORED, drafts)
        as_typed = self._candidate(masked, output)
        winner = as_typed
        if not (as_typed and labels.is_sure(label, as_typed)):
            framed = await together(self._ask(each, _SCORED, ()) for each in labels.framings(label))
            others = [self._candidate(masked, each) for each, _ in framed]
            winner = labels.elect(label, as_typed, [each for each in others if each])
        if winner:
            written = self._written_like(winner.words, label)
            if written != output.text:
                alternatives = (output.text, *output.alternatives)[: len(output.alternatives)]
                output = TranslatorOutput(written, alternatives, confidence=winner.confidence)
        return self._check(masked, label, output, is_fragment, drafts)

    async def _without_additions(
        self, masked: MaskedSentence, attempt: _Attempt, is_fragment: bool
    ) -> _Attempt:
        """Translate a short phrase again if it came out far too long, as "thank you again" can."""
        phrase = masked.text
        if not attempt.translation or masked.mask_count or not is_spaced(self._route.source):
            return attempt
        if not labels.is_overgrown(phrase, attempt.translation.text) or not self._searches:
            return attempt
        output, _ = await self._ask(labels.as_item(phrase), GREEDY, ())
        briefer = self._candidate(masked, output)
        if not briefer or labels.is_overgrown(phrase, briefer.words):
            return attempt
        if len(briefer.words) > _BRIEFER_BELOW * len(attempt.translation.text):
            return attempt
        written = TranslatorOutput(self._written_like(briefer.words, phrase))
        translation, faults = self._check(masked, phrase, written, is_fragment)
        if not translation or faults:
            return attempt
        return _Attempt(_with_verdicts(translation, "repaired", ["words"]), ())

    async def _without_recital(
        self,
        text: str,
        spans: Sequence[ProtectedSpan],
        masked: MaskedSentence,
        attempt: _Attempt,
        is_fragment: bool,
    ) -> _Attempt:
        """Translate a short phrase again if the model ignored all but its first two words."""
        phrase = masked.text
        if not attempt.translation or spans or not self._searches:
            return attempt
        opening = labels.opening_of(phrase, attempt.translation.text)
        if not opening:
            return attempt
        alone, _ = await self._ask(_with_capital(opening), GREEDY, ())
        if not labels.is_recital(attempt.translation.text, opening, alone.text):
            return attempt
        for framed in phrase, labels.as_item(phrase):
            output, _ = await self._ask(framed, GREEDY, ())
            other = self._candidate(masked, output)
            if other and not labels.opening_of(phrase, other.words):
                written = TranslatorOutput(self._written_like(other.words, phrase))
                translation, _ = self._check(masked, phrase, written, is_fragment)
                break
        else:
            parts = _cut_around(text, [(0, len(opening))])
            translation = await self._translate_parts(text, spans, parts, MAX_HALVINGS)
        if not translation:
            return attempt
        return _Attempt(_with_verdicts(translation, "repaired", ["words"]), ())

    def _candidate(
        self, masked: MaskedSentence, output: TranslatorOutput
    ) -> labels.Candidate | None:
        words = labels.unframed(output.text, masked.text)
        if output.runaway or not words or has_looped(masked.text, words, self._pair):
            return None
        restored = masked.restore(words)
        if isinstance(restored, str) or restored.doubts:
            return None
        return labels.Candidate(words, output.confidence or 0)

    def _written_like(self, words: str, label: str) -> str:
        """Give a label's translation the label's own first capital and last marks."""
        marks = label[len(label.rstrip(".!:")) :]
        if not is_spaced(self._route.target):
            marks = marks if ".." in marks else marks.translate(_WIDE_MARKS)
        elif self._route.target == "es" and "!" in marks:
            words = "¡" + _with_capital(words)
        if label[0].isupper() or marks:
            return _with_capital(words) + marks
        return self._in_lower_case(words, label)

    def _check(
        self,
        masked: MaskedSentence,
        model_input: str,
        output: TranslatorOutput,
        is_fragment: bool,
        drafts: EarlierOutputs = (),
    ) -> _Attempt:
        """Restore an output and those of its alternatives that pass every check."""

        def restore(written: str, links: Sequence[AlignmentLink] = ()) -> Restored | Reason:
            if not written.strip() or has_looped(model_input, written, self._pair):
                return "words"
            if is_fragment or model_input != masked.text:
                written = self._punctuate_like_source(written, masked.text, is_fragment)
            elif self._searches and masked.text[:2].istitle() and masked.text[:2].isalpha():
                written = _with_capital(written)  # a product's title may have lost it
            return masked.restore(written, links)

        plain = labels.without_gloss(masked.text, output.text) if self._searches else output.text
        if plain != output.text:
            links = tuple(link for link in output.links if link.target.stop <= len(plain))
            output = replace(output, text=plain, links=links)
        restored = "words" if output.runaway else restore(output.text, output.links)
        if isinstance(restored, str):
            return _Attempt(None, [restored])
        alternatives: list[str] = []
        for other in map(restore, output.alternatives):
            if isinstance(other, str) or other.doubts:
                continue
            if other.text not in (restored.text, *alternatives):
                alternatives.append(other.text)
        translation = SentenceTranslation(
            restored.text,
            self._route.id,
            alternatives=tuple(alternatives),
            links=tuple(restored.links),
            drafts=drafts,
            confidence=output.confidence,
        )
        translation = _with_verdicts(translation, "in_doubt", restored.doubts)
        translation = _with_verdicts(translation, "repaired", restored.repairs)
        return _Attempt(translation, restored.doubts + restored.repairs)

    def _punctuate_like_source(self, written: str, source: str, is_fragment: bool) -> str:
        """Take back a capital and a stop that a fragment got. A sentence keeps its capital."""
        if source[-1] not in SENTENCE_MARKS and not written.endswith((".m.", "..")):
            written = written.rstrip(".。")
        if not source[0].islower():
            return written
        is_sentence = source[-1] in SENTENCE_MARKS and not is_fragment
        return _with_capital(written) if is_sentence else self._in_lower_case(written, source)

    def _in_lower_case(self, written: str, source: str) -> str:
        """Take the capital off an output's first word, unless it may be that word's own."""
        word = WORD.match(written)
        if not word or not (word[0].istitle() or len(word[0]) == 1) or word[0] in source:
            return written
        target = base_code(self._route.target)
        is_noun = target == "de" and not source.startswith(word[0].lower())
        if is_noun or (target == "en" and word[0] == "I"):
            return written
        return written[0].lower()[0] + written[1:]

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
            confidence=min((part.confidence for part in parts if part.confidence), default=None),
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


def _is_as_faithful(other: str, first: str, source: str) -> bool:
    """Whether a second output copies no more of the source than the first, and loses no comma.

    That of a short phrase must also keep the last word, which a recited sentence would not.
    """
    if labels.is_phrase(source) and not set(folded_words(first)[-1:]) <= set(folded_words(other)):
        return False
    copied = set(folded_words(source)).intersection(folded_words(other))
    newly_copied = copied.difference(folded_words(first))
    if any(len(word) >= SHORTEST_COPY for word in newly_copied):
        return False
    return other.count(",") >= min(first.count(","), source.count(","))


def _as_sentence(text: str) -> str:
    """Give a text a capital, and a full stop if it ends in a word."""
    if text[-1].isalnum():
        text += "。" if CJK_CHARACTER.match(text[-1]) else "."
    return _with_capital(text)


def _with_capital(text: str) -> str:
    """Capitalise the first word, unless it is one like "iPhone"."""
    return text if text[1:2].isupper() else text[:1].upper()[:1] + text[1:]


def _with_verdicts(
    translation: SentenceTranslation,
    status: Literal["repaired", "in_doubt"],
    reasons: Sequence[Reason],
) -> SentenceTranslation:
    if not reasons:
        return translation
    verdicts = [*(Verdict(status, reason) for reason in reasons), *translation.verdicts]
    return replace(translation, verdicts=tuple(dict.fromkeys(verdicts)))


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
LONG_SLACK_CHARACTERS = 24
JUDGED_FROM_CHARACTERS = 24  # "you are welcome" is rightly "bitte"


def has_looped(source: str, output: str, pair: Pair) -> bool:
    """Whether a translation is far too long, or repeats itself more than its source does."""
    source_language, target_language = pair
    longest = LONG_ABOVE * _english_length(source, source_language) + LONG_SLACK_CHARACTERS
    if _english_length(output, target_language) > longest:
        return True
    if labels.is_label(source, source_language) and is_spaced(target_language):
        return labels.is_padded(source, output)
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
