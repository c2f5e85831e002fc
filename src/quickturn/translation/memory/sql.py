"""The SQL of the translation memory and of glossaries. It loads only once there is a database."""

import secrets
import uuid
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Protocol

from sqlalchemy import ColumnElement, Connection, Table, bindparam, func, or_, select

from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.store.database import Database
from quickturn.runtime.store.schema import dictionaries, glossaries, memory, revisions, terms
from quickturn.runtime.workspaces import DEFAULT
from quickturn.text.languages import canonical
from quickturn.translation.memory.entries import (
    MAX_GLOSSARIES,
    MAX_PHRASES,
    MAX_TERMS,
    Entry,
    Glossary,
    Pair,
    digest,
    fold,
)
from quickturn.translation.memory.matching import SEARCH_KEYS, entry_key

_MAX_BATCHED_LOOKUPS = 1000
_KEYED_AT_ONCE = 10_000

PhraseRow = tuple[str, str, str, str, str]  # an entry's owner, and then the entry
_Answer = Future[Sequence[PhraseRow]]


class DictionaryRow(Protocol):
    """One pair of a glossary, joined with the glossary's own columns."""

    id: str
    name: str
    owner: str
    is_default: bool
    is_case_sensitive: bool
    source: str
    target: str
    size: int | None  # None in the one row of a glossary that has no terms
    revision: str


def _visible(table: Table) -> ColumnElement[bool]:
    """Select the shared rows, and those of the owner in the parameter `viewer`."""
    return or_(table.c.owner == bindparam("viewer"), (table.c.owner == DEFAULT) & table.c.is_shared)


def _in_language(code: str) -> ColumnElement[bool]:
    """Select the entries whose target is this code, or one of its regions."""
    return or_(memory.c.target == code, memory.c.target.startswith(f"{code}-"))


def _serves(code: str) -> ColumnElement[bool]:
    """Select what `_in_language` does, and for a region the entries of its whole language."""
    return or_(_in_language(code), memory.c.target == canonical(code))


def new_revision(connection: Connection, owner: str) -> None:
    """Record that an owner's entries changed, for `PhraseTable.version`."""
    connection.execute(revisions.delete().where(revisions.c.owner == owner))
    connection.execute(revisions.insert().values(owner=owner, revision=secrets.token_hex(8)))


_REVISIONS = select(revisions.c.revision).where(
    or_(revisions.c.owner == bindparam("viewer"), revisions.c.owner == DEFAULT)
)
_ENTRY = [memory.c[field] for field in Entry._fields]
_KEY_NAMES = [f"key{n}" for n in range(SEARCH_KEYS)]  # a list would be compiled for each query
_LOOKUP = select(memory.c.owner, *_ENTRY).where(
    memory.c.search_key.in_([bindparam(name) for name in _KEY_NAMES]), _visible(memory)
)
_LOOKUP_ALL = select(memory.c.search_key, *_LOOKUP.selected_columns).where(
    memory.c.search_key.in_(bindparam("keys")), _visible(memory)
)
_UNKEYED = select(memory.c.digest, memory.c.owner, *_ENTRY).where(memory.c.search_key.is_(None))
_SET_KEY = memory.update().where(
    *(key == bindparam(f"its_{key.name}") for key in memory.primary_key)
)
_DELETE = memory.delete().where(*(key == bindparam(key.name) for key in memory.primary_key))

_OWN_THEN_NEWEST = (glossaries.c.owner.desc(), glossaries.c.created.desc())
_ALL_GLOSSARIES = (
    select(glossaries, dictionaries)
    .select_from(glossaries.outerjoin(dictionaries))
    .where(_visible(glossaries))
    .order_by(*_OWN_THEN_NEWEST, dictionaries.c.source, dictionaries.c.target)
)
_NAMED = or_(glossaries.c.id == bindparam("wanted"), glossaries.c.name == bindparam("wanted"))
_CANDIDATES = _ALL_GLOSSARIES.where(or_(glossaries.c.is_default, _NAMED))


