"""Records as OpenTelemetry spans: one for the request, and under it the critical path."""

import math
from collections.abc import Collection
from importlib.metadata import version
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from quickturn.runtime.spans import random_id
from quickturn.runtime.telemetry.record import COLUMNS, Outcome, Record

TIMEOUT_S = 3
_IDENTITY = {"time_s", "trace_high", "trace_low", "span", "session", "user", "api", "outcome"}


class OtlpExporter:
    def __init__(self, endpoint: str) -> None:
        url = f"{endpoint.rstrip('/').removesuffix('/v1/traces')}/v1/traces"
        self._processor = BatchSpanProcessor(OTLPSpanExporter(url, timeout=TIMEOUT_S))
        service = {"service.name": "quickturn", "service.version": version("quickturn")}
        self._resource = Resource.create(service).merge(OTELResourceDetector().detect())
        self._scope = InstrumentationScope("quickturn")

    def export(self, record: Record, news: Collection[str]) -> None:
        if not record.sampled:
            return
        own, attributes = _context(record.trace_id, record.span), _attributes(record)
        if "end" in news:
            failed = record.outcome is Outcome.FAILED
            self._send(
                record,
                (record.api.name.lower(), 0, record.total_ms),
                context=own,
                parent=_context(record.trace_id, record.parent) if record.parent else None,
                links=[Link(_context(*record.link))] if record.link else (),
                kind=SpanKind.SERVER,
                status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
                attributes=attributes,
            )
            for stretch in record.path_ms:
                self._send(record, stretch, parent=own)
        if "client" in news:  # the two clocks differ, so the network is split evenly
            start_ms = -record.network_ms / 2
            waited = ("client wait", start_ms, start_ms + record.client_wait_ms)
            self._send(record, waited, parent=own, attributes=attributes)

    def close(self) -> None:
        self._processor.shutdown()  # type: ignore[no-untyped-call]

    def _send(self, record: Record, stretch: tuple[str, float, float], **fields: Any) -> None:
        name, *times_ms = stretch
        start_ns, end_ns = (int(record.time_s * 1e9) + int(_known(ms) * 1e6) for ms in times_ms)
        fields.setdefault("context", _context(record.trace_id, random_id(64)))
        fields |= {"resource": self._resource, "instrumentation_scope": self._scope}
        self._processor.on_end(ReadableSpan(name, start_time=start_ns, end_time=end_ns, **fields))


def _context(trace_id: int, span_id: int) -> SpanContext:
    return SpanContext(trace_id, span_id, False, TraceFlags(TraceFlags.SAMPLED))


def _known(value: float) -> float:
    return 0 if math.isnan(value) else value


def _attributes(record: Record) -> dict[str, str | float]:
    values = {name: getattr(record, name) for name in COLUMNS if name not in _IDENTITY}
    named = {f"quickturn.{name}": value for name, value in values.items() if _known(value)}
    if record.status:
        named["http.response.status_code"] = named.pop("quickturn.status")
    if record.session:
        named["session.id"] = f"{record.session:016x}"
    return named | {"quickturn.outcome": record.outcome.name.lower()}
