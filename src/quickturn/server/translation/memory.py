"""`/memory`: add, list, search and remove approved translations."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import Field
from typing_extensions import TypedDict

from quickturn.runtime.errors import InputError
from quickturn.server import limits
from quickturn.server.context import current_client
from quickturn.server.errors import LIBRETRANSLATE
from quickturn.server.policy import policy
from quickturn.server.requests import (
    JSON,
    LanguageFields,
    Name,
    Schema,
    TranslationRoute,
    any_fields,
    blocking,
    parse_fields,
    reads_itself,
    sent_fields,
)
from quickturn.translation.memory.entries import Entry, checked_phrase
from quickturn.translation.messages import NearMatch

router = APIRouter(route_class=TranslationRoute)


class PhraseFields(LanguageFields):
    """A source text and its two languages, which identify an entry."""

    text: str


class NewEntry(PhraseFields):
    """A text with its approved translation."""

    translation: str


class NewEntries(Schema):
    """Several entries to store in one request."""

    entries: list[NewEntry] = Field(max_length=limits.MEMORY_ENTRIES, fail_fast=True)


class EntriesQuery(Schema):
    """Which page of the memory to list, and for which languages."""

    source: Name | None = None
    target: Name | None = None
    limit: int = Field(default=100, ge=1, le=limits.MEMORY_ENTRIES)
    offset: int = Field(default=0, ge=0, lt=1 << 31)


class SearchQuery(PhraseFields):
    """A text, and how many entries like it to list."""

    limit: int = 3


class NearMatches(TypedDict):
    """The entries that are most like a text, the best first."""

    near_matches: list[NearMatch]


class ListedEntry(TypedDict):
    """A stored text with its approved translation."""

    source: str
    target: str
    text: str
    translation: str


class EntryList(TypedDict):
    """One page of entries, and whether another follows."""

    entries: list[ListedEntry]
    more: bool


class EntriesStored(TypedDict):
    """How many entries a request stored."""

    stored: int


class EntryRemoved(TypedDict):
    """How many entries a request removed."""

    removed: int


@router.post("/memory", dependencies=[reads_itself(NewEntry | NewEntries, JSON)])
@policy(api=LIBRETRANSLATE)
@blocking
def add_entries() -> EntriesStored:
    """Store one approved translation, or a list of them."""
    client = current_client()
    fields = sent_fields()
    if "entries" in fields:
        sent = parse_fields(NewEntries, fields).entries
    else:
        sent = [parse_fields(NewEntry, fields)]
    entries = [_checked(entry, number) for number, entry in enumerate(sent, 1)]
    memory = client.engine.translation.memory
    return {"stored": memory.remember_all(entries, client.owner, share=False)}


def _checked(entry: NewEntry, number: int) -> Entry:
    try:
        return checked_phrase(Entry(entry.source, entry.target, entry.text, entry.translation))
    except InputError as error:
        raise InputError(f"Entry {number}: {error}", code=error.code) from None


@router.get("/memory")
@policy(api=LIBRETRANSLATE)
@blocking
def list_entries(page: Annotated[EntriesQuery, any_fields(EntriesQuery)]) -> EntryList:
    """List the approved translations that this key sees."""
    client = current_client()
    found = client.engine.translation.memory.entries(
        page.source, page.target, client.owner, limit=page.limit + 1, offset=page.offset
    )
    entries = [
        ListedEntry(source=source, target=target, text=text, translation=translation)
        for source, target, text, translation in found[: page.limit]
    ]
    return {"entries": entries, "more": len(found) > page.limit}


@router.get("/memory/search")
@router.post("/memory/search")
@policy(api=LIBRETRANSLATE)
@blocking
def search_entries(asked: Annotated[SearchQuery, any_fields(SearchQuery)]) -> NearMatches:
    """List the approved translations whose texts are most like this one, each with a score."""
    client = current_client()
    memory = client.engine.translation.memory
    found = memory.near(asked.source, asked.target, asked.text, client.owner, limit=asked.limit)
    return {"near_matches": found}


@router.delete("/memory")
@policy(api=LIBRETRANSLATE)
@blocking
def remove_entry(phrase: Annotated[PhraseFields, any_fields(PhraseFields)]) -> EntryRemoved:
    """Forget the approved translation of a text."""
    client = current_client()
    memory = client.engine.translation.memory
    return {"removed": memory.forget(phrase.source, phrase.target, phrase.text, client.owner)}
