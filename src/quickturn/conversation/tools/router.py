"""The tool router."""

import json
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from cachetools import LRUCache

from quickturn.conversation.tools.arguments import (
    Parameter,
    find_arguments,
    parameters_of,
    says_only,
    spelled,
    write_arguments,
)
from quickturn.conversation.tools.embeddings import ExampleVectors, TextEmbeddings
from quickturn.conversation.tools.matching import (
    CLEAR_MARGIN,
    Match,
    asks_for,
    cues_of,
    named_by_verb,
    only_reads,
    ranked,
)
from quickturn.conversation.tools.phrases import (
    as_choice,
    confirmation,
    phrases_for,
    question_for,
    was_asked,
)
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import (
    MAX_CHARACTERS,
    Attempt,
    agrees,
    asks_again,
    attempts,
    content,
    negates,
    words,
)
from quickturn.models.chat import ChatModel, Finish, Message, Sampling, ToolCall, Tools
from quickturn.models.registry import ModelRegistry

# was: From a conversation to the tool calls that its last turn asks for, without a chat model.
#
# A decision depends on the messages alone, so a draft that is dropped leaves nothing behind.


MAX_ATTEMPTS, MAX_CLAUSES, MAX_QUESTIONS = 4, 8, 4
ASKING_CONFIDENCE = 0.6  # a weak match that also lacks an argument is no match


@dataclass(frozen=True)
class Intent:
    tool: Tool
    arguments: dict[str, Any]
    confidence: float
    unsure: bool = False  # the caller has yet to confirm it

    @property
    def call(self) -> ToolCall:
        return ToolCall(self.tool.name, json.dumps(self.arguments, ensure_ascii=False))

    @property
    def quotes_request(self) -> bool:
        return any(parameter.kind == "request" for parameter in parameters_of(self.tool))

    @property
    def missing(self) -> list[Parameter]:
        wanted = (p for p in parameters_of(self.tool) if p.required)
        return [parameter for parameter in wanted if parameter.name not in self.arguments]


@dataclass(frozen=True)
class Decision:
    intents: list[Intent] = field(default_factory=list)
    say: str | None = None  # in place of any call: a question about the one intent, or a reply

    @classmethod
    def of(cls, tool: Tool, arguments: dict[str, Any]) -> "Decision":
        return cls([Intent(tool, arguments, 1)])

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return () if self.say else tuple(intent.call for intent in self.intents)


