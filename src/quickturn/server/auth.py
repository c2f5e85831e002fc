"""Who may call: the Host and Origin checks, CORS, and API keys."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.server.client_secrets import PREFIX, ClientSecrets, SharedSecrets
from quickturn.server.context import ClientContext, current_client
from quickturn.server.errors import error_response, logger
from quickturn.server.policy import RoutePolicy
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
        if refusal := self._refusal(Headers(scope=scope), policy):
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
    """Finds a client's API key or client secret, and works out whose it is.

    An owner is the digest of a key, or "" on a server that has no keys.
    """

    def __init__(self, settings: Settings) -> None:
        self.owners = [_digest(key.get_secret_value().encode()) for key in settings.api_keys]
        self._admins = [_digest(key.get_secret_value().encode()) for key in settings.admin_keys]
        is_shared = settings.database_url or settings.replica
        self.secrets = SharedSecrets(settings) if is_shared else ClientSecrets()

    async def identify(self, connection: HTTPConnection, client: ClientContext) -> None:
        """Set the client's owner, or raise `InputError` if its route's key rule is not met."""
        offered = _keys_in_headers(connection)
        secrets = [key for key in offered if key.startswith(PREFIX.encode())]
        if not secrets:
            owner = await self._owner_of_key(connection, offered, client.policy)
        elif client.policy.key == "or_secret":
            owner, client.preset = await self._redeem(secrets[0])
        else:
            message = "A client secret only opens Realtime sessions. Send an API key."
            raise InputError(message, code="invalid_api_key")
        client.identify(owner)
        if client.policy.key == "admin":
            self._check_admin(offered)

    async def _redeem(self, secret: bytes) -> tuple[str, dict[str, Any]]:
        """Return a client secret's owner and session, if the key that minted it is still valid."""
        owner, preset = await self.secrets.redeem(secret)
        # A secret in the database outlasts the restart that takes its key away.
        if self.owners and owner not in self.owners + self._admins:
            message = "The client secret was not made with one of the server's keys."
            raise InputError(f"{message} Ask for a new one.", code="invalid_api_key")
        return owner, preset

    async def _owner_of_key(
        self, connection: HTTPConnection, offered: list[bytes], policy: RoutePolicy
    ) -> str:
        if not self.owners:
            return ""
        known = self.owners + self._admins
        if owner := _match(offered, known):
            return owner
        code = "invalid_api_key"
        if policy.api.key_in_fields:
            in_fields = await _keys_in_fields(connection)
            if owner := _match(in_fields, known):
                return owner
            if not (offered or in_fields):  # LibreTranslate tells the two apart; OpenAI does not
                code = "missing_api_key"
        message = "The API key is missing or wrong. Send one of the server's api_keys."
        raise InputError(message, code=code)

    def _check_admin(self, offered: list[bytes]) -> None:
        # Where nothing has a key, whoever can reach the server is its operator.
        if (self.owners or self._admins) and not _match(offered, self._admins):
            message = "Changing an experiment affects every client. Send one of the admin_keys."
            raise InputError(message, code="admin_key_required")


def _digest(key: bytes) -> str:
    """Hash a key. Comparing digests hides its length too."""
    return hashlib.sha256(key).hexdigest()


def _match(offered: Iterable[bytes], known: list[str]) -> str | None:
    """Return the digest of the first offered key that is known."""
    for digest in map(_digest, offered):
        if any(hmac.compare_digest(digest, other) for other in known):
            return digest
    return None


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
