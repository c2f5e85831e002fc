"""API keys: where each kind of client puts its key, and whose it is."""

import hashlib
import hmac
import re
from collections.abc import Iterable
from typing import Any

from starlette.requests import HTTPConnection, Request

from quickturn.runtime.callers import current_owner
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.server.client_secrets import PREFIX, ClientSecrets
from quickturn.server.errors import dialect_of
from quickturn.server.requests import query_fields, read_fields

KEY_FIELDS = ("api_key", "auth_key")

_SCHEMES = ("bearer", "deepl-auth-key")
_SUBPROTOCOL = "openai-insecure-api-key."
_OPEN_TO_SECRETS = re.compile(r"/v1/realtime(/translations|/calls(/[^/]+/hangup)?)?")


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        self._digests = [_digest(key.get_secret_value().encode()) for key in settings.api_keys]
        self._admins = [_digest(key.get_secret_value().encode()) for key in settings.admin_keys]
        self._secrets = ClientSecrets()
        if settings.database_url or settings.replica:
            from quickturn.server.guards.shared_secrets import SharedSecrets

            self._secrets = SharedSecrets(settings)

    @property
    def owners(self) -> list[str]:
        return list(self._digests)

    async def identify(self, connection: HTTPConnection) -> None:
        """Put the `owner` in the scope, with a client secret's `preset` or a key's `secrets`."""
        scope, offered = connection.scope, _from_headers(connection)
        secret = next((key for key in offered if key.startswith(PREFIX.encode())), None)
        if secret is None:
            scope["owner"] = await self._owner(connection, offered)
            scope["secrets"] = self._secrets
            # Where nothing has a key, whoever can reach the server is its operator.
            is_open = not (self._digests or self._admins)
            scope["is_admin"] = is_open or bool(self._match(offered, self._admins))
        elif _OPEN_TO_SECRETS.fullmatch(scope["path"]):
            scope["owner"], scope["preset"] = await self._redeem(secret)
        else:
            message = "A client secret only opens Realtime sessions. Send an API key."
            raise InputError(message, code="invalid_api_key")
        current_owner.set(scope["owner"])

    async def _redeem(self, secret: bytes) -> tuple[str, dict[str, Any]]:
        """One in the database outlasts the restart that takes its key away."""
        owner, preset = await self._secrets.redeem(secret)
        if self._digests and owner not in self._digests + self._admins:
            message = "The client secret was not made with one of the server's keys."
            raise InputError(f"{message} Ask for a new one.", code="invalid_api_key")
        return owner, preset

    async def _owner(self, connection: HTTPConnection, offered: list[bytes]) -> str:
        """The digest of the key that matched, or "" where the server has no keys."""
        if not self._digests:
            return ""
        in_fields = dialect_of(connection.scope["path"]) is not None
        known = self._digests + self._admins
        if in_fields and not self._match(offered, known):
            offered += await _from_fields(connection)
        if owner := self._match(offered, known):
            return owner
        message = "The API key is missing or wrong. Send one of the server's api_keys."
        missing = in_fields and not offered  # LibreTranslate tells the two apart; OpenAI does not
        raise InputError(message, code="missing_api_key" if missing else "invalid_api_key")

    @staticmethod
    def _match(offered: Iterable[bytes], known: list[str]) -> str | None:
        digests = map(_digest, offered)
        return next((a for a in digests for b in known if hmac.compare_digest(a, b)), None)


def _digest(key: bytes) -> str:
    """Comparing digests hides a key's length too."""
    return hashlib.sha256(key).hexdigest()


def _from_headers(connection: HTTPConnection) -> list[bytes]:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    offered = [token.strip()] if scheme.lower() in _SCHEMES else []
    # A browser cannot set headers on a socket.
    protocols = [p for p in connection.scope.get("subprotocols", ()) if p.startswith(_SUBPROTOCOL)]
    offered += [protocol.removeprefix(_SUBPROTOCOL) for protocol in protocols[:1]]
    return [key.encode("latin-1") for key in offered if key]


async def _from_fields(connection: HTTPConnection) -> list[bytes]:
    if isinstance(connection, Request):
        fields = await read_fields(connection)
    else:
        fields = query_fields(connection.scope)
    return [key.encode() for key in map(fields.get, KEY_FIELDS) if key and isinstance(key, str)]
