"""Service objectives, such as "p95 first token under 500 ms", and the alerts that they raise.

Alerts, canaries, `quickturn report` and `quickturn probe` all judge by `Objective.evaluate`.
"""

import logging
import math
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

from quickturn.runtime.spans import STAGES
from quickturn.runtime.telemetry.record import Api, Outcome, Record

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

FAILED_PERCENT = 100.0  # what a failed request contributes to an objective about errors

_WORK_APIS: tuple[Api, ...] = tuple(api for api in Api if api is not Api.OTHER)
_APIS_BY_NAME = {api.name.lower(): api for api in Api}
# Each measure's column, and the APIs that it covers if the objective names none.
_MEASURES = {
    "first token": ("wait_ms", (Api.CHAT, Api.TYPED)),
    "first sound": ("wait_ms", (Api.VOICE,)),
    **{name.replace("_", " "): (f"{name}_ms", _WORK_APIS) for name in ("wait", "total", *STAGES)},
}
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
_API = rf"(?:(?P<api>{'|'.join(_APIS_BY_NAME)}) )?"
_UNDER = rf" ?(?:under|below|<) ?(?P<limit>{_NUMBER}) ?"
_TIME = re.compile(
    rf"p(?P<rank>\d\d?(?:\.\d{{1,3}})?) {_API}(?P<measure>{'|'.join(_MEASURES)}){_UNDER}(m?s)"
)
_ERRORS = re.compile(rf"{_API}errors{_UNDER}%")

MIN_ALERT_SAMPLES = 5
MAX_ALERT_SAMPLES = 10_000
ALERT_PAUSE_SHARE = 0.1  # of the window must pass between two alerts of one objective
_STAGE_SAMPLES = 100  # the latest slow requests, in which an alert looks for the largest stage

_log = logging.getLogger("quickturn")


@dataclass(frozen=True)
class ObjectiveOutcome:
    """How a set of requests did against an objective."""

    count: int
    value: float | None  # the percentile, or the percentage that failed; None without requests
    missed: bool


@dataclass(frozen=True)
class Objective:
    """A limit on a percentile of some time, or on the share of requests that fail."""

    text: str
    apis: tuple[Api, ...]
    column: str | None  # of a record; None for the share of requests that failed
    rank: float  # the percentile
    limit: float  # in milliseconds, or in percent

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read an objective as people say it, or raise a `ValueError` that gives examples."""
        words = " ".join(re.sub("[-_]", " ", text.lower()).split())
        found = _TIME.fullmatch(words) or _ERRORS.fullmatch(words)
        if not found:
            raise ValueError(
                f"{text[:80]!r} is not like 'p95 first token under 500 ms', 'p50 first sound under "
                "0.6 s', 'p99 translation wait under 200 ms' or 'errors under 1%'"
            )
        named_apis = (_APIS_BY_NAME[found["api"]],) if found["api"] else ()
        limit = float(found["limit"])
        if found.re is _ERRORS:
            return cls(text.strip(), named_apis or _WORK_APIS, None, 0, limit)
        column, usual_apis = _MEASURES[found["measure"]]
        limit_ms = limit if words.endswith("ms") else limit * 1000
        return cls(text.strip(), named_apis or usual_apis, column, float(found["rank"]), limit_ms)

    @property
    def allowed_percent(self) -> float:
        """The percentage of requests that may be over the limit, or may fail."""
        return 100 - self.rank if self.column else self.limit

    def covers(self, record: Record) -> bool:
        """Whether the objective is about this request. Refused requests never count."""
        return record.api in self.apis and record.outcome is not Outcome.REFUSED

    def sample(self, record: Record) -> float | None:
        """Return what a request contributes to `evaluate`, or None if it does not count."""
        if not self.covers(record):
            return None
        if not self.column:
            return FAILED_PERCENT if record.outcome is Outcome.FAILED else 0.0
        ms: float = getattr(record, self.column)
        # One that was never answered took at least this long, which counts only if it is too long.
        return ms if record.answered or ms > self.limit else None

    def evaluate(self, samples: "ArrayLike") -> ObjectiveOutcome:
        """Judge requests by their samples: times, or for errors `FAILED_PERCENT` and 0.

        A percentile is the nearest rank, so it is always one request's own time. It is within the
        limit exactly when no more than `allowed_percent` of the requests are over it.
        """
        import numpy as np  # the settings import this module, and `--help` imports them

        values = np.asarray(samples)
        count = len(values)
        if not count:
            return ObjectiveOutcome(0, None, missed=False)
        if self.column:
            index = max(math.ceil(count * self.rank / 100) - 1, 0)
            value = float(np.partition(values, index)[index])
        else:
            value = float(values.mean())
        return ObjectiveOutcome(count, value, missed=value > self.limit)


@dataclass(frozen=True)
class Alert:
    """An objective's state over the latest window. The webhook receives these fields as JSON."""

    objective: str
    status: Literal["firing", "resolved"]
    text: str  # the field that Slack's and Mattermost's webhooks show
    value: float | None  # in milliseconds or percent; None if too few requests came
    samples: int
    stage: str | None  # the largest in the requests that were over the limit
    since: float  # Unix time