class PhraseTable:
    """Reads and writes the remembered phrases."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def version(self, owner: str) -> str:
        """Return the revisions of the owner's entries and of the shared ones, as one string."""
        return "".join(sorted(row[0] for row in self._database.fetch(_REVISIONS, viewer=owner)))

    def add_missing_keys(self) -> None:
        """Give search keys to the entries of a database that has just been upgraded."""
        while self._database.fetch(_UNKEYED.limit(1)):
            with self._database.writing() as connection:
                rows = [
                    {
                        "its_digest": row.digest,
                        "its_owner": row.owner,
                        "its_target": row.target,
                        "search_key": entry_key(Entry(*row[2:])),
                    }
                    for row in connection.execute(_UNKEYED.limit(_KEYED_AT_ONCE)).all()
                ]
                if rows:  # or another process has been quicker
                    connection.execute(_SET_KEY, rows)

    def lookup(self, keys: Sequence[bytes], owner: str) -> Sequence[PhraseRow]:
        """Return the entries under a text's search keys that the owner can see."""
        named = dict(zip(_KEY_NAMES, keys, strict=True))
        return self._database.fetch(_LOOKUP, viewer=owner, **named)

    def lookup_all(self, keys: Collection[bytes], owner: str) -> dict[bytes, list[PhraseRow]]:
        """Return the entries under each of any number of keys, in one query."""
        found = defaultdict(list)
        for row in self._database.fetch(_LOOKUP_ALL, keys=list(keys), viewer=owner):
            found[row.search_key].append(row[1:])
        return found

    def replace(self, entries: Iterable[Entry], owner: str, *, is_shared: bool) -> int:
        """Store entries in place of the owner's earlier ones, and return how many."""
        latest = {}
        for entry in entries:
            latest[digest(entry.source, entry.target, entry.text), entry.target] = entry
        # In key order, which takes a large import through the index once.
        rows = [
            {
                "digest": key,
                "owner": owner,
                "is_shared": is_shared,
                "search_key": entry_key(entry),
                **entry._asdict(),
            }
            for (key, _), entry in sorted(latest.items())
        ]
        with self._database.writing() as connection:
            connection.execute(_DELETE, rows)
            connection.execute(memory.insert(), rows)
            held = select(func.count()).where(memory.c.owner == owner)
            if owner != DEFAULT and connection.execute(held).scalar_one() > MAX_PHRASES:
                limit = f"the limit of {MAX_PHRASES:,} memory entries"
                raise LimitError(f"This workspace would be over {limit}. Remove some first.")
            new_revision(connection, owner)
        return len(rows)

    def delete(self, source: str, target: str, text: str | None, owner: str) -> int:
        """Delete the owner's entry for a text, or with None the whole pair and its regions.

        If the text has no entry for this very target, those that stand in for one are deleted.
        """
        if text is None:
            choices = [(memory.c.source == source) & _in_language(target)]
        else:
            has_text = memory.c.digest == digest(source, target, text)
            choices = [has_text & (memory.c.target == target), has_text & _serves(target)]
        with self._database.writing() as connection:
            for chosen in choices:
                statement = memory.delete().where(chosen, memory.c.owner == owner)
                if count := connection.execute(statement).rowcount:
                    new_revision(connection, owner)
                    return count
        return 0

    def page(
        self, source: str | None, target: str | None, owner: str, limit: int | None, offset: int
    ) -> list[Entry]:
        """Return sorted entries, without the shared ones that the owner has overridden."""
        own = memory.alias()
        overridden = select(own.c.owner).where(
            own.c.digest == memory.c.digest,
            own.c.target == memory.c.target,
            own.c.owner == owner,
            own.c.owner != memory.c.owner,
        )
        statement = select(*_ENTRY).where(_visible(memory), ~overridden.exists())
        if source:
            statement = statement.where(memory.c.source == source)
        if target:
            statement = statement.where(_serves(target))
        statement = statement.order_by(*_ENTRY[:3]).limit(limit).offset(offset)
        with self._database.reading() as connection:
            return [Entry(*row) for row in connection.execute(statement, {"viewer": owner})]


class BatchedLookups:
    """Looks phrases up across a network. Those that wait at one moment share a query."""

    def __init__(self, phrases: PhraseTable) -> None:
        self._phrases = phrases
        self._waiting = deque[tuple[Sequence[bytes], str, _Answer]]()
        self._thread = ThreadPoolExecutor(1, "quickturn-lookups")

    def ask(self, keys: Sequence[bytes], owner: str) -> _Answer:
        """Return the future result of `PhraseTable.lookup`."""
        answer = _Answer()
        self._waiting.append((keys, owner, answer))
        self._thread.submit(self._answer_waiting)
        return answer

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _answer_waiting(self) -> None:
        asked = defaultdict[str, list[tuple[Sequence[bytes], _Answer]]](list)
        for _ in range(min(len(self._waiting), _MAX_BATCHED_LOOKUPS)):
            keys, owner, answer = self._waiting.popleft()
            if answer.set_running_or_notify_cancel():
                asked[owner].append((keys, answer))
        for owner, batch in asked.items():
            try:
                found = self._phrases.lookup_all({key for keys, _ in batch for key in keys}, owner)
            except Exception as error:
                for _, answer in batch:
                    answer.set_exception(error)
            else:
                for keys, answer in batch:
                    answer.set_result([row for key in set(keys) for row in found.get(key, ())])


