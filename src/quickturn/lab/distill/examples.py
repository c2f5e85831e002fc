"""The examples that a model learns from."""

import hashlib
import io
import random
import re
import string
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
)

from quickturn.lab.distill.folder import DistillRecipe
from quickturn.models.chat import Message
from quickturn.models.chat_translator import prompt
from quickturn.models.translator import Pair
from quickturn.routing import recording
from quickturn.routing.masking import Mask
from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.settings import Settings
from quickturn.text.encoding import decode_text
from quickturn.text.languages import SIMPLIFIED, TRADITIONAL
from quickturn.text.scripts import to_chinese_script
from quickturn.translation.memory import Memory
from quickturn.translation.memory.entries import SHARED, fold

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


MAX_LOG_MB = 500
MAX_MESSAGES = 1000


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _anywhere(*path: str | int) -> AliasChoices:
    """At the top of a line, or inside one of the wrappers that gateways and batches add."""
    sides = "request", "response"
    wrappers = [(), ("body",), *((side,) for side in sides), *((side, "body") for side in sides)]
    return AliasChoices(*(AliasPath(*wrapper, *path) for wrapper in wrappers))


class _Part(BaseModel):
    type: str
    text: str = ""


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[list[_Part], BeforeValidator(_as_parts)] = []
    tool_calls: Any = None
    function_call: Any = None
    weight: float | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content)

    @property
    def unfit(self) -> str | None:
        if self.role in ("tool", "function") or self.tool_calls or self.function_call:
            return "with tool calls"
        return "with images or audio" if any(p.type != "text" for p in self.content) else None

    def plain(self) -> Message:
        role = self.role if self.role == "user" or self.role == "assistant" else "system"
        return Message(role, self.text)


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Line(BaseModel):
    messages: list[_Message] = Field(
        validation_alias=_anywhere("messages"), max_length=MAX_MESSAGES, fail_fast=True
    )
    choice: _Choice | None = Field(None, validation_alias=_anywhere("choices", 0))
    request: Any = None
    # What our own recordings add. Other logs may use these names for anything.
    version: Any = None
    task: Any = None
    source: Any = None
    target: Any = None
    first_ms: Any = None

    def examples(self, pair: Pair | None, skipped: Counter[str]) -> Iterator[Example]:
        translates = (self.source, self.target) if self.task == "translation" else None
        if translates != pair:
            skipped["for another task"] += 1
            return
        if self.choice and self.choice.finish_reason in ("length", "content_filter"):
            skipped["cut short"] += 1
            return
        messages = self.messages + ([self.choice.message] if self.choice else [])
        replies = [i for i, m in enumerate(messages) if m.role == "assistant" and m.weight != 0]
        recorded = self.version == 1 and self.task in ("chat", "translation")
        if self.choice or self.request or recorded:  # anyone may have written the earlier turns
            replies = [index for index in replies if index == len(messages) - 1]
        if not replies:
            skipped["without a reply"] += 1
        wait_ms = self.first_ms if recorded and isinstance(self.first_ms, int | float) else None
        plain = tuple(message.plain() for message in messages)
        unfit = next(((i, m.unfit) for i, m in enumerate(messages) if m.unfit), None)
        for index in replies:
            asked, reply = plain[:index], plain[index].content.strip()
            if unfit and unfit[0] <= index:
                skipped[unfit[1]] += 1
            elif not (reply and asked and asked[-1].role == "user"):
                skipped["without a question or a reply"] += 1
            elif pair:
                sentence = asked[-1].content.removeprefix(prompt("", pair[1]))
                yield Example((Message("user", sentence),), reply, wait_ms)
            else:
                yield Example(asked, reply, wait_ms)


def read_log(path: Path, pair: Pair | None, skipped: Counter[str]) -> list[Example]:
    """Logs have torn lines and other events in them, so it takes a file of those to fail."""
    try:
        if path.stat().st_size > MAX_LOG_MB * 1e6:
            raise LimitError(f"{path} is over {MAX_LOG_MB} MB. Pass a part of it.")
        text = decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {str(error.strerror).lower()}.") from None
    examples: list[Example] = []
    problems, understood = [], False
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            if line.strip():
                examples += _Line.model_validate_json(line).examples(pair, skipped)
                understood = True
        except ValidationError as error:
            problems.append(f"Line {number} {_cause(error)}")
    if problems and not understood:
        raise InputError(f"{path} is not a log of chats in JSON Lines. {problems[0]}.")
    if problems:
        skipped[f"unreadable in {path.name} ({problems[0]})"] += len(problems)
    return examples


def _cause(error: ValidationError) -> str:
    """Without the line's own text, which may be private."""
    problem = error.errors()[0]
    if problem["type"] == "json_invalid":
        return "is not JSON"
    if not problem["loc"]:
        return "is not a JSON object"
    place = ".".join(map(str, problem["loc"]))
    return f"has no {place}" if problem["type"] == "missing" else f"has a bad {place}"


def gather(
    recipe: DistillRecipe, settings: Settings, owners: Sequence[str], skipped: Counter[str]
) -> list[Example]:
    """Distinct and redacted, oldest first. `owners` are those of the server's API keys."""
    if not (recipe.logs or recipe.recordings or recipe.pair):
        raise InputError("Say what to learn from: --log FILE, --recordings, or --from and --to.")
    files = list(recipe.logs)
    if recipe.recordings:
        if len(owners) > 1 and not recipe.all_keys:
            raise InputError(
                "Recordings mix the text of all API keys, and a model can repeat it to any of "
                "them. Pass --all-keys to accept that."
            )
        task, folder = (
            "translation" if recipe.pair else "chat",
            recording.recordings_folder(settings),
        )
        if not (recorded := sorted(folder.glob(f"{task}-*.jsonl"))):
            raise InputError(
                f"There are no {task} recordings in {folder}. "
                "A server with a remote makes them once record_remote is set."
            )
        files += recorded
    examples = [example for file in files for example in read_log(file, recipe.pair, skipped)]
    if recipe.source and recipe.target:  # last, so that a correction replaces a recording
        with closing(Memory(settings)) as memory:
            for owner in owners if recipe.all_keys and owners else [SHARED]:
                examples += _remembered(memory, recipe.source, recipe.target, owner, skipped)
    kept = distinct(examples)
    if recipe.redact:
        kept = distinct(example.redacted() for example in kept)
    skipped["duplicates"] += len(examples) - len(kept)
    filled = [whole for example in kept if (whole := example.filled_in())]
    skipped["with a masked detail in the reply alone"] += len(kept) - len(filled)
    return filled


def _remembered(
    memory: Memory, source: str, target: str, owner: str, skipped: Counter[str]
) -> Iterator[Example]:
    """A line at a time and in Simplified Chinese, as a translator is asked."""
    for entry in memory.entries(source, target, owner):
        sides = (source, entry.text), (target, entry.translation)
        texts = (
            to_chinese_script(t, SIMPLIFIED) if code == TRADITIONAL else t for code, t in sides
        )
        lines, translated = ([*filter(None, map(str.strip, t.splitlines()))] for t in texts)
        if len(lines) != len(translated):
            skipped["with unequal numbers of lines"] += 1
            continue
        for line, translation in zip(lines, translated, strict=True):
            yield Example((Message("user", line),), translation)
