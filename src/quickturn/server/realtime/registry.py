"""A server's open conversation sessions and calls, and who may reach each."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any, TypeVar

from starlette.requests import HTTPConnection

from quickturn.conversation.call import Call
from quickturn.conversation.conversation import Conversation
from quickturn.engine import Engine
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError
from quickturn.runtime.store.keys import NO_KEY
from quickturn.runtime.tasks import Tasks, explained
from quickturn.server import limits
from quickturn.server.admission import Admission
from quickturn.server.context import current_client
from quickturn.server.errors import logger
from quickturn.server.realtime.call import CallSession
from quickturn.server.realtime.conversation import ConversationSession

S = TypeVar("S", bound=ConversationSession)

_FIRST_TRANSPORT_S = 60  # a new session hangs up unless one is attached by then


class SessionRegistry:
    """Opens sessions, and holds each in a task of its own so that it outlives its connections."""

    def __init__(self, engine: Engine, admission: Admission) -> None:
        self.tasks = Tasks(lambda error: logger.error("A call failed. %s", error))
        self._engine = engine
        self._admission = admission
        self._sessions: dict[str, ConversationSession] = {}  # opened by a socket
        self._calls: dict[str, CallSession] = {}  # over WebRTC or by telephone

    @staticmethod
    def of(connection: HTTPConnection) -> "SessionRegistry":
        """Return the registry of the app that a request or a socket came to."""
        state = connection.app.state
        if not hasattr(state, "sessions"):
            state.sessions = SessionRegistry(state.engine, state.admission)
        registry: SessionRegistry = state.sessions
        return registry

    async def open_session(self, call: Call, changes: dict[str, Any]) -> ConversationSession:
        """Open a conversation session for a socket, with some changes to the default settings."""
        make = partial(ConversationSession, call.id, call.owner)
        return await self._open(self._sessions, call, make, changes or None, ExitStack())

    async def open_call(
        self, call: Call, changes: dict[str, Any], sample_rate: int, *, is_incoming: bool = False
    ) -> CallSession:
        """Open a call whose replies are played at a sample rate. Raises `BusyError` if full."""
        # A call outlasts its request, so it has its own ticket. With a key, it has been let in.
        charged = None if is_incoming else call.owner
        ticket = self._admission.admit("call", charged, returning=not is_incoming)
        ticket.has_seat = False
        self._admission.note_talk(ticket)
        held = ExitStack()
        held.enter_context(ticket)
        make = partial(CallSession, call.id, call.owner, sample_rate=sample_rate, ticket=ticket)
        return await self._open(self._calls, call, make, changes, held)

    def find_session(self, session_id: str) -> ConversationSession:
        return _find(self._sessions, session_id)

    def find_call(self, call_id: str) -> CallSession:
        return _find(self._calls, call_id)

    def limit_dropped_sessions(self, owner: str) -> None:
        """End a workspace's oldest dropped sessions, if it has too many waiting to be resumed."""
        dropped = [
            (session.dropped_at_s, session.id)
            for session in self._sessions.values()
            if session.dropped_at_s and session.owner == owner
        ]
        for _, session_id in sorted(dropped)[: -limits.DROPPED_SESSIONS]:
            self._sessions[session_id].hang_up("dropped")

    async def _open(
        self,
        sessions: dict[str, S],
        call: Call,
        make: Callable[[Conversation, ModelRegistry], S],
        changes: dict[str, Any] | None,
        held: ExitStack,
    ) -> S:
        """Start the task that holds a session, and return the session once it is configured.

        `held` is closed when that task ends.
        """
        opened: asyncio.Future[S] = asyncio.get_running_loop().create_future()

        async def hold() -> None:
            try:
                async with self._engine.conversation(call=call) as conversation:
                    session = make(conversation, self._engine.models)
                    if changes is not None:
                        await session.update(changes)
                    session.hang_up_after(_FIRST_TRANSPORT_S)
                    sessions[session.id] = session
                    opened.set_result(session)
                    with _ending_with_its_key(session):
                        await session.ended.wait()
                    if sessions.get(session.id) is session:  # a telephone call's id may be reused
                        del sessions[session.id]
            except Exception as error:
                if opened.done():
                    raise
                opened.set_exception(explained(error))

        self.tasks.start(hold()).add_done_callback(lambda _: held.close())
        return await asyncio.shield(opened)


def _ending_with_its_key(session: ConversationSession) -> AbstractContextManager[None]:
    """Hang up if the key that opened a session is revoked. An incoming call was opened by none."""
    client = current_client()
    if session.conversation.call.transport == "phone" and client.key == NO_KEY:
        return nullcontext()
    return client.server.keys.holding(client.access, partial(session.hang_up, "cancelled"))


def _find(sessions: dict[str, S], session_id: str) -> S:
    """Return a session that the client may reach. Another workspace's seems not to exist."""
    client = current_client()
    session = sessions.get(session_id)
    if session and not session.ended.is_set() and session.owner == client.owner:
        is_telephone = session.conversation.call.transport == "phone"
        if not (is_telephone and client.preset is not None):  # a stranger may hold a client secret
            return session
    raise InputError(f"{session_id[:100]!r} has ended, or never began.", code="not_found")
