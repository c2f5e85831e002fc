"""Only the last test runs another provider. CI gives it an environment with OpenVINO."""

import numpy as np
import onnxruntime
import pytest

from quickturn.engine import Engine
from quickturn.models.onnx import session
from quickturn.models.onnx.rewriting import for_openvino
from quickturn.runtime.errors import InputError
from tests.support import MODELS, words
from tests.translating import T5

AVAILABLE = onnxruntime.get_available_providers()


@pytest.mark.parametrize(
    ("provider", "remedy"),
    [
        ("cuda", "onnxruntime-gpu"),
        ("tensorrt", "TensorRT's libraries"),
        ("openvino", "onnxruntime-openvino"),
        ("coreml", "macOS"),
    ],
)
def test_a_missing_provider_says_what_to_install(provider, remedy):
    if any(provider in name.lower() for name in AVAILABLE):
        pytest.skip("it is installed")
    with pytest.raises(InputError, match=remedy):
        Engine(provider=provider)


def test_a_provider_that_does_not_start_is_not_quietly_replaced_by_the_cpu(monkeypatch):
    monkeypatch.setattr(session, "_PROVIDER_NAMES", {"coreml": "AbsentExecutionProvider"})
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["AbsentExecutionProvider"])
    with pytest.raises(InputError, match="did not start"):
        Engine(provider="coreml")


def test_graphs_rewritten_for_openvino_and_unbound_runs_change_no_result(
    engine, translating, say, monkeypatch
):
    def results(hearing, translating):
        texts = ["Where is my parcel?", "The invoice that you sent last week is wrong."]
        return (
            hearing.transcribe(say(texts[0])).text,
            [translating.translate(t, to="de", source="en", cache=False).text for t in texts],
        )

    def as_a_device(path, options, on_cpu):
        return onnxruntime.InferenceSession(for_openvino(path), options), False

    expected = results(engine, translating)
    monkeypatch.setattr("quickturn.models.onnx.session.open_session", as_a_device)
    with Engine(**MODELS, translator=T5) as rewritten:
        assert results(rewritten, rewritten) == expected


@pytest.mark.skipif("OpenVINOExecutionProvider" not in AVAILABLE, reason="needs that build")
def test_openvino_speaks_hears_and_translates():
    with Engine(**MODELS, translator=T5, provider="openvino") as engine:
        sound = engine.speak("What is the capital of France?", sample_rate=16_000).samples
        assert np.isfinite(sound).all() and "france" in words(engine.transcribe(sound).text)
        assert "Paket" in engine.translate("Where is my package?", to="de", source="en").text
        used = {model.job for model in engine.models.in_use() if "openvino" in model.provider}
        assert used == {"speech", "recognition", "translation"}
