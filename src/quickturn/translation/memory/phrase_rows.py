"""The SQL of the translation memory."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, Connection, bindparam, func, or_, select

from quickturn.runtime.errors import LimitError
from quickturn.runtime.store.database import Database
from quickturn.runtime.store.schema import memory, revisions
from quickturn.translation.memory.entries import MAX_PHRASES, SHARED, Entry, digest

Candidate = tuple[str, str, str]  # its owner, target and translation


def seen_by(owners: ColumnElement[str]) -> ColumnElement[bool]:
    return or_(owners == bindparam("viewer"), owners == SHARED)


def revise(connection: Connection, owner: str) -> None:
    connection.execute(revisions.delete().where(revisions.c.owner == owner))
    connection.execute(revisions.insert().values(owner=owner, revision=secrets.token_hex(8)))


_REVISIONS = select(revisions.c.revision).where(seen_by(revisions.c.owner))
_LOOKUP = select(memory.c.owner, memory.c.target, memory.c.translation).where(
    memory.c.digest == bindparam("digest"), seen_by(memory.c.owner)
)
_LOOKUP_ALL = select(memory.c.digest, *_LOOKUP.selected_columns).where(
    memory.c.digest.in_(bindparam("digests")), seen_by(memory.c.owner)
)
_DELETE = memory.delete().where(*(key == bindparam(key.name) for key in memory.primary_key))


class PhraseRows:
    def __init__(self, database: Database) -> None:
        self._database = database

    def version(self, owner: str) -> str:
        return "".join(sorted(row[0] for row in self._database.fetch(_REVISIONS, viewer=owner)))

    def lookup(self, key: bytes, owner: str) -> Sequence[Candidate]:
        return self._database.fetch(_LOOKUP, digest=key, viewer=owner)

    def lookup_all(self, keys: list[bytes], owner: str) -> dict[bytes, list[Candidate]]:
        found = defaultdict(list)
        for row in self._database.fetch(_LOOKUP_ALL, digests=keys, viewer=owner):
            found[row.digest].append(row[1:])
        return found

    def replace(self, entries: Iterable[Entry], owner: str) -> int:
        latest = {(digest(*entry[:3]), entry.target): entry for entry in entries}
        # In key order, which takes a large import through the index once.
        rows = [
            {"digest": key, "owner": owner, **entry._asdict()}
            for (key, _), entry in sorted(latest.items())
        ]
        with self._database.writing() as connection:
            connection.execute(_DELETE, rows)
            connection.execute(memory.insert(), rows)
            held = select(func.count()).where(memory.c.owner == owner)
            if owner != SHARED and connection.execute(held).scalar_one() > MAX_PHRASES:
                limit = f"the limit of {MAX_PHRASES:,} memory entries"
                raise LimitError(f"This API key would be over {limit}. Remove some first.")
            revise(connection, owner)
        return len(rows)

    def delete(self, source: str, target: str, text: str | None, owner: str) -> int:
        chosen = (
            memory.c.source == source
            if text is None
            else memory.c.digest == digest(source, target, text)
        )
        statement = memory.delete().where(
            chosen, memory.c.target == target, memory.c.owner == owner
        )
        with self._database.writing() as connection:
            if count := connection.execute(statement).rowcount:
                revise(connection, owner)
        return count

    def page(
        self, source: str | None, target: str | None, owner: str, limit: int | None, offset: int
    ) -> list[Entry]:
        own = memory.alias()
        overridden = select(own.c.owner).where(
            own.c.digest == memory.c.digest,
            own.c.target == memory.c.target,
            own.c.owner == owner,
            own.c.owner != memory.c.owner,
        )
        columns = [memory.c[field] for field in Entry._fields]
        statement = select(*columns).where(seen_by(memory.c.owner), ~overridden.exists())
        if source:
            statement = statement.where(memory.c.source == source)
        if target:
            statement = statement.where(memory.c.target == target)
        statement = statement.order_by(*columns[:3]).limit(limit).offset(offset)
        with self._database.reading() as connection:
            return [Entry(*row) for row in connection.execute(statement, {"viewer": owner})]
