"""Recognisers and voices behind a URL, and a user's own classes."""

import asyncio
import io
import socket
import wave
from unittest.mock import create_autospec

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from quickturn import Engine
from quickturn.audio import wire
from quickturn.audio.encoder import StreamEncoder
from quickturn.conversation import events as e
from quickturn.models.external import ExternalRecogniser
from quickturn.models.remote.speech import SPEECH_RATE, decoded
from quickturn.runtime.context import Caller, calling_as
from quickturn.runtime.errors import InputError, ModelError, UpstreamError
from quickturn.server.hosting.runner import hosted
from tests.conversation.calling import calling
from tests.harness.scripted_server import tone
from tests.support import until, words

QUESTION = "What is the capital of France?"


def wav(samples, rate):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(wire.encode(samples, "pcm16"))
    return file.getvalue()


class SpeechServer:
    """Behaves as OpenAI's does with its newer models, and fails on demand."""

    def __init__(self):
        self.forms, self.bodies, self.failures = [], [], 0

    async def models(self, _):
        old = {"id": "whisper-1", "shutdown_date": "2027-02-26"}
        return JSONResponse({"data": [{"id": "gpt-6"}, old, {"id": "gpt-transcribe"}]})

    async def transcribe(self, request):
        async with request.form() as form:
            self.forms.append({name: form.getlist(name) for name in form if name != "file"})
        if form["response_format"] != "json":
            return JSONResponse({"error": {"message": "Use json as response_format."}}, 400)
        return self.failure() or JSONResponse({"text": "Hallo.", "languages": [{"code": "de"}]})

    async def speak(self, request):
        self.bodies.append(await request.json())
        return self.failure() or Response(wav(tone(0.5, 16_000), 16_000), media_type="audio/wav")

    def failure(self):
        self.failures -= 1
        return Response(status_code=500) if self.failures >= 0 else None


@pytest.fixture(scope="module")
def _far():
    far = SpeechServer()
    routes = [
        Route("/v1/models", far.models),
        Route("/v1/audio/transcriptions", far.transcribe, methods=["POST"]),
        Route("/v1/audio/speech", far.speak, methods=["POST"]),
    ]
    with socket.create_server(("127.0.0.1", 0)) as port, hosted(Starlette(routes=routes), port):
        far.url = f"http://127.0.0.1:{port.getsockname()[1]}/v1"
        yield far


@pytest.fixture
def far(_far):
    _far.__init__()
    return _far


def test_another_quickturn_can_be_the_recogniser_and_the_voice(server):
    with Engine(asr=server, voice=f"{server}/v1/audio/speech") as engine:
        speech = engine.speak(QUESTION, sample_rate=16_000)
        transcript = engine.transcribe(speech.samples)
        in_use = {model.job: model.id for model in engine.models.in_use()}
    assert words(transcript.text) == words(QUESTION) and transcript.language == "en"
    starts_s = [word.start_s for word in transcript.segments[0].words]
    assert starts_s == sorted(starts_s) and 0.5 < starts_s[-1] < transcript.duration_s
    assert in_use["recognition"] == "openai/whisper-base"


def test_a_newer_model_is_chosen_and_asked_as_it_needs(far, say):
    with Engine(asr=far.url, asr_extra_body={"keywords": ["Kroms"]}) as engine:
        assert engine.transcribe(say(QUESTION)).language == "de"
        far.forms.clear()
        assert engine.transcribe(say(QUESTION), language="de").text == "Hallo."
    assert far.forms == [
        {
            "model": ["gpt-transcribe"],
            "languages[]": ["de"],
            "response_format": ["json"],
            "keywords[]": ["Kroms"],
        }
    ]


def test_a_voice_is_asked_for_each_sentence_and_once_more_after_a_failure(far):
    far.failures = 1
    with Engine(voice=far.url, voice_model="kokoro") as engine:
        speech = engine.speak("Hello **there**. Goodbye!", voice="nova", speed=1.5)
        far.failures = 2
        with pytest.raises(UpstreamError, match=r"speech server .* answered 500"):
            engine.speak("Hello.")
    assert len(speech.samples) == pytest.approx(speech.sample_rate, rel=0.01)
    asked = {"model": "kokoro", "voice": "nova", "response_format": "wav", "speed": 1.5}
    texts = ["Hello there.", "Hello there.", "Goodbye!"]
    assert far.bodies[:3] == [asked | {"input": text} for text in texts]


