"""Compares an experiment's two arms, from their rows in the trace store.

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
from quickturn.routing.experiments.experiment import APIS, ARMS, CONTROL, TREATMENT, Experiment
from quickturn.runtime.record import Outcome
from quickturn.runtime.settings import Settings
from quickturn.runtime.telemetry.store import FILE_NAME, Rows, TraceStore

METRICS = ("p50_ms", "p95_ms", "errors", "completion", "retries")
# Five measures are judged, and people look more than once, so a verdict needs 99.9%.
Z_VERDICT = 3.2905
MIN_USERS = 10  # in each arm, for a verdict
_MARGIN_S = 600  # a wait that was under way when the experiment began or ended may be in it
_BUSY_SHARE = 0.1  # of the time, at most, goes to reading the store for a page that keeps asking
_CHEAP_S = 0.1  # a comparison that is quicker than this is not cached

_Estimates: TypeAlias = dict[str, Estimate | None]  # by metric


class ExperimentResults:
    """Reads experiments' results from a home's traces. `flush` stores the latest ones first."""

    def __init__(self, settings: Settings, flush: Callable[[], None] = lambda: None) -> None:
        self._store = TraceStore(settings.home / FILE_NAME)
        self._flush = flush
        # By the experiment's number: when a comparison expires, and the comparison.
        self._cache: dict[int, tuple[float, dict[str, Any]]] = {}

    def of(self, experiment: Experiment) -> dict[str, Any]:
        """Return the experiment and the comparison of its arms, as plain data. It blocks."""
        arms = {arm: getattr(experiment, arm).model_dump(exclude_none=True) for arm in ARMS}
        return experiment.model_dump(mode="json") | arms | self._comparison(experiment)

    def _comparison(self, experiment: Experiment) -> dict[str, Any]:
        expires_s, cached = self._cache.get(experiment.number, (0, {}))
        if time.monotonic() < expires_s:
            return cached
        self._flush()
        started_s = time.thread_time()
        since_s = experiment.started_s - _MARGIN_S
        until_s = (experiment.ended_s or math.inf) + _MARGIN_S
        rows = self._store.read(since_s, until_s, experiment.number)
        comparison = compare(rows[np.isin(rows["api"], APIS[experiment.task])])
        took_s = time.thread_time() - started_s
        if took_s > _CHEAP_S:
            self._cache[experiment.number] = (time.monotonic() + took_s / _BUSY_SHARE, comparison)
        return comparison


def compare(rows: Rows) -> dict[str, Any]:
    """Return each arm's metrics, their differences, and a verdict on each, as plain data."""
    rows = rows[rows["outcome"] != Outcome.REFUSED]
    control = _ArmRequests(rows[rows["arm"] == CONTROL])
    treatment = _ArmRequests(rows[rows["arm"] == TREATMENT])
    control_estimates = control.estimates(Z_95)
    treatment_estimates = treatment.estimates(Z_95)
    strict = _differences(control.estimates(Z_VERDICT), treatment.estimates(Z_VERDICT))
    has_enough_users = min(control.users, treatment.users) >= MIN_USERS
    return {
        "arms": {
            "control": control.counts() | _to_dict(control_estimates),
            "treatment": treatment.counts() | _to_dict(treatment_estimates),
        },
        "difference": _to_dict(_differences(control_estimates, treatment_estimates)),
        "verdicts": {
            metric: _verdict(metric, change) if has_enough_users else "undecided"
            for metric, change in strict.items()
        },
    }


class _ArmRequests:
    """One arm's rows, grouped by user. Without a user, a conversation or a request is one."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        anonymous = np.where(rows["session"] != 0, rows["session"], rows["span"])
        ids = np.where(rows["user"] != 0, rows["user"], anonymous)
        distinct, self._user_of_row = np.unique(ids, return_inverse=True)
        self.users = len(distinct)

    def counts(self) -> dict[str, float]:
        """Return the arm's size, and the share that a remote served.

        Only that share shows a remote that is down, since the local model stands in for it.
        """
        remote = np.count_nonzero(self._rows["served"]) / max(len(self._rows), 1)
        return {
            "requests": len(self._rows),
            "users": self.users,
            "served_remotely": round(float(remote), 4),
        }

    def estimates(self, z: float) -> _Estimates:
        """Return each of `METRICS`, with an interval of `z` standard errors."""
        outcomes = self._rows["outcome"]
        return {
            "p50_ms": self._percentile(50, z),
            "p95_ms": self._percentile(95, z),
            "errors": self._share(outcomes == Outcome.FAILED, z),
            "completion": self._share(outcomes == Outcome.COMPLETED, z),
            "retries": self._share(self._rows["retries"] > 0, z),
        }

    def _percentile(self, rank: int, z: float) -> Estimate | None:
        rows = self._rows
        answered = ~np.isnan(rows["perceived_ms"]) & (rows["outcome"] != Outcome.FAILED)
        waits_ms = rows["wait_ms"][answered].astype(np.float64)
        if not len(waits_ms):
            return None
        value = float(np.percentile(waits_ms, rank))
        count = _effective_count(waits_ms <= value, self._user_of_row[answered])
        margin = z * math.sqrt(rank * (100 - rank) / count)
        low = np.percentile(waits_ms, rank - margin) if rank - margin > 0 else 0
        high = np.percentile(waits_ms, rank + margin) if rank + margin < 100 else math.inf
        return Estimate(value, float(low), float(high))

    def _share(self, hits: NDArray[np.bool_], z: float) -> Estimate | None:
        if not len(hits):
            return None
        count = _effective_count(hits, self._user_of_row)
        return proportion(float(hits.mean()) * count, count, z)


def _effective_count(hits: NDArray[np.bool_], user_of_row: NDArray[np.intp]) -> float:
    """Return how many independent requests would pin the share down as well as these do."""
    share = float(hits.mean())
    sizes = np.bincount(user_of_row)
    users = np.count_nonzero(sizes)
    if users < 2 or share in (0, 1):  # nothing shows how alike they are, so assume the worst
        return float(len(hits) ** 2 / (sizes**2).sum())
    residuals = np.bincount(user_of_row, hits) - share * sizes
    spread = (residuals**2).sum() * users / (users - 1)
    return float(min(len(hits), len(hits) ** 2 * share * (1 - share) / max(spread, 1e-9)))


def _differences(control: _Estimates, treatment: _Estimates) -> _Estimates:
    return {metric: _difference(control[metric], treatment[metric]) for metric in METRICS}


def _difference(before: Estimate | None, after: Estimate | None) -> Estimate | None:
    if not (before and after):
        return None
    value = after.value - before.value
    down = math.hypot(after.value - after.low, before.high - before.value)
    up = math.hypot(after.high - after.value, before.value - before.low)
    return Estimate(value, value - down, value + up)


def _verdict(metric: str, change: Estimate | None) -> str:
    if not (change and change.excludes_zero):
        return "undecided"
    improved = change.value > 0 if metric == "completion" else change.value < 0
    return "better" if improved else "worse"


def _to_dict(estimates: _Estimates) -> dict[str, Any]:
    """Round estimates for JSON, in which an open bound is null."""

    def rounded(estimate: Estimate) -> dict[str, float | None]:
        fields = asdict(estimate).items()
        return {name: round(value, 4) if math.isfinite(value) else None for name, value in fields}

    return {metric: rounded(each) if each else None for metric, each in estimates.items()}
