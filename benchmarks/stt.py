"""Live captions, beside WhisperLiveKit."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from difflib import SequenceMatcher
from itertools import cycle, islice
from typing import TypeAlias

import numpy as np
from websockets.asyncio.client import connect

from benchmarks.corpora import Recording, recordings, transcript_errors
from benchmarks.processes import ASR, RunningServer, serve
from benchmarks.run import Run, percentile
from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from tests.harness.realtime_client import PCM_RATE, SocketClient, over_socket, with_room_noise

CaptionHistory: TypeAlias = list[tuple[float, str]]  # the whole text, each time that it changed

CAPTION_PACKET_S = 0.1
CAPTIONED_READINGS = ("moby-dick", "ls-1998-15444")
SPEECH_S = 58  # of each minute of the hour
QUIET_S = 2


class CaptionLog:
    """When each version of a live caption appeared, counted from the start of its audio."""

    def __init__(self) -> None:
        self.heard_s = 0.0  # of the session's audio, by the server's count
        self.restart()

    def restart(self) -> None:
        """Forget the text so far, and count time from now."""
        self.committed: CaptionHistory = [(0.0, "")]
        self.shown: CaptionHistory = []  # with the tentative words
        self._started_s = time.perf_counter()

    @property
    def text(self) -> str:
        return self.committed[-1][1]

    def commit(self, text: str) -> None:
        """Note the whole committed text."""
        if text != self.text:
            self.committed.append((time.perf_counter() - self._started_s, text))

    def show(self, tail: str) -> None:
        """Note the tentative words that follow the committed text."""
        self.shown.append((time.perf_counter() - self._started_s, self.text + tail))


def word_lags_ms(history: CaptionHistory, reading: Recording, until_s: float) -> list[float]:
    """Time each word that was got right, from its end until it first stood in its final place."""
    spoken = []
    ends_s = []
    for row in reading.word_times():
        if float(row["end_s"]) < until_s:
            for word in _words(row["word"]):
                spoken.append(word)
                ends_s.append(float(row["end_s"]))
    final = _words(history[-1][1])
    first_seen_s: dict[int, float] = {}
    for at_s, text in history:
        for place, (shown, word) in enumerate(zip(_words(text), final, strict=False)):
            if shown == word:
                first_seen_s.setdefault(place, at_s)
    return [
        1000 * (first_seen_s[block.b + offset] - ends_s[block.a + offset])
        for block in SequenceMatcher(None, spoken, final, autojunk=False).get_matching_blocks()
        for offset in range(block.size)
    ]


def _words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower().replace("’", "'"))


@asynccontextmanager
async def _captioning(server: RunningServer) -> AsyncIterator[tuple[SocketClient, CaptionLog]]:
    """Open a session of English captions. The server is not told the spoken language."""
    log = CaptionLog()

    async def watch(client: SocketClient) -> None:
        while True:
            event = await client.receive()
            match event["type"]:
                case "session.closed":
                    return
                case "error":
                    raise RuntimeError(event["error"])
                case "session.input_transcript.delta":
                    log.commit(log.text + event["delta"])
                case "quickturn.input_transcript.tentative":
                    log.show(event["text"])
                    log.heard_s = event["elapsed_ms"] / 1000

    # A sender that is far ahead is held back, and its pings with it.
    url = server.socket_url("/v1/realtime/translations")
    async with over_socket(url, ping_interval=None) as client, asyncio.TaskGroup() as group:
        await client.send("session.update", session={"audio": {"output": {"language": "en"}}})
        await client.receive_until("session.updated")
        group.create_task(watch(client))
        yield client, log
        await client.send("session.close")


async def _caption(server: RunningServer, samples: Samples) -> CaptionLog:
    async with _captioning(server) as (client, log):
        log.restart()
        await client.stream(samples, CAPTION_PACKET_S)
    return log


async def _caption_on_peer(url: str, samples: Samples) -> CaptionLog:
    """Stream audio to WhisperLiveKit, which has a protocol of its own."""
    packet = int(CAPTION_PACKET_S * LISTENING_RATE)
    async with connect(url, max_size=None, ping_interval=None) as socket:
        await socket.recv()
        log = CaptionLog()
        started_s = time.perf_counter()

        async def speak() -> None:
            for start in range(0, len(samples), packet):
                due_s = started_s + (start + packet) / LISTENING_RATE
                await asyncio.sleep(due_s - time.perf_counter())
                await socket.send(wire.encode(samples[start : start + packet], "pcm16"))
            await socket.send(b"")

        speaking = asyncio.create_task(speak())
        async for message in socket:
            event = json.loads(message)
            if event.get("type") == "ready_to_stop":
                break
            if "lines" in event:
                log.commit(" ".join(line["text"] or "" for line in event["lines"]))
        await speaking
    return log


def _followed_by_quiet(speech: Samples, rate: int, seconds: int) -> Samples:
    return np.concatenate([speech, with_room_noise(silence(seconds * rate))])


def captions(run: Run) -> None:
    """Stream two readings in real time, and time each word's first showing and its commit."""
    readings = [r for r in recordings(run, "long-form") if r.path.stem in CAPTIONED_READINGS]
    readings = run.sample(readings, 1)
    until_s = run.size(3600, 6)

    def audio(reading: Recording, rate: int) -> Samples:
        return _followed_by_quiet(reading.samples(rate)[: until_s * rate], rate, 3)

    def lags_ms(histories: list[CaptionHistory]) -> list[float]:
        pairs = zip(histories, readings, strict=True)
        return [ms for history, reading in pairs for ms in word_lags_ms(history, reading, until_s)]

    def report(logs: list[CaptionLog]) -> tuple[list[float], float]:
        commits_ms = lags_ms([log.committed for log in logs])
        errors = transcript_errors(readings, [log.text for log in logs])
        run.percentiles("From a word's end to its commit", commits_ms)
        run.figure("Word errors, %", errors)
        for reading, log in zip(readings, logs, strict=True):
            run.figure(f"  in {reading.path.stem}", transcript_errors([reading], [log.text]))
        return commits_ms, errors

    with serve(only="interpret", asr=ASR) as server:
        server.worker.cpu_percent()  # starts its measurement
        ours = [asyncio.run(_caption(server, audio(reading, PCM_RATE))) for reading in readings]
        cpu_percent = server.worker.cpu_percent()
    run.heading("quickturn")
    our_ms, our_errors = report(ours)
    run.percentiles("To its first showing", lags_ms([log.shown for log in ours]), p50=400)
    run.figure("CPU, % of one core", cpu_percent)

    url = run.peer("whisperlivekit")
    theirs = [asyncio.run(_caption_on_peer(url, audio(r, LISTENING_RATE))) for r in readings]
    run.heading("WhisperLiveKit")
    their_ms, their_errors = report(theirs)
    run.heading("quickturn against WhisperLiveKit")
    for rank in 50, 95:
        speed_up = percentile(their_ms, rank) / percentile(our_ms, rank)
        run.figure(f"Times sooner at p{rank}", speed_up, at_least=2)
    run.figure("More word errors, points", our_errors - their_errors, at_most=1)


