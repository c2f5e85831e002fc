"""`GET /openapi.json`: FastAPI's description, with what it cannot see for itself.

That is the fields which the dependencies of `server.requests` read, and each route's policy.
"""

import asyncio
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, TypeAlias, get_args, get_type_hints

from fastapi import APIRouter, Request
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute, iter_route_contexts
from pydantic import TypeAdapter
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute

from quickturn.server.errors import Dialect
from quickturn.server.policy import KEYLESS, policy_of
from quickturn.server.requests import JSON, RequestInput, TranslationRoute

router = APIRouter()

_Json: TypeAlias = dict[str, Any]

_REFERENCE = "#/components/schemas/"
_TEXT = {"type": "string"}
_FILE = {"type": "string", "format": "binary"}
_OPENAI_ERROR = {
    "message": _TEXT,
    "type": _TEXT,
    "param": {"type": ["string", "null"]},
    "code": _TEXT,
}


@router.get("/openapi.json")
async def openapi(request: Request) -> JSONResponse:
    """Describe every HTTP route."""
    app = request.app
    if app.openapi_schema is None:
        app.openapi_schema = await asyncio.to_thread(_describe, app.routes)
    return JSONResponse(app.openapi_schema)


def _describe(routes: Sequence[BaseRoute]) -> _Json:
    document = get_openapi(title="quickturn", version=version("quickturn"), routes=routes)
    document["security"] = [{"key": []}, {}]  # the server may have no keys
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for unsent in "HTTPValidationError", "ValidationError":  # FastAPI's 422
        components["schemas"].pop(unsent, None)
    for context in iter_route_contexts(routes):
        route = context.original_route
        if isinstance(route, APIRoute) and route.include_in_schema:
            for method in route.methods or ():
                operation = document["paths"][context.path_format][method.lower()]
                _add_policy(operation, route)
                for source in _inputs(route):
                    _add_input(operation, method, source, components["schemas"])
    return document


def _add_policy(operation: _Json, route: APIRoute) -> None:
    policy = policy_of(route.endpoint)
    responses = operation["responses"]
    responses.pop("422", None)
    responses["default"] = {
        "description": "The cause.",
        "content": {JSON: {"schema": _error_schema(policy.api)}},
    }
    if policy.key in KEYLESS:
        operation["security"] = []
    if isinstance(route, TranslationRoute) and route.is_replayable:
        _add_parameter(operation, "Idempotency-Key", "header", _TEXT, required=False)


def _inputs(route: APIRoute) -> list[RequestInput]:
    """Return the route's `RequestInput`s, from its decorator and its parameters' annotations."""
    candidates = list(route.dependencies)
    for annotation in get_type_hints(route.endpoint, include_extras=True).values():
        candidates += get_args(annotation)
    return [candidate for candidate in candidates if isinstance(candidate, RequestInput)]


def _add_input(operation: _Json, method: str, source: RequestInput, schemas: _Json) -> None:
    """Describe a schema as query parameters or as the body. Its parts are added to `schemas`."""
    schema = TypeAdapter(source.schema).json_schema(ref_template=_REFERENCE + "{model}")
    schemas.update(schema.pop("$defs", {}))
    required = schema.get("required", [])
    if method in ("GET", "DELETE") or not source.media_types:
        for name, field in schema["properties"].items():
            _add_parameter(operation, name, "query", field, required=name in required)
        return
    if source.has_file:
        schema["properties"] = {"file": _FILE} | schema["properties"]
        schema["required"] = ["file", *required]
    content = {media_type: {"schema": schema} for media_type in source.media_types}
    operation["requestBody"] = {"content": content}


def _add_parameter(
    operation: _Json, name: str, place: str, schema: _Json, *, required: bool
) -> None:
    parameter = {"name": name, "in": place, "required": required, "schema": schema}
    operation.setdefault("parameters", []).append(parameter)


def _error_schema(dialect: Dialect) -> _Json:
    if dialect.message_field:
        return _object_with({dialect.message_field: _TEXT})
    return _object_with({"error": _object_with(_OPENAI_ERROR)})


def _object_with(properties: _Json) -> _Json:
    return {"type": "object", "properties": properties, "required": list(properties)}
