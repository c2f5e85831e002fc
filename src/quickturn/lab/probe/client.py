"""The probe's own client: where a request goes, how it connects, and how it is timed or fails.

It speaks HTTP/1.1 itself, so that nothing stands between the socket and the clock: there is no
pool to wait in and no decoding.
"""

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
from quickturn.runtime.settings import PROBE_KEY_VARIABLE

_SERVER_KEYS_VARIABLE = "QUICKTURN_API_KEYS"  # used only for a server on this machine
# A provider's own variable is never sent to another host.
_PROVIDER_VARIABLES = {
    "openai.com": "OPENAI_API_KEY",
    "deepl.com": "DEEPL_AUTH_KEY",
    "libretranslate.com": "LIBRETRANSLATE_API_KEY",
}
_PATHS: dict[EndpointKind, str] = {
    "chat": "/v1/chat/completions",
    "transcription": "/v1/audio/transcriptions",
    "speech": "/v1/audio/speech",
    "realtime": "/v1/realtime",
    "deepl": "/v2/translate",
    "libretranslate": "/translate",
}
_KINDS_BY_ENDING: dict[str, EndpointKind] = {
    "/chat/completions": "chat",
    "/audio/transcriptions": "transcription",
    "/audio/translations": "transcription",
    "/audio/speech": "speech",
    "/realtime": "realtime",
    "/v2/translate": "deepl",
    "/translate": "libretranslate",
}
_FAILURES_BY_STATUS = {
    401: "bad_key",
    403: "bad_key",
    404: "not_found",
    429: "rate_limited",
    503: "unavailable",
}

CONNECT_S = 5
MAX_REPLY_BYTES = 64 << 20
_TUNNEL_REPLY_BYTES = 16_384
_READ_BYTES = 1 << 16
_LINGER_S = 0.25  # for the end of a body whose last event has come
_MAX_STAGES = 32
_QUOTED_TEXT = re.compile(r'"(?![\d.]+")(?:[^"\\]|\\.)*"')  # but not a quoted number
_DURATION = re.compile(r';\s*dur\s*=\s*"?([\d.]+(?:e[+-]?\d+)?)', re.IGNORECASE)


@dataclass(frozen=True)
class ProbeTarget:
    """An endpoint to measure, with the model to ask for and the key to send."""

    url: httpx.URL  # its scheme is http or https, even for a socket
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
        """The URL to show. It leaves out the query, which may hold a key."""
        return self.format_url(self.url.copy_with(query=None))

    @property
    def authorization(self) -> dict[str, str]:
        """The header that carries the key, if there is one."""
        scheme = "DeepL-Auth-Key" if self.kind == "deepl" else "Bearer"
        return {"Authorization": f"{scheme} {self.key}"} if self.key else {}

    def format_url(self, url: httpx.URL) -> str:
        """Return a URL as text, with the scheme ws or wss if the target is a socket."""
        return str(url).replace("http", "ws", 1) if self.kind == "realtime" else str(url)


def find_targets(
    urls: Sequence[str],
    *,
    kind: str | None = None,
    models: Sequence[str] = (),
    key_variables: Sequence[str] = (),
) -> list[ProbeTarget]:
    """Turn the command's arguments into targets. Each list has one entry, or one for each."""
    count = max(len(urls), len(models))
    if any(len(given) not in (0, 1, count) for given in (urls, models, key_variables)):
        raise InputError("Give --model and --key-env once, or once for each URL.")
    targets = []
    hosts_sharing_a_key = set()
    for index in range(count):
        url, found_kind = _parse_endpoint(urls[index % len(urls)], kind)
        model = models[index % len(models)] if models else None
        variable = key_variables[index % len(key_variables)] if key_variables else None
        targets.append(ProbeTarget(url, found_kind, model, _find_key(url.host, variable)))
        if variable is None and os.environ.get(PROBE_KEY_VARIABLE) and not is_loopback(url.host):
            hosts_sharing_a_key.add(url.host)
    if len(hosts_sharing_a_key) > 1:
        raise InputError(
            f"{PROBE_KEY_VARIABLE} would go to {len(hosts_sharing_a_key)} hosts. "
            "Name each URL's own variable with --key-env."
        )
    return targets


