"""Client secrets and dropped sockets: who may open, and come back to, which session."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import openai
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from quickturn.server import limits
from quickturn.server.client_secrets import PREFIX
from tests.harness.realtime_client import SocketClient
from tests.server.dialogue import PATIENCE_S, STORY, Dialogue, serving_with, socket_url


@pytest.fixture(scope="module")
def keyed(engine):
    with serving_with(engine, api_keys="ours,theirs") as url:
        yield url


@asynccontextmanager
async def dial(server, key="ours", session_id=None):
    url = socket_url(server, f"?session_id={session_id}" if session_id else "")
    async with connect(
        url, max_queue=None, additional_headers={"authorization": f"Bearer {key}"}
    ) as socket:
        yield Dialogue(SocketClient(socket, "pcm16"))


async def greeted(call):
    return (await call.until("session.created"))["session"]


async def dropped(server):
    async with dial(server) as call:
        session = await greeted(call)
        call.link.socket.transport.abort()
    return session["id"]


async def is_open(server, session_id, key="ours"):
    """It leaves a session that is still there dropped."""
    async with dial(server, key, session_id) as call:
        event = await call.link.receive()
        call.link.socket.transport.abort()
    return event["type"] == "session.created"


async def test_a_dropped_socket_comes_back_to_its_conversation(keyed):
    async with dial(keyed) as call:
        session_id = (await greeted(call))["id"]
        await call.update(instructions="Tell tales.")
        await call.write(STORY, max_output_tokens=400)
        asked = (await call.until("conversation.item.done"))["item"]
        await call.until("response.output_audio.delta")
        call.link.socket.transport.abort()
    assert not await is_open(keyed, session_id, "theirs")
    async with dial(keyed, session_id=session_id) as call:
        session = await greeted(call)
        assert (session["id"], session["instructions"]) == (session_id, "Tell tales.")
        await call.send("conversation.item.retrieve", item_id=asked["id"])
        assert (await call.until("conversation.item.retrieved"))["item"] == asked
        await call.write("Hello.", max_output_tokens=2, metadata={"after": "drop"})
        while not (await call.until("response.done"))["response"]["metadata"]:
            pass


async def test_a_new_socket_takes_over_from_one_that_seems_alive(keyed):
    async with dial(keyed) as old, dial(keyed, session_id=(await greeted(old))["id"]) as new:
        await asyncio.wait_for(old.link.socket.wait_closed(), PATIENCE_S)
        assert (await new.update(instructions="Hi."))["instructions"] == "Hi."


async def test_a_session_that_was_closed_is_gone(keyed):
    async with dial(keyed) as call:
        session_id = (await greeted(call))["id"]
    async with dial(keyed) as later:  # by its answer the server has seen the first one go
        await later.update()
    async with dial(keyed, session_id=session_id) as call:
        assert (await call.until("error"))["error"]["code"] == "not_found"


async def test_dropped_sessions_are_kept_for_a_limited_time_and_in_a_limited_number(
    keyed, monkeypatch
):
    async def settled():
        async with dial(keyed) as call:
            await call.update()
            await call.update()

    monkeypatch.setattr(limits, "DROPPED_SESSIONS", 1)
    older = await dropped(keyed)
    await settled()
    newer = await dropped(keyed)
    await settled()
    assert not await is_open(keyed, older)
    async with dial(keyed, session_id=newer) as call:
        await greeted(call)
        monkeypatch.setattr(limits, "RECONNECT_SECONDS", 0)
        call.link.socket.transport.abort()
    await settled()
    assert not await is_open(keyed, newer)


async def test_a_client_secret_starts_its_session_and_opens_nothing_else(keyed):
    options = {"base_url": f"{keyed}/v1", "_strict_response_validation": True}
    async with openai.AsyncOpenAI(api_key="ours", **options) as sdk:
        create = sdk.realtime.client_secrets.create
        secret = await create(session={"type": "realtime", "instructions": "Be brief."})
        captions = await create(session={"type": "transcription"})
        for bad in ({"expires_after": {"seconds": 9}}, {"session": {"max_output_tokens": 0}}):
            with pytest.raises(openai.BadRequestError):
                await create(**bad)
    assert secret.session.instructions == "Be brief."
    async with dial(keyed, secret.value) as call:
        assert (await greeted(call))["instructions"] == "Be brief."
    async with dial(keyed, captions.value) as call:
        assert (await greeted(call))["type"] == "transcription"
    async with httpx.AsyncClient(headers={"authorization": f"Bearer {secret.value}"}) as http:
        for path in ("realtime/client_secrets", "chat/completions"):
            assert (await http.post(f"{keyed}/v1/{path}")).status_code == 401
    with pytest.raises(InvalidStatus):
        async with dial(keyed, PREFIX + "0" * 32):
            pass
