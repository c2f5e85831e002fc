"""A running server's keys. It follows the database, and ends whatever a revoked key holds open."""

import asyncio
import math
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from quickturn.runtime.errors import StoreError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import has_database
from quickturn.runtime.store.keys import NO_KEY, TAKES_EFFECT_S, Key, Keys, stored_keys
from quickturn.runtime.tasks import explained
from quickturn.runtime.workspaces import DEFAULT

if TYPE_CHECKING:
    from quickturn.runtime.store.database import Database

READ_EVERY_S = TAKES_EFFECT_S / 2
STALL_S = 2.0  # how long a request waits for a reading, if there is an earlier one to go by


class Access(NamedTuple):
    """A key's digest, and the workspace that it opened."""

    key: str = NO_KEY
    owner: str = DEFAULT


class Keyring:
    """The keys as they were last read. Use it on the server's loop.

    Requests seldom wait for the database, and go by the last reading while it is away.
    """

    def __init__(self, settings: Settings) -> None:
        self.keys = Keys(settings)
        # Once closed it stays so, whatever happens to the database.
        self.is_open = not self.keys.exist
        self._settings = settings
        self._stored: list[Key] | None = None  # None until the first reading
        self._read_at_s = -math.inf
        self._is_away = False
        self._failure = ""
        self._reading: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "quickturn-keys")  # writers may fill the store's
        self._held: dict[object, tuple[Access, Callable[[], None]]] = {}

    def access(self, key: str) -> Access | None:
        """Return what a key's digest opens, if anything."""
        if self.is_open:
            return Access()
        owner = self.keys.owner_of(key)
        return None if owner is None else Access(key, owner)

    @contextmanager
    def holding(self, access: Access, end: Callable[[], None]) -> Iterator[None]:
        """Call `end` if, during the block, a key no longer opens the workspace that it did."""
        token = object()
        if self.access(access.key) == access:
            self._held[token] = access, end
        else:
            end()
        try:
            yield
        finally:
            self._held.pop(token, None)

    async def refresh(self) -> None:
        """Read the keys if they may be out of date. Raises if they have never been read."""
        oldest_s = time.monotonic() - TAKES_EFFECT_S
        if self._stored is None:
            await self._read()
            if self._stored is None:
                raise StoreError(self._failure)
        try:
            while self._read_at_s < oldest_s and not self._is_away:
                await asyncio.wait_for(self._read(), STALL_S)
        except TimeoutError:
            self._is_away = True

    async def follow(self) -> NoReturn:
        """Keep reading the keys."""
        while True:
            await self._read()
            await asyncio.sleep(READ_EVERY_S)

    async def _read(self) -> None:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read_once())
        await asyncio.shield(self._reading)

    async def _read_once(self) -> None:
        started_s = time.monotonic()
        try:
            stored = await asyncio.wrap_future(self._thread.submit(self._fetch))
        except Exception as error:
            self._failure = str(explained(error))
            self._is_away = True
            return
        self._is_away = False
        self._read_at_s = started_s
        if stored != self._stored:
            self._take(stored)

    def _take(self, stored: list[Key]) -> None:
        self._stored = stored
        self.keys = Keys(self._settings, stored)
        self.is_open = self.is_open and not self.keys.exist
        for token, (access, end) in list(self._held.items()):
            if self.access(access.key) != access:
                del self._held[token]
                end()

    def _fetch(self) -> list[Key]:
        is_opened = "_database" in vars(self)
        return stored_keys(self._database) if is_opened or has_database(self._settings) else []

    @cached_property
    def _database(self) -> "Database":
        from quickturn.runtime.store.database import open_database

        database = open_database(self._settings)
        weakref.finalize(self, database.close)
        return database
