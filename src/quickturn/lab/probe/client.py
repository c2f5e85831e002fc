"""The probe's own client."""

import asyncio
import errno
import json
import math
import os
import re
import secrets
import socket
import ssl
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import h11
import httpx

from quickturn.lab.probe.proxy import DEFAULT_PORTS, NetworkProfile, SimulatedNetwork, Stream
from quickturn.lab.probe.results import EndpointKind, printable
from quickturn.runtime.errors import InputError
from quickturn.runtime.http import is_loopback

KEY_VARIABLE = "QUICKTURN_PROBE_API_KEY"

_PATHS: dict[EndpointKind, str] = {
    "chat": "/v1/chat/completions",
    "transcription": "/v1/audio/transcriptions",
    "speech": "/v1/audio/speech",
    "realtime": "/v1/realtime",
    "deepl": "/v2/translate",
    "libretranslate": "/translate",
}
_ENDINGS: dict[str, EndpointKind] = {
    "/chat/completions": "chat",
    "/audio/transcriptions": "transcription",
    "/audio/translations": "transcription",
    "/audio/speech": "speech",
    "/realtime": "realtime",
    "/v2/translate": "deepl",
    "/translate": "libretranslate",
}
# A provider's own variable is never sent to another host.
_PROVIDERS = {
    "openai.com": "OPENAI_API_KEY",
    "deepl.com": "DEEPL_AUTH_KEY",
    "libretranslate.com": "LIBRETRANSLATE_API_KEY",
}


@dataclass(frozen=True)
class ProbeTarget:
    url: httpx.URL
    kind: EndpointKind
    model: str | None = None
    key: str | None = field(default=None, repr=False)

    @property
    def secure(self) -> bool:
        return self.url.scheme == "https"

    @property
    def address(self) -> tuple[str, int]:
        return self.url.raw_host.decode(), self.url.port or DEFAULT_PORTS[self.url.scheme]

    @property
    def name(self) -> str:
        """Without the query, which may hold a key."""
        return self.spelled(self.url.copy_with(query=None))

    @property
    def authorization(self) -> dict[str, str]:
        scheme = "DeepL-Auth-Key" if self.kind == "deepl" else "Bearer"
        return {"Authorization": f"{scheme} {self.key}"} if self.key else {}

    def spelled(self, url: httpx.URL) -> str:
        return str(url).replace("http", "ws", 1) if self.kind == "realtime" else str(url)


def find_targets(
    urls: Sequence[str],
    *,
    kind: str | None = None,
    models: Sequence[str] = (),
    key_variables: Sequence[str] = (),
) -> list[ProbeTarget]:
    """Each list has one entry for all targets, or one for each."""
    count = max(len(urls), len(models))
    if {len(urls), len(models), len(key_variables)} - {0, 1, count}:
        raise InputError("Give --model and --key-env once, or once for each URL.")
    targets, shared_with = [], set()
    for index in range(count):
        url, found = _endpoint(urls[index % len(urls)], kind)
        variable = key_variables[index % len(key_variables)] if key_variables else None
        key = _key(url.host, variable)
        if variable is None and os.environ.get(KEY_VARIABLE) and not is_loopback(url.host):
            shared_with.add(url.host)
        targets.append(
            ProbeTarget(url, found, models[index % len(models)] if models else None, key)
        )
    if len(shared_with) > 1:
        raise InputError(
            f"{KEY_VARIABLE} would go to {len(shared_with)} hosts. "
            "Name each URL's own variable with --key-env."
        )
    return targets


def _endpoint(text: str, asked: str | None) -> tuple[httpx.URL, EndpointKind]:
    try:
        url = httpx.URL(text.strip())
        valid = url.scheme in DEFAULT_PORTS and url.host and 0 <= (url.port or 0) <= 65535
    except (httpx.InvalidURL, UnicodeError):
        valid = False
    if not valid:
        shown = text.partition("?")[0].rpartition("@")[2]
        raise InputError(f"'{shown}' is not a URL such as http://127.0.0.1:8000/v1.")
    if url.userinfo:
        raise InputError(f"A URL must not hold a password. Put the key in {KEY_VARIABLE}.")
    path = url.path.rstrip("/")
    kind = next((kind for ending, kind in _ENDINGS.items() if path.endswith(ending)), None)
    named = next((kind for kind in _PATHS if kind == asked), None)
    if asked and not named:
        raise InputError(f"--kind must be one of {', '.join(_PATHS)}.")
    if not kind:
        kind = named or _kind_of_base(url, path)
        path += re.sub(r"^/v\d", "", _PATHS[kind]) if path else _PATHS[kind]
    scheme = url.scheme.replace("ws", "http")
    return url.copy_with(scheme=scheme, path=path, fragment=None), named or kind


