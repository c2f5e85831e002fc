"""The request context: whom the running task works for, and the trace of where its time went.

The context decides a task's share of the cores, which caches it may use, and whether its text may
go to a remote model. It is immutable and lives in one context variable, so a task inherits the
context of the task that started it, and a change affects only the task that makes it.

A trace holds times and counts, never content.
"""

import random
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias, get_args

Stage = Literal[
    "network",
    "upload",
    "queue",
    "preprocess",
    "inference",
    "postprocess",
    "turn_wait",
    "recognition",
    "turn_check",
    "lookup",
    "model",
    "speech",
    "lip_sync",
    "client",
]
STAGES: tuple[Stage, ...] = get_args(Stage)
TURN_STAGES: tuple[Stage, ...] = (
    "turn_wait",
    "queue",
    "recognition",
    "turn_check",
    "lookup",
    "model",
    "speech",
    "lip_sync",
)
Count = Literal["tokens_in", "tokens_out", "characters", "audio_in_s", "audio_out_s"]
Stretch: TypeAlias = tuple[Stage, float, float]  # a stage, with its start and its end

_RANKS = {stage: rank for rank, stage in enumerate(STAGES)}
_SCHEDULED = ("queue", "inference")
_random = random.Random()  # a program that seeds the shared one must not repeat our ids


def random_id(bits: int) -> int:
    """Return a random id that is never 0, which trace headers treat as invalid."""
    return _random.getrandbits(bits) or 1


@dataclass(slots=True)
class Span:
    """One stage at work, in monotonic seconds. `end_s` is None while it runs."""

    stage: Stage
    start_s: float
    end_s: float | None = None


@dataclass(frozen=True)
class Timing:
    """The latency of a turn, split by stage.

    `stages_ms` adds up to `latency_ms`. Span times count from the end of the input.
    """

    latency_ms: float
    stages_ms: dict[Stage, float]
    spans_ms: list[Stretch]


@dataclass(frozen=True)
class Served:
    """Which backend and model produced a reply."""

    by: str  # "local", a remote's name, or several joined by "+"
    model: str = ""


class Trace:
    """The spans and counts of one request or turn. Spans may overlap."""

    def __init__(self) -> None:
        self.id = random_id(128)
        self.span_id = random_id(64)
        self.sampled = True
        self.busy_s = 0.0  # of the scheduler's time
        self.counts: dict[Count, float] = {}
        self.served: Served | None = None
        self.arm: tuple[int, int] | None = None  # an experiment's number, and 1 for its treatment
        self._spans: list[Span] = []
        self._closed = False

    @property
    def traceparent(self) -> str:
        """The W3C Trace Context header that names this trace."""
        flags = "01" if self.sampled else "00"
        return f"00-{self.id:032x}-{self.span_id:016x}-{flags}"

    def begin(self, stage: Stage, start_s: float, end_s: float | None = None) -> Span:
        """Add a span. Without `end_s` it runs until the caller sets that field."""
        span = Span(stage, start_s, end_s)
        if not self._closed:
            self._spans.append(span)
        return span

    @contextmanager
    def span(self, stage: Stage) -> Iterator[None]:
        """Time a block as a span."""
        span = self.begin(stage, time.monotonic())
        try:
            yield
        finally:
            span.end_s = time.monotonic()

    def count(self, name: Count, amount: float) -> None:
        self.counts[name] = self.counts.get(name, 0) + amount

    def forget(self, before_s: float) -> None:
        """Drop the spans that ended before a moment."""
        # In place and from the front, as the scheduler's thread appends meanwhile.
        old = self._spans[:]
        self._spans[: len(old)] = [span for span in old if (span.end_s or before_s) >= before_s]

    def close(self) -> None:
        """Drop all spans and take no more, so that a task that outlives the wait adds none."""
        self._closed = True
        self._spans = []

    def path(self, start_s: float, end_s: float, idle: Stage) -> list[Stretch]:
        """Return the critical path: one stage for each instant, or `idle` if none was at work."""
        edges: list[tuple[float, int, Stage]] = [(end_s, 0, idle)]
        for span in self._spans:
            left = max(span.start_s, start_s)
            right = min(span.end_s or end_s, end_s)
            if left < right:
                edges.append((left, 1, span.stage))
                edges.append((right, -1, span.stage))
        path: list[Stretch] = []
        active: dict[Stage, int] = {}  # how many spans of each stage are open
        for moment, change, stage in sorted(edges):
            if moment > start_s:
                charged = _charged(active, idle)
                if path and path[-1][0] == charged:
                    start_s = path.pop()[1]
                path.append((charged, start_s, moment))
                start_s = moment
            depth = active.pop(stage, 0) + change
            if depth:
                active[stage] = depth
        return path

    def turn_path(self, start_s: float, end_s: float) -> list[Stretch]:
        """Return a turn's critical path. Model work outside any stage is the chat's prefill."""
        return [
            ("model" if stage == "inference" else stage, left, right)
            for stage, left, right in self.path(start_s, end_s, "turn_wait")
        ]

    def timing(self, start_s: float, end_s: float) -> Timing:
        """Summarise the turn that ran between two moments."""
        stages_ms = dict.fromkeys(TURN_STAGES, 0.0)
        for stage, left, right in self.turn_path(start_s, end_s):
            stages_ms[stage] += (right - left) * 1000
        spans_ms = [
            (span.stage, (span.start_s - start_s) * 1000, ((span.end_s or end_s) - start_s) * 1000)
            for span in self._spans
            if span.stage not in _SCHEDULED
        ]
        return Timing((end_s - start_s) * 1000, stages_ms, spans_ms)


