"""HTTP to a model on another server, and the ways in which that fails."""

import asyncio
import json
import math
import time
from base64 import b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpcore
import httpx
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from pydantic_core import from_json

from quickturn.models.remote.listing import ModelCard, read_cards
from quickturn.runtime.context import HOPS_HEADER, current_context, is_private, traced
from quickturn.runtime.errors import InputError, PrivacyError, UpstreamError
from quickturn.runtime.http import is_loopback, proxy_for
from quickturn.runtime.tasks import PerLoop

T = TypeVar("T")

MAX_RETRY_AFTER_S = 3600
MAX_REPLY_BYTES = 64 << 20  # a streamed reply of 128,000 tokens takes about 40 MB
BAD_REQUESTS = (400, 413, 422)  # statuses that say nothing of a server's health
RETRY_PAUSE_S = 0.1
LONGEST_RETRY_PAUSE_S = 5.0  # a server that asks for a longer one is not asked again

_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=60)
_REQUEST_TIMEOUTS = {"timeout": httpx.Timeout(120, connect=5).as_dict()}
_PING_TIMEOUTS = {"timeout": httpx.Timeout(5).as_dict()}
# httpcore takes a write's timeout from a request.
_RESET_TIMEOUT = httpcore.Request("GET", "http://localhost", extensions={"timeout": {"write": 1}})
# A configured URL may end in one of these.
_ENDPOINTS = ("/chat/completions", "/audio/transcriptions", "/audio/speech", "/translate")
_DEEPL_PATHS = ("/v2/translate", "/v2/usage")
_LONG_KEY = 12  # servers quote the ends of a key, and those of a shorter one turn up by chance


class RemoteFailure(UpstreamError):
    """A model server's failure.

    `brief` leaves out what the server said, which may quote a user, so it can be logged. `status`
    is 0 where no answer came.
    """

    def __init__(self, brief: str, said: str = "", status: int = 0, retry_after_s: float = 0):
        super().__init__(f"{brief}: {said}" if said else f"{brief}.")
        self.brief = f"{brief}."
        self.said = said
        self.status = status
        self.retry_after_s = retry_after_s
        self.is_passing = status not in BAD_REQUESTS and not 200 <= status < 300

    @property
    def is_worth_retrying(self) -> bool:
        """Whether the same request may well succeed in a moment."""
        is_our_fault = 400 <= self.status < 500 and self.status not in (408, 409, 429)
        return not is_our_fault and self.retry_after_s <= LONGEST_RETRY_PAUSE_S


class RemoteTimeout(RemoteFailure):
    """A model server gave no answer in time. Unlike other failures, it keeps a request waiting."""


async def retried(
    start: Callable[[float | None], AsyncGenerator[T]], patience_s: float | None
) -> AsyncGenerator[T]:
    """Yield a request's output. If it fails before any, ask once more with twice the patience."""
    has_output = False
    try:
        async with aclosing(start(patience_s)) as outputs:
            async for output in outputs:
                has_output = True
                yield output
        return
    except RemoteFailure as failure:
        if has_output or not failure.is_worth_retrying:
            raise
        await asyncio.sleep(failure.retry_after_s or RETRY_PAUSE_S)
    async with aclosing(start(patience_s and 2 * patience_s)) as outputs:
        async for output in outputs:
            yield output


class _ResettingHttp2(httpcore.AsyncHTTP2Connection):
    """An HTTP/2 connection that resets the stream of a response that is given up.

    httpcore only stops reading it, so the server would write, and charge for, the whole reply.
    """

    async def _response_closed(self, stream_id: int) -> None:
        try:
            stream = self._h2_state.streams.get(stream_id)
            if stream and stream.open:
                # These mean that the connection has ended.
                with suppress(ProtocolError, httpcore.WriteError, httpcore.WriteTimeout):
                    self._h2_state.reset_stream(stream_id, ErrorCodes.CANCEL)
                    await self._write_outgoing_data(_RESET_TIMEOUT)
        finally:
            await super()._response_closed(stream_id)


class _ResettingTransport(httpx.AsyncHTTPTransport):
    """A pool whose own HTTP/2 connections, and no others in the process, are `_ResettingHttp2`.

    httpcore cannot be given a connection class, so each is converted as it starts.
    """

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        callers_trace = request.extensions.get("trace")

        async def trace(event: str, details: object) -> None:
            if event == "http2.send_connection_init.started":
                self._convert_connections()
            if callers_trace:
                await callers_trace(event, details)

        request.extensions = {**request.extensions, "trace": trace}
        return await super().handle_async_request(request)

    def _convert_connections(self) -> None:
        for pooled in self._pool.connections:
            connection = getattr(pooled, "_connection", None)
            if type(connection) is httpcore.AsyncHTTP2Connection:
                connection.__class__ = _ResettingHttp2