class GlossaryTables:
    """Reads and writes glossaries, their dictionaries (one for each pair) and their terms."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def candidates(self, wanted: str | None, owner: str) -> Sequence[DictionaryRow]:
        """Return each pair of the default glossaries, and of those with this id or name."""
        return self._database.fetch(_CANDIDATES, wanted=wanted, viewer=owner)

    def all(self, owner: str) -> list[Glossary]:
        with self._database.reading() as connection:
            return _read_glossaries(connection, owner)

    def terms(self, glossary_id: str, pair: Pair | None = None) -> list[Entry]:
        with self._database.reading() as connection:
            return _read_terms(connection, glossary_id, pair)

    def create(
        self,
        name: str,
        entries: Sequence[Entry],
        owner: str,
        *,
        default: bool,
        case_sensitive: bool,
        replace: bool,
        is_shared: bool,
    ) -> Glossary:
        """Add a glossary or, with `replace`, refill these pairs in the newest of its name."""
        with self._database.writing() as connection:
            namesakes = select(glossaries.c.id).filter_by(name=name, owner=owner)
            known = connection.scalar(namesakes.order_by(*_OWN_THEN_NEWEST)) if replace else None
            glossary_id = known or str(uuid.uuid4())
            flags = {
                "is_default": default,
                "is_case_sensitive": case_sensitive,
                "is_shared": is_shared,
            }
            if known:
                row = glossaries.update().filter_by(id=known)
                connection.execute(row.values(**flags))
            else:
                held = select(func.count()).where(glossaries.c.owner == owner)
                if owner != DEFAULT and connection.execute(held).scalar_one() >= MAX_GLOSSARIES:
                    limit = f"the limit of {MAX_GLOSSARIES:,} glossaries"
                    raise LimitError(f"This workspace is at {limit}. Delete some first.")
                now = datetime.now(UTC).replace(tzinfo=None)
                values = {"id": glossary_id, "name": name, "owner": owner, "created": now}
                connection.execute(glossaries.insert().values(**flags, **values))
            return _write_terms(connection, glossary_id, owner, entries, {e.pair for e in entries})

    def edit(
        self, glossary: Glossary, name: str, add: Sequence[Entry], drop: Collection[Pair]
    ) -> Glossary:
        with self._database.writing() as connection:
            renaming = glossaries.update().filter_by(id=glossary.id).values(name=name)
            if not connection.execute(renaming).rowcount:
                raise InputError("The glossary was just deleted.", code="glossary_not_found")
            return _write_terms(connection, glossary.id, glossary.owner, add, drop)

    def delete(self, glossary: Glossary) -> None:
        with self._database.writing() as connection:
            connection.execute(glossaries.delete().filter_by(id=glossary.id))
            new_revision(connection, glossary.owner)


def _read_glossaries(connection: Connection, owner: str, **only: str) -> list[Glossary]:
    found: dict[str, Glossary] = {}
    pairs: dict[str, dict[Pair, int]] = defaultdict(dict)
    statement = _ALL_GLOSSARIES.where(
        *(glossaries.c[column] == value for column, value in only.items())
    )
    for row in connection.execute(statement, {"viewer": owner}):
        if row.source:
            pairs[row.id][row.source, row.target] = row.size
        created = row.created.replace(tzinfo=UTC)
        found[row.id] = Glossary(
            row.id,
            row.name,
            row.owner,
            row.is_default,
            created,
            pairs[row.id],
            row.is_case_sensitive,
        )
    return list(found.values())


def _read_terms(connection: Connection, glossary_id: str, pair: Pair | None) -> list[Entry]:
    statement = select(*(terms.c[field] for field in Entry._fields)).filter_by(glossary=glossary_id)
    if pair:
        statement = statement.filter_by(source=pair[0], target=pair[1])
    return [Entry(*row) for row in connection.execute(statement.order_by(*terms.primary_key))]


def _write_terms(
    connection: Connection,
    glossary_id: str,
    owner: str,
    add: Iterable[Entry],
    drop: Collection[Pair],
) -> Glossary:
    """Rewrite each pair that changes, under a new revision, and return the glossary."""
    added: dict[Pair, list[Entry]] = defaultdict(list)
    for entry in add:
        added[entry.pair].append(entry)
    for pair in {*added, *drop}:
        kept = [] if pair in drop else _read_terms(connection, glossary_id, pair)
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
    new_revision(connection, owner)
    return _read_glossaries(connection, owner, id=glossary_id)[0]
