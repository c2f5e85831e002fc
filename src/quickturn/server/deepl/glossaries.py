"""DeepL's glossaries: version 2 has one pair of languages each, and version 3 has several."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field
from starlette.responses import Response

from quickturn.runtime.errors import InputError
from quickturn.server.inputs import JSON, takes
from quickturn.server.requests import Schema
from quickturn.server.translation.requests import Call, Name, blocking, json_response, route
from quickturn.text.languages import base_code, canonical
from quickturn.translation.memory.entries import Entry, Glossary, Pair
from quickturn.translation.memory.files import format_terms, parse_terms


class _Languages(Schema):
    source_lang: Name
    target_lang: Name

    @property
    def pair(self) -> Pair:
        return self.source_lang, self.target_lang


class _Dictionary(_Languages):
    entries: str
    entries_format: Literal["tsv", "csv"]

    def terms(self) -> list[Entry]:
        return parse_terms(self.entries, self.entries_format, self.pair)


class _NewV2(_Dictionary):
    name: str


class _NewV3(Schema):
    name: str
    dictionaries: list[_Dictionary] = Field(fail_fast=True)


class _Edit(Schema):
    name: str | None = None
    dictionaries: tuple[_Dictionary, ...] = Field(default=(), fail_fast=True)


@takes(_NewV2)
@blocking
def _create_v2(call: Call) -> Response:
    new = call.parse(_NewV2)
    return json_response(_v2(call.memory.create_glossary(new.name, new.terms(), call.owner)), 201)


@takes(_NewV3, JSON)
@blocking
def _create_v3(call: Call) -> Response:
    new = call.parse(_NewV3)
    glossary = call.memory.create_glossary(new.name, _terms(new.dictionaries), call.owner)
    return json_response(_v3(glossary), 201)


@blocking
def _list_v2(call: Call) -> Response:
    listed = [_v2(glossary) for glossary in call.memory.glossaries(call.owner) if glossary.pairs]
    return json_response({"glossaries": listed})


@blocking
def _list_v3(call: Call) -> Response:
    return json_response({"glossaries": list(map(_v3, call.memory.glossaries(call.owner)))})


@blocking
def _get_v2(call: Call) -> Response:
    return json_response(_v2(_named(call)))


@blocking
def _get_v3(call: Call) -> Response:
    return json_response(_v3(_named(call)))


@blocking
def _entries_v2(call: Call) -> Response:
    glossary = _named(call)
    entries = call.memory.glossary_entries(glossary.id, call.owner, _first_pair(glossary))
    return Response(format_terms(entries), media_type="text/tab-separated-values")


@takes(_Languages)
@blocking
def _entries_v3(call: Call) -> Response:
    glossary = _named(call)
    pair = _held_pair(glossary, call.parse(_Languages))
    entries = call.memory.glossary_entries(glossary.id, call.owner, pair)
    dictionary = _languages(pair) | {"entries": format_terms(entries), "entries_format": "tsv"}
    return json_response({"dictionaries": [dictionary]})


@takes(_Edit, JSON)
@blocking
def _edit(call: Call) -> Response:
    edit = call.parse(_Edit)
    glossary = call.memory.edit_glossary(
        _named(call).id, call.owner, name=edit.name, add=_terms(edit.dictionaries)
    )
    return json_response(_v3(glossary))


@takes(_Dictionary)
@blocking
def _replace_dictionary(call: Call) -> Response:
    new = call.parse(_Dictionary)
    glossary = call.memory.edit_glossary(
        _named(call).id, call.owner, add=new.terms(), drop=[new.pair]
    )
    return json_response(_dictionary(glossary, _held_pair(glossary, new)))


@takes(_Languages)
@blocking
def _delete_dictionary(call: Call) -> Response:
    glossary = _named(call)
    pair = _held_pair(glossary, call.parse(_Languages))
    call.memory.edit_glossary(glossary.id, call.owner, drop=[pair])
    return Response(status_code=204)


@blocking
def _delete(call: Call) -> Response:
    call.memory.delete_glossary(_named(call).id, call.owner)
    return Response(status_code=204)


def _named(call: Call) -> Glossary:
    return call.memory.glossary(call.request.path_params["id"], call.owner)


def _terms(dictionaries: Iterable[_Dictionary]) -> list[Entry]:
    return [term for dictionary in dictionaries for term in dictionary.terms()]


def _first_pair(glossary: Glossary) -> Pair:
    if not glossary.pairs:
        raise InputError(f"The glossary '{glossary.name}' is empty.", code="glossary_not_found")
    return min(glossary.pairs)


def _held_pair(glossary: Glossary, asked: _Languages) -> Pair:
    """Clients say ZH for either script."""
    exact = canonical(asked.source_lang), canonical(asked.target_lang)
    for pair in sorted(glossary.pairs, key=lambda pair: pair != exact):
        if _languages(pair) == _languages(exact):
            return pair
    message = f"The glossary '{glossary.name}' has no terms from {' to '.join(exact)}."
    raise InputError(message, code="glossary_not_found")


def _languages(pair: Pair) -> dict[str, Any]:
    return {"source_lang": base_code(pair[0]), "target_lang": base_code(pair[1])}


def _dictionary(glossary: Glossary, pair: Pair) -> dict[str, Any]:
    return _languages(pair) | {"entry_count": glossary.pairs[pair]}


def _identity(glossary: Glossary) -> dict[str, Any]:
    # The official client fails on a time with no fraction of a second.
    created = glossary.created.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"glossary_id": glossary.id, "name": glossary.name, "creation_time": created}


def _v2(glossary: Glossary) -> dict[str, Any]:
    return _identity(glossary) | {"ready": True} | _dictionary(glossary, _first_pair(glossary))


def _v3(glossary: Glossary) -> dict[str, Any]:
    dictionaries = [_dictionary(glossary, pair) for pair in sorted(glossary.pairs)]
    return _identity(glossary) | {"dictionaries": dictionaries}


routes = [
    route("/v2/glossaries", get=_list_v2, post=_create_v2),
    route("/v2/glossaries/{id}", get=_get_v2, delete=_delete),
    route("/v2/glossaries/{id}/entries", get=_entries_v2),
    route("/v3/glossaries", get=_list_v3, post=_create_v3),
    route("/v3/glossaries/{id}", get=_get_v3, patch=_edit, delete=_delete),
    route("/v3/glossaries/{id}/entries", get=_entries_v3),
    route("/v3/glossaries/{id}/dictionaries", put=_replace_dictionary, delete=_delete_dictionary),
]
