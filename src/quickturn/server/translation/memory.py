"""`/memory`: add, list and remove approved translations."""

from pydantic import Field
from starlette.responses import Response

from quickturn.runtime.errors import InputError
from quickturn.server import limits
from quickturn.server.inputs import JSON, takes
from quickturn.server.libretranslate.messages import Languages
from quickturn.server.requests import Schema
from quickturn.server.translation.requests import Call, Name, blocking, json_response, route
from quickturn.translation.memory.entries import Entry, checked_phrase


class _Phrase(Languages):
    text: str


class _Entry(_Phrase):
    translation: str


class _Entries(Schema):
    entries: list[_Entry] = Field(max_length=limits.MEMORY_ENTRIES, fail_fast=True)


class _Page(Schema):
    source: Name | None = None
    target: Name | None = None
    limit: int = Field(default=100, ge=1, le=limits.MEMORY_ENTRIES)
    offset: int = Field(default=0, ge=0, lt=1 << 31)


@takes(_Entry | _Entries, JSON)
@blocking
def _add(call: Call) -> Response:
    sent = call.parse(_Entries).entries if "entries" in call.fields else [call.parse(_Entry)]
    entries = [_checked(entry, number) for number, entry in enumerate(sent, 1)]
    return json_response({"stored": call.memory.remember_all(entries, call.owner)})


def _checked(entry: _Entry, number: int) -> Entry:
    try:
        return checked_phrase(Entry(entry.source, entry.target, entry.text, entry.translation))
    except InputError as error:
        raise InputError(f"Entry {number}: {error}", code=error.code) from None


@takes(_Page)
@blocking
def _list(call: Call) -> Response:
    page = call.parse(_Page)
    found = call.memory.entries(
        page.source, page.target, call.owner, limit=page.limit + 1, offset=page.offset
    )
    entries = [entry._asdict() for entry in found[: page.limit]]
    return json_response({"entries": entries, "more": len(found) > page.limit})


@takes(_Phrase)
@blocking
def _remove(call: Call) -> Response:
    phrase = call.parse(_Phrase)
    removed = call.memory.forget(phrase.source, phrase.target, phrase.text, call.owner)
    return json_response({"removed": removed})


routes = [route("/memory", post=_add, get=_list, delete=_remove)]
