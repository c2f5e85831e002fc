"""A report's statistics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from quickturn.lab.report.periods import Period
from quickturn.lab.report.sources import Column, RequestColumns, Series
from quickturn.lab.statistics import Estimate, proportion
from quickturn.runtime.errors import InputError
from quickturn.runtime.telemetry.objectives import Objective
from quickturn.runtime.telemetry.record import Api, Outcome
from quickturn.runtime.telemetry.store import DAY_S, Rows

_BINS, _SLICES = 48, 48
_FEWEST_IN_SLICE = 5
_SHORTEST_MS = 0.1


@dataclass(frozen=True)
class Histogram:
    edges_ms: list[float]  # evenly spaced on a logarithmic scale
    counts: list[int]
    counts_before: list[int] | None


@dataclass(frozen=True)
class TimeSlice:
    time_s: float  # its middle
    count: int
    p50_ms: float
    p95_ms: float


def histogram(waits_ms: Column, before_ms: Column | None) -> Histogram:
    """Both are in ascending order, and the first is not empty."""
    sides = [waits_ms] if before_ms is None or not len(before_ms) else [waits_ms, before_ms]
    low = max(min(float(side[0]) for side in sides), _SHORTEST_MS) / 1.2
    high = max(*(float(side[-1]) for side in sides), low * 2) * 1.2
    edges = np.geomspace(low, high, min(_BINS, 12 + 2 * math.isqrt(len(waits_ms))) + 1)
    counts = [
        np.diff(np.searchsorted(side, edges[1:-1]), prepend=0, append=len(side)).tolist()
        for side in sides
    ]
    return Histogram(edges.tolist(), counts[0], counts[1] if len(counts) > 1 else None)


def timeline(requests: RequestColumns) -> list[TimeSlice]:
    """Equal slices of time. Those without an answered request are left out."""
    times_s, waits_ms = (requests[name][requests.answered] for name in ("time_s", "wait_ms"))
    slices = min(_SLICES, len(times_s) // _FEWEST_IN_SLICE)
    if slices < 3 or not (width_s := float(np.ptp(times_s)) / slices):
        return []
    start_s = float(times_s.min())
    numbers = np.minimum((times_s - start_s) / width_s, slices - 1).astype(np.uint8)
    return [
        TimeSlice(
            start_s + (key + 0.5) * width_s, len(part), *np.percentile(part, (50, 95)).tolist()
        )
        for key, part in grouped(numbers, waits_ms).items()
    ]


def grouped(keys: Column, values: Column) -> dict[int, Column]:
    """By ascending key. Keys of up to 16 bits are sorted in linear time."""
    order = np.argsort(keys, kind="stable")
    found, starts = np.unique(keys[order], return_index=True)
    return dict(zip(found.tolist(), np.split(values[order], starts)[1:], strict=True))


EDGES_MS = (0, 100, 250, 500, 1000, 2000, 4000)
_UNTIMED = len(EDGES_MS)


@dataclass(frozen=True)
class WaitBand:
    from_ms: int | None  # None for requests that failed or were never timed
    to_ms: int | None
    requests: int
    completed: Estimate | None
    retried: Estimate | None
    conversations: int  # a request outside any counts as one
    handed_off: Estimate | None


def bands(requests: RequestColumns) -> list[WaitBand]:
    """Refused requests are left out, as their waits are not the server's doing."""
    kept = ~requests.ended(Outcome.REFUSED)
    waits_ms = np.where(requests.ended(Outcome.FAILED), np.nan, requests["wait_ms"])[kept]
    numbers = _numbers(waits_ms)
    totals, completed, retried = (
        _tally(numbers, chosen)
        for chosen in (None, requests.ended(Outcome.COMPLETED)[kept], requests["retries"][kept] > 0)
    )
    means_ms, handoffs = _conversations(
        requests["session"][kept], waits_ms, requests["handoff"][kept]
    )
    numbers = _numbers(means_ms)
    conversations, handed = _tally(numbers, None), _tally(numbers, handoffs)
    edges = [*zip(EDGES_MS, [*EDGES_MS[1:], None], strict=True), (None, None)]
    return [
        WaitBand(
            *edges[number],
            count,
            _share(completed[number], count),
            _share(retried[number], count),
            conversations[number],
            _share(handed[number], conversations[number]),
        )
        for number, count in enumerate(totals)
        if count or conversations[number]
    ]


def _conversations(sessions: Column, waits_ms: Column, handoffs: Column) -> tuple[Column, Column]:
    """Each one's mean wait, and whether it was handed off.

    The turn that asks for a person is itself quick: it is the turns before it that were not.
    """
    alone = sessions == 0
    _, owners = np.unique(sessions[~alone], return_inverse=True)
    theirs_ms = waits_ms[~alone]
    with np.errstate(invalid="ignore"):
        timed = np.bincount(owners, np.isfinite(theirs_ms))
        means_ms = np.bincount(owners, np.nan_to_num(theirs_ms)) / timed
    handed = np.bincount(owners, handoffs[~alone]) > 0
    return np.concatenate([means_ms, waits_ms[alone]]), np.concatenate([handed, handoffs[alone]])


