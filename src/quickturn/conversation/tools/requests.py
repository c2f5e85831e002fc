"""The requests in a turn: which tools its words ask for, and with which arguments."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from cachetools import LRUCache

from quickturn.conversation.tools.answers import judge_clause
from quickturn.conversation.tools.arguments import (
    ParameterKind,
    Reading,
    ToolParameter,
    describe_arguments,
    find_arguments,
    parameters_of,
    says_only,
    with_values_masked,
    write_arguments,
)
from quickturn.conversation.tools.embeddings import (
    DESCRIPTION_FLOOR,
    ExampleVectors,
    TextEmbeddings,
)
from quickturn.conversation.tools.forms import (
    Forms,
    Intent,
    intent_of,
)
from quickturn.conversation.tools.matching import (
    CLEAR_MARGIN,
    EXAMPLE_MARGIN,
    ToolMatch,
    action_named_by_verb,
    asks_for,
    embed_tool,
    margin_for,
    only_reads,
    rank_tools,
    verbs_of,
)
from quickturn.conversation.tools.meaning import meaning_of, scores_of
from quickturn.conversation.tools.readiness import load_parsers
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import (
    MAX_TURN_CHARACTERS,
    RequestAttempt,
    attempts,
    content_words,
    is_past_of,
    negates,
    slot_values,
    split_clauses,
    words,
)
from quickturn.models.chat import ChatModel, Message
from quickturn.text.sentences import is_question, split_sentences

MAX_ATTEMPTS = 4
MAX_CLAUSES = 8
MAX_MASKED_TOOLS = 3
MIN_QUESTION_WORDS = 2
BUSINESS_SCORE = 0.35  # of a question that only the documents or the prompt could answer
CHAT_SCORE = 0.8  # of one that they would not
MAX_PROMPT_SENTENCES = 100
ASKING_CONFIDENCE = 0.6  # a weak match that also lacks an argument is no match
AGAIN_CONFIDENCE = 0.85  # to start a task that has been done in this conversation
FOLLOW_UP_CONFIDENCE = 0.9  # in "and savings?", which repeats the last lookup
HINT_MARGIN = -0.12  # words this close to a task get an offer of it
OFFER_MARGIN = -0.05  # the same, for an action without `confirm`
SUBJECT_MARGIN = -0.22  # words this close to a help document or a task are on its subject
PROPOSAL_SCORE = 0.6
# A caller gives these anywhere in a turn, and they pull its embedding away from any example's.
_DETAIL_KINDS: tuple[ParameterKind, ...] = ("date", "time", "person", "code")
_CALENDAR_KINDS: tuple[ParameterKind, ...] = ("date", "time")
_OFFERED_KINDS: tuple[ParameterKind, ...] = (*_DETAIL_KINDS, "choice", "number")
MAX_WRITTEN = 12  # sets of arguments that are kept, since a replay asks for them again


class RequestFinder:
    """Matches a caller's words with some tools, by embeddings and wording."""

    def __init__(
        self,
        tools: Sequence[Tool],
        vectors: dict[Tool, ExampleVectors],
        embeddings: TextEmbeddings,
        writer: ChatModel | None,
        today: Callable[[], date],
    ) -> None:
        """`writer` is the chat model, if it cannot call tools itself."""
        self._vectors = {tool: vectors[tool] for tool in tools if tool in vectors}
        self._tools = {tool.name: tool for tool in tools}
        self._embeddings = embeddings
        self._writer = writer
        self._today = today
        self._written: LRUCache[tuple[str, ...], dict[str, Any]] = LRUCache(MAX_WRITTEN)

    async def prepare(self) -> None:
        """Embed the tools that are not embedded yet."""
        for tool in self._tools.values():
            if tool not in self._vectors:
                await load_parsers(tool, self._embeddings)
                self._vectors[tool] = await embed_tool(tool, self._embeddings)

    async def find(
        self, text: str, forms: Forms, earlier: Sequence[Message], *, is_partial: bool
    ) -> list[Intent]:
        """Return what words ask for. No chat model is run for a partial transcript."""
        intents = [] if forms else self._last_lookup(earlier)
        for attempt in attempts(text)[-MAX_ATTEMPTS:]:
            intents = await self._apply_attempt(attempt, intents)
        filled = []
        for intent in intents:
            is_new = all(form.intent.tool is not intent.tool for form in forms)
            is_done = is_new and _is_read_back(intent.tool) and _was_called(intent.tool, earlier)
            if is_done and intent.confidence < AGAIN_CONFIDENCE:  # "So my visit is on Tuesday"
                continue
            intent = _with_defaults(await self._with_details(intent, text, forms))
            if not is_partial:
                wanted = [each for each in intent.missing if each.kind == "structure"]
                intent = await self.with_written(intent, wanted, text[-MAX_TURN_CHARACTERS:])
            filled.append(intent)
        return filled

    async def likeliest(self, text: str) -> Intent:
        """Return the nearest tool's intent, whatever the words say, with all its arguments."""
        await self.prepare()
        request = attempts(text)[-1].text or text[-MAX_TURN_CHARACTERS:]
        best = (await self._rank(request))[0]
        intent = _with_defaults(await self._intent_for(best, request, request))
        return await self.with_written(intent, intent.missing, request)

    async def other_tools_margin(self, tool: Tool, text: str) -> float:
        """Return how well words match any tool but this one."""
        others = [match.margin for match in await self._rank(text) if match.tool is not tool]
        return max(others, default=-1)

    async def hinted_task(self, text: str, earlier: Sequence[Message]) -> Intent | None:
        """Return the task that words are close to without asking for it, so that it is offered.

        A small model would talk on about it, and never start its form.
        """
        tried = attempts(text)
        has_tasks = any(map(_has_form, self._tools.values()))
        if not (has_tasks and tried[-1].clauses):  # it is empty after a "never mind"
            return None
        clauses = [clause.text for attempt in tried for clause in attempt.clauses]
        for clause in clauses[-MAX_CLAUSES:]:
            tool = None if negates(clause) else await self._task_near(clause, earlier)
            if tool:
                reading = replace(self._reading(tool), kinds=_OFFERED_KINDS)
                given = await find_arguments(tool, clause, reading)
                given = given if _has_distinct_kinds(tool) else {}
                return await self._with_details(Intent(tool, given), text, ())
        return None

    async def _task_near(self, clause: str, earlier: Sequence[Message]) -> Tool | None:
        """Return the task that a clause comes close to, or puts a detail forward for."""
        matches = await self._rank(clause)
        if not is_question(clause):
            matches = [match for match in matches if not match.tool.vectors]
        tasks = [match for match in matches if _is_task(match)]
        is_about_task = bool(tasks) and tasks[0] is matches[0]
        said = words(clause)
        # "Is it booked?" may be closer to "cancel my booking" than to any request to book.
        named = [task for task in tasks if any(is_past_of(verbs_of(task.tool), w) for w in said)]
        for place, task in enumerate((named or tasks)[:MAX_MASKED_TOOLS]):
            has_verb = not verbs_of(task.tool).isdisjoint(said)
            if _was_called(task.tool, earlier) and not has_verb:
                continue
            is_near = is_about_task and not place and (task.margin >= HINT_MARGIN or has_verb)
            if named or is_near or await self._proposes_details(task, clause):
                return task.tool
        return None

    async def _proposes_details(self, task: ToolMatch, clause: str) -> bool:
        """Whether a clause puts a date or the like forward. "Have a nice Friday" does not.

        Far from the task's subject, only a date or a time does, and only beyond doubt.
        """
        is_on_subject = task.margin >= SUBJECT_MARGIN
        kinds = _DETAIL_KINDS if is_on_subject else _CALENDAR_KINDS
        reading = replace(self._reading(task.tool), kinds=kinds)
        masked = await with_values_masked(task.tool, clause, reading)
        if not masked:
            return False
        label, score = await meaning_of(masked, "mentions", self._embeddings)
        return label == "value" and (is_on_subject or score >= PROPOSAL_SCORE)

    async def question_for_documents(self, text: str, earlier: Sequence[Message]) -> Intent | None:
        """Return a search for a question about the business that no help document matches.

        They will probably have no answer, which a small model invents if its prompt has none.
        """
        documents = [tool for tool in self._tools.values() if tool.vectors]
        asked = [clause for clause in split_clauses(text) if is_question(clause)]
        text = asked[-1] if asked else ""
        if not documents or len(words(text)) < MIN_QUESTION_WORDS:
            return None
        best = next(match for match in await self._rank(text) if match.tool in documents)
        is_on_subject = best.margin >= SUBJECT_MARGIN and len(words(text)) > MIN_QUESTION_WORDS
        scores = await scores_of(text, "questions", self._embeddings)
        if scores["other"] >= CHAT_SCORE:  # "What can you do?"
            return None
        if not is_on_subject and scores["business"] < max(scores["other"], BUSINESS_SCORE):
            return None
        vector = await self._embeddings.vector(text)
        prompt = " ".join(message.content for message in earlier if message.role == "system")
        for sentence in split_sentences(prompt)[1:MAX_PROMPT_SENTENCES]:  # the first gives its role
            if await self._embeddings.vector(sentence) @ vector >= DESCRIPTION_FLOOR:
                return None
        return await self._intent_for(best, text, text)

    async def _with_details(self, intent: Intent, text: str, forms: Forms) -> Intent:
        """Add the values that stand in the other clauses of an action's turn, or in a form.

        So "What times are free?" is about the day that is being booked.
        """
        tool = intent.tool
        for form in reversed(forms):
            if form.intent.tool is tool:  # the caller has made the request again
                intent = form.intent
                break
            if only_reads(tool):
                lacking = {parameter.name for parameter in intent.missing}
                known = {
                    key: value for key, value in form.intent.arguments.items() if key in lacking
                }
                intent = replace(intent, arguments=known | intent.arguments)
        if only_reads(tool) or not _has_distinct_kinds(tool):
            return intent
        corrected = intent.arguments if forms else {}
        reading = replace(self._reading(tool), kinds=_DETAIL_KINDS, given=corrected)
        details = await find_arguments(tool, text[-MAX_TURN_CHARACTERS:], reading)
        arguments = intent.arguments | details
        return replace(intent, arguments=arguments).in_doubt(arguments != intent.arguments)

    def _reading(self, tool: Tool) -> Reading:
        return Reading(self._embeddings, self._today(), looks_ahead=not only_reads(tool))

    async def with_written(self, intent: Intent, wanted: list[ToolParameter], text: str) -> Intent:
        """Have the model write arguments. They may be invented, so an action reads them back."""
        if not (wanted and self._writer):
            return intent
        key = (intent.tool.name, text, *(parameter.name for parameter in wanted))
        if key not in self._written:
            self._written[key] = await write_arguments(self._writer, intent.tool, wanted, text)
        arguments = intent.arguments | self._written[key]
        return replace(intent, arguments=arguments).in_doubt()

    def _last_lookup(self, earlier: Sequence[Message]) -> list[Intent]:
        """Return the last lookup, if any, which "and savings?" repeats with another argument."""
        for index, message in reversed(list(enumerate(earlier))):
            # A turn that used a tool, such as a sign-in, has not changed the subject.
            beside = earlier[max(index - 1, 0) : index + 3]
            if message.role == "user" and all(other.role != "tool" for other in beside):
                break
            tool = self._tools.get(message.calls[-1].name) if message.calls else None
            if tool and only_reads(tool):
                intent = intent_of(message.calls[-1], tool)
                return [replace(intent, confidence=FOLLOW_UP_CONFIDENCE)]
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
        if not intents and last and not only_reads(last.tool):  # "sorry, Friday would be better"
            amended = await self._amended(last, attempt.text, only=False)
            if amended:
                return [*before[:-1], amended]
        if not intents and last and (repeated := _with_other_subject(last, attempt.text)):
            return [*before[:-1], repeated]
        if not intents:
            tool = action_named_by_verb(self._tools.values(), attempt)
            if not tool or await self._stalls(attempt.text):
                return []
            return [Intent(tool, {}, ASKING_CONFIDENCE, needs_confirmation=True)]
        if len(intents) == 1 and last and last.tool is intents[0].tool and last.missing:
            # The caller has made the request again, in answer to our question about it.
            intents = [replace(intents[0], arguments=last.arguments | intents[0].arguments)]
        distinct = {(intent.tool, intent.call.arguments): intent for intent in intents}
        language = self._embeddings.language
        return [_checked(intent, attempt, language) for intent in distinct.values()]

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
            # A question beside a task that needs a form is answered first, and replaces nothing.
            has_task = bool(intents) and _needs_form(intents[-1])
            is_aside = has_task and match is not None and match.tool is not intents[-1].tool
            is_example = match is not None and match.margin >= EXAMPLE_MARGIN
            if has_task and not (is_aside and (is_example or is_question(clause.text))):
                continue
            adds = adds or is_aside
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
        """Match words with each tool. The nearest are also tried without dates, names and codes."""
        vector = await self._embeddings.vector(text)
        margins = {tool: margin_for(tool, own, text, vector) for tool, own in self._vectors.items()}
        for tool in sorted(margins, key=margins.__getitem__)[-MAX_MASKED_TOOLS:]:
            reading = replace(self._reading(tool), kinds=_DETAIL_KINDS)
            masked = None if only_reads(tool) else await with_values_masked(tool, text, reading)
            request = (masked or "").replace(" X ", "")
            if content_words(request):
                bare = await self._embeddings.vector(request)
                margins[tool] = max(
                    margins[tool], margin_for(tool, self._vectors[tool], request, bare)
                )
        return rank_tools(margins)

    async def _match(self, text: str, attempt: RequestAttempt) -> ToolMatch | None:
        """Return the nearest tool that is a lookup, or an action that the words ask for."""
        matches = await self._rank(text)
        is_near_task = any(
            _is_read_back(each.tool) and each.margin >= HINT_MARGIN for each in matches
        )
        for match in matches:
            if match.margin <= 0:
                break
            if (
                match.tool.vectors
                and match.margin < CLEAR_MARGIN
                and is_near_task
                and not is_question(text)
            ):
                continue  # "I was told to schedule a visit" is no question for the documents
            if only_reads(match.tool):
                return match
            asked = asks_for(match.tool, attempt, text if parameters_of(match.tool) else "")
            is_close = match.margin >= CLEAR_MARGIN or _is_read_back(match.tool)
            if asked == "yes" or (asked == "maybe" and is_close and not await self._stalls(text)):
                return match
        return None

    async def _stalls(self, text: str) -> bool:
        """Whether words open by asking for time: "hang on" is close to "hang up"."""
        first = next(iter(split_clauses(text)), "")
        return await judge_clause(first, self._embeddings) == "wait"

    async def _intent_for(self, match: ToolMatch, clause: str, around: str) -> Intent:
        """Find a match's arguments in the words around it. Its own clause has the last word."""
        tool = match.tool
        arguments = await find_arguments(tool, around, self._reading(tool))
        if clause == around or not _has_distinct_kinds(tool):
            return Intent(tool, arguments, match.confidence)
        in_clause = await find_arguments(tool, clause, self._reading(tool))
        for parameter in parameters_of(tool):
            name = parameter.name
            if name not in in_clause or parameter.kind in ("request", "code"):
                continue
            is_cut_at_comma = str(arguments.get(name)).startswith(f"{in_clause[name]},")
            if not is_cut_at_comma:  # as "Paris, Texas" would be
                arguments[name] = in_clause[name]
        return Intent(tool, arguments, match.confidence)

    async def _amended(self, intent: Intent, text: str, *, only: bool = True) -> Intent | None:
        """Return the intent with new arguments, if the words hold those, and `only` those."""
        tool = intent.tool
        # Any words at all would pass for free text that was not asked for.
        missing = intent.missing
        free = [each.kind for each in missing if each.kind in ("request", "words")]
        kinds: list[ParameterKind] = ["choice", "switch", "name", "number", *_DETAIL_KINDS, *free]
        reading = replace(self._reading(tool), kinds=kinds, given=intent.arguments)
        found = await find_arguments(tool, text, reading)
        if not found or (only and not await says_only(tool, text, reading)):
            return None
        return replace(intent, arguments=intent.arguments | found).in_doubt(not (missing and only))


