"""The statistics behind a report's plots and tables.

In order: the distribution of waits, what users did by their wait, capacity, retention and cost.
Each works on whole columns, since a store can hold a million requests.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from quickturn.lab.report.periods import Period
from quickturn.lab.report.sources import Column, RequestColumns, Series
from quickturn.lab.statistics import Estimate, proportion
from quickturn.runtime.errors import InputError
from quickturn.runtime.objectives import FAILED_PERCENT, Objective
from quickturn.runtime.record import Api, Outcome
from quickturn.runtime.telemetry.store import DAY_S, Rows

_MAX_BINS = 48
_SHORTEST_MS = 0.1
_MAX_SLICES = 48
_FEWEST_IN_SLICE = 5

BAND_EDGES_MS = (0, 100, 250, 500, 1000, 2000, 4000)
_UNTIMED_BAND = len(BAND_EDGES_MS)

FEWEST_AT_LOAD = 5  # requests at one load, for it to be judged
_CALL_APIS = [Api.VOICE.value, Api.CAPTION.value, Api.INTERPRETING.value]
_HIGHEST_LOAD = 65_535

RETENTION_DAYS = 30
HEADLINE_DAYS = (7, 30)

Prices: TypeAlias = dict[tuple[Api | None, str], float]  # by API, or None for all, and by name
MACHINE = "machine_hour"
REQUEST = "request"
# Each price's column, and how much of that it buys.
METERED = {
    "million_tokens_in": ("tokens_in", 1e6),
    "million_tokens_out": ("tokens_out", 1e6),
    "million_characters": ("characters", 1e6),
    "audio_minute_in": ("audio_in_s", 60),
    "audio_minute_out": ("audio_out_s", 60),
    "gb_out": ("bytes_out", 1e9),
}
_PRICE_NAMES = (MACHINE, REQUEST, *METERED)
_HIGHEST_PRICE = 1e12
_HOUR_MS = 3_600_000


@dataclass(frozen=True)
class Histogram:
    """The number of waits in each bin, now and in the earlier period."""

    edges_ms: list[float]  # evenly spaced on a logarithmic scale
    counts: list[int]
    counts_before: list[int] | None


@dataclass(frozen=True)
class TimeSlice:
    """The answered requests of one stretch of time."""

    time_s: float  # its middle
    count: int
    p50_ms: float
    p95_ms: float


def histogram(waits_ms: Column, before_ms: Column | None) -> Histogram:
    """Bin two sets of waits alike. Both are in ascending order, and the first is not empty."""
    sides = [waits_ms]
    if before_ms is not None and len(before_ms):
        sides.append(before_ms)
    shortest_ms = min(float(side[0]) for side in sides)
    longest_ms = max(float(side[-1]) for side in sides)
    low_ms = max(shortest_ms, _SHORTEST_MS) / 1.2
    high_ms = max(longest_ms, low_ms * 2) * 1.2
    bins = min(_MAX_BINS, 12 + 2 * math.isqrt(len(waits_ms)))
    edges_ms = np.geomspace(low_ms, high_ms, bins + 1)
    counts = [
        np.diff(np.searchsorted(side, edges_ms[1:-1]), prepend=0, append=len(side)).tolist()
        for side in sides
    ]
    return Histogram(edges_ms.tolist(), counts[0], counts[1] if len(counts) > 1 else None)


def timeline(requests: RequestColumns) -> list[TimeSlice]:
    """Cut the period into equal slices, and leave out those without an answered request."""
    times_s = requests["time_s"][requests.answered]
    waits_ms = requests["wait_ms"][requests.answered]
    count = min(_MAX_SLICES, len(times_s) // _FEWEST_IN_SLICE)
    if count < 3:
        return []
    start_s = float(times_s.min())
    width_s = float(np.ptp(times_s)) / count
    if not width_s:
        return []
    numbers = np.minimum((times_s - start_s) / width_s, count - 1).astype(np.uint8)
    slices = []
    for number, slice_ms in _group_by(numbers, waits_ms).items():
        p50_ms, p95_ms = np.percentile(slice_ms, (50, 95)).tolist()
        slices.append(TimeSlice(start_s + (number + 0.5) * width_s, len(slice_ms), p50_ms, p95_ms))
    return slices


def _group_by(keys: Column, values: Column) -> dict[int, Column]:
    """Group values by ascending key. Keys of up to 16 bits are sorted in linear time."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    groups = np.split(values[order], starts)[1:]
    return dict(zip(distinct.tolist(), groups, strict=True))


