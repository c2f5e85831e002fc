"""Recordings of remote replies for `distill`: redacted, in OpenAI's fine-tuning format."""

import json
import logging
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from quickturn.models.chat import Message
from quickturn.models.masking import mask_messages
from quickturn.runtime.context import current_context
from quickturn.runtime.errors import describe_os_error
from quickturn.runtime.remotes import Task
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import RECORDINGS_FOLDER
from quickturn.runtime.workspaces import DEFAULT, folder_name

VERSION = 1

_log = logging.getLogger("quickturn")


def recordings_folder(settings: Settings, owner: str = DEFAULT) -> Path:
    """Return a workspace's folder, with a file for each task and day. `default`'s is outermost."""
    root = settings.home / RECORDINGS_FOLDER
    return root if owner == DEFAULT else root / folder_name(owner)


class ReplyRecorder:
    """Redacts and saves replies on a thread of its own, so a failure never reaches a reply."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = recordings_folder(settings)
        self._limit_bytes = settings.record_mb * 1e6
        self._writer = ThreadPoolExecutor(1, "quickturn-recorder")
        self._failure = ""

    def add(self, task: Task, messages: Sequence[Message], **facts: object) -> None:
        """Record a chat whose last message is the reply. `facts` are not redacted."""
        folder = recordings_folder(self._settings, current_context().owner)
        timed = facts | {"time_s": round(time.time(), 3)}
        self._writer.submit(self._write, folder, task, messages, timed)

    def close(self) -> None:
        self._writer.shutdown()

    def _write(
        self, folder: Path, task: Task, messages: Sequence[Message], facts: dict[str, object]
    ) -> None:
        hidden, _ = mask_messages(messages)
        redacted = [message.to_dict() for message in hidden]
        line = {"version": VERSION, "task": task, "messages": redacted} | facts
        path = folder / f"{task}-{time.strftime('%Y-%m-%d', time.gmtime())}.jsonl"
        try:
            failure = self._append(path, json.dumps(line, ensure_ascii=False) + "\n")
        except OSError as error:
            failure = f"Cannot write {path}: {describe_os_error(error)}."
        if failure and failure != self._failure:
            _log.warning("%s Remote replies are not being recorded.", failure)
        self._failure = failure

    def _append(self, path: Path, line: str) -> str:
        """Append a line. Return why it was not written, or else an empty string."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        files = (file for file in self._folder.rglob("*") if file.is_file())
        if sum(file.stat().st_size for file in files) >= self._limit_bytes:
            return f"{self._folder} has reached record_mb."
        # One unbuffered write in append mode, so that two servers' lines do not mix.
        with open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(line.encode(errors="replace"))
        return ""
