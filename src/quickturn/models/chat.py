"""The chat model interface."""

import secrets
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import TypeAdapter, ValidationError

from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.scheduler import Priority, Urgency

Role = Literal["system", "user", "assistant", "tool"]

MAX_TOOLS = 128
MAX_TOOL_CHARACTERS = 100_000


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict, hash=False)  # a JSON schema

    def to_dict(self) -> dict[str, Any]:
        """As OpenAI's chat API and chat templates have it."""
        schema = {"type": "object", "properties": {}, **self.parameters}
        function = {"name": self.name, "description": self.description, "parameters": schema}
        return {"type": "function", "function": function}

    spelled = to_dict


@dataclass(frozen=True)
class Tools:
    """The tools on offer. To force one of them, offer it alone as "required"."""

    specs: tuple[ToolSpec, ...] = ()
    choice: Literal["auto", "none", "required"] = "auto"

    def __post_init__(self) -> None:
        if len(self.specs) > MAX_TOOLS or len(repr(self.specs)) > MAX_TOOL_CHARACTERS:
            raise LimitError(
                f"At most {MAX_TOOLS} tools, of {MAX_TOOL_CHARACTERS:,} characters in all, "
                "can be offered."
            )
        names = [spec.name for spec in self.specs]
        if twice := {name for name in names if names.count(name) > 1}:
            raise InputError(f"There are two tools called {min(twice)!r}.")
        if self.choice == "required" and not names:
            raise InputError("A tool call is required, but there are no tools.")

    def only(self, name: str) -> "Tools":
        if not (specs := tuple(spec for spec in self.specs if spec.name == name)):
            raise InputError(f"tool_choice names {name!r}, which is not among the tools.")
        return Tools(specs, "required")


NO_TOOLS = Tools()


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # JSON, as the model wrote it
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(11)}")

    def to_dict(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}

    spelled = to_dict

    def answered(self, output: str) -> tuple["Message", "Message"]:
        return Message("assistant", "", (self,)), Message("tool", output, call_id=self.id)


@dataclass(frozen=True)
class Message:
    role: Role
    content: str
    calls: tuple[ToolCall, ...] = ()  # what an assistant's message asks for
    call_id: str | None = None  # what a tool's message answers
    unfinished: bool = False  # the last message, an assistant's, which the reply goes on from

    def to_dict(self) -> dict[str, Any]:
        optional = {
            "tool_calls": [call.to_dict() for call in self.calls],
            "tool_call_id": self.call_id,
        }
        given = {key: value for key, value in optional.items() if value}
        return {"role": self.role, "content": self.content} | given

    spelled = to_dict


_MESSAGES = TypeAdapter(list[Message])


def as_messages(messages: Sequence[Message | Mapping[str, str]]) -> list[Message]:
    if not messages:
        raise InputError("There are no messages to answer.")
    try:
        return _MESSAGES.validate_python(messages)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"Bad message at {list(problem['loc'])}: {problem['msg']}.") from None


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0
    top_p: float = 1.0
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    seed: int | None = None
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    grammar: str | None = None  # GBNF, for a local model, which then takes the likeliest token


@dataclass(frozen=True)
class Finish:
    """The last thing that a reply's stream yields."""

    reason: Literal["stop", "length"]
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    calls: tuple[ToolCall, ...] = ()
    served_by: str = "local"


class ChatModel(Protocol):
    @property
    def context_tokens(self) -> int | None:
        """None where the limit is another server's business."""

    @property
    def calls_tools(self) -> bool:
        """A model that does not is offered none, but still reads their results."""

    def count_tokens(self, text: str) -> int: ...

    async def prefill(
        self, messages: Sequence[Message], urgency: Urgency, tools: Tools = NO_TOOLS
    ) -> None:
        """Read the start of a prompt that is likely to come. Its last message is unfinished."""

    async def confidence(self, messages: Sequence[Message], urgency: Priority) -> float | None:
        """From 0 to 1, how sure it is of its reply's opening. None where it cannot tell."""

    def reply(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        urgency: Priority = Urgency.REQUEST,
        tools: Tools = NO_TOOLS,
    ) -> AsyncGenerator[str | Finish]:
        """Stream a reply's text, and then how it finished."""
