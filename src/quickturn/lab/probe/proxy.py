"""A simulated network, and a loopback port that leads through it."""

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
from typing import Self, TypeAlias
from urllib.parse import urlsplit

from quickturn.runtime.errors import InputError

Stream: TypeAlias = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_SEGMENT_BYTES = 1460
_PIECE_BYTES = 8 * _SEGMENT_BYTES
_PIECES_IN_FLIGHT = 512
_ROUTER_BUFFER_S = 0.1  # a sender is held back once this much waits for the link
_FIRST_STALL_S = 1.0
_RESET_ON_CLOSE = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)


@dataclass(frozen=True)
class NetworkProfile:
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
    if isinstance(profile, NetworkProfile):
        return profile
    if found := PROFILES.get("-".join(profile.lower().replace("_", " ").split())):
        return found
    raise InputError(f"There is no network profile '{profile}'. Use {', '.join(PROFILES)}.")


class SimulatedNetwork:
    """One client's line. Its connections share the bandwidth, and one event loop."""

    def __init__(self, profile: NetworkProfile, seed: int = 0) -> None:
        self.profile = profile
        self._random = random.Random(seed)
        self._busy_until_s = {"up": 0.0, "down": 0.0}
        self._stalled_until_s = 0.0
        self._first_used_s: float | None = None
        self._writers: set[asyncio.StreamWriter] = set()

    def change(self, profile: NetworkProfile) -> None:
        self.profile, self._first_used_s = profile, None
        if profile.offline:
            self.cut()

    def stall(self, seconds: float) -> None:
        self._stalled_until_s = time.perf_counter() + seconds

    def cut(self) -> None:
        for writer in self._writers:
            reset(writer)

    async def handshake(self) -> None:
        """Takes as long as connecting does."""
        if self.profile.offline:
            raise OSError("the network profile is offline")
        await self._arrive(time.perf_counter() + self._flight_s(1) + self._flight_s(1))

    async def carry(self, client: Stream, server: Stream) -> None:
        """Until both sides have closed. If either breaks, both are reset."""
        writers = {client[1], server[1]}
        self._writers |= writers
        try:
            async with asyncio.TaskGroup() as group:
                for way, source, sink in (("up", client, server), ("down", server, client)):
                    flying: asyncio.Queue[tuple[float, bytes | OSError]]
                    flying = asyncio.Queue(_PIECES_IN_FLIGHT)
                    group.create_task(self._launch(way, source[0], flying))
                    group.create_task(self._land(flying, sink[1]))
        except* OSError:
            for writer in writers:
                reset(writer)
        finally:
            self._writers -= writers
            for writer in writers:
                writer.close()

    async def _launch(
        self,
        way: str,
        reader: asyncio.StreamReader,
        flying: "asyncio.Queue[tuple[float, bytes | OSError]]",
    ) -> None:
        while True:
            try:
                piece = await reader.read(_PIECE_BYTES)
            except OSError as error:  # it travels behind what was already sent
                return await flying.put((time.perf_counter() + self._flight_s(0), error))
            now_s = time.perf_counter()
            kbps = self.profile.up_kbps if way == "up" else self.profile.down_kbps
            sent_s = max(now_s, self._busy_until_s[way]) + len(piece) * 8 / (kbps * 1000)
            self._busy_until_s[way] = sent_s
            await flying.put((sent_s + self._flight_s(len(piece)), piece))
            if not piece:
                return None
            await asyncio.sleep(sent_s - now_s - _ROUTER_BUFFER_S)

    async def _land(
        self, flying: "asyncio.Queue[tuple[float, bytes | OSError]]", writer: asyncio.StreamWriter
    ) -> None:
        while True:
            due_s, piece = await flying.get()
            await self._arrive(due_s)
            if isinstance(piece, OSError):
                raise piece
            if writer.is_closing() or self.profile.offline:
                raise ConnectionResetError
            if not piece:
                return writer.write_eof()
            writer.write(piece)
            await writer.drain()

    def _flight_s(self, size: int) -> float:
        line = self.profile
        ms = line.rtt_ms / 2 + self._random.uniform(-line.jitter_ms, line.jitter_ms)
        if self._random.random() >= (1 - line.loss) ** math.ceil(size / _SEGMENT_BYTES):
            ms += line.rtt_ms
        return max(ms, 0) / 1000

    async def _arrive(self, due_s: float) -> None:
        while True:
            now_s = time.perf_counter()
            if (wait_s := max(due_s, self._stall_end_s(now_s)) - now_s) <= 0:
                return
            await asyncio.sleep(wait_s)

    def _stall_end_s(self, now_s: float) -> float:
        self._first_used_s = self._first_used_s or now_s
        if (since_s := now_s - self._first_used_s - _FIRST_STALL_S) < 0:
            return self._stalled_until_s
        began_s = now_s - since_s % self.profile.stall_every_s
        return max(self._stalled_until_s, began_s + self.profile.stall_s)


def reset(writer: asyncio.StreamWriter) -> None:
    """A plain close could pass for the end of a reply."""
    if not writer.is_closing():
        with suppress(OSError):
            connection = writer.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    writer.transport.abort()


DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}


class Proxy:
    """`with Proxy(url, "4g") as proxy:` makes `proxy.url` that URL behind the profile.

    It has a thread of its own, so it serves blocking and asynchronous programs alike.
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
        ready: Future[int] = Future()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(ready)], daemon=True)
        self._thread.start()
        self.url = self._target._replace(netloc=f"127.0.0.1:{ready.result()}").geturl()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def change(self, profile: NetworkProfile | str) -> None:
        """Also for open connections, which going offline resets."""
        found = find_profile(profile)
        self._do(lambda: self._network.change(found))

    def stall(self, seconds: float = 2) -> None:
        """A handover that starts now: nothing arrives for this long, and nothing is lost."""
        self._do(lambda: self._network.stall(seconds))

    def cut(self) -> None:
        """Reset the open connections, as a change of address does. New ones work."""
        self._do(self._network.cut)

    def _do(self, action: Callable[[], None]) -> None:
        async def act() -> None:
            action()

        asyncio.run_coroutine_threadsafe(act(), self._loop).result()

    async def _serve(self, ready: "Future[int]") -> None:
        self._loop = asyncio.get_running_loop()
        try:
            server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=1024)
        except OSError as error:
            ready.set_exception(error)
            return
        ready.set_result(server.sockets[0].getsockname()[1])
        await self._stopping.wait()
        server.close()
        self._network.cut()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._relays.add(task := asyncio.create_task(self._relay(reader, writer)))
        task.add_done_callback(self._relays.discard)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await self._network.handshake()
            server = await asyncio.open_connection(self._target.hostname, self._port)
            await self._network.carry((reader, writer), server)
        except OSError:
            reset(writer)
        finally:
            writer.close()