def _parse_endpoint(text: str, asked_kind: str | None) -> tuple[httpx.URL, EndpointKind]:
    """Return the full URL and the kind of an endpoint, from its own URL or its API's base URL."""
    url = _parse_url(text)
    named = next((kind for kind in _PATHS if kind == asked_kind), None)
    if asked_kind and not named:
        raise InputError(f"--kind must be one of {', '.join(_PATHS)}.")
    path = url.path.rstrip("/")
    kind = next((kind for end, kind in _KINDS_BY_ENDING.items() if path.endswith(end)), None)
    if not kind:
        kind = named or _kind_of_base(url, path)
        # A base URL with a path has its own version in it.
        path += re.sub(r"^/v\d", "", _PATHS[kind]) if path else _PATHS[kind]
    scheme = url.scheme.replace("ws", "http")
    return url.copy_with(scheme=scheme, path=path, fragment=None), named or kind


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
        is_valid = url.scheme in DEFAULT_PORTS and url.host and 0 <= (url.port or 0) <= 65535
    except (httpx.InvalidURL, UnicodeError):
        is_valid = False
    if not is_valid:
        without_secrets = text.partition("?")[0].rpartition("@")[2]
        raise InputError(f"'{without_secrets}' is not a URL such as http://127.0.0.1:8000/v1.")
    if url.userinfo:
        raise InputError(f"A URL must not hold a password. Put the key in {PROBE_KEY_VARIABLE}.")
    return url


def _kind_of_base(url: httpx.URL, path: str) -> EndpointKind:
    if not path or path.endswith("/v1"):
        return "realtime" if url.scheme.startswith("ws") else "chat"
    if path == "/v2":
        return "deepl"
    raise InputError(
        f"Cannot tell which API {path} is. End the URL in /v1 (chat) or one of "
        f"{', '.join(_KINDS_BY_ENDING)}, or pass --kind with its base URL."
    )


def _find_key(host: str, variable: str | None) -> str | None:
    """Return the key in the named variable, or else in the first that is meant for this host."""
    if variable == "none":
        return None
    if variable is not None and not os.environ.get(variable):
        # The name is not repeated, because it may be the key itself.
        raise InputError("--key-env takes the name of an environment variable that is set.")
    names = [variable or PROBE_KEY_VARIABLE]
    for domain, name in _PROVIDER_VARIABLES.items():
        if f".{host}".endswith(f".{domain}"):
            names.append(name)
    if is_loopback(host):
        names.append(_SERVER_KEYS_VARIABLE)
    for name in names:
        if key := os.environ.get(name, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"The key in {name} has characters that a header cannot hold.")
            return key.partition(",")[0].strip() if name == _SERVER_KEYS_VARIABLE else key
    return None


@dataclass
class ProbeAttempt:
    """One request while it runs: its clock, its trace id, and what has been measured so far."""

    index: int
    due_s: float  # times count from here, even if the request could only leave later
    ms: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    server_ms: dict[str, float] = field(default_factory=dict)
    traced: bool = False  # whether a quickturn server has a trace of it
    trace_id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def headers(self) -> dict[str, str]:
        parent = f"00-{self.trace_id}-{secrets.token_hex(8)}-01"
        return {"traceparent": parent, "User-Agent": "quickturn-probe"}

    def elapsed_ms(self) -> float:
        return (time.perf_counter() - self.due_s) * 1000

    def restart(self) -> None:
        """Start the clock again, after work that should not count."""
        self.due_s = time.perf_counter()


class ProbeFailure(Exception):
    """A request failed. Failures are counted by `name`, such as `bad_key` or `broken_stream`."""

    def __init__(self, name: str, detail: str) -> None:
        super().__init__(detail)
        self.name = name


