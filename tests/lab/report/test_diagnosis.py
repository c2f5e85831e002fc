import re

import numpy as np
import pytest

from quickturn.lab.report import diagnosis
from quickturn.lab.report.diagnosis import PARTS
from quickturn.lab.report.wording import API_NAMES, PART_NAMES
from quickturn.runtime.record import Api, Outcome
from quickturn.runtime.settings import Settings


def bottleneck(findings):
    return findings["sections"][0]["diagnosis"]["bottleneck"]


def test_a_fault_in_a_few_requests_is_named_beside_the_usual_cause(record, said, found):
    record(94, inference_ms=100, network_ms=10, busy_ms=100)
    record(6, inference_ms=100, queue_ms=900, requests=7)
    verdict = said()
    assert verdict.startswith("Bottleneck It is the queue: 90% of the wait")
    assert "7 requests were under way" in verdict and "Add cores" in verdict
    assert "Otherwise It is the model" in verdict and "`--llm`" in verdict
    slowest = found()["sections"][0]["diagnosis"]["slowest"][0]
    assert slowest["parts_ms"] == {"queue": 900, "inference": 100}
    assert len(slowest["trace_id"]) == 32


def test_one_cold_start_does_not_decide(record, found):
    record(19, inference_ms=50, network_ms=200)
    record(1, preprocess_ms=60_000)
    assert bottleneck(found())["cause"] == "network"


def test_clients_that_gave_up_count_as_slow_and_quick_failures_not_as_fast(record, found, said):
    record(20, inference_ms=100)
    record(5, queue_ms=8000, perceived_ms=np.nan, outcome=Outcome.CANCELLED)
    record(30, inference_ms=1, outcome=Outcome.FAILED, status=502)
    record(2, wait_ms=np.nan, server_ms=np.nan, outcome=Outcome.FAILED)
    (section,) = (findings := found())["sections"]
    assert (section["wait"]["count"], section["wait"]["min"]) == (20, 100)
    assert section["failures"] == {"HTTP 502": 30, "never arrived": 2}
    assert bottleneck(findings)["cause"] == "queue" and said().startswith("Failing Chat: 32 of 57")


@pytest.mark.parametrize(
    ("columns", "cause", "advice"),
    [
        ({"upload_ms": 300, "bytes_in": 400}, "network", "nearer"),
        ({"upload_ms": 300, "bytes_in": 9e6, "api": Api.TRANSCRIPTION}, "upload", "Opus"),
        ({"preprocess_ms": 300, "bytes_in": 9e6, "api": Api.IMAGE}, "upload", "JPEG"),
        ({"lookup_ms": 300, "api": Api.VOICE}, "tool", "prefetch"),
        ({"inference_ms": 300}, "model", "--llm-model"),
        ({"inference_ms": 300, "api": Api.TRANSLATION, "served": 1}, "model", "remote_budget_ms"),
        ({"inference_ms": 300, "busy_ms": 300, "tokens_in": 900}, "model", "history_tokens"),
        ({"inference_ms": 300, "busy_ms": 300, "tokens_out": 50}, "model", "stream"),
        ({"queue_ms": 300, "machine_use": 1, "core_use": 0.4}, "queue", "those programs"),
    ],
)
def test_the_advice_follows_the_evidence(record, found, columns, cause, advice):
    record(5, client_ms=5, **columns)
    named = bottleneck(found())
    assert named["cause"] == cause and advice in named["remedies"][0]


def test_the_advice_names_only_settings_and_flags_that_exist():
    assert set(PART_NAMES) == set(PARTS) and set(API_NAMES) == set(Api) - {Api.OTHER}
    advice = {diagnosis.remedy(part, api) for part in PARTS for api in API_NAMES}
    constants = [value for name, value in vars(diagnosis).items() if name.isupper()]
    advice |= {text for text in constants if isinstance(text, str)}
    assert all(advice)
    names = re.findall(r"`(?:--)?([a-z][a-z_-]+)(?:`| =| URL| \w+/)", " ".join(advice))
    assert len(names) > 15 and {n.replace("-", "_") for n in names} <= set(Settings.model_fields)


@pytest.mark.parametrize("before", ["30m", "2h..30m", "old"])
def test_before_and_after_names_the_part_that_moved(record, found, said, home, before):
    spread = np.linspace(90, 110, 40)
    then = home.with_name("old") if before == "old" else home
    record(40, inference_ms=spread, queue_ms=60, ago_s=3600, into=then)
    record(40, inference_ms=spread, queue_ms=10)
    change = found("--before", before)["sections"][0]["change"]
    assert change["differences_ms"]["p50"]["value"] == pytest.approx(-50, abs=0.01)
    assert (change["count"], change["part"]) == (40, "queue")
    assert "p50 160 ms to 110 ms, faster" in said("--before", before)


def test_noise_is_no_change(record, said):
    record(40, inference_ms=np.linspace(50, 150, 40), ago_s=3600)
    record(40, inference_ms=np.linspace(52, 152, 40))
    verdict = said("--before", "30m")
    assert verdict.count("no clear change") == 2 and "most of all" not in verdict
