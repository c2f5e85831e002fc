"""The text formats of a local chat model: messages to a prompt, and its output to text and calls.

A prompt goes through the model's own chat template, and nothing in a message can pass for a control
token. Tool calls are in the form that Qwen, Hermes and SmolLM3 share:

    <tool_call>{"name": "...", "arguments": {...}}</tool_call>

SmolLM2 writes a list of such objects between the same tags.
"""

import codecs
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from quickturn.models import shapes
from quickturn.models.chat import NO_TOOLS, Message, ToolCall, Tools, ToolSpec
from quickturn.models.llama.grammar import JsonGrammar, literal
from quickturn.models.llama.library import Llama
from quickturn.models.thoughts import closes_thought
from quickturn.runtime.errors import InputError, ModelError

CALL_OPENS = "<tool_call>"
CALL_CLOSES = "</tool_call>"
SMOLLM2_1_7B_WIDTH = "2048"

# What llama.cpp also assumes of a model that names no template.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
# Unicode non-characters, which no real text holds.
TOKEN_BREAK = "\ufdd0"  # the text on either side is tokenised separately
CURSOR = "\ufdd1"  # where an unfinished prompt stops
REPLY_START = "\ufdd2"  # where a past reply starts
_MARKS = re.compile(f"[{CURSOR}{REPLY_START}]")
_SHAPES = (shapes.alternating, shapes.ordered, shapes.plain)

_to_json = partial(json.dumps, ensure_ascii=False)


class ReplyDecoder:
    """Turns a reply's bytes into text, up to a stop string or the first tool call.

    It holds back half characters, and text that may become a stop string or open a call.
    """

    def __init__(self, stops: Sequence[str], *, takes_calls: bool) -> None:
        self._marks = [stop for stop in stops if stop]
        if takes_calls:
            self._marks.append(CALL_OPENS)
        self._takes_calls = takes_calls
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self.calls_text = ""  # all that was written from the first call on
        self.stopped = False

    def add(self, piece: bytes) -> str:
        """Take a token's bytes, and return the text that is now safe to show."""
        text = self._held + self._decoder.decode(piece)
        self._held = ""
        if self.calls_text:
            self.calls_text += text
            return ""
        found = [text.index(mark) for mark in self._marks if mark in text]
        if found:
            end = min(found)
            if self._takes_calls and text.startswith(CALL_OPENS, end):
                self.calls_text = text[end:]
            else:
                self.stopped = True
            return text[:end]
        for start in range(len(text)):
            if any(mark.startswith(text[start:]) for mark in self._marks):
                self._held = text[start:]
                return text[:start]
        return text

    def rest(self) -> str:
        """Return the text that is still held back, for when the reply has ended."""
        return self._held


def parse_calls(text: str) -> tuple[ToolCall, ...]:
    """Parse the tool calls in a text, leaving out any that is cut short or is not JSON."""
    calls = []
    start = text.find(CALL_OPENS)
    while start >= 0:
        end = start + len(CALL_OPENS)
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            opening = "[" if text[end:].lstrip().startswith("[") else "{"
            written, end = json.JSONDecoder().raw_decode(text, text.index(opening, end))
            for call in written if isinstance(written, list) else [written]:
                name = str(call["name"])
                arguments = call.get("arguments", {})
                if not isinstance(arguments, str):
                    arguments = json.dumps(arguments, ensure_ascii=False)
                calls.append(ToolCall(name, arguments))
        start = text.find(CALL_OPENS, end)
    return tuple(calls)


def call_grammar(specs: Sequence[ToolSpec]) -> str:
    """Return a grammar that allows exactly one call, of one of these tools."""
    grammar = JsonGrammar()
    # All the schemas stay alive together, because the grammar tells them apart by identity.
    schemas = [{"properties": {}, **spec.parameters, "type": "object"} for spec in specs]
    calls = []
    for spec, schema in zip(specs, schemas, strict=True):
        opening = f'{CALL_OPENS}\n{{"name": {json.dumps(spec.name)}, "arguments": '
        calls.append(f"{literal(opening)} {grammar.value(schema)}")
    closing = literal(f"}}\n{CALL_CLOSES}")
    return grammar.text(f"({' | '.join(calls)}) {closing}")


