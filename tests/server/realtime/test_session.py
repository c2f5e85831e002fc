"""What every kind of session shares, on a session that only counts."""

import asyncio
import json

import pytest

from quickturn.runtime.errors import LimitError
from quickturn.server import limits
from quickturn.server.realtime.client_events import CLIENT_EVENTS, PcmFormat
from quickturn.server.realtime.server_events import event
from quickturn.server.realtime.session import RealtimeSession

EVENTS = 40
PADDING = "x" * 20_000


class Counting(RealtimeSession):
    client_events = CLIENT_EVENTS

    def __init__(self, overflow="wait"):
        super().__init__(PcmFormat())
        self.overflow = overflow

    def describe(self):
        return {}

    async def handle(self, request):
        raise KeyError("a secret")

    async def hear(self, samples):
        pass

    async def run(self):
        for number in range(EVENTS):
            await self.send(event("count", number=number, padding=PADDING))


async def numbers_read_by_a_slow_client(overflow):
    written = []

    async def no_frames():
        await asyncio.Event().wait()
        yield None

    async def write(data):
        await asyncio.sleep(0.001)
        written.append(json.loads(data))

    await Counting(overflow).serve(no_frames(), write)
    assert written[0]["type"] == "session.created"
    return [message["number"] for message in written[1:]]


@pytest.fixture
def small_outbox(monkeypatch):
    monkeypatch.setattr(limits, "UNREAD_BYTES", 10 * len(PADDING))


async def test_a_session_that_waits_for_a_slow_client_loses_nothing(small_outbox):
    assert await numbers_read_by_a_slow_client("wait") == list(range(EVENTS))


async def test_a_session_that_drops_events_sends_those_that_fit(small_outbox):
    assert await numbers_read_by_a_slow_client("drop") == list(range(10))


async def test_a_session_that_can_do_neither_fails(small_outbox):
    with pytest.raises(LimitError, match="unread"):
        await numbers_read_by_a_slow_client("fail")


async def test_an_unexpected_failure_is_answered_without_its_details():
    frame = json.dumps({"type": "input_audio_buffer.commit", "event_id": "mine"})
    error = (await Counting().answer(frame))["error"]
    assert (error["type"], error["event_id"]) == ("server_error", "mine")
    assert "secret" not in error["message"]
