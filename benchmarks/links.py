"""The ways in which a caller reaches a Realtime server. Reply audio is one more kind of event."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeAlias

import httpx
import numpy as np
from aiortc import MediaStreamTrack, RTCConfiguration, RTCPeerConnection, RTCSessionDescription
from websockets.asyncio.client import ClientConnection, connect

from quickturn.audio import wire
from quickturn.audio.samples import Samples
from quickturn.lab.probe.playback import AUDIBLE_LEVEL
from quickturn.server.webrtc.peer import confine, hurry
from quickturn.server.webrtc.tracks import TRACK_RATE, heard, track_frame

Event: TypeAlias = dict[str, Any]
AUDIO = "response.output_audio.delta"  # with `samples`


class Link(Protocol):
    rate: int

    async def send(self, kind: str, **fields: Any) -> None: ...
    async def speak(self, packet: Samples) -> None: ...
    async def receive(self) -> Event: ...


class SocketLink:
    def __init__(self, socket: ClientConnection, encoding: wire.Encoding) -> None:
        self.socket, self.rate = socket, 24_000 if encoding == "pcm16" else 8000
        self._encoding: wire.Encoding = encoding

    async def send(self, kind: str, **fields: Any) -> None:
        await self.socket.send(json.dumps({"type": kind, **fields}))

    async def speak(self, packet: Samples) -> None:
        audio = base64.b64encode(wire.encode(packet, self._encoding)).decode()
        await self.send("input_audio_buffer.append", audio=audio)

    async def receive(self) -> Event:
        event: Event = json.loads(await self.socket.recv())
        if event["type"] == AUDIO:
            event["samples"] = wire.decode(base64.b64decode(event["delta"]), self._encoding)
        return event


@asynccontextmanager
async def over_socket(url: str, encoding: wire.Encoding = "pcm16") -> AsyncIterator[SocketLink]:
    async with connect(url, max_size=None, max_queue=None, close_timeout=1) as socket:
        await socket.recv()
        link = SocketLink(socket, encoding)
        if encoding != "pcm16":
            side = {"format": {"type": f"audio/{encoding}"}}
            await link.send("session.update", session={"audio": {"input": side, "output": side}})
        yield link


class _Microphone(MediaStreamTrack):
    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self.packets: asyncio.Queue[Samples] = asyncio.Queue()
        self._sent_samples = 0

    async def recv(self) -> Any:
        frame = track_frame(await self.packets.get(), self._sent_samples)
        self._sent_samples += frame.samples
        return frame


class WebRtcLink:
    """Like a socket's caller, it takes audio as it arrives, with no playout buffer."""

    rate = TRACK_RATE

    def __init__(self) -> None:
        self.connection = RTCPeerConnection(RTCConfiguration(iceServers=[]))
        self._microphone = _Microphone()
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self._response_id: str | None = None  # while the server says that it plays
        self._audible = False
        self.connection.addTrack(self._microphone)
        self.channel = self.connection.createDataChannel("oai-events")
        self.channel.on("message", self._note)

    async def offer(self) -> str:
        confine(self.connection, ["127.0.0.1"])
        await self.connection.setLocalDescription(await self.connection.createOffer())
        return str(self.connection.localDescription.sdp)

    async def send(self, kind: str, **fields: Any) -> None:
        self.channel.send(json.dumps({"type": kind, **fields}))

    async def speak(self, packet: Samples) -> None:
        self._microphone.packets.put_nowait(packet)

    async def receive(self) -> Event:
        return await self._events.get()

    async def listen(self) -> None:
        """The track never stops, so a reply's audio is taken from its first audible frame."""
        (receiver,) = self.connection.getReceivers()
        async for samples in heard(receiver.track, self.rate):
            if self._response_id and (self._audible or np.abs(samples).max() > AUDIBLE_LEVEL):
                self._audible = True
                event = {"type": AUDIO, "response_id": self._response_id, "samples": samples}
                self._events.put_nowait(event)

    def _note(self, text: str) -> None:
        self._events.put_nowait(event := json.loads(text))
        if event["type"].startswith("output_audio_buffer."):
            started = event["type"].endswith("started")
            self._response_id, self._audible = event["response_id"] if started else None, False


@asynccontextmanager
async def negotiated(exchange: Callable[[str], Awaitable[str]]) -> AsyncIterator[WebRtcLink]:
    """`exchange` turns the SDP offer into the answer."""
    link, listening = WebRtcLink(), None
    try:
        answer = await exchange(await link.offer())
        hurry(link.connection.getReceivers()[0])
        await link.connection.setRemoteDescription(RTCSessionDescription(answer, "answer"))
        listening = asyncio.create_task(link.listen())
        yield link
    finally:
        if listening:
            listening.cancel()
        await link.connection.close()


@asynccontextmanager
async def over_webrtc(url: str) -> AsyncIterator[WebRtcLink]:
    """`url` is the Realtime socket's."""

    async def exchange(offer: str) -> str:
        async with httpx.AsyncClient(timeout=60) as http:
            response = await http.post(f"{url.replace('ws', 'http', 1)}/calls", content=offer)
        return response.raise_for_status().text

    async with negotiated(exchange) as link:
        await asyncio.wait_for(link.receive(), 60)
        yield link
