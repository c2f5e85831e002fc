"""Whisper on a GPU: clips that wait together are encoded and decoded as one batch.

Keys and values stay on the GPU. A step sends it tokens, and gets back only the likeliest few.
Every clip is encoded whole, as a GPU gains nothing from reusing an earlier pass.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import overload

import numpy as np

from quickturn.audio.samples import Samples
from quickturn.models.lockstep import JobBatcher, RequestBatcher, in_lockstep
from quickturn.models.onnx.gpu import GpuTensor
from quickturn.models.onnx.providers import gpu_error
from quickturn.models.onnx.session import Interruption, OnnxSession, Tensor
from quickturn.models.recogniser import Hints, Hypothesis
from quickturn.models.search import DecodeRow
from quickturn.models.whisper.model import T, Whisper
from quickturn.models.whisper.network import (
    CASE_CANDIDATES,
    HEAD_WIDTH,
    STEM_REACH,
    SUMMARY_LAYERS,
    SUMMARY_TOKENS,
    EncodedClip,
    WhisperVocabulary,
    alignment_heads,
    encoded_positions,
    spectrogram,
)
from quickturn.models.whisper.padding import Padding
from quickturn.runtime.scheduler import Priority, Scheduler, Steps

ALIGNMENT = 8  # CUDA's fused attention takes a bias only if its lengths are multiples of this
MASKED = -1e4  # the bias of a position that is not there; float16 holds no less than -65,504
BATCH_CLIPS = 32
CHOICES = CASE_CANDIDATES + 1  # how many of the likeliest tokens a step returns; one may be the end
SPARE_POSITIONS = 150  # a batch's longest clip is at most twice its shortest, and this much more
CACHE_BLOCK = 64  # the tokens by which the decoder's keys and values grow


def aligned(length: int, block: int = ALIGNMENT) -> int:
    """Round a length up to a multiple of `block`."""
    return length + -length % block


class GpuWhisper(Whisper):
    """A `Whisper` on float16 graphs, which batches the clips of all its callers."""

    def __init__(self, folder: Path, graphs: Path) -> None:
        self._graphs = graphs
        self._callers = JobBatcher(BATCH_CLIPS)
        super().__init__(folder, threads=1)

    def on_one_thread(self) -> None:
        return None

    async def hear(
        self, samples: Samples, hints: Hints, scheduler: Scheduler, urgency: Priority
    ) -> Hypothesis:
        return await self._callers.run(self.recognise(samples, hints), scheduler, urgency)

    def _load_network(self) -> "GpuNetwork":
        return GpuNetwork(self._folder, self._graphs, self._vocabulary)

    def _run_all(self, jobs: Sequence[Steps[T]]) -> Steps[list[T]]:
        return in_lockstep(jobs)


@dataclass(frozen=True)
class _Read:
    """Tokens for one row of a batch to read, and the places after which to score."""

    row: int
    bias: Tensor
    tokens: list[int]
    start: int  # how many tokens the row has read before these
    places: list[int]  # counted from `start`
    opening: int | None = None  # the place of the transcript's first token, if it is among them


@dataclass(frozen=True)
class _Scores:
    """The decoder's result for a `_Read`."""

    best: Tensor  # the likeliest text tokens after each place, in order
    log_probabilities: Tensor  # of those, among text tokens
    special: Tensor  # after each place, the log probabilities of the tokens from the end token on
    queries: Tensor  # of the aligning heads, for each token


