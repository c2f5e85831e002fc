"""A simulated slow or unreliable network, and a loopback proxy that puts any server behind it.

The network is simulated as a program sees it through TCP: bytes come late, but whole and in order.
"""

import asyncio
import math
import random
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias
from urllib.parse import urlsplit

from quickturn.runtime.errors import InputError

Stream: TypeAlias = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_Direction: TypeAlias = Literal["up", "down"]
# Each piece of data with the time at which it arrives. An empty one is the end of the stream.
_InFlight: TypeAlias = asyncio.Queue[tuple[float, bytes | OSError]]

DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_SEGMENT_BYTES = 1460
_PIECE_BYTES = 8 * _SEGMENT_BYTES
_PIECES_IN_FLIGHT = 512
_ROUTER_BUFFER_S = 0.1  # a sender is held back once this much waits for the link
_FIRST_STALL_S = 1.0
_RESET_ON_CLOSE = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)


@dataclass(frozen=True)
class NetworkProfile:
    """The delay, bandwidth and faults of a network. The defaults are a perfect one."""

    rtt_ms: float = 0
    jitter_ms: float = 0  # each way is late or early by up to this much
    down_kbps: float = math.inf
    up_kbps: float = math.inf
    loss: float = 0  # the share of segments that are sent again, a round trip later
    stall_s: float = 0  # nothing arrives for this long, first after a second of use
    stall_every_s: float = 10
    offline: bool = False


PROFILES = {
    "none": NetworkProfile(),
    "4g": NetworkProfile(60, 10, 12_000, 5_000),
    "congested-4g": NetworkProfile(300, 60, 1_600, 750, loss=0.02),
    "cross-ocean": NetworkProfile(200, 3, 50_000, 20_000, loss=0.005),
    "handover": NetworkProfile(60, 10, 12_000, 5_000, stall_s=2),
    "offline": NetworkProfile(offline=True),
}


def find_profile(profile: NetworkProfile | str) -> NetworkProfile:
    """Look up a name in `PROFILES`, whatever its case and separators. A profile passes through."""
    if isinstance(profile, NetworkProfile):
        return profile
    name = "-".join(profile.lower().replace("_", " ").split())
    if name not in PROFILES:
        raise InputError(f"There is no network profile '{profile}'. Use {', '.join(PROFILES)}.")
    return PROFILES[name]


class SimulatedNetwork:
    """One client's link to a server. Its connections share the bandwidth, and one event loop."""

    def __init__(self, profile: NetworkProfile, seed: int = 0) -> None:
        self.profile = profile
        self._random = random.Random(seed)
        self._busy_until_s = {"up": 0.0, "down": 0.0}
        self._stalled_until_s = 0.0
        self._first_used_s: float | None = None
        self._writers: set[asyncio.StreamWriter] = set()

    def change(self, profile: NetworkProfile) -> None:
        """Switch to another profile. Going offline resets the open connections."""
        self.profile = profile
        self._first_used_s = None
        if profile.offline:
            self.cut()

    def stall(self, seconds: float) -> None:
        """Deliver nothing for this long from now."""
        self._stalled_until_s = time.perf_counter() + seconds

    def cut(self) -> None:
        """Reset every open connection."""
        for writer in self._writers:
            reset(writer)

    async def handshake(self) -> None:
        """Wait for as long as a TCP handshake takes, or raise `OSError` while offline."""
        if self.profile.offline:
            raise OSError("the network profile is offline")
        await self._wait_for_arrival(time.perf_counter() + self._delay_s(1) + self._delay_s(1))

    async def carry(self, client: Stream, server: Stream) -> None:
        """Relay bytes both ways until both sides have closed. If either breaks, both are reset."""
        client_reader, client_writer = client
        server_reader, server_writer = server
        upward: _InFlight = asyncio.Queue(_PIECES_IN_FLIGHT)
        downward: _InFlight = asyncio.Queue(_PIECES_IN_FLIGHT)
        writers = {client_writer, server_writer}
        self._writers |= writers
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._transmit("up", client_reader, upward))
                group.create_task(self._deliver(upward, server_writer))
                group.create_task(self._transmit("down", server_reader, downward))
                group.create_task(self._deliver(downward, client_writer))
        except* OSError:
            for writer in writers:
                reset(writer)
        finally:
            self._writers -= writers
            for writer in writers:
                writer.close()

    async def _transmit(
        self, direction: _Direction, reader: asyncio.StreamReader, in_flight: _InFlight
    ) -> None:
        """Read from the sender at the link's speed, and queue each piece with its arrival time."""
        while True:
            try:
                piece = await reader.read(_PIECE_BYTES)
            except OSError as error:  # it travels behind what was already sent
                await in_flight.put((time.perf_counter() + self._delay_s(0), error))
                return
            now_s = time.perf_counter()
            kbps = self.profile.up_kbps if direction == "up" else self.profile.down_kbps
            sent_s = max(now_s, self._busy_until_s[direction]) + len(piece) * 8 / (kbps * 1000)
            self._busy_until_s[direction] = sent_s
            await in_flight.put((sent_s + self._delay_s(len(piece)), piece))
            if not piece:
                return
            await asyncio.sleep(sent_s - now_s - _ROUTER_BUFFER_S)

    async def _deliver(self, in_flight: _InFlight, writer: asyncio.StreamWriter) -> None:
        """Write each queued piece to the receiver once it is due."""
        while True:
            due_s, piece = await in_flight.get()
            await self._wait_for_arrival(due_s)
            if isinstance(piece, OSError):
                raise piece
            if writer.is_closing() or self.profile.offline:
                raise ConnectionResetError
            if not piece:
                writer.write_eof()
                return
            writer.write(piece)
            await writer.drain()

    def _delay_s(self, size_bytes: int) -> float:
        """Draw a one-way delay, which is a round trip longer if any segment is lost."""
        profile = self.profile
        ms = profile.rtt_ms / 2 + self._random.uniform(-profile.jitter_ms, profile.jitter_ms)
        segments = math.ceil(size_bytes / _SEGMENT_BYTES)
        if self._random.random() >= (1 - profile.loss) ** segments:
            ms += profile.rtt_ms
        return max(ms, 0) / 1000

    async def _wait_for_arrival(self, due_s: float) -> None:
        """Wait until this time, and until any stall is over."""
        while True:
            now_s = time.perf_counter()
            wait_s = max(due_s, self._stall_end_s(now_s)) - now_s
            if wait_s <= 0:
                return
            await asyncio.sleep(wait_s)

    def _stall_end_s(self, now_s: float) -> float:
        """Return when the latest stall ends, which is in the past if none is under way."""
        self._first_used_s = self._first_used_s or now_s
        since_first_stall_s = now_s - self._first_used_s - _FIRST_STALL_S
        if since_first_stall_s < 0:
            return self._stalled_until_s
        began_s = now_s - since_first_stall_s % self.profile.stall_every_s
        return max(self._stalled_until_s, began_s + self.profile.stall_s)


