"""When each token was spoken, from the attention of the decoder's heads that follow the audio."""

import json
from functools import cached_property
from pathlib import Path

import numpy as np

from quickturn.audio.samples import LISTENING_RATE
from quickturn.models.graphs.sessions import OnnxSession, Tensor
from quickturn.models.recognition.whisper_encoder import HEAD_WIDTH, POSITION_SAMPLES, EncodedClip


def alignment_heads(folder: Path) -> list[tuple[int, int]]:
    """By layer and head: those that the model's makers name, or else all of the later layers'."""
    config = json.loads((folder / "config.json").read_bytes())
    named = json.loads((folder / "generation_config.json").read_bytes()).get("alignment_heads")
    layers, heads = config["decoder_layers"], config["d_model"] // HEAD_WIDTH
    every = [(layer, head) for layer in range(layers) for head in range(heads)]
    return [pair for pair in every if list(pair) in (named or ())] or every[layers // 2 * heads :]


class TokenAligner:
    def __init__(self, folder: Path, threads: int) -> None:
        self._folder, self._threads = folder, threads
        self._heads = alignment_heads(folder)

    def starts_s(self, queries: Tensor, encoded: EncodedClip, samples: int) -> list[float]:
        """`queries` are by head and then by token, each from the step that chose the token."""
        first = encoded.stored
        own = slice(first, first + max(samples // POSITION_SAMPLES, 1))
        keys = np.stack([encoded.memory[2 * layer][0, head, own] for layer, head in self._heads])
        [attention] = self._session(queries, keys)
        attention -= attention.mean(1, keepdims=True)
        attention /= np.sqrt(np.square(attention).mean(1, keepdims=True)) + 1e-9
        return [n * POSITION_SAMPLES / LISTENING_RATE for n in best_path(attention.mean(0))]

    @cached_property
    def _session(self) -> OnnxSession:
        return OnnxSession(self._folder / "alignment.onnx", self._threads)


def best_path(scores: Tensor) -> list[int]:
    """Each row's first column, on the path of greatest total from one corner to the other.

    The path only moves right and down (dynamic time warping). A row takes a running maximum, so
    there is no loop over columns.
    """
    sums = np.cumsum(scores, axis=1, dtype=np.float64)
    total, entries = sums[0], []
    for row, row_sums in zip(scores[1:], sums[1:], strict=True):
        above = total.copy()
        np.maximum(above[1:], total[:-1], out=above[1:])
        entries.append((gain := above - row_sums + row, above > total))
        total = row_sums + np.maximum.accumulate(gain)
    column, starts = scores.shape[1] - 1, []
    for gain, diagonal in reversed(entries):
        starts.append(column := int(gain[: column + 1].argmax()))
        column -= int(diagonal[column])
    return [0, *reversed(starts)]
