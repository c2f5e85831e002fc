"""Prometheus metrics. Every label comes from a fixed list, or from the settings."""

import math
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from quickturn.runtime.record import Api, Outcome, Record, ServedBy

_SHORT_SECONDS = (0.001, 0.003, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8)
_SECONDS = (*_SHORT_SECONDS, 1, 1.5, 2, 3, 5, 10, 30, 120)
_SHARES = (0, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25)
# The name and description of the counter for each of a record's usage columns.
_USAGE = {
    "tokens_in": ("input_tokens", "Tokens that the chat model was given"),
    "tokens_out": ("output_tokens", "Tokens that the chat model wrote"),
    "characters": ("characters", "Characters translated or spoken"),
    "audio_in_s": ("input_audio_seconds", "Audio recognised"),
    "audio_out_s": ("output_audio_seconds", "Audio spoken"),
}
_POOLED = re.compile(r".+_\d+|AnyIO worker thread")  # the names of pools' threads


@dataclass(frozen=True)
class ServerLevels:
    """The state of the server at the moment of a scrape."""

    queue_depth: int
    requests: int
    calls: int
    tasks: int
    core_use: float
    machine_use: float
    model_busy_s: float
    store_failing: bool
    refusals: Mapping[str, int]  # by reason
    objectives_missed: Mapping[str, bool]


class Metrics:
    """Counters and histograms of finished requests, and gauges that `levels` gives on a scrape."""

    def __init__(self, levels: Callable[[], ServerLevels]) -> None:
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(_LevelCollector(levels))
        prometheus.ProcessCollector(registry=self._registry)
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]

        counter = self._counter
        self._requests = counter("requests", "Requests, turns and utterances", "api", "outcome")
        self._retries = counter("retries", "Requests that repeat an earlier attempt", "api")
        self._remote = counter("remote_requests", "Those served by a remote", "api", "share")
        self._handoffs = counter("handoffs", "Conversations handed to a person")
        self._usage = {column: counter(*named, "api") for column, named in _USAGE.items()}

        histogram = self._histogram
        self._wait = histogram("wait_seconds", "The server's time to the first output", "api")
        self._total = histogram("total_seconds", "The server's time to the last output", "api")
        self._client = histogram("client_wait_seconds", "The wait that a client reported", "api")
        self._stage = histogram("stage_seconds", "A stage's part of the wait", "api", "stage")
        of_connection = "Of the connection, at each request"
        self._round_trip = histogram("round_trip_seconds", of_connection)
        self._loss = histogram("packet_loss_ratio", of_connection, buckets=_SHARES)

        for api in Api:  # a series that starts at 1 hides its first increase from rate()
            for outcome in Outcome:
                self._requests.labels(api.name.lower(), outcome.name.lower())

    def text(self) -> bytes:
        """Return every metric in Prometheus's text format."""
        return prometheus.generate_latest(self._registry)

    def observe(self, record: Record, new_facts: Collection[str]) -> None:
        """Count these facts about a record: its `end`, `client` report, `retry` or `handoff`."""
        api = record.api.name.lower()
        if "end" in new_facts:
            self._observe_end(record, api)
        if "client" in new_facts:
            self._client.labels(api).observe(record.client_wait_ms / 1000)
            self._stage.labels(api, "network").observe(record.network_ms / 1000)
            self._stage.labels(api, "client").observe(record.client_ms / 1000)
        if "retry" in new_facts:
            self._retries.labels(api).inc()
        if "handoff" in new_facts:
            self._handoffs.inc()

    def _observe_end(self, record: Record, api: str) -> None:
        self._requests.labels(api, record.outcome.name.lower()).inc()
        if record.served:
            share = "whole" if record.served is ServedBy.REMOTE else "part"
            self._remote.labels(api, share).inc()
        for column, counter in self._usage.items():
            if amount := getattr(record, column):
                counter.labels(api).inc(amount)
        if not math.isnan(record.rtt_ms):
            self._round_trip.observe(record.rtt_ms / 1000)
        if not math.isnan(record.loss):
            self._loss.observe(record.loss)
        if record.answered:
            self._wait.labels(api).observe(record.server_ms / 1000)
            self._total.labels(api).observe(record.total_ms / 1000)
            for stage, ms in record.stages_ms().items():
                if stage not in ("network", "client"):  # those come with the client's report
                    self._stage.labels(api, stage).observe(ms / 1000)

    def _counter(self, name: str, meaning: str, *labels: str) -> prometheus.Counter:
        return prometheus.Counter(name, meaning, labels, "quickturn", registry=self._registry)

    def _histogram(
        self, name: str, meaning: str, *labels: str, buckets: Sequence[float] = _SECONDS
    ) -> prometheus.Histogram:
        return prometheus.Histogram(
            name, meaning, labels, "quickturn", registry=self._registry, buckets=buckets
        )


class _LevelCollector(Collector):
    """Turns the server's present state into metrics on each scrape."""

    def __init__(self, levels: Callable[[], ServerLevels]) -> None:
        self._levels = levels

    def collect(self) -> Iterator[Metric]:
        now = self._levels()
        for name, meaning, value in (
            ("queue_depth", "Model jobs waiting or running", now.queue_depth),
            ("requests_under_way", "Requests and replies that have not ended", now.requests),
            ("calls", "Open audio connections", now.calls),
            ("asyncio_tasks", "Of the server's event loop", now.tasks),
            ("pool_threads", "Threads that pools keep for their next job", _pool_threads()),
            ("core_use_ratio", "This process's share of its cores", now.core_use),
            ("machine_use_ratio", "All processes' share of all cores", now.machine_use),
            ("trace_store_failing", "1 while traces cannot be stored", int(now.store_failing)),
        ):
            yield GaugeMetricFamily(f"quickturn_{name}", meaning, value)
        yield CounterMetricFamily(
            "quickturn_model_busy_seconds", "Time spent on models", now.model_busy_s
        )
        refusals = CounterMetricFamily(
            "quickturn_refusals", "Requests and calls that found no room", labels=["reason"]
        )
        for reason, count in now.refusals.items():
            refusals.add_metric([reason], count)
        yield refusals
        missed = GaugeMetricFamily(
            "quickturn_objective_missed", "1 while its alert fires", labels=["objective"]
        )
        for objective, is_missed in now.objectives_missed.items():
            missed.add_metric([objective], int(is_missed))
        yield missed


def _pool_threads() -> int:
    return len([thread for thread in threading.enumerate() if _POOLED.fullmatch(thread.name)])
