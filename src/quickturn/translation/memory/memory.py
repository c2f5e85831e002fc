"""The translation memory and glossaries.

`alookup` and `aterms` suit an event loop. Every other method blocks.
An owner sees its own entries and the shared ones, and changes only its own.
"""

import asyncio
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache

from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import database_file, in_store_thread
from quickturn.text.languages import CHINESE, base_code, canonical
from quickturn.text.scripts import to_chinese_script
from quickturn.translation.memory.entries import (
    SHARED,
    Entry,
    Glossary,
    Pair,
    checked_name,
    checked_phrase,
    checked_term,
    digest,
)
from quickturn.translation.memory.terms import TermIndex, Terms

if TYPE_CHECKING:
    from quickturn.runtime.store.database import Database
    from quickturn.translation.memory.sql import Candidate, GlossaryRows, Lookups, PhraseRows

# Indexes are kept up to this many nodes in all, but always the last 8, as a request may need them.
_CACHED_NODES = 1_000_000


class Memory:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._path = settings, database_file(settings)
        self._is_remote = bool(settings.database_url)
        self._database: Database | None = None
        self._phrases: PhraseRows
        self._glossaries: GlossaryRows
        self._lookups: Lookups
        self._indexes: LRUCache[tuple[str, Pair], TermIndex] = LRUCache(
            _CACHED_NODES, getsizeof=lambda index: min(len(index), _CACHED_NODES // 8)
        )
        self._opening = threading.Lock()
        self._indexing = threading.Lock()
        self._caching = threading.Lock()

    def close(self) -> None:
        with self._opening:
            if self._database:
                self._lookups.close()
                self._database.close()
            self._database = None

    def version(self, owner: str = SHARED) -> str:
        """Changes with every change that this owner can see, by any process."""
        return self._phrases.version(owner) if self._open() else ""

    def lookup(self, source: str, target: str, text: str, owner: str = SHARED) -> str | None:
        if not self._open():
            return None
        source, target = canonical(source), canonical(target)
        return _best(self._phrases.lookup(digest(source, target, text), owner), target, owner)

    async def alookup(self, source: str, target: str, text: str, owner: str = SHARED) -> str | None:
        if not self._is_remote:
            return self.lookup(source, target, text, owner)
        if not self._database:
            await in_store_thread(self._open)
        source, target = canonical(source), canonical(target)
        answer = self._lookups.ask(digest(source, target, text), owner)
        return _best(await asyncio.wrap_future(answer), target, owner)

    def remember(
        self, source: str, target: str, text: str, translation: str, owner: str = SHARED
    ) -> None:
        """Replaces what this owner had for the text."""
        self.remember_all([Entry(source, target, text, translation)], owner)

    def remember_all(self, entries: Iterable[Entry], owner: str = SHARED) -> int:
        """All or none. Returns how many were stored: the last for a text replaces the others."""
        checked = [checked_phrase(entry) for entry in entries]
        if not checked:
            return 0
        self._open(create=True)
        return self._phrases.replace(checked, owner)

    def forget(self, source: str, target: str, text: str | None, owner: str = SHARED) -> int:
        """Removes one text, or with None the whole pair. Returns how many entries went."""
        source, target = canonical(source), canonical(target)
        return self._phrases.delete(source, target, text, owner) if self._open() else 0

    def entries(
        self,
        source: str | None = None,
        target: str | None = None,
        owner: str = SHARED,
        *,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Entry]:
        """Sorted by pair and text."""
        source, target = source and canonical(source), target and canonical(target)
        return self._phrases.page(source, target, owner, limit, offset) if self._open() else []

    def terms(
        self, source: str, target: str, glossary: str | None = None, owner: str = SHARED
    ) -> Terms:
        """The named glossary, then the pair's defaults. Indexes those that changed."""
        pair = canonical(source), canonical(target)
        chosen = self._applying(pair, glossary, owner)
        return _terms(chosen, [self._cached(row, pair) or self._index(row, pair) for row in chosen])

    async def aterms(
        self, source: str, target: str, glossary: str | None = None, owner: str = SHARED
    ) -> Terms:
        """`terms`, using a thread only to open or reach the database, or to index a glossary."""
        if not self._is_remote and (self._database or not self._path.exists()):
            pair = canonical(source), canonical(target)
            chosen = self._applying(pair, glossary, owner)
            ready = [index for row in chosen if (index := self._cached(row, pair))]
            if len(ready) == len(chosen):
                return _terms(chosen, ready)
        return await in_store_thread(self.terms, source, target, glossary, owner)

    def create_glossary(
        self,
        name: str,
        entries: Iterable[Entry],
        owner: str = SHARED,
        *,
        default: bool = False,
        replace: bool = False,
    ) -> Glossary:
        """With `replace`, a glossary of this name keeps its id and its other pairs."""
        name, checked = checked_name(name), [checked_term(entry) for entry in entries]
        if not checked:
            raise InputError("A glossary needs at least one term.")
        self._open(create=True)
        return self._glossaries.create(name, checked, owner, default=default, replace=replace)

    def glossaries(self, owner: str = SHARED) -> list[Glossary]:
        """The owner's own and then the shared ones, each newest first."""
        return self._glossaries.all(owner) if self._open() else []

    def glossary(self, glossary: str, owner: str = SHARED) -> Glossary:
        """By id, or else the first of that name."""
        seen = self.glossaries(owner)
        found = [g for g in seen if g.id == glossary] or [g for g in seen if g.name == glossary]
        if not found:
            raise _not_found(glossary)
        return found[0]

    def glossary_entries(
        self, glossary: str, owner: str = SHARED, pair: Pair | None = None
    ) -> list[Entry]:
        found = self.glossary(glossary, owner)
        return self._glossaries.terms(found.id, pair and _pair_of(found, pair))

    def edit_glossary(
        self,
        glossary: str,
        owner: str = SHARED,
        *,
        name: str | None = None,
        add: Iterable[Entry] = (),
        drop: Iterable[Pair] = (),
    ) -> Glossary:
        """In one transaction: renames, empties the pairs in `drop`, then merges `add` in."""
        found = self._own_glossary(glossary, owner)
        return self._glossaries.edit(
            found,
            found.name if name is None else checked_name(name),
            [checked_term(entry) for entry in add],
            {(canonical(source), canonical(target)) for source, target in drop},
        )

    def delete_glossary(self, glossary: str, owner: str = SHARED) -> Glossary:
        found = self._own_glossary(glossary, owner)
        self._glossaries.delete(found)
        return found

    def _own_glossary(self, glossary: str, owner: str) -> Glossary:
        found = self.glossary(glossary, owner)
        if found.owner != owner:
            raise InputError(
                f"The glossary '{found.name}' is shared, so an API key cannot change it. "
                "Use `quickturn glossary` on the server.",
                code="glossary_read_only",
            )
        return found

    def _applying(self, pair: Pair, wanted: str | None, owner: str) -> list[Any]:
        rows = self._glossaries.candidates(wanted, owner) if self._open() else []
        languages = [base_code(code) for code in pair]
        fitting = [
            r for r in rows if r.size and [*map(base_code, (r.source, r.target))] == languages
        ]
        # The sort is stable, so among equals the newest stays first.
        fitting.sort(key=lambda row: (row.owner != owner, (row.source, row.target) != pair))
        named: list[Any] = []
        if wanted:
            called = [r for r in rows if r.id == wanted] or [r for r in rows if r.name == wanted]
            if not called:
                raise _not_found(wanted)
            named = [row for row in fitting if row in called]
            if not named:
                held = [(row.source, row.target) for row in called if row.size]
                raise _other_pair(called[0].name, held, pair, "glossary_pair_mismatch")
            named = [row for row in named if row.id == named[0].id]
        return named + [row for row in fitting if row.is_default and row not in named]

    def _cached(self, row: Any, pair: Pair) -> TermIndex | None:
        with self._caching:
            return self._indexes.get((row.revision, pair))

    def _index(self, row: Any, pair: Pair) -> TermIndex:
        with self._indexing:  # requests that arrive together build it once
            if cached := self._cached(row, pair):
                return cached
            entries = self._glossaries.terms(row.id, (row.source, row.target))
            texts = _respelled("\n".join(e.text for e in entries), row.source, pair[0])
            wordings = _respelled("\n".join(e.translation for e in entries), row.target, pair[1])
            index = TermIndex(zip(texts.splitlines(), wordings.splitlines(), strict=True))
            with self._caching:
                self._indexes[row.revision, pair] = index
            return index

    def _open(self, *, create: bool = False) -> bool:
        """Until something is stored there is no file, and SQLAlchemy is not even imported."""
        if self._database:
            return True
        if not (create or self._is_remote or self._path.exists()):
            return False
        from quickturn.runtime.store.database import open_database
        from quickturn.translation.memory.sql import GlossaryRows, Lookups, PhraseRows

        with self._opening:
            if not self._database:
                database = open_database(self._settings)
                self._phrases, self._glossaries = PhraseRows(database), GlossaryRows(database)
                self._lookups, self._database = Lookups(self._phrases), database
        return True


def _best(found: "Sequence[Candidate]", target: str, owner: str) -> str | None:
    if not found:
        return None
    _, stored_for, translation = max(found, key=lambda row: (row[0] == owner, row[1] == target))
    return _respelled(translation, stored_for, target)


def _terms(rows: Sequence[Any], indexes: Sequence[TermIndex]) -> Terms:
    return Terms(tuple(indexes), "".join(row.revision for row in rows))


def _respelled(text: str, stored_for: str, wanted: str) -> str:
    return to_chinese_script(text, wanted) if stored_for != wanted and wanted in CHINESE else text


def _pair_of(glossary: Glossary, pair: Pair) -> Pair:
    pair = canonical(pair[0]), canonical(pair[1])
    if pair not in glossary.pairs:
        raise _other_pair(glossary.name, glossary.pairs, pair, "glossary_not_found")
    return pair


def _not_found(wanted: str) -> InputError:
    message = f"There is no glossary with the id or name '{wanted[:100]}'."
    return InputError(message, code="glossary_not_found")


def _other_pair(name: str, held: Iterable[Pair], asked: Pair, code: str) -> InputError:
    pairs = ", ".join(" to ".join(pair) for pair in held) or "no languages"
    return InputError(f"The glossary '{name}' is for {pairs}, not {' to '.join(asked)}.", code=code)
