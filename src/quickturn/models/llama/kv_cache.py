"""The chat model's KV cache: reads prompts in small steps, and never the same prefix twice.

Each of the model's contexts holds one conversation, or a few short ones while their replies are
batched. The others are swapped out to memory, from where any context can take them. Keeping them
all in llama.cpp's cache would be simpler, but there each token attends to every stored one.

When a conversation forgets its old turns, they are cut out of its cache and the rest is moved up.
Reading the rest again would take seconds, which a quick conversation never leaves.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from mmap import mmap
from typing import Self, TypeVar

from quickturn.models.llama.library import MAX_BATCH_TOKENS, SEQUENCES, Llama, Sampler
from quickturn.runtime.context import Dialogue, current_context
from quickturn.runtime.machine import usable_memory_bytes
from quickturn.runtime.scheduler import Steps
from quickturn.text.sentences import shared_length

SWAP_BYTES = 96 << 20
# Conversations in progress may go over that, or they would evict each other at every turn.
RECENT_S = 10.0
BETWEEN_TURNS_S = 120.0
RECENT_BYTES = 1 << 30
RECENT_BYTES_PER_LANE = 256 << 20
RECENT_MEMORY_SHARE = 1 / 8  # less than the memory budget leaves free

STEP_S = 0.08  # how long one step of reading a prompt should take
# A token costs 9 ms in a batch of 8 and 7 ms in one of 32, so the end of a prompt that someone is
# waiting on is read in one go, up to this many steps' worth.
LAST_STEPS = 4
TILE_TOKENS = 4  # llama.cpp's matrix kernels work on this many at once
WORTH_SWAPPING_TOKENS = 24  # a shorter tail is a dropped draft, or quick to read again
MAX_CUTS = 16  # system messages stay, and part the turns that go
WORTH_CUTTING_TOKENS = 32


@dataclass(eq=False)
class CacheSlot:
    """One reply's or prefill's claim on the cache. Make it in the caller's task, for its context.

    While it is entered, its tokens are swapped out rather than lost when another needs the model.
    """

    owner: str = field(default_factory=lambda: current_context().owner)
    dialogue: Dialogue | None = field(default_factory=lambda: current_context().dialogue)
    is_active: bool = False
    awaited: threading.Event | None = None  # the end of a step in the context that it needs

    def __enter__(self) -> Self:
        self.is_active = True
        return self

    def __exit__(self, *_: object) -> None:
        self.is_active = False

    def is_ready(self) -> bool:
        """Whether it is worth trying to take a context for it."""
        return self.awaited is None or self.awaited.is_set()

    @property
    def awaits_next_turn(self) -> bool:
        """Whether it is the latest slot of a conversation that is still open."""
        return bool(self.dialogue and self.dialogue.is_open and self.dialogue.cache_slot is self)


@dataclass(frozen=True)
class FirstCut:
    """Where a conversation's cache was first cut. The states after it still reflect what went."""

    index: int
    dialogue: Dialogue | None


@dataclass(eq=False)
class TokenSequence:
    """Tokens, and the slot that they were read for."""

    tokens: list[int]
    slot: CacheSlot
    first_cut: FirstCut | None = field(default=None, kw_only=True)

    def usable_by(self, slot: CacheSlot) -> list[int]:
        """Return its tokens, as far as their states tell the slot nothing of another's turns."""
        cut = self.first_cut
        is_foreign = cut is not None and cut.dialogue is not slot.dialogue
        return self.tokens[: cut.index] if cut and is_foreign else self.tokens

    def continues(self, other: "TokenSequence") -> bool:
        """Whether it starts with all of the other's tokens, and has the same owner."""
        same_owner = self.slot.owner == other.slot.owner
        return same_owner and self.usable_by(other.slot)[: len(other.tokens)] == other.tokens


@dataclass(frozen=True)
class CutPlan:
    """The stretches to take out of a cached sequence, for it to start another."""

    source: TokenSequence
    stretches: list[range]
    length: int  # of what then matches


def plan_cuts(source: TokenSequence, tokens: Sequence[int]) -> CutPlan:
    """Match tokens to a cached sequence, skipping at each difference to its longest match."""
    cached = source.tokens
    length = shared_length(cached, tokens)
    place = length
    stretches: list[range] = []
    best = CutPlan(source, [], length)
    while length < len(tokens) and len(stretches) < MAX_CUTS:
        rest = tokens[length:]
        starts = [index for index in range(place, len(cached)) if cached[index] == rest[0]]
        if not starts:
            break
        matches = {start: shared_length(cached[start:], rest) for start in starts}
        start = max(starts, key=matches.__getitem__)
        stretches.append(range(place, start))
        place = start + matches[start]
        length += matches[start]
        if matches[start] >= WORTH_CUTTING_TOKENS:
            best = CutPlan(source, stretches.copy(), length)
    return best


