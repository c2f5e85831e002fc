"""What Marian and T5 share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, groupby
from typing import Protocol

import numpy as np
from sentencepiece import SentencePieceProcessor

from quickturn.models.onnx.session import BoundRun, Interruption, Tensor, run_data_parallel
from quickturn.models.search import BatchDecoder, DecodeRow, decode_rows, search_beams
from quickturn.models.translator import (
    AlignmentLink,
    Pair,
    SearchOptions,
    SourceSentence,
    TranslatorOutput,
)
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


@dataclass(eq=False)
class ForcedRow(DecodeRow):
    """Its draft opens with the forced tokens, so that one pass reads them all."""

    forced: list[int] = field(default_factory=list)
    barred: Tensor | None = None  # for each token, whether it may not come next after them

    def add(self, column: int) -> int:
        if len(self.tokens) >= len(self.forced):
            return super().add(column)
        self.tokens.append(token := self.forced[len(self.tokens)])
        return token


@dataclass(frozen=True)
class WordBoundaryDecoder:
    decoder: BatchDecoder

    def scores(self, rows: Sequence[DecodeRow]) -> Steps[Tensor]:
        logits = yield from self.decoder.scores(rows)
        for row, own in zip(rows, logits, strict=True):
            if isinstance(row, ForcedRow) and row.barred is not None:
                barred = row.barred if row.shortlist is None else row.barred[row.shortlist]
                if 0 <= (place := len(row.forced) - len(row.tokens)) < len(own):
                    own[place, : len(barred)][barred] = MASKED
        return logits


def in_spaced_word(character: str) -> bool:
    """Scripts with case all put spaces between words."""
    return character.isdigit() or character.lower() != character.upper()


def word_endings(words: SentencePieceProcessor) -> Tensor:
    """Whether each token would join the word before it."""
    pieces = words.id_to_piece(list(range(words.vocab_size())))
    return np.array([in_spaced_word(piece[:1]) for piece in pieces])


# No real translation has this many tokens for each of its source's, plus a few.
LENGTH_FACTOR, LENGTH_MARGIN = 3, 8
COPIED_TOKENS = 3
MIN_PART = 4  # fewer sentences on a core would spend their time reading the weights


class Seq2SeqModel:
    fallback: str | None = None
    continues = True

    def __init__(self, network: Seq2SeqNetwork, threads: int = 1) -> None:
        self.network, self.words = network, network.source_words
        self._twin = network.on_one_thread() if threads > 1 else None
        self._cores = threads if self._twin else 1
        self.batch_rows = network.batch_rows * self._cores
        self._prefixes: dict[Pair, list[int]] = {}

    def check_pair(self, pair: Pair) -> None:
        self._prefix(pair)

    def translate(
        self,
        sources: Sequence[tuple[Pair, SourceSentence]],
        search: SearchOptions,
        stop: Interruption,
    ) -> Steps[list[TranslatorOutput]]:
        parts = min(self._cores, len(sources) // MIN_PART)
        if self._twin is None or parts < 2:
            return (yield from self._translate(self.network, sources, search, stop))
        # Dealt out in turn, so that the parts end together.
        order = sorted(range(len(sources)), key=lambda index: len(sources[index][1].text))
        shares = [order[part::parts] for part in range(parts)]
        jobs = [
            partial(self._translate, self._twin, [sources[index] for index in share], search)
            for share in shares
        ]
        done = yield from run_data_parallel(jobs, stop)
        outputs = dict(zip(chain(*shares), chain(*done), strict=True))
        return [outputs[index] for index in range(len(sources))]

    def _translate(
        self,
        network: Seq2SeqNetwork,
        sources: Sequence[tuple[Pair, SourceSentence]],
        search: SearchOptions,
        stop: Interruption,
    ) -> Steps[list[TranslatorOutput]]:
        outputs = [TranslatorOutput("")] * len(sources)
        read = [self.words.encode(source.text) for _, source in sources]
        ids = [
            [*self._prefix(pair), *tokens, self.words.eos_id()]
            for (pair, _), tokens in zip(sources, read, strict=True)
        ]
        order = sorted(filter(read.__getitem__, range(len(ids))), key=lambda i: len(ids[i]))
        if not order:
            return outputs
        batch = yield from network.read([ids[index] for index in order], stop)
        unread = [batch.copy(slot) for slot in range(len(order)) if search.align]
        rows = []
        for slot, index in enumerate(order):
            limit = LENGTH_FACTOR * len(read[index]) + LENGTH_MARGIN
            rows.append(self._row(sources[index][1], limit, slot, batch))
        if network.guesses_copies and len(rows) == 1 and not rows[0].draft:
            rows[0].copies = self._copies(read[order[0]])
        forcing = any(source.prefix for _, source in sources)
        if search.width > 1:
            assert not forcing, "a prefix needs a greedy search"
            ranked = yield from search_beams(batch, rows, search.width)
        else:
            for row in rows if search.score else ():
                row.log_probabilities = []
            yield from decode_rows(WordBoundaryDecoder(batch) if forcing else batch, rows)
            ranked = [[row] for row in rows]
        for slot, (index, (best, *others)) in enumerate(zip(order, ranked, strict=True)):
            text = self._text(best)
            if isinstance(best, ForcedRow):  # the vocabulary may spell the prefix another way
                spelled = self.network.target_words.decode(self._written(best.forced))
                text = sources[index][1].prefix + text[len(spelled) :]
            links: tuple[AlignmentLink, ...] = ()
            texts = dict.fromkeys([text, *(self._text(row) for row in others if not row.looped)])
            if search.align and text:
                links = yield from self._links(unread[slot], *sources[index], best)
            alternatives = tuple(texts)[1 : 1 + search.alternatives]
            scores = best.log_probabilities
            confidence = float(np.exp(np.mean(scores))) if scores else None
            outputs[index] = TranslatorOutput(text, alternatives, links, best.looped, confidence)
        return outputs

    def _row(self, source: SourceSentence, limit: int, slot: int, batch: EncodedBatch) -> DecodeRow:
        words, end, shortlist = self.network.target_words, self.network.end, batch.shortlist(slot)
        guess = words.encode(source.draft)[:limit] if source.draft else []
        if not source.prefix:
            return DecodeRow(end, limit, guess, slot, shortlist)
        forced = words.encode(source.prefix)
        if guess[: len(forced)] != forced:
            guess = forced.copy()
        barred = self._word_endings if in_spaced_word(source.prefix[-1]) else None
        limit += len(forced)
        return ForcedRow(end, limit, guess, slot, shortlist, forced=forced, barred=barred)

    @cached_property
    def _word_endings(self) -> Tensor:
        return word_endings(self.network.target_words)

    def _prefix(self, pair: Pair) -> list[int]:
        if pair not in self._prefixes:
            self._prefixes[pair] = self.network.prefix(pair)
        return self._prefixes[pair]

    def _copies(self, tokens: list[int]) -> dict[int, list[int]]:
        """Once a name or a number has begun, the rest of it is likely to be copied too."""
        copies: dict[int, list[int]] = {}
        rest: list[int] = []
        for token in reversed(tokens):
            piece = self.words.id_to_piece(token)
            word = piece.removeprefix("▁")
            named = word.isalnum() and not (word != piece and word.islower())
            if named and rest:
                copies[token] = rest
            rest = [token, *rest][:COPIED_TOKENS] if named else []
        return copies

    def _written(self, tokens: list[int]) -> list[int]:
        """Without the unknown token, and the spare ones that T5 has beyond its vocabulary."""
        words = self.network.target_words
        unknown, size = words.unk_id(), words.vocab_size()
        return [token for token in tokens if token != unknown and token < size]

    def _text(self, row: DecodeRow) -> str:
        return str(self.network.target_words.decode(self._written(row.tokens)))

    def _links(
        self, batch: EncodedBatch, pair: Pair, source: SourceSentence, row: DecodeRow
    ) -> Steps[tuple[AlignmentLink, ...]]:
        tokens = self._written(row.tokens)
        attention = yield from batch.attention(tokens)
        read = self.words.encode(source.text, out_type="offset_mapping")
        written = self.network.target_words.decode(tokens, out_type="offset_mapping")
        origins = [_visible(source.text, *span) for span in read["offsets"]]
        text, spans = written["text"], [_visible(written["text"], *s) for s in written["offsets"]]
        # A word's pieces vote together: an ending on its own looks at the next word's source.
        firsts = [n for n, span in enumerate(spans) if not (n and _inside_word(text, span.start))]
        ends = [*firsts[1:], len(spans)]
        targets = [
            range(spans[a].start, spans[b - 1].stop) for a, b in zip(firsts, ends, strict=True)
        ]
        weights = np.add.reduceat(attention, firsts)[:, len(self._prefix(pair)) :][
            :, : len(origins)
        ]
        best = np.where([bool(origin) for origin in origins], weights, -1).argmax(axis=1)
        links = map(AlignmentLink, (origins[index] for index in best), targets)
        return tuple(link for link in links if link.source and link.target)


def _visible(text: str, start: int, end: int) -> range:
    """A token's characters without the space that it starts with."""
    return range(end - len(text[start:end].lstrip()), end)


def _inside_word(text: str, place: int) -> bool:
    """Only in scripts with case, which all put spaces between words."""
    around = text[place - 1 : place + 1]
    return len(around) == 2 and all(letter.lower() != letter.upper() for letter in around)
