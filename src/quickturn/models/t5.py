"""T5 and MADLAD-400: one model for several pairs, told which by a prefix."""

import copy
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from quickturn.models.onnx.gpu import GpuTensor
from quickturn.models.onnx.providers import graphs_of
from quickturn.models.onnx.session import BoundRun, Interruption, OnnxSession, Resident, Tensor
from quickturn.models.seq2seq import (
    GPU_BATCH_ROWS,
    MASKED,
    EncodedBatch,
    Seq2SeqModel,
    encode_by_length,
    encode_padded,
    read_vocabulary,
    whole_blocks,
)
from quickturn.models.translator import Pair
from quickturn.runtime.errors import InputError, ModelError, describe_invalid
from quickturn.runtime.scheduler import Steps


class T5Config(BaseModel):
    """The parts of a T5 checkpoint's config.json that we use."""

    d_model: int
    d_kv: int
    num_heads: int
    num_layers: int
    num_decoder_layers: int | None = None
    vocab_size: int
    feed_forward_proj: Literal["relu", "gated-gelu"] = "relu"
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool = True  # false in T5 1.1, where older files say "not tied"
    layer_norm_epsilon: float = 1e-6
    relative_attention_max_distance: int = 128
    decoder_start_token_id: int = 0
    eos_token_id: int = 1
    task_specific_params: dict[str, dict[str, Any]] | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / "config.json").read_bytes())
        except ValidationError as error:
            cause = describe_invalid(error)
            raise ModelError(f"{folder} is not a supported T5 model ({cause}).") from None

    @property
    def decoder_layers(self) -> int:
        return self.num_decoder_layers or self.num_layers

    @property
    def prefixes(self) -> dict[Pair, str]:
        """The text that asks for each pair that the checkpoint was trained on.

        It is empty for MADLAD-400, which takes any source and a `<2xx>` token for the target.
        """
        prefixes = {}
        for name, task in (self.task_specific_params or {}).items():
            if pair := re.fullmatch(r"translation_([a-z]+)_to_([a-z]+)", name):
                prefixes[pair[1], pair[2]] = str(task.get("prefix", ""))
        return prefixes


CACHE_BLOCK = 16  # the caches are written in place, and copied only to grow by this much
GPU_CACHE_BLOCK = 64
BATCH_ROWS = 32
# A larger model has products that keep every thread busy, and rows that take tens of MB each.
SMALL_MODEL_BYTES = 100_000_000
LARGE_BATCH_ROWS = 8


def load_t5(folder: Path, threads: int) -> Seq2SeqModel:
    """Load a built model."""
    return Seq2SeqModel(T5(folder, threads), threads)


def is_small(folder: Path) -> bool:
    """Whether a built model is small enough to run on one thread for each part of a batch."""
    return sum(graph.stat().st_size for graph in folder.glob("??coder.*")) < SMALL_MODEL_BYTES


