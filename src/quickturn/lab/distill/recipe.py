"""Everything that decides what a run trains."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from quickturn.models.translation.translator import Pair
from quickturn.text.languages import base_code, canonical

_Language = Annotated[str, AfterValidator(canonical)]


class Recipe(BaseModel, frozen=True):
    version: Literal[1] = 1

    logs: tuple[Annotated[Path, AfterValidator(Path.resolve)], ...] = ()
    recordings: bool = False
    source: _Language | None = None
    target: _Language | None = None
    all_keys: bool = False
    redact: bool = True
    max_examples: int = Field(default=5000, ge=50)

    student: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    drop_layers: int = Field(default=0, ge=0)
    epochs: int = Field(default=2, ge=1, le=1000)
    rank: int = Field(default=16, ge=1, le=256)
    learning_rate: float = Field(default=1e-3, gt=0, le=0.1)
    quantise: Literal["Q8_0", "Q4_0"] = "Q8_0"

    @property
    def pair(self) -> Pair | None:
        both = self.source and self.target
        return (base_code(str(self.source)), base_code(str(self.target))) if both else None

    @model_validator(mode="after")
    def _has_both_languages_or_none(self) -> Self:
        if (self.source or self.target) and not (self.pair and self.pair[0] != self.pair[1]):
            raise ValueError("--from and --to must name two different languages")
        return self
