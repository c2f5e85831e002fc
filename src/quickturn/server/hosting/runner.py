"""Runs the app in uvicorn, with the bounds that its HTTP/1.1, HTTP/2 and WebSocket code lacks.

The classes here override uvicorn's internals. The tests check each bound over a real connection,
so they fail if those internals change.
"""

import asyncio
import math
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.http.zttp_h2_impl import RequestResponseCycle, ZttpH2Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from quickturn.server.errors import logger
from quickturn.server.hosting.connections import Acceptor
from quickturn.server.hosting.listener import Tls
from quickturn.server.limits import HEAD_BYTES, KEEP_ALIVE_SECONDS, SOCKET_MESSAGE_BYTES

# zttp offers WebSockets over HTTP/2 (SETTINGS_ENABLE_CONNECT_PROTOCOL), which uvicorn cannot
# serve. Without the offer a browser opens them over HTTP/1.1.
_WEBSOCKETS_ON = b"\0\x08\0\0\0\1"
_WEBSOCKETS_OFF = b"\0\x08\0\0\0\0"
_LINGER_S = 2
_URL_BYTES = 65_535  # httptools parses no more
_LONG_HEAD = f"The URL and headers are over the limit of {HEAD_BYTES >> 10} KiB."


class Http1(HttpToolsProtocol):
    """HTTP/1.1 with a request's head bounded in size and time. It hands over to `Http2` by ALPN.

    Uvicorn's own `http2` option would move HTTP/1.1 to zttp as well, which refuses a URL of 20 kB.
    """

    _head_bytes = 0
    _in_head = False
    _refusal = ""
    _head_deadline: asyncio.TimerHandle | None = None

    @property
    def idle_since_s(self) -> float:
        """As `MayIdle`. Half a head is no request, and a response must have been sent whole."""
        is_idle = not self.cycle or self.cycle.response_complete
        if not is_idle or self.transport.get_write_buffer_size():
            return math.inf
        return _started_s(self._head_deadline or self.timeout_keep_alive_task, self.config)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        tls = transport.get_extra_info("ssl_object")
        if tls and tls.selected_alpn_protocol() == "h2":
            http2 = Http2(self.config, self.server_state, self.app_state, self.loop)
            transport.set_protocol(http2)
            http2.connection_made(transport)
        else:
            super().connection_made(transport)
            self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_awaiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self.transport.is_closing() or self not in self.connections:  # it is a WebSocket now
            return
        if self._in_head and self._head_bytes > HEAD_BYTES:
            self.send_400_response(_LONG_HEAD)
        elif not self.cycle or self.cycle.response_complete:
            self._await_head()

    def on_message_begin(self) -> None:
        self._in_head = True
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_head = False
        self._stop_awaiting()
        if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > HEAD_BYTES:
            self._refusal = _LONG_HEAD
        elif len(self.url) > _URL_BYTES:
            self._refusal = "The URL is over the limit of 64 KiB."
        if self._refusal:
            raise ValueError  # which is answered with 400
        super().on_headers_complete()

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(self._refusal or msg)

    def _await_head(self) -> None:
        """Close the connection unless a whole head comes soon. Any byte stops uvicorn's timer."""
        if not self._head_deadline:
            wait_s = self.config.timeout_keep_alive
            self._head_deadline = self.loop.call_later(wait_s, self.transport.close)

    def _stop_awaiting(self) -> None:
        if self._head_deadline:
            self._head_deadline.cancel()
            self._head_deadline = None


class WebSocketProtocol(WebSocketsSansIOProtocol):
    """A WebSocket connection that cannot be made to pile up pongs, and that closes cleanly."""

    def handle_ping(self) -> None:
        """Answer a ping, unless the client is not reading."""
        if self.writable.is_set():
            super().handle_ping()
        else:
            self.conn.data_to_send()  # which discards the pong

    def handle_parser_exception(self) -> None:
        """Send the close frame, and linger so that the client gets its code.

        Closing at once, with the rest of a long message unread, would reset the connection.
        """
        if self.disconnected:
            return
        close = self.conn.close_sent
        if not close:  # the handshake has not been answered
            self.transport.close()
            return
        self.queue.put_nowait({"type": "websocket.disconnect", "code": close.code})
        self.transport.write(b"".join(self.conn.data_to_send()))
        self.close_sent = True
        self.disconnected = True
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.close_timer = self.close_timer or self.loop.call_later(_LINGER_S, self.transport.close)


