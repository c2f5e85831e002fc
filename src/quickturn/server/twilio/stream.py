"""One Media Stream: μ-law audio both ways, keypad tones, and marks that tell what was played."""

import asyncio
import time
from base64 import b64encode
from contextlib import suppress

from starlette.websockets import WebSocket

from quickturn.audio import wire
from quickturn.audio.samples import Samples
from quickturn.conversation.history import new_id
from quickturn.server.realtime import sockets
from quickturn.server.realtime.circuit import Circuit
from quickturn.server.realtime.config import G711
from quickturn.server.realtime.microphone import Microphone
from quickturn.server.realtime.server_events import event
from quickturn.server.twilio.messages import parse_message

FORMAT = G711(type="audio/pcmu")
_MARK_GRACE_S = 5.0  # a lost mark must not keep a caller from being put through


class Stream:
    def __init__(self, socket: WebSocket, circuit: Circuit) -> None:
        self._socket, self._circuit = socket, circuit
        self._sid = ""
        self._started = asyncio.Event()
        self._marks: dict[str, asyncio.Event] = {}
        self._played_by_s = 0.0

    async def listen(self) -> bool:
        """True if the stream dropped, and False if the caller hung up."""
        adapter, microphone = self._circuit.adapter, Microphone(FORMAT)
        async for text in sockets.texts(self._socket):
            message = parse_message(text)
            if message.event == "stop":
                return False
            if message.event == "start":
                self._sid = message.stream_sid
                self._started.set()
            elif not self._started.is_set():
                continue  # nothing can be sent yet, so its replies would only pile up
            elif message.media and message.media.track == "inbound":
                async for samples in microphone.blocks(message.media.payload):
                    await adapter.hear(samples)
            elif message.dtmf:
                key = {"event": message.dtmf.digit, "received_at": int(time.time())}
                adapter.conversation.press(message.dtmf.digit)
                self._circuit.broadcast(event("input_audio_buffer.dtmf_event_received", **key))
            elif message.mark and (reached := self._marks.get(message.mark.name)):
                reached.set()
        return True

    async def play(self, samples: Samples) -> None:
        self._played_by_s = max(self._played_by_s, time.monotonic()) + len(samples) / FORMAT.rate
        payload = b64encode(wire.encode(samples, FORMAT.encoding))
        await self._send("media", media={"payload": payload})

    async def clear(self) -> None:
        self._played_by_s = 0.0
        await self._send("clear")

    async def drain(self) -> None:
        name = new_id("mark")
        reached = self._marks[name] = asyncio.Event()
        try:
            await self._send("mark", mark={"name": name})
            unplayed_s = max(self._played_by_s - time.monotonic(), 0)
            with suppress(TimeoutError):
                await asyncio.wait_for(reached.wait(), unplayed_s + _MARK_GRACE_S)
        finally:
            del self._marks[name]

    async def _send(self, kind: str, **fields: object) -> None:
        await self._started.wait()
        await sockets.send(self._socket, {"event": kind, "streamSid": self._sid, **fields})
