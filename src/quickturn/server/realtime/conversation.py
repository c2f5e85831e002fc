"""Client events become calls on a conversation, whichever transport they came by."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, assert_never

from quickturn.audio.samples import Samples
from quickturn.conversation.options import Replying
from quickturn.conversation.upstream import AnyConversation
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.server.errors import FieldError, logger
from quickturn.server.openai.models import chat_model
from quickturn.server.realtime import client_events as client
from quickturn.server.realtime.config import ConversationConfig
from quickturn.server.realtime.microphone import Microphone
from quickturn.server.realtime.narrator import Narrator
from quickturn.server.realtime.response import Order
from quickturn.server.realtime.server_events import (
    ServerEvent,
    error_event,
    event,
    spell,
    truncated_event,
)
from quickturn.server.traces import ReportEvent


class ConversationSession:
    def __init__(
        self,
        conversation: AnyConversation,
        models: ModelRegistry,
        session_id: str,
        track_rate: int | None,
    ) -> None:
        """`track_rate` is given where reply audio travels on a track, and not in events."""
        self.conversation = conversation
        self.narrator = Narrator(ConversationConfig.default(models), with_audio=track_rate is None)
        self.clear_output: Callable[[], None] | None = None  # set by whoever plays the track
        self._models, self._id, self._track_rate = models, session_id, track_rate
        self._microphone = Microphone(self.narrator.session.audio.input.format)

    def session_event(self, kind: str) -> ServerEvent:
        model = "upstream" if self._models.settings.upstream else chat_model(self._models)
        identity = {"id": self._id, "object": "realtime.session", "model": model}
        return event(kind, session=identity | self.narrator.session.spelled())

    async def answer(self, text: str | None) -> ServerEvent | None:
        """Act on one frame. Whatever else it causes comes among the conversation's events."""
        try:
            return await self._apply(client.parse_event(text))
        except Exception as error:
            if not isinstance(error, QuickturnError):
                logger.exception("A Realtime event failed.")
            return error_event(error, client.event_id(text))

    async def update(self, changes: dict[str, Any]) -> None:
        session = self.narrator.session.updated(changes)
        await self.conversation.configure(session.listening(), self._replying(session))
        if session.audio.input.format != self._microphone.format:
            self._microphone = Microphone(session.audio.input.format)
        self.narrator.session = session

    async def hear(self, samples: Samples) -> None:
        # By its first audio a client has set its formats, and is ready to play.
        if self.conversation.listening.detect_turns:
            self.conversation.greet()
        await self.conversation.hear(samples)

    async def _apply(self, request: client.ClientEvent) -> ServerEvent | None:
        conversation = self.conversation
        match request:
            case client.Append():
                async for samples in self._microphone.blocks(request.audio):
                    await self.hear(samples)
            case client.Commit():
                await conversation.commit()
            case client.Clear():
                self._microphone.clear()
                conversation.clear_audio()
                return event("input_audio_buffer.cleared")
            case client.ClearOutput():
                if not self.clear_output:
                    raise FieldError("type", "Only a call has an output audio buffer.")
                self.clear_output()
            case client.Press():
                conversation.press(request.key)
            case client.UpdateSession():
                await self.update(request.session)
                return self.session_event("session.updated")
            case client.CreateItem():
                conversation.add(request.item.plain(), request.previous_item_id)
            case client.RetrieveItem():
                return self._retrieve(request.item_id)
            case client.DeleteItem() | client.TruncateItem():
                return self._cut(request)
            case client.CreateResponse():
                session = self.narrator.session.updated(request.response.overrides())
                options = replace(self._replying(session), say=request.response.quickturn.say)
                await conversation.respond(options, Order(session, request.response.metadata))
            case client.CancelResponse():
                self._cancel(request.response_id)
            case ReportEvent():
                request.apply()
            case _:
                assert_never(request)
        return None

    def _replying(self, session: ConversationConfig) -> Replying:
        replying = session.replying(self.conversation.replying, self._models)
        return replace(replying, sample_rate=self._track_rate or replying.sample_rate)

    def _retrieve(self, item_id: str) -> ServerEvent:
        try:
            item = self.conversation.item(item_id)
        except InputError as error:
            raise FieldError("item_id", str(error), "item_retrieve_invalid_item_id") from None
        return event("conversation.item.retrieved", item=spell(item))

    def _cut(self, request: client.DeleteItem | client.TruncateItem) -> ServerEvent | None:
        item_id = request.item_id
        try:
            if isinstance(request, client.TruncateItem):
                self.conversation.truncate(item_id, request.audio_end_ms)
            else:
                self.conversation.delete(item_id)
        except InputError as error:
            # Clients cut the reply on every barge-in, and some hang up on an error. The
            # conversation may just have withdrawn that reply, because the caller was only pausing.
            if error.code != "item_not_found" or item_id not in self.narrator.recent_reply_ids:
                raise
            if isinstance(request, client.TruncateItem):
                return truncated_event(item_id, request.audio_end_ms)
        return None

    def _cancel(self, response_id: str | None) -> None:
        # A barge-in has often stopped it already. LiveKit knows that error by its first words.
        late = InputError(
            "Cancellation failed: that response is not active.", code="response_cancel_not_active"
        )
        if response_id not in (None, self.narrator.response_id):
            raise late
        try:
            # The next reply may have begun, with its events still on their way to the narrator.
            self.conversation.cancel(response_id and self.narrator.recent_reply_ids[-1])
        except InputError:
            raise late from None
