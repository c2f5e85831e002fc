import asyncio
import gc
import threading
import time
import weakref

import pytest

from quickturn.runtime.context import set_owner
from quickturn.runtime.scheduler import FADE_S, SLICE_S, FadingUsage, Scheduler, Urgency


@pytest.fixture
def scheduler():
    scheduler = Scheduler()
    yield scheduler
    scheduler.close()


class Stepper:
    """A job whose first step lasts until the test lets it go."""

    def __init__(self, log):
        self.log, self.running, self.go = log, threading.Event(), threading.Event()

    def steps(self):
        try:
            self.running.set()
            self.go.wait(10)
            self.log.append("first step")
            yield
            self.log.append("second step")
        except GeneratorExit:
            self.log.append("dropped")
            raise

    async def start(self, scheduler, urgency):
        task = asyncio.create_task(scheduler.run(self.steps(), urgency))
        await asyncio.to_thread(self.running.wait, 10)
        return task


async def queue(scheduler, log, name, urgency, queued_s=None):
    task = asyncio.create_task(scheduler.call(lambda: log.append(name), urgency, queued_s))
    await asyncio.sleep(0)
    return task


async def test_urgent_work_passes_a_job_between_its_steps(scheduler):
    slow = Stepper(log := [])
    jobs = [await slow.start(scheduler, Urgency.BULK)]
    for urgency in (Urgency.AHEAD, Urgency.AUDIO, Urgency.REQUEST):
        jobs.append(await queue(scheduler, log, urgency.name, urgency))
    slow.go.set()
    await asyncio.gather(*jobs)
    assert log == ["first step", "AUDIO", "REQUEST", "AHEAD", "second step"]


async def test_equally_urgent_jobs_keep_their_places(scheduler):
    slow = Stepper(log := [])
    jobs = [await slow.start(scheduler, Urgency.AUDIO)]
    jobs.append(await queue(scheduler, log, "b", Urgency.TURN))
    jobs.append(await queue(scheduler, log, "c", Urgency.TURN))
    jobs.append(await queue(scheduler, log, "a", Urgency.TURN, queued_s=1e-9))
    slow.go.set()
    await asyncio.gather(*jobs)
    assert log[2:] == ["a", "b", "c"]


async def test_a_waiting_job_can_become_urgent(scheduler):
    slow, urgency = Stepper(log := []), Urgency.BULK
    jobs = [await slow.start(scheduler, Urgency.REQUEST)]
    jobs.append(await queue(scheduler, log, "promoted", lambda: urgency))
    urgency = Urgency.TURN
    slow.go.set()
    await asyncio.gather(*jobs)
    assert log == ["first step", "promoted", "second step"]


async def test_a_cancelled_job_takes_no_further_step(scheduler):
    slow = Stepper(log := [])
    (await slow.start(scheduler, Urgency.TURN)).cancel()
    slow.go.set()
    await scheduler.call(lambda: None, Urgency.BULK)
    assert log == ["first step", "dropped"]


async def test_a_failing_job_fails_its_caller_alone(scheduler):
    with pytest.raises(ZeroDivisionError):
        await scheduler.call(lambda: 1 / 0, Urgency.TURN)
    assert await scheduler.call(lambda: 2, Urgency.TURN) == 2


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, MemoryError, StopIteration])
async def test_the_worker_survives_whatever_a_job_or_its_priority_raises(scheduler, error):
    def fail():
        raise error

    for job in scheduler.call(fail, Urgency.TURN), scheduler.call(int, fail):
        with pytest.raises((RuntimeError, MemoryError)):
            await job
    assert await scheduler.call(lambda: 2, Urgency.TURN) == 2
    assert scheduler.depth == 0


async def test_the_worker_survives_a_job_that_fails_as_it_is_dropped(scheduler):
    slow = Stepper([])

    def steps():
        try:
            yield from slow.steps()
        finally:
            raise SystemExit

    task = asyncio.create_task(scheduler.run(steps(), Urgency.TURN))
    await asyncio.to_thread(slow.running.wait, 10)
    task.cancel()
    slow.go.set()
    assert await scheduler.call(lambda: 2, Urgency.BULK) == 2


async def test_one_owners_queue_does_not_hold_up_another_owner(scheduler):
    slow = Stepper(log := [])
    set_owner("busy")
    jobs = [await slow.start(scheduler, Urgency.REQUEST)]
    jobs += [await queue(scheduler, log, "busy", Urgency.REQUEST) for _ in range(100)]
    set_owner("quiet")
    jobs.append(await queue(scheduler, log, "quiet", Urgency.REQUEST))
    await asyncio.sleep(1.5 * SLICE_S)
    slow.go.set()
    await asyncio.gather(*jobs)
    assert log[:3] == ["first step", "quiet", "second step"]


async def test_one_owners_requests_do_not_starve_another_owners_files(scheduler):
    scheduler._usage = FadingUsage(lambda: 0)  # which never fades
    scheduler._usage.charge((Urgency.REQUEST, "busy"), FADE_S)
    slow = Stepper(log := [])
    set_owner("busy")
    jobs = [await slow.start(scheduler, Urgency.REQUEST)]
    jobs.append(await queue(scheduler, log, "own file", Urgency.BULK))
    jobs.append(await queue(scheduler, log, "own call", Urgency.CALL))
    set_owner("quiet")
    jobs.append(await queue(scheduler, log, "other file", Urgency.BULK))
    slow.go.set()
    await asyncio.gather(*jobs)
    assert log == ["first step", "own call", "other file", "second step", "own file"]


async def test_a_cancelled_job_leaves_the_back_of_its_queue_at_once(scheduler):
    slow, depths = Stepper([]), []
    jobs = [await slow.start(scheduler, Urgency.TURN)]
    note = scheduler.call(lambda: depths.append(scheduler.depth), Urgency.BULK)
    jobs.append(asyncio.create_task(note))
    (await queue(scheduler, [], "gone", Urgency.BULK)).cancel()
    await asyncio.sleep(0)
    slow.go.set()
    await asyncio.gather(*jobs)
    assert depths == [1]


async def test_the_load_counts_only_work_that_is_urgent_enough(scheduler):
    await scheduler.call(lambda: time.sleep(0.02), Urgency.BULK)
    assert scheduler.load() == 0 < scheduler.load(Urgency.BULK) < 1


def test_it_outlives_a_callers_event_loop(scheduler):
    slow = Stepper([])
    asyncio.run(slow.start(scheduler, Urgency.TURN))
    slow.go.set()
    assert asyncio.run(scheduler.call(lambda: 2, Urgency.BULK)) == 2


async def test_a_result_is_freed_without_a_garbage_collection(scheduler):
    gc.disable()
    try:
        result = weakref.ref(await scheduler.call(threading.Event, Urgency.REQUEST))
        await scheduler.call(int, Urgency.REQUEST)
        assert result() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("step_s", [0.01, 5.0])
def test_cores_that_never_rest_are_full_and_are_then_forgotten(step_s):
    now_s = 0.0
    usage = FadingUsage(lambda: now_s)
    while now_s < 20:
        now_s += step_s
        usage.charge("busy", step_s)
    assert usage.used_s() == {"busy": pytest.approx(FADE_S, rel=1e-3)}
    now_s += 30
    assert usage.used_s() == {}
