"""Replies that wait for the chat model at the same time get their next tokens in one pass."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from quickturn.models.chat.llama import SEQUENCES, Llama, Sampler
from quickturn.models.chat.parking import TokenSequence
from quickturn.models.chat.prefix_cache import TILE_TOKENS, PrefixCache
from quickturn.runtime.scheduler import Priority, Scheduler, Steps, Urgency, urgency_now

# Equally urgent replies take turns of this many tokens, since a switch copies a cache.
BURST_TOKENS = 8
# Each row pays attention to every sequence's tokens, which at this many cancels the gain.
MAX_BATCHED_TOKENS = 1536


@dataclass(eq=False)
class ReplySequence(TokenSequence):
    """A reply in progress. Its tokens are the prompt's and those picked so far."""

    sample: Sampler
    most_tokens: int
    alone: Callable[[], Steps[list[int]]]  # picks its next tokens without company
    unread: deque[int] = field(default_factory=deque)  # picked, and not yet taken by the caller

    def add(self, picked: Sequence[int]) -> None:
        self.tokens += picked
        self.unread += picked


class ContinuousBatcher:
    def __init__(self, model: Llama, cache: PrefixCache, scheduler: Scheduler) -> None:
        self._model, self._cache, self._scheduler = model, cache, scheduler
        self._waiting: dict[ReplySequence, None] = {}

    async def next_token(
        self, writing: ReplySequence, urgency: Priority, queued_s: float, *, may_join: bool
    ) -> int:
        """Only a reply that waits here is taken along, so none is written on for a slow reader."""

        def steps() -> Steps[None]:
            self._waiting.pop(writing, None)
            may_lead = may_join and urgency_now(urgency) >= Urgency.REQUEST  # company slows it
            if not (writing.unread or (may_lead and self._write(writing))):
                writing.add((yield from writing.alone()))

        if not writing.unread:
            if may_join:
                self._waiting[writing] = None
            try:
                await self._scheduler.run(steps(), urgency, queued_s)
            finally:
                self._waiting.pop(writing, None)
        return writing.unread.popleft()

    def _write(self, leader: ReplySequence) -> bool:
        """Pick its next token along with others' next ones, unless it is better off alone."""
        company, owners = [leader], Counter([leader.reader.owner])
        room = min(MAX_BATCHED_TOKENS, self._model.context_tokens // 2) - len(leader.tokens)
        for other in sorted(self._waiting.copy(), key=lambda w: not self._cache.holds(w.reader)):
            if len(company) == SEQUENCES:
                break
            # The leader's owner pays for the pass, so another owner's flood may not fill it.
            is_welcome = other.reader.owner == leader.reader.owner or not owners[other.reader.owner]
            if is_welcome and self._has_use_for_a_token(other, room):
                company.append(other)
                owners[other.reader.owner] += 1
                room -= len(other.tokens)
        if len(company) < TILE_TOKENS:  # two or three rows take as long together as apart
            return False
        rows = self._cache.read_together(company)
        for row, writing in enumerate(rows):
            writing.add([writing.sample(row)])
        return leader in rows

    def _has_use_for_a_token(self, writing: ReplySequence, room: int) -> bool:
        ended = len(writing.tokens) >= writing.most_tokens
        ended |= self._model.ends_reply(writing.tokens[-1])
        return not ended and len(writing.tokens) <= room and len(writing.unread) < BURST_TOKENS