class _ClipBatch:
    """The keys and values of clips that were encoded together, with a row for each."""

    def __init__(self, memory: list[GpuTensor], decoder: OnnxSession, specials: int, heads: int):
        self.memory = memory  # [row, position, width]
        self.history: list[GpuTensor] = []  # [row, token, width]
        self._decoder = decoder
        self._specials = specials
        self._heads = heads
        self._lengths = np.zeros(len(memory[0]), np.int64)
        self._reads = RequestBatcher[_Read]()

    def read(self, read: _Read) -> Steps[_Scores]:
        return self._reads.ask(read, self._step)

    def _step(self, reads: list[_Read]) -> list[_Scores]:
        """Run the decoder on all rows. An idle one writes only beyond its tokens."""
        rows, positions, _ = self.memory[0].shape
        count = aligned(max(len(read.tokens) for read in reads))
        tokens = np.zeros((rows, count), np.int64)
        starts = self._lengths.copy()
        bias = np.zeros((rows, 1, 1, positions), np.float32)
        scored = []
        openings = []
        for read in reads:
            tokens[read.row, : len(read.tokens)] = read.tokens
            starts[read.row] = read.start
            self._lengths[read.row] = read.start + len(read.tokens)
            bias[read.row] = np.maximum(read.bias, MASKED)
            scored += [read.row * count + place for place in read.places]
            openings += [place == read.opening for place in read.places]
        capacity = self._make_room(int(starts.max()) + count)
        places = starts[:, None] + np.arange(count)
        causal = np.where(np.arange(capacity) > places[:, None, :, None], np.float16(MASKED), 0)
        best = np.empty((len(scored), CHOICES), np.int64)
        scores = np.empty((len(scored), CHOICES), np.float32)
        special = np.empty((len(scored), self._specials), np.float32)
        queries = np.empty((rows, count, self._heads, HEAD_WIDTH), np.float32)
        choices = np.array(scored, np.int64), np.array(openings, np.int64)
        inputs = [tokens, places, starts, causal, bias, *choices, *self.memory, *self.history]
        outputs = [best, scores, special, queries, *self.history]
        self._decoder.bind(inputs, outputs, Interruption()).run()
        if np.isnan(scores).any():
            raise gpu_error(OverflowError("Whisper's results are too large for float16"))
        results = []
        first = 0
        for read in reads:
            own = slice(first, first + len(read.places))
            first = own.stop
            asked = queries[read.row, : len(read.tokens)]
            results.append(_Scores(best[own], scores[own], special[own], asked))
        return results

    def _make_room(self, tokens: int) -> int:
        """Lengthen the history if it cannot hold this many tokens, and return its length."""
        rows, _, width = self.memory[0].shape
        length = aligned(tokens, CACHE_BLOCK)
        if not self.history:
            self.history = [GpuTensor.zeros((rows, length, width), np.float16) for _ in self.memory]
        elif self.history[0].shape[1] < tokens:
            self.history = [tensor.lengthened(length) for tensor in self.history]
        return self.history[0].shape[1]


class _RowMemory(Sequence[Tensor]):
    """A clip's row of its batch, as `EncodedClip.memory`. A tensor is fetched when it is read."""

    def __init__(self, batch: _ClipBatch, row: int, positions: int) -> None:
        self.batch = batch
        self.row = row
        self._positions = positions
        self._fetched: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.batch.memory)

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> list[Tensor]: ...
    def __getitem__(self, index: int | slice) -> Tensor | list[Tensor]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        if index not in self._fetched:
            self._fetched[index] = _by_head(self.batch.memory[index], self.row, self._positions)
        return self._fetched[index]


def _by_head(tensor: GpuTensor, row: int, length: int) -> Tensor:
    """Fetch the start of a row of keys or values, as [1, head, position, width]."""
    values = tensor[[row]].numpy()[:, :length].astype(np.float32)
    return values.reshape(1, length, -1, HEAD_WIDTH).swapaxes(1, 2)


