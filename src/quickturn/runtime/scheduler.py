"""One worker owns the cores and runs the most urgent small step next.

Models that run side by side on a few cores slow each other down several times over, so they take
turns. A job is a generator that yields wherever it may be paused or dropped. Among equally urgent
jobs, those of the owner who has had the least of the cores lately go first. All that is less urgent
than a call counts as equal between owners, so one's requests cannot starve another's files.
"""

import asyncio
import bisect
import math
import threading
import time
from collections.abc import Callable, Collection, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from quickturn.runtime.context import Span, Trace, current_context

K = TypeVar("K")

FADE_S = 2.0  # after this long, a step counts for 37% of its time
FORGOTTEN_S = 1e-4


class FadingUsage(Generic[K]):
    """How long each account has had the cores lately. It fades, so a burst is soon forgiven.

    One thread charges it, and any may read it.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        # One value, so that a reader on another thread sees the time and the use together.
        self._latest: tuple[float, dict[K, float]] = (clock(), {})

    def charge(self, account: K, seconds: float) -> None:
        """Add work that has just ended."""
        used_s = self.used_s()
        used_s[account] = used_s.get(account, 0) - FADE_S * math.expm1(-seconds / FADE_S)
        self._latest = self._clock(), used_s

    def used_s(self) -> dict[K, float]:
        """Return each account's use. They add up to `FADE_S` on cores that never rest."""
        charged_s, used_s = self._latest
        kept = math.exp((charged_s - self._clock()) / FADE_S)
        return {key: each * kept for key, each in used_s.items() if each * kept > FORGOTTEN_S}


T = TypeVar("T")
Steps: TypeAlias = Generator[None, None, T]

# A finished job's caller usually has a next job. It gets this long, and this many passes of its
# event loop, to submit it before less urgent work takes the cores.
HANDOVER_S = 0.003
HANDOVER_PASSES = 4
TURN_HANDOVER_S = 0.015  # other calls' audio slows the loop, and a step let in can take 100 ms
# Owners whose use is this close count as equal. Two short jobs that shared would both end late.
SLICE_S = 0.25
SATURATED = 0.8

_PLACE = attrgetter("queued_s")


class Urgency(IntEnum):
    """How soon a job's result is needed. The lowest runs first."""

    AUDIO = 0  # a listener is about to run out of sound
    TURN = 1  # someone has stopped talking and waits for the first sound
    DRAFT = 2  # the same, if their pause turns out to be the end
    CALL = 3  # a call or a caption will need it in a moment
    REQUEST = 4  # a typed message, a short clip, the rest of a reply
    AHEAD = 5  # early work that may be thrown away
    BULK = 6  # long files and housekeeping


# A function is asked again before every step, on the worker's thread.
Priority: TypeAlias = Urgency | Callable[[], Urgency]
_Account: TypeAlias = tuple[Urgency, str]  # and an owner
_SHARED = (Urgency.REQUEST, Urgency.AHEAD, Urgency.BULK)  # these are one level between owners


class _Rank(NamedTuple):
    """A job's sort key."""

    is_wanted: bool  # a cancelled or failed job comes first, so that it is freed
    level: Urgency
    slices: float  # that its owner has used at this level
    urgency: Urgency
    queued_s: float


def urgency_now(priority: Priority) -> Urgency:
    """Return a priority's urgency at this moment."""
    return Urgency(priority()) if callable(priority) else priority


@dataclass(eq=False)
class _QueuedSteps:
    """One job in the scheduler."""

    steps: Steps[Any]
    priority: Priority
    owner: str
    queued_s: float
    result: asyncio.Future[Any]
    interrupt: Callable[[], None] | None
    traces: Collection[Trace]
    urgency: Urgency = Urgency.BULK  # when it was last ranked
    error: BaseException | None = None  # of its priority or its interrupt
    spans: list[Span] = field(default_factory=list)  # of its latest unbroken run of steps

    def rank(self, used_s: dict[_Account, float]) -> _Rank:
        """Return its place in the queue, given what each account has used."""
        try:
            self.urgency = urgency_now(self.priority)
        except BaseException as error:
            self.error = error
        wanted = not (self.error or self.result.cancelled())
        level = _SHARED if self.urgency in _SHARED else (self.urgency,)
        slices = sum(used_s.get((urgency, self.owner), 0) for urgency in level) // SLICE_S
        return _Rank(wanted, level[0], slices, self.urgency, self.queued_s)

    def outranks(self, other: "_QueuedSteps", used_s: dict[_Account, float]) -> bool:
        """Tell whether it should cut another's step short, which wastes that step.

        It must go first, and either be more urgent or belong to an owner who has had next to
        nothing. So two busy owners do not interrupt each other.
        """
        own = self.rank(used_s)._replace(queued_s=0)
        others = other.rank(used_s)._replace(queued_s=0)
        is_light = own.level in _SHARED and not own.slices
        return own < others and (is_light or own.urgency < others.urgency)

    def give_way(self) -> None:
        """Ask it to cut its current step short."""
        try:
            if self.interrupt:
                self.interrupt()
        except Exception as error:
            self.error = error


