"""Loads a built model of any family."""

import json
from difflib import SequenceMatcher
from pathlib import Path
from statistics import mean

from quickturn.models.batching import BatchModel
from quickturn.models.layouts import sherpa_files
from quickturn.models.marian import FxTranslateFallback, Marian
from quickturn.models.onnx.session import Interruption
from quickturn.models.piper import Piper
from quickturn.models.recogniser import Recogniser
from quickturn.models.seq2seq import Seq2SeqModel
from quickturn.models.t5 import T5
from quickturn.models.translator import GREEDY, SourceSentence
from quickturn.models.voice import Voice
from quickturn.models.whisper.model import Whisper
from quickturn.runtime.errors import ModelError
from quickturn.runtime.scheduler import run_now


def load_recogniser(path: Path, threads: int) -> Recogniser:
    if files := sherpa_files(path):
        from quickturn.models.sherpa import Sherpa

        return Sherpa(files, threads)
    return Whisper(path, threads)


def load_voice(folder: Path, threads: int) -> Voice:
    """The Chinese ones are imported only if needed, as their dictionaries are large."""
    if (folder / "kokoro.json").is_file():
        from quickturn.models.kokoro import Kokoro

        return Kokoro(folder, threads)
    if "pinyin" in json.loads((folder / "voice.json").read_bytes()).get("phoneme_type", "").lower():
        from quickturn.models.piper_pinyin import PinyinPiper

        return PinyinPiper(folder, threads)
    return Piper(folder, threads)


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
