"""The tool router: the calls that a conversation's last turn asks for, without a chat model.

A decision depends only on the messages and the open forms, so a dropped draft leaves no trace.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any

from cachetools import LRUCache

from quickturn.conversation.tools.answers import Answer, judge_answer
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
from quickturn.conversation.tools.filling import Filling, FormFiller
from quickturn.conversation.tools.forms import (
    Form,
    Forms,
    Intent,
    closed,
    form_for,
    intent_of,
    offer_of,
    pushed,
)
from quickturn.conversation.tools.matching import (
    CLEAR_MARGIN,
    ToolMatch,
    action_named_by_verb,
    asks_for,
    embed_tool,
    margin_for,
    only_reads,
    rank_tools,
    verbs_of,
)
from quickturn.conversation.tools.phrases import phrases_for, was_asked
from quickturn.conversation.tools.readiness import load_parsers
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import (
    KEYPAD_PREFIX,
    MAX_TURN_CHARACTERS,
    RequestAttempt,
    attempts,
    content_words,
    negates,
    split_clauses,
    words,
)
from quickturn.models.chat import ChatModel, Finish, Message, Sampling, ToolCall, Tools
from quickturn.models.registry import ModelRegistry
from quickturn.text.sentences import QUESTION_MARKS, SENTENCE_MARKS, is_question, split_sentences

MAX_ATTEMPTS = 4
MAX_CLAUSES = 8
MAX_REPLAYED_TURNS = 12
MAX_MASKED_TOOLS = 3
MAX_UNFINISHED_DIGITS = 9
MAX_MISHEARD_WORDS = 2  # of an answer that may be a yes or a no
MAX_ANSWER_WORDS = 8  # a longer turn is no "say that again"
ASKING_CONFIDENCE = 0.6  # a weak match that also lacks an argument is no match
HINT_MARGIN = -0.12  # words this close to a task get an offer of it
SUBJECT_MARGIN = -0.22  # words this close to a help document or a task are on its subject
MAX_PROMPT_SENTENCES = 100
FOLLOW_UP_CONFIDENCE = 0.9  # in "and savings?", which repeats the last lookup
_STATEMENT_MARKS = tuple(mark for mark in SENTENCE_MARKS if mark not in QUESTION_MARKS)
# A caller gives these anywhere in a turn, and they pull its embedding away from any example's.
_DETAIL_KINDS: tuple[ParameterKind, ...] = ("date", "time", "person", "code")


@dataclass(frozen=True)
class ToolDecision:
    """What to do about a turn. With neither intents nor words, the chat model answers it."""

    intents: list[Intent] = field(default_factory=list)  # to call now
    say: str | None = None  # the whole reply, in place of any call
    # Those that are open afterwards. A call closes its own form only once it has been made.
    forms: Forms = ()
    is_new_request: bool = False  # as opposed to an answer to a form's question

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(intent.call for intent in self.intents)

    @property
    def open_forms(self) -> Forms:
        """The forms that are left once the calls have been made."""
        return closed(self.forms, *(intent.tool.name for intent in self.intents))


class ToolRouter:
    """Chooses among some tools by embeddings and wording, and asks for what a call still lacks."""

    def __init__(
        self,
        tools: Sequence[Tool],
        vectors: dict[Tool, ExampleVectors],
        embeddings: TextEmbeddings,
        writer: ChatModel | None,
        today: Callable[[], date] = date.today,
    ) -> None:
        """`vectors` has the tools that are embedded already. `writer` writes lists and objects."""
        self._vectors = {tool: vectors[tool] for tool in tools if tool in vectors}
        self._tools = {tool.name: tool for tool in tools}
        self._embeddings = embeddings
        self._phrases = phrases_for(embeddings.language)
        self._writer = writer
        self._today = today
        self._written: LRUCache[tuple[str, ...], dict[str, Any]] = LRUCache(MAX_REPLAYED_TURNS)

    async def prepare(self) -> None:
        """Embed the tools that are not embedded yet."""
        for tool in self._tools.values():
            if tool not in self._vectors:
                await load_parsers(tool, self._embeddings)
                self._vectors[tool] = await embed_tool(tool, self._embeddings)

    def offers(self, tool: Tool) -> bool:
        """Whether a tool is among its own. A client may change its tools while a form is open."""
        return self._tools.get(tool.name) is tool

    async def force_call(self, messages: Sequence[Message], decision: ToolDecision) -> ToolDecision:
        """Return a decision that makes a call: if it has none, the likeliest for the last turn."""
        if decision.intents or not self._tools:
            return decision
        await self.prepare()
        said = [message.content for message in messages if message.role == "user"]
        text = said[-1] if said else ""
        request = attempts(text)[-1].text or text[-MAX_TURN_CHARACTERS:]
        best = (await self._rank(request))[0]
        intent = _with_defaults(await self._intent_for(best, request, request))
        return ToolDecision([await self._with_written(intent, intent.missing, request)])

    async def replay(self, messages: Sequence[Message], *, partial: bool = False) -> ToolDecision:
        """Decide about the last message of a conversation whose forms nobody has kept.

        They are found by deciding the earlier turns again, as far back as each ended in a question.
        """
        ends = [len(messages)]
        for index in range(len(messages) - 2, 0, -1):
            message = messages[index]
            if len(ends) > MAX_REPLAYED_TURNS:
                break
            if message.role == "assistant" and message.content.rstrip().endswith(_STATEMENT_MARKS):
                break
            if messages[index - 1].role == "user":
                ends.append(index)
        decision = ToolDecision()
        for end in reversed(ends):
            turn = messages[:end]
            text = turn[-1].content if turn and turn[-1].role == "user" else ""
            decision = await self.decide(turn, text, decision.open_forms, partial=partial)
        return decision

    async def decide(
        self, messages: Sequence[Message], text: str, forms: Forms, *, partial: bool = False
    ) -> ToolDecision:
        """Decide about `text`, the caller's words with which the messages end.

        No chat model is run for a `partial` transcript.
        """
        if not (self._tools and text):
            return ToolDecision(forms=forms)
        await self.prepare()
        earlier = messages[:-1]
        if forms:
            return await self._go_on(forms, text, earlier, partial)
        decision = await self._route(text, (), earlier, partial)
        if decision.intents or decision.say or partial:
            return decision
        if intent := await self._hinted_task(text):
            return _asking(offer_of(intent, self._embeddings.language), ())
        if intent := await self._question_for_documents(text, earlier):
            return ToolDecision([intent])
        if len(words(text)) > MAX_ANSWER_WORDS:
            return decision
        last_words = _last_reply(earlier)
        is_whole = last_words.endswith(tuple(SENTENCE_MARKS))
        if is_whole and await judge_answer(text, self._embeddings) == "repeat":
            return ToolDecision(say=last_words)  # a small model would not repeat them exactly
        return decision

    def _call_or_ask(self, intents: list[Intent], forms: Forms) -> ToolDecision:
        """Make the calls that are ready, and open a form for each of the others."""
        ready = []
        # Actions go on top, so that they are asked about first.
        for intent in sorted(intents, key=lambda intent: not only_reads(intent.tool)):
            form = form_for(intent, self._today(), self._embeddings.language)
            if not form:
                ready.append(intent)
            elif not intent.missing or intent.confidence >= ASKING_CONFIDENCE:
                forms = pushed(forms, form)
        if ready:
            return ToolDecision([intent for intent in intents if intent in ready], forms=forms)
        names = {intent.tool.name for intent in intents}
        is_asking = bool(forms) and forms[-1].intent.tool.name in names
        return ToolDecision(say=forms[-1].words if is_asking else None, forms=forms)

    # With a form open.

    async def _go_on(
        self, forms: Forms, text: str, earlier: Sequence[Message], is_partial: bool
    ) -> ToolDecision:
        """Decide about a turn that follows the question of the last form."""
        form = replace(forms[-1], preface="")
        forms = (*forms[:-1], form)
        tool = form.intent.tool
        is_keyed = text.startswith(KEYPAD_PREFIX)
        text = text.removeprefix(KEYPAD_PREFIX)[-MAX_TURN_CHARACTERS:]
        answer: Answer = "other"
        if not is_keyed:
            answer = await judge_answer(text, self._embeddings, form.question, verbs_of(tool))
        filling = Filling(form.intent, [])
        if form.asked or not is_keyed:  # a key that is pressed at a read-back corrects nothing
            margin = partial(self._other_tools_margin, tool)
            filling = await FormFiller(form, self._embeddings, self._today(), margin).read(text)

        is_changed = filling.intent.arguments != form.intent.arguments
        if is_changed and answer != "cancel":
            return await self._after_values(filling, forms, earlier, is_partial)
        if filling.digits:
            is_continued = bool(form.digits)  # a second piece that does not end it starts it again
            if is_continued and len(filling.digits) > MAX_UNFINISHED_DIGITS:
                return _asking(replace(form, digits="", preface=self._phrases.invalid), forms)
            forms = pushed(forms, replace(form, digits=filling.digits))
            return ToolDecision(say=self._phrases.rest_of_code, forms=forms)
        if answer != "other":
            return self._after_answer(answer, forms, _last_reply(earlier))

        if form.asked and form.asked.kind == "structure" and not is_question(text.strip()):
            intent = form.intent
            if not is_partial:
                intent = await self._with_written(intent, [form.asked], text)
            if intent != form.intent:
                return self._call_or_ask([intent], forms)
            return ToolDecision(forms=forms)
        decision = await self._route(text, _after_detour(forms), earlier, is_partial)
        if decision.intents or decision.say:
            return decision
        if any(map(is_question, filling.rest)):
            search = await self._question_for_documents(text, earlier)
            return replace(decision, intents=[search] if search else [])
        # After a change that was not understood, a yes to a short question would be a yes to that.
        is_short = len(words(text)) <= MAX_MISHEARD_WORDS and not negates(text)
        answer = "unsure" if is_short and not form.asked else "other"
        return self._after_answer(answer, forms, _last_reply(earlier))

    async def _after_values(
        self, filling: Filling, forms: Forms, earlier: Sequence[Message], is_partial: bool
    ) -> ToolDecision:
        """Go on to the next question, after answering any that came with the values."""
        decision = self._call_or_ask([replace(filling.intent, confidence=1)], forms)
        form = decision.forms[-1]
        if decision.say and form.asked and form.asked.kind == "person":
            misheard = forms[-1].intent.arguments.get(form.asked.name)
            if misheard:  # it would be misheard again
                spelling = replace(form, question=self._phrases.spell_name, misheard=misheard)
                decision = _asking(spelling, forms)
        questions = " ".join(filter(is_question, filling.rest))
        if not (decision.say and questions):
            return decision
        return await self._route(questions, decision.forms, earlier, is_partial)

    def _after_answer(self, answer: Answer, forms: Forms, played: str) -> ToolDecision:
        """Decide about a turn that has given no value, and asks for nothing else."""
        phrases = self._phrases
        form = forms[-1]
        intent = form.intent
        wants_yes = form.stage in ("offer", "confirmation")
        was_heard = was_asked(form.question, played) or was_asked(phrases.yes_or_no, played)
        if answer == "yes" and wants_yes and was_heard:
            agreed = replace(intent, confidence=1, needs_confirmation=False)
            has_more_to_confirm = parameters_of(intent.tool) or isinstance(intent.tool.confirm, str)
            if form.stage == "offer" and has_more_to_confirm:
                agreed = agreed.in_doubt(False)
            return self._call_or_ask([agreed], forms)
        if answer == "no" and form.stage == "confirmation" and intent.arguments:
            return _asking(Form(intent, "change", phrases.what_to_change), forms)
        # After a detour or some values, a no may be meant for those and not for the task.
        is_refusal = answer == "no" and (
            wants_yes or form.stage == "change" or not intent.arguments
        )
        if answer == "cancel" or is_refusal:
            left = forms[:-1]
            words_left = left[-1].question if left else ""
            return ToolDecision(say=f"{phrases.declined} {words_left}".strip(), forms=left)

        if answer == "repeat" and form.question in played:
            return ToolDecision(say=played, forms=forms)
        if form.stage == "change":
            return self._call_or_ask([intent], forms)
        if answer in ("unsure", "courtesy") and wants_yes and played.endswith(form.question):
            return ToolDecision(say=phrases.yes_or_no, forms=forms)
        prefaces = {"wait": phrases.no_hurry, "status": phrases.not_done}
        if form.stage != "waiting":
            prefaces["other"] = phrases.not_caught
        return _asking(replace(form, preface=prefaces.get(answer, ""), digits=""), forms)

    async def _other_tools_margin(self, tool: Tool, text: str) -> float:
        others = [match.margin for match in await self._rank(text) if match.tool is not tool]
        return max(others, default=-1)

    # New requests.

    async def _route(
        self, text: str, forms: Forms, earlier: Sequence[Message], is_partial: bool
    ) -> ToolDecision:
        """Decide about words that answer no question."""
        intents = [] if forms else self._last_lookup(earlier)
        for attempt in attempts(text)[-MAX_ATTEMPTS:]:
            intents = await self._apply_attempt(attempt, intents)
        filled = []
        for intent in intents:
            intent = _with_defaults(await self._with_details(intent, text, forms))
            if not is_partial:
                wanted = [each for each in intent.missing if each.kind == "structure"]
                intent = await self._with_written(intent, wanted, text[-MAX_TURN_CHARACTERS:])
            filled.append(intent)
        is_new = all(form.intent.tool is not each.tool for form in forms for each in filled)
        return replace(self._call_or_ask(filled, forms), is_new_request=is_new)

    async def _hinted_task(self, text: str) -> Intent | None:
        """Return the task that words are close to without asking for it, so that it is offered.

        A model that cannot call it would talk on about it, and never start its form.
        """
        tried = attempts(text)
        has_tasks = self._writer and any(map(_is_read_back, self._tools.values()))
        if not (has_tasks and tried[-1].clauses):  # it is empty after a "never mind"
            return None
        clauses = [clause.text for attempt in tried for clause in attempt.clauses]
        for clause in clauses[-MAX_CLAUSES:]:
            best = (await self._rank(clause))[0]
            has_verb = not verbs_of(best.tool).isdisjoint(words(clause))
            if best.margin < SUBJECT_MARGIN and not has_verb:
                continue
            if _is_read_back(best.tool) and not negates(clause):
                intent = await self._with_details(Intent(best.tool, {}), text, ())
                if best.margin >= HINT_MARGIN or has_verb or intent.arguments:
                    return intent
        return None

    async def _question_for_documents(self, text: str, earlier: Sequence[Message]) -> Intent | None:
        """Return a search for a question on the help documents' subject that none of them matches.

        They will probably have no answer, which a small model invents if its prompt has none.
        """
        documents = [tool for tool in self._tools.values() if tool.vectors]
        asked = [clause for clause in split_clauses(text) if is_question(clause)]
        text = asked[-1] if asked else ""
        if not (self._writer and documents and content_words(text)):
            return None
        best = next(match for match in await self._rank(text) if match.tool in documents)
        if best.margin < SUBJECT_MARGIN:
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

    async def _with_written(self, intent: Intent, wanted: list[ToolParameter], text: str) -> Intent:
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
            # A question beside a task that needs a form is answered first, and replaces nothing.
            has_task = bool(intents) and _needs_form(intents[-1])
            is_aside = has_task and match is not None and match.tool is not intents[-1].tool
            if has_task and not (is_aside and is_question(clause.text)):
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
        for match in await self._rank(text):
            if match.margin <= 0:
                break
            if only_reads(match.tool):
                return match
            asked = asks_for(match.tool, attempt, text if parameters_of(match.tool) else "")
            is_close = match.margin >= CLEAR_MARGIN or _is_read_back(match.tool)
            if asked == "yes" or (asked == "maybe" and is_close):
                return match
        return None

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


async def reply_with_tools(
    models: ModelRegistry,
    messages: Sequence[Message],
    tools: Tools,
    chat: ChatModel,
    sampling: Sampling,
) -> AsyncGenerator[str | Finish]:
    """Stream a reply with a client's tools on offer. The router calls them if the model cannot."""
    decision = ToolDecision()
    if tools.specs and tools.choice != "none" and not chat.calls_tools:
        languages = models.settings.languages
        embeddings = TextEmbeddings(models, languages[0] if languages else None)
        router = ToolRouter([Tool(spec, None) for spec in tools.specs], {}, embeddings, chat)
        decision = await router.replay(messages)
        if tools.choice == "required":
            decision = await router.force_call(messages, decision)
        if decision.say:
            yield decision.say
        if decision.say or decision.calls:
            yield Finish("stop", calls=decision.calls)
            return
    async with aclosing(chat.reply(messages, sampling, tools=tools)) as stream:
        async for piece in stream:
            if isinstance(piece, Finish) and decision.forms:
                yield f" {decision.forms[-1].words}"
            yield piece


