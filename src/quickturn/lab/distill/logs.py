"""Examples from JSON Lines: OpenAI's fine-tuning format, or requests with their responses."""

import io
from collections import Counter
from collections.abc import Iterator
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

from quickturn.lab.distill.examples import Example
from quickturn.models.chat.model import Message
from quickturn.models.translation.chat_translator import prompt
from quickturn.models.translation.translator import Pair
from quickturn.runtime.errors import InputError, LimitError
from quickturn.text.encoding import decode_text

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
