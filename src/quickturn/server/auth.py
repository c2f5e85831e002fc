"""Who may call: the Host and Origin checks, CORS, and API keys."""

import asyncio
import ipaddress
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store.keys import key_digest
from quickturn.server.client_secrets import PREFIX, ClientSecrets, SharedSecrets
from quickturn.server.context import ClientContext, current_client
from quickturn.server.errors import error_response, logger
from quickturn.server.forwarding import is_from_another_machine
from quickturn.server.keyring import Access, Keyring
from quickturn.server.policy import KEYLESS, RoutePolicy
from quickturn.server.requests import KEY_FIELDS, query_fields, read_fields

_SCHEMES = ("bearer", "deepl-auth-key")
_KEY_SUBPROTOCOL = "openai-insecure-api-key."
_EXPOSED_HEADERS = (
    "ETag",
    "Idempotent-Replayed",
    "Content-Disposition",
    "Location",
    "Retry-After",
    "traceparent",
    "Server-Timing",
    "X-Quickturn-Served-By",
    "X-Quickturn-Arm",
)


class OriginMiddleware:
    """Refuses DNS rebinding and other sites' pages, and answers CORS for the allowed ones.

    It runs before the key check: a preflight carries no key, and an allowed page has to be able to
    read why it was refused.
    """

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._hosts = {_host_name(host) for host in (settings.host, *settings.allowed_hosts)}
        self._origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}
        self._cors = CORSMiddleware(
            app,
            allow_origins=self._origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=_EXPOSED_HEADERS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        policy = current_client().policy
        headers = Headers(scope=scope)
        if refusal := self._refusal(headers, policy) or await _public_refusal(headers, policy):
            _warn_once(str(refusal))
            await error_response(refusal, policy.api)(scope, receive, send)
        else:
            await self._cors(scope, receive, send)

    def _refusal(self, headers: Headers, policy: RoutePolicy) -> InputError | None:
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
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_foreign and not (origin or "*" in self._origins or policy.key == "linkable"):
            message = "Another site's page has to use CORS, and to be listed in allowed_origins."
            return InputError(message, code="origin_not_allowed")
        return None


async def _public_refusal(headers: Headers, policy: RoutePolicy) -> InputError | None:
    """Refuse what a proxy brings from another machine, for as long as the server has no keys."""
    keys = current_client().server.keys
    if not (keys.is_open and policy.key != "linkable" and is_from_another_machine(headers)):
        return None
    with suppress(QuickturnError):  # it then stays shut to them
        await keys.refresh()
    if not keys.is_open:
        return None
    return InputError(
        "A proxy has forwarded this request from another machine, so the server needs a key. "
        "Make one with `quickturn keys create`, or set QUICKTURN_API_KEYS.",
        code="keys_required",
    )


def _host_name(host: str) -> str:
    """Return a host without its port, brackets or final dot."""
    return re.sub(r":\d*$", "", host.lower()).strip("[]").removesuffix(".")


def _cannot_be_rebound(name: str) -> bool:
    """Whether a host is an address or localhost. DNS rebinding needs a name that others resolve."""
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
    return True


@lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    """Tell the operator of a refusal, because a browser hides its body from the page."""
    logger.warning("Refused a request. %s", message)


class Authenticator:
    """Finds a client's API key or client secret, and the workspace that it opens."""

    def __init__(self, settings: Settings, keyring: Keyring) -> None:
        self._keyring = keyring
        is_shared = settings.database_url or settings.replica
        self.secrets = SharedSecrets(settings) if is_shared else ClientSecrets()

    async def identify(self, connection: HTTPConnection, client: ClientContext) -> None:
        """Set the client's workspace, or raise `InputError` if its route's key rule is not met."""
        await self._keyring.refresh()
        offered = _keys_in_headers(connection)
        secrets = [key for key in offered if key.startswith(PREFIX.encode())]
        if not secrets:
            access = await self._access_of_key(connection, offered, client.policy)
        elif client.policy.key == "or_secret":
            access, client.preset = await self._redeem(secrets[0])
        else:
            message = "A client secret only opens Realtime sessions. Send an API key."
            raise InputError(message, code="invalid_api_key")
        client.identify(access)
        if client.policy.key == "admin":
            self._check_admin(offered)

    async def _redeem(self, secret: bytes) -> tuple[Access, dict[str, Any]]:
        """Return what a client secret opens and its session, if the key that minted it is valid."""
        key, preset = await self.secrets.redeem(secret)
        if access := self._keyring.access(key):
            return access, preset
        message = "The client secret was not made with one of the server's keys."
        raise InputError(f"{message} Ask for a new one.", code="invalid_api_key")

    async def _access_of_key(
        self, connection: HTTPConnection, offered: list[bytes], policy: RoutePolicy
    ) -> Access:
        if self._keyring.is_open:
            return Access()
        if access := self._first_access(offered):
            return access
        code = "invalid_api_key"
        if policy.api.key_in_fields:
            in_fields = await _keys_in_fields(connection)
            if access := self._first_access(in_fields):
                return access
            if not (offered or in_fields):  # LibreTranslate tells the two apart; OpenAI does not
                code = "missing_api_key"
        raise InputError(
            "The API key is missing, wrong or revoked. "
            "Send one from `quickturn keys create`, or one of the server's api_keys.",
            code=code,
        )

    def _first_access(self, offered: list[bytes]) -> Access | None:
        return next(filter(None, (self._keyring.access(key_digest(key)) for key in offered)), None)

    def _check_admin(self, offered: list[bytes]) -> None:
        admins = self._keyring.keys.admins
        # Where nothing has a key, whoever can reach the server is its operator.
        if self._keyring.is_open and not admins:
            return
        digests = map(key_digest, offered)
        if not any(digest in admins and self._keyring.access(digest) for digest in digests):
            message = "Changing an experiment affects every client. Send one of the admin_keys."
            raise InputError(message, code="admin_key_required")


class RevocationMiddleware:
    """Cuts off a socket or a request in progress once its key is revoked."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or current_client().policy.key in KEYLESS:
            await self._app(scope, receive, send)
            return
        client = current_client()
        last_sent = ""

        async def note_and_send(message: Message) -> None:
            nonlocal last_sent
            last_sent = message["type"]
            await send(message)

        cutoff = asyncio.timeout(None)
        try:
            async with cutoff:
                with client.server.keys.holding(client.access, lambda: cutoff.reschedule(0)):
                    await self._app(scope, receive, note_and_send)
        except TimeoutError:
            if not cutoff.expired():
                raise
            if not last_sent:
                refusal = InputError("The API key no longer opens this.", code="invalid_api_key")
                await error_response(refusal, client.policy.api)(scope, receive, send)
            elif last_sent in ("websocket.accept", "websocket.send"):
                closing = {"code": WS_1008_POLICY_VIOLATION, "reason": "invalid_api_key"}
                with suppress(OSError, RuntimeError):  # the client has left already
                    await send({"type": "websocket.close", **closing})


def _keys_in_headers(connection: HTTPConnection) -> list[bytes]:
    offered = []
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() in _SCHEMES:
        offered.append(token.strip())
    # A browser cannot set headers on a socket.
    for protocol in connection.scope.get("subprotocols", ()):
        if protocol.startswith(_KEY_SUBPROTOCOL):
            offered.append(protocol.removeprefix(_KEY_SUBPROTOCOL))
            break
    return [key.encode("latin-1") for key in offered if key]


async def _keys_in_fields(connection: HTTPConnection) -> list[bytes]:
    if isinstance(connection, Request):
        fields = await read_fields(connection)
    else:
        fields = query_fields(connection.scope)
    offered = [fields.get(name) for name in KEY_FIELDS]
    return [key.encode() for key in offered if key and isinstance(key, str)]
