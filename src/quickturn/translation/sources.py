"""Chooses the language from which each text of a call is translated, and each of its sentences.

The detector says what a text looks like. This weighs that against the rest of the batch and of the
message, and against which languages can be translated at all.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from quickturn.runtime.tasks import Pacer
from quickturn.text.languages import base_code
from quickturn.translation.detection import (
    IN_CONVERSATION,
    SAMPLE_CHARACTERS,
    Evidence,
    LanguageDetector,
    Scores,
)
from quickturn.translation.messages import Detection, Options
from quickturn.translation.segmentation import SourceText, find_sentences

REFUSED_FROM = 0.7  # a weaker guess at a language with no model yields to the next that has one
IN_MESSAGE = 4.0  # log odds that a sentence is in its message's language
SWITCHED_FROM = 0.8  # the confidence at which it is taken to be in another


class TextSource(NamedTuple):
    """The language from which a text is translated."""

    language: str
    confidence: float | None = None  # of the detection; None if the source was given
    has_words: bool = True  # "ok", an emoji, a price or a size is in no language
    is_prose: bool = True  # a name or a label is too little to refuse a text for
    is_unfounded: bool = False  # neither the text nor anything around it shows a language


class SourceFinder:
    """Detects the source languages of one call."""

    def __init__(
        self,
        detector: LanguageDetector,
        options: Options,
        target: str,
        is_usable: Callable[[str], bool],
    ) -> None:
        """`is_usable` says whether a language can be translated to the target, or is the target."""
        self._detector = detector
        self._options = options
        self._target = target
        self._is_usable = is_usable

    async def of_texts(self, texts: Sequence[SourceText], pacer: Pacer) -> list[TextSource]:
        """Return the language of each text, with the others as its context."""
        options = self._options
        history = await self._detector.history(
            options.context, options.conversation, options.owner, self._target
        )
        evidence = []
        for text in texts:
            sample = await text.sample(SAMPLE_CHARACTERS, pacer)
            evidence.append(await self._detector.evidence(sample))
            await pacer.yield_if_due()
        sources = []
        for own, expected in zip(evidence, await self._expected(evidence, history), strict=True):
            found = await self._choose(own, history, expected)
            is_unfounded = not (own.scores or history or expected)
            sources.append(
                TextSource(
                    found.language,
                    found.confidence,
                    bool(own.scores),
                    own.kind == "prose",
                    is_unfounded,
                )
            )
            await pacer.yield_if_due()
        return sources

    async def of_sentence(self, sentence: str, usual: str) -> str:
        """Return a sentence's language: its message's, unless it is clearly in another."""
        evidence = await self._detector.evidence(sentence)
        code = base_code(usual)
        if evidence.kind in ("none", "name"):
            return usual
        if evidence.scores.get(code) == max(evidence.scores.values()):
            return usual
        [found, *_] = await self._detector.guesses(evidence, expected={code: IN_MESSAGE})
        is_other = found.confidence >= SWITCHED_FROM and base_code(found.language) != code
        return found.language if is_other else usual

    async def _expected(self, batch: Sequence[Evidence], history: Sequence[str]) -> list[Scores]:
        """Return for each text the log odds that the languages of the other texts gain."""
        if len(batch) == 1:
            return [{}]
        votes: list[Scores] = []
        totals = defaultdict[str, float](float)
        for evidence in batch:
            guesses = await self._detector.guesses(evidence, history) if evidence.scores else []
            votes.append({base_code(guess.language): guess.confidence for guess in guesses})
            for code, vote in votes[-1].items():
                totals[code] += vote
        voters = sum(map(bool, votes))
        expected: list[Scores] = []
        for evidence, own in zip(batch, votes, strict=True):
            # A message that is clear alone stays so, as Spanish must among Portuguese ones.
            if evidence.kind == "prose" and max(own.values()) >= REFUSED_FROM:
                expected.append({})
                continue
            gains = {}
            for code, total in totals.items():
                # A text that is wrongly taken for the target stays untranslated, so it gains less.
                most = IN_CONVERSATION / 2 if code == base_code(self._target) else IN_CONVERSATION
                share = (total - own.get(code, 0)) / max(voters - bool(own), 1)
                if share > 0:
                    gains[code] = math.log1p(math.expm1(most) * share**2)
            expected.append(gains)
        return expected

    async def _choose(
        self, evidence: Evidence, history: Sequence[str], expected: Scores
    ) -> Detection:
        """Return the likeliest language, or one that can be translated if that is as good."""
        [found, *_] = await self._detector.guesses(evidence, history, expected)
        if self._is_usable(found.language):
            return found
        if found.confidence < REFUSED_FROM or evidence.kind != "prose":
            guesses = await self._detector.guesses(evidence, history, expected, listed_from=0)
            return next((guess for guess in guesses if self._is_usable(guess.language)), found)
        for place in filter(None, find_sentences(evidence.sample, found.language)):
            sentence = evidence.sample[place.start : place.stop]
            language = await self.of_sentence(sentence, found.language)
            if language != self._target and self._is_usable(language):
                return Detection(language, found.confidence)
        return found
