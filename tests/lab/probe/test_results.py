import pytest

from quickturn.lab.probe.results import ProbeObjective, ProbeRun, ProbeSample, misses


@pytest.mark.parametrize("text", ["p95 first token under 500 ms", "ttft_ms.p95=500"])
@pytest.mark.parametrize(("requests", "expected"), [(10, ["ttft_ms p95 is 600.0"]), (20, [])])
def test_an_objectives_percentile_is_one_requests_own_time(text, requests, expected):
    waits_ms = [600] + [100] * (requests - 1)
    samples = [ProbeSample(trace_id="", due_s=0, ms={"ttft_ms": ms}) for ms in waits_ms]
    run = ProbeRun(url="", kind="chat", samples=samples)
    missed = misses([ProbeObjective.for_kinds(text, {"chat"})], run)
    assert missed == [f"Missed '{text}': {why}." for why in expected]
