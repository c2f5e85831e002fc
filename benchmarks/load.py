"""Calls within capacity: several at once, one beside bulk work, and one on a cluster."""

import asyncio
import math
import random
import shlex
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from importlib.util import find_spec
from itertools import chain
from statistics import mean

import psutil

from benchmarks.caller import (
    ENOUGH_REPLY_S,
    Caller,
    Exchange,
    dial,
    first_turns,
    latencies_ms,
    report_turns,
)
from benchmarks.corpora import Recording, news, news_pages, spoken_questions, write_docx
from benchmarks.processes import VOICE_AGENT, RunningServer, firefox_models, serve
from benchmarks.run import Run, Unavailable, percentile, timed
from quickturn.runtime.machine import default_threads

TURN_PERIOD_S = 15.0
HELD_P95_MS = 1500
FIRST_CALLS_PER_CORE = 4
SEARCH_STEP = 1.25
RESOLUTION = 0.1  # the search ends when it knows the most calls to within this share
NO_LIMIT_CALLS = 1000


def calls(run: Run) -> None:
    """Hold four calls at once, each with a turn every 15 s at a seeded random phase."""
    clips = spoken_questions(run)
    count = run.size(4, 2)
    exchanges = []
    with serve(**VOICE_AGENT, max_calls=2 * count) as server:
        url = server.realtime_url
        asyncio.run(first_turns(url, clips[:1], enough_s=ENOUGH_REPLY_S))
        for seed in range(run.size(3, 1)):
            exchanges += asyncio.run(_calls_at_once(run, url, clips, count, random.Random(seed)))
    report_turns(run, f"{count} calls", exchanges, p95=HELD_P95_MS, missed=0)


def capacity(run: Run) -> None:
    """Find the most calls that this version holds, and that an earlier one does."""
    settings = VOICE_AGENT | {"max_calls": NO_LIMIT_CALLS}
    first = FIRST_CALLS_PER_CORE * default_threads()
    target = None
    with run.optional(), serve("serve", shlex.split(run.peer("earlier")), **settings) as server:
        # A mumble that it ignores at any load must not lower the target.
        earlier = most_calls(run, server, first, only_heard=True)
        run.figure("The most calls that the earlier version holds", earlier)
        target = 2 * max(earlier, 1)
    with serve(**settings) as server:
        run.figure("The most calls held", most_calls(run, server, target or first), at_least=target)


def most_calls(run: Run, server: RunningServer, first: int, *, only_heard: bool = False) -> int:
    """Search for the most calls that a server holds, in steps from `first`, then by halves."""
    clips = spoken_questions(run)
    asyncio.run(first_turns(server.realtime_url, clips[:1], enough_s=ENOUGH_REPLY_S))
    if run.quick:
        return 2 if holds_calls(run, server, 2) else 0
    held = 0
    too_many = math.inf
    count = first
    while too_many - held > max(RESOLUTION * held, 1):
        if holds_calls(run, server, count, only_heard=only_heard):
            held = count
        else:
            too_many = count
        if math.isinf(too_many):
            count = math.ceil(held * SEARCH_STEP)
        elif not held:
            count = int(too_many / SEARCH_STEP)
        else:
            count = int(held + too_many) // 2
    return held


def holds_calls(run: Run, server: RunningServer, count: int, *, only_heard: bool = False) -> bool:
    """Make this many calls at once, and tell whether every turn was answered, nearly all soon.

    With `only_heard`, speech that the server did not take for a turn is left out.
    """
    clips = spoken_questions(run)
    before_s = server.cpu_s()
    exchanges = asyncio.run(
        _calls_at_once(run, server.realtime_url, clips, count, random.Random(0))
    )
    report_turns(run, f"{count} calls", exchanges)
    run.figure("Replies whose sound stalls", sum(exchange.stalls for exchange in exchanges))
    run.figure("The server's CPU time a turn, s", (server.cpu_s() - before_s) / len(exchanges))
    if only_heard:
        exchanges = [exchange for exchange in exchanges if exchange.transcripts]
    answered = latencies_ms(exchanges)
    return len(answered) == len(exchanges) and percentile(answered, 95) < HELD_P95_MS


async def _calls_at_once(
    run: Run, url: str, clips: Sequence[Recording], count: int, chance: random.Random
) -> list[Exchange]:
    turns = run.size(3, 1)
    shuffled = chance.sample(clips, len(clips))
    said = [shuffled[index % len(shuffled)] for index in range(count * turns)]
    async with AsyncExitStack() as stack:
        callers = [await stack.enter_async_context(dial(url)) for _ in range(count)]
        conversations = []
        for number, caller in enumerate(callers):
            phase_s = chance.uniform(0, run.size(TURN_PERIOD_S, 1))
            own_clips = said[number * turns : (number + 1) * turns]
            conversations.append(_converse(caller, own_clips, phase_s))
        return list(chain(*await asyncio.gather(*conversations)))


async def _converse(caller: Caller, clips: Sequence[Recording], phase_s: float) -> list[Exchange]:
    await asyncio.sleep(phase_s)
    exchanges = [await caller.say(clip, for_s=TURN_PERIOD_S) for clip in clips[:-1]]
    return [*exchanges, await caller.say(clips[-1], ENOUGH_REPLY_S)]


