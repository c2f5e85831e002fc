"""What a conversation tells its client, in the order of a spoken turn."""

import operator
from dataclasses import astuple, dataclass
from typing import Literal, TypeAlias

from quickturn.audio.samples import Samples
from quickturn.conversation.options import Replying
from quickturn.models.chat import Finish, Role, ToolCall
from quickturn.runtime.errors import QuickturnError
from quickturn.runtime.spans import Timing, Trace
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
    item_id: str
    audio_start_ms: int


@dataclass(frozen=True)
class PartialTranscript:
    """The whole turn so far. Any of it may still change."""

    item_id: str
    text: str


@dataclass(frozen=True)
class SpeechStopped:
    """Nothing more follows for this item if the sound held no words."""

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
    item: Item
    previous_id: str | None


@dataclass(frozen=True)
class ItemTruncated:
    """A reply was cut back to what had been played."""

    item: Item
    audio_end_ms: int


@dataclass(frozen=True)
class ItemDeleted:
    item_id: str


@dataclass(frozen=True)
class ReplyStarted:
    """One reply runs at a time: text and audio belong to the last one started."""

    item: Item
    previous_id: str | None
    options: Replying
    tag: object  # whatever was passed to `respond`; None for a reply to a detected turn
    trace: Trace
    since_s: float  # when the user began to wait, by `time.monotonic`


@dataclass(frozen=True)
class ReplyText:
    text: str


@dataclass(frozen=True)
class ReplyAudio:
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
    """The user made a sound. `ReplyResumed` follows, or `SpeechStarted` if it held words."""


@dataclass(frozen=True)
class ReplyResumed:
    pass


@dataclass(frozen=True)
class TurnTimed:
    """Follows the answer's first audio, or its first text if it is not spoken."""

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
    """It may come after `ReplyEnded`: an interruption does not stop a tool."""

    call: ToolCall
    output: str
    failed: bool
    duration_ms: float
    prefetched: bool = False


@dataclass(frozen=True)
class PrefetchCount:
    hits: int = 0  # lookups that had been started early
    misses: int = 0  # lookups that had not
    wasted: int = 0  # started early and never used
    saved_ms: float = 0.0

    @property
    def hit_rate(self) -> float | None:
        return self.hits / needed if (needed := self.hits + self.misses) else None

    def __add__(self, other: "PrefetchCount") -> "PrefetchCount":
        return PrefetchCount(*map(operator.add, astuple(self), astuple(other)))


@dataclass(frozen=True)
class PrefetchCounted:
    """Follows each turn that started or needed a lookup."""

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
