"""The monitor."""

import logging
import math
import os
import threading
import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import psutil

from quickturn.runtime.machine import cpu_quota
from quickturn.runtime.scheduler import Scheduler
from quickturn.runtime.settings import Settings
from quickturn.runtime.telemetry.alerts import Alerts
from quickturn.runtime.telemetry.record import Api, Outcome, Record
from quickturn.runtime.telemetry.store import TraceWriter

if TYPE_CHECKING:
    from quickturn.runtime.telemetry.metrics import Metrics
    from quickturn.runtime.telemetry.otlp import OtlpExporter


MEMORY = 20  # requests
# Longer work runs in the background or takes turns, so it holds nobody up for its whole length.
LONGEST_S = 3.0
TURN_EVERY_S = 15.0


class ModelCosts:
    def __init__(self) -> None:
        self._mean_s: dict[Api, float] = {}
        self._counts = Counter[Api]()

    def note(self, record: Record) -> None:
        """Every kind of call counts as `VOICE`, at its cost for the time between two turns."""
        api, busy_s = record.api, record.busy_ms / 1000
        if api in (Api.CAPTION, Api.INTERPRETING) and record.audio_in_s:
            api, busy_s = Api.VOICE, busy_s * TURN_EVERY_S / record.audio_in_s
        elif api is Api.TYPED:
            api = Api.VOICE
        busy_s, mean_s = min(busy_s, LONGEST_S), self._mean_s.get(api, 0)
        # Work that was cut short shows only that the whole would have cost more.
        if record.outcome is Outcome.COMPLETED or (api in self._mean_s and busy_s > mean_s):
            self._counts[api] = count = min(self._counts[api] + 1, MEMORY)
            self._mean_s[api] = mean_s + (busy_s - mean_s) / count

    def mean_s(self, api: Api, unmeasured_s: float) -> float:
        return self._mean_s.get(api, unmeasured_s)


TICK_S = 1.0
RECENT = 10_000  # records that a client's report can still join, at about 1 kB each
_BACKLOG = 50_000
_RECORDS_PER_BREATH = 16

_log = logging.getLogger("quickturn")


class Monitor:
    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self.requests = self.calls = self.tasks = 0
        self.costs = ModelCosts()
        self.refusals = dict.fromkeys(("full", "share", "rate", "open", "draining"), 0)
        self.core_use = self.machine_use = math.nan
        self.scheduler, self.alerts, self.archive = (
            scheduler,
            Alerts(settings),
            TraceWriter(settings),
        )
        self.on_end: Callable[[Record], None] = lambda _: None  # on the loop, so it must be quick
        self._settings = settings
        self._recent = defaultdict[str, OrderedDict[int, Record]](OrderedDict)  # by owner
        self._changed = deque[Record](maxlen=_BACKLOG)
        self._cores, self._sampled = _cores(), (time.monotonic(), time.process_time())
        self._digesting, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="quickturn-monitor", daemon=True)
        self._thread.start()

    def begin(self, record: Record) -> None:
        self.requests += 1
        record.requests, record.calls = self.requests, self.calls
        record.queue_depth = self.scheduler.depth

    def remember(self, record: Record, owner: str) -> None:
        """Let this owner's reports find it. Of several in one trace, they find the latest."""
        record.owner = owner
        self._recent[owner][record.trace_id] = record
        if sum(map(len, self._recent.values())) > RECENT:
            max(self._recent.values(), key=len).popitem(last=False)  # so no key flushes another's

    def find(self, trace_id: int, owner: str) -> Record | None:
        return self._recent[owner].get(trace_id)

    def since(self, time_s: float, owner: str) -> list[Record]:
        """This owner's, of the records that `find` can still find, oldest first."""
        return [record for record in self._recent[owner].values() if record.time_s >= time_s]

    def end(self, record: Record) -> None:
        self.requests -= 1
        record.ended = True
        self.revise(record)
        self.costs.note(record)
        self.on_end(record)

    def revise(self, record: Record) -> None:
        record.settle()
        if record.ended:
            self._changed.append(record)

    def scrape(self) -> bytes:
        """Prometheus's text format. It blocks, though never on the store."""
        self._digest()
        return self._metrics.text()

    def flush(self) -> None:
        """Count, judge and store all that has ended, as happens every second anyway."""
        self._digest()
        self.archive.write()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    @cached_property
    def _metrics(self) -> "Metrics":
        from quickturn.runtime.telemetry.metrics import Metrics

        return Metrics(self)

    @cached_property
    def _exporter(self) -> "OtlpExporter | None":
        if not self._settings.otlp_endpoint:
            return None
        from quickturn.runtime.telemetry.otlp import OtlpExporter

        return OtlpExporter(self._settings.otlp_endpoint.get_secret_value())

    def _work(self) -> None:
        psutil.cpu_percent()  # it measures from this thread's last call
        closing = False
        while not closing:
            closing = self._closing.wait(TICK_S)
            try:
                self._sample()
                self.flush()
            except Exception:
                _log.exception("Some traces were lost.")
        if exporter := vars(self).get("_exporter"):
            exporter.close()

    def _sample(self) -> None:
        (then_s, used_s), self._sampled = self._sampled, (time.monotonic(), time.process_time())
        if (passed_s := self._sampled[0] - then_s) > TICK_S / 10:
            self.core_use = min((self._sampled[1] - used_s) / passed_s / self._cores, 1.0)
            self.machine_use = psutil.cpu_percent() / 100

    def _digest(self) -> None:
        with self._digesting:
            changed = dict.fromkeys(self._changed.popleft() for _ in range(len(self._changed)))
            for number, record in enumerate(changed, 1):
                news = self._metrics.observe(record)
                if "end" in news:
                    record.core_use, record.machine_use = self.core_use, self.machine_use
                    self.alerts.note(record)
                if record.owner is not None:
                    self.archive.add(record)
                    if self._exporter:
                        self._exporter.export(record, news)
                if number % _RECORDS_PER_BREATH == 0:
                    time.sleep(0)  # or the event loop would wait 5 ms for the interpreter's lock
            self.alerts.judge()


def _cores() -> float:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, cpu_quota() or math.inf)
