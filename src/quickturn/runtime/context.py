"""The request context: whom the running task works for, and which trace gets its time.

The context decides a task's share of the cores, which caches it may use, and whether its text may
go to a remote model. It is immutable and lives in one context variable, so a task inherits the
context of the task that started it, and a change affects only the task that makes it.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from quickturn.runtime.spans import Count, Served, Stage, Trace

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
    drafted: list[int] = field(default_factory=list)  # the tokens of this turn's last draft reply


@dataclass(frozen=True)
class RequestContext:
    """What every layer may ask about the request or turn that it is working on."""

    owner: str = ""  # the digest of the API key, or "" without one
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


def set_owner(owner: str) -> None:
    """Charge this task's work to an API key."""
    _current.set(replace(_current.get(), owner=owner))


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
