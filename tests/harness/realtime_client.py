"""The Realtime client of the tests and the benchmarks, over a WebSocket or over WebRTC.

On both transports, reply audio arrives as an `AUDIO` event with decoded `samples`.
"""

import asyncio
import base64
import json
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

import httpx
import numpy as np
from aiortc import MediaStreamTrack, RTCConfiguration, RTCPeerConnection, RTCSessionDescription
from websockets.asyncio.client import ClientConnection, connect

from quickturn.audio import wire
from quickturn.audio.samples import Samples
from quickturn.lab.probe.voice import AUDIBLE_LEVEL
from quickturn.server.realtime.webrtc import (
    TRACK_RATE,
    bind_only,
    read_track,
    replace_jitter_buffer,
    track_frame,
)

Event: TypeAlias = dict[str, Any]

AUDIO = "response.output_audio.delta"
PCM_RATE = 24_000
G711_RATE = 8000
PACKET_S = 0.02
ROOM_NOISE_LEVEL = 3e-4


def with_room_noise(samples: Samples) -> Samples:
    """Add the faint noise of a real microphone, the same on every run."""
    noise = np.random.default_rng(0).normal(0, ROOM_NOISE_LEVEL, len(samples))
    return (samples + noise).astype(np.float32)


class RealtimeClient(ABC):
    """One Realtime session. `rate` is the sample rate of its audio in both directions."""

    rate: int

    @abstractmethod
    async def send(self, kind: str, **fields: Any) -> None:
        """Send a client event of the type `kind`."""

    @abstractmethod
    async def speak(self, packet: Samples) -> None:
        """Send one packet of microphone audio now."""

    @abstractmethod
    async def receive(self) -> Event:
        """Wait for the next server event."""

    async def send_text(self, text: str) -> None:
        """Add a typed user message to the conversation."""
        content = [{"type": "input_text", "text": text}]
        item = {"type": "message", "role": "user", "content": content}
        await self.send("conversation.item.create", item=item)

    async def stream(
        self, samples: Samples, packet_s: float = PACKET_S, *, paced: bool = True
    ) -> None:
        """Send audio as a microphone would, or without `paced` as fast as it is taken."""
        started_s = time.perf_counter()
        size = int(packet_s * self.rate)
        for start in range(0, len(samples), size):
            due_s = started_s + (start + size) / self.rate
            await asyncio.sleep(due_s - time.perf_counter() if paced else 0)
            await self.speak(samples[start : start + size])

    async def receive_until(self, kind: str) -> list[Event]:
        """Return the events up to and including one of the type `kind`. An error event raises."""
        events: list[Event] = []
        while not events or events[-1]["type"] != kind:
            event = await self.receive()
            if event["type"] == "error":
                raise RuntimeError(event["error"])
            events.append(event)
        return events


class SocketClient(RealtimeClient):
    """A session over an open WebSocket."""

    def __init__(self, socket: ClientConnection, encoding: wire.Encoding) -> None:
        self.socket = socket
        self.rate = PCM_RATE if encoding == "pcm16" else G711_RATE
        self._encoding: wire.Encoding = encoding
        self._append_event = "input_audio_buffer.append"
        if socket.request and "/realtime/translations" in socket.request.path:
            self._append_event = "session.input_audio_buffer.append"

    async def send(self, kind: str, **fields: Any) -> None:
        await self.socket.send(json.dumps({"type": kind, **fields}))

    async def speak(self, packet: Samples) -> None:
        audio = base64.b64encode(wire.encode(packet, self._encoding)).decode()
        await self.send(self._append_event, audio=audio)

    async def receive(self) -> Event:
        event: Event = json.loads(await self.socket.recv())
        if event["type"] == AUDIO:
            event["samples"] = wire.decode(base64.b64decode(event["delta"]), self._encoding)
        return event


