"""A caller on a Realtime server, who speaks in real time and notes when sound comes back."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field

import numpy as np

from benchmarks.clips import Clip
from quickturn.audio.samples import LISTENING_RATE, Samples, resample
from quickturn.lab.probe.voice import SimulatedPlayback
from tests.harness.realtime_client import RealtimeClient, over_socket

PACKETS_PER_S = 50
ROOM_NOISE = 3e-4
BEFORE_S, GIVE_UP_S = 0.5, 10.0


@dataclass
class Exchange:
    speech_end: float
    rate: int
    transcripts: dict[str, str] = field(default_factory=dict)
    item_ids: list[str] = field(default_factory=list)
    audio: list[tuple[float, Samples]] = field(default_factory=list)  # with each arrival time
    cut_off: bool = False

    @property
    def reply_s(self) -> float:
        return sum(len(samples) for _, samples in self.audio) / self.rate

    @property
    def latency_ms(self) -> float | None:
        """To the first audible sample, if playback starts late enough to have no gap in 3 s."""
        heard = SimulatedPlayback(self.audio, self.rate).gapless_s() if self.audio else None
        return None if heard is None else (heard - self.speech_end) * 1000


class Caller:
    def __init__(self, link: RealtimeClient) -> None:
        self._link, self.send = link, link.send
        self._replies: set[str] = set()

    async def say(self, clip: Clip, enough_s: float = math.inf, *, for_s: float = 0) -> Exchange:
        """Speak the clip, and then stay silent until the whole reply has come, or enough of it.

        With `for_s`, it takes exactly that long, and the next clip may talk over its reply.
        """
        rate, packet = self._link.rate, self._link.rate // PACKETS_PER_S
        speech = resample(clip.samples(), LISTENING_RATE, rate)
        sound = np.pad(speech, (int(BEFORE_S * rate), int(max(for_s, GIVE_UP_S) * rate)))
        sound = sound[: int(for_s * rate) or None]
        sound += np.random.default_rng(0).normal(0, ROOM_NOISE, len(sound)).astype(np.float32)
        start = time.perf_counter()
        exchange = Exchange(start + BEFORE_S + (clip.speech_end_s or len(speech) / rate), rate)
        listening = asyncio.create_task(self._listen(exchange, enough_s, until_done=not for_s))
        for end in range(packet, len(sound), packet):
            await asyncio.sleep(start + end / rate - time.perf_counter())
            if listening.done():
                listening.result()
                break
            await self._link.speak(sound[end - packet : end])
        listening.cancel()
        return exchange

    async def take_back(self, exchange: Exchange) -> None:
        """Leave the conversation as it was before the exchange."""
        for item_id in exchange.item_ids:
            await self.send("conversation.item.delete", item_id=item_id)

    async def _listen(self, exchange: Exchange, enough_s: float, *, until_done: bool) -> None:
        too_early, earlier = set(), set(self._replies)
        while exchange.reply_s < enough_s:
            event, now = await self._link.receive(), time.perf_counter()
            match event["type"]:
                case "error":
                    raise RuntimeError(event["error"])
                case "conversation.item.added":
                    exchange.item_ids.append(event["item"]["id"])
                case "conversation.item.deleted" if event["item_id"] in exchange.item_ids:
                    exchange.item_ids.remove(event["item_id"])
                    exchange.transcripts.pop(event["item_id"], None)
                case "conversation.item.input_audio_transcription.completed":
                    exchange.transcripts[event.get("item_id", str(now))] = event["transcript"]
                case "response.created":
                    self._replies.add(event["response"]["id"])
                case "response.output_audio.delta" if event.get("response_id") in earlier:
                    pass
                case "response.output_audio.delta" if now < exchange.speech_end:
                    too_early.add(event.get("response_id", now))
                    exchange.cut_off = True
                case "response.output_audio.delta" if event.get("response_id") not in too_early:
                    exchange.audio.append((now, event["samples"]))
                case "response.done" if exchange.audio and until_done:
                    return


@asynccontextmanager
async def calling(
    url: str,
    instructions: str,
    language: str,
    dial: Callable[[str], AbstractAsyncContextManager[RealtimeClient]] = over_socket,
) -> AsyncIterator[Caller]:
    async with dial(url) as link:
        listening = {"transcription": {"model": "whisper-1", "language": language}}
        session = {"type": "realtime", "instructions": instructions, "max_output_tokens": 48}
        caller = Caller(link)
        await caller.send("session.update", session=session | {"audio": {"input": listening}})
        yield caller
