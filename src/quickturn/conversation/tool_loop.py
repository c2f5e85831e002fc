"""The tool loop: run the calls, give the model their results, and repeat until it has answered.

`ToolLoop` is the part that both backends share. `LocalToolLoop` adds what a draft needs: calls are
decided on and looked up early, but take effect only when the reply is released.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import pairwise
from typing import Generic
from weakref import WeakKeyDictionary

from quickturn.conversation.call import Call
from quickturn.conversation.events import Emit, HungUp, ToolFinished, ToolStarted, Transferred
from quickturn.conversation.history import LocalHistory
from quickturn.conversation.options import Replying
from quickturn.conversation.prefetch import MASKED_KEYS, ToolRun, ToolRuns
from quickturn.conversation.reply import LocalReply, ReplyT
from quickturn.conversation.toolbox import Toolbox, ToolResult
from quickturn.conversation.tools.arguments import Reading, parameters_of
from quickturn.conversation.tools.claims import ClaimScreen, asks_for_more, conveys
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.forms import (
    FormLog,
    Forms,
    Intent,
    LoggedTurn,
    closed,
    form_after,
    form_for,
    intent_of,
    logged_turn,
    offer_of,
    pushed,
)
from quickturn.conversation.tools.matching import embed_tool, only_reads
from quickturn.conversation.tools.model_calls import grounded
from quickturn.conversation.tools.phrases import phrases_for
from quickturn.conversation.tools.router import ToolDecision, ToolRouter
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import SLOT
from quickturn.models.chat import NO_TOOLS, ChatModel, Finish, Message, ToolCall, Tools
from quickturn.models.masking import KEYPAD_PREFIX
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import Tasks
from quickturn.text.sentences import SENTENCE_MARKS, is_question

RECENT_TURNS = 2  # of the caller's, which say what the talk is about
MAX_ROUNDS = 4  # of calls by a model in one reply
MAX_CALLS = 8  # in one round
MAX_SPOKEN_REPORT_CHARACTERS = 200
UNCONFIRMED = "Nothing was done yet. The caller is being asked to confirm."


class ToolLoop(ABC, Generic[ReplyT]):
    """Uses the assistant's tools in the replies of one conversation."""

    def __init__(
        self, toolbox: Toolbox, models: ModelRegistry, emit: Emit, tasks: Tasks, call: Call
    ) -> None:
        self.call = call
        self.runs = ToolRuns(toolbox, self.call, emit)
        self._toolbox = toolbox
        self._embeddings = TextEmbeddings(models, toolbox.language)
        self._emit = emit
        self._tasks = tasks
        self._prefetching: DraftGate[asyncio.Task[None]] = DraftGate()

    def offered(self, options: Replying) -> Tools:
        """Return the tools that the model is shown: the assistant's, and then the client's."""
        own = [tool.spec for tool in self._toolbox.available(options.tools)]
        return Tools((*own, *options.tools.specs), options.tools.choice)

    def end_turn(self) -> None:
        """Drop the lookups that the turn did not use, and count its prefetches."""
        self._prefetching.drop()
        self.runs.end_turn()

    async def run(
        self, reply: ReplyT, calls: Sequence[ToolCall], prefetched: Sequence[ToolRun] = ()
    ) -> Finish:
        """Write a reply with tools. `calls` run before the model is asked, and may be `prefetched`.

        A call to one of the client's tools ends the reply, and comes back in the `Finish`.
        """
        client_names = {spec.name for spec in reply.options.tools.specs}
        finish = Finish("stop")
        for _ in range(MAX_ROUNDS):
            await self._wait_until_allowed(reply, calls)
            client_calls = tuple(call for call in calls if call.name in client_names)
            own_calls = [call for call in calls if call.name not in client_names][:MAX_CALLS]
            if own_calls:
                results = await self._run_calls(reply, own_calls, prefetched)
                prefetched = ()
                reply.tools = replace(reply.tools, choice="auto")
                if all(result.say for result in results):
                    finish = await reply.say(self._closing_words(reply, results))
                    return replace(finish, calls=client_calls)
            if client_calls:
                return replace(finish, calls=client_calls)

            finish = await self._generate(reply)
            if not finish.calls:
                return finish
            calls, question = await self._check_calls(reply, finish.calls)
            if question:
                self._decline(reply, calls, UNCONFIRMED)
                return await reply.say(question)
        self._decline(reply, calls, "Too many calls.")
        return await reply.say(self._toolbox.apology)

    def _closing_words(self, reply: ReplyT, results: Sequence[ToolResult]) -> str:
        """Return the words that end a reply for which the tools have said all."""
        return _words_to_say(results)

    @abstractmethod
    async def _generate(self, reply: ReplyT) -> Finish:
        """Have the model write. It may end with more calls."""

    @abstractmethod
    async def _check_calls(
        self, reply: ReplyT, calls: Sequence[ToolCall]
    ) -> tuple[Sequence[ToolCall], str]:
        """Return a model's calls as they may run, and the question to ask instead, if any."""

    @abstractmethod
    async def _wait_until_allowed(self, reply: ReplyT, calls: Sequence[ToolCall]) -> None:
        """Hold back calls that must not take effect yet."""

    @abstractmethod
    async def _run_calls(
        self, reply: ReplyT, calls: list[ToolCall], prefetched: Sequence[ToolRun]
    ) -> list[ToolResult]:
        """Run calls to the assistant's own tools, and give the model their results."""

    @abstractmethod
    def _decline(self, reply: ReplyT, calls: Sequence[ToolCall], reason: str) -> None:
        """Tell the model that these calls will not run, if it is waiting for their results."""

    @abstractmethod
    def _store_result(
        self, reply: ReplyT, call: ToolCall, run: ToolRun, result: ToolResult
    ) -> None:
        """Put a result in the history, even if its reply has been stopped."""

    def _keypad_intent(self, said: str) -> Intent | None:
        """Return the intent of the keypad tool, if the user's message is an entry for it."""
        keypad = self._toolbox.keypad
        return Intent(keypad, {}) if keypad and said == MASKED_KEYS and self.call.keys else None

    def _actions_in(self, reply: ReplyT, calls: Sequence[ToolCall]) -> dict[ToolCall, Intent]:
        """Return the intent behind each call to one of our own actions."""
        tools = {tool.name: tool for tool in self._toolbox.available(reply.options.tools)}
        actions = [call for call in calls if call.name in tools and not tools[call.name].read_only]
        return {call: intent_of(call, tools[call.name]) for call in actions}

    def _report(self, reply: ReplyT, call: ToolCall, run: ToolRun) -> asyncio.Task[None]:
        """Announce a confirmed run, and return the task that will store and announce its result.

        That task belongs to the conversation, so an interruption of the reply does not stop it.
        """

        async def report_result() -> None:
            result = await asyncio.shield(run.task)
            self._store_result(reply, call, run, result)
            self._emit(
                ToolFinished(call, result.output, result.failed, result.duration_ms, run.prefetched)
            )
            if result.ending:
                self._tasks.start(self._end_call(reply, result.ending))

        self._emit(ToolStarted(call))
        return self._tasks.start(report_result())

    async def _end_call(self, reply: ReplyT, ending: Transferred | HungUp) -> None:
        """Hang up or transfer, once the last words have been played."""
        await reply.wait_until_played()
        # A caller who talks over the goodbye has more to say. One who is put through may talk.
        if isinstance(ending, Transferred) or not reply.cancelled:
            self._emit(ending)


