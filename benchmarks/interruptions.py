"""How a reply behaves under a caller's words, a backchannel, its own echo and noise."""

import argparse
import asyncio
import base64
import csv
import json
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from websockets.asyncio.client import ClientConnection, connect

from benchmarks.report import Report, percentile
from benchmarks.serving import ASR, LLM, VOICE, serving
from quickturn import Engine
from quickturn.audio import wire
from quickturn.audio.files import read_audio
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence

RATE = 24_000
PACKET = RATE // 50
ROOM_NOISE = 3e-4
ECHO_GAIN, ECHO_DELAYS_MS = 10 ** (-10 / 20), (20, 60, 120, 180, 250)
BACKCHANNELS = ("Mm-hmm.", "Okay.", "Yeah.", "Right.", "Uh huh.", "I see.", "Sure.", "Yes.")
OPENINGS = 10  # of each recording
CALLER_VOICE = "en_US-john-medium"
TOPICS = ("rivers", "bread", "trains", "the moon", "chess", "rain", "bees", "maps", "tea", "music")
AUDIO, STARTED = "response.output_audio.delta", "input_audio_buffer.speech_started"


class Room:
    """A client that plays what arrives at once, and whose microphone never stops."""

    def __init__(self, socket: ClientConnection, echo_ms: int | None) -> None:
        self.times: dict[str, list[float]] = defaultdict(list)
        self.drained_s = 0.0  # when the loudspeaker falls silent
        self.gaps: list[tuple[float, float]] = []  # when it stopped, and when it went on
        self._socket, self._echo_ms = socket, echo_ms
        self._unspoken, self._unplayed = silence(0), silence(0)
        self._spoken_s = time.perf_counter()

    def say(self, sound: Samples) -> float:
        """Returns when its first sample reaches the microphone."""
        self._unspoken = sound
        return self._spoken_s

    async def send(self, kind: str, **fields: Any) -> None:
        await self._socket.send(json.dumps({"type": kind, **fields}))

    async def ask(self, text: str, tokens: int) -> None:
        """Returns when the reply starts to sound."""
        self.times.clear()
        item = {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": text}],
        }
        await self.send("conversation.item.create", item=item)
        await self.send("response.create", response={"max_output_tokens": tokens})
        await self.until(lambda: bool(self.times[AUDIO]), 20)
        self.gaps.clear()

    async def until(self, happened: Callable[[], bool], patience_s: float) -> None:
        deadline_s = time.perf_counter() + patience_s
        while not happened() and time.perf_counter() < deadline_s:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def capture(self) -> None:
        noise, air = np.random.default_rng(0), silence((self._echo_ms or 0) * RATE // 1000)
        while True:
            played, self._unplayed = _packet(self._unplayed)
            spoken, self._unspoken = _packet(self._unspoken)
            echo, air = _packet(np.concatenate([air, played]))
            heard = spoken + noise.normal(0, ROOM_NOISE, PACKET).astype(np.float32)
            heard += echo * (ECHO_GAIN if self._echo_ms else 0)
            self._spoken_s += PACKET / RATE
            await asyncio.sleep(self._spoken_s - time.perf_counter())
            audio = base64.b64encode(wire.encode(heard, "pcm16")).decode()
            await self.send("input_audio_buffer.append", audio=audio)

    async def listen(self) -> None:
        async for message in self._socket:
            now_s, event = time.perf_counter(), json.loads(message)
            self.times[event["type"]].append(now_s)
            if event["type"] == "error":
                raise RuntimeError(event["error"])
            if event["type"] == AUDIO:
                samples = wire.decode(base64.b64decode(event["delta"]), "pcm16")
                self._unplayed = np.concatenate([self._unplayed, samples])
                if now_s > self.drained_s + 0.05:
                    self.gaps.append((self.drained_s, now_s))
                self.drained_s = max(self.drained_s, now_s) + len(samples) / RATE


def _packet(samples: Samples) -> tuple[Samples, Samples]:
    return np.pad(samples[:PACKET], (0, max(PACKET - len(samples), 0))), samples[PACKET:]


@asynccontextmanager
async def entering(url: str, echo_ms: int | None = None) -> AsyncIterator[Room]:
    async with connect(url, max_size=None, close_timeout=1) as socket, asyncio.TaskGroup() as group:
        room = Room(socket, echo_ms)
        tasks = group.create_task(room.capture()), group.create_task(room.listen())
        await asyncio.sleep(0.1)
        yield room
        for task in tasks:
            task.cancel()


def sounding(samples: Samples) -> Samples:
    """From the first to the last 10 ms that come within 20 dB of the loudest."""
    step = LISTENING_RATE // 100
    levels = samples[: len(samples) // step * step].reshape(-1, step).std(axis=1)
    loud = np.flatnonzero(levels > levels.max() / 10)
    return resample(samples[loud[0] * step : (loud[-1] + 1) * step], LISTENING_RATE, RATE)


def openings(recording: Path) -> list[Samples]:
    """A second and a half from each word that follows a pause, by the times beside the file."""
    with recording.with_suffix(".words.tsv").open(encoding="utf-8") as file:
        words = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    sound = np.concatenate(list(read_audio(recording)))
    starts = [
        int(float(word["start_s"]) * LISTENING_RATE)
        for last, word in pairwise(words)
        if float(word["start_s"]) - float(last["end_s"]) >= 0.3
    ]
    # An aligner gives a word some of the silence before it, at times over 300 ms.
    return [sounding(sound[start:][: LISTENING_RATE * 3 // 2]) for start in starts[:OPENINGS]]


async def talk_over(url: str, sound: Samples, index: int) -> tuple[float, float | None]:
    """Milliseconds from its start until playback stops, and from its end until it goes on."""
    async with entering(url) as room:
        await room.ask(f"Tell me three facts about {TOPICS[index % len(TOPICS)]}.", 48)
        await asyncio.sleep(0.9 + index % 7 * 0.03)
        room.gaps.clear()
        start_s = room.say(sound)
        await room.until(lambda: bool(room.times[STARTED]), len(sound) / RATE + 0.9)
        if room.times[STARTED] or not room.gaps:
            return ((room.gaps[0][0] if room.gaps else room.drained_s) - start_s) * 1000, None
        stopped_s, resumed_s = room.gaps[0][0], room.gaps[-1][1]
        return (stopped_s - start_s) * 1000, (resumed_s - start_s - len(sound) / RATE) * 1000


async def echo(url: str, delay_ms: int, turns: int) -> tuple[int, int]:
    """How often a call's replies were interrupted, and how often they paused."""
    interrupted = paused = 0
    async with entering(url, delay_ms) as room:
        for turn in range(turns):
            await room.ask(f"Say one thing about {TOPICS[turn % len(TOPICS)]}.", 14)
            await room.until(lambda: bool(room.times["response.done"]), 30)
            await asyncio.sleep(0.8)
            interrupted += len(room.times[STARTED])
            paused += len(room.times["quickturn.response.paused"])
    return interrupted, paused


async def replies_to(url: str, path: Path) -> int:
    async with entering(url) as room:
        sound = resample(np.concatenate(list(read_audio(path))), LISTENING_RATE, RATE)
        room.say(sound)
        await asyncio.sleep(len(sound) / RATE + 2.5)
        return len(room.times["response.created"])


async def measure(url: str, arguments: argparse.Namespace, hums: list[Samples]) -> Report:
    report = Report()
    if arguments.speech:
        clips = [clip for recording in arguments.speech for clip in openings(recording)]
        results = [await talk_over(url, clip, n) for n, clip in enumerate(clips)]
        paused_ms = [ms for ms, _ in results]
        report.figure("Callers who were talked past", sum(ms is not None for _, ms in results))
        report.figure("Playback stops after the caller starts, p50 ms", percentile(paused_ms, 50))
        report.figure("  p95 ms", percentile(paused_ms, 95), at_most=200)
        resumed_ms = [(await talk_over(url, hum, n))[1] for n, hum in enumerate(hums)]
        report.figure("Backchannels that stopped the reply", resumed_ms.count(None), at_most=0)
        waits_ms = [ms for ms in resumed_ms if ms is not None]
        report.figure(
            "Playback goes on after one ends, p95 ms", percentile(waits_ms, 95), at_most=700
        )
    if arguments.echo_turns:
        turns = arguments.echo_turns // len(ECHO_DELAYS_MS)
        counts = np.sum(await asyncio.gather(*(echo(url, ms, turns) for ms in ECHO_DELAYS_MS)), 0)
        report.figure("Self-interruptions under echo", counts[0], at_most=0)
        report.figure("Pauses under echo", counts[1])
    if arguments.noise:
        paths = sorted(arguments.noise.glob("*.flac"))
        replies = await asyncio.gather(*(replies_to(url, path) for path in paths))
        report.figure(f"Replies to {len(paths)} noises", sum(replies), at_most=0)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, nargs="*", help="recordings, each with a .words.tsv")
    parser.add_argument("--noise", type=Path, help="a folder of FLAC files without speech")
    parser.add_argument("--echo-turns", type=int, default=50)
    arguments = parser.parse_args()
    with Engine(voice=CALLER_VOICE) as caller:
        said = [caller.speak(text, sample_rate=LISTENING_RATE) for text in BACKCHANNELS]
    os.environ["QUICKTURN_MAX_CALLS"] = "24"  # the echo and noise runs hold many calls at once
    with serving("--asr", ASR, "--llm", LLM, "--voice", VOICE, "--temperature", "0") as server:
        hums = [sounding(speech.samples) for speech in said]
        asyncio.run(measure(server.realtime_url, arguments, hums)).exit()


if __name__ == "__main__":
    main()
