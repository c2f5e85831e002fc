"""A caller on a Realtime server, who speaks recordings in real time and times each reply."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from benchmarks.corpora import Recording, transcript_errors
from benchmarks.run import Run
from quickturn.audio.samples import Samples
from quickturn.lab.probe.voice import GAPLESS_S, SimulatedPlayback
from quickturn.runtime.settings import Settings
from quickturn.runtime.tasks import first_of
from tests.harness.realtime_client import RealtimeClient, over_socket, with_room_noise

Transport: TypeAlias = Callable[[str], AbstractAsyncContextManager[RealtimeClient]]

INSTRUCTIONS: str = Settings.model_fields["instructions"].default
REPLY_TOKENS = 48
LEAD_IN_S = 0.5
GIVE_UP_S = 10.0
ENOUGH_REPLY_S = GAPLESS_S + 0.5  # the latency does not depend on any later audio


@dataclass
class Exchange:
    """One spoken turn and its reply. Times are on the clock of `time.perf_counter`."""

    clip: Recording
    speech_end_s: float
    rate: int
    transcripts: dict[str, str] = field(default_factory=dict)  # by item id
    item_ids: list[str] = field(default_factory=list)
    audio: list[tuple[float, Samples]] = field(default_factory=list)  # with each arrival time
    cut_off: bool = False  # a reply sounded while the caller had more to say

    @property
    def reply_s(self) -> float:
        return sum(len(samples) for _, samples in self.audio) / self.rate

    @property
    def stalls(self) -> bool:
        """Whether the loudspeaker ran dry anywhere in the reply."""
        return bool(self.audio) and SimulatedPlayback(self.audio, self.rate).stalls() > 0

    def latency_ms(self, *, gapless: bool = True) -> float | None:
        """Return the time from the end of speech to the first audible sample, if there was one.

        With `gapless`, playback starts late enough to have no gap in its first three seconds.
        """
        if not self.audio:
            return None
        playback = SimulatedPlayback(self.audio, self.rate)
        heard_s = playback.gapless_s() if gapless else playback.first_sound_s()
        return None if heard_s is None else (heard_s - self.speech_end_s) * 1000


class Caller:
    """Takes spoken turns in one open session."""

    def __init__(self, client: RealtimeClient) -> None:
        self._client = client
        self._response_ids: set[str] = set()

    async def say(
        self, clip: Recording, enough_s: float = math.inf, *, for_s: float | None = None
    ) -> Exchange:
        """Speak a clip, and then stay silent until the whole reply has come, or `enough_s` of it.

        With `for_s` it takes exactly that long, and the next clip may talk over the reply.
        """
        rate = self._client.rate
        speech = clip.samples(rate)
        sound = np.pad(speech, (int(LEAD_IN_S * rate), int(max(for_s or 0, GIVE_UP_S) * rate)))
        if for_s:
            sound = sound[: int(for_s * rate)]
        sound = with_room_noise(sound)
        end_s = LEAD_IN_S + (clip.speech_end_s or len(speech) / rate)
        exchange = Exchange(clip, time.perf_counter() + end_s, rate)
        await first_of(
            self._listen(exchange, enough_s, until_done=not for_s), self._client.stream(sound)
        )
        return exchange

    async def delete(self, exchange: Exchange) -> None:
        """Leave the conversation as it was before the exchange."""
        for item_id in exchange.item_ids:
            await self._client.send("conversation.item.delete", item_id=item_id)

    async def _listen(self, exchange: Exchange, enough_s: float, *, until_done: bool) -> None:
        earlier = set(self._response_ids)
        too_early = set()
        while exchange.reply_s < enough_s:
            event = await self._client.receive()
            now_s = time.perf_counter()
            match event["type"]:
                case "error":
                    raise RuntimeError(event["error"])
                case "conversation.item.added":
                    exchange.item_ids.append(event["item"]["id"])
                case "conversation.item.deleted" if event["item_id"] in exchange.item_ids:
                    exchange.item_ids.remove(event["item_id"])
                    exchange.transcripts.pop(event["item_id"], None)
                case "conversation.item.input_audio_transcription.completed":
                    exchange.transcripts[event.get("item_id", str(now_s))] = event["transcript"]
                case "response.created":
                    self._response_ids.add(event["response"]["id"])
                case "response.output_audio.delta" if event.get("response_id") in earlier:
                    pass
                case "response.output_audio.delta" if now_s < exchange.speech_end_s:
                    too_early.add(event.get("response_id", now_s))
                    exchange.cut_off = True
                case "response.output_audio.delta" if event.get("response_id") not in too_early:
                    exchange.audio.append((now_s, event["samples"]))
                case "response.done" if exchange.audio and until_done:
                    return


@asynccontextmanager
async def dial(
    url: str,
    language: str = "en",
    instructions: str = INSTRUCTIONS,
    transport: Transport = over_socket,
) -> AsyncIterator[Caller]:
    """Open a call."""
    session = {
        "type": "realtime",
        "instructions": instructions,
        "max_output_tokens": REPLY_TOKENS,
        "audio": {"input": {"transcription": {"model": "whisper-1", "language": language}}},
    }
    async with transport(url) as client:
        await client.send("session.update", session=session)
        yield Caller(client)


async def first_turns(
    url: str,
    clips: Sequence[Recording],
    *,
    instructions: str = INSTRUCTIONS,
    enough_s: float = math.inf,
    at_once: int = 1,
) -> list[Exchange]:
    """Speak each clip in a call of its own, after one call that warms the server up."""
    lines = asyncio.Semaphore(at_once)

    async def call(clip: Recording) -> Exchange:
        async with lines:
            async with dial(url, clip.language, instructions) as caller:
                exchange = await caller.say(clip, enough_s)
            await asyncio.sleep(0.5)
            return exchange

    await call(clips[0])
    return await asyncio.gather(*map(call, clips))


def latencies_ms(exchanges: Sequence[Exchange], *, gapless: bool = True) -> list[float]:
    """List the latencies of the turns that were answered."""
    latencies = [exchange.latency_ms(gapless=gapless) for exchange in exchanges]
    return [ms for ms in latencies if ms is not None]


def word_errors(exchanges: Sequence[Exchange]) -> float:
    """Return the error rate of the server's transcripts, in percent."""
    heard = [" ".join(exchange.transcripts.values()) for exchange in exchanges]
    return transcript_errors([exchange.clip for exchange in exchanges], heard)


def report_turns(
    run: Run, title: str, exchanges: Sequence[Exchange], *, gapless: bool = True, **limits: float
) -> None:
    """Print the figures of some turns.

    `limits` are the upper targets of any of `p50`, `p95`, `errors`, `cut_off` and `missed`.
    """
    answered = latencies_ms(exchanges, gapless=gapless)
    cut_off = sum(exchange.cut_off for exchange in exchanges)
    run.heading(f"{title} ({len(exchanges)} turns)")
    run.percentiles("To the reply", answered, p50=limits.get("p50"), p95=limits.get("p95"))
    run.figure("Word errors, %", word_errors(exchanges), at_most=limits.get("errors"))
    run.figure("Turns cut off", cut_off, at_most=limits.get("cut_off"))
    run.figure("Turns missed", len(exchanges) - len(answered), at_most=limits.get("missed"))
