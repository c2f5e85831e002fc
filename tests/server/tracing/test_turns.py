import asyncio
import json

import httpx
import numpy as np
import pytest

from quickturn import Assistant, Say, lookup, transfer
from quickturn.audio.samples import LISTENING_RATE
from quickturn.runtime.telemetry.store import FILE_NAME, TraceStore
from tests.harness.realtime_client import over_socket, over_webrtc
from tests.server.dialogue import PATIENCE_S, WEATHER, Dialogue, serving_with, socket_url

TIMING = "quickturn.turn.timing"


async def record_of(server, event):
    async with httpx.AsyncClient() as http:
        return (await http.get(f"{server}/traces/{event['trace_id']}")).json()


async def test_a_spoken_turn_is_split_and_the_callers_report_joins_it(server, say):
    async with over_socket(socket_url(server)) as link:
        call = Dialogue(link)
        await call.update(max_output_tokens=3)
        await call.say(say("Who are you?"))
        timing = await call.until(TIMING)
        first_sound_ms = timing["perceived_ms"] + 80
        await call.send(
            "quickturn.report", trace_id=timing["trace_id"], first_sound_ms=first_sound_ms
        )
        await call.update()
        record = await record_of(server, timing)
    assert (record["api"], record["reported"]) == ("voice", True)
    assert record["calls"] >= 1 and record["audio_in_s"] > 0.3 and record["audio_out_s"] > 0
    assert record["server_ms"] == pytest.approx(timing["latency_ms"], abs=0.1)
    assert record["stages_ms"]["network"] == pytest.approx(80, abs=0.1)
    assert sum(record["stages_ms"].values()) == pytest.approx(record["wait_ms"], abs=0.1)


async def test_a_slow_tool_is_the_lookup_and_a_transfer_is_a_handoff(engine, tmp_path):
    @lookup("What is my balance?")
    async def balance() -> Say:
        """Get the balance of the caller's account."""
        await asyncio.sleep(0.2)
        return Say("Forty.")

    assistant = Assistant(tools=[balance, transfer("+15005550001", say="Wait.")])
    with serving_with(engine, assistant=assistant, home=tmp_path) as url:
        async with over_socket(socket_url(url, "?user=ann")) as link:
            call = Dialogue(link)
            await call.update(output_modalities=["text"])
            await call.write("What is my balance?")
            await call.until("response.done")
            await call.write("Transfer me to a person.")
            await call.until("quickturn.call.transferred")
    asked, handed = TraceStore(tmp_path / FILE_NAME).read()
    assert asked["lookup_ms"] + asked["queue_ms"] > 150 and asked["lookup_ms"] > 0
    assert (asked["handoff"], handed["handoff"]) == (False, True)
    assert asked["user"] == handed["user"] != 0 != asked["session"] == handed["session"]


async def test_the_wait_for_a_clients_own_tool_is_the_lookup(server):
    async with over_socket(socket_url(server)) as link:
        call = Dialogue(link)
        await call.update(output_modalities=["text"], tools=[WEATHER], max_output_tokens=2)
        await call.write("What is the weather in Paris?")
        (*_, called) = (await call.until("response.done"))["response"]["output"]
        await asyncio.sleep(0.1)
        result = {"type": "function_call_output", "call_id": called["call_id"], "output": "sunny"}
        await call.send("conversation.item.create", item=result)
        await call.send("response.create")
        record = await record_of(server, await call.until(TIMING))
    assert record["stages_ms"]["lookup"] >= 95


async def test_a_webrtc_call_is_counted_until_it_ends(engine):
    with serving_with(engine) as url:
        async with over_webrtc(socket_url(url)) as link:
            call = Dialogue(link)
            await call.write("Hi.", max_output_tokens=1, output_modalities=["text"])
            record = await record_of(url, await call.until(TIMING))
        assert (record["api"], record["calls"]) == ("typed", 1)
        async with asyncio.timeout(PATIENCE_S), httpx.AsyncClient(base_url=url) as http:
            while "quickturn_calls 0.0" not in (await http.get("/metrics")).text:  # noqa: ASYNC110
                await asyncio.sleep(0.01)


async def test_a_captioned_utterance_has_a_trace(server, say):
    async with over_socket(socket_url(server, "?intent=transcription")) as link:
        call = Dialogue(link)
        await call.say(np.pad(say("Good morning."), (0, LISTENING_RATE)))
        async with asyncio.timeout(PATIENCE_S):
            async for text in link.socket:
                if (timing := json.loads(text))["type"] == "quickturn.utterance.timing":
                    break
    record = await record_of(server, timing)
    assert (record["api"], record["outcome"]) == ("caption", "completed")
    assert record["busy_ms"] > 0 and record["audio_in_s"] > 0.5
