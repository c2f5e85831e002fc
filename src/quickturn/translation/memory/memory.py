"""The translation memory and the glossaries of one engine."""

import asyncio
import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from cachetools import LRUCache

from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import database_file, in_store_thread
from quickturn.runtime.workspaces import DEFAULT
from quickturn.text.languages import CHINESE, SIMPLIFIED, base_code, canonical, region_of, regional
from quickturn.text.scripts import to_chinese_script
from quickturn.translation.memory.entries import (
    MAX_TEXT_CHARACTERS,
    Entry,
    Glossary,
    Pair,
    checked_name,
    checked_phrase,
    checked_term,
    distance,
    is_wanted,
)
from quickturn.translation.memory.matching import Match, match, search_keys
from quickturn.translation.memory.near import NearIndex
from quickturn.translation.memory.terms import TermIndex, Terms
from quickturn.translation.messages import MAX_NEAR_MATCHES, NearMatch

if TYPE_CHECKING:
    from quickturn.runtime.store.database import Database
    from quickturn.translation.memory.sql import (
        BatchedLookups,
        DictionaryRow,
        GlossaryTables,
        PhraseRow,
        PhraseTable,
    )

# Indexes are kept up to this many nodes in all, but always the last 8, as a request may need them.
_CACHED_NODES = 1_000_000
_CACHED_NEAR_ENTRIES = 200_000  # likewise, and always the last pair