@dataclass(frozen=True)
class WaitBand:
    """What users did after a wait in one range."""

    from_ms: int | None  # None for requests that failed or were never timed
    to_ms: int | None
    requests: int
    completed: Estimate | None
    retried: Estimate | None
    conversations: int  # a request outside any counts as one
    handed_off: Estimate | None


def bands(requests: RequestColumns) -> list[WaitBand]:
    """Return the bands that hold anything. Refusals are left out, as not the server's doing."""
    kept = ~requests.ended(Outcome.REFUSED)
    waits_ms = np.where(requests.ended(Outcome.FAILED), np.nan, requests["wait_ms"])[kept]
    request_bands = _band_numbers(waits_ms)
    totals = _count_by_band(request_bands)
    completed = _count_by_band(request_bands, requests.ended(Outcome.COMPLETED)[kept])
    retried = _count_by_band(request_bands, requests["retries"][kept] > 0)

    means_ms, handoffs = _by_conversation(
        requests["session"][kept], waits_ms, requests["handoff"][kept]
    )
    conversation_bands = _band_numbers(means_ms)
    conversations = _count_by_band(conversation_bands)
    handed_off = _count_by_band(conversation_bands, handoffs)

    starts_ms = [*BAND_EDGES_MS, None]
    ends_ms = [*BAND_EDGES_MS[1:], None, None]
    return [
        WaitBand(
            from_ms=starts_ms[band],
            to_ms=ends_ms[band],
            requests=total,
            completed=_share(completed[band], total),
            retried=_share(retried[band], total),
            conversations=conversations[band],
            handed_off=_share(handed_off[band], conversations[band]),
        )
        for band, total in enumerate(totals)
        if total or conversations[band]
    ]


def _by_conversation(sessions: Column, waits_ms: Column, handoffs: Column) -> tuple[Column, Column]:
    """Return each conversation's mean wait, and whether it was handed off.

    The turn that asks for a person is itself quick: it is the turns before it that were not.
    """
    is_alone = sessions == 0
    _, conversation = np.unique(sessions[~is_alone], return_inverse=True)
    turns_ms = waits_ms[~is_alone]
    with np.errstate(invalid="ignore"):
        timed_turns = np.bincount(conversation, np.isfinite(turns_ms))
        means_ms = np.bincount(conversation, np.nan_to_num(turns_ms)) / timed_turns
    handed_off = np.bincount(conversation, handoffs[~is_alone]) > 0
    return (
        np.concatenate([means_ms, waits_ms[is_alone]]),
        np.concatenate([handed_off, handoffs[is_alone]]),
    )


def _band_numbers(waits_ms: Column) -> Column:
    # A wait's band is the number of edges that it has passed, which is quicker than a search.
    edges_passed = sum((waits_ms >= edge).view(np.uint8) for edge in BAND_EDGES_MS[1:])
    return np.where(np.isnan(waits_ms), _UNTIMED_BAND, edges_passed)


def _count_by_band(numbers: Column, mask: Column | None = None) -> list[int]:
    return [int(count) for count in np.bincount(numbers, mask, _UNTIMED_BAND + 1)]


def _share(hits: int, count: int) -> Estimate | None:
    return proportion(hits, count) if count else None


@dataclass(frozen=True)
class LoadLevel:
    """How an objective fared with one number of calls or requests at once."""

    at_once: int
    count: int
    value: float | None  # the objective's figure; None if every request failed
    missed: int  # requests that failed or were over the limit


@dataclass(frozen=True)
class ObjectiveCapacity:
    """Whether a system met an objective, and up to how many calls or requests at once."""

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


