"""What a tool is, whether it comes from a function, an MCP server or a client."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from quickturn.conversation.events import HungUp, Transferred
from quickturn.conversation.tools.meanings import Cues, Meanings
from quickturn.conversation.tools.slots import SLOT
from quickturn.models.chat import ToolSpec
from quickturn.models.llama.grammar import properties
from quickturn.runtime.errors import InputError

DEFAULT_LIMIT_S = 5.0


@dataclass
class Call:
    """What tools know of one conversation. A function gets it through a parameter of this type."""

    caller: str | None = None  # as the telephone network gives it, which anyone can forge
    keys: str = field(default="", repr=False)  # the last keypad entry
    state: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Say:
    """A result that is spoken word for word, in place of the model's answer."""

    text: str
    then: Transferred | HungUp | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"Say takes text, and was given {type(self.text).__name__}.")


@dataclass(frozen=True, eq=False)
class Tool:
    spec: ToolSpec
    run: Callable[[Mapping[str, Any], Call], Awaitable[object]] | None  # None: the client runs it
    read_only: bool = False
    revocable: bool = False  # the caller can still call its effect off by speaking
    examples: tuple[str, ...] = ()
    unlike: tuple[str, ...] = ()  # requests that sound like the examples, and are not for this tool
    confirm: str | bool = False  # always ask first, in these words or in stock ones
    keypad: bool = False  # it takes every keypad entry, and nothing else calls it
    limit_s: float = DEFAULT_LIMIT_S
    phrases: tuple[str, ...] = ()  # what it is known to say
    cues: Cues | None = None  # in place of those that its examples or description would give

    def __post_init__(self) -> None:
        for key in SLOT.findall(" ".join([str(self.confirm), *self.examples])):
            if key not in properties(self.spec.parameters):
                raise InputError(f"The tool {self.name} has no parameter for {{{key}}}.")

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def declared(self) -> bool:
        """Its author has said which requests it is for."""
        return bool(self.examples or self.cues)


def listed(texts: Sequence[str]) -> tuple[str, ...]:
    """A lone string is one text, and not a list of letters."""
    return (texts,) if isinstance(texts, str) else tuple(texts)


@runtime_checkable
class ToolSource(Protocol):
    """Tools that are known only once the engine is running."""

    async def open(self, meanings: Meanings) -> "Opened": ...


@dataclass(frozen=True)
class Opened:
    tools: Sequence[Tool]
    close: Callable[[], None] = lambda: None
