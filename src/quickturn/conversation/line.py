"""The line: what the assistant does unasked, about silence, a long call and a failed transfer."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from quickturn.conversation import events
from quickturn.conversation.assistant import Assistant
from quickturn.conversation.call import Call, Outcome
from quickturn.conversation.reply import Responder
from quickturn.runtime.errors import QuickturnError
from quickturn.text.languages import base_code

# A page or a kiosk may stay open all day, so only telephone calls have limits by default.
PHONE_SILENCE_S = 10.0
PHONE_DURATION_S = 3600.0
OVERTIME_S = 15.0  # for which the last turn of a call that is out of time may go on
CLIENT_TOOL_S = 60.0  # after this, a client is taken never to answer a function call
TICK_S = 0.1


@dataclass(frozen=True)
class LinePhrases:
    """What is said on the line in one language. The fields have the names of `Assistant`'s."""

    silence_prompt: str
    silence_farewell: str
    max_duration_farewell: str
    transfer_failed: str


_PHRASES = {
    "en": LinePhrases(
        "Are you still there?",
        "I can't hear you, so I'll hang up now. Goodbye.",
        "I'm sorry, we're out of time for this call. Goodbye.",
        "I'm sorry, nobody is available right now. How else can I help?",
    ),
    "zh": LinePhrases(
        "请问您还在吗？",
        "听不到您的声音，我先挂断了。再见。",
        "抱歉，本次通话时间已到。再见。",
        "抱歉，现在无人接听。还有什么可以帮您？",
    ),
    "de": LinePhrases(
        "Sind Sie noch da?",
        "Ich höre Sie nicht und lege jetzt auf. Auf Wiederhören.",
        "Die Zeit für dieses Gespräch ist leider um. Auf Wiederhören.",
        "Leider ist gerade niemand erreichbar. Wie kann ich sonst helfen?",
    ),
    "es": LinePhrases(
        "¿Sigue ahí?",
        "No le oigo, así que voy a colgar. Adiós.",
        "Lo siento, se ha acabado el tiempo de esta llamada. Adiós.",
        "Lo siento, ahora no hay nadie disponible. ¿En qué más puedo ayudarle?",
    ),
    "fr": LinePhrases(
        "Êtes-vous toujours là ?",
        "Je ne vous entends pas, je vais raccrocher. Au revoir.",
        "Désolé, le temps de cet appel est écoulé. Au revoir.",
        "Désolé, personne n'est disponible pour le moment. Que puis-je faire d'autre ?",
    ),
    "it": LinePhrases(
        "È ancora in linea?",
        "Non la sento, quindi riaggancio. Arrivederci.",
        "Mi dispiace, il tempo per questa chiamata è finito. Arrivederci.",
        "Mi dispiace, al momento non c'è nessuno. Come altro posso aiutarla?",
    ),
    "pt": LinePhrases(
        "Ainda está aí?",
        "Não consigo ouvir, por isso vou desligar. Até logo.",
        "Desculpe, o tempo desta chamada acabou. Até logo.",
        "Desculpe, não há ninguém disponível agora. Em que mais posso ajudar?",
    ),
    "ru": LinePhrases(
        "Вы ещё на линии?",
        "Я вас не слышу и завершаю звонок. До свидания.",
        "К сожалению, время звонка истекло. До свидания.",
        "К сожалению, сейчас никто не отвечает. Чем ещё могу помочь?",
    ),
}


