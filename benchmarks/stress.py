"""A crowd of clients: ten times what the server can take, and an hour in which half vanish.

Their HTTP requests go over bare sockets, so as to leave the cores to the server.
"""

import asyncio
import gc
import io
import json
import os
import re
import socket
import struct
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import httpx
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.frames import CloseCode

from benchmarks.caller import Caller, dial
from benchmarks.corpora import Recording, spoken_questions, write_docx
from benchmarks.processes import OCR, T5, VOICE_AGENT, RunningServer, pull_model, serve
from benchmarks.run import Run, ms_since, percentile, spread
from quickturn.audio.samples import Samples
from quickturn.runtime.tasks import first_of
from quickturn.server.hosting.idle import QUIET_S
from tests.harness.realtime_client import PCM_RATE, SocketClient, negotiated

PAIR = {"source": "en", "target": "de"}
REPLY_TOKENS = 32
PACKET_S = 0.04

OVERLOAD_FACTOR = 10
CAPACITY_CLIENTS = 8  # which keep the server busy while its capacity is measured
CALL_S = 15  # with one turn
RECOVERED_FACTOR = 1.5  # of the time on an idle server
GIVE_UP_S = 60

SOAK_CORES = 0.5  # the server's pace
SOAK_CLIENTS = 6  # the most at once
VANISHING_SHARE = 0.5
HUNG_S = 240
WARM_UP_SHARE = 1 / 6  # of the time; memory is compared over as long again
MEMORY_GROWTH = 1.05


@dataclass(frozen=True)
class RawResponse:
    """An HTTP response. Its time runs from before connecting until its headers came."""

    status: int
    body: bytes
    has_retry_after: bool
    status_ms: float

    @property
    def is_refusal(self) -> bool:
        return self.status in (429, 503) and self.has_retry_after


def raw_request(path: str, method: str = "POST", **content: Any) -> bytes:
    """Encode an HTTP request. `content` is httpx's `json`, or its `data` and `files`."""
    request = httpx.Request(method, f"http://localhost{path}", **content)
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    head = f"{method} {path} HTTP/1.1\r\n{headers}connection: close\r\n\r\n"
    return head.encode() + request.read()


class AbruptClient:
    """A client that vanishes when it is cancelled: with a reset, or by closing with no goodbye."""

    def __init__(self, url: str, *, resets: bool = False) -> None:
        self._url = url
        self._resets = resets

    async def ask(self, request: bytes) -> RawResponse:
        """Send an encoded request on a new connection. A refusal's body is not waited for."""
        started_s = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(self._url).port)
        try:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            status_ms = ms_since(started_s)
            has_retry_after = b"\r\nretry-after:" in head.lower()
            body = b"" if has_retry_after else await reader.read()
            return RawResponse(int(head.split()[1]), body, has_retry_after, status_ms)
        finally:
            self._vanish(writer.transport)

    @asynccontextmanager
    async def session(self, path: str) -> AsyncIterator[SocketClient]:
        """Open a WebSocket."""
        url = self._url.replace("http", "ws", 1) + path
        opened = await connect(url, proxy=None, compression=None, max_size=None, max_queue=None)
        try:
            yield SocketClient(opened, "pcm16")
            await opened.close()
        finally:
            self._vanish(opened.transport)

    def _vanish(self, transport: asyncio.WriteTransport) -> None:
        if self._resets and not transport.is_closing():
            no_linger = struct.pack("ii", 1, 0)
            connection = transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        transport.abort()


