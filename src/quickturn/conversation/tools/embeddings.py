"""How close in meaning a request is to the phrases that stand for a tool or a document."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from cachetools import LRUCache

from quickturn.models.onnx.session import Tensor
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.callers import current_owner
from quickturn.runtime.scheduler import Urgency

# The similarity at which a request is as likely to be about the phrase as about something else.
# A request is much closer to another request than to a description of what answers it.
EXAMPLE_FLOOR, PASSAGE_FLOOR, DESCRIPTION_FLOOR = 0.56, 0.45, 0.32
REMEMBERED = 512


@dataclass(frozen=True, eq=False)
class ExampleVectors:
    vectors: Tensor
    floors: Tensor
    unlike: Tensor | None = None

    def margins(self, request: Tensor) -> Tensor:
        """Above zero for each cue that the request matches."""
        margins: Tensor = self.vectors @ request - self.floors
        return -self.floors if self.excludes(request) else margins

    def excludes(self, request: Tensor) -> bool:
        if self.unlike is None:
            return False
        return bool((self.unlike @ request).max() > (self.vectors @ request).max())


class TextEmbeddings:
    """The embedding model is loaded by the first text that needs it."""

    def __init__(self, models: ModelRegistry, language: str | None) -> None:
        self.language = language
        self._models = models
        self._known: LRUCache[tuple[str, str], Tensor] = LRUCache(REMEMBERED)

    async def vector(self, text: str, urgency: Urgency = Urgency.TURN) -> Tensor:
        if (vector := self._known.get(key := (current_owner.get(), text))) is None:
            embedder = await self._models.embedder(self.language)
            vector = await self._models.scheduler.call(partial(embedder.embed, text), urgency)
            self._known[key] = vector
        return vector

    async def cues(
        self, phrases: Sequence[tuple[str, float]], unlike: Sequence[str] = ()
    ) -> ExampleVectors:
        """Each phrase comes with its floor."""
        texts = [*(text for text, _ in phrases), *unlike]
        rows = np.stack([await self.vector(text, Urgency.REQUEST) for text in texts])
        floors = np.array([floor for _, floor in phrases], np.float32)
        return ExampleVectors(
            rows[: len(phrases)], floors, rows[len(phrases) :] if unlike else None
        )