class Line:
    """Watches a conversation's events, and speaks up or hangs up when a limit is reached."""

    def __init__(
        self,
        assistant: Assistant,
        call: Call,
        responder: Responder[Any],
        emit: events.Emit,
        say: Callable[[str], Awaitable[None]],
    ) -> None:
        """`say` stops whatever is going on, and starts a reply of exactly some words."""
        self.language: str | None = None  # of the stock phrases
        self.is_connected = True  # False while no transport carries the call
        self.is_listening = True
        self.is_closing = False  # its last words have begun, and the caller is no longer heard
        self._assistant = assistant
        self._call = call
        self._responder = responder
        self._emit = emit
        self._say = say
        is_phone = call.transport == "phone"
        self._silence_s = _limit(assistant.silence_s, PHONE_SILENCE_S if is_phone else 0)
        self._duration_s = _limit(assistant.max_duration_s, PHONE_DURATION_S if is_phone else 0)
        self._quiet_s = 0.0  # for how long it has been the caller's turn
        self._prompts = 0  # since they last said anything
        self._is_speaking = False
        self._running_tools = 0
        self._client_answers_by_s = 0.0

    @property
    def has_limits(self) -> bool:
        return min(self._silence_s, self._duration_s) < math.inf

    def note(self, event: events.Event) -> None:
        """Take the conversation's next event."""
        match event:
            case events.SpeechStarted():
                self._is_speaking = True
            case events.SpeechStopped():  # it may have been a noise, so the count goes on
                self._is_speaking = False
            case events.PartialTranscript():
                self.note_caller()
            case events.TurnCommitted(item) | events.ItemAdded(item) if item.role == "user":
                self._is_speaking = False
                self.note_caller()
            case events.ReplyStarted():
                self._quiet_s = 0
                self._client_answers_by_s = 0
            case events.FunctionCalled():
                self._client_answers_by_s = time.monotonic() + CLIENT_TOOL_S
            case events.ToolStarted():
                self._running_tools += 1
            case events.ToolFinished():
                self._running_tools -= 1
            case events.Transferred():
                self._call.outcome = "transferred"
            case events.HungUp():
                self._call.outcome = self._call.outcome or "assistant_hung_up"

    def note_caller(self) -> None:
        """Note a sign that the caller is there."""
        self._quiet_s = 0
        self._prompts = 0

    def note_dropped_turn(self) -> None:
        """Note that the speech in progress has been thrown away."""
        self._is_speaking = False

    async def watch(self) -> None:
        """Keep to the limits, until the call is over."""
        while not self.is_closing:
            await asyncio.sleep(TICK_S)
            if self.is_connected and self._call.outcome in (None, "transferred"):
                await self.tick(TICK_S)

    async def tick(self, passed_s: float) -> None:
        """Let some time pass, and act on any limit that it reaches."""
        is_transferred = self._call.outcome == "transferred"
        overtime_s = self._call.duration_s - self._duration_s
        if overtime_s >= (OVERTIME_S if self._is_busy else 0):
            farewell = "" if is_transferred else self._phrase("max_duration_farewell")
            await self.hang_up(farewell, "max_duration")
        elif self.is_listening and not (self._is_busy or is_transferred):
            self._quiet_s += passed_s
            if self._quiet_s >= self._silence_s:
                await self._break_silence()

    async def hang_up(self, last_words: str, outcome: Outcome) -> None:
        """Say some last words, which the caller cannot interrupt, and end the call."""
        if self.is_closing:
            return
        self.is_closing = True
        self._call.outcome = self._call.outcome or outcome
        await self._speak(last_words)
        self._emit(events.HungUp())

    async def come_back(self) -> None:
        """Take the call back after a transfer that nobody answered."""
        self._call.outcome = None
        self.note_caller()
        await self._say(self._phrase("transfer_failed"))

    @property
    def _is_busy(self) -> bool:
        """Whether anyone is speaking, or the caller is waiting for the assistant."""
        is_working = self._running_tools > 0 or time.monotonic() < self._client_answers_by_s
        return self._responder.is_audible or self._is_speaking or is_working

    async def _break_silence(self) -> None:
        self._quiet_s = 0
        self._prompts += 1
        if self._prompts <= self._assistant.silence_prompts:
            await self._speak(self._phrase("silence_prompt"))
            return
        await self._speak(self._phrase("silence_farewell"))
        if self._prompts and not self._is_speaking:  # or else they have spoken up just in time
            await self.hang_up("", "silence")

    async def _speak(self, words: str) -> None:
        """Say some words, and wait until they have been played. A limit outlasts a failure."""
        with suppress(QuickturnError):
            await self._say(words)
            if words and (reply := self._responder.latest):
                await reply.wait_until_played()

    def _phrase(self, name: str) -> str:
        own: str | None = getattr(self._assistant, name)
        stock = _PHRASES.get(base_code(self.language or "en"), _PHRASES["en"])
        return getattr(stock, name) if own is None else own


def _limit(given_s: float | None, default_s: float) -> float:
    """Return a limit in seconds. None takes the default, and 0 means that there is none."""
    return (default_s if given_s is None else given_s) or math.inf
