"""Batches the steps of jobs that were each written as if they ran alone.

Jobs advance in turn, a step each. One that needs a model posts a request and yields, and the first
to come back runs everything that has been posted meanwhile as one batch. No job waits for another
to arrive.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from quickturn.runtime.scheduler import Priority, Scheduler, Steps

Q = TypeVar("Q")
T = TypeVar("T")


@dataclass(eq=False)
class _Pending(Generic[Q]):
    """A request or a job, and in the end what came of it."""

    work: Q
    is_done: bool = False
    result: Any = None
    error: Exception | None = None

    def outcome(self) -> Any:
        if self.error:
            raise self.error
        return self.result


class RequestBatcher(Generic[Q]):
    """Collects requests, and answers all that wait in one call."""

    def __init__(self) -> None:
        self._waiting: list[_Pending[Q]] = []
        self._lock = threading.Lock()

    def ask(self, request: Q, answer: Callable[[list[Q]], Sequence[T]]) -> Steps[T]:
        """Post a request, and return its part of what `answer` makes of the batch."""
        own = _Pending(request)
        with self._lock:
            self._waiting.append(own)
        try:
            yield
            with self._lock:
                if not own.is_done:
                    self._answer_waiting(answer)
        finally:
            own.is_done = True
        result: T = own.outcome()
        return result

    def _answer_waiting(self, answer: Callable[[list[Q]], Sequence[T]]) -> None:
        batch = [each for each in self._waiting if not each.is_done]
        self._waiting = []
        try:
            for each, result in zip(batch, answer([each.work for each in batch]), strict=True):
                each.result = result
        except Exception as error:
            for each in batch:
                each.error = error
        for each in batch:
            each.is_done = True


def in_lockstep(jobs: Sequence[Steps[T]]) -> Steps[list[T]]:
    """Run several jobs as one, a step of each in turn."""
    members = [_Pending(job) for job in jobs]
    while _advance(members):
        yield
    return [member.outcome() for member in members]


def _advance(members: Sequence[_Pending[Steps[T]]]) -> bool:
    """Run a step of each unfinished job, and return whether any is left."""
    for member in members:
        if not member.is_done:
            try:
                next(member.work)
            except StopIteration as end:
                member.result = end.value
                member.is_done = True
            except Exception as error:
                member.error = error
                member.is_done = True
    return not all(member.is_done for member in members)


@dataclass(eq=False)
class _Cohort:
    """Jobs that started together."""

    members: list[_Pending[Steps[Any]]]
    lock: threading.Lock = field(default_factory=threading.Lock)


class JobBatcher:
    """Has a job whose turn has come take along those that still wait for theirs.

    Each keeps its own place in the scheduler, where a step of any one advances them all. So the
    most urgent sets the pace, and each can end, fail or be cancelled by itself.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._cohorts: dict[_Pending[Steps[Any]], _Cohort | None] = {}
        self._lock = threading.Lock()

    async def run(self, steps: Steps[T], scheduler: Scheduler, urgency: Priority) -> T:
        """Do as `Scheduler.run`."""
        own = _Pending(steps)
        with self._lock:
            self._cohorts[own] = None
        try:
            result: T = await scheduler.run(self._steps(own), urgency)
            return result
        finally:
            with self._lock:
                own.is_done = True
                del self._cohorts[own]

    def _steps(self, own: _Pending[Steps[Any]]) -> Steps[Any]:
        cohort = self._cohort_of(own)
        while not own.is_done:
            yield
            with cohort.lock:
                _advance(cohort.members)
        return own.outcome()

    def _cohort_of(self, own: _Pending[Steps[Any]]) -> _Cohort:
        with self._lock:
            if known := self._cohorts.get(own):
                return known
            waiting = [job for job, cohort in self._cohorts.items() if not (cohort or job is own)]
            mates = [] if own.is_done else waiting[: self._most - 1]
            cohort = _Cohort([own, *mates])
            self._cohorts |= {job: cohort for job in cohort.members if job in self._cohorts}
            return cohort
