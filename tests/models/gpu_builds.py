"""Builds of the smallest models for a GPU, and a CPU that poses as one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageDraw

from quickturn.models.onnx import providers
from quickturn.models.store import ModelStore
from quickturn.runtime.settings import Settings

WHISPER = "openai/whisper-tiny"
PIPER = "en_US-ljspeech-medium"
KOKORO = "kokoro-82m"
OCR = "pp-ocrv6-small"

LIBRARY = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
needs_gpu_build = pytest.mark.skipif(not LIBRARY.exists(), reason="needs onnxruntime-gpu on Linux")


def gpu_cache() -> Path:
    """A cache of its own, so that no model is rebuilt under another test's engine."""
    return Settings().cache / "tests" / "gpu"


def built(name: str | Path) -> Path:
    return ModelStore(Settings(cache=gpu_cache(), provider="cuda")).path(str(name))


@contextmanager
def cpu_as_gpu() -> Iterator[None]:
    """Run the GPU's graphs and its code, I/O binding and all, on the CPU device."""
    device = providers.Device(((providers.CPU, {}),), "cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(providers, "_device", device)
        patch.setattr(providers, "_chosen", "cuda")
        patch.setattr(providers, "_device_of", lambda *_: device)
        patch.setattr(providers, "_why_unusable", lambda _: None)
        yield


def printed(text: str) -> np.ndarray:
    line = Image.new("RGB", (384, 64), "white")
    ImageDraw.Draw(line).text((8, 8), text, "black", font_size=32)
    return np.asarray(line)
