"""Loads a built translation model of either family."""

from difflib import SequenceMatcher
from pathlib import Path
from statistics import mean

from quickturn.models.graphs.sessions import Interruption
from quickturn.models.translation.batching import BatchModel
from quickturn.models.translation.marian import Marian
from quickturn.models.translation.marian_reference import FxTranslateFallback
from quickturn.models.translation.sentences import Seq2SeqModel
from quickturn.models.translation.t5 import T5
from quickturn.models.translation.translator import GREEDY, SourceSentence
from quickturn.runtime.errors import ModelError
from quickturn.runtime.scheduler import run_now

# Rounding changes a word here and there: sound graphs score over 0.95, and broken ones under 0.5.
MIN_AGREEMENT = 0.8


def load_translation(folder: Path, threads: int) -> BatchModel:
    if not (folder / "marian.json").exists():
        return Seq2SeqModel(T5(folder, threads), threads)
    try:
        network = Marian(folder, threads)
        if (score := agreement(Seq2SeqModel(network), network.config.expected)) >= MIN_AGREEMENT:
            return Seq2SeqModel(network, threads)
        cause = f"its graphs agree with fxtranslate on only {score:.0%} of the text"
    except ModelError as error:
        cause = str(error).rstrip(".")
    return FxTranslateFallback(
        folder,
        f"Running on fxtranslate, which is slower and has no beam or alignments, because the "
        f"self-check failed: {cause}. It is checked again at each start.",
    )


def agreement(model: BatchModel, expected: dict[str, str]) -> float:
    sources = [(("", ""), SourceSentence(text)) for text in expected]
    outputs = run_now(model.translate(sources, GREEDY, Interruption()))
    return mean(
        SequenceMatcher(None, output.text, text, autojunk=False).ratio()
        for output, text in zip(outputs, expected.values(), strict=True)
    )
