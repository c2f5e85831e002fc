"""The chat model interface, which local and remote models share, and the messages that it takes."""

import secrets
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import TypeAdapter, ValidationError

from quickturn.runtime.errors import InputError, LimitError, describe_invalid
from quickturn.runtime.scheduler import Priority, Urgency

Role = Literal["system", "user", "assistant", "tool"]
FinishReason = Literal["stop", "length", "content_filter"]

MAX_TOOLS = 128
MAX_TOOL_CHARACTERS = 100_000


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict, hash=False)  # a JSON schema

    def to_dict(self) -> dict[str, Any]:
        """Return the form that OpenAI's chat API and chat templates take."""
        schema = {"type": "object", "properties": {}, **self.parameters}
        function = {"name": self.name, "description": self.description, "parameters": schema}
        return {"type": "function", "function": function}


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
        duplicates = {name for name in names if names.count(name) > 1}
        if duplicates:
            raise InputError(f"There are two tools called {min(duplicates)!r}.")
        if self.choice == "required" and not names:
            raise InputError("A tool call is required, but there are no tools.")

    def only(self, name: str) -> "Tools":
        """Return an offer that forces a call of the named tool."""
        specs = tuple(spec for spec in self.specs if spec.name == name)
        if not specs:
            raise InputError(f"tool_choice names {name!r}, which is not among the tools.")
        return Tools(specs, "required")


NO_TOOLS = Tools()


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool."""

    name: str
    arguments: str  # JSON, as the model wrote it
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(11)}")

    def to_dict(self) -> dict[str, Any]:
        """Return the form that OpenAI's chat API and chat templates take."""
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}

    def answered(self, output: str) -> tuple["Message", "Message"]:
        """Return the two messages that record this call and its result."""
        return Message("assistant", "", (self,)), Message("tool", output, call_id=self.id)


@dataclass(frozen=True)
class Message:
    """One message of a conversation with a chat model."""

    role: Role
    content: str
    calls: tuple[ToolCall, ...] = ()  # what an assistant's message asks for
    call_id: str | None = None  # what a tool's message answers
    unfinished: bool = False  # the last message, an assistant's, which the reply goes on from

    def to_dict(self) -> dict[str, Any]:
        """Return the form that OpenAI's chat API and chat templates take."""
        message: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.calls:
            message["tool_calls"] = [call.to_dict() for call in self.calls]
        if self.call_id:
            message["tool_call_id"] = self.call_id
        return message


_MESSAGES = TypeAdapter(list[Message])


def as_messages(messages: Sequence[Message | Mapping[str, str]]) -> list[Message]:
    """Validate a caller's messages, which may be plain dictionaries."""
    if not messages:
        raise InputError("There are no messages to answer.")
    try:
        return _MESSAGES.validate_python(messages)
    except ValidationError as error:
        problem = describe_invalid(error)
        raise InputError(f"Bad message at {list(problem.path)}: {problem.cause}.") from None


@dataclass(frozen=True)
class Sampling:
    """How a reply's tokens are picked, and when it stops."""

    temperature: float = 0.0
    top_p: float = 1.0
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    seed: int | None = None
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    grammar: str | None = None  # GBNF, for a local model, which then takes the likeliest token
    top_k: int | None = None


@dataclass(frozen=True)
class Finish:
    """How a reply ended, with its token counts and tool calls. It is the stream's last item."""

    reason: FinishReason  # only "stop" is a whole answer. A refusal is "content_filter" too
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    calls: tuple[ToolCall, ...] = ()
    served_by: str = "local"
    refusal: str = ""  # what a remote said in place of an answer. It has been streamed as text


class ChatModel(Protocol):
    """A model that writes replies to messages."""

    @property
    def context_tokens(self) -> int | None:
        """The most tokens of a prompt and its reply, or None if a remote server sets the limit."""

    @property
    def calls_tools(self) -> bool:
        """Whether it can call tools. If not it is offered none, but still reads their results."""

    @property
    def is_local(self) -> bool:
        """Whether every prompt stays in this process."""

    def count_tokens(self, text: str) -> int:
        """Count a text's tokens. A remote model estimates them."""

    async def prefill(
        self, messages: Sequence[Message], urgency: Urgency, tools: Tools = NO_TOOLS
    ) -> None:
        """Cache the start of a prompt that is likely to come. Its last message is unfinished."""

    async def confidence(self, messages: Sequence[Message], urgency: Priority) -> float | None:
        """Return how sure it is of its reply's opening, from 0 to 1, or None if it cannot tell."""

    def reply(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        urgency: Priority = Urgency.REQUEST,
        tools: Tools = NO_TOOLS,
    ) -> AsyncGenerator[str | Finish]:
        """Stream a reply's text, and then how it finished."""
