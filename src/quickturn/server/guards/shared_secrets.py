"""Client secrets in the database, so that one replica mints what another redeems."""

import time
import weakref
from collections.abc import Callable
from functools import cached_property

from sqlalchemy import func, select

from quickturn.runtime.settings import Settings
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.store.database import Database, open_database
from quickturn.runtime.store.schema import client_secrets as table
from quickturn.server import limits
from quickturn.server.client_secrets import ENTRY_BYTES, ClientSecrets, Grant


class SharedSecrets(ClientSecrets):
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        super().__init__(clock)
        self._settings = settings

    @cached_property
    def _database(self) -> Database:
        database = open_database(self._settings)
        weakref.finalize(self, database.close)
        return database

    async def _keep(self, digest: bytes, grant: Grant) -> None:
        await in_store_thread(self._store, digest, grant)

    async def _find(self, digest: bytes) -> Grant | None:
        live = select(*table.c[Grant._fields]).where(
            table.c.digest == digest, table.c.expires_at > self._clock()
        )
        found = await in_store_thread(lambda: self._database.fetch(live))
        return Grant(*found[0]) if found else None

    def _store(self, digest: bytes, grant: Grant) -> None:
        """Past the owner's limit, those that would expire first make room."""
        size = func.length(table.c.session) + ENTRY_BYTES
        so_far = func.sum(size).over(order_by=(table.c.expires_at.desc(), table.c.digest))
        own = select(table.c.digest, so_far.label("bytes")).filter_by(owner=grant.owner).subquery()
        room = limits.SECRET_BYTES - len(grant.session) - ENTRY_BYTES
        crowded = table.c.digest.in_(select(own.c.digest).where(own.c.bytes > room))
        with self._database.writing("client secrets") as connection:
            connection.execute(table.delete().where(table.c.expires_at <= self._clock()))
            connection.execute(table.delete().where(crowded))
            connection.execute(table.insert().values(digest=digest, **grant._asdict()))
