"""Runs each load against each target, on each network."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from quickturn.lab.clips import synthesise
from quickturn.lab.probe.attempt import Attempt, Failure, printable
from quickturn.lab.probe.chat import Chat
from quickturn.lab.probe.dialer import Dialer
from quickturn.lab.probe.endpoints import DeepL, Endpoint, LibreTranslate, Speech, Transcription
from quickturn.lab.probe.feedback import report_back
from quickturn.lab.probe.load import Load
from quickturn.lab.probe.network import find_profile
from quickturn.lab.probe.results import Kind, Run, Sample
from quickturn.lab.probe.target import Target, find_targets
from quickturn.lab.probe.voice import Realtime
from quickturn.lab.probe.workload import QUESTIONS, Workload

_ENDPOINTS: dict[Kind, type[Endpoint]] = {
    "chat": Chat,
    "transcription": Transcription,
    "speech": Speech,
    "realtime": Realtime,
    "libretranslate": LibreTranslate,
    "deepl": DeepL,
}
_TICK_S = 0.05


async def probe(
    targets: Sequence[Target | str],
    workload: Workload | None = None,
    loads: Sequence[Load] = (Load(),),
    networks: Sequence[str] = ("none",),
    watch: Callable[[Run], None] = lambda _: None,
) -> list[Run]:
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
    target: Target, workload: Workload, load: Load, network: str, watch: Callable[[Run], None]
) -> Run:
    dialer = Dialer(target, find_profile(network), workload.timeout_s)
    endpoint = await asyncio.to_thread(_ENDPOINTS[target.kind], dialer, workload)
    run = Run(url=target.name, kind=target.kind, network=network, samples=[])
    run.rate_per_s, run.connections = load.rate_per_s, dialer.opened
    run.concurrency = None if load.rate_per_s else load.concurrency
    lags_ms: list[float] = []
    ticking = asyncio.create_task(_time_own_timers(lags_ms))

    async def send(number: int, due_s: float) -> None:
        run.samples.append(await _sample(endpoint, Attempt(number, due_s), started_s, prepared))
        run.model = endpoint.model and printable(endpoint.model)
        run.duration_s = time.perf_counter() - started_s
        watch(run)

    try:
        prepared = False
        with suppress(Failure, TimeoutError):
            async with asyncio.timeout(workload.timeout_s):
                await endpoint.prepare(Attempt(0, time.perf_counter()))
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


async def _sample(endpoint: Endpoint, attempt: Attempt, started_s: float, prepared: bool) -> Sample:
    due_s = attempt.due_s - started_s
    try:
        async with asyncio.timeout(endpoint.patience_s(attempt)):
            if not prepared:
                await endpoint.prepare(attempt)
                attempt.restart()
            await endpoint.measure(attempt)
    except TimeoutError:
        failure = Failure("timeout", f"No whole reply came in {endpoint.workload.timeout_s:g} s.")
    except Failure as error:
        failure = error
    else:
        return Sample(
            trace_id=attempt.trace_id,
            due_s=due_s,
            ms=attempt.ms,
            counts=attempt.counts,
            server_ms=attempt.server_ms,
            traced=attempt.traced,
        )
    return Sample(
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