def capacity(
    objective: Objective, system: str, everything: RequestColumns
) -> ObjectiveCapacity | None:
    """Judge an objective overall and at each load. Returns None if it covers no request."""
    applies = np.isin(everything["api"], [api.value for api in objective.apis], kind="table")
    requests = everything.pick(applies & ~everything.ended(Outcome.REFUSED))
    samples = _samples(objective, requests)
    failed = requests.ended(Outcome.FAILED)
    is_known = ~np.isnan(samples) | failed
    if not is_known.any():
        return None
    missed = failed | (samples > objective.limit) if objective.column else failed

    are_calls = np.isin(requests["api"], _CALL_APIS, kind="table").all()
    load_column = "calls" if are_calls else "requests"
    at_once = np.minimum(requests[load_column], _HIGHEST_LOAD).astype(np.uint16)
    loads = []
    for level, indices in _group_by(at_once[is_known], np.flatnonzero(is_known)).items():
        if level and len(indices) >= FEWEST_AT_LOAD:
            value = objective.evaluate(_without_nan(samples[indices])).value
            misses = int(np.count_nonzero(missed[indices]))
            loads.append(LoadLevel(level, len(indices), value, misses))

    held = _count_loads_held(objective, loads)
    holds = None
    if loads:
        holds = loads[held - 1].at_once if held else 0
    outcome = objective.evaluate(_without_nan(samples))
    return ObjectiveCapacity(
        objective=objective.text,
        system=system,
        unit="ms" if objective.column else "%",
        limit=objective.limit,
        count=int(np.count_nonzero(is_known)),
        value=outcome.value,
        met=outcome.count > 0 and not outcome.missed,
        counts="call" if are_calls else "request",
        loads=loads,
        holds=holds,
        misses_at=loads[held].at_once if held < len(loads) else None,
    )


def _samples(objective: Objective, requests: RequestColumns) -> Column:
    """Return `Objective.sample` for whole columns at once, with NaN in place of None."""
    if not objective.column:
        return np.where(requests.ended(Outcome.FAILED), FAILED_PERCENT, 0.0)
    times_ms = requests[objective.column]
    return np.where(requests.answered | (times_ms > objective.limit), times_ms, np.nan)


def _without_nan(values: Column) -> Column:
    kept: Column = values[~np.isnan(values)]
    return kept


def _count_loads_held(objective: Objective, loads: list[LoadLevel]) -> int:
    """Return how many of the loads, from the lightest, are within the objective.

    Misses can only grow with the load, and the best such fit crosses the allowed share where the
    running surplus of allowed misses peaks. So one unlucky turn on a quiet night decides nothing.
    """
    surpluses = [load.count * objective.allowed_percent - 100 * load.missed for load in loads]
    running = np.cumsum([0, *surpluses])
    return int(np.flatnonzero(running >= running.max() - 1e-6)[-1])


@dataclass(frozen=True)
class DayReturns:
    """The shares of users who came back some number of days after their first."""

    users: int  # those for whom this day is over
    on_the_day: Estimate
    then_or_later: Estimate


@dataclass(frozen=True)
class Retention:
    """How many of a period's new users came back on each day after their first."""

    users: int  # first seen in the period
    days: dict[int, DayReturns]  # a day that is over for nobody is left out


