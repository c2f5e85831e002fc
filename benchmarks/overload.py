"""Ten times the requests and calls that a server can take, beside one call that began earlier."""

import asyncio
import gc
import os
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from random import Random

import httpx
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.frames import CloseCode

from benchmarks.caller import Caller, calling
from benchmarks.clips import Clip, chosen_clips, clips_parser
from benchmarks.crowd import FLAGS, PACKET_S, Answer, Material, Visitor, configure, speak
from benchmarks.report import Report, percentile
from benchmarks.serving import Server, serving
from benchmarks.voice import INSTRUCTIONS
from quickturn.runtime.tasks import first_of

CLIENTS, CAPACITY_S = 8, 20  # which keep the server busy while its capacity is measured
CALL_S = 15  # with one turn
TURN_CLIPS = 5
NORMAL, GIVE_UP_S = 1.5, 60  # within this many times its time on an idle server


class Flood:
    def __init__(self, server: Server, material: Material) -> None:
        self.outcomes, self.refusals_ms = Counter[str](), list[float]()
        self._visitor, self._speech, self._random = Visitor(server.url), material.speech, Random(0)
        kinds = material.chat, material.spoken, material.transcription, material.translation
        self._requests = cycle([kind(self._random) for _ in range(100) for kind in kinds])
        self._trial = [kind(Random(1)) for kind in kinds]

    async def capacity(self) -> float:
        """Requests a second."""
        started_s, answers = time.perf_counter(), list[Answer]()

        async def client() -> None:
            while time.perf_counter() - started_s < CAPACITY_S:
                answers.append(await self._visitor.ask(next(self._requests)))

        await asyncio.gather(*(client() for _ in range(CLIENTS)))
        if failed := [answer for answer in answers if answer.status != 200]:
            raise SystemExit(f"An ordinary request got {failed[0]}.")
        return len(answers) / (time.perf_counter() - started_s)

    async def trial_ms(self) -> float:
        """Opens a call, and asks for one thing of each kind. Infinite if any is refused."""
        started_s = time.perf_counter()
        with suppress(InvalidStatus):
            async with self._visitor.socket("/v1/realtime") as call:
                await call.recv()
            if all([(await self._visitor.ask(sent)).status == 200 for sent in self._trial]):
                return (time.perf_counter() - started_s) * 1000
        return float("inf")

    async def run(
        self, requests_per_s: float, calls_per_s: float, for_s: float
    ) -> list[asyncio.Task[None]]:
        """Arrivals never wait for answers. At the end the calls hang up; the requests go on."""
        running: dict[asyncio.Task[None], bool] = {}
        due_s, end_s = (now_s := time.perf_counter()), now_s + for_s
        while (due_s := due_s + self._random.expovariate(requests_per_s + calls_per_s)) < end_s:
            await asyncio.sleep(due_s - time.perf_counter())
            is_call = self._random.uniform(0, requests_per_s + calls_per_s) < calls_per_s
            running[task := asyncio.create_task(self._arrive(is_call))] = is_call
            task.add_done_callback(running.pop)
        for task, is_call in running.items():
            if is_call:
                task.cancel()
        return list(running)

    async def _arrive(self, is_call: bool) -> None:
        try:
            answer = await (self._call() if is_call else self._visitor.ask(next(self._requests)))
        except Exception as error:
            self.outcomes[f"failed with {type(error).__name__}"] += 1
            return
        kind = "calls" if is_call else "requests"
        if answer.is_refusal:
            self.outcomes[f"{kind} refused"] += 1
            self.refusals_ms.append(answer.status_ms)
        else:
            self.outcomes[
                f"{kind} served" if answer.status < 300 else f"failed with {answer.status}"
            ] += 1

    async def _call(self) -> Answer:
        started_s = time.perf_counter()
        try:
            async with self._visitor.socket("/v1/realtime") as call:
                await configure(call, max_output_tokens=48)
                talked_s = time.perf_counter() + PACKET_S
                speaking = speak(call, self._random.choice(self._speech), CALL_S)
                with suppress(ConnectionClosedError):
                    await first_of(speaking, call.wait_closed())
                ms, close_code = (time.perf_counter() - talked_s) * 1000, call.close_code
        except InvalidStatus as error:
            ms, response = (time.perf_counter() - started_s) * 1000, error.response
            return Answer(response.status_code, b"", "retry-after" in response.headers, ms, ms)
        if close_code == CloseCode.TRY_AGAIN_LATER:  # another took the last place meanwhile
            self.outcomes["of the calls refused, closed at their first audio"] += 1
            return Answer(503, b"", True, ms, ms)
        return Answer(close_code or 101, b"", False, 0, 0)


