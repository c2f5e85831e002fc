"""What tracing costs a text request and a voice turn, with metrics, an objective and the store."""

import asyncio
import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from typing import Any
from unittest.mock import patch

from starlette.types import ASGIApp

from benchmarks.clips import Clip, chosen_clips, clips_parser
from benchmarks.report import Report, percentile
from benchmarks.serving import ASR, LLM, VOICE
from benchmarks.voice import INSTRUCTIONS, first_turns, latencies
from quickturn.conversation.events import ReplyAudio
from quickturn.engine import Engine
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.spans import Trace
from quickturn.runtime.telemetry.monitor import Monitor
from quickturn.server.app import create_app
from quickturn.server.hosting.listener import listen, local_url
from quickturn.server.hosting.runner import hosted
from quickturn.server.tracing import TurnTracer

ROUNDS, REQUESTS, JOBS = 9, 500, 2000
PLAYING = "Counting the reply's audio"
ORDER = json.dumps({"q": "Your parcel has left our warehouse.", "source": "en", "target": "de"})


@contextmanager
def running(engine: Engine, app: ASGIApp) -> Iterator[str]:
    with listen(engine.settings) as listener, hosted(app, listener):
        yield local_url(listener)


def request_ms(url: str, monitor: Monitor) -> float:
    """The mean for a cached phrase, with the background work for it done inside the time."""
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        started = time.perf_counter()
        for _ in range(REQUESTS):
            connection.request("POST", "/translate", ORDER, {"Content-Type": "application/json"})
            if b"translatedText" not in (reply := connection.getresponse().read()):
                raise SystemExit(reply)
        monitor.flush()
        return (time.perf_counter() - started) * 1000 / REQUESTS


def text_cost(engine: Engine, report: Report) -> None:
    with patch("quickturn.server.app.Tracing", lambda app, _: app):
        untraced = create_app(engine)
    with running(engine, create_app(engine)) as on, running(engine, untraced) as off:
        rounds = [[request_ms(url, engine.monitor) for url in (on, off)] for _ in range(ROUNDS + 1)]
    added_us = [(with_it - without) * 1000 for with_it, without in rounds[1:]]
    report.figure("A cached phrase, untraced, µs", percentile([ms * 1000 for _, ms in rounds], 50))
    report.figure("Tracing adds, µs", percentile(added_us, 50), at_most=200)


async def job_ms(scheduler: Scheduler, traced: bool) -> float:
    if traced:
        Trace().adopt()
    started = time.process_time()
    for _ in range(JOBS):
        await scheduler.call(int, Urgency.TURN)
    return (time.process_time() - started) * 1000 / JOBS


def voice_cost(engine: Engine, clips: Sequence[Clip], report: Report) -> None:
    """Two runs of one turn differ by more than tracing costs, so its code is timed directly."""
    spent_s, steps = defaultdict[str, float](float), list[None]()

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started = time.thread_time()
            result = function(*arguments)
            seconds = time.thread_time() - started
            is_audio = any(isinstance(argument, ReplyAudio) for argument in arguments)
            spent_s[PLAYING if is_audio else function.__qualname__] += seconds
            return result

        return call

    def counted(*arguments: Any) -> None:
        steps.append(None)
        advance(*arguments)

    scheduler, advance = engine.models.scheduler, Scheduler._advance
    pairs = [[asyncio.run(job_ms(scheduler, on)) for on in (True, False)] for _ in range(5)]
    step_ms = max(percentile([on - off for on, off in pairs], 50), 0)
    with ExitStack() as stack:
        for kind, name in (TurnTracer, "note"), (Trace, "timing"), (Monitor, "flush"):
            stack.enter_context(patch.object(kind, name, timed(getattr(kind, name))))
        stack.enter_context(patch.object(Scheduler, "_advance", counted))
        url = stack.enter_context(running(engine, create_app(engine)))
        exchanges = asyncio.run(first_turns(f"ws{url[4:]}/v1/realtime", clips, INSTRUCTIONS))
        engine.monitor.flush()
    spent_s[f"{len(steps) // (len(clips) + 1)} scheduler steps"] = len(steps) * step_ms / 1000
    for name, seconds in spent_s.items():
        report.figure(f"{name}, µs a turn", seconds * 1e6 / (len(clips) + 1))
    cost_ms = sum(spent_s.values()) * 1000 / (len(clips) + 1)
    wait_ms = percentile(latencies(exchanges), 50)
    report.figure("A turn's wait, p50 ms", wait_ms)
    later_ms = (spent_s[PLAYING] + spent_s["Monitor.flush"]) * 1000 / (len(clips) + 1)
    report.figure("Before the first sound, per 1,000", 1000 * (cost_ms - later_ms) / wait_ms)
    report.figure("Tracing from its first word to its reply's end, µs", cost_ms * 1000)
    report.figure("As a share of the wait, per 1,000", 1000 * cost_ms / wait_ms, at_most=10)


def main() -> None:
    args, report = clips_parser(__doc__).parse_args(), Report()
    models = {"asr": ASR, "llm": LLM, "voice": VOICE, "translator": "google-t5/t5-small"}
    rest = {"temperature": 0, "fillers": False, "port": 0, "objectives": "p95 wait under 9 s"}
    with tempfile.TemporaryDirectory() as home:
        with Engine(None, only="translate", home=home, **models, **rest) as engine:
            text_cost(engine, report)
        with Engine(None, only="talk", home=home, **models, **rest) as engine:
            engine.warm()
            voice_cost(engine, chosen_clips(args), report)
    report.exit()


if __name__ == "__main__":
    main()
