"""What a conversation tells its client, in the order of a spoken turn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from quickturn.audio.samples import Samples
from quickturn.conversation.options import Replying
from quickturn.models.chat import Finish, Role, ToolCall
from quickturn.runtime.context import Timing, Trace
from quickturn.runtime.errors import QuickturnError
from quickturn.tts.visemes import Viseme


@dataclass(frozen=True)
class Item:
    """One message of the history, as it stands at that moment.

    A function call is an assistant's item with a `call` and no text. Its output is an item with
    the role "tool", that call's id, and the output as its text.
    """

    id: str
    role: Role
    text: str
    spoken: bool = False
    status: Literal["in_progress", "completed", "incomplete"] = "completed"
    call: ToolCall | None = None
    call_id: str | None = None


@dataclass(frozen=True)
class SpeechStarted:
    """The user has begun a turn. A client should drop the reply audio that it has queued."""

    item_id: str
    audio_start_ms: int


@dataclass(frozen=True)
class PartialTranscript:
    """The transcript of the whole turn so far. Any of it may still change."""

    item_id: str
    text: str


@dataclass(frozen=True)
class SpeechStopped:
    """The user's turn has ended. `TurnCommitted` follows, unless the sound held no words."""

    item_id: str
    audio_end_ms: int


@dataclass(frozen=True)
class TurnCommitted:
    """The user's speech is now in the history; `item.text` is its final transcript."""

    item: Item
    previous_id: str | None
    duration_s: float


@dataclass(frozen=True)
class ItemAdded:
    """An item was added to the history with `add`, or from the keypad."""

    item: Item
    previous_id: str | None


@dataclass(frozen=True)
class ItemTruncated:
    """A reply was cut back to what had been played."""

    item: Item
    audio_end_ms: int


@dataclass(frozen=True)
class ItemDeleted:
    """An item was deleted, by the client or because its turn was reopened."""

    item_id: str


@dataclass(frozen=True)
class ReplyStarted:
    """A reply has begun. Only one runs at a time, so the text and audio that follow are its own."""

    item: Item
    previous_id: str | None
    options: Replying
    tag: object  # whatever was passed to `respond`; None for a reply to a detected turn
    trace: Trace
    since_s: float  # when the user began to wait, by `time.monotonic`


@dataclass(frozen=True)
class ReplyText:
    """The next piece of the reply's text."""

    text: str


@dataclass(frozen=True)
class ReplyAudio:
    """The next piece of the reply's audio."""

    samples: Samples  # at the reply's `sample_rate`


@dataclass(frozen=True)
class ReplyVisemes:
    """Mouth shapes for the audio that follows, timed from the reply's first sample."""

    visemes: tuple[Viseme, ...]


@dataclass(frozen=True)
class FillerStarted:
    """The reply's audio opens with a phrase that is in neither its text nor the history."""

    text: str
    duration_ms: float  # of its audio, which comes first in the reply's


@dataclass(frozen=True)
class ReplyPaused:
    """A sound has paused the reply. `ReplyResumed` follows, or `SpeechStarted` on a barge-in."""


@dataclass(frozen=True)
class ReplyResumed:
    """The sound was no barge-in, and the reply goes on from where it paused."""


@dataclass(frozen=True)
class TurnTimed:
    """How long the user waited. It follows the answer's first audio, or else its first text."""

    timing: Timing
    perceived_ms: float  # until the first sound of any kind, a filler's included


@dataclass(frozen=True)
class FunctionCalled:
    """The reply asks the client to run one of its own tools, `add` the output and `respond`.

    It comes after the reply's text and audio, if there are any, and before `ReplyEnded`.
    """

    item: Item
    previous_id: str | None


@dataclass(frozen=True)
class ToolStarted:
    """One of the assistant's tools is used for this turn. It is no item, and needs no answer."""

    call: ToolCall


@dataclass(frozen=True)
class ToolFinished:
    """A tool has its result. This may follow `ReplyEnded`, as an interruption stops no tool."""

    call: ToolCall
    output: str
    failed: bool
    duration_ms: float
    prefetched: bool = False


@dataclass(frozen=True)
class PrefetchCount:
    """How well starting lookups early has worked."""

    hits: int = 0  # lookups that had been started early
    misses: int = 0  # lookups that had not
    wasted: int = 0  # started early and never used
    saved_ms: float = 0.0

    @property
    def hit_rate(self) -> float | None:
        """The share of lookups that had been started early, or None before the first."""
        needed = self.hits + self.misses
        return self.hits / needed if needed else None

    def __add__(self, other: "PrefetchCount") -> "PrefetchCount":
        return PrefetchCount(
            hits=self.hits + other.hits,
            misses=self.misses + other.misses,
            wasted=self.wasted + other.wasted,
            saved_ms=self.saved_ms + other.saved_ms,
        )


@dataclass(frozen=True)
class PrefetchCounted:
    """The counts of prefetches, after each turn that started or needed a lookup."""

    turn: PrefetchCount
    total: PrefetchCount  # of this conversation


@dataclass(frozen=True)
class Transferred:
    """The last words have been played, and the transport should put the caller through."""

    to: str  # a telephone number, a SIP address or a label, as the assistant has it


@dataclass(frozen=True)
class HungUp:
    """The last words have been played, and the transport should end the call."""


@dataclass(frozen=True)
class ReplyEnded:
    """The reply is over. The client may still be playing its last audio."""

    item: Item
    outcome: Literal["completed", "max_tokens", "barge_in", "cancelled", "failed"]
    finish: Finish | None = None
    error: QuickturnError | None = None


@dataclass(frozen=True)
class Failed:
    """Something outside a reply went wrong. The conversation goes on."""

    error: QuickturnError


Event: TypeAlias = (
    SpeechStarted
    | PartialTranscript
    | SpeechStopped
    | TurnCommitted
    | ItemAdded
    | ItemTruncated
    | ItemDeleted
    | ReplyStarted
    | ReplyText
    | ReplyAudio
    | ReplyVisemes
    | FillerStarted
    | ReplyPaused
    | ReplyResumed
    | TurnTimed
    | FunctionCalled
    | ToolStarted
    | ToolFinished
    | PrefetchCounted
    | ReplyEnded
    | Transferred
    | HungUp
    | Failed
)
Emit: TypeAlias = Callable[[Event], None]
