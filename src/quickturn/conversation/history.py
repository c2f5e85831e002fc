"""The history of a conversation."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from quickturn.conversation.events import Item
from quickturn.models.chat import ChatModel, Message, ToolCall
from quickturn.runtime.errors import InputError, LimitError
from quickturn.tts.synthesiser import Timeline

MAX_ITEMS = 1000
MAX_ITEM_CHARACTERS = 200_000


class _Holder(Protocol):
    item: Item


H = TypeVar("H", bound=_Holder)


def check_new(item: Item, entries: Sequence[_Holder]) -> None:
    if any(entry.item.id == item.id for entry in entries):
        raise InputError(f"There already is an item {item.id!r}.", code="item_id_in_use")
    if len(item.text) + len(item.call.arguments if item.call else "") > MAX_ITEM_CHARACTERS:
        raise LimitError(f"An item holds at most {MAX_ITEM_CHARACTERS:,} characters.")


def check_spoken(item: Item) -> None:
    if item.role != "assistant" or not item.spoken:
        raise InputError("Only a spoken reply can be truncated.")


def check_cancellable(item_id: str | None, in_progress: Item | None) -> None:
    if not (in_progress and item_id in (None, in_progress.id)):
        raise InputError("No reply is in progress.", code="response_cancel_not_active")


def find(item_id: str, entries: Sequence[H]) -> H:
    for entry in reversed(entries):
        if entry.item.id == item_id:
            return entry
    raise InputError(f"There is no item {item_id!r}.", code="item_not_found")


def make_room(after: str | None, entries: list[H]) -> int:
    """The index for a new item that follows an id, "root", or with None the last item.

    In a full list the oldest goes, a system message last.
    """
    index = len(entries) if after is None else 0
    if after not in (None, "root"):
        index = entries.index(find(str(after), entries)) + 1
    while len(entries) >= MAX_ITEMS:
        oldest = min(range(len(entries)), key=lambda n: entries[n].item.role == "system")
        del entries[oldest]
        index -= oldest < index
    return index


MAX_FORGOTTEN_ITEMS = 200  # clients may still name these; older ones are gone
TEMPLATE_TOKENS = 8  # what a chat template adds to a message
REPLY_TOKENS = 256  # kept free in the model's context


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(11)}"


@dataclass(eq=False)
class _Entry:
    item: Item
    tokens: int
    forgotten: bool = False
    timeline: Timeline | None = None
    answers: ToolCall | None = None  # the call that a tool's output belongs to
    private: bool = False  # one of the assistant's own tools ran, of which a client has no item
    goes_with: str | None = None  # a lookup's result stands or falls with the turn that asked

    @property
    def messages(self) -> tuple[Message, ...]:
        """A call is shown only beside its output, since servers refuse one without the other."""
        text = self.item.text
        return self.answers.answered(text) if self.answers else (Message(self.item.role, text),)


class History:
    def __init__(self, chat: ChatModel, budget_tokens: int) -> None:
        self._chat = chat
        self._budget_tokens = budget_tokens
        self._entries: list[_Entry] = []
        self._reserved_tokens = 0

    def __contains__(self, item_id: str) -> bool:
        return any(entry.item.id == item_id for entry in self._entries)

    def add(self, item: Item, after: str | None = None) -> str | None:
        """Returns the id of the item before it. `after` is an id, "root", or None for the end."""
        check_new(item, self._entries)
        index = make_room(after, self._entries)
        entry = _Entry(item, self._tokens(item.text))
        if item.role == "tool":
            calls = (e.item.call for e in reversed(self._entries) if e.item.call)
            lost = ToolCall("tool", "{}", item.call_id or item.id)
            entry.answers = next((call for call in calls if call.id == item.call_id), lost)
            entry.tokens += self._tokens(entry.answers.arguments)
        self._entries.insert(index, entry)
        return next((e.item.id for e in reversed(self._entries[:index]) if not e.private), None)

    def add_result(self, call: ToolCall, reply_id: str, *, read_only: bool, ahead: bool) -> None:
        """Keep the place of a result: before its reply, or `ahead` of the turn that asked."""
        entries = self._entries
        index = entries.index(self._entry(reply_id)) if reply_id in self else len(entries)
        asking = next((e for e in reversed(entries[:index]) if e.item.role == "user"), None)
        entry = _Entry(Item(new_id("item"), "tool", ""), 0, answers=call, private=True)
        entry.goes_with = asking.item.id if asking and read_only else None
        entries.insert(entries.index(asking) if asking and ahead else index, entry)

    def set_result(self, call: ToolCall, output: str) -> None:
        for entry in self._entries:
            if entry.answers is call:
                entry.item = replace(entry.item, text=output)
                entry.tokens = self._tokens(output) + self._tokens(call.arguments)

    def reserve(self, text: str) -> None:
        """Leave room in the context for something else, such as the descriptions of tools."""
        self._reserved_tokens = self._tokens(text) if text else 0

    def item(self, item_id: str) -> Item:
        return self._entry(item_id).item

    def last_reply(self) -> str:
        """The text of the assistant's last message that has any."""
        items = (entry.item for entry in reversed(self._entries))
        return next((item.text for item in items if item.role == "assistant" and item.text), "")

    def delete(self, item_id: str) -> None:
        self._entries.remove(self._entry(item_id))
        self._entries = [entry for entry in self._entries if entry.goes_with != item_id]

    def update(self, item: Item, timeline: Timeline | None) -> None:
        entry = self._entry(item.id)
        entry.item, entry.tokens, entry.timeline = item, self._tokens(item.text), timeline

    def truncate(self, item_id: str, played_s: float) -> Item:
        """Keep only the words of a spoken reply that were played."""
        entry = self._entry(item_id)
        check_spoken(entry.item)
        text = entry.timeline.said(played_s) if entry.timeline else ""
        self.update(replace(entry.item, text=text), entry.timeline)
        return entry.item

    def prompt(
        self, instructions: str, *, then: str | None = None, without: Collection[str] = ()
    ) -> tuple[Message, ...]:
        """The messages for the model, `then` the user's next words."""
        entries = [
            e for e in self._shown() if e.item.id not in without and e.goes_with not in without
        ]
        if self._chat.context_tokens:
            # Normally `surplus` has made room long before this has to.
            room = self._room(instructions) - (self._tokens(then) if then else 0)
            too_old = _oldest_beyond(entries, room, keep_last=then is None)
            entries = [entry for entry in entries if entry.item.id not in too_old]
        return (
            *([Message("system", instructions)] if instructions else []),
            *(message for entry in entries for message in entry.messages),
            *([] if then is None else [Message("user", then)]),
        )

    def surplus(self, instructions: str) -> set[str]:
        """Once the history is over its budget, the old turns that halve it."""
        budget, entries = min(self._budget_tokens, self._room(instructions) * 3 // 4), self._shown()
        if sum(entry.tokens for entry in entries) <= budget:
            return set()
        return _oldest_beyond(entries, budget // 2, keep_last=True)

    def forget(self, item_ids: Collection[str]) -> None:
        for entry in self._entries:
            entry.forgotten |= entry.item.id in item_ids
        gone = [e for e in self._entries if e.forgotten or not e.item.text][:-MAX_FORGOTTEN_ITEMS]
        self._entries = [entry for entry in self._entries if entry not in gone]

    def _shown(self) -> list[_Entry]:
        # A client's tool may have nothing to say, and its call has still been answered.
        told = (e for e in self._entries if e.item.text or (e.answers and not e.private))
        return [entry for entry in told if not entry.forgotten]

    def _room(self, instructions: str) -> int:
        context, taken = self._chat.context_tokens, REPLY_TOKENS + self._reserved_tokens
        return context - taken - self._tokens(instructions) if context else 1 << 30

    def _tokens(self, text: str) -> int:
        return self._chat.count_tokens(text) + TEMPLATE_TOKENS

    def _entry(self, item_id: str) -> _Entry:
        return find(item_id, self._entries)


def _oldest_beyond(entries: list[_Entry], room: int, *, keep_last: bool) -> set[str]:
    """Whole turns, oldest first, until the rest fits. System messages always stay."""
    dropped: set[str] = set()
    excess = sum(entry.tokens for entry in entries) - room
    turns = [entry for entry in entries if entry.item.role != "system"]
    last_user = max((i for i, entry in enumerate(turns) if entry.item.role == "user"), default=0)
    for entry in turns[:last_user] if keep_last else turns:
        if excess <= 0 and (not dropped or entry.item.role == "user"):
            break
        dropped.add(entry.item.id)
        excess -= entry.tokens
    return dropped
