"""A model that calls tools itself. A scripted server stands in, to make the wrong calls too."""

import asyncio
import datetime
import json
import os
import re

import pytest

from quickturn import Assistant, Engine, Say, action, lookup
from quickturn.conversation.tools.phrases import phrases_for
from quickturn.models.chat import Sampling
from quickturn.models.remote import RemoteChat
from tests.support import MODELS


@pytest.fixture
async def model(engine, monkeypatch):
    """Takes the tool to call, or the text to answer, for each request in turn."""
    script, requests = [], []

    async def answer(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        requests.append(
            json.loads(await reader.readexactly(int(re.search(rb"length: (\d+)", head)[1])))
        )
        deltas = [{"content": (step := script.pop(0))}]
        if isinstance(step, tuple):
            parts = [{"name": step[0], "arguments": step[1][:3]}, {"arguments": step[1][3:]}]
            deltas = [{"tool_calls": [{"index": 0, "function": part}]} for part in parts]
        lines = [*(json.dumps({"choices": [{"delta": delta}]}) for delta in deltas), "[DONE]"]
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + "".join(f"data: {x}\n\n" for x in lines).encode())
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        remote = RemoteChat(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "any", None)

        async def chat(named=None):
            return remote

        monkeypatch.setattr(engine.models, "chat", chat)
        yield lambda *steps: script.extend(steps) or requests


@pytest.fixture
def paid():
    return []


@pytest.fixture
def assistant(paid):
    @lookup("What is my balance?")
    def balance():
        return {"dollars": 12}

    @action()
    def pay_bill(dollars: int):
        """Pay the bill."""
        paid.append(dollars)

    return Assistant(tools=[balance, pay_bill], apology="Sorry.")


async def test_the_model_calls_a_tool_and_is_given_its_result(model, dial, assistant, paid):
    requests = model(("pay_bill", '{"dollars": 5}'), "It is paid.")
    assert await (await dial(assistant)).type("Settle the five dollars I owe.") == "It is paid."
    *_, call, result = requests[1]["messages"]
    assert paid == [5] and result["tool_call_id"] == call["tool_calls"][0]["id"]
    assert [tool["function"]["name"] for tool in requests[0]["tools"]] == ["balance", "pay_bill"]


async def test_a_declared_lookup_saves_the_model_a_round(model, dial, assistant):
    requests = model("Twelve dollars.")
    await (await dial(assistant)).type("What's my balance?")
    assert [request["messages"][-1]["content"] for request in requests] == ['{"dollars":12}']


async def test_a_call_against_the_callers_words_waits_for_a_yes(model, dial, assistant, paid):
    model(("pay_bill", '{"dollars": 5}'), "It is paid.")
    line = await dial(assistant)
    assert "dollars 5" in await line.type("Don't pay the bill.") and not paid
    await line.type("Yes, go ahead.")
    assert paid == [5]


@pytest.mark.parametrize(
    "steps",
    [[("missing", "{}")], [("balance", "{}")] * 4],
    ids=["no such tool", "endless calls"],
)
async def test_a_models_bad_calls_end_in_the_apology(model, dial, assistant, paid, steps):
    model(*steps)
    assert await (await dial(assistant)).type("Hello.") == "Sorry." and not paid


async def test_an_invalid_argument_is_asked_for(model, dial, assistant, paid):
    model(("pay_bill", '{"dollars": "many"}'), "It is paid.")
    line = await dial(assistant)
    assert (await line.type("Settle it.")).endswith("Which dollars?")
    assert "dollars 7" in await line.type("Seven.") and not paid
    await line.type("Yes.")
    assert paid == [7]


async def test_a_call_that_is_made_twice_waits_for_a_yes(model, dial, assistant, paid):
    model(("pay_bill", '{"dollars": 5}'), "It is paid.", ("pay_bill", '{"dollars": 5}'))
    line = await dial(assistant)
    await line.type("Settle the five dollars I owe.")
    assert (await line.type("Thanks.")).endswith("?") and paid == [5]


async def test_invented_arguments_are_asked_for(model, dial):
    @action()
    def book(name: str, day: datetime.date):
        """Book a visit."""

    model(("book", '{"name": "John Doe", "day": "2023-05-01"}'))
    line = await dial(Assistant(tools=[book]))
    assert await line.type("I want a visit.") == "Which name?"
    assert await line.type("Ann Lee.") == "Which day?"


@pytest.fixture
def cards():
    @action("Block my card")
    def block_card():
        """Block the caller's card."""
        return Say("Your card is blocked.")

    return Assistant(tools=[block_card])


async def test_an_example_runs_its_tool_without_the_model(model, dial, cards):
    requests = model("It is blocked.")
    line = await dial(cards)
    await line.type("Block my card")
    assert line.used == ["block_card"] and not requests


@pytest.mark.parametrize(
    ("said", "claim"),
    [
        ("Someone has taken my card.", "It is blocked."),
        ("Someone has taken my card.", "Don't worry, I've taken care of it."),
        ("Hello.", "Blocking it right now."),
    ],
)
async def test_a_false_claim_becomes_an_offer(model, dial, cards, said, claim):
    model(f"I see. {claim} Goodbye.")
    line = await dial(cards)
    assert await line.type(said) == "I see. Do you want me to block your card?"
    assert not line.used
    assert await line.type("Yes please.") == "Your card is blocked."


async def test_a_promise_that_no_tool_could_keep_is_not_spoken(model, dial, cards):
    model("Oh dear. I'll send a plumber round.", "I'll order a part for you. Turn the tap off.")
    line = await dial(cards)
    assert await line.type("The kitchen sink is leaking.") == f"Oh dear. {phrases_for('en').cannot}"
    assert await line.type("It is getting worse.") == "Turn the tap off."


async def test_a_read_back_that_the_model_imitates_is_not_spoken(model, dial):
    @action("Book a table", confirm="That is a table for {people} at the window. Right?")
    def reserve(people: int):
        return Say("Reserved.")

    model("That is a table for 5 at the window. Right?")
    line = await dial(Assistant(tools=[reserve]))
    await line.type("Book a table for 4.")
    assert await line.type("Yes.") == "Reserved."
    assert await line.type("Can you change it to five people?") == "I haven't changed anything."


async def test_a_true_claim_and_plain_talk_pass(model, dial, cards):
    answers = ["A blocked card stops working at once. Anything else?", "Yes, your card is blocked."]
    model(*answers)
    line = await dial(cards)
    assert await line.type("What happens if I block my card?") == answers[0]
    await line.type("Block my card.")
    assert await line.type("Did that work?") == answers[1]
    model("Your card is blocked.")
    assert await line.type("My wife's too, please.") == "I haven't changed anything."


@pytest.mark.slow
@pytest.mark.skipif("TEST_LARGE_MODELS" not in os.environ, reason="3.4 GB; set TEST_LARGE_MODELS")
async def test_smollm2_1_7b_calls_a_tool_itself_and_answers_from_the_result(dial):
    cities = []

    @lookup()
    def get_weather(city: str):
        """Get the weather in a city."""
        cities.append(city)
        return {"sky": "snow"}

    assistant = Assistant("Answer in one short sentence.", tools=[get_weather], prefetch="off")
    with Engine(**MODELS | {"llm": "HuggingFaceTB/SmolLM2-1.7B-Instruct"}) as engine:
        assert (await engine.models.chat()).calls_tools
        line = await dial(assistant, engine, sampling=Sampling(max_tokens=40))
        assert "snow" in (await line.type("Is it raining in Oslo?")).lower()
        assert cities == ["Oslo"]
