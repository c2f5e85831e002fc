"""Runs a probe: each load against each target, on each network."""

import asyncio
import math
import re
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from quickturn.lab.clips import Clip, synthesise
from quickturn.lab.probe.client import (
    Dialer,
    ProbeAttempt,
    ProbeFailure,
    ProbeHttpClient,
    ProbeTarget,
    find_targets,
)
from quickturn.lab.probe.endpoints import (
    QUESTIONS,
    ChatProbe,
    DeepLProbe,
    EndpointProbe,
    LibreTranslateProbe,
    TranscriptionProbe,
    Workload,
)
from quickturn.lab.probe.proxy import NetworkProfile, find_profile
from quickturn.lab.probe.results import (
    MAX_CONCURRENCY,
    TRACED_APIS,
    EndpointKind,
    ProbeRun,
    ProbeSample,
    printable,
)
from quickturn.lab.probe.voice import RealtimeProbe, SpeechProbe
from quickturn.runtime.errors import InputError

# Makes one request, given its number and when it was due.
Send: TypeAlias = Callable[[int, float], Coroutine[Any, Any, None]]

MAX_REQUESTS = 100_000
MAX_RATE_PER_S = 1000
_LAG_TICK_S = 0.05
# A quickturn server takes this many reports in one request, and remembers this many traces.
_REPORTS_PER_REQUEST = 1000
_REMEMBERED_TRACES = 10_000
_REPORT_TIMEOUT_S = 5

_PROBES: dict[EndpointKind, type[EndpointProbe]] = {
    "chat": ChatProbe,
    "transcription": TranscriptionProbe,
    "speech": SpeechProbe,
    "realtime": RealtimeProbe,
    "libretranslate": LibreTranslateProbe,
    "deepl": DeepLProbe,
}


@dataclass(frozen=True)
class ProbeLoad:
    """When requests are sent: by users who each wait for their reply, or at a fixed rate."""

    requests: int = 20
    concurrency: int = 1
    rate_per_s: float | None = None  # in place of `concurrency`
    duration_s: float = 600  # no request starts after this

    def __post_init__(self) -> None:
        if not 1 <= self.requests <= MAX_REQUESTS:
            raise InputError(f"--requests must be from 1 to {MAX_REQUESTS}.")
        if not 1 <= self.concurrency <= min(self.requests, MAX_CONCURRENCY):
            raise InputError(f"--concurrency must be from 1 to --requests, or {MAX_CONCURRENCY}.")
        if self.rate_per_s is not None and not 0 < self.rate_per_s <= MAX_RATE_PER_S:
            raise InputError(f"--rate must be above 0 and at most {MAX_RATE_PER_S}.")
        if not 0 < self.duration_s < math.inf:
            raise InputError("--duration must be a number of seconds above 0.")

    async def apply(self, send: Send) -> None:
        """Call `send` for each request when it is due, and wait for them all."""
        if self.rate_per_s is None:
            await self._send_as_users(send)
        else:
            await self._send_at_rate(send, self.rate_per_s)

    async def _send_as_users(self, send: Send) -> None:
        started_s = time.perf_counter()
        numbers = iter(range(self.requests))  # shared by the users

        async def user() -> None:
            for number in numbers:
                now_s = time.perf_counter()
                if now_s - started_s >= self.duration_s:
                    return
                await send(number, now_s)

        async with asyncio.TaskGroup() as group:
            for _ in range(self.concurrency):
                group.create_task(user())

    async def _send_at_rate(self, send: Send, rate_per_s: float) -> None:
        """Send without waiting for replies, so that a slow server cannot thin out its own load."""
        started_s = time.perf_counter()
        async with asyncio.TaskGroup() as group:
            for number in range(self.requests):
                offset_s = number / rate_per_s
                if offset_s >= self.duration_s:
                    return
                due_s = started_s + offset_s
                await asyncio.sleep(due_s - time.perf_counter())
                group.create_task(send(number, due_s))


async def probe(
    targets: Sequence[ProbeTarget | str],
    workload: Workload | None = None,
    loads: Sequence[ProbeLoad] = (ProbeLoad(),),
    networks: Sequence[str] = ("none",),
    watch: Callable[[ProbeRun], None] = lambda _: None,
) -> list[ProbeRun]:
    """Measure every combination of network, load and target, calling `watch` after each sample.

    The runs go one at a time, so that none slows another.
    """
    found = [find_targets([each])[0] if isinstance(each, str) else each for each in targets]
    for network in networks:
        find_profile(network)  # a wrong name is refused before any request
    workload = workload or Workload()
    most_requests = max(load.requests for load in loads)
    clips = workload.clips[:most_requests]
    if not clips and any(target.kind in ("realtime", "transcription") for target in found):
        clips = await asyncio.to_thread(_synthesise_clips, workload, most_requests)
    workload = replace(workload, clips=clips)
    return [
        await _run(target, workload, load, network, watch)
        for network, load, target in product(networks, loads, found)
    ]


def _synthesise_clips(workload: Workload, most: int) -> list[Clip]:
    if workload.texts:
        return synthesise(workload.texts[:most], workload.source)
    return synthesise(QUESTIONS[:most], "en")


