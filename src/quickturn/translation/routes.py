"""Which models take a text from one language to another, and running them in a row."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise, permutations

from quickturn.models.registry import ModelRegistry
from quickturn.models.translator import (
    AlignmentLink,
    SearchOptions,
    SourceSentence,
    Translator,
    TranslatorOutput,
)
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Urgency
from quickturn.text import scripts as chinese
from quickturn.text.languages import (
    CHINESE,
    CODES,
    SIMPLIFIED,
    TRADITIONAL,
    base_code,
    canonical,
    language_name,
)

PIVOT = "en"
Pair = tuple[str, str]
Drafts = tuple[str, ...]  # what each model of a route wrote

_PLAIN_MARKS = dict.fromkeys("‘’‚", "'") | dict.fromkeys("“”„«»", '"') | dict.fromkeys("–—", "-")


class Route:
    """One model, or two with English between them. Between Chinese scripts there is none."""

    def __init__(self, source: str, target: str, models: Sequence[Translator]) -> None:
        self.source, self.target, self.models = source, target, tuple(models)
        self.id = "+".join(dict.fromkeys(model.id for model in models)) or "none"

    @property
    def continues(self) -> bool:
        return bool(self.models) and all(model.continues for model in self.models)

    def fits(self, text: str) -> bool:
        return all(model.fits(text) for model in self.models[:1])

    def knows(self, character: str) -> bool:
        if character.isalpha():  # only the first model reads the source's letters
            return all(self.models[0].knows(c) for c in self._readable(character))
        return all(model.knows(_plain_for(model, character)) for model in self.models)

    async def translate(
        self,
        text: str,
        urgency: Urgency,
        search: SearchOptions,
        drafts: Drafts = (),
        prefix: str = "",
    ) -> tuple[TranslatorOutput, Drafts]:
        """`prefix` is the start of the last model's draft. The English of a pivot stays free."""
        text, outputs = self._readable(text), list[TranslatorOutput]()
        for model, draft in zip(self.models, (*drafts, "", ""), strict=False):
            last = len(outputs) == len(self.models) - 1
            wanted = search if last else replace(search, alternatives=0)
            source = SourceSentence(_plain_for(model, text), draft, prefix if last else "")
            outputs += await model.translate([source], urgency, wanted)
            text = outputs[-1].text
        first, output = outputs[0], outputs[-1]
        if len(outputs) > 1:
            links = _through(first.links, output.links)
            output = replace(output, links=links, runaway=first.runaway or output.runaway)
            if first.confidence and output.confidence:
                output = replace(output, confidence=min(first.confidence, output.confidence))
        if self.target == TRADITIONAL:
            best, *others = (
                chinese.to_chinese_script(t, TRADITIONAL) for t in (text, *output.alternatives)
            )
            output = replace(output, text=best, alternatives=tuple(others))
        return output, tuple(output.text for output in outputs)

    def _readable(self, text: str) -> str:
        """Clients say "zh" of either script, so the text decides."""
        if self.source in CHINESE and (
            self.source == TRADITIONAL or chinese.chinese_script_of(text) == TRADITIONAL
        ):
            return chinese.to_chinese_script(text, SIMPLIFIED)
        return text


class RouteFinder:
    def __init__(self, models: ModelRegistry) -> None:
        self._models = models
        self._loaded: set[str] = set()

    def languages(self) -> set[str]:
        """The base codes that some model reads or writes. Empty where any language will do."""
        return {code for pair in self._models.translation_pairs() or () for code in pair}

    def pairs(self) -> set[Pair]:
        direct = self._models.translation_pairs()
        return set(_connected(None if direct is None else frozenset(direct)))

    def code(self, tag: str) -> str:
        try:
            return canonical(tag)
        except InputError as error:
            raise self._refusal(str(error)) from None

    def connects(self, source: str, target: str) -> bool:
        return bool(_stops(source, target, self._models.translation_pairs()))

    def check(self, source: str, target: str, *, detected: bool) -> None:
        if not self.connects(source, target):
            guess = f"The text seems to be in {language_name(source)}; if not, name its language. "
            pair = f"{language_name(source)} ({source}) to {language_name(target)} ({target})"
            raise self._refusal(f"{guess * detected}There is no model from {pair}.")

    async def find(self, source: str, target: str, named: str | None = None) -> Route:
        """`named` is an experiment's model for this very pair."""
        stops = _stops(source, target, self._models.translation_pairs())
        if source in CHINESE:
            await self.load_scripts(SIMPLIFIED)
        if named:
            model = await self._models.translator(base_code(source), base_code(target), named)
            return Route(source, target, [model])
        models = [await self._models.translator(*pair) for pair in pairwise(stops)]
        return Route(source, target, models)

    async def load_scripts(self, *scripts: str) -> None:
        for script in set(scripts) - self._loaded:
            await asyncio.to_thread(chinese.load_chinese_converter, script)
            self._loaded.add(script)

    def _refusal(self, cause: str) -> InputError:
        direct, offer = self._models.translation_pairs(), "any pair"
        if direct is not None:
            targets, sources = defaultdict(list), defaultdict(list)
            for source, target in sorted(direct):
                targets[source].append(target)
            for source, reached in targets.items():
                sources[", ".join(reached)].append(source)
            groups = [f"{', '.join(starts)} to {ends}" for ends, starts in sources.items()]
            offer = "; ".join([*groups, "zh-Hans to and from zh-Hant"])
            if any(target == PIVOT for _, target in direct):
                offer += "; and these combined through en"
        return InputError(
            f"{cause} Available: {offer}. To add a pair, set --translator to a model or folder "
            "that has it, or to a chat model (--translator llm), which takes any pair.",
            code="unsupported_language",
        )


def _plain_for(model: Translator, text: str) -> str:
    """Mark for mark. As a stand-in, the apostrophe of a word processor's "don’t" would split it."""
    for mark in () if text.isascii() else _PLAIN_MARKS:
        if mark in text and not model.knows(mark):
            text = text.replace(mark, _PLAIN_MARKS[mark])
    return text


@lru_cache(maxsize=4)
def _connected(direct: frozenset[Pair] | None) -> frozenset[Pair]:
    return frozenset(pair for pair in permutations(CODES, 2) if _stops(*pair, direct))


def _stops(source: str, target: str, direct: Set[Pair] | None) -> tuple[str, ...]:
    """The languages that a text passes through, or none if there is no way."""
    source, target = base_code(source), base_code(target)
    if source == target:
        return (source,)
    if direct is None or (source, target) in direct:
        return source, target
    return (source, PIVOT, target) if {(source, PIVOT), (PIVOT, target)} <= direct else ()


def _through(
    first: Sequence[AlignmentLink], second: Sequence[AlignmentLink]
) -> tuple[AlignmentLink, ...]:
    origins = {position: link.source for link in first for position in link.target}
    return tuple(
        AlignmentLink(origins[link.source[-1]], link.target)
        for link in second
        if link.source and link.source[-1] in origins
    )