def refusal(status: int, body: bytes) -> ProbeFailure:
    """Return the failure that an HTTP error stands for, with the server's message."""
    name = _FAILURES_BY_STATUS.get(status, "server_error" if status >= 500 else "refused")
    cause: object = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        cause = json.loads(body)
    return ProbeFailure(name, f"HTTP {status}: {message_of(cause)}".removesuffix(": "))


def tls_failure(error: OSError) -> ProbeFailure:
    """Return the failure that an error in a TLS handshake stands for."""
    cause = getattr(error, "verify_message", None) or getattr(error, "reason", None)
    return ProbeFailure("tls", f"The TLS handshake failed: {cause or 'the connection closed'}.")


def message_of(error: object) -> str:
    """Find the message in an error's JSON, which each API nests in its own way."""
    while isinstance(error, dict):
        inner = error.get("error") or error.get("message") or error.get("detail")
        if not inner:
            break
        error = inner
    return str(error)


@contextmanager
def expecting(what: str) -> Iterator[None]:
    """Turn any error from reading a reply of the wrong shape into a `bad_reply` failure."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ProbeFailure("bad_reply", f"The reply is not {what}.") from None


class Dialer:
    """Opens TCP connections to one target through a network profile, and times each step."""

    def __init__(self, target: ProbeTarget, profile: NetworkProfile, timeout_s: float) -> None:
        self.target = target
        self.tls = _tls_context() if target.secure else None
        self.opened: list[dict[str, float]] = []  # the set-up times of each connection
        self._proxy = _https_proxy(target)
        self._network = None if profile == NetworkProfile() else SimulatedNetwork(profile)
        # A dead address must not use up a request's whole time, and pass for a slow server.
        self._connect_s = min(CONNECT_S, timeout_s / 2)
        self._last_good_address: object = None
        self._relays: set[asyncio.Task[None]] = set()

    async def dial(self) -> tuple[socket.socket, dict[str, float]]:
        """Return a connection without TLS, and its times, to which the caller adds `tls_ms`."""
        host, port = self.target.address
        if self._proxy:
            host = self._proxy.raw_host.decode()
            port = self._proxy.port or 80
        loop = asyncio.get_running_loop()
        started_s = time.perf_counter()
        try:
            addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise ProbeFailure("unreachable", f"The name {host} does not resolve.") from None
        resolved_s = time.perf_counter()
        try:
            if self._network:
                await self._network.handshake()
            connection = await self._connect(addresses)
            if self._network:
                connection = await self._relay_through(self._network, connection)
        except OSError as error:
            raise _connect_failure(error, host, port) from None
        times = {
            "dns_ms": (resolved_s - started_s) * 1000,
            "connect_ms": (time.perf_counter() - resolved_s) * 1000,
        }
        self.opened.append(times)
        return connection, times

    async def close(self) -> None:
        """Stop the simulated network's relays."""
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def _connect(self, addresses: list[Any]) -> socket.socket:
        """Try each address from `getaddrinfo`, starting with the one that last answered."""
        last_error = OSError()
        ordered = sorted(addresses, key=lambda row: row[4] != self._last_good_address)
        for family, _, _, _, address in ordered:
            try:
                with _closed_on_error(socket.socket(family)) as connection:
                    connection.setblocking(False)
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    async with asyncio.timeout(self._connect_s):
                        await asyncio.get_running_loop().sock_connect(connection, address)
                        if self._proxy:
                            await self._open_tunnel(connection, self._proxy)
            except OSError as error:
                last_error = error
            else:
                self._last_good_address = address
                return connection
        raise last_error

    async def _open_tunnel(self, connection: socket.socket, proxy: httpx.URL) -> None:
        """Ask an HTTP proxy to CONNECT to the target."""
        loop = asyncio.get_running_loop()
        host, port = self.target.address
        authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
        if proxy.username:
            login = b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
            lines.append(f"Proxy-Authorization: Basic {login}")
        await loop.sock_sendall(connection, "\r\n".join([*lines, "", ""]).encode())
        reply = b""
        while b"\r\n\r\n" not in reply and len(reply) < _TUNNEL_REPLY_BYTES:
            more = await loop.sock_recv(connection, _TUNNEL_REPLY_BYTES)
            if not more:
                break
            reply += more
        status = reply.partition(b" ")[2][:3].decode("latin-1")
        if not status.startswith("2"):
            raise OSError(f"HTTPS_PROXY answered {status or 'nothing'}")

    async def _relay_through(
        self, network: SimulatedNetwork, server: socket.socket
    ) -> socket.socket:
        """Return a local socket that reaches `server` through the simulated network."""
        near, far = socket.socketpair()
        client_side = await asyncio.open_connection(sock=far)
        server_side = await asyncio.open_connection(sock=server)
        relay = asyncio.create_task(network.carry(client_side, server_side))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        return near


