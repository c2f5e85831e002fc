"""`Call`: who is on the line, what the application knows of them, and what time it is there."""

import inspect
import secrets
import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any, Literal, TypeAlias

from quickturn.runtime.settings import time_zone
from quickturn.runtime.tasks import in_daemon_thread

Direction: TypeAlias = Literal["inbound", "outbound"]
Transport: TypeAlias = Literal["python", "websocket", "webrtc", "phone"]
Outcome: TypeAlias = Literal[
    "caller_hung_up",
    "assistant_hung_up",
    "transferred",
    "silence",
    "max_duration",
    "voicemail",
    "no_answer",
    "busy",
    "cancelled",
    "dropped",
    "failed",
]


@dataclass(frozen=True)
class TranscriptEntry:
    """Something that was said or keyed in, or one run of a tool."""

    role: Literal["user", "assistant", "system", "tool"]
    text: str  # of a tool, its output
    start_s: float  # since the call began
    tool: str | None = None
    arguments: str | None = None  # JSON
    failed: bool = False
    interrupted: bool = False
    latency_ms: float | None = None  # how long the caller waited for this reply


@dataclass
class Call:
    """One conversation, as its prompt, greeting, hooks and tools see it.

    A tool gets it through a parameter of this type.
    """

    # The person's number, whoever dialled. On an inbound call anyone can forge it.
    caller: str | None = None
    keys: str = field(default="", repr=False)  # the last keypad entry
    state: dict[str, Any] = field(default_factory=dict, repr=False)
    _: KW_ONLY
    line: str | None = None  # the assistant's number
    direction: Direction = "inbound"
    variables: dict[str, Any] = field(default_factory=dict, repr=False)
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(11)}")
    transport: Transport = "python"
    assistant: str | None = None  # its name, on a server that has several
    timezone: str | None = None  # an IANA name. None is the assistant's, or else this machine's
    # Give it to set the call's clock. Without a zone of its own it is read in `timezone`.
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    # These are filled in by the time that `on_end` runs.
    outcome: Outcome | None = field(default=None, init=False)
    transcript: list[TranscriptEntry] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        time_zone(self.timezone)  # refuses one that does not exist
        self._started_s = time.monotonic()
        self._ended_s: float | None = None

    @property
    def duration_s(self) -> float:
        """How long it has lasted."""
        return (self._ended_s or time.monotonic()) - self._started_s

    @property
    def now(self) -> datetime:
        """The date and time in the call's zone."""
        zone = time_zone(self.timezone)
        started_at = self.started_at.replace(tzinfo=self.started_at.tzinfo or zone)
        return (started_at.astimezone(UTC) + timedelta(seconds=self.duration_s)).astimezone(zone)

    @property
    def today(self) -> date:
        """The date in the call's zone."""
        return self.now.date()

    def stop_clock(self) -> None:
        """Fix `duration_s` and `now`, because the call has ended."""
        self._ended_s = self._ended_s or time.monotonic()


async def run_function(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Run one of the application's functions, plain or asynchronous, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **named)
    # Each call gets a thread, because a pool would fill up with the calls that hang.
    result = await in_daemon_thread(partial(function, *arguments, **named))
    return await result if inspect.isawaitable(result) else result
