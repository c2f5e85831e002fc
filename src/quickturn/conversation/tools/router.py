"""The tool router: the calls that a conversation's last turn asks for, without a chat model.

A decision depends on the messages alone, so a draft that is dropped leaves nothing behind.
"""

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, Self

from cachetools import LRUCache

from quickturn.conversation.tools.arguments import (
    ToolParameter,
    describe_arguments,
    find_arguments,
    parameters_of,
    says_only,
    write_arguments,
)
from quickturn.conversation.tools.embeddings import ExampleVectors, TextEmbeddings
from quickturn.conversation.tools.matching import (
    CLEAR_MARGIN,
    ToolMatch,
    action_named_by_verb,
    asks_for,
    embed_tool,
    only_reads,
    rank_tools,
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
    MAX_TURN_CHARACTERS,
    RequestAttempt,
    agrees,
    asks_again,
    attempts,
    content_words,
    negates,
    words,
)
from quickturn.models.chat import ChatModel, Finish, Message, Sampling, ToolCall, Tools
from quickturn.models.registry import ModelRegistry
from quickturn.text.sentences import QUESTION_MARKS, SENTENCE_MARKS

MAX_ATTEMPTS = 4
MAX_CLAUSES = 8
MAX_QUESTIONS = 4  # about one request
ASKING_CONFIDENCE = 0.6  # a weak match that also lacks an argument is no match
FOLLOW_UP_CONFIDENCE = 0.9  # in "and savings?", which repeats the last lookup
_STATEMENT_MARKS = tuple(mark for mark in SENTENCE_MARKS if mark not in QUESTION_MARKS)


@dataclass(frozen=True)
class Intent:
    """A tool that the caller seems to want, with the arguments that they have given so far."""

    tool: Tool
    arguments: dict[str, Any]
    confidence: float
    needs_confirmation: bool = False

    @property
    def call(self) -> ToolCall:
        """A call for it, with a new id each time."""
        return ToolCall(self.tool.name, json.dumps(self.arguments, ensure_ascii=False))

    @property
    def quotes_request(self) -> bool:
        """Whether one of its arguments is the caller's whole request."""
        return any(parameter.kind == "request" for parameter in parameters_of(self.tool))

    @property
    def missing(self) -> list[ToolParameter]:
        """The required parameters that have no argument yet."""
        required = [parameter for parameter in parameters_of(self.tool) if parameter.required]
        return [parameter for parameter in required if parameter.name not in self.arguments]


@dataclass(frozen=True)
class ToolDecision:
    """What to do about a turn. With neither intents nor words, the chat model answers it."""

    intents: list[Intent] = field(default_factory=list)
    say: str | None = None  # in place of any call: a question about the one intent, or a reply

    @classmethod
    def to_call(cls, tool: Tool, arguments: dict[str, Any]) -> Self:
        """Return the decision to make one call, of which there is no doubt."""
        return cls([Intent(tool, arguments, confidence=1)])

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return () if self.say else tuple(intent.call for intent in self.intents)


