"""Reading requests: the common schemas, and the FastAPI dependencies that fill them.

FastAPI's own `Body`, `Form` and `Query` each read one place and one media type, and trust the
Content-Type header. Clients of the APIs that we imitate rely on more, so a route takes its schema
through one of these instead:

| Dependency | Reads |
|---|---|
| `json_body` | The body as JSON, whatever its Content-Type says |
| `query_params` | The query string |
| `multipart_upload` | A form with one file, which is spooled to disk |
| `any_fields` | JSON, a form and the query alike, as LibreTranslate and DeepL do |

Each that reads a body also heeds its field `private`, whether or not the schema has one.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Annotated, Any, Generic, ParamSpec, TypeAlias, TypeVar
from urllib.parse import parse_qsl

from fastapi import Request, Response, params
from fastapi.routing import APIRoute
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.store import in_store_thread
from quickturn.server import limits
from quickturn.server.context import current_client
from quickturn.server.errors import FieldError, first_problem
from quickturn.server.idempotency import ReplayCache, request_digest
from quickturn.server.policy import policy_of

M = TypeVar("M", bound=BaseModel)
P = ParamSpec("P")
T = TypeVar("T")
Fields: TypeAlias = dict[str, Any]

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
KEY_FIELDS = ("api_key", "auth_key")  # LibreTranslate's and DeepL's

_QUICK_FORM_BYTES = 16_384  # unescaping this much takes about a millisecond
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


# Schemas and field types that several APIs share


class Schema(BaseModel):
    """The base of request schemas. It ignores unknown fields, and takes null to mean unset.

    Give every list `fail_fast`: describing 4 MiB of bad items held the event loop for 12 s.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        # A null `turn_detection` is the one that means something: push-to-talk.
        return {k: v for k, v in data.items() if v is not None or k == "turn_detection"}


@contextmanager
def parsing() -> Iterator[None]:
    """Turn a pydantic error inside the block into a `FieldError`."""
    try:
        yield
    except ValidationError as error:
        raise first_problem(error) from None


def as_list(value: object) -> object:
    """Wrap a lone string in a list, since a form cannot tell one value from a list of one."""
    return [value] if isinstance(value, str) else value


def _voice_id(voice: object) -> object:
    return voice.get("id") if isinstance(voice, dict) else voice


def _within_limits(texts: Sequence[str]) -> Sequence[str]:
    for size, limit, unit in (
        (len(texts), limits.TEXTS, "texts"),
        (sum(map(len, texts)), limits.TEXT_CHARACTERS, "characters"),
    ):
        if size > limit:
            raise LimitError(f"The request has {size:,} {unit}; the limit is {limit:,}.")
    return texts


Name = Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]
ContextText = Annotated[str, Field(max_length=limits.MESSAGE_CHARACTERS)]
Texts = Annotated[
    list[str],
    Field(min_length=1, fail_fast=True),
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    AfterValidator(_within_limits),
]
VoiceName = Annotated[str, Field(max_length=256), BeforeValidator(_voice_id)]
Speed = Annotated[float, Field(ge=0.25, le=4)]
TokenCount = Annotated[int, Field(ge=1, lt=1 << 31)]


class LanguageFields(Schema):
    """The two languages of a translation, as LibreTranslate names them."""

    source: Name
    target: Name


# Dependencies


@dataclass(frozen=True)
class RequestInput(params.Depends):
    """A FastAPI dependency that also tells `/openapi.json` what it reads."""

    schema: Any = None  # a model, or a union of models
    media_types: tuple[str, ...] = ()  # of the body; GET and DELETE use the query instead
    has_file: bool = False  # the form also has the field `file`


@dataclass(frozen=True)
class UploadedForm(Generic[M]):
    """The result of `multipart_upload`. The file is closed once the response has been sent."""

    file: UploadFile
    fields: M

    @property
    def quoted_name(self) -> str | None:
        """The file's name as an error message shows it."""
        return repr(self.file.filename[:100]) if self.file.filename else None


