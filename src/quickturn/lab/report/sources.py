"""The requests that a report is about."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from quickturn.lab.probe.results import EndpointKind, ProbeRun, ProbeSample, printable, read_runs
from quickturn.lab.probe.running import MAX_CONCURRENCY
from quickturn.lab.probe.table import conditions, describe
from quickturn.lab.report.periods import Period
from quickturn.lab.report.wording import API_NAMES
from quickturn.runtime.errors import InputError
from quickturn.runtime.spans import STAGES
from quickturn.runtime.telemetry.record import Api, Outcome, Record
from quickturn.runtime.telemetry.store import FILE_NAME, USER_DAY, Rows, TraceStore, rows_of

Column: TypeAlias = NDArray[Any]


class RequestColumns:
    def __init__(self, rows: Rows, places: Column | None = None) -> None:
        self._rows = rows
        self._places = np.arange(len(rows)) if places is None else places
        self._columns: dict[str, Column] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._rows[name][self._places]
        return self._columns[name]

    def pick(self, chosen: Column | slice) -> "RequestColumns":
        """By a mask, or by positions."""
        return RequestColumns(self._rows, self._places[chosen])

    def ended(self, outcome: Outcome) -> Column:
        return np.equal(self["outcome"], outcome.value)

    @cached_property
    def answered(self) -> Column:
        """As `Record.answered`: a quick failure is no quick reply."""
        timed: Column = np.isfinite(self["perceived_ms"]) & np.isfinite(self["wait_ms"])
        return timed & (self["outcome"] < Outcome.REFUSED.value)

    @cached_property
    def waits_ms(self) -> Column:
        """Of the answered ones, in ascending order."""
        return np.sort(self["wait_ms"][self.answered])

    def median(self, name: str) -> float:
        """NaN if it was never measured, which fails every comparison."""
        values = self[name][np.isfinite(self[name])]
        return float(np.median(values)) if len(values) else float("nan")


@dataclass(frozen=True)
class Series:
    label: str
    api: Api
    requests: RequestColumns
    failures: dict[str, int]  # by cause


def earlier_of(series: Series, after: list[Series], before: list[Series]) -> Series | None:
    """The one with its label, or else the one in its place among those of its API."""
    ours, theirs = ([one for one in side if one.api is series.api] for side in (after, before))
    if namesake := next((one for one in theirs if one.label == series.label), None):
        return namesake
    if len(theirs) == 1:
        return theirs[0]
    return theirs[ours.index(series)] if len(ours) == len(theirs) else None


_APIS: dict[EndpointKind, Api] = {
    "chat": Api.CHAT,
    "transcription": Api.TRANSCRIPTION,
    "speech": Api.SPEECH,
    "realtime": Api.VOICE,
    "libretranslate": Api.TRANSLATION,
    "deepl": Api.TRANSLATION,
}
_MOST = 4e9  # milliseconds of a wait, or seconds since 1970: what an edited file is held to


def read_probe(path: Path, period: Period) -> tuple[str, list[Series], dict[str, RequestColumns]]:
    """Its name, each run, and the runs of each endpoint together, as a sweep's capacity needs."""
    series, endpoints, runs = [], defaultdict[str, list[Rows]](list), read_runs(path)
    target, *others = {printable(" ".join(filter(None, (run.url, run.model)))) for run in runs}
    for run in runs:
        samples = [s for s in run.samples if period.since_s <= _time_s(s, run) < period.until_s]
        if not samples:
            continue
        connect_ms = _bounded(float(np.median(run.values("connect_ms") or [0])))
        rows = rows_of([_record(sample, run, connect_ms) for sample in samples])
        failures = Counter(printable(sample.failure) for sample in samples if sample.failure)
        short = f"{API_NAMES[_APIS[run.kind]]}, {conditions(run)}"
        label = printable(describe(run) if others else short)
        series.append(Series(label, _APIS[run.kind], RequestColumns(rows), dict(failures)))
        network = None if run.network == "none" else f"over {run.network}"
        endpoints[printable(" ".join(filter(None, (run.url, run.model, network))))].append(rows)
    systems = {name: RequestColumns(np.concatenate(parts)) for name, parts in endpoints.items()}
    return str(path) if others else f"{path} ({target})", series, systems


