"""Translation with an encoder and a decoder: what Marian and T5 share.

`Seq2SeqModel` turns a batch of sentences into tokens, runs a search, and turns the result into text
and alignment links. A family supplies a `Seq2SeqNetwork`, which encodes sentences into an
`EncodedBatch`, which scores the decoder's next tokens.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Protocol

import numpy as np
from sentencepiece import SentencePieceProcessor

from quickturn.models.onnx.gpu import GpuTensor
from quickturn.models.onnx.session import (
    BoundRun,
    Interruption,
    Resident,
    Tensor,
    run_data_parallel,
)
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
MASKED = np.float32(-1e30)  # added to a score to rule it out
# Matrix products gain nothing from more rows than this, and a step should stay short.
STEP_TOKENS = 128
GPU_BATCH_ROWS = 64  # a step there takes about as long for this many rows as for one

# No real translation has this many tokens for each of its source's, plus a few.
LENGTH_FACTOR = 3
LENGTH_MARGIN = 8
COPIED_TOKENS = 3  # how many tokens of a name or a number are guessed at once
MIN_SENTENCES_PER_CORE = 4  # fewer sentences on a core would spend their time reading the weights


class Seq2SeqNetwork(Protocol):
    """The vocabularies and graphs of one translation model."""

    source_words: SentencePieceProcessor
    target_words: SentencePieceProcessor
    end: int  # the token that ends a translation
    batch_rows: int  # the largest batch that pays off on one core
    guesses_copies: bool  # whether it pays to guess that names and numbers are copied
    keeps_sentences: bool  # whether two or three of them come out as two or three

    def on_one_thread(self) -> "Seq2SeqNetwork | None":
        """Return a single-threaded copy for data-parallel runs, unless it would be too large."""

    def prefix(self, pair: Pair) -> list[int]:
        """Return the tokens that ask for this pair, or raise `InputError` if the model lacks it."""

    def read(self, sentences: Sequence[list[int]], stop: Interruption) -> Steps["EncodedBatch"]:
        """Encode sentences, which come in order of length."""


def encode_by_length(
    sentences: Sequence[list[int]],
    encode: Callable[[Tensor], list[Tensor]],
    stop: Interruption,
) -> Steps[list[Tensor]]:
    """Encode sentences in groups of equal length, so that padding costs nothing.

    The result is the attention mask, then the keys and values of each decoder layer.
    """
    keys = whole_blocks(len(sentences[-1]))
    mask = np.full((len(sentences), 1, 1, 1, keys), MASKED)
    memory: list[Tensor] = []
    done = 0
    for length, same in groupby(sentences, len):
        ids = np.array(list(same))
        most = max(STEP_TOKENS // length, 1)
        for first in range(0, len(ids), most):
            group = ids[first : first + most]
            parts = yield from stop.step(encode, group)
            if not memory:
                *_, heads, _, width = parts[0].shape
                memory = list(np.zeros((len(parts), len(mask), 1, heads, keys, width), np.float32))
            rows = slice(done, done + len(group))
            done += len(group)
            mask[rows, ..., :length] = 0
            for whole, part in zip(memory, parts, strict=True):
                whole[rows, :, :, :length] = part
    return [mask, *memory]


def encode_padded(
    sentences: Sequence[list[int]],
    encode: Callable[[Tensor, Tensor], list[GpuTensor]],
    stop: Interruption,
) -> Steps[list[GpuTensor]]:
    """Do as `encode_by_length` on a GPU, in one run. `encode` also takes the padding's mask."""
    keys = whole_blocks(len(sentences[-1]))
    ids = np.zeros((len(sentences), keys), int)
    mask = np.full((len(sentences), 1, 1, keys), MASKED)
    for row, sentence in enumerate(sentences):
        ids[row, : len(sentence)] = sentence
        mask[row, ..., : len(sentence)] = 0
    memory = yield from stop.step(encode, ids, mask)
    return [GpuTensor.of(mask[:, None]), *memory]