def _numbers(waits_ms: Column) -> Column:
    numbers = sum((waits_ms >= edge).view(np.uint8) for edge in EDGES_MS[1:])
    return np.where(np.isnan(waits_ms), _UNTIMED, numbers)


def _tally(numbers: Column, chosen: Column | None) -> list[int]:
    return [int(count) for count in np.bincount(numbers, chosen, _UNTIMED + 1)]


def _share(hits: int, count: int) -> Estimate | None:
    return proportion(hits, count) if count else None


CALL_OBJECTIVE = "p95 first sound under 1.5 s"  # where the user has set none for calls
FEWEST = 5  # requests at one load, for it to be judged

_CALLS = [Api.VOICE.value, Api.CAPTION.value, Api.INTERPRETING.value]
_HIGHEST_LOAD = 65_535


@dataclass(frozen=True)
class LoadLevel:
    at_once: int
    count: int
    value: float | None  # the objective's figure; None if every request failed
    missed: int  # requests that failed or were over the limit


@dataclass(frozen=True)
class ObjectiveCapacity:
    objective: str
    system: str  # a probe's endpoint; empty for traces
    unit: str  # of `limit` and of each `value`: ms or %
    limit: float
    count: int
    value: float | None
    met: bool
    counts: str  # what is under way at once: "call" or "request"
    loads: list[LoadLevel]
    holds: int | None  # None if no load has enough requests
    misses_at: int | None  # None if no load was too much


def judge(
    objective: Objective, system: str, everything: RequestColumns
) -> ObjectiveCapacity | None:
    applies = np.isin(everything["api"], [api.value for api in objective.apis], kind="table")
    requests = everything.pick(applies & ~everything.ended(Outcome.REFUSED))
    values, failed = _values(objective, requests), requests.ended(Outcome.FAILED)
    if not (known := ~np.isnan(values) | failed).any():
        return None
    counts = "call" if np.isin(requests["api"], _CALLS, kind="table").all() else "request"
    at_once = np.minimum(requests[f"{counts}s"], _HIGHEST_LOAD).astype(np.uint16)
    missed = failed | (values > objective.limit if objective.column else False)
    loads = [
        LoadLevel(level, len(places), _figure(objective, values[places]), int(missed[places].sum()))
        for level, places in grouped(at_once[known], np.flatnonzero(known)).items()
        if level and len(places) >= FEWEST
    ]
    held, value = _held(objective, loads), _figure(objective, values)
    return ObjectiveCapacity(
        objective.text,
        system,
        "ms" if objective.column else "%",
        objective.limit,
        int(known.sum()),
        value,
        value is not None and value <= objective.limit,
        counts,
        loads,
        holds=loads[held - 1].at_once if held else 0 if loads else None,
        misses_at=loads[held].at_once if held < len(loads) else None,
    )


def _values(objective: Objective, requests: RequestColumns) -> Column:
    """As the server's alerts judge: an unanswered request counts only once it is over the limit."""
    if not objective.column:
        return requests.ended(Outcome.FAILED) * 100.0
    times_ms = requests[objective.column]
    return np.where(requests.answered | (times_ms > objective.limit), times_ms, np.nan)


def _figure(objective: Objective, values: Column) -> float | None:
    if not len(values := values[~np.isnan(values)]):
        return None
    if not objective.column:
        return float(values.mean())
    return float(np.percentile(values, objective.rank, method="inverted_cdf"))


def _held(objective: Objective, loads: list[LoadLevel]) -> int:
    """How many of the loads, from the lightest, are within the objective.

    Misses can only grow with the load, and the best such fit crosses the allowed share where the
    running surplus of allowed misses peaks. So one unlucky turn on a quiet night decides nothing.
    """
    allowed_percent = 100 - objective.rank if objective.column else objective.limit
    surplus = np.cumsum([0, *(load.count * allowed_percent - 100 * load.missed for load in loads)])
    return int(np.flatnonzero(surplus >= surplus.max() - 1e-6)[-1])


DAYS = 30
HEADLINE_DAYS = (7, 30)


@dataclass(frozen=True)
class DayReturns:
    users: int  # those for whom this day is over
    on_the_day: Estimate
    then_or_later: Estimate


@dataclass(frozen=True)
class Retention:
    users: int  # first seen in the period
    days: dict[int, DayReturns]  # a day that is over for nobody is left out