def captions_hour(run: Run) -> None:
    """Compare the lag and the memory of one session's last minute with its first."""
    with serve(only="interpret", asr=ASR) as server:
        first, last = asyncio.run(_first_and_last_minute(run, server))
    for name, value in first.items():
        allowance = 1.05 if name.startswith("memory") else 1.1
        run.figure(f"First minute: {name}", value)
        run.figure(f"Last minute: {name}", last[name], at_most=value * allowance)


async def _first_and_last_minute(run: Run, server: RunningServer) -> list[dict[str, float]]:
    """Play the same minute first and last in real time, and those between at full speed."""
    readings = recordings(run, "long-form")
    speech_s = run.size(SPEECH_S, 4)
    count = run.size(60, 3)
    audio = np.concatenate([reading.samples(PCM_RATE) for reading in readings])
    size = speech_s * PCM_RATE
    minutes = [
        _followed_by_quiet(audio[start : start + size], PCM_RATE, QUIET_S)
        for start in range(0, len(audio) - size + 1, size)
    ]

    async def timed_minute(client: SocketClient, log: CaptionLog) -> dict[str, float]:
        log.restart()
        playing = asyncio.create_task(client.stream(minutes[0], CAPTION_PACKET_S))
        memory_mb = []
        while not playing.done():
            await asyncio.wait([playing], timeout=1)
            memory_mb.append(server.memory_mb())
        await playing
        lags_ms = word_lags_ms(log.committed, readings[0], speech_s)
        return {
            "commit p50, ms": percentile(lags_ms, 50),
            "commit p95, ms": percentile(lags_ms, 95),
            "memory, MB": percentile(memory_mb, 50),
        }

    async with _captioning(server) as (client, log):
        first = await timed_minute(client, log)
        for minute in islice(cycle(minutes), 1, count - 1):
            await client.stream(minute, 1.0, paced=False)
        sent_s = (speech_s + QUIET_S) * (count - 1)
        while log.heard_s < sent_s - 3 * QUIET_S:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        await asyncio.sleep(QUIET_S)
        return [first, await timed_minute(client, log)]
