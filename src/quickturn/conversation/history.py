"""The history: a conversation's items, and how many of them the local model is still shown."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from quickturn.conversation.events import Item
from quickturn.models.chat import ChatModel, Message, ToolCall
from quickturn.runtime.errors import InputError, LimitError
from quickturn.tts.synthesiser import Timeline

MAX_ITEMS = 1000
MAX_ITEM_CHARACTERS = 200_000
MAX_FORGOTTEN_ITEMS = 200  # clients may still name these; older ones are gone
TEMPLATE_TOKENS = 8  # what a chat template adds to a message
REPLY_TOKENS = 256  # kept free in the model's context
UNLIMITED_TOKENS = 1 << 30
# On a CPU, a turn takes 1.3 times as long after 1,000 tokens as at the start, and 1.7 after 2,000.
LOCAL_BUDGET_TOKENS = 1024
REMOTE_BUDGET_TOKENS = 2048
KEPT_SHARE = 0.75  # of the budget, when old turns are dropped


def new_id(prefix: str) -> str:
    """Return a random id such as "item_3f9c...", in the form that the Realtime protocol uses."""
    return f"{prefix}_{secrets.token_hex(11)}"


@dataclass(eq=False)
class HistoryEntry:
    """An item in the history. Each backend adds what it has to remember about it."""

    item: Item
    private: bool = False  # the client was never told of it


EntryT = TypeVar("EntryT", bound=HistoryEntry)


class History(ABC, Generic[EntryT]):
    """The ordered items of a conversation, with the rules and limits that both backends share."""

    def __init__(self) -> None:
        self._entries: list[EntryT] = []

    def __contains__(self, item_id: str) -> bool:
        return any(entry.item.id == item_id for entry in self._entries)

    def item(self, item_id: str) -> Item:
        """Return an item as it now stands, or raise `InputError`."""
        return self._entry(item_id).item

    def add(self, item: Item, after: str | None = None) -> str | None:
        """Add an item, and return the id of the one before it.

        `after` is an id, "root" for the start, or None for the end.
        """
        if item.id in self:
            raise InputError(f"There already is an item {item.id!r}.", code="item_id_in_use")
        arguments = item.call.arguments if item.call else ""
        if len(item.text) + len(arguments) > MAX_ITEM_CHARACTERS:
            raise LimitError(f"An item holds at most {MAX_ITEM_CHARACTERS:,} characters.")
        return self._insert(self._new_entry(item), after)

    def delete(self, item_id: str) -> None:
        """Remove an item, or raise `InputError`."""
        self._entries.remove(self._entry(item_id))

    def truncate(self, item_id: str, played_s: float) -> Item:
        """Keep only the words of a spoken reply that were played, and return the item."""
        entry = self._entry(item_id)
        if entry.item.role != "assistant" or not entry.item.spoken:
            raise InputError("Only a spoken reply can be truncated.")
        self.truncate_entry(entry, played_s)
        return entry.item

    @abstractmethod
    def add_note(self, text: str) -> None:
        """Tell the model something, such as the time, in a message that the client never sees."""

    @abstractmethod
    def truncate_entry(self, entry: EntryT, played_s: float) -> None:
        """Cut a spoken reply back to its first `played_s` seconds."""

    @abstractmethod
    def _new_entry(self, item: Item) -> EntryT: ...

    def _entry(self, item_id: str) -> EntryT:
        for entry in reversed(self._entries):
            if entry.item.id == item_id:
                return entry
        raise InputError(f"There is no item {item_id!r}.", code="item_not_found")

    def _insert(self, entry: EntryT, after: str | None) -> str | None:
        """Insert an entry, and return the id of the item before it that the client knows."""
        if after is None:
            index = len(self._entries)
        elif after == "root":
            index = 0
        else:
            index = self._entries.index(self._entry(after)) + 1
        while len(self._entries) >= MAX_ITEMS:
            evicted = self._index_to_evict()
            del self._entries[evicted]
            if evicted < index:
                index -= 1
        self._entries.insert(index, entry)
        for earlier in reversed(self._entries[:index]):
            if not earlier.private:
                return earlier.item.id
        return None

    def _index_to_evict(self) -> int:
        """A full history loses its oldest item, and its system messages last."""
        for index, entry in enumerate(self._entries):
            if entry.item.role != "system":
                return index
        return 0


@dataclass(eq=False)
class LocalEntry(HistoryEntry):
    """An item with its place in the local model's prompt."""

    tokens: int = 0
    forgotten: bool = False  # it is too old to be shown to the model
    timeline: Timeline | None = None  # of a spoken reply
    answers: ToolCall | None = None  # the call that a tool's output belongs to
    turn_id: str | None = None  # a lookup's result is deleted with the turn that asked for it

    @property
    def is_shown(self) -> bool:
        """Whether it belongs in the prompt."""
        # A client's tool may have nothing to say, and its call has still been answered.
        is_client_output = self.answers is not None and not self.private
        return not self.forgotten and (bool(self.item.text) or is_client_output)

    @property
    def messages(self) -> tuple[Message, ...]:
        """Its part of the prompt.

        A call is shown only beside its output, since servers refuse one without the other.
        """
        if self.answers:
            return self.answers.answered(self.item.text)
        return (Message(self.item.role, self.item.text),)


