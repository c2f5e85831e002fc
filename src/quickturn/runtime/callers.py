"""The old names of `runtime.context`, until their last users have moved."""

from contextvars import Token
from dataclasses import replace
from typing import Generic, TypeVar, cast

from quickturn.runtime import context
from quickturn.runtime.context import HOPS_HEADER, MAX_HOPS, Caller, Dialogue, is_private

__all__ = ["HOPS_HEADER", "MAX_HOPS", "Caller", "Dialogue", "is_private"]
T = TypeVar("T")


class _Field(Generic[T]):
    def __init__(self, name: str) -> None:
        self._name = name

    def get(self) -> T:
        return cast(T, getattr(context.current_context(), self._name))

    def set(self, value: T) -> Token[context.RequestContext]:
        return context._current.set(replace(context.current_context(), **{self._name: value}))  # type: ignore[arg-type]

    def reset(self, token: Token[context.RequestContext]) -> None:
        context._current.reset(token)


current_dialogue = _Field[Dialogue | None]("dialogue")
current_caller = _Field[Caller | None]("caller")
current_owner = _Field[str]("owner")
