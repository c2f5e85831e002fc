"""Tools."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar, get_type_hints, runtime_checkable

from pydantic import ConfigDict, PydanticUserError, create_model

from quickturn.conversation.events import HungUp, Transferred
from quickturn.conversation.tools.embeddings import ExampleVectors, TextEmbeddings
from quickturn.conversation.tools.wording import SLOT
from quickturn.models.chat import ToolSpec
from quickturn.models.llama.grammar import properties
from quickturn.runtime.errors import InputError
from quickturn.runtime.tasks import in_daemon_thread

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
    cues: ExampleVectors | None = (
        None  # in place of those that its examples or description would give
    )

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

    async def open(self, meanings: TextEmbeddings) -> "Opened": ...


@dataclass(frozen=True)
class Opened:
    tools: Sequence[Tool]
    close: Callable[[], None] = lambda: None


Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

_MARK = "__quickturn_tool__"
_SECTION = re.compile(r"\n\s*\n|\n(?=\s*(?:Args|Arguments|Parameters|Returns):|\s*:param)")


def lookup(
    *examples: str, unlike: Sequence[str] = (), limit_s: float = DEFAULT_LIMIT_S
) -> Callable[[F], F]:
    """Declare that a function changes nothing, so that it may run early and to no purpose."""
    return _marking(examples, unlike, read_only=True, limit_s=limit_s)


def action(
    *examples: str,
    unlike: Sequence[str] = (),
    confirm: str | bool = False,
    keypad: bool = False,
    limit_s: float = DEFAULT_LIMIT_S,
) -> Callable[[F], F]:
    """Declare a function with side effects. `confirm` may name its arguments in braces."""
    return _marking(examples, unlike, confirm=confirm, keypad=keypad, limit_s=limit_s)


def is_declared(value: object) -> bool:
    return callable(value) and isinstance(getattr(value, _MARK, None), dict)


def as_tool(function: Function) -> Tool:
    """A function without a decorator is taken to have side effects."""
    name = getattr(function, "__name__", "")
    if not re.fullmatch(r"\w{1,64}", name, re.ASCII):
        raise InputError(f"{function!r} cannot be a tool. Give a function with a plain name.")
    doc, parameters = inspect.getdoc(function) or "", inspect.signature(function).parameters
    if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters.values()):
        raise InputError(f"The tool {name} must take each of its arguments by name.")
    try:
        hints = get_type_hints(function, include_extras=True)
        wants_call = [key for key in parameters if hints.get(key) is Call]
        fields: dict[str, Any] = {
            key: (hints.get(key, str), ... if p.default is p.empty else p.default)
            for key, p in parameters.items()
            if key not in wants_call
        }
        config = ConfigDict(coerce_numbers_to_str=True, protected_namespaces=())
        model = create_model(name, __config__=config, **fields)
        schema = model.model_json_schema()
    except (NameError, PydanticUserError) as error:
        cause = str(error).partition(". ")[0]
        raise InputError(f"The parameters of the tool {name} have no schema: {cause}.") from None
    del schema["title"]
    for key, field in schema["properties"].items():
        field.pop("title", None)
        if noted := re.search(rf"^\s*(?::param )?{key}(?: \(.*?\))?: *(.+)", doc, re.MULTILINE):
            field.setdefault("description", noted[1])

    async def run(arguments: Mapping[str, Any], call: Call) -> object:
        given = dict(model.model_validate(arguments)) | dict.fromkeys(wants_call, call)
        if inspect.iscoroutinefunction(function):
            return await function(**given)
        # A pool would fill up with the calls that hang.
        result = await in_daemon_thread(partial(function, **given))
        return await result if inspect.isawaitable(result) else result

    description = " ".join(_SECTION.split(doc)[0].split())
    return Tool(ToolSpec(name, description, schema), run, **getattr(function, _MARK, {}))


def _marking(examples: tuple[str, ...], unlike: Sequence[str], **options: Any) -> Callable[[F], F]:
    if not all(isinstance(example, str) and example.strip() for example in examples):
        raise InputError('Give each example as a string: @lookup("What is my balance?", ...).')
    if not options["limit_s"] > 0:
        raise InputError("limit_s must be more than 0.")

    def mark(function: F) -> F:
        setattr(function, _MARK, options | {"examples": examples, "unlike": listed(unlike)})
        return function

    return mark
