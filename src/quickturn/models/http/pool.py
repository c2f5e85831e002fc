"""A pool of HTTP/2 or HTTP/1.1 connections to one server.

It is httpx's transport without its client, which would take a fifth of routing's time, carry one
user's cookies into another's request, and log an address that may hold a token.
"""

from contextlib import suppress
from urllib.request import getproxies, proxy_bypass

import httpx
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from httpcore import Request, WriteError, WriteTimeout
from httpcore._async.http2 import AsyncHTTP2Connection

from quickturn.runtime.http import is_loopback

LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=60)
_WITHIN_A_SECOND = Request("GET", "http://localhost", extensions={"timeout": {"write": 1}})
_forget = AsyncHTTP2Connection._response_closed


def new_pool(address: httpx.URL) -> httpx.AsyncHTTPTransport:
    AsyncHTTP2Connection._response_closed = _reset_and_forget  # type: ignore[method-assign]
    proxies, proxy = getproxies(), None
    if not (is_loopback(address.host) or proxy_bypass(address.netloc.decode())):
        proxy = proxies.get(address.scheme) or proxies.get("all")
    proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
    return httpx.AsyncHTTPTransport(http2=True, limits=LIMITS, proxy=proxy)


async def _reset_and_forget(self: AsyncHTTP2Connection, stream_id: int) -> None:
    """httpcore only stops reading a stream that we give up, so the server would write, and charge
    for, the whole reply."""
    try:
        if (stream := self._h2_state.streams.get(stream_id)) and stream.open:
            with suppress(ProtocolError, WriteError, WriteTimeout):  # the connection has ended
                self._h2_state.reset_stream(stream_id, ErrorCodes.CANCEL)
                await self._write_outgoing_data(_WITHIN_A_SECOND)
    finally:
        await _forget(self, stream_id)