@cache
def _tls_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _https_proxy(target: ProbeTarget) -> httpx.URL | None:
    """Return the proxy in HTTPS_PROXY if it applies. Plain HTTP always connects directly."""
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


def _connect_failure(error: OSError, host: str, port: int) -> ProbeFailure:
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return ProbeFailure("probe_limit", "Too many open files. Raise `ulimit -n`.")
    # By its number, since asyncio replaces the message with "Connect call failed".
    cause = os.strerror(error.errno).lower() if error.errno else str(error)
    return ProbeFailure("unreachable", f"Cannot connect to {host}:{port}: {cause or 'no answer'}.")


@contextmanager
def _closed_on_error(connection: socket.socket) -> Iterator[socket.socket]:
    try:
        yield connection
    except BaseException:
        connection.close()
        raise


class HttpConnection:
    """One HTTP/1.1 connection. After `ask`, it also stands for the response."""

    def __init__(self, stream: Stream) -> None:
        self._reader, self._writer = stream
        self._protocol = h11.Connection(h11.CLIENT)
        self.status = 0
        self.headers = httpx.Headers()  # and the trailers, once the body has been read
        self.received_bytes = 0

    @property
    def media_type(self) -> str:
        return str(self.headers.get("content-type", "")).partition(";")[0].strip().lower()

    async def ask(self, request: httpx.Request) -> None:
        """Send a request, and wait for the response's status and headers."""
        self.received_bytes = 0
        head = h11.Request(
            method=request.method, target=request.url.raw_path, headers=request.headers.raw
        )
        events = (head, h11.Data(request.read()), h11.EndOfMessage())
        # Not drained: a server may refuse an upload before it has read it.
        self._writer.write(b"".join(self._protocol.send(event) or b"" for event in events))
        response = await self._next_event()
        while not isinstance(response, h11.Response):  # such as 100 Continue
            response = await self._next_event()
        self.status = response.status_code
        self.headers = httpx.Headers(list(response.headers))

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the body as it arrives."""
        while self._protocol.their_state is h11.SEND_BODY:
            event = await self._next_event()
            if isinstance(event, h11.Data):
                yield bytes(event.data)
            elif isinstance(event, h11.EndOfMessage):
                self.headers = httpx.Headers([*self.headers.raw, *event.headers])

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks()])

    async def json(self) -> Any:
        return json.loads(await self.read())

    async def finish(self) -> bool:
        """Read what is left of the body, and return whether the connection can be used again."""
        with suppress(TimeoutError, ProbeFailure, h11.LocalProtocolError):
            async with asyncio.timeout(_LINGER_S):
                await self.read()
            self._protocol.start_next_cycle()
            return True
        return False

    def close(self) -> None:
        self._writer.transport.abort()

    async def _next_event(self) -> object:
        try:
            while (event := self._protocol.next_event()) is h11.NEED_DATA:
                data = await self._reader.read(_READ_BYTES)
                self._protocol.receive_data(data)
                self.received_bytes += len(data)
                if self.received_bytes > MAX_REPLY_BYTES:
                    limit = f"{MAX_REPLY_BYTES >> 20} MiB"
                    raise ProbeFailure("bad_reply", f"The reply is over {limit}.")
        except (OSError, h11.RemoteProtocolError) as error:
            if isinstance(error, OSError) or self._reader.at_eof():
                when = "in the middle of the reply" if self.received_bytes else "without a reply"
                raise ProbeFailure("broken_stream", f"The connection closed {when}.") from None
            raise ProbeFailure("bad_reply", f"The reply is not HTTP: {error}.") from None
        return event


class ProbeHttpClient:
    """Sends requests to one target, each on an idle connection or else at once on a new one."""

    def __init__(self, dialer: Dialer, *, reuse: bool = True) -> None:
        self._dialer = dialer
        self._reuse = reuse
        self._idle: list[HttpConnection] = []

    @asynccontextmanager
    async def request(
        self, attempt: ProbeAttempt, url: httpx.URL | None = None, **body: Any
    ) -> AsyncIterator[HttpConnection]:
        """Send a GET, or a POST with a body in httpx's keywords, and yield the response.

        Any status but 2xx is a failure. The server's own timings are then noted in `attempt`.
        """
        target = self._dialer.target
        headers = attempt.headers | target.authorization | {"Accept-Encoding": "identity"}
        method = "POST" if body else "GET"
        reply = await self._send(httpx.Request(method, url or target.url, headers=headers, **body))
        is_reusable = False
        try:
            if not 200 <= reply.status < 300:
                moved = reply.headers.get("location", "").partition("?")[0]
                cause = f"It has moved to {moved}".encode() if moved else await reply.read()
                raise refusal(reply.status, cause)
            yield reply
            is_reusable = await reply.finish() and self._reuse
            attempt.server_ms = server_timing(reply.headers.get_list("server-timing"))
            joined_our_trace = attempt.trace_id in reply.headers.get("traceparent", "")
            attempt.traced = joined_our_trace and "total" in attempt.server_ms
        finally:
            if is_reusable:
                self._idle.append(reply)
            else:
                reply.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def _send(self, request: httpx.Request) -> HttpConnection:
        if self._idle:
            idle = self._idle.pop()
            try:
                return await _ask_or_close(idle, request)
            except ProbeFailure:
                # A server may close an idle connection at any moment. The clock keeps running.
                if idle.received_bytes:
                    raise
        return await _ask_or_close(await self._open(), request)

    async def _open(self) -> HttpConnection:
        plain, times = await self._dialer.dial()
        tls = self._dialer.tls
        if not tls:
            return HttpConnection(await asyncio.open_connection(sock=plain))
        host, _ = self._dialer.target.address
        started_s = time.perf_counter()
        try:
            stream = await asyncio.open_connection(sock=plain, ssl=tls, server_hostname=host)
        except OSError as error:
            raise tls_failure(error) from None
        times["tls_ms"] = (time.perf_counter() - started_s) * 1000
        return HttpConnection(stream)


async def _ask_or_close(connection: HttpConnection, request: httpx.Request) -> HttpConnection:
    try:
        await connection.ask(request)
    except BaseException:
        connection.close()
        raise
    return connection


def server_timing(headers: Iterable[str]) -> dict[str, float]:
    """Parse Server-Timing into milliseconds by stage. A later value replaces an earlier one."""
    stages = {}
    for entry in _QUOTED_TEXT.sub("", ",".join(headers)).split(","):
        if duration := _DURATION.search(entry):
            with suppress(ValueError):
                stages[entry.partition(";")[0]] = float(duration[1])
    return checked_stages(stages)


def checked_stages(stages: dict[str, float]) -> dict[str, float]:
    """Keep a limited number of a server's stages, with printable names and finite times."""
    kept = list(stages.items())[:_MAX_STAGES]
    return {printable(name): float(ms) for name, ms in kept if math.isfinite(ms)}
