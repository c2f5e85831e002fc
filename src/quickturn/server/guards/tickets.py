"""Which kind of ticket each request or socket needs."""

from starlette.requests import HTTPConnection

from quickturn.runtime.telemetry.record import Api
from quickturn.server.admission import Admission, Ticket
from quickturn.server.tracing import api_of

_ALWAYS_OPEN = ("/metrics", "/status")


def ticket_for(connection: HTTPConnection, admission: Admission) -> Ticket | None:
    """The scope must hold the key's `owner`. Raises `BusyError`."""
    scope = connection.scope
    path, owner = scope["path"], scope["owner"]
    if scope["type"] == "websocket":
        query = connection.query_params
        if path == "/v1/realtime" and "call_id" in query:
            return admission.admit("socket", owner, returning=True)
        if path == "/translate/live":
            return admission.admit("socket", owner)
        captions = "transcription" in (query.get("intent"), scope.get("preset", {}).get("type"))
        returning = path == "/v1/realtime" and "session_id" in query and not captions
        return admission.admit("call", owner, returning=returning)
    if path in _ALWAYS_OPEN:
        return None
    if (api := api_of(scope)) is not Api.OTHER:
        return admission.admit("work", owner, api)
    if path == "/v1/realtime/calls":
        return admission.admit("call", owner)
    return admission.admit("read" if scope["method"] in ("GET", "HEAD") else "write", owner)
