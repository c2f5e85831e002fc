"""`/traces`: a key's recent traces, one trace by its id, and clients' reports of what they saw."""

import asyncio
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Request
from pydantic import AfterValidator, BeforeValidator, Field, RootModel
from typing_extensions import TypedDict

from quickturn.runtime.context import STAGES, Stage, random_id
from quickturn.runtime.errors import InputError
from quickturn.runtime.record import COLUMNS, Api, Outcome, Record, user_number
from quickturn.runtime.telemetry.monitor import RECENT, Alerts, Monitor
from quickturn.server.context import current_client
from quickturn.server.policy import policy
from quickturn.server.requests import JSON, Schema, parsing, query_params, reads_itself

router = APIRouter()

MAX_REPORTS = 1000

_STAGE_SAMPLES = 200  # the latest records, over which an API's stages are averaged
_HIDDEN_COLUMNS = {"trace_high", "trace_low", "span", "session", "user"}
_STAGE_COLUMNS = {f"{stage}_ms" for stage in STAGES}


# Clients' reports


def _known_api(name: str) -> str:
    if name.upper() not in Api.__members__:
        raise ValueError(f"it is one of {', '.join(Api.__members__).lower()}")
    return name.upper()


_Milliseconds = Annotated[float, Field(ge=0, le=86_400_000)]


class ClientReport(Schema):
    """What a client saw of one trace."""

    trace_id: str = Field(pattern="^[0-9a-fA-F]{32}$")
    first_token_ms: _Milliseconds | None = None
    first_sound_ms: _Milliseconds | None = None
    total_ms: _Milliseconds | None = None
    client_ms: _Milliseconds | None = None
    outcome: Literal["completed", "cancelled", "failed"] | None = None
    retries: int = Field(default=0, ge=0, le=1000)
    handoff: bool = False
    user: str = Field(default="", max_length=512)
    api: Annotated[str, AfterValidator(_known_api)] = "OTHER"

    def join(self, monitor: Monitor, owner: str) -> bool:
        """Add the report to the server's record, and return whether there was one.

        A request that never arrived gets a record of its own.
        """
        known = monitor.find(int(self.trace_id, 16), owner)
        if not (known or self.outcome in ("cancelled", "failed")):
            return False
        record = known or self._new_record()
        self._fill(record)
        monitor.remember(record, owner)
        monitor.revise(record)
        return known is not None

    def _new_record(self) -> Record:
        started_s = time.time() - (self.total_ms or 0) / 1000
        trace_high, trace_low = divmod(int(self.trace_id, 16), 1 << 64)
        span_id = random_id(64)
        return Record(started_s, trace_high, trace_low, span_id, api=Api[self.api], ended=True)

    def _fill(self, record: Record) -> None:
        # The text of a spoken reply runs ahead of the sound, which is what the server timed.
        is_spoken = record.audio_out_s and not record.status
        if self.first_sound_ms is not None:
            record.client_first_ms = self.first_sound_ms
        elif self.first_token_ms is not None and not is_spoken:
            record.client_first_ms = self.first_token_ms
        if self.total_ms is not None:
            record.client_total_ms = self.total_ms
        if self.client_ms is not None:
            record.client_ms = self.client_ms
        if self.outcome and record.outcome in (Outcome.COMPLETED, Outcome.CANCELLED):
            record.outcome = Outcome[self.outcome.upper()]
        if self.user:
            record.user = user_number(self.user)
        record.retries = max(record.retries, self.retries)
        record.handoff = record.handoff or self.handoff
        record.reported = True


class ReportEvent(ClientReport):
    """A report on a Realtime connection, which is all that a client secret opens."""

    type: Literal["quickturn.report"]

    def apply(self) -> None:
        client = current_client()
        self.join(client.engine.monitor, client.owner)


class _ClientReports(RootModel[list[ClientReport]]):
    root: Annotated[
        list[ClientReport],
        Field(max_length=MAX_REPORTS, fail_fast=True),
        BeforeValidator(lambda value: [value] if isinstance(value, dict) else value),
    ]


class ReportsJoined(TypedDict):
    """How many reports found the server's record of their trace, and how many did not."""

    joined: int
    unknown: int


@router.post("/traces/reports", dependencies=[reads_itself(ClientReport | _ClientReports, JSON)])
@policy(trace=None)
async def add_reports(request: Request) -> ReportsJoined:
    """Join one report, or a list of them, to the server's records."""
    client = current_client()
    with parsing():
        reports = _ClientReports.model_validate_json(await request.body()).root
    joined = 0
    for report in reports:
        if report.join(client.engine.monitor, client.owner):
            joined += 1
    return {"joined": joined, "unknown": len(reports) - joined}


# The latest records, as the web app plots them


class RecentQuery(Schema):
    """How far back to look, and how many waterfalls to return."""

    window_s: float = Field(default=300, gt=0)
    limit: int = Field(default=20, ge=0, le=1000)


class ApiSummary(TypedDict):
    """The percentiles of one API's waits, and the mean time of each stage."""

    api: str
    count: int
    p50_ms: float
    p95_ms: float
    p99_ms: float
    stages_ms: dict[str, float]