@dataclass(eq=False)
class SwappedSequence(TokenSequence):
    """A sequence whose KV cache has been copied out of the model."""

    state: mmap
    used_s: float = field(default_factory=time.monotonic)

    @property
    def kept_until_s(self) -> float:
        """The time until which it may stay even when the swap is over `SWAP_BYTES`."""
        return self.used_s + (BETWEEN_TURNS_S if self.slot.awaits_next_turn else RECENT_S)


class KvSwap:
    """The sequences that are swapped out, within a limit on their memory."""

    def __init__(self, lanes: int) -> None:
        wanted_bytes = max(RECENT_BYTES, lanes * RECENT_BYTES_PER_LANE)
        self._recent_bytes = min(wanted_bytes, RECENT_MEMORY_SHARE * usable_memory_bytes())
        self._changing = threading.Lock()
        # Replaced and never changed in place, so any thread may read it.
        self.entries: Sequence[SwappedSequence] = ()
        self._timer = threading.Thread()

    def renew(self, sequence: TokenSequence) -> bool:
        """Mark an entry that covers the sequence as just used. Return whether there is one."""
        for entry in self.entries:
            if entry.continues(sequence):
                entry.used_s = time.monotonic()
                if not entry.slot.awaits_next_turn:
                    entry.slot = sequence.slot
                return True
        return False

    def add(self, new: SwappedSequence) -> None:
        """Add an entry in place of those that it continues."""
        with self._changing:
            self.entries = [*(old for old in self.entries if not new.continues(old)), new]

    def forget(self, dialogue: Dialogue) -> None:
        """Drop a conversation's entries."""
        with self._changing:
            self.entries = [entry for entry in self.entries if entry.slot.dialogue is not dialogue]

    def evict(self) -> None:
        """Drop entries until the swap fits. Recent ones may stay, and are looked at again later."""
        with self._changing:
            while (size := sum(len(entry.state) for entry in self.entries)) > SWAP_BYTES:
                first = min(self.entries, key=lambda entry: entry.kept_until_s)
                if size <= self._recent_bytes and time.monotonic() < first.kept_until_s:
                    self._evict_later()
                    return
                self.entries = [entry for entry in self.entries if entry is not first]

    def _evict_later(self) -> None:
        """Start a timer, as no later read may come."""
        if threading.current_thread() is self._timer or not self._timer.is_alive():
            self._timer = threading.Timer(RECENT_S, self.evict)
            self._timer.daemon = True
            self._timer.start()


SequenceT = TypeVar("SequenceT", bound=TokenSequence)


