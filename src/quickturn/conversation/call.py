"""`Call`: who is on the line, what the application knows of them, and what time it is there."""

import asyncio
import inspect
import re
import secrets
import time
import traceback
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeGuard

from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.runtime.settings import time_zone
from quickturn.runtime.tasks import in_daemon_thread

HOOK_LIMIT_S = 5.0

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

_PLACEHOLDER = re.compile(r"\{\{ *(\w+) *(?:\|([^{}]*))?\}\}")  # {{name}} or {{name|default}}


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
    owner: str = field(default="", repr=False)  # the workspace that it belongs to
    outcome: Outcome | None = field(default=None, init=False)  # known once it has ended
    # What `transcript` is made of, by the id of an item or of a tool call.
    entries: dict[str, TranscriptEntry] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        time_zone(self.timezone)  # refuses one that does not exist
        if not re.fullmatch(r"[\w-]{1,128}", self.id, re.ASCII):
            raise InputError("A call's id is up to 128 letters, digits, dashes and underscores.")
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

    @property
    def transcript(self) -> list[TranscriptEntry]:
        """What has been said so far, and the tools that have run, in order."""
        entries = list(self.entries.values())  # a tool may read it from another thread
        said = [entry for entry in entries if entry.text or entry.tool]
        return sorted(said, key=lambda entry: entry.start_s)

    def fill(self, text: str) -> str:
        """Replace each `{{name}}` or `{{name|default}}` in a text with one of the variables."""

        def value(placeholder: re.Match[str]) -> str:
            name, default = placeholder.groups()
            if (given := self.variables.get(name)) is not None:
                return str(given)
            if default is None:
                raise InputError(
                    f"The assistant needs the variable {name!r}, which was not given. "
                    "If the braces are meant as text, return that text from a function."
                )
            return default.strip()

        return _PLACEHOLDER.sub(value, text)

    def stop_clock(self) -> None:
        """Fix `duration_s` and `now`, because the call has ended."""
        self._ended_s = self._ended_s or time.monotonic()


def is_fixed(wording: object) -> TypeGuard[str]:
    """Whether a prompt or a phrase is the same in every call."""
    return isinstance(wording, str) and not _PLACEHOLDER.search(wording)


async def run_hook(
    name: str, hook: Callable[[Call], Any], call: Call, limit_s: float = HOOK_LIMIT_S
) -> Any:
    """Run one of the assistant's functions of the call. Any failure is a `QuickturnError`."""
    try:
        async with asyncio.timeout(limit_s) as timeout:
            return await run_function(hook, call)
    except (Exception, SystemExit) as error:
        if timeout.expired():
            raise QuickturnError(f"The assistant's {name} took over {limit_s:g} s.") from None
        # The message is left out, because it may quote the caller or their data.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raised = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
        raise QuickturnError(f"The assistant's {name} raised {raised}.") from None


async def run_function(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Run one of the application's functions, plain or asynchronous, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **named)
    # Each call gets a thread, because a pool would fill up with the calls that hang.
    result = await in_daemon_thread(partial(function, *arguments, **named))
    return await result if inspect.isawaitable(result) else result
