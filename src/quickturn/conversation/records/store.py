"""The records of ended calls: a JSON file for each, beside its recording, until they expire.

Each workspace has a folder. A file's name says when its call began and when it expires, so calls
are listed in order and swept without being read.
"""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, Literal, NotRequired

from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from quickturn.conversation.call import Call, Direction, Outcome, TranscriptEntry, Transport
from quickturn.runtime.errors import InputError, StoreError, describe_os_error
from quickturn.runtime.files import replacing
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import CALLS_FOLDER
from quickturn.runtime.workspaces import folder_name

OUTBOX = "outbox"  # in a workspace's folder: what the webhook has yet to take
_LONGEST_WRITE_S = 600
_NAME_PATTERN = "[0-9]*.[0-9]*.*.*"


class CallRecord(TypedDict):
    """How a call went. A list of calls leaves their transcripts out."""

    id: str
    object: Literal["call"]
    assistant: str | None
    transport: Transport
    direction: Direction
    caller: str | None
    line: str | None
    variables: dict[str, Any]
    started_at: float  # these two are Unix times
    expires_at: int
    duration_s: float
    outcome: Outcome | None
    has_recording: bool
    transcript: NotRequired[list[TranscriptEntry]]


@dataclass(frozen=True)
class CallFiles:
    """Where one call is kept."""

    folder: Path
    began_ms: int
    expires_at: int
    call_id: str

    @classmethod
    def of(cls, path: Path) -> "CallFiles | None":
        """Read the name of one of its files. Anything else gives None."""
        try:
            began_ms, expires_at, call_id = path.stem.split(".")
            return cls(path.parent, int(began_ms), int(expires_at), call_id)
        except ValueError:
            return None

    @property
    def name(self) -> str:
        return f"{self.began_ms}.{self.expires_at}.{self.call_id}"

    @property
    def record(self) -> Path:
        return self.folder / f"{self.name}.json"

    @property
    def recording(self) -> Path:
        return self.folder / f"{self.name}.wav"

    @property
    def undelivered(self) -> Path:
        return self.folder / OUTBOX / f"{self.name}.json"

    @property
    def has_expired(self) -> bool:
        return self.expires_at <= time.time()


def describe_call(call: Call, files: CallFiles) -> CallRecord:
    """Return the record of a call that has ended."""
    return {
        "id": call.id,
        "object": "call",
        "assistant": call.assistant,
        "transport": call.transport,
        "direction": call.direction,
        "caller": call.caller,
        "line": call.line,
        "variables": call.variables,
        "started_at": round(call.now.timestamp() - call.duration_s, 3),
        "expires_at": files.expires_at,
        "duration_s": round(call.duration_s, 3),
        "outcome": call.outcome,
        "has_recording": files.recording.exists(),
        "transcript": call.transcript,
    }


class CallStore:
    """Reads and writes the records. Its methods block. An `owner` of None means every workspace."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.home / CALLS_FOLDER

    def place(self, call: Call, lifetime_s: float) -> CallFiles:
        """Choose where a call that is beginning will be kept.

        Only this makes the folder, so a call that outlasts its workspace leaves nothing behind.
        """
        folder = self._folder / folder_name(call.owner)
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
        except OSError as error:
            cause = describe_os_error(error)
            raise StoreError(f"Cannot keep calls in {self._folder}: {cause}.") from None
        now_s = time.time()
        return CallFiles(folder, int(now_s * 1000), math.ceil(now_s + lifetime_s), call.id)

    def write(self, path: Path, content: object) -> None:
        """Write one of a call's JSON files."""
        if path.parent.parent != self._folder:  # the outbox
            path.parent.mkdir(exist_ok=True)
        with replacing(path, 0o600) as file:
            file.write(to_json(content, serialize_unknown=True, inf_nan_mode="null"))

    def recent(
        self, owner: str | None = None, *, limit: int = 20, after: str | None = None
    ) -> list[CallRecord]:
        """List calls without their transcripts, newest first. `after` is the last id of a page."""
        kept = iter(self._kept(owner))
        if after:
            last = self._find(after, owner)
            kept = islice(dropwhile(lambda files: files != last, kept), 1, None)
        records = list(islice(filter(None, map(_read, kept)), limit))
        for record in records:
            record.pop("transcript", None)
        return records

    def record(self, call_id: str, owner: str | None = None) -> CallRecord:
        """Return a call with its transcript."""
        files = self._find(call_id, owner)
        if record := _read(files):
            return record
        raise StoreError(f"The record of {call_id} cannot be read.")

    def recording(self, call_id: str, owner: str | None = None) -> Path:
        """Return the path of a call's recording."""
        path = self._find(call_id, owner).recording
        if not path.exists():
            message = f"{call_id} was not recorded: it had no sound, or call_recordings was off."
            raise InputError(message, code="not_found")
        return path

    def delete(self, call_id: str, owner: str | None = None) -> None:
        """Erase a call, with its recording and its copy for the webhook."""
        self._find(call_id, owner)
        for files in self._kept(owner):
            if files.call_id == call_id:  # a telephone call can be sent here more than once
                for path in (files.undelivered, files.recording, files.record):
                    path.unlink(missing_ok=True)

    def undelivered(self) -> list[CallFiles]:
        """List the calls that the webhook has yet to take."""
        waiting = self._named(f"*/{OUTBOX}/{_NAME_PATTERN}")
        return [replace(files, folder=files.folder.parent) for files in waiting]

    def sweep(self) -> None:
        """Delete the files that have expired, and any that a crash left half written."""
        for path in self._folder.rglob(".*.part"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _LONGEST_WRITE_S:
                    path.unlink()
        for path in self._folder.rglob(_NAME_PATTERN):
            files = CallFiles.of(path)
            if files and files.has_expired and path.is_file():
                with suppress(OSError):  # on Windows it may be open, until the next sweep
                    path.unlink()

    def _named(self, pattern: str) -> Iterator[CallFiles]:
        for path in self._folder.glob(pattern):
            files = CallFiles.of(path)
            if files and path.suffix == ".json" and not files.has_expired:
                yield files

    def _kept(self, owner: str | None) -> list[CallFiles]:
        folder = "*" if owner is None else folder_name(owner)
        kept = self._named(f"{folder}/{_NAME_PATTERN}")
        return sorted(kept, key=lambda files: (files.began_ms, files.call_id), reverse=True)

    def _find(self, call_id: str, owner: str | None) -> CallFiles:
        for files in self._kept(owner):
            if files.call_id == call_id:
                return files
        raise InputError(
            f"There is no call {call_id[:100]!r}. One is kept from its end, for call_days.",
            code="not_found",
        )


def _read(files: CallFiles) -> CallRecord | None:
    """Return a record, or None if it has just been deleted or is damaged."""
    try:
        record: CallRecord = from_json(files.record.read_bytes())
    except (OSError, ValueError):
        return None
    return record
