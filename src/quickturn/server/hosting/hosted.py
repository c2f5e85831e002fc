"""Uvicorn on a thread of its own, which leaves the main thread free for signals."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from quickturn.server.errors import logger
from quickturn.server.hosting.connections import Http1, WebSocket
from quickturn.server.hosting.tls import Tls
from quickturn.server.limits import KEEP_ALIVE_SECONDS, SOCKET_MESSAGE_BYTES


@contextmanager
def hosted(
    app: ASGIApp, listener: socket.socket, tls: Tls | None = None
) -> Iterator[threading.Thread]:
    """With `tls`, the port speaks HTTPS, and HTTP/2 to the clients that ask for it."""
    context = tls and tls.context()
    config = uvicorn.Config(
        app,
        http=Http1,
        ws=WebSocket,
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
    server = uvicorn.Server(config)
    thread = threading.Thread(
        target=server.run, args=[[listener]], name="quickturn-server", daemon=True
    )
    thread.start()
    try:
        yield thread
    finally:
        # Uvicorn would print a traceback for each request that outlasts the grace period.
        server.should_exit = logger.disabled = True
        thread.join()
        logger.disabled = False