class PrefixCache:
    """Reads token sequences into the model, starting from the longest prefix that is cached.

    Owners share no tokens but the `public` ones, or a reply's speed would reveal another's prompt.
    It reads in the context that the calling thread uses.
    """

    def __init__(self, model: Llama, public: Sequence[int], lanes: int) -> None:
        self._model = model
        self._public = [public]
        self._swap = KvSwap(lanes)
        self._held_by_context = defaultdict[int, dict[int, TokenSequence]](dict)
        self._step_tokens = 2 * TILE_TOKENS

    def cached_length(self, tokens: Sequence[int], slot: CacheSlot) -> int:
        """Count the first tokens that need no reading. Any thread may call this."""
        held = [each for index in list(self._held_by_context) for each in self.held_in(index)]
        return self.length_among([*held, *self.swapped], tokens, slot)

    def held_in(self, context_index: int) -> list[TokenSequence]:
        """List what is in a context now. Any thread may call this."""
        return list(self._held_by_context[context_index].values())

    @property
    def swapped(self) -> Sequence[TokenSequence]:
        """The sequences that any context can restore."""
        return self._swap.entries

    def length_among(
        self, sequences: Sequence[TokenSequence], tokens: Sequence[int], slot: CacheSlot
    ) -> int:
        """Count the first tokens that the best of some cached sequences would spare reading."""
        plan = self._best_cuts(sequences, tokens, slot)
        if plan:
            return plan.length
        return max((self._reusable_length(each, tokens, slot) for each in sequences), default=0)

    def holds(self, slot: CacheSlot) -> bool:
        """Whether the slot's tokens are in this thread's context now."""
        return any(each.slot is slot for each in self._held.values())

    def make_public(self, tokens: Sequence[int]) -> None:
        """Let all owners share these opening tokens too."""
        self._public.append(tokens)

    def read(self, tokens: Sequence[int], slot: CacheSlot, *, predict: int) -> Steps[None]:
        """Bring the model's first sequence to `tokens`, in steps of about `STEP_S`.

        The caller may sample after the last `predict` tokens, before it yields again.
        """
        first = self._held.get(0)
        if not predict and first and self._reusable_length(first, tokens, slot) == len(tokens):
            return
        reusable = tokens[: len(tokens) - predict]
        held = self._hold_alone(reusable, slot)
        while len(held) < len(tokens):
            left = len(tokens) - len(held)
            last_step = min(self._step_tokens * (LAST_STEPS if predict else 1), MAX_BATCH_TOKENS)
            is_last = left <= last_step
            count = left if is_last else min(self._step_tokens, left - predict)
            chunk = tokens[len(held) : len(held) + count]
            started_s = time.monotonic()
            self._model.read(chunk, predict=predict if is_last else 0)
            held += chunk
            if count >= self._step_tokens:
                self._resize_step(count, time.monotonic() - started_s)
            if not is_last:
                yield
                held = self._hold_alone(reusable, slot)  # another slot may have had a turn

    def verify(
        self, tokens: Sequence[int], guess: Sequence[int], slot: CacheSlot, sample: Sampler
    ) -> Steps[list[int]]:
        """Check a guess in one pass. Return the next tokens, up to the first that it got wrong."""
        yield from self.read([*tokens, *guess], slot, predict=len(guess) + 1)
        picked = [sample(-len(guess) - 1)]  # rows are counted from the end
        for row, guessed in enumerate(guess, -len(guess)):
            if picked[-1] != guessed or self._model.ends_reply(guessed):
                break
            picked.append(sample(row))
        keep = len(tokens) + len(picked) - 1
        self._model.rewind(keep)
        del self._held[0].tokens[keep:]
        return picked

    def read_batch(self, sequences: Sequence[SequenceT]) -> list[SequenceT]:
        """Read the last token of each sequence in one pass, and return them in their rows' order.

        One whose earlier tokens have been evicted is left out.
        """
        wanted = {each.slot: each.tokens[:-1] for each in sequences}
        for sequence_id, held in list(self._held.items()):
            if wanted.get(held.slot) != held.tokens:
                self._release(sequence_id)
        ids = {held.slot: sequence_id for sequence_id, held in self._held.items()}
        for slot in wanted.keys() - ids.keys():
            restored_id = self._swap_in(TokenSequence(wanted[slot], slot))
            if restored_id is not None:
                ids[slot] = restored_id
        rows = [each for each in sequences if each.slot in ids]
        if rows:
            into = [ids[each.slot] for each in rows]
            self._model.read([each.tokens[-1] for each in rows], predict=len(rows), into=into)
            for each, sequence_id in zip(rows, into, strict=True):
                self._held[sequence_id].tokens.append(each.tokens[-1])
        self._swap.evict()
        return rows

    @property
    def _held(self) -> dict[int, TokenSequence]:
        """What is in this thread's context, by its sequence ids."""
        return self._held_by_context[self._model.context_index]

    def _resize_step(self, tokens: int, seconds: float) -> None:
        """Fit the step to `STEP_S` in whole tiles, at the speed of the read just timed."""
        tiles = round(STEP_S * tokens / max(seconds, 1e-3) / TILE_TOKENS)
        self._step_tokens = min(max(tiles, 2) * TILE_TOKENS, MAX_BATCH_TOKENS)

    def _hold_alone(self, tokens: Sequence[int], slot: CacheSlot) -> list[int]:
        """Leave the model holding only the longest cached prefix of `tokens`, and return that."""
        if self._held.keys() - {0}:
            for sequence_id in list(self._held):  # the first too: its cells lie among the others'
                self._release(sequence_id)
        if slot.dialogue:
            slot.dialogue.cache_slot = slot
        if plan := self._best_cuts([*self._held.values(), *self.swapped], tokens, slot):
            self._cut(plan, slot)
        held = self._held.get(0) or TokenSequence([], slot)
        keep = self._reusable_length(held, tokens, slot)
        better = self._longer_swapped_prefix(tokens, slot, than=keep + 1)
        lost = len(held.tokens) - keep
        in_use = held.slot is not slot and (held.slot.is_active or held.slot.awaits_next_turn)
        # Such as a dropped draft or the unheard part of a reply, which no prompt will have again.
        is_dead_end = slot.dialogue and held.slot.dialogue is slot.dialogue and keep > lost
        if (lost >= WORTH_SWAPPING_TOKENS and not is_dead_end) or (lost and in_use):
            self._swap_out(0)
        self._held.pop(0, None)
        if better:
            self._model.restore(better.state)
            keep = self._reusable_length(better, tokens, slot)
            better.used_s = time.monotonic()
        if not self._model.rewind(keep):
            keep = 0
            self._model.rewind(0)
        cut = (better or held).first_cut
        cut = cut if cut and cut.index < keep else None
        held = TokenSequence(list(tokens[:keep]), slot, first_cut=cut)
        self._held[0] = held
        self._swap.evict()
        return held.tokens

    def _best_cuts(
        self, sequences: Sequence[TokenSequence], tokens: Sequence[int], slot: CacheSlot
    ) -> CutPlan | None:
        """Plan to cut a conversation's forgotten turns from its cache, if that keeps the most."""
        if not (slot.dialogue and slot.dialogue.has_forgotten and self._model.cuts):
            return None
        own = [each for each in sequences if each.slot.dialogue is slot.dialogue]
        plans = [plan_cuts(each, tokens) for each in own]
        best = max(plans, key=lambda plan: (plan.length, not plan.stretches), default=None)
        return best if best and best.stretches else None

    def _cut(self, plan: CutPlan, slot: CacheSlot) -> None:
        """Leave the model holding what remains of a sequence after its cuts."""
        assert slot.dialogue
        slot.dialogue.has_forgotten = False
        source = plan.source
        if isinstance(source, SwappedSequence):
            if 0 in self._held:
                self._release(0)
            self._model.restore(source.state)
        self._swap.forget(slot.dialogue)
        tokens = list(source.tokens)
        for stretch in reversed(plan.stretches):
            self._model.cut(stretch.start, stretch.stop)
            del tokens[stretch.start : stretch.stop]
        del tokens[plan.length :]
        self._model.rewind(len(tokens) - 1)
        self._model.read(tokens[-1:], predict=0)
        # This closes the gaps between the cells, which attention would still have to cross.
        self._model.restore(self._model.save())
        index = plan.stretches[0].start
        if source.first_cut:
            index = min(index, source.first_cut.index)
        self._held[0] = TokenSequence(tokens, slot, first_cut=FirstCut(index, slot.dialogue))

    def _longer_swapped_prefix(
        self, tokens: Sequence[int], slot: CacheSlot, than: int
    ) -> SwappedSequence | None:
        """Find the swapped entry that covers the most of `tokens`, if that is more than `than`."""
        if than >= len(tokens):
            return None
        best = None
        best_length = than
        for entry in self._swap.entries:
            length = self._reusable_length(entry, tokens, slot)
            if length > best_length:
                best = entry
                best_length = length
        return best

    def _swap_in(self, wanted: TokenSequence) -> int | None:
        """Restore a sequence under a free id, and return that, or None if it has been evicted."""
        most_tokens = len(wanted.tokens) + WORTH_SWAPPING_TOKENS  # a longer entry might not fit
        for entry in self._swap.entries:
            if len(entry.tokens) <= most_tokens and entry.continues(wanted):
                sequence_id = min(set(range(SEQUENCES)) - self._held.keys())
                self._model.restore(entry.state, sequence_id)
                self._model.rewind(len(wanted.tokens), sequence_id)
                wanted.first_cut = entry.first_cut
                self._held[sequence_id] = wanted
                return sequence_id
        return None

    def _release(self, sequence_id: int) -> None:
        self._swap_out(sequence_id)
        self._model.rewind(0, sequence_id)
        del self._held[sequence_id]

    def _swap_out(self, sequence_id: int) -> None:
        held = self._held[sequence_id]
        if held.tokens and not self._swap.renew(held):
            state = self._model.save(sequence_id)
            swapped = SwappedSequence(list(held.tokens), held.slot, state, first_cut=held.first_cut)
            self._swap.add(swapped)

    def _reusable_length(
        self, cached: TokenSequence, tokens: Sequence[int], slot: CacheSlot
    ) -> int:
        if cached.slot.owner != slot.owner:
            tokens = tokens[: max(shared_length(each, tokens) for each in self._public)]
        return shared_length(cached.usable_by(slot), tokens)
