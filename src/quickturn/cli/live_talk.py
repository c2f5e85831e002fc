"""A conversation through this machine's microphone, loudspeaker and terminal."""

import asyncio
import os
import sys
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from quickturn.audio.devices import Loudspeaker, Microphone
from quickturn.audio.samples import silence
from quickturn.cli.output import plain
from quickturn.conversation import events
from quickturn.conversation.conversation import KEYS, MAX_KEYS, Conversation
from quickturn.engine import Engine
from quickturn.runtime.context import Timing
from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.runtime.tasks import in_daemon_thread


class ConversationScreen:
    """A conversation in the terminal. Finished lines scroll, above the one that is unfinished."""

    def __init__(self) -> None:
        self._console = Console()
        self._errors = Console(stderr=True)
        self._live = Live(Text(), console=self._console, transient=True, refresh_per_second=10)
        self._reply = ""
        self._timing: Timing | None = None
        self._correction = ""  # to the lines above, printed before the next turn

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def note(self, message: str) -> None:
        """Print a message from the program itself."""
        # On a terminal, only the console that draws the last line can write above it.
        console = self._console if self._console.is_terminal else self._errors
        console.print(Text(plain(message), "yellow"), soft_wrap=True)

    def show(self, event: events.Event) -> None:
        """Show what an event changes."""
        match event:
            case events.PartialTranscript(text=text):
                self._live.update(_line("You", text, "dim"))
            case events.SpeechStopped():
                self._live.update(Text())
            case events.ItemTruncated(item):
                # The conversation's estimate comes first, and then the loudspeaker's count.
                self._correction = f"(interrupted; you heard: {item.text or 'nothing'})"
            case events.ItemDeleted():
                self._correction = "(withdrawn: you had not finished)"
            case events.TurnCommitted(item):
                if self._correction:
                    self._finish(_line("", self._correction, "dim"))
                self._correction = ""
                self._finish(_line("You", item.text))
            case events.ReplyStarted():
                self._reply = ""
                self._timing = None
            case events.ReplyText(text):
                self._reply += text
                self._live.update(_line("Agent", self._reply))
            case events.TurnTimed(timing):
                self._timing = timing
            case events.ReplyEnded(error=error):
                if self._reply:
                    self._finish(_line("Agent", self._reply))
                if self._timing:
                    self._finish(_line("", _latency(self._timing), "dim"))
                if error:
                    self.note(str(error))
            case events.ToolFinished(call, failed=failed):
                outcome = f"({call.name} failed)" if failed else f"({call.name})"
                self._finish(_line("", outcome, "dim"))
            case events.Transferred(to):
                self.note(f"The assistant would now put you through to {to}.")
            case events.HungUp():
                self.note("The assistant has hung up.")
            case events.Failed(error):
                self.note(str(error))

    def _finish(self, line: Text) -> None:
        self._live.update(Text(), refresh=True)
        self._console.print(line, soft_wrap=True)


def _line(speaker: str, text: str, style: str = "") -> Text:
    return Text.assemble((f"{speaker:<7}", "bold"), plain(text), style=style)


def _latency(timing: Timing) -> str:
    stages = (f"{stage.replace('_', ' ')} {ms:.0f}" for stage, ms in timing.stages_ms.items())
    return f"{timing.latency_ms:.0f} ms: {', '.join(stages)}"


_ECHO_S = 0.25  # how long after a reply the room and the microphone's buffer still hold it


class TerminalCall:
    """A conversation joined to the microphone, the loudspeaker and the terminal."""

    def __init__(
        self, microphone: Microphone, loudspeaker: Loudspeaker, *, half_duplex: bool
    ) -> None:
        self._microphone = microphone
        self._loudspeaker = loudspeaker
        self._half_duplex = half_duplex
        self._reply: events.Item | None = None

    async def run(self, engine: Engine) -> None:
        """Run until it is cancelled, the assistant ends the call or the microphone fails."""
        async with engine.conversation() as conversation:
            replying = replace(conversation.replying, sample_rate=self._loudspeaker.sample_rate)
            await conversation.configure(conversation.listening, replying)
            try:
                with self._loudspeaker, ConversationScreen() as screen:
                    async with asyncio.TaskGroup() as tasks:
                        inputs = [tasks.create_task(self._listen(conversation))]
                        if sys.stdin and (await engine.toolbox()).keypad:
                            inputs.append(tasks.create_task(_type_keys(conversation, screen)))
                        screen.note("Listening. Ctrl-C ends the conversation.")
                        conversation.greet()
                        async for event in conversation.events():
                            self._play(event, conversation)
                            screen.show(event)
                            if isinstance(event, events.HungUp | events.Transferred):
                                break
                        for task in inputs:
                            task.cancel()
            except* QuickturnError as failures:
                raise failures.exceptions[0] from None

    async def _listen(self, conversation: Conversation) -> None:
        async with aclosing(self._microphone.listen()) as blocks:
            async for samples in blocks:
                echo = self._half_duplex and self._loudspeaker.is_playing(tail_s=_ECHO_S)
                await conversation.hear(silence(len(samples)) if echo else samples)

    def _play(self, event: events.Event, conversation: Conversation) -> None:
        match event:
            case events.ReplyStarted(item):
                self._loudspeaker.stop()
                self._reply = item
            case events.ReplyAudio(samples):
                self._loudspeaker.play(samples)
            case events.ReplyEnded(item) if self._reply:
                self._reply = item
            case events.SpeechStarted() if self._reply:
                reply = self._reply
                self._reply = None
                if reply.status == "in_progress" or self._loudspeaker.is_playing():
                    played_ms = round(self._loudspeaker.stop() * 1000)
                    with suppress(InputError):  # withdrawn: the user was only pausing
                        conversation.truncate(reply.id, played_ms)


async def _type_keys(conversation: Conversation, screen: ConversationScreen) -> None:
    """Send each line that is typed as one entry on a telephone's keypad."""
    screen.note("For the keypad, type the digits and Enter.")
    # A thread that waits in `sys.stdin` holds its lock, which would crash the interpreter's exit.
    read = partial(os.read, sys.stdin.fileno(), 1024)
    with suppress(OSError):  # there is no terminal any more
        while typed := await in_daemon_thread(read):
            keys = "".join(typed.decode(errors="replace").split()).removesuffix("#")
            if not KEYS.issuperset(keys) or len(keys) >= MAX_KEYS:
                screen.note(f"An entry is under {MAX_KEYS} keys: 0 to 9, * and A to D.")
            elif keys:
                for key in f"{keys}#":
                    conversation.press(key)
