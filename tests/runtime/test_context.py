import asyncio

from quickturn.runtime.context import (
    Caller,
    calling_as,
    count,
    current_context,
    is_private,
    set_owner,
    set_trace,
)
from quickturn.runtime.spans import Trace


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
