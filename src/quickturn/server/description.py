"""`GET /openapi.json`, made on first use from the routes and the models that check their fields."""

import asyncio
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from fastapi import APIRouter, Request
from fastapi.routing import iter_route_contexts
from pydantic import TypeAdapter
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute

from quickturn.server.errors import dialect_of
from quickturn.server.inputs import INPUTS, Inputs
from quickturn.server.translation.apis import TranslationApis

router = APIRouter()

_Json = dict[str, Any]
_REFERENCE = "#/components/schemas/"
_TEXT = {"type": "string"}
_FILE = {"type": "string", "format": "binary"}
_OPTIONAL = {"type": ["string", "null"]}
_OPENAI_ERROR = {"message": _TEXT, "type": _TEXT, "param": _OPTIONAL, "code": _TEXT}


class _Operation(NamedTuple):
    path: str
    method: str
    module: str
    inputs: Inputs


@router.get("/openapi.json")
async def description(request: Request) -> Response:
    state, routes = request.app.state, list(request.app.routes)
    if not hasattr(state, "description"):
        for apis in [route for route in routes if isinstance(route, TranslationApis)]:
            routes += (await apis.router()).routes
        state.description = await asyncio.to_thread(_describe, routes)
    return JSONResponse(state.description)


def _describe(routes: Sequence[BaseRoute]) -> _Json:
    operations = list(_operations(routes))
    models = dict.fromkeys(each.inputs.fields for each in operations if each.inputs.fields)
    schemas, shared = TypeAdapter.json_schemas(
        [(model, "validation", TypeAdapter(model)) for model in models],
        ref_template=_REFERENCE + "{model}",
    )
    paths: dict[str, _Json] = {}
    for operation in operations:
        schema = schemas.get((operation.inputs.fields, "validation"), {})
        schema = shared["$defs"].get(schema.get("$ref", "").removeprefix(_REFERENCE), schema)
        paths.setdefault(operation.path, {})[operation.method] = _spelled(operation, schema)
    bearer = {"type": "http", "scheme": "bearer"}
    return {
        "openapi": "3.1.0",
        "info": {"title": "quickturn", "version": version("quickturn")},
        "paths": paths,
        "security": [{"key": []}, {}],  # the server may have no keys
        "components": {"schemas": shared["$defs"], "securitySchemes": {"key": bearer}},
    }


def _operations(routes: Sequence[BaseRoute]) -> Iterator[_Operation]:
    for route in iter_route_contexts(routes):
        for method in sorted(map(str.lower, (route.methods or set()) - {"HEAD"})):
            handler = getattr(route, "handlers", {}).get(method, route.endpoint)
            inputs = INPUTS.get(handler, Inputs())
            yield _Operation(str(route.path_format), method, handler.__module__, inputs)


def _spelled(operation: _Operation, schema: _Json) -> _Json:
    path, method, module, inputs = operation
    parameters = [_parameter(name, "path", _TEXT, True) for name in re.findall(r"{(\w+)}", path)]
    headers, extra = list(inputs.headers), {}
    if method != "get" and dialect_of(path):
        headers.append("Idempotency-Key")
    parameters += [_parameter(name, "header", _TEXT, False) for name in headers]
    if method in ("get", "delete"):
        required = schema.get("required", ())
        for name, field in schema.get("properties", {}).items():
            parameters.append(_parameter(name, "query", field, name in required))
    elif schema:
        if inputs.file:
            fields, required = schema["properties"], schema.get("required", ())
            schema = _holding({"file": _FILE} | fields) | {"required": ["file", *required]}
        extra["requestBody"] = {"content": {kind: {"schema": schema} for kind in inputs.bodies}}
    responses = {"2XX": {"description": "The result."}, "default": _failure(path)}
    if "If-None-Match" in headers:
        responses["304"] = {"description": "The client's copy is still right."}
    return extra | {
        "description": sys.modules[module].__doc__,
        "parameters": parameters,
        "responses": responses,
    }


def _parameter(name: str, place: str, schema: _Json, required: bool) -> _Json:
    return {"name": name, "in": place, "required": required, "schema": schema}


def _failure(path: str) -> _Json:
    dialect = dialect_of(path)
    schema = _holding({dialect.field: _TEXT} if dialect else {"error": _holding(_OPENAI_ERROR)})
    return {"description": "The cause.", "content": {"application/json": {"schema": schema}}}


def _holding(properties: _Json) -> _Json:
    return {"type": "object", "properties": properties, "required": list(properties)}