def retention(user_days: Rows, period: Period, now_s: float) -> Retention | None:
    """Follow the users who first came in `period`. Their returns count whenever they came."""
    if not len(user_days):
        return None
    by_user = user_days[np.argsort(user_days["user"])]
    users = by_user["user"]
    days = by_user["day"]
    starts = np.flatnonzero(np.concatenate([[True], users[1:] != users[:-1]]))
    visits = np.diff(starts, append=len(days))
    first_days = np.minimum.reduceat(days, starts)
    last_days = np.maximum.reduceat(days, starts)
    is_new = ((first_days + 1) * DAY_S > period.since_s) & (first_days * DAY_S < period.until_s)

    # Today is not over, and a copy of a store knows nothing of the days since it was made.
    last_known_day = min(last_days.max(), now_s // DAY_S - 1)
    known_ages = np.where(is_new, last_known_day - first_days, -1)
    ages = days - np.repeat(first_days, visits)
    is_known = ages <= np.repeat(known_ages, visits)
    returns_by_age = np.bincount(ages[is_known], minlength=RETENTION_DAYS + 1)
    last_ages = last_days - first_days

    returns = {}
    for age in range(1, RETENTION_DAYS + 1):
        is_due = known_ages >= age
        due = int(np.count_nonzero(is_due))
        if due:
            on_the_day = int(returns_by_age[age])
            then_or_later = int(np.count_nonzero(is_due & (last_ages >= age)))
            returns[age] = DayReturns(
                due, proportion(on_the_day, due), proportion(then_or_later, due)
            )
    return Retention(int(np.count_nonzero(is_new)), returns)


@dataclass(frozen=True)
class Cost:
    """What 1,000 requests cost, at the user's own prices and in their currency."""

    per_1000: float
    parts: dict[str, float]  # by price; these add up to it
    per_1000_when_busy: float | None  # if the machine were never idle


def parse_prices(section: Mapping[str, Any], flags: Sequence[str] = ()) -> Prices:
    """Read the settings' prices, and then flags such as `chat.request=0.001`, which win."""
    given: list[tuple[str, Any]] = []
    for name, value in section.items():
        if isinstance(value, dict) and value:
            given += [(f"{name}.{inner}", amount) for inner, amount in value.items()]
        else:
            given.append((name, value))
    for flag in flags:
        name, _, amount = flag.partition("=")
        given.append((name, amount))
    return {_parse_price_name(name): _parse_amount(name, value) for name, value in given}


def _parse_price_name(text: str) -> tuple[Api | None, str]:
    scope, _, name = text.strip().lower().replace("-", "_").rpartition(".")
    if name not in _PRICE_NAMES:
        raise InputError(f"There is no price {text[:80]!r}. Use {', '.join(_PRICE_NAMES)}.")
    if not scope:
        return None, name
    if name == MACHINE:
        raise InputError(f"{MACHINE} is the whole machine's price, so it takes no API.")
    if scope.upper() not in Api.__members__:
        apis = ", ".join(api.name.lower() for api in Api if api is not Api.OTHER)
        raise InputError(f"There is no API {scope[:80]!r} to price. Use {apis}.")
    return Api[scope.upper()], name


def _parse_amount(name: str, value: Any) -> float:
    try:
        amount = float(str(value))
    except ValueError:
        amount = math.nan
    if not 0 <= amount <= _HIGHEST_PRICE:
        raise InputError(f"The price {name} needs a number from 0 up, such as {name}=0.25.")
    return amount


def costs(all_series: Sequence[Series], prices: Prices) -> list[Cost | None]:
    """Price each series. The machine's time, first request to last, is shared out by their work."""
    if not prices:
        return [None] * len(all_series)
    all_requests = [series.requests for series in all_series]
    start_s = min(requests["time_s"].min() for requests in all_requests)
    end_s = max(_end_times_s(requests).max() for requests in all_requests)
    busy_ms = np.array([np.nansum(requests["busy_ms"], dtype=float) for requests in all_requests])
    weights = busy_ms if busy_ms.any() else np.array([len(requests) for requests in all_requests])
    paid_hours = weights / weights.sum() * (end_s - start_s) / 3600
    return [
        _cost(series, prices, float(paid), float(busy) / _HOUR_MS)
        for series, paid, busy in zip(all_series, paid_hours, busy_ms, strict=True)
    ]


def _end_times_s(requests: RequestColumns) -> Column:
    ends_s: Column = requests["time_s"] + np.nan_to_num(requests["total_ms"]) / 1000
    return ends_s


def _cost(series: Series, prices: Prices, paid_hours: float, busy_hours: float) -> Cost | None:
    requests = series.requests
    count = int(np.count_nonzero(~requests.ended(Outcome.REFUSED)))
    if not count:
        return None
    parts = {}
    for name in _PRICE_NAMES:
        price = prices.get((series.api, name), prices.get((None, name)))
        if price is None:
            continue
        if name in METERED:
            column, unit = METERED[name]
            used = float(requests[column].sum(dtype=float)) / unit
        else:
            used = paid_hours if name == MACHINE else count
        parts[name] = 1000 * price * used / count
    if not parts:
        return None
    total = sum(parts.values())
    when_busy = None
    if MACHINE in parts and 0 < busy_hours < paid_hours:
        when_busy = total - parts[MACHINE] * (1 - busy_hours / paid_hours)
    return Cost(total, parts, when_busy)
