import asyncio
import json
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
import pytest
from h2.connection import H2Connection
from h2.events import DataReceived, PingAckReceived, ResponseReceived, StreamEnded
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route
from websockets.client import ClientProtocol
from websockets.sync.client import connect
from websockets.uri import parse_uri

from quickturn.server.hosting import runner as hosting
from quickturn.server.hosting.listener import Tls, local_url
from quickturn.server.hosting.runner import hosted
from quickturn.server.hosting.sharing import Certificate
from quickturn.server.limits import HEAD_BYTES, MIB, SOCKET_MESSAGE_BYTES
from tests.serving import running

PIECE = bytes(1 << 16)


@pytest.fixture(scope="module")
def tls(tmp_path_factory) -> Tls:
    return Tls(Certificate.kept(tmp_path_factory.mktemp("tls"), []).path)


@pytest.fixture
def trust(tls) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=tls.certificate)


@pytest.fixture(scope="module")
def secure(engine, tls) -> Iterator[str]:
    with running(engine, tls=tls) as url:
        yield url


class Endless:
    """An app that counts an upload, and streams for as long as it is read."""

    def __init__(self) -> None:
        self.pieces, self.ended = 0, threading.Event()
        routes = [Route("/", self.count, methods=["GET", "POST"]), Route("/stream", self.stream)]
        self.app = Starlette(routes=routes)

    async def count(self, request: Request) -> JSONResponse:
        return JSONResponse(sum([len(piece) async for piece in request.stream()]))

    async def stream(self, _: Request) -> StreamingResponse:
        async def pieces():
            try:
                while self.pieces < 1000:
                    self.pieces += 1
                    yield PIECE
                    await asyncio.sleep(0)
            finally:
                self.ended.set()

        return StreamingResponse(pieces())

    @contextmanager
    def hosted(self, tls: Tls | None = None) -> Iterator[str]:
        with socket.create_server(("127.0.0.1", 0)) as listener, hosted(self.app, listener, tls):
            yield local_url(listener, "https" if tls else "http")


def dial(url: str) -> socket.socket:
    return socket.create_connection(("127.0.0.1", httpx.URL(url).port), timeout=30)


class Frames:
    """An HTTP/2 client that grants no room unless it is told to."""

    def __init__(self, url: str, trust: ssl.SSLContext) -> None:
        trust.set_alpn_protocols(["h2"])
        self.socket = trust.wrap_socket(dial(url), server_hostname="localhost")
        self.h2, self._events = H2Connection(), []
        self.h2.config.validate_outbound_headers = False
        self.h2.initiate_connection()

    def get(self, path: str, authority: str = "localhost", *headers: tuple[str, str]) -> int:
        head = [(":method", "GET"), (":scheme", "https"), (":authority", authority)]
        stream = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream, [*head, (":path", path), *headers], end_stream=True)
        return stream

    def until(self, kind: type):
        while not self._events or not isinstance(event := self._events.pop(0), kind):
            if not self._events:
                self.socket.sendall(self.h2.data_to_send())
                data = self.socket.recv(MIB)
                assert data
                self._events = self.h2.receive_data(data)
        return event


def test_http2_streams_a_reply_and_takes_a_recording(secure, trust):
    with httpx.Client(base_url=secure, verify=trust, http2=True, timeout=60) as http:
        speech = http.post("/v1/audio/speech", json={"input": "Where is my parcel?"})
        heard = http.post("/v1/audio/transcriptions", files={"file": speech.content})
        assert (heard.http_version, heard.status_code) == ("HTTP/2", 200)
        assert "parcel" in heard.json()["text"]
        chat = {"messages": [{"role": "user", "content": "Hi"}], "stream": True, "max_tokens": 4}
        with http.stream("POST", "/v1/chat/completions", json=chat) as reply:
            assert [line for line in reply.iter_lines() if line][-1] == "data: [DONE]"


def test_the_same_port_speaks_http1_and_websockets(secure, trust):
    assert httpx.get(f"{secure}/health", verify=trust).http_version == "HTTP/1.1"
    with connect(f"wss{secure.removeprefix('https')}/v1/realtime", ssl=trust) as call:
        assert json.loads(call.recv(60))["type"] == "session.created"


