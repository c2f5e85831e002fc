import asyncio
import json
import threading
from typing import Literal

import numpy as np
import pytest

from quickturn import Assistant, Say, action, hang_up, lookup, transfer
from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.conversation import events as e
from quickturn.conversation.options import Listening
from quickturn.models.chat import Tools, ToolSpec

SAVINGS, ORDER = "Savings balance: $8,300", "Your last order ships on Tuesday."


class Bank:
    def __init__(self):
        self.runs, self.started, self.may_finish = [], asyncio.Event(), asyncio.Event()
        self.may_finish.set()

    async def _run(self, name):
        self.runs.append(name)
        self.started.set()
        await self.may_finish.wait()

    @lookup("What is my balance?")
    async def balance(self, account: Literal["checking", "savings"] = "savings"):
        await self._run(account)
        return SAVINGS if account == "savings" else "Checking balance: $12"

    @lookup("Where is my last order?", limit_s=60)
    async def last_order(self):
        await self._run("order")
        return ORDER

    @action("Block my card", "Lock my card", limit_s=60)
    async def block_card(self):
        await self._run("block")
        return Say("Your card is blocked.")

    def assistant(self, **options):
        return Assistant(tools=[self.balance, self.last_order, self.block_card], **options)


@pytest.fixture
def bank():
    return Bank()


async def say_and_go_on(line, audio):
    """The turn is heard and drafted for, and stays open."""
    await line.set(Listening(detect_turns=True, silence_ms=60_000))
    await line.conversation.hear(np.pad(audio, (3200, 6400)))


async def end_turn(line):
    await line.conversation.commit()
    await line.conversation.respond()
    return await line.answer()


async def test_a_lookup_feeds_a_model_that_cannot_call_tools(dial, bank, shown):
    line = await dial(bank.assistant())
    assert await line.type("What's my savings balance?")
    await line.type("And checking?")
    await line.type("What is the capital of France?")
    assert bank.runs == ["savings", "checking"] and SAVINGS in shown
    assert line.all(e.PrefetchCounted)[-1].total == e.PrefetchCount(
        misses=2
    )  # typed: no early start
    told = [started.item.id for started in line.all(e.ReplyStarted) + line.all(e.ItemAdded)]
    assert all(started.previous_id in told for started in line.all(e.ReplyStarted))


@pytest.mark.parametrize("ahead", [False, True])
async def test_a_lookup_starts_before_the_turn_ends(dial, bank, say, shown, ahead):
    line = await dial(bank.assistant(drafts_with_data=ahead))
    await say_and_go_on(line, say("Where is my last order?"))
    async with asyncio.timeout(60):
        while "order" not in bank.runs:
            bank.started.clear()
            await bank.started.wait()
    assert not line.used and (ahead or not shown)
    await end_turn(line)
    count = line.all(e.PrefetchCounted)[0].turn
    assert (bank.runs.count("order"), count.hits, count.misses) == (1, 1, 0) and ORDER in shown
    assert count.saved_ms > 0 and line.all(e.ToolFinished)[0].prefetched


async def test_data_for_words_that_were_taken_back_never_reaches_the_model(dial, bank, say, shown):
    line = await dial(bank.assistant(drafts_with_data=False))
    await say_and_go_on(line, say("What is my savings balance?"))
    await asyncio.wait_for(bank.started.wait(), 60)
    await line.conversation.hear(say("No, where is my last order?"))
    await end_turn(line)
    assert (line.used, shown) == (["last_order"], {ORDER})
    assert line.all(e.PrefetchCounted)[0].turn.wasted >= 1


@pytest.mark.parametrize(
    ("text", "prefetch", "run"),
    [("Please block my card.", 0, "block"), ("Where is my last order?", "off", "order")],
)
async def test_a_draft_runs_no_action_and_no_lookup_if_prefetch_is_off(
    dial, bank, say, text, prefetch, run
):
    line = await dial(bank.assistant(prefetch=prefetch))
    await say_and_go_on(line, say(text))
    await line.until(e.PartialTranscript, microphone=False)
    await line.speak(silence(LISTENING_RATE // 2))
    assert not bank.runs
    await end_turn(line)
    assert bank.runs == [run]


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("Block my card.", "Hello?", "Your card is blocked."),
        ("Block my card.", "Please block my card.", "Your card is blocked."),
        ("Where is my last order?", "Hello?", ORDER),
    ],
)
async def test_an_interrupted_tool_runs_once_and_its_result_is_kept(
    dial, bank, shown, first, second, result
):
    line = await dial(bank.assistant())
    bank.may_finish.clear()
    await line.ask(first)
    await asyncio.wait_for(bank.started.wait(), 60)
    line.conversation.cancel()
    await line.answer()
    await line.ask(second)
    bank.may_finish.set()
    text = (await line.answer()).item.text
    assert len(bank.runs) == 1 and (result in text or result in shown)


