"""Merging, sharing and erasing workspaces.

A running server may store something by a key's old workspace until it next reads the keys. So a
merge and an erasure each do their work, wait for that, and do it again.
"""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace

from sqlalchemy import Connection, func, select

from quickturn.routing.recording import recordings_folder
from quickturn.runtime.errors import InputError, StoreError, describe_os_error
from quickturn.runtime.store import ERASURE_FILE, PHRASE_CACHE_FILE, UNFINISHED_FOLDER
from quickturn.runtime.store.keys import Key
from quickturn.runtime.store.schema import api_keys, client_secrets, glossaries, jobs, memory
from quickturn.runtime.workspaces import DEFAULT, is_digest, name_of
from quickturn.storage.keys import wait_for_servers
from quickturn.storage.stored import Stored
from quickturn.translation.memory.sql import new_revision


def merge(stored: Stored, source: str, target: str, prefer: str | None = None) -> None:
    """Move a workspace's keys and all that it holds into another, apart from what is shared.

    If the two translate a text differently, `prefer` must say whose entry stays.
    """
    if source == target:
        raise InputError(f"{name_of(source)} cannot be merged into itself.")
    if prefer not in (None, source, target):
        raise InputError(f"--prefer takes {name_of(source)} or {name_of(target)}.")
    with _holding_jobs(stored, source):
        _move_rows(stored, source, target, prefer)
    _move_files(stored, source, target)
    wait_for_servers()
    _move_rows(stored, source, target, source if prefer is None else prefer)
    _move_files(stored, source, target)


@contextmanager
def _holding_jobs(stored: Stored, owner: str) -> Iterator[None]:
    """Keep the jobs that have begun from running, as one would lose its glossary on the way."""
    begun = select(jobs.c.id).filter_by(owner=owner, status="running")
    with ExitStack() as claims:
        for row in stored.database.fetch(begun):
            folder = stored.job_folders[row.id]
            if not folder.claim():
                raise InputError(
                    f"A server is running the job {row.id} of {name_of(owner)}. "
                    "Wait for it to end, or stop the server."
                )
            claims.callback(folder.release)
        yield


def _move_rows(stored: Stored, source: str, target: str, prefer: str | None) -> None:
    with stored.database.writing() as connection:
        _drop_repeated_entries(connection, source, target, prefer)
        for table in (memory, glossaries):
            own = table.update().filter_by(owner=source, is_shared=False)
            connection.execute(own.values(owner=target))
        moved = connection.execute(select(jobs.c.id, jobs.c.request).filter_by(owner=source))
        for row in moved.all():
            request = row.request | {"options": row.request["options"] | {"owner": target}}
            change = jobs.update().filter_by(id=row.id)
            connection.execute(change.values(owner=target, request=request))
        connection.execute(api_keys.update().filter_by(owner=source).values(owner=target))
        has_row = connection.execute(api_keys.select().filter_by(digest=source)).first()
        if is_digest(source) and not has_row:
            key = replace(Key.in_settings(source), owner=target)
            connection.execute(api_keys.insert().values(asdict(key)))
        new_revision(connection, source)
        new_revision(connection, target)


def _drop_repeated_entries(
    connection: Connection, source: str, target: str, prefer: str | None
) -> None:
    """Leave one entry for each text that both workspaces have."""
    keeper = target if prefer is None else prefer
    loser = source if keeper == target else target
    kept = memory.alias()
    twins = select(kept.c.digest).where(
        kept.c.owner == keeper, kept.c.digest == memory.c.digest, kept.c.target == memory.c.target
    )
    if source == DEFAULT:  # its shared entries stay where they are
        twins = twins.where(~kept.c.is_shared, ~memory.c.is_shared)
    if prefer is None:
        differing = twins.where(kept.c.translation != memory.c.translation).exists()
        counting = (
            select(func.count()).select_from(memory).where(memory.c.owner == loser, differing)
        )
        if count := connection.scalar(counting):
            raise InputError(
                f"The two workspaces translate {count:,} of the same texts differently. Say whose "
                f"entries to keep, with --prefer {name_of(source)} or --prefer {name_of(target)}."
            )
    connection.execute(memory.delete().where(memory.c.owner == loser, twins.exists()))


def _move_files(stored: Stored, source: str, target: str) -> None:
    with _explaining("move", source):
        for path in stored.call_files(source):
            if path.suffix == ".wav" and not _has_ended(stored, path.stem, source, target):
                continue
            moved = stored.calls_folder(target) / path.relative_to(stored.calls_folder(source))
            moved.parent.mkdir(parents=True, exist_ok=True)
            path.replace(moved)
        for path in stored.recording_files(source):
            moved = recordings_folder(stored.settings, target) / path.name
            moved.parent.mkdir(exist_ok=True)
            moved.touch(0o600)
            with path.open("rb") as lines, moved.open("ab") as file:
                shutil.copyfileobj(lines, file)
            path.unlink()


def _has_ended(stored: Stored, call_name: str, *owners: str) -> bool:
    return any((stored.calls_folder(owner) / f"{call_name}.json").exists() for owner in owners)


def set_shared(stored: Stored, *, is_shared: bool) -> None:
    """Let every workspace read the default one's entries and glossaries, or none."""
    with stored.database.writing() as connection:
        for table in (memory, glossaries):
            connection.execute(table.update().filter_by(owner=DEFAULT).values(is_shared=is_shared))
        new_revision(connection, DEFAULT)


def erase(stored: Stored, owner: str) -> None:
    """Delete all that a workspace holds, and revoke the keys that were created for it."""
    _erase_once(stored, owner)
    wait_for_servers()
    _erase_once(stored, owner)
    stored.database.purge()


def _erase_once(stored: Stored, owner: str) -> None:
    with stored.database.writing() as connection:
        job_ids = connection.scalars(select(jobs.c.id).filter_by(owner=owner)).all()
        for table in (memory, glossaries, jobs):
            connection.execute(table.delete().filter_by(owner=owner))
        digests = [owner, *connection.scalars(select(api_keys.c.digest).filter_by(owner=owner))]
        connection.execute(client_secrets.delete().where(client_secrets.c.owner.in_(digests)))
        # A key in the settings must not open a later workspace that takes this name.
        connection.execute(api_keys.delete().filter_by(owner=owner, created=None, is_revoked=False))
        connection.execute(api_keys.update().filter_by(owner=owner).values(is_revoked=True))
        new_revision(connection, owner)
    for id in job_ids:
        stored.job_folders[id].remove()
    home = stored.settings.home
    # The last two do not say whose text they hold, and losing them only costs time.
    files = [
        *stored.recording_files(owner),
        *home.glob(f"{UNFINISHED_FOLDER}/*"),
        home / PHRASE_CACHE_FILE,
    ]
    with _explaining("erase", owner):
        with suppress(OSError):  # on a full disk the files must still go
            home.mkdir(0o700, parents=True, exist_ok=True)
            (home / ERASURE_FILE).write_text(secrets.token_hex(8), "ascii")
        if stored.calls_folder(owner).exists():
            shutil.rmtree(stored.calls_folder(owner))
        for path in files:
            path.unlink(missing_ok=True)


@contextmanager
def _explaining(action: str, owner: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot {action} {error.filename or 'a file'} of {name_of(owner)}: "
            f"{describe_os_error(error)}. Run the command again once that is put right."
        ) from error
