"""What a tool is, wherever it comes from, and how a Python function becomes one.

A function's signature gives the tool's schema, and its docstring the descriptions.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar, get_type_hints, runtime_checkable

from pydantic import BaseModel, ConfigDict, PydanticUserError, ValidationError, create_model

from quickturn.conversation.call import Call, run_function
from quickturn.conversation.events import HungUp, Transferred
from quickturn.conversation.tools.embeddings import ExampleVectors, TextEmbeddings
from quickturn.conversation.tools.wording import SLOT
from quickturn.models.chat import ToolSpec
from quickturn.models.llama.grammar import properties
from quickturn.runtime.errors import InputError

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

DEFAULT_LIMIT_S = 5.0
_OPTIONS_ATTRIBUTE = "__quickturn_tool__"  # where a decorator leaves its options
_END_OF_SUMMARY = re.compile(r"\n\s*\n|\n(?=\s*(?:Args|Arguments|Parameters|Returns):|\s*:param)")


@dataclass(frozen=True)
class Say:
    """A result that is spoken word for word, in place of the model's answer."""

    text: str
    then: Transferred | HungUp | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"Say takes text, and was given {type(self.text).__name__}.")


# A result for which the assistant's fallback phrase is said.
NO_ANSWER = Say("No document answers this.")


@dataclass(frozen=True, init=False)
class Ask:
    """A result that says the tool has not done its work, and what the caller must do first.

    The named parameters are asked for again. With none, the call is made again once another action,
    such as a sign-in, has run.
    """

    text: str
    parameters: tuple[str, ...]

    def __init__(self, text: str, *parameters: str) -> None:
        if not all(isinstance(each, str) and each for each in (text, *parameters)):
            raise InputError('Ask takes a question and names of parameters: Ask("When?", "day").')
        object.__setattr__(self, "text", text)
        object.__setattr__(self, "parameters", parameters)


@dataclass(frozen=True, eq=False)
class Tool:
    """Something that a reply can call: a function, an MCP server's tool, or a client's own."""

    spec: ToolSpec
    run: Callable[[Mapping[str, Any], Call], Awaitable[object]] | None  # None: the client runs it
    read_only: bool = False  # a lookup, as opposed to an action
    revocable: bool = False  # the caller can still call its effect off by speaking
    examples: tuple[str, ...] = ()  # requests that it is for
    unlike: tuple[str, ...] = ()  # requests that sound like the examples, and are not for this tool
    confirm: str | bool = False  # always ask first, in these words or in stock ones
    keypad: bool = False  # it takes every keypad entry, and nothing else calls it
    limit_s: float = DEFAULT_LIMIT_S
    phrases: tuple[str, ...] = ()  # what it is known to say
    vectors: ExampleVectors | None = None  # in place of those of its examples or description
    # Gives the arguments that are invalid, each with the author's own words for why, or "".
    check: Callable[[Mapping[str, Any]], dict[str, str]] | None = None

    def __post_init__(self) -> None:
        for key in SLOT.findall(" ".join([str(self.confirm), *self.examples])):
            if key not in properties(self.spec.parameters):
                raise InputError(f"The tool {self.name} has no parameter for {{{key}}}.")

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def is_declared(self) -> bool:
        """Whether its author has said which requests it is for."""
        return bool(self.examples or self.vectors)

    @property
    def is_declared_lookup(self) -> bool:
        return self.read_only and self.is_declared


@dataclass(frozen=True)
class OpenedTools:
    """The tools of a `ToolSource`, and how to release what they hold."""

    tools: Sequence[Tool]
    close: Callable[[], None] = lambda: None


@runtime_checkable
class ToolSource(Protocol):
    """Tools that are known only once the engine is running, such as an MCP server's."""

    async def open(self, embeddings: TextEmbeddings) -> OpenedTools: ...


def lookup(
    *examples: str, unlike: Sequence[str] = (), limit_s: float = DEFAULT_LIMIT_S
) -> Callable[[F], F]:
    """Declare that a function changes nothing, so that it may run early and to no purpose."""
    return _decorator(examples, unlike, read_only=True, limit_s=limit_s)


def action(
    *examples: str,
    unlike: Sequence[str] = (),
    confirm: str | bool = False,
    keypad: bool = False,
    limit_s: float = DEFAULT_LIMIT_S,
) -> Callable[[F], F]:
    """Declare a function with side effects. `confirm` may name its arguments in braces."""
    return _decorator(examples, unlike, confirm=confirm, keypad=keypad, limit_s=limit_s)