async def turn_ms(caller: Caller, clip: Clip, for_s: float = 0) -> float:
    exchange = await caller.say(clip, for_s=for_s)
    await caller.take_back(exchange)
    return exchange.latency_ms or GIVE_UP_S * 1000


async def measure(server: Server, clips: Sequence[Clip], times: float, for_s: float) -> Report:
    flood, report, worker = Flood(server, Material(clips)), Report(), server.process
    spoken = clips[:: max(len(clips) // TURN_CLIPS, 1)][:TURN_CLIPS]
    gc.freeze()  # the client's own pauses would count as the server's
    idle_ms = percentile([await flood.trial_ms() for _ in range(4)][1:], 50)
    requests_per_s = await flood.capacity()
    async with calling(server.realtime_url, INSTRUCTIONS, "en") as caller:
        alone_ms = [await turn_ms(caller, clip) for clip in spoken]
        async with httpx.AsyncClient() as http:
            calls = (await http.get(f"{server.url}/status")).json()["load"]["call_capacity"]

        async def talk() -> list[float]:
            turns = zip(range(int(for_s // CALL_S)), cycle(spoken))
            return [await turn_ms(caller, clip, CALL_S) for _, clip in turns]

        talking = asyncio.create_task(talk())
        left = await flood.run(times * requests_per_s, times * calls / CALL_S, for_s)
        ended_s, loaded_ms = time.perf_counter(), await talking
    normal_s = time.perf_counter()
    while await flood.trial_ms() > NORMAL * idle_ms and normal_s - ended_s < GIVE_UP_S:
        await asyncio.sleep(0.1)
        normal_s = time.perf_counter()
    await asyncio.gather(*left, return_exceptions=True)

    report.figure("Capacity, requests a second", requests_per_s)
    report.figure("Capacity, calls", calls)
    for outcome, number in sorted(flood.outcomes.items()):
        report.figure(outcome.capitalize(), number)
    failed = sum(number for outcome, number in flood.outcomes.items() if "failed" in outcome)
    report.figure("Failures and crashes", failed + (not worker.is_running()), at_most=0)
    for name, rank in ("p50", 50), ("p99", 99), ("slowest", 100):
        report.figure(f"Refusal {name}, ms", percentile(flood.refusals_ms, rank), at_most=50)
    report.figure("Refusals slower than 50 ms", sum(ms > 50 for ms in flood.refusals_ms))
    report.figure("The call alone p50, ms", percentile(alone_ms, 50))
    report.figure("The call under the flood p50, ms", percentile(loaded_ms, 50))
    report.figure("The call under the flood p95, ms", percentile(loaded_ms, 95), at_most=1500)
    report.figure("Normal again after, s", normal_s - ended_s, at_most=5)
    report.figure("Memory at the end, MB", worker.memory_info().rss / 1e6)
    return report


def main() -> None:
    parser = clips_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--times", type=float, default=10, help="the load, in capacities")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"QUICKTURN_HOME": home, "QUICKTURN_PHRASE_CACHE": "off"}
        with serving(*FLAGS) as server:
            report = asyncio.run(measure(server, chosen_clips(args), args.times, args.minutes * 60))
    report.exit()


if __name__ == "__main__":
    main()
