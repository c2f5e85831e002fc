import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.runtime.context import (
    STAGES,
    TURN_STAGES,
    Caller,
    Trace,
    calling_as,
    count,
    current_context,
    is_private,
    set_owner,
    set_trace,
)


def trace_of(*stretches):
    trace = Trace()
    for stretch in stretches:
        trace.begin(*stretch)
    return trace


def test_overlapping_stages_add_up_to_the_wait():
    trace = trace_of(("recognition", 9.0, 10.1), ("model", 10.15, None), ("speech", 10.3, 10.35))
    timing = trace.timing(10.0, 10.4)
    expected = {"turn_wait": 50, "recognition": 100, "model": 200, "speech": 50}
    assert timing.stages_ms == pytest.approx(dict.fromkeys(TURN_STAGES, 0) | expected)
    assert timing.latency_ms == pytest.approx(400)
    assert timing.spans_ms[0] == ("recognition", pytest.approx(-1000), pytest.approx(100))


def test_a_stage_whose_work_waits_for_the_cores_is_the_queue():
    trace = trace_of(("model", 1, 5), ("queue", 1, 5), ("inference", 4, 5))
    assert trace.turn_path(1, 5) == [("queue", 1, 4), ("model", 4, 5)]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(STAGES), st.integers(1, 20), st.integers(1, 20))))
def test_the_path_covers_the_wait_exactly_once(stretches):
    _, starts, ends = zip(*trace_of(*stretches).path(5, 15, "preprocess"), strict=True)
    assert (*starts, 15) == (5, *ends) and sorted(set(starts)) == list(starts)


def test_a_closed_trace_gathers_no_more_spans():
    trace = trace_of(("model", 1, 2))
    trace.close()
    trace.begin("model", 2, 3)
    assert trace.timing(1, 3).spans_ms == []


async def test_a_task_inherits_the_context_and_its_changes_stay_its_own():
    set_owner("ann")
    trace = Trace()

    async def work() -> str:
        set_trace(trace)
        count("characters", 3)
        return current_context().owner

    assert await asyncio.create_task(work()) == "ann"
    assert trace.counts == {"characters": 3}
    assert current_context().trace is None


def test_a_caller_lasts_for_its_block():
    with calling_as(Caller(private=True)):
        assert is_private()
    assert not is_private()
