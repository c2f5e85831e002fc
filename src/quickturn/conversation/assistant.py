"""Who answers a call: a prompt, a voice, a language, tools and fixed phrases."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field, TypeAdapter, ValidationError

from quickturn.conversation.call import Call, is_fixed, run_hook
from quickturn.conversation.options import Replying
from quickturn.models.chat import Sampling
from quickturn.runtime.errors import InputError, QuickturnError, describe_invalid
from quickturn.runtime.settings import Patience, Prefetch, Settings, time_zone

if TYPE_CHECKING:
    from quickturn.conversation.tools.tool import Function, Tool, ToolSource
    from quickturn.tts.lexicon import Lexicon

Wording: TypeAlias = str | Callable[[Call], str | Awaitable[str]]

PREFETCH_PRESETS = {"support": 0.60, "education": 0.75, "medicine": 0.90, "off": None}

MAX_PRONUNCIATIONS = 2000

_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Words = Annotated[str, Field(pattern=r"\S", max_length=200)]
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
    "numbers": list[_Words],
    "hot_words": list[str],
    "pronunciations": Annotated[dict[_Words, _Words], Field(max_length=MAX_PRONUNCIATIONS)] | None,
    "on_start": Callable[..., Any] | None,
    "on_end": Callable[..., Any] | None,
    "silence_s": _Seconds | None,
    "silence_prompts": Annotated[int, Field(ge=0)],
    "silence_prompt": str | None,
    "silence_farewell": str | None,
    "max_duration_s": _Seconds | None,
    "max_duration_farewell": str | None,
    "transfer_ring_s": Annotated[int, Field(ge=5, le=600)],
    "transfer_failed": str | None,
    "voicemail": str | Callable[..., Any],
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
    drafts_with_data: bool = True
    patience: float | None = None  # scales the mean wait for the end of a turn
    fallback: str | None = None  # said when the assistant has no answer
    timezone: str | None = None  # an IANA name, for the calls that have none of their own
    numbers: Sequence[str] = ()  # the lines that it answers, on a server with several assistants
    hot_words: Sequence[str] = ()  # names and terms to hear with this spelling
    pronunciations: Mapping[str, str] | None = None  # a respelling for each word to say otherwise
    on_start: Callable[[Call], object] | None = None  # runs before the prompt and the greeting
    on_end: Callable[[Call], object] | None = None
    # For these two limits 0 is none, and None is the default of the call's transport.
    silence_s: float | None = None
    max_duration_s: float | None = None
    silence_prompts: int = 1  # before it hangs up
    silence_prompt: str | None = None
    silence_farewell: str | None = None
    max_duration_farewell: str | None = None
    transfer_ring_s: int = 20  # most voicemail answers after 25 s, which would count as a person
    transfer_failed: str | None = None
    voicemail: Wording = ""  # the message to leave when a machine answers
    lexicon: "Lexicon | None" = field(default=None, init=False, repr=False)
    # `tools`, with each function made into a `Tool`.
    sources: "tuple[Tool | ToolSource, ...]" = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        for name, field_type in _FIELD_TYPES.items():
            value = getattr(self, name)
            # A default is passed over, since building its validator would slow every start.
            if value is not getattr(Assistant, name):
                object.__setattr__(self, name, _validated(name, value, field_type))
        time_zone(self.timezone)  # refuses one that does not exist
        if self.pronunciations:
            from quickturn.tts.lexicon import Lexicon

            object.__setattr__(self, "lexicon", Lexicon(self.pronunciations))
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
            "instructions": self.prompt if is_fixed(self.prompt) else None,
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
        has_instructions = settings.instructions != Settings.model_fields["instructions"].default
        prompt = None if has_instructions or is_fixed(self.prompt) else self.prompt
        rest = replace(self, prompt=prompt, voice=None, language=None, prefetch=None, patience=None)
        return rest, settings.model_copy(update=changes)

    def replying(self, settings: Settings) -> Replying:
        """Return the options that its conversations start with."""
        fillers = None if self.fillers is None else tuple(self.fillers)
        return Replying(
            self.prompt if is_fixed(self.prompt) else settings.instructions,
            Sampling(temperature=settings.temperature),
            voice=self.voice,
            fillers=fillers if settings.fillers else (),
            greeting=self.greeting if is_fixed(self.greeting) else "",
            lexicon=self.lexicon,
        )

    async def for_call(self, replying: Replying, call: Call) -> Replying:
        """Fill in the prompt and the greeting, where they depend on the call."""
        if self.prompt is not None:
            replying = replace(replying, instructions=await worded("prompt", self.prompt, call))
        return replace(replying, greeting=await worded("greeting", self.greeting, call))

    def check_variables(self, call: Call, voicemail: str | None = None) -> None:
        """Raise `InputError` if a call lacks a variable, and no `on_start` can still set it."""
        if not self.on_start:
            message = self.voicemail if voicemail is None else voicemail
            for wording in (self.prompt, self.greeting, message, *self.hot_words):
                if isinstance(wording, str):
                    call.fill(wording)

    def prefetch_threshold(self, settings: Settings) -> float | None:
        """Return the confidence at which a lookup starts early, or None if none ever does."""
        value = settings.prefetch if self.prefetch is None else self.prefetch
        return PREFETCH_PRESETS[value] if isinstance(value, str) else float(value)


class Assistants:
    """An engine's assistants: its main one, and those that have names."""

    def __init__(self, main: Assistant, named: Mapping[str, Assistant]) -> None:
        self.main = main
        self.named = named
        self._names_by_line: dict[str, str] = {}
        for name, assistant in named.items():
            for number in assistant.numbers:
                other = self._names_by_line.setdefault(_dialled(number), name)
                if other != name:
                    raise InputError(f"The assistants {other} and {name} both answer {number}.")

    def choose(self, call: Call) -> Assistant:
        """Return the one that a call names, else that of its line, else the main one."""
        call.assistant = call.assistant or self._names_by_line.get(_dialled(call.line or ""))
        if call.assistant is None:
            return self.main
        if call.assistant not in self.named:
            message = f"There is no assistant {call.assistant[:100]!r} in the assistants setting."
            raise InputError(message, code="not_found")
        return self.named[call.assistant]


async def worded(name: str, wording: Wording, call: Call) -> str:
    """Return one of an assistant's texts as it reads in a call. `name` is for errors."""
    if isinstance(wording, str):
        return call.fill(wording)
    text = await run_hook(name, wording, call)
    if not isinstance(text, str):
        raise QuickturnError(f"The assistant's {name} returned {type(text).__name__}, not text.")
    return text


def _dialled(number: str) -> str:
    """Return a number or a SIP address without what only makes it easier to read."""
    return "".join(filter(str.isalnum, number.lower()))


def _validated(name: str, value: object, field_type: Any) -> object:
    try:
        return TypeAdapter(field_type).validate_python(value)
    except ValidationError as error:
        # A union has one problem for each of its types.
        problems = [describe_invalid(error, index) for index in range(min(error.error_count(), 2))]
        wanted = " or ".join(problem.cause.removeprefix("Input should be ") for problem in problems)
        raise InputError(f"The assistant's {name} should be {wanted}.") from None
