"""Which models take a text from one language to another, and running them in a row."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise, permutations

from quickturn.models.registry import ModelRegistry
from quickturn.models.store.sources import uses_traditional
from quickturn.models.translator import (
    AlignmentLink,
    SearchOptions,
    SourceSentence,
    Translator,
    TranslatorOutput,
)
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Urgency
from quickturn.text.languages import (
    CHINESE,
    CODES,
    SIMPLIFIED,
    TRADITIONAL,
    base_code,
    canonical,
    language_name,
)
from quickturn.text.scripts import (
    chinese_script_of,
    load_chinese_converter,
    regional_words,
    to_chinese_script,
)

PIVOT = "en"
Pair = tuple[str, str]  # a source and a target language
EarlierOutputs = tuple[str, ...]  # what each model of a route wrote

_PLAIN_MARKS = dict.fromkeys("‘’‚", "'") | dict.fromkeys("“”„«»", '"') | dict.fromkeys("–—", "-")


class Route:
    """A pair's models: one, two with English between them, or none between Chinese scripts."""

    def __init__(
        self, source: str, target: str, models: Sequence[Translator], region: str = ""
    ) -> None:
        """`region` is that of Traditional Chinese, whose vocabulary the output then takes."""
        self.source = source
        self.target = target
        self.models = tuple(models)
        self.region = region
        self.id = "+".join(dict.fromkeys(model.id for model in models)) or "none"

    @property
    def continues(self) -> bool:
        """Whether every model can go on from a given start, as live translation needs."""
        return bool(self.models) and all(model.continues for model in self.models)

    def fits(self, text: str) -> bool:
        """Whether the first model translates a sentence of this length well."""
        return not self.models or self.models[0].fits(text)

    def knows(self, character: str) -> bool:
        """Whether the character survives the vocabulary of each model that reads it."""
        if character.isalpha():  # only the first model reads the source's letters
            return all(map(self.models[0].knows, self._in_model_script(character)))
        return all(model.knows(_with_plain_marks(character, model)) for model in self.models)

    async def translate(
        self,
        text: str,
        urgency: Urgency,
        search: SearchOptions,
        drafts: EarlierOutputs = (),
        prefix: str = "",
    ) -> tuple[TranslatorOutput, EarlierOutputs]:
        """Run a sentence through the models. Returns the result, and what each model wrote.

        The last model's output must start with `prefix`. The English of a pivot stays free.
        """
        text = self._in_model_script(text)
        outputs: list[TranslatorOutput] = []
        for index, model in enumerate(self.models):
            is_last = index == len(self.models) - 1
            draft = drafts[index] if index < len(drafts) else ""
            source = SourceSentence(
                _with_plain_marks(text, model), draft, prefix if is_last else ""
            )
            wanted = search if is_last else replace(search, alternatives=0)
            outputs += await model.translate([source], urgency, wanted)
            text = outputs[-1].text
        result = outputs[0] if len(outputs) == 1 else _through_pivot(*outputs)
        return self._in_target_script(result), tuple(output.text for output in outputs)

    def _in_model_script(self, text: str) -> str:
        """Write Chinese as the model reads it. Clients say "zh" of either script."""
        if self.source not in CHINESE:
            return text
        is_traditional = self.source == TRADITIONAL or chinese_script_of(text) == TRADITIONAL
        if self.models and uses_traditional(self.models[0].id):
            return text if is_traditional else to_chinese_script(text, TRADITIONAL)
        return to_chinese_script(text, SIMPLIFIED) if is_traditional else text

    def _in_target_script(self, output: TranslatorOutput) -> TranslatorOutput:
        """Write a model's Chinese in the script and the vocabulary that were asked for."""
        if self.target in CHINESE and self.models and uses_traditional(self.models[-1].id):
            if self.target == TRADITIONAL and self.region in ("", "TW"):
                return output
            simplify = partial(to_chinese_script, script=SIMPLIFIED)
            alternatives = tuple(map(simplify, output.alternatives))
            output = replace(output, text=simplify(output.text), alternatives=alternatives)
        return _in_traditional(output, self.region) if self.target == TRADITIONAL else output


