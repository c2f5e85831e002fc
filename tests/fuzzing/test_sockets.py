"""Malformed events on every socket: each is refused or taken, and none is the server's fault."""

import asyncio
import base64
import json
from collections import Counter
from random import Random

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, resample
from tests.fuzzing.mutations import mutated_json, mutated_text
from tests.server.twilio_phone import Phone

HANG_S = 60
EVENTS_IN_A_SESSION = 200
AUDIO = base64.b64encode(bytes(960)).decode()
HEARING = {
    "format": {"type": "audio/pcm", "rate": 24_000},
    "noise_reduction": {"type": "near_field"},
    "transcription": {"model": "any", "language": "en", "prompt": "Hi", "keywords": ["Ann"]},
    "turn_detection": {"type": "server_vad", "threshold": 0.5, "silence_duration_ms": 300},
}
TOOL = {"name": "find", "description": "Finds", "parameters": {"properties": {"id": {"enum": [1]}}}}
SESSION = {
    "instructions": "Be brief.",
    "output_modalities": ["audio"],
    "audio": {"input": HEARING, "output": {"format": {"type": "audio/pcmu"}, "speed": 1.2}},
    "tools": [TOOL],
    "tool_choice": "auto",
    "max_output_tokens": 2,
}
MESSAGE = {"id": "a", "role": "user", "content": [{"type": "input_text", "text": "It is $5."}]}
CALL = {"type": "function_call", "name": "find", "call_id": "c", "arguments": '{"id": 1}'}
RESULT = {"type": "function_call_output", "call_id": "c", "output": '{"found": true}'}
REPLY = {"max_output_tokens": 2, "metadata": {"traceparent": "00"}, "quickturn": {"say": "Hi."}}
REPORT = {"trace_id": "a" * 32, "total_ms": 5, "outcome": "failed", "user": "u", "api": "voice"}
BUFFER = [
    {"type": "input_audio_buffer.append", "event_id": "e", "audio": AUDIO},
    {"type": "input_audio_buffer.commit"},
    {"type": "input_audio_buffer.clear"},
]
EXTRAS = {"two_way": False, "spoken": False, "wait_k": 3, "path": "text", "glossary": None}
INTERPRETING = {"audio": {"input": HEARING, "output": {"language": "pt"}}, "quickturn": EXTRAS}
EDIT = {"q": "It costs <b>$5</b>.", "source": "en", "target": "pt", "format": "html", "beam": 1}


class Conversation:
    path = "/v1/realtime"
    valid = (
        *BUFFER,
        *[{"type": "session.update", "session": SESSION}] * 4,
        *({"type": "conversation.item.create", "item": item} for item in (MESSAGE, CALL, RESULT)),
        {"type": "conversation.item.create", "item": MESSAGE, "previous_item_id": "root"},
        {"type": "conversation.item.retrieve", "item_id": "a"},
        {"type": "conversation.item.delete", "item_id": "a"},
        {"type": "conversation.item.truncate", "item_id": "a", "audio_end_ms": 10},
        {"type": "response.create", "response": REPLY},
        {"type": "response.cancel", "response_id": "r"},
        {"type": "output_audio_buffer.clear"},
        {"type": "quickturn.keypad.press", "key": "1"},
        {"type": "quickturn.typing", "text": "What is"},
        {"type": "quickturn.report", **REPORT},
    )

    def __init__(self, server):
        self.server, self.sent = server, 0

    async def open(self):
        return await connect(f"ws{self.server.removeprefix('http')}{self.path}", max_size=None)

    async def errors(self, socket):
        """Those since the last call. Events are taken in order, so a marked one ends the wait."""
        await socket.send('{"type": "none", "event_id": "mark"}')
        found = []
        while (error := json.loads(await socket.recv()).get("error") or {}).get(
            "event_id"
        ) != "mark":
            found += [error] * bool(error)
        assert [error for error in found if error["type"] != "invalid_request_error"] == []
        return found

    async def use(self, socket, audio):
        await socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
        await until(socket, lambda event: "door" in event.get("transcript", "").lower())


class Transcription(Conversation):
    path = "/v1/realtime?intent=transcription"
    valid = (*BUFFER, *[{"type": "session.update", "session": {"audio": {"input": HEARING}}}] * 3)


