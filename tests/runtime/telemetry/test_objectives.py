from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.runtime.errors import InputError
from quickturn.runtime.objectives import Objective
from quickturn.runtime.record import Api, Outcome, Record
from quickturn.runtime.settings import Settings
from quickturn.runtime.telemetry import monitor

SLOW, FAILING = "p95 first token under 500 ms", "chat errors under 10%"


@pytest.mark.parametrize(
    ("text", "api", "column", "rank", "limit"),
    [
        (SLOW, Api.CHAT, "wait_ms", 95, 500),
        ("P99.9  first-sound < 0.8s", Api.VOICE, "wait_ms", 99.9, 800),
        ("p50 voice turn_wait below 300ms", Api.VOICE, "turn_wait_ms", 50, 300),
        ("p90 speech total under 2 s", Api.SPEECH, "total_ms", 90, 2000),
        (FAILING, Api.CHAT, None, 0, 10),
    ],
)
def test_an_objective_reads_as_it_is_said(text, api, column, rank, limit):
    read = Objective.parse(text)
    assert (read.apis[0], read.column, read.rank, read.limit) == (api, column, rank, limit)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([*SLOW.split(), *FAILING.split(), "p100", "-1", "."]), max_size=7))
def test_any_words_are_understood_or_refused(words):
    with suppress(ValueError):
        objective = Objective.parse(" ".join(words))
        assert objective.limit >= 0 and objective.rank < 100


@pytest.mark.parametrize(
    ("slow", "value", "missed"), [(0, 100, False), (1, 100, False), (2, 9000, True)]
)
def test_p95_is_missed_exactly_when_over_a_twentieth_is_too_slow(slow, value, missed):
    outcome = Objective.parse(SLOW).evaluate([9000] * slow + [100] * (20 - slow))
    assert (outcome.count, outcome.value, outcome.missed) == (20, value, missed)


def test_errors_are_judged_by_their_share_and_no_requests_miss_nothing():
    objective = Objective.parse(FAILING)
    outcomes = [Outcome.FAILED, Outcome.CANCELLED, Outcome.COMPLETED, Outcome.REFUSED]
    *samples, refused = [objective.sample(Record(api=Api.CHAT, outcome=each)) for each in outcomes]
    assert refused is None and objective.evaluate(samples).value == pytest.approx(100 / 3)
    assert not objective.evaluate([]).missed


def test_a_bad_objective_is_refused_with_examples():
    with pytest.raises(InputError, match=f"'objectives': 'fast' is not like '{SLOW}'"):
        Settings.load(objectives=f"{FAILING},fast")


def test_an_alert_fires_once_names_the_stage_and_resolves(monkeypatch, caplog):
    clock = SimpleNamespace(monotonic=lambda: now_s, time=lambda: now_s)
    monkeypatch.setattr(monitor, "time", clock)
    judged, now_s = monitor.Alerts([SLOW, FAILING], 300), 1000

    def five(**columns):
        for _ in range(5):
            judged.note(Record(api=Api.CHAT, **columns))
            judged.judge()
        return {name: alert.stage for name, alert in judged.firing.items()}

    assert five(wait_ms=100, perceived_ms=100) == {}
    assert five(wait_ms=900, queue_ms=800, outcome=Outcome.CANCELLED) == {SLOW: "queue"}
    for _ in range(40):  # quick failures do not bring the percentile down
        firing = five(wait_ms=1, perceived_ms=1, outcome=Outcome.FAILED)
    assert firing == {SLOW: "queue", FAILING: None}
    now_s += 301
    assert five(wait_ms=100, perceived_ms=100) == {}
    assert [caplog.text.count(f"Objective {what}") for what in ("missed", "no longer")] == [2, 2]