class RouteFinder:
    """Knows which pairs the local models offer, and loads the route for one."""

    def __init__(self, models: ModelRegistry) -> None:
        self._models = models
        self._loaded_scripts: set[tuple[str, str]] = set()

    def languages(self) -> set[str]:
        """Return the base codes that some model reads or writes: none if any language will do."""
        return {code for pair in self._models.translation_pairs() or () for code in pair}

    def takes_any_pair(self) -> bool:
        """Whether the translator is a chat model."""
        return self._models.translation_pairs() is None

    def pairs(self) -> set[Pair]:
        """Return every pair that has a route."""
        direct = self._models.translation_pairs()
        return set(_connected_pairs(None if direct is None else frozenset(direct)))

    def code(self, tag: str) -> str:
        """Return a tag's canonical code, or raise an error that lists the pairs on offer."""
        try:
            return canonical(tag)
        except InputError as error:
            raise self._unsupported(str(error)) from None

    def connects(self, source: str, target: str) -> bool:
        """Whether the pair has a route."""
        return bool(_languages_on_route(source, target, self._models.translation_pairs()))

    def check(self, source: str, target: str, *, detected: bool) -> None:
        """Raise `InputError` if the pair has no route. `detected` says the source is a guess."""
        if self.connects(source, target):
            return
        pair = f"{language_name(source)} ({source}) to {language_name(target)} ({target})"
        cause = f"There is no model from {pair}."
        if detected:
            guess = f"The text seems to be in {language_name(source)}; if not, name its language."
            cause = f"{guess} {cause}"
        raise self._unsupported(cause)

    async def find(self, source: str, target: str, model_name: str | None = None) -> Route:
        """Load the pair's route. `model_name` is an experiment's model for this very pair."""
        languages = _languages_on_route(source, target, self._models.translation_pairs())
        if source in CHINESE:
            await self.load_script(SIMPLIFIED)
        if model_name:
            model = await self._models.translator(base_code(source), base_code(target), model_name)
            return Route(source, target, [model])
        models = [await self._models.translator(*pair) for pair in pairwise(languages)]
        return Route(source, target, models)

    async def load_script(self, script: str, region: str = "") -> None:
        """Load the converter to a Chinese script, off the event loop."""
        if (script, region) not in self._loaded_scripts:
            await asyncio.to_thread(load_chinese_converter, script, region)
            self._loaded_scripts.add((script, region))

    def _unsupported(self, cause: str) -> InputError:
        offer = _describe_offer(self._models.translation_pairs())
        return InputError(
            f"{cause} Available: {offer}. To add a pair, set --translator to a model or folder "
            "that has it, or to a chat model (--translator llm), which takes any pair.",
            code="unsupported_language",
        )


def _describe_offer(direct: Set[Pair] | None) -> str:
    """List the models' pairs briefly, as in "en to de, fr; de, fr to en"."""
    if direct is None:
        return "any pair"
    targets_of = defaultdict(list)
    for source, target in sorted(direct):
        targets_of[source].append(target)
    sources_of = defaultdict(list)
    for source, targets in targets_of.items():
        sources_of[", ".join(targets)].append(source)
    groups = [f"{', '.join(sources)} to {ends}" for ends, sources in sources_of.items()]
    groups.append("zh-Hans to and from zh-Hant")
    if any(target == PIVOT for _, target in direct):
        groups.append("and these combined through en")
    return "; ".join(groups)


def _in_traditional(output: TranslatorOutput, region: str) -> TranslatorOutput:
    """Convert a model's Simplified Chinese, and move its links where a word's length changes."""
    changes = regional_words(output.text, TRADITIONAL, region) if output.links else []

    def moved(position: int) -> int:
        growths = (len(new) - (end - start) for start, end, new in changes if end <= position)
        return position + sum(growths)

    return replace(
        output,
        text=to_chinese_script(output.text, TRADITIONAL, region),
        alternatives=tuple(to_chinese_script(a, TRADITIONAL, region) for a in output.alternatives),
        links=tuple(
            AlignmentLink(link.source, range(moved(link.target.start), moved(link.target.stop)))
            for link in output.links
        ),
    )


def _with_plain_marks(text: str, model: Translator) -> str:
    """Replace the curly quotes and dashes that a model lacks by plain ones, mark for mark.

    Masking them instead would split a word processor's "don’t".
    """
    if text.isascii():
        return text
    for mark, plain in _PLAIN_MARKS.items():
        if mark in text and not model.knows(mark):
            text = text.replace(mark, plain)
    return text


@lru_cache(maxsize=4)
def _connected_pairs(direct: frozenset[Pair] | None) -> frozenset[Pair]:
    return frozenset(pair for pair in permutations(CODES, 2) if _languages_on_route(*pair, direct))


def _languages_on_route(source: str, target: str, direct: Set[Pair] | None) -> tuple[str, ...]:
    """Return the base codes that a text passes through, or none if there is no route.

    `direct` has the pairs that one model translates, and is None if a model takes any pair.
    """
    source = base_code(source)
    target = base_code(target)
    if source == target:
        return (source,)
    if direct is None or (source, target) in direct:
        return source, target
    if (source, PIVOT) in direct and (PIVOT, target) in direct:
        return source, PIVOT, target
    return ()


def _through_pivot(first: TranslatorOutput, second: TranslatorOutput) -> TranslatorOutput:
    """Return the second model's output, linked to the first's source and as doubtful as either."""
    origins = {position: link.source for link in first.links for position in link.target}
    links = tuple(
        AlignmentLink(origins[link.source[-1]], link.target)
        for link in second.links
        if link.source and link.source[-1] in origins
    )
    confidence = second.confidence
    if first.confidence and confidence:
        confidence = min(first.confidence, confidence)
    runaway = first.runaway or second.runaway
    return replace(second, links=links, runaway=runaway, confidence=confidence)
