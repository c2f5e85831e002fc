"""Judges objectives over the latest records, and says when one is missed or met again."""

import logging
import math
import threading
import time
from collections import Counter, deque
from dataclasses import asdict, dataclass, replace
from queue import SimpleQueue
from typing import Literal
from urllib.parse import urlsplit

from quickturn.runtime.http import is_loopback
from quickturn.runtime.settings import Settings
from quickturn.runtime.telemetry.objectives import Objective
from quickturn.runtime.telemetry.record import Outcome, Record

MIN_SAMPLES, MAX_SAMPLES = 5, 10_000
STEADY_SHARE = 0.1  # of the window must pass between two alerts of one objective
WEBHOOK_TIMEOUT_S, WEBHOOK_PAUSES_S = 5, (0, 2, 10)

_log = logging.getLogger("quickturn")


@dataclass(frozen=True)
class Alert:
    objective: str
    status: Literal["firing", "resolved"]
    text: str  # the name that Slack's and Mattermost's webhooks show
    value: float | None  # in milliseconds or percent; None if too few requests came
    samples: int
    stage: str | None  # the largest in the requests that were over the limit
    since: float  # Unix time


class Alerts:
    def __init__(self, settings: Settings) -> None:
        self.firing: dict[str, Alert] = {}  # replaced and never changed, so any thread may read it
        self.windows = {
            Objective.parse(text): deque[tuple[float, Record]](maxlen=MAX_SAMPLES)
            for text in settings.objectives
        }
        self.verdicts: dict[Objective, Alert] = {}  # the latest, replaced as `firing` is
        self._window_s, self._steady_until_s = settings.objective_window_s, dict[str, float]()
        self._outbox: SimpleQueue[Alert] | None = None
        if settings.alert_webhook:
            self._outbox = SimpleQueue()
            arguments = settings.alert_webhook.get_secret_value(), self._outbox
            threading.Thread(target=_post, args=arguments, daemon=True).start()

    def note(self, record: Record) -> None:
        for objective, window in self.windows.items():
            if record.api in objective.apis and record.outcome is not Outcome.REFUSED:
                window.append((time.monotonic(), record))

    def judge(self) -> None:
        now_s, firing = time.monotonic(), dict(self.firing)
        verdicts = {}
        for objective, window in self.windows.items():
            while window and window[0][0] < now_s - self._window_s:
                window.popleft()
            alert = verdicts[objective] = _verdict(objective, [record for _, record in window])
            earlier, missed = firing.get(objective.text), alert.status == "firing"
            if earlier and missed:
                firing[objective.text] = replace(alert, since=earlier.since)
            elif (earlier or missed) and now_s >= self._steady_until_s.get(objective.text, 0):
                self._steady_until_s[objective.text] = now_s + STEADY_SHARE * self._window_s
                if not firing.pop(objective.text, None):
                    firing[objective.text] = alert
                _log.warning("%s", alert.text)
                if self._outbox:
                    self._outbox.put(alert)
        self.firing, self.verdicts = firing, verdicts


def _verdict(objective: Objective, records: list[Record]) -> Alert:
    value, stage, limit = None, None, objective.limit
    if objective.column:
        # One that was never answered took at least this long, which counts only if it is too long.
        times = [(getattr(record, objective.column), record) for record in records]
        values = sorted(ms for ms, record in times if record.answered or ms > limit)
        if (samples := len(values)) >= MIN_SAMPLES:
            value = values[max(math.ceil(samples * objective.rank / 100) - 1, 0)]
        if value is not None and value > limit:
            stage = _largest_stage([record for ms, record in times if ms > limit])
    elif (samples := len(records)) >= MIN_SAMPLES:
        value = 100 * sum(record.outcome is Outcome.FAILED for record in records) / samples
    missed = value is not None and value > limit
    found = "Too few requests came to tell"
    if value is not None:
        value = round(value, 1)
        found = f"It is {value:g}{' ms' if objective.column else '%'} over {samples} requests"
        found += f", most of it {stage.replace('_', ' ')}" if stage else ""
    text = f"Objective {'missed' if missed else 'no longer missed'}: {objective.text}. {found}."
    status: Literal["firing", "resolved"] = "firing" if missed else "resolved"
    return Alert(objective.text, status, text, value, samples, stage, round(time.time(), 3))


def _largest_stage(records: list[Record]) -> str | None:
    totals = Counter[str]()
    for record in records[-100:]:
        totals.update(record.stages_ms())
    return max(totals, key=totals.__getitem__, default=None)


def _post(url: str, outbox: SimpleQueue[Alert]) -> None:
    """In order. The address may hold a token, so it stays out of the log."""
    while alert := outbox.get():
        import httpx

        for pause_s in WEBHOOK_PAUSES_S:
            time.sleep(pause_s)
            try:
                proxied = not is_loopback(urlsplit(url).hostname or "")
                reply = httpx.post(
                    url, json=asdict(alert), timeout=WEBHOOK_TIMEOUT_S, trust_env=proxied
                )
            except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
                cause = type(error).__name__
            else:
                if reply.is_success:
                    break
                cause = f"status {reply.status_code}"
        else:
            _log.warning("The alert_webhook did not take an alert: %s.", cause)
