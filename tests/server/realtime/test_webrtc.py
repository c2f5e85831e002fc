import asyncio
import json

import httpx
import openai
import pytest
from aiortc.rtp import RtpPacket
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.asyncio.client import connect

from quickturn.runtime.errors import QuickturnError
from quickturn.runtime.settings import Settings
from quickturn.server.realtime.webrtc import MAX_OVERTAKING_PACKETS, IceConfig, ReorderBuffer
from tests.harness.realtime_client import AUDIO, SocketClient, WebRtcClient, negotiated, over_webrtc
from tests.server.dialogue import HEARD, PATIENCE_S, QUESTION, STORY, Dialogue, socket_url

CALLS = "/v1/realtime/calls"


@pytest.fixture
async def offer():
    link = WebRtcClient()
    yield await link.offer()
    await link.connection.close()


def addresses(sdp):
    return {line.split()[4] for line in sdp.splitlines() if line.startswith("a=candidate:")}


@pytest.mark.slow
async def test_a_call_hears_and_speaks_on_its_tracks(server, engine, say):
    async with over_webrtc(socket_url(server)) as link:
        call = Dialogue(link)
        await call.update(max_output_tokens=8)
        await call.say(say(QUESTION))
        assert "capital" in (await call.until(HEARD))["transcript"]
        started = await call.until("output_audio_buffer.started")
        stopped = await call.until("output_audio_buffer.stopped")
    assert started["response_id"] == stopped["response_id"]
    assert not any("delta" in event for event in call.all(AUDIO))  # none came on the data channel
    assert "capital" in (await engine.atranscribe(call.audio(), language="en")).text


async def test_the_sdk_starts_watches_and_ends_a_call(server):
    async def exchange(offer):
        session = {"type": "realtime", "instructions": "Tell tales."}
        created = await sdk.realtime.calls.create(sdp=offer, session=session)
        assert (created.response.status_code, addresses(created.text)) == (201, {"127.0.0.1"})
        call_ids.append(created.response.headers["location"].rpartition("/")[2])
        return created.text

    call_ids = []
    async with (
        openai.AsyncOpenAI(base_url=f"{server}/v1", api_key="any") as sdk,
        negotiated(exchange) as link,
        connect(socket_url(server, f"?call_id={call_ids[0]}"), max_queue=None) as side,
    ):
        call, watcher = Dialogue(link), Dialogue(SocketClient(side, "pcm16"))
        for each in (call, watcher):
            assert (await each.until("session.created"))["session"]["instructions"] == "Tell tales."
        await watcher.write(STORY, max_output_tokens=60)
        await call.until("output_audio_buffer.started")
        await call.send("output_audio_buffer.clear")
        await watcher.until("output_audio_buffer.cleared")
        await sdk.realtime.calls.hangup(call_ids[0])
        async with asyncio.timeout(PATIENCE_S):
            async for _ in side:
                pass
        with pytest.raises(openai.NotFoundError):
            await sdk.realtime.calls.hangup(call_ids[0])


async def test_the_offer_may_be_an_uploaded_file_with_plain_line_ends(server, offer):
    files = {"sdp": ("offer.sdp", "\ufeff" + offer.replace("\r\n", "\n"))}
    async with httpx.AsyncClient(base_url=server, timeout=PATIENCE_S) as http:
        created = await http.post(CALLS, files=files)
        assert created.status_code == 201
        assert (await http.post(f"{created.headers['location']}/hangup")).status_code == 200


async def test_a_bad_offer_or_session_is_explained(server, offer):
    no_codec = offer.replace("opus/", "x/").replace("G722/", "y/").replace("PCM", "z")
    no_codec = no_codec.replace("SAVPF 96 9 0 8", "SAVPF 96")
    slow = json.dumps({"audio": {"output": {"speed": 0}}})
    explanations = [
        ({"content": ""}, "audio section"),
        ({"content": b"\xff"}, "UTF-8"),
        ({"content": "m=audio"}, "SDP offer"),
        ({"content": "a" * 70_000}, "limit"),
        ({"content": offer.replace("a=ice-pwd", "a=x")}, "SDP offer"),
        ({"content": no_codec}, "SDP offer|Opus"),
        ({"files": {"session": (None, "{}")}}, "'sdp'"),
        ({"files": {"sdp": (None, offer), "session": (None, "{")}}, "JSON"),
        ({"files": {"sdp": (None, offer), "session": (None, slow)}}, "speed"),
    ]
    async with httpx.AsyncClient(base_url=server, timeout=PATIENCE_S) as http:
        for request, explanation in explanations:
            response = await http.post(CALLS, **request)
            assert response.status_code == 400, response.text
            assert any(
                each in response.json()["error"]["message"] for each in explanation.split("|")
            )


def test_by_default_ice_listens_where_the_server_does_and_contacts_nobody():
    ice = IceConfig.from_settings(Settings(), "127.0.0.1")
    assert (ice.addresses, ice.servers) == (["127.0.0.1"], [])
    offer = "v=0\na=candidate:1 1 udp 1 192.0.2.7 9 typ host\na=end-of-candidates\n"
    assert ice.filter_offer(offer) == "v=0\r\n"


def test_ice_servers_and_addresses_come_from_the_settings():
    urls = "stun:stun.example.com, turn:ann:p%40ss@turn.example.com:3478"
    ice = IceConfig.from_settings(
        Settings(ice_servers=urls, ice_addresses="192.0.2.1"), "127.0.0.1"
    )
    turn = ice.servers[1]
    assert (turn.urls, turn.username, turn.credential) == (
        "turn:turn.example.com:3478",
        "ann",
        "p@ss",
    )
    assert ice.addresses == ["192.0.2.1"]
    offer = "a=candidate:1 1 udp 1 192.0.2.7 9 typ host\na=candidate:2 1 udp 1 a.local 9 typ host"
    assert addresses(ice.filter_offer(offer)) == {"192.0.2.7"}
    with pytest.raises(QuickturnError, match="ice_servers") as refusal:
        IceConfig.from_settings(Settings(ice_servers="https://ann:secret@example.com"), "127.0.0.1")
    assert "secret" not in str(refusal.value)


def released(first, order):
    buffer = ReorderBuffer()
    packets = [
        RtpPacket(sequence_number=(first + n) % 65536, timestamp=n, payload=b"x") for n in order
    ]
    return [[frame.timestamp for frame in buffer.add(packet)[1]] for packet in packets]


def test_packets_in_order_are_not_held_back_and_a_lost_one_is_soon_given_up():
    assert released(65534, [0, 1, 3, 2]) == [[0], [1], [], [2, 3]]
    assert released(0, [0, 2, 3, 4, 5, 1]) == [[0], [], [], [], [2, 3, 4, 5], []]


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 65535), st.lists(st.integers(0, 40), max_size=60))
def test_packets_come_out_once_each_in_order_and_few_wait(first, order):
    out = [number for batch in released(first, order) for number in batch]
    assert out == sorted(set(out))
    assert len({number for number in order if number > out[-1]}) <= MAX_OVERTAKING_PACKETS


def test_a_bundle_of_an_unknown_section_is_refused(server, offer):
    reply = httpx.post(server + CALLS, content=offer.replace("group:BUNDLE", "group:BUNDLE 7"))
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_offer")


def test_a_caller_may_only_listen(server, offer):
    reply = httpx.post(server + CALLS, content=offer.replace("a=sendrecv", "a=recvonly"))
    assert "a=sendonly" in reply.raise_for_status().text
    httpx.post(f"{server}{reply.headers['location']}/hangup").raise_for_status()
