"""Classifiers that tell what a phrase means, by its embedding and the phrases of `meanings.toml`.

Each is a kernel ridge regression, fitted when it is first needed, so any embedding model will do.
Unlike the nearest phrase, it learns what sets "that's right" apart from "that's not right".
"""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import regex

from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.wording import words
from quickturn.models.onnx.session import Tensor
from quickturn.text.languages import base_code
from quickturn.text.scripts import HAN_KANA

Topic: TypeAlias = Literal["answers", "mentions", "names", "claims", "hours", "questions"]

KERNEL_WIDTH = 0.3  # the loss of similarity over which a phrase's pull falls to a third
RIDGE = 0.05
_SPACE_IN_HAN = regex.compile(rf"(?<=[{HAN_KANA}]) (?=[{HAN_KANA}])")


class Classifier:
    """Scores an embedding for each label: near 1 among its phrases, and near 0 far from them."""

    def __init__(self, labels: Mapping[str, str], vectors: Tensor) -> None:
        """`labels` has the label of each phrase, and `vectors` the phrases' embeddings."""
        self._names = list(dict.fromkeys(labels.values()))
        self._vectors = vectors
        targets = np.array([[label == name for name in self._names] for label in labels.values()])
        kernel = _kernel(vectors @ vectors.T) + RIDGE * np.eye(len(vectors))
        self._weights = np.linalg.solve(kernel, targets.astype(float))

    def scores(self, vector: Tensor) -> dict[str, float]:
        scores = _kernel(self._vectors @ vector) @ self._weights
        return dict(zip(self._names, scores.tolist(), strict=True))


_fitted: WeakKeyDictionary[object, dict[tuple[Topic, str], Classifier]] = WeakKeyDictionary()


async def classifier_for(topic: Topic, embeddings: TextEmbeddings) -> Classifier:
    """Return a topic's classifier, which is fitted once for each embedding model and language."""
    fitted = _fitted.setdefault(await embeddings.model(), {})
    language = base_code(embeddings.language or "en")
    if (topic, language) not in fitted:
        labels = labelled_phrases(topic, language)
        fitted[topic, language] = Classifier(labels, await embeddings.matrix(list(labels)))
    return fitted[topic, language]


async def scores_of(text: str, topic: Topic, embeddings: TextEmbeddings) -> dict[str, float]:
    """Return a text's score for each of a topic's labels."""
    classifier = await classifier_for(topic, embeddings)
    return classifier.scores(await embeddings.vector(plain(text)))


async def meaning_of(text: str, topic: Topic, embeddings: TextEmbeddings) -> tuple[str, float]:
    """Return a text's likeliest label and its score, which is 1 for one of the listed phrases."""
    text = plain(text)
    if label := labelled_phrases(topic, base_code(embeddings.language or "en")).get(text):
        return label, 1
    scores = await scores_of(text, topic, embeddings)
    label = max(scores, key=scores.__getitem__)
    return label, min(scores[label], 0.99)


@cache
def labelled_phrases(topic: Topic, language: str) -> dict[str, str]:
    """Return the label of each of a topic's phrases, in English and in the language."""
    table = _tables()[topic]
    labels: dict[str, str] = {}
    for label, phrases in [*table.items(), *table.get(language, {}).items()]:
        if isinstance(phrases, str):
            labels |= {plain(phrase): label for phrase in phrases.split("|")}
    return labels


def plain(text: str) -> str:
    """Return a text without the case and punctuation that a recogniser only guesses at."""
    return _SPACE_IN_HAN.sub("", " ".join(words(text)))


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("meanings.toml").read_text(encoding="utf-8"))


def _kernel(similarities: Tensor) -> Tensor:
    kernel: Tensor = np.exp((similarities - 1) / KERNEL_WIDTH)
    return kernel
