"""A wait can be longer on a busy machine but never shorter, so times have lower bounds only."""

import re
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.lab.probe.client import server_timing
from quickturn.lab.probe.results import read_runs


def test_chat_is_timed_from_the_first_chunk_with_text(probed, url, seen):
    status, saw = probed(f"{url}?first_ms=40&each_ms=5", requests=3)
    assert (status, saw["completed"], saw["tokens"], saw["model"]) == (0, 3, 15, "first")
    assert 40 <= saw["ttft_ms"]["p50"] <= saw["ttft_ms"]["p95"] <= saw["ttft_ms"]["p99"]
    assert saw["total_ms"]["p50"] >= 60
    assert saw["connect_ms"]["count"] > saw["tls_ms"]["count"] == 0
    assert {stage: ms["p50"] for stage, ms in saw["server_ms"].items()} == {"cache": 1.5, "gpu": 20}
    for (headers, _), sample in zip(seen, saw["samples"], strict=True):
        assert re.fullmatch(f"00-{sample['trace_id']}-[0-9a-f]{{16}}-01", headers["traceparent"])


@pytest.mark.parametrize(("script", "tokens"), [("", 5), ("&usage=9", 9)])
def test_time_per_token_goes_by_usage_or_else_by_chunks(probed, url, script, tokens):
    ms = probed(f"{url}?each_ms=5{script}", requests=1)[1]["samples"][0]["ms"]
    assert ms["tpot_ms"] == pytest.approx((ms["total_ms"] - ms["ttft_ms"]) / (tokens - 1), abs=0.01)


def test_a_long_gap_is_a_stall_and_one_token_has_no_pace(probed, url):
    assert probed(f"{url}?chunks=3", "--stall-ms", 0)[1]["stalls"] == 4
    assert probed(f"{url}?chunks=1")[1]["tpot_ms"]["p50"] is None


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("key=right", "bad_key"),
        ("status=429", "rate_limited"),
        ("status=500", "server_error"),
        ("fault=stop", "broken_stream"),
        ("fault=error", "broken_stream"),
        ("fault=garbage", "bad_reply"),
        ("chunks=0", "empty_reply"),
    ],
)
def test_a_failure_is_named_and_has_no_times(probed, url, script, name):
    status, saw = probed(f"{url}?{script}")
    assert (status, saw["failures"], saw["ttft_ms"]["p50"]) == (1, {name: 2}, None)


def test_no_connection_and_no_answer_are_failures(probed, url):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        assert probed(address)[1]["failures"] == {"unreachable": 2}
    assert probed(url, "--network", "offline")[1]["failures"] == {"unreachable": 2}
    slow = probed(f"{url}?first_ms=60000", "--model", "m", "--timeout", 0.1, requests=1)[1]
    assert slow["failed"] == 1


def test_a_key_is_sent_from_the_environment_and_never_shown(command, url, monkeypatch):
    monkeypatch.setenv("QUICKTURN_PROBE_API_KEY", "hunter2")
    assert command("probe", f"{url}?key=hunter2", "-n", 1)[0] == 0
    status, out, err = command("probe", f"{url}?key=other", "-n", 1)
    assert status == 1 and "bad_key" in out
    assert not any(secret in out + err for secret in ("hunter2", "other", "\x1b[2J"))


def test_a_server_that_refuses_max_tokens_is_asked_its_own_way(probed, url, seen):
    assert probed(f"{url}?strict", "--model", "m", "--extra", '{"seed": 1}')[1]["completed"] == 2
    assert seen[-1][1].items() >= {"max_completion_tokens": 64, "model": "m", "seed": 1}.items()


def test_arrivals_at_a_rate_do_not_wait_for_replies(probed, url, seen):
    saw = probed(f"{url}?gather=6", "--rate", 50, requests=6)[1]
    assert [sample["due_s"] for sample in saw["samples"]] == pytest.approx(
        [saw["samples"][0]["due_s"] + n / 50 for n in range(6)], abs=0.002
    )
    assert saw["completed"] == 6 and saw["samples"][0]["ms"]["ttft_ms"] >= 95


def test_a_run_ends_at_its_duration(probed, url):
    assert probed(url, "--rate", 100, "--duration", 0.045, requests=1000)[1]["requests"] == 5


def test_urls_and_a_sweep_are_shown_side_by_side_and_saved(command, url, tmp_path):
    urls, saved = (url, f"{url}?first_ms=10"), tmp_path / "before.json"
    status, out, _ = command("probe", *urls, "--concurrency", "1,3", "-n", 6, "-o", saved)
    assert status == 0 and "First token #4" in out and "#2 against #1" in out
    runs = read_runs(saved)
    assert [(run.concurrency, len(run.values("ttft_ms"))) for run in runs] == [
        *[(1, 6)] * 2,
        *[(3, 6)] * 2,
    ]


@pytest.mark.parametrize(
    ("script", "objectives", "status"),
    [
        ("first_ms=10", ["p95 first token under 5 ms"], 1),
        ("first_ms=10", ["total_ms.p50=5"], 1),
        ("first_ms=10", ["p95 first token under 60 s", "tpot_ms.p99<60000"], 0),
        ("flaky", ["p95 first token under 60 s"], 1),
        ("flaky", ["p95 first token under 60 s", "errors under 60%"], 0),
    ],
)
def test_an_objective_sets_the_exit_status(probed, url, script, objectives, status):
    assert probed(f"{url}?{script}", "--fail-over", ",".join(objectives))[0] == status


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--requests", "0"], "--requests"),
        (["--rate", "nan"], "--rate"),
        (["--rate", "1", "--concurrency", "2"], "not both"),
        (["--concurrency", "a"], "not a list"),
        (["--network", "5g"], "no network profile"),
        (["--fail-over", "fast"], "--fail-over"),
        (["--fail-over", "voice_to_voice_ms.p50=1"], "measures only"),
        (["--extra", "[]"], "JSON object"),
        (["--key-env", "sk-123"], "name of an environment variable"),
        (["localhost:8000"], "not a URL"),
    ],
)
def test_bad_input_is_one_line_before_any_request(command, url, seen, flags, cause):
    status, out, err = command("probe", url, *flags)
    assert (status, out, seen, err.count("\n")) == (1, "", [], 1) and cause in err


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.sampled_from(["a", ";dur=", "1", "e999", ".", ",", '"', "\\", "\x1b"])))
def test_any_server_timing_gives_finite_times_under_printable_names(parts):
    for name, ms in server_timing(["".join(parts)]).items():
        assert name.isprintable() and 0 <= ms < float("inf")
