"""Everything that a report says: as plain data from `examine`, and as sentences from `verdict`.

The dataclasses' fields are the keys of `quickturn report --json`.
"""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from quickturn.lab.report.diagnosis import Bottleneck, Diagnosis, WaitChange, compare, diagnose
from quickturn.lab.report.figures import (
    FEWEST_AT_LOAD,
    HEADLINE_DAYS,
    Cost,
    Histogram,
    ObjectiveCapacity,
    Prices,
    Retention,
    TimeSlice,
    WaitBand,
    bands,
    capacity,
    costs,
    histogram,
    retention,
    timeline,
)
from quickturn.lab.report.sources import ReportSource, Series
from quickturn.lab.report.wording import (
    FIRST_OUTPUTS,
    PART_NAMES,
    counted,
    duration,
    moment,
    money,
    objective_value,
    percent,
    signed,
)
from quickturn.lab.statistics import Summary, summarise
from quickturn.runtime.objectives import Objective
from quickturn.runtime.record import Api, Outcome

CALL_OBJECTIVE = "p95 first sound under 1.5 s"  # where the user has set none for calls
_WATCHED_MS = 5000  # past this, a wait is a job that nobody watches
_THREADS = 4
_SWEEP_ADVICE = "`quickturn probe URL --concurrency 1,2,4,8` tries more."


@dataclass(frozen=True)
class ReportSection:
    """The findings about one series: an API, or a run of a probe."""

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
    """Which requests were examined: their source, their number and their first and last times."""

    name: str
    count: int
    first_s: float
    last_s: float


@dataclass(frozen=True)
class Findings:
    """A whole report, as plain data."""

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
    """Examine a source, and compare it with an earlier one if that is given.

    Each must have a request. It blocks for about a second for each million.
    """
    if not any(each.apis == (Api.VOICE,) and each.column for each in objectives):
        objectives = [*objectives, Objective.parse(CALL_OBJECTIVE)]
    with ThreadPoolExecutor(_THREADS) as threads:  # NumPy lets go of the interpreter's lock
        retained = threads.submit(retention, source.user_days, source.period, time.time())
        judged = [
            threads.submit(capacity, objective, system, requests)
            for objective in objectives
            for system, requests in source.systems.items()
        ]
        priced = zip(source.series, costs(source.series, prices or {}), strict=True)
        sections = []
        for series, cost in sorted(priced, key=lambda pair: _waiting_ms(pair[0]), reverse=True):
            earlier = _counterpart(series, source.series, before.series) if before else None
            sections.append(threads.submit(_section, series, earlier, cost))
    capacities = [future.result() for future in judged]
    return Findings(
        source=_scope(source),
        before=_scope(before) if before else None,
        sections=[future.result() for future in sections],
        objectives=[each for each in capacities if each],
        retention=retained.result(),
    )


def _waiting_ms(series: Series) -> tuple[float, float]:
    """Rank a series by the time that its users watched it, and in a tie by its whole waits.

    A failure weighs as much as the longest watched wait.
    """
    waits_ms = series.requests.waits_ms
    failed = sum(series.failures.values())
    watched_ms = np.minimum(waits_ms, _WATCHED_MS).sum(dtype=float) + failed * _WATCHED_MS
    return float(watched_ms), float(waits_ms.sum(dtype=float))


def _counterpart(series: Series, after: list[Series], before: list[Series]) -> Series | None:
    """Find the earlier series of the same API with the same label, or else in the same place."""
    later = [each for each in after if each.api is series.api]
    earlier = [each for each in before if each.api is series.api]
    for each in earlier:
        if each.label == series.label:
            return each
    if len(earlier) == 1:
        return earlier[0]
    return earlier[later.index(series)] if len(later) == len(earlier) else None


def _scope(source: ReportSource) -> ReportScope:
    times_s = np.concatenate([series.requests["time_s"] for series in source.series])
    return ReportScope(source.name, len(times_s), float(times_s.min()), float(times_s.max()))


def _section(series: Series, earlier: Series | None, cost: Cost | None) -> ReportSection:
    requests = series.requests
    waits_ms = requests.waits_ms
    totals_ms = requests["total_ms"]
    before_ms = earlier.requests.waits_ms if earlier else None
    diagnosis = diagnose(series)
    return ReportSection(
        label=series.label,
        api=series.api.name.lower(),
        measure=FIRST_OUTPUTS.get(series.api, "reply"),
        count=len(requests),
        outcomes={each.name.lower(): int(requests.ended(each).sum()) for each in Outcome},
        failures=series.failures,
        reported=int(requests["reported"].sum()),
        wait=summarise(waits_ms),
        total=summarise(totals_ms[requests.ended(Outcome.COMPLETED) & np.isfinite(totals_ms)]),
        histogram=histogram(waits_ms, before_ms) if len(waits_ms) else None,
        timeline=timeline(requests),
        diagnosis=diagnosis,
        change=compare(earlier, series, diagnosis) if earlier else None,
        bands=bands(requests),
        cost=cost,
    )


def verdict(findings: Findings) -> list[tuple[str, str]]:
    """Put the findings in a few sentences, each with a label. Backticks mark what is typed."""
    lines = list(_headline(findings))
    for section in findings.sections:
        lines.append(("Requests", f"{section.label}: {describe_section(section)}"))
    if findings.before:
        lines += [("Change", text) for text in _describe_changes(findings.sections)]
    lines += [("Objective", _describe_objective(each)) for each in findings.objectives]
    for each in findings.objectives:
        if each.counts == "call" or (each.unit == "ms" and len(each.loads) > 1):
            lines.append(("Capacity", describe_capacity(each)))
    if findings.retention:
        lines.append(("Retention", describe_retention(findings.retention)))
    amounts = [
        f"{each.label} {money(each.cost.per_1000)}" for each in findings.sections if each.cost
    ]
    if amounts:
        lines.append(("Cost", f"For 1,000 requests: {', '.join(amounts)}."))
    return lines