@asynccontextmanager
async def over_socket(
    url: str, encoding: wire.Encoding = "pcm16", **options: Any
) -> AsyncIterator[SocketClient]:
    """Open a session, and take its `session.created` event. `options` go to `connect`."""
    async with connect(url, max_size=None, max_queue=None, close_timeout=1, **options) as socket:
        await socket.recv()
        client = SocketClient(socket, encoding)
        if encoding != "pcm16":
            side = {"format": {"type": f"audio/{encoding}"}}
            await client.send("session.update", session={"audio": {"input": side, "output": side}})
        yield client


class _MicrophoneTrack(MediaStreamTrack):
    """An outgoing track that sends each packet as soon as it is queued."""

    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self.packets: asyncio.Queue[Samples] = asyncio.Queue()
        self._sent_samples = 0

    async def recv(self) -> Any:
        frame = track_frame(await self.packets.get(), self._sent_samples)
        self._sent_samples += frame.samples
        return frame


class WebRtcClient(RealtimeClient):
    """A session over WebRTC. Like a socket, it takes audio as it comes, with no playout buffer."""

    rate = TRACK_RATE

    def __init__(self) -> None:
        self.connection = RTCPeerConnection(RTCConfiguration(iceServers=[]))
        self._microphone = _MicrophoneTrack()
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self._response_id: str | None = None  # while the server says that it plays
        self._audible = False
        self.connection.addTrack(self._microphone)
        self.channel = self.connection.createDataChannel("oai-events")
        self.channel.on("message", self._on_message)

    async def offer(self) -> str:
        """Make an SDP offer that names only the loopback address."""
        bind_only(self.connection, ["127.0.0.1"])
        await self.connection.setLocalDescription(await self.connection.createOffer())
        return str(self.connection.localDescription.sdp)

    async def send(self, kind: str, **fields: Any) -> None:
        self.channel.send(json.dumps({"type": kind, **fields}))

    async def speak(self, packet: Samples) -> None:
        self._microphone.packets.put_nowait(packet)

    async def receive(self) -> Event:
        return await self._events.get()

    async def listen(self) -> None:
        """Turn the incoming track into `AUDIO` events.

        The track never stops, so a reply's audio is taken from its first audible frame.
        """
        (receiver,) = self.connection.getReceivers()
        async for samples in read_track(receiver.track, self.rate):
            if self._response_id and (self._audible or np.abs(samples).max() > AUDIBLE_LEVEL):
                self._audible = True
                event = {"type": AUDIO, "response_id": self._response_id, "samples": samples}
                self._events.put_nowait(event)

    def _on_message(self, text: str) -> None:
        event = json.loads(text)
        self._events.put_nowait(event)
        if event["type"].startswith("output_audio_buffer."):
            started = event["type"].endswith("started")
            self._response_id = event["response_id"] if started else None
            self._audible = False


@asynccontextmanager
async def negotiated(exchange: Callable[[str], Awaitable[str]]) -> AsyncIterator[WebRtcClient]:
    """Open a WebRTC session. `exchange` turns the SDP offer into the answer."""
    client = WebRtcClient()
    listening = None
    try:
        answer = await exchange(await client.offer())
        replace_jitter_buffer(client.connection.getReceivers()[0])
        await client.connection.setRemoteDescription(RTCSessionDescription(answer, "answer"))
        listening = asyncio.create_task(client.listen())
        yield client
    finally:
        if listening:
            listening.cancel()
        await client.connection.close()


@asynccontextmanager
async def over_webrtc(url: str) -> AsyncIterator[WebRtcClient]:
    """Open a WebRTC session on the server whose Realtime socket is at `url`."""

    async def exchange(offer: str) -> str:
        async with httpx.AsyncClient(timeout=60) as http:
            response = await http.post(f"{url.replace('ws', 'http', 1)}/calls", content=offer)
        return response.raise_for_status().text

    async with negotiated(exchange) as client:
        await asyncio.wait_for(client.receive(), 60)
        yield client
