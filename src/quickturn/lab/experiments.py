"""An experiment's two arms compared, from their rows in the trace store.

One user's requests are alike, so they count for less than as many users' would: every interval is
Wilson's on the effective number of requests, a percentile's by Woodruff's method, and a
difference's by Newcombe's.
"""

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from quickturn.lab.statistics import Z_95, Estimate, proportion
from quickturn.routing.experiments.experiment import APIS, ARMS, Experiment
from quickturn.runtime.settings import Settings
from quickturn.runtime.telemetry.record import Outcome
from quickturn.runtime.telemetry.store import FILE_NAME, Rows, TraceStore

METRICS = ("p50_ms", "p95_ms", "errors", "completion", "retries")
# Five measures are judged, and people look more than once, so a verdict needs 99.9%.
Z_VERDICT = 3.2905
MIN_USERS = 10  # in each arm, for a verdict
_EARLIER_S = 600  # a wait that was under way when the experiment began may be in it
_BUSY_SHARE = 0.1  # of the time, at most, goes to reading the store for a page that keeps asking
_CHEAP_S = 0.1

Measured: TypeAlias = dict[str, Estimate | None]


class ExperimentResults:
    def __init__(self, settings: Settings, flush: Callable[[], None] = lambda: None) -> None:
        self._store, self._flush = TraceStore(settings.home / FILE_NAME), flush
        self._kept: dict[int, tuple[float, dict[str, Any]]] = {}

    def of(self, experiment: Experiment) -> dict[str, Any]:
        """The experiment and its comparison, as plain data. It blocks."""
        until_s, compared = self._kept.get(experiment.number, (0, {}))
        if time.monotonic() >= until_s:
            self._flush()
            started_s = time.thread_time()
            ended_s = (experiment.ended_s or math.inf) + _EARLIER_S
            rows = self._store.read(experiment.started_s - _EARLIER_S, ended_s, experiment.number)
            compared = compare(rows[np.isin(rows["api"], APIS[experiment.task])])
            if (took_s := time.thread_time() - started_s) > _CHEAP_S:
                self._kept[experiment.number] = time.monotonic() + took_s / _BUSY_SHARE, compared
        arms = {arm: getattr(experiment, arm).model_dump(exclude_none=True) for arm in ARMS}
        return experiment.model_dump(mode="json") | arms | compared


def compare(rows: Rows) -> dict[str, Any]:
    rows = rows[rows["outcome"] != Outcome.REFUSED]
    arms = [_Arm(rows[rows["arm"] == side]) for side in range(len(ARMS))]
    shown, strict = ([arm.measured(z) for arm in arms] for z in (Z_95, Z_VERDICT))
    enough = all(arm.users >= MIN_USERS for arm in arms)
    return {
        "arms": {
            name: arm.counts() | _plain(measured)
            for name, arm, measured in zip(ARMS, arms, shown, strict=True)
        },
        "difference": _plain(_differences(*shown)),
        "verdicts": {
            metric: _verdict(metric, change if enough else None)
            for metric, change in _differences(*strict).items()
        },
    }


class _Arm:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        # Without a user, a conversation is the unit, and without that the request.
        units = np.where(rows["session"] != 0, rows["session"], rows["span"])
        names, self._units = np.unique(
            np.where(rows["user"] != 0, rows["user"], units), False, True
        )
        self.users = len(names)

    def counts(self) -> dict[str, float]:
        """An arm whose remote is down has no errors, since the local model stands in."""
        remote = np.count_nonzero(self.rows["served"]) / max(len(self.rows), 1)
        return {
            "requests": len(self.rows),
            "users": self.users,
            "served_remotely": round(float(remote), 4),
        }

    def measured(self, z: float) -> Measured:
        outcomes = self.rows["outcome"]
        shares = {
            "errors": outcomes == Outcome.FAILED,
            "completion": outcomes == Outcome.COMPLETED,
            "retries": self.rows["retries"] > 0,
        }
        return {f"p{rank}_ms": self._percentile(rank, z) for rank in (50, 95)} | {
            metric: _share(hits, self._units, z) for metric, hits in shares.items()
        }

    def _percentile(self, rank: int, z: float) -> Estimate | None:
        answered = ~np.isnan(self.rows["perceived_ms"]) & (self.rows["outcome"] != Outcome.FAILED)
        if not len(waits := self.rows["wait_ms"][answered].astype(np.float64)):
            return None
        value = float(np.percentile(waits, rank))
        count = _effective_count(waits <= value, self._units[answered])
        reach = z * math.sqrt(rank * (100 - rank) / count)
        low = np.percentile(waits, rank - reach) if rank - reach > 0 else 0
        high = np.percentile(waits, rank + reach) if rank + reach < 100 else math.inf
        return Estimate(value, float(low), float(high))


def _share(hits: NDArray[np.bool_], units: NDArray[np.intp], z: float) -> Estimate | None:
    if not len(hits):
        return None
    count = _effective_count(hits, units)
    return proportion(float(hits.mean()) * count, count, z)


def _effective_count(hits: NDArray[np.bool_], units: NDArray[np.intp]) -> float:
    """How many independent requests would pin the share down as well as these do."""
    share, sizes = float(hits.mean()), np.bincount(units)
    users = np.count_nonzero(sizes)
    if users < 2 or share in (0, 1):  # nothing shows how alike they are, so assume the worst
        return float(len(hits) ** 2 / (sizes**2).sum())
    spread = ((np.bincount(units, hits) - share * sizes) ** 2).sum() * users / (users - 1)
    return float(min(len(hits), len(hits) ** 2 * share * (1 - share) / max(spread, 1e-9)))


def _differences(control: Measured, treatment: Measured) -> Measured:
    def change(before: Estimate | None, after: Estimate | None) -> Estimate | None:
        if not (before and after):
            return None
        down = math.hypot(after.value - after.low, before.high - before.value)
        up = math.hypot(after.high - after.value, before.value - before.low)
        return Estimate(value := after.value - before.value, value - down, value + up)

    return {metric: change(control[metric], treatment[metric]) for metric in METRICS}


def _verdict(metric: str, change: Estimate | None) -> str:
    if not (change and change.excludes_zero):
        return "undecided"
    return "better" if (change.value > 0) == (metric == "completion") else "worse"


def _plain(measured: Measured) -> dict[str, Any]:
    def bounded(estimate: Estimate) -> dict[str, float | None]:
        return {k: round(v, 4) if math.isfinite(v) else None for k, v in asdict(estimate).items()}

    return {metric: estimate and bounded(estimate) for metric, estimate in measured.items()}