class ToolRouter:
    """Chooses among some tools by embeddings and wording, and asks for what a call still lacks."""

    def __init__(
        self,
        tools: Sequence[Tool],
        vectors: dict[Tool, ExampleVectors],
        embeddings: TextEmbeddings,
        writer: ChatModel | None,
    ) -> None:
        """`vectors` has the tools that are embedded already. `writer` writes lists and objects."""
        self._tools = {tool.name: tool for tool in tools}
        self._vectors = {tool: vectors[tool] for tool in tools if tool in vectors}
        self._embeddings = embeddings
        self._phrases = phrases_for(embeddings.language)
        self._writer = writer
        self._written: LRUCache[tuple[str, ...], dict[str, Any]] = LRUCache(2 * MAX_QUESTIONS)

    async def prepare(self) -> None:
        """Embed the tools that are not embedded yet."""
        for tool in self._tools.values():
            if tool not in self._vectors:
                self._vectors[tool] = await embed_tool(tool, self._embeddings)

    async def choose(self, messages: Sequence[Message], *, required: bool) -> ToolDecision:
        """Decide, and if a call is `required`, make the likeliest one whatever the turn says."""
        decision = await self.decide(messages)
        if not required or decision.calls or not self._tools:
            return decision
        await self.prepare()
        said = [message.content for message in messages if message.role == "user"]
        text = said[-1] if said else ""
        request = attempts(text)[-1].text or text[-MAX_TURN_CHARACTERS:]
        best = (await self._rank(request))[0]
        intent = _with_defaults(await self._intent_for(best, request, request))
        return ToolDecision([await self._with_written(intent, intent.missing, request)])

    async def decide(
        self, messages: Sequence[Message], depth: int = 0, *, partial: bool = False
    ) -> ToolDecision:
        """Decide about the last message, if it is the user's.

        No chat model is run for a `partial` transcript. `depth` is for `_open_question`.
        """
        if not (self._tools and messages and messages[-1].role == "user"):
            return ToolDecision()
        await self.prepare()
        text = messages[-1].content
        earlier = messages[:-1]

        open_intent, question = await self._open_question(earlier, depth)
        last_words = question or _whole_last_reply(earlier)
        if last_words and asks_again(text):  # a small model would not repeat them exactly
            return ToolDecision([open_intent] if open_intent else [], say=last_words)
        if open_intent and open_intent.missing:
            text = as_choice(text, open_intent.missing[0], question)
        elif open_intent and agrees(text, question):
            return ToolDecision([replace(open_intent, needs_confirmation=False)])
        elif open_intent and _is_short_no(text):
            return ToolDecision(say=self._phrases.declined)

        intents = [open_intent] if open_intent else self._last_lookup(earlier)
        for attempt in attempts(text)[-MAX_ATTEMPTS:]:
            intents = await self._apply_attempt(attempt, intents)
        filled = []
        for intent in intents:
            intent = _with_defaults(intent)
            if not partial:
                wanted = [
                    parameter for parameter in intent.missing if parameter.kind == "structure"
                ]
                intent = await self._with_written(intent, wanted, text[-MAX_TURN_CHARACTERS:])
            filled.append(intent)
        return self._call_or_ask(filled)

    def _call_or_ask(self, intents: list[Intent]) -> ToolDecision:
        """Make the calls, unless one needs an argument or a yes. Actions are asked about first."""
        for intent in sorted(intents, key=lambda intent: only_reads(intent.tool)):
            missing = intent.missing
            if missing and intent.confidence < ASKING_CONFIDENCE:
                return ToolDecision()
            if missing:
                return ToolDecision([intent], say=question_for(missing[0], self._phrases))
            if intent.needs_confirmation:
                question = confirmation(intent.tool, intent.arguments, self._phrases)
                return ToolDecision([intent], say=question)
        return ToolDecision(intents)

    async def _with_written(self, intent: Intent, wanted: list[ToolParameter], text: str) -> Intent:
        """Have the model write arguments. They may be invented, so an action reads them back."""
        if not (wanted and self._writer):
            return intent
        key = (intent.tool.name, text, *(parameter.name for parameter in wanted))
        if key not in self._written:
            self._written[key] = await write_arguments(self._writer, intent.tool, wanted, text)
        arguments = intent.arguments | self._written[key]
        return replace(intent, arguments=arguments, needs_confirmation=not only_reads(intent.tool))

    async def _open_question(
        self, earlier: Sequence[Message], depth: int
    ) -> tuple[Intent | None, str]:
        """Return the intent that the assistant's last words asked about, and that question.

        Nothing is remembered, so this decides the turn before once more.
        """
        if not (earlier and earlier[-1].role == "assistant" and depth < MAX_QUESTIONS):
            return None, ""
        played = earlier[-1].content
        if played.endswith(_STATEMENT_MARKS):  # a question that was cut off ends in no mark
            return None, ""
        before = await self.decide(earlier[:-1], depth + 1)
        if before.intents and before.say and was_asked(before.say, played):
            return before.intents[0], before.say
        return None, ""

    def _last_lookup(self, earlier: Sequence[Message]) -> list[Intent]:
        """Return the last lookup, if any, which "and savings?" repeats with another argument."""
        for index, message in reversed(list(enumerate(earlier))):
            # A turn that used a tool, such as a sign-in, has not changed the subject.
            beside = earlier[max(index - 1, 0) : index + 3]
            if message.role == "user" and all(other.role != "tool" for other in beside):
                break
            tool = self._tools.get(message.calls[-1].name) if message.calls else None
            if tool and only_reads(tool):
                return [Intent(tool, arguments_of(message.calls[-1]), FOLLOW_UP_CONFIDENCE)]
        return []

    async def _apply_attempt(self, attempt: RequestAttempt, before: list[Intent]) -> list[Intent]:
        """Return what stands after an attempt: a request of its own, new arguments, or nothing."""
        if not attempt.clauses:
            return []
        last = before[-1] if before else None
        amended = await self._amended(last, attempt.text) if last else None
        if amended:
            return [*before[:-1], amended]

        intents = await self._requests_in(attempt)
        if not intents:
            tool = action_named_by_verb(self._tools.values(), attempt)
            return [Intent(tool, {}, ASKING_CONFIDENCE, needs_confirmation=True)] if tool else []
        if len(intents) == 1 and last and last.tool is intents[0].tool and last.missing:
            # The caller has made the request again, in answer to our question about it.
            intents = [replace(intents[0], arguments=last.arguments | intents[0].arguments)]
        distinct = {(intent.tool, intent.call.arguments): intent for intent in intents}
        return [_checked(intent, attempt) for intent in distinct.values()]

    async def _requests_in(self, attempt: RequestAttempt) -> list[Intent]:
        """Match each clause with a tool or, failing that, take the attempt's best weak match."""
        clauses = attempt.clauses[-MAX_CLAUSES:]
        weak_matches = [await self._match(attempt.text, attempt)]
        intents: list[Intent] = []
        for index, clause in enumerate(clauses):
            match = await self._match(clause.text, attempt) if content_words(clause.text) else None
            weak_matches.append(match)
            adds = clause.adds and bool(intents)
            if adds and only_reads(intents[-1].tool) and _has_distinct_kinds(intents[-1].tool):
                repeated = await self._amended(intents[-1], clause.text)  # "and in Rome"
                if repeated:
                    intents.append(repeated)
                    continue
            if match and (adds or match.margin >= CLEAR_MARGIN):
                rest = ", ".join(other.text for other in clauses[index:])
                intent = await self._intent_for(
                    match, clause.text, rest if intents else attempt.text
                )
                # Without an "and", a later request replaces an earlier one.
                intents = [*intents, intent] if adds else [intent]

        found = [match for match in weak_matches if match]
        if intents or not found:
            return intents
        best = max(found, key=lambda match: match.margin)
        return [await self._intent_for(best, attempt.text, attempt.text)]

    async def _rank(self, text: str) -> list[ToolMatch]:
        return rank_tools(text, await self._embeddings.vector(text), self._vectors)

    async def _match(self, text: str, attempt: RequestAttempt) -> ToolMatch | None:
        """Return the nearest tool that is a lookup, or an action that the words ask for."""
        for match in await self._rank(text):
            if match.margin <= 0:
                break
            if only_reads(match.tool):
                return match
            asked = asks_for(match.tool, attempt, text if parameters_of(match.tool) else "")
            if asked == "yes" or (asked == "maybe" and match.margin >= CLEAR_MARGIN):
                return match
        return None

    async def _intent_for(self, match: ToolMatch, clause: str, around: str) -> Intent:
        """Find a match's arguments in the words around it. Its own clause has the last word."""
        tool = match.tool
        arguments = await find_arguments(tool, around, self._embeddings)
        if clause == around or not _has_distinct_kinds(tool):
            return Intent(tool, arguments, match.confidence)
        in_clause = await find_arguments(tool, clause, self._embeddings)
        for parameter in parameters_of(tool):
            name = parameter.name
            if name not in in_clause or parameter.kind in ("request", "code"):
                continue
            is_cut_at_comma = str(arguments.get(name)).startswith(f"{in_clause[name]},")
            if not is_cut_at_comma:  # as "Paris, Texas" would be
                arguments[name] = in_clause[name]
        return Intent(tool, arguments, match.confidence)

    async def _amended(self, intent: Intent, text: str) -> Intent | None:
        """Return the intent with new arguments, if the words hold those and nothing else."""
        tool = intent.tool
        missing = intent.missing
        found = await find_arguments(tool, text, self._embeddings, asked=missing)
        found = found or await find_arguments(tool, text, self._embeddings)
        # Any words at all would pass for free text that was not asked for.
        for parameter in parameters_of(tool):
            if parameter.kind in ("request", "words") and parameter not in missing:
                found.pop(parameter.name, None)
        if not (found and says_only(text, found, self._embeddings.language)):
            return None
        changes_action = not only_reads(tool) and not missing
        return replace(
            intent,
            arguments=intent.arguments | found,
            needs_confirmation=intent.needs_confirmation or changes_action,
        )


