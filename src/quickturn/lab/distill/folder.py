"""A run's recipe and its folder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from filelock import FileLock, Timeout
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError, model_validator

from quickturn.models.translator import Pair
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.text.languages import base_code, canonical

_Language = Annotated[str, AfterValidator(canonical)]


class DistillRecipe(BaseModel, frozen=True):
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


T = TypeVar("T")

RECIPE, EXAMPLES, LOCK = "recipe.json", "examples.json", ".lock"
_FLAGS = {"logs": "log", "source": "from", "target": "to"}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.student = path / "student"
        self.untuned = path / "untuned.gguf"
        self.checkpoint = path / "checkpoint.pt"

    @contextmanager
    def held(self) -> Iterator[None]:
        """It holds users' words, so it is made for its owner alone."""
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            names = {entry.name for entry in self.path.iterdir()} - {LOCK}
            if names and RECIPE not in names:
                raise InputError(f"{self.path} holds other files. Name a new or empty folder.")
            self.path.chmod(0o700)
            with FileLock(self.path / LOCK, timeout=0):
                yield
        except Timeout:
            raise InputError(f"Another `quickturn distill` is working in {self.path}.") from None
        except OSError as error:
            place, cause = error.filename or self.path, str(error.strerror or error).lower()
            raise InputError(f"Cannot use {place}: {cause}.") from None

    def recipe(self, given: Mapping[str, Any]) -> DistillRecipe:
        """Once the examples are chosen, options may be left out but not changed."""
        stored = self.read(RECIPE, DistillRecipe)
        if not (stored and (self.path / EXAMPLES).exists()):
            return _checked(given or (stored.model_dump() if stored else {}))
        recipe = _checked(stored.model_dump() | dict(given))
        for name, value in recipe:
            if value != getattr(stored, name) and name != "quantise":
                raise InputError(
                    f"{self.path} holds a run with another {_flag(name)}. "
                    "Leave the option out to go on with it, or name a new folder."
                )
        return recipe

    def read(self, name: str, kind: type[T]) -> T | None:
        try:
            return TypeAdapter(kind).validate_json((self.path / name).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise self.damaged(name) from None

    def write(self, name: str, value: T) -> T:
        with replacing(self.path / name, 0o600) as file:
            file.write(TypeAdapter(type(value)).dump_json(value, indent=1))
        return value

    def damaged(self, name: str) -> InputError:
        return InputError(
            f"{self.path / name} is damaged or from another version. Name a new folder."
        )


def _checked(options: Mapping[str, Any]) -> DistillRecipe:
    try:
        return DistillRecipe.model_validate(options)
    except ValidationError as error:
        problem = error.errors()[0]
        place = f"Bad {_flag(str(problem['loc'][0]))}: " if problem["loc"] else ""
        raise InputError(f"{place}{problem['msg'].removeprefix('Value error, ')}.") from None


def _flag(name: str) -> str:
    return "--" + _FLAGS.get(name, name).replace("_", "-")
