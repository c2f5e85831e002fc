"""Pooled HTTP to one model server."""

import asyncio
import json
import math
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from httpcore import Request, WriteError, WriteTimeout
from httpcore._async.http2 import AsyncHTTP2Connection

from quickturn.runtime.callers import HOPS_HEADER, current_caller
from quickturn.runtime.errors import InputError, UpstreamError
from quickturn.runtime.http import is_loopback
from quickturn.runtime.spans import current_trace, traced

# was: A pool of HTTP/2 or HTTP/1.1 connections to one server.
#
# It is httpx's transport without its client, which would take a fifth of routing's time, carry one
# user's cookies into another's request, and log an address that may hold a token.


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


_USUAL = {"timeout": httpx.Timeout(120, connect=5).as_dict()}
_PINGING = {"timeout": httpx.Timeout(5).as_dict()}
MAX_RETRY_AFTER_S = 3600
MAX_REPLY_BYTES = 64 << 20  # a streamed reply of 128,000 tokens takes about 40 MB
_ENDPOINTS = ("/chat/completions", "/translate")
_DEEPL_PATHS = ("/v2/translate", "/v2/usage")
_LONG_KEY = 12  # servers quote the ends of a key, and those of a shorter one turn up by chance


class RemoteFailure(UpstreamError):
    """`brief` leaves out what the server said, which may quote a user, so it can be logged."""

    def __init__(self, brief: str, said: str = "", status: int = 0, retry_after_s: float = 0):
        """`status` is 0 where no answer came."""
        super().__init__(f"{brief}: {said}" if said else f"{brief}.")
        self.brief, self.status, self.retry_after_s = f"{brief}.", status, retry_after_s


class RemoteTimeout(RemoteFailure):
    """Unlike other failures, it keeps whoever asks waiting."""