class Memory:
    """Stores approved translations of whole sentences, and glossaries.

    An owner is a workspace. It sees its own entries and the shared ones, and changes only its own.
    What the default workspace stores is shared unless `share` is off, and no other's ever is.
    `amatch`, `alookup` and `aterms` suit an event loop; every other method blocks.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._path = database_file(settings)
        self._is_remote = bool(settings.database_url)
        self._database: Database | None = None
        # `_open` sets these three.
        self._phrases: PhraseTable
        self._glossaries: GlossaryTables
        self._lookups: BatchedLookups
        self._indexes: LRUCache[tuple[str, bool, Pair], TermIndex] = LRUCache(
            _CACHED_NODES, getsizeof=lambda index: min(len(index), _CACHED_NODES // 8)
        )
        self._near_indexes: LRUCache[tuple[str, Pair], tuple[str, NearIndex]] = LRUCache(
            _CACHED_NEAR_ENTRIES, getsizeof=lambda held: min(len(held[1]) + 1, _CACHED_NEAR_ENTRIES)
        )
        self._opening = threading.Lock()
        self._indexing = threading.Lock()
        self._caching = threading.Lock()
        self._searching = threading.Lock()

    def close(self) -> None:
        with self._opening:
            if self._database:
                self._lookups.close()
                self._database.close()
            self._database = None

    def version(self, owner: str = DEFAULT) -> str:
        """Return a value that differs after any change that this owner can see, by any process."""
        return self._phrases.version(owner) if self._open() else ""

    # Whole sentences.

    def lookup(self, source: str, target: str, text: str, owner: str = DEFAULT) -> str | None:
        """Return the approved translation of a text, if there is one that needs no model."""
        return _literal(self.match(source, target, text, owner))

    async def alookup(
        self, source: str, target: str, text: str, owner: str = DEFAULT
    ) -> str | None:
        """Do what `lookup` does, without waiting for a database across a network."""
        return _literal(await self.amatch(source, target, text, owner))

    def match(self, source: str, target: str, text: str, owner: str = DEFAULT) -> Match | None:
        """Return the entry that holds best for a text, if any does."""
        if not self._open():
            return None
        source, target = _canonical_pair(source, target)
        rows = self._phrases.lookup(search_keys(source, target, text), owner)
        return _best_match(rows, text, target, owner)

    async def amatch(
        self, source: str, target: str, text: str, owner: str = DEFAULT
    ) -> Match | None:
        """Do what `match` does, without waiting for a database across a network."""
        if not self._is_remote:
            return self.match(source, target, text, owner)
        if not self._database:
            await in_store_thread(self._open)
        source, target = _canonical_pair(source, target)
        asked = self._lookups.ask(search_keys(source, target, text), owner)
        return _best_match(await asyncio.wrap_future(asked), text, target, owner)

    def near(
        self, source: str, target: str, text: str, owner: str = DEFAULT, *, limit: int = 3
    ) -> list[NearMatch]:
        """Return the entries that are most like a text, in any region of the target."""
        if not 1 <= limit <= MAX_NEAR_MATCHES:
            raise LimitError(f"Ask for 1 to {MAX_NEAR_MATCHES} near matches, not {limit}.")
        pair = canonical(source), base_code(canonical(target))
        if len(text) > MAX_TEXT_CHARACTERS or not self._open():
            return []
        version = self._phrases.version(owner)
        with self._searching:
            indexed, index = self._near_indexes.get((owner, pair), (None, None))
            if index is None or indexed != version:
                index = NearIndex(self._phrases.page(*pair, owner, None, 0))
                self._near_indexes[owner, pair] = version, index
        return index.nearest(text, limit)

    def remember(
        self,
        source: str,
        target: str,
        text: str,
        translation: str,
        owner: str = DEFAULT,
        *,
        share: bool = True,
    ) -> None:
        """Store a translation, in place of what this owner had for the text."""
        self.remember_all([Entry(source, target, text, translation)], owner, share=share)

    def remember_all(
        self, entries: Iterable[Entry], owner: str = DEFAULT, *, share: bool = True
    ) -> int:
        """Store all or none, and return how many. The last for a text replaces the others."""
        checked = [checked_phrase(entry) for entry in entries]
        if not checked:
            return 0
        self._open(create=True)
        return self._phrases.replace(checked, owner, is_shared=share and owner == DEFAULT)

    def forget(self, source: str, target: str, text: str | None, owner: str = DEFAULT) -> int:
        """Remove one text, or with None the whole pair and its regions. Returns how many went."""
        source, target = _canonical_pair(source, target)
        return self._phrases.delete(source, target, text, owner) if self._open() else 0

    def entries(
        self,
        source: str | None = None,
        target: str | None = None,
        owner: str = DEFAULT,
        *,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Entry]:
        """Return the remembered phrases, sorted by pair and text.

        A language takes in its regions, and a region the entries of its whole language.
        """
        source = source and canonical(source)
        target = target and regional(target)
        return self._phrases.page(source, target, owner, limit, offset) if self._open() else []

    # The terms that apply to a request.

    def terms(
        self, source: str, target: str, glossary: str | None = None, owner: str = DEFAULT
    ) -> Terms:
        """Return the terms of the named glossary, and then those of the pair's default ones."""
        pair = _canonical_pair(source, target)
        rows = self._dictionaries_for(pair, glossary, owner)
        indexes = [self._cached_index(row, pair) or self._build_index(row, pair) for row in rows]
        return _as_terms(rows, indexes)

    async def aterms(
        self, source: str, target: str, glossary: str | None = None, owner: str = DEFAULT
    ) -> Terms:
        """Do what `terms` does, in a thread only to open or reach the database, or to index."""
        if not self._is_remote and (self._database or not self._path.exists()):
            pair = _canonical_pair(source, target)
            rows = self._dictionaries_for(pair, glossary, owner)
            cached = (self._cached_index(row, pair) for row in rows)
            indexes = [index for index in cached if index]
            if len(indexes) == len(rows):
                return _as_terms(rows, indexes)
        return await in_store_thread(self.terms, source, target, glossary, owner)

    def _dictionaries_for(
        self, pair: Pair, glossary: str | None, owner: str
    ) -> "list[DictionaryRow]":
        """Return the dictionaries that apply, strongest first. Each is one pair of a glossary."""
        rows = self._glossaries.candidates(glossary, owner) if self._open() else []
        languages = (base_code(pair[0]), base_code(pair[1]))
        fitting = [
            row
            for row in rows
            if row.size and (base_code(row.source), base_code(row.target)) == languages
        ]
        # The owner's own first, then the nearest region and script. Among equals the newest.
        fitting.sort(
            key=lambda row: (
                not is_wanted(row.target, pair[1]),
                row.owner != owner,
                distance(row.target, pair[1]),
                row.source != pair[0],
            )
        )
        own_region = [row for row in fitting if is_wanted(row.target, pair[1])]
        named = _named_dictionaries(glossary, rows, fitting, pair) if glossary else []
        return named + [row for row in own_region if row.is_default and row not in named]

    def _cached_index(self, row: "DictionaryRow", pair: Pair) -> TermIndex | None:
        with self._caching:
            return self._indexes.get((row.revision, row.is_case_sensitive, pair))

    def _build_index(self, row: "DictionaryRow", pair: Pair) -> TermIndex:
        with self._indexing:  # requests that arrive together build it once
            if cached := self._cached_index(row, pair):
                return cached
            entries = self._glossaries.terms(row.id, (row.source, row.target))
            # Each side's script is converted in one call. A term holds no line break.
            texts = _in_script("\n".join(e.text for e in entries), row.source, pair[0])
            wordings = _in_script("\n".join(e.translation for e in entries), row.target, pair[1])
            terms = zip(texts.splitlines(), wordings.splitlines(), strict=True)
            index = TermIndex(terms, case_sensitive=bool(row.is_case_sensitive))
            with self._caching:
                self._indexes[row.revision, row.is_case_sensitive, pair] = index
            return index

    # Managing glossaries. Each is named by its id, or else by its name.

    def create_glossary(
        self,
        name: str,
        entries: Iterable[Entry],
        owner: str = DEFAULT,
        *,
        default: bool = False,
        case_sensitive: bool = False,
        replace: bool = False,
        share: bool = True,
    ) -> Glossary:
        """Store a glossary. With `replace`, one of this name keeps its id and its other pairs."""
        name = checked_name(name)
        checked = [checked_term(entry) for entry in entries]
        if not checked:
            raise InputError("A glossary needs at least one term.")
        self._open(create=True)
        return self._glossaries.create(
            name,
            checked,
            owner,
            default=default,
            case_sensitive=case_sensitive,
            replace=replace,
            is_shared=share and owner == DEFAULT,
        )

    def glossaries(self, owner: str = DEFAULT) -> list[Glossary]:
        """Return the owner's own glossaries and then the shared ones, each newest first."""
        return self._glossaries.all(owner) if self._open() else []

    def glossary(self, glossary: str, owner: str = DEFAULT) -> Glossary:
        """Return the glossary with this id, or else the first with this name."""
        seen = self.glossaries(owner)
        found = [g for g in seen if g.id == glossary] or [g for g in seen if g.name == glossary]
        if not found:
            raise _not_found(glossary)
        return found[0]

    def glossary_entries(
        self, glossary: str, owner: str = DEFAULT, pair: Pair | None = None
    ) -> list[Entry]:
        """Return a glossary's terms, for one pair or for all."""
        found = self.glossary(glossary, owner)
        if pair:
            pair = _canonical_pair(*pair)
            if pair not in found.pairs:  # a region has the terms of its whole language
                pair = pair[0], canonical(pair[1])
            if pair not in found.pairs:
                raise _wrong_pair(found.name, found.pairs, pair, "glossary_not_found")
        return self._glossaries.terms(found.id, pair)

    def edit_glossary(
        self,
        glossary: str,
        owner: str = DEFAULT,
        *,
        name: str | None = None,
        add: Iterable[Entry] = (),
        drop: Iterable[Pair] = (),
    ) -> Glossary:
        """Rename it, empty the pairs in `drop` and then merge `add` in, in one transaction."""
        found = self._own_glossary(glossary, owner)
        return self._glossaries.edit(
            found,
            found.name if name is None else checked_name(name),
            [checked_term(entry) for entry in add],
            {_canonical_pair(*pair) for pair in drop},
        )

    def delete_glossary(self, glossary: str, owner: str = DEFAULT) -> Glossary:
        """Delete one of the owner's glossaries, and return it as it was."""
        found = self._own_glossary(glossary, owner)
        self._glossaries.delete(found)
        return found

    def _own_glossary(self, glossary: str, owner: str) -> Glossary:
        found = self.glossary(glossary, owner)
        if found.owner != owner:
            raise InputError(
                f"The glossary '{found.name}' is shared, so a workspace cannot change it. "
                "Use `quickturn glossary` on the server, without --workspace.",
                code="glossary_read_only",
            )
        return found

    def _open(self, *, create: bool = False) -> bool:
        """Open the database if it exists or `create` is set, and return whether it is open.

        Until something is stored there is no file, and SQLAlchemy is not even imported.
        """
        if self._database:
            return True
        if not (create or self._is_remote or self._path.exists()):
            return False
        from quickturn.runtime.store.database import open_database
        from quickturn.translation.memory.sql import BatchedLookups, GlossaryTables, PhraseTable

        with self._opening:
            if not self._database:
                database = open_database(self._settings)
                self._phrases = PhraseTable(database)
                self._phrases.add_missing_keys()
                self._glossaries = GlossaryTables(database)
                self._lookups = BatchedLookups(self._phrases)
                self._database = database  # last, because other threads read it without the lock
        return True


