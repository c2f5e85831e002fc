"""Model families."""

import importlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from statistics import mean

from quickturn.models.batching import BatchModel
from quickturn.models.layouts import SHERPA_TOKENS, marian_models, sherpa_files
from quickturn.models.marian import FxTranslateFallback, Marian
from quickturn.models.onnx.session import Interruption
from quickturn.models.piper import Piper
from quickturn.models.recogniser import Recogniser
from quickturn.models.seq2seq import Seq2SeqModel
from quickturn.models.store.catalog import ModelJob
from quickturn.models.t5 import T5
from quickturn.models.translator import GREEDY, SourceSentence
from quickturn.models.voice import Voice
from quickturn.models.whisper.model import Whisper
from quickturn.runtime.errors import ModelError, QuickturnError
from quickturn.runtime.scheduler import run_now


@dataclass(frozen=True)
class Builder:
    module: str  # has `build(source, target)`
    format: int  # raise it when the output changes, and cached builds are made again
    result: str = ""  # the file to load; empty for the whole folder


BUILDERS: dict[ModelJob, Builder] = {
    "recognition": Builder("quickturn.models.whisper.build", format=3),
    "speech": Builder("quickturn.models.voice_build", format=2),
    "voice_activity": Builder("quickturn.models.silero_build", format=1),
    "chat": Builder("quickturn.models.llama.build", format=1, result="model.gguf"),
    "embedding": Builder("quickturn.models.embedder_build", format=1),
    "ocr": Builder("quickturn.models.ppocr_build", format=1),
    "translation": Builder("quickturn.models.translation_build", format=3),
}

MODEL_TYPES: dict[str, ModelJob] = {
    "whisper": "recognition",
    "t5": "translation",
    "bert": "embedding",
    "llama": "chat",
    "mistral": "chat",
    "qwen2": "chat",
    "qwen3": "chat",
}


def builder_for(source: Path, job: ModelJob) -> Builder | None:
    """None where the file is loaded as it is."""
    ready = (source.suffix.lower() == ".gguf" and source.is_file()) or sherpa_files(source)
    return None if ready else BUILDERS.get(job)


def job_of(name: str, source: Path, wanted: ModelJob | None) -> ModelJob:
    if marian_models(source):
        found: ModelJob = "translation"
    elif sherpa_files(source):
        found = "recognition"
    elif source.is_dir() and (source / SHERPA_TOKENS).is_file():
        raise ModelError(f"Of sherpa-onnx's models only SenseVoice and Moonshine work, not {name}.")
    elif source.is_dir():
        found = _job_of_config(name, source / "config.json")
    elif source.suffix.lower() == ".gguf":
        found = "chat"
    elif source.suffix.lower() != ".onnx":
        raise ModelError(
            f"{name} is not a model. Give a .gguf file, a Piper voice's .onnx file, "
            "or a folder with config.json and safetensors weights, with Firefox models, "
            "or with SenseVoice or Moonshine for sherpa-onnx."
        )
    elif source.with_name(source.name + ".json").is_file():
        found = "speech"
    elif wanted in ("voice_activity", "turn_end"):
        found = wanted
    else:
        raise ModelError(f"{name} is not a Piper voice: {source.name}.json is not beside it.")
    return expect_job(name, found, wanted)


def expect_job(name: str, found: ModelJob, wanted: ModelJob | None) -> ModelJob:
    if wanted not in (None, found):
        raise ModelError(f"{name} is a {found} model, not a {wanted} model.")
    return found


def _job_of_config(name: str, config: Path) -> ModelJob:
    try:
        model_type = str(json.loads(config.read_bytes())["model_type"])
    except (OSError, ValueError, KeyError, TypeError):
        raise ModelError(f"{name} has no config.json that names a model_type.") from None
    if model_type not in MODEL_TYPES:
        raise ModelError(
            f"{name} is a '{model_type}' model, and only {', '.join(MODEL_TYPES)} can be built. "
            "For another chat model, name a GGUF file or repository."
        )
    return MODEL_TYPES[model_type]


_REFUSED = 3


def run_builder(module: str, name: str, source: Path, target: Path) -> None:
    done = subprocess.run(
        # -P: a file in the working directory must not shadow a library.
        [sys.executable, "-P", "-X", "utf8", "-m", __name__, module, source, target],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode == 0:
        return
    if done.returncode < 0:
        cause = f"stopped by signal {-done.returncode}; the machine may be out of memory."
    else:
        output = done.stdout if done.returncode == _REFUSED else done.stderr
        cause = output.strip().rpartition("\n")[2] or f"exit status {done.returncode}."
    raise ModelError(f"Cannot build {name}: {cause}")


def main(module: str, source: str, target: str) -> None:
    if hasattr(os, "nice"):
        os.nice(10)  # a server may be talking meanwhile
    try:
        importlib.import_module(module).build(Path(source), Path(target))
    except QuickturnError as error:
        print("\n" + " ".join(str(error).split()))
        sys.exit(_REFUSED)


if __name__ == "__main__":
    main(*sys.argv[1:])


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