def test_the_host_guard_reads_the_authority(secure, trust):
    client = Frames(secure, trust)
    with client.socket:
        for authority, status in ("rebound.example", b"403"), ("localhost", b"200"):
            client.get("/health", authority)
            assert dict(client.until(ResponseReceived).headers)[b":status"] == status
    assert not client.h2.remote_settings.enable_connect_protocol  # or a browser's sockets fail


def test_large_bodies_pass_both_ways_over_http2(tls, trust):
    with (
        Endless().hosted(tls) as url,
        httpx.Client(base_url=url, verify=trust, http2=True, timeout=60) as http,
    ):
        assert http.post("/", content=iter([PIECE] * 320)).json() == 20 * MIB
        with http.stream("GET", "/stream") as reply:
            assert sum(map(len, reply.iter_raw())) == 1000 * len(PIECE)


@pytest.mark.parametrize("ending", ["cancel", "vanish"])
def test_an_unread_stream_waits_holds_up_no_other_and_ends_with_its_client(tls, trust, ending):
    with (endless := Endless()).hosted(tls) as url, (client := Frames(url, trust)).socket:
        client.h2.increment_flow_control_window(MIB)
        unread = client.get("/stream")
        client.until(DataReceived)
        for _ in range(20):
            client.h2.ping(bytes(8))
            client.until(PingAckReceived)
        assert client.get("/") == client.until(StreamEnded).stream_id
        assert endless.pieces <= 3
        if ending == "cancel":
            client.h2.reset_stream(unread)
            assert client.get("/") == client.until(StreamEnded).stream_id
        else:
            client.socket.close()
        assert endless.ended.wait(30)


def test_a_long_url_passes_and_an_endless_head_does_not():
    with Endless().hosted() as url:
        assert httpx.get(f"{url}/?{'a' * 60_000}").status_code == 200
        refused = httpx.get(url, headers={"x": "a" * HEAD_BYTES})
        assert refused.status_code == 400 and "128 KiB" in refused.text
        with dial(url) as client, pytest.raises(ConnectionError):
            client.sendall(b"GET / HTTP/1.1\r\nx: ")
            for _ in range(100):
                client.sendall(b"a" * MIB)


@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\nx", b"GET / HTTP/1.1\r\n\r\nGET"])
def test_a_head_that_never_comes_is_not_awaited_for_ever(sent, monkeypatch):
    monkeypatch.setattr(hosting, "KEEP_ALIVE_SECONDS", 0.05)
    with Endless().hosted() as url, dial(url) as client:
        received = b""
        with suppress(ConnectionError):
            client.sendall(sent)
            received = client.makefile("rb").read()  # which times out unless the server closes
        assert received.count(b"200 OK") <= 1


def test_the_sender_of_too_long_a_message_can_finish_and_gets_the_close_code(server):
    url, size = httpx.URL(server), SOCKET_MESSAGE_BYTES + 1
    client = ClientProtocol(parse_uri(f"ws://{url.host}:{url.port}/v1/realtime"))
    client.send_request(client.connect())
    with socket.create_connection((url.host, url.port), timeout=30) as raw:
        raw.sendall(b"".join(client.data_to_send()))
        client.receive_data(raw.recv(MIB))
        raw.sendall(b"\x81\xff" + size.to_bytes(8) + bytes(4 + size))
        while data := raw.recv(MIB):
            client.receive_data(data)
    assert client.close_rcvd.code == 1009


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's tcp_info")
def test_a_trace_finds_the_connection_behind_http2(secure, trust):
    with httpx.Client(base_url=secure, http2=True, verify=trust) as http:
        response = http.get("/v1/models")
        record = http.get(f"/traces/{response.headers['traceparent'].split('-')[1]}").json()
    assert response.http_version == "HTTP/2"
    assert record["rtt_ms"] >= 0


@pytest.mark.slow
def test_a_socket_keeps_the_round_trip_of_its_last_ping_where_a_trace_reads_it():
    async def app(scope, receive, send):
        if scope["type"] == "websocket":
            await receive()
            await send({"type": "websocket.accept"})
            while not send.__self__.last_ping_rtt:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await send({"type": "websocket.send", "text": str(send.__self__.last_ping_rtt)})

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        hosted(app, listener),
        connect(local_url(listener, "ws")) as client,
    ):
        assert 0 < float(client.recv(30)) < 30