def _kind_of_base(url: httpx.URL, path: str) -> EndpointKind:
    if not path or path.endswith("/v1"):
        return "realtime" if url.scheme.startswith("ws") else "chat"
    if path == "/v2":
        return "deepl"
    raise InputError(
        f"Cannot tell which API {path} is. End the URL in /v1 (chat) or one of "
        f"{', '.join(_ENDINGS)}, or pass --kind with its base URL."
    )


def _key(host: str, variable: str | None) -> str | None:
    if variable == "none":
        return None
    if variable is not None and not os.environ.get(variable):
        # The name is not repeated, because it may be the key itself.
        raise InputError("--key-env takes the name of an environment variable that is set.")
    usual = [name for domain, name in _PROVIDERS.items() if f".{host}".endswith(f".{domain}")]
    for name in (variable or KEY_VARIABLE, *usual, *["QUICKTURN_API_KEYS"] * is_loopback(host)):
        if key := os.environ.get(name, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"The key in {name} has characters that a header cannot hold.")
            return key.partition(",")[0].strip() if name == "QUICKTURN_API_KEYS" else key
    return None


_BY_STATUS = {
    401: "bad_key",
    403: "bad_key",
    404: "not_found",
    429: "rate_limited",
    503: "unavailable",
}


class ProbeFailure(Exception):
    def __init__(self, name: str, detail: str) -> None:
        super().__init__(detail)
        self.name = name


@dataclass
class ProbeAttempt:
    index: int
    due_s: float  # times count from here, even if the request could only leave later
    ms: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    server_ms: dict[str, float] = field(default_factory=dict)
    traced: bool = False
    trace_id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def headers(self) -> dict[str, str]:
        parent = f"00-{self.trace_id}-{secrets.token_hex(8)}-01"
        return {"traceparent": parent, "User-Agent": "quickturn-probe"}

    def elapsed_ms(self) -> float:
        return (time.perf_counter() - self.due_s) * 1000

    def restart(self) -> None:
        self.due_s = time.perf_counter()


def refusal(status: int, body: bytes) -> ProbeFailure:
    name = _BY_STATUS.get(status, "server_error" if status >= 500 else "refused")
    cause: object = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        cause = json.loads(body)
    return ProbeFailure(name, f"HTTP {status}: {message_of(cause)}".removesuffix(": "))


def message_of(error: object) -> str:
    """OpenAI, LibreTranslate, DeepL and FastAPI each nest it in their own way."""
    while isinstance(error, dict) and (
        inner := error.get("error") or error.get("message") or error.get("detail")
    ):
        error = inner
    return str(error)


