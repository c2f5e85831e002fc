"""The examples that a student learns from: gathering, cleaning and splitting them.

They come from logs in JSON Lines, from a server's recordings, or from a translation memory. A log
is in OpenAI's fine-tuning format, or holds requests with their responses.
"""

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
from quickturn.models.masking import Mask
from quickturn.models.translator import Pair
from quickturn.routing.recording import recordings_folder
from quickturn.runtime.errors import InputError, LimitError, describe_invalid, describe_os_error
from quickturn.runtime.settings import Settings
from quickturn.runtime.workspaces import DEFAULT
from quickturn.text.encoding import decode_text
from quickturn.text.languages import SIMPLIFIED, TRADITIONAL
from quickturn.text.scripts import to_chinese_script
from quickturn.translation.memory import Memory
from quickturn.translation.memory.entries import fold

MIN_EXAMPLES = 50
TEST_SHARE = 0.2
MAX_TEST_EXAMPLES = 200  # more would only make the comparison slow
MAX_LOG_MB = 500
MAX_MESSAGES = 1000

_STAND_IN = re.compile(
    r"\[(EMAIL|CARD|PHONE|KEYPAD)_\d+\]"
)  # what masking leaves of a private detail
# The shapes of made-up details, in which each ? becomes a letter and each # a digit.
_SHAPES = {
    "EMAIL": ("??????@example.com", "????.?????@example.org"),
    "CARD": ("#### #### #### ####", "################"),
    "PHONE": ("###-555-01##", "+## ### #######", "########"),
}
_SHAPE_CHARACTERS = {"?": string.ascii_lowercase, "#": string.digits}
# Where a log's line may hold a request or a response: gateways and batch APIs wrap them.
_WRAPPERS = ((), ("body",), ("request",), ("response",), ("request", "body"), ("response", "body"))


@dataclass(frozen=True)
class Example:
    """A prompt, and the reply to learn for it."""

    messages: tuple[Message, ...]  # for a pair of languages, the sentence as one user's message
    reply: str
    wait_ms: float | None = None  # how long the recorded reply took to start

    @property
    def texts(self) -> list[str]:
        """The text of each message, and then the reply."""
        return [*(message.content for message in self.messages), self.reply]

    def rewritten(self, change: Callable[[str], str]) -> "Example":
        """Return the example with `change` applied to each of its texts."""
        messages = tuple(replace(each, content=change(each.content)) for each in self.messages)
        return Example(messages, change(self.reply), self.wait_ms)

    def redacted(self) -> "Example":
        """Return the example with stand-ins for its e-mail addresses, cards and phone numbers."""
        return self.rewritten(Mask(self.texts).hide)

    def filled_in(self) -> "Example | None":
        """Replace the stand-ins with made-up details, since a model must never learn to write one.

        Returns None if the reply has one that the messages lack, as that would teach it to invent.
        """
        asked = {each for message in self.messages for each in _stand_ins(message.content)}
        if not _stand_ins(self.reply) <= asked:
            return None
        return self.rewritten(lambda text: _STAND_IN.sub(self._make_up, text))

    def _make_up(self, found: re.Match[str]) -> str:
        stand_in = found[0]
        # Seeded by the first text that holds it, so that a shared system prompt stays shared.
        holder = next(text for text in self.texts if stand_in in text)
        dice = random.Random(stand_in + holder)
        shape = dice.choice(_SHAPES[found[1]])
        return "".join(dice.choice(_SHAPE_CHARACTERS.get(mark, mark)) for mark in shape)


def _stand_ins(text: str) -> set[str]:
    return {found[0] for found in _STAND_IN.finditer(text)}


def gather(
    recipe: DistillRecipe, settings: Settings, owners: Sequence[str], skipped: Counter[str]
) -> list[Example]:
    """Collect a recipe's examples, distinct and redacted, oldest first.

    `owners` are the workspaces that keys open. `skipped` counts what is left out, by the reason.
    """
    if not (recipe.logs or recipe.recordings or recipe.pair):
        raise InputError("Say what to learn from: --log FILE, --recordings, or --from and --to.")
    files = list(recipe.logs)
    if recipe.recordings:
        files += _recording_files(recipe, settings, owners)
    examples = [example for file in files for example in read_log(file, recipe.pair, skipped)]
    if recipe.source and recipe.target:  # last, so that a correction replaces a recording
        memory_owners = owners if recipe.all_keys and owners else [recipe.owner]
        with closing(Memory(settings)) as memory:
            for owner in memory_owners:
                examples += _from_memory(memory, recipe.source, recipe.target, owner, skipped)
    kept = distinct(examples)
    if recipe.redact:
        kept = distinct(example.redacted() for example in kept)
    skipped["duplicates"] += len(examples) - len(kept)
    filled = [example.filled_in() for example in kept]
    skipped["with a masked detail in the reply alone"] += filled.count(None)
    return [example for example in filled if example]