def reset(writer: asyncio.StreamWriter) -> None:
    """Close a connection with a TCP reset. A plain close could pass for the end of a reply."""
    if not writer.is_closing():
        with suppress(OSError):
            connection = writer.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    writer.transport.abort()


class Proxy:
    """A loopback port that leads to a server through a network profile.

    `with Proxy(url, "4g") as proxy:` makes `proxy.url` that URL behind the profile. It has a
    thread of its own, so it serves blocking and asynchronous programs alike.
    """

    def __init__(self, url: str, profile: NetworkProfile | str = "none", seed: int = 0) -> None:
        self._target = urlsplit(url)
        if self._target.scheme not in DEFAULT_PORTS or not self._target.hostname:
            raise InputError("A proxy needs an http, https, ws or wss URL to lead to.")
        self._port = self._target.port or DEFAULT_PORTS[self._target.scheme]
        self._network = SimulatedNetwork(find_profile(profile), seed)
        self._stopping = asyncio.Event()
        self._relays: set[asyncio.Task[None]] = set()

    def __enter__(self) -> Self:
        port: Future[int] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(port)], daemon=True)
        self._thread.start()
        self.url = self._target._replace(netloc=f"127.0.0.1:{port.result()}").geturl()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def change(self, profile: NetworkProfile | str) -> None:
        """Switch to another profile, for open connections too. Going offline resets them."""
        found = find_profile(profile)
        self._call_on_loop(lambda: self._network.change(found))

    def stall(self, seconds: float = 2) -> None:
        """Start a handover now: nothing arrives for this long, and nothing is lost."""
        self._call_on_loop(lambda: self._network.stall(seconds))

    def cut(self) -> None:
        """Reset the open connections, as a change of address does. New ones work."""
        self._call_on_loop(self._network.cut)

    def _call_on_loop(self, action: Callable[[], None]) -> None:
        async def act() -> None:
            action()

        asyncio.run_coroutine_threadsafe(act(), self._loop).result()

    async def _serve(self, port: "Future[int]") -> None:
        self._loop = asyncio.get_running_loop()
        try:
            server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=1024)
        except OSError as error:
            port.set_exception(error)
            return
        port.set_result(server.sockets[0].getsockname()[1])
        await self._stopping.wait()
        server.close()
        self._network.cut()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay = asyncio.create_task(self._relay(reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await self._network.handshake()
            server = await asyncio.open_connection(self._target.hostname, self._port)
            await self._network.carry((reader, writer), server)
        except OSError:
            reset(writer)
        finally:
            writer.close()