@pytest.mark.slow
async def test_speaking_over_an_action_does_not_merge_the_turns_and_repeat_it(dial, bank, say):
    line = await dial(bank.assistant(), spoken=True)
    bank.may_finish.clear()
    await line.conversation.hear(np.pad(say("Please block my card."), (3200, 2 * LISTENING_RATE)))
    await line.until(e.ToolStarted, microphone=False)
    await line.conversation.hear(say("What is the capital of France?"))
    await line.until(e.TurnCommitted, 2)
    bank.may_finish.set()
    await line.until(e.ReplyText)
    assert bank.runs == ["block"] and not line.all(e.ItemDeleted)


@pytest.mark.parametrize("fault", ["raises", "hangs"])
async def test_a_failing_tool_gets_a_spoken_apology_and_the_call_goes_on(dial, fault, caplog):
    over = threading.Event()

    @lookup("What is my balance?", limit_s=0.1 if fault == "hangs" else 60)
    def balance():
        if fault == "hangs":
            over.wait(60)
        raise KeyError("a secret")

    line = await dial(Assistant(tools=[balance], apology="So sorry."), spoken=True)
    assert await line.type("What is my balance?") == "So sorry."
    assert line.all(e.ReplyAudio) and line.all(e.ToolFinished)[0].failed
    assert "balance" in caplog.text and "secret" not in caplog.text
    over.set()
    await line.set(spoken=False)
    assert await line.type("What is the capital of France?") not in ("", "So sorry.")


async def test_transfer_and_hang_up_follow_their_last_words(dial):
    line = await dial(Assistant(tools=[transfer("+15555550100"), hang_up(say="Bye.")]))
    await line.type("I don't want to talk to an agent.")
    await line.type("Can I talk to a person?")
    assert (await line.until(e.Transferred, microphone=False)).to == "+15555550100"
    assert await line.type("Okay, goodbye.") == "Bye."
    await line.until(e.HungUp, microphone=False)
    assert line.used == ["transfer", "hang_up"] and isinstance(line.events[-1], e.HungUp)


async def test_a_clients_tool_is_called_and_its_output_is_answered_from(dial, shown):
    schema = {"properties": {"city": {"type": "string"}}, "required": ["city"]}
    weather = ToolSpec("get_weather", "Get the weather in a city", schema)
    line = await dial(tools=Tools((weather,)))
    assert await line.type("What is the weather in Tokyo?") == ""
    call = line.all(e.FunctionCalled)[0].item.call
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Tokyo"})
    line.conversation.add(e.Item("out", "tool", "sunny", call_id=call.id))
    await line.conversation.respond()
    assert (await line.answer()).item.text and shown == {"sunny"}
    await line.set(tools=Tools((weather,), "none"))
    await line.type("What is the weather in Paris?")
    assert len(line.all(e.FunctionCalled)) == 1


async def test_a_call_without_tools_needs_no_embedding_model(dial, engine, monkeypatch):
    monkeypatch.setattr(engine.models, "embedder", None)
    assert await (await dial()).type("What is the capital of France?")


@pytest.mark.parametrize("barge_in", [True, False])
async def test_an_action_waits_until_the_turn_can_no_longer_go_on(dial, bank, say, barge_in):
    line = await dial(bank.assistant(patience=0.3), spoken=True)
    await line.set(Listening(barge_in=barge_in))
    await line.speak(np.trim_zeros(np.round(say("Please block my card."), 2)))
    await line.until(e.ReplyStarted)
    await line.conversation.hear(say("Actually no, where is my last order?"))
    await line.until(e.ToolFinished)
    assert line.used == ["last_order"] and "block" not in bank.runs


@pytest.mark.slow
async def test_an_action_still_runs_if_the_microphone_is_muted_after_the_request(dial, bank, say):
    line = await dial(bank.assistant(), spoken=True)
    await line.speak(say("Please block my card."))
    await line.until(e.ToolFinished, microphone=False)
    assert bank.runs == ["block"]


async def test_a_hum_after_a_yes_leaves_it_a_yes(dial):
    @action("Book a table", confirm="Shall I book it?")
    def book():
        return Say("Booked.")

    line = await dial(Assistant(tools=[book]))
    assert await line.type("Book a table.") == "Shall I book it?"
    assert await line.type("Yes please. Um. *cough*") == "Booked."
