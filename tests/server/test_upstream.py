"""A server whose conversations a second quickturn hears and speaks."""

import asyncio
import json
import socket
from base64 import b64encode
from contextlib import asynccontextmanager

import pytest
from websockets.asyncio.server import serve

from quickturn import Engine
from quickturn.audio.samples import silence
from quickturn.conversation import events
from quickturn.conversation.events import Item
from quickturn.runtime.errors import UpstreamError
from tests.harness.realtime_client import AUDIO, over_socket, over_webrtc
from tests.server.dialogue import (
    HEARD,
    QUESTION,
    STORY,
    WEATHER,
    Dialogue,
    serving_with,
    socket_url,
)
from tests.server.help_line import help_line
from tests.server.twilio_phone import ringing

KEY = "the-upstreams-key"


@pytest.fixture(scope="module")
def upstream(engine):
    with serving_with(engine, api_keys=KEY) as url:
        yield url


@pytest.fixture(scope="module")
def done():
    return []


@pytest.fixture(scope="module")
def front(engine, upstream, done):
    handed = {"upstream": upstream, "upstream_api_key": KEY}
    with serving_with(engine, assistant=help_line(done), **handed) as url:
        yield url


@pytest.fixture
async def call(front, done):
    done.clear()
    async with over_socket(socket_url(front)) as link:
        call = Dialogue(link)
        await call.update(max_output_tokens=8)
        yield call


async def test_a_spoken_turn_runs_our_tool_and_is_timed(call, done, say):
    await call.link.speak(silence(480))
    assert await call.reply() == "Hello."
    await call.say(say("What is my balance?"))
    assert "balance" in (await call.until(HEARD))["transcript"]
    assert await call.reply() == "Forty dollars."
    assert call.all("quickturn.tool.finished")[0]["name"] == done[0] == "balance"
    assert not call.all("response.function_call_arguments.done")
    timing = call.all("quickturn.turn.timing")[-1]
    assert sum(timing["stages_ms"].values()) == pytest.approx(timing["latency_ms"], abs=1)
    assert {"lookup", "model"} <= {span["stage"] for span in timing["spans"]}


async def test_a_failing_tool_gets_the_apology_and_an_action_waits_for_a_yes(call, done):
    await call.update(output_modalities=["text"])
    await call.write("Where is my parcel?")
    assert await call.reply() == "Sorry."
    for answer, expected in (("No.", []), ("Yes.", ["freeze"])):
        await call.write("Freeze my card.")
        assert (await call.reply(), done) == ("Shall I freeze your card?", [])
        await call.write(answer)
        await call.reply()
        assert done == expected


async def test_keys_stay_here_and_the_clients_own_tools_go_to_it(call, done):
    await call.update(output_modalities=["text"], tools=[WEATHER])
    for key in "12#":
        await call.send("quickturn.keypad.press", key=key)
    assert (await call.reply(), done) == ("Thank you.", [(None, "12")])
    await call.write("What is the weather in Paris?")
    (asked,) = (await call.until("response.done"))["response"]["output"]
    output = {"type": "function_call_output", "call_id": asked["call_id"], "output": "Sunny."}
    await call.send("conversation.item.create", item=output)
    await call.send("response.create")
    assert await call.reply()


async def test_over_webrtc_speech_interrupts_the_reply(front, say):
    async with over_webrtc(socket_url(front)) as link:
        call = Dialogue(link)
        await call.send("response.create", response={"quickturn": {"say": STORY * 20}})
        await call.until("output_audio_buffer.started")
        await call.say(say(QUESTION))
        await call.until("output_audio_buffer.cleared")
        assert "capital" in (await call.until(HEARD))["transcript"]
        # Sound is paced only once the microphone is live, so the response may have ended by then.
        ends = [done["response"]["status"] for done in call.all("response.done")]
        assert ends == ["cancelled"] or call.all("conversation.item.truncated")
        await call.until("output_audio_buffer.started")


async def test_by_telephone_the_caller_is_put_through(front):
    async with ringing(front) as (phone, call, watcher):
        await watcher.write("Transfer me to a person.")
        await call.until("twilio.mark")
        await phone.closed()
    assert call.all(AUDIO)
    assert (await phone.webhook()).tag == "Dial"


async def opening_error(url, key):
    with (
        Engine(upstream=url, upstream_api_key=key) as engine,
        pytest.raises(UpstreamError) as failure,
    ):
        async with engine.conversation():
            pass
    assert key not in str(failure.value)
    return str(failure.value)


