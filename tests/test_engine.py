import os
import subprocess
import sys

import numpy as np
import pytest

from quickturn import Engine
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.store import EXPERIMENTS_FILE
from tests.support import CALLER_VOICE, MODELS, words


def test_speech_is_saved_and_heard_again(engine, tmp_path):
    engine.speak("The garden is full of flowers.").save(path := tmp_path / "garden.mp3")
    assert words(engine.transcribe(path).text) == words("The garden is full of flowers.")
    assert engine.transcribe(path.read_bytes()) == engine.transcribe(str(path))


def test_speed_changes_the_length(engine):
    slow, quick = (len(engine.speak("Slow and quick.", speed=s).samples) for s in (0.7, 1.5))
    assert slow > 1.4 * quick


def test_chat_takes_a_question_or_messages(engine):
    question = "What is the capital of France?"
    assert "Paris" in "".join(engine.chat(question))
    assert "Paris" in "".join(engine.chat([{"role": "user", "content": question}]))
    with pytest.raises(InputError, match="role"):
        list(engine.chat([{"role": "narrator", "content": question}]))


@pytest.mark.parametrize("samples", [np.zeros((16_000, 2), np.float32), np.zeros(16_000, np.int16)])
def test_samples_of_the_wrong_kind_are_refused(engine, samples):
    with pytest.raises(InputError, match="one channel of floats"):
        engine.transcribe(samples)


@pytest.mark.parametrize(
    "name", ["/etc/passwd", "en_GB-cori-high/../x", "http://127.0.0.1:1/v.onnx"]
)
def test_a_voice_cannot_name_a_file_or_a_download(engine, name):
    with pytest.raises(InputError, match="There is no voice"):
        engine.speak("Hello.", voice=name)


def test_a_second_voice_can_be_the_first_one_used(say):
    with Engine() as engine:
        engine.speak("Hello.", voice=CALLER_VOICE)
        assert [model.id for model in engine.models.in_use()] == [CALLER_VOICE]


def test_a_named_model_is_never_swapped(tmp_path):
    with (
        Engine(asr=str(tmp_path / "missing")) as engine,
        pytest.raises(ModelError, match="missing"),
    ):
        engine.transcribe(np.zeros(1600, np.float32))


def test_a_program_may_end_in_the_middle_of_a_reply():
    program = f"""
from quickturn import Engine
stream = Engine(**{MODELS!r}).chat("Tell me a story. " * 20)
print(bool(next(stream)))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=90
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")


def test_onnx_runtime_keeps_no_telemetry(tmp_path):
    variables = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    variables |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    code = "import quickturn.models.onnx.session, onnxruntime; onnxruntime.SessionOptions()"
    subprocess.run([sys.executable, "-c", code], env=variables, check=True)
    assert not list(tmp_path.iterdir())


def test_translating_text_imports_nothing_that_only_speech_needs():
    code = "import sys, quickturn.engine, quickturn.translation.service; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"av", "quickturn.tts.synthesiser", "quickturn.conversation.events"} & set(imported)


def test_routing_is_absent_until_there_is_a_remote_or_an_experiment(tmp_path):
    with Engine(home=tmp_path) as plain:
        assert plain.active_router() is None
        (tmp_path / EXPERIMENTS_FILE).touch()  # as another process would
        assert plain.active_router() is plain.routing
    for settings in {"remote": "http://127.0.0.1:1"}, {"llm": "http://127.0.0.1:1/v1"}:
        with Engine(home=tmp_path / "other", **settings) as routed:
            assert routed.active_router()
