"""Mixed work for an hour, with clients that vanish at random: what grows, and what is left over."""

import asyncio
import json
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from random import Random

from websockets.exceptions import InvalidStatus

from benchmarks.clips import chosen_clips, clips_parser
from benchmarks.crowd import (
    FLAGS,
    PACKET_S,
    PAIR,
    REPLY_TOKENS,
    Material,
    Visitor,
    configure,
    request,
    speak,
    until,
)
from benchmarks.report import Report, percentile
from benchmarks.serving import Server, serving
from quickturn.server.hosting.idle import QUIET_S
from tests.harness.realtime_client import negotiated

CORES, CLIENTS = 0.5, 6  # the server's pace, and the most at once
VANISHING, HUNG_S = 0.5, 240
WARM_UP = 1 / 6  # of the time; memory is compared over as long again
GROWTH = 1.05


class Refused(Exception):
    """The server had no room."""


class Visit:
    """One client. Its number decides what it asks for, and when and how it vanishes."""

    def __init__(self, url: str, material: Material, number: int) -> None:
        self._material, self._random = material, Random(number)
        self._visitor = Visitor(url, resets=self._random.random() < 0.5)
        plain = "chat", "spoken", "transcription", "translation", "stream", "image"
        self.kinds: dict[str, tuple[Callable[[], Awaitable[object]], float]] = {
            **{name: (partial(self._plain, getattr(material, name)), 1) for name in plain},
            "document": (self._document, 2),
            "upload": (self._broken_upload, 1),
            "typing": (self._typing, 2),
            "call": (self._call, 10),
            "webrtc": (self._webrtc, 4),
            "captions": (self._captions, 6),
            "interpreting": (self._interpreting, 6),
        }
        self.kind = list(self.kinds)[number % len(self.kinds)]

    async def run(self, *, may_vanish: bool) -> str:
        work, usual_s = self.kinds[self.kind]
        vanishes = self.kind == "upload" or (may_vanish and self._random.random() < VANISHING)
        try:
            async with asyncio.timeout(
                usual_s * self._random.random() ** 2 if vanishes else HUNG_S
            ):
                await work()
        except Exception as error:
            if vanishes and isinstance(error, TimeoutError):
                return "vanished"
            status = error.response.status_code if isinstance(error, InvalidStatus) else 0
            if isinstance(error, Refused) or status in (429, 503):
                return "refused"
            print(f"A {self.kind} client failed: {error!r}", flush=True)
            return "failed"
        return "served"

    async def _ask(self, sent: bytes) -> bytes:
        if (answer := await self._visitor.ask(sent)).is_refusal:
            raise Refused
        if answer.status >= 300 or re.search(rb'data: \{"error"', answer.body):
            raise RuntimeError(answer.status, answer.body[-300:])
        return answer.body

    async def _plain(self, make: Callable[[Random], bytes]) -> None:
        await self._ask(make(self._random))

    async def _broken_upload(self) -> None:
        material = self._material
        make = self._random.choice([material.transcription, material.image, material.document])
        sent = make(self._random)
        await self._ask(sent[: self._random.randrange(len(sent))])

    async def _document(self) -> None:
        job = f"/jobs/{json.loads(await self._ask(self._material.document(self._random)))['id']}"
        await self._ask(request(f"{job}/events", "GET"))
        await self._ask(request(f"{job}/result", "GET"))
        await self._ask(request(job, "DELETE"))

    async def _typing(self) -> None:
        words = self._material.text(self._random).split()
        async with self._visitor.socket("/translate/live") as box:
            for typed in range(len(words)):
                await box.send(json.dumps({"q": " ".join(words[: typed + 1]), **PAIR}))
                await asyncio.sleep(0.1)
            while (reply := json.loads(await box.recv()))["revision"] < len(words):
                pass
        if "error" in reply:
            raise RuntimeError(reply["error"])

    async def _call(self) -> None:
        async with self._visitor.socket("/v1/realtime") as call:
            await configure(call, max_output_tokens=REPLY_TOKENS)
            await speak(call, *self._speech())
            await until(call, "response.done")

    async def _webrtc(self) -> None:
        async def exchange(offer: str) -> str:
            return (await self._ask(request("/v1/realtime/calls", content=offer))).decode()

        async with negotiated(exchange) as link:
            try:
                await link.receive()
                await link.send("response.create", response={"max_output_tokens": REPLY_TOKENS})
                while (await link.receive())["type"] != "response.done":
                    pass
            except asyncio.CancelledError:  # so that no goodbye gets out
                await link.connection.getReceivers()[0].transport.transport.stop()
                raise

    async def _captions(self) -> None:
        async with self._visitor.socket("/v1/realtime?intent=transcription") as viewer:
            await speak(viewer, *self._speech())
            await viewer.send('{"type": "input_audio_buffer.commit"}')
            await until(viewer, "conversation.item.done")

    async def _interpreting(self) -> None:
        audio = {"input": {"transcription": {"language": "en"}}, "output": {"language": "de"}}
        async with self._visitor.socket("/v1/realtime/translations") as listener:
            await configure(listener, audio=audio, quickturn={"spoken": False})
            await speak(listener, *self._speech(), prefix="session.")
            await listener.send('{"type": "session.close"}')
            await until(listener, "session.closed")

    def _speech(self) -> tuple[list[str], float]:
        packets = self._random.choice(self._material.speech)
        return packets, len(packets) * PACKET_S + 1