class LocalHistory(History[LocalEntry]):
    """A history that builds the chat model's prompt, and keeps it within a budget of tokens."""

    def __init__(self, chat: ChatModel, budget_tokens: int | None) -> None:
        super().__init__()
        self._chat = chat
        usual_tokens = LOCAL_BUDGET_TOKENS if chat.is_local else REMOTE_BUDGET_TOKENS
        self._budget_tokens = budget_tokens or usual_tokens
        self._reserved_tokens = 0

    def last_assistant_text(self) -> str:
        """Return the text of the assistant's last message that has any."""
        for entry in reversed(self._entries):
            if entry.item.role == "assistant" and entry.item.text:
                return entry.item.text
        return ""

    def update(self, item: Item, timeline: Timeline | None) -> None:
        """Replace the item of the same id, unless that has been deleted."""
        if item.id not in self:
            return
        entry = self._entry(item.id)
        entry.item = item
        entry.tokens = self._count_tokens(item.text)
        entry.timeline = timeline

    def delete(self, item_id: str) -> None:
        super().delete(item_id)
        self._entries = [entry for entry in self._entries if entry.turn_id != item_id]

    def truncate_entry(self, entry: LocalEntry, played_s: float) -> None:
        text = entry.timeline.said(played_s) if entry.timeline else ""
        self.update(replace(entry.item, text=text), entry.timeline)

    def add_note(self, text: str) -> None:
        note = Item(new_id("item"), "system", text)
        self._insert(LocalEntry(note, private=True, tokens=self._count_tokens(text)), after=None)

    def add_result(
        self, call: ToolCall, reply_id: str, *, read_only: bool, before_turn: bool
    ) -> None:
        """Keep a place for the result of one of the assistant's own tools.

        The place is before the reply that made the call, or else before the turn that asked.
        """
        entries = self._entries
        index = entries.index(self._entry(reply_id)) if reply_id in self else len(entries)
        turns = [entry for entry in entries[:index] if entry.item.role == "user"]
        result = LocalEntry(Item(new_id("item"), "tool", ""), private=True, answers=call)
        if turns and read_only:
            result.turn_id = turns[-1].item.id
        if turns and before_turn:
            index = entries.index(turns[-1])
        entries.insert(index, result)

    def set_result(self, call: ToolCall, output: str) -> None:
        """Fill the place that `add_result` kept."""
        for entry in self._entries:
            if entry.answers is call:
                entry.item = replace(entry.item, text=output)
                entry.tokens = self._count_tokens(output) + self._count_tokens(call.arguments)

    def reserve(self, text: str) -> None:
        """Leave room in the context for something else, such as the descriptions of tools."""
        self._reserved_tokens = self._count_tokens(text) if text else 0

    def prompt(
        self, instructions: str, *, then: str | None = None, without: Collection[str] = ()
    ) -> tuple[Message, ...]:
        """Return the messages for the model.

        `then` is the user's next words, and `without` holds the ids of items to leave out.
        """
        entries = [
            entry
            for entry in self._entries
            if entry.is_shown and entry.item.id not in without and entry.turn_id not in without
        ]
        if self._chat.context_tokens:
            # Normally `surplus` has made room long before this has to.
            room = self._room(instructions) - (self._count_tokens(then) if then else 0)
            too_old = _oldest_beyond(entries, room, keep_last_turn=then is None)
            entries = [entry for entry in entries if entry.item.id not in too_old]

        messages = [Message("system", instructions)] if instructions else []
        for entry in entries:
            messages += entry.messages
        if then is not None:
            messages.append(Message("user", then))
        return tuple(messages)

    def surplus(self, instructions: str) -> set[str]:
        """Once the history is over its budget, return the ids of the old turns that make room."""
        budget = min(self._budget_tokens, self._room(instructions) * 3 // 4)
        entries = [entry for entry in self._entries if entry.is_shown]
        notes = [entry for entry in entries if entry.private and entry.item.role == "system"]
        # Like the instructions, the latest note always stays, and takes nothing from the budget.
        entries = [entry for entry in entries if entry not in notes[-1:]]
        if sum(entry.tokens for entry in entries) <= budget:
            return set()
        outdated = {note.item.id for note in notes[:-1]}
        return outdated | _oldest_beyond(entries, int(budget * KEPT_SHARE), keep_last_turn=True)

    def forget(self, item_ids: Collection[str]) -> None:
        """Stop showing these items to the model. A client can name them for a while longer."""
        for entry in self._entries:
            if entry.item.id in item_ids:
                entry.forgotten = True
        unseen = [entry for entry in self._entries if entry.forgotten or not entry.item.text]
        gone = set(unseen[:-MAX_FORGOTTEN_ITEMS])
        self._entries = [entry for entry in self._entries if entry not in gone]

    def _new_entry(self, item: Item) -> LocalEntry:
        entry = LocalEntry(item, tokens=self._count_tokens(item.text))
        if item.role == "tool":
            entry.answers = self._call_answered_by(item)
            entry.tokens += self._count_tokens(entry.answers.arguments)
        return entry

    def _call_answered_by(self, output: Item) -> ToolCall:
        """Find the call that an output belongs to, or make a stand-in if it is gone."""
        for entry in reversed(self._entries):
            if entry.item.call and entry.item.call.id == output.call_id:
                return entry.item.call
        return ToolCall("tool", "{}", output.call_id or output.id)

    def _room(self, instructions: str) -> int:
        """How many tokens of the model's context are left for the items."""
        context_tokens = self._chat.context_tokens
        if not context_tokens:
            return UNLIMITED_TOKENS
        taken = REPLY_TOKENS + self._reserved_tokens + self._count_tokens(instructions)
        return context_tokens - taken

    def _count_tokens(self, text: str) -> int:
        return self._chat.count_tokens(text) + TEMPLATE_TOKENS


def _oldest_beyond(entries: list[LocalEntry], room: int, *, keep_last_turn: bool) -> set[str]:
    """Return the ids of whole turns, oldest first, until the rest fits. System messages stay."""
    excess = sum(entry.tokens for entry in entries) - room
    candidates = [entry for entry in entries if entry.item.role != "system"]
    if keep_last_turn:
        turn_starts = [index for index, entry in enumerate(candidates) if entry.item.role == "user"]
        candidates = candidates[: max(turn_starts, default=0)]
    dropped: set[str] = set()
    for entry in candidates:
        is_between_turns = not dropped or entry.item.role == "user"
        if excess <= 0 and is_between_turns:
            break
        dropped.add(entry.item.id)
        excess -= entry.tokens
    return dropped
