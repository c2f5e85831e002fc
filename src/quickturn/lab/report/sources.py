"""Reads the requests that a report is about: a server's traces, or a probe's saved results."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from quickturn.lab.probe.results import (
    MAX_CONCURRENCY,
    TRACED_APIS,
    ProbeRun,
    ProbeSample,
    printable,
    read_runs,
)
from quickturn.lab.report.periods import Period
from quickturn.lab.report.wording import API_NAMES
from quickturn.runtime.context import STAGES
from quickturn.runtime.errors import InputError, describe_os_error
from quickturn.runtime.record import Api, Outcome, Record
from quickturn.runtime.telemetry.store import FILE_NAME, USER_DAY, Rows, TraceStore, rows_of

Column: TypeAlias = NDArray[Any]

_SQLITE_HEADER = b"SQLite format 3\0"
_LARGEST_NUMBER = 4e9  # in a probe's file, which may be edited: a wait in ms, or a Unix time


class RequestColumns:
    """A selection of trace rows, read a column at a time, as in `requests["wait_ms"]`.

    Copying a million whole rows for each selection would cost far more.
    """

    def __init__(self, rows: Rows, indices: Column | None = None) -> None:
        self._rows = rows
        self._indices = np.arange(len(rows)) if indices is None else indices
        self._columns: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._rows[name][self._indices]
        return self._columns[name]

    def pick(self, chosen: Column | slice) -> "RequestColumns":
        """Select some of the requests, by a mask, indices or a slice."""
        return RequestColumns(self._rows, self._indices[chosen])

    def ended(self, outcome: Outcome) -> Column:
        """Return a mask of the requests with this outcome."""
        return np.equal(self["outcome"], outcome.value)

    @cached_property
    def answered(self) -> Column:
        """A mask of the requests whose wait ended in an answer, as in `Record.answered`."""
        is_timed: Column = np.isfinite(self["perceived_ms"]) & np.isfinite(self["wait_ms"])
        return is_timed & (self["outcome"] < Outcome.REFUSED.value)

    @cached_property
    def waits_ms(self) -> Column:
        """The waits of the answered requests, in ascending order."""
        return np.sort(self["wait_ms"][self.answered])

    def median(self, name: str) -> float:
        """Return a column's median. If it was never measured that is NaN, which fails any test."""
        values = self[name][np.isfinite(self[name])]
        return float(np.median(values)) if len(values) else math.nan


@dataclass(frozen=True)
class Series:
    """Requests that are alike enough to share a distribution: one API's, or one run of a probe."""

    label: str
    api: Api
    requests: RequestColumns
    failures: dict[str, int]  # by cause


@dataclass(frozen=True)
class ReportSource:
    """The requests of one trace store or one saved probe, within a period."""

    name: str
    period: Period
    series: list[Series]
    systems: dict[str, RequestColumns]  # what objectives are judged on: a server, or each URL
    user_days: Rows = field(default_factory=lambda: np.empty(0, USER_DAY))


def read_source(path: Path, period: Period, *, with_users: bool = True) -> ReportSource:
    """Read a home folder, its trace store, or a probe's JSON. An empty period is refused."""
    if path.is_dir() or _is_store(path):
        store = TraceStore(path / FILE_NAME if path.is_dir() else path)
        source = from_rows(store.read(period.since_s, period.until_s), str(path), period)
        if with_users:
            source = replace(source, user_days=store.user_days())
    else:
        source = _read_probe(path, period)
    if source.series:
        return source
    if math.isfinite(period.since_s) or math.isfinite(period.until_s):
        raise InputError(f"{path} has no requests from that time.")
    raise no_requests(path)


def no_requests(path: Path) -> InputError:
    """Return the error for a home in which nothing has been recorded."""
    return InputError(f"{path} has no requests yet. `quickturn serve` records them as it answers.")


def from_rows(rows: Rows, name: str, period: Period) -> ReportSource:
    """Make a source from a server's trace rows, with a series for each API that has any."""
    everything = RequestColumns(rows)
    series = []
    for api, label in API_NAMES.items():
        requests = everything.pick(everything["api"] == api.value)
        if len(requests):
            series.append(Series(label, api, requests, _failures_by_cause(requests)))
    return ReportSource(name, period, series, {"": everything})


