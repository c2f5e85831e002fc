"""Exports records as OpenTelemetry spans: one for the request, and under it the critical path.

This is the only module that imports OpenTelemetry, and it loads only if `otlp_endpoint` is set.
"""

import math
from collections.abc import Collection
from importlib.metadata import version
from typing import Any

import requests
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from quickturn.runtime.context import random_id
from quickturn.runtime.http import is_loopback_url
from quickturn.runtime.record import COLUMNS, Outcome, Record

TIMEOUT_S = 3
# Columns that a span holds in another form, or must not hold.
_NOT_COPIED = {"time_s", "trace_high", "trace_low", "span", "session", "user", "api", "outcome"}


class OtlpExporter:
    """Sends spans to an OTLP collector over HTTP, in batches and in the background."""

    def __init__(self, endpoint: str) -> None:
        url = f"{endpoint.rstrip('/').removesuffix('/v1/traces')}/v1/traces"
        session = None
        if is_loopback_url(url):  # a collector on this machine is never reached through a proxy
            session = requests.Session()
            session.trust_env = False
        exporter = OTLPSpanExporter(url, timeout=TIMEOUT_S, session=session)
        self._processor = BatchSpanProcessor(exporter)
        service = {"service.name": "quickturn", "service.version": version("quickturn")}
        self._resource = Resource.create(service).merge(OTELResourceDetector().detect())
        self._scope = InstrumentationScope("quickturn")

    def export(self, record: Record, new_facts: Collection[str]) -> None:
        """Queue the spans of a record's `end`, and of its `client` report, if those are new."""
        if not record.sampled:
            return
        request = _context(record.trace_id, record.span)
        attributes = _attributes(record)
        if "end" in new_facts:
            failed = record.outcome is Outcome.FAILED
            self._send(
                record,
                record.api.name.lower(),
                0,
                record.total_ms,
                context=request,
                parent=_context(record.trace_id, record.parent) if record.parent else None,
                links=[Link(_context(*record.link))] if record.link else (),
                kind=SpanKind.SERVER,
                status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
                attributes=attributes,
            )
            for stage, start_ms, end_ms in record.path_ms:
                self._send(record, stage, start_ms, end_ms, parent=request)
        if "client" in new_facts:
            start_ms = -record.network_ms / 2  # the two clocks differ, so it is split evenly
            end_ms = start_ms + record.client_wait_ms
            self._send(
                record, "client wait", start_ms, end_ms, parent=request, attributes=attributes
            )

    def close(self) -> None:
        """Send the spans that are still queued, and stop."""
        self._processor.shutdown()  # type: ignore[no-untyped-call]

    def _send(
        self, record: Record, name: str, start_ms: float, end_ms: float, **fields: Any
    ) -> None:
        """Queue one span. Its times count from the start of the record."""
        origin_ns = int(record.time_s * 1e9)
        fields.setdefault("context", _context(record.trace_id, random_id(64)))
        span = ReadableSpan(
            name,
            start_time=origin_ns + int(_zero_if_nan(start_ms) * 1e6),
            end_time=origin_ns + int(_zero_if_nan(end_ms) * 1e6),
            resource=self._resource,
            instrumentation_scope=self._scope,
            **fields,
        )
        self._processor.on_end(span)


def _context(trace_id: int, span_id: int) -> SpanContext:
    return SpanContext(trace_id, span_id, False, TraceFlags(TraceFlags.SAMPLED))


def _zero_if_nan(value: float) -> float:
    return 0 if math.isnan(value) else value


def _attributes(record: Record) -> dict[str, str | float]:
    """Return the record's columns as span attributes, without those that are zero or unmeasured."""
    attributes: dict[str, str | float] = {}
    for name in COLUMNS:
        value = getattr(record, name)
        if name not in _NOT_COPIED and _zero_if_nan(value):
            attributes[f"quickturn.{name}"] = value
    if record.status:
        attributes["http.response.status_code"] = attributes.pop("quickturn.status")
    if record.session:
        attributes["session.id"] = f"{record.session:016x}"
    attributes["quickturn.outcome"] = record.outcome.name.lower()
    return attributes