class ObjectiveSummary(TypedDict):
    """An objective's limit, and its latest measured value."""

    objective: str
    limit: float
    unit: Literal["ms", "%"]
    value: float | None
    samples: int
    missed: bool
    stage: str | None


class WaterfallSpan(TypedDict):
    """One stage of a wait, in milliseconds from the wait's start."""

    stage: Stage
    start_ms: float
    end_ms: float


class TraceWaterfall(TypedDict):
    """One wait, with its stages in order."""

    trace_id: str
    time_s: float
    api: str
    outcome: str
    wait_ms: float
    reported: bool
    spans: list[WaterfallSpan]


class RecentTraces(TypedDict):
    """A summary for each API and each objective, and the latest waits first."""

    apis: list[ApiSummary]
    objectives: list[ObjectiveSummary]
    traces: list[TraceWaterfall]


@router.get("/traces/recent")
@policy(trace=None)
async def recent_traces(asked: Annotated[RecentQuery, query_params(RecentQuery)]) -> RecentTraces:
    """Summarise the key's latest waits: percentiles, objectives and waterfalls."""
    client = current_client()
    monitor = client.engine.monitor
    records = monitor.since(time.time() - asked.window_s, client.owner)
    return await asyncio.to_thread(_overview, records, monitor.alerts, asked.limit)


def _overview(records: Sequence[Record], alerts: Alerts, limit: int) -> RecentTraces:
    """Summarise records, which come oldest first. Listings and the like are left out."""
    ended = [
        record
        for record in records
        if record.ended and record.api is not Api.OTHER and not math.isnan(record.wait_ms)
    ]
    answered: dict[Api, list[Record]] = defaultdict(list)
    for record in ended:
        if record.answered:
            answered[record.api].append(record)
    latest_first = ended[::-1]
    return {
        "apis": [_summary(api, answered[api]) for api in sorted(answered)],
        "objectives": _objectives(alerts),
        "traces": [_waterfall(record) for record in latest_first[:limit]],
    }


def _summary(api: Api, records: list[Record]) -> ApiSummary:
    waits_ms = [record.wait_ms for record in records]
    p50_ms, p95_ms, p99_ms = np.percentile(waits_ms, (50, 95, 99)).round(1).tolist()
    latest = records[-_STAGE_SAMPLES:]
    totals_ms = Counter[str]()
    for record in latest:
        totals_ms.update(record.stages_ms())
    return {
        "api": api.name.lower(),
        "count": len(records),
        "p50_ms": p50_ms,
        "p95_ms": p95_ms,
        "p99_ms": p99_ms,
        "stages_ms": {stage: round(ms / len(latest), 1) for stage, ms in totals_ms.items()},
    }


def _objectives(alerts: Alerts) -> list[ObjectiveSummary]:
    return [
        {
            "objective": objective.text,
            "limit": objective.limit,
            "unit": "ms" if objective.column else "%",
            "value": verdict.value,
            "samples": verdict.samples,
            "missed": verdict.status == "firing",
            "stage": verdict.stage,
        }
        for objective, verdict in alerts.verdicts.items()
    ]


def _waterfall(record: Record) -> TraceWaterfall:
    """Lay out a record's stages. Time outside the server has no known place, so it comes last."""
    spans = list(record.path_ms)
    if record.network_ms:
        spans.append(("network", record.server_ms, record.server_ms + record.network_ms))
    if record.client_ms:
        spans.append(("client", record.wait_ms - record.client_ms, record.wait_ms))
    return {
        "trace_id": f"{record.trace_id:032x}",
        "time_s": round(record.time_s, 3),
        "api": record.api.name.lower(),
        "outcome": record.outcome.name.lower(),
        "wait_ms": round(record.wait_ms, 1),
        "reported": record.reported,
        "spans": [
            {"stage": stage, "start_ms": round(start_ms, 2), "end_ms": round(end_ms, 2)}
            for stage, start_ms, end_ms in spans
        ],
    }


# One trace


@router.get("/traces/{trace_id}")
@policy(trace=None)
async def get_trace(trace_id: str) -> dict[str, Any]:
    """Return the record of one of the key's traces, with the columns of the trace store."""
    client = current_client()
    number = int(trace_id, 16) if re.fullmatch("[0-9a-fA-F]{32}", trace_id) else 0
    record = client.engine.monitor.find(number, client.owner)
    if not record:
        message = f"The trace {trace_id[:40]!r} is not among the last {RECENT:,}."
        raise InputError(message, code="not_found")
    shown: dict[str, Any] = {"trace_id": trace_id.lower()}
    for name in COLUMNS:
        if name not in _HIDDEN_COLUMNS and name not in _STAGE_COLUMNS:
            shown[name] = _rounded(getattr(record, name))
    shown["api"] = record.api.name.lower()
    shown["served"] = record.served.name.lower()
    shown["outcome"] = record.outcome.name.lower() if record.ended else None
    shown["stages_ms"] = {stage: _rounded(ms) for stage, ms in record.stages_ms().items()}
    return shown


def _rounded(value: object) -> object:
    """Round a float for JSON, in which an unmeasured one is null."""
    if isinstance(value, float):
        return None if math.isnan(value) else round(value, 3)
    return value
