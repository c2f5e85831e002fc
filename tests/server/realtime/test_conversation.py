import base64
import json
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import openai
import pytest
from openai.resources.realtime.realtime import RealtimeConnection
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.sync.client import connect

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence
from quickturn.engine import Engine
from quickturn.server.limits import APPEND_BYTES, JSON_BYTES
from quickturn.server.realtime.conversation import ConversationSession
from tests.server.dialogue import WEATHER
from tests.support import words

SDK_EVENT: TypeAdapter[Any] = TypeAdapter(RealtimeServerEvent)
QUESTION = "What is the capital of France?"
HEARD = "conversation.item.input_audio_transcription"
TEXT_ONLY = {"output_modalities": ["text"]}
PUSH_TO_TALK = {"input": {"turn_detection": None}}

Event = dict[str, Any]


class Call:
    """A session through the official client, with each event checked against the SDK's types."""

    def __init__(self, connection: RealtimeConnection) -> None:
        self.connection = connection
        self.socket = connection._connection
        self.events: list[Event] = []

    def until(self, kind: str) -> Event:
        while True:
            event: Event = json.loads(self.socket.recv(timeout=30))
            if not event["type"].startswith("quickturn."):
                SDK_EVENT.validate_python(event)
            self.events.append(event)
            if event["type"] == kind:
                return event
            assert event["type"] != "error", event

    def all(self, kind: str, field: str) -> list[Any]:
        return [event[field] for event in self.events if event["type"] == kind]

    def update(self, **session: Any) -> Any:
        self.connection.send({"type": "session.update", "session": {"type": "realtime", **session}})
        return self.until("session.updated")["session"]

    def write(self, text: str, role: str = "user", id: str | None = None, **options: Any) -> Event:
        content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text}]
        item: Any = {"type": "message", "id": id, "role": role, "content": content}
        self.connection.conversation.item.create(item=item, **options)
        return self.until("conversation.item.done")

    def respond(self, **options: Any) -> Any:
        self.connection.response.create(response=options)
        return self.until("response.done")["response"]

    def play(self, speech: Samples, encoding: wire.Encoding = "pcm16", rate: int = 24_000) -> None:
        audio = wire.encode(resample(speech, LISTENING_RATE, rate), encoding)
        for start in range(0, len(audio), 960):
            frame = base64.b64encode(audio[start : start + 960]).decode()
            self.connection.input_audio_buffer.append(audio=frame)

    def audio(self) -> bytes:
        return b"".join(map(base64.b64decode, self.all("response.output_audio.delta", "delta")))


@pytest.fixture
def call(client: openai.OpenAI) -> Iterator[Call]:
    with client.realtime.connect(model="gpt-realtime") as connection:
        call = Call(connection)
        call.until("session.created")
        call.update(max_output_tokens=12)
        call.events.clear()
        yield call