class ToolRouter:
    def __init__(
        self,
        tools: Sequence[Tool],
        cues: dict[Tool, ExampleVectors],
        meanings: TextEmbeddings,
        writer: ChatModel | None,
    ) -> None:
        """`writer` is for the arguments that words do not give as they stand."""
        self._writer = writer
        self._written: LRUCache[tuple[str, ...], dict[str, Any]] = LRUCache(2 * MAX_QUESTIONS)
        self._tools = {tool.name: tool for tool in tools}
        self._cues = {tool: cues[tool] for tool in tools if tool in cues}
        self._meanings, self._phrases = meanings, phrases_for(meanings.language)

    async def prepare(self) -> None:
        for tool in self._tools.values():
            if tool not in self._cues:
                self._cues[tool] = await cues_of(tool, self._meanings)

    async def choose(self, messages: Sequence[Message], *, required: bool) -> Decision:
        decision = await self.decide(messages)
        if not required or decision.calls or not self._tools:
            return decision
        await self.prepare()
        text = next((m.content for m in reversed(messages) if m.role == "user"), "")
        standing = attempts(text)[-1].text or text[-MAX_CHARACTERS:]
        best = (await self._ranked(standing))[0]
        intent = _with_defaults(await self._intent(best, standing, standing))
        return Decision([await self._filled(intent, intent.missing, standing)])

    async def decide(
        self, messages: Sequence[Message], depth: int = 0, *, partial: bool = False
    ) -> Decision:
        """No chat model is run for a `partial` transcript."""
        if not (self._tools and messages and messages[-1].role == "user"):
            return Decision()
        await self.prepare()
        text, earlier = messages[-1].content, messages[:-1]
        open_intent, asked = await self._open_question(earlier, depth)
        if asks_again(text) and (last := asked or _last_words(earlier)):
            return Decision([open_intent] if open_intent else [], last)
        if open_intent and open_intent.missing:
            text = as_choice(text, open_intent.missing[0], asked)
        elif open_intent:
            if agrees(text, asked):
                return Decision([replace(open_intent, unsure=False)])
            if negates(text) and len(words(text)) < 4 and len(content(text)) < 3:
                return Decision(say=self._phrases.declined)
        intents = [open_intent] if open_intent else self._last_lookup(earlier)
        for attempt in attempts(text)[-MAX_ATTEMPTS:]:
            intents = await self._follow(attempt, intents)
        for index, intent in enumerate(map(_with_defaults, intents)):
            structures = [p for p in intent.missing if p.kind == "structure" and not partial]
            intents[index] = await self._filled(intent, structures, text[-MAX_CHARACTERS:])
        for intent in sorted(intents, key=lambda intent: only_reads(intent.tool)):
            if intent.missing and intent.confidence < ASKING_CONFIDENCE:
                return Decision()
            if missing := intent.missing:
                return Decision([intent], question_for(missing[0], self._phrases))
            if intent.unsure:
                return Decision(
                    [intent], confirmation(intent.tool, intent.arguments, self._phrases)
                )
        return Decision(intents)

    async def _filled(self, intent: Intent, wanted: list[Parameter], text: str) -> Intent:
        """What a model wrote may be invented, so it is read back before a side effect."""
        if not (wanted and self._writer):
            return intent
        if (key := (intent.tool.name, text, *(p.name for p in wanted))) not in self._written:
            self._written[key] = await write_arguments(self._writer, intent.tool, wanted, text)
        arguments = intent.arguments | self._written[key]
        return replace(intent, arguments=arguments, unsure=not only_reads(intent.tool))

    async def _open_question(
        self, earlier: Sequence[Message], depth: int
    ) -> tuple[Intent | None, str]:
        """What the assistant's last words asked about, if they were a question of ours."""
        asking = earlier and earlier[-1].role == "assistant"
        if asking and depth < MAX_QUESTIONS and not re.search(r"[.!。！]$", earlier[-1].content):
            before = await self.decide(earlier[:-1], depth + 1)
            if before.intents and before.say and was_asked(before.say, earlier[-1].content):
                return before.intents[0], before.say
        return None, ""

    def _last_lookup(self, earlier: Sequence[Message]) -> list[Intent]:
        """The last lookup, which "and savings?" repeats with another argument."""
        for index, message in reversed(list(enumerate(earlier))):
            # A turn that used a tool, such as a sign-in, has not changed the subject.
            beside = earlier[max(index - 1, 0) : index + 3]
            if message.role == "user" and all(other.role != "tool" for other in beside):
                break
            tool = self._tools.get(message.calls[-1].name) if message.calls else None
            if tool and only_reads(tool):
                return [Intent(tool, arguments_of(message.calls[-1]), 0.9)]
        return []

    async def _follow(self, attempt: Attempt, before: list[Intent]) -> list[Intent]:
        """What stands after this attempt: a request of its own, new arguments, or nothing."""
        if not attempt.clauses:
            return []
        if before and (amended := await self._amended(before[-1], attempt.text)):
            return [*before[:-1], amended]
        clauses = attempt.clauses[-MAX_CLAUSES:]
        whole = await self._match(attempt.text, attempt)
        matches = [await self._match(c.text, attempt) if content(c.text) else None for c in clauses]
        intents: list[Intent] = []
        for index, (clause, match) in enumerate(zip(clauses, matches, strict=True)):
            adds = clause.adds and bool(intents)
            repeats = adds and only_reads(intents[-1].tool) and _distinct_kinds(intents[-1].tool)
            if repeats and (amended := await self._amended(intents[-1], clause.text)):
                intents.append(amended)
            elif match and match.margin >= CLEAR_MARGIN * (not adds):
                # Without an "and", a later request replaces an earlier one.
                rest = ", ".join(other.text for other in clauses[index:])
                intent = await self._intent(match, clause.text, rest if intents else attempt.text)
                intents = [*intents, intent] if adds else [intent]
        if not intents and (found := [match for match in (whole, *matches) if match]):
            best = max(found, key=lambda match: match.margin)
            intents = [await self._intent(best, attempt.text, attempt.text)]
        if not intents and (tool := named_by_verb(self._tools.values(), attempt)):
            return [Intent(tool, {}, ASKING_CONFIDENCE, unsure=True)]
        if (
            len(intents) == 1
            and before
            and before[-1].tool is intents[0].tool
            and before[-1].missing
        ):
            intents = [replace(intents[0], arguments=before[-1].arguments | intents[0].arguments)]
        distinct = {(intent.tool, intent.call.arguments): intent for intent in intents}
        return [_judged(intent, attempt) for intent in distinct.values()]

    async def _ranked(self, text: str) -> list[Match]:
        return ranked(text, await self._meanings.vector(text), self._cues)

    async def _match(self, text: str, attempt: Attempt) -> Match | None:
        for match in await self._ranked(text):
            if match.margin <= 0:
                break
            if only_reads(match.tool):
                return match
            asked = asks_for(match.tool, attempt, text if parameters_of(match.tool) else "")
            if asked == "yes" or (asked == "maybe" and match.margin >= CLEAR_MARGIN):
                return match
        return None

    async def _intent(self, match: Match, clause: str, around: str) -> Intent:
        """The request's own clause has the last word on an argument."""
        tool = match.tool
        arguments = await find_arguments(tool, around, self._meanings)
        if clause != around and _distinct_kinds(tool):
            own = await find_arguments(tool, clause, self._meanings)
            arguments |= {
                p.name: own[p.name]
                for p in parameters_of(tool)
                if p.name in own and p.kind not in ("request", "code")
                if not str(arguments.get(p.name)).startswith(f"{own[p.name]},")  # Paris, Texas
            }
        return Intent(tool, arguments, match.confidence)

    async def _amended(self, intent: Intent, text: str) -> Intent | None:
        """The intent with new arguments, if the words hold those and nothing else."""
        tool, missing = intent.tool, {parameter.name for parameter in intent.missing}
        parameters = {p.name: p for p in parameters_of(tool)}
        asked = [p for p in parameters.values() if p.name in missing]
        found = await find_arguments(tool, text, self._meanings, asked)
        found = found or await find_arguments(tool, text, self._meanings)
        # Any words at all would pass for free text that was not asked for.
        found = {
            name: value
            for name, value in found.items()
            if name in missing or parameters[name].kind not in ("request", "words")
        }
        if not (found and says_only(text, found, self._meanings.language)):
            return None
        unsure = intent.unsure or (not only_reads(tool) and not missing)
        return replace(intent, arguments=intent.arguments | found, unsure=unsure)


