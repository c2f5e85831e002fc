"""Reading requests."""

import asyncio
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any
from urllib.parse import parse_qsl

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.types import Scope

from quickturn.runtime.errors import InputError, LimitError
from quickturn.server.errors import first_problem
from quickturn.server.limits import FORM_FIELDS, JSON_BYTES, takes_file


class Schema(BaseModel):
    """Clients send fields that we have no use for, and null for those that they leave unset.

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
    try:
        yield
    except ValidationError as error:
        raise first_problem(error) from None


def _voice_id(voice: object) -> object:
    return voice.get("id") if isinstance(voice, dict) else voice


VoiceName = Annotated[str, Field(max_length=256), BeforeValidator(_voice_id)]
Speed = Annotated[float, Field(ge=0.25, le=4)]
TokenCount = Annotated[int, Field(ge=1, lt=1 << 31)]


def as_list(value: object) -> object:
    """A form cannot tell one value from a list of one."""
    return [value] if isinstance(value, str) else value


Fields = dict[str, Any]

_QUICK_FORM_BYTES = 16_384  # unescaping this much takes about a millisecond


class Upload:
    """The value of a form's file field. Making one blocks."""

    def __init__(self, sent: UploadFile) -> None:
        with sent.file as file:
            self.name, self.data = sent.filename or "", file.read()
        self.identity = self.name, hashlib.sha256(self.data).hexdigest()


async def read_fields(request: Request) -> Fields:
    """The guard may have read the body already, to find a key, so the result stays in the scope."""
    scope = request.scope
    if "fields" not in scope:
        scope["fields"] = query_fields(scope) | await _body_fields(request)
    fields: Fields = scope["fields"]
    return fields


def query_fields(scope: Scope) -> Fields:
    return form_fields(scope["query_string"]) if scope["query_string"] else {}


def json_fields(data: bytes | str) -> Fields:
    try:
        fields = from_json(data, cache_strings="keys")
    except ValueError as error:
        raise InputError(f"Invalid JSON: {error}.", code="invalid_json") from None
    if not isinstance(fields, dict):
        raise InputError("The JSON must be an object.", code="invalid_json")
    return fields


def form_fields(data: bytes) -> Fields:
    """Starlette's parser would read the unescaped UTF-8 that `curl -d` sends as Latin-1."""
    try:
        pairs = parse_qsl(data.decode(), True, errors="strict", max_num_fields=FORM_FIELDS)
    except UnicodeError:
        raise InputError("The form or query string is not UTF-8.") from None
    except ValueError:
        raise LimitError(f"The form is over the limit of {FORM_FIELDS:,} fields.") from None
    return _gather(pairs)


async def _body_fields(request: Request) -> Fields:
    kind = request.headers.get("content-type", "").lower()
    files = int(takes_file(request.scope["path"]))
    if kind.startswith("multipart/form-data"):
        sizes = {"max_files": files, "max_fields": FORM_FIELDS, "max_part_size": JSON_BYTES}
        try:
            form = await MultiPartParser(request.headers, request.stream(), **sizes).parse()
        except MultiPartException as error:
            raise InputError(f"Bad form: {error.message}") from None
        return _gather(
            [
                (name, value if isinstance(value, str) else await asyncio.to_thread(Upload, value))
                for name, value in form.multi_items()
            ]
        )
    if files:  # their size limit is too generous for JSON
        return {}
    body = (await request.body()).removeprefix(b"\xef\xbb\xbf")
    if not body:
        return {}
    if "json" in kind or body.startswith(b"{"):  # `curl -d` calls everything a form
        return json_fields(body)
    if len(body) > _QUICK_FORM_BYTES:
        return await asyncio.to_thread(form_fields, body)
    return form_fields(body)


def _gather(pairs: Iterable[tuple[str, object]]) -> Fields:
    """A name that is given several times holds a list."""
    lists: dict[str, list[object]] = {}
    for name, value in pairs:
        lists.setdefault(name.removesuffix("[]"), []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in lists.items()}
