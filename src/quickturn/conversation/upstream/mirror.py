"""The upstream's history as our client knows it, so that it is answered without a round trip."""

from dataclasses import dataclass, field, replace

from quickturn.conversation.events import Item
from quickturn.conversation.history import check_new, check_spoken, find, make_room, new_id
from quickturn.conversation.upstream import spelling
from quickturn.conversation.upstream.link import Link
from quickturn.models.chat import Message

CUT = "cut"  # labels events that may find their item gone already
_CHARACTERS_PER_S = 16


@dataclass(eq=False)
class Entry:
    item: Item
    # A reply that waited for a tool is several upstream items. Each has its start in our audio.
    parts: dict[str, float] = field(default_factory=dict)
    duration_s: float = 0.0


class Mirror:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._entries: list[Entry] = []

    def note(self, entry: Entry, after: str | None = None) -> str | None:
        """For what the upstream has already. Returns the id of the item before it."""
        index = make_room(after, self._entries)
        previous_id = self._entries[index - 1].item.id if index else None
        self._entries.insert(index, entry)
        return previous_id

    def add(self, item: Item, after: str | None) -> str | None:
        check_new(item, self._entries)
        theirs = new_id("item")  # OpenAI takes shorter ids than we do
        previous_id = self.note(entry := Entry(item, {theirs: 0}), after)
        earlier = [part for e in self._entries[: self._entries.index(entry)] for part in e.parts]
        place = {} if after is None else {"previous_item_id": earlier[-1] if earlier else "root"}
        spelled = {"id": theirs, **spelling.item(item)}
        self._link.send("conversation.item.create", item=spelled, **place)
        return previous_id

    def entry(self, item_id: str) -> Entry:
        return find(item_id, self._entries)

    def holding(self, upstream_id: str) -> Entry | None:
        return next(
            (entry for entry in reversed(self._entries) if upstream_id in entry.parts), None
        )

    def messages(self) -> list[Message]:
        items = (entry.item for entry in self._entries)
        return [Message(it.role, it.text) for it in items if it.text and it.role != "tool"]

    def delete(self, entry: Entry) -> None:
        self._entries.remove(entry)
        for part in entry.parts:
            self._link.send("conversation.item.delete", CUT, item_id=part)

    def truncate(self, entry: Entry, played_s: float) -> None:
        """The upstream knows which words that leaves. Here they are only estimated."""
        check_spoken(entry.item)
        played_s = min(played_s, entry.duration_s)
        ends_s = [*list(entry.parts.values())[1:], entry.duration_s]
        for (part, start_s), end_s in zip(entry.parts.items(), ends_s, strict=False):
            if played_s <= end_s:
                where = {"item_id": part, "content_index": 0}
                ms = int(max(played_s - start_s, 0) * 1000)
                self._link.send("conversation.item.truncate", CUT, **where, audio_end_ms=ms)
        text = entry.item.text
        kept = len(text) * played_s / entry.duration_s if played_s else 0
        kept = int(min(kept, played_s * _CHARACTERS_PER_S))
        if kept < len(text):
            text = text[: kept + 1].rpartition(" ")[0] if " " in text else text[:kept]
        entry.item, entry.duration_s = replace(entry.item, text=text), played_s
