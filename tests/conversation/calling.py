"""A caller who holds a conversation through the Python API."""

import asyncio
from dataclasses import replace

from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.conversation import events as e
from quickturn.conversation.options import Listening
from quickturn.models.chat import Sampling

PACKET = LISTENING_RATE // 50


class Call:
    def __init__(self, conversation):
        self.conversation, self.events = conversation, []

    async def record(self):
        async for event in self.conversation.events():
            self.events.append(event)

    def all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    async def speak(self, audio):
        """In real time."""
        for start in range(0, len(audio), PACKET):
            await self.conversation.hear(audio[start : start + PACKET])
            await asyncio.sleep(PACKET / LISTENING_RATE)

    async def until(self, kind, count=1, *, microphone=True):
        async with asyncio.timeout(60):
            while len(self.all(kind)) < count:
                assert not self.all(e.Failed)
                await self.speak(silence(PACKET)) if microphone else await asyncio.sleep(0.02)
        return self.all(kind)[count - 1]

    async def configure(self, max_tokens=24, **listening):
        replying = replace(self.conversation.replying, sampling=Sampling(max_tokens=max_tokens))
        await self.conversation.configure(Listening(**listening), replying)


async def calling(engine):
    async with engine.conversation() as conversation:
        call = Call(conversation)
        await call.configure()
        recording = asyncio.create_task(call.record())
        yield call
    await recording
