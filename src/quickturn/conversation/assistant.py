"""Who answers a call: a prompt, a voice, a language, tools and fixed phrases."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import TypeAdapter, ValidationError

from quickturn.conversation.options import Replying
from quickturn.models.chat import Sampling
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Patience, Prefetch, Settings

if TYPE_CHECKING:
    from quickturn.conversation.tools.tool import Function, Tool, ToolSource

PRESETS = {"support": 0.60, "education": 0.75, "medicine": 0.90, "off": None}


@dataclass(frozen=True, eq=False)
class Assistant:
    """What is left as None comes from the settings, or from the stock phrases of the language."""

    prompt: str | None = None
    voice: str | None = None
    language: str | None = None
    tools: "Sequence[Function | ToolSource]" = ()
    fillers: Sequence[str] | None = None
    greeting: str = ""
    apology: str | None = None
    prefetch: float | Literal["support", "education", "medicine", "off"] | None = None
    # Lets a local model start on a lookup's result in a pause that may not be the turn's end.
    drafts_with_data: bool = False
    patience: float | None = None  # scales the mean wait for the end of a turn
    sources: "tuple[Tool | ToolSource, ...]" = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        kinds: dict[str, Any] = dict.fromkeys(
            ["prompt", "voice", "language", "apology"], str | None
        )
        kinds |= {"greeting": str, "drafts_with_data": bool, "tools": list[Any]}
        kinds |= {
            "fillers": list[str] | None,
            "prefetch": Prefetch | None,
            "patience": Patience | None,
        }
        for name, kind in kinds.items():
            # A default is passed over, since building its validator would slow every start.
            if (value := getattr(self, name)) is not getattr(Assistant, name):
                object.__setattr__(self, name, _checked(name, value, kind))
        if self.tools:  # every engine has an assistant, and few have tools
            from quickturn.conversation.tools.tool import ToolSource, as_tool

            sources = (t if isinstance(t, ToolSource) else as_tool(t) for t in self.tools)
            object.__setattr__(self, "sources", tuple(sources))

    def merged(self, settings: Settings) -> tuple[Self, Settings]:
        """As an engine's own assistant. A setting that is not at its default wins, as flags do."""
        own = {
            "instructions": self.prompt,
            "voice": self.voice,
            "languages": self.language and (self.language,),
            "prefetch": self.prefetch,
            "patience": self.patience,
        }
        changes = {
            name: value
            for name, value in own.items()
            if value is not None and getattr(settings, name) == Settings.model_fields[name].default
        }
        rest = replace(self, prompt=None, voice=None, language=None, prefetch=None, patience=None)
        return rest, settings.model_copy(update=changes)

    def replying(self, settings: Settings) -> Replying:
        fillers = None if self.fillers is None else tuple(self.fillers)
        return Replying(
            settings.instructions if self.prompt is None else self.prompt,
            Sampling(temperature=settings.temperature),
            voice=self.voice,
            fillers=fillers if settings.fillers else (),
            greeting=self.greeting,
        )

    def threshold(self, settings: Settings) -> float | None:
        """The confidence at which a lookup starts early. None is never."""
        value = settings.prefetch if self.prefetch is None else self.prefetch
        return PRESETS[value] if isinstance(value, str) else float(value)


def _checked(name: str, value: object, kind: Any) -> object:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        causes = " or ".join(e["msg"].removeprefix("Input should be ") for e in error.errors()[:2])
        raise InputError(f"The assistant's {name} should be {causes}.") from None
