"""Alerts."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from quickturn.runtime.telemetry.objectives import Objective
from quickturn.runtime.telemetry.record import Record

MIN_ALERT_SAMPLES = 5
MAX_ALERT_SAMPLES = 10_000
ALERT_PAUSE_SHARE = 0.1  # of the window must pass between two alerts of one objective
_STAGE_SAMPLES = 100  # the latest slow requests, in which an alert looks for the largest stage

_log = logging.getLogger("quickturn")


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