class T5:
    """A `Seq2SeqNetwork` with relative position biases and a key-value cache."""

    guesses_copies = True  # a lone step waits on memory, so two more tokens in it cost little
    keeps_sentences = False

    def __init__(self, folder: Path, threads: int) -> None:
        config = T5Config.read(folder)
        self.config = config
        self.source_words = read_vocabulary(folder / "spiece.model")
        self.target_words = self.source_words
        self.end = config.eos_token_id
        self._graphs = graphs_of(folder)
        self._small = is_small(folder)
        self.embeddings: Tensor = np.asarray(np.load(folder / "tokens.npy", mmap_mode="r"))
        self._open(threads)
        cpu_rows = BATCH_ROWS if self._small else LARGE_BATCH_ROWS
        self.batch_rows = GPU_BATCH_ROWS if self.decoder.on_gpu else cpu_rows
        reach = config.relative_attention_max_distance
        self._both_ways = _bias_by_offset(np.load(folder / "encoder-positions.npy"), reach, False)
        self._causal = _bias_by_offset(np.load(folder / "decoder-positions.npy"), reach, True)

    def on_one_thread(self) -> "T5 | None":
        if self.decoder.on_gpu or not self._small:
            return None
        twin = copy.copy(self)
        twin._open(threads=1)
        return twin

    def prefix(self, pair: Pair) -> list[int]:
        words = self.source_words
        prefixes = self.config.prefixes
        if pair in prefixes:
            return list(words.encode(prefixes[pair]))
        tag = f"<2{pair[1]}>"
        if words.is_unknown(words.piece_to_id(tag)):
            raise InputError(f"This T5 model does not translate {pair[0]} to {pair[1]}.")
        return list(words.encode(tag))

    def read(self, sentences: Sequence[list[int]], stop: Interruption) -> Steps[EncodedBatch]:
        def inputs(ids: Tensor) -> tuple[Tensor, Tensor]:
            places = np.arange(ids.shape[1])
            bias = self.bias(places, len(places), causal=False).transpose(2, 0, 1)[None].copy()
            return self.embeddings[ids].astype(np.float32), bias

        def encode(ids: Tensor) -> list[Tensor]:
            return self._encoder(*inputs(ids), stop=stop)

        def encode_on_gpu(ids: Tensor, mask: Tensor) -> list[GpuTensor]:
            x, bias = inputs(ids)
            return self._encoder.keep(x, bias + mask, stop=stop)

        if self._encoder.on_gpu:
            return _T5Batch(self, (yield from encode_padded(sentences, encode_on_gpu, stop)), stop)
        return _T5Batch(self, (yield from encode_by_length(sentences, encode, stop)), stop)

    def bias(self, places: Tensor, keys: int, *, causal: bool) -> Tensor:
        """Return what each head adds to the score of each key, for queries at these places."""
        table = self._causal if causal else self._both_ways
        return table.take(np.arange(keys) - places[..., None] + len(table) // 2, 0, mode="clip")

    def _open(self, threads: int) -> None:
        self._encoder = OnnxSession(self._graphs / "encoder.onnx", threads, fuse=False)
        self.decoder = OnnxSession(
            self._graphs / "decoder.onnx", threads, fuse=False, brief=threads > 1
        )


class _T5Batch(EncodedBatch):
    """Its state is the self-attention keys and values of each decoder layer."""

    def __init__(self, model: T5, memory: list[Resident], stop: Interruption) -> None:
        super().__init__(memory, model.config.decoder_start_token_id, stop)
        self._model = model
        *outer, _, width = memory[1].shape
        if model.decoder.on_gpu:
            self.state = [GpuTensor.zeros((*outer, GPU_CACHE_BLOCK, width)) for _ in memory[1:]]
        else:
            self.state = [tensor[..., :0, :] for tensor in memory[1:]]
        self._run: BoundRun | None = None

    def prepare(self, tokens: list[list[int]], starts: list[int], *, attention: bool) -> BoundRun:
        model = self._model
        rows = len(tokens)
        count = len(tokens[0])
        self._make_room(max(starts) + count)
        keys = self.state[0].shape[-2]
        if self._run is None or self._run.inputs[0].shape[1] != count:
            config = model.config
            x = np.empty((rows, count, config.d_model), np.float32)
            bias = np.empty((rows, count, config.num_heads, 1, keys), np.float32)
            outputs = [np.empty((rows, count, config.vocab_size), np.float32), *self.state]
            if attention:
                sources = self.memory[0].shape[-1]
                outputs += list(np.empty((config.decoder_layers, *bias.shape[:-1], sources), "f"))
            inputs: list[Resident] = [x, np.empty(rows, np.int64), bias, *self.memory, *self.state]
            self._run = model.decoder.bind(inputs, outputs, self.stop)
        x, first, bias = self._run.inputs[:3]
        x[:] = model.embeddings[tokens]
        first[:] = starts
        places = first[:, None] + np.arange(count)
        bias[:, :, :, 0] = model.bias(places, keys, causal=True).swapaxes(2, 3)
        return self._run

    def alignment(self, outputs: list[Tensor]) -> Tensor:
        """Multiply the early layers' attention after a token by the late layers' before it.

        Early layers look at the source of the token just read, and late ones at that of the next.
        On names and numbers that t5-small copies, the two together find 98%; a plain mean, 92%.
        """
        layers = np.array(outputs[1 + len(self.state) :])[:, 0, :, :, 0].mean(axis=2)
        first_third = layers[: math.ceil(len(layers) / 3)]
        second_half = layers[len(layers) // 2 :]
        early = first_third[:, 1:].mean(axis=0)
        weights: Tensor = early * second_half[:, :-1].mean(axis=0)
        # Some source tokens draw attention from everywhere.
        weights /= np.sqrt(early.sum(axis=0) * second_half.sum(axis=(0, 1)) + 1e-12)
        return weights

    def copy(self, sentence: int) -> EncodedBatch:
        return _T5Batch(self._model, [tensor[[sentence]] for tensor in self.memory], self.stop)

    def moved(self) -> None:
        self._run = None

    def _make_room(self, tokens: int) -> None:
        """Lengthen the caches, if they cannot hold this many tokens."""
        *outer, keys, width = self.state[0].shape
        if tokens <= keys:
            return
        self._run = None
        if self._model.decoder.on_gpu:
            self.state = [
                old.lengthened(whole_blocks(tokens, GPU_CACHE_BLOCK)) for old in self.state
            ]
            return
        room = np.zeros((*outer, whole_blocks(tokens, CACHE_BLOCK) - keys, width), np.float32)
        for index, old in enumerate(self.state):  # each can reuse the memory of the last
            self.state[index] = np.concatenate([old, room], axis=-2)


def _bias_by_offset(buckets: Tensor, reach: int, causal: bool) -> Tensor:
    """Tabulate the bias for each key offset from -reach to reach. Further ones use the ends."""
    offsets = np.arange(-reach, reach + 1)
    count = len(buckets) if causal else len(buckets) // 2
    exact = count // 2
    distance = np.abs(offsets)
    # Half the buckets hold one distance each, and the rest widen logarithmically.
    share = np.log(np.maximum(distance, exact) / exact) / np.log(reach / exact)
    far = np.minimum(exact + (share * (count - exact) + 1e-6).astype(int), count - 1)
    bucket = np.where(distance < exact, distance, far)
    if causal:
        return np.where(offsets[:, None] > 0, MASKED, buckets[bucket])
    return np.asarray(buckets[np.where(offsets > 0, bucket + count, bucket)])
