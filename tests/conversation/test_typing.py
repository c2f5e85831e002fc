import asyncio
from dataclasses import replace

import pytest

from quickturn.conversation import events as e
from quickturn.conversation.prefiller import settled_words


@pytest.mark.parametrize(
    ("text", "settled"),
    [("Wha", ""), ("What is th", "What is"), ("What is ", "What is"), ("法国的首都", "法国的")],
)
def test_only_finished_words_are_settled(text, settled):
    assert settled_words(text) == settled


@pytest.mark.parametrize("message", ["Which river runs through Cairo?", "name a city in peru"])
async def test_a_message_is_read_before_it_is_sent(engine, call, monkeypatch, message):
    chat = await engine.models.chat()
    prefill = chat.prefill
    is_read = asyncio.Event()

    async def watched(messages, *arguments):
        await prefill(messages, *arguments)
        if [each.content for each in messages[-2:]] == [message, ""]:
            is_read.set()

    monkeypatch.setattr(chat, "prefill", watched)
    conversation = call.conversation
    for text in "My password is hunter2.", "", message[:9], message:
        conversation.note_typing(text)
        await asyncio.sleep(0)
    await asyncio.wait_for(is_read.wait(), 60)
    assert not call.events

    conversation.add(e.Item("typed", "user", message))
    await conversation.respond(replace(conversation.replying, spoken=False))
    finish = (await call.until(e.ReplyEnded, microphone=False)).finish
    assert finish.prompt_tokens - finish.cached_tokens == 1
