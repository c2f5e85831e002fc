"""Whisper's decoder, and its state over one clip or several."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from quickturn.models.graphs.sessions import OnnxSession, Tensor
from quickturn.models.recognition.whisper_encoder import EncodedClip
from quickturn.models.recognition.whisper_vocabulary import WhisperVocabulary
from quickturn.models.search.greedy import DecodeRow, log_softmax
from quickturn.runtime.scheduler import Steps

UNSEEN = -1e9  # the bias of a position that only fills out a batch
SUMMARY_LAYERS = 3
SUMMARY_TOKENS = 2  # the last word and its mark


class DecoderGraph:
    def __init__(self, folder: Path, threads: int) -> None:
        self.session = OnnxSession(folder / "decoder.onnx", threads)
        self._embeddings_path = folder / "tokens.npy"
        self.map_embeddings()
        self.positions: Tensor = np.load(folder / "positions.npy")

    def map_embeddings(self) -> None:
        """Mapping them again lets go of the pages that were read, which add up to 50 MB."""
        self.embeddings: Tensor = np.load(self._embeddings_path, mmap_mode="r")


class ClipDecoder:
    """It keeps the keys and values of the tokens that it has read.

    Clips share a prefix and advance together, which reads the weights once for all of them. Only
    a lone clip can take a draft.
    """

    def __init__(
        self,
        graph: DecoderGraph,
        vocabulary: WhisperVocabulary,
        clips: Sequence[EncodedClip],
        prefix: list[int],
    ) -> None:
        self._graph, self._vocabulary, self._prefix = graph, vocabulary, prefix
        self._memory = [_stacked(each, 0) for each in zip(*(c.memory for c in clips), strict=True)]
        self._bias = _stacked([clip.bias[None, None, :, None] for clip in clips], UNSEEN)[..., 0]
        self._history = [tensor[:, :, :0] for tensor in self._memory]
        self._slots = list(range(len(clips)))
        self.queries: list[list[Tensor]] = [[] for _ in clips]  # of the aligning heads, by token
        self.no_speech: list[float] = []  # known after the first `scores`

    def language_scores(self, languages: Sequence[str]) -> Tensor:
        logits = self._logits([[self._vocabulary.start]], 0, [0])
        return np.asarray(logits[0, 0, [self._vocabulary.languages[code] for code in languages]])

    def scores(self, rows: Sequence[DecodeRow]) -> Steps[Tensor]:
        yield
        self._follow(rows)
        words, start = self._vocabulary, len(rows[0].tokens)
        tokens = [self._prefix + [*row.tokens, *row.guesses][: row.limit] for row in rows]
        places = range(len(self._prefix) + start - 1, len(tokens[0]))
        if start:
            logits = self._logits(tokens, places[0], places)
        else:
            logits = self._logits(tokens, 0, [self._prefix.index(words.start), *places])
            self.no_speech = np.exp(log_softmax(logits[:, 0])[:, words.no_speech]).tolist()
            logits = logits[:, 1:]
            if self._prefix[-1] > words.end:  # no words are settled
                logits[:, 0, words.never_first] = -np.inf
        logits[..., words.never] = -np.inf
        return logits[..., : words.end + 1]

    def last_values(self, length: int) -> Tensor:
        """A lone clip's self-attention values in the last layers, where its `length` tokens end."""
        layers = self._history[1::2][-SUMMARY_LAYERS:]
        return np.concatenate(
            [values[0, :, :length][:, -SUMMARY_TOKENS:].ravel() for values in layers]
        )

    def _follow(self, rows: Sequence[DecodeRow]) -> None:
        """When a row finishes, the last one takes its place."""
        state = (self._bias, *self._memory, *self._history)
        for place, row in enumerate(rows):
            if (source := self._slots.index(row.slot)) != place:
                for tensor in state:
                    tensor[place] = tensor[source]
        self._slots = [row.slot for row in rows]

    def _logits(self, tokens: list[list[int]], first_unread: int, places: Sequence[int]) -> Tensor:
        graph, unread = self._graph, np.array(tokens)[:, first_unread:]
        count, length = unread.shape
        logits, *outputs = graph.session(
            graph.embeddings[unread] + graph.positions[first_unread : first_unread + length],
            np.array(places, np.int64) - first_unread,
            np.repeat(self._bias[:count, :, None], length, axis=2),
            *(tensor[:count] for tensor in self._memory),
            *(tensor[:count, :, :first_unread] for tensor in self._history),
        )
        self._history = outputs[: len(self._memory)]
        for slot, queries in zip(self._slots, outputs[-1], strict=True):
            self.queries[slot][first_unread:] = queries
        return logits


def _stacked(tensors: Sequence[Tensor], filling: float) -> Tensor:
    """One batch of tensors whose third axes differ in length."""
    if len(tensors) == 1:
        return tensors[0]
    _, heads, _, width = tensors[0].shape
    batch = np.empty((len(tensors), heads, max(t.shape[2] for t in tensors), width), np.float32)
    for row, tensor in zip(batch, tensors, strict=True):
        row[:, : tensor.shape[2]], row[:, tensor.shape[2] :] = tensor[0], filling
    return batch