async def test_a_private_request_goes_to_no_speech_server_on_another_machine(far, monkeypatch):
    monkeypatch.setattr("quickturn.models.remote.connection.is_loopback", lambda _: False)
    monkeypatch.setattr("quickturn.routing.router.is_loopback_url", lambda _: False)
    with Engine(voice=far.url) as engine:
        with calling_as(Caller(private=True)), pytest.raises(InputError, match="private"):
            await anext(engine.aspeak("A secret."))
        with pytest.raises(InputError, match="speech model is on another machine"):
            await engine.conversation(private=True).__aenter__()
    assert not far.bodies


async def test_a_call_apologises_when_a_speech_server_fails(far, chat_server, say, monkeypatch):
    hear = create_autospec(ExternalRecogniser.hear, side_effect=ExternalRecogniser.hear)
    monkeypatch.setattr(ExternalRecogniser, "hear", hear)
    turn = np.pad(say(QUESTION), (0, 3 * 16_000))
    with Engine(asr=far.url, voice=far.url, llm=chat_server.url, fillers=False) as engine:
        await engine.awarm()
        apology = (await engine.toolbox()).apology
        async for call in calling(engine):
            await call.configure(silence_ms=1000, in_real_time=False, cancel_echo=False)
            await call.conversation.hear(turn)
            answered = await call.until(e.ReplyEnded, microphone=False)
            assert answered.item.text == "It is Paris." and call.all(e.ReplyVisemes)
            assert all(asked.args[2].final for asked in hear.call_args_list)  # and none partial

            far.failures = 100  # the voice first, and then the recogniser
            sounds = len(call.all(e.ReplyAudio))
            call.conversation.add(e.Item("typed", "user", QUESTION))
            await call.conversation.respond()
            assert (await call.until(e.ReplyEnded, 2, microphone=False)).error
            assert len(call.all(e.ReplyAudio)) > sounds

            await call.conversation.hear(np.pad(turn, (2 * 16_000, 0)))
            await asyncio.to_thread(until, lambda events=call.all: len(events(e.ReplyEnded)) == 3)
            assert call.all(e.ReplyEnded)[-1].item.text == apology


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.sampled_from(["wav", "endless wav", "pcm", "flac"]), st.integers(1, 700))
async def test_sound_survives_however_its_stream_is_cut(kind, size):
    samples = tone(0.02, SPEECH_RATE)
    data = wav(samples, SPEECH_RATE)
    if kind == "wav":
        data += b"LIST\x04\0\0\0INFO"
    elif kind == "endless wav":
        data = data[:4] + bytes(4) + data[8:40] + bytes(4) + data[44:]
    elif kind == "pcm":
        data = data[44:]
    else:
        encoder = StreamEncoder("flac", SPEECH_RATE)
        data = encoder.push(samples) + encoder.finish()

    async def chunks():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    heard = np.concatenate([chunk async for chunk in decoded(chunks(), is_raw=kind == "pcm")])
    assert heard == pytest.approx(samples, abs=1e-3)


OWN_CLASSES = """
import numpy as np

class Ears:
    def transcribe(self, samples, hints):
        return hints.prompt or "Some music."

class Mouth:
    sample_rate = 8000

    def speak(self, text, speed):
        for _ in text.split():
            yield np.full(800, 0.5)
"""


def test_a_users_own_classes_can_come_from_a_file(tmp_path, say):
    path = tmp_path / "speech.py"
    path.write_text(OWN_CLASSES)
    with Engine(asr=f"{path}:Ears", voice=f"{path}:Mouth") as engine:
        assert len(engine.speak("One two three.", sample_rate=8000).samples) == 2400
        # A prompt that is only read back is not taken for speech.
        assert engine.transcribe(say(QUESTION), hot_words=["Kroms"]).text == "Some music."
    with Engine(voice=f"{path}:Nose") as engine, pytest.raises(InputError, match="define Nose"):
        engine.speak("Hello.")


def test_a_users_own_objects_may_be_asynchronous_and_are_checked(say):
    class Both:
        sample_rate = 16_000

        async def transcribe(self, samples, hints):
            return "你好"

        async def speak(self, text, speed):
            yield np.ones(160, np.int16)

    with Engine(asr=Both(), voice=Both()) as engine:
        assert engine.transcribe(say(QUESTION)).language == "zh"
        with pytest.raises(ModelError, match="floats"):
            engine.speak("Hello.")
    with Engine(voice=object()) as engine, pytest.raises(InputError, match="needs a sample_rate"):
        engine.speak("Hello.")