def json_body(schema: type[BaseModel], *, may_be_empty: bool = False) -> RequestInput:
    """Read the body as JSON."""

    async def read(request: Request) -> BaseModel:
        body = await request.body()
        if may_be_empty and not body:
            body = b"{}"
        with parsing():
            asked = schema.model_validate_json(body)
        if b'"private"' in body:
            current_client().note_privacy(json_fields(body))
        return asked

    return RequestInput(read, schema=schema, media_types=(JSON,))


def query_params(schema: type[BaseModel]) -> RequestInput:
    """Read the query string."""

    async def read(request: Request) -> BaseModel:
        with parsing():
            return schema.model_validate(dict(request.query_params))

    return RequestInput(read, schema=schema)


def multipart_upload(schema: type[M], what: str, *, lists: Sequence[str] = ()) -> RequestInput:
    """Read a form into an `UploadedForm`. `what` names the file, and `lists` may be repeated."""

    async def read(request: Request) -> AsyncIterator[UploadedForm[M]]:
        async with request.form(max_files=1, max_fields=64) as form:
            file = form.get("file")
            if not isinstance(file, UploadFile):
                message = f"'file' is required: upload the {what} as multipart/form-data."
                raise FieldError("file", message, "missing_required_parameter")
            current_client().note_privacy({"private": form.getlist("private")})
            sent: Fields = {name: form[name] or None for name in form}
            for name in lists:
                sent[name] = form.getlist(f"{name}[]") + form.getlist(name)
            with parsing():
                fields = schema.model_validate(sent)
            yield UploadedForm(file, fields)

    return RequestInput(read, schema=schema, media_types=(MULTIPART,), has_file=True)


def any_fields(schema: type[BaseModel], *media_types: str) -> RequestInput:
    """Read the query and the body together.

    `media_types` are those to describe, by default JSON and a form. With `MULTIPART`, the form
    has a file, which stays in `sent_fields()`.
    """

    async def read(request: Request) -> BaseModel:
        return parse_fields(schema, await read_fields(request))

    has_file = MULTIPART in media_types
    media_types = media_types or (JSON, FORM)
    return RequestInput(read, schema=schema, media_types=media_types, has_file=has_file)


def reads_itself(schema: object, *media_types: str) -> RequestInput:
    """Only describe a body, for the `dependencies` of a handler that parses it itself."""

    async def read_nothing() -> None:
        return None

    return RequestInput(read_nothing, schema=schema, media_types=media_types)


# Fields from JSON, a form or a query


class FileField:
    """The value of a form's file field, in memory. Making one blocks."""

    def __init__(self, sent: UploadFile) -> None:
        self.name = sent.filename or ""
        with sent.file as file:
            self.data = file.read()
        self.identity = self.name, hashlib.sha256(self.data).hexdigest()


async def read_fields(request: Request) -> Fields:
    """Return the fields of the query and the body. They are read once, perhaps to find a key."""
    client = current_client()
    if client.fields is None:
        takes_file = client.policy.upload is not None
        client.fields = query_fields(request.scope) | await _body_fields(request, takes_file)
        client.note_privacy(client.fields)
    return client.fields


def sent_fields() -> Fields:
    """Return the fields of the current request as they were sent, once they have been read."""
    return current_client().fields or {}


def parse_fields(schema: type[M], fields: Fields) -> M:
    """Validate fields. An empty one counts as unset, since that is what forms send."""
    with parsing():
        return schema.model_validate({name: v for name, v in fields.items() if v != ""})


def query_fields(scope: Scope) -> Fields:
    """Parse the query string as a form."""
    return form_fields(scope["query_string"]) if scope["query_string"] else {}


def json_fields(data: bytes | str) -> Fields:
    """Parse a JSON object."""
    try:
        fields = from_json(data, cache_strings="keys")
    except ValueError as error:
        raise InputError(f"Invalid JSON: {error}.", code="invalid_json") from None
    if not isinstance(fields, dict):
        raise InputError("The JSON must be an object.", code="invalid_json")
    return fields