class Scheduler:
    """Runs every model's work on one thread, a step at a time, the most urgent first."""

    def __init__(self) -> None:
        self.busy_s = 0.0
        self.depth = 0  # the jobs that are waiting or running
        # Each is in order, so only its first job is ranked, however long it grows.
        self._queues: dict[tuple[Priority, str], list[_QueuedSteps]] = {}
        self._usage: FadingUsage[_Account] = FadingUsage()
        self._running: _QueuedSteps | None = None
        self._changed = threading.Condition()
        self._closed = False
        self._worker = threading.Thread(target=self._work, name="quickturn-models", daemon=True)
        self._worker.start()

    def load(self, down_to: Urgency = Urgency.REQUEST) -> float:
        """Return the share of the last few seconds that went to work at least this urgent."""
        used_s = self._usage.used_s().items()
        return sum(each for (urgency, _), each in used_s if urgency <= down_to) / FADE_S

    @property
    def is_saturated(self) -> bool:
        """Whether calls leave next to no time for anything else."""
        return self.load(Urgency.CALL) >= SATURATED

    async def run(
        self,
        steps: Steps[T],
        urgency: Priority,
        queued_s: float | None = None,
        *,
        interrupt: Callable[[], None] | None = None,
        traces: Collection[Trace] | None = None,
    ) -> T:
        """Run a job to its end. Cancelling the caller drops the job after its current step.

        An owner's equally urgent jobs run in order of `queued_s`, so a job can keep an earlier
        one's place. `interrupt` asks the job to cut its current step short, for a more urgent one.
        Its time is charged to the caller's trace, or to `traces` if it serves several callers.
        """
        context = current_context()
        if traces is None:
            traces = [context.trace] if context.trace else []
        now_s = time.monotonic()
        owner = context.owner
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        job = _QueuedSteps(steps, urgency, owner, queued_s or now_s, result, interrupt, traces)
        with self._changed:
            if self._closed:
                raise RuntimeError("The engine is closed.")
            queue = self._queues.setdefault((urgency, owner), [])
            bisect.insort(queue, job, key=_PLACE)
            self.depth += 1
            if self._running and job.outranks(self._running, self._usage.used_s()):
                self._running.give_way()
            self._changed.notify()
        queued = [trace.begin("queue", now_s) for trace in traces]
        try:
            return await result
        except asyncio.CancelledError:
            with self._changed:  # to the front, where it is dropped and what it holds is freed
                job.queued_s = 0
                queue.sort(key=_PLACE)
            raise
        finally:
            for span in queued:
                span.end_s = time.monotonic()

    async def call(
        self, function: Callable[[], T], urgency: Priority, queued_s: float | None = None
    ) -> T:
        """Run a job of one step."""

        def steps() -> Steps[T]:
            yield from ()
            return function()

        return await self.run(steps(), urgency, queued_s)

    def close(self) -> None:
        """Cancel what is queued and wait for the current step."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._worker.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queues or self._closed)
                if not self._queues:
                    return
                used_s = self._usage.used_s()
                firsts = (queue[0] for queue in self._queues.values())
                job = min(firsts, key=lambda job: job.rank(used_s))
                if job is not self._running:
                    self._running = job
                    job.spans = []
            self._step(job)
            del job  # an idle worker must not keep the last job's audio and tensors alive

    def _step(self, job: _QueuedSteps) -> None:
        try:
            if job.error or job.result.cancelled() or self._closed:
                job.steps.close()
                if job.error:
                    raise RuntimeError("A model job could not be scheduled.") from job.error
                self._finish(job, lambda _: job.result.cancel(), None)
            else:
                self._advance(job)
        except StopIteration as stop:
            self._finish(job, job.result.set_result, stop.value)
        except Exception as error:
            self._finish(job, job.result.set_exception, error)
        except BaseException as error:  # a `SystemExit` would end the caller's whole event loop
            self._finish(job, job.result.set_exception, RuntimeError(f"A job raised {error!r}."))

    def _advance(self, job: _QueuedSteps) -> None:
        started_s = time.monotonic()
        job.spans = job.spans or [trace.begin("inference", started_s) for trace in job.traces]
        for span in job.spans:
            span.end_s = None
        try:
            next(job.steps)
        finally:
            ended_s = time.monotonic()
            self.busy_s += ended_s - started_s
            self._usage.charge((job.urgency, job.owner), ended_s - started_s)
            for trace, span in zip(job.traces, job.spans, strict=True):
                trace.busy_s += (ended_s - started_s) / len(job.spans)
                span.end_s = ended_s

    def _finish(self, job: _QueuedSteps, settle: Callable[[Any], object], outcome: object) -> None:
        """Hand a job's outcome to its caller, and give that a moment to submit the next job."""
        with self._changed:
            queue = self._queues[job.priority, job.owner]
            queue.remove(job)
            if not queue:
                del self._queues[job.priority, job.owner]
            self._running = None
            self.depth -= 1
            contended = bool(self._queues)
        loop = job.result.get_loop()
        handed_over = threading.Event()

        def deliver() -> None:
            if not job.result.done():
                settle(outcome)
            _set_after(handed_over, HANDOVER_PASSES if contended else 0)

        with suppress(RuntimeError):  # the caller's loop has closed
            loop.call_soon_threadsafe(deliver)
            if contended:
                handed_over.wait(TURN_HANDOVER_S if job.urgency <= Urgency.DRAFT else HANDOVER_S)


def _set_after(event: threading.Event, passes: int) -> None:
    """Set an event after so many passes of the event loop.

    A closure that called itself would keep a job's tensors until a garbage collection.
    """
    if passes:
        asyncio.get_running_loop().call_soon(_set_after, event, passes - 1)
    else:
        event.set()


def run_now(steps: Steps[T]) -> T:
    """Run a job on the calling thread, for a model that nothing else is using yet."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result
