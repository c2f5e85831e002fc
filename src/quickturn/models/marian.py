"""Firefox Translations: one small Marian model for each direction.

The models run on our own graphs. fxtranslate, a second engine for them, is the reference for the
self-check at each load, and the fallback if that fails.
"""

import copy
import shutil
import threading
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from quickturn.models.batching import BatchModel
from quickturn.models.layouts import MarianFiles
from quickturn.models.onnx.gpu import GpuTensor
from quickturn.models.onnx.providers import graphs_of
from quickturn.models.onnx.session import BoundRun, Interruption, OnnxSession, Resident, Tensor
from quickturn.models.samples import check_sentences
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
from quickturn.models.translator import (
    GREEDY,
    Pair,
    SearchOptions,
    SourceSentence,
    TranslatorOutput,
)
from quickturn.runtime.errors import ModelError
from quickturn.runtime.machine import require_avx2
from quickturn.runtime.scheduler import Steps, run_now

if TYPE_CHECKING:
    import fxtranslate

SHORTLIST_BLOCK = 8  # Marian fills a shortlist up to a multiple of this, with frequent tokens

# Rounding changes a word here and there: sound graphs score over 0.95, and broken ones under 0.5.
MIN_AGREEMENT = 0.8

_ORIGINAL_FILES = ("model.bin", "source.spm", "target.spm", "shortlist.bin")


def load_marian(folder: Path, threads: int) -> BatchModel:
    """Load a built model on our graphs, or on fxtranslate if the graphs fail their self-check."""
    try:
        network = Marian(folder, threads)
        score = _agreement(Seq2SeqModel(network), network.config.expected)
        if score >= MIN_AGREEMENT:
            return Seq2SeqModel(network, threads)
        cause = f"its graphs agree with fxtranslate on only {score:.0%} of the text"
    except ModelError as error:
        cause = str(error).rstrip(".")
    return FxTranslateFallback(
        folder,
        f"Running on fxtranslate, which is slower and has no beam or alignments, because the "
        f"self-check failed: {cause}. It is checked again at each start.",
    )


def _agreement(model: BatchModel, expected: dict[str, str]) -> float:
    """Return the mean similarity, from 0 to 1, of the model's translations to the expected ones."""
    sources = [(("", ""), SourceSentence(text)) for text in expected]
    outputs = run_now(model.translate(sources, GREEDY, Interruption()))
    return mean(
        SequenceMatcher(None, output.text, text, autojunk=False).ratio()
        for output, text in zip(outputs, expected.values(), strict=True)
    )


class MarianConfig(BaseModel):
    """The `marian.json` that the builder writes."""

    heads: int
    encoder_layers: int
    decoder_layers: int
    steps: list[float]  # what one int8 level is worth in the source and the target embeddings
    shared_words: bool  # both languages have the same vocabulary
    common_words: int  # this many of the most frequent tokens are in every shortlist
    int8: bool
    expected: dict[str, str]  # the self-check's sentences, and what fxtranslate made of them


