"""The tools that measure latency, measured themselves: traces, the probe and the report."""

import json
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import httpx
import numpy as np

from benchmarks.corpora import Recording, spoken_questions
from benchmarks.processes import T5, VOICE_AGENT, command, open_engine, serve
from benchmarks.run import Run, ms_since, percentile, timed
from quickturn import Engine
from quickturn.audio.encoder import write_audio
from quickturn.runtime.telemetry.store import TraceStore
from tests.harness.scripted_server import scripted, tone
from tests.harness.traffic import traffic
from tests.serving import running

CACHED_PHRASE = {"q": "Your parcel has left our warehouse.", "source": "en", "target": "de"}
PROBE_CHUNKS = 21
REPORT_OPTIONS = {
    "Plain": [],
    "Compared, priced and judged": [
        "--before=30d",
        "--price=machine_hour=0.1",
        "--price=million_tokens_out=0.6",
        "--objective=p95 first token under 500 ms",
        "--objective=errors under 1%",
    ],
}


def tracing(run: Run) -> None:
    """Measure what a text request's trace costs, and how well a request's stages add up."""
    _measure_trace_cost(run)
    clips = spoken_questions(run, every=10)
    requests = [_requests_of_each_kind(clip) for clip in [clips[-1], *clips]]
    with serve(**VOICE_AGENT, translator=T5) as server:
        for kind in requests[0]:
            # The first request loads the model.
            pairs = _stages_and_waits_ms(server.url, [each[kind] for each in requests])[1:]
            errors = [100 * abs(stages_ms - wait_ms) / wait_ms for stages_ms, wait_ms in pairs]
            run.heading(kind)
            run.figure("The server's stages: p50, ms", percentile([ms for ms, _ in pairs], 50))
            run.figure("The client's clock: p50, ms", percentile([ms for _, ms in pairs], 50))
            run.figure("Error: p50, %", percentile(errors, 50), at_most=5)
            run.figure(f"Error: worst of {len(errors)}, %", max(errors))


def _measure_trace_cost(run: Run) -> None:
    """Serve one engine with and without the tracing middleware, and ask each in turn."""
    count = run.size(500, 20)
    traced_ms = []
    untraced_ms = []
    with (
        open_engine(only="translate", translator=T5, objectives="p95 wait under 9 s") as engine,
        ExitStack() as stack,
    ):
        traced = stack.enter_context(running(engine))
        with patch("quickturn.server.app.TracingMiddleware", lambda app: app):
            untraced = stack.enter_context(running(engine))
        for _ in range(1 + run.size(9, 1)):
            traced_ms.append(_cached_phrase_ms(engine, traced, count))
            untraced_ms.append(_cached_phrase_ms(engine, untraced, count))
    added_ms = np.subtract(traced_ms, untraced_ms)[1:].tolist()
    run.figure("A cached phrase, untraced, ms", percentile(untraced_ms[1:], 50))
    run.figure("Tracing adds, ms", percentile(added_ms, 50), at_most=0.2)


def _cached_phrase_ms(engine: Engine, url: str, count: int) -> float:
    """Return the mean time of a request, with the background work on its trace included."""
    body = json.dumps(CACHED_PHRASE)
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        started_s = time.perf_counter()
        for _ in range(count):
            connection.request("POST", "/translate", body, {"Content-Type": "application/json"})
            reply = connection.getresponse().read()
            if b"translatedText" not in reply:
                raise RuntimeError(reply)
        engine.monitor.flush()
        return ms_since(started_s) / count


def _requests_of_each_kind(clip: Recording) -> dict[str, httpx.Request]:
    chat = {"messages": [{"role": "user", "content": clip.text}], "max_tokens": 8, "stream": True}
    translation = {"q": clip.text, "source": "en", "target": "de", "cache": False}
    upload = {"file": (clip.path.name, clip.path.read_bytes())}
    return {
        "Chat, first token": httpx.Request("POST", "/v1/chat/completions", json=chat),
        "Speech, first audio": httpx.Request("POST", "/v1/audio/speech", json={"input": clip.text}),
        "Transcription": httpx.Request("POST", "/v1/audio/transcriptions", files=upload),
        "Translation": httpx.Request("POST", "/translate", json=translation),
    }


def _stages_and_waits_ms(url: str, requests: list[httpx.Request]) -> list[tuple[float, float]]:
    """Pair the sum of each reply's `Server-Timing` with the client's wait for its first byte.

    The client sends no report, since that makes the two equal by charging the rest to the network.
    """
    pairs = []
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        for request in requests:
            body = request.read()
            headers = dict(request.headers)
            started_s = time.perf_counter()
            connection.request("POST", request.url.path, body, headers)
            response = connection.getresponse()
            response.read(1)
            wait_ms = ms_since(started_s)
            response.read()
            if response.status != 200:
                raise RuntimeError(f"{request.url} answered {response.status}.")
            stages = dict(s.split(";dur=") for s in response.headers["server-timing"].split(", "))
            del stages["total"]
            pairs.append((sum(map(float, stages.values())), wait_ms))
            time.sleep(0.05)
    return pairs


def probe(run: Run) -> None:
    """Run `quickturn probe` against a server with known delays. The target is 5 ms or 2%."""

    def compare(result: Any, measure: str, true_ms: float) -> None:
        measured_ms = result[measure]["p50"]
        name = f"{measure}, {measured_ms:,.2f} for {true_ms:,}: error, ms"
        run.figure(name, abs(measured_ms - true_ms), at_most=max(5, true_ms / 50))

    loads = [
        ("One at a time", 20, 5, ["-n", "20"]),
        ("8 at a time", 200, 20, ["-n", "40", "--concurrency", "8"]),
        ("20 a second", 1000, 50, ["-n", "40", "--rate", "20"]),
    ]
    with scripted() as (url, _), TemporaryDirectory() as folder:
        for title, first_ms, each_ms, flags in run.sample(loads, 1):
            query = f"first_ms={first_ms}&each_ms={each_ms}&chunks={PROBE_CHUNKS}"
            result = json.loads(command("probe", f"{url}?{query}", "--json", *flags))
            run.heading(title)
            compare(result, "ttft_ms", first_ms)
            compare(result, "tpot_ms", each_ms)
            compare(result, "total_ms", first_ms + (PROBE_CHUNKS - 1) * each_ms)

        clip = Path(folder, "tone.wav")
        write_audio(clip, np.pad(tone(0.51, 16_000), (0, 4000)), 16_000)
        call_url = f"{url}/realtime?answer_ms=400"
        output = command("probe", call_url, "--json", "--clip", clip, "-n", run.size(6, 1))
        run.heading("Voice to voice")
        compare(json.loads(output), "voice_to_voice_ms", 400)


def report(run: Run) -> None:
    """Time `quickturn report` on a million stored requests, from its launch to its page."""
    with TemporaryDirectory() as home:
        traces = Path(home, "traces.db")
        page = Path(home, "report.html")
        TraceStore(traces).append(traffic(run.size(1_000_000, 5000)))
        run.figure("The store, MB", traces.stat().st_size / 1e6)
        for name, options in REPORT_OPTIONS.items():
            arguments = ["report", home, "-o", page, *options]
            times_s = [timed(command, *arguments)[1] / 1000 for _ in range(run.size(3, 1))]
            run.figure(f"{name}: p50, s", percentile(times_s, 50))
            run.figure(f"{name}: slowest, s", max(times_s), at_most=3)
        run.figure("The page, kB", page.stat().st_size / 1000)
