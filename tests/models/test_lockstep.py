import asyncio
import threading
from contextlib import closing

import pytest

from quickturn.models.lockstep import JobBatcher, RequestBatcher, in_lockstep
from quickturn.runtime.scheduler import Scheduler, Urgency, run_now


class Doubler:
    def __init__(self):
        self.batches = []
        self._requests = RequestBatcher()

    def job(self, number, times):
        for _ in range(times):
            number = yield from self._requests.ask(number, self._answer)
        if number == 0:
            raise ValueError("nothing")
        return number

    def _answer(self, numbers):
        self.batches.append(numbers)
        if min(numbers) < 0:
            raise ValueError("negative")
        return [2 * number for number in numbers]


def test_jobs_share_each_step_for_as_long_as_they_last():
    model = Doubler()
    assert run_now(in_lockstep([model.job(1, 3), model.job(5, 1), model.job(7, 2)])) == [8, 10, 28]
    assert model.batches == [[1, 5, 7], [2, 14], [4]]


def test_a_failed_batch_fails_its_jobs_and_no_later_one():
    model = Doubler()
    with pytest.raises(ValueError, match="negative"):
        run_now(in_lockstep([model.job(1, 1), model.job(-1, 1)]))
    assert run_now(model.job(3, 1)) == 6


def test_a_dropped_job_leaves_no_request():
    model = Doubler()
    with closing(model.job(1, 1)) as dropped:
        next(dropped)
    run_now(model.job(3, 1))
    assert model.batches == [[3]]


async def test_waiting_callers_go_together_and_each_ends_by_itself():
    model = Doubler()
    callers = JobBatcher(most=3)
    released = threading.Event()
    with closing(Scheduler()) as scheduler:
        busy = asyncio.create_task(scheduler.call(released.wait, Urgency.AUDIO))
        jobs = [model.job(number, 2) for number in (1, 9, 0, 3, 5)]
        tasks = [asyncio.create_task(callers.run(job, scheduler, Urgency.CALL)) for job in jobs]
        await asyncio.sleep(0)
        tasks.pop(1).cancel()
        await asyncio.sleep(0)
        released.set()
        first, failed, *others = await asyncio.gather(*tasks, return_exceptions=True)
        await busy
    assert (first, str(failed), others) == (4, "nothing", [12, 20])
    assert model.batches == [[1, 0, 3], [2, 0, 6], [5], [10]]
