"""Tokenises examples, and packs several into one sequence for training.

A pack is a tree of tokens, so that a shared prompt is computed once and no example is padded. A
token attends to its ancestors alone, as it would in an example of its own.
"""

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

# Training keeps about 1 MB a token for SmolLM2-135M.
MAX_EXAMPLE_TOKENS = 2048
# Attention costs the square of a pack's length, so a longer batch is better run in parts.
PACK_TOKENS = 1024
_ROOT = -1


@dataclass(frozen=True)
class TokenisedExample:
    """An example's prompt, its reply and the token that ends it. Only the reply is learnt."""

    tokens: list[int]
    reply_start: int


class ExampleTokeniser:
    """Turns examples into the very tokens that the served model will be shown."""

    def __init__(self, untuned: Path, pair: Pair | None) -> None:
        self._model = Llama(untuned, MAX_EXAMPLE_TOKENS, threads=1)
        self._template = ChatTemplate(self._model)
        self._pair = pair

    def tokenise(self, example: Example) -> TokenisedExample | None:
        """Return its tokens, or None if it is too long or the student's template refuses it."""
        asked = example.messages
        if self._pair:
            asked = (Message("user", prompt(asked[-1].content, self._pair[1])),)
        whole = [*asked, Message("assistant", example.reply)]
        limit = self._model.context_tokens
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


@dataclass
class Pack:
    """A tree of tokens. `tokens`, `positions` and `parents` have an entry for each node."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    targets: list[int] = field(default_factory=list)  # the replies' tokens
    predictors: list[int] = field(default_factory=list)  # the node before each of `targets`
    _nodes: dict[tuple[int, int], int] = field(default_factory=dict)  # by parent and token

    def add(self, example: TokenisedExample) -> None:
        """Add an example as a path from the root, reusing the nodes of any prefix that is there."""
        parent = _ROOT
        for position, token in enumerate(example.tokens[:-1]):
            if (parent, token) not in self._nodes:
                self._nodes[parent, token] = len(self.tokens)
                self.tokens.append(token)
                self.positions.append(position)
                self.parents.append(parent)
            node = self._nodes[parent, token]
            if position + 1 >= example.reply_start:
                self.predictors.append(node)
                self.targets.append(example.tokens[position + 1])
            parent = node

    def growth(self, example: TokenisedExample) -> int:
        """Return how many nodes adding this example would make."""
        node = _ROOT
        for position, token in enumerate(example.tokens[:-1]):
            if (node, token) not in self._nodes:
                return len(example.tokens) - 1 - position
            node = self._nodes[node, token]
        return 0

    def visible(self, size: int) -> NDArray[np.bool_]:
        """Return the attention mask. Padding, up to `size`, sees only itself."""
        mask = np.eye(size, dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent != _ROOT:
                mask[node] |= mask[parent]
        return mask


def packs(examples: Iterable[TokenisedExample]) -> Iterator[Pack]:
    """Pack examples in the order of their tokens, so that shared prompts end up together."""
    pack = Pack()
    for example in sorted(examples, key=lambda example: example.tokens):
        growth = pack.growth(example)
        shared = len(example.tokens) - growth
        room = max(PACK_TOKENS, 2 * shared)  # after a long shared prompt, for as much again
        if pack.tokens and len(pack.tokens) + growth > room:
            yield pack
            pack = Pack()
        pack.add(example)
    yield pack