def form_fields(data: bytes) -> Fields:
    """Parse a URL-encoded form. Starlette would read the raw UTF-8 of `curl -d` as Latin-1."""
    try:
        pairs = parse_qsl(
            data.decode(),
            keep_blank_values=True,
            errors="strict",
            max_num_fields=limits.FORM_FIELDS,
        )
    except UnicodeError:
        raise InputError("The form or query string is not UTF-8.") from None
    except ValueError:
        raise LimitError(f"The form is over the limit of {limits.FORM_FIELDS:,} fields.") from None
    return _gather(pairs)


async def _body_fields(request: Request, takes_file: bool) -> Fields:
    media_type = request.headers.get("content-type", "").lower()
    if media_type.startswith(MULTIPART):
        return await _multipart_fields(request, takes_file)
    if takes_file:  # its size limit is too generous for JSON
        return {}
    body = (await request.body()).removeprefix(_BYTE_ORDER_MARK)
    if not body:
        return {}
    if "json" in media_type or body.startswith(b"{"):  # `curl -d` calls everything a form
        return json_fields(body)
    if len(body) > _QUICK_FORM_BYTES:
        return await asyncio.to_thread(form_fields, body)
    return form_fields(body)


async def _multipart_fields(request: Request, takes_file: bool) -> Fields:
    parser = MultiPartParser(
        request.headers,
        request.stream(),
        max_files=1 if takes_file else 0,
        max_fields=limits.FORM_FIELDS,
        max_part_size=limits.JSON_BYTES,
    )
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InputError(f"Bad form: {error.message}") from None
    pairs: list[tuple[str, object]] = []
    for name, value in form.multi_items():
        if isinstance(value, str):
            pairs.append((name, value))
        else:
            pairs.append((name, await asyncio.to_thread(FileField, value)))
    return _gather(pairs)


def _gather(pairs: Iterable[tuple[str, object]]) -> Fields:
    """Collect a form's pairs. A name that is given several times holds a list."""
    lists: dict[str, list[object]] = {}
    for name, value in pairs:
        lists.setdefault(name.removesuffix("[]"), []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in lists.items()}


# Running a handler


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[None]:
    """Cancel the block if the client leaves. The request's body must have been read."""
    deadline = asyncio.timeout(None)

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        deadline.reschedule(0)

    watcher = asyncio.create_task(watch())
    try:
        async with deadline:
            yield
    except TimeoutError:
        if deadline.expired():
            raise ClientDisconnect from None
        raise
    finally:
        watcher.cancel()


def blocking(handler: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Run a handler in the database's threads, where a stall holds up no other work."""

    @wraps(handler)
    async def in_thread(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_store_thread(handler, *args, **kwargs)

    return in_thread


class TranslationRoute(APIRoute):
    """A route of the translation APIs. Its work stops when its client leaves.

    With an `Idempotency-Key` the work goes on instead, and the client's retry gets its response.
    Before the handler runs, the fields have been read and `engine.translation` has been loaded.
    """

    @property
    def is_replayable(self) -> bool:
        """Whether it honours `Idempotency-Key`."""
        return policy_of(self.endpoint).idempotency and self.methods != {"GET"}

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_while_connected(request: Request) -> Response:
            client = current_client()
            fields = await read_fields(request)
            await client.server.load_translation()
            key = request.headers.get("idempotency-key")
            async with while_connected(request.receive):
                if not (key and self.is_replayable):
                    return await handle(request)
                # A retry may send its API key another way.
                content = {name: fields[name] for name in fields if name not in KEY_FIELDS}
                digest = request_digest(request, content)
                replays = client.server.shared(ReplayCache)
                return await replays.respond(client.owner, key, digest, partial(handle, request))

        return handle_while_connected
