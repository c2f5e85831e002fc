import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from quickturn.conversation import events as e
from quickturn.conversation.history import new_id
from quickturn.conversation.options import Listening
from quickturn.models.chat import Sampling
from tests.conversation.calling import Call


class Line(Call):
    """A call that can also be held in text, which is quicker and is never misheard."""

    answers = 0

    async def set(self, listening=None, **replying):
        options = replace(self.conversation.replying, **replying)
        await self.conversation.configure(listening or self.conversation.listening, options)

    async def ask(self, text):
        self.conversation.add(e.Item(new_id("item"), "user", text))
        await self.conversation.respond()

    async def answer(self):
        self.answers += 1
        return await self.until(e.ReplyEnded, self.answers, microphone=False)

    async def type(self, text):
        await self.ask(text)
        ended = await self.answer()
        assert not ended.error
        return ended.item.text

    @property
    def used(self):
        return [started.call.name for started in self.all(e.ToolStarted)]


@pytest.fixture
async def dial(engine):
    async with AsyncExitStack() as stack:

        async def dial(assistant=None, engine=engine, call=None, **replying):
            line = Line(await stack.enter_async_context(engine.conversation(assistant, call=call)))
            stack.callback(asyncio.create_task(line.record()).cancel)
            brief = {"spoken": False, "sampling": Sampling(max_tokens=4), "greeting": ""}
            await line.set(Listening(), **(brief | replying))
            return line

        yield dial


@pytest.fixture
async def shown(engine, monkeypatch):
    """Every tool result that the chat model is given, to answer from or to read ahead."""
    chat, results = await engine.models.chat(), set()

    def watching(method):
        def watched(messages, *rest, **named):
            results.update(m.content for m in messages if m.role == "tool" and m.content)
            return method(messages, *rest, **named)

        return watched

    for name in "reply", "prefill":
        monkeypatch.setattr(chat, name, watching(getattr(chat, name)))
    return results
