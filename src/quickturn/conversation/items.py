"""The rules for a conversation's list of items, whether the model is ours or an upstream's."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from quickturn.conversation.events import Item
from quickturn.runtime.errors import InputError, LimitError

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
