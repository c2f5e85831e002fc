"""What a turn will ask of the tools, decided again with every partial transcript."""

import asyncio
from collections.abc import Callable, Sequence

from quickturn.conversation.tools.meanings import Meanings
from quickturn.conversation.tools.prefetch import Run, Runs
from quickturn.conversation.tools.router import Router
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.toolbox import Toolbox
from quickturn.models.chat import ChatModel, Message, ToolCall, Tools
from quickturn.routing.chat import RoutedChat
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.tasks import Tasks


class Foresight:
    def __init__(
        self, toolbox: Toolbox, chat: ChatModel, meanings: Meanings, runs: Runs, tasks: Tasks
    ) -> None:
        self._toolbox, self._chat, self._meanings = toolbox, chat, meanings
        self._runs, self._tasks = runs, tasks
        # A local model's cache is rolled back without a trace. What a server was sent is not.
        may_leave = isinstance(chat, RoutedChat) and chat.may_leave
        stays_here = bool(chat.context_tokens) and not may_leave
        self.drafts_with_data = toolbox.assistant.drafts_with_data and stays_here
        self._routing: tuple[Tools, Router] | None = None
        self._working: DraftGate[asyncio.Task[None]] = DraftGate()
        self._foreseen: list[tuple[ToolCall, Run]] = []

    def router(self, theirs: Tools) -> Router | None:
        """None where there is nothing to decide, so that no embedding model is loaded."""
        own = self._toolbox.own(theirs)
        feeds = any(tool.read_only and tool.declared for tool in own)
        needed = feeds or self.prefetches(theirs) if self._chat.calls_tools else own or theirs.specs
        if not needed or theirs.choice == "none":
            return None
        if not self._routing or self._routing[0] != theirs:
            tools = [*own, *(Tool(spec, None) for spec in theirs.specs)]
            writer = None if self._chat.calls_tools else self._chat
            self._routing = theirs, Router(tools, self._toolbox.cues, self._meanings, writer)
        return self._routing[1]

    def prefetches(self, theirs: Tools) -> bool:
        wanted = self._toolbox.threshold is not None and theirs.choice != "none"
        return wanted and any(tool.read_only for tool in self._toolbox.own(theirs))

    def prepare(self, theirs: Tools) -> None:
        if router := self.router(theirs):
            self._working.hold(theirs, lambda: self._tasks.start(router.prepare()))

    def foresee(
        self, theirs: Tools, messages: Sequence[Message], on_data: Callable[[], None]
    ) -> None:
        """Start the lookups that these messages would need, were their last one complete."""

        async def work(router: Router) -> None:
            decision = await router.decide(messages, partial=True)
            runs = self._runs.start_foreseen(decision, partial=True)
            if self.drafts_with_data:
                self._foreseen = list(zip(decision.calls, runs, strict=False))
                if runs:
                    await asyncio.wait([run.task for run in runs])
                    on_data()

        if router := self.router(theirs):
            self._working.hold(messages, lambda: self._tasks.start(work(router)))

    def informed(self, messages: Sequence[Message]) -> Sequence[Message]:
        """A prompt to read ahead, with the results that have come, if the model may see them."""
        tasks = [run.task for _, run in self._foreseen]
        if not tasks or not all(task.done() and not task.cancelled() for task in tasks):
            return messages
        if all(task.result().say for task in tasks):
            return messages
        calls = [call for call, _ in self._foreseen]
        return with_results(messages, calls, [task.result().output for task in tasks], ahead=True)

    def forget(self) -> None:
        self._working.drop()
        self._foreseen = []


def with_results(
    messages: Sequence[Message], calls: Sequence[ToolCall], outputs: Sequence[str], *, ahead: bool
) -> tuple[Message, ...]:
    """Results that stand `ahead` of the user's words can be read before those are complete."""
    results = [
        m for call, output in zip(calls, outputs, strict=True) for m in call.answered(output)
    ]
    place = len(messages) - ahead
    return (*messages[:place], *results, *messages[place:])
