"""Creating and revoking API keys."""

import secrets
import time
from dataclasses import asdict, replace

from quickturn.documents.jobs.table import now
from quickturn.runtime.errors import InputError
from quickturn.runtime.store.keys import TAKES_EFFECT_S, Key, key_digest
from quickturn.runtime.store.schema import api_keys, client_secrets
from quickturn.runtime.workspaces import check_new_name
from quickturn.storage.stored import Stored

PREFIX = "qt_"
_RANDOM_BYTES = 24


def create_key(stored: Stored, name: str, owner: str) -> str:
    """Return a new key for a workspace. Only its digest is stored."""
    check_new_name(name, "key")
    secret = PREFIX + secrets.token_hex(_RANDOM_BYTES)
    key = Key(key_digest(secret.encode()), name, owner, now())
    namesakes = api_keys.select().where(api_keys.c.name == name, ~api_keys.c.is_revoked)
    with stored.database.writing() as connection:
        if connection.execute(namesakes).first():
            raise InputError(f"There is a key named {name}. Revoke it, or choose another name.")
        connection.execute(api_keys.insert().values(asdict(key)))
    wait_for_servers()
    return secret


def revoke_key(stored: Stored, name: str) -> Key:
    """End a key, created or in the settings, and return it. Its workspace stays."""
    found = [key for key in stored.keys().all() if key.name == name and not key.is_revoked]
    if not found:
        message = f"No key in use is named {name!r:.70}. `quickturn keys list` shows them."
        raise InputError(message, code="not_found")
    key = replace(found[0], is_revoked=True)
    with stored.database.writing() as connection:
        connection.execute(api_keys.delete().filter_by(digest=key.digest))
        connection.execute(api_keys.insert().values(asdict(key)))
        connection.execute(client_secrets.delete().filter_by(owner=key.digest))
    wait_for_servers()
    return key


def clear_keys(stored: Stored) -> int:
    """Delete every created key, revoked or not, and return how many there were."""
    with stored.database.writing() as connection:
        count = connection.execute(
            api_keys.delete().where(api_keys.c.created.is_not(None))
        ).rowcount
    wait_for_servers()
    return count


def wait_for_servers() -> None:
    """Return once every running server will go by the keys as they are now."""
    time.sleep(TAKES_EFFECT_S)
