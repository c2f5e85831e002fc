"""A chat server's dialect: how its requests must be written, as learned from its answers.

No server is recognised by its name. A request starts in OpenAI's form with thinking turned off, and
each refusal gives a dialect to try next. Nothing here does any I/O.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

from quickturn.models import shapes
from quickturn.models.chat import Message, Sampling, Tools
from quickturn.models.remote.completion import Reasoning
from quickturn.models.remote.connection import RemoteFailure

JsonObject: TypeAlias = dict[str, Any]
FindReasoning: TypeAlias = Callable[[str], Reasoning | None]  # by a call's id

THINKING_TOKENS = 4096  # added to a limit, for a model that cannot stop thinking
EFFORTS = ("none", "minimal", "low")
# For servers that think in spite of `reasoning_effort`: DeepSeek, vLLM and llama.cpp, and Alibaba.
THINKING_SWITCHES: JsonObject = {
    "thinking": {"type": "disabled"},
    "chat_template_kwargs": {"enable_thinking": False, "thinking": False},
    "enable_thinking": False,
}
# Gemini takes this for a call that it did not make itself.
UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}

_THINKING_FIELDS = frozenset({"reasoning_effort", "reasoning", "think", *THINKING_SWITCHES})
_DISPENSABLE = _THINKING_FIELDS | {"stream_options"}  # no caller asked for these
_REQUIRED = frozenset({"model", "messages", "stream", "tools"})
_DEFAULT_SAMPLING = vars(Sampling())
_SHAPES: tuple[Callable[[Sequence[Message]], list[Message]], ...] = (
    list,
    shapes.ordered,
    shapes.plain,
)
_ABOUT_HISTORY = re.compile(r"role|alternat|template|jinja|system|user|call.?id", re.IGNORECASE)
_ABOUT_TOOLS = re.compile(r"\btool|function.call", re.IGNORECASE)
_ABOUT_ONE_TOOL = re.compile(r"schema|tools\W+\d|tool_call", re.IGNORECASE)
_SHORT_ID_CHARACTERS = 9  # all that Mistral's templates take


@dataclass(frozen=True)
class ChatRequest:
    """What a caller asks of a chat server."""

    messages: Sequence[Message]
    sampling: Sampling
    tools: Tools
    extra_body: Mapping[str, Any]  # laid over the body. None removes a field


@dataclass(frozen=True)
class Dialect:
    """What one server takes, and how its model thinks."""

    refused: frozenset[str] = frozenset()  # fields that are left out
    limit_field: str = "max_tokens"
    effort: str = EFFORTS[0]
    sends_switches: bool = False
    thinks: bool = False  # whatever it is told
    starts_inside_thought: bool = False
    shape: int = 0  # of the history, as an index into `_SHAPES`
    # What past messages carry as `reasoning_content`: their own, their own or a blank, or nothing.
    past_reasoning: Literal["own", "all", "none"] = "own"
    signs_all_calls: bool = False

    @property
    def takes_tools(self) -> bool:
        return "tools" not in self.refused

    def body(self, model: str, request: ChatRequest, find: FindReasoning) -> JsonObject:
        """Write a request. Sampling options at their defaults are left to the server."""
        sampling = request.sampling
        body: JsonObject = {"model": model, "temperature": sampling.temperature}
        for name, value in vars(sampling).items():
            if value != _DEFAULT_SAMPLING[name]:
                body[name] = value
        if limit := body.pop("max_tokens", None):
            body[self.limit_field] = limit + THINKING_TOKENS if self.thinks else limit
        if not _THINKING_FIELDS & request.extra_body.keys():
            body["reasoning_effort"] = self.effort
            if self.sends_switches:
                body |= THINKING_SWITCHES
        if request.tools.specs and self.takes_tools:
            body["tools"] = [spec.to_dict() for spec in request.tools.specs]
            body["tool_choice"] = request.tools.choice
        body["stream_options"] = {"include_usage": True}
        body = {name: value for name, value in body.items() if name not in self.refused}
        body |= request.extra_body
        body = {name: value for name, value in body.items() if value is not None}
        return {"messages": self._history(request.messages, find), **body, "stream": True}

    def after_thinking(self, *, was_shown: bool) -> Self:
        """Return the dialect for a model that has just thought: other switches, or else room.

        The servers that hide their thoughts have no other switch.
        """
        if self.sends_switches or not was_shown:
            return replace(self, thinks=True)
        return replace(self, sends_switches=True)

    def after_refusal(
        self, failure: RemoteFailure, request: ChatRequest, body: JsonObject, known: Collection[str]
    ) -> Self | None:
        """Return a dialect that may mend what the server refused, or None if there is none.

        `known` are the fields that the server has accepted before.
        """
        if failure.status not in (400, 422, 500):  # llama.cpp's errors of template are 500
            return None
        said = failure.said
        ours = body.keys() - _REQUIRED - request.extra_body.keys()
        if failure.status != 500:
            mended = self._with_reasoning(said) or self._without_named_field(said, ours)
            if mended:
                return mended
        lacks_tools = _ABOUT_TOOLS.search(said) and not _ABOUT_ONE_TOOL.search(said)
        if lacks_tools and "tools" in body and "tools" not in known:
            return self._without("tools")
        plainer = self._with_plainer_history(request.messages)
        if plainer and _ABOUT_HISTORY.search(said):
            return plainer
        untried = [name for name in ours & _DISPENSABLE if name not in known]
        return self._without(*untried) if untried and failure.status != 500 else None

    def _with_reasoning(self, said: str) -> Self | None:
        if "thought_signature" in said and not self.signs_all_calls:
            return replace(self, signs_all_calls=True)
        if "reasoning_content" in said and self.past_reasoning != "none":
            return replace(self, past_reasoning="all" if self.past_reasoning == "own" else "none")
        return None

    def _without_named_field(self, said: str, ours: Collection[str]) -> Self | None:
        """Change or drop the first of our fields that an error names."""
        places = {name: re.search(rf"\b{name}\b", said) for name in ours}
        named = {name: place.start() for name, place in places.items() if place}
        if "reasoning_effort" in named:
            higher = EFFORTS[EFFORTS.index(self.effort) + 1 :]
            if higher and re.search(rf"\b{self.effort}\b|\blow\b", said):
                return replace(self, effort=higher[0])
            return self._without("reasoning_effort")
        if not named:
            return None
        first = min(named, key=named.__getitem__)
        if first == "max_tokens" and "max_completion_tokens" in said:
            return replace(self, limit_field="max_completion_tokens")
        return self._without(first)

    def _with_plainer_history(self, messages: Sequence[Message]) -> Self | None:
        sent = self._history(messages, lambda _: None)
        for shape in range(self.shape + 1, len(_SHAPES)):
            plainer = replace(self, shape=shape)
            if plainer._history(messages, lambda _: None) != sent:
                return plainer
        return None

    def _without(self, *names: str) -> Self:
        return replace(self, refused=self.refused.union(names))

    def _history(self, messages: Sequence[Message], find: FindReasoning) -> list[JsonObject]:
        """Write the messages, with the calls of one reply together again beside its reasoning."""
        if not self.takes_tools:
            messages = shapes.without_tools(messages)
        written: list[JsonObject] = []
        open_reply: tuple[Reasoning | None, JsonObject] = (None, {})  # only results follow it
        for message in _SHAPES[self.shape](messages):
            reasoning = find(message.calls[0].id) if message.calls else None
            data = self._message(message, reasoning)
            if reasoning and reasoning is open_reply[0] and not message.content:
                open_reply[1]["tool_calls"] += data["tool_calls"]
                continue
            if message.role != "tool":
                open_reply = (reasoning, data)
            written.append(data)
        return written

    def _message(self, message: Message, reasoning: Reasoning | None) -> JsonObject:
        data = message.to_dict()
        if message.role == "assistant" and self.past_reasoning == "all":
            data["reasoning_content"] = " "  # some servers take an empty one for missing
        if reasoning and self.past_reasoning != "none":
            data |= reasoning.message_fields
        for call in data.get("tool_calls", ()):
            if reasoning:
                call |= reasoning.call_fields.get(call["id"], {})
            elif self.signs_all_calls:
                call["extra_content"] = UNSIGNED
            if self.shape:
                call["id"] = _short_id(call["id"])
        if message.call_id and self.shape:
            data["tool_call_id"] = _short_id(message.call_id)
        return data


def _short_id(call_id: str) -> str:
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:_SHORT_ID_CHARACTERS]