class Marian:
    """A `Seq2SeqNetwork` that scores only a shortlist of likely tokens for each sentence."""

    batch_rows = 32
    guesses_copies = False
    keeps_sentences = True

    def __init__(self, folder: Path, threads: int) -> None:
        def mapped(name: str, within: Path = folder) -> Tensor:
            return np.asarray(np.load(within / f"{name}.npy", mmap_mode="r"))

        graphs = graphs_of(folder)
        self.config = MarianConfig.model_validate_json((folder / "marian.json").read_bytes())
        self.source_words = read_vocabulary(folder / "source.spm")
        self.target_words = self.source_words
        if not self.config.shared_words:
            self.target_words = read_vocabulary(folder / "target.spm")
        self.end = self.target_words.eos_id()
        self.targets = mapped("target")
        self._bias = mapped("bias", graphs)
        self._sources = mapped("source") if (folder / "source.npy").exists() else self.targets
        self._offsets = mapped("offsets")
        self._lexicon = mapped("lexicon")
        self.width: int = self.targets.shape[1]
        self._source_step, self.target_step = np.array(self.config.steps, "f") * self.width**0.5
        self._folder = folder
        # The fused form of adding and normalising is several times slower than its two parts.
        self._encoder = OnnxSession(graphs / "encoder.onnx", threads, fuse=False)
        # NumPy is slow at transposing bytes.
        self._transpose = OnnxSession(folder / "transpose.onnx", 1)
        # A step takes 0.15 ms, too little to wake a second thread for.
        self.decoder = OnnxSession(graphs / "decoder.onnx", 1, fuse=False)
        # The same decoder for several tokens at once, to verify a draft.
        self.verifier = OnnxSession(graphs / "verifier.onnx", 1, fuse=False)
        if self.decoder.on_gpu:
            self.batch_rows = GPU_BATCH_ROWS

    def on_one_thread(self) -> "Marian | None":
        if self.decoder.on_gpu:
            return None
        twin = copy.copy(self)
        twin._encoder = OnnxSession(self._folder / "encoder.onnx", 1, fuse=False)
        return twin

    def prefix(self, pair: Pair) -> list[int]:
        return []

    def read(self, sentences: Sequence[list[int]], stop: Interruption) -> Steps[EncodedBatch]:
        def embedded(ids: Tensor) -> Tensor:
            x: Tensor = self._sources[ids] * self._source_step
            x += positions(whole_blocks(x.shape[1], 256), self.width)[: x.shape[1]]
            return x

        def encode(ids: Tensor) -> list[Tensor]:
            return self._encoder(embedded(ids), stop=stop)

        def encode_on_gpu(ids: Tensor, mask: Tensor) -> list[GpuTensor]:
            return self._encoder.keep(embedded(ids), mask.repeat(ids.shape[1], axis=2), stop=stop)

        memory: list[Resident]
        if self._encoder.on_gpu:
            memory = yield from encode_padded(sentences, encode_on_gpu, stop)
        else:
            memory = yield from encode_by_length(sentences, encode, stop)
        shortlists = []
        for sentence in sentences:
            shortlists.append(self._shortlist(sentence))
            yield
        columns = whole_blocks(max(map(len, shortlists)), 32)
        bias = np.full((len(sentences), 1, columns), MASKED)
        for index, tokens in enumerate(shortlists):
            bias[index, 0, : len(tokens)] = self._bias[tokens]
            shortlists[index] = np.resize(tokens, columns)
        if self._encoder.on_gpu:
            listed = GpuTensor.of(np.array(shortlists, np.int64)[:, None])
            return _MarianBatch(self, [listed, GpuTensor.of(bias), *memory], shortlists, stop)
        tables = np.empty((len(sentences), self.width, columns), np.int8)
        for index, tokens in enumerate(shortlists):
            [tables[index]] = self._transpose(self.targets.take(tokens, 0)[None])[0]
            yield
        return _MarianBatch(self, [tables, bias, *memory], shortlists, stop)

    def _shortlist(self, sentence: list[int]) -> Tensor:
        """List the target tokens that the lexicon allows for a sentence, and the common ones."""
        allowed = np.zeros(len(self.targets), bool)
        allowed[: self.config.common_words] = True
        allowed[self.end] = True
        if self.config.shared_words:
            allowed[sentence] = True
        ids = np.array(sentence)
        spans = zip(self._offsets[ids].tolist(), self._offsets[ids + 1].tolist(), strict=True)
        allowed[np.concatenate([self._lexicon[start:end] for start, end in spans])] = True
        spare = -np.count_nonzero(allowed) % SHORTLIST_BLOCK
        allowed[np.flatnonzero(~allowed[:2048])[:spare]] = True
        return np.flatnonzero(allowed)


