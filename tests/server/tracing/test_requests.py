import asyncio
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from websockets.sync.client import connect

from quickturn.runtime.record import Api, Outcome
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.telemetry.store import FILE_NAME, TraceStore
from quickturn.server.tracing import parse_traceparent
from tests.server.dialogue import PATIENCE_S, serving_with
from tests.serving import running
from tests.support import until

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PARENT = {"traceparent": f"00-{TRACE}-{SPAN}-01"}
CHAT = "/v1/chat/completions"
ASK = {"messages": [{"role": "user", "content": "Zanzibar"}], "max_tokens": 2}


def timings(response):
    parts = (part.split(";dur=") for part in response.headers["server-timing"].split(", "))
    return {name: float(ms) for name, ms in parts}


def trace_of(response):
    return response.headers["traceparent"].split("-")[1]


def ended(http, trace_id):
    return until(lambda: (found := http.get(f"/traces/{trace_id}").json()).get("outcome") and found)


def test_a_request_continues_the_callers_trace_and_its_parts_add_up(http):
    started_s = time.monotonic()
    response = http.post(CHAT, json=ASK, headers=PARENT | {"x-stainless-retry-count": "2"})
    waited_ms, parts = (time.monotonic() - started_s) * 1000, timings(response)
    assert trace_of(response) == TRACE and SPAN not in response.headers["traceparent"]
    total = parts.pop("total")
    assert sum(parts.values()) == pytest.approx(total, abs=0.05) and total < waited_ms
    assert {"preprocess", "inference"} <= set(parts)
    record = ended(http, TRACE)
    assert (record["api"], record["outcome"], record["retries"]) == ("chat", "completed", 2)
    assert record["tokens_out"] == response.json()["usage"]["completion_tokens"]
    assert sys.platform != "linux" or (record["rtt_ms"] >= 0 and record["loss"] >= 0)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 54), st.characters())
def test_a_damaged_traceparent_is_ignored(index, character):
    header = PARENT["traceparent"]
    header = header[:index] + character + header[index + 1 :]
    valid = character in ("-" if index in (2, 35, 52) else "0123456789abcdef")
    assert bool(parse_traceparent(header)) == valid
    assert not parse_traceparent(f"00-{'0' * 32}-{SPAN}-01")


def test_time_behind_other_work_is_the_queue(http, engine):
    scheduler, running_now = engine.models.scheduler, threading.Event()

    def hog():
        running_now.set()
        until(lambda: engine.monitor.requests and scheduler.depth > 1)
        time.sleep(0.1)

    until(lambda: not scheduler.depth)
    with ThreadPoolExecutor() as threads:
        threads.submit(asyncio.run, scheduler.call(hog, Urgency.AUDIO))
        assert running_now.wait(PATIENCE_S)
        assert timings(http.post(CHAT, json=ASK))["queue"] >= 90


def test_a_slow_body_is_the_upload(http, engine):
    def body():
        yield b" "
        until(lambda: engine.monitor.requests)
        time.sleep(0.2)
        yield json.dumps({"input": "Hi.", "response_format": "pcm"}).encode()

    response = http.post("/v1/audio/speech", content=body())
    record = ended(http, trace_of(response))
    assert record["stages_ms"]["upload"] + record["stages_ms"]["preprocess"] >= 100
    assert record["stages_ms"]["upload"] > 0
    assert record["audio_out_s"] == pytest.approx(len(response.content) / 48_000, abs=0.01)
    assert (record["characters"], record["bytes_out"]) == (3, len(response.content))


def test_refusals_crashes_and_clients_that_leave_are_told_apart(http, engine, monkeypatch):
    assert ended(http, trace_of(http.post(CHAT, json={})))["outcome"] == "refused"

    async def endless(*_, **__):
        yield "word"
        await asyncio.Event().wait()

    monkeypatch.setattr(engine, "achat", endless)
    with http.stream("POST", CHAT, json=ASK | {"stream": True}) as left:
        pass
    assert ended(http, trace_of(left))["outcome"] == "cancelled"
    monkeypatch.setattr(engine, "achat", None)
    crashed = httpx.post(http.base_url.join(CHAT), json=ASK)
    assert ended(http, trace_of(crashed))["outcome"] == "failed"


