"""A server's open circuits, and who may reach each."""

import asyncio
from contextlib import ExitStack
from typing import Any

from starlette.requests import HTTPConnection

from quickturn.engine import Engine
from quickturn.runtime.errors import InputError
from quickturn.runtime.tasks import Tasks, explained
from quickturn.server import limits
from quickturn.server.admission import Admission
from quickturn.server.context import current_client
from quickturn.server.errors import logger
from quickturn.server.realtime.circuit import Circuit
from quickturn.server.realtime.conversation import ConversationSession


class Switchboard:
    def __init__(self, engine: Engine, admission: Admission) -> None:
        self.sessions: dict[str, Circuit] = {}  # opened by a socket
        self.calls: dict[str, Circuit] = {}  # over WebRTC or by telephone
        self.tasks = Tasks(lambda error: logger.error("A call failed. %s", error))
        self._engine, self._admission = engine, admission

    @classmethod
    def of(cls, connection: HTTPConnection) -> "Switchboard":
        state = connection.app.state
        if not hasattr(state, "switchboard"):
            state.switchboard = cls(state.engine, state.admission)
        switchboard: Switchboard = state.switchboard
        return switchboard

    async def open(
        self,
        circuit_id: str,
        owner: str | None,
        session: dict[str, Any],
        track_rate: int | None = None,
    ) -> Circuit:
        """The circuit hangs up by itself unless something carries it soon."""
        circuits = self.sessions if track_rate is None else self.calls
        held, ticket = ExitStack(), None
        if track_rate:  # it outlasts its request, which the guard has let in if it had a key
            ticket = self._admission.admit("call", owner, returning=owner is not None)
            ticket.has_seat = False
            self._admission.note_talk(ticket)
            held.enter_context(ticket)
        opened: asyncio.Future[Circuit] = asyncio.get_running_loop().create_future()

        async def hold() -> None:
            try:
                async with self._engine.conversation() as conversation:
                    adapter = ConversationSession(
                        conversation, self._engine.models, circuit_id, track_rate
                    )
                    if session or track_rate:
                        await adapter.update(session)
                    circuit = circuits[circuit_id] = Circuit(circuit_id, owner, adapter, ticket)
                    opened.set_result(circuit)
                    await circuit.over.wait()
                    if circuits.get(circuit_id) is circuit:
                        del circuits[circuit_id]
            except Exception as error:
                if opened.done():
                    raise
                opened.set_exception(explained(error))

        self.tasks.start(hold()).add_done_callback(lambda _: held.close())
        return await asyncio.shield(opened)

    def forget_oldest_dropped(self, owner: str | None) -> None:
        circuits = self.sessions.values()
        dropped = [
            (circuit.dropped_at_s, circuit.id)
            for circuit in circuits
            if circuit.dropped_at_s and circuit.owner == owner
        ]
        for _, circuit_id in sorted(dropped)[: -limits.DROPPED_SESSIONS]:
            self.sessions[circuit_id].hang_up()


def find(circuits: dict[str, Circuit], circuit_id: str) -> Circuit:
    """Another key's circuit looks like one that does not exist."""
    circuit = circuits.get(circuit_id)
    client = current_client()
    owners = (client.owner, None) if client.preset is None else (client.owner,)
    if circuit is None or circuit.over.is_set() or circuit.owner not in owners:
        raise InputError(f"{circuit_id[:100]!r} has ended, or never began.", code="not_found")
    return circuit