class RequestMaker:
    """Makes random requests of every kind from English recordings and their words."""

    def __init__(self, clips: Sequence[Recording]) -> None:
        self._texts = [clip.text.capitalize().rstrip(".?") + "." for clip in clips]
        self._files = [(clip.path.name, clip.path.read_bytes()) for clip in clips]
        self._sounds = [clip.samples(PCM_RATE) for clip in clips]

    def text(self, chance: Random, sentences: int = 1) -> str:
        """Join some sentences. A word is left out of each, so that a cache holds few of them."""
        chosen = [text.split() for text in chance.choices(self._texts, k=sentences)]
        for words in chosen:
            if len(words) > 3:
                del words[chance.randrange(1, len(words) - 1)]
        return " ".join(chain(*chosen))

    def sound(self, chance: Random, total_s: int | None = None) -> Samples:
        """Choose a recording, and add a second of silence or as much as fills `total_s`."""
        speech = chance.choice(self._sounds)
        length = total_s * PCM_RATE if total_s else len(speech) + PCM_RATE
        return np.pad(speech, (0, max(length - len(speech), 0)))[:length]

    def chat(self, chance: Random) -> bytes:
        messages = [{"role": "user", "content": self.text(chance)}]
        body = {"messages": messages, "max_tokens": REPLY_TOKENS, "stream": chance.random() < 0.5}
        return raw_request("/v1/chat/completions", json=body)

    def speech(self, chance: Random) -> bytes:
        body = {"input": self.text(chance, 2), "response_format": chance.choice(["pcm", "mp3"])}
        return raw_request("/v1/audio/speech", json=body)

    def transcription(self, chance: Random) -> bytes:
        fields = {"language": "en", "stream": chance.random() < 0.5}
        files = {"file": chance.choice(self._files)}
        return raw_request("/v1/audio/transcriptions", data=fields, files=files)

    def translation(self, chance: Random) -> bytes:
        return raw_request("/translate", json={"q": self.text(chance), **PAIR})

    def stream(self, chance: Random) -> bytes:
        return raw_request("/translate/stream", json={"q": self.text(chance, 6), **PAIR})

    def image(self, chance: Random) -> bytes:
        image = Image.new("RGB", (chance.randint(500, 900), chance.randint(300, 700)), "white")
        lines = "\n\n".join(self.text(chance)[:40] for _ in range(3))
        ImageDraw.Draw(image).text((20, 20), lines, "black", ImageFont.load_default(24))
        file = io.BytesIO()
        image.save(file, "TIFF")  # often large enough to go to a temporary file
        fields = PAIR | {"stream": str(chance.random() < 0.5)}
        return raw_request("/v1/images/translations", data=fields, files={"file": file.getvalue()})

    def document(self, chance: Random) -> bytes:
        paragraphs = [self.text(chance, 3) for _ in range(8)]
        files = [
            ("a.docx", write_docx(paragraphs)),
            ("a.txt", "\n\n".join(paragraphs).encode()),
            ("a.html", "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs).encode()),
        ]
        return raw_request("/jobs", data=PAIR, files={"file": chance.choice(files)})


class Flood:
    """Requests and calls that arrive at random, whatever became of the earlier ones."""

    def __init__(self, url: str, maker: RequestMaker) -> None:
        self.outcomes: Counter[str] = Counter()
        self.refusals_ms: list[float] = []
        self._client = AbruptClient(url)
        self._maker = maker
        self._chance = Random(0)
        kinds = maker.chat, maker.speech, maker.transcription, maker.translation
        self._requests = cycle([kind(self._chance) for _ in range(100) for kind in kinds])
        self._one_of_each = [kind(Random(1)) for kind in kinds]

    async def capacity(self, for_s: float) -> float:
        """Measure the requests a second that the server answers when it is kept busy."""
        started_s = time.perf_counter()
        responses = []

        async def keep_asking() -> None:
            while time.perf_counter() - started_s < for_s:
                responses.append(await self._client.ask(next(self._requests)))

        await asyncio.gather(*(keep_asking() for _ in range(CAPACITY_CLIENTS)))
        for response in responses:
            if response.status != 200:
                raise RuntimeError(f"An ordinary request got {response}.")
        return len(responses) / (time.perf_counter() - started_s)

    async def one_of_each_ms(self) -> float:
        """Time the opening of a call and one request of each kind. Infinite if any is refused."""
        started_s = time.perf_counter()
        try:
            async with self._client.session("/v1/realtime") as call:
                await call.receive()
        except InvalidStatus:
            return float("inf")
        responses = [await self._client.ask(request) for request in self._one_of_each]
        if any(response.status != 200 for response in responses):
            return float("inf")
        return ms_since(started_s)

    async def run(
        self, requests_per_s: float, calls_per_s: float, for_s: float
    ) -> list[asyncio.Task[None]]:
        """Flood the server. At the end the calls hang up, and the requests are left running."""
        rate = requests_per_s + calls_per_s
        running: dict[asyncio.Task[None], bool] = {}  # with whether each is a call
        end_s = time.perf_counter() + for_s
        due_s = time.perf_counter() + self._chance.expovariate(rate)
        while due_s < end_s:
            await asyncio.sleep(due_s - time.perf_counter())
            is_call = self._chance.uniform(0, rate) < calls_per_s
            task = asyncio.create_task(self._arrive(is_call))
            running[task] = is_call
            task.add_done_callback(running.pop)
            due_s += self._chance.expovariate(rate)
        for task, is_call in running.items():
            if is_call:
                task.cancel()
        return list(running)

    async def _arrive(self, is_call: bool) -> None:
        kind = "Calls" if is_call else "Requests"
        try:
            response = await (self._call() if is_call else self._client.ask(next(self._requests)))
        except Exception as error:
            self.outcomes[f"Failed with {type(error).__name__}"] += 1
            return
        if response.is_refusal:
            self.outcomes[f"{kind} refused"] += 1
            self.refusals_ms.append(response.status_ms)
        elif response.status < 300:
            self.outcomes[f"{kind} served"] += 1
        else:
            self.outcomes[f"Failed with {response.status}"] += 1

    async def _call(self) -> RawResponse:
        """Hold a call, and describe its end as a response would."""
        started_s = time.perf_counter()
        try:
            async with self._client.session("/v1/realtime") as call:
                await call.send("session.update", session={"max_output_tokens": 48})
                sound = self._maker.sound(self._chance, CALL_S)
                first_audio_s = time.perf_counter() + PACKET_S
                with suppress(ConnectionClosedError):
                    await first_of(call.stream(sound, PACKET_S), call.socket.wait_closed())
                talked_ms = ms_since(first_audio_s)
                close_code = call.socket.close_code
        except InvalidStatus as error:
            has_retry_after = "retry-after" in error.response.headers
            status = error.response.status_code
            return RawResponse(status, b"", has_retry_after, ms_since(started_s))
        if close_code == CloseCode.TRY_AGAIN_LATER:  # another took the last place meanwhile
            self.outcomes["Calls refused at their first audio"] += 1
            return RawResponse(503, b"", True, talked_ms)
        return RawResponse(close_code or 101, b"", False, 0)


def overload(run: Run) -> None:
    """Send ten times the requests and calls that fit, beside one call that began earlier."""
    clips = spoken_questions(run)
    with serve(**VOICE_AGENT, translator=T5, phrase_cache="off") as server:
        asyncio.run(_measure_overload(run, server, clips))


async def _measure_overload(run: Run, server: RunningServer, clips: list[Recording]) -> None:
    flood = Flood(server.url, RequestMaker(clips))
    worker = server.worker
    spoken = spread(clips, run.size(5, 1))
    for_s = run.size(300, CALL_S)
    gc.freeze()  # the client's own pauses would count as the server's
    await flood.one_of_each_ms()
    idle_ms = percentile([await flood.one_of_each_ms() for _ in range(run.size(3, 1))], 50)
    requests_per_s = await flood.capacity(run.size(20, 1))

    async with dial(server.realtime_url) as caller:
        alone_ms = await _turns_ms(caller, spoken)
        call_capacity = server.http.get("/status").json()["load"]["call_capacity"]
        turns = list(islice(cycle(spoken), for_s // CALL_S))
        talking = asyncio.create_task(_turns_ms(caller, turns, CALL_S))
        calls_per_s = OVERLOAD_FACTOR * call_capacity / CALL_S
        unfinished = await flood.run(OVERLOAD_FACTOR * requests_per_s, calls_per_s, for_s)
        ended_s = time.perf_counter()
        flooded_ms = await talking
    recovery_s = time.perf_counter() - ended_s
    while await flood.one_of_each_ms() > RECOVERED_FACTOR * idle_ms and recovery_s < GIVE_UP_S:
        await asyncio.sleep(0.1)
        recovery_s = time.perf_counter() - ended_s
    await asyncio.gather(*unfinished, return_exceptions=True)

    run.figure("Capacity, requests a second", requests_per_s)
    run.figure("Capacity, calls", call_capacity)
    for outcome, count in sorted(flood.outcomes.items()):
        run.figure(outcome, count, at_most=0 if outcome.startswith("Failed") else None)
    if not worker.is_running():
        raise RuntimeError("The server crashed.")
    for name, rank in ("p50", 50), ("p99", 99), ("slowest", 100):
        run.figure(f"A refusal: {name}, ms", percentile(flood.refusals_ms, rank), at_most=50)
    run.figure("The call alone: p50, ms", percentile(alone_ms, 50))
    run.percentiles("The call under the flood", flooded_ms, p95=1500)
    run.figure("Normal again after, s", recovery_s, at_most=5)
    run.figure("Memory at the end, MB", server.memory_mb())


async def _turns_ms(
    caller: Caller, clips: Sequence[Recording], for_s: float | None = None
) -> list[float]:
    latencies_ms = []
    for clip in clips:
        exchange = await caller.say(clip, for_s=for_s)
        await caller.delete(exchange)
        latencies_ms.append(exchange.latency_ms() or GIVE_UP_S * 1000)
    return latencies_ms


class NoRoomError(Exception):
    """The server refused a request because it was full."""


class SoakClient:
    """One client of the soak. Its number decides what it asks for, and when and how it vanishes."""

    def __init__(self, url: str, maker: RequestMaker, number: int) -> None:
        self._maker = maker
        self._chance = Random(number)
        self._client = AbruptClient(url, resets=self._chance.random() < 0.5)
        # Each kind of work, with the seconds that it usually takes.
        self.kinds: dict[str, tuple[Callable[[], Awaitable[object]], float]] = {
            "chat": (partial(self._request, maker.chat), 1),
            "speech": (partial(self._request, maker.speech), 1),
            "transcription": (partial(self._request, maker.transcription), 1),
            "translation": (partial(self._request, maker.translation), 1),
            "stream": (partial(self._request, maker.stream), 1),
            "image": (partial(self._request, maker.image), 1),
            "document": (self._document, 2),
            "upload": (self._unfinished_upload, 1),
            "typing": (self._typing, 2),
            "call": (self._call, 10),
            "webrtc": (self._webrtc, 4),
            "captions": (self._captions, 6),
            "interpreting": (self._interpreting, 6),
        }
        self.kind = list(self.kinds)[number % len(self.kinds)]

    async def run(self, *, may_vanish: bool) -> str:
        """Do the work, and return whether it was "served", "refused", "vanished" or "failed"."""
        work, usual_s = self.kinds[self.kind]
        vanishes = self.kind == "upload" or (may_vanish and self._chance.random() < VANISHING_SHARE)
        timeout_s = usual_s * self._chance.random() ** 2 if vanishes else HUNG_S
        try:
            async with asyncio.timeout(timeout_s):
                await work()
        except Exception as error:
            if vanishes and isinstance(error, TimeoutError):
                return "vanished"
            status = error.response.status_code if isinstance(error, InvalidStatus) else 0
            if isinstance(error, NoRoomError) or status in (429, 503):
                return "refused"
            print(f"    A {self.kind} client failed: {error!r}", flush=True)
            return "failed"
        return "served"

    async def _ask(self, request: bytes) -> bytes:
        response = await self._client.ask(request)
        if response.is_refusal:
            raise NoRoomError
        if response.status >= 300 or b'data: {"error"' in response.body:
            raise RuntimeError(response.status, response.body[-300:])
        return response.body

    async def _request(self, make: Callable[[Random], bytes]) -> None:
        await self._ask(make(self._chance))

    async def _unfinished_upload(self) -> None:
        maker = self._maker
        make = self._chance.choice([maker.transcription, maker.image, maker.document])
        request = make(self._chance)
        await self._ask(request[: self._chance.randrange(len(request))])

    async def _document(self) -> None:
        job = json.loads(await self._ask(self._maker.document(self._chance)))
        await self._ask(raw_request(f"/jobs/{job['id']}/events", "GET"))
        await self._ask(raw_request(f"/jobs/{job['id']}/result", "GET"))
        await self._ask(raw_request(f"/jobs/{job['id']}", "DELETE"))

    async def _typing(self) -> None:
        words = self._maker.text(self._chance).split()
        async with self._client.session("/translate/live") as session:
            for count in range(1, len(words) + 1):
                await session.socket.send(json.dumps({"q": " ".join(words[:count]), **PAIR}))
                await asyncio.sleep(0.1)
            reply = {"revision": 0}
            while reply["revision"] < len(words):
                reply = json.loads(await session.socket.recv())
        if "error" in reply:
            raise RuntimeError(reply["error"])

    async def _call(self) -> None:
        async with self._client.session("/v1/realtime") as call:
            await call.send("session.update", session={"max_output_tokens": REPLY_TOKENS})
            await call.stream(self._maker.sound(self._chance), PACKET_S)
            await call.receive_until("response.done")

    async def _webrtc(self) -> None:
        async def exchange(offer: str) -> str:
            return (await self._ask(raw_request("/v1/realtime/calls", content=offer))).decode()

        async with negotiated(exchange) as call:
            try:
                await call.receive()
                await call.send("response.create", response={"max_output_tokens": REPLY_TOKENS})
                while (await call.receive())["type"] != "response.done":
                    pass
            except asyncio.CancelledError:  # stop ICE first, so that no goodbye gets out
                await call.connection.getReceivers()[0].transport.transport.stop()
                raise

    async def _captions(self) -> None:
        async with self._client.session("/v1/realtime?intent=transcription") as session:
            await session.stream(self._maker.sound(self._chance), PACKET_S)
            await session.send("input_audio_buffer.commit")
            await session.receive_until("conversation.item.done")

    async def _interpreting(self) -> None:
        audio = {"input": {"transcription": {"language": "en"}}, "output": {"language": "de"}}
        options = {"audio": audio, "quickturn": {"spoken": False}}
        async with self._client.session("/v1/realtime/translations") as session:
            await session.send("session.update", session=options)
            await session.stream(self._maker.sound(self._chance), PACKET_S)
            await session.send("session.close")
            await session.receive_until("session.closed")


class Soak:
    """Starts `SoakClient`s at the server's pace, and reads what the server holds."""

    def __init__(self, server: RunningServer, maker: RequestMaker, home: Path) -> None:
        self.outcomes: Counter[tuple[str, str]] = Counter()  # by kind of work and outcome
        self._server = server
        self._maker = maker
        self._home = home
        self._client = AbruptClient(server.url)
        self._started = 0

    async def one_of_each(self) -> None:
        """Do every kind of work at once, which loads every model."""
        kinds = SoakClient(self._server.url, self._maker, 0).kinds
        await asyncio.gather(*(self._run_client(may_vanish=False) for _ in kinds))

    async def work(self, minutes: float) -> list[float]:
        """Keep the server busy, and return its memory in MB, read five times a second."""
        started_s = time.monotonic()
        cpu_before_s = self._cpu_s()
        memory_mb = []
        running: set[asyncio.Task[None]] = set()
        minute = 0
        passed_s = 0.0
        while passed_s < minutes * 60:
            has_time = self._cpu_s() - cpu_before_s <= SOAK_CORES * passed_s
            if has_time and len(running) < SOAK_CLIENTS:
                task = asyncio.create_task(self._run_client(may_vanish=True))
                running.add(task)
                task.add_done_callback(running.discard)
            await asyncio.sleep(0.2)
            memory_mb.append(self._server.memory_mb())
            passed_s = time.monotonic() - started_s
            if passed_s // 60 > minute:
                minute += 1
                await self._read(f"minute {minute}")
        await asyncio.gather(*running)
        return memory_mb

    async def rest(self, seconds: float) -> dict[str, float]:
        """Wait, delete the jobs that were left behind, and read what the server still holds."""
        await asyncio.sleep(seconds)
        while jobs := json.loads(await self._get("/jobs"))["jobs"]:
            for job in jobs:
                await self._client.ask(raw_request(f"/jobs/{job['id']}", "DELETE"))
        await asyncio.sleep(2)
        return await self._read("at rest")

    async def _run_client(self, *, may_vanish: bool) -> None:
        client = SoakClient(self._server.url, self._maker, self._started)
        self._started += 1
        outcome = await client.run(may_vanish=may_vanish)
        self.outcomes[client.kind, outcome] += 1

    async def _get(self, path: str) -> str:
        """Ask on a new connection, since a kept one would count as something left over."""
        return (await self._client.ask(raw_request(path, "GET"))).body.decode()

    def _cpu_s(self) -> float:
        times = self._server.worker.cpu_times()
        return float(times.user + times.system)

    async def _read(self, when: str) -> dict[str, float]:
        worker = self._server.worker
        readings = {
            "memory, MB": self._server.memory_mb(),
            "threads": worker.num_threads(),
            "descriptors": worker.num_handles() if os.name == "nt" else worker.num_fds(),
            "files": len([*self._home.glob("temporary/**/*"), *self._home.glob("jobs/**/*")]),
        }
        metrics = await self._get("/metrics")
        for name in "asyncio_tasks", "requests_under_way", "calls", "queue_depth", "pool_threads":
            readings[name] = float(re.findall(rf"\nquickturn_{name} (\S+)", metrics)[0])
        # A pool grows to a fixed size, whenever its jobs first overlap.
        readings["threads"] -= readings.pop("pool_threads")
        shown = "  ".join(f"{name} {value:.0f}" for name, value in readings.items())
        print(f"    {when:<10} clients {self._started}  {shown}", flush=True)
        return readings


def soak(run: Run) -> None:
    """Run mixed work for an hour, and compare what the server holds early and at the end."""
    pull_model(OCR)
    maker = RequestMaker(spoken_questions(run))
    with TemporaryDirectory() as home:
        temporary = Path(home, "temporary")
        temporary.mkdir()
        os.environ["TMPDIR"] = str(temporary)  # so that the server's leftovers can be counted
        with serve(**VOICE_AGENT, translator=T5, home=home) as server:
            asyncio.run(_measure_soak(run, Soak(server, maker, Path(home))))


async def _measure_soak(run: Run, soak: Soak) -> None:
    minutes = run.size(60, 0.1)
    rest_s = run.size(QUIET_S + 10, 0)  # until dropped calls have expired and garbage is collected
    for _ in range(run.size(2, 1)):
        await soak.one_of_each()
    await soak.work(minutes * WARM_UP_SHARE)
    before = await soak.rest(rest_s)
    memory_mb = await soak.work(minutes * (1 - WARM_UP_SHARE))
    after = await soak.rest(rest_s)

    for outcome in "served", "vanished", "refused", "failed":
        count = sum(count for (_, each), count in soak.outcomes.items() if each == outcome)
        run.figure(f"Clients {outcome}", count, at_most=0 if outcome == "failed" else None)
    kinds = {kind for kind, _ in soak.outcomes} - {"upload"}
    fewest = min(soak.outcomes[kind, "served"] for kind in kinds)
    run.figure("Fewest served of any kind", fewest, at_least=1)
    window = int(len(memory_mb) * WARM_UP_SHARE / (1 - WARM_UP_SHARE))
    early_mb = percentile(memory_mb[:window], 50)
    late_mb = percentile(memory_mb[-window:], 50)
    run.figure("At work after the warm-up: median memory, MB", early_mb)
    run.figure("At work at the end: median memory, MB", late_mb, at_most=early_mb * MEMORY_GROWTH)
    for name, value in before.items():
        limit = value * MEMORY_GROWTH if name.startswith("memory") else value
        run.figure(f"At rest after the warm-up: {name}", value)
        run.figure(f"At rest at the end: {name}", after[name], at_most=limit)
