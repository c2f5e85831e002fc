"""Whom a task works for, which decides where its text may go and its share of the cores."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from quickturn.runtime.spans import Served, Trace, current_trace

HOPS_HEADER = "x-quickturn-hops"
MAX_HOPS = 2  # edge, region, core. It also ends the loop of two servers that name each other


@dataclass(eq=False)
class Caller:
    user: int = 0  # a hash of the user's id
    private: bool = False  # the text must not leave this machine
    hops: int = 0  # the quickturn servers that the request has come through
    measured: bool = False  # its requests get records, so that it can be in an experiment
    trace: Trace | None = None  # for a caller whose task has adopted none

    @property
    def may_leave(self) -> bool:
        return not self.private and self.hops < MAX_HOPS

    @property
    def own_trace(self) -> Trace | None:
        return self.trace or current_trace.get()

    def note(self, served: Served) -> None:
        if trace := self.own_trace:
            trace.served = served


@dataclass(eq=False)
class Dialogue:
    """A conversation. While it is open, the chat model keeps what it last read for it."""

    is_open: bool = True
    reader: object = None  # its latest use of the model
    drafted: list[int] = field(default_factory=list)  # the tokens of this turn's last draft reply


current_dialogue: ContextVar[Dialogue | None] = ContextVar("dialogue", default=None)
current_caller: ContextVar[Caller | None] = ContextVar("caller", default=None)
# The digest of the API key, or "" without one.
current_owner: ContextVar[str] = ContextVar("owner", default="")


def is_private() -> bool:
    return bool((caller := current_caller.get()) and caller.private)
