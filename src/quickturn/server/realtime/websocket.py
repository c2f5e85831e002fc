"""`WS /v1/realtime`: a new session, a dropped one taken up again, or a side channel to a call."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import APIRouter, WebSocket
from starlette.requests import HTTPConnection

from quickturn.conversation import events
from quickturn.conversation.history import new_id
from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.replicas import located
from quickturn.server.context import current_client
from quickturn.server.limits import MIB, UNREAD_BYTES
from quickturn.server.policy import AdmissionClass, policy
from quickturn.server.realtime import client_events, sockets
from quickturn.server.realtime.circuit import Circuit
from quickturn.server.realtime.outbox import Outbox
from quickturn.server.realtime.registry import Switchboard, find
from quickturn.server.realtime.server_events import ServerEvent

router = APIRouter()


def _admission_class(socket: HTTPConnection) -> AdmissionClass:
    """Tell a side channel and a resumed session from a new call."""
    query = socket.query_params
    if "call_id" in query:
        return "side_channel"
    preset = current_client().preset or {}
    is_transcription = "transcription" in (query.get("intent"), preset.get("type"))
    return "resumed_call" if "session_id" in query and not is_transcription else "call"


@router.websocket("/v1/realtime")
@policy(key="or_secret", admission=_admission_class)
async def realtime(socket: WebSocket) -> None:
    switchboard, query = Switchboard.of(socket), socket.query_params
    preset = current_client().preset or {}
    async with sockets.accepted(socket):
        if "call_id" in query:
            circuit = find(switchboard.calls, query["call_id"])
            await circuit.watch(sockets.texts(socket), partial(sockets.write, socket))
        elif "transcription" in (query.get("intent"), preset.get("type")):
            await _transcribe(socket, preset or None, created=False)
        else:
            if "session_id" in query:
                circuit = find(switchboard.sessions, query["session_id"])
            else:
                id = located(new_id("sess"), socket.app.state.engine.settings.replica)
                circuit = await switchboard.open(id, current_client().owner, preset)
            carrier = _Carrier(socket, circuit)
            await circuit.carry(carrier.listen(), carrier.narrate(), carrier.write())
            switchboard.forget_oldest_dropped(circuit.owner)
            if carrier.transcription:
                await _transcribe(socket, carrier.transcription, created=True)


async def _transcribe(socket: WebSocket, changes: dict[str, Any] | None, *, created: bool) -> None:
    from quickturn.server.realtime.transcription import transcription_session

    await transcription_session(socket, socket.app.state.engine, changes, created=created)


class _Carrier:
    def __init__(self, socket: WebSocket, circuit: Circuit) -> None:
        self._socket, self._circuit, self._outbox = socket, circuit, Outbox()
        self.transcription: dict[str, Any] | None = None  # the update that asked for one

    async def listen(self) -> bool:
        await self._circuit.answer(self._frames(), self._send)
        await self._outbox.sent()
        return sockets.was_dropped(self._socket)

    async def narrate(self) -> bool:
        adapter = self._circuit.adapter
        async for happened in adapter.conversation.events():
            for message in adapter.narrator.tell(happened):
                self._send(message)
            if isinstance(happened, events.HungUp):
                break
        await self._outbox.sent()
        return False

    async def write(self) -> bool:
        await self._outbox.forward(partial(sockets.write, self._socket))

    def _send(self, message: ServerEvent) -> None:
        """It never waits: what the conversation went on to say would pile up unseen."""
        if not self._outbox.add(message):
            raise LimitError(f"The client left over {UNREAD_BYTES // MIB} MiB of events unread.")

    async def _frames(self) -> AsyncIterator[str | None]:
        self._send(self._circuit.adapter.session_event("session.created"))
        async for text in sockets.texts(self._socket):
            if changes := _transcription_asked(text):
                self.transcription = changes
                return
            yield text


def _transcription_asked(text: str | None) -> dict[str, Any] | None:
    if text and '"transcription"' in text:  # so that no append is parsed twice
        with suppress(InputError):
            match client_events.parse_event(text):
                case client_events.UpdateSession(session={"type": "transcription"} as changes):
                    return dict(changes)
    return None
