"""Decoding that starts with given words, and never lengthens the last of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from sentencepiece import SentencePieceProcessor

from quickturn.models.graphs.sessions import Tensor
from quickturn.models.search.greedy import BatchDecoder, DecodeRow
from quickturn.models.translation.network import MASKED
from quickturn.runtime.scheduler import Steps


@dataclass(eq=False)
class ForcedRow(DecodeRow):
    """Its draft opens with the forced tokens, so that one pass reads them all."""

    forced: list[int] = field(default_factory=list)
    barred: Tensor | None = None  # for each token, whether it may not come next after them

    def add(self, column: int) -> int:
        if len(self.tokens) >= len(self.forced):
            return super().add(column)
        self.tokens.append(token := self.forced[len(self.tokens)])
        return token


@dataclass(frozen=True)
class WordBoundaryDecoder:
    decoder: BatchDecoder

    def scores(self, rows: Sequence[DecodeRow]) -> Steps[Tensor]:
        logits = yield from self.decoder.scores(rows)
        for row, own in zip(rows, logits, strict=True):
            if isinstance(row, ForcedRow) and row.barred is not None:
                barred = row.barred if row.shortlist is None else row.barred[row.shortlist]
                if 0 <= (place := len(row.forced) - len(row.tokens)) < len(own):
                    own[place, : len(barred)][barred] = MASKED
        return logits


def in_spaced_word(character: str) -> bool:
    """Scripts with case all put spaces between words."""
    return character.isdigit() or character.lower() != character.upper()


def word_endings(words: SentencePieceProcessor) -> Tensor:
    """Whether each token would join the word before it."""
    pieces = words.id_to_piece(list(range(words.vocab_size())))
    return np.array([in_spaced_word(piece[:1]) for piece in pieces])
