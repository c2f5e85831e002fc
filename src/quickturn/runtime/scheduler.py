"""The scheduler owns the cores, and runs the most urgent small step on each lane that is free.

Models that run side by side on a few cores slow each other down several times over, so they take
turns. A job is a generator that yields wherever it may be paused or dropped. Among equally urgent
jobs, those of the owner who has had the least of the cores lately go first. All that is less urgent
than a call counts as equal between owners, so one's requests cannot starve another's files.

All lanes take from the same queues, so a job's steps may run on different threads, though never two
at once, and different jobs may run on one model at the same time.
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
from itertools import islice
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from quickturn.runtime.context import Caller, Span, Trace, current_context
from quickturn.runtime.lanes import Lanes, StepShare, set_share

K = TypeVar("K")

FADE_S = 2.0  # after this long, a step counts for 37% of its time
FORGOTTEN_S = 1e-4


class FadingUsage(Generic[K]):
    """How long each account has had the cores lately. It fades, so a burst is soon forgiven.

    One thread at a time charges it, and any may read it.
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
        """Return each account's use. They add up to `FADE_S` on a lane that never rests."""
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
LIGHT_BY = 3  # an owner who has had this many times less than another may interrupt that one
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


# A function is asked again before every step, on a worker's thread.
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
    is_ready: Callable[[], bool] | None
    fewest_lanes: int
    caller: Caller | None  # a server has one for each call or request
    lanes: int = 0  # that it holds now
    was_asked: bool = False  # to cut its current step short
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

        It must go first, and either be more urgent or belong to an owner who has had far less of
        the cores. So two busy owners do not interrupt each other.
        """
        own = self.rank(used_s)._replace(queued_s=0)
        others = other.rank(used_s)._replace(queued_s=0)
        is_light = own.level in _SHARED and own.slices * LIGHT_BY <= others.slices
        return own < others and (is_light or own.urgency < others.urgency)

    def may_start(self) -> bool:
        """Whether it can take a step now, if only to be dropped."""
        if self.lanes:
            return False
        return not self.is_ready or self.is_ready() or self.result.cancelled()

    def give_way(self) -> None:
        """Ask it to cut its current step short."""
        self.was_asked = True
        try:
            if self.interrupt:
                self.interrupt()
        except Exception as error:
            self.error = error


class Scheduler:
    """Runs every model's work a step at a time, the most urgent first, with a thread a lane."""

    def __init__(self, lanes: Lanes | None = None) -> None:
        self.lanes = lanes or Lanes()
        self.busy_s = 0.0  # the mean of the lanes
        self.depth = 0  # the jobs that are waiting or running
        # Each is in order, so only its first jobs are ranked, however long it grows.
        self._queues: dict[tuple[Priority, str], list[_QueuedSteps]] = {}
        self._usage: FadingUsage[_Account] = FadingUsage()
        self._running: set[_QueuedSteps] = set()
        self._free_lanes = self.lanes.count
        self._lock = threading.RLock()
        # The last worker to rest is the first to wake, as its caches and its threads are warm.
        self._resting: list[threading.Condition] = []
        self._closed = False
        self._workers = [
            threading.Thread(target=self._work, name="quickturn-models", daemon=True)
            for _ in range(self.lanes.count)
        ]
        for worker in self._workers:
            worker.start()

    def load(self, down_to: Urgency = Urgency.REQUEST) -> float:
        """Return the share of the lanes' recent time that went to work at least this urgent."""
        used_s = self._usage.used_s().items()
        urgent_s = sum(each for (urgency, _), each in used_s if urgency <= down_to)
        return urgent_s / FADE_S / self.lanes.count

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
        is_ready: Callable[[], bool] | None = None,
        fewest_lanes: int = 1,
    ) -> T:
        """Run a job to its end. Cancelling the caller drops the job after its current step.

        An owner's equally urgent jobs run in order of `queued_s`, so a job can keep an earlier
        one's place. `interrupt` asks the job to cut its current step short, for a more urgent one.
        Its time is charged to the caller's trace, or to `traces` if it serves several callers.
        It is passed over while `is_ready` is false, which only the end of a step may change.
        """
        context = current_context()
        if traces is None:
            traces = [context.trace] if context.trace else []
        now_s = time.monotonic()
        owner = context.owner
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        job = _QueuedSteps(
            steps,
            urgency,
            owner,
            queued_s or now_s,
            result,
            interrupt,
            traces,
            is_ready,
            fewest_lanes=min(fewest_lanes, self.lanes.most_for_a_step),
            caller=context.caller,
        )
        with self._lock:
            if self._closed:
                raise RuntimeError("The engine is closed.")
            queue = self._queues.setdefault((urgency, owner), [])
            bisect.insort(queue, job, key=_PLACE)
            self.depth += 1
            if self._free_lanes:
                self._wake_worker()
            else:
                self._make_way_for(job)
        queued = [trace.begin("queue", now_s) for trace in traces]
        try:
            return await result
        except asyncio.CancelledError:
            with self._lock:  # to the front, where it is dropped and what it holds is freed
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
        """Cancel what is queued and wait for the current steps."""
        with self._lock:
            self._closed = True
            self._wake_worker()
        for worker in self._workers:
            worker.join()

    def _wake_worker(self) -> None:
        if self._resting:
            self._resting.pop().notify()

    def _make_way_for(self, job: _QueuedSteps) -> None:
        """Interrupt the least urgent step that a new job outranks."""
        used_s = self._usage.used_s()
        interruptible = [each for each in self._running if each.interrupt]
        outranked = [each for each in interruptible if job.outranks(each, used_s)]
        if outranked:
            max(outranked, key=lambda each: (not each.was_asked, each.urgency)).give_way()

    def _work(self) -> None:
        self.lanes.confine_thread()
        woken = threading.Condition(self._lock)
        job = None
        while True:
            with self._lock:
                if job:
                    self._release(job)
                # Rebinding `job` also keeps an idle worker from holding its audio and tensors.
                job = self._take_next(after=job)
                while not job:
                    if self._closed and not self._queues:
                        self._wake_worker()
                        return
                    self._resting.append(woken)
                    woken.wait()
                    job = self._take_next(after=None)
                if self._free_lanes and self.depth > len(self._running):
                    self._wake_worker()
            self._step(job)

    def _take_next(self, after: _QueuedSteps | None) -> _QueuedSteps | None:
        """Give lanes to the first job in rank and return it, unless it must wait for more."""
        waiting: list[_QueuedSteps] = []
        for queue in self._queues.values():
            waiting += islice(filter(_QueuedSteps.may_start, queue), self._free_lanes)
        used_s = self._usage.used_s()
        job = min(waiting, key=lambda job: job.rank(used_s), default=None)
        if not job or job.fewest_lanes > self._free_lanes:
            return None
        # A call's own jobs take turns on all the lanes, which is quickest for its next sound.
        # Others' work that is sure to be needed gets a lane, as a second adds little to a step.
        least = max(job.urgency, Urgency.REQUEST)
        rivals = {each.caller for each in (*self._running, *waiting) if each.urgency <= least}
        fair_share = min(
            self.lanes.count // len(rivals), self.lanes.most_for_a_step, self._free_lanes
        )
        job.lanes = max(fair_share, job.fewest_lanes)
        job.was_asked = False
        if job is not after:
            job.spans = []
        self._free_lanes -= job.lanes
        self._running.add(job)
        return job

    def _release(self, job: _QueuedSteps) -> None:
        self._running.discard(job)
        self._free_lanes += job.lanes
        job.lanes = 0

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
        share = StepShare(self.lanes.threads_of(job.lanes), self.lanes.threads)
        if self.lanes.count > 1:
            set_share(share)
        try:
            next(job.steps)
        finally:
            if share.needs_widest:
                job.fewest_lanes = self.lanes.most_for_a_step
            self._charge(job, started_s, time.monotonic())

    def _charge(self, job: _QueuedSteps, started_s: float, ended_s: float) -> None:
        """Count a step as the time that it would take on one lane: on four, it takes about half.

        Counting borrowed lanes in full would make a machine with two jobs look full.
        """
        lane_s = (ended_s - started_s) * math.sqrt(job.lanes)
        with self._lock:
            self.busy_s += lane_s / self.lanes.count
            self._usage.charge((job.urgency, job.owner), lane_s)
            for trace, span in zip(job.traces, job.spans, strict=True):
                trace.busy_s += lane_s / len(job.spans)
                span.end_s = ended_s

    def _finish(self, job: _QueuedSteps, settle: Callable[[Any], object], outcome: object) -> None:
        """Hand a job's outcome to its caller, and give that a moment to submit the next job."""
        with self._lock:
            queue = self._queues[job.priority, job.owner]
            queue.remove(job)
            if not queue:
                del self._queues[job.priority, job.owner]
            self._running.discard(job)
            self.depth -= 1
            contended = self.depth > len(self._running)
            if not contended:
                self._release(job)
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
