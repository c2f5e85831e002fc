"""Whisper's encoder, without paying for its 30 seconds of padding.

Cutting the window short ruins the output, because every layer relies on attending to the padding.
But the padding looks much the same after any clip. So its keys and values are measured once, when
the model is built, and a clip encodes only its own frames and attends to the stored ones.

A clip that grows is treated the same way at its other end: the keys and values of all but its last
seconds are kept from the time before, so a caption's update costs little more for a long window.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.models.graphs.sessions import OnnxSession, Tensor
from quickturn.models.recognition.mel import HOP_SAMPLES, log_mel
from quickturn.models.recognition.sample_speech import sample_speech
from quickturn.runtime.scheduler import Steps, run_now

HEAD_WIDTH = 64
POSITION_SAMPLES = 2 * HOP_SAMPLES
WINDOW_SAMPLES = 30 * LISTENING_RATE
WINDOW_POSITIONS = WINDOW_SAMPLES // POSITION_SAMPLES
# One stored position stands for this many, with the logarithm added to its attention score.
PADDING_STRIDE = 7
STORED_POSITIONS = np.arange(PADDING_STRIDE // 2, WINDOW_POSITIONS, PADDING_STRIDE)
PEAK = 0.5
STEM_REACH = 2  # positions, of its convolutions
# A position is final once it has been encoded with this much after it, unless the level jumps.
FINAL_AFTER_SAMPLES, PEAK_GROWTH = int(1.6 * LISTENING_RATE), 1.5
# The stretches that sum up a clip's ending, in positions from its last sample.
ENDING_EDGES = (-60, -36, -24, -12, 0, 20)


@dataclass(frozen=True)
class EncodedClip:
    memory: list[Tensor]  # keys, then values, of each decoder layer
    bias: Tensor  # added to the attention score of each position
    stored: int  # how many positions of padding come before the clip's own
    layers: list[Tensor]  # keys, then values, of each encoder layer, if they were kept
    samples: Samples
    peak: float

    def ending(self, samples: int) -> Tensor:
        """Means of the output: over a clip of this many `samples`, and over its last stretches."""
        values = self.memory[-1][0, :, self.stored :]
        end = samples // POSITION_SAMPLES
        edges = np.clip(np.add(ENDING_EDGES, end), 0, values.shape[1] - 1)
        stretches = [(0, end), *pairwise(edges)]
        means = [values[:, start : max(stop, start + 1)].mean(axis=1) for start, stop in stretches]
        return np.concatenate(means, axis=None)

    def reusable_positions(self, samples: Samples) -> int:
        final = max(min(len(self.samples), len(samples)) - FINAL_AFTER_SAMPLES, 0)
        same = np.array_equal(self.samples[:final], samples[:final])
        steady = _peak(samples) <= PEAK_GROWTH * self.peak
        return final // POSITION_SAMPLES if self.layers and same and steady else 0


class WhisperEncoder:
    """One graph a layer, so that a long clip can be paused or dropped between them."""

    def __init__(self, folder: Path, config: Mapping[str, Any], threads: int) -> None:
        self._folder = folder
        self._bands: int = config["num_mel_bins"]
        self._heads: int = config["d_model"] // HEAD_WIDTH
        self._stem = OnnxSession(folder / "stem.onnx", threads)
        self._layers = [
            OnnxSession(folder / f"encoder-{index}.onnx", threads)
            for index in range(config["encoder_layers"])
        ]
        self._memory = OnnxSession(folder / "memory.onnx", threads)

    def encode(
        self,
        samples: Samples,
        tail_s: float,
        earlier: EncodedClip | None = None,
        *,
        growing: bool = False,
    ) -> Steps[EncodedClip]:
        """The first `tail_s` of padding, which still depends on what was said, is computed.

        A `growing` clip's result can be the `earlier` one of the same clip with more at its end.
        """
        length = min(len(samples) + int(tail_s * LISTENING_RATE), WINDOW_SAMPLES)
        positions = length // POSITION_SAMPLES
        first = int(np.searchsorted(STORED_POSITIONS, positions))
        known: Iterator[Tensor] = iter(padding := self._padding[..., first:, :])
        peak, done = _peak(samples), 0
        if earlier and (done := earlier.reusable_positions(samples)):
            peak, own = earlier.peak, slice(earlier.stored, earlier.stored + done)
            pairs = zip(padding, earlier.layers + earlier.memory, strict=True)
            known = (np.concatenate([quiet, old[:, :, own]], axis=2) for quiet, old in pairs)
        new, stored = range(done, positions), padding.shape[-2]
        return (yield from self._run(samples, peak, new, stored, known, keep=growing))

    def measure_padding(self) -> Tensor:
        """Every attention's keys and values over a full window that is nearly all padding."""
        count, speech = 2 * len(self._layers) + len(self._memory.inputs) - 1, sample_speech()
        none = iter([np.zeros((1, self._heads, 0, HEAD_WIDTH), np.float32)] * count)
        every = range(WINDOW_POSITIONS)
        full = run_now(self._run(speech, _peak(speech), every, 0, none, keep=True))
        return np.stack([tensor[..., STORED_POSITIONS, :] for tensor in full.layers + full.memory])

    @cached_property
    def _padding(self) -> Tensor:
        padding: Tensor = np.load(self._folder / "padding.npy")
        return padding

    def _run(
        self,
        samples: Samples,
        peak: float,
        new: range,
        stored: int,
        known: Iterator[Tensor],
        *,
        keep: bool,
    ) -> Steps[EncodedClip]:
        """`known` gives the keys and values of `stored` padding and of the positions before."""
        # Silence is floored relative to the loudest sound, so a fixed peak keeps it as measured.
        window = np.zeros(new.stop * POSITION_SAMPLES, np.float32)
        window[: len(samples)] = samples * (PEAK / peak)
        bias = np.zeros(stored + new.stop, np.float32)
        bias[:stored] = np.log(PADDING_STRIDE)
        scores, kept = np.tile(bias, (1, 1, len(new), 1)), []
        first = max(new.start - STEM_REACH, 0)
        [x] = self._stem(
            log_mel(window, self._bands)[..., 2 * first :], np.array([first], np.int64)
        )
        x = x[:, new.start - first :]
        for layer in self._layers:
            yield
            x, *own = layer(x, scores, *islice(known, 2))
            kept += own if keep else []
        yield
        memory = self._memory(x, *known)
        return EncodedClip(memory, bias, stored, kept, samples, peak)


def _peak(samples: Samples) -> float:
    return max(float(np.abs(samples).max()), 1e-4)