def _headline(findings: Findings) -> Iterator[tuple[str, str]]:
    """Yield the bottleneck of the section with the most waiting, and what to do about it."""
    section = findings.sections[0]
    failed = section.outcomes["failed"]
    if failed * 2 > section.count:
        yield "Failing", f"{section.label}: {failed:,} of {counted(section.count, 'request')}."
    if not section.diagnosis:
        return
    slow = section.diagnosis.bottleneck
    typical = section.diagnosis.typical_bottleneck
    where = f" for {section.label}" if len(findings.sections) > 1 else ""
    yield "Bottleneck", describe_bottleneck(slow, f"the slow requests{where}")
    yield "Fix", " ".join(slow.remedies)
    if typical.part != slow.part:
        yield "Otherwise", describe_bottleneck(typical, "a typical request")
        yield "Fix", " ".join(typical.remedies)


def describe_bottleneck(bottleneck: Bottleneck, where: str) -> str:
    """Name a bottleneck, its share of the wait in `where`, and the evidence."""
    name = PART_NAMES[bottleneck.part]
    if bottleneck.cause == "upload" and bottleneck.part != "upload":
        name = "unpacking the upload"
    share = percent(min(bottleneck.share, 1))
    finding = f"It is {name}: {share} of the wait in {where} ({duration(bottleneck.ms)})."
    return " ".join([finding, *bottleneck.evidence])


def describe_scope(scope: ReportScope) -> str:
    """Say how many requests were examined, from where and from when."""
    span = f"{moment(scope.first_s)} to {moment(scope.last_s)} {moment(scope.last_s, '%Z')}"
    return f"{counted(scope.count, 'request')} in {scope.name}, {span}"


def describe_section(section: ReportSection) -> str:
    """Sum up a section in one line: its count, waits, bottleneck and failures."""
    text = f"{section.count:,}, none answered"
    if wait := section.wait:
        times = f"p50 {duration(wait.p50)}, p95 {duration(wait.p95)}"
        text = f"{section.count:,}, {section.measure} {times}"
    if section.diagnosis:
        text += f" ({PART_NAMES[section.diagnosis.bottleneck.part]})"
    for cause, count in section.failures.items():
        text += f"; {count:,} failed ({cause})"
    if refused := section.outcomes["refused"]:
        text += f"; {refused:,} refused"
    return f"{text}."


def _describe_changes(sections: list[ReportSection]) -> Iterator[str]:
    compared = [(section, section.change) for section in sections if section.change]
    if not compared:
        yield "Before and after have no kind of request in common."
    steady = []
    for section, change in compared:
        if change.clear or not change.differences_ms or section is sections[0]:
            yield f"{section.label}: {_describe_change(section, change)}"
        else:
            steady.append(section.label)
    if steady:
        yield f"{', '.join(steady)}: no clear change."


def _describe_change(section: ReportSection, change: WaitChange) -> str:
    clauses = []
    for name, moved in change.differences_ms.items():
        before = duration(getattr(change.wait, name))
        after = duration(getattr(section.wait, name))
        direction = "no clear change"
        if name in change.clear:
            direction = "slower" if moved.value > 0 else "faster"
        clauses.append(f"{name} {before} to {after}, {direction}")
    if not clauses:
        clauses.append("too few answers to compare")
    if change.part:
        clauses.append(f"most of all {PART_NAMES[change.part]} ({signed(change.part_ms)})")
    if change.failed.value or section.failures:
        failed_share = section.outcomes["failed"] / section.count
        clauses.append(f"failures {percent(change.failed.value)} to {percent(failed_share)}")
    return f"{'; '.join(clauses)}."


def _describe_objective(judged: ObjectiveCapacity) -> str:
    state = "met" if judged.met else "missed"
    by_whom = f" by {judged.system}" if judged.system else ""
    figure = f"{objective_value(judged.value, judged.unit)} over {counted(judged.count, 'request')}"
    return f"'{judged.objective}' is {state}{by_whom}: {figure}."


def describe_capacity(judged: ObjectiveCapacity) -> str:
    """Say how many calls or requests at once a system holds within an objective."""
    if judged.holds is None:
        unknown = f"no number of {judged.counts}s at once has {FEWEST_AT_LOAD} requests"
        return f"Unknown: {unknown}. {_SWEEP_ADVICE}"
    who = judged.system or "This machine"
    within = f"within '{judged.objective}'"
    most = f"{counted(judged.holds, judged.counts)} at once"
    if judged.misses_at is None:
        return f"{who} holds at least {most} {within}. {_SWEEP_ADVICE}"
    if not judged.holds:
        fewest = counted(judged.misses_at, judged.counts)
        return f"{who} is not {within} even with {fewest} at once."
    return f"{who} holds {most} {within}, and misses it with {judged.misses_at:,}."


def describe_retention(retained: Retention) -> str:
    """Say how many new users there were, and how many were back on each of `HEADLINE_DAYS`."""
    clauses = []
    for day in HEADLINE_DAYS:
        if returns := retained.days.get(day):
            share = percent(returns.on_the_day.value)
            clauses.append(f"{share} of {returns.users:,} were back on day {day}")
        else:
            clauses.append(f"day {day} is not reached yet")
    return f"{counted(retained.users, 'new user')}: {'; '.join(clauses)}."