def _last_reply(messages: Sequence[Message]) -> str:
    """The assistant's last words, as far as they were played."""
    replies = (each.content for each in reversed(messages) if each.role == "assistant")
    return next(replies, "").strip()


def _asking(form: Form, forms: Forms) -> ToolDecision:
    return ToolDecision(say=form.words, forms=pushed(forms, form))


def _after_detour(forms: Forms) -> Forms:
    """The forms that stay open when the caller turns to something else.

    A yes that was given before is no longer enough for an action that has had to wait.
    """
    kept = []
    for form in forms:
        if form.outlasts_detours:
            intent = form.intent.in_doubt() if form.stage == "waiting" else form.intent
            kept.append(replace(form, intent=intent, digits=""))
    return tuple(kept)


def _has_distinct_kinds(tool: Tool) -> bool:
    """Whether a clause alone shows which argument it gives. In "add 2 and 3" it does not."""
    kinds = [parameter.kind for parameter in parameters_of(tool)]
    return len(set(kinds)) == len(kinds)


def _is_read_back(tool: Tool) -> bool:
    """Whether a tool asks for arguments and then for a yes, so that a wrong match does no harm."""
    return bool(tool.confirm) and any(parameter.required for parameter in parameters_of(tool))


def _needs_form(intent: Intent) -> bool:
    return not only_reads(intent.tool) and bool(intent.tool.confirm or intent.missing)


def _checked(intent: Intent, attempt: RequestAttempt) -> Intent:
    """Have an action confirmed if its tool wants that, or the words do not clearly ask for it."""
    if only_reads(intent.tool):
        return intent
    is_clear = asks_for(intent.tool, attempt, describe_arguments(intent.arguments)) == "yes"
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