def test_every_request_of_a_shared_batch_is_charged_and_each_edit_has_a_trace(firefox):
    order = {"source": "en", "target": "pt", "cache": False}
    with running(firefox) as url, httpx.Client(base_url=url, timeout=PATIENCE_S) as http:
        texts = [f"The {count} cats are black." for count in range(2, 8)]
        with ThreadPoolExecutor(len(texts)) as threads:
            replies = threads.map(lambda q: http.post("/translate", json=order | {"q": q}), texts)
        for reply in replies:
            assert timings(reply)["inference"] > 0 and "postprocess" in timings(reply)
            assert ended(http, trace_of(reply))["characters"] == len(texts[0])
        with connect(f"ws{url[4:]}/translate/live") as socket:
            socket.send(json.dumps(order | PARENT | {"q": "The dog is white."}))
            assert json.loads(socket.recv(PATIENCE_S))["trace_id"] == TRACE
        assert ended(http, TRACE)["api"] == "typing"


def test_reports_join_and_nothing_private_is_stored_or_sent(engine, tmp_path, receiver, caplog):
    (address, posted), ann = receiver, {"authorization": "Bearer ann-key"}
    options = {"home": tmp_path, "api_keys": "ann-key,bob-key", "otlp_endpoint": address}
    with serving_with(engine, **options) as url, httpx.Client(base_url=url, timeout=60) as http:
        response = http.post(CHAT, json=ASK | {"user": "ann@example.com"}, headers=ann | PARENT)
        assert http.post(CHAT, json=ASK).status_code == http.get("/metrics").status_code == 401
        first_ms = timings(response)["total"] + 250
        seen = {"trace_id": TRACE, "first_token_ms": first_ms, "client_ms": 50, "handoff": True}
        offline = {"trace_id": "1" * 32, "outcome": "failed", "api": "chat", "retries": 3}
        bob = http.post("/traces/reports", json=seen, headers={"authorization": "Bearer bob-key"})
        assert bob.json() == {"joined": 0, "unknown": 1}
        both = http.post("/traces/reports", json=[seen, offline], headers=ann)
        assert both.json() == {"joined": 1, "unknown": 1}
        bad = http.post("/traces/reports", json=seen | {"total_ms": -1}, headers=ann)
        assert "total_ms" in bad.json()["error"]["message"]
        metrics = http.get("/metrics", headers=ann).text
    assert 'quickturn_requests_total{api="chat",outcome="refused"} 1.0' in metrics
    assert 'quickturn_client_wait_seconds_count{api="chat"} 1.0' in metrics

    asked, lost = TraceStore(tmp_path / FILE_NAME).read()
    assert (asked["network_ms"], asked["client_ms"]) == pytest.approx((200, 50), abs=0.1)
    assert asked["wait_ms"] == pytest.approx(first_ms) and asked["handoff"] and asked["user"]
    assert (lost["api"], lost["outcome"], lost["retries"]) == (Api.CHAT, Outcome.FAILED, 3)

    paths, bodies = zip(*(posted.get() for _ in range(posted.qsize())), strict=True)
    resources = ExportTraceServiceRequest.FromString(b"".join(bodies)).resource_spans
    spans = [span for each in resources for span in each.scope_spans[0].spans]
    root, *children = [span for span in spans if span.trace_id.hex() == TRACE]
    assert (set(paths), root.name, root.parent_span_id.hex()) == ({"/v1/traces"}, "chat", SPAN)
    assert {"inference", "client wait"} <= {span.name for span in children}
    assert {span.parent_span_id for span in children} == {root.span_id}

    written = [*bodies, metrics.encode(), *(file.read_bytes() for file in tmp_path.glob("traces*"))]
    for private in (b"Zanzibar", b"ann@", b"ann-key"):
        assert private not in b"".join(written) + caplog.text.encode()


def test_a_missed_objective_alerts_though_the_store_is_broken(engine, tmp_path, receiver, caplog):
    (address, posted), objective = receiver, "p50 other wait under 0 ms"
    (tmp_path / FILE_NAME).write_bytes(b"This is no database. " * 50)
    options = {"home": tmp_path, "objectives": objective, "alert_webhook": f"{address}/hook"}
    with serving_with(engine, **options) as url, httpx.Client(base_url=url, timeout=60) as http:
        assert all(http.get("/v1/models").is_success for _ in range(6))
        metrics = http.get("/metrics").text
        (alert,) = http.get("/alerts").json()["alerts"]
        path, body = posted.get(timeout=PATIENCE_S)
    assert f'quickturn_objective_missed{{objective="{objective}"}} 1.0' in metrics
    assert (path, json.loads(body)["status"], alert["objective"]) == ("/hook", "firing", objective)
    assert f"Objective missed: {objective}" in caplog.text
    assert caplog.text.count("Traces are not being stored") == 1
