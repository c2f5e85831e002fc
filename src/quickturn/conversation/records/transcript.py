"""Writes a conversation's events down as the transcript of its call."""

from dataclasses import replace

from quickturn.conversation import events
from quickturn.conversation.call import Call, TranscriptEntry
from quickturn.conversation.events import Event, Item
from quickturn.models.chat import ToolCall

# Past either of these, a transcript loses its oldest entries.
MAX_ENTRIES = 5000
MAX_CHARACTERS = 1_000_000


class TranscriptWriter:
    """Keeps `call.transcript` up to date. A reply holds only the words that were played."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._entries = call.entries
        self._characters = 0
        self._kept_id = ""
        self._reply_id = ""
        self._speech_start_s: float | None = None

    def keep(self, item_id: str) -> None:
        """Keep an item that the client is about to delete from the history. It was still said."""
        self._kept_id = item_id

    def note(self, event: Event) -> None:
        """Take the conversation's next event."""
        match event:
            case events.SpeechStarted():
                self._speech_start_s = self._now_s()
            case events.TurnCommitted(item):
                self._add_item(item, self._speech_start_s)
                self._speech_start_s = None
            case events.ItemAdded(item) | events.FunctionCalled(item):
                self._add_item(item)
            case events.ReplyStarted(item):
                self._reply_id = item.id
                self._add_item(item)
            case events.TurnTimed(timing) if entry := self._entries.get(self._reply_id):
                latency_ms = round(timing.latency_ms)
                self._put(self._reply_id, replace(entry, latency_ms=latency_ms))
            case events.ReplyEnded(item, outcome):
                is_cut = outcome in ("barge_in", "cancelled")
                self._update(item.id, item.text, interrupted=is_cut, failed=outcome == "failed")
            case events.ItemTruncated(item):
                self._update(item.id, item.text, interrupted=True)
            case events.ItemDeleted(item_id) if item_id != self._kept_id:
                self._remove(item_id)  # the caller had not finished, and the whole turn follows
            case events.ToolStarted(tool_call):
                self._add_tool_call(tool_call)
                if reply := self._entries.pop(self._reply_id, None):  # its words come afterwards
                    self._entries[self._reply_id] = replace(reply, start_s=self._now_s())
            case events.ToolFinished(tool_call, output, failed):
                self._update(tool_call.id, output, failed=failed)

    def _add_item(self, item: Item, start_s: float | None = None) -> None:
        if item.call:
            self._add_tool_call(item.call)
        elif item.call_id in self._entries:
            self._update(item.call_id, item.text)
        else:
            start_s = self._now_s() if start_s is None else start_s
            self._put(item.id, TranscriptEntry(item.role, item.text, start_s))

    def _add_tool_call(self, tool_call: ToolCall) -> None:
        if earlier := self._entries.pop(tool_call.id, None):  # some servers use an id again
            self._entries[f"{tool_call.id} {len(self._entries)} {earlier.start_s}"] = earlier
        entry = TranscriptEntry("tool", "", self._now_s(), tool_call.name, tool_call.arguments)
        self._put(tool_call.id, entry)

    def _update(
        self, key: str, text: str, *, interrupted: bool = False, failed: bool = False
    ) -> None:
        if entry := self._entries.get(key):
            self._put(key, replace(entry, text=text, interrupted=interrupted, failed=failed))

    def _put(self, key: str, entry: TranscriptEntry) -> None:
        self._characters += _size(entry) - _size(self._entries.get(key))
        self._entries[key] = entry
        while len(self._entries) > MAX_ENTRIES or self._characters > MAX_CHARACTERS:
            self._remove(next(iter(self._entries)))

    def _remove(self, key: str) -> None:
        self._characters -= _size(self._entries.pop(key, None))

    def _now_s(self) -> float:
        return round(self._call.duration_s, 3)


def _size(entry: TranscriptEntry | None) -> int:
    return len(entry.text) + len(entry.arguments or "") if entry else 0
