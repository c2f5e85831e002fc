import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.lab.report.figures import retention
from quickturn.lab.report.periods import Period
from quickturn.runtime.record import Api, Outcome
from quickturn.runtime.telemetry.store import DAY_S, USER_DAY


def test_rates_by_band_place_a_handoff_with_its_conversations_wait(record, found):
    record(10, Api.VOICE, model_ms=300, session=range(1, 11))
    record(4, Api.VOICE, model_ms=3000, session=[21, 21, 22, 22], retries=[1, 0, 0, 0])
    record(1, Api.VOICE, model_ms=3000, session=21, outcome=Outcome.INTERRUPTED)
    record(1, Api.VOICE, model_ms=300, session=21, handoff=True)
    record(3, Api.VOICE, model_ms=1, outcome=Outcome.FAILED)
    quick, slow, failed = found()["sections"][0]["bands"]
    assert (quick["from_ms"], quick["requests"], quick["handed_off"]["value"]) == (250, 11, 0)
    rates = [slow[name]["value"] for name in ("completed", "retried", "handed_off")]
    assert (slow["from_ms"], rates) == (2000, [0.8, 0.2, 0.5])
    assert (failed["from_ms"], failed["requests"], failed["completed"]["value"]) == (None, 3, 0)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.sets(st.tuples(st.integers(1, 6), st.integers(0, 45)), min_size=1), st.integers(0, 50))
def test_retention_counts_only_users_whose_day_is_over(visits, today):
    kept = retention(np.array([*visits], USER_DAY), Period(), today * DAY_S + 5)
    firsts = {user: min(d for u, d in visits if u == user) for user, _ in visits}
    last = min(max(day for _, day in visits), today - 1)
    for age in (1, 7, 30):
        due = [(user, first + age) for user, first in firsts.items() if first + age <= last]
        assert (age in kept.days) == bool(due)
        if due:
            assert kept.days[age].on_the_day.value == len(visits & set(due)) / len(due)


def test_retention_outlasts_the_period(record, said):
    for days_ago, users in ((40, [1, 2, 3, 4]), (33, [1, 2]), (10, [1])):
        record(len(users), inference_ms=5, user=users, time_s=(20_000 - days_ago) * DAY_S)
    verdict = said("--until", "2024-08-28")
    assert "4 new users: 50% of 4 were back on day 7; 25% of 4 were back on day 30" in verdict


def test_cost_shares_the_machine_by_work_and_a_flag_wins(record, found, tmp_path):
    times_s = np.linspace(1e9, 1e9 + 3599, 100)
    record(100, time_s=times_s, inference_ms=1000, busy_ms=900, tokens_out=50)
    record(100, Api.TRANSLATION, time_s=times_s, inference_ms=10, busy_ms=100, characters=40)
    (tmp_path / "quickturn.toml").write_text(
        "[prices]\nmachine_hour = 9\ntranslation.million_characters = 25\nchat.request = 0.001"
    )
    sections = found("--price", "machine_hour=1", "--price", "million_tokens_out=2")["sections"]
    chat, translation = (section["cost"] for section in sections)
    parts = {"machine_hour": 9, "request": 1, "million_tokens_out": 0.1}
    assert chat["parts"] == pytest.approx(parts)
    assert chat["per_1000_when_busy"] == pytest.approx(1.35)
    assert translation["per_1000"] == pytest.approx(2)


def test_capacity_is_the_most_calls_within_the_objective(record, said):
    record(6, Api.VOICE, calls=1, model_ms=[400] * 5 + [2000])  # bad luck on a quiet night
    record(100, Api.VOICE, calls=2, model_ms=500)
    record(100, Api.VOICE, calls=4, model_ms=900)
    assert "holds at least 4 calls at once within 'p95 first sound under 1.5 s'" in said()
    verdict = said("--objective", "p95 first sound under 800 ms")
    assert "is missed: 900 ms" in verdict and "holds 2 calls at once" in verdict
    record(20, Api.VOICE, calls=6, model_ms=5, outcome=Outcome.FAILED)
    assert (
        "holds 4 calls at once within 'p95 first sound under 1.5 s', and misses it with 6" in said()
    )
