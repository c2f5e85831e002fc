"""The record of one request, turn or utterance: a row of numbers that holds nobody's words."""

import hashlib
import math
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Annotated, TypeAlias, get_args

from quickturn.runtime.context import STAGES, Stretch, Trace
from quickturn.runtime.remotes import LOCAL


class Api(IntEnum):
    """The kind of work that a record measures. The numbers are stored, so they never change."""

    OTHER = 0  # lists, glossaries, job status, setting up a call
    CHAT = 1
    SPEECH = 2
    TRANSCRIPTION = 3  # a recording, translated or not
    TRANSLATION = 4
    TYPING = 5  # one edit on /translate/live
    IMAGE = 6
    DOCUMENT = 7  # an upload to translate
    VOICE = 8  # a spoken turn and its reply
    TYPED = 9  # a reply in a conversation to anything but speech
    CAPTION = 10  # an utterance in a live session
    INTERPRETING = 11  # a sentence in one


class Outcome(IntEnum):
    """How a request ended. The numbers are stored, so they never change."""

    COMPLETED = 0
    CANCELLED = 1  # the client left, or asked to stop
    INTERRUPTED = 2  # the user spoke or typed over it
    REFUSED = 3  # bad input, a bad key or a limit
    FAILED = 4


class ServedBy(IntEnum):
    """Where a reply was made. The numbers are stored, so they never change."""

    LOCAL = 0
    REMOTE = 1
    BOTH = 2


# Each column with its type in the store. NaN is "not measured".
_Id: TypeAlias = Annotated[int, "<u8"]
_Whole: TypeAlias = Annotated[int, "<u4"]
_Real: TypeAlias = Annotated[float, "<f4"]
_Flag: TypeAlias = Annotated[bool, "|b1"]