@pytest.fixture(scope="module")
def question(say: Callable[[str], Samples]) -> Samples:
    return np.concatenate(
        [silence(LISTENING_RATE // 2), say(QUESTION), silence(3 * LISTENING_RATE)]
    )


def test_a_spoken_turn_gives_the_protocols_events_in_order(call: Call, question: Samples) -> None:
    call.play(question)
    response = call.until("response.done")["response"]
    kinds = [event["type"] for event in call.events]
    assert [kind for kind in kinds if not kind.endswith(".delta") and "quickturn" not in kind] == [
        "input_audio_buffer.speech_started",
        "input_audio_buffer.speech_stopped",
        "input_audio_buffer.committed",
        "conversation.item.added",
        f"{HEARD}.completed",
        "conversation.item.done",
        "response.created",
        "response.output_item.added",
        "conversation.item.added",
        "response.content_part.added",
        "response.output_audio.done",
        "response.output_audio_transcript.done",
        "response.content_part.done",
        "conversation.item.done",
        "response.output_item.done",
        "response.done",
    ]
    assert call.all(f"{HEARD}.delta", "delta") == call.all(f"{HEARD}.completed", "transcript")
    said = "".join(call.all("response.output_audio_transcript.delta", "delta"))
    assert "France" in call.all(f"{HEARD}.completed", "transcript")[0]
    assert len(said.split()) > 2
    assert response["output"][0]["content"][0]["transcript"].strip() == said.strip()
    assert len({event["event_id"] for event in call.events}) == len(call.events)

    timing = call.events[kinds.index("quickturn.turn.timing")]
    assert timing["response_id"] == response["id"]
    assert sum(timing["stages_ms"].values()) == pytest.approx(timing["latency_ms"], abs=1)
    assert timing["perceived_ms"] <= timing["latency_ms"]
    assert kinds.index("quickturn.visemes") < kinds.index("response.output_audio.delta")
    assert {"model", "speech"} <= {span["stage"] for span in timing["spans"]}


@pytest.mark.parametrize(("encoding", "rate"), [("pcm16", 24_000), ("pcmu", 8000), ("pcma", 8000)])
def test_each_format_is_understood_both_ways(
    call: Call, engine: Engine, question: Samples, encoding: wire.Encoding, rate: int
) -> None:
    format = {"format": {"type": f"audio/{encoding.removesuffix('16')}"}}
    call.update(audio={"input": format, "output": format | {"voice": "marin"}})
    call.play(question, encoding, rate)
    assert "capital" in call.until(f"{HEARD}.completed")["transcript"]
    call.until("response.done")
    reply = resample(wire.decode(call.audio(), encoding), rate, LISTENING_RATE)
    said = words(call.all("response.output_audio_transcript.done", "transcript")[0])
    heard = words(engine.transcribe(reply, language="en").text)
    assert SequenceMatcher(None, said, heard).ratio() > 0.6


def test_the_sdk_holds_a_conversation_with_a_tool_call_and_an_interruption(
    call: Call, say: Callable[[str], Samples]
) -> None:
    call.update(tools=[WEATHER], max_output_tokens=40)
    call.play(np.concatenate([say("What is the weather in Paris?"), silence(LISTENING_RATE)]))
    asked = call.until("response.function_call_arguments.done")
    assert "paris" in json.loads(asked["arguments"])["city"].lower()
    (item,) = call.until("response.done")["response"]["output"]
    assert (item["name"], item["call_id"]) == ("get_weather", asked["call_id"])
    forecast = "It is sunny and warm in Paris today, with a light wind from the west."
    output: Any = {"type": "function_call_output", "call_id": item["call_id"], "output": forecast}
    call.connection.conversation.item.create(item=output)
    assert call.until("conversation.item.done")["previous_item_id"] == item["id"]
    call.connection.response.create(response={"audio": {"output": {"speed": 0.5}}})
    reply = call.until("response.output_audio.delta")
    call.play(np.concatenate([say(QUESTION), silence(LISTENING_RATE)]))
    assert call.until("response.done")["response"]["status_details"]["reason"] == "turn_detected"
    items = call.connection.conversation.item
    items.truncate(item_id=reply["item_id"], content_index=0, audio_end_ms=20)
    assert "capital" in call.until(f"{HEARD}.completed")["transcript"]
    assert call.until("response.output_audio.delta")["response_id"] != reply["response_id"]


def test_tool_choice_forces_or_forbids_a_call(call: Call) -> None:
    assert call.update(tools=[WEATHER], **TEXT_ONLY)["tools"] == [WEATHER]
    call.write("What is the weather in Rome?")
    assert call.respond(tool_choice="none")["output"][0]["type"] == "message"
    call.write("I live in Oslo.")
    forced = call.respond(tool_choice={"type": "function", "name": "get_weather"})
    assert forced["output"][0]["name"] == "get_weather"


def test_a_reply_can_be_dictated(call: Call) -> None:
    (reply,) = call.respond(quickturn={"say": "Please hold."})["output"]
    assert reply["content"][0]["transcript"] == "Please hold."
    assert call.audio()


def test_push_to_talk_waits_for_a_commit_and_a_request(call: Call, question: Samples) -> None:
    call.update(audio=PUSH_TO_TALK, **TEXT_ONLY)
    whole = wire.encode(resample(question, LISTENING_RATE, 24_000), "pcm16")
    call.connection.input_audio_buffer.append(audio=base64.b64encode(whole).decode())
    call.connection.input_audio_buffer.commit()
    assert "France" in call.until(f"{HEARD}.completed")["transcript"]
    assert "Paris" in call.respond()["output"][0]["content"][0]["text"]
    assert len(call.all("response.created", "response")) == 1
    assert not call.all("input_audio_buffer.speech_started", "item_id")


def test_cleared_audio_cannot_be_committed(call: Call, question: Samples) -> None:
    call.update(audio=PUSH_TO_TALK)
    call.play(question[:LISTENING_RATE])
    call.connection.input_audio_buffer.clear()
    call.connection.input_audio_buffer.commit()
    call.until("input_audio_buffer.cleared")
    assert call.until("error")["error"]["code"] == "input_audio_buffer_commit_empty"


def test_overrides_last_for_one_response(call: Call) -> None:
    call.write(QUESTION)
    first = call.respond(max_output_tokens=2, metadata={"turn": "1"}, **TEXT_ONLY)
    assert call.all("response.created", "response")[0]["metadata"] == {"turn": "1"}
    assert first["status_details"]["reason"] == "max_output_tokens"
    assert (first["usage"]["output_tokens"], call.audio()) == (2, b"")
    call.write(QUESTION)
    second = call.respond()
    assert (second["metadata"], second["max_output_tokens"]) == (None, 12)
    assert call.audio()


def test_one_response_runs_at_a_time_and_can_be_cancelled(call: Call) -> None:
    call.write("Tell me a long story about a dragon.")
    call.update(max_output_tokens="inf")
    call.connection.response.create()
    call.connection.response.create()
    assert call.until("error")["error"]["code"] == "conversation_already_has_active_response"
    call.connection.response.cancel(response_id="resp_other")
    assert call.until("error")["error"]["code"] == "response_cancel_not_active"
    call.connection.response.cancel()
    assert call.until("response.done")["response"]["status_details"]["reason"] == "client_cancelled"


async def test_a_late_cancel_spares_a_reply_that_the_client_has_not_heard_of(
    engine: Engine,
) -> None:
    async with engine.conversation() as conversation:
        session = ConversationSession("sess", "", conversation, engine.models)
        await conversation.respond()
        [created, *_] = session.encoder.encode(await anext(conversation.events()), session.config)
        conversation.cancel()
        await conversation.respond()
        late = {"type": "response.cancel", "response_id": created["response"]["id"]}
        assert (await session.answer(json.dumps(late)))["error"]["code"].endswith("not_active")
        conversation.cancel()  # which raises unless the second reply is still in progress


def test_items_keep_their_ids_and_places(call: Call) -> None:
    assert call.write("Hello.", id="first")["item"]["id"] == "first"
    assert call.write("Hi.", "assistant")["previous_item_id"] == "first"
    assert call.write("Be brief.", "system", previous_item_id="root")["previous_item_id"] is None
    items = call.connection.conversation.item
    items.retrieve(item_id="first")
    items.delete(item_id="first")
    items.retrieve(item_id="first", event_id="mine")
    assert call.until("conversation.item.retrieved")["item"]["content"][0]["text"] == "Hello."
    assert call.until("conversation.item.deleted")["item_id"] == "first"
    error = call.until("error")["error"]
    assert (error["code"], error["event_id"]) == ("item_retrieve_invalid_item_id", "mine")


def test_truncating_cuts_a_reply_and_is_harmless_once_it_is_gone(call: Call) -> None:
    call.write(QUESTION)
    (reply,) = call.respond()["output"]
    items = call.connection.conversation.item
    items.truncate(item_id=reply["id"], content_index=0, audio_end_ms=700)
    assert call.until("conversation.item.truncated")["item_id"] == reply["id"]
    items.retrieve(item_id=reply["id"])
    kept = call.until("conversation.item.retrieved")["item"]["content"][0]["transcript"]
    assert 0 < len(kept) < len(reply["content"][0]["transcript"])
    items.delete(item_id=reply["id"])
    items.truncate(item_id=reply["id"], content_index=0, audio_end_ms=0)
    assert call.until("conversation.item.truncated")["audio_end_ms"] == 0


@pytest.mark.parametrize(
    "input", [{"format": {"type": "audio/pcm", "rate": 1}}, {"transcription": {"language": "xx"}}]
)
def test_a_bad_update_changes_nothing(call: Call, input: Any) -> None:
    before = call.update()
    changes: Any = {"type": "realtime", "instructions": "Shout.", "audio": {"input": input}}
    call.connection.session.update(session=changes)
    assert call.until("error")["error"]["type"] == "invalid_request_error"
    assert call.update() == before


def test_bad_events_are_explained_and_the_session_goes_on(call: Call) -> None:
    append, create = {"type": "input_audio_buffer.append"}, {"type": "conversation.item.create"}
    image = {"role": "user", "content": [{"type": "input_image"}]}
    explanations: list[tuple[Any, str]] = [
        ("{", "JSON"),
        ("[]", "object"),
        (b"\0\0", "text frames"),
        ({}, "'type'"),
        ({"type": "dance"}, "'dance'"),
        (append | {"audio": "@@@@"}, "base64"),
        (append | {"audio": "AAAA"}, "3 bytes"),
        (append | {"audio": 7}, "'audio'"),
        (append | {"audio": base64.b64encode(bytes(APPEND_BYTES + 2)).decode()}, "15 MiB"),
        (create | {"item": {"type": "function_call_output"}}, "call_id"),
        (create | {"item": {"type": "mcp_call"}}, "function call"),
        ({"type": "session.update", "session": {"tools": [{"type": "mcp"}]}}, "tools.0.type"),
        ({"type": "session.update", "session": {"tool_choice": "required"}}, "no tools"),
        ({"type": "output_audio_buffer.clear"}, "Only a call"),
        ({"type": "quickturn.keypad.press", "key": "x"}, "not a key"),
        (create | {"item": image}, "Images"),
        (create | {"item": {"role": "user", "id": "\ud800"}}, "JSON"),
        (create | {"item": {"role": "user"}, "previous_item_id": "nowhere"}, "nowhere"),
        ({"type": "response.create", "response": {"conversation": "none"}}, "outside"),
        ({"type": "session.update", "session": {"modalities": ["text"]}}, "output_modalities"),
        ({"type": "session.update", "session": {"instructions": "a" * JSON_BYTES}}, "4 MiB"),
    ]
    for message, explanation in explanations:
        call.socket.send(json.dumps(message) if isinstance(message, dict) else message)
        assert explanation in call.until("error")["error"]["message"]
    call.update(**TEXT_ONLY)
    call.write(QUESTION)
    assert "Paris" in call.respond()["output"][0]["content"][0]["text"]


def test_the_socket_declines_compression(server: str) -> None:
    with connect(f"ws{server.removeprefix('http')}/v1/realtime", compression="deflate") as socket:
        assert socket.protocol.extensions == []