def _charged(active: dict[Stage, int], idle: Stage) -> Stage:
    """Pick the latest stage at work, unless all of the model work is waiting for the cores."""
    if "queue" in active and "inference" not in active:
        return "queue"
    return max(active, key=_RANKS.__getitem__, default=idle)


HOPS_HEADER = "x-quickturn-hops"
MAX_HOPS = 2  # edge, region, core. It also ends the loop of two servers that name each other


@dataclass(eq=False)
class Caller:
    """The end user behind a request, as routing and experiments see them."""

    user: int = 0  # a hash of the user's id
    private: bool = False  # the text must not leave this machine
    hops: int = 0  # the quickturn servers that the request has come through
    measured: bool = False  # its requests get records, so that it can be in an experiment
    trace: Trace | None = None  # for a caller whose task has no trace

    @property
    def may_leave(self) -> bool:
        """Whether the request may be sent to a remote model."""
        return not self.private and self.hops < MAX_HOPS

    @property
    def own_trace(self) -> Trace | None:
        """The caller's trace, or else that of the running task."""
        return self.trace or current_context().trace

    def note(self, served: Served) -> None:
        """Record in the trace which model served the request."""
        if trace := self.own_trace:
            trace.served = served


@dataclass(eq=False)
class Dialogue:
    """A conversation as the chat model sees it. While it is open, the model keeps its KV cache."""

    is_open: bool = True
    cache_slot: object = None  # its latest use of the model
    has_forgotten: bool = False  # old turns have left its prompts, and are still in the cache
    drafted: list[int] = field(default_factory=list)  # the tokens of this turn's last draft reply


@dataclass(frozen=True)
class RequestContext:
    """What every layer may ask about the request or turn that it is working on."""

    owner: str = ""  # the workspace
    has_key: bool = False  # it came with an API key, so the server may have other workspaces
    caller: Caller | None = None
    trace: Trace | None = None
    dialogue: Dialogue | None = None


_NO_REQUEST = RequestContext()
_current = ContextVar("request_context", default=_NO_REQUEST)


def current_context() -> RequestContext:
    """Return the running task's context, which is empty outside a request."""
    return _current.get()


def set_context(context: RequestContext) -> None:
    """Replace the whole context of this task, and of the tasks that it starts from now on."""
    _current.set(context)


def set_owner(owner: str, *, has_key: bool = False) -> None:
    """Charge this task's work to a workspace."""
    _current.set(replace(_current.get(), owner=owner, has_key=has_key))


def set_trace(trace: Trace) -> None:
    """Charge this task's model work, and that of the tasks it starts, to a trace."""
    _current.set(replace(_current.get(), trace=trace))


def set_dialogue(dialogue: Dialogue | None) -> None:
    """Tell the chat model which conversation this task's prompts belong to."""
    _current.set(replace(_current.get(), dialogue=dialogue))


@contextmanager
def calling_as(caller: Caller) -> Iterator[None]:
    """Run a block on behalf of a caller."""
    token = _current.set(replace(_current.get(), caller=caller))
    try:
        yield
    finally:
        _current.reset(token)


def is_private() -> bool:
    """Whether the caller has asked that its text stay on this machine."""
    caller = _current.get().caller
    return caller is not None and caller.private


def traced(stage: Stage) -> AbstractContextManager[None]:
    """Time a block as a span of the current trace, if there is one."""
    trace = _current.get().trace
    return trace.span(stage) if trace else nullcontext()


def count(name: Count, amount: float) -> None:
    """Add to a count of the current trace, if there is one."""
    if trace := _current.get().trace:
        trace.count(name, amount)