@dataclass(slots=True, eq=False)
class Record:
    """The times and counts of one request, turn or utterance.

    A field that is annotated with a NumPy type is a column of the trace store.
    """

    time_s: Annotated[float, "<f8"] = 0.0  # Unix time at the start of the wait
    trace_high: _Id = 0
    trace_low: _Id = 0
    span: _Id = 0
    session: _Id = 0  # shared by the rows of one conversation or socket
    user: _Id = 0  # a keyed hash
    api: Annotated[Api, "|u1"] = Api.OTHER
    outcome: Annotated[Outcome, "|u1"] = Outcome.COMPLETED
    status: Annotated[int, "<u2"] = 0  # of HTTP
    retries: Annotated[int, "<u2"] = 0  # attempts before this one
    handoff: _Flag = False
    reported: _Flag = False  # the client sent a report
    served: Annotated[ServedBy, "|u1"] = ServedBy.LOCAL
    experiment: _Whole = 0  # its number, or 0 for none
    arm: Annotated[int, "|u1"] = 0  # 0 is the control, and 1 the treatment

    # Until the first output, or the end if there was none. The stages add up to `wait_ms`.
    wait_ms: _Real = math.nan
    server_ms: _Real = math.nan  # the same without `network` and `client`
    perceived_ms: _Real = math.nan  # the server's time to the first sound, a filler's included
    total_ms: _Real = math.nan  # the server's time to the last output
    client_first_ms: _Real = math.nan
    client_total_ms: _Real = math.nan

    network_ms: _Real = 0.0
    upload_ms: _Real = 0.0
    queue_ms: _Real = 0.0
    preprocess_ms: _Real = 0.0
    inference_ms: _Real = 0.0
    postprocess_ms: _Real = 0.0
    turn_wait_ms: _Real = 0.0
    recognition_ms: _Real = 0.0
    turn_check_ms: _Real = 0.0
    lookup_ms: _Real = 0.0
    model_ms: _Real = 0.0
    speech_ms: _Real = 0.0
    lip_sync_ms: _Real = 0.0
    client_ms: _Real = 0.0

    busy_ms: _Real = 0.0  # of the scheduler's time, over the whole request
    bytes_in: _Id = 0
    bytes_out: _Id = 0
    tokens_in: _Whole = 0
    tokens_out: _Whole = 0
    characters: _Whole = 0  # translated or spoken
    audio_in_s: _Real = 0.0
    audio_out_s: _Real = 0.0

    rtt_ms: _Real = math.nan
    loss: _Real = math.nan  # the share of packets lost or sent again
    requests: _Whole = 0  # under way at its start, itself included
    calls: _Whole = 0  # open audio connections at its start
    queue_depth: _Whole = 0  # the scheduler's jobs at its start
    core_use: _Real = math.nan  # this process's share of its cores, in the second of its end
    machine_use: _Real = math.nan  # all processes' share of all cores

    # Not stored.
    owner: str | None = None  # None for a stranger, who is counted but must not fill the store
    parent: int = 0  # the client's span
    link: tuple[int, int] | None = None  # the trace and span that opened its conversation
    sampled: bool = True
    ended: bool = False
    counted: tuple[str, ...] = ()  # the facts about it that the metrics have counted
    path_ms: list[Stretch] = field(default_factory=list)
    stored_at: tuple[int, int] | None = None  # its block in the store, and its row there

    @property
    def trace_id(self) -> int:
        return self.trace_high << 64 | self.trace_low

    @property
    def answered(self) -> bool:
        """Whether the wait ended in an answer, so that a quick failure is not a quick reply."""
        return not math.isnan(self.perceived_ms) and self.outcome < Outcome.REFUSED

    @property
    def client_wait_ms(self) -> float:
        """The wait that the client reported: for the first output, or else for all of it."""
        return self.client_total_ms if math.isnan(self.client_first_ms) else self.client_first_ms

    def stages_ms(self) -> dict[str, float]:
        """Return the time of each stage that took any."""
        times_ms = {stage: getattr(self, f"{stage}_ms") for stage in STAGES}
        return {stage: ms for stage, ms in times_ms.items() if ms}

    def take(self, trace: Trace) -> None:
        """Copy in a finished trace's model time, usage counts, experiment arm and server."""
        self.busy_ms = trace.busy_s * 1000
        for name, amount in trace.counts.items():
            setattr(self, name, getattr(self, name) + amount)
        self.experiment, self.arm = trace.arm or (0, 0)
        if trace.served and trace.served.by != LOCAL:
            partly_local = LOCAL in trace.served.by.split("+")
            self.served = ServedBy.BOTH if partly_local else ServedBy.REMOTE

    def derive_wait(self) -> None:
        """Work out `network_ms` and `wait_ms` from the server's and the client's times.

        The network is what a client waited beyond the server's time, or else one round trip.
        """
        if math.isnan(self.server_ms):
            return
        beyond_ms = self.client_first_ms - self.perceived_ms
        if math.isnan(beyond_ms) and self.status:
            beyond_ms = self.client_total_ms - self.total_ms
        if math.isnan(beyond_ms):
            self.network_ms = 0.0 if math.isnan(self.rtt_ms) else self.rtt_ms
        else:
            self.client_ms = min(self.client_ms, max(beyond_ms, 0.0))
            self.network_ms = max(beyond_ms - self.client_ms, 0.0)
        self.wait_ms = self.server_ms + self.network_ms + self.client_ms


# The stored fields of a record, each with its NumPy type.
COLUMNS: dict[str, str] = {
    column.name: get_args(column.type)[1]
    for column in fields(Record)
    if hasattr(column.type, "__metadata__")
}


def user_number(name: str) -> int:
    """Hash a user's id for `Record.user`. It is hashed again, with a key, when it is stored."""
    return hash_64(name.encode(errors="replace"))


def hash_64(data: bytes, key: bytes = b"") -> int:
    """Return a 64-bit hash that is never 0, which stands for no user."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=8, key=key).digest()) or 1
