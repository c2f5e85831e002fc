"""How to tell a model's family from its files, and what builds it."""

import json
from dataclasses import dataclass
from pathlib import Path

from quickturn.models.layouts import SHERPA_TOKENS, marian_models, sherpa_files
from quickturn.models.store.catalog import ModelJob
from quickturn.runtime.errors import ModelError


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
