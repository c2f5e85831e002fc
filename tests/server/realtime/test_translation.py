"""Translation and transcription sessions, through the official client and its event types."""

import base64
import json

import numpy as np
import openai
import pytest
from openai.types.realtime import RealtimeServerEvent, RealtimeTranslationServerEvent
from pydantic import TypeAdapter

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, resample, silence
from quickturn.engine import Engine
from tests.serving import running
from tests.support import MODELS, SHARED_DATA, needs_shared, words

TRANSLATION_EVENT = TypeAdapter(RealtimeTranslationServerEvent)
REALTIME_EVENT = TypeAdapter(RealtimeServerEvent)
HEARD = "conversation.item.input_audio_transcription"


@pytest.fixture(scope="module")
def interpreting(firefox_pair):
    models = {"asr": MODELS["asr"], "voice": MODELS["voice"], "translator": str(firefox_pair)}
    with Engine(only="interpret", **models) as engine:
        engine.warm()
        with running(engine) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="any") as client:
            assert "chat" not in {model.job for model in engine.models.in_use()}
            yield client


def packed(*parts):
    samples = np.concatenate([silence(LISTENING_RATE // 3), *parts])
    return base64.b64encode(
        wire.encode(resample(samples, LISTENING_RATE, 24_000), "pcm16")
    ).decode()


def read_until(connection, kind, types):
    events = []
    while not events or events[-1]["type"] != kind:
        events.append(event := json.loads(connection._connection.recv(60)))
        if not event["type"].startswith("quickturn."):
            types.validate_python(event)
        assert event["type"] != "error" or kind == "error", event
    return events


def joined(events, kind):
    return "".join(event["delta"] for event in events if event["type"] == kind)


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


def test_a_transcription_session_makes_an_item_of_each_utterance(client, say):
    pause = silence(LISTENING_RATE * 3 // 2)
    audio = packed(say("The house is near the beach."), pause, say("We leave on Monday."), pause)
    with client.realtime.connect(extra_query={"intent": "transcription"}) as connection:
        [created] = read_until(connection, "session.created", REALTIME_EVENT)
        assert created["session"]["type"] == "transcription"
        connection.input_audio_buffer.append(audio=audio)
        turns = [read_until(connection, "conversation.item.done", REALTIME_EVENT) for _ in "12"]
    for events, key_word in zip(turns, ("beach", "monday"), strict=True):
        [done] = [event for event in events if event["type"] == f"{HEARD}.completed"]
        assert events[0]["type"] == "input_audio_buffer.speech_started"
        assert joined(events, f"{HEARD}.delta") == done["transcript"]
        assert key_word in words(done["transcript"])
    assert turns[1][-1]["previous_item_id"] == turns[0][-1]["item"]["id"]


def test_push_to_talk_transcribes_what_was_committed_and_not_what_was_cleared(client, say):
    heard = {"turn_detection": None, "transcription": {"model": "whisper-1", "language": "en"}}
    with client.realtime.connect(model="any") as connection:
        connection.session.update(session={"type": "transcription", "audio": {"input": heard}})
        read_until(connection, "session.updated", REALTIME_EVENT)
        connection.input_audio_buffer.commit()
        error = read_until(connection, "error", REALTIME_EVENT)[-1]["error"]
        assert error["code"] == "input_audio_buffer_commit_empty"
        connection.input_audio_buffer.append(audio=packed(say("The house is near the beach.")))
        connection.input_audio_buffer.clear()
        connection.input_audio_buffer.append(audio=packed(say("We leave on Monday.")))
        connection.input_audio_buffer.commit()
        said = read_until(connection, f"{HEARD}.completed", REALTIME_EVENT)[-1]["transcript"]
    assert ("monday" in words(said), "beach" in words(said)) == (True, False)
