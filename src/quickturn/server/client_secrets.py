"""Client secrets: short-lived stand-ins for an API key, which are safe to hand to a browser."""

import hashlib
import secrets
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from cachetools import TLRUCache
from pydantic_core import from_json, to_json

from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import in_store_thread
from quickturn.server import limits

if TYPE_CHECKING:
    from quickturn.runtime.store.database import Database

PREFIX = "ek_quickturn_"
ENTRY_BYTES = 512  # about what one costs beside its session


class Grant(NamedTuple):
    """What a secret stands for."""

    owner: str  # the digest of the key that minted it, with which it ends
    expires_at: int  # Unix time
    session: bytes  # the settings that its sessions start with, as JSON


class ClientSecrets:
    """Mints and redeems client secrets, and keeps them in this process."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._grants_by_owner = defaultdict[str, TLRUCache[bytes, Grant]](self._new_cache)

    async def mint(self, owner: str, seconds: int, session: dict[str, Any]) -> tuple[str, int]:
        """Return a new secret, and the Unix time at which it stops opening sessions."""
        secret = PREFIX + secrets.token_hex(16)
        expires_at = int(self._clock()) + seconds
        await self._keep(_digest(secret.encode()), Grant(owner, expires_at, to_json(session)))
        return secret, expires_at

    async def redeem(self, secret: bytes) -> tuple[str, dict[str, Any]]:
        """Return the digest of the key that minted a secret, and the session that it starts."""
        if grant := await self._find(_digest(secret)):
            return grant.owner, from_json(grant.session)
        message = "The client secret has expired or is wrong. Ask for a new one."
        raise InputError(message, code="invalid_api_key")

    async def _keep(self, digest: bytes, grant: Grant) -> None:
        self._grants_by_owner[grant.owner][digest] = grant

    async def _find(self, digest: bytes) -> Grant | None:
        for grants in self._grants_by_owner.values():
            if grant := grants.get(digest):
                return grant
        return None

    def _new_cache(self) -> TLRUCache[bytes, Grant]:
        return TLRUCache(
            limits.SECRET_BYTES,
            ttu=lambda _key, grant, _now: grant.expires_at,
            timer=self._clock,
            getsizeof=lambda grant: len(grant.session) + ENTRY_BYTES,
        )


class SharedSecrets(ClientSecrets):
    """Keeps client secrets in the database, so that one replica mints what another redeems.

    SQLAlchemy is slow to import, so that happens on first use, in the database's threads.
    """

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        super().__init__(clock)
        self._settings = settings

    @cached_property
    def _database(self) -> "Database":
        from quickturn.runtime.store.database import open_database

        database = open_database(self._settings)
        weakref.finalize(self, database.close)
        return database

    async def _keep(self, digest: bytes, grant: Grant) -> None:
        await in_store_thread(self._insert, digest, grant)

    async def _find(self, digest: bytes) -> Grant | None:
        return await in_store_thread(self._select, digest)

    def _select(self, digest: bytes) -> Grant | None:
        from sqlalchemy import select

        from quickturn.runtime.store.schema import client_secrets as table

        query = select(*table.c[Grant._fields]).where(
            table.c.digest == digest, table.c.expires_at > self._clock()
        )
        rows = self._database.fetch(query)
        return Grant(*rows[0]) if rows else None

    def _insert(self, digest: bytes, grant: Grant) -> None:
        """Store a grant. Past its owner's limit, those that would expire first make room."""
        from sqlalchemy import func, select

        from quickturn.runtime.store.schema import client_secrets as table

        size = func.length(table.c.session) + ENTRY_BYTES
        so_far = func.sum(size).over(order_by=(table.c.expires_at.desc(), table.c.digest))
        own = select(table.c.digest, so_far.label("bytes")).filter_by(owner=grant.owner).subquery()
        room = limits.SECRET_BYTES - len(grant.session) - ENTRY_BYTES
        crowded = table.c.digest.in_(select(own.c.digest).where(own.c.bytes > room))
        with self._database.writing("client secrets") as connection:
            connection.execute(table.delete().where(table.c.expires_at <= self._clock()))
            connection.execute(table.delete().where(crowded))
            connection.execute(table.insert().values(digest=digest, **grant._asdict()))


def _digest(secret: bytes) -> bytes:
    """Hash a secret, so that a look-up's time says nothing about the secrets."""
    return hashlib.sha256(secret).digest()