class Alerts:
    """Judges objectives over a sliding window, and announces when one is missed or met again.

    `firing` and `verdicts` are replaced and never changed, so any thread may read them.
    """

    def __init__(
        self,
        objectives: Iterable[str],
        window_s: float,
        notify: Callable[[Alert], None] | None = None,
    ) -> None:
        self.firing: dict[str, Alert] = {}  # by the objective's text
        self.verdicts: dict[Objective, Alert] = {}  # the latest of each, firing or not
        self._windows = {
            Objective.parse(text): deque[tuple[float, Record]](maxlen=MAX_ALERT_SAMPLES)
            for text in objectives
        }
        self._window_s = window_s
        self._notify = notify
        self._paused_until_s: dict[str, float] = {}

    @property
    def objectives(self) -> list[Objective]:
        return list(self._windows)

    def note(self, record: Record) -> None:
        """Add a finished request to the window of each objective that covers it."""
        for objective, window in self._windows.items():
            if objective.covers(record):
                window.append((time.monotonic(), record))

    def judge(self) -> None:
        """Evaluate every objective now, and announce those that have changed state."""
        now_s = time.monotonic()
        firing = dict(self.firing)
        verdicts = {}
        for objective, window in self._windows.items():
            while window and window[0][0] < now_s - self._window_s:
                window.popleft()
            alert = _alert_for(objective, [record for _, record in window])
            verdicts[objective] = alert
            earlier = firing.get(objective.text)
            missed = alert.status == "firing"
            if earlier and missed:
                firing[objective.text] = replace(alert, since=earlier.since)
            elif (earlier or missed) and now_s >= self._paused_until_s.get(objective.text, 0):
                if missed:
                    firing[objective.text] = alert
                else:
                    del firing[objective.text]
                self._paused_until_s[objective.text] = now_s + ALERT_PAUSE_SHARE * self._window_s
                _log.warning("%s", alert.text)
                if self._notify:
                    self._notify(alert)
        self.firing = firing
        self.verdicts = verdicts


def _alert_for(objective: Objective, records: list[Record]) -> Alert:
    samples = [objective.sample(record) for record in records]
    outcome = objective.evaluate([sample for sample in samples if sample is not None])
    missed = False
    value = None
    stage = None
    finding = "Too few requests came to tell"
    if outcome.value is not None and outcome.count >= MIN_ALERT_SAMPLES:
        missed = outcome.missed
        value = round(outcome.value, 1)
        unit = " ms" if objective.column else "%"
        finding = f"It is {value:g}{unit} over {outcome.count} requests"
    if missed and objective.column:
        slow = [each for each in records if getattr(each, objective.column) > objective.limit]
        stage = _largest_stage(slow[-_STAGE_SAMPLES:])
    if stage:
        finding += f", most of it {stage.replace('_', ' ')}"
    state = "missed" if missed else "no longer missed"
    return Alert(
        objective=objective.text,
        status="firing" if missed else "resolved",
        text=f"Objective {state}: {objective.text}. {finding}.",
        value=value,
        samples=outcome.count,
        stage=stage,
        since=round(time.time(), 3),
    )


def _largest_stage(records: list[Record]) -> str | None:
    totals_ms = Counter[str]()
    for record in records:
        totals_ms.update(record.stages_ms())
    return max(totals_ms, key=totals_ms.__getitem__, default=None)
