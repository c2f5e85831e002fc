import asyncio
import time
from dataclasses import replace
from datetime import timedelta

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


@pytest.mark.parametrize("space", [" ", "\n"])
def test_a_long_run_of_spaces_takes_linear_time(space):
    started = time.thread_time()
    assert settled_words(f"a{space * 40_000}b c").split() == ["a", "b"]
    assert time.thread_time() - started < 0.5


async def test_typing_leaves_a_committed_turn_to_be_answered(call, say, monkeypatch):
    monkeypatch.setattr("quickturn.conversation.conversation.CLOCK_STEP", timedelta(0))
    await call.configure(max_tokens=4, detect_turns=False)
    conversation = call.conversation
    await conversation.hear(say("What is the capital of France?"))
    await conversation.commit()
    conversation.note_typing("And")  # it is time to tell the model the time again
    await conversation.respond(replace(conversation.replying, spoken=False))
    assert (await call.until(e.ReplyEnded, microphone=False)).item.text
