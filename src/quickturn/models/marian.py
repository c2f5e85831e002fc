"""Firefox Translations."""

import copy
import shutil
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel
from sentencepiece import SentencePieceProcessor

from quickturn.models.layouts import MarianFiles
from quickturn.models.onnx.session import BoundRun, Interruption, OnnxSession, Tensor
from quickturn.models.samples import check_sentences
from quickturn.models.seq2seq import MASKED, EncodedBatch, encode_by_length, whole_blocks
from quickturn.models.translator import Pair, SearchOptions, SourceSentence, TranslatorOutput
from quickturn.runtime.errors import ModelError
from quickturn.runtime.scheduler import Steps

if TYPE_CHECKING:
    import fxtranslate


SHORTLIST_BLOCK = 8  # Marian fills a shortlist up to a multiple of this, with frequent tokens


class MarianConfig(BaseModel):
    heads: int
    encoder_layers: int
    decoder_layers: int
    steps: list[float]  # of the source and the target embeddings
    shared_words: bool
    common_words: int
    int8: bool
    expected: dict[str, str]  # the self-check's sentences, and what fxtranslate made of them


class Marian:
    batch_rows = 32
    guesses_copies = False

    def __init__(self, folder: Path, threads: int) -> None:
        def mapped(name: str) -> Tensor:
            return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))

        self.config = MarianConfig.model_validate_json((folder / "marian.json").read_bytes())
        self.source_words = self.target_words = SentencePieceProcessor(str(folder / "source.spm"))
        if not self.config.shared_words:
            self.target_words = SentencePieceProcessor(str(folder / "target.spm"))
        self.end = self.target_words.eos_id()
        self.targets, self._bias = mapped("target"), mapped("bias")
        self._sources = mapped("source") if (folder / "source.npy").exists() else self.targets
        self._offsets, self._lexicon = mapped("offsets"), mapped("lexicon")
        self.width: int = self.targets.shape[1]
        self._source_step, self.target_step = np.array(self.config.steps, "f") * self.width**0.5
        self._folder = folder
        # The fused form of adding and normalising is several times slower than its two parts.
        self._encoder = OnnxSession(folder / "encoder.onnx", threads, fuse=False)
        self._transpose = OnnxSession(
            folder / "transpose.onnx", 1
        )  # NumPy is slow at this on bytes
        # A step takes 0.15 ms, too little to wake a second thread for.
        self.decoder = OnnxSession(folder / "decoder.onnx", 1, fuse=False)
        self.verifier = OnnxSession(folder / "verifier.onnx", 1, fuse=False)

    def on_one_thread(self) -> "Marian":
        twin = copy.copy(self)
        twin._encoder = OnnxSession(self._folder / "encoder.onnx", 1, fuse=False)
        return twin

    def prefix(self, pair: Pair) -> list[int]:
        return []

    def read(self, sentences: Sequence[list[int]], stop: Interruption) -> Steps[EncodedBatch]:
        def encode(ids: Tensor) -> list[Tensor]:
            x = self._sources[ids] * self._source_step
            x += positions(whole_blocks(x.shape[1], 256), self.width)[: x.shape[1]]
            return self._encoder(x, stop=stop)

        memory = yield from encode_by_length(sentences, encode, stop)
        shortlists = []
        for sentence in sentences:
            shortlists.append(self._shortlist(sentence))
            yield
        columns = whole_blocks(max(map(len, shortlists)), 32)
        tables = np.empty((len(sentences), self.width, columns), np.int8)
        bias = np.full((len(sentences), 1, columns), MASKED)
        for index, tokens in enumerate(shortlists):
            bias[index, 0, : len(tokens)] = self._bias[tokens]
            shortlists[index] = tokens = np.resize(tokens, columns)
            [tables[index]] = self._transpose(self.targets.take(tokens, 0)[None])[0]
            yield
        return _MarianBatch(self, [tables, bias, *memory], shortlists, stop)

    def _shortlist(self, sentence: list[int]) -> Tensor:
        allowed = np.zeros(len(self.targets), bool)
        allowed[: self.config.common_words] = allowed[self.end] = True
        if self.config.shared_words:
            allowed[sentence] = True
        ids = np.array(sentence)
        spans = zip(self._offsets[ids].tolist(), self._offsets[ids + 1].tolist(), strict=True)
        allowed[np.concatenate([self._lexicon[start:end] for start, end in spans])] = True
        spare = -np.count_nonzero(allowed) % SHORTLIST_BLOCK
        allowed[np.flatnonzero(~allowed[:2048])[:spare]] = True
        return np.flatnonzero(allowed)


