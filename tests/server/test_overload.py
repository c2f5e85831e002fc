"""Refusals and draining, as real clients meet them."""

import asyncio
import json
import re
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import httpx
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from quickturn.audio.samples import silence
from quickturn.runtime.scheduler import Urgency
from quickturn.server.admission import Admission
from quickturn.server.app import create_app
from quickturn.server.hosting.listener import listen, local_url
from quickturn.server.hosting.runner import hosted
from tests.harness.realtime_client import WebRtcClient, over_webrtc
from tests.server.dialogue import PATIENCE_S, serving_with, socket_url
from tests.server.realtime.test_reconnecting import dial, greeted
from tests.server.twilio_phone import TOKEN, Phone
from tests.serving import running
from tests.support import until

CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
OURS, THEIRS = ({"authorization": f"Bearer {key}"} for key in ("ours", "theirs"))
SHOP = "https://shop.example.com"


def load(url):
    return httpx.get(f"{url}/status", headers=OURS).json()["load"]


def begin(url, path, headers, body=b"", length=None):
    connection = HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE_S)
    connection.request("POST", path, body, headers | {"content-length": str(length or len(body))})
    return closing(connection)


@contextmanager
def models_held(engine):
    go = threading.Event()
    holding = engine.models.scheduler.call(go.wait, Urgency.AUDIO)
    (thread := threading.Thread(target=asyncio.run, args=[holding])).start()
    try:
        until(lambda: engine.models.scheduler.depth)
        yield
    finally:
        go.set()
        thread.join()


@pytest.fixture(scope="module")
def small(engine):
    keys = {"api_keys": "ours,theirs", "twilio_auth_token": TOKEN, "allowed_origins": SHOP}
    with serving_with(engine, max_requests=1, max_calls=1, **keys) as url:
        yield url


@pytest.fixture
def full(engine, small):
    with models_held(engine), begin(small, "/v1/chat/completions", OURS, json.dumps(CHAT)):
        until(lambda: load(small)["requests"] == 1)
        yield small
    until(lambda: load(small)["requests"] == 0)


@pytest.mark.parametrize(
    ("path", "field"),
    [("/v1/audio/transcriptions", "error"), ("/translate", "error"), ("/v2/translate", "message")],
)
def test_a_full_server_refuses_before_the_body_comes(full, path, field):
    with begin(full, path, OURS | {"origin": SHOP}, length=1000) as connection:
        response = connection.getresponse()
        assert (response.status, list(body := json.load(response))) == (503, [field])
    assert f"Try again in {response.headers['retry-after']} s" in str(body)
    assert "Retry-After" in response.headers["access-control-expose-headers"]


def test_refusals_are_counted_but_not_kept_and_the_rest_stays_reachable(full):
    with httpx.Client(base_url=full, headers=OURS) as http:

        def counted():
            return float(
                re.findall(r'refusals_total{reason="full"} (.+)', http.get("/metrics").text)[0]
            )

        before, refused = counted(), http.post("/v1/chat/completions", json=CHAT)
        assert (refused.json()["error"]["code"], counted()) == ("server_busy", before + 1)
        assert (
            http.get(f"/traces/{refused.headers['traceparent'].split('-')[1]}").status_code == 404
        )
        assert [http.get(path).status_code for path in ("/", "/health", "/jobs")] == [200] * 3
        assert http.post("/jobs/none/cancel").status_code == 404


def test_another_key_gets_in_and_then_each_is_over_its_share(full):
    with begin(full, "/v1/chat/completions", THEIRS, json.dumps(CHAT)):
        until(lambda: load(full)["requests"] == 2)
        refused = httpx.post(f"{full}/v1/chat/completions", json=CHAT, headers=OURS)
    assert (refused.status_code, "retry-after" in refused.headers) == (429, True)


def test_uploads_whose_key_has_yet_to_come_share_one_limit(small, monkeypatch):
    monkeypatch.setattr("quickturn.server.limits.BODIES_BYTES", 100_000)
    form = {"content-type": "multipart/form-data; boundary=b"}
    part = b'--b\r\ncontent-disposition: form-data; name="file"; filename="a"\r\n\r\n'
    with begin(small, "/jobs", form, part + bytes(150_000), length=10**6) as connection:
        assert connection.getresponse().status == 429


async def test_a_call_takes_the_room_of_every_transport_and_can_come_back(small):
    async with dial(small) as call:
        session = await greeted(call)
        await call.link.speak(silence(480))
        await call.update()
        for query in "", "/translations", "?intent=transcription&session_id=none":
            with pytest.raises(InvalidStatus) as refusal:
                await connect(socket_url(small, query), additional_headers=OURS)
            response = refusal.value.response
            assert (response.status_code, response.headers["retry-after"]) == (503, "5")
        async with httpx.AsyncClient(base_url=small, headers=OURS) as http:
            offer = await (link := WebRtcClient()).offer()
            await link.connection.close()
            assert (await http.post("/v1/realtime/calls", content=offer)).status_code == 503
        await (phone := Phone(small)).webhook()  # the telephone has a share of its own
        assert (await Phone(small).webhook()).tag == "Reject"
        async with dial(small, session_id=session["id"]) as again:
            assert (await greeted(again))["id"] == session["id"]
        await phone.webhook("completed")
    await asyncio.to_thread(until, lambda: load(small)["calls"] == 0)


async def test_a_socket_that_opened_early_needs_room_when_it_first_talks(small, monkeypatch):
    monkeypatch.setattr("quickturn.server.admission.OPENING_S", 0)
    async with dial(small) as early, dial(small) as late:
        await late.link.speak(silence(480))
        await late.update()
        await early.link.speak(silence(480))
        assert (await early.until("error"))["error"]["code"] == "server_busy"
        await early.link.socket.wait_closed()
        assert early.link.socket.close_code == 1013
    await asyncio.to_thread(until, lambda: load(small)["calls"] == 0)


async def test_a_drain_refuses_what_is_new_and_waits_for_the_rest(engine):
    admission, settings = Admission(engine), engine.settings.model_copy(update={"port": 0})
    with listen(settings) as listener, hosted(create_app(engine, admission=admission), listener):
        url = local_url(listener)
        async with over_webrtc(socket_url(url)) as call, httpx.AsyncClient(base_url=url) as http:
            admission.drain()
            health = await http.get("/health")
            assert (health.status_code, health.json()["status"]) == (503, "draining")
            assert (await http.post("/v1/chat/completions", json=CHAT)).status_code == 503
            await call.send("input_audio_buffer.clear")
            assert (await call.receive())["type"] == "input_audio_buffer.cleared"
            assert not admission.is_idle
        await asyncio.to_thread(until, lambda: admission.is_idle)


async def test_an_ordinary_burst_is_served(translating):
    with running(translating) as url:
        async with httpx.AsyncClient(base_url=url, timeout=PATIENCE_S) as http:
            texts = [f"Hello, {letter}{other}." for letter in "BDFGKLMN" for other in "aeiouylr"]
            orders = [{"q": text, "source": "en", "target": "de"} for text in texts]
            answers = await asyncio.gather(*(http.post("/translate", json=o) for o in orders))
    assert [answer.status_code for answer in answers] == [200] * 64
