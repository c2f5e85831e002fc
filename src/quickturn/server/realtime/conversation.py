"""A conversation session: client events become calls on a `Conversation`, and its events go back.

The session outlives any one connection, so a client whose connection drops can resume it.
"""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, assert_never

from quickturn.audio.samples import Samples
from quickturn.conversation import events
from quickturn.conversation.call import Outcome
from quickturn.conversation.conversation import Conversation
from quickturn.conversation.options import Replying
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError, PrivacyError
from quickturn.runtime.http import is_loopback_url
from quickturn.runtime.tasks import first_of
from quickturn.server import limits
from quickturn.server.context import current_client
from quickturn.server.errors import FieldError
from quickturn.server.openai.models import chat_model
from quickturn.server.realtime import client_events as client
from quickturn.server.realtime.call_setup import check_unchanged
from quickturn.server.realtime.client_events import ConversationConfig
from quickturn.server.realtime.server_events import (
    EventEncoder,
    ResponseRequest,
    ServerEvent,
    event,
    item_to_dict,
    truncated_event,
)
from quickturn.server.realtime.session import Frames, Overflow, RealtimeSession, WebSocketConnection
from quickturn.server.traces import ReportEvent


class ConversationSession(RealtimeSession[client.ClientEvent]):
    """A spoken or typed conversation, which one transport at a time is attached to."""

    client_events = client.CLIENT_EVENTS
    # It cannot wait for a slow client: what the conversation went on to say would pile up unseen.
    overflow: ClassVar[Overflow] = "fail"
    sends_audio_events: ClassVar[bool] = True

    def __init__(
        self,
        session_id: str,
        owner: str,
        conversation: Conversation,
        models: ModelRegistry,
    ) -> None:
        self.config = ConversationConfig.default(models, conversation.replying)
        super().__init__(self.config.audio.input.format)
        self.id = session_id
        self.owner = owner  # its workspace
        self.conversation = conversation
        conversation.set_connected(False)
        self.encoder = EventEncoder(with_audio=self.sends_audio_events)
        self.ended = asyncio.Event()
        self.dropped_at_s: float | None = None  # set while it waits for its client to come back
        self._models = models
        self._expiry: asyncio.TimerHandle | None = None
        self._attached = asyncio.Lock()
        self._replaced = asyncio.Event()  # tells the attached transport that another has come

    # Events

    def describe(self) -> dict[str, Any]:
        model = "upstream" if self._models.settings.upstream else chat_model(self._models)
        return {"id": self.id, "object": "realtime.session", "model": model} | self.config.to_dict()

    async def handle(self, request: client.ClientEvent) -> ServerEvent | None:
        if self._decoder.has_gathered and not isinstance(request, client.AppendAudio):
            await self.hear(self._decoder.take_gathered())
        match request:
            case client.AppendAudio():
                await self._append_audio(request.audio, self.conversation.room_db)
            case client.CommitAudio():
                await self.conversation.commit()
            case client.ClearAudio():
                self._decoder.clear()
                self.conversation.clear_audio()
                return event("input_audio_buffer.cleared")
            case client.ClearOutputAudio():
                self._clear_output_audio()
            case client.PressKey():
                self.conversation.press(request.key)
            case client.Typing():
                self.conversation.note_typing(request.text)
            case client.TransferFailed():
                await self.conversation.transfer_failed()
            case client.UpdateSession():
                check_unchanged(request.session, self.conversation.call)
                await self.update(request.session)
                return self.session_event("session.updated")
            case client.CreateItem():
                self.conversation.add(request.item.to_item(), request.previous_item_id)
            case client.RetrieveItem():
                return self._retrieve(request.item_id)
            case client.DeleteItem():
                self._delete(request.item_id)
            case client.TruncateItem():
                return self._truncate(request.item_id, request.audio_end_ms)
            case client.CreateResponse():
                await self._respond(request)
            case client.CancelResponse():
                self._cancel(request.response_id)
            case ReportEvent():
                request.apply()
            case _:
                assert_never(request)
        return None

    async def hear(self, samples: Samples) -> None:
        # By its first audio a client has set its formats, and is ready to play the greeting.
        if self.conversation.listening.detect_turns:
            self.conversation.greet()
        await self.conversation.hear(samples)

    async def run(self) -> None:
        async for happened in self.conversation.events():
            await self._send_encoded(happened)
            if isinstance(happened, events.HungUp):
                return

    def keep_private(self) -> None:
        """Keep the rest of the session from remotes, or end it if it runs on another machine."""
        super().keep_private()
        upstream = self._models.settings.upstream
        if upstream and not is_loopback_url(upstream):
            self.hang_up("failed")
            raise PrivacyError("The session is private, but its upstream is on another machine.")

    async def update(self, changes: dict[str, Any]) -> None:
        """Change the session's settings. If it raises, nothing has changed."""
        config = self.config.updated(changes)
        await self.conversation.configure(config.listening(), self._replying(config))
        self._set_input_format(config.audio.input.format)
        self.config = config

    async def _send_encoded(self, happened: events.Event) -> None:
        for message in self.encoder.encode(happened, self.config):
            await self.send(message)

    def _replying(self, config: ConversationConfig) -> Replying:
        return config.replying(self.conversation.replying, self._models)

    async def _respond(self, request: client.CreateResponse) -> None:
        config = self.config.updated(request.response.overrides())
        options = replace(self._replying(config), say=request.response.quickturn.say)
        await self.conversation.respond(options, ResponseRequest(config, request.response.metadata))

    def _cancel(self, response_id: str | None) -> None:
        # A barge-in has often stopped it already. LiveKit knows that error by its first words.
        too_late = InputError(
            "Cancellation failed: that response is not active.", code="response_cancel_not_active"
        )
        if response_id not in (None, self.encoder.response_id):
            raise too_late
        # Name the reply, as the next may have begun with its events still on their way here.
        reply_id = self.encoder.recent_reply_ids[-1] if response_id else None
        try:
            self.conversation.cancel(reply_id)
        except InputError:
            raise too_late from None

    def _clear_output_audio(self) -> None:
        raise FieldError("type", "Only a call has an output audio buffer.")

    def _retrieve(self, item_id: str) -> ServerEvent:
        try:
            item = self.conversation.item(item_id)
        except InputError as error:
            raise FieldError("item_id", str(error), "item_retrieve_invalid_item_id") from None
        return event("conversation.item.retrieved", item=item_to_dict(item))

    def _delete(self, item_id: str) -> None:
        try:
            self.conversation.delete(item_id)
        except InputError as error:
            if not self._is_withdrawn_reply(item_id, error):
                raise

    def _truncate(self, item_id: str, audio_end_ms: int) -> ServerEvent | None:
        try:
            self.conversation.truncate(item_id, audio_end_ms)
        except InputError as error:
            if not self._is_withdrawn_reply(item_id, error):
                raise
            return truncated_event(item_id, audio_end_ms)
        return None

    def _is_withdrawn_reply(self, item_id: str, error: InputError) -> bool:
        """Whether an item is missing because the conversation has just withdrawn that reply.

        It does so when the caller was only pausing. Clients cut the reply on every barge-in, and
        some hang up on an error, so they are not told of this one.
        """
        return error.code == "item_not_found" and item_id in self.encoder.recent_reply_ids

    # Transports

    async def serve_socket(self, connection: WebSocketConnection) -> dict[str, Any] | None:
        """Attach a WebSocket, which carries both the audio and the events.

        If the client ends the session by asking for a transcription session in its place, this
        returns the settings that it asked for.
        """
        transcription = None

        async def frames() -> Frames:
            nonlocal transcription
            async for text in connection.frames():
                transcription = _transcription_request(text)
                if transcription:
                    current_client().note_privacy(transcription)
                    return
                yield text

        async def serve() -> bool:
            await self.serve(frames(), connection.write)
            return connection.dropped

        await self.attach(serve())
        return transcription

    async def attach(self, *transport: Coroutine[Any, Any, bool]) -> None:
        """Run a transport's tasks until one of them returns, or another transport takes over.

        A task returns True if the connection has dropped, and the session then waits for its
        client to come back. False hangs up.
        """
        self._replaced.set()  # the network may not have told us yet that the last one is gone
        replaced = asyncio.Event()
        self._replaced = replaced
        self._stop_waiting()
        resumable = False
        try:
            async with self._attached:
                self.conversation.set_connected(True)
                # Being replaced counts as a drop, since an event's `wait` returns True.
                resumable = await first_of(replaced.wait(), self.ended.wait(), *transport)
        finally:
            if not self.ended.is_set():
                self._detach(resumable=resumable, replaced=replaced.is_set())

    def hang_up(self, outcome: Outcome = "caller_hung_up") -> None:
        """End the session for good. The call gets this outcome, unless it has one already."""
        call = self.conversation.call
        call.outcome = call.outcome or outcome
        self._stop_waiting()
        self.ended.set()

    def hang_up_after(self, seconds: float) -> None:
        """End the session unless a transport is attached in time."""
        if self._expiry:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(seconds, self.hang_up, "dropped")

    def _detach(self, *, resumable: bool, replaced: bool) -> None:
        if resumable:  # nobody will finish the turn, or hear the rest of the reply
            self.conversation.clear_audio()
            with suppress(InputError):
                self.conversation.cancel()
        if replaced:
            return
        self.conversation.set_connected(False)
        if resumable:
            self._wait_for_reconnection()
        else:
            self.hang_up()

    def _wait_for_reconnection(self) -> None:
        self.dropped_at_s = time.monotonic()
        self.hang_up_after(limits.RECONNECT_SECONDS)

    def _stop_waiting(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        self.dropped_at_s = None


def _transcription_request(text: str | None) -> dict[str, Any] | None:
    """Return the settings of a `session.update` that asks for a transcription session."""
    if text and '"transcription"' in text:  # so that no append is parsed twice
        with suppress(InputError):
            match client.parse_event(text, client.CLIENT_EVENTS):
                case client.UpdateSession(session={"type": "transcription"} as changes):
                    return dict(changes)
    return None
