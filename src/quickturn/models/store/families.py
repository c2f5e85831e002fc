"""The model families: how to tell each from its files, what builds it and what loads it.

A family's module is imported only when one of its models loads, because each brings heavy
libraries. Its builder is imported only by the process that `run_builder` starts.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from quickturn.models.layouts import SHERPA_TOKENS, is_piper_voice, marian_models, sherpa_files
from quickturn.models.onnx.providers import graphs_of, is_for_gpu
from quickturn.models.store.catalog import ModelJob
from quickturn.runtime.errors import ModelError, QuickturnError

if TYPE_CHECKING:
    from quickturn.models.batching import BatchModel
    from quickturn.models.recogniser import Recogniser
    from quickturn.models.voice import Voice

_REFUSED_STATUS = 3  # the exit status of a builder that has printed why it refuses a model


@dataclass(frozen=True)
class Builder:
    """What turns one family's downloaded files into those that it runs on."""

    job: ModelJob
    module: str  # has `build(source, target)`
    accepts: Callable[[Path], object] = lambda source: True
    result: str = ""  # the file to load; empty for the whole folder


# A source goes to the first builder of its job that accepts it.
BUILDERS = (
    Builder("recognition", "quickturn.models.whisper.build"),
    Builder("speech", "quickturn.models.piper_build", accepts=is_piper_voice),
    Builder("speech", "quickturn.models.kokoro_build"),
    Builder("voice_activity", "quickturn.models.silero_build"),
    Builder("chat", "quickturn.models.llama.build", result="model.gguf"),
    Builder("embedding", "quickturn.models.embedder_build"),
    Builder("ocr", "quickturn.models.ppocr_build"),
    Builder("translation", "quickturn.models.marian_build", accepts=marian_models),
    Builder("translation", "quickturn.models.t5_build"),
)

# Raise a job's number when one of its builders' output changes, and cached builds are made again.
BUILD_FORMATS: dict[ModelJob, int] = {
    "recognition": 4,
    "speech": 3,
    "voice_activity": 1,
    "chat": 1,
    "embedding": 1,
    "ocr": 1,
    "translation": 3,
}
# The earlier formats that still load, so that a machine with no network keeps its models.
EARLIER_FORMATS: dict[ModelJob, tuple[int, ...]] = {"recognition": (3,), "speech": (2,)}
# The jobs whose builders take `float16=True`, and the formats of the graphs that it adds.
FLOAT16_FORMATS: dict[ModelJob, int] = {"recognition": 1, "speech": 1, "ocr": 1, "translation": 1}

# By the `model_type` in a checkpoint's config.json.
MODEL_TYPES: dict[str, ModelJob] = {
    "whisper": "recognition",
    "t5": "translation",
    "bert": "embedding",
    "llama": "chat",
    "mistral": "chat",
    "qwen2": "chat",
    "qwen3": "chat",
}


def load_recogniser(path: Path, threads: int) -> "Recogniser":
    """Load a built recogniser of any family."""
    if files := sherpa_files(path):
        from quickturn.models.sherpa import Sherpa

        return Sherpa(files, threads)
    if is_for_gpu(graphs := graphs_of(path)):
        from quickturn.models.whisper.gpu import GpuWhisper

        return GpuWhisper(path, graphs)
    from quickturn.models.whisper.model import Whisper

    return Whisper(path, threads)


def load_voice(folder: Path, threads: int) -> "Voice":
    """Load a built voice of any family."""
    if (folder / "kokoro.json").is_file():
        from quickturn.models.kokoro import Kokoro

        return Kokoro(folder, threads)
    config = json.loads((folder / "voice.json").read_bytes())
    if "pinyin" in config.get("phoneme_type", "").lower():
        from quickturn.models.piper_pinyin import PinyinPiper

        return PinyinPiper(folder, threads)
    from quickturn.models.piper import Piper

    return Piper(folder, threads)


def load_translation(folder: Path, threads: int) -> "BatchModel":
    """Load a built translation model of any family."""
    if (folder / "marian.json").exists():
        from quickturn.models.marian import load_marian

        return load_marian(folder, threads)
    from quickturn.models.t5 import load_t5

    return load_t5(folder, threads)


def job_of(name: str, source: Path, wanted: ModelJob | None) -> ModelJob:
    """Tell a model's job from its files, and refuse it if that is not the `wanted` one."""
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
    elif is_piper_voice(source):
        found = "speech"
    elif wanted in ("voice_activity", "turn_end"):
        found = wanted
    else:
        raise ModelError(f"{name} is not a Piper voice: {source.name}.json is not beside it.")
    return expect_job(name, found, wanted)


def expect_job(name: str, found: ModelJob, wanted: ModelJob | None) -> ModelJob:
    """Return the job that was `found`, or refuse the model if another is `wanted`."""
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


def builder_for(source: Path, job: ModelJob) -> Builder | None:
    """Return the builder for a model's files, or None if they are loaded as they are."""
    is_gguf = source.suffix.lower() == ".gguf" and source.is_file()
    if is_gguf or sherpa_files(source):
        return None
    return next((each for each in BUILDERS if each.job == job and each.accepts(source)), None)


def run_builder(
    builder: Builder, name: str, source: Path, target: Path, *, float16: bool = False
) -> None:
    """Build a model in a child process, so that the memory it takes never stays in the server."""
    program = f"from {__name__} import _build_in_child; _build_in_child()"
    arguments = [builder.module, str(source), str(target), *(["float16"] if float16 else [])]
    done = subprocess.run(
        # -P: a file in the working directory must not shadow a library.
        [sys.executable, "-P", "-X", "utf8", "-c", program, *arguments],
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
        output = done.stdout if done.returncode == _REFUSED_STATUS else done.stderr
        last_line = output.strip().rpartition("\n")[2]
        cause = last_line or f"exit status {done.returncode}."
    raise ModelError(f"Cannot build {name}: {cause}")


def _build_in_child() -> None:
    module, source, target, *flags = sys.argv[1:]
    if hasattr(os, "nice"):
        os.nice(10)  # a server may be talking meanwhile
    try:
        import_module(module).build(Path(source), Path(target), **dict.fromkeys(flags, True))
    except QuickturnError as error:
        print("\n" + " ".join(str(error).split()))  # the parent reads the last line
        sys.exit(_REFUSED_STATUS)
