"""Short-lived stand-ins for an API key, which are safe to hand to a browser."""

import hashlib
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from cachetools import TLRUCache
from pydantic_core import from_json, to_json

from quickturn.runtime.errors import InputError
from quickturn.server.limits import SECRET_BYTES

PREFIX = "ek_quickturn_"
ENTRY_BYTES = 512  # about what one costs beside its session


class Grant(NamedTuple):
    owner: str
    expires_at: int
    session: bytes


class ClientSecrets:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._grants: dict[str, TLRUCache[bytes, Grant]] = defaultdict(
            lambda: TLRUCache(
                SECRET_BYTES,
                ttu=lambda _key, grant, _now: grant.expires_at,
                timer=clock,
                getsizeof=lambda grant: len(grant.session) + ENTRY_BYTES,
            )
        )

    async def mint(self, owner: str, seconds: int, session: dict[str, Any]) -> tuple[str, int]:
        """The secret, and the Unix time at which it stops opening sessions."""
        secret, expires_at = PREFIX + secrets.token_hex(16), int(self._clock()) + seconds
        await self._keep(_digest(secret.encode()), Grant(owner, expires_at, to_json(session)))
        return secret, expires_at

    async def redeem(self, secret: bytes) -> tuple[str, dict[str, Any]]:
        """The owner of the key that minted it, and the session that it starts."""
        if grant := await self._find(_digest(secret)):
            return grant.owner, from_json(grant.session)
        message = "The client secret has expired or is wrong. Ask for a new one."
        raise InputError(message, code="invalid_api_key")

    async def _keep(self, digest: bytes, grant: Grant) -> None:
        self._grants[grant.owner][digest] = grant

    async def _find(self, digest: bytes) -> Grant | None:
        return next(filter(None, (grants.get(digest) for grants in self._grants.values())), None)


def _digest(secret: bytes) -> bytes:
    """So that a look-up's time says nothing about the secrets."""
    return hashlib.sha256(secret).digest()
