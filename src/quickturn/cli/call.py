"""A conversation joined to this machine's microphone, loudspeaker and terminal."""

import asyncio
import os
import sys
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from quickturn.audio.devices import Loudspeaker, Microphone
from quickturn.audio.samples import silence
from quickturn.cli.screen import Screen
from quickturn.conversation import events
from quickturn.conversation.keypad import KEYS, MAX_KEYS
from quickturn.conversation.upstream import AnyConversation
from quickturn.engine import Engine
from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.runtime.tasks import in_daemon_thread

_ECHO_S = 0.25  # how long after a reply the room and the microphone's buffer still hold it


class Call:
    def __init__(
        self, microphone: Microphone, loudspeaker: Loudspeaker, *, half_duplex: bool
    ) -> None:
        self._microphone, self._loudspeaker = microphone, loudspeaker
        self._half_duplex = half_duplex
        self._reply: events.Item | None = None

    async def hold(self, engine: Engine) -> None:
        """Runs until it is cancelled, the assistant ends the call or the microphone fails."""
        async with engine.conversation() as conversation:
            replying = replace(conversation.replying, sample_rate=self._loudspeaker.sample_rate)
            await conversation.configure(conversation.listening, replying)
            try:
                with self._loudspeaker, Screen() as screen:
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

    async def _listen(self, conversation: AnyConversation) -> None:
        async with aclosing(self._microphone.listen()) as blocks:
            async for samples in blocks:
                echo = self._half_duplex and self._loudspeaker.is_playing(tail_s=_ECHO_S)
                await conversation.hear(silence(len(samples)) if echo else samples)

    def _play(self, event: events.Event, conversation: AnyConversation) -> None:
        match event:
            case events.ReplyStarted(item):
                self._loudspeaker.stop()
                self._reply = item
            case events.ReplyAudio(samples):
                self._loudspeaker.play(samples)
            case events.ReplyEnded(item) if self._reply:
                self._reply = item
            case events.SpeechStarted() if reply := self._reply:
                self._reply = None
                if reply.status == "in_progress" or self._loudspeaker.is_playing():
                    played_ms = round(self._loudspeaker.stop() * 1000)
                    with suppress(InputError):  # withdrawn: the user was only pausing
                        conversation.truncate(reply.id, played_ms)


async def _type_keys(conversation: AnyConversation, screen: Screen) -> None:
    """Each line typed is one entry on a telephone's keypad."""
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