def _record(sample: ProbeSample, run: ProbeRun, connect_ms: float) -> Record:
    trace_id = int(sample.trace_id, 16) if re.fullmatch("[0-9a-f]{32}", sample.trace_id) else 0
    record = Record(_time_s(sample, run), *divmod(trace_id, 1 << 64), api=_APIS[run.kind])
    record.calls = record.requests = min(max(run.concurrency or 0, 0), MAX_CONCURRENCY)
    if sample.failure or run.headline not in sample.ms:
        record.outcome = Outcome.FAILED
        return record
    record.wait_ms = record.perceived_ms = wait_ms = _bounded(sample.ms[run.headline])
    record.total_ms = _bounded(sample.ms.get("total_ms", wait_ms))
    record.tokens_out = int(_bounded(sample.counts.get("tokens", 0)))
    record.reported, record.rtt_ms, record.busy_ms = True, connect_ms, math.nan
    if sample.traced and "total" in sample.server_ms:
        for stage in STAGES:
            setattr(record, f"{stage}_ms", _bounded(sample.server_ms.get(stage, 0)))
        record.server_ms = _bounded(sample.server_ms["total"])
        record.network_ms = max(wait_ms - record.server_ms, 0)
    else:  # of another server, all that shows is that connecting takes one round trip
        record.network_ms = min(connect_ms, wait_ms)
    return record


def _time_s(sample: ProbeSample, run: ProbeRun) -> float:
    return _bounded(run.started_at + sample.due_s)


def _bounded(value: float) -> float:
    return min(max(value, 0), _MOST)


_SQLITE_HEADER = b"SQLite format 3\0"


@dataclass(frozen=True)
class ReportSource:
    name: str
    period: Period
    series: list[Series]
    systems: dict[
        str, RequestColumns
    ]  # what an objective is judged on: a server, or each probed URL
    user_days: Rows = field(default_factory=lambda: np.empty(0, USER_DAY))


def read_source(path: Path, period: Period, *, with_users: bool = True) -> ReportSource:
    """`path` is a home folder, its trace store, or the JSON of a probe."""
    if path.is_dir() or _is_store(path):
        store = TraceStore(path / FILE_NAME if path.is_dir() else path)
        source = from_rows(store.read(period.since_s, period.until_s), str(path), period)
        source = replace(source, user_days=store.user_days()) if with_users else source
    else:
        # it brings a table library with it

        name, series, systems = read_probe(path, period)
        source = ReportSource(name, period, series, systems)
    if source.series:
        return source
    if math.isfinite(period.since_s) or math.isfinite(period.until_s):
        raise InputError(f"{path} has no requests from that time.")
    raise no_requests(path)


def no_requests(path: Path) -> InputError:
    return InputError(f"{path} has no requests yet. `quickturn serve` records them as it answers.")


def from_rows(rows: Rows, name: str, period: Period) -> ReportSource:
    everything = RequestColumns(rows)
    series = []
    for api, label in API_NAMES.items():
        if len(requests := everything.pick(everything["api"] == api.value)):
            series.append(Series(label, api, requests, _failures(requests)))
    return ReportSource(name, period, series, {"": everything})


def _failures(requests: RequestColumns) -> dict[str, int]:
    failed = requests.pick(requests.ended(Outcome.FAILED))
    arrived = np.isfinite(failed["server_ms"])
    named = {"never arrived": int((~arrived).sum())}
    for status, count in zip(
        *np.unique(failed["status"][arrived], return_counts=True), strict=True
    ):
        name = f"HTTP {status}" if status >= 400 else "broken reply"
        named[name] = named.get(name, 0) + int(count)
    return {name: count for name, count in named.items() if count}


def _is_store(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return path.suffix == ".db" or file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    except OSError as error:
        raise InputError(f"Cannot read {path}: {str(error.strerror).lower()}.") from None
