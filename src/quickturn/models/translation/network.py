"""What the translation families share: how a batch is encoded, and where its rows' state lives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Protocol

import numpy as np
from sentencepiece import SentencePieceProcessor

from quickturn.models.graphs.sessions import BoundRun, Interruption, Tensor
from quickturn.models.search.greedy import DecodeRow
from quickturn.models.translation.translator import Pair
from quickturn.runtime.scheduler import Steps

# Attention runs over whole vectors of keys, so that more padding only adds zeros to the same sums.
KEY_BLOCK = 8
MASKED = np.float32(-1e30)
# Matrix products gain nothing from more rows than this, and a step should stay short.
STEP_TOKENS = 128


class Seq2SeqNetwork(Protocol):
    source_words: SentencePieceProcessor
    target_words: SentencePieceProcessor
    end: int
    batch_rows: int
    guesses_copies: bool

    def on_one_thread(self) -> "Seq2SeqNetwork | None":
        """A twin for batches that run side by side, unless it would take too much memory."""

    def prefix(self, pair: Pair) -> list[int]:
        """The tokens that ask for this pair. It raises InputError for one that the model lacks."""

    def read(self, sentences: Sequence[list[int]], stop: Interruption) -> Steps["EncodedBatch"]:
        """Encode sentences, which come in order of length."""


def encode_by_length(
    sentences: Sequence[list[int]],
    encode: Callable[[Tensor], list[Tensor]],
    stop: Interruption,
) -> Steps[list[Tensor]]:
    """The mask, then the keys and values. Equal lengths go together, so padding costs nothing."""
    keys = whole_blocks(len(sentences[-1]))
    mask = np.full((len(sentences), 1, 1, 1, keys), MASKED)
    memory: list[Tensor] = []
    done = 0
    for length, same in groupby(sentences, len):
        ids, most = np.array(list(same)), max(STEP_TOKENS // length, 1)
        for first in range(0, len(ids), most):
            group = ids[first : first + most]
            parts = yield from stop.step(encode, group)
            *_, heads, _, width = parts[0].shape
            memory = memory or list(np.zeros((len(parts), len(mask), 1, heads, keys, width), "f"))
            rows = slice(done, done := done + len(group))
            mask[rows, ..., :length] = 0
            for whole, part in zip(memory, parts, strict=True):
                whole[rows, :, :, :length] = part
    return [mask, *memory]


def whole_blocks(length: int, block: int = KEY_BLOCK) -> int:
    return -(-length // block) * block


class EncodedBatch(ABC):
    """The decoder over some encoded sentences. Every tensor has a slot for each row."""

    def __init__(self, memory: list[Tensor], start_token: int, stop: Interruption) -> None:
        self.memory = memory  # fixed for a sentence
        self.state: list[Tensor] = []  # changed by each token
        self.stop = stop
        self._start_token = start_token
        self._sentences = list(range(len(memory[0])))

    def shortlist(self, sentence: int) -> Tensor | None:
        return None

    def scores(self, rows: Sequence[DecodeRow]) -> Steps[Tensor]:
        slots, tokens, starts, guessed = [], [], [], 0
        for row in rows:
            slots.append(row.slot)
            tokens.append(row.tokens[-1:] or [self._start_token])
            starts.append(len(row.tokens))
            guessed = max(guessed, len(row.guesses))
        if slots != list(range(len(self._sentences))):
            self._move(slots)
            for slot, row in enumerate(rows):
                row.slot = slot
        if guessed > KEY_BLOCK // 2:  # a session may keep a plan for every shape that it has seen
            guessed = whole_blocks(guessed)
        if guessed := min(guessed, STEP_TOKENS // len(rows)):
            for unread, row in zip(tokens, rows, strict=True):
                unread += (row.guesses + [0] * guessed)[:guessed]
        bound = self.prepare(tokens, starts, attention=False)
        yield from self.stop.step(bound.run)
        return bound.outputs[0]

    def attention(self, tokens: list[int]) -> Steps[Tensor]:
        """For a batch of one that has read nothing: the weight of each source token in each."""
        bound = self.prepare([[self._start_token, *tokens]], [0], attention=True)
        yield from self.stop.step(bound.run)
        return self.alignment(bound.outputs)

    @abstractmethod
    def prepare(self, tokens: list[list[int]], starts: list[int], *, attention: bool) -> BoundRun:
        """A run that reads each row's tokens from its start on. Its first output is the logits."""

    @abstractmethod
    def alignment(self, outputs: list[Tensor]) -> Tensor: ...

    @abstractmethod
    def copy(self, sentence: int) -> "EncodedBatch":
        """One sentence of a batch that has read nothing."""

    def moved(self) -> None:  # noqa: B027
        """The tensors have been replaced."""

    def _move(self, slots: list[int]) -> None:
        sentences = [self._sentences[slot] for slot in slots]
        if len(slots) > len(self._sentences):
            self.memory = [tensor[slots] for tensor in self.memory]
            self.state = [tensor[slots] for tensor in self.state]
        else:
            changed = [new for new, old in enumerate(slots) if new != old]
            foreign = [new for new in changed if sentences[new] != self._sentences[new]]
            for tensors, targets in (self.memory, foreign), (self.state, changed):
                sources = [slots[target] for target in targets]
                for index, tensor in enumerate(tensors):
                    if targets:
                        tensor[targets] = tensor[sources]
                    tensors[index] = tensor[: len(slots)]
        self._sentences = sentences
        self.moved()