class _Bounded(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response, server: str) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._stream, self._server = response.stream, server

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                limit = f"the limit of {MAX_REPLY_BYTES >> 20} MiB"
                raise RemoteFailure(f"{self._server} sent a reply that is over {limit}")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class RemoteConnection:
    def __init__(self, url: str, api_key: str | None, kind: str = "chat server") -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            raise InputError(f"The address of the {kind} is not a valid URL.") from None
        self.host, self.name = address.host, f"The {kind} at {address.netloc.decode()}"
        self.api_key = (api_key or "").strip()
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise InputError(f"{self.name} has a key with characters that HTTP cannot carry.")
        self.path = address.path.rstrip("/")
        for endpoint in _ENDPOINTS:
            self.path = self.path.removesuffix(endpoint)
        self.multiplexed = False
        login = f"{address.username}:{address.password}".encode() if address.userinfo else b""
        self._login = b64encode(login).decode()
        self._secrets = [self.api_key, address.password, self._login, *address.params.values()]
        self._address, self._urls = address.copy_with(userinfo=b""), dict[str, httpx.URL]()
        # A connection belongs to the event loop that opened it.
        self._pools: dict[asyncio.AbstractEventLoop, httpx.AsyncHTTPTransport] = {}
        self._sockets = dict[asyncio.AbstractEventLoop, Any]()  # the last one used

    @property
    def root(self) -> str:
        """The path without an API's version."""
        return self.path.removesuffix("/v1").removesuffix("/v2")

    @property
    def openai_path(self) -> str:
        return self.path or "/v1"

    @property
    def is_warm(self) -> bool:
        """Whether this loop's last connection is open. An idle one is readable once closed."""
        with suppress(OSError, LookupError, ValueError):
            socket = self._sockets[asyncio.get_running_loop()]
            return self.multiplexed or not socket.get_extra_info("is_readable")
        return False

    @asynccontextmanager
    async def request(
        self, method: str, path: str, body: object = None, style: str = "OpenAI"
    ) -> AsyncIterator[httpx.Response]:
        """An answer that the block cannot read is the server's failure too."""
        async with self._exchange(method, path, body) as response:
            if not response.is_success:
                said = self.quoted((await response.aread()).decode(errors="replace"))
                status, wait_s = response.status_code, _retry_after_s(response)
                raise RemoteFailure(f"{self.name} answered {status}", said, status, wait_s)
            try:
                yield response
            except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
                brief = f"{self.name} gave no {style}-style answer at /{path.rpartition('/')[2]}"
                raise RemoteFailure(brief, status=response.status_code) from None

    async def ping(self, path: str) -> float:
        """Opens a connection if there is none. Returns the seconds until any answer on it."""
        sent_s = time.monotonic()

        async def watch(event: str, _: object) -> None:
            nonlocal sent_s
            if event.endswith("send_request_headers.started"):
                sent_s = time.monotonic()

        async with self._exchange("HEAD", path, None, _PINGING | {"trace": watch}) as response:
            await response.aread()
            return time.monotonic() - sent_s

    def quoted(self, body: str) -> str:
        """The message of an error's body, on one line and without our secrets."""
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            error = (parsed := json.loads(body)).get("error", parsed)
            body = str(error if isinstance(error, str) else error["message"])
        for secret in filter(None, self._secrets):
            body = body.replace(secret, "***")
        key, words = self.api_key, body[:2000].split()
        if len(key) >= _LONG_KEY:
            words = ["***" if key[:8] in word or key[-4:] in word else word for word in words]
        return " ".join(words)[:300].encode(errors="replace").decode()

    async def close(self) -> None:
        """The connections of this event loop. A later request opens new ones."""
        self._sockets.pop(loop := asyncio.get_running_loop(), None)
        if pool := self._pools.pop(loop, None):
            await pool.aclose()

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, body: object, extensions: Mapping[str, Any] = _USUAL
    ) -> AsyncIterator[httpx.Response]:
        if (loop := asyncio.get_running_loop()) not in self._pools:
            pool = await asyncio.to_thread(new_pool, self._address)  # it reads certificates
            kept = {other: kept for other, kept in self._pools.items() if not other.is_closed()}
            self._pools = {loop: pool} | kept
            self._sockets = {other: s for other, s in self._sockets.items() if other in kept}
        if path not in self._urls:
            self._urls[path] = self._address.copy_with(path=path)
        headers, content = self._headers(path), None
        if body is not None:
            headers["content-type"] = "application/json"
            content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        request = httpx.Request(
            method, self._urls[path], content=content, headers=headers, extensions=extensions
        )
        try:
            with traced("inference"):
                response = await self._pools[loop].handle_async_request(request)
                self.multiplexed = response.http_version == "HTTP/2"
                self._sockets[loop] = response.extensions["network_stream"]
                response.stream = _Bounded(response, self.name)
                async with aclosing(response):
                    yield response
        except (httpx.HTTPError, OSError) as error:
            # A protocol error quotes the bytes that came, which is why it is not in `brief`.
            brief = f"{self.name} cannot be reached ({type(error).__name__})"
            kind = RemoteTimeout if isinstance(error, httpx.TimeoutException) else RemoteFailure
            raise kind(brief, self.quoted(str(error))) from None

    def _headers(self, path: str) -> dict[str, str]:
        hops = caller.hops if (caller := current_caller.get()) else 0
        # A compressor may hold tokens back.
        headers = {
            "accept-encoding": "identity",
            "user-agent": "quickturn",
            HOPS_HEADER: str(hops + 1),
        }
        if self._login:
            headers["authorization"] = f"Basic {self._login}"
        elif self.api_key:
            scheme = "DeepL-Auth-Key" if path.endswith(_DEEPL_PATHS) else "Bearer"
            headers["authorization"] = f"{scheme} {self.api_key}"
        if trace := current_trace.get():
            headers["traceparent"] = trace.traceparent
        return headers


def _retry_after_s(response: httpx.Response) -> float:
    """The header holds seconds or a date."""
    header, seconds = response.headers.get("retry-after", "0"), 0.0
    try:
        seconds = float(header)
    except ValueError:
        with suppress(ValueError, OverflowError):
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
    return 0 if math.isnan(seconds) else min(max(seconds, 0), MAX_RETRY_AFTER_S)
