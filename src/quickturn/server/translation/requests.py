"""What every translation endpoint shares: fields, the key's owner, retries and cancellation.

These are plain Starlette routes, so that a remembered phrase pays for no dependency injection.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from quickturn.runtime.errors import LimitError
from quickturn.runtime.store import in_store_thread
from quickturn.server import limits
from quickturn.server.auth import KEY_FIELDS
from quickturn.server.requests import Fields, Schema, as_list, parsing, read_fields
from quickturn.server.responses import while_connected
from quickturn.server.translation.idempotency import Attempts
from quickturn.translation.memory import Memory
from quickturn.translation.service import TranslationService

S = TypeVar("S", bound=Schema)


def _within_limits(texts: Sequence[str]) -> Sequence[str]:
    for size, limit, unit in (
        (len(texts), limits.TEXTS, "texts"),
        (sum(map(len, texts)), limits.TEXT_CHARACTERS, "characters"),
    ):
        if size > limit:
            raise LimitError(f"The request has {size:,} {unit}; the limit is {limit:,}.")
    return texts


Texts = Annotated[
    list[str],
    Field(min_length=1, fail_fast=True),
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    AfterValidator(_within_limits),
]
Name = Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]
Context = Annotated[str, Field(max_length=limits.MESSAGE_CHARACTERS)]


def parse(schema: type[S], fields: Fields) -> S:
    """Forms send an empty value for a field that is not set."""
    with parsing():
        return schema.model_validate({name: v for name, v in fields.items() if v != ""})


def json_response(body: object, status: int = 200) -> Response:
    return Response(to_json(body), status, media_type="application/json")


class Translating:
    """What one server keeps between its translation requests, for each owner."""

    def __init__(self, service: TranslationService) -> None:
        self.service = service
        self.attempts: dict[str, Attempts] = defaultdict(Attempts)
        self.deepl_characters: Counter[str] = Counter()


@dataclass(frozen=True)
class Call:
    request: Request
    fields: Fields
    server: Translating

    @property
    def service(self) -> TranslationService:
        return self.server.service

    @property
    def owner(self) -> str:
        """Only where the guard asked for a key."""
        owner: str = self.request.scope["owner"]
        return owner

    @property
    def memory(self) -> Memory:
        return self.service.memory

    def parse(self, schema: type[S]) -> S:
        return parse(schema, self.fields)


Handler = Callable[[Call], Coroutine[Any, Any, Response]]


def blocking(handler: Callable[[Call], Response]) -> Handler:
    """For work on the database, which must not hold up the event loop."""
    return wraps(handler)(lambda call: in_store_thread(handler, call))


class _Route(Route):
    handlers: Mapping[str, Handler]  # by method, for the OpenAPI description


def route(path: str, *, streams: bool = False, **handlers: Handler) -> Route:
    """`handlers` are named by method. A stream is resumed by its event ids, not replayed."""

    async def endpoint(request: Request) -> Response:
        call = Call(request, await read_fields(request), request.scope["translating"])
        handler = handlers["get" if request.method == "HEAD" else request.method.lower()]
        key = request.headers.get("idempotency-key")
        async with while_connected(request.receive):
            if not key or streams or request.method in ("GET", "HEAD"):
                return await handler(call)
            attempts = call.server.attempts[call.owner]
            return await attempts.answer(key, _identity(call), partial(handler, call))

    made = _Route(path, endpoint, methods=list(handlers))
    made.handlers = handlers
    return made


def _identity(call: Call) -> bytes:
    """A retry may order its fields differently, or send the API key another way."""
    fields = sorted(item for item in call.fields.items() if item[0] not in KEY_FIELDS)
    request = [call.request.method, call.request.scope["path"], fields]
    return to_json(request, fallback=lambda upload: upload.identity)