def is_decorated(value: object) -> bool:
    """Whether a value is a function with `@lookup` or `@action`."""
    return callable(value) and isinstance(getattr(value, _OPTIONS_ATTRIBUTE, None), dict)


def as_texts(texts: Sequence[str]) -> tuple[str, ...]:
    """Return the texts as a tuple. A lone string is one text, and not a list of letters."""
    return (texts,) if isinstance(texts, str) else tuple(texts)


def as_tool(function: Function) -> Tool:
    """Make a tool of a function. One without a decorator is taken to have side effects."""
    name = getattr(function, "__name__", "")
    if not re.fullmatch(r"\w{1,64}", name, re.ASCII):
        raise InputError(f"{function!r} cannot be a tool. Give a function with a plain name.")
    try:
        arguments_model, call_parameters = _read_signature(function, name)
        schema = arguments_model.model_json_schema()
    except (NameError, PydanticUserError) as error:
        cause = str(error).partition(". ")[0]
        raise InputError(f"The parameters of the tool {name} have no schema: {cause}.") from None
    docstring = inspect.getdoc(function) or ""
    _describe_parameters(schema, docstring)

    async def run(arguments: Mapping[str, Any], call: Call) -> object:
        given = dict(arguments_model.model_validate(arguments))
        for parameter in call_parameters:
            given[parameter] = call
        return await run_function(function, **given)

    summary = _END_OF_SUMMARY.split(docstring)[0]
    spec = ToolSpec(name, " ".join(summary.split()), schema)
    check = partial(_invalid_arguments, arguments_model)
    return Tool(spec, run, check=check, **getattr(function, _OPTIONS_ATTRIBUTE, {}))


def _invalid_arguments(model: type[BaseModel], arguments: Mapping[str, Any]) -> dict[str, str]:
    """Validate the arguments that have been given so far."""
    try:
        model.model_validate(arguments)
    except ValidationError as error:
        reasons = {}
        for problem in error.errors():
            name = str(problem["loc"][0])
            is_authors = problem["type"] == "value_error"
            if name in arguments:
                reasons[name] = str(problem["ctx"]["error"]) if is_authors else ""
        return reasons
    except Exception:  # a fault in a validator is reported when the tool runs
        return {}
    return {}


def _read_signature(function: Function, name: str) -> tuple[type[BaseModel], list[str]]:
    """Return a model of a function's arguments, and the parameters that take the `Call` instead."""
    parameters = inspect.signature(function).parameters.values()
    by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    if any(parameter.kind not in by_name for parameter in parameters):
        raise InputError(f"The tool {name} must take each of its arguments by name.")
    hints = get_type_hints(function, include_extras=True)
    call_parameters = []
    fields: dict[str, Any] = {}
    for parameter in parameters:
        hint = hints.get(parameter.name, str)
        if hint is Call:
            call_parameters.append(parameter.name)
        elif parameter.default is parameter.empty:
            fields[parameter.name] = (hint, ...)
        else:
            fields[parameter.name] = (hint, parameter.default)
    config = ConfigDict(coerce_numbers_to_str=True, protected_namespaces=())
    return create_model(name, __config__=config, **fields), call_parameters


def _describe_parameters(schema: dict[str, Any], docstring: str) -> None:
    """Replace pydantic's titles in a schema with the docstring's line for each parameter."""
    del schema["title"]
    for name, parameter in schema["properties"].items():
        parameter.pop("title", None)
        line = re.search(rf"^\s*(?::param )?{name}(?: \(.*?\))?: *(.+)", docstring, re.MULTILINE)
        if line:
            parameter.setdefault("description", line[1])


def _decorator(
    examples: tuple[str, ...], unlike: Sequence[str], **options: Any
) -> Callable[[F], F]:
    """Return a decorator that leaves the fields of a `Tool` on a function."""
    if not all(isinstance(example, str) and example.strip() for example in examples):
        raise InputError('Give each example as a string: @lookup("What is my balance?", ...).')
    if not options["limit_s"] > 0:
        raise InputError("limit_s must be more than 0.")

    def decorate(function: F) -> F:
        fields = options | {"examples": examples, "unlike": as_texts(unlike)}
        setattr(function, _OPTIONS_ATTRIBUTE, fields)
        return function

    return decorate
