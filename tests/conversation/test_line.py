"""A call's context, limits and names, through the Python API with real models."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest

from quickturn import Assistant, Call, Say, lookup
from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.conversation import events as e
from quickturn.conversation.history import LocalHistory
from quickturn.conversation.options import Listening
from quickturn.conversation.playback import AnswerDelays
from tests.conversation import calling
from tests.support import words


@asynccontextmanager
async def on_line(engine, assistant, call=None, **replying):
    """A caller for whom replies take no time to play."""
    async with engine.conversation(assistant, call=call) as conversation:
        sampling = replace(conversation.replying.sampling, max_tokens=2)
        options = replace(conversation.replying, sampling=sampling, **replying)
        await conversation.configure(Listening(in_real_time=False), options)
        caller = calling.Call(conversation)
        recording = asyncio.create_task(caller.record())
        yield caller
    await recording


async def write(caller, text):
    replies = len(caller.all(e.ReplyEnded))
    caller.conversation.add(e.Item(f"typed {replies}", "user", text))
    await caller.conversation.respond()
    await caller.until(e.ReplyEnded, replies + 1, microphone=False)


def said(call):
    return [(entry.role, entry.text) for entry in call.transcript]


@pytest.fixture
async def prompts(engine, monkeypatch):
    """What the chat model is asked to answer."""
    chat = await engine.models.chat()
    asked, reply = [], chat.reply

    def noting(messages, *rest):
        asked.append(list(messages))
        return reply(messages, *rest)

    monkeypatch.setattr(chat, "reply", noting)
    return asked


async def test_the_model_is_told_the_time_and_no_prefix_changes(engine, prompts):
    def start(call):
        call.variables["name"] = "Ana"

    async def prompt(call):
        return f"You help {call.variables['name']} on an {call.direction} call."

    assistant = Assistant(prompt, timezone="Asia/Tokyo", on_start=start)
    call = Call(started_at=datetime(2027, 1, 2, 12))
    async with on_line(engine, assistant, call, spoken=False) as caller:
        await write(caller, "Hello.")
        call.started_at += timedelta(days=1)
        await write(caller, "And now?")
    first, second = prompts
    assert first[0].content == "You help Ana on an inbound call."
    assert first[1].content.startswith("Today is Saturday, 2 January 2027. The time is 12:0")
    assert first[1].content.endswith("PM. The time zone is Asia/Tokyo.")
    assert second[: len(first)] == first
    assert second[-2].content.startswith("Today is Sunday, 3 January")
    assert [role for role, _ in said(call)] == ["user", "assistant"] * 2


async def test_a_greeting_has_no_filler_however_slow_the_last_call_was(engine, monkeypatch):
    monkeypatch.setattr(AnswerDelays, "usual_s", 5.0)
    assistant = Assistant(greeting="Hi, {{name}}.")
    call = Call(variables={"name": "Ana"})
    async with on_line(engine, assistant, call, fillers=("Well.",)) as caller:
        await engine.speech_cache.record(replace(caller.conversation.replying, greeting=""))
        caller.conversation.greet()
        assert (await caller.until(e.ReplyEnded, microphone=False)).item.text == "Hi, Ana."
    assert not caller.all(e.FillerStarted)


async def test_a_silent_caller_is_asked_and_then_hung_up_on(engine):
    ended = []
    assistant = Assistant(silence_s=0.1, silence_prompts=2, on_end=ended.append)
    async with on_line(engine, assistant, spoken=False) as caller:
        await caller.until(e.HungUp, microphone=False)
    (call,) = ended
    assert call.outcome == "silence"
    *asked, (_, farewell) = said(call)
    assert asked == [("assistant", "Are you still there?")] * 2
    assert farewell.endswith("Goodbye.")


async def test_silence_counts_only_in_the_callers_turn_and_words_start_it_afresh(engine):
    assistant = Assistant(silence_s=1000, silence_prompt="Hello?")
    async with on_line(engine, assistant, spoken=False) as caller:
        line, call = caller.conversation._line, caller.conversation.call
        line.note(e.SpeechStarted("noise", 0))
        await line.tick(5000)
        line.note(e.SpeechStopped("noise", 0))
        await line.tick(600)
        assert not call.transcript
        await line.tick(600)
        await caller.until(e.ReplyEnded, microphone=False)
        await write(caller, "Yes, sorry.")
        await line.tick(1000)
    assert said(call)[0] == said(call)[-1] == ("assistant", "Hello?")
    assert not caller.all(e.HungUp)


async def test_a_call_that_is_out_of_time_ends_with_a_farewell(engine):
    assistant = Assistant(max_duration_s=0.1, max_duration_farewell="Time is up.")
    call = Call()
    async with on_line(engine, assistant, call, spoken=False) as caller:
        await caller.until(e.HungUp, microphone=False)
    assert (call.outcome, said(call)) == ("max_duration", [("assistant", "Time is up.")])


@pytest.mark.parametrize(("transport", "has_limits"), [("phone", True), ("websocket", False)])
async def test_only_a_telephone_call_has_limits_by_default(engine, transport, has_limits):
    async with engine.conversation(call=Call(transport=transport)) as conversation:
        assert conversation._line.has_limits == has_limits


@pytest.mark.slow
async def test_the_transcript_has_tool_calls_and_what_a_client_deleted(engine):
    @lookup("What is my balance?")
    def balance() -> Say:
        """Get the balance of the caller's account."""
        return Say("Forty dollars.")

    call = Call()
    async with on_line(engine, Assistant(tools=[balance]), call, spoken=False) as caller:
        await write(caller, "What is my balance?")
        caller.conversation.delete("typed 0")
    asked, tool, answer = call.transcript
    assert (asked.text, answer.text) == ("What is my balance?", "Forty dollars.")
    assert (tool.tool, tool.arguments, tool.text) == ("balance", "{}", "Forty dollars.")


async def heard(engine, assistant, speech):
    async with on_line(engine, assistant, spoken=False) as caller:
        await caller.conversation.hear(np.concatenate([speech, silence(3 * LISTENING_RATE)]))
        return (await caller.until(e.TurnCommitted, microphone=False)).item.text


async def test_a_hot_word_is_heard_with_its_spelling(engine, say):
    speech = say("Please ask Katherine about my order.")
    assert "Cathryn" not in await heard(engine, Assistant(), speech)
    assert "Cathryn" in await heard(engine, Assistant(hot_words=["Cathryn", "Xarelto"]), speech)


async def test_a_pronunciation_changes_the_sound_and_not_the_text(engine):
    greeting = "Welcome to Xq, how can I help?"
    assistant = Assistant(greeting=greeting, pronunciations={"Xq": "the garden center"})
    async with on_line(engine, assistant, sample_rate=LISTENING_RATE) as caller:
        caller.conversation.greet()
        assert (await caller.until(e.ReplyEnded, microphone=False)).item.text == greeting
    sound = np.concatenate([silence(4000), *(chunk.samples for chunk in caller.all(e.ReplyAudio))])
    assert "garden" in words((await engine.atranscribe(sound, language="en")).text)


async def test_a_long_call_forgets_every_note_of_the_time_but_the_last(engine):
    history = LocalHistory(await engine.models.chat(), budget_tokens=64)
    for turn in range(8):
        if turn < 3:
            history.add_note(f"Note {turn}.")
        history.add(e.Item(f"q{turn}", "user", "Tell me about the planets, please."))
    history.forget(history.surplus(""))
    assert [m.content for m in history.prompt("") if m.role == "system"] == ["Note 2."]