async def reply_with_tools(
    models: ModelRegistry,
    messages: Sequence[Message],
    tools: Tools,
    chat: ChatModel,
    sampling: Sampling,
) -> AsyncGenerator[str | Finish]:
    """Stream a reply with a client's tools on offer. The router calls them if the model cannot."""
    if tools.specs and tools.choice != "none" and not chat.calls_tools:
        languages = models.settings.languages
        embeddings = TextEmbeddings(models, languages[0] if languages else None)
        router = ToolRouter([Tool(spec, None) for spec in tools.specs], {}, embeddings, chat)
        decision = await router.choose(messages, required=tools.choice == "required")
        if decision.say:
            yield decision.say
        if decision.say or decision.calls:
            yield Finish("stop", calls=decision.calls)
            return
    async with aclosing(chat.reply(messages, sampling, tools=tools)) as stream:
        async for piece in stream:
            yield piece


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Parse a call's arguments. There are none if the model did not write a JSON object."""
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _whole_last_reply(messages: Sequence[Message]) -> str:
    """The last message, if it is the assistant's and was not cut short."""
    said = messages[-1].content if messages and messages[-1].role == "assistant" else ""
    return said if said.endswith(tuple(SENTENCE_MARKS)) else ""


def _is_short_no(text: str) -> bool:
    """Whether the text refuses, and is too short to hold a correction."""
    return negates(text) and len(words(text)) < 4 and len(content_words(text)) < 3


def _has_distinct_kinds(tool: Tool) -> bool:
    """Whether a clause alone shows which argument it gives. In "add 2 and 3" it does not."""
    kinds = [parameter.kind for parameter in parameters_of(tool)]
    return len(set(kinds)) == len(kinds)


def _checked(intent: Intent, attempt: RequestAttempt) -> Intent:
    """Have an action confirmed if its tool wants that, or the words do not clearly ask for it."""
    if only_reads(intent.tool):
        return intent
    is_clear = asks_for(intent.tool, attempt, describe_arguments(intent.arguments)) == "yes"
    return replace(intent, needs_confirmation=bool(intent.tool.confirm) or not is_clear)


def _with_defaults(intent: Intent) -> Intent:
    """Fill in the missing arguments that are not worth a question.

    Clients require choices, such as a unit, that they expect the model to make for the user.
    """
    may_guess = intent.tool.run is None and only_reads(intent.tool)
    arguments = dict(intent.arguments)
    for parameter in intent.missing:
        if "default" in parameter.schema:
            arguments[parameter.name] = parameter.schema["default"]
        elif len(parameter.choices) == 1 or (may_guess and parameter.choices):
            arguments[parameter.name] = parameter.choices[0]
    return replace(intent, arguments=arguments)