class _MarianBatch(EncodedBatch):
    def __init__(
        self, model: Marian, memory: list[Tensor], shortlists: list[Tensor], stop: Interruption
    ) -> None:
        super().__init__(memory, 0, stop)
        self._model, self._shortlists = model, shortlists
        rows, layers = len(shortlists), model.config.decoder_layers
        # Where each row's last run started, and its cells after each token of that run.
        self.state = [np.full(rows, -1), *np.zeros((layers, rows, 1, model.width), np.float32)]
        self._run: BoundRun | None = None

    def shortlist(self, sentence: int) -> Tensor:
        return self._shortlists[sentence]

    def prepare(self, tokens: list[list[int]], starts: list[int], *, attention: bool) -> BoundRun:
        model, count = self._model, len(tokens[0])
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
        """The first head of the last layer was trained to follow word alignments."""
        return outputs[-1][0, :-1, 0, 0]

    def copy(self, sentence: int) -> EncodedBatch:
        memory = [tensor[[sentence]] for tensor in self.memory]
        return _MarianBatch(self._model, memory, [self._shortlists[sentence]], self.stop)

    def moved(self) -> None:
        self._run = None

    def _bind(self, rows: int, count: int, attention: bool) -> BoundRun:
        model, (_, bias, mask, *_) = self._model, self.memory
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
    angles = np.arange(length)[:, None] * 1e-4 ** np.linspace(0, 1, width // 2)
    return np.hstack([np.sin(angles), np.cos(angles)], dtype=np.float32)


_KEPT = ("model.bin", "source.spm", "target.spm", "shortlist.bin")


def keep_originals(files: MarianFiles, folder: Path) -> None:
    originals = files.model, files.source_words, files.target_words, files.shortlist
    for original, name in zip(originals, _KEPT, strict=True):
        if original:
            shutil.copyfile(original, folder / name)


def reference_engine(folder: Path) -> "fxtranslate.Translator":
    import fxtranslate

    kept = [(folder / name).read_bytes() for name in _KEPT if (folder / name).exists()]
    try:
        return fxtranslate.Translator(*kept)
    except ValueError as error:
        raise ModelError(f"fxtranslate cannot load the model: {error}.") from None


def reference_outputs(folder: Path, model_name: str) -> dict[str, str]:
    engine = reference_engine(folder)
    return {text: engine.translate(text) for text in check_sentences(model_name.split(".")[1])}


class FxTranslateFallback:
    """Greedy and one sentence at a time, with no drafts, prefixes, alternatives or links."""

    batch_rows = 1
    continues = False

    def __init__(self, folder: Path, fallback: str) -> None:
        self.words = SentencePieceProcessor(str(folder / "source.spm"))
        self.fallback: str | None = fallback
        self._folder = folder
        self._own = threading.local()  # an engine works only on the thread that made it

    def check_pair(self, pair: Pair) -> None:
        pass

    def translate(
        self,
        sources: Sequence[tuple[Pair, SourceSentence]],
        search: SearchOptions,
        stop: Interruption,
    ) -> Steps[list[TranslatorOutput]]:
        if not hasattr(self._own, "engine"):
            self._own.engine = reference_engine(self._folder)
        outputs = []
        for _, source in sources:
            yield
            outputs.append(TranslatorOutput(self._own.engine.translate(source.text)))
        return outputs
