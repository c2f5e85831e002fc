"""Prometheus metrics. Every label comes from a fixed list, or from the settings."""

import math
import re
import threading
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.registry import Collector

from quickturn.runtime.telemetry.record import Api, Outcome, Record, ServedBy

if TYPE_CHECKING:
    from quickturn.runtime.telemetry.monitor import Monitor

M = TypeVar("M", bound=MetricWrapperBase)

_SECONDS = (0.001, 0.003, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1, 1.5, 2, 3, 5)
_SECONDS_AND_LONGER = (*_SECONDS, 10, 30, 120)
_SHARES = (0, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25)
_USAGE = {
    "tokens_in": ("input_tokens", "Tokens that the chat model was given"),
    "tokens_out": ("output_tokens", "Tokens that the chat model wrote"),
    "characters": ("characters", "Characters translated or spoken"),
    "audio_in_s": ("input_audio_seconds", "Audio recognised"),
    "audio_out_s": ("output_audio_seconds", "Audio spoken"),
}
_POOLED = re.compile(r".+_\d+|AnyIO worker thread")
_NAMES = {api: api.name.lower() for api in Api}


class Metrics:
    def __init__(self, monitor: "Monitor") -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        registry.register(_Levels(monitor))
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(name, meaning, labels, "quickturn", registry=registry)

        def histogram(name: str, meaning: str, *labels: str) -> prometheus.Histogram:
            buckets = _SHARES if name.endswith("ratio") else _SECONDS_AND_LONGER
            return prometheus.Histogram(
                name, meaning, labels, "quickturn", registry=registry, buckets=buckets
            )

        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._requests = counter("requests", "Requests, turns and utterances", "api", "outcome")
        self._retries = counter("retries", "Requests that repeat an earlier attempt", "api")
        self._remote = counter("remote_requests", "Those served by a remote", "api", "share")
        self._handoffs = counter("handoffs", "Conversations handed to a person")
        self._usage = {column: counter(*named, "api") for column, named in _USAGE.items()}
        self._wait = histogram("wait_seconds", "The server's time to the first output", "api")
        self._total = histogram("total_seconds", "The server's time to the last output", "api")
        self._client = histogram("client_wait_seconds", "The wait that a client reported", "api")
        self._stage = histogram("stage_seconds", "A stage's part of the wait", "api", "stage")
        self._round_trip = histogram("round_trip_seconds", "Of the connection, at each request")
        self._loss = histogram("packet_loss_ratio", "Of the connection, at each request")
        self._labelled = cache(lambda metric, *labels: metric.labels(*labels))
        for api in Api:  # a series that starts at 1 hides its first increase from rate()
            for outcome in Outcome:
                self._requests.labels(_NAMES[api], outcome.name.lower())

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def observe(self, record: Record) -> list[str]:
        """A record comes again when it is revised. Returns what was new in it."""
        api, timed = _NAMES[record.api], record.answered and record.client_wait_ms >= 0
        facts = {"end": True, "client": timed, "retry": record.retries, "handoff": record.handoff}
        news = [fact for fact, holds in facts.items() if holds and fact not in record.counted]
        record.counted += tuple(news)
        if "end" in news:
            self._observe_end(record, api)
        if "client" in news:
            self._of(self._client, api).observe(record.client_wait_ms / 1000)
            self._of(self._stage, api, "network").observe(record.network_ms / 1000)
            self._of(self._stage, api, "client").observe(record.client_ms / 1000)
        if "retry" in news:
            self._of(self._retries, api).inc()
        if "handoff" in news:
            self._handoffs.inc()
        return news

    def _observe_end(self, record: Record, api: str) -> None:
        self._of(self._requests, api, record.outcome.name.lower()).inc()
        if record.served:
            self._of(
                self._remote, api, "whole" if record.served is ServedBy.REMOTE else "part"
            ).inc()
        for column, counter in self._usage.items():
            if amount := getattr(record, column):
                self._of(counter, api).inc(amount)
        if not math.isnan(record.rtt_ms):
            self._round_trip.observe(record.rtt_ms / 1000)
        if not math.isnan(record.loss):
            self._loss.observe(record.loss)
        if record.answered:
            self._of(self._wait, api).observe(record.server_ms / 1000)
            self._of(self._total, api).observe(record.total_ms / 1000)
            for stage, ms in record.stages_ms().items():
                if stage not in ("network", "client"):  # those come with the client's report
                    self._of(self._stage, api, stage).observe(ms / 1000)

    def _of(self, metric: M, *labels: str) -> M:
        child: M = self._labelled(metric, *labels)
        return child


def _pool_threads() -> int:
    return sum(bool(_POOLED.fullmatch(thread.name)) for thread in threading.enumerate())


class _Levels(Collector):
    def __init__(self, monitor: "Monitor") -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        now = self._monitor
        for name, meaning, value in (
            ("queue_depth", "Model jobs waiting or running", now.scheduler.depth),
            ("requests_under_way", "Requests and replies that have not ended", now.requests),
            ("calls", "Open audio connections", now.calls),
            ("asyncio_tasks", "Of the server's event loop", now.tasks),
            ("pool_threads", "Threads that pools keep for their next job", _pool_threads()),
            ("core_use_ratio", "This process's share of its cores", now.core_use),
            ("machine_use_ratio", "All processes' share of all cores", now.machine_use),
            ("trace_store_failing", "1 while traces cannot be stored", bool(now.archive.failure)),
        ):
            yield GaugeMetricFamily(f"quickturn_{name}", meaning, value)
        busy_s = now.scheduler.busy_s
        yield CounterMetricFamily("quickturn_model_busy_seconds", "Time spent on models", busy_s)
        refusals = CounterMetricFamily(
            "quickturn_refusals", "Requests and calls that found no room", labels=["reason"]
        )
        for reason, count in now.refusals.items():
            refusals.add_metric([reason], count)
        yield refusals
        missed = GaugeMetricFamily(
            "quickturn_objective_missed", "1 while its alert fires", labels=["objective"]
        )
        for objective in now.alerts.windows:
            missed.add_metric([objective.text], objective.text in now.alerts.firing)
        yield missed