class RepeatedRequest:
    """One request that is sent again and again, and the times at which it ran."""

    def __init__(self, name: str, send: Callable[[], object]) -> None:
        self.name = name
        self._send = send
        self._spans_s: list[tuple[float, float]] = []

    def send(self) -> None:
        started_s = time.perf_counter()
        self._send()
        self._spans_s.append((started_s, time.perf_counter()))

    def per_minute(self, from_s: float, until_s: float) -> float:
        """Return the rate in a period. A request that lies partly outside counts in proportion."""
        done = 0.0
        for started_s, ended_s in self._spans_s:
            inside_s = max(min(ended_s, until_s) - max(started_s, from_s), 0)
            done += inside_s / (ended_s - started_s)
        return 60 * done / (until_s - from_s)


@contextmanager
def _repeating(requests: Sequence[RepeatedRequest]) -> Iterator[None]:
    """Send each request on a thread of its own, again as soon as it is answered."""
    finished = threading.Event()

    def repeat(request: RepeatedRequest) -> None:
        while not finished.is_set():
            request.send()

    with ThreadPoolExecutor() as threads:
        futures = [threads.submit(repeat, request) for request in requests]
        try:
            yield
        finally:
            finished.set()
        for future in futures:
            future.result()


def beside_bulk(run: Run) -> None:
    """Time a caller while documents and long lists are translated, and the rate that those keep."""
    clips = spoken_questions(run, every=3)
    files = {"file": ("a.docx", write_docx(news_pages(run, run.size(20, 1))))}
    pair = {"source": "en", "target": "pt"}
    sentences = news(run)[-run.size(250, 20) :]
    with serve(**VOICE_AGENT, translator=firefox_models(run), phrase_cache="off") as server:

        def take_turns() -> list[Exchange]:
            return asyncio.run(first_turns(server.realtime_url, clips, enough_s=ENOUGH_REPLY_S))

        def send_document() -> None:
            server.post("/translate_file", files=files, data=pair)

        requests = [
            RepeatedRequest("Documents", send_document),
            RepeatedRequest("Lists", lambda: server.translate(sentences, "pt")),
        ]
        for request in requests:
            request.send()
        idle = take_turns()
        with _repeating(requests):
            started_s = time.perf_counter()
            time.sleep(run.size(15, 1))
            joined_s = time.perf_counter()
            beside = take_turns()
            ended_s = time.perf_counter()

    report_turns(run, "On an idle server", idle)
    limit_ms = 1.25 * percentile(latencies_ms(idle), 50)
    report_turns(run, "Beside bulk work", beside, p50=limit_ms, missed=0)
    for request in requests:
        alone = request.per_minute(started_s, joined_s)
        share = 100 * request.per_minute(joined_s, ended_s) / alone
        run.figure(f"{request.name} a minute, alone", alone)
        run.figure(f"{request.name} beside the caller, % of that", share, at_least=20)


def cluster(run: Run) -> None:
    """Compare `serve` with two replicas on Ray Serve, each with one thread."""
    if not find_spec("ray"):
        raise Unavailable("it needs Ray, which is the cluster extra")
    if not run.database_url:
        raise Unavailable("BENCHMARK_DATABASE_URL must name an empty PostgreSQL database")
    settings = VOICE_AGENT | {"translator": firefox_models(run), "threads": 1}
    clips = spoken_questions(run, every=8)
    run.heading("serve, with SQLite")
    with serve(**settings) as server:
        _report_waits(run, server, clips)
    run.heading("Two replicas, with PostgreSQL")
    with serve("cluster", database_url=run.database_url, **settings) as server:
        _report_waits(run, server, clips)
        run.figure("Start, s", server.start_s)
        family = [server.supervisor, *server.supervisor.children(recursive=True)]
        replicas = [process for process in family if _is_replica(process)]
        others = [process for process in family if process not in replicas]
        largest = max(replica.memory_info().rss for replica in replicas)
        private = sum(process.memory_full_info().uss for process in others)
        run.figure("A replica's resident memory, MB", largest / 1e6)
        run.figure("The private memory of Ray's other processes, MB", private / 1e6)


def _is_replica(process: psutil.Process) -> bool:
    return " ".join(process.cmdline()).startswith("ray::ServeReplica")


def _report_waits(run: Run, server: RunningServer, clips: Sequence[Recording]) -> None:
    """Time a cached translation and some turns, whose mean differs only by what a server adds."""
    phrase = "Thank you for your order."
    requests_ms = [timed(server.translate, phrase, "pt")[1] for _ in range(run.size(200, 10))]
    run.percentiles("A cached translation", requests_ms)
    exchanges = asyncio.run(first_turns(server.realtime_url, clips, enough_s=ENOUGH_REPLY_S))
    turns_ms = latencies_ms(exchanges)
    run.figure(f"A voice turn: p50 of {len(turns_ms)}, ms", percentile(turns_ms, 50))
    run.figure("A voice turn: mean, ms", mean(turns_ms))
