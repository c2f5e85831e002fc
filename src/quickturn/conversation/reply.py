"""One reply, written and spoken as a draft. Nothing of it leaves before `release`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, aclosing, nullcontext
from typing import TypeAlias

from quickturn.conversation.events import Event, ReplyText, TurnTimed
from quickturn.conversation.options import Replying
from quickturn.conversation.playback import Mouth, Voicing
from quickturn.models.chat import NO_TOOLS, ChatModel, Finish, Message, Tools
from quickturn.runtime.errors import QuickturnError
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.spans import Stage, Trace
from quickturn.runtime.tasks import explained

# Until this much sound is in hand, its words go before other callers' text.
SAFE_LEAD_S = 1.0
# Until this much is written beyond what has been heard, they are as urgent as the first ones.
SAFE_WORDS_S, FASTEST_CHARACTERS_PER_S = 1.5, 20
OPENING_CHARACTERS = 160  # of a written reply, for which a client's own voice may be waiting

Author: TypeAlias = Callable[["Reply"], Awaitable[Finish]]


class Reply:
    def __init__(
        self,
        chat: ChatModel,
        mouth: Mouth,
        author: Author,
        options: Replying,
        trace: Trace,
    ) -> None:
        """`author` gives it its words, through `say`, `write` and `generate`."""
        self.options = options
        self.text = self.item_id = ""
        self.acted = False  # it has had a side effect, so its turn cannot be taken back
        self.waits_to_act = False  # until the turn is over for good
        self.cancelled = False
        self.finish: Finish | None = None
        self.error: QuickturnError | None = None
        self.sound = Voicing(
            mouth, options, trace, lambda event: self._emit(event), self._answering
        )
        self._chat, self._trace = chat, trace
        self._held: list[Event] = []
        self._emit: Callable[[Event], None] = self._held.append
        self._released = asyncio.Event()
        self._on_release: list[Callable[[], None]] = []
        self._ready = False  # its first output exists
        self._waited_since_s = 0.0
        self._writing = ExitStack()
        self._writing.enter_context(trace.span("model"))
        self.made = asyncio.create_task(self._make(author))  # all of it is written and synthesised
        self.task = asyncio.create_task(self._run())  # and sent

    def release(self, item_id: str, emit: Callable[[Event], None], waited_since_s: float) -> None:
        self.item_id, self._emit, self._waited_since_s = item_id, emit, waited_since_s
        for deed in self._on_release:
            deed()
        for event in self._held:
            emit(event)
        self._released.set()
        if not (self._ready or self.made.done()):
            self.sound.cover_wait()

    def on_release(self, deed: Callable[[], None]) -> None:
        """Do this at the gate, and never for a draft that is dropped."""
        if self._released.is_set():
            deed()
        else:
            self._on_release.append(deed)

    @property
    def is_draft(self) -> bool:
        return not self._released.is_set()

    async def released(self) -> None:
        await self._released.wait()

    async def played(self) -> None:
        await asyncio.wait([self.task])
        await asyncio.sleep(0 if self.cancelled else self.sound.unplayed_s)

    async def wait(self, other: Awaitable[object], stage: Stage | None = None) -> None:
        """Wait for something that is not the model's work."""
        started_s = time.monotonic()
        self._writing.close()
        with self._trace.span(stage) if stage else nullcontext():
            await other
        self.sound.excuse(time.monotonic() - started_s)
        if not self._ready:
            self._writing.enter_context(self._trace.span("model"))

    def cancel(self) -> None:
        self.cancelled = True
        self._emit = lambda _: None
        self._writing.close()
        self.sound.stop()
        self.made.cancel()
        self.task.cancel()

    async def generate(self, messages: Sequence[Message], tools: Tools = NO_TOOLS) -> Finish:
        finish = Finish("stop")
        stream = self._chat.reply(messages, self.options.sampling, self._urgency, tools)
        async with aclosing(stream):
            async for piece in stream:
                if isinstance(piece, Finish):
                    finish = piece
                else:
                    await self.write(piece)
        return finish

    async def say(self, text: str) -> Finish:
        """End the reply with a fixed phrase."""
        spaced = text if not self.text or self.text[-1].isspace() else f" {text}"
        await self.write(spaced, fixed=True)
        return Finish("stop")

    async def write(self, text: str, *, fixed: bool = False) -> None:
        """A fixed phrase needs no synthesis if it was recorded ahead and opens the reply."""
        if not text:
            return
        self.text += text
        if self.options.spoken:
            self._emit(ReplyText(text))
            await self.sound.write(text, fixed=fixed)
        else:
            await self._answering(lambda: self._emit(ReplyText(text)))

    async def _run(self) -> None:
        await self.made
        await self._released.wait()
        await self.sound.sent()

    async def _make(self, author: Author) -> None:
        self._trace.adopt()
        try:
            async with self.sound.speaking():
                self.finish = await author(self)
        except Exception as error:
            self.error = explained(error)
        self._writing.close()

    async def _answering(self, send: Callable[[], None]) -> None:
        """Send what the user is waiting for. The first of it stops at the gate."""
        first, self._ready = not self._ready, True
        self._writing.close()
        await self._released.wait()
        filler_s = self.sound.unplayed_s  # it is not cut short
        send()
        if first:
            heard_s = time.monotonic() + filler_s
            timing = self._trace.timing(self._waited_since_s, heard_s)
            perceived_s = (self.sound.filled_s or heard_s) - self._waited_since_s
            self._emit(TurnTimed(timing, perceived_s * 1000))

    def _urgency(self) -> Urgency:
        sound = self.sound
        if not self._ready:
            return Urgency.DRAFT if self.is_draft else Urgency.TURN
        if not self.options.spoken and len(self.text) < OPENING_CHARACTERS:
            return Urgency.CALL
        if not sound.duration_s or sound.unplayed_s >= SAFE_LEAD_S:
            return Urgency.REQUEST
        written_s = len(self.text) / FASTEST_CHARACTERS_PER_S / self.options.speed
        return Urgency.TURN if written_s - sound.answered_s < SAFE_WORDS_S else Urgency.CALL
