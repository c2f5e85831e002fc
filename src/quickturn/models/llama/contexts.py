"""Lends the chat model's contexts to scheduler steps, so that each lane can write a reply.

The contexts share the weights, and each has a KV cache of its own. A step goes to the context that
holds the most of its tokens, or to any free one if the swap has as many.
"""

import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeVar

from quickturn.models.llama.kv_cache import CacheSlot, PrefixCache
from quickturn.models.llama.library import Llama
from quickturn.runtime.lanes import step_threads
from quickturn.runtime.scheduler import Priority, Scheduler, Steps

T = TypeVar("T")

# A model whose cache is larger gets fewer contexts than there are lanes, and more lanes for each.
CACHE_BYTES_PER_LANE = 200_000_000
WORTH_WAITING_TOKENS = 8  # fewer are read again sooner than a step in another context ends


@dataclass(eq=False)
class _Loan:
    """One step's use of a context."""

    slots: set[CacheSlot]  # its own, and those of the replies in its batch
    ended: threading.Event = field(default_factory=threading.Event)


class ContextPool:
    """The contexts of one model. Another is opened when lanes are shared and all are in use."""

    def __init__(
        self, model: Llama, cache: PrefixCache, scheduler: Scheduler, threads: int
    ) -> None:
        self._model = model
        self._cache = cache
        self._scheduler = scheduler
        self._threads = threads
        lanes = scheduler.lanes.count
        self._most = 1
        if lanes > 1 and not model.on_gpu:
            further = (lanes - 1) * CACHE_BYTES_PER_LANE // model.measure_context_bytes()
            self._most = min(1 + further, lanes)
        self._fewest_lanes = 1 if model.on_gpu else lanes // self._most
        self._used_s = {0: 0.0}  # when each open context was last lent
        self._loans: dict[int, _Loan] = {}
        self._lock = threading.Lock()

    async def run(
        self, steps: Steps[T], slot: CacheSlot, urgency: Priority, queued_s: float | None = None
    ) -> T:
        """Run a job that calls `lend`. It takes no lane while it waits for a context."""
        return await self._scheduler.run(
            steps, urgency, queued_s, is_ready=slot.is_ready, fewest_lanes=self._fewest_lanes
        )

    def lend(self, steps: Steps[T], tokens: Sequence[int], slot: CacheSlot) -> Steps[T]:
        """Take each step in the best context for reading these tokens, once that is free."""
        with closing(steps):
            while True:
                index = self._take(tokens, slot)
                if index is not None:
                    try:
                        self._model.use(index, step_threads(self._threads))
                        next(steps)
                    except StopIteration as stop:
                        result: T = stop.value
                        return result
                    finally:
                        with self._lock:
                            self._loans.pop(index).ended.set()
                yield

    def enlist(self, slot: CacheSlot) -> bool:
        """Add a reply to the running step's batch, unless another context has it."""
        own = self._model.context_index
        with self._lock:
            if self._home_of(slot) not in (own, None):
                return False
            self._loans[own].slots.add(slot)
            return True

    def _take(self, tokens: Sequence[int], slot: CacheSlot) -> int | None:
        """Borrow the best context, or else note in the slot what it must wait for."""
        with self._lock:
            index = self._home_of(slot)
            if index is None:
                index = self._choose(tokens, slot)
            if index in self._loans:
                slot.awaited = self._loans[index].ended
                return None
            self._loans[index] = _Loan({slot})
            self._used_s[index] = time.monotonic()
            return index

    def _home_of(self, slot: CacheSlot) -> int | None:
        """Find the context that has a slot's tokens, or that is writing its conversation's."""
        for index, loan in self._loans.items():
            if any(_is_same_conversation(slot, other) for other in loan.slots):
                return index
        for index in self._used_s:
            if any(each.slot is slot for each in self._cache.held_in(index)):
                return index
        return None

    def _choose(self, tokens: Sequence[int], slot: CacheSlot) -> int:
        """Choose the context in which least must be read, and then the one that displaces least."""
        if self._most == 1:
            return 0
        may_open = self._loans or step_threads(self._threads) < self._threads  # it is not alone
        candidates = range(min(len(self._used_s) + bool(may_open), self._most))
        # These are listed first, since a sequence enters the swap before it leaves its context.
        held = {index: self._cache.held_in(index) for index in candidates}
        swapped_length = self._cache.length_among(self._cache.swapped, tokens, slot)

        def merit(index: int) -> tuple[float, ...]:
            is_lent = index in self._loans
            length = max(self._cache.length_among(held[index], tokens, slot), swapped_length)
            return (
                length - WORTH_WAITING_TOKENS * is_lent,
                not is_lent,
                any(_is_same_conversation(slot, each.slot) for each in held[index]),
                not any(each.slot.is_active for each in held[index]),
                index in self._used_s,
                -self._used_s.get(index, 0),
            )

        return max(candidates, key=merit)


def _is_same_conversation(slot: CacheSlot, other: CacheSlot) -> bool:
    return slot is other or (slot.dialogue is not None and slot.dialogue is other.dialogue)
