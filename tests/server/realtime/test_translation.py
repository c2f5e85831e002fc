"""Translation sessions, through the official client and its event types."""

import base64

import numpy as np
import openai
import pytest
from openai.types.realtime import RealtimeTranslationServerEvent
from pydantic import TypeAdapter

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, resample, silence
from quickturn.engine import Engine
from tests.server.realtime.official_client import joined, packed, read_until
from tests.serving import running
from tests.support import MODELS, SHARED_DATA, needs_shared, words

TRANSLATION_EVENT = TypeAdapter(RealtimeTranslationServerEvent)


@pytest.fixture(scope="module")
def interpreting(firefox_pair):
    models = {"asr": MODELS["asr"], "voice": MODELS["voice"], "translator": str(firefox_pair)}
    with Engine(only="interpret", **models) as engine:
        engine.warm()
        with running(engine) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="any") as client:
            assert "chat" not in {model.job for model in engine.models.in_use()}
            yield client


def translated(client, session, audio):
    with client.realtime.translations.connect(model="gpt-realtime-translate") as connection:
        connection.session.update(session=session)
        connection.session.input_audio_buffer.append(audio=audio)
        connection.session.close()
        events = read_until(connection, "session.closed", TRANSLATION_EVENT)
    assert [event["type"] for event in events[:2]] == ["session.created", "session.updated"]
    return events


def test_closing_flushes_the_captions_and_their_translation(interpreting, say):
    session = {"audio": {"output": {"language": "pt"}}, "quickturn": {"spoken": False}}
    events = translated(interpreting, session, packed(say("The house is near the beach.")))
    assert "house" in words(joined(events, "session.input_transcript.delta"))
    assert "casa" in joined(events, "session.output_transcript.delta")
    assert not joined(events, "session.output_audio.delta")


def test_speech_in_the_target_language_gives_captions_only(interpreting, say):
    session = {"audio": {"output": {"language": "en"}}}
    events = translated(interpreting, session, packed(say("The house is near the beach.")))
    assert "beach" in words(joined(events, "session.input_transcript.delta"))
    assert not any("output" in event["type"] for event in events)


@needs_shared
def test_two_people_share_a_microphone_and_the_english_is_spoken(interpreting, say, engine):
    from quickturn.audio.files import read_audio

    portuguese = np.concatenate([*read_audio(SHARED_DATA / "speech-x-en" / "fleurs-pt-007.flac")])
    audio = packed(say("The house is near the beach."), silence(LISTENING_RATE), portuguese)
    languages = {"input": {"transcription": {"language": "pt"}}, "output": {"language": "en"}}
    events = translated(interpreting, {"audio": languages, "quickturn": {"two_way": True}}, audio)
    said = {
        tag: [event for event in events if event.get("language") == tag] for tag in ("pt", "en")
    }
    assert "casa" in joined(said["pt"], "session.output_transcript.delta")
    english = words(joined(said["en"], "session.output_transcript.delta"))
    chunks = [e["delta"] for e in said["en"] if e["type"] == "session.output_audio.delta"]
    played = resample(wire.decode(b"".join(map(base64.b64decode, chunks)), "pcm16"), 24_000, 16_000)
    heard = words(engine.transcribe(np.concatenate([silence(4800), played]), language="en").text)
    assert len(set(english) & set(heard)) >= max(len(set(english)) / 3, 3)


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"type": "session.update", "session": {"audio": {"output": {"language": "ja"}}}}, "model"),
        ({"type": "session.update", "session": {"quickturn": {"wait_k": 0}}}, "wait_k"),
        ({"type": "session.input_audio_buffer.append", "audio": "AA=="}, "two bytes"),
        ({"type": "response.create"}, "not supported"),
    ],
)
def test_a_bad_event_is_answered_and_the_session_goes_on(interpreting, event, cause):
    with interpreting.realtime.translations.connect(model="any") as connection:
        connection.send(event | {"event_id": "mine"})
        error = read_until(connection, "error", TRANSLATION_EVENT)[-1]["error"]
        assert (cause in error["message"], error["event_id"]) == (True, "mine")
        connection.session.close()
        read_until(connection, "session.closed", TRANSLATION_EVENT)


def test_a_client_secret_carries_its_session(client):
    asked = {"model": "any", "audio": {"output": {"language": "en"}}}
    secret = client.realtime.translations.client_secrets.create(session=asked)
    browser = client.with_options(api_key=secret.value)
    with browser.realtime.translations.connect(model="any") as connection:
        assert connection.recv().session.audio.output.language == "en"