@contextmanager
def expecting(what: str) -> Iterator[None]:
    """For reading a reply that may have any shape."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ProbeFailure("bad_reply", f"The reply is not {what}.") from None


CONNECT_S = 5
_TUNNEL_REPLY_BYTES = 16_384


@cache
def _trust() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class Dialer:
    def __init__(self, target: ProbeTarget, profile: NetworkProfile, timeout_s: float) -> None:
        self.target = target
        self.tls = _trust() if target.secure else None
        self.opened: list[dict[str, float]] = []
        self._proxy = _https_proxy(target)
        self._network = None if profile == NetworkProfile() else SimulatedNetwork(profile)
        # A dead address must not use up a request's whole time, and pass for a slow server.
        self._connect_s = min(CONNECT_S, timeout_s / 2)
        self._answered: object = None
        self._relays: set[asyncio.Task[None]] = set()

    async def dial(self) -> tuple[socket.socket, dict[str, float]]:
        """A connection without TLS yet, and its times, to which the caller adds `tls_ms`."""
        host, port = self.target.address
        if self._proxy:
            host, port = self._proxy.raw_host.decode(), self._proxy.port or 80
        started_s = time.perf_counter()
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                host, port, type=socket.SOCK_STREAM
            )
        except (OSError, UnicodeError):
            raise ProbeFailure("unreachable", f"The name {host} does not resolve.") from None
        resolved_s = time.perf_counter()
        try:
            if self._network:
                await self._network.handshake()
            connection = await self._connect(found)
            if self._network:
                connection = await self._relayed(connection, self._network)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise ProbeFailure(
                    "probe_limit", "Too many open files. Raise `ulimit -n`."
                ) from None
            cause = os.strerror(error.errno).lower() if error.errno else str(error) or "no answer"
            raise ProbeFailure(
                "unreachable", f"Cannot connect to {host}:{port}: {cause}."
            ) from None
        times = {
            "dns_ms": (resolved_s - started_s) * 1000,
            "connect_ms": (time.perf_counter() - resolved_s) * 1000,
        }
        self.opened.append(times)
        return connection, times

    async def close(self) -> None:
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def _connect(self, found: list[Any]) -> socket.socket:
        failed = OSError()
        for family, _, _, _, address in sorted(found, key=lambda row: row[4] != self._answered):
            try:
                with _closed_on_error(socket.socket(family)) as connection:
                    connection.setblocking(False)
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    async with asyncio.timeout(self._connect_s):
                        await asyncio.get_running_loop().sock_connect(connection, address)
                        if self._proxy:
                            await self._tunnel(connection, self._proxy)
            except OSError as error:
                failed = error
            else:
                self._answered = address
                return connection
        raise failed

    async def _tunnel(self, connection: socket.socket, proxy: httpx.URL) -> None:
        loop, (host, port) = asyncio.get_running_loop(), self.target.address
        authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
        if proxy.username:
            login = b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
            lines.append(f"Proxy-Authorization: Basic {login}")
        await loop.sock_sendall(connection, "\r\n".join([*lines, "", ""]).encode())
        reply = b""
        while b"\r\n\r\n" not in reply and len(reply) < _TUNNEL_REPLY_BYTES:
            if not (more := await loop.sock_recv(connection, _TUNNEL_REPLY_BYTES)):
                break
            reply += more
        if not (status := reply.partition(b" ")[2][:3].decode("latin-1")).startswith("2"):
            raise OSError(f"HTTPS_PROXY answered {status or 'nothing'}")

    async def _relayed(self, server: socket.socket, network: SimulatedNetwork) -> socket.socket:
        near, far = socket.socketpair()
        ends = await asyncio.open_connection(sock=far), await asyncio.open_connection(sock=server)
        self._relays.add(relay := asyncio.create_task(network.carry(*ends)))
        relay.add_done_callback(self._relays.discard)
        return near


@contextmanager
def _closed_on_error(connection: socket.socket) -> Iterator[socket.socket]:
    try:
        yield connection
    except BaseException:
        connection.close()
        raise


def tls_failure(error: OSError) -> ProbeFailure:
    cause = getattr(error, "verify_message", None) or getattr(error, "reason", None)
    return ProbeFailure("tls", f"The TLS handshake failed: {cause or 'the connection closed'}.")


def _https_proxy(target: ProbeTarget) -> httpx.URL | None:
    host = target.url.host
    setting = getproxies().get("https")
    if not (setting and target.secure) or is_loopback(host) or proxy_bypass(host):
        return None
    try:
        proxy = httpx.URL(setting if "://" in setting else f"http://{setting}")
    except httpx.InvalidURL:
        proxy = httpx.URL()
    if proxy.scheme != "http":
        raise InputError("The probe can only use an HTTPS_PROXY that starts with http://.")
    return proxy


MAX_REPLY_BYTES = 64 << 20
_READ_BYTES = 1 << 16
_LINGER_S = 0.25  # for the end of a body whose last event has come
_MAX_STAGES = 32


class HttpConnection:
    """After `ask`, it is also the reply."""

    def __init__(self, stream: Stream) -> None:
        self._reader, self._writer = stream
        self._protocol = h11.Connection(h11.CLIENT)
        self.status = self.received = 0
        self.headers = httpx.Headers()

    @property
    def media_type(self) -> str:
        return str(self.headers.get("content-type", "")).partition(";")[0].strip().lower()

    async def ask(self, request: httpx.Request) -> None:
        self.received = 0
        url, headers = request.url, request.headers.raw
        head = h11.Request(method=request.method, target=url.raw_path, headers=headers)
        events = head, h11.Data(request.read()), h11.EndOfMessage()
        # Not drained: a server may refuse an upload before it has read it.
        self._writer.write(b"".join(self._protocol.send(event) or b"" for event in events))
        while not isinstance(event := await self._next(), h11.Response):
            pass
        self.status, self.headers = event.status_code, httpx.Headers(list(event.headers))

    async def chunks(self) -> AsyncIterator[bytes]:
        while self._protocol.their_state is h11.SEND_BODY:
            if isinstance(event := await self._next(), h11.Data):
                yield bytes(event.data)
            elif isinstance(event, h11.EndOfMessage):
                self.headers = httpx.Headers([*self.headers.raw, *event.headers])

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks()])

    async def json(self) -> Any:
        return json.loads(await self.read())

    async def finish(self) -> bool:
        """Whether it can take another request."""
        with suppress(TimeoutError, ProbeFailure, h11.LocalProtocolError):
            async with asyncio.timeout(_LINGER_S):
                await self.read()
            self._protocol.start_next_cycle()
            return True
        return False

    def close(self) -> None:
        self._writer.transport.abort()

    async def _next(self) -> object:
        try:
            while (event := self._protocol.next_event()) is h11.NEED_DATA:
                self._protocol.receive_data(data := await self._reader.read(_READ_BYTES))
                self.received += len(data)
                if self.received > MAX_REPLY_BYTES:
                    raise ProbeFailure(
                        "bad_reply", f"The reply is over {MAX_REPLY_BYTES >> 20} MiB."
                    )
        except (OSError, h11.RemoteProtocolError) as error:
            if isinstance(error, OSError) or self._reader.at_eof():
                when = "in the middle of the reply" if self.received else "without a reply"
                raise ProbeFailure("broken_stream", f"The connection closed {when}.") from None
            raise ProbeFailure("bad_reply", f"The reply is not HTTP: {error}.") from None
        return event


class ProbeHttpClient:
    def __init__(self, dialer: Dialer, *, reuse: bool = True) -> None:
        self._dialer, self._reuse = dialer, reuse
        self._idle: list[HttpConnection] = []

    @asynccontextmanager
    async def request(
        self, attempt: ProbeAttempt, url: httpx.URL | None = None, **body: Any
    ) -> AsyncIterator[HttpConnection]:
        """A POST if there is a body, in httpx's keywords. Any status but 2xx is a failure."""
        target = self._dialer.target
        headers = attempt.headers | target.authorization | {"Accept-Encoding": "identity"}
        method = "POST" if body else "GET"
        reply = await self._send(httpx.Request(method, url or target.url, headers=headers, **body))
        reusable = False
        try:
            if not 200 <= reply.status < 300:
                moved = reply.headers.get("location", "").partition("?")[0]
                cause = f"It has moved to {moved}".encode() if moved else await reply.read()
                raise refusal(reply.status, cause)
            yield reply
            reusable = await reply.finish() and self._reuse
            attempt.server_ms = server_timing(reply.headers.get_list("server-timing"))
            joined = attempt.trace_id in reply.headers.get("traceparent", "")
            attempt.traced = joined and "total" in attempt.server_ms
        finally:
            if reusable:
                self._idle.append(reply)
            else:
                reply.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def _send(self, request: httpx.Request) -> HttpConnection:
        reused = self._idle.pop() if self._idle else None
        while True:
            connection = reused or await self._open()
            try:
                await connection.ask(request)
            except BaseException as error:
                connection.close()
                # A server may close an idle connection at any moment. The clock keeps running.
                if not (reused and isinstance(error, ProbeFailure) and not connection.received):
                    raise
                reused = None
            else:
                return connection

    async def _open(self) -> HttpConnection:
        plain, times = await self._dialer.dial()
        if not (tls := self._dialer.tls):
            return HttpConnection(await asyncio.open_connection(sock=plain))
        started_s, (host, _) = time.perf_counter(), self._dialer.target.address
        try:
            stream = await asyncio.open_connection(sock=plain, ssl=tls, server_hostname=host)
        except OSError as error:
            raise tls_failure(error) from None
        times["tls_ms"] = (time.perf_counter() - started_s) * 1000
        return HttpConnection(stream)


def server_timing(headers: Iterable[str]) -> dict[str, float]:
    """Where a stage comes twice, as in a header and a trailer, the later one holds."""
    stages = {}
    for entry in re.sub(r'"(?![\d.]+")(?:[^"\\]|\\.)*"', "", ",".join(headers)).split(","):
        if found := re.search(r';\s*dur\s*=\s*"?([\d.]+(?:e[+-]?\d+)?)', entry, re.IGNORECASE):
            with suppress(ValueError):
                stages[entry.partition(";")[0]] = float(found[1])
    return checked_stages(stages)


def checked_stages(stages: dict[str, float]) -> dict[str, float]:
    kept = list(stages.items())[:_MAX_STAGES]
    return {printable(name): float(ms) for name, ms in kept if math.isfinite(ms)}
