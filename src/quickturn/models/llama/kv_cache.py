"""The KV cache."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from mmap import mmap
from typing import Self, TypeVar

from quickturn.models.llama.library import MAX_BATCH_TOKENS, SEQUENCES, Llama, Sampler
from quickturn.runtime.callers import Dialogue, current_dialogue, current_owner
from quickturn.runtime.machine import usable_memory_bytes
from quickturn.runtime.scheduler import Steps
from quickturn.text.sentences import shared_length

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


# was: Reads prompts in small steps, and never twice, across turns and conversations.
#
# The model holds one conversation, or a few short ones while their replies are written together. The
# others are parked in memory. Keeping them all in llama.cpp's cache would be simpler, but there each
# token pays attention to every stored one.


R = TypeVar("R", bound=TokenSequence)

STEP_S = 0.08
# A token costs 9 ms in a batch of 8 and 7 ms in one of 32, so the end of a prompt that someone is
# waiting on is read in one go, up to this many steps' worth.
LAST_STEPS = 4
TILE_TOKENS = 4  # llama.cpp's matrix kernels work on this many at once
WORTH_SWAPPING_TOKENS = 24  # a shorter tail is a dropped draft, or quick to read again


class PrefixCache:
    def __init__(self, model: Llama, public: Sequence[int]) -> None:
        """Owners share no tokens but the `public` ones, or a reply's speed would give them away."""
        self._model, self._public, self._parking = model, public, KvSwap()
        self._held: dict[int, TokenSequence] = {}  # by the model's sequences
        self._step_tokens = 2 * TILE_TOKENS

    def known(self, tokens: Sequence[int], reader: CacheSlot) -> int:
        """How many of the first tokens need no reading."""
        readings = [*self._held.copy().values(), *self._parking.parked]
        return max((self._usable(each, tokens, reader) for each in readings), default=0)

    def holds(self, reader: CacheSlot) -> bool:
        return any(each.reader is reader for each in self._held.values())

    def read(self, tokens: Sequence[int], reader: CacheSlot, *, predict: int) -> Steps[None]:
        """The caller may sample after the last `predict` tokens, before it yields again."""
        first = self._held.get(0)
        if not predict and first and self._usable(first, tokens, reader) == len(tokens):
            return
        reusable = tokens[: len(tokens) - predict]
        held = self._hold_alone(reusable, reader)
        while (done := len(held)) < len(tokens):
            left = len(tokens) - done
            last_step = min(self._step_tokens * (LAST_STEPS if predict else 1), MAX_BATCH_TOKENS)
            count = left if left <= last_step else min(self._step_tokens, left - predict)
            started = time.monotonic()
            self._model.read(tokens[done : done + count], predict=predict if count == left else 0)
            held += tokens[done : done + count]
            if count >= self._step_tokens:
                tiles = round(STEP_S * count / max(time.monotonic() - started, 1e-3) / TILE_TOKENS)
                self._step_tokens = min(max(tiles, 2) * TILE_TOKENS, MAX_BATCH_TOKENS)
            if count < left:
                yield
                held = self._hold_alone(reusable, reader)  # another reader may have had a turn

    def verify(
        self, tokens: Sequence[int], guess: Sequence[int], reader: CacheSlot, sample: Sampler
    ) -> Steps[list[int]]:
        """The tokens that follow, up to the first that was not guessed."""
        yield from self.read([*tokens, *guess], reader, predict=len(guess) + 1)
        picked = [sample(-len(guess) - 1)]  # rows are counted from the end
        for row, guessed in enumerate(guess, -len(guess)):
            if picked[-1] != guessed or self._model.ends_reply(guessed):
                break
            picked.append(sample(row))
        self._model.rewind(keep := len(tokens) + len(picked) - 1)
        del self._held[0].tokens[keep:]
        return picked

    def read_together(self, readings: Sequence[R]) -> list[R]:
        """Read the last token of each in one pass. Returns those that got a row, in its order.

        One whose other tokens have been evicted gets none.
        """
        wanted = {each.reader: each.tokens[:-1] for each in readings}
        for sequence, held in list(self._held.items()):
            if wanted.get(held.reader) != held.tokens:
                self._release(sequence)
        places = {held.reader: sequence for sequence, held in self._held.items()}
        for reader in wanted.keys() - places.keys():
            before = TokenSequence(wanted[reader], reader)
            most = len(before.tokens) + WORTH_SWAPPING_TOKENS  # a longer one might not fit
            fitting = (e for e in self._parking.parked if len(e.tokens) <= most)
            if entry := next((e for e in fitting if e.continues(before)), None):
                places[reader] = sequence = min({*range(SEQUENCES)} - self._held.keys())
                self._model.restore(entry.state, sequence)
                self._model.rewind(len(before.tokens), sequence)
                self._held[sequence] = before
        if rows := [each for each in readings if each.reader in places]:
            into = [places[each.reader] for each in rows]
            self._model.read([each.tokens[-1] for each in rows], predict=len(rows), into=into)
            for each, sequence in zip(rows, into, strict=True):
                self._held[sequence].tokens.append(each.tokens[-1])
        self._parking.evict()
        return rows

    def _hold_alone(self, tokens: Sequence[int], reader: CacheSlot) -> list[int]:
        """Leave the model holding the longest known prefix of `tokens`, and return that."""
        if self._held.keys() - {0}:
            for sequence in list(self._held):  # the first too, whose cells lie among the others'
                self._release(sequence)
        if reader.dialogue:
            reader.dialogue.reader = reader
        held = self._held.get(0) or TokenSequence([], reader)
        keep, best = self._usable(held, tokens, reader), None
        if keep + 1 < len(tokens):
            usable = {each: self._usable(each, tokens, reader) for each in self._parking.parked}
            best = max(
                (e for e in usable if usable[e] > keep + 1), key=usable.__getitem__, default=None
            )
        lost = len(held.tokens) - keep
        in_use = held.reader is not reader and (
            held.reader.is_active or held.reader.awaits_next_turn
        )
        if lost >= WORTH_SWAPPING_TOKENS or (lost and in_use):
            self._park(0)
        self._held.pop(0, None)
        if best:
            self._model.restore(best.state)
            keep, best.used_s = usable[best], time.monotonic()
        if not self._model.rewind(keep):
            self._model.rewind(keep := 0)
        self._held[0] = held = TokenSequence(list(tokens[:keep]), reader)
        self._parking.evict()
        return held.tokens

    def _release(self, sequence: int) -> None:
        self._park(sequence)
        self._model.rewind(0, sequence)
        del self._held[sequence]

    def _park(self, sequence: int) -> None:
        if (held := self._held[sequence]).tokens and not self._parking.renew(held):
            self._parking.add(
                SwappedSequence(list(held.tokens), held.reader, self._model.save(sequence))
            )

    def _usable(self, reading: TokenSequence, tokens: Sequence[int], reader: CacheSlot) -> int:
        if reading.reader.owner != reader.owner:
            tokens = tokens[: shared_length(self._public, tokens)]
        return shared_length(reading.tokens, tokens)