def whole_blocks(length: int, block: int = KEY_BLOCK) -> int:
    """Round a length up to a multiple of `block`."""
    return -(-length // block) * block


class EncodedBatch(ABC):
    """Encoded sentences and the decoder's state over them. Each tensor has a slot for each row."""

    def __init__(self, memory: list[Resident], start_token: int, stop: Interruption) -> None:
        self.memory = memory  # fixed for a sentence
        self.state: list[Resident] = []  # changed by each token
        self.stop = stop
        self._start_token = start_token
        self._sentences = list(range(len(memory[0])))

    def shortlist(self, sentence: int) -> Tensor | None:
        """Return the token of each column of a sentence's logits, or None if they cover all."""
        return None

    def scores(self, rows: Sequence[DecodeRow]) -> Steps[Tensor]:
        """Run the decoder on each row's last token and its guesses. See `BatchDecoder`."""
        slots = []
        tokens = []
        starts = []
        guessed = 0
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
        guessed = min(guessed, STEP_TOKENS // len(rows))
        if guessed:
            for unread, row in zip(tokens, rows, strict=True):
                unread += (row.guesses + [0] * guessed)[:guessed]
        bound = self.prepare(tokens, starts, attention=False)
        yield from self.stop.step(bound.run)
        return bound.outputs[0]

    def attention(self, tokens: list[int]) -> Steps[Tensor]:
        """Return the weight of each source token in each of `tokens`, for a fresh batch of one."""
        bound = self.prepare([[self._start_token, *tokens]], [0], attention=True)
        yield from self.stop.step(bound.run)
        return self.alignment(bound.outputs)

    @abstractmethod
    def prepare(self, tokens: list[list[int]], starts: list[int], *, attention: bool) -> BoundRun:
        """Return a run that reads each row's tokens from its start. Its first output is logits."""

    @abstractmethod
    def alignment(self, outputs: list[Tensor]) -> Tensor:
        """Reduce a run's cross-attention to weights by target token and source token."""

    @abstractmethod
    def copy(self, sentence: int) -> "EncodedBatch":
        """Return one sentence as a batch of its own. Call it before any decoding."""

    def moved(self) -> None:  # noqa: B027
        """Called when the tensors have been replaced, which makes any bound run stale."""

    def _move(self, slots: list[int]) -> None:
        """Rearrange the tensors so that the state in `slots[n]` comes to slot n."""
        sentences = [self._sentences[slot] for slot in slots]
        if len(slots) > len(self._sentences) or isinstance(self.memory[0], GpuTensor):
            if sentences != self._sentences:
                self.memory = [tensor[slots] for tensor in self.memory]
            self.state = [tensor[slots] for tensor in self.state]
        else:
            changed = [new for new, old in enumerate(slots) if new != old]
            # Beams of one sentence share its memory, so that moves only between sentences.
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
    """A row that must start with given tokens. Its draft opens with them, so one pass reads all."""

    forced: list[int] = field(default_factory=list)
    barred: Tensor | None = None  # for each token, whether it may not come next after them

    def add(self, column: int) -> int:
        if len(self.tokens) >= len(self.forced):
            return super().add(column)
        token = self.forced[len(self.tokens)]
        self.tokens.append(token)
        return token


@dataclass(frozen=True)
class WordBoundaryDecoder:
    """Wraps a decoder so that the token after a forced prefix never lengthens its last word."""

    decoder: BatchDecoder

    def scores(self, rows: Sequence[DecodeRow]) -> Steps[Tensor]:
        logits = yield from self.decoder.scores(rows)
        for row, own in zip(rows, logits, strict=True):
            if isinstance(row, ForcedRow) and row.barred is not None:
                barred = row.barred if row.shortlist is None else row.barred[row.shortlist]
                place = len(row.forced) - len(row.tokens)
                if 0 <= place < len(own):
                    own[place, : len(barred)][barred] = MASKED
        return logits


def in_spaced_word(character: str) -> bool:
    """Whether a character is a digit or has case. Scripts with case put spaces between words."""
    return character.isdigit() or character.lower() != character.upper()


def read_vocabulary(path: Path) -> SentencePieceProcessor:
    """Load a SentencePiece model. The library itself opens only ASCII paths on Windows."""
    return SentencePieceProcessor(model_proto=path.read_bytes())


def word_endings(words: SentencePieceProcessor) -> Tensor:
    """Return, for each token, whether it would join the word before it."""
    pieces = words.id_to_piece(list(range(words.vocab_size())))
    return np.array([in_spaced_word(piece[:1]) for piece in pieces])


class Seq2SeqModel:
    """A `BatchModel` on any `Seq2SeqNetwork`."""

    fallback: str | None = None
    continues = True

    def __init__(self, network: Seq2SeqNetwork, threads: int = 1) -> None:
        self.network = network
        self.words = network.source_words
        self.keeps_sentences = network.keeps_sentences
        self._single_threaded = network.on_one_thread() if threads > 1 else None
        self._cores = threads if self._single_threaded else 1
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
        """Translate a batch. A large one is divided between the cores."""
        parts = min(self._cores, len(sources) // MIN_SENTENCES_PER_CORE)
        if self._single_threaded is None or parts < 2:
            return (yield from self._translate(self.network, sources, search, stop))
        # Dealt out in turn, so that the parts end together.
        order = sorted(range(len(sources)), key=lambda index: len(sources[index][1].text))
        shares = [order[part::parts] for part in range(parts)]
        jobs = [
            partial(
                self._translate, self._single_threaded, [sources[index] for index in share], search
            )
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
        tokens = [self.words.encode(source.text) for _, source in sources]
        inputs = [
            [*self._prefix(pair), *own, self.words.eos_id()]
            for (pair, _), own in zip(sources, tokens, strict=True)
        ]
        # For each slot of the batch, the index of its source. Empty sentences get none.
        order = [index for index in range(len(sources)) if tokens[index]]
        order.sort(key=lambda index: len(inputs[index]))
        if not order:
            return outputs
        batch = yield from network.read([inputs[index] for index in order], stop)
        fresh_copies = [batch.copy(slot) for slot in range(len(order))] if search.align else []
        rows = []
        for slot, index in enumerate(order):
            limit = LENGTH_FACTOR * len(tokens[index]) + LENGTH_MARGIN
            rows.append(self._row(sources[index][1], limit, slot, batch))
        if network.guesses_copies and len(rows) == 1 and not rows[0].draft:
            rows[0].copies = self._copies(tokens[order[0]])
        is_forced = any(source.prefix for _, source in sources)
        ranked = yield from _search(batch, rows, search, is_forced=is_forced)
        for slot, index in enumerate(order):
            pair, source = sources[index]
            best, *others = ranked[slot]
            text = self._text(best)
            if isinstance(best, ForcedRow):  # the vocabulary may spell the prefix another way
                spelled = self.network.target_words.decode(self._writable(best.forced))
                text = source.prefix + text[len(spelled) :]
            links: tuple[AlignmentLink, ...] = ()
            if search.align and text:
                links = yield from self._links(fresh_copies[slot], pair, source, best)
            texts = dict.fromkeys([text, *(self._text(row) for row in others if not row.looped)])
            alternatives = tuple(texts)[1 : 1 + search.alternatives]
            scores = best.log_probabilities
            confidence = float(np.exp(np.mean(scores))) if scores else None
            outputs[index] = TranslatorOutput(text, alternatives, links, best.looped, confidence)
        return outputs

    def _row(self, source: SourceSentence, limit: int, slot: int, batch: EncodedBatch) -> DecodeRow:
        words = self.network.target_words
        end = self.network.end
        shortlist = batch.shortlist(slot)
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
        """Map each token of a source's names and numbers to those that follow it.

        Once the translation has begun one of them, the rest is likely to be copied too.
        """
        copies: dict[int, list[int]] = {}
        rest: list[int] = []
        for token in reversed(tokens):
            piece = self.words.id_to_piece(token)
            word = piece.removeprefix("▁")
            starts_common_word = word != piece and word.islower()
            named = word.isalnum() and not starts_common_word
            if named and rest:
                copies[token] = rest
            rest = [token, *rest][:COPIED_TOKENS] if named else []
        return copies

    def _writable(self, tokens: list[int]) -> list[int]:
        """Drop the unknown token, and the spare ones that T5 has beyond its vocabulary."""
        words = self.network.target_words
        unknown = words.unk_id()
        size = words.vocab_size()
        return [token for token in tokens if token != unknown and token < size]

    def _text(self, row: DecodeRow) -> str:
        return str(self.network.target_words.decode(self._writable(row.tokens)))

    def _links(
        self, batch: EncodedBatch, pair: Pair, source: SourceSentence, row: DecodeRow
    ) -> Steps[tuple[AlignmentLink, ...]]:
        """Link each word of a translation to the source token that it attended to most."""
        tokens = self._writable(row.tokens)
        attention = yield from batch.attention(tokens)
        encoded = self.words.encode(source.text, out_type="offset_mapping")
        decoded = self.network.target_words.decode(tokens, out_type="offset_mapping")
        text = decoded["text"]
        origins = [_visible(source.text, *span) for span in encoded["offsets"]]
        spans = [_visible(text, *span) for span in decoded["offsets"]]
        # A word's pieces vote together: an ending on its own looks at the next word's source.
        firsts = [n for n, span in enumerate(spans) if n == 0 or not _inside_word(text, span.start)]
        words = [
            range(spans[first].start, spans[end - 1].stop)
            for first, end in pairwise([*firsts, len(spans)])
        ]
        skipped = len(self._prefix(pair))
        weights = np.add.reduceat(attention, firsts)[:, skipped : skipped + len(origins)]
        best = np.where([bool(origin) for origin in origins], weights, -1).argmax(axis=1)
        links = map(AlignmentLink, (origins[index] for index in best), words)
        return tuple(link for link in links if link.source and link.target)


def _search(
    batch: EncodedBatch, rows: list[DecodeRow], search: SearchOptions, *, is_forced: bool
) -> Steps[list[list[DecodeRow]]]:
    """Run a beam or greedy search, and return each sentence's finished rows, best first."""
    if search.width > 1:
        assert not is_forced, "a prefix needs a greedy search"
        return (yield from search_beams(batch, rows, search.width))
    if search.score:
        for row in rows:
            row.log_probabilities = []
    yield from decode_rows(WordBoundaryDecoder(batch) if is_forced else batch, rows)
    return [[row] for row in rows]


def _visible(text: str, start: int, end: int) -> range:
    """Return the range of a token's characters, without the space that it starts with."""
    return range(end - len(text[start:end].lstrip()), end)


def _inside_word(text: str, place: int) -> bool:
    """Whether there are letters with case on both sides of a place in the text."""
    around = text[place - 1 : place + 1]
    return len(around) == 2 and all(letter.lower() != letter.upper() for letter in around)
