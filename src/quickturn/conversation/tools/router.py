"""The tool router: the calls that a conversation's last turn asks for, without a chat model.

A decision depends only on the messages and the open forms, so a dropped draft leaves no trace.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial

from quickturn.conversation.tools.answers import Answer, judge_answer
from quickturn.conversation.tools.arguments import (
    parameters_of,
)
from quickturn.conversation.tools.embeddings import (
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
    offer_of,
    pushed,
)
from quickturn.conversation.tools.matching import (
    only_reads,
    verbs_of,
)
from quickturn.conversation.tools.phrases import phrases_for, was_asked
from quickturn.conversation.tools.requests import ASKING_CONFIDENCE, RequestFinder
from quickturn.conversation.tools.times import speaks_of_evening
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import (
    MAX_TURN_CHARACTERS,
    negates,
    split_clauses,
    words,
)
from quickturn.models.chat import ChatModel, Finish, Message, Sampling, ToolCall, Tools
from quickturn.models.masking import KEYPAD_PREFIX
from quickturn.models.registry import ModelRegistry
from quickturn.text.sentences import QUESTION_MARKS, SENTENCE_MARKS, is_question

MAX_REPLAYED_TURNS = 12
MAX_MISHEARD_WORDS = 2  # of an answer that may be a yes or a no
MAX_ANSWER_WORDS = 8  # a longer turn is no "say that again"
_STATEMENT_MARKS = tuple(mark for mark in SENTENCE_MARKS if mark not in QUESTION_MARKS)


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
    """Turns the requests that it finds into calls, and asks for what a call still lacks."""

    def __init__(
        self,
        tools: Sequence[Tool],
        vectors: dict[Tool, ExampleVectors],
        embeddings: TextEmbeddings,
        writer: ChatModel | None,
        today: Callable[[], date] = date.today,
        *,
        trusts_model: bool = False,
    ) -> None:
        """`vectors` has the tools that are embedded already. `writer` writes lists and objects.

        A model that it trusts also gets the turns that are only near a task or a document.
        """
        self._trusts_model = trusts_model
        self._requests = RequestFinder(tools, vectors, embeddings, writer, today)
        self._tools = {tool.name: tool for tool in tools}
        self._embeddings = embeddings
        self._phrases = phrases_for(embeddings.language)
        self._today = today

    async def prepare(self) -> None:
        """Get the tools ready, so that the first turn does not wait."""
        await self._requests.prepare()

    def offers(self, tool: Tool) -> bool:
        """Whether a tool is among its own. A client may change its tools while a form is open."""
        return self._tools.get(tool.name) is tool

    async def force_call(self, messages: Sequence[Message], decision: ToolDecision) -> ToolDecision:
        """Return a decision that makes a call: if it has none, the likeliest for the last turn."""
        if decision.intents or not self._tools:
            return decision
        said = [message.content for message in messages if message.role == "user"]
        return ToolDecision([await self._requests.likeliest(said[-1] if said else "")])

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
        await self._requests.prepare()
        earlier = messages[:-1]
        if forms:
            return await self._go_on(forms, text, earlier, partial)
        decision = await self._route(text, (), earlier, partial)
        if decision.intents or decision.say or partial:
            return decision
        task = None if self._trusts_model else await self._requests.hinted_task(text, earlier)
        if task:
            return _asking(offer_of(task, self._embeddings.language), ())
        if searches := await self._searches_for(text, earlier):
            return ToolDecision(searches)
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
            margin = partial(self._requests.other_tools_margin, tool)
            said = [message.content for message in earlier if message.role == "user"]
            in_evening = speaks_of_evening(said[-MAX_REPLAYED_TURNS:])
            filler = FormFiller(form, self._embeddings, self._today(), margin, in_evening)
            filling = await filler.read(text)

        is_changed = filling.intent.arguments != form.intent.arguments
        is_switch = form.asked is not None and form.asked.kind == "switch"  # "no need" answers it
        if is_changed and (answer != "cancel" or is_switch):
            return await self._after_values(filling, forms, earlier, is_partial)
        if filling.is_invalid:
            return _asking(replace(form, digits="", preface=self._phrases.invalid), forms)
        if filling.digits:
            forms = pushed(forms, replace(form, digits=filling.digits))
            return ToolDecision(say=self._phrases.rest_of_code, forms=forms)
        if answer != "other":
            return self._after_answer(answer, forms, _last_reply(earlier))

        if form.asked and form.asked.kind == "structure" and not is_question(text.strip()):
            intent = form.intent
            if not is_partial:
                intent = await self._requests.with_written(intent, [form.asked], text)
            if intent != form.intent:
                return self._call_or_ask([intent], forms)
            return ToolDecision(forms=forms)
        if form.stage == "offer" and form.intent.missing and await self._opens_with_yes(text):
            forms = self._after_answer("yes", forms, _last_reply(earlier)).forms
        decision = await self._route(text, _after_detour(forms), earlier, is_partial)
        if decision.say and decision.is_new_request and "instead" in words(text):
            return replace(decision, forms=closed(decision.forms, tool.name))
        if decision.intents or decision.say:
            return decision
        if form.stage == "offer" and not (is_partial or self._trusts_model):
            task = await self._requests.hinted_task(text, earlier)
            if task and task.tool is not tool:
                return _asking(offer_of(task, self._embeddings.language), decision.forms)
        if any(map(is_question, filling.rest)):
            return replace(decision, intents=await self._searches_for(text, earlier))
        # After a change that was not understood, a yes to a short question would be a yes to that.
        is_short = len(words(text)) <= MAX_MISHEARD_WORDS and not negates(text)
        answer = "unsure" if is_short and not form.asked else "other"
        return self._after_answer(answer, forms, _last_reply(earlier))

    async def _opens_with_yes(self, text: str) -> bool:
        """Whether a turn agrees, and goes on only to ask: "Yes, and is there parking?"."""
        first, *rest = split_clauses(text) or [""]
        is_asking = bool(rest) and is_question(rest[-1])
        return is_asking and await judge_answer(first, self._embeddings) == "yes"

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
                agreed = agreed.in_doubt(bool(intent.arguments))  # the offer has named none
            return self._call_or_ask([agreed], forms)
        if answer == "no" and form.stage == "confirmation" and intent.arguments:
            return _asking(Form(intent, "change", phrases.what_to_change), forms)
        # After a detour or some values, a no may be meant for those and not for the task.
        may_refuse = wants_yes or form.stage == "change" or not intent.arguments
        if answer == "cancel" or (answer == "no" and may_refuse):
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

    # New requests.

    async def _searches_for(self, text: str, earlier: Sequence[Message]) -> list[Intent]:
        if self._trusts_model:
            return []
        search = await self._requests.question_for_documents(text, earlier)
        return [search] if search else []

    async def _route(
        self, text: str, forms: Forms, earlier: Sequence[Message], is_partial: bool
    ) -> ToolDecision:
        """Decide about words that answer no question."""
        intents = await self._requests.find(text, forms, earlier, is_partial=is_partial)
        is_new = all(form.intent.tool is not each.tool for form in forms for each in intents)
        return replace(self._call_or_ask(intents, forms), is_new_request=is_new)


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
