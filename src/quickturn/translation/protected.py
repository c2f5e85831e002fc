"""Takes one sentence through a route's models, with its spelling restored and its spans kept."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from anyascii import anyascii

from quickturn.models.translator import AlignmentLink, SubwordTranslator
from quickturn.runtime.tasks import together
from quickturn.text.languages import CHINESE, base_code, scripts_of
from quickturn.text.sentences import folded_words, has_letters
from quickturn.translation import icu
from quickturn.translation.memory import Terms
from quickturn.translation.messages import SentenceTranslation, Verdict
from quickturn.translation.protection.masks import SpanFinder
from quickturn.translation.protection.retries import SHORTEST_COPY, RetryingTranslator
from quickturn.translation.protection.spans import (
    Edit,
    ProtectedSpan,
    apply_edits,
    blanked,
    inverse_edits,
    range_after_edits,
)
from quickturn.translation.routes import EarlierOutputs, Route
from quickturn.translation.segmentation import find_sentences
from quickturn.translation.spelling.number_sign import number_sign_edits
from quickturn.translation.spelling.numerals import numeral_edits
from quickturn.translation.spelling.speller import Speller

# What a model sees for a plural's "#", so that it writes the noun in that branch's form.
_SAMPLE_COUNTS = {"zero": "0", "one": "1", "two": "2", "few": "3"}
_OTHER_COUNT = "27"
_COUNT_PLACEHOLDER = "{#}"


@dataclass
class RouteKnowledge:
    """What is learned once about a route. It holds no model, which can therefore be unloaded."""

    readable: set[str] = field(default_factory=set)  # the characters that its models can read
    speller: Speller | None = None


async def learn_route(route: Route) -> RouteKnowledge:
    """Load the source language's words and the first model's vocabulary, off the event loop."""
    if scripts_of(route.source):  # chat spelling is restored in Latin letters only
        return RouteKnowledge()
    model = route.models[0]

    def load() -> Speller:
        vocabulary = model.vocabulary() if isinstance(model, SubwordTranslator) else {}
        return Speller(base_code(route.source), vocabulary)

    return RouteKnowledge(speller=await asyncio.to_thread(load))


@dataclass(frozen=True)
class ProtectedTranslator:
    """Prepares sentences for a `RetryingTranslator`."""

    route: Route
    knowledge: RouteKnowledge
    retrying: RetryingTranslator
    terms: Terms
    find_personal: Callable[[str], list[range]] | None = None

    async def translate(self, text: str, drafts: EarlierOutputs = ()) -> SentenceTranslation:
        """Return the sentence's translation. Its links refer to the text as it was typed."""
        spans = self._find_spans(text)
        speller = self.knowledge.speller
        edits = speller.edits(text, spans) if speller else []
        if self.route.source == "en":
            edits = sorted([*edits, *number_sign_edits(text, spans)])
        elif self.route.source in CHINESE:
            edits = numeral_edits(text, spans)
        restored = text
        if edits:
            restored = apply_edits(text, edits)
            spans = self._find_spans(restored)  # a glossary's term may only now be spelled right

        verdicts: list[Verdict] = []
        has_branches = "{" in restored and any(icu.parse_argument(span.text, 0) for span in spans)
        if has_branches:
            spans = await together(self._with_branches(span, verdicts) for span in spans)
        translation = await self._translate_with_samples(restored, spans) if has_branches else None
        retrying = self.retrying.for_respelled() if edits else self.retrying
        translation = translation or await retrying.translate(restored, spans, drafts)
        if has_branches:
            translation = replace(
                translation,
                text=icu.with_safe_apostrophes(translation.text),
                model=self.route.id,
                verdicts=tuple(dict.fromkeys([*translation.verdicts, *verdicts])),
            )
        if copied := [edit for edit in edits if _was_only_copied(edit, translation.text)]:
            # An accent can make a word rarer: the model knows "ziper", and only copies "zíper".
            fewer = [edit for edit in edits if edit not in copied]
            plainer = apply_edits(text, fewer)
            other = await self.retrying.translate(plainer, self._find_spans(plainer))
            is_better = not any(_was_only_copied(edit, other.text) for edit in copied)
            if is_better and not other.verdicts and not has_branches:
                translation = other
                edits = fewer
        if edits and translation.links:
            undoing = inverse_edits(text, edits)
            links = (
                AlignmentLink(range_after_edits(link.source, undoing), link.target)
                for link in translation.links
            )
            translation = replace(translation, links=tuple(links))
        return translation

    def _find_spans(self, text: str) -> list[ProtectedSpan]:
        personal = self.find_personal(text) if self.find_personal else []
        return SpanFinder(self.route, self.knowledge.readable).find(text, self.terms, personal)

    async def _translate_with_samples(
        self, text: str, spans: Sequence[ProtectedSpan]
    ) -> SentenceTranslation | None:
        """Translate a sentence with each plural's last branch in its place: "27 days left".

        That reads better than a stand-in. Returns None unless each comes out as it did alone.
        """
        samples = [(span, _sample(text[span.start : span.end])) for span in spans]
        plurals = [span for span, sample in samples if sample and _sample(span.text)]
        if not plurals or not has_letters(blanked(text, spans)):
            return None
        edits = [Edit(span.start, span.end, sample) for span, sample in samples if span in plurals]
        translation = await self.translate(apply_edits(text, edits))
        output = translation.text
        if translation.verdicts or any(output.count(_sample(span.text)) != 1 for span in plurals):
            return None
        edits = []
        for span in plurals:
            start = output.index(_sample(span.text))
            edits.append(Edit(start, start + len(_sample(span.text)), span.text))
        edits.sort()
        if any(first.end > second.start for first, second in pairwise(edits)):
            return None
        return SentenceTranslation(apply_edits(output, edits), confidence=translation.confidence)

    async def _with_branches(self, span: ProtectedSpan, verdicts: list[Verdict]) -> ProtectedSpan:
        """Translate the branches of a span that is an ICU argument, and add their verdicts."""
        argument = icu.parse_argument(span.text, 0) if span.kind == "placeholder" else None
        if not argument:
            return span
        places = []
        work = []
        for branch in argument.branches:
            text = span.text[branch.start : branch.end]
            for found in filter(None, find_sentences(text, self.route.source)):
                sentence = text[found.start : found.stop]
                start = branch.start + found.start
                # A "#" or an emoji at the start is no part of a sentence, but a count must be.
                if text[: found.start].rstrip().endswith("#"):
                    start = branch.start + text.rindex("#", 0, found.start)
                    sentence = span.text[start : branch.start + found.stop]
                places.append((start, start + len(sentence)))
                work.append(self._translate_branch(sentence, branch.selector))
        translations = await together(work)
        edits = []
        for (start, end), translation in zip(places, translations, strict=True):
            edits.append(Edit(start, end, translation.text))
            verdicts += translation.verdicts
        return span._replace(text=apply_edits(span.text, edits))

    async def _translate_branch(self, text: str, selector: str) -> SentenceTranslation:
        """Translate a sentence of a branch, with a number in place of its "#"."""
        spans = self._find_spans(text)
        nested = [span for span in spans if span.text != "#"]
        counts = [at for at, character in enumerate(blanked(text, nested)) if character == "#"]
        if not counts:
            return await self.translate(text)
        sample = selector[1:] if selector[0] == "=" else _SAMPLE_COUNTS.get(selector, _OTHER_COUNT)
        is_distinct = sample not in text and has_letters(blanked(text, spans))
        for stand_in in (sample, _COUNT_PLACEHOLDER) if is_distinct else (_COUNT_PLACEHOLDER,):
            edits = [Edit(at, at + 1, stand_in) for at in counts]
            translation = await self.translate(apply_edits(text, edits))
            if translation.text.count(stand_in) == len(counts):  # and not written as a word
                break
        return replace(translation, text=translation.text.replace(stand_in, "#"))


def _was_only_copied(edit: Edit, output: str) -> bool:
    """Whether a word that was given its accents is in the output, with or without them."""
    if edit.text.isascii() or len(edit.text) < SHORTEST_COPY:
        return False
    return anyascii(edit.text).lower() in folded_words(anyascii(output))


def _sample(text: str) -> str:
    """Return an ICU argument's last branch with a number in it, or "" unless that has a "#"."""
    argument = icu.parse_argument(text, 0)
    if not argument:
        return ""
    last = text[argument.branches[-1].start : argument.branches[-1].end].strip()
    return last.replace("#", _OTHER_COUNT) if "#" in last and "{" not in last else ""