def _recording_files(
    recipe: DistillRecipe, settings: Settings, owners: Sequence[str]
) -> list[Path]:
    # The default workspace's folder may hold those from before each had its own.
    if len(owners) > 1 and not recipe.all_keys and recipe.owner == DEFAULT:
        raise InputError(
            "Recordings mix the text of all API keys, and a model can repeat it to any of "
            "them. Pass --all-keys to accept that, or choose one --workspace."
        )
    task = "translation" if recipe.pair else "chat"
    folder = recordings_folder(settings, DEFAULT if recipe.all_keys else recipe.owner)
    files = list((folder.rglob if recipe.all_keys else folder.glob)(f"{task}-*.jsonl"))
    if len(owners) == 1 and owners[0] != DEFAULT == recipe.owner and not recipe.all_keys:
        files += recordings_folder(settings, owners[0]).glob(f"{task}-*.jsonl")
    files.sort(key=lambda file: file.name)
    if not files:
        raise InputError(
            f"There are no {task} recordings in {folder}. "
            "A server with a remote makes them once record_remote is set."
        )
    return files


def _from_memory(
    memory: Memory, source: str, target: str, owner: str, skipped: Counter[str]
) -> Iterator[Example]:
    for entry in memory.entries(source, target, owner):
        lines = _lines_as_translated(entry.text, source)
        translations = _lines_as_translated(entry.translation, target)
        if len(lines) != len(translations):
            skipped["with unequal numbers of lines"] += 1
            continue
        for line, translation in zip(lines, translations, strict=True):
            yield Example((Message("user", line),), translation)


def _lines_as_translated(text: str, language: str) -> list[str]:
    """Return a text as a translator meets it: a line at a time, and Chinese in Simplified."""
    if language == TRADITIONAL:
        text = to_chinese_script(text, SIMPLIFIED)
    return [line.strip() for line in text.splitlines() if line.strip()]


def distinct(examples: Iterable[Example]) -> list[Example]:
    """Drop examples that ask the same but for case and spacing. The last, a correction, stays."""
    by_prompt: dict[object, Example] = {}
    for example in examples:
        key = tuple((each.role, fold(each.content).casefold()) for each in example.messages)
        by_prompt.pop(key, None)  # so that it counts as new
        by_prompt[key] = example
    return list(by_prompt.values())


