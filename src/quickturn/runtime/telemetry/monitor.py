"""The monitor, through which every request's record passes to metrics, alerts and the store."""

import logging
import math
import os
import threading
import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from queue import SimpleQueue
from typing import TYPE_CHECKING, Literal

import psutil

from quickturn.runtime.http import new_client
from quickturn.runtime.machine import cpu_quota
from quickturn.runtime.objectives import Objective
from quickturn.runtime.record import Api, Outcome, Record
from quickturn.runtime.scheduler import Scheduler
from quickturn.runtime.settings import Settings
from quickturn.runtime.telemetry.store import TraceWriter

if TYPE_CHECKING:
    from quickturn.runtime.telemetry.metrics import Metrics
    from quickturn.runtime.telemetry.otlp import OtlpExporter


_log = logging.getLogger("quickturn")

TICK_S = 1.0
RECENT = 10_000  # records that a client's report can still join, at about 1 kB each
_MAX_UNPROCESSED = 50_000
_RECORDS_PER_YIELD = 16

TURN_EVERY_S = 15.0
_COST_SAMPLES = 20  # a mean cost is that of about this many of the latest requests
# Longer work runs in the background or takes turns, so it holds nobody up for its whole length.
_MAX_COST_S = 3.0

WEBHOOK_TIMEOUT_S = 5
WEBHOOK_PAUSES_S = (0, 2, 10)  # before each attempt

MIN_ALERT_SAMPLES = 5
MAX_ALERT_SAMPLES = 10_000
ALERT_PAUSE_SHARE = 0.1  # of the window must pass between two alerts of one objective
_STAGE_SAMPLES = 100  # the latest slow requests, in which an alert looks for the largest stage


class Monitor:
    """Collects records on the event loop, and processes them on its own thread once a second.

    Processing updates the metrics and alerts, and writes to the trace store and the OTLP exporter.
    """

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.requests = 0  # under way
        self.calls = 0  # open audio connections
        self.tasks = 0  # of the server's event loop
        self.refusals = dict.fromkeys(("full", "share", "rate", "open", "draining"), 0)
        self.core_use = math.nan
        self.machine_use = math.nan
        self.costs = ModelCosts(scheduler.lanes.count)
        # Gets each finished request of an experiment, on the event loop, so it must be quick.
        self.on_end: Callable[[Record], None] = lambda _: None

        self._exporter = _otlp_exporter(settings)
        notify = None
        if settings.alert_webhook:
            notify = _AlertWebhook(settings.alert_webhook.get_secret_value()).send
        self.alerts = Alerts(settings.objectives, settings.objective_window_s, notify)

        self._writer = TraceWriter(settings)
        self._recent = defaultdict[str, OrderedDict[int, Record]](OrderedDict)  # by owner
        self._unprocessed = deque[Record](maxlen=_MAX_UNPROCESSED)
        self._cores = _allowed_cores()
        self._sampled_at_s = time.monotonic()
        self._sampled_cpu_s = time.process_time()
        self._processing = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="quickturn-monitor", daemon=True)
        self._thread.start()

    def begin(self, record: Record) -> None:
        """Count a request as under way, and note in its record the load that it met."""
        self.requests += 1
        record.requests = self.requests
        record.calls = self.calls
        record.queue_depth = self.scheduler.depth

    def end(self, record: Record) -> None:
        """Count a request as finished, and queue its record for processing."""
        self.requests -= 1
        record.ended = True
        self.revise(record)
        self.costs.note(record)
        if record.experiment:
            self.on_end(record)

    def revise(self, record: Record) -> None:
        """Take up a change to a record, such as its client's report."""
        record.derive_wait()
        if record.ended:
            self._unprocessed.append(record)

    def remember(self, record: Record, owner: str) -> None:
        """Keep a record for `find`. It replaces an earlier one in the same trace."""
        record.owner = owner
        self._recent[owner][record.trace_id] = record
        if sum(map(len, self._recent.values())) > RECENT:
            # The owner with the most records loses one, so that no key flushes another's.
            max(self._recent.values(), key=len).popitem(last=False)

    def find(self, trace_id: int, owner: str) -> Record | None:
        """Return this owner's latest record in a trace, if it is still remembered."""
        return self._recent[owner].get(trace_id)

    def since(self, time_s: float, owner: str) -> list[Record]:
        """Return this owner's remembered records from this Unix time on, oldest first."""
        return [record for record in self._recent[owner].values() if record.time_s >= time_s]

    def scrape(self) -> bytes:
        """Return the metrics in Prometheus's text format. It blocks, though never on the store."""
        self._process()
        return self._metrics.text()

    def flush(self) -> None:
        """Count, judge and store all that has ended, without waiting for the next second."""
        self._process()
        self._writer.write()

    def close(self) -> None:
        """Flush once more, and stop the thread."""
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        psutil.cpu_percent()  # it measures from this thread's last call
        closing = False
        while not closing:
            closing = self._closing.wait(TICK_S)
            try:
                self._sample_core_use()
                self.flush()
            except Exception:
                _log.exception("Some traces were lost.")
        if self._exporter:
            self._exporter.close()

    def _sample_core_use(self) -> None:
        now_s = time.monotonic()
        cpu_s = time.process_time()
        passed_s = now_s - self._sampled_at_s
        if passed_s > TICK_S / 10:
            self.core_use = min((cpu_s - self._sampled_cpu_s) / passed_s / self._cores, 1.0)
            self.machine_use = psutil.cpu_percent() / 100
        self._sampled_at_s = now_s
        self._sampled_cpu_s = cpu_s

    def _process(self) -> None:
        with self._processing:
            taken = [self._unprocessed.popleft() for _ in range(len(self._unprocessed))]
            for number, record in enumerate(dict.fromkeys(taken), 1):  # each record once
                self._process_record(record)
                if number % _RECORDS_PER_YIELD == 0:
                    time.sleep(0)  # or the event loop would wait 5 ms for the interpreter's lock
            self.alerts.judge()

    def _process_record(self, record: Record) -> None:
        new_facts = _take_new_facts(record)
        self._metrics.observe(record, new_facts)
        if "end" in new_facts:
            record.core_use = self.core_use
            record.machine_use = self.machine_use
            self.alerts.note(record)
        if record.owner is not None:
            self._writer.add(record)
            if self._exporter:
                self._exporter.export(record, new_facts)

    @cached_property
    def _metrics(self) -> "Metrics":
        # Imported here, so that Prometheus's client does not add to the start-up time.
        from quickturn.runtime.telemetry.metrics import Metrics, ServerLevels

        def levels() -> ServerLevels:
            objectives = [objective.text for objective in self.alerts.objectives]
            return ServerLevels(
                queue_depth=self.scheduler.depth,
                requests=self.requests,
                calls=self.calls,
                tasks=self.tasks,
                core_use=self.core_use,
                machine_use=self.machine_use,
                model_busy_s=self.scheduler.busy_s,
                store_failing=bool(self._writer.failure),
                refusals=self.refusals,
                objectives_missed={text: text in self.alerts.firing for text in objectives},
            )

        return Metrics(levels)


