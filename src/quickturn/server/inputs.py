"""What each handler reads from its request, noted beside it for the OpenAPI description."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., object])

JSON, FORM, UPLOAD = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"


@dataclass(frozen=True)
class Inputs:
    fields: Any = None  # a model, or a union of models
    bodies: Sequence[str] = ()
    headers: Sequence[str] = ()
    file: bool = False  # the form also has the field `file`


INPUTS: dict[object, Inputs] = {}


def takes(fields: object, *bodies: str, headers: Sequence[str] = ()) -> Callable[[F], F]:
    """`bodies` are media types; by default, JSON or a form. GET and DELETE use the query."""
    return _noting(Inputs(fields, bodies or (JSON, FORM), headers))


def takes_upload(fields: object) -> Callable[[F], F]:
    return _noting(Inputs(fields, (UPLOAD,), file=True))


def _noting(inputs: Inputs) -> Callable[[F], F]:
    def note(handler: F) -> F:
        INPUTS[handler] = inputs
        return handler

    return note
