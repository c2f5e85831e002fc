"""Several lanes. Steps that must overlap wait for each other, so no test needs several cores."""

import asyncio
import os
import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from quickturn.runtime import machine
from quickturn.runtime.context import Caller, calling_as
from quickturn.runtime.lanes import Lanes, ask_for_widest, step_threads
from quickturn.runtime.scheduler import Scheduler, Urgency

WAIT_S = 30


@pytest.mark.parametrize(
    ("cores", "threads", "count", "expected"),
    [
        (1, None, None, (1, 1, 1)),
        (2, None, None, (2, 1, 2)),
        (5, None, None, (2, 2, 5)),
        (16, None, None, (8, 2, 8)),
        (16, None, 1, (1, 8, 8)),
        (16, None, 4, (4, 4, 8)),
        (16, 4, None, (2, 2, 4)),
        (16, 16, 1, (1, 16, 16)),
        (2, 1, 2, (2, 1, 1)),
    ],
)
def test_the_cores_are_divided_into_lanes(monkeypatch, cores, threads, count, expected):
    monkeypatch.setattr(machine, "usable_cores", lambda: cores)
    lanes = Lanes.divide(threads, count)
    assert (lanes.count, lanes.threads, lanes.widest) == expected


@pytest.fixture
def scheduler():
    with ExitStack() as stack:
        yield lambda *size: stack.enter_context(closing(Scheduler(Lanes(*size))))


def submit(scheduler, steps, urgency=Urgency.REQUEST, caller=None, **options):
    with calling_as(caller or Caller()):
        return asyncio.create_task(scheduler.run(steps, urgency, **options))


def threads_after(wait=lambda: None):
    yield from ()
    wait()
    return step_threads(100)


class Held:
    """A job of one step, which lasts until the test ends it."""

    def __init__(self):
        self.running = threading.Event()
        self.go = threading.Event()
        self.interruptions = 0

    def _wait(self):
        self.running.set()
        self.go.wait(WAIT_S)

    def _interrupt(self):
        self.interruptions += 1

    async def start(self, scheduler, urgency=Urgency.REQUEST):
        steps = threads_after(self._wait)
        self.task = submit(scheduler, steps, urgency, interrupt=self._interrupt)
        assert await asyncio.to_thread(self.running.wait, WAIT_S)
        return self

    async def end(self):
        self.go.set()
        return await self.task


async def queued_together(scheduler, *jobs):
    """Queue jobs, given as `submit`'s arguments, behind a step that has every lane."""
    held = await Held().start(scheduler)
    tasks = [submit(scheduler, *job) for job in jobs]
    await asyncio.sleep(0)
    await held.end()
    return await asyncio.gather(*tasks)


async def test_a_lone_step_borrows_lanes_up_to_the_widest(scheduler):
    scheduler = scheduler(6, 2, 8)
    held = await Held().start(scheduler)
    assert await submit(scheduler, threads_after()) == 4
    assert await held.end() == 8


async def test_callers_who_wait_together_run_at_once_on_a_lane_each(scheduler):
    meeting = threading.Barrier(4, timeout=WAIT_S)
    jobs = [(threads_after(meeting.wait),) for _ in range(4)]
    assert await queued_together(scheduler(4, 2, 8), *jobs) == [2, 2, 2, 2]


async def test_one_callers_jobs_take_turns_on_all_the_lanes(scheduler):
    caller = Caller()
    jobs = [(threads_after(), Urgency.REQUEST, caller) for _ in range(3)]
    assert await queued_together(scheduler(2, 1, 2), *jobs) == [2, 2, 2]


async def test_less_urgent_work_takes_no_lane_from_a_turn(scheduler):
    jobs = [(threads_after(), urgency) for urgency in (Urgency.AHEAD, Urgency.TURN)]
    assert await queued_together(scheduler(2, 1, 2), *jobs) == [2, 2]


async def test_a_model_that_cannot_be_narrowed_waits_for_all_its_lanes(scheduler):
    meeting = threading.Barrier(2, timeout=WAIT_S)

    def large():
        ask_for_widest()
        meeting.wait()
        first = step_threads(100)
        yield
        return first, step_threads(100)

    assert await queued_together(scheduler(2, 1, 2), (large(),), (large(),)) == [(1, 2), (1, 2)]


async def test_only_the_least_urgent_step_is_interrupted_and_only_if_no_lane_is_free(scheduler):
    scheduler = scheduler(2, 1, 1)
    bulk = await Held().start(scheduler, Urgency.BULK)
    request = await Held().start(scheduler)
    assert bulk.interruptions == 0
    turn = submit(scheduler, threads_after(), Urgency.TURN)
    await asyncio.sleep(0)
    assert (bulk.interruptions, request.interruptions) == (1, 0)
    await asyncio.gather(bulk.end(), request.end(), turn)


async def test_a_job_that_is_not_ready_lets_others_pass_until_a_step_ends(scheduler):
    scheduler = scheduler(2, 1, 1)
    held = await Held().start(scheduler)
    waiting = submit(scheduler, threads_after(), Urgency.TURN, is_ready=held.go.is_set)
    await submit(scheduler, threads_after(), Urgency.BULK)
    assert not waiting.done()
    await asyncio.gather(held.end(), waiting)


async def test_steps_never_take_more_threads_than_there_are(scheduler):
    scheduler = scheduler(5, 2, 8)
    in_use = {}
    taken = Counter()

    def steps(number):
        for _ in range(number % 7):
            in_use[number] = step_threads(100)
            threading.Event().wait(0.0002)  # so that other lanes get their turn meanwhile
            assert sum(in_use.copy().values()) <= 10
            del in_use[number]
            taken[number] += 1
            yield

    tasks = [submit(scheduler, steps(number), Urgency(number % 5)) for number in range(200)]
    await asyncio.sleep(0)
    for task in tasks[::9]:
        task.cancel()
    await asyncio.gather(*(task for number, task in enumerate(tasks) if number % 9))
    assert all(taken[number] == number % 7 for number in range(200) if number % 9)
    scheduler.close()
    assert scheduler.depth == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux confines a thread")
async def test_steps_keep_to_the_performance_cores(scheduler):
    allowed = os.sched_getaffinity(0)
    scheduler = scheduler(1, 1, 1, frozenset({min(allowed)}))
    assert await scheduler.call(lambda: os.sched_getaffinity(0), Urgency.TURN) == {min(allowed)}
    assert os.sched_getaffinity(0) == allowed
