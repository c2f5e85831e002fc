import asyncio
import socket

import httpcore
import httpx
from hypercorn.asyncio import serve
from hypercorn.config import Config

from quickturn.models.chat import Message, Sampling
from quickturn.models.remote import RemoteChat, RemoteConnection
from quickturn.server.hosting.sharing import Certificate
from tests.routing.faulty import REPLY, Faulty


async def test_an_abandoned_reply_is_reset_and_its_connection_is_used_again(tmp_path, monkeypatch):
    certificate = Certificate.kept(tmp_path, []).path
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    remote, ports, stop, config = Faulty(), set(), asyncio.Event(), Config()

    async def app(scope, receive, send):
        ports.update(scope.get("client", ())[1:])
        await remote.app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"https://127.0.0.1:{listener.getsockname()[1]}/1/v1"
    line = RemoteConnection(url, None)
    config.bind, config.certfile = [f"fd://{listener.detach()}"], str(certificate)
    config.keyfile, config.errorlog, config.graceful_timeout = config.certfile, None, 0
    serving = asyncio.create_task(serve(app, config, shutdown_trigger=stop.wait))
    chat, asked = RemoteChat(line, "large"), ([Message("user", "Hi")], Sampling())
    try:
        remote.fault, stream = "stall", chat.reply(*asked)
        await anext(stream)
        await stream.aclose()
        assert await asyncio.to_thread(remote.dropped.wait, 20)
        remote.fault = None
        assert "".join([p async for p in chat.reply(*asked) if isinstance(p, str)]) == REPLY
        assert (line.multiplexed, len(ports)) == (True, 1)

        # Another client in the process keeps httpcore's own connections.
        async with httpx.AsyncClient(http2=True) as other:
            assert (await other.get(f"{url}/models")).http_version == "HTTP/2"
            (pooled,) = other._transport._pool.connections
            assert type(pooled._connection) is httpcore.AsyncHTTP2Connection
            assert type(pooled._connection)._response_closed.__module__.startswith("httpcore")
    finally:
        await line.close()
        stop.set()
        await serving
