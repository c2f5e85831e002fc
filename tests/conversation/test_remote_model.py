"""A call whose chat model is on another server."""

import asyncio
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from quickturn import Engine
from quickturn.conversation import events as e
from quickturn.conversation.endpointing import Endpointer
from quickturn.conversation.options import Replying
from quickturn.conversation.reply_drafts import ReplyDrafts
from quickturn.models.chat import Message, Sampling, Tools, ToolSpec
from quickturn.models.remote import RemoteChat
from quickturn.runtime.scheduler import Urgency
from tests.conversation.calling import calling
from tests.harness.chat_servers import ANSWER, HANG, Refusal, words
from tests.support import MODELS, until


@pytest.fixture
async def dial(engine, chat_server, tmp_path):
    """Opens a call on a new engine that borrows the session's models."""
    borrowed = dict(engine.models._loader.loaded)
    opened = []

    async def dial(**settings):
        made = Engine(**(MODELS | {"llm": chat_server.url, "home": tmp_path} | settings))
        made.models._loader.loaded.update(borrowed)
        opened.append((made, calls := calling(made)))
        call = await anext(calls)
        chat_server.bodies.clear()
        return call

    yield dial
    for made, calls in opened:
        await anext(calls, None)
        for key in borrowed:
            made.models._loader.loaded.pop(key)
        made.close()


async def typed(call, **options):
    call.conversation.add(e.Item("question", "user", "What is the weather in Paris?"))
    await call.conversation.respond(replace(call.conversation.replying, **options))
    return await call.until(e.ReplyEnded, microphone=False)


def refuse(_):
    raise Refusal("Oops", 500)


@pytest.mark.parametrize(
    ("behaviour", "requests"),
    [
        (refuse, 2),
        (lambda _: [], 2),
        (lambda _: [{"content": "Well."}, {"finish_reason": "content_filter"}], 1),
        (lambda _: [{"finish_reason": "content_filter"}], 1),
    ],
    ids=["error", "empty", "filtered", "wholly filtered"],
)
async def test_a_failure_ends_in_the_spoken_apology(dial, chat_server, behaviour, requests):
    call = await dial()
    chat_server.behaviour = behaviour
    ended = await typed(call)
    assert ended.error.code == "upstream_error" and len(chat_server.bodies) == requests
    assert "orry" in ended.item.text and call.all(e.ReplyAudio)


async def test_a_server_that_hangs_ends_in_the_apology(dial, chat_server):
    chat_server.behaviour = lambda _: [HANG]
    ended = await typed(await dial(remote_patience_ms=50), spoken=False)
    assert "gave nothing for 0.1 s" in str(ended.error) and "orry" in ended.item.text
    assert "remote_patience_ms" in str(ended.error)
    # One more request stays open, or the server would give up loading its model.
    await asyncio.to_thread(until, lambda: any("word OK" in str(b) for b in chat_server.bodies))


async def test_a_call_wakes_only_an_idle_server_and_sends_it_no_words(chat_server, monkeypatch):
    chat = RemoteChat(chat_server.url, "large", patience_s=60)
    prompt = [Message("user", "My secret")]
    await chat.prefill(prompt, Urgency.AHEAD)
    assert chat._waking is None
    monkeypatch.setattr("quickturn.models.remote.chat.IDLE_S", 0)
    await chat.prefill(prompt, Urgency.AHEAD)
    await chat.prefill(prompt, Urgency.AHEAD)
    await chat._waking
    assert len(chat_server.bodies) == 1 and "secret" not in str(chat_server.bodies)


async def test_the_retry_can_answer(dial, chat_server):
    call = await dial()
    chat_server.behaviour = lambda body: words(ANSWER) if chat_server.bodies[1:] else refuse(body)
    ended = await typed(call, spoken=False)
    assert (ended.item.text, ended.error) == (ANSWER, None)