async def _run(
    target: ProbeTarget,
    workload: Workload,
    load: ProbeLoad,
    network: str,
    watch: Callable[[ProbeRun], None],
) -> ProbeRun:
    dialer = Dialer(target, find_profile(network), workload.timeout_s)
    endpoint = await asyncio.to_thread(_PROBES[target.kind], dialer, workload)
    run = ProbeRun(
        url=target.name,
        kind=target.kind,
        network=network,
        concurrency=None if load.rate_per_s else load.concurrency,
        rate_per_s=load.rate_per_s,
        samples=[],
    )
    run.connections = dialer.opened  # the same list, which grows as the run goes on
    lags_ms: list[float] = []
    timing_lag = asyncio.create_task(_measure_timer_lag(lags_ms))
    try:
        is_prepared = await _try_to_prepare(endpoint)
        run.started_at = time.time()
        started_s = time.perf_counter()

        async def send(number: int, due_s: float) -> None:
            attempt = ProbeAttempt(number, due_s)
            run.samples.append(await _take_sample(endpoint, attempt, started_s, is_prepared))
            run.model = endpoint.model and printable(endpoint.model)
            run.duration_s = time.perf_counter() - started_s
            watch(run)

        await load.apply(send)
    finally:
        timing_lag.cancel()
        endpoint.close()
        await dialer.close()
    run.samples.sort(key=lambda sample: sample.due_s)
    run.client_lag_ms = float(np.percentile(lags_ms or [0], 95))
    await _report_to_server(target, run)
    return run


async def _try_to_prepare(endpoint: EndpointProbe) -> bool:
    try:
        async with asyncio.timeout(endpoint.workload.timeout_s):
            await endpoint.prepare(ProbeAttempt(0, time.perf_counter()))
    except (ProbeFailure, TimeoutError):
        return False
    return True


async def _take_sample(
    endpoint: EndpointProbe, attempt: ProbeAttempt, run_started_s: float, is_prepared: bool
) -> ProbeSample:
    """Make one request, and return its times or its failure."""
    due_s = attempt.due_s - run_started_s
    try:
        async with asyncio.timeout(endpoint.timeout_s(attempt)):
            if not is_prepared:
                await endpoint.prepare(attempt)
                attempt.restart()
            await endpoint.measure(attempt)
    except TimeoutError:
        detail = f"No whole reply came in {endpoint.workload.timeout_s:g} s."
        failure = ProbeFailure("timeout", detail)
    except ProbeFailure as error:
        failure = error
    else:
        return ProbeSample(
            trace_id=attempt.trace_id,
            due_s=due_s,
            ms=attempt.ms,
            counts=attempt.counts,
            server_ms=attempt.server_ms,
            traced=attempt.traced,
        )
    return ProbeSample(
        trace_id=attempt.trace_id,
        due_s=due_s,
        counts=attempt.counts,
        failure=failure.name,
        detail=printable(str(failure), endpoint.target.key),
    )


async def _measure_timer_lag(lags_ms: list[float]) -> None:
    """Keep noting how late a timer fires. A probe that is short of CPU would blame the server."""
    while True:
        due_s = time.perf_counter() + _LAG_TICK_S
        await asyncio.sleep(_LAG_TICK_S)
        lags_ms.append(max(time.perf_counter() - due_s, 0) * 1000)


async def _report_to_server(target: ProbeTarget, run: ProbeRun) -> None:
    """Tell a quickturn server what its client saw, from which it learns the network's share.

    This comes after the run and outside its network profile, so that it disturbs nothing.
    """
    if not any(sample.traced for sample in run.samples):
        return
    samples = [sample for sample in run.samples if sample.traced or sample.failure]
    reports = [_client_report(sample, run) for sample in samples[-_REMEMBERED_TRACES:]]
    root = re.sub(r"(/v\d/.*|/translate)$", "", target.url.path)
    url = target.url.copy_with(path=f"{root}/traces/reports", query=None)
    dialer = Dialer(ProbeTarget(url, "chat", key=target.key), NetworkProfile(), _REPORT_TIMEOUT_S)
    with closing(ProbeHttpClient(dialer)) as http, suppress(ProbeFailure, TimeoutError):
        async with asyncio.timeout(_REPORT_TIMEOUT_S):
            for start in range(0, len(reports), _REPORTS_PER_REQUEST):
                batch = reports[start : start + _REPORTS_PER_REQUEST]
                async with http.request(ProbeAttempt(0, time.perf_counter()), json=batch):
                    pass


def _client_report(sample: ProbeSample, run: ProbeRun) -> dict[str, object]:
    report: dict[str, object] = {"trace_id": sample.trace_id, "outcome": "completed"}
    if sample.failure:
        return report | {"outcome": "failed", "api": TRACED_APIS[run.kind].name.lower()}
    if run.kind == "realtime":
        return report | {"first_sound_ms": sample.ms["first_sound_ms"]}
    return report | {"first_token_ms": sample.ms[run.headline], "total_ms": sample.ms["total_ms"]}
