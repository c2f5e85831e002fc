import asyncio
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.audio.samples import LISTENING_RATE
from quickturn.conversation import events as e
from quickturn.conversation.playback import BUILT_IN_FILLERS, LATE_S, FillerPicker
from quickturn.runtime.scheduler import Urgency
from tests.support import words


@dataclass(frozen=True)
class Filler:
    text: str
    duration_s: float


FILLERS = [Filler("short", 0.5), Filler("middle", 0.8), Filler("long", 2.0)]


def test_an_answer_that_is_due_soon_gets_no_filler():
    assert FillerPicker().pick(FILLERS, LATE_S / 2) is None


def test_fillers_that_fit_the_wait_take_turns():
    choice = FillerPicker()
    assert [choice.pick(FILLERS, 1).text for _ in range(3)] == ["short", "middle", "short"]
    assert choice.pick(FILLERS, 3).text == "long"


@settings(derandomize=True)
@given(st.lists(st.none() | st.floats(0, 4), max_size=40), st.integers(0, 3))
def test_no_filler_is_said_twice_running(waits_s, count):
    choice = FillerPicker()
    said = [filler for wait_s in waits_s if (filler := choice.pick(FILLERS[:count], wait_s))]
    assert all(first != second for first, second in pairwise(said))


@pytest.fixture
async def late(engine, call, monkeypatch):
    """A call whose model writes nothing until a filler has started."""
    conversation, chat = call.conversation, await engine.models.chat()
    replying = replace(conversation.replying, fillers=None, sample_rate=LISTENING_RATE)
    await conversation.configure(conversation.listening, replying)
    await engine.speech_cache.record(replying)
    reply = chat.reply

    async def delayed(*arguments, **options):
        await call.until(e.FillerStarted, len(call.all(e.ReplyEnded)) + 1, microphone=False)
        async for piece in reply(*arguments, **options):
            yield piece

    monkeypatch.setattr(chat, "reply", delayed)
    return call


async def ask(call, number):
    call.conversation.add(e.Item(f"q{number}", "user", "What is the capital of France?"))
    await call.conversation.respond()
    return await call.until(e.ReplyEnded, number, microphone=False)


async def test_a_late_answer_follows_a_filler_that_is_in_neither_text_nor_history(engine, late):
    ended, [filler] = await ask(late, 1), late.all(e.FillerStarted)
    assert filler.text in BUILT_IN_FILLERS["en"] and filler.text not in ended.item.text
    chunks = [chunk.samples for chunk in late.all(e.ReplyAudio)]
    heard = words((await engine.atranscribe(np.concatenate(chunks), language="en")).text)
    assert heard.index(words(filler.text)[-1]) < heard.index("paris")

    timed, filler_ms = late.all(e.TurnTimed)[0], len(chunks[0]) * 1000 / LISTENING_RATE
    assert timed.timing.latency_ms >= timed.perceived_ms + filler_ms - 1
    shapes = [shape for event in late.all(e.ReplyVisemes) for shape in event.visemes]
    assert all(a.end_ms == pytest.approx(b.start_ms) for a, b in pairwise(shapes))
    assert shapes[-1].end_ms == pytest.approx(sum(map(len, chunks)) * 1000 / LISTENING_RATE)

    late.conversation.truncate(ended.item.id, int(filler_ms))
    assert late.conversation.item(ended.item.id).text == ""
    await ask(late, 2)
    assert late.all(e.FillerStarted)[1] != filler


async def test_a_greeting_is_said_once_and_needs_no_model(engine, call):
    conversation = call.conversation
    replying = replace(conversation.replying, greeting="Welcome to the help line.")
    await conversation.configure(conversation.listening, replying)
    await engine.speech_cache.record(replying)
    loop, greeted = asyncio.get_running_loop(), call.until(e.ReplyEnded, microphone=False)

    def greet_while_the_cores_are_taken():
        loop.call_soon_threadsafe(conversation.greet)
        return asyncio.run_coroutine_threadsafe(greeted, loop).result()

    ended = await engine.models.scheduler.call(greet_while_the_cores_are_taken, Urgency.AUDIO)
    assert conversation.item(ended.item.id).text == replying.greeting and call.all(e.ReplyAudio)
    conversation.greet()
    await asyncio.sleep(0)
    assert len(call.all(e.ReplyStarted)) == 1
