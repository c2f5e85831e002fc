import json
from typing import Any, get_args

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from openai.types.realtime import RealtimeSessionCreateRequest
from pydantic_core import to_json

from quickturn.conversation.options import Listening
from quickturn.runtime.errors import InputError
from quickturn.server.errors import describe_error
from quickturn.server.realtime import client_events as client
from quickturn.server.realtime.client_events import ConversationConfig

KINDS = [get_args(kind.model_fields["type"].annotation)[0] for kind in get_args(client.ClientEvent)]
FIELDS = (
    "type audio session item item_id response role content text audio_end_ms metadata input output "
    "format rate voice id speed turn_detection transcription language threshold eagerness event_id "
    "silence_duration_ms instructions max_output_tokens output_modalities conversation "
    "tools tool_choice name parameters call_id arguments noise_reduction quickturn say key"
)
WORDS = (
    "realtime message user input_text server_vad semantic_vad audio/pcm audio/pcmu inf \ud800 "
    "function function_call function_call_output required"
)

keys = st.sampled_from(FIELDS.split())
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(WORDS.split()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(keys, values, max_size=4)
audio = st.fixed_dictionaries(
    {"audio": st.fixed_dictionaries({"input": objects, "output": objects})}
)
events = st.builds(
    lambda kind, body, rest: {
        "session": body,
        "item": body,
        "response": body,
        **rest,
        "type": kind,
    },
    st.sampled_from(KINDS),
    objects | audio,
    objects,
)


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(st.text() | (values | events).map(json.dumps))
def test_any_message_is_an_event_or_an_error_that_can_be_sent(text: str) -> None:
    session = ConversationConfig(instructions="")
    try:
        match client.parse_event(text, client.CLIENT_EVENTS):
            case client.UpdateSession(session=changes):
                session = session.updated(changes)
            case client.CreateResponse(response=options):
                session = session.updated(options.overrides())
            case client.CreateItem(item=item):
                assert item.to_item().id
    except InputError as error:
        assert len(to_json([describe_error(error), client.event_id(text)])) < 2000
    RealtimeSessionCreateRequest.model_validate_json(to_json(session.to_dict()))


def hearing(**changes: Any) -> dict[str, Any]:
    return {"audio": {"input": changes}}


@pytest.mark.parametrize(
    ("turn_detection", "listening"),
    [
        (None, Listening(detect_turns=False)),
        ({"type": "server_vad"}, Listening()),
        ({"type": "server_vad", "silence_duration_ms": None}, Listening()),
        ({"type": "server_vad", "silence_duration_ms": 300}, Listening(silence_ms=300)),
        ({"threshold": 0.7}, Listening(silence_ms=900, threshold=0.7)),
        ({"type": "semantic_vad", "eagerness": "low"}, Listening(patience=2)),
        ({"type": "semantic_vad", "create_response": False}, Listening(respond=False)),
        ({"type": "server_vad", "interrupt_response": False}, Listening(barge_in=False)),
    ],
)
def test_turn_detection_sets_how_the_conversation_listens(
    turn_detection: object, listening: Listening
) -> None:
    slow = ConversationConfig(instructions="").updated(
        hearing(turn_detection={"silence_duration_ms": 900})
    )
    assert slow.updated(hearing(turn_detection=turn_detection)).listening() == listening


def test_noise_is_suppressed_on_request_and_echo_unless_declined() -> None:
    changes = hearing(noise_reduction={"type": "far_field"}) | {"quickturn": {"cancel_echo": False}}
    session = ConversationConfig(instructions="").updated(changes)
    assert session.listening() == Listening(suppress_noise=True, cancel_echo=False)
    assert not session.updated(hearing(noise_reduction=None)).listening().suppress_noise


def test_an_update_keeps_what_it_leaves_out() -> None:
    first = hearing(format={"type": "audio/pcmu"}, turn_detection=None) | {"max_output_tokens": 9}
    before = ConversationConfig(instructions="Be brief.").updated(first)
    after = before.updated(hearing(transcription={"language": "fr"}) | {"instructions": None})
    assert after.listening() == Listening(detect_turns=False, language="fr")
    assert after.updated(hearing(transcription=None)) == before
    assert after.updated({"max_output_tokens": "inf"}).max_output_tokens is None
