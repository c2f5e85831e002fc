"""What each request asks for."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from quickturn.lab.clips import Clip

# Built-in texts differ from request to request, so that no cache answers in the model's place.
_THINGS = ("lamps", "boots", "cables", "kettles", "chairs", "helmets", "blankets", "watches")
_COLOURS = ("red", "blue", "green", "black", "white", "grey", "yellow", "brown")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_PLACES = ("warehouse", "office", "harbour", "airport", "shop", "factory", "hotel", "station")

QUESTIONS = (
    "What time do you open on Saturday?",
    "How long does delivery usually take?",
    "Can I change the address on my order?",
    "What is the tallest mountain in the world?",
    "How do I reset my password?",
    "Why is the sky blue?",
    "Do you have this jacket in a larger size?",
    "What should I cook for dinner tonight?",
    "How much does it cost to send a parcel abroad?",
    "Where is the nearest train station?",
)


@dataclass(frozen=True)
class Workload:
    texts: Sequence[str] = ()
    clips: Sequence[Clip] = ()
    instructions: str | None = None
    max_tokens: int | None = None
    source: str | None = None
    target: str = "de"
    extra: Mapping[str, Any] = field(default_factory=dict)  # laid over each request's fields
    stall_ms: float = 250
    timeout_s: float = 30
    reuse_connections: bool = True

    def text(self, index: int, built_in: str = "{}") -> str:
        if self.texts:
            return self.texts[index % len(self.texts)]
        colour, things, day, place = map(random.choice, (_COLOURS, _THINGS, _DAYS, _PLACES))
        goods = f"{random.randrange(2, 100)} {colour} {things}"
        return built_in.format(f"The {goods} that we ordered on {day} are still at the {place}.")

    def fields(self, **fields: Any) -> dict[str, Any]:
        return {
            name: value for name, value in (fields | {**self.extra}).items() if value is not None
        }