def _canonical_pair(source: str, target: str) -> Pair:
    return canonical(source), regional(target)


def _literal(found: Match | None) -> str | None:
    return found.filled() if found and found.is_literal else None


def _best_match(rows: "Sequence[PhraseRow]", text: str, target: str, owner: str) -> Match | None:
    """Prefer the owner's own entry to a shared one, then the region and script, then the likest.

    A template comes after any entry that has the very words.
    """
    ranked = []
    for entry_owner, *fields in rows:
        entry = Entry(*fields)
        if not is_wanted(entry.target, target):
            continue
        converted = _in_script(entry.translation, entry.target, target)
        if found := match(text, entry._replace(translation=converted)):
            fit = (bool(found.values), entry_owner != owner, distance(entry.target, target))
            likeness = (found.distance, -found.fixed_characters)
            ranked.append(((*fit, *likeness, entry.target, entry.text), found))
    return min(ranked, key=lambda each: each[0])[1] if ranked else None


def _named_dictionaries(
    glossary: str, rows: "Sequence[DictionaryRow]", fitting: "Sequence[DictionaryRow]", pair: Pair
) -> "list[DictionaryRow]":
    """Return those of `fitting` that belong to the named glossary, or raise if there are none."""
    named = [row for row in rows if row.id == glossary]
    named = named or [row for row in rows if row.name == glossary]
    if not named:
        raise _not_found(glossary)
    usable = [row for row in fitting if row in named]
    if not usable:
        held = [(row.source, row.target) for row in named if row.size]
        raise _wrong_pair(named[0].name, held, pair, "glossary_pair_mismatch")
    usable = [row for row in usable if row.id == usable[0].id]  # several may have one name
    # Whoever names a glossary wants it, even if it has only another region's terms.
    return [row for row in usable if is_wanted(row.target, pair[1])] or usable


def _as_terms(rows: "Sequence[DictionaryRow]", indexes: Sequence[TermIndex]) -> Terms:
    version = "".join(f"{row.revision}{row.is_case_sensitive:d}" for row in rows)
    return Terms(tuple(indexes), version)


def _in_script(text: str, stored_as: str, wanted: str) -> str:
    """Convert a text that was stored in the other Chinese script."""
    script = canonical(wanted)
    if script not in CHINESE or canonical(stored_as) == script:
        return text
    return to_chinese_script(text, script, region_of(stored_as if script == SIMPLIFIED else wanted))


def _not_found(wanted: str) -> InputError:
    message = f"There is no glossary with the id or name '{wanted[:100]}'."
    return InputError(message, code="glossary_not_found")


def _wrong_pair(name: str, held: Iterable[Pair], asked: Pair, code: str) -> InputError:
    pairs = ", ".join(" to ".join(pair) for pair in held) or "no languages"
    return InputError(f"The glossary '{name}' is for {pairs}, not {' to '.join(asked)}.", code=code)
