"""Embeddings: how close in meaning a request is to the phrases that stand for a tool or a text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from cachetools import LRUCache

from quickturn.models.embedder import Embedder
from quickturn.models.onnx.session import Tensor
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.context import current_context
from quickturn.runtime.scheduler import Urgency

# The similarity at which a request is as likely to be about the phrase as about something else.
# A request is much closer to another request than to a description of what answers it.
EXAMPLE_FLOOR = 0.56
PASSAGE_FLOOR = 0.45
DESCRIPTION_FLOOR = 0.32
MAX_CACHED_VECTORS = 512


@dataclass(frozen=True, eq=False)
class ExampleVectors:
    """The embeddings of the phrases that stand for one tool, each with its floor."""

    vectors: Tensor
    floors: Tensor
    unlike: Tensor | None = None  # of requests that are not for the tool

    def margins(self, request: Tensor) -> Tensor:
        """Return how far a request's similarity to each phrase is above that phrase's floor."""
        if self.excludes(request):
            return -self.floors
        margins: Tensor = self.vectors @ request - self.floors
        return margins

    def excludes(self, request: Tensor) -> bool:
        """Whether a request is closer to one of the `unlike` phrases than to any example."""
        if self.unlike is None:
            return False
        return bool((self.unlike @ request).max() > (self.vectors @ request).max())


class TextEmbeddings:
    """Embeds texts of one language, with a cache. The first text loads the embedding model."""

    def __init__(self, models: ModelRegistry, language: str | None) -> None:
        self.language = language
        self._models = models
        self._cache: LRUCache[tuple[str, str], Tensor] = LRUCache(MAX_CACHED_VECTORS)

    async def model(self) -> Embedder:
        """Return the embedding model."""
        return await self._models.embedder(self.language)

    async def vector(self, text: str, urgency: Urgency = Urgency.TURN) -> Tensor:
        """Return a text's embedding. API keys do not share cached ones."""
        key = (current_context().owner, text)
        vector = self._cache.get(key)
        if vector is None:
            embedder = await self.model()
            vector = await self._models.scheduler.call(partial(embedder.embed, text), urgency)
            self._cache[key] = vector
        return vector

    async def example_vectors(
        self, phrases: Sequence[tuple[str, float]], unlike: Sequence[str] = ()
    ) -> ExampleVectors:
        """Embed phrases, each of which comes with its floor."""
        vectors = await self.matrix([text for text, _ in phrases])
        floors = np.array([floor for _, floor in phrases], np.float32)
        return ExampleVectors(vectors, floors, await self.matrix(unlike) if unlike else None)

    async def matrix(self, texts: Sequence[str]) -> Tensor:
        """Return the embeddings of some texts, one a row."""
        return np.stack([await self.vector(text, Urgency.REQUEST) for text in texts])
