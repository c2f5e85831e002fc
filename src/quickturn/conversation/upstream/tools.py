"""The assistant's tools for an upstream model: the same runs, prefetch and confirmations."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from quickturn.conversation.events import Event, Item, ToolFinished, ToolStarted
from quickturn.conversation.options import Replying
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.phrases import doubt_about, phrases_for
from quickturn.conversation.tools.prefetch import MASKED, Runs
from quickturn.conversation.tools.router import ToolRouter, arguments_of
from quickturn.conversation.tools.tool import Call
from quickturn.conversation.tools.toolbox import Outcome, Toolbox
from quickturn.conversation.tools.wording import agrees
from quickturn.conversation.upstream import spelling
from quickturn.conversation.upstream.link import Link
from quickturn.models.chat import Message, ToolCall, Tools
from quickturn.models.registry import ModelRegistry

UNCONFIRMED = "Nothing was done yet. The caller is being asked to confirm."


class UpstreamTools:
    def __init__(
        self, toolbox: Toolbox, models: ModelRegistry, link: Link, emit: Callable[[Event], None]
    ) -> None:
        self.call = Call()
        self.runs = Runs(toolbox, self.call, emit)
        self.apology = toolbox.apology
        self.asked: tuple[str, ToolCall] | None = None  # a call that awaits a yes
        self._toolbox, self._link, self._emit = toolbox, link, emit
        # The upstream's model chooses for itself, so only declared lookups are worth foreseeing.
        declared = [tool for tool in toolbox.tools.values() if tool.declared]
        self._router = ToolRouter(
            declared, toolbox.cues, TextEmbeddings(models, toolbox.language), None
        )

    def offered(self, options: Replying) -> Tools:
        specs = (*(tool.spec for tool in self._toolbox.own(options.tools)), *options.tools.specs)
        return Tools(specs, options.tools.choice)

    async def foresee(self, options: Replying, messages: Sequence[Message]) -> None:
        if self._toolbox.threshold is not None and options.tools.choice != "none":
            decision = await self._router.decide(messages, partial=True)
            self.runs.start_foreseen(decision, partial=True)

    def decided(self, said: str) -> list[ToolCall]:
        """The calls that the user's last words make without the model: keys, or a yes."""
        asked, self.asked = self.asked, None
        if self._toolbox.keypad and said == MASKED and self.call.keys:
            call = ToolCall(self._toolbox.keypad.name, "{}")
        elif asked and agrees(said, asked[0]):
            call = ToolCall(asked[1].name, asked[1].arguments)
        else:
            return []
        self._tell(Item("", "assistant", "", call=call))
        return [call]

    async def doubt(self, calls: Sequence[ToolCall], said: Callable[[], Awaitable[str]]) -> str:
        """The question to ask before these calls, none of which then runs."""
        phrases = phrases_for(self._toolbox.language)
        for call in calls:
            if (tool := self._toolbox.tools[call.name]).read_only:
                continue  # and need not wait for a transcript
            if question := doubt_about(tool, arguments_of(call), await said(), phrases):
                self.asked = (question, call)
                self.decline(calls, UNCONFIRMED)
                return question
        return ""

    def decline(self, calls: Sequence[ToolCall], reason: str) -> None:
        for call in calls:
            self._tell(Item("", "tool", reason, call_id=call.id))

    def may_call(self, call: ToolCall, options: Replying) -> bool:
        return any(tool.name == call.name for tool in self._toolbox.own(options.tools))

    async def run(self, call: ToolCall) -> Outcome:
        """The upstream gets the output whatever has become of the reply."""
        run = self.runs.confirm(call)
        self._emit(ToolStarted(call))
        outcome = await asyncio.shield(run.task)
        run.answered = True
        self._tell(Item("", "tool", outcome.output, call_id=call.id))
        self._emit(
            ToolFinished(call, outcome.output, outcome.failed, outcome.duration_ms, run.early)
        )
        return outcome

    def _tell(self, item: Item) -> None:
        self._link.send("conversation.item.create", item=spelling.item(item))