class GpuNetwork:
    """A `WhisperNetwork` on a GPU."""

    def __init__(self, folder: Path, graphs: Path, vocabulary: WhisperVocabulary) -> None:
        self.padding = Padding.load(folder)
        self._vocabulary = vocabulary
        self._bands: int = json.loads((folder / "config.json").read_bytes())["num_mel_bins"]
        self._heads = len(alignment_heads(folder))
        self._encoder = OnnxSession(graphs / "encoder.onnx", 1)
        self._decoder = OnnxSession(graphs / "decoder.onnx", 1)
        self._clips = RequestBatcher[tuple[Samples, Tensor]]()

    def encode(
        self,
        samples: Samples,
        tail_s: float,
        earlier: EncodedClip | None = None,
        *,
        growing: bool = False,
    ) -> Steps[EncodedClip]:
        mel = spectrogram(samples, encoded_positions(samples, tail_s), self._bands)
        return (yield from self._clips.ask((samples, mel[0]), self._encode_waiting))

    def decoder(self, clips: Sequence[EncodedClip], prefix: list[int]) -> "GpuDecoder":
        return GpuDecoder(self._vocabulary, clips, prefix)

    def rest(self) -> None:
        pass

    def _encode_waiting(self, clips: list[tuple[Samples, Tensor]]) -> list[EncodedClip]:
        encoded: dict[int, EncodedClip] = {}
        for batch in _like_lengths([mel.shape[1] // 2 for _, mel in clips]):
            results = self._encode_batch([clips[index] for index in batch])
            encoded |= dict(zip(batch, results, strict=True))
        return [encoded[index] for index in range(len(clips))]

    def _encode_batch(self, clips: list[tuple[Samples, Tensor]]) -> list[EncodedClip]:
        """Encode clips in one run. A row has the stored padding, the clip, and the landmarks."""
        padding = self.padding
        stored = aligned(len(padding.positions))
        longest = aligned(max(mel.shape[1] for _, mel in clips) // 2)
        mels = np.zeros((len(clips), self._bands, 2 * longest), np.float32)
        silences = np.empty((len(clips), self._bands, 4 * STEM_REACH), np.float32)
        bias = np.full((len(clips), stored + longest + len(padding.landmarks)), MASKED, np.float32)
        for row, (_, mel) in enumerate(clips):
            positions = mel.shape[1] // 2
            mels[row, :, : mel.shape[1]] = mel
            silences[row] = mel.min()
            later = np.flatnonzero(padding.positions >= positions)
            bias[row, later] = np.log(padding.counts[later])
            bias[row, stored : stored + positions] = 0
            bias[row, stored + longest :][padding.landmarks >= positions] = 0
        memory = self._encoder.keep(mels, silences, bias[:, None, None])
        specials = self._vocabulary.no_speech + 1 - self._vocabulary.end
        batch = _ClipBatch(memory, self._decoder, specials, self._heads)
        encoded = []
        for row, (samples, mel) in enumerate(clips):
            own = _RowMemory(batch, row, stored + mel.shape[1] // 2)
            encoded.append(EncodedClip(own, bias[row], stored, [], samples, peak=1))
        return encoded


def _like_lengths(lengths: list[int]) -> Iterator[list[int]]:
    """Divide clips into batches, so that a long one does not lengthen many short ones."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        too_long = batch and lengths[index] > 2 * lengths[batch[0]] + SPARE_POSITIONS
        if too_long or len(batch) == BATCH_CLIPS:
            yield batch
            batch = []
        batch.append(index)
    yield batch


def _first_logits(scores: _Scores, end: int) -> Tensor:
    """Return logits for the first place. The tokens that were not fetched share what is left."""
    known = scores.log_probabilities[0]
    left = max(1 - float(np.exp(known).sum()), 1e-9)
    logits = np.full(end + 1, np.log(left / (end + 1 - CHOICES)), np.float32)
    logits[scores.best[0]] = known
    return logits[:end]


class GpuDecoder:
    """A `ClipDecoding` on a GPU. Each clip advances by itself, in the steps of its batch."""

    def __init__(
        self, vocabulary: WhisperVocabulary, clips: Sequence[EncodedClip], prefix: list[int]
    ) -> None:
        self._vocabulary = vocabulary
        self._prefix = prefix
        self._biases = [clip.bias for clip in clips]
        self._rows = [clip.memory for clip in clips if isinstance(clip.memory, _RowMemory)]
        self.queries: list[list[Tensor]] = [[] for _ in clips]
        self.no_speech = [0.0] * len(clips)
        self.first_logits: list[Tensor] = [np.empty(0)] * len(clips)

    def language_scores(self, languages: Sequence[str]) -> Steps[Tensor]:
        words = self._vocabulary
        scores = yield from self._read(0, [words.start], 0, [0])
        return np.asarray(scores.special[0, [words.languages[c] - words.end for c in languages]])

    def decode(self, rows: Sequence[DecodeRow]) -> Steps[None]:
        yield from in_lockstep([self._decode(row) for row in rows])

    def last_values(self, length: int) -> Tensor:
        memory = self._rows[0]
        layers = memory.batch.history[1::2][-SUMMARY_LAYERS:]
        values = [_by_head(tensor, memory.row, length) for tensor in layers]
        return np.concatenate([each[0, :, -SUMMARY_TOKENS:].ravel() for each in values])

    def _decode(self, row: DecodeRow) -> Steps[None]:
        """Finish a row greedily, as `decode_rows` does."""
        words = self._vocabulary
        last = len(self._prefix) - 1
        row.guesses = row.draft.copy()
        while not row.finished:
            tokens = self._prefix + [*row.tokens, *row.guesses][: row.limit]
            places = list(range(last + len(row.tokens), len(tokens)))
            if row.tokens:
                scores = yield from self._read(row.slot, tokens, places[0], places)
            else:
                places.append(self._prefix.index(words.start))
                opening = last if self._prefix[last] > words.end else None  # no words are settled
                scores = yield from self._read(row.slot, tokens, 0, places, opening)
                self.no_speech[row.slot] = float(np.exp(scores.special[-1, -1]))
                self.first_logits[row.slot] = _first_logits(scores, words.end)
                scores = replace(scores, best=scores.best[:-1])
            taken = row.accept(scores.best[:, 0].tolist())
            if row.log_probabilities is not None:
                row.log_probabilities += scores.log_probabilities[:taken, 0].tolist()

    def _read(
        self,
        slot: int,
        tokens: list[int],
        start: int,
        places: list[int],
        opening: int | None = None,
    ) -> Steps[_Scores]:
        """Read a clip's tokens from `start` on, and score the token after each of `places`."""
        memory = self._rows[slot]
        own = [place - start for place in places]
        read = _Read(memory.row, self._biases[slot], tokens[start:], start, own, opening)
        scores = yield from memory.batch.read(read)
        self.queries[slot][start:] = scores.queries
        return scores