def _with_other_subject(intent: Intent, text: str) -> Intent | None:
    """Return a lookup of one phrase again, for the one in "what about aspirin?"."""
    parameters = parameters_of(intent.tool)
    if not only_reads(intent.tool) or [each.kind for each in parameters] != ["words"]:
        return None
    for opening in "what about", "how about":
        if values := slot_values(f"{opening} {{{parameters[0].name}}}", text):
            return replace(intent, arguments=values)
    return None


def _has_distinct_kinds(tool: Tool) -> bool:
    """Whether a clause alone shows which argument it gives. In "add 2 and 3" it does not."""
    kinds = [parameter.kind for parameter in parameters_of(tool)]
    return len(set(kinds)) == len(kinds)


def _is_read_back(tool: Tool) -> bool:
    """Whether a tool asks for arguments and then for a yes, so that a wrong match does no harm."""
    return bool(tool.confirm) and any(parameter.required for parameter in parameters_of(tool))


def _has_form(tool: Tool) -> bool:
    """Whether a tool is an action of the assistant's that asks for arguments."""
    is_own_action = tool.run is not None and not tool.read_only
    return is_own_action and any(parameter.required for parameter in parameters_of(tool))


def _is_task(match: ToolMatch) -> bool:
    """Whether a match may be offered. An action without `confirm` has to be a likely one."""
    return _is_read_back(match.tool) or (_has_form(match.tool) and match.margin >= OFFER_MARGIN)


def _was_called(tool: Tool, messages: Sequence[Message]) -> bool:
    return any(call.name == tool.name for message in messages for call in message.calls)


def _needs_form(intent: Intent) -> bool:
    return not only_reads(intent.tool) and bool(intent.tool.confirm or intent.missing)


def _checked(intent: Intent, attempt: RequestAttempt, language: str | None) -> Intent:
    """Have an action confirmed if its tool wants that, or the words do not clearly ask for it."""
    if only_reads(intent.tool):
        return intent
    values = describe_arguments(intent.arguments)
    is_clear = asks_for(intent.tool, attempt, values, language) == "yes"
    return intent.in_doubt(not is_clear)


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
