"""Clients that stop reading, stop sending or never stop, on real sockets."""

import asyncio
import json
import re
import socket
import time
from contextlib import contextmanager, suppress

import httpx
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from quickturn.server import limits
from quickturn.server.admission import BUCKET_S
from tests.server.dialogue import PATIENCE_S, serving_with, socket_url
from tests.server.test_overload import begin
from tests.support import until

LONG_ITEM = {
    "id": "long",
    "type": "message",
    "role": "user",
    "content": [{"type": "input_text", "text": "la " * 60_000}],
}


def level(url, name):
    return float(re.findall(rf"\nquickturn_{name} (.+)", httpx.get(f"{url}/metrics").text)[0])


@pytest.fixture(scope="module")
def url(engine):
    with serving_with(engine) as url:
        yield url


@contextmanager
def narrow(url):
    """A connection whose buffer is soon full."""
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", httpx.URL(url).port))
        yield connection


@pytest.mark.parametrize("path", ["/v1/audio/transcriptions", "/translate", "/jobs"])
def test_an_upload_that_stalls_is_ended(url, monkeypatch, path):
    monkeypatch.setattr(limits, "UPLOAD_STALL_SECONDS", 0.1)
    form = {"content-type": "multipart/form-data; boundary=b"}
    with begin(url, path, form, b"--b\r\n", length=1000) as connection:
        assert (response := connection.getresponse()).status == 408
        assert b"stopped coming" in response.read()


def test_an_upload_that_only_trickles_is_ended(url, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_STALL_SECONDS", 0.2)
    with begin(url, "/v1/audio/speech", {}, length=1000) as connection, pytest.raises(OSError):
        for _ in range(999):
            connection.send(b" ")
            time.sleep(0.02)


@pytest.mark.slow
def test_speech_that_nobody_reads_is_given_up(url, monkeypatch):
    monkeypatch.setattr(limits, "READ_STALL_SECONDS", 0.2)
    order = {"input": "This goes on and on. " * 900, "response_format": "pcm", "speed": 0.5}
    body = json.dumps(order | {"stream_format": "sse"})
    with narrow(url) as connection:
        head = f"POST /v1/audio/speech HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}"
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        assert connection.recv(12) == b"HTTP/1.1 200"
        until(lambda: level(url, "requests_under_way") == 0)
        assert b"speech.audio.done" not in connection.makefile("rb").read()


async def ask_for_much(call, times):
    await call.send(json.dumps({"type": "conversation.item.create", "item": LONG_ITEM}))
    for _ in range(times):
        await call.send('{"type": "conversation.item.retrieve", "item_id": "long"}')


async def test_a_conversation_ends_when_too_much_is_unread(url):
    with narrow(url) as connection:
        async with connect(socket_url(url), sock=connection, max_queue=1) as call:
            call.transport.pause_reading()
            await ask_for_much(call, 400)
            await asyncio.sleep(0.5)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, limits.MIB)
            call.transport.resume_reading()
            events = []
            with suppress(ConnectionClosed):
                async with asyncio.timeout(PATIENCE_S):
                    events += [json.loads(await call.recv())]
                    async for text in call:
                        events.append(json.loads(text))
    assert (call.close_code, events[-1]["error"]["code"]) == (1008, "limit_exceeded")


@pytest.mark.parametrize("query", ["", "?intent=transcription", "/translations"])
async def test_a_socket_that_is_never_read_is_given_up(url, monkeypatch, query):
    monkeypatch.setattr(limits, "READ_STALL_SECONDS", 0.2)
    bad = json.dumps({"type": "none", "event_id": "e" * 500})  # which its error repeats
    with narrow(url) as connection:
        call = await connect(socket_url(url, query), sock=connection, ping_interval=None)
        call.transport.pause_reading()

        async def flood():
            with suppress(ConnectionClosed):
                while True:
                    await call.send(bad)
                    await asyncio.sleep(0)

        flooding = asyncio.create_task(flood())
        await asyncio.to_thread(until, lambda: level(url, "calls") == 0)
        call.transport.abort()
        await flooding


@pytest.mark.slow
async def test_pongs_do_not_pile_up(url):
    ping, count = b"\x89\xfd\0\0\0\0" + b"p" * 125, 150_000  # more than the system buffers
    with narrow(url) as connection:
        async with connect(socket_url(url), sock=connection) as call:
            await call.recv()
            pongs = []
            call.acknowledge_pings = pongs.append
            call.transport.pause_reading()
            call.transport.write(ping * count)
            await call.send('{"type": "input_audio_buffer.clear"}')
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, limits.MIB)
            call.transport.resume_reading()
            await call.recv()
    assert 0 < len(pongs) < count


async def test_a_fast_sender_is_slowed_and_loses_nothing(engine):
    with serving_with(engine, socket_events_per_s=20) as url:
        started_s, count = time.monotonic(), 20 * BUCKET_S + 11
        async with connect(socket_url(url), max_queue=None) as call:
            for _ in range(count):
                await call.send('{"type": "input_audio_buffer.clear"}')
            kinds = [json.loads(await call.recv())["type"] for _ in range(count + 1)]
        assert kinds.count("input_audio_buffer.cleared") == count
        assert time.monotonic() - started_s > 0.5
