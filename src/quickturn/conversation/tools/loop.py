"""How a reply uses tools: they are decided on in the draft, and take effect at the gate."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from quickturn.conversation.events import Event, ToolFinished, ToolStarted, Transferred
from quickturn.conversation.history import History
from quickturn.conversation.options import Replying
from quickturn.conversation.reply import Reply
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.matching import only_reads
from quickturn.conversation.tools.phrases import doubt_about, phrases_for, was_asked
from quickturn.conversation.tools.prefetch import MASKED, Foresight, Run, Runs, with_results
from quickturn.conversation.tools.router import Decision, arguments_of
from quickturn.conversation.tools.tool import Call, Tool
from quickturn.conversation.tools.toolbox import Outcome, Toolbox
from quickturn.conversation.tools.wording import agrees
from quickturn.models.chat import NO_TOOLS, ChatModel, Finish, Message, ToolCall, Tools
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import Tasks

MAX_ROUNDS = 4  # of calls by a model in one reply
MAX_CALLS = 8  # in one round


class ToolUse:
    def __init__(
        self,
        toolbox: Toolbox,
        models: ModelRegistry,
        chat: ChatModel,
        history: History,
        emit: Callable[[Event], None],
        tasks: Tasks,
        turn_is_over: asyncio.Event,
    ) -> None:
        """`turn_is_over` is set while the caller can no longer be going on with their turn."""
        self._turn_is_over = turn_is_over
        self.call = Call()
        self.runs = Runs(toolbox, self.call, emit)
        meanings = TextEmbeddings(models, toolbox.language)
        self.foresight = Foresight(toolbox, chat, meanings, self.runs, tasks)
        self._toolbox, self._chat, self._history = toolbox, chat, history
        self._emit, self._tasks = emit, tasks
        self._unfinished: set[asyncio.Task[None]] = set()
        self._unheard = ""  # what an action had to say to a caller who had interrupted it
        self._asked: tuple[str, ToolCall] | None = None  # a model's call that awaits a yes

    def applies(self, options: Replying) -> bool:
        return bool(self._toolbox.tools or options.tools.specs)

    def offered(self, options: Replying) -> Tools:
        """What a model that calls tools is shown."""
        if not (self._chat.calls_tools and self.applies(options)):
            return NO_TOOLS
        own = (tool.spec for tool in self._toolbox.own(options.tools))
        return Tools((*own, *options.tools.specs), options.tools.choice)

    def prepare(self, options: Replying) -> None:
        self._history.reserve("".join(str(spec.spelled()) for spec in self.offered(options).specs))
        self.foresight.prepare(options.tools)

    def settle(self) -> None:
        self.foresight.forget()
        self.runs.settle()

    async def write(self, reply: Reply, messages: Sequence[Message]) -> Finish:
        options = reply.options
        if self._unfinished:  # the answer should know how an interrupted tool came out
            pending = set(self._unfinished)
            await reply.wait(reply.released())
            await reply.wait(asyncio.wait(pending), "lookup")
            messages = self._history.prompt(options.instructions) or messages
        decision = await self._decide(options, messages)
        if not decision.calls:  # a yes may yet be taken back, and given again in the whole turn
            reply.on_release(partial(setattr, self, "_asked", None))
        if (unheard := self._unheard) and not decision.calls:
            await reply.write(f"{unheard} ")
        reply.on_release(partial(setattr, self, "_unheard", ""))
        if decision.say:
            return await reply.say(decision.say)
        return await self._rounds(reply, messages, decision)

    async def _rounds(self, reply: Reply, messages: Sequence[Message], first: Decision) -> Finish:
        tools, calls, finish = self.offered(reply.options), first.calls, Finish("stop")
        clients = {spec.name for spec in reply.options.tools.specs}
        early = self.runs.start_foreseen(first, too_late=not reply.is_draft)
        for _ in range(MAX_ROUNDS):
            if any(self._is_final(call, reply.options) for call in calls):
                await self._until_turn_is_over(reply)
            theirs = tuple(call for call in calls if call.name in clients)
            if ours := [call for call in calls if call.name not in clients][:MAX_CALLS]:
                ahead = bool(early) and self.foresight.drafts_with_data
                outcomes = await self._outcomes(reply, messages, ours, early, ahead=ahead)
                words = " ".join(dict.fromkeys(o.say for o in outcomes if o.say))
                if all(outcome.say for outcome in outcomes):
                    return replace(await reply.say(words), calls=theirs)
                await reply.write(words and f"{words} ")
                messages = with_results(messages, ours, [o.output for o in outcomes], ahead=ahead)
                tools, early = replace(tools, choice="auto"), []
            if theirs:
                return replace(finish, calls=theirs)
            finish = await reply.generate(messages, tools)
            if not (calls := finish.calls):
                return finish
            if question := self._doubt(reply, messages, calls):
                return await reply.say(question)
        return await reply.say(self._toolbox.apology)

    def _is_final(self, call: ToolCall, options: Replying) -> bool:
        """Whether the call does something that cannot be undone."""
        theirs = {spec.name: Tool(spec, None) for spec in options.tools.specs}
        tool = theirs.get(call.name) or self._toolbox.tools.get(call.name)
        return bool(tool and not (only_reads(tool) or tool.revocable or tool.keypad))

    async def _until_turn_is_over(self, reply: Reply) -> None:
        reply.waits_to_act = True
        await reply.wait(reply.released())
        while not self._turn_is_over.is_set():  # it can be cleared again before a waiter wakes
            await reply.wait(self._turn_is_over.wait())
        reply.waits_to_act = False

    async def _decide(self, options: Replying, messages: Sequence[Message]) -> Decision:
        last, keypad = messages[-1], self._toolbox.keypad
        if keypad and last == Message("user", MASKED) and self.call.keys:
            return Decision.of(keypad, {})
        if self._asked and len(messages) > 1 and last.role == "user":
            question, call = self._asked
            if was_asked(question, messages[-2].content) and agrees(last.content, question):
                return Decision.of(self._toolbox.tools[call.name], arguments_of(call))
        if not (router := self.foresight.router(options.tools)):
            return Decision()
        if not self._chat.calls_tools:
            return await router.choose(messages, required=options.tools.choice == "required")
        # A model that calls tools decides for itself, but a declared lookup saves it a round.
        decision = await router.decide(messages)
        if not decision.say and all(i.tool.read_only and i.tool.declared for i in decision.intents):
            return decision
        self.runs.start_foreseen(decision)
        return Decision()

    def _doubt(self, reply: Reply, messages: Sequence[Message], calls: Sequence[ToolCall]) -> str:
        """The question to ask before a model's call with side effects, if it needs one."""
        said = next((m.content for m in reversed(messages) if m.role == "user"), "")
        own = {tool.name: tool for tool in self._toolbox.own(reply.options.tools)}
        phrases = phrases_for(self._toolbox.language)
        for call in calls:
            tool = own.get(call.name)
            if tool and (question := doubt_about(tool, arguments_of(call), said, phrases)):
                reply.on_release(partial(setattr, self, "_asked", (question, call)))
                return question
        return ""

    async def _outcomes(
        self,
        reply: Reply,
        messages: Sequence[Message],
        calls: list[ToolCall],
        early: list[Run],
        *,
        ahead: bool,
    ) -> list[Outcome]:
        """A model gets them only at the gate, unless it may read them `ahead`."""
        runs: list[Run] = []
        reply.on_release(lambda: runs.extend(self._confirm(reply, c, ahead) for c in calls))
        frame = with_results(messages, calls[:1], [""], ahead=False)  # up to where data will stand
        read = partial(self._chat.prefill, frame, Urgency.TURN, self.offered(reply.options))
        reading = None if ahead else self._tasks.start(read())
        try:
            outcomes = await self._finished(reply, calls, early) if early and not runs else []
            if not (outcomes and (ahead or all(outcome.say for outcome in outcomes))):
                await reply.wait(reply.released())
                outcomes = await self._finished(reply, calls, runs)
        finally:
            if reading:
                reading.cancel()
        reply.on_release(partial(self.runs.answered, runs))
        return outcomes

    async def _finished(
        self, reply: Reply, calls: list[ToolCall], runs: list[Run]
    ) -> list[Outcome]:
        if not all(run.task.done() for run in runs):
            usual_s = self._toolbox.usual_s
            due_s = max(run.started_s + usual_s(c.name) for c, run in zip(calls, runs, strict=True))
            reply.sound.expect(max(due_s - time.monotonic(), 0))
            await reply.wait(asyncio.wait([run.task for run in runs]), "lookup")
        return [run.task.result() for run in runs]

    def _confirm(self, reply: Reply, call: ToolCall, ahead: bool) -> Run:
        """From here on the run belongs to the conversation, whatever becomes of the reply."""
        tool, run = self._toolbox.tools.get(call.name), self.runs.confirm(call)
        read_only = bool(tool and tool.read_only)
        reply.acted |= not read_only
        self._asked = None
        self._history.add_result(call, reply.item_id, read_only=read_only, ahead=ahead)
        self._emit(ToolStarted(call))
        self._unfinished.add(task := self._tasks.start(self._keep(reply, call, run)))
        task.add_done_callback(self._unfinished.discard)
        return run

    async def _keep(self, reply: Reply, call: ToolCall, run: Run) -> None:
        outcome = await asyncio.shield(run.task)
        self._history.set_result(call, outcome.output)
        self._emit(
            ToolFinished(call, outcome.output, outcome.failed, outcome.duration_ms, run.early)
        )
        if outcome.ending:
            self._tasks.start(self._end(reply, outcome))
        elif reply.cancelled and reply.acted:
            self._unheard = outcome.say or ""

    async def _end(self, reply: Reply, outcome: Outcome) -> None:
        """A caller who talks over the goodbye has more to say. One who is put through may talk."""
        assert outcome.ending
        await reply.played()
        if isinstance(outcome.ending, Transferred) or not reply.cancelled:
            self._emit(outcome.ending)
