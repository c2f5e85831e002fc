"""A caller on any of the Realtime transports, who checks each event against the SDK's types."""

import asyncio
from contextlib import contextmanager
from copy import copy

import numpy as np
import pytest
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from quickturn.audio.samples import LISTENING_RATE, resample, silence
from quickturn.engine import Engine
from tests.harness.realtime_client import AUDIO
from tests.serving import running

SDK_EVENT = TypeAdapter(RealtimeServerEvent)
HEARD = "conversation.item.input_audio_transcription.completed"
QUESTION = "What is the capital of France?"
STORY = "Tell me a long story about a dragon."
PATIENCE_S = 60
WEATHER = {
    "type": "function",
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "parameters": {"properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def socket_url(server, query=""):
    return f"ws{server.removeprefix('http')}/v1/realtime{query}"


def engine_with(engine, **settings):
    """An engine with other settings, and the models that are loaded already."""

    def borrowed(own_settings, _scheduler, _own):
        models = copy(engine.models)
        models.settings, models.close = own_settings, lambda: None
        return models

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("quickturn.engine.ModelRegistry", borrowed)
        return Engine(engine.settings, **settings)


@contextmanager
def serving_with(engine, **settings):
    """A server for `engine_with`."""
    with engine_with(engine, **settings) as other, running(other) as url:
        yield url


class Dialogue:
    def __init__(self, link):
        self.link, self.send, self.events = link, link.send, []

    async def until(self, kind):
        async with asyncio.timeout(PATIENCE_S):
            while True:
                self.events.append(event := await self.link.receive())
                if (
                    not event["type"].startswith(("quickturn.", "twilio."))
                    and event["type"] != AUDIO
                ):
                    SDK_EVENT.validate_python(event)
                if event["type"] == kind:
                    return event
                assert event["type"] != "error", event

    def all(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def audio(self):
        """At 16 kHz, after the silence that a recogniser likes to have first."""
        chunks = [silence(self.link.rate // 3), *(event["samples"] for event in self.all(AUDIO))]
        return resample(np.concatenate(chunks), self.link.rate, LISTENING_RATE)

    async def say(self, speech):
        """Four times as fast as real time. The microphone then falls silent."""
        rate = self.link.rate
        sound = np.pad(resample(speech, LISTENING_RATE, rate), (rate // 5, rate // 2))
        for start in range(0, len(sound) - rate // 50, rate // 50):
            await self.link.speak(sound[start : start + rate // 50])
            await asyncio.sleep(0.005)

    async def update(self, **session):
        await self.send("session.update", session=session)
        return (await self.until("session.updated"))["session"]

    async def write(self, text, **response):
        item = {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": text}],
        }
        await self.send("conversation.item.create", item=item)
        await self.send("response.create", response=response)

    async def reply(self):
        (*_, message) = (await self.until("response.done"))["response"]["output"]
        return message["content"][0].get("transcript") or message["content"][0].get("text", "")