async def test_a_refusal_is_the_answer(dial, chat_server):
    call = await dial()
    chat_server.behaviour = lambda _: words("I cannot say.", "refusal")
    ended = await typed(call, spoken=False)
    assert (ended.item.text, ended.item.status) == ("I cannot say.", "completed")


@pytest.mark.parametrize("is_up", [True, False])
async def test_a_remote_gets_the_tools_that_the_local_model_cannot_call(dial, chat_server, is_up):
    function = {"name": "get_weather", "arguments": "{}"}
    calls = [{"tool_calls": [{"index": 0, "function": function}]}]
    chat_server.behaviour = (lambda _: calls) if is_up else refuse
    call = await dial(llm=MODELS["llm"], remote=chat_server.url, remote_budget_ms=60_000)
    tools = Tools((ToolSpec("get_weather", "Get the weather in a city."),))
    ended = await typed(call, spoken=False, tools=tools)
    assert [each.name for each in ended.finish.calls] == ["get_weather"]
    assert (ended.finish.served_by == "local") != is_up
    assert any("get_weather" in str(body.get("tools")) for body in chat_server.bodies)


@pytest.mark.parametrize(
    ("drafts", "listening", "is_drafted"),
    [
        ("likely", {"silence_ms": 2000}, True),
        ("off", {"silence_ms": 2000}, False),
        ("likely", {"detect_turns": False}, False),
    ],
    ids=["likely", "off", "push-to-talk"],
)
async def test_a_turn_costs_one_request(dial, say, monkeypatch, drafts, listening, is_drafted):
    monkeypatch.setattr("quickturn.runtime.scheduler.SATURATED", 2)
    monkeypatch.setattr(Endpointer, "sounds_final", lambda *_: False)
    call = await dial(remote_drafts=drafts)
    await call.configure(in_real_time=False, **listening)
    backend = call.conversation._backend
    monkeypatch.setattr(backend, "_new_reply", started := Mock(wraps=backend._new_reply))
    # The first pause is too short to be near its wait's end, and the second is not.
    for words_said, pause_s in (("Tell me the capital", 0.5), ("of France.", 1.8)):
        await hear(call, np.pad(say(words_said), (0, int(pause_s * 16_000))))
    assert started.call_count == is_drafted
    await hear(call, np.zeros(16_000, np.float32))
    if "detect_turns" in listening:
        await call.conversation.commit()
        await call.conversation.respond()
    assert (await call.until(e.ReplyEnded, microphone=False)).item.text == ANSWER
    assert started.call_count == 1


async def hear(call, samples):
    for start in range(0, len(samples), 512):
        await call.conversation.hear(samples[start : start + 512])


def test_the_same_words_get_one_draft_until_more_follow():
    drafts, start, options = ReplyDrafts("likely"), Mock(), Replying("", Sampling())
    drafts.hold([Message("user", "Book it for Monday")], options, start)
    drafts.note_speech()
    drafts.note_words("Book it for Monday...")
    drafts.hold([Message("user", "book it, for Monday.")], options, start)
    assert (start.call_count, start.return_value.cancel.call_count) == (1, 0)
    drafts.note_words("Book it for Monday at")
    assert start.return_value.cancel.call_count == 1
    drafts.note_client_ends_turns()
    assert drafts.policy == "off"


@pytest.mark.parametrize(
    ("prompt", "text", "score", "is_final"),
    [
        ("", "I need to", -3, False),
        ("", "I lost my card.", 2, True),
        ("What is your PIN?", "1 2", 5, False),
        ("What is your PIN?", "1 2 3 4", -5, True),
        ("", "When do you open?", None, True),
        ("", "I lost my card.", None, False),
    ],
)
def test_a_pause_sounds_final_by_its_score_or_else_its_words(prompt, text, score, is_final):
    endpointer = Endpointer()
    endpointer.start_turn(prompt)
    assert endpointer.sounds_final(text, score) == is_final