def arguments_of(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _last_words(messages: Sequence[Message]) -> str:
    """The assistant's, unless they were cut short. A small model would not repeat them exactly."""
    said = messages[-1].content if messages and messages[-1].role == "assistant" else ""
    return said if said.endswith((*".!?。！？",)) else ""


def _distinct_kinds(tool: Tool) -> bool:
    """Else a clause alone does not say which argument it gives, as in "add 2 and 3"."""
    kinds = [parameter.kind for parameter in parameters_of(tool)]
    return len(set(kinds)) == len(kinds)


def _judged(intent: Intent, attempt: Attempt) -> Intent:
    if only_reads(intent.tool):
        return intent
    clear = asks_for(intent.tool, attempt, spelled(intent.arguments)) == "yes"
    return replace(intent, unsure=bool(intent.tool.confirm) or not clear)


def _with_defaults(intent: Intent) -> Intent:
    """Clients require choices, such as a unit, that they expect the model to make for the user."""
    guess = intent.tool.run is None and only_reads(intent.tool)
    defaults = {
        p.name: p.schema.get("default", *p.choices[:1])
        for p in intent.missing
        if "default" in p.schema or len(p.choices) == 1 or (guess and p.choices)
    }
    return replace(intent, arguments=intent.arguments | defaults)


async def reply_with_tools(
    models: ModelRegistry,
    messages: Sequence[Message],
    tools: Tools,
    chat: ChatModel,
    sampling: Sampling,
) -> AsyncGenerator[str | Finish]:
    if tools.specs and tools.choice != "none" and not chat.calls_tools:
        meanings = TextEmbeddings(models, next(iter(models.settings.languages), None))
        router = ToolRouter([Tool(spec, None) for spec in tools.specs], {}, meanings, chat)
        decision = await router.choose(messages, required=tools.choice == "required")
        if decision.say:
            yield decision.say
        if decision.say or decision.calls:
            yield Finish("stop", calls=decision.calls)
            return
    async with aclosing(chat.reply(messages, sampling, tools=tools)) as stream:
        async for piece in stream:
            yield piece
