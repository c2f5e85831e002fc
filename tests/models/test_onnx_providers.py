"""Choosing a provider. `test_float16.py` runs the GPU's code, and `test_cuda.py` its provider."""

import onnxruntime
import pytest

from quickturn.engine import Engine
from quickturn.models.onnx import providers
from quickturn.runtime.errors import InputError

AVAILABLE = onnxruntime.get_available_providers()


@pytest.mark.parametrize(
    ("provider", "remedy"),
    [("cuda", r"quickturn\[gpu\]"), ("tensorrt", "TensorRT's libraries"), ("coreml", "macOS")],
)
def test_a_missing_provider_says_what_to_install(provider, remedy):
    if any(provider in name.lower() for name in AVAILABLE):
        pytest.skip("it is installed")
    with pytest.raises(InputError, match=remedy):
        Engine(provider=provider)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_is_not_quietly_replaced_by_the_cpu(monkeypatch):
    monkeypatch.setitem(providers._NAMES, "coreml", "AbsentExecutionProvider")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["AbsentExecutionProvider"])
    with pytest.raises(InputError, match="did not start"):
        Engine(provider="coreml")


def test_an_overwritten_gpu_build_gives_the_command_that_mends_it(monkeypatch, caplog):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [providers.CPU])
    monkeypatch.setattr(providers, "_gpu_build", lambda: "1.32.0")
    monkeypatch.setattr(providers.ctypes, "CDLL", lambda _driver: None)
    remedy = "pip install --force-reinstall --no-deps onnxruntime-gpu==1.32.0"
    with pytest.raises(InputError, match=remedy):
        Engine(provider="cuda")
    assert not providers._finds_gpu.__wrapped__()
    assert "Models run on the CPU" in caplog.text and remedy in caplog.text