class Soak:
    def __init__(self, server: Server, material: Material, folder: Path) -> None:
        self.outcomes = Counter[tuple[str, str]]()
        self._server, self._material, self._folder = server, material, folder
        self._visitor, self._visits = Visitor(server.url), 0

    async def everything_at_once(self) -> None:
        """This loads every model."""
        kinds = Visit(self._server.url, self._material, 0).kinds
        for _ in range(2):
            await asyncio.gather(*(self._visit(may_vanish=False) for _ in kinds))

    async def work(self, minutes: float) -> list[float]:
        """Returns the server's memory in MB, five times a second."""
        started_s, used_s, memory_mb = time.monotonic(), self._cpu_s(), list[float]()
        running, printed = set[asyncio.Task[None]](), 0
        while (passed_s := time.monotonic() - started_s) < minutes * 60:
            if len(running) < CLIENTS and self._cpu_s() - used_s < CORES * passed_s:
                running.add(task := asyncio.create_task(self._visit(may_vanish=True)))
                task.add_done_callback(running.discard)
            await asyncio.sleep(0.2)
            memory_mb.append(self._server.process.memory_info().rss / 1e6)
            if passed_s // 60 > printed:
                await self._read(f"minute {(printed := printed + 1)}")
        await asyncio.gather(*running)
        return memory_mb

    async def at_rest(self) -> dict[str, float]:
        """Once dropped calls have expired, and the jobs that were left behind are deleted."""
        await asyncio.sleep(QUIET_S + 10)
        while jobs := json.loads((await self._visitor.ask(request("/jobs", "GET"))).body)["jobs"]:
            for job in jobs:
                await self._visitor.ask(request(f"/jobs/{job['id']}", "DELETE"))
        await asyncio.sleep(2)
        return await self._read("at rest")

    async def _visit(self, *, may_vanish: bool) -> None:
        visit = Visit(self._server.url, self._material, self._visits)
        self._visits += 1
        outcome = await visit.run(may_vanish=may_vanish)
        self.outcomes[visit.kind, outcome] += 1

    def _cpu_s(self) -> float:
        return sum(self._server.process.cpu_times()[:2])

    async def _read(self, when: str) -> dict[str, float]:
        process, folder = self._server.process, self._folder
        readings = {"memory, MB": process.memory_info().rss / 1e6, "threads": process.num_threads()}
        readings["descriptors"] = process.num_handles() if os.name == "nt" else process.num_fds()
        readings["files"] = len([*folder.glob("temporary/**/*"), *folder.glob("jobs/**/*")])
        metrics = (await self._visitor.ask(request("/metrics", "GET"))).body.decode()
        for name in "asyncio_tasks", "requests_under_way", "calls", "queue_depth", "pool_threads":
            readings[name] = float(re.findall(rf"\nquickturn_{name} (\S+)", metrics)[0])
        readings["threads"] -= readings["pool_threads"]
        shown = "  ".join(f"{name} {value:.0f}" for name, value in readings.items())
        print(f"{when:<10} clients {self._visits}  {shown}", flush=True)
        return readings


async def measure(soak: Soak, minutes: float) -> Report:
    await soak.everything_at_once()
    await soak.work(minutes * WARM_UP)
    before = await soak.at_rest()
    memory_mb = await soak.work(minutes * (1 - WARM_UP))
    after, report = await soak.at_rest(), Report()

    for outcome in "served", "vanished", "refused", "failed":
        number = sum(n for (_, each), n in soak.outcomes.items() if each == outcome)
        report.figure(f"Clients {outcome}", number, at_most=0 if outcome == "failed" else None)
    kinds = {kind for kind, _ in soak.outcomes} - {"upload"}
    fewest = min(soak.outcomes[kind, "served"] for kind in kinds)
    report.figure("Fewest served of any kind", fewest, at_least=1)
    window = int(len(memory_mb) * WARM_UP / (1 - WARM_UP))
    first_mb, last_mb = percentile(memory_mb[:window], 50), percentile(memory_mb[-window:], 50)
    report.figure("At work after the warm-up: median memory, MB", first_mb)
    report.figure("At work at the end: median memory, MB", last_mb, at_most=first_mb * GROWTH)
    del before["pool_threads"]  # a pool grows to a fixed size, whenever its jobs first overlap
    for name, value in before.items():
        report.figure(f"At rest after the warm-up: {name}", value)
        most = value * GROWTH if "memory" in name else value
        report.figure(f"At rest at the end: {name}", after[name], at_most=most)
    return report


def main() -> None:
    parser = clips_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="of work; two rests come on top")
    args = parser.parse_args()
    material = Material(chosen_clips(args))
    with tempfile.TemporaryDirectory() as home:
        (temporary := Path(home, "temporary")).mkdir()
        os.environ |= {"QUICKTURN_HOME": home, "TMPDIR": str(temporary)}
        with serving(*FLAGS) as server:
            report = asyncio.run(measure(Soak(server, material, Path(home)), args.minutes))
    report.exit()


if __name__ == "__main__":
    main()
