"""Everything that a report says."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from quickturn.lab.report import diagnosis as breakdown
from quickturn.lab.report.diagnosis import (
    Bottleneck,
    Breakdown,
    WaitChange,
    Waterfall,
    compare,
    find_bottleneck,
)
from quickturn.lab.report.figures import (
    CALL_OBJECTIVE,
    FEWEST,
    HEADLINE_DAYS,
    Cost,
    Histogram,
    ObjectiveCapacity,
    Prices,
    Retention,
    TimeSlice,
    WaitBand,
    bands,
    costs,
    histogram,
    judge,
    retention,
    timeline,
)
from quickturn.lab.report.sources import ReportSource, Series, earlier_of
from quickturn.lab.report.wording import (
    FIRST_OUTPUTS,
    PART_NAMES,
    counted,
    duration,
    moment,
    money,
    percent,
    signed,
)
from quickturn.lab.statistics import Summary, summarise
from quickturn.runtime.telemetry.objectives import Objective
from quickturn.runtime.telemetry.record import Api, Outcome

_PATIENCE_MS = 5000  # past this, a wait is a job that nobody watches
_THREADS = 4


@dataclass(frozen=True)
class Diagnosis:
    typical: Breakdown
    slow: Breakdown
    bottleneck: Bottleneck  # of the slow requests
    typical_bottleneck: Bottleneck
    slowest: list[Waterfall]


@dataclass(frozen=True)
class ReportSection:
    label: str
    api: str
    measure: str  # what the wait ends with
    count: int
    outcomes: dict[str, int]
    failures: dict[str, int]
    reported: int  # requests whose client told its own time
    wait: Summary | None  # of the answered requests, in milliseconds
    total: Summary | None
    histogram: Histogram | None
    timeline: list[TimeSlice]
    diagnosis: Diagnosis | None
    change: WaitChange | None
    bands: list[WaitBand]
    cost: Cost | None


@dataclass(frozen=True)
class ReportScope:
    name: str
    count: int
    first_s: float
    last_s: float


@dataclass(frozen=True)
class Findings:
    source: ReportScope
    before: ReportScope | None
    sections: list[ReportSection]  # the one with the most waiting comes first
    objectives: list[ObjectiveCapacity]
    retention: Retention | None


def examine(
    source: ReportSource,
    before: ReportSource | None = None,
    objectives: Sequence[Objective] = (),
    prices: Prices | None = None,
) -> Findings:
    """Each source has at least one request. It blocks for about a second for each million."""
    if not any(each.apis == (Api.VOICE,) and each.column for each in objectives):
        objectives = [*objectives, Objective.parse(CALL_OBJECTIVE)]
    with ThreadPoolExecutor(_THREADS) as threads:  # NumPy lets go of the interpreter's lock
        kept = threads.submit(retention, source.user_days, source.period, time.time())
        judged = [
            threads.submit(judge, objective, *system)
            for objective in objectives
            for system in source.systems.items()
        ]
        priced = zip(source.series, costs(source.series, prices or {}), strict=True)
        sections = []
        for series, cost in sorted(priced, key=lambda pair: _waiting_ms(pair[0]), reverse=True):
            earlier = earlier_of(series, source.series, before.series) if before else None
            sections.append(threads.submit(_section, series, earlier, cost))
    return Findings(
        _scope(source),
        _scope(before) if before else None,
        [section.result() for section in sections],
        [judgement for each in judged if (judgement := each.result())],
        kept.result(),
    )


def _waiting_ms(series: Series) -> tuple[float, float]:
    """A failure weighs as much as the longest wait. The whole waits settle a tie."""
    waits_ms, failed = series.requests.waits_ms, sum(series.failures.values())
    watched_ms = np.minimum(waits_ms, _PATIENCE_MS).sum(dtype=float) + failed * _PATIENCE_MS
    return float(watched_ms), float(waits_ms.sum(dtype=float))


def _scope(source: ReportSource) -> ReportScope:
    times_s = np.concatenate([series.requests["time_s"] for series in source.series])
    return ReportScope(source.name, len(times_s), float(times_s.min()), float(times_s.max()))


def _section(series: Series, earlier: Series | None, cost: Cost | None) -> ReportSection:
    requests, diagnosis = series.requests, _diagnosis(series)
    waits_ms, totals_ms = requests.waits_ms, requests["total_ms"]
    outcomes = {outcome.name.lower(): int(requests.ended(outcome).sum()) for outcome in Outcome}
    before_ms = earlier.requests.waits_ms if earlier else None
    breakdowns = (diagnosis.typical, diagnosis.slow) if diagnosis else None
    return ReportSection(
        series.label,
        series.api.name.lower(),
        FIRST_OUTPUTS.get(series.api, "reply"),
        len(requests),
        outcomes,
        series.failures,
        int(requests["reported"].sum()),
        summarise(waits_ms),
        summarise(totals_ms[requests.ended(Outcome.COMPLETED) & np.isfinite(totals_ms)]),
        histogram(waits_ms, before_ms) if len(waits_ms) else None,
        timeline(requests),
        diagnosis,
        compare(earlier, series, breakdowns) if earlier else None,
        bands(requests),
        cost,
    )


def _diagnosis(series: Series) -> Diagnosis | None:
    if not len(ranking := breakdown.ranked(series.requests)):
        return None
    typical, slow = breakdown.typical(ranking), breakdown.slow(ranking)
    usual, worst = breakdown.break_down(typical), breakdown.break_down(slow)
    return Diagnosis(
        usual,
        worst,
        find_bottleneck(series.api, slow, worst),
        find_bottleneck(series.api, typical, usual),
        breakdown.waterfalls(ranking),
    )


_SWEEP = "`quickturn probe URL --concurrency 1,2,4,8` tries more."


def verdict(findings: Findings) -> list[tuple[str, str]]:
    """Each line has a label. Backticks mark what is typed."""
    lines = list(headline(findings))
    for section in findings.sections:
        lines.append(("Requests", f"{section.label}: {state(section)}"))
    if findings.before:
        lines += [("Change", text) for text in _changes(findings.sections)]
    lines += [("Objective", judged(each)) for each in findings.objectives]
    for each in findings.objectives:
        if each.counts == "call" or (each.unit == "ms" and len(each.loads) > 1):
            lines.append(("Capacity", held(each)))
    if findings.retention:
        lines.append(("Retention", retained(findings.retention)))
    if priced := [(each.label, each.cost) for each in findings.sections if each.cost]:
        amounts = ", ".join(f"{label} {money(cost.per_1000)}" for label, cost in priced)
        lines.append(("Cost", f"For 1,000 requests: {amounts}."))
    return lines


def headline(findings: Findings) -> Iterator[tuple[str, str]]:
    section = findings.sections[0]
    if (failed := section.outcomes["failed"]) * 2 > section.count:
        yield "Failing", f"{section.label}: {failed:,} of {counted(section.count, 'request')}."
    if not (found := section.diagnosis):
        return
    where = f" for {section.label}" if len(findings.sections) > 1 else ""
    yield "Bottleneck", blamed(found.bottleneck, f"the slow requests{where}")
    yield "Fix", " ".join(found.bottleneck.remedies)
    if found.typical_bottleneck.part != found.bottleneck.part:
        yield "Otherwise", blamed(found.typical_bottleneck, "a typical request")
        yield "Fix", " ".join(found.typical_bottleneck.remedies)


def blamed(found: Bottleneck, where: str) -> str:
    name = (
        "unpacking the upload" if found.cause == "upload" != found.part else PART_NAMES[found.part]
    )
    share = f"{percent(min(found.share, 1))} of the wait in {where} ({duration(found.ms)})"
    return " ".join([f"It is {name}: {share}.", *found.evidence])


def covered(scope: ReportScope) -> str:
    span = f"{moment(scope.first_s)} to {moment(scope.last_s)} {moment(scope.last_s, '%Z')}"
    return f"{counted(scope.count, 'request')} in {scope.name}, {span}"


def state(section: ReportSection) -> str:
    said = f"{section.count:,}, none answered"
    if wait := section.wait:
        times = f"p50 {duration(wait.p50)}, p95 {duration(wait.p95)}"
        said = f"{section.count:,}, {section.measure} {times}"
    if section.diagnosis:
        said += f" ({PART_NAMES[section.diagnosis.bottleneck.part]})"
    for cause, count in section.failures.items():
        said += f"; {count:,} failed ({cause})"
    if refused := section.outcomes["refused"]:
        said += f"; {refused:,} refused"
    return f"{said}."


def _changes(sections: list[ReportSection]) -> Iterator[str]:
    compared = [(section, section.change) for section in sections if section.change]
    if not compared:
        yield "Before and after have no kind of request in common."
    steady = []
    for section, change in compared:
        if change.clear or not change.differences_ms or section is sections[0]:
            yield f"{section.label}: {_changed(section, change)}"
        else:
            steady.append(section.label)
    if steady:
        yield f"{', '.join(steady)}: no clear change."


def _changed(section: ReportSection, change: WaitChange) -> str:
    said = []
    for name, moved in change.differences_ms.items():
        then, now = (duration(getattr(side, name)) for side in (change.wait, section.wait))
        word = "slower" if moved.value > 0 else "faster"
        said.append(
            f"{name} {then} to {now}, {word if name in change.clear else 'no clear change'}"
        )
    said = said or ["too few answers to compare"]
    if change.part:
        said.append(f"most of all {PART_NAMES[change.part]} ({signed(change.part_ms)})")
    if change.failed.value or section.failures:
        failing = section.outcomes["failed"] / section.count
        said.append(f"failures {percent(change.failed.value)} to {percent(failing)}")
    return f"{'; '.join(said)}."


def figure(value: float | None, unit: str) -> str:
    if value is None:
        return "no answer"
    return duration(value) if unit == "ms" else percent(value / 100)


def judged(each: ObjectiveCapacity) -> str:
    found = f"{figure(each.value, each.unit)} over {counted(each.count, 'request')}"
    where = f" by {each.system}" if each.system else ""
    return f"'{each.objective}' is {'met' if each.met else 'missed'}{where}: {found}."


def held(each: ObjectiveCapacity) -> str:
    who, within = each.system or "This machine", f"within '{each.objective}'"
    if each.holds is None:
        return f"Unknown: no number of {each.counts}s at once has {FEWEST} requests. {_SWEEP}"
    most = f"{counted(each.holds, each.counts)} at once"
    if each.misses_at is None:
        return f"{who} holds at least {most} {within}. {_SWEEP}"
    if not each.holds:
        return f"{who} is not {within} even with {counted(each.misses_at, each.counts)} at once."
    return f"{who} holds {most} {within}, and misses it with {each.misses_at:,}."


def retained(found: Retention) -> str:
    said = [
        f"{percent(back.on_the_day.value)} of {back.users:,} were back on day {day}"
        if (back := found.days.get(day))
        else f"day {day} is not reached yet"
        for day in HEADLINE_DAYS
    ]
    return f"{counted(found.users, 'new user')}: {'; '.join(said)}."