class Http2(ZttpH2Protocol):
    """HTTP/2 in which a response waits for its reader. Uvicorn would queue all of it."""

    @property
    def idle_since_s(self) -> float:
        """As `MayIdle`."""
        if self.cycles or self.conn.has_pending_send() or self.transport.get_write_buffer_size():
            return math.inf
        return _started_s(self.timeout_keep_alive_task, self.config)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._changed = asyncio.Event()
        self.app = partial(_paced, self.app, self._changed)
        self.conn.initiate_connection()
        transport.write(self.conn.data_to_send().replace(_WEBSOCKETS_ON, _WEBSOCKETS_OFF))
        super().connection_made(transport)
        self.handle_idle()  # a client may never say anything

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._changed.set()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._changed.set()  # it may have granted more room, or cancelled a stream
        self._changed.clear()


def _started_s(keep_alive: asyncio.TimerHandle | None, config: uvicorn.Config) -> float:
    """Return when a keep-alive timer was started, or infinity if there is none."""
    return keep_alive.when() - config.timeout_keep_alive if keep_alive else math.inf


class _PacedStream:
    """The `send` of one HTTP/2 stream, which waits while too much is queued for the client."""

    def __init__(self, cycle: RequestResponseCycle, changed: asyncio.Event) -> None:
        self._cycle = cycle
        self._changed = changed  # set for good once the connection is lost
        self.transport = cycle.transport  # a trace reads the round trip from it

    async def send(self, message: Message) -> None:
        await self._cycle.send(message)  # type: ignore[arg-type]
        while not self._is_gone() and (self._cycle.stream.pending_bytes or 0) > HIGH_WATER_LIMIT:
            await self._changed.wait()

    def _is_gone(self) -> bool:
        return self._cycle.disconnected or self._changed.is_set()


async def _paced(
    app: Any, changed: asyncio.Event, scope: Scope, receive: Receive, send: Any
) -> None:
    await app(scope, receive, _PacedStream(send.__self__, changed).send)


class _Server(uvicorn.Server):
    """Uvicorn's server, whose connections come from an `Acceptor`."""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        assert sockets
        [listener] = sockets
        listener.listen(self.config.backlog)
        new_protocol = partial(Http1, self.config, self.server_state, self.lifespan.state)
        acceptor = Acceptor(listener, new_protocol, self.config.ssl, self.server_state.connections)
        self._accepting = asyncio.create_task(acceptor.run())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown(sockets)


@contextmanager
def hosted(
    app: ASGIApp, listener: socket.socket, tls: Tls | None = None
) -> Iterator[threading.Thread]:
    """Serve an app on a thread of its own, which leaves the main thread free for signals.

    With `tls`, the port speaks HTTPS, and HTTP/2 to the clients that ask for it.
    """
    context = tls.context() if tls else None
    config = uvicorn.Config(
        app,
        http=Http1,
        ws=WebSocketProtocol,
        ssl_context_factory=(lambda *_: context) if context else None,
        lifespan="auto",
        log_level="warning",
        access_log=False,  # a query string may hold a key
        server_header=False,
        ws_max_size=SOCKET_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # audio barely shrinks, and every frame would pay for it
        ws_ping_interval=2,  # each measures the round trip
        ws_ping_timeout=120,  # a client that plays audio as it reads sees our pings late
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    server = _Server(config)
    thread = threading.Thread(
        target=server.run, args=[[listener]], name="quickturn-server", daemon=True
    )
    thread.start()
    try:
        yield thread
    finally:
        # Uvicorn would print a traceback for each request that outlasts the grace period.
        logger.disabled = True
        server.should_exit = True
        thread.join()
        logger.disabled = False
