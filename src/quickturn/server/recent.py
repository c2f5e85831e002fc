"""The latest records as the page plots them: percentiles, objectives and waterfalls."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from quickturn.runtime.telemetry.objectives import Alerts
from quickturn.runtime.telemetry.record import Api, Record

_RANKS = (50, 95, 99)
_STAGE_SAMPLES = 200


def overview(records: Sequence[Record], alerts: Alerts, limit: int) -> dict[str, Any]:
    """`records` are oldest first. Lists and the like are left out."""
    ended = [r for r in records if r.ended and r.api is not Api.OTHER and not math.isnan(r.wait_ms)]
    answered: dict[Api, list[Record]] = defaultdict(list)
    for record in ended:
        if record.answered:
            answered[record.api].append(record)
    return {
        "apis": [_summary(api, answered[api]) for api in sorted(answered)],
        "objectives": [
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
        ],
        "traces": [_waterfall(record) for record in ended[::-1][:limit]],
    }


def _summary(api: Api, records: list[Record]) -> dict[str, Any]:
    waits_ms = np.percentile([record.wait_ms for record in records], _RANKS).round(1).tolist()
    latest, totals = records[-_STAGE_SAMPLES:], Counter[str]()
    for record in latest:
        totals.update(record.stages_ms())
    return {
        "api": api.name.lower(),
        "count": len(records),
        **{f"p{rank}_ms": ms for rank, ms in zip(_RANKS, waits_ms, strict=True)},
        "stages_ms": {stage: round(ms / len(latest), 1) for stage, ms in totals.items()},
    }


def _waterfall(record: Record) -> dict[str, Any]:
    """What happened outside the server has a length but no known place, so it is drawn last."""
    spans, end_ms = list(record.path_ms), record.server_ms
    if record.network_ms:
        spans.append(("network", end_ms, end_ms + record.network_ms))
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