def split(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Return those to train on and to test on. No last message, however punctuated, is in both."""
    if len(examples) < MIN_EXAMPLES:
        raise InputError(
            f"It takes at least {MIN_EXAMPLES} distinct examples, and there are {len(examples)}."
        )
    groups: defaultdict[bytes, list[Example]] = defaultdict(list)
    for example in examples:
        letters = "".join(filter(str.isalnum, fold(example.messages[-1].content).casefold()))
        groups[hashlib.sha256(letters.encode()).digest()].append(example)
    wanted = min(round(TEST_SHARE * len(examples)), MAX_TEST_EXAMPLES)
    train: list[Example] = []
    test: list[Example] = []
    for _, group in sorted(groups.items()):
        # One "yes" that ends hundreds of conversations must not be the whole test.
        if len(group) <= min(wanted - len(test), wanted // 5):
            test += group
        else:
            train += group
    if len(test) < wanted / 2:
        raise InputError("Too many of the examples end with the same message to hold any out.")
    return train, test


def read_log(path: Path, pair: Pair | None, skipped: Counter[str]) -> list[Example]:
    """Read a log's examples of chat, or of translating `pair`.

    Logs have torn lines and other events in them, so it fails only if no line can be read.
    """
    try:
        if path.stat().st_size > MAX_LOG_MB * 1e6:
            raise LimitError(f"{path} is over {MAX_LOG_MB} MB. Pass a part of it.")
        text = decode_text(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {describe_os_error(error)}.") from None
    examples: list[Example] = []
    problems = []
    understood_any = False
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            examples += _LogLine.model_validate_json(line).examples(pair, skipped)
            understood_any = True
        except ValidationError as error:
            problems.append(f"Line {number} {_describe_bad_line(error)}")
    if problems and not understood_any:
        raise InputError(f"{path} is not a log of chats in JSON Lines. {problems[0]}.")
    if problems:
        skipped[f"unreadable in {path.name} ({problems[0]})"] += len(problems)
    return examples


def _describe_bad_line(error: ValidationError) -> str:
    """Say what is wrong with a line without quoting it, since it may be private."""
    invalid = describe_invalid(error)
    if invalid.kind == "json_invalid":
        return "is not JSON"
    if not invalid.path:
        return "is not a JSON object"
    return f"has no {invalid.name}" if invalid.kind == "missing" else f"has a bad {invalid.name}"


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _in_any_wrapper(*path: str | int) -> AliasChoices:
    return AliasChoices(*(AliasPath(*wrapper, *path) for wrapper in _WRAPPERS))


class _LoggedPart(BaseModel):
    type: str
    text: str = ""


class _LoggedMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[list[_LoggedPart], BeforeValidator(_as_parts)] = []
    tool_calls: Any = None
    function_call: Any = None
    weight: float | None = None  # 0 marks a reply that is not to be learnt

    @property
    def why_unusable(self) -> str | None:
        if self.role in ("tool", "function") or self.tool_calls or self.function_call:
            return "with tool calls"
        if any(part.type != "text" for part in self.content):
            return "with images or audio"
        return None

    def to_message(self) -> Message:
        role = self.role if self.role == "user" or self.role == "assistant" else "system"
        return Message(role, "\n".join(part.text for part in self.content))


class _LoggedChoice(BaseModel):
    message: _LoggedMessage
    finish_reason: str | None = None


class _LogLine(BaseModel):
    """One conversation in a log, which gives an example for each reply worth learning."""

    messages: list[_LoggedMessage] = Field(
        validation_alias=_in_any_wrapper("messages"), max_length=MAX_MESSAGES, fail_fast=True
    )
    choice: _LoggedChoice | None = Field(None, validation_alias=_in_any_wrapper("choices", 0))
    request: Any = None
    # What our own recordings add. Other logs may use these names for anything.
    version: Any = None
    task: Any = None
    source: Any = None
    target: Any = None
    first_ms: Any = None

    @property
    def is_our_recording(self) -> bool:
        return bool(self.version == 1 and self.task in ("chat", "translation"))

    def examples(self, pair: Pair | None, skipped: Counter[str]) -> Iterator[Example]:
        own_pair = (self.source, self.target) if self.task == "translation" else None
        if own_pair != pair:
            skipped["for another task"] += 1
            return
        if self.choice and self.choice.finish_reason in ("length", "content_filter"):
            skipped["cut short"] += 1
            return
        logged = [*self.messages, self.choice.message] if self.choice else self.messages
        reply_indices = self._reply_indices(logged)
        if not reply_indices:
            skipped["without a reply"] += 1
        is_timed = self.is_our_recording and isinstance(self.first_ms, int | float)
        wait_ms = self.first_ms if is_timed else None
        messages = tuple(message.to_message() for message in logged)
        faults = (
            (index, each.why_unusable) for index, each in enumerate(logged) if each.why_unusable
        )
        first_unusable, why_unusable = next(faults, (len(logged), ""))
        for index in reply_indices:
            asked = messages[:index]
            reply = messages[index].content.strip()
            if index >= first_unusable:
                skipped[why_unusable] += 1
            elif not (reply and asked and asked[-1].role == "user"):
                skipped["without a question or a reply"] += 1
            elif pair:
                sentence = asked[-1].content.removeprefix(prompt("", pair[1]))
                yield Example((Message("user", sentence),), reply, wait_ms)
            else:
                yield Example(asked, reply, wait_ms)

    def _reply_indices(self, logged: list[_LoggedMessage]) -> list[int]:
        """Return every reply of a fine-tuning file, but only the last of a logged request."""
        indices = [
            index
            for index, message in enumerate(logged)
            if message.role == "assistant" and message.weight != 0
        ]
        if self.choice or self.request or self.is_our_recording:
            # Anyone may have written the earlier turns of a request.
            return [index for index in indices if index == len(logged) - 1]
        return indices
