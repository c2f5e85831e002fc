"""Who answers a call: a prompt, a voice, a language, tools and fixed phrases."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from pydantic import TypeAdapter, ValidationError

from quickturn.conversation.call import Call, run_function
from quickturn.conversation.options import Replying
from quickturn.models.chat import Sampling
from quickturn.runtime.errors import InputError, describe_invalid
from quickturn.runtime.settings import Patience, Prefetch, Settings, time_zone

if TYPE_CHECKING:
    from quickturn.conversation.tools.tool import Function, Tool, ToolSource

Wording: TypeAlias = str | Callable[[Call], str | Awaitable[str]]

PREFETCH_PRESETS = {"support": 0.60, "education": 0.75, "medicine": 0.90, "off": None}

_FIELD_TYPES: dict[str, Any] = {
    "prompt": str | Callable[..., Any] | None,
    "voice": str | None,
    "language": str | None,
    "apology": str | None,
    "fallback": str | None,
    "timezone": str | None,
    "greeting": str | Callable[..., Any],
    "drafts_with_data": bool,
    "tools": list[Any],
    "fillers": list[str] | None,
    "prefetch": Prefetch | None,
    "patience": Patience | None,
}


@dataclass(frozen=True, eq=False)
class Assistant:
    """A voice agent's prompt, voice and tools.

    What is left as None comes from the settings, or from the stock phrases of the language.
    """

    prompt: Wording | None = None
    voice: str | None = None
    language: str | None = None
    tools: "Sequence[Function | ToolSource]" = ()
    fillers: Sequence[str] | None = None
    greeting: Wording = ""
    apology: str | None = None
    prefetch: float | Literal["support", "education", "medicine", "off"] | None = None
    # Lets a local model start on a lookup's result in a pause that may not be the turn's end.
    drafts_with_data: bool = False
    patience: float | None = None  # scales the mean wait for the end of a turn
    fallback: str | None = None  # said when the assistant has no answer
    timezone: str | None = None  # an IANA name, for the calls that have none of their own
    # `tools`, with each function made into a `Tool`.
    sources: "tuple[Tool | ToolSource, ...]" = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        for name, field_type in _FIELD_TYPES.items():
            value = getattr(self, name)
            # A default is passed over, since building its validator would slow every start.
            if value is not getattr(Assistant, name):
                object.__setattr__(self, name, _validated(name, value, field_type))
        time_zone(self.timezone)  # refuses one that does not exist
        if self.tools:
            # Every engine has an assistant, and few have tools, which are slow to import.
            from quickturn.conversation.tools.tool import ToolSource, as_tool

            sources = [
                tool if isinstance(tool, ToolSource) else as_tool(tool) for tool in self.tools
            ]
            object.__setattr__(self, "sources", tuple(sources))

    def merged(self, settings: Settings) -> tuple[Self, Settings]:
        """Make it an engine's own assistant, by moving the fields that are settings into those.

        A setting that is not at its default wins, as a flag would.
        """
        own = {
            "instructions": None if callable(self.prompt) else self.prompt,
            "voice": self.voice,
            "languages": self.language and (self.language,),
            "prefetch": self.prefetch,
            "patience": self.patience,
        }
        changes = {}
        for name, value in own.items():
            is_default = getattr(settings, name) == Settings.model_fields[name].default
            if value is not None and is_default:
                changes[name] = value
        prompt = self.prompt if callable(self.prompt) else None
        rest = replace(self, prompt=prompt, voice=None, language=None, prefetch=None, patience=None)
        return rest, settings.model_copy(update=changes)

    def replying(self, settings: Settings) -> Replying:
        """Return the options that its conversations start with."""
        fillers = None if self.fillers is None else tuple(self.fillers)
        return Replying(
            self.prompt if isinstance(self.prompt, str) else settings.instructions,
            Sampling(temperature=settings.temperature),
            voice=self.voice,
            fillers=fillers if settings.fillers else (),
            greeting=self.greeting if isinstance(self.greeting, str) else "",
        )

    async def for_call(self, replying: Replying, call: Call) -> Replying:
        """Fill in the prompt and the greeting, where they are functions of the call."""
        if callable(self.prompt):
            replying = replace(replying, instructions=await run_function(self.prompt, call))
        if callable(self.greeting):
            replying = replace(replying, greeting=await run_function(self.greeting, call))
        return replying

    def prefetch_threshold(self, settings: Settings) -> float | None:
        """Return the confidence at which a lookup starts early, or None if none ever does."""
        value = settings.prefetch if self.prefetch is None else self.prefetch
        return PREFETCH_PRESETS[value] if isinstance(value, str) else float(value)


def _validated(name: str, value: object, field_type: Any) -> object:
    try:
        return TypeAdapter(field_type).validate_python(value)
    except ValidationError as error:
        # A union has one problem for each of its types.
        problems = [describe_invalid(error, index) for index in range(min(error.error_count(), 2))]
        wanted = " or ".join(problem.cause.removeprefix("Input should be ") for problem in problems)
        raise InputError(f"The assistant's {name} should be {wanted}.") from None