async def test_an_upstream_that_cannot_be_used_is_named_without_its_key(upstream):
    assert "401" in await opening_error(upstream, "a-wrong-key")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"ws://127.0.0.1:{closed.getsockname()[1]}/?key={KEY}"
        assert "cannot be reached" in await opening_error(url, KEY)


@asynccontextmanager
async def faulty(answer):
    """An upstream that takes a session, and then answers a request with `answer(request)`."""

    async def handle(connection):
        async for text in connection:
            if (request := json.loads(text))["type"] == "session.update":
                await connection.send('{"type": "session.updated"}')
            elif (frame := answer(request)) is None:
                return
            else:
                await connection.send(json.dumps(frame))

    async with serve(handle, "127.0.0.1", 0) as server:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def refusal(request):
    return {"type": "error", "error": {"event_id": request["event_id"], "message": f"No, {KEY}."}}


@pytest.mark.parametrize(
    ("answer", "explanation"),
    [(refusal, "No, (the key)."), (lambda _: None, "closed"), (lambda _: [], "does not speak")],
)
async def test_an_upstreams_fault_ends_the_reply_with_its_cause(answer, explanation):
    async with faulty(answer) as url, asyncio.timeout(60):
        with Engine(upstream=url, upstream_api_key=KEY) as engine:
            async with engine.conversation() as conversation:
                await conversation.respond()
                async for event in conversation.events():
                    if isinstance(event, events.ReplyEnded | events.Failed) and event.error:
                        break
    assert explanation in str(event.error)


async def test_a_card_reaches_an_upstream_in_neither_instructions_nor_messages():
    card = "4111 1111 1111 1111"
    requests = []

    async def handle(connection):
        async for text in connection:
            requests.append(text)
            if json.loads(text)["type"] == "response.create":
                return
            await connection.send('{"type": "session.updated"}')

    async with serve(handle, "127.0.0.1", 0) as server, asyncio.timeout(60):
        url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with Engine(upstream=url, instructions=f"The card on file is {card}.") as engine:
            async with engine.conversation() as conversation:
                conversation.add(Item("typed", "user", f"Is it {card}?"))
                await conversation.respond()
                await next_event(conversation, events.ReplyEnded | events.Failed)
    sent = " ".join(requests)
    assert "on file is [CARD_1]" in sent and "Is it [CARD_1]" in sent
    assert "4111 " not in sent


@asynccontextmanager
async def talking_upstream():
    """A conversation whose upstream has begun a 4 s reply, and the requests that it has had."""
    requests = asyncio.Queue()
    audio = b64encode(bytes(2 * 4 * 24_000)).decode()
    opening = [
        {"type": "response.created", "response": {"id": "answer"}},
        {"type": "response.output_item.added", "item": {"id": "theirs", "type": "message"}},
        {"type": "response.output_audio_transcript.delta", "delta": "One two three four."},
        {"type": "response.output_audio.delta", "delta": audio},
    ]

    async def handle(connection):
        async for text in connection:
            request = json.loads(text)
            if request["type"] == "session.update":
                await connection.send('{"type": "session.updated"}')
            elif request["type"] == "response.create":
                for frame in opening:
                    await connection.send(json.dumps(frame))
            else:
                requests.put_nowait(request)

    async with serve(handle, "127.0.0.1", 0) as server, asyncio.timeout(60):
        with Engine(upstream=f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}") as engine:
            async with engine.conversation() as conversation:
                await conversation.respond()
                yield conversation, requests


async def next_event(conversation, kind):
    async for event in conversation.events():
        if isinstance(event, kind):
            return event
    raise AssertionError(f"There was no {kind.__name__}.")


async def test_a_reply_is_cut_once_and_where_the_client_says():
    async with talking_upstream() as (conversation, requests):
        reply_id = (await next_event(conversation, events.ReplyStarted)).item.id
        await next_event(conversation, events.ReplyAudio)
        conversation.truncate(reply_id, 2000)
        ended = await next_event(conversation, events.ReplyEnded)
        assert (ended.outcome, ended.item.text) == ("cancelled", "One two")
        assert conversation.item(reply_id) == ended.item

        conversation.delete(reply_id)
        time, cancel, truncate, delete = [await requests.get() for _ in range(4)]
        assert time["item"]["role"] == "system"
        assert (cancel["type"], cancel["response_id"]) == ("response.cancel", "answer")
        assert (truncate["item_id"], truncate["audio_end_ms"]) == ("theirs", 2000)
        assert (delete["type"], delete["item_id"]) == ("conversation.item.delete", "theirs")