class _MarianBatch(EncodedBatch):
    """Its memory is each sentence's output table and bias, then the mask, keys and values."""

    def __init__(
        self, model: Marian, memory: list[Resident], shortlists: list[Tensor], stop: Interruption
    ) -> None:
        super().__init__(memory, 0, stop)
        self._model = model
        self._shortlists = shortlists
        rows = len(shortlists)
        layers = model.config.decoder_layers
        # Where each row's last run started, and its cells after each token of that run.
        self.state = [np.full(rows, -1), *np.zeros((layers, rows, 1, model.width), np.float32)]
        self._run: BoundRun | None = None

    def shortlist(self, sentence: int) -> Tensor:
        return self._shortlists[sentence]

    def prepare(self, tokens: list[list[int]], starts: list[int], *, attention: bool) -> BoundRun:
        model = self._model
        count = len(tokens[0])
        first, *cells = self.state
        if cells[0].shape[1] > 1:  # go back to the last token that was accepted
            accepted: Tensor = np.array(starts) - first - 1
            cells = [cell[np.arange(len(cell)), accepted][:, None] for cell in cells]
        if self._run is None or self._run.inputs[0].shape[1] != count:
            self._run = self._bind(len(tokens), count, attention)
        x, *inputs = self._run.inputs
        for before, cell in zip(inputs, cells, strict=False):
            before[...] = cell
        places = positions(whole_blocks(max(starts) + count, 256), model.width)
        if x.size == model.width and starts[0]:  # a lone sentence: plain indices are quicker
            np.add(model.targets[tokens[0][0]] * model.target_step, places[starts[0]], out=x[0, 0])
            return self._run
        first[:] = starts
        np.multiply(model.targets.take(tokens, 0), model.target_step, out=x)
        x[first == 0, 0] = 0  # Marian has no start token
        x += places.take(first[:, None] + np.arange(count), 0)
        return self._run

    def alignment(self, outputs: list[Tensor]) -> Tensor:
        """Take the first head of the last layer, which was trained to follow word alignments."""
        return outputs[-1][0, :-1, 0, 0]

    def copy(self, sentence: int) -> EncodedBatch:
        memory = [tensor[[sentence]] for tensor in self.memory]
        return _MarianBatch(self._model, memory, [self._shortlists[sentence]], self.stop)

    def moved(self) -> None:
        self._run = None

    def _bind(self, rows: int, count: int, attention: bool) -> BoundRun:
        """Allocate the arrays of a run that reads `count` tokens for each row."""
        model = self._model
        _, bias, mask, *_ = self.memory
        layers = model.config.decoder_layers
        x, *after = np.empty((1 + layers, rows, count, model.width), np.float32)
        before = np.empty((layers, rows, 1, model.width), np.float32)
        outputs = [np.empty((rows, count, bias.shape[-1]), np.float32), *after]
        if attention:
            outputs.append(np.empty((rows, count, model.config.heads, 1, mask.shape[-1]), "f"))
        self.state[1:] = after
        session = model.verifier if count > 1 else model.decoder
        return session.bind([x, *before, *self.memory], outputs, self.stop)


@lru_cache(maxsize=8)
def positions(length: int, width: int) -> Tensor:
    """Return Marian's sinusoidal position embeddings."""
    angles = np.arange(length)[:, None] * 1e-4 ** np.linspace(0, 1, width // 2)
    return np.hstack([np.sin(angles), np.cos(angles)], dtype=np.float32)


def keep_originals(files: MarianFiles, folder: Path) -> None:
    """Copy Mozilla's files into a build, for fxtranslate and the tokenisers to read."""
    originals = files.model, files.source_words, files.target_words, files.shortlist
    for original, name in zip(originals, _ORIGINAL_FILES, strict=True):
        if original:
            shutil.copyfile(original, folder / name)


def reference_engine(folder: Path) -> "fxtranslate.Translator":
    """Load a built model's original files in fxtranslate."""
    require_avx2("fxtranslate, which checks each Firefox model,", "Name another with --translator.")
    import fxtranslate

    kept = [(folder / name).read_bytes() for name in _ORIGINAL_FILES if (folder / name).exists()]
    try:
        return fxtranslate.Translator(*kept)
    except ValueError as error:
        raise ModelError(f"fxtranslate cannot load the model: {error}.") from None


def reference_outputs(folder: Path, model_name: str) -> dict[str, str]:
    """Translate the self-check's sentences with fxtranslate."""
    engine = reference_engine(folder)
    return {text: engine.translate(text) for text in check_sentences(model_name.split(".")[1])}


class FxTranslateFallback:
    """A `BatchModel` on fxtranslate: greedy, with no drafts, prefixes, alternatives or links."""

    batch_rows = 1
    continues = False
    keeps_sentences = True

    def __init__(self, folder: Path, fallback: str) -> None:
        self.words = read_vocabulary(folder / "source.spm")
        self.fallback: str | None = fallback
        self._folder = folder
        self._thread_local = threading.local()  # an engine works only on the thread that made it

    def check_pair(self, pair: Pair) -> None:
        pass

    def translate(
        self,
        sources: Sequence[tuple[Pair, SourceSentence]],
        search: SearchOptions,
        stop: Interruption,
    ) -> Steps[list[TranslatorOutput]]:
        outputs = []
        for _, source in sources:
            yield  # the next step may be on another lane's thread
            if not hasattr(self._thread_local, "engine"):
                self._thread_local.engine = reference_engine(self._folder)
            outputs.append(TranslatorOutput(self._thread_local.engine.translate(source.text)))
        return outputs