def _otlp_exporter(settings: Settings) -> "OtlpExporter | None":
    """Make the exporter if one is set, so that a missing extra shows at the start."""
    if not settings.otlp_endpoint:
        return None
    from quickturn.runtime.telemetry.otlp import OtlpExporter

    return OtlpExporter(settings.otlp_endpoint.get_secret_value())


def _take_new_facts(record: Record) -> list[str]:
    """Return the facts about a record that have not been counted yet, and mark them as counted.

    A record is processed again each time that it is revised.
    """
    facts = {
        "end": True,
        "client": record.answered and record.client_wait_ms >= 0,
        "retry": record.retries > 0,
        "handoff": record.handoff,
    }
    new_facts = [fact for fact, holds in facts.items() if holds and fact not in record.counted]
    record.counted += tuple(new_facts)
    return new_facts


def _allowed_cores() -> float:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, cpu_quota() or math.inf)


class ModelCosts:
    """The mean time on one lane of each kind of request on this machine, for admission control."""

    def __init__(self, lanes: int = 1) -> None:
        self._most_s = _MAX_COST_S * lanes
        self._mean_s: dict[Api, float] = {}
        self._counts = Counter[Api]()

    def note(self, record: Record) -> None:
        """Add a finished request. Every kind of call counts as `VOICE`, per `TURN_EVERY_S`."""
        api = record.api
        busy_s = record.busy_ms / 1000
        if api in (Api.CAPTION, Api.INTERPRETING) and record.audio_in_s:
            api = Api.VOICE
            busy_s = busy_s * TURN_EVERY_S / record.audio_in_s
        elif api is Api.TYPED:
            api = Api.VOICE
        busy_s = min(busy_s, self._most_s)
        mean_s = self._mean_s.get(api, 0)
        # Work that was cut short shows only that the whole would have cost more.
        if record.outcome is Outcome.COMPLETED or (api in self._mean_s and busy_s > mean_s):
            count = min(self._counts[api] + 1, _COST_SAMPLES)
            self._counts[api] = count
            self._mean_s[api] = mean_s + (busy_s - mean_s) / count

    def mean_s(self, api: Api, unmeasured_s: float) -> float:
        """Return the mean, or `unmeasured_s` if no such request has completed yet."""
        return self._mean_s.get(api, unmeasured_s)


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


class _AlertWebhook:
    """Posts alerts in order, from its own thread. The URL may hold a token, so it is not logged."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._unsent = SimpleQueue[Alert]()
        threading.Thread(target=self._run, daemon=True).start()

    def send(self, alert: Alert) -> None:
        self._unsent.put(alert)

    def _run(self) -> None:
        while alert := self._unsent.get():
            for pause_s in WEBHOOK_PAUSES_S:
                time.sleep(pause_s)
                failure = self._post(alert)
                if not failure:
                    break
            else:
                _log.warning("The alert_webhook did not take an alert: %s.", failure)

    def _post(self, alert: Alert) -> str | None:
        """Post once, and return why that failed, if it did."""
        import httpx  # slow to import, and most engines never post an alert

        try:
            with new_client(self._url, timeout=WEBHOOK_TIMEOUT_S) as client:
                reply = client.post(self._url, json=asdict(alert))
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            return type(error).__name__
        return None if reply.is_success else f"status {reply.status_code}"