class Interpreting(Conversation):
    path = "/v1/realtime/translations"
    valid = (
        *[{"type": "session.input_audio_buffer.append", "audio": AUDIO}] * 4,
        *[{"type": "session.update", "session": INTERPRETING}] * 8,
        {"type": "session.close"},
    )

    async def use(self, socket, audio):
        await socket.send(json.dumps({"type": "session.update", "session": INTERPRETING}))
        await socket.send(json.dumps({"type": "session.input_audio_buffer.append", "audio": audio}))
        await until(socket, lambda event: event["type"] == "session.output_transcript.delta")


class Typing(Conversation):
    path = "/translate/live"
    valid = (EDIT | {"context": "Hi", "conversation": "c", "source": "auto", "cache": True}, EDIT)

    async def errors(self, socket):
        reply = json.loads(await socket.recv())
        assert "error" in reply or "translatedText" in reply
        return [reply] * ("error" in reply)

    async def use(self, socket, audio):
        await socket.send(json.dumps(EDIT))
        assert "<b>" in json.loads(await socket.recv())["translatedText"]


class Telephone(Conversation):
    valid = (
        {"event": "start", "streamSid": "MZ1", "start": {"tracks": ["inbound"]}},
        *[{"event": "media", "media": {"track": "inbound", "payload": AUDIO}}] * 2,
        {"event": "dtmf", "dtmf": {"digit": "1"}},
        {"event": "mark", "mark": {"name": "m"}},
    )

    async def open(self):
        self.phone = Phone(self.server)
        return await connect((await self.phone.webhook()).find("Stream").get("url"))

    async def errors(self, socket):
        """The protocol has no answers. A bad message closes the stream, and so does `stop`."""
        await socket.send('{"event": "stop"}')
        await until(socket, lambda _: False)

    async def use(self, socket, audio):
        for event in (self.valid[0], *({"event": "dtmf", "dtmf": {"digit": d}} for d in "1#")):
            await socket.send(json.dumps(event))
        await until(socket, lambda event: event["event"] == "media")


EVENTS = {Conversation: 4200, Transcription: 2000, Interpreting: 2000, Typing: 1500, Telephone: 300}


async def until(socket, is_wanted):
    while not is_wanted(json.loads(await socket.recv())):
        pass


def malformed(random, valid):
    event = random.choice(valid)
    if (draw := random.random()) < 0.8:
        return mutated_json(random, event)
    if draw < 0.95:
        return mutated_text(random, json.dumps(event))
    return random.choice([random.randbytes(40), json.dumps(event).encode(), "", "null", "[]"])


async def session(protocol, random, most, outcomes):
    """Valid events go in between, in any order, so that the bad ones meet every state."""
    async with await protocol.open() as socket:
        for _ in range(min(most, EVENTS_IN_A_SESSION)):
            try:
                async with asyncio.timeout(HANG_S):
                    if not isinstance(protocol, Typing | Telephone) and random.random() < 0.3:
                        await socket.send(json.dumps(random.choice(protocol.valid)))
                        await protocol.errors(socket)
                    protocol.sent += 1
                    await socket.send(frame := malformed(random, protocol.valid))
                    errors = await protocol.errors(socket)
            except ConnectionClosed as closed:
                assert closed.rcvd and closed.rcvd.code in (1000, 1008)
                outcomes[f"closed with {closed.rcvd.code}"] += 1
                return
            assert errors or isinstance(frame, str)
            outcomes["refused" if errors else "taken"] += 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", EVENTS)
async def test_malformed_events_harm_nothing(whole_server, faults, say, seed, kind):
    events = EVENTS[kind]
    protocol, random, outcomes = kind(whole_server), Random(seed), Counter()
    while protocol.sent < events:
        await session(protocol, random, events - protocol.sent, outcomes)
    print(kind.__name__, dict(outcomes))
    assert outcomes["refused"] + outcomes["closed with 1008"] > events / 4
    assert outcomes["taken"] + outcomes["closed with 1000"] > events / 20
    speech = resample(say("Please open the door."), LISTENING_RATE, 24_000)
    audio = base64.b64encode(wire.encode(speech, "pcm16") + bytes(96_000)).decode()
    async with asyncio.timeout(HANG_S), await protocol.open() as socket:
        await protocol.use(socket, audio)
    assert faults == []