class ChatTemplate:
    """A model's Jinja chat template, run in a sandbox."""

    def __init__(self, model: Llama) -> None:
        self._model = model
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = _to_json  # Jinja's own escapes for HTML
        source = model.template or CHATML
        # Offered tools, it either calls one or refuses, so it must be asked again for an answer.
        self.only_calls = _is_large_smollm2(model)
        if self.only_calls:
            source = Path(__file__).with_name("smollm2_tools.jinja").read_text(encoding="utf-8")
        # Training-only markers that some templates keep.
        source = re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", source)
        try:
            self._template = jinja.from_string(source)
        except TemplateError as error:
            raise ModelError(f"The model's chat template cannot be read: {error}") from None
        # Matches the first character of any control token's name. "(?!)" matches nothing.
        names = "|".join(re.escape(name) for name in model.control_texts if len(name) > 1)
        self._control_start = re.compile(f"(?={names or '(?!)'}).", re.DOTALL)
        self._shapes = _SHAPES[self._first_shape() :]
        self._empty_thought, self._past_thought = self._ways_past_thinking()
        self.has_tools = self._writes_calls()

    def tokens(
        self,
        messages: Sequence[Message],
        tools: Tools = NO_TOOLS,
        *,
        unfinished: bool = False,
    ) -> list[int]:
        """Return the prompt for a reply or, if `unfinished`, up to where the last message stops."""
        reply_start = ""
        if messages[-1].unfinished and len(messages) > 1:
            reply_start = self._escape(messages[-1].content)
            messages = messages[:-1]
        if not self.has_tools:
            messages = shapes.without_tools(messages)
            tools = NO_TOOLS
        escaped = [replace(message, content=self._escape(message.content)) for message in messages]
        if unfinished:
            escaped[-1] = replace(escaped[-1], content=escaped[-1].content + CURSOR)
        text = self._prompt(escaped, tools).partition(CURSOR)[0] + reply_start
        if self._model.adds_bos and not text.startswith(self._model.bos_text):
            text = self._model.bos_text + text
        return [token for part in text.split(TOKEN_BREAK) for token in self._model.tokenize(part)]

    def _escape(self, text: str) -> str:
        """Break each control token's name in two, so that it is read as plain letters."""
        return self._control_start.sub(rf"\g<0>{TOKEN_BREAK}", _MARKS.sub("", text))

    def _escape_data(self, data: object) -> Any:
        return json.loads(self._escape(_to_json(data)))

    def _prompt(self, messages: Sequence[Message], tools: Tools) -> str:
        """Render the messages in the first shape that the template takes."""
        for shape in self._shapes[:-1]:
            with suppress(InputError):
                return self._render_without_thinking(shape(messages), tools)
        return self._render_without_thinking(self._shapes[-1](messages), tools)

    def _render_without_thinking(self, messages: Sequence[Message], tools: Tools) -> str:
        """Render a prompt whose reply starts at its answer, and which later prompts start with.

        Qwen3's template puts an empty thought before the new reply and none before past ones, so
        each reply would be read again. Here the past ones keep theirs.
        """
        if not self._empty_thought:
            return self._render(messages, tools) + self._past_thought
        marked = [
            replace(m, content=REPLY_START + m.content) if m.role == "assistant" else m
            for m in messages
        ]
        place = f"(?:{re.escape(self._empty_thought)})?{REPLY_START}\n?"
        return re.sub(place, lambda _: self._empty_thought, self._render(marked, tools))

    def _first_shape(self) -> int:
        """Return the first of `_SHAPES` in which the template leaves out no system message."""
        question = Message("user", "?")
        note = Message("system", CURSOR)
        later = [Message("system", "!"), question, Message("assistant", "."), note, question]
        for index, messages in enumerate([later, [note, question]]):
            with suppress(InputError):
                if CURSOR in self._render(messages):
                    return index
        return len(_SHAPES) - 1

    def _ways_past_thinking(self) -> tuple[str, str]:
        """Return the empty thought that the template ends with, and else what must follow it.

        R1's template opens a thought, and gpt-oss's leaves the model to choose a channel.
        """
        question = Message("user", "?")
        try:
            new = self._render([question])
            past = self._render([question, Message("assistant", CURSOR), question])
        except InputError:
            return "", ""
        past = past.partition(CURSOR)[0]
        if new.rstrip().endswith("<think>"):
            return "", "\n</think>\n\n"
        if new.startswith(past) and closes_thought(new.removeprefix(past)):
            return new.removeprefix(past), ""
        if past.startswith(new) and closes_thought(past.removeprefix(new)):
            return "", past.removeprefix(new)
        return "", ""

    def _writes_calls(self) -> bool:
        """Whether the template shows tools, and writes a call in the form that we can read."""
        call = ToolCall("probe", '{"a": 1}')
        messages = [Message("user", "?"), Message("assistant", "", (call,))]
        with suppress(InputError, TypeError):
            text = self._render(messages, Tools((ToolSpec(call.name, "Probes the template."),)))
            written = {(found.name, found.arguments) for found in parse_calls(text)}
            return "Probes the template." in text and (call.name, call.arguments) in written
        return False

    def _as_template_message(self, message: Message) -> dict[str, Any]:
        data = message.to_dict()
        if message.calls:
            for call in data["tool_calls"]:
                with suppress(ValueError):  # templates take arguments as an object
                    call["function"]["arguments"] = json.loads(call["function"]["arguments"])
            data["tool_calls"] = self._escape_data(data["tool_calls"])
        if message.call_id:
            data["tool_call_id"] = self._escape(message.call_id)
        return data

    def _render(self, messages: Sequence[Message], tools: Tools = NO_TOOLS) -> str:
        offered = {}
        if tools.specs:
            specs = self._escape_data([spec.to_dict() for spec in tools.specs])
            offered = {"tools": specs, "tool_choice": tools.choice}
        try:
            return self._template.render(
                **offered,
                messages=[self._as_template_message(message) for message in messages],
                add_generation_prompt=True,
                enable_thinking=False,
                bos_token=self._model.bos_text,
                eos_token=self._model.eos_text,
                raise_exception=_refuse,
                strftime_now=datetime.now().strftime,
            )
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses these messages: {error}") from None


def _is_large_smollm2(model: Llama) -> bool:
    """Whether it is SmolLM2-1.7B with its own template. The smaller ones cannot call tools."""
    source = model.template or ""
    is_smollm2 = "named SmolLM" in source and "tools" not in source
    return is_smollm2 and model.metadata("llama.embedding_length") == SMOLLM2_1_7B_WIDTH


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