def retention(user_days: Rows, period: Period, now_s: float) -> Retention | None:
    """The period chooses the users. Their returns count whenever they came."""
    if not len(user_days):
        return None
    ordered = user_days[np.argsort(user_days["user"])]
    users, days = ordered["user"], ordered["day"]
    starts = np.flatnonzero(np.concatenate([[True], users[1:] != users[:-1]]))
    firsts, lasts = np.minimum.reduceat(days, starts), np.maximum.reduceat(days, starts)
    chosen = ((firsts + 1) * DAY_S > period.since_s) & (firsts * DAY_S < period.until_s)
    # Today is not over, and a copy of a store knows nothing of the days since it was made.
    known_days = np.where(chosen, min(lasts.max(), now_s // DAY_S - 1) - firsts, -1)
    lengths = np.diff(starts, append=len(days))
    ages = days - np.repeat(firsts, lengths)
    returns = np.bincount(ages[ages <= np.repeat(known_days, lengths)], minlength=DAYS + 1)
    found = {}
    for day in range(1, DAYS + 1):
        if count := int((due := known_days >= day).sum()):
            later = int((due & (lasts - firsts >= day)).sum())
            found[day] = DayReturns(
                count, proportion(int(returns[day]), count), proportion(later, count)
            )
    return Retention(int(chosen.sum()), found)


Prices: TypeAlias = dict[tuple[Api | None, str], float]  # None is every API

MACHINE, REQUEST = "machine_hour", "request"
# Each price's column, and how much of that it buys.
METERED = {
    "million_tokens_in": ("tokens_in", 1e6),
    "million_tokens_out": ("tokens_out", 1e6),
    "million_characters": ("characters", 1e6),
    "audio_minute_in": ("audio_in_s", 60),
    "audio_minute_out": ("audio_out_s", 60),
    "gb_out": ("bytes_out", 1e9),
}
_NAMES = (MACHINE, REQUEST, *METERED)
_HOUR_MS, _DEAREST = 3_600_000, 1e12


@dataclass(frozen=True)
class Cost:
    per_1000: float
    parts: dict[str, float]  # by price; these add up to it
    per_1000_when_busy: float | None  # if the machine were never idle


def parse_prices(section: Mapping[str, Any], flags: Sequence[str] = ()) -> Prices:
    """A flag, such as `chat.request=0.001`, wins over the settings' section."""
    given: list[tuple[str, Any]] = []
    for name, value in section.items():
        inner = value.items() if isinstance(value, dict) else ()
        given += [(f"{name}.{key}", amount) for key, amount in inner] or [(name, value)]
    given += [flag.partition("=")[::2] for flag in flags]
    return {_priced(name): _amount(name, value) for name, value in given}


def _priced(text: str) -> tuple[Api | None, str]:
    scope, _, name = text.strip().lower().replace("-", "_").rpartition(".")
    if name not in _NAMES:
        raise InputError(f"There is no price {text[:80]!r}. Use {', '.join(_NAMES)}.")
    if scope and name == MACHINE:
        raise InputError(f"{MACHINE} is the whole machine's price, so it takes no API.")
    if scope and scope.upper() not in Api.__members__:
        apis = ", ".join(api.name.lower() for api in Api if api)
        raise InputError(f"There is no API {scope[:80]!r} to price. Use {apis}.")
    return Api[scope.upper()] if scope else None, name


def _amount(name: str, value: Any) -> float:
    try:
        if 0 <= (amount := float(str(value))) <= _DEAREST:
            return amount
    except ValueError:
        pass
    raise InputError(f"The price {name} needs a number from 0 up, such as {name}=0.25.")


def costs(everything: Sequence[Series], prices: Prices) -> list[Cost | None]:
    """The machine's time, first request to last, is shared out by the work that each caused."""
    if not prices:
        return [None] * len(everything)
    start_s = min(series.requests["time_s"].min() for series in everything)
    end_s = max(
        (series.requests["time_s"] + np.nan_to_num(series.requests["total_ms"]) / 1000).max()
        for series in everything
    )
    busy_ms = np.array([np.nansum(one.requests["busy_ms"], dtype=float) for one in everything])
    weights = busy_ms if busy_ms.any() else np.array([len(one.requests) for one in everything])
    hours = weights / weights.sum() * (end_s - start_s) / 3600
    return [
        _cost(series, prices, float(paid), float(busy) / _HOUR_MS)
        for series, paid, busy in zip(everything, hours, busy_ms, strict=True)
    ]


def _cost(series: Series, prices: Prices, hours: float, busy_hours: float) -> Cost | None:
    requests, parts = series.requests, {}
    if not (count := int((~requests.ended(Outcome.REFUSED)).sum())):
        return None
    for name in _NAMES:
        if (price := prices.get((series.api, name), prices.get((None, name)))) is None:
            continue
        if name in METERED:
            column, unit = METERED[name]
            used = float(requests[column].sum(dtype=float)) / unit
        else:
            used = hours if name == MACHINE else count
        parts[name] = 1000 * price * used / count
    total, when_busy = sum(parts.values()), None
    if MACHINE in parts and 0 < busy_hours < hours:
        when_busy = total - parts[MACHINE] * (1 - busy_hours / hours)
    return Cost(total, parts, when_busy) if parts else None
