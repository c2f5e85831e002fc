"""API keys, and the workspace that each opens. A key is known only by its digest.

A key is either created, and then is a row in the database, or listed in the settings. One in the
settings gets a row too once it is revoked or its workspace is merged into another.
"""

import hashlib
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from quickturn.runtime.settings import Settings
from quickturn.runtime.store import has_database
from quickturn.runtime.workspaces import DEFAULT, find_owner, name_of

if TYPE_CHECKING:
    from quickturn.runtime.store.database import Database

NO_KEY = ""  # in place of a digest, for a client of a server without keys
TAKES_EFFECT_S = 0.5  # how old a running server's copy of the keys may be


@dataclass(frozen=True)
class Key:
    """What is known about an API key."""

    digest: str
    name: str
    owner: str  # the workspace that it opens
    created: datetime | None = None  # in UTC. None for a key in the settings
    is_revoked: bool = False

    @classmethod
    def in_settings(cls, digest: str) -> "Key":
        """Return a key in the settings as it starts, with a workspace of its own."""
        return cls(digest, name_of(digest), digest)


def key_digest(key: bytes) -> str:
    """Hash a key, so that neither the database nor a look-up's time gives it away."""
    return hashlib.sha256(key).hexdigest()


class Keys:
    """A server's keys at one moment: those in the settings, and then the created ones by age."""

    def __init__(self, settings: Settings, stored: Iterable[Key] = ()) -> None:
        rows = {key.digest: key for key in stored}
        created = {digest: key for digest, key in rows.items() if key.created}
        listed = [key_digest(key.get_secret_value().encode()) for key in settings.api_keys]
        self.admins = [key_digest(key.get_secret_value().encode()) for key in settings.admin_keys]
        # Revoked keys count, or revoking the last one would open the server.
        self.exist = bool(listed or created)
        self._keys: dict[str, Key] = {}
        if self.exist:
            for digest in (*listed, *created, *self.admins):
                self._keys[digest] = rows.get(digest) or Key.in_settings(digest)
        self._telephone_name = settings.twilio_workspace

    def all(self) -> list[Key]:
        """List the keys, including the revoked ones."""
        return list(self._keys.values())

    def owners(self) -> list[str]:
        """List the workspaces that some key opens."""
        return list(dict.fromkeys(key.owner for key in self.all() if not key.is_revoked))

    def owner_of(self, digest: str) -> str | None:
        """Return the workspace that a key opens, or None if it is unknown or revoked."""
        key = self._keys.get(digest)
        return key.owner if key and not key.is_revoked else None

    def telephone_owner(self) -> str:
        """Return the workspace of incoming calls: the one in the settings, or the first key's."""
        owners = [key.owner for key in self.all()]
        if not self._telephone_name:
            return next(iter(owners), DEFAULT)
        found = find_owner(self._telephone_name, owners)
        return self._telephone_name if found is None else found


def stored_keys(database: "Database") -> list[Key]:
    """Read the keys that have a row, the oldest first."""
    from quickturn.runtime.store.schema import api_keys

    query = api_keys.select().order_by(api_keys.c.created, api_keys.c.digest)
    with database.reading() as connection:
        return [Key(**row) for row in connection.execute(query).mappings()]


def read_keys(settings: Settings) -> Keys:
    """Return the keys as they are now. It blocks, and makes no database."""
    if not has_database(settings):
        return Keys(settings)
    from quickturn.runtime.store.database import open_database

    with closing(open_database(settings)) as database:
        return Keys(settings, stored_keys(database))


def has_keys(settings: Settings) -> bool:
    """Whether a server with these settings asks for a key. It blocks."""
    return bool(settings.api_keys) or read_keys(settings).exist
