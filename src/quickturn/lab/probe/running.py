"""Runs each load against each target."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import TypeAlias

import numpy as np

from quickturn.lab.clips import synthesise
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
from quickturn.lab.probe.results import EndpointKind, ProbeRun, ProbeSample, printable
from quickturn.lab.probe.voice import RealtimeProbe, SpeechProbe
from quickturn.runtime.errors import InputError

MAX_REQUESTS, MAX_CONCURRENCY, MAX_RATE_PER_S = 100_000, 1000, 1000

Send: TypeAlias = Callable[[int, float], Awaitable[None]]  # its number, and when it was due


@dataclass(frozen=True)
class ProbeLoad:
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
        started_s, numbers = time.perf_counter(), iter(range(self.requests))

        async def user() -> None:
            for number in numbers:
                if (now_s := time.perf_counter()) - started_s >= self.duration_s:
                    return
                await send(number, now_s)

        async def arrival(number: int, due_s: float) -> None:
            await send(number, due_s)

        async with asyncio.TaskGroup() as group:
            if self.rate_per_s is None:
                for _ in range(self.concurrency):
                    group.create_task(user())
                return
            # Nothing here waits for a reply, so a slow server cannot thin out its own load.
            for number in numbers:
                if (offset_s := number / self.rate_per_s) >= self.duration_s:
                    return
                await asyncio.sleep(started_s + offset_s - time.perf_counter())
                group.create_task(arrival(number, started_s + offset_s))


_BATCH, _REMEMBERED = 1000, 10_000  # the server's limits
_PATIENCE_S = 5
_APIS: dict[EndpointKind, str] = {
    "realtime": "voice",
    "libretranslate": "translation",
    "deepl": "translation",
}


async def report_back(target: ProbeTarget, run: ProbeRun) -> None:
    """After the run and outside its network profile, so that it disturbs nothing."""
    if not any(sample.traced for sample in run.samples):
        return
    samples = [sample for sample in run.samples if sample.traced or sample.failure]
    reports = [_report(sample, run) for sample in samples[-_REMEMBERED:]]
    root = re.sub(r"(/v\d/.*|/translate)$", "", target.url.path)
    url = target.url.copy_with(path=f"{root}/traces/reports", query=None)
    dialer = Dialer(ProbeTarget(url, "chat", key=target.key), NetworkProfile(), _PATIENCE_S)
    with closing(ProbeHttpClient(dialer)) as http, suppress(ProbeFailure, TimeoutError):
        async with asyncio.timeout(_PATIENCE_S):
            for start in range(0, len(reports), _BATCH):
                batch = reports[start : start + _BATCH]
                async with http.request(ProbeAttempt(0, time.perf_counter()), json=batch):
                    pass


def _report(sample: ProbeSample, run: ProbeRun) -> dict[str, object]:
    report: dict[str, object] = {"trace_id": sample.trace_id, "outcome": "completed"}
    if sample.failure:
        return report | {"outcome": "failed", "api": _APIS.get(run.kind, run.kind)}
    if run.kind == "realtime":
        return report | {"first_sound_ms": sample.ms["first_sound_ms"]}
    return report | {"first_token_ms": sample.ms[run.headline], "total_ms": sample.ms["total_ms"]}


_ENDPOINTS: dict[EndpointKind, type[EndpointProbe]] = {
    "chat": ChatProbe,
    "transcription": TranscriptionProbe,
    "speech": SpeechProbe,
    "realtime": RealtimeProbe,
    "libretranslate": LibreTranslateProbe,
    "deepl": DeepLProbe,
}
_TICK_S = 0.05


async def probe(
    targets: Sequence[ProbeTarget | str],
    workload: Workload | None = None,
    loads: Sequence[ProbeLoad] = (ProbeLoad(),),
    networks: Sequence[str] = ("none",),
    watch: Callable[[ProbeRun], None] = lambda _: None,
) -> list[ProbeRun]:
    """One run at a time, so that none slows another. `watch` is told of each new sample."""
    found = [find_targets([each])[0] if isinstance(each, str) else each for each in targets]
    workload, most = workload or Workload(), max(load.requests for load in loads)
    for network in networks:
        find_profile(network)
    if not workload.clips and {target.kind for target in found} & {"realtime", "transcription"}:
        texts, language = (workload.texts, workload.source) if workload.texts else (QUESTIONS, "en")
        workload = replace(
            workload, clips=await asyncio.to_thread(synthesise, texts[:most], language)
        )
    workload = replace(workload, clips=workload.clips[:most])
    return [
        await _run(target, workload, load, network, watch)
        for network, load, target in product(networks, loads, found)
    ]


async def _run(
    target: ProbeTarget,
    workload: Workload,
    load: ProbeLoad,
    network: str,
    watch: Callable[[ProbeRun], None],
) -> ProbeRun:
    dialer = Dialer(target, find_profile(network), workload.timeout_s)
    endpoint = await asyncio.to_thread(_ENDPOINTS[target.kind], dialer, workload)
    run = ProbeRun(url=target.name, kind=target.kind, network=network, samples=[])
    run.rate_per_s, run.connections = load.rate_per_s, dialer.opened
    run.concurrency = None if load.rate_per_s else load.concurrency
    lags_ms: list[float] = []
    ticking = asyncio.create_task(_time_own_timers(lags_ms))

    async def send(number: int, due_s: float) -> None:
        run.samples.append(
            await _sample(endpoint, ProbeAttempt(number, due_s), started_s, prepared)
        )
        run.model = endpoint.model and printable(endpoint.model)
        run.duration_s = time.perf_counter() - started_s
        watch(run)

    try:
        prepared = False
        with suppress(ProbeFailure, TimeoutError):
            async with asyncio.timeout(workload.timeout_s):
                await endpoint.prepare(ProbeAttempt(0, time.perf_counter()))
            prepared = True
        run.started_at, started_s = time.time(), time.perf_counter()
        await load.apply(send)
    finally:
        ticking.cancel()
        endpoint.close()
        await dialer.close()
    run.samples.sort(key=lambda sample: sample.due_s)
    run.client_lag_ms = float(np.percentile(lags_ms or [0], 95))
    await report_back(target, run)
    return run


async def _sample(
    endpoint: EndpointProbe, attempt: ProbeAttempt, started_s: float, prepared: bool
) -> ProbeSample:
    due_s = attempt.due_s - started_s
    try:
        async with asyncio.timeout(endpoint.patience_s(attempt)):
            if not prepared:
                await endpoint.prepare(attempt)
                attempt.restart()
            await endpoint.measure(attempt)
    except TimeoutError:
        failure = ProbeFailure(
            "timeout", f"No whole reply came in {endpoint.workload.timeout_s:g} s."
        )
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


async def _time_own_timers(lags_ms: list[float]) -> None:
    """A probe that is short of CPU reads its clock late, and would blame the server."""
    while True:
        due_s = time.perf_counter() + _TICK_S
        await asyncio.sleep(_TICK_S)
        lags_ms.append(max(time.perf_counter() - due_s, 0) * 1000)