class _BoundedStream(httpx.AsyncByteStream):
    """A response's body, which fails once it passes `MAX_REPLY_BYTES`."""

    def __init__(self, response: httpx.Response, server: str) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._stream = response.stream
        self._server = server

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                limit = f"the limit of {MAX_REPLY_BYTES >> 20} MiB"
                raise RemoteFailure(f"{self._server} sent a reply that is over {limit}")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@dataclass(frozen=True)
class Upload:
    """A multipart body: fields, and one file."""

    fields: Mapping[str, Any]
    name: str
    data: bytes


def as_form(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Name a form's lists as OpenAI's API does, and write its tables as JSON."""
    form: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, list):
            form[name.removesuffix("[]") + "[]"] = value
        else:
            form[name] = json.dumps(value) if isinstance(value, dict) else value
    return form


@dataclass
class _Pool:
    """The connections that one event loop has opened."""

    transport: _ResettingTransport | None = None
    last_socket: Any = None


class RemoteConnection:
    """Pooled HTTP/2 or HTTP/1.1 requests to one model server, whose errors never show its key.

    It uses httpx's transport without its client, which would carry one user's cookies into
    another's request, and log an address that may hold a token.
    """

    def __init__(self, url: str, api_key: str | None, kind: str = "chat server") -> None:
        """`kind` is what messages call the server."""
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            raise InputError(f"The address of the {kind} is not a valid URL.") from None
        self.host = address.host
        self.name = f"The {kind} at {address.netloc.decode()}"
        self.api_key = (api_key or "").strip()
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise InputError(f"{self.name} has a key with characters that HTTP cannot carry.")
        self.path = address.path.rstrip("/")
        for endpoint in _ENDPOINTS:
            self.path = self.path.removesuffix(endpoint)
        self.multiplexed = False  # whether the last answer came over HTTP/2
        login = f"{address.username}:{address.password}".encode() if address.userinfo else b""
        self._login = b64encode(login).decode()
        self._secrets = [self.api_key, address.password, self._login, *address.params.values()]
        self._address = address.copy_with(userinfo=b"")
        self._pools = PerLoop(_Pool)

    @property
    def root(self) -> str:
        """The path without an API's version."""
        return self.path.removesuffix("/v1").removesuffix("/v2")

    @property
    def openai_path(self) -> str:
        """The path under which the OpenAI API lies."""
        return self.path or "/v1"

    @property
    def is_warm(self) -> bool:
        """Whether this event loop's last connection is still open."""
        socket = self._pools.get().last_socket
        if socket is None:
            return False
        try:
            # An idle HTTP/1.1 connection is readable only once the server has closed it.
            return self.multiplexed or not socket.get_extra_info("is_readable")
        except (OSError, LookupError, ValueError):
            return False

    @asynccontextmanager
    async def request(
        self, method: str, path: str, body: object = None, style: str = "OpenAI"
    ) -> AsyncIterator[httpx.Response]:
        """Send an `Upload`, or any other `body` as JSON, and give the response if it is a success.

        An answer that the block cannot parse also becomes a `RemoteFailure`, which names `style`.
        Every model's requests pass through here, so this is where a private one is stopped last.
        """
        if body is not None and is_private() and not is_loopback(self.host):
            raise PrivacyError(f"The request is private. {self.name} is on another machine.")
        async with self._exchange(method, path, body, _REQUEST_TIMEOUTS) as response:
            status = response.status_code
            if not response.is_success:
                said = self.quoted((await response.aread()).decode(errors="replace"))
                brief = f"{self.name} answered {status}"
                raise RemoteFailure(brief, said, status, _retry_after_s(response))
            try:
                yield response
            except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
                brief = f"{self.name} gave no {style}-style answer at /{path.rpartition('/')[2]}"
                raise RemoteFailure(brief, status=status) from None

    @asynccontextmanager
    async def answering_within(self, patience_s: float | None) -> AsyncIterator[None]:
        """Raise `RemoteTimeout` if the block takes longer than this."""
        try:
            async with asyncio.timeout(patience_s):
                yield
        except TimeoutError:
            raise RemoteTimeout(f"{self.name} gave nothing for {patience_s or 0:.3g} s") from None

    async def list_models(self) -> list[ModelCard]:
        """Return the models that an OpenAI-compatible server lists."""
        async with self.request("GET", f"{self.openai_path}/models") as response:
            return read_cards(from_json(await response.aread()))

    async def ping(self, path: str) -> float:
        """Open a connection if there is none, and return the seconds until any answer on it."""
        sent_s = time.monotonic()

        async def trace(event: str, _: object) -> None:
            nonlocal sent_s
            if event.endswith("send_request_headers.started"):
                sent_s = time.monotonic()

        async with self._exchange(
            "HEAD", path, None, _PING_TIMEOUTS | {"trace": trace}
        ) as response:
            await response.aread()
            return time.monotonic() - sent_s

    def quoted(self, body: str) -> str:
        """Return the message in an error's body, on one line and without our secrets."""
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            parsed = json.loads(body)
            if isinstance(parsed, list):  # as Gemini's are
                parsed = parsed[0]
            error = parsed.get("error", parsed)
            body = str(error if isinstance(error, str) else error["message"])
        for secret in filter(None, self._secrets):
            body = body.replace(secret, "***")
        key = self.api_key
        words = body[:2000].split()
        if len(key) >= _LONG_KEY:
            words = ["***" if key[:8] in word or key[-4:] in word else word for word in words]
        return " ".join(words)[:300].encode(errors="replace").decode()

    async def close(self) -> None:
        """Close this event loop's connections. A later request opens new ones."""
        pool = self._pools.get()
        transport = pool.transport
        pool.transport = None
        pool.last_socket = None
        if transport:
            await transport.aclose()

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, body: object, extensions: Mapping[str, Any]
    ) -> AsyncIterator[httpx.Response]:
        pool = self._pools.get()
        if pool.transport is None:
            opened = await asyncio.to_thread(self._new_transport)  # it reads certificates
            pool.transport = pool.transport or opened  # another request may have been quicker
        headers = self._headers(path)
        payload: dict[str, Any] = {}
        if isinstance(body, Upload):
            payload = {"data": as_form(body.fields), "files": {"file": (body.name, body.data)}}
        elif body is not None:
            headers["content-type"] = "application/json"
            payload = {"content": json.dumps(body, ensure_ascii=False).encode(errors="replace")}
        url = self._address.copy_with(path=path)
        request = httpx.Request(method, url, headers=headers, extensions=extensions, **payload)
        try:
            with traced("inference"):
                response = await pool.transport.handle_async_request(request)
                self.multiplexed = response.http_version == "HTTP/2"
                pool.last_socket = response.extensions["network_stream"]
                response.stream = _BoundedStream(response, self.name)
                async with aclosing(response):
                    yield response
        except (httpx.HTTPError, OSError) as error:
            # A protocol error quotes the bytes that came, which is why it is not in `brief`.
            brief = f"{self.name} cannot be reached ({type(error).__name__})"
            kind = RemoteTimeout if isinstance(error, httpx.TimeoutException) else RemoteFailure
            raise kind(brief, self.quoted(str(error))) from None

    def _new_transport(self) -> _ResettingTransport:
        return _ResettingTransport(http2=True, limits=_LIMITS, proxy=proxy_for(str(self._address)))

    def _headers(self, path: str) -> dict[str, str]:
        context = current_context()
        hops = context.caller.hops if context.caller else 0
        headers = {
            "accept-encoding": "identity",  # a compressor may hold tokens back
            "user-agent": "quickturn",
            HOPS_HEADER: str(hops + 1),
        }
        if self._login:
            headers["authorization"] = f"Basic {self._login}"
        elif self.api_key:
            scheme = "DeepL-Auth-Key" if path.endswith(_DEEPL_PATHS) else "Bearer"
            headers["authorization"] = f"{scheme} {self.api_key}"
        if context.trace:
            headers["traceparent"] = context.trace.traceparent
        return headers


def _retry_after_s(response: httpx.Response) -> float:
    """Return the seconds that `Retry-After` asks for, which it gives as a number or a date."""
    header = response.headers.get("retry-after", "0")
    seconds = 0.0
    try:
        seconds = float(header)
    except ValueError:
        with suppress(ValueError, OverflowError):
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
    return 0 if math.isnan(seconds) else min(max(seconds, 0), MAX_RETRY_AFTER_S)
