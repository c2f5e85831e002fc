"""The conversations that the chat model is not holding just now, and whose they are."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from mmap import mmap
from typing import Self

from quickturn.runtime.callers import Dialogue, current_dialogue, current_owner
from quickturn.runtime.machine import usable_memory_bytes

SWAP_BYTES = 96 << 20
# Conversations in progress may go over that, or they would evict each other at every turn.
RECENT_S, BETWEEN_TURNS_S = 10.0, 120.0
RECENT_BYTES = min(1 << 30, usable_memory_bytes() // 8)  # less than the memory budget leaves free


@dataclass(eq=False)
class CacheSlot:
    """One use of the model. Make it in its caller's task, to learn whose it is."""

    owner: str = field(default_factory=current_owner.get)
    dialogue: Dialogue | None = field(default_factory=current_dialogue.get)
    is_active: bool = False

    def __enter__(self) -> Self:
        """Meanwhile, what it has read is parked rather than lost to another."""
        self.is_active = True
        return self

    def __exit__(self, *_: object) -> None:
        self.is_active = False

    @property
    def awaits_next_turn(self) -> bool:
        return bool(self.dialogue and self.dialogue.is_open and self.dialogue.reader is self)


@dataclass(eq=False)
class TokenSequence:
    tokens: list[int]
    reader: CacheSlot

    def continues(self, other: "TokenSequence") -> bool:
        same_owner = self.reader.owner == other.reader.owner
        return same_owner and self.tokens[: len(other.tokens)] == other.tokens


@dataclass(eq=False)
class SwappedSequence(TokenSequence):
    state: mmap
    used_s: float = field(default_factory=time.monotonic)

    @property
    def kept_until_s(self) -> float:
        return self.used_s + (BETWEEN_TURNS_S if self.reader.awaits_next_turn else RECENT_S)


class KvSwap:
    def __init__(self) -> None:
        self.parked: Sequence[
            SwappedSequence
        ] = ()  # replaced and never changed, so any thread may read it
        self._timer = threading.Thread()

    def renew(self, reading: TokenSequence) -> bool:
        """Whether it is here already."""
        entry = next((each for each in self.parked if each.continues(reading)), None)
        if entry:
            entry.used_s = time.monotonic()
            if not entry.reader.awaits_next_turn:
                entry.reader = reading.reader
        return bool(entry)

    def add(self, new: SwappedSequence) -> None:
        """It replaces those that it continues."""
        self.parked = [*(old for old in self.parked if not new.continues(old)), new]

    def evict(self) -> None:
        while (size := sum(len(each.state) for each in self.parked)) > SWAP_BYTES:
            first = min(self.parked, key=lambda each: each.kept_until_s)
            if size <= RECENT_BYTES and time.monotonic() < first.kept_until_s:
                if threading.current_thread() is self._timer or not self._timer.is_alive():
                    # No later read may come to do this. At worst a race costs one cache entry.
                    self._timer = threading.Timer(RECENT_S, self.evict)
                    self._timer.daemon = True
                    self._timer.start()
                return
            self.parked = [each for each in self.parked if each is not first]
