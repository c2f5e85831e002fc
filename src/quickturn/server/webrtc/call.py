"""One WebRTC call: its audio on tracks, and its events on the `oai-events` data channel."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from aiortc import RTCDataChannel
from pydantic_core import from_json, to_json
from starlette.requests import Request

from quickturn.conversation import events
from quickturn.runtime.errors import LimitError
from quickturn.server.context import current_client
from quickturn.server.realtime.circuit import Circuit
from quickturn.server.realtime.earpiece import Relay
from quickturn.server.realtime.server_events import error_event
from quickturn.server.realtime.switchboard import Switchboard
from quickturn.server.webrtc.ice import Ice
from quickturn.server.webrtc.media import measure_media
from quickturn.server.webrtc.peer import Peer
from quickturn.server.webrtc.tracks import TRACK_RATE, ReplyTrack, heard

CONNECT_S = 30
_LAST_WORDS_S = 0.5  # the far end's jitter buffer still holds them
_CHANNEL_BYTES = 4 << 20  # unsent, or unread; past this the far end has stalled or is flooding


async def answer_call(request: Request, call_id: str, offer: str, session: dict[str, Any]) -> str:
    """The SDP answer. The call goes on in the background."""
    switchboard = Switchboard.of(request)
    peer = Peer(Ice.of(request.app.state.engine.settings, request.scope["server"][0]))
    try:
        call = _Call(peer)
        await peer.take_offer(offer)
        circuit = await switchboard.open(call_id, current_client().owner, session, TRACK_RATE)
        answer = await peer.answer(call.track)
    except BaseException:
        await peer.close()
        raise
    switchboard.tasks.start(call.run(circuit))
    return answer


class _Call:
    def __init__(self, peer: Peer) -> None:
        self.track = ReplyTrack()
        self._peer = peer
        self._channel: asyncio.Future[RTCDataChannel] = asyncio.get_running_loop().create_future()
        self._frames: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._unread_bytes = 0
        peer.connection.on("datachannel", self._adopt)

    async def run(self, circuit: Circuit) -> None:
        watching = asyncio.create_task(circuit.watch(self._texts(), self._send))
        try:
            media = self._speak(circuit), self._listen(circuit)
            line = self._stay_connected(), measure_media(self._peer.connection)
            await circuit.carry(*media, *line)
            with suppress(TimeoutError):
                await asyncio.wait_for(watching, _LAST_WORDS_S)
        finally:
            watching.cancel()
            await self._peer.close()

    async def _speak(self, circuit: Circuit) -> bool:
        relay = Relay(circuit, self.track)
        # Only the client can put a browser through to someone, so a transfer leaves it the circuit.
        while isinstance(await relay.run(), events.Transferred):
            pass
        await asyncio.sleep(_LAST_WORDS_S)
        return False

    async def _listen(self, circuit: Circuit) -> bool:
        if microphone := self._peer.microphone:
            async for samples in heard(microphone):
                await circuit.adapter.hear(samples)
        await self._peer.ended.wait()
        return False

    async def _stay_connected(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._peer.connected.wait(), CONNECT_S)
            await self._peer.ended.wait()
        return False

    def _adopt(self, channel: RTCDataChannel) -> None:
        """The first channel, whatever its label: clients do not all call it `oai-events`."""
        if not self._channel.done():
            self._channel.set_result(channel)
            channel.on("message", self._receive)

    def _receive(self, frame: str | bytes) -> None:
        self._unread_bytes += sys.getsizeof(frame)
        self._frames.put_nowait(frame)
        if self._unread_bytes > _CHANNEL_BYTES:
            self._peer.ended.set()

    async def _texts(self) -> AsyncIterator[str | None]:
        while True:
            frame = await self._frames.get()
            self._unread_bytes -= sys.getsizeof(frame)
            yield frame if isinstance(frame, str) else None

    async def _send(self, data: bytes) -> None:
        channel = await asyncio.shield(self._channel)
        if len(data) > self._peer.max_message_bytes:
            cause = f"A {from_json(data)['type']} event was too large for the data channel."
            data = to_json(error_event(LimitError(cause)))
        if channel.readyState == "open" and channel.bufferedAmount < _CHANNEL_BYTES:
            channel.send(data.decode())
