"""Messages to tokens and back."""

import codecs
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from quickturn.models.chat import Message, ToolCall, ToolSpec
from quickturn.models.llama.grammar import JsonGrammar, literal
from quickturn.models.llama.library import Llama
from quickturn.runtime.errors import InputError, ModelError

# was: A local model's bytes as text, up to a stop string, and the tool calls written into it.
#
# Calls are in the form that Qwen, Hermes and SmolLM3 share:
# <tool_call>{"name": "...", "arguments": {...}}</tool_call>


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


# What llama.cpp also assumes of a model that names no template.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
# Unicode non-characters, which no real text holds.
TOKEN_BREAK, CURSOR = "\ufdd0", "\ufdd1"
# Follows the user's words, so that what was read ahead of them still holds.
RESULT_NOTE = "Data: {}"

_to_json = partial(json.dumps, ensure_ascii=False)


class ChatTemplate:
    def __init__(self, model: Llama) -> None:
        self._model = model
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = _to_json  # Jinja's own escapes for HTML
        # Training-only markers that some templates keep.
        source = re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", model.template or CHATML)
        try:
            self._template = jinja.from_string(source)
        except TemplateError as error:
            raise ModelError(f"The model's chat template cannot be read: {error}") from None
        names = "|".join(re.escape(name) for name in model.control_texts if len(name) > 1)
        self._control_start = re.compile(f"(?={names or '(?!)'}).", re.DOTALL)
        try:
            self._has_system = CURSOR in self._render(
                [Message("system", CURSOR), Message("user", "")]
            )
        except InputError:
            self._has_system = False
        self.has_tools = self._writes_calls()

    def tokens(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        *,
        unfinished: bool = False,
    ) -> list[int]:
        """The prompt for a reply or, if the last message is `unfinished`, up to where it stops."""
        begun = ""
        if messages[-1].unfinished and len(messages) > 1:
            messages, begun = messages[:-1], self._defuse(messages[-1].content)
        if not self.has_tools:
            messages, tools = _without_tools(messages), ()
        safe = [replace(message, content=self._defuse(message.content)) for message in messages]
        if not self._has_system:
            safe = [replace(m, role="user") if m.role == "system" else m for m in safe]
        if unfinished:
            safe[-1] = replace(safe[-1], content=safe[-1].content + CURSOR)
        text = self._render(_alternating(safe), tools).partition(CURSOR)[0] + begun
        if self._model.adds_bos and not text.startswith(self._model.bos_text):
            text = self._model.bos_text + text
        return [token for part in text.split(TOKEN_BREAK) for token in self._model.tokenize(part)]

    def _defuse(self, text: str) -> str:
        """Break each control token's name in two, so that it is read as its letters."""
        return self._control_start.sub(rf"\g<0>{TOKEN_BREAK}", text.replace(CURSOR, ""))

    def _defused_data(self, data: object) -> Any:
        return json.loads(self._defuse(_to_json(data)))

    def _writes_calls(self) -> bool:
        """Whether the template shows tools, and writes a call in the form that we can read."""
        call = ToolCall("probe", '{"a": 1}')
        messages = [Message("user", "?"), Message("assistant", "", (call,))]
        with suppress(InputError, TypeError):
            text = self._render(messages, [ToolSpec(call.name, "Probes the template.")])
            written = {(found.name, found.arguments) for found in parse_calls(text)}
            return "Probes the template." in text and (call.name, call.arguments) in written
        return False

    def _spelled(self, message: Message) -> dict[str, Any]:
        spelled = message.spelled()
        if message.calls:
            for call in spelled["tool_calls"]:
                with suppress(ValueError):  # templates take arguments as an object
                    call["function"]["arguments"] = json.loads(call["function"]["arguments"])
            spelled["tool_calls"] = self._defused_data(spelled["tool_calls"])
        if message.call_id:
            spelled["tool_call_id"] = self._defuse(message.call_id)
        return spelled

    def _render(self, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()) -> str:
        offered = {"tools": self._defused_data([t.spelled() for t in tools])} if tools else {}
        try:
            return self._template.render(
                **offered,
                messages=[self._spelled(message) for message in messages],
                add_generation_prompt=True,
                enable_thinking=False,
                bos_token=self._model.bos_text,
                eos_token=self._model.eos_text,
                raise_exception=_refuse,
                strftime_now=datetime.now().strftime,
            )
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses these messages: {error}") from None


def _without_tools(messages: Sequence[Message]) -> list[Message]:
    """For a model that knows no tools, a result is a quotation under the user's words."""
    return [
        Message("user", RESULT_NOTE.format(_quoted(m.content)))
        if m.role == "tool"
        else Message(m.role, m.content)
        for m in messages
        if m.content or not m.calls
    ]


def _quoted(result: str) -> str:
    """One line of JSON, so that nothing in a result can pass for the user's words."""
    with suppress(ValueError, RecursionError):
        return _to_json(json.loads(result))
    return _to_json(result)


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Many templates refuse two messages in a row from one side, which a barge-in can leave."""
    runs = groupby(messages, key=lambda message: (message.role, message.call_id))
    return [
        Message(
            role,
            "\n".join(m.content for m in run if m.content or not m.calls),
            tuple(call for message in run for call in message.calls),
            call_id,
        )
        for (role, call_id), run in ((key, list(run)) for key, run in runs)
    ]


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
