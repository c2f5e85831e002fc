"""Compares a translation model in int8 with the same model in float32, on the user's sentences.

Only `quickturn models compare` imports this, as sacrebleu comes with an extra.
"""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from sacrebleu import corpus_chrf

from quickturn.models.batching import BatchedTranslator, SentenceBatcher
from quickturn.models.pairs import describe_missing, offered_pairs
from quickturn.models.store import ModelStore
from quickturn.models.store.families import builder_for, load_translation
from quickturn.models.store.progress import progress
from quickturn.models.translator import Pair, SourceSentence
from quickturn.runtime.errors import InputError
from quickturn.runtime.machine import default_threads
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.settings import Settings


@dataclass(frozen=True)
class ComparisonSample:
    """The sentences to translate, with their reference translations if the user has them."""

    sources: list[str]
    references: list[str]  # one for each source, or none


@dataclass(frozen=True)
class PrecisionComparison:
    """The translations of the same sentences at each precision."""

    int8: list[str]
    float32: list[str]


def read_sample(text: str) -> ComparisonSample:
    """Parse a sentence a line. If the first has a tab and a reference after it, all must."""
    sample = ComparisonSample([], [])
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        source, *references = (field.strip() for field in line.rstrip().split("\t"))
        has_references = bool(sample.references if sample.sources else references)
        if not source or len(references) != (1 if has_references else 0):
            wanted = "a sentence, a tab and its translation" if has_references else "no tab"
            raise InputError(f"Line {number} of the sample should have {wanted}.")
        sample.sources.append(source)
        sample.references.extend(references)
    if not sample.sources:
        raise InputError("The sample has no sentences.")
    return sample


def chrf(outputs: Sequence[str], references: Sequence[str]) -> float:
    """Return the corpus chrF score, from 0 to 100."""
    return float(corpus_chrf(outputs, [references]).score)


def compare(
    settings: Settings, name: str, pair: Pair, sentences: Sequence[str]
) -> PrecisionComparison:
    """Translate the sentences with the cached int8 model, and with a temporary float32 build."""
    store = ModelStore(settings)
    offered = offered_pairs(name, store)
    if offered is not None:
        if pair not in offered:
            raise InputError(describe_missing(pair, offered))
        name = offered[pair] or name

    def translate(folder: Path, kind: str) -> list[str]:
        model = load_translation(folder, settings.threads or default_threads())
        model.check_pair(pair)
        with closing(Scheduler()) as scheduler, progress(f"Translating in {kind}"):
            translator = BatchedTranslator(name, pair, SentenceBatcher(model, scheduler))
            outputs = asyncio.run(
                translator.translate(list(map(SourceSentence, sentences)), Urgency.BULK)
            )
        return [output.text for output in outputs]

    int8 = translate(store.path(name, "translation"), "int8")
    # In the cache, because a system's temporary folder is often held in memory.
    with TemporaryDirectory(dir=settings.cache, ignore_cleanup_errors=True) as folder:
        with store.original(name) as original, progress(f"Building {name} in float32"):
            builder = builder_for(original, "translation")
            assert builder, "every translation model is built"
            import_module(builder.module).build(original, Path(folder), int8=False)
        return PrecisionComparison(int8, translate(Path(folder), "float32"))
