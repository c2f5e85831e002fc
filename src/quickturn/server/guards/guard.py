"""Host, Origin, key, size and load checks in front of every request and socket."""

import ipaddress
import re
from contextlib import ExitStack
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quickturn.runtime.errors import BusyError, InputError, LimitError, StoreError
from quickturn.runtime.settings import Settings
from quickturn.server.admission import Admission, Ticket
from quickturn.server.auth import Authenticator
from quickturn.server.errors import error_response, logger
from quickturn.server.guards.patience import Patience
from quickturn.server.guards.tickets import ticket_for
from quickturn.server.limits import MIB, SMALL_BODY_BYTES, UPLOAD_BYTES, body_limit

# A download's link holds a secret of its own, and Twilio's routes check its signature.
_LINKABLE = re.compile(r"/|/health|/assets/.*|/download_file/.*")
_NEEDS_NO_KEY = re.compile(f"{_LINKABLE.pattern}|/languages|/frontend/settings|/twilio/.*")


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings, admission: Admission) -> None:
        self._app, self._admission = app, admission
        self._events_per_s = settings.socket_events_per_s
        self._keys = Authenticator(settings)
        self._hosts = {_host_name(host) for host in (settings.host, *settings.allowed_hosts)}
        self._origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}
        # CORS sits between the two sets of checks: a preflight carries no key, and an allowed
        # page has to be able to read why it was refused.
        self._cors = CORSMiddleware(
            self._admit,
            allow_origins=self._origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=[
                *("ETag", "Idempotent-Replayed", "Content-Disposition", "Location", "Retry-After"),
                *("traceparent", "Server-Timing", "X-Quickturn-Served-By", "X-Quickturn-Arm"),
            ],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = self._cors
        if scope["type"] == "lifespan":
            app = self._app
        elif refusal := self._check_site(Headers(scope=scope), scope["path"]):
            _warn_once(str(refusal))
            app = error_response(refusal, scope["path"])
        await app(scope, receive, send)

    def _check_site(self, headers: Headers, path: str) -> InputError | None:
        host = headers.get("host", "localhost").lower()
        name = _host_name(host)
        if not (_cannot_be_rebound(name) or self._hosts & {name, "*"}):
            message = f"The host {name[:100]!r} is not allowed. Add it to allowed_hosts."
            return InputError(message, code="host_not_allowed")
        origin = headers.get("origin", "").lower()
        if origin and origin.partition("://")[2] != host and not self._origins & {origin, "*"}:
            message = f"The origin {origin[:100]!r} is not allowed. Add it to allowed_origins."
            return InputError(message, code="origin_not_allowed")
        # A link, an image, a script or a GET form on another site's page sends no Origin.
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if foreign and not (origin or "*" in self._origins or _LINKABLE.fullmatch(path)):
            message = "Another site's page has to use CORS, and to be listed in allowed_origins."
            return InputError(message, code="origin_not_allowed")
        return None

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, app, held = scope["path"], self._app, ExitStack()
        patience = Patience(scope, receive, send, self._events_per_s)
        receive, connection = patience.receive, HTTPConnection(scope)
        if scope["type"] == "http":
            connection = Request(scope, receive := self._metered(patience, path, held))
        with held:
            async with patience.lasting():
                try:
                    if ticket := await self._ticket(connection):
                        held.close()  # it is a stranger no longer
                        patience.ticket = held.enter_context(ticket)
                except (InputError, BusyError, StoreError, ClientDisconnect) as refusal:
                    scope["cut_off"] = "busy" if isinstance(refusal, BusyError) else None
                    app = error_response(refusal, path)
                await app(scope, receive, patience.send)

    async def _ticket(self, connection: HTTPConnection) -> Ticket | None:
        """No body is read for it, unless the key is there."""
        path, headers = connection.scope["path"], connection.headers
        size = int(stated) if (stated := headers.get("content-length", "")).isdecimal() else 0
        self._check_size(size, path, None)
        if _NEEDS_NO_KEY.fullmatch(path):
            return None
        await self._keys.identify(connection)
        self._check_size(size, path, ticket := ticket_for(connection, self._admission))
        return ticket

    def _check_size(self, size: int, path: str, ticket: Ticket | None) -> None:
        if size > (limit := body_limit(path)):
            message = f"The request is over the limit of {limit // MIB} MiB."
            raise LimitError(message, code="request_too_large")
        if ticket and size > ticket.body_bytes and limit != UPLOAD_BYTES:  # those go to disk
            self._admission.hold_body(ticket, size)

    def _metered(self, patience: Patience, path: str, held: ExitStack) -> Receive:
        """A chunked body states no length."""
        total = 0

        async def metered() -> Message:
            nonlocal total
            message = await patience.receive()
            total += len(message.get("body", b""))
            if total > SMALL_BODY_BYTES and not patience.ticket:  # its key may be in the form
                patience.ticket = held.enter_context(self._admission.admit("write", "strangers"))
            self._check_size(total, path, patience.ticket)
            return message

        return metered


def _host_name(host: str) -> str:
    return re.sub(r":\d*$", "", host.lower()).strip("[]").removesuffix(".")


def _cannot_be_rebound(name: str) -> bool:
    """DNS rebinding needs a name that someone else resolves."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
    return True


@lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    """A browser hides the body of a refusal from the page, so the operator is told as well."""
    logger.warning("Refused a request. %s", message)
