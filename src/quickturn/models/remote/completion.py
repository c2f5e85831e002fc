"""Reads the chunks of a streamed chat completion."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from quickturn.models.chat import Finish, FinishReason, ToolCall
from quickturn.models.thoughts import ThoughtFilter
from quickturn.runtime.context import current_context

_MAX_COUNT = (1 << 31) - 1
_UNIQUE_ID_CHARACTERS = 16  # a shorter id, such as "call_0", may come again in another reply


@dataclass(eq=False)
class Reasoning:
    """What a server sent beside a reply's tool calls, and wants back with them."""

    message_fields: dict[str, Any] = field(default_factory=dict)
    call_fields: dict[str, dict[str, Any]] = field(default_factory=dict)  # by the call's id


class StreamedCompletion:
    """What the chunks of one reply have said so far."""

    def __init__(self, *, may_start_inside_thought: bool, max_pieces: int | None) -> None:
        """`max_pieces` ends an answer for which the server was given no exact limit."""
        self.reason: FinishReason | None = None
        self.has_answered = False
        self.is_cut = False
        self.has_counted_thought = False  # by its usage, whether or not it showed any
        self.reasoning = Reasoning()
        self._thoughts = ThoughtFilter(may_start_inside=may_start_inside_thought)
        self._pieces_left = max_pieces
        self._refusal = ""
        self._token_counts = (0, 0, 0)  # prompt, completion and cached
        self._calls: dict[object, dict[str, Any]] = {}

    @property
    def has_thought(self) -> bool:
        """Whether the server has shown a thought."""
        return self._thoughts.has_thought

    @property
    def is_used_up(self) -> bool:
        """Whether it reached its limit before any answer."""
        return self.reason == "length" and not self.has_answered

    def add(self, chunk: dict[str, Any]) -> Iterator[str]:
        """Take a chunk, and yield its answer's text, or "" for each part of a tool call."""
        if usage := chunk.get("usage"):
            self._token_counts = _token_counts(usage)
            details = usage.get("completion_tokens_details") or {}
            self.has_counted_thought = bool(details.get("reasoning_tokens"))
        for choice in chunk.get("choices") or ():
            for piece in self._add_delta(choice.get("delta") or {}):
                self.has_answered = True
                yield piece
            if reason := choice.get("finish_reason"):
                self.reason = reason if reason in ("length", "content_filter") else "stop"

    def rest(self) -> str:
        """Return the text that was held back in case it was a thought."""
        text = self._thoughts.rest(is_whole=self.reason == "stop" and not self._calls)
        self.has_answered = self.has_answered or bool(text)
        return text

    def finish(self) -> Finish:
        """Return how it ended. It has no calls if it may have been cut short."""
        assert self.reason
        reason = "content_filter" if self._refusal else self.reason
        calls = []
        for parts in self._calls.values() if reason == "stop" else ():
            if parts["name"]:
                calls.append(self._tool_call(parts))
        return Finish(reason, *self._token_counts, tuple(calls), refusal=self._refusal)

    def _add_delta(self, delta: dict[str, Any]) -> Iterator[str]:
        self._add_reasoning(delta)
        if text := self._thoughts.add(self._text_of(delta.get("content") or "")):
            yield text
            self._count_piece()
        if refusal := delta.get("refusal"):
            self._refusal += refusal
            yield refusal
        for part in delta.get("tool_calls") or ():
            self._add_call_part(part)
            yield ""

    def _add_reasoning(self, delta: dict[str, Any]) -> None:
        fields = self.reasoning.message_fields
        if thought := delta.get("reasoning_content"):
            fields["reasoning_content"] = fields.get("reasoning_content", "") + thought
        if details := delta.get("reasoning_details"):
            fields.setdefault("reasoning_details", []).extend(details)
        if str(thought or delta.get("reasoning") or "").strip():
            self._thoughts.note_thoughts_come_apart()

    def _text_of(self, content: Any) -> str:
        """Return a delta's text. Mistral's reasoning models send a list of typed parts."""
        if isinstance(content, str):
            return content
        if any(part["type"] == "thinking" for part in content):
            self._thoughts.note_thoughts_come_apart()
        return "".join(part["text"] for part in content if part["type"] == "text")

    def _count_piece(self) -> None:
        if self._pieces_left is not None:
            self._pieces_left -= 1
            self.is_cut = self._pieces_left <= 0

    def _add_call_part(self, part: dict[str, Any]) -> None:
        key = part.get("index", part.get("id"))  # some servers send each call whole, with no index
        call = self._calls.setdefault(key, {"name": "", "arguments": "", "id": ""})
        function = part.get("function") or {}
        call["name"] = call["name"] or str(function.get("name") or "")
        call["arguments"] += function.get("arguments") or ""
        if part.get("id"):
            call["id"] = str(part["id"])
        if part.get("extra_content"):  # Gemini's thought signature
            call["extra_content"] = part["extra_content"]

    def _tool_call(self, parts: dict[str, Any]) -> ToolCall:
        """Make a call. One that has reasoning to go back with it needs an id of its own."""
        call = ToolCall(parts["name"], parts["arguments"])
        has_signatures = any("extra_content" in each for each in self._calls.values())
        has_reasoning = has_signatures or bool(self.reasoning.message_fields)
        if len(parts["id"]) >= (_UNIQUE_ID_CHARACTERS if has_reasoning else 1):
            call = replace(call, id=parts["id"])
        if has_reasoning:
            kept = {name: parts[name] for name in parts.keys() & {"extra_content"}}
            self.reasoning.call_fields[call.id] = kept
        return call


def _token_counts(usage: dict[str, Any]) -> tuple[int, int, int]:
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    # The server takes all of our keys for one, so its cache would tell each of the others' prompts.
    context = current_context()
    if context.owner or context.has_key:
        cached = 0
    prompt = usage.get("prompt_tokens")
    completion = usage.get("completion_tokens")
    return _as_count(prompt), _as_count(completion), _as_count(cached)


def _as_count(tokens: Any) -> int:
    return min(max(int(tokens or 0), 0), _MAX_COUNT)
