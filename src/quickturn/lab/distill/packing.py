"""Examples as tokens, packed for training."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from quickturn.lab.distill.examples import Example
from quickturn.models.chat import Message
from quickturn.models.chat_translator import prompt
from quickturn.models.llama.library import Llama
from quickturn.models.llama.model import MAX_CHARACTERS_PER_TOKEN
from quickturn.models.llama.template import ChatTemplate
from quickturn.models.translator import Pair
from quickturn.runtime.errors import InputError
from quickturn.text.sentences import shared_length

# was: Several examples as one tree of tokens, so that a shared prompt is computed once and none is
# padded. A token attends to its ancestors alone, as it would in an example of its own.


# Attention costs the square of a pack's length, so a longer batch is better run in parts.
PACK_TOKENS = 1024
_ROOT = -1


@dataclass(frozen=True)
class TokenisedExample:
    tokens: list[int]  # the prompt, the reply, and the token that ends it
    reply_start: int


@dataclass
class Pack:
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    predictors: list[int] = field(default_factory=list)  # the node before each of `targets`
    targets: list[int] = field(default_factory=list)
    _nodes: dict[tuple[int, int], int] = field(default_factory=dict)  # by parent and token

    def add(self, lesson: TokenisedExample) -> None:
        node = _ROOT
        for position, token in enumerate(lesson.tokens[:-1]):
            parent, node = node, self._nodes.setdefault((node, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.positions.append(position)
                self.parents.append(parent)
            if position + 1 >= lesson.reply_start:
                self.predictors.append(node)
                self.targets.append(lesson.tokens[position + 1])

    def growth(self, lesson: TokenisedExample) -> int:
        node = _ROOT
        for position, token in enumerate(lesson.tokens[:-1]):
            if (node, token) not in self._nodes:
                return len(lesson.tokens) - 1 - position
            node = self._nodes[node, token]
        return 0

    def visible(self, size: int) -> NDArray[np.bool_]:
        """What each token may attend to. Padding, up to `size`, sees only itself."""
        mask = np.eye(size, dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent != _ROOT:
                mask[node] |= mask[parent]
        return mask


def packs(lessons: Iterable[TokenisedExample]) -> Iterator[Pack]:
    pack = Pack()
    for lesson in sorted(lessons, key=lambda lesson: lesson.tokens):
        # After a long shared prompt there is room for as much again.
        room = max(PACK_TOKENS, 2 * (len(lesson.tokens) - pack.growth(lesson)))
        if pack.tokens and len(pack.tokens) + pack.growth(lesson) > room:
            yield pack
            pack = Pack()
        pack.add(lesson)
    yield pack


# Training keeps about 1 MB a token for SmolLM2-135M.
MAX_EXAMPLE_TOKENS = 2048


class ExampleTokeniser:
    def __init__(self, untuned: Path, pair: Pair | None) -> None:
        self._model, self._pair = Llama(untuned, MAX_EXAMPLE_TOKENS, threads=1), pair
        self._template = ChatTemplate(self._model)

    def of(self, example: Example) -> TokenisedExample | None:
        """None if it is too long, or the student's template refuses it."""
        asked, limit = example.messages, self._model.context_tokens
        if self._pair:
            asked = (Message("user", prompt(asked[-1].content, self._pair[1])),)
        whole = [*asked, Message("assistant", example.reply)]
        if sum(len(message.content) for message in whole) > MAX_CHARACTERS_PER_TOKEN * limit:
            return None
        try:
            tokens = self._template.tokens(whole, unfinished=True)
            reply_start = shared_length(self._template.tokens(asked), tokens)
        except InputError:
            return None
        tokens += self._model.tokenize(self._model.eos_text)
        return TokenisedExample(tokens, reply_start) if len(tokens) < limit else None

    def close(self) -> None:
        self._model.close()