def _is_store(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return path.suffix == ".db" or file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    except OSError as error:
        raise InputError(f"Cannot read {path}: {describe_os_error(error)}.") from None


def _failures_by_cause(requests: RequestColumns) -> dict[str, int]:
    failed = requests.pick(requests.ended(Outcome.FAILED))
    arrived = np.isfinite(failed["server_ms"])
    causes = Counter({"never arrived": int(np.count_nonzero(~arrived))})
    statuses, counts = np.unique(failed["status"][arrived], return_counts=True)
    for status, count in zip(statuses, counts, strict=True):
        cause = f"HTTP {status}" if status >= 400 else "broken reply"
        causes[cause] += int(count)
    return {cause: count for cause, count in causes.items() if count}


def _read_probe(path: Path, period: Period) -> ReportSource:
    """Make a series of each run. An endpoint's runs form one system, so a sweep shows capacity."""
    runs = read_runs(path)
    targets = {_join_printable(run.url, run.model) for run in runs}
    series = []
    rows_by_system = defaultdict[str, list[Rows]](list)
    for run in runs:
        samples = [
            sample
            for sample in run.samples
            if period.since_s <= _time_s(sample, run) < period.until_s
        ]
        if not samples:
            continue
        api = TRACED_APIS[run.kind]
        connect_ms = _bounded(float(np.median(run.values("connect_ms") or [0])))
        rows = rows_of([_record_of(sample, run, connect_ms) for sample in samples])
        failures = Counter(printable(sample.failure) for sample in samples if sample.failure)
        label = run.title if len(targets) > 1 else f"{API_NAMES[api]}, {run.conditions}"
        series.append(Series(printable(label), api, RequestColumns(rows), dict(failures)))
        network = None if run.network == "none" else f"over {run.network}"
        rows_by_system[_join_printable(run.url, run.model, network)].append(rows)
    systems = {
        system: RequestColumns(np.concatenate(parts)) for system, parts in rows_by_system.items()
    }
    name = str(path) if len(targets) > 1 else f"{path} ({targets.pop()})"
    return ReportSource(name, period, series, systems)


def _record_of(sample: ProbeSample, run: ProbeRun, connect_ms: float) -> Record:
    """Turn a probe's sample into the record that a server would have stored."""
    record = Record(_time_s(sample, run), api=TRACED_APIS[run.kind])
    if re.fullmatch("[0-9a-f]{32}", sample.trace_id):
        record.trace_high, record.trace_low = divmod(int(sample.trace_id, 16), 1 << 64)
    record.requests = min(max(run.concurrency or 0, 0), MAX_CONCURRENCY)
    record.calls = record.requests
    if sample.failure or run.headline not in sample.ms:
        record.outcome = Outcome.FAILED
        return record
    wait_ms = _bounded(sample.ms[run.headline])
    record.wait_ms = wait_ms
    record.perceived_ms = wait_ms
    record.total_ms = _bounded(sample.ms.get("total_ms", wait_ms))
    record.tokens_out = int(_bounded(sample.counts.get("tokens", 0)))
    record.reported = True
    record.rtt_ms = connect_ms
    record.busy_ms = math.nan
    if sample.traced and "total" in sample.server_ms:
        for stage in STAGES:
            setattr(record, f"{stage}_ms", _bounded(sample.server_ms.get(stage, 0)))
        record.server_ms = _bounded(sample.server_ms["total"])
        record.network_ms = max(wait_ms - record.server_ms, 0)
    else:  # of another server, all that shows is that connecting takes one round trip
        record.network_ms = min(connect_ms, wait_ms)
    return record


def _join_printable(*parts: str | None) -> str:
    return printable(" ".join(part for part in parts if part))


def _time_s(sample: ProbeSample, run: ProbeRun) -> float:
    return _bounded(run.started_at + sample.due_s)


def _bounded(value: float) -> float:
    return min(max(value, 0), _LARGEST_NUMBER)
