"""Transcription sessions, through the official client and its event types."""

from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from quickturn.audio.samples import LISTENING_RATE, silence
from tests.server.realtime.official_client import joined, packed, read_until
from tests.support import words

REALTIME_EVENT = TypeAdapter(RealtimeServerEvent)
HEARD = "conversation.item.input_audio_transcription"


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
