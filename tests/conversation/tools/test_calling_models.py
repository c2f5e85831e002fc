"""A model that calls tools itself. A scripted server stands in, to make the wrong calls too."""

import asyncio
import json
import re

import pytest

from quickturn import Assistant, action, lookup
from quickturn.models.remote import RemoteChat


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
