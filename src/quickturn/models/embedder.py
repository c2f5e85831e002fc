"""Sentence embeddings from a BERT model, for telling which tool or document a turn is about."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from quickturn.models.onnx.session import OnnxSession, Tensor

MAX_TOKENS = 128  # what the sentence-transformers models were trained on
MAX_CHARACTERS = 16 * MAX_TOKENS


class Embedder:
    """A sentence-transformers model with mean pooling."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
        # Mapped: a multilingual vocabulary takes 190 MB, of which a call touches a few pages.
        self._tokens = np.load(folder / "tokens.npy", mmap_mode="r")
        self._positions = np.load(folder / "positions.npy")[:MAX_TOKENS]
        self._encoder = OnnxSession(folder / "encoder.onnx", threads=1)

    def embed(self, text: str) -> Tensor:
        """Return the text's unit vector, so that a dot product is the cosine similarity."""
        ids = list(self._tokenizer.encode(text[:MAX_CHARACTERS]).ids)
        if len(ids) > len(self._positions):
            ids = [*ids[: len(self._positions) - 1], ids[-1]]  # the end token stays
        inputs = self._tokens[ids].astype(np.float32) + self._positions[: len(ids)]
        mean: Tensor = self._encoder(inputs[None])[0][0].mean(axis=0)
        mean /= np.linalg.norm(mean)
        return mean
