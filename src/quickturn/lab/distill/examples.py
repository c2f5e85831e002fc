"""What a model learns from, without duplicates, and which part of it is held out."""

import hashlib
import random
import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from quickturn.models.chat.model import Message
from quickturn.routing.masking import Mask
from quickturn.runtime.errors import InputError
from quickturn.translation.memory.entries import fold

MIN_EXAMPLES = 50
# A fifth is held out. More than this many would only make the comparison slow.
TEST_SHARE, MAX_TEST_EXAMPLES = 0.2, 200

_STAND_IN = re.compile(r"\[(EMAIL|CARD|PHONE)_\d+\]")
# Each ? becomes a letter, and each # a digit.
_SHAPES = {
    "EMAIL": ("??????@example.com", "????.?????@example.org"),
    "CARD": ("#### #### #### ####", "################"),
    "PHONE": ("###-555-01##", "+## ### #######", "########"),
}


@dataclass(frozen=True)
class Example:
    messages: tuple[Message, ...]  # for a pair of languages, the sentence as one user's message
    reply: str
    wait_ms: float | None = None  # how long the recorded reply took to start

    @property
    def texts(self) -> list[str]:
        return [*(message.content for message in self.messages), self.reply]

    def rewritten(self, change: Callable[[str], str]) -> "Example":
        messages = tuple(replace(m, content=change(m.content)) for m in self.messages)
        return Example(messages, change(self.reply), self.wait_ms)

    def redacted(self) -> "Example":
        return self.rewritten(Mask(self.texts).hide)

    def filled_in(self) -> "Example | None":
        """With made-up values for its stand-ins, which a served model must never learn to write.

        None if the reply has one that the messages lack, since that would teach it to invent.
        """
        *asked, replied = ({found[0] for found in _STAND_IN.finditer(t)} for t in self.texts)
        if replied.difference(*asked):
            return None

        def made_up(found: re.Match[str]) -> str:
            # Seeded by the text that holds it, so that a shared system prompt stays shared.
            dice = random.Random(found[0] + next(text for text in self.texts if found[0] in text))
            choices = {"?": string.ascii_lowercase, "#": string.digits}
            return "".join(dice.choice(choices.get(c, c)) for c in dice.choice(_SHAPES[found[1]]))

        return self.rewritten(lambda text: _STAND_IN.sub(made_up, text))


def distinct(examples: Iterable[Example]) -> list[Example]:
    """Of those that ask the same, but for case and spacing, the last: it may be a correction."""
    by_prompt: dict[object, Example] = {}
    for example in examples:
        prompt = tuple((m.role, fold(m.content).casefold()) for m in example.messages)
        by_prompt.pop(prompt, None)  # so that it counts as new
        by_prompt[prompt] = example
    return list(by_prompt.values())


def split(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Those to train on and those to test on. No last message, however punctuated, is in both."""
    require_enough(examples)
    groups: defaultdict[bytes, list[Example]] = defaultdict(list)
    for example in examples:
        words = "".join(filter(str.isalnum, fold(example.messages[-1].content).casefold()))
        groups[hashlib.sha256(words.encode()).digest()].append(example)
    wanted = min(round(TEST_SHARE * len(examples)), MAX_TEST_EXAMPLES)
    train: list[Example] = []
    test: list[Example] = []
    for _, group in sorted(groups.items()):
        # One "yes" that ends hundreds of conversations must not be the whole test.
        held_out = len(group) <= min(wanted - len(test), wanted // 5)
        (test if held_out else train).extend(group)
    if len(test) < wanted / 2:
        raise InputError("Too many of the examples end with the same message to hold any out.")
    return train, test


def require_enough(examples: Sequence[Example]) -> None:
    if len(examples) < MIN_EXAMPLES:
        raise InputError(
            f"It takes at least {MIN_EXAMPLES} distinct examples, and there are {len(examples)}."
        )
