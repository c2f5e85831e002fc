"""A local model's bytes as text, up to a stop string, and the tool calls written into it.

Calls are in the form that Qwen, Hermes and SmolLM3 share:
<tool_call>{"name": "...", "arguments": {...}}</tool_call>
"""

import codecs
import json
from collections.abc import Sequence
from contextlib import suppress

from quickturn.models.chat.grammar import JsonGrammar, literal
from quickturn.models.chat.model import ToolCall, ToolSpec

CALL_OPENS, CALL_CLOSES = "<tool_call>", "</tool_call>"


class ReplyDecoder:
    """Holds back half characters, and what may become a stop string or open a call."""

    def __init__(self, stops: Sequence[str], *, takes_calls: bool) -> None:
        self._marks = [stop for stop in stops if stop] + [CALL_OPENS] * takes_calls
        self._takes_calls = takes_calls
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = self.calls_text = ""
        self.stopped = False

    def add(self, piece: bytes) -> str:
        text, self._held = self._held + self._decoder.decode(piece), ""
        if self.calls_text:
            self.calls_text += text
            return ""
        if found := [text.index(mark) for mark in self._marks if mark in text]:
            if self._takes_calls and text.startswith(CALL_OPENS, min(found)):
                self.calls_text = text[min(found) :]
            else:
                self.stopped = True
            return text[: min(found)]
        starts = (i for i in range(len(text)) if any(m.startswith(text[i:]) for m in self._marks))
        safe = next(starts, len(text))
        self._held = text[safe:]
        return text[:safe]

    def rest(self) -> str:
        return self._held


def parse_calls(text: str) -> tuple[ToolCall, ...]:
    """A call that is cut short or is no JSON is left out."""
    calls, start = [], text.find(CALL_OPENS)
    while start >= 0:
        end = start + len(CALL_OPENS)
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            call, end = json.JSONDecoder().raw_decode(text, text.index("{", end))
            arguments = call.get("arguments", {})
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False)
            calls.append(ToolCall(str(call["name"]), arguments))
        start = text.find(CALL_OPENS, end)
    return tuple(calls)


def call_grammar(specs: Sequence[ToolSpec]) -> str:
    """Exactly one call, of one of these tools."""
    grammar = JsonGrammar()
    schemas = [{"properties": {}, **spec.parameters, "type": "object"} for spec in specs]
    heads = [f'{CALL_OPENS}\n{{"name": {json.dumps(spec.name)}, "arguments": ' for spec in specs]
    calls = " | ".join(
        f"{literal(head)} {grammar.value(schema)}"
        for head, schema in zip(heads, schemas, strict=True)
    )
    return grammar.text(f"({calls}) " + literal(f"}}\n{CALL_CLOSES}"))
