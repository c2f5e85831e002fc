"""Opens connections to one target, and times each step of doing so."""

import asyncio
import errno
import os
import socket
import ssl
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from quickturn.lab.probe.attempt import Failure
from quickturn.lab.probe.network import Network, Profile
from quickturn.lab.probe.target import Target
from quickturn.runtime.errors import InputError
from quickturn.runtime.http import is_loopback

CONNECT_S = 5
_TUNNEL_REPLY_BYTES = 16_384


@cache
def _trust() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class Dialer:
    def __init__(self, target: Target, profile: Profile, timeout_s: float) -> None:
        self.target = target
        self.tls = _trust() if target.secure else None
        self.opened: list[dict[str, float]] = []
        self._proxy = _https_proxy(target)
        self._network = None if profile == Profile() else Network(profile)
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
            raise Failure("unreachable", f"The name {host} does not resolve.") from None
        resolved_s = time.perf_counter()
        try:
            if self._network:
                await self._network.handshake()
            connection = await self._connect(found)
            if self._network:
                connection = await self._relayed(connection, self._network)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise Failure("probe_limit", "Too many open files. Raise `ulimit -n`.") from None
            cause = os.strerror(error.errno).lower() if error.errno else str(error) or "no answer"
            raise Failure("unreachable", f"Cannot connect to {host}:{port}: {cause}.") from None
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

    async def _relayed(self, server: socket.socket, network: Network) -> socket.socket:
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


def tls_failure(error: OSError) -> Failure:
    cause = getattr(error, "verify_message", None) or getattr(error, "reason", None)
    return Failure("tls", f"The TLS handshake failed: {cause or 'the connection closed'}.")


def _https_proxy(target: Target) -> httpx.URL | None:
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
