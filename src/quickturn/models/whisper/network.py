"""Whisper's parts: the spectrogram, the vocabulary, the encoder, the decoder and token timing.

The encoder does not pay for Whisper's 30 seconds of padding. A clip encodes little more than its
own frames, and attends to keys and values that were stored for the rest (see `padding.py`).

A clip that grows is treated the same way at its other end: the keys and values of all but its last
seconds are kept from the time before, so a caption's update costs little more for a long window.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tokenizers import Tokenizer

from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.models.onnx.session import OnnxSession, Tensor
from quickturn.models.recogniser import Hints
from quickturn.models.search import DecodeRow, decode_rows, log_softmax
from quickturn.models.whisper.padding import WINDOW_POSITIONS, Padding
from quickturn.runtime.scheduler import Steps

# The spectrogram

FFT_SAMPLES = 400
HOP_SAMPLES = 160
_HANN = np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)


def log_mel(samples: Samples, bands: int) -> Tensor:
    """Return the log-mel spectrogram as [1, bands, frames], with a frame every 10 ms."""
    padded = np.pad(samples, FFT_SAMPLES // 2, mode="reflect")
    spectrum = np.fft.rfft(sliding_window_view(padded, FFT_SAMPLES)[::HOP_SAMPLES][:-1] * _HANN)
    power = spectrum.real**2 + spectrum.imag**2
    # A sparse product, because a dense one wakes BLAS threads that then spin on our cores.
    bins, weights, starts = _filters(bands)
    level = np.log10(np.maximum(np.add.reduceat(power[:, bins] * weights, starts, axis=1), 1e-10))
    level = (np.maximum(level, level.max() - 8) + 4) / 4
    return np.ascontiguousarray(level.T[None], np.float32)


@cache
def _filters(bands: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mel filters in sparse form: their bins, their weights and each band's start.

    They are Slaney's triangles of equal area: linear to 1 kHz (mel 15), logarithmic above.
    """
    log_step = np.log(6.4) / 27
    nyquist = LISTENING_RATE / 2
    mels = np.linspace(0, 15 + np.log(nyquist / 1000) / log_step, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(log_step * (mels - 15)))
    hertz = np.linspace(0, nyquist, FFT_SAMPLES // 2 + 1)
    corners = sliding_window_view(edges, 3)
    dense = np.array([np.interp(hertz, c, [0, 2 / (c[2] - c[0]), 0]) for c in corners], np.float32)
    band, bins = np.nonzero(dense)
    return bins, dense[band, bins], np.searchsorted(band, np.arange(bands))


# The vocabulary

CASE_CANDIDATES = 8  # the likeliest tokens, among which other cases of the first are sought
MAX_PROMPT_TOKENS = 128
MAX_CHARACTER_TOKENS = 4  # a character has at most four bytes, and so at most four tokens


class WhisperVocabulary:
    """Whisper's tokens: the special ones that set its task, and the text of the rest."""

    def __init__(self, folder: Path) -> None:
        generation = json.loads((folder / "generation_config.json").read_bytes())
        self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
        self.end = self._special("endoftext")
        self.start = self._special("startoftranscript")
        self.no_speech = self._special("notimestamps") - 1  # its name differs between models
        self.suppressed: list[int] = [t for t in generation["suppress_tokens"] if t < self.end]
        self.suppressed_first: list[int] = generation["begin_suppress_tokens"]
        # Empty for an English-only model, which takes neither a language nor a task token.
        self.languages: dict[str, int] = {
            name.strip("<|>"): token for name, token in generation.get("lang_to_id", {}).items()
        }

    def prefix(self, language: str, hints: Hints) -> list[int]:
        """Return the decoder's opening tokens: any prompt, the language and the task."""
        translating = hints.to_english and language != "en"
        prefix = [self.start]
        if self.languages:
            task = self._special("translate" if translating else "transcribe")
            prefix += [self.languages[language], task]
        if prompt := hints.prompt.strip():
            ids = self._tokenizer.encode(f" {prompt}", add_special_tokens=False).ids
            words = [token for token in ids if token < self.end][-MAX_PROMPT_TOKENS:]
            prefix = [self._special("startofprev"), *words, *prefix]
        return [*prefix, self._special("notimestamps")]

    def text(self, tokens: Sequence[int]) -> str:
        """Decode tokens, dropping broken characters and extra spaces."""
        return " ".join(self._tokenizer.decode(tokens).replace("\ufffd", "").split())

    def pieces(self, tokens: Sequence[int]) -> Iterator[tuple[str, slice]]:
        """Yield each token's text and place. Tokens that share a character's bytes come as one."""
        start = 0
        for end in range(1, len(tokens) + 1):
            text = self._tokenizer.decode(tokens[start:end])
            if not text.endswith("\ufffd") or end - start >= 2 * MAX_CHARACTER_TOKENS:
                yield text.replace("\ufffd", ""), slice(start, end)
                start = end

    def word_probability(self, logits: Tensor) -> float:
        """Return the probability of the likeliest token, with that of its other letter cases."""
        probabilities = np.exp(log_softmax(logits))
        likeliest = np.argpartition(probabilities, -CASE_CANDIDATES)[-CASE_CANDIDATES:]
        by_word = defaultdict[str, float](float)
        for token in likeliest.tolist():
            by_word[self.text([token]).casefold()] += probabilities[token]
        return by_word[self.text([int(probabilities.argmax())]).casefold()]

    def _special(self, name: str) -> int:
        token = self._tokenizer.token_to_id(f"<|{name}|>")
        assert token is not None, name
        return token


# The encoder

HEAD_WIDTH = 64
POSITION_SAMPLES = 2 * HOP_SAMPLES  # the encoder has a position for every 20 ms
WINDOW_SAMPLES = WINDOW_POSITIONS * POSITION_SAMPLES
PEAK = 0.5  # every clip is scaled to this level
STEM_REACH = 2  # how many positions the first convolutions look back
# A position is final once it has been encoded with this much after it, unless the level jumps.
FINAL_AFTER_SAMPLES = int(1.6 * LISTENING_RATE)
PEAK_GROWTH = 1.5
# The stretches that sum up a clip's ending, in positions from its last sample.
ENDING_EDGES = (-60, -36, -24, -12, 0, 20)


@dataclass(frozen=True)
class EncodedClip:
    """The encoder's output for a clip, as the decoder attends to it."""

    memory: Sequence[Tensor]  # keys, then values, of each decoder layer
    bias: Tensor  # added to the attention score of each position
    stored: int  # how many positions of padding come before the clip's own; landmarks follow
    layers: list[Tensor]  # keys, then values, of each encoder layer, if they were kept
    samples: Samples
    peak: float

    def ending(self, samples: int) -> Tensor:
        """Return the output's means over a clip of this many `samples` and its last stretches."""
        values = self.memory[-1][0, :, self.stored :]
        end = samples // POSITION_SAMPLES
        edges = np.clip(np.add(ENDING_EDGES, end), 0, values.shape[1] - 1)
        stretches = [(0, end), *pairwise(edges)]
        means = [values[:, start : max(stop, start + 1)].mean(axis=1) for start, stop in stretches]
        return np.concatenate(means, axis=None)

    def reusable_positions(self, samples: Samples) -> int:
        """Count the positions that need no encoding again, now that the clip has grown to this."""
        final = max(min(len(self.samples), len(samples)) - FINAL_AFTER_SAMPLES, 0)
        same = np.array_equal(self.samples[:final], samples[:final])
        steady = _peak(samples) <= PEAK_GROWTH * self.peak
        return final // POSITION_SAMPLES if self.layers and same and steady else 0


class WhisperEncoder:
    """The encoder, with one graph a layer so that a long clip can be paused between them."""

    def __init__(self, folder: Path, config: Mapping[str, Any], threads: int) -> None:
        self._folder = folder
        self._bands: int = config["num_mel_bins"]
        self._stem = OnnxSession(folder / "stem.onnx", threads)
        self.layers = [
            OnnxSession(folder / f"encoder-{index}.onnx", threads)
            for index in range(config["encoder_layers"])
        ]
        self.memory = OnnxSession(folder / "memory.onnx", threads)

    @cached_property
    def padding(self) -> Padding:
        return Padding.load(self._folder)

    def encode(
        self,
        samples: Samples,
        tail_s: float,
        earlier: EncodedClip | None = None,
        *,
        growing: bool = False,
    ) -> Steps[EncodedClip]:
        """Encode a clip, the first `tail_s` of its padding, and the padding's landmarks.

        A `growing` clip's result can be the `earlier` one of the same clip with more at its end.
        """
        padding = self.padding
        positions = encoded_positions(samples, tail_s)
        first = int(np.searchsorted(padding.positions, positions))
        states = padding.states[..., first:, :]
        stored = states.shape[-2]
        known: Iterator[Tensor] = iter(states)
        peak = _peak(samples)
        done = earlier.reusable_positions(samples) if earlier else 0
        if earlier and done:
            peak = earlier.peak
            own = slice(earlier.stored, earlier.stored + done)
            pairs = zip(states, [*earlier.layers, *earlier.memory], strict=True)
            known = (np.concatenate([quiet, old[:, :, own]], axis=2) for quiet, old in pairs)

        mel = spectrogram(samples, positions, self._bands, peak)
        x = self.stem(mel, done)
        beyond = padding.landmarks >= positions
        if beyond.any():
            landmarks = padding.landmark_inputs[:, beyond] + self.stem_of_silence(mel)
            x = np.concatenate([x, landmarks], axis=1)
        bias = np.zeros(stored + done + x.shape[1], np.float32)
        bias[:stored] = np.log(padding.counts[first:])
        scores = np.tile(bias, (1, 1, x.shape[1], 1))
        kept = []
        for layer in self.layers:
            yield
            x, keys, values, *_ = layer(x, scores, *islice(known, 2))
            if growing:
                kept += [keys, values]
        yield
        return EncodedClip(self.memory(x, *known), bias, stored, kept, samples, peak)

    def stem(self, mel: Tensor, start: int = 0) -> Tensor:
        """Return the first layer's input for the positions from `start` on."""
        first = max(start - STEM_REACH, 0)
        [x] = self._stem(mel[..., 2 * first :], np.array([first], np.int64))
        return x[:, start - first :]

    def stem_of_silence(self, mel: Tensor) -> Tensor:
        """Return the stem's output, at one fixed position, for a spectrogram's level of silence."""
        silence = np.full((1, self._bands, 4 * STEM_REACH), mel.min(), np.float32)
        return self.stem(silence, STEM_REACH)[:, :1]


def encoded_positions(samples: Samples, tail_s: float) -> int:
    """Return how many positions of the window a clip and this much of its padding take."""
    length = min(len(samples) + int(tail_s * LISTENING_RATE), WINDOW_SAMPLES)
    return length // POSITION_SAMPLES


def spectrogram(samples: Samples, positions: int, bands: int, peak: float | None = None) -> Tensor:
    """Return the spectrogram of a clip at the usual level, padded to this many positions."""
    # Silence is floored relative to the loudest sound, so a fixed peak keeps it as measured.
    window = np.zeros(positions * POSITION_SAMPLES, np.float32)
    window[: len(samples)] = samples * (PEAK / (peak or _peak(samples)))
    return log_mel(window, bands)


def _peak(samples: Samples) -> float:
    return max(float(np.abs(samples).max()), 1e-4)


# The decoder

UNSEEN = -1e9  # the bias of a position that only fills out a batch
SUMMARY_LAYERS = 3
SUMMARY_TOKENS = 2  # the last word and its mark


class ClipDecoding(Protocol):
    """The decoding of some clips from one prefix of tokens."""

    queries: list[list[Tensor]]  # for each clip, those of the aligning heads by token
    no_speech: list[float]  # for each clip, once it is decoded
    first_logits: list[Tensor]  # likewise: those of the text tokens, at its first new token

    def language_scores(self, languages: Sequence[str]) -> Steps[Tensor]:
        """Return the logit of each language for a lone clip."""

    def decode(self, rows: Sequence[DecodeRow]) -> Steps[None]:
        """Finish each clip's row greedily."""

    def last_values(self, length: int) -> Tensor:
        """Return a lone clip's self-attention values in the last layers, at `length` tokens."""


class DecoderGraph:
    """The decoder's session and embeddings, which all clips share."""

    def __init__(self, folder: Path, threads: int) -> None:
        self.session = OnnxSession(folder / "decoder.onnx", threads)
        self._embeddings_path = folder / "tokens.npy"
        self.map_embeddings()
        self.positions: Tensor = np.load(folder / "positions.npy")

    def map_embeddings(self) -> None:
        """Map the token embeddings afresh, which frees the pages read so far: up to 50 MB."""
        self.embeddings: Tensor = np.load(self._embeddings_path, mmap_mode="r")


class ClipDecoder:
    """A `ClipDecoding` over one clip or several, with the keys and values of the tokens so far.

    Clips share a prefix and advance together, which reads the weights once for all of them. Only a
    lone clip can take a draft.
    """

    def __init__(
        self,
        graph: DecoderGraph,
        vocabulary: WhisperVocabulary,
        clips: Sequence[EncodedClip],
        prefix: list[int],
    ) -> None:
        self._graph = graph
        self._vocabulary = vocabulary
        self._prefix = prefix
        self._memory = [_stacked(each, 0) for each in zip(*(c.memory for c in clips), strict=True)]
        self._bias = _stacked([clip.bias[None, None, :, None] for clip in clips], UNSEEN)[..., 0]
        self._history = [tensor[:, :, :0] for tensor in self._memory]
        self._slots = list(range(len(clips)))
        self.queries: list[list[Tensor]] = [[] for _ in clips]
        self.no_speech: list[float] = []
        self.first_logits: list[Tensor] = []

    def language_scores(self, languages: Sequence[str]) -> Steps[Tensor]:
        yield from ()
        logits = self._logits([[self._vocabulary.start]], 0, [0])
        return np.asarray(logits[0, 0, [self._vocabulary.languages[code] for code in languages]])

    def decode(self, rows: Sequence[DecodeRow]) -> Steps[None]:
        return decode_rows(self, rows)

    def scores(self, rows: Sequence[DecodeRow]) -> Steps[Tensor]:
        """Return the logits of the text tokens. The first call also sets `no_speech`."""
        yield
        self._move_to_rows(rows)
        words = self._vocabulary
        start = len(rows[0].tokens)
        tokens = [self._prefix + [*row.tokens, *row.guesses][: row.limit] for row in rows]
        places = range(len(self._prefix) + start - 1, len(tokens[0]))
        if start:
            logits = self._logits(tokens, places[0], places)
        else:
            logits = self._logits(tokens, 0, [self._prefix.index(words.start), *places])
            self.no_speech = np.exp(log_softmax(logits[:, 0])[:, words.no_speech]).tolist()
            logits = logits[:, 1:]
            if self._prefix[-1] > words.end:  # no words are settled
                logits[:, 0, words.suppressed_first] = -np.inf
            self.first_logits = list(logits[:, 0, : words.end])
        logits[..., words.suppressed] = -np.inf
        return logits[..., : words.end + 1]

    def last_values(self, length: int) -> Tensor:
        layers = self._history[1::2][-SUMMARY_LAYERS:]
        return np.concatenate(
            [values[0, :, :length][:, -SUMMARY_TOKENS:].ravel() for values in layers]
        )

    def _move_to_rows(self, rows: Sequence[DecodeRow]) -> None:
        """Move each row's state to its place in the batch, which changes when another finishes."""
        state = (self._bias, *self._memory, *self._history)
        for place, row in enumerate(rows):
            source = self._slots.index(row.slot)
            if source != place:
                for tensor in state:
                    tensor[place] = tensor[source]
        self._slots = [row.slot for row in rows]

    def _logits(self, tokens: list[list[int]], first_unread: int, places: Sequence[int]) -> Tensor:
        """Read the tokens from `first_unread` on, and return the logits after each of `places`."""
        graph = self._graph
        unread = np.array(tokens)[:, first_unread:]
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
    """Stack tensors whose third axes differ in length, filling out the shorter ones."""
    if len(tensors) == 1:
        return tensors[0]
    _, heads, _, width = tensors[0].shape
    batch = np.empty((len(tensors), heads, max(t.shape[2] for t in tensors), width), np.float32)
    for row, tensor in zip(batch, tensors, strict=True):
        row[:, : tensor.shape[2]] = tensor[0]
        row[:, tensor.shape[2] :] = filling
    return batch


# The two together


class WhisperNetwork(Protocol):
    """Whisper's encoder and decoder, on the CPU or on a GPU."""

    @property
    def padding(self) -> Padding: ...

    def encode(
        self,
        samples: Samples,
        tail_s: float,
        earlier: EncodedClip | None = None,
        *,
        growing: bool = False,
    ) -> Steps[EncodedClip]:
        """See `WhisperEncoder.encode`."""

    def decoder(self, clips: Sequence[EncodedClip], prefix: list[int]) -> ClipDecoding:
        """Start decoding clips that this network encoded."""

    def rest(self) -> None:
        """Free the memory that an utterance has made it take."""


class CpuNetwork(WhisperEncoder):
    """A `WhisperNetwork` on the int8 graphs."""

    def __init__(self, folder: Path, vocabulary: WhisperVocabulary, threads: int) -> None:
        super().__init__(folder, json.loads((folder / "config.json").read_bytes()), threads)
        self._graph = DecoderGraph(folder, threads)
        self._vocabulary = vocabulary

    def decoder(self, clips: Sequence[EncodedClip], prefix: list[int]) -> ClipDecoder:
        return ClipDecoder(self._graph, self._vocabulary, clips, prefix)

    def rest(self) -> None:
        self._graph.map_embeddings()


# Token timing


def alignment_heads(folder: Path) -> list[tuple[int, int]]:
    """List the (layer, head) pairs that follow the audio.

    They are those that the model's makers name, or else all the heads of the later layers.
    """
    config = json.loads((folder / "config.json").read_bytes())
    named = json.loads((folder / "generation_config.json").read_bytes()).get("alignment_heads")
    layers = config["decoder_layers"]
    heads = config["d_model"] // HEAD_WIDTH
    every = [(layer, head) for layer in range(layers) for head in range(heads)]
    chosen = [pair for pair in every if list(pair) in (named or ())]
    return chosen or every[layers // 2 * heads :]


class TokenAligner:
    """Finds when each token was spoken, from the attention of the alignment heads."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._folder = folder
        self._threads = threads
        self._heads = alignment_heads(folder)

    def starts_s(self, queries: Tensor, encoded: EncodedClip, samples: int) -> list[float]:
        """Return each token's start time.

        `queries` are by head and then by token, each from the step that chose the token.
        """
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
    """Return each row's first column on the path of greatest total from corner to corner.

    The path only moves right and down (dynamic time warping). A row takes a running maximum, so
    there is no loop over columns.
    """
    sums = np.cumsum(scores, axis=1, dtype=np.float64)
    total = sums[0]
    entries = []
    for row, row_sums in zip(scores[1:], sums[1:], strict=True):
        above = total.copy()
        np.maximum(above[1:], total[:-1], out=above[1:])
        gain = above - row_sums + row
        entries.append((gain, above > total))
        total = row_sums + np.maximum.accumulate(gain)
    column = scores.shape[1] - 1
    starts = []
    for gain, diagonal in reversed(entries):
        column = int(gain[: column + 1].argmax())
        starts.append(column)
        if diagonal[column]:
            column -= 1
    return [0, *reversed(starts)]
