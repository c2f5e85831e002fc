"""The SQL of glossaries."""

import secrets
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, bindparam, func, or_, select

from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.store.database import Database
from quickturn.runtime.store.schema import dictionaries, glossaries, terms
from quickturn.translation.memory.entries import (
    MAX_GLOSSARIES,
    MAX_TERMS,
    SHARED,
    Entry,
    Glossary,
    Pair,
    fold,
)
from quickturn.translation.memory.phrase_rows import revise, seen_by

_OWN_THEN_NEWEST = (glossaries.c.owner.desc(), glossaries.c.created.desc())
_ALL = (
    select(glossaries, dictionaries)
    .select_from(glossaries.outerjoin(dictionaries))
    .where(seen_by(glossaries.c.owner))
    .order_by(*_OWN_THEN_NEWEST, dictionaries.c.source, dictionaries.c.target)
)
_NAMED = or_(glossaries.c.id == bindparam("wanted"), glossaries.c.name == bindparam("wanted"))
_CANDIDATES = _ALL.where(or_(glossaries.c.is_default, _NAMED))


class GlossaryRows:
    def __init__(self, database: Database) -> None:
        self._database = database

    def candidates(self, wanted: str | None, owner: str) -> Sequence[Any]:
        """Each pair of the default glossaries and of those with this id or name."""
        return self._database.fetch(_CANDIDATES, wanted=wanted, viewer=owner)

    def all(self, owner: str) -> list[Glossary]:
        with self._database.reading() as connection:
            return _read(connection, owner)

    def terms(self, glossary_id: str, pair: Pair | None = None) -> list[Entry]:
        with self._database.reading() as connection:
            return _terms(connection, glossary_id, pair)

    def create(
        self, name: str, entries: Sequence[Entry], owner: str, *, default: bool, replace: bool
    ) -> Glossary:
        with self._database.writing() as connection:
            namesakes = select(glossaries.c.id).filter_by(name=name, owner=owner)
            known = connection.scalar(namesakes.order_by(*_OWN_THEN_NEWEST)) if replace else None
            glossary_id = known or str(uuid.uuid4())
            if known:
                row = glossaries.update().filter_by(id=known)
                connection.execute(row.values(is_default=default))
            else:
                held = select(func.count()).where(glossaries.c.owner == owner)
                if owner != SHARED and connection.execute(held).scalar_one() >= MAX_GLOSSARIES:
                    limit = f"the limit of {MAX_GLOSSARIES:,} glossaries"
                    raise LimitError(f"This API key is at {limit}. Delete some first.")
                now = datetime.now(UTC).replace(tzinfo=None)
                values = {"id": glossary_id, "name": name, "owner": owner, "created": now}
                connection.execute(glossaries.insert().values(is_default=default, **values))
            return _write(connection, glossary_id, owner, entries, {e.pair for e in entries})

    def edit(
        self, glossary: Glossary, name: str, add: Sequence[Entry], drop: Collection[Pair]
    ) -> Glossary:
        with self._database.writing() as connection:
            renaming = glossaries.update().filter_by(id=glossary.id).values(name=name)
            if not connection.execute(renaming).rowcount:
                raise InputError("The glossary was just deleted.", code="glossary_not_found")
            return _write(connection, glossary.id, glossary.owner, add, drop)

    def delete(self, glossary: Glossary) -> None:
        with self._database.writing() as connection:
            connection.execute(glossaries.delete().filter_by(id=glossary.id))
            revise(connection, glossary.owner)


def _read(connection: Connection, owner: str, **only: str) -> list[Glossary]:
    found: dict[str, Glossary] = {}
    pairs: dict[str, dict[Pair, int]] = defaultdict(dict)
    statement = _ALL.where(*(glossaries.c[column] == value for column, value in only.items()))
    for row in connection.execute(statement, {"viewer": owner}):
        if row.source:
            pairs[row.id][row.source, row.target] = row.size
        created = row.created.replace(tzinfo=UTC)
        found[row.id] = Glossary(
            row.id, row.name, row.owner, row.is_default, created, pairs[row.id]
        )
    return list(found.values())


def _terms(connection: Connection, glossary_id: str, pair: Pair | None) -> list[Entry]:
    statement = select(*(terms.c[field] for field in Entry._fields)).filter_by(glossary=glossary_id)
    if pair:
        statement = statement.filter_by(source=pair[0], target=pair[1])
    return [Entry(*row) for row in connection.execute(statement.order_by(*terms.primary_key))]


def _write(
    connection: Connection,
    glossary_id: str,
    owner: str,
    add: Iterable[Entry],
    drop: Collection[Pair],
) -> Glossary:
    added: dict[Pair, list[Entry]] = defaultdict(list)
    for entry in add:
        added[entry.pair].append(entry)
    for pair in {*added, *drop}:
        kept = [] if pair in drop else _terms(connection, glossary_id, pair)
        merged = {fold(entry.text): entry for entry in [*kept, *added[pair]]}.values()
        if len(merged) > MAX_TERMS:
            raise LimitError(f"A glossary holds up to {MAX_TERMS:,} terms for each pair.")
        key = {"glossary": glossary_id, "source": pair[0], "target": pair[1]}
        connection.execute(dictionaries.delete().filter_by(**key))
        if merged:
            summary = {"size": len(merged), "revision": secrets.token_hex(8)}
            connection.execute(dictionaries.insert(), key | summary)
            rows = [key | {"position": n} | entry._asdict() for n, entry in enumerate(merged)]
            connection.execute(terms.insert(), rows)
    revise(connection, owner)
    return _read(connection, owner, id=glossary_id)[0]