class LocalToolLoop(ToolLoop[LocalReply]):
    """The tool loop of a local conversation.

    A `ToolRouter` chooses the calls for a chat model that cannot, and starts lookups from partial
    transcripts.
    """

    def __init__(
        self,
        toolbox: Toolbox,
        models: ModelRegistry,
        emit: Emit,
        tasks: Tasks,
        call: Call,
        *,
        chat: ChatModel,
        history: LocalHistory,
        turn_is_settled: asyncio.Event,
    ) -> None:
        """`turn_is_settled` is set while the caller can no longer be going on with their turn."""
        super().__init__(toolbox, models, emit, tasks, call)
        self._chat = chat
        self._history = history
        self._turn_is_settled = turn_is_settled
        # A local model's cache is rolled back without a trace. What a server was sent is not.
        self._drafts_with_data = toolbox.assistant.drafts_with_data and chat.is_local
        self._router: ToolRouter | None = None
        self._router_client_tools: Tools | None = None
        self._prefetched: list[tuple[ToolCall, ToolRun]] = []  # only if it drafts with data
        self._unfinished: set[asyncio.Task[None]] = set()
        self._forms = FormLog()
        self._turns: WeakKeyDictionary[LocalReply, LoggedTurn] = WeakKeyDictionary()
        self._reports: dict[Tool, ToolResult] = {}  # the last result of each tool that succeeded
        self._unheard = ""  # what an action had to say to a caller who had interrupted it

    def applies_to(self, options: Replying) -> bool:
        """Whether the assistant or the client has any tools."""
        return bool(self._toolbox.tools or options.tools.specs)

    def offered(self, options: Replying) -> Tools:
        if not (self._chat.calls_tools and self.applies_to(options)):
            return NO_TOOLS
        return super().offered(options)

    def prepare(self, options: Replying) -> None:
        """Leave room in the prompt for the tools' descriptions, and start to embed them."""
        descriptions = [str(spec.to_dict()) for spec in self.offered(options).specs]
        self._history.reserve("".join(descriptions))
        if router := self._router_for(options):
            self._prefetching.hold(options.tools, lambda: self._tasks.start(router.prepare()))

    def end_turn(self) -> None:
        self._prefetched = []
        super().end_turn()

    # While the caller is speaking.

    def prefetches(self, options: Replying) -> bool:
        """Whether there is any lookup that may be started from a partial transcript."""
        if not self._toolbox.tools or self._toolbox.threshold is None:
            return False
        if options.tools.choice == "none":
            return False
        return any(tool.read_only for tool in self._toolbox.available(options.tools))

    def prefetch(
        self, options: Replying, messages: Sequence[Message], on_results: Callable[[], None]
    ) -> None:
        """Start the lookups that these messages would need, were their last one complete.

        `on_results` is called when they are done, if the model may read them before the turn ends.
        """

        async def start_lookups(router: ToolRouter) -> None:
            decision = await router.decide(messages, *self._before(router, messages), partial=True)
            runs = self.runs.prefetch(decision, partial=True)
            if self._drafts_with_data:
                self._prefetched = list(zip(decision.calls, runs, strict=False))
                if runs:
                    await asyncio.wait([run.task for run in runs])
                    on_results()

        if router := self._router_for(options):
            self._prefetching.hold(messages, lambda: self._tasks.start(start_lookups(router)))

    def with_prefetched_results(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Add the prefetched results to a prompt, if all have come and the model may see them."""
        tasks = [run.task for _, run in self._prefetched]
        if not tasks or not all(task.done() and not task.cancelled() for task in tasks):
            return messages
        results = [task.result() for task in tasks]
        if all(result.say for result in results):  # the model will not be asked
            return messages
        calls = [call for call, _ in self._prefetched]
        outputs = [result.output for result in results]
        return _with_results(messages, calls, outputs, before_turn=True)

    # In the reply.

    async def answer(self, reply: LocalReply) -> Finish:
        """Write a reply: decide on its first calls without the model, and then run the loop."""
        options = reply.options
        if self._unfinished:  # the answer should know how an interrupted tool came out
            unfinished = set(self._unfinished)
            await reply.wait_for(reply.wait_until_released())
            await reply.wait_for(asyncio.wait(unfinished), "lookup")
            reply.prompt = self._history.prompt(options.instructions) or reply.prompt

        decision = await self._decide(options, reply.prompt)
        turn = logged_turn(reply.prompt, decision.forms)
        self._turns[reply] = turn
        reply.on_release(partial(self._forms.add, turn))
        reply.tools = self.offered(options)
        left = _left_to_model(decision) if self._chat.calls_tools else None
        if left:
            reply.tools = reply.tools.only(left.name)
            turn.forms = closed(turn.forms, left.name)
            decision = ToolDecision()
        calls = decision.calls
        if self._unheard and not calls:
            await reply.write(f"{self._unheard} ")
        reply.on_release(self._forget_unheard)
        if decision.say:
            return await reply.say(decision.say)

        prefetched = self.runs.prefetch(decision, too_late=not reply.is_draft)
        finish = await self.run(reply, calls, prefetched)
        turn.forms = closed(turn.forms, *(call.name for call in finish.calls))  # the client's
        return finish

    async def _decide(self, options: Replying, messages: Sequence[Message]) -> ToolDecision:
        """Choose the calls that run before the model is asked, or a question to ask instead."""
        router = self._router_for(options)
        text, forms = self._before(router, messages)
        if keypad := self._keypad_intent(messages[-1].content if text else ""):
            if router and forms and forms[-1].asked:  # the keys may be the answer to our question
                decision = await router.decide(messages, KEYPAD_PREFIX + self.call.keys, forms)
                if decision.intents or decision.forms[-1].intent != forms[-1].intent:
                    return decision
            return ToolDecision([keypad], forms=forms)
        if not router:
            return ToolDecision()

        decision = await router.decide(messages, text, forms)
        if not self._chat.calls_tools:
            is_required = options.tools.choice == "required"
            return await router.force_call(messages, decision) if is_required else decision
        # A model that calls tools decides for itself about those that have no examples.
        chosen = {intent.tool for intent in decision.intents}
        chosen |= {form.intent.tool for form in decision.forms}
        if all(tool.is_declared for tool in chosen - {form.intent.tool for form in forms}):
            return decision
        self.runs.prefetch(decision)
        return ToolDecision(forms=forms)

    def _before(self, router: ToolRouter | None, messages: Sequence[Message]) -> tuple[str, Forms]:
        """Return the caller's unanswered words, and the forms that were open before them."""
        forms, text = self._forms.before(messages)
        return text, tuple(form for form in forms if router and router.offers(form.intent.tool))

    def _router_for(self, options: Replying) -> ToolRouter | None:
        """Return the router, or None with nothing to decide, so that no embedding model loads."""
        client_tools = options.tools
        own = self._toolbox.available(client_tools)
        is_needed = bool(own) or (bool(client_tools.specs) and not self._chat.calls_tools)
        if not is_needed or client_tools.choice == "none":
            return None
        if self._router_client_tools != client_tools:
            tools = own + [Tool(spec, None) for spec in client_tools.specs]
            writer = None if self._chat.calls_tools else self._chat
            vectors = self._toolbox.vectors
            is_large = self._chat.calls_tools and not self._chat.is_local
            self._router = ToolRouter(
                tools, vectors, self._embeddings, writer, self._today, trusts_model=is_large
            )
            self._router_client_tools = client_tools
        return self._router

    def _today(self) -> date:
        return self.call.today

    # What the model writes.

    async def _generate(self, reply: LocalReply) -> Finish:
        """Have the model write, without any false claim, and then ask the open form's question."""
        screen = await self._claim_screen(reply)
        finish = await (reply.generate(screen.screened) if screen else reply.generate())
        if finish.calls:
            return finish
        if screen and screen.has_cut_end:
            words = await self._after_claim(reply, screen.claimed)
        else:
            words = await self._untold_reports(reply)
        if words := f"{words} {self._open_question(reply)}".strip():
            await reply.say(words)
        return finish

    async def _claim_screen(self, reply: LocalReply) -> ClaimScreen | None:
        """Return the screen for a reply, unless it has an action's result to report."""
        turn = self._turns[reply]
        own = self._toolbox.available(reply.options.tools)
        actions = [tool for tool in own if not (tool.read_only or tool.revocable)]
        if not actions or turn.has_acted:
            return None
        vectors = {}
        for tool in actions:
            embedded = self._toolbox.vectors.get(tool)
            vectors[tool] = embedded or await embed_tool(tool, self._embeddings)
        # A help document says what would happen, and not what has.
        evidence = _new_outputs(reply.prompt, but_for={tool.name for tool in own if tool.vectors})
        for tool, result in self._reports.items():
            if not tool.vectors and await self._still_answers(tool, turn):
                evidence.append(result.output)
        screen = ClaimScreen(
            vectors,
            self._embeddings,
            evidence,
            may_call=bool(reply.tools.specs),
            knows_all_tools=not reply.options.tools.specs,
        )
        tasks = [form.intent.tool for form in turn.forms if form.intent.tool in vectors]
        screen.subject = tasks[-1] if tasks else None
        screen.question = self._open_question(reply) if tasks else ""
        await screen.read_requests(turn.said[-RECENT_TURNS:])
        return screen

    async def _still_answers(self, tool: Tool, turn: LoggedTurn) -> bool:
        """Whether a tool's last result may be said again. After "change it to 4" it may not."""
        if tool.read_only or not turn.said:
            return True
        return not await asks_for_more(turn.said[-1], tool, self._embeddings)

    async def _untold_reports(self, reply: LocalReply) -> str:
        """Return what the turn's actions have reported, if a small model has not passed it on."""
        if self._chat.calls_tools or not self._turns[reply].has_acted:
            return ""
        lookups = {name for name, tool in self._toolbox.tools.items() if tool.read_only}
        untold = []
        for output in _new_outputs(reply.prompt, but_for=lookups):
            if _is_speakable(output) and not await conveys(reply.text, output, self._embeddings):
                untold.append(output)
        return " ".join(reversed(untold))

    async def _after_claim(self, reply: LocalReply, action: Tool | None) -> str:
        """Return what is true of an action that the model has claimed, or else offer to do it."""
        turn = self._turns[reply]
        phrases = phrases_for(self._toolbox.language)
        if action is None:
            return phrases.cannot
        if any(form.intent.tool is action for form in turn.forms):
            return phrases.not_done
        if report := self._reports.get(action):
            if not await self._still_answers(action, turn):
                return phrases.nothing_more
            if reply.text.strip():
                return ""
            is_speakable = report.say or _is_speakable(report.output)
            return report.output if is_speakable else self._toolbox.fallback
        turn.forms = pushed(turn.forms, offer_of(Intent(action, {}), self._toolbox.language))
        return ""

    async def _check_calls(
        self, reply: LocalReply, calls: Sequence[ToolCall]
    ) -> tuple[Sequence[ToolCall], str]:
        turn = self._turns[reply]
        reading = Reading(self._embeddings, self._today(), looks_ahead=True)
        for intent in self._actions_in(reply, calls).values():
            checked = await grounded(intent, reply.prompt, reading)
            for form in turn.forms:
                if form.intent.tool is intent.tool:
                    values = form.intent.arguments | checked.arguments
                    checked = replace(checked, arguments=values).in_doubt()
            checked = checked.in_doubt(checked.arguments != intent.arguments)
            if opened := form_for(checked, self._today(), self._toolbox.language):
                turn.forms = pushed(turn.forms, opened)
                return calls, opened.words
        return calls, ""

    def _closing_words(self, reply: LocalReply, results: Sequence[ToolResult]) -> str:
        words = _words_to_say(results)
        if any(result.ask or result.ending for result in results):
            return words
        return f"{words} {self._open_question(reply)}".strip()

    def _open_question(self, reply: LocalReply) -> str:
        """Return the question of the form that a reply leaves open, which it ends with."""
        forms = self._turns[reply].forms
        return forms[-1].words if forms else ""

    # Running the calls.

    async def _wait_until_allowed(self, reply: LocalReply, calls: Sequence[ToolCall]) -> None:
        """Hold back a call that cannot be undone, until the turn can no longer be reopened."""
        if not any(self._is_irreversible(call, reply.options) for call in calls):
            return
        reply.waits_to_act = True
        await reply.wait_for(reply.wait_until_released())
        while not self._turn_is_settled.is_set():  # it can be cleared again before a waiter wakes
            await reply.wait_for(self._turn_is_settled.wait())
        reply.waits_to_act = False

    def _is_irreversible(self, call: ToolCall, options: Replying) -> bool:
        client_tools = {spec.name: Tool(spec, None) for spec in options.tools.specs}
        tool = client_tools.get(call.name) or self._toolbox.tools.get(call.name)
        return tool is not None and not (only_reads(tool) or tool.revocable or tool.keypad)

    async def _run_calls(
        self, reply: LocalReply, calls: list[ToolCall], prefetched: Sequence[ToolRun]
    ) -> list[ToolResult]:
        before_turn = bool(prefetched) and self._drafts_with_data
        results = await self._gather_results(reply, calls, prefetched, before_turn)
        if self._turns[reply].has_acted and not any(result.ending for result in results):
            calls, results = await self._resume_waiting(reply, calls, results)
        if not all(result.say for result in results):  # the model goes on from here
            if words := _words_to_say(results):
                await reply.write(f"{words} ")
            outputs = [result.output for result in results]
            reply.prompt = _with_results(reply.prompt, calls, outputs, before_turn=before_turn)
        return results

    async def _resume_waiting(
        self, reply: LocalReply, calls: list[ToolCall], results: list[ToolResult]
    ) -> tuple[list[ToolCall], list[ToolResult]]:
        """Add the calls that have waited for an action such as a sign-in, and their results."""
        turn = self._turns[reply]
        for form in [form for form in turn.forms if form.stage == "waiting"]:
            if opened := form_for(form.intent, self._today(), self._toolbox.language):
                turn.forms = pushed(turn.forms, opened)
                continue
            resumed = [form.intent.call]
            await self._wait_until_allowed(reply, resumed)
            results = results + await self._gather_results(reply, resumed, (), before_turn=False)
            calls = calls + resumed
        return calls, results

    def _note_result(self, reply: LocalReply, call: ToolCall, result: ToolResult) -> None:
        """Close the form of a call that was made, or reopen it with its tool's question."""
        turn = self._turns[reply]
        tool = self._toolbox.tools.get(call.name)
        turn.forms = closed(turn.forms, call.name)
        if tool and result.ask and not tool.keypad:
            turn.forms = pushed(turn.forms, form_after(intent_of(call, tool), result.ask))
        elif tool and result.succeeded and not tool.read_only:
            turn.has_acted = True

    async def _gather_results(
        self,
        reply: LocalReply,
        calls: list[ToolCall],
        prefetched: Sequence[ToolRun],
        before_turn: bool,
    ) -> list[ToolResult]:
        """Confirm the calls when the reply is released, and return their results.

        A draft gets prefetched results sooner if the model may read them, or is not needed.
        """
        confirmed: list[ToolRun] = []

        def confirm_all() -> None:
            for call in calls:
                confirmed.append(self._confirm(reply, call, before_turn))

        def mark_delivered() -> None:
            for run in confirmed:
                run.delivered = True

        reply.on_release(confirm_all)
        tool = self._toolbox.tools.get(calls[0].name)
        shares_cores = tool is not None and tool.vectors is not None  # a search of the documents
        prefilling = None
        if not (before_turn or shares_cores):
            prefilling = self._prefill_up_to_result(reply, calls[0])
        try:
            results = []
            if prefetched and reply.is_draft:
                results = await self._wait_for_results(reply, calls, prefetched)
            draft_may_use_them = before_turn or all(result.say for result in results)
            if not (results and draft_may_use_them):
                await reply.wait_for(reply.wait_until_released())
                results = await self._wait_for_results(reply, calls, confirmed)
        finally:
            if prefilling:
                prefilling.cancel()
        reply.on_release(mark_delivered)
        for call, result in zip(calls, results, strict=True):
            self._note_result(reply, call, result)
        return results

    def _prefill_up_to_result(self, reply: LocalReply, call: ToolCall) -> asyncio.Task[None]:
        """Have the model read its prompt as far as a call's result, while the tool runs."""
        opening = _with_results(reply.prompt, [call], [""], before_turn=False)
        tools = self.offered(reply.options)
        return self._tasks.start(self._chat.prefill(opening, Urgency.TURN, tools))

    async def _wait_for_results(
        self, reply: LocalReply, calls: list[ToolCall], runs: Sequence[ToolRun]
    ) -> list[ToolResult]:
        """Wait for runs to finish, with a filler if their tools are usually slow."""
        if not all(run.task.done() for run in runs):
            due_s = max(
                run.started_s + self._toolbox.usual_duration_s(call.name)
                for call, run in zip(calls, runs, strict=True)
            )
            reply.playback.expect_delay(max(due_s - time.monotonic(), 0))
            await reply.wait_for(asyncio.wait([run.task for run in runs]), "lookup")
        return [run.task.result() for run in runs]

    def _confirm(self, reply: LocalReply, call: ToolCall, before_turn: bool) -> ToolRun:
        """Make a call real: start it unless it was prefetched, and enter it in the history."""
        run = self.runs.confirm(call)
        if not run.read_only:
            reply.has_acted = True
        turn = self._turns[reply]
        turn.forms = closed(turn.forms, call.name)
        self._history.add_result(
            call, reply.item.id, read_only=run.read_only, before_turn=before_turn
        )
        reporting = self._report(reply, call, run)
        self._unfinished.add(reporting)
        reporting.add_done_callback(self._unfinished.discard)
        return run

    def _decline(self, reply: LocalReply, calls: Sequence[ToolCall], reason: str) -> None:
        """Do nothing: a call that does not run never enters the local history."""

    def _store_result(
        self, reply: LocalReply, call: ToolCall, run: ToolRun, result: ToolResult
    ) -> None:
        self._history.set_result(call, result.output)
        self._note_result(reply, call, result)  # also if its reply has been stopped
        if result.succeeded:
            self._reports[self._toolbox.tools[call.name]] = result
        if reply.cancelled and reply.has_acted and not result.ending:
            self._unheard = result.say or ""

    def _forget_unheard(self) -> None:
        self._unheard = ""


def _left_to_model(decision: ToolDecision) -> Tool | None:
    """Return the tool of a new request whose arguments a model writes better than we find them."""
    asked = decision.forms[-1:] if decision.say else ()
    intents = [*decision.intents, *(form.intent for form in asked)]
    if not decision.is_new_request or len(intents) != 1:
        return None
    tool = intents[0].tool
    slots = SLOT.findall(" ".join(tool.examples))
    for parameter in parameters_of(tool):
        is_free = parameter.kind in ("words", "structure") and parameter.name not in slots
        if is_free and parameter.required and not is_question(parameter.description):
            return tool
    return None


def _new_outputs(messages: Sequence[Message], but_for: Collection[str]) -> list[str]:
    """Return the outputs that have come since the assistant last spoke, but for some tools'."""
    outputs = []
    for asking, message in reversed(list(pairwise(messages))):
        if message.role == "assistant" and message.content:
            break
        if message.role == "tool" and not any(call.name in but_for for call in asking.calls):
            outputs.append(message.content)
    return outputs


def _is_speakable(output: str) -> bool:
    """Whether a tool's output is a short sentence or two, rather than data."""
    return len(output) <= MAX_SPOKEN_REPORT_CHARACTERS and output.endswith(tuple(SENTENCE_MARKS))


def _words_to_say(results: Sequence[ToolResult]) -> str:
    """Join the exact words that the tools asked for, each only once."""
    return " ".join(dict.fromkeys(result.say for result in results if result.say))


def _with_results(
    messages: Sequence[Message],
    calls: Sequence[ToolCall],
    outputs: Sequence[str],
    *,
    before_turn: bool,
) -> tuple[Message, ...]:
    """Add calls and their outputs to a prompt.

    If they go before the user's last message, the model can read them while that is still growing.
    """
    results: list[Message] = []
    for call, output in zip(calls, outputs, strict=True):
        results += call.answered(output)
    if before_turn:
        return (*messages[:-1], *results, messages[-1])
    return (*messages, *results)
