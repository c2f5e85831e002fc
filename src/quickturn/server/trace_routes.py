"""`GET /metrics`, `GET /alerts`, `GET /traces/recent`, `/traces/ID` and `POST /traces/reports`."""

import asyncio
import math
import re
import time
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import BeforeValidator, Field, RootModel
from starlette.responses import JSONResponse, Response

from quickturn.runtime.errors import InputError
from quickturn.runtime.spans import STAGES
from quickturn.runtime.telemetry.monitor import RECENT, Monitor
from quickturn.runtime.telemetry.record import COLUMNS
from quickturn.server.inputs import JSON, takes
from quickturn.server.recent import overview
from quickturn.server.requests import Schema, parsing
from quickturn.server.traces import ClientReport

router = APIRouter()

MAX_REPORTS = 1000
_UNSHOWN = {"trace_high", "trace_low", "span", "session", "user", *(f"{s}_ms" for s in STAGES)}


class _Reports(RootModel[list[ClientReport]]):
    root: Annotated[
        list[ClientReport],
        Field(max_length=MAX_REPORTS, fail_fast=True),
        BeforeValidator(lambda value: [value] if isinstance(value, dict) else value),
    ]


class _Window(Schema):
    window_s: float = Field(default=300, gt=0)
    limit: int = Field(default=20, ge=0, le=1000)


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    (monitor := _monitor(request)).tasks = len(asyncio.all_tasks())
    text = await asyncio.to_thread(monitor.scrape)
    return Response(text, media_type="text/plain; version=0.0.4")


@router.get("/alerts")
async def alerts(request: Request) -> Response:
    firing = _monitor(request).alerts.firing.values()
    return JSONResponse({"alerts": [asdict(alert) for alert in firing]})


@router.post("/traces/reports")
@takes(ClientReport | _Reports, JSON)
async def report(request: Request) -> Response:
    with parsing():
        reports = _Reports.model_validate_json(await request.body()).root
    joined = sum(each.join(_monitor(request), request.scope["owner"]) for each in reports)
    return JSONResponse({"joined": joined, "unknown": len(reports) - joined})


@router.get("/traces/recent")
@takes(_Window)
async def recent(request: Request) -> Response:
    with parsing():
        asked = _Window.model_validate(dict(request.query_params))
    monitor = _monitor(request)
    records = monitor.since(time.time() - asked.window_s, request.scope["owner"])
    return JSONResponse(await asyncio.to_thread(overview, records, monitor.alerts, asked.limit))


@router.get("/traces/{trace_id}")
async def trace(request: Request, trace_id: str) -> Response:
    number = int(trace_id, 16) if re.fullmatch("[0-9a-fA-F]{32}", trace_id) else 0
    if not (record := _monitor(request).find(number, request.scope["owner"])):
        message = f"The trace {trace_id[:40]!r} is not among the last {RECENT:,}."
        raise InputError(message, code="not_found")
    shown = {name: _plain(getattr(record, name)) for name in COLUMNS if name not in _UNSHOWN}
    shown |= {
        "api": record.api.name.lower(),
        "served": record.served.name.lower(),
        "outcome": record.outcome.name.lower() if record.ended else None,
        "stages_ms": {stage: _plain(ms) for stage, ms in record.stages_ms().items()},
    }
    return JSONResponse({"trace_id": trace_id.lower()} | shown)


def _plain(value: object) -> object:
    if isinstance(value, float):
        return None if math.isnan(value) else round(value, 3)
    return value


def _monitor(request: Request) -> Monitor:
    monitor: Monitor = request.app.state.engine.monitor
    return monitor
