"""A run's recipe, and the folder in which each stage leaves its result."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from filelock import FileLock, Timeout
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError, model_validator

from quickturn.models.translator import Pair
from quickturn.runtime.errors import InputError, describe_invalid, describe_os_error
from quickturn.runtime.files import replacing
from quickturn.text.languages import base_code, canonical

T = TypeVar("T")

RECIPE = "recipe.json"
EXAMPLES = "examples.json"
LOCK = ".lock"
_FLAGS = {"logs": "log", "source": "from", "target": "to"}  # where a flag is not its field's name

_Language = Annotated[str, AfterValidator(canonical)]


class DistillRecipe(BaseModel, frozen=True):
    """Everything that decides what a run trains: its data, its student and how it is tuned."""

    version: Literal[1] = 1

    logs: tuple[Annotated[Path, AfterValidator(Path.resolve)], ...] = ()
    recordings: bool = False
    source: _Language | None = None
    target: _Language | None = None
    owner: str = ""  # the workspace to learn from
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
        """The languages that the student learns to translate, or None if it learns to chat."""
        if not (self.source and self.target):
            return None
        return base_code(self.source), base_code(self.target)

    @model_validator(mode="after")
    def _has_both_languages_or_none(self) -> Self:
        has_two_languages = self.pair is not None and self.pair[0] != self.pair[1]
        if (self.source or self.target) and not has_two_languages:
            raise ValueError("--from and --to must name two different languages")
        return self


class RunFolder:
    """A run's folder. Each stage leaves one whole file, so a run resumes wherever it stopped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.student = path / "student"  # its original weights
        self.untuned = path / "untuned.gguf"
        self.checkpoint = path / "checkpoint.pt"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Make the folder and lock it. It holds users' words, so only its owner may read it."""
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
            place = error.filename or self.path
            raise InputError(f"Cannot use {place}: {describe_os_error(error)}.") from None

    def recipe(self, given: Mapping[str, Any]) -> DistillRecipe:
        """Return the recipe from the given options and the stored ones.

        Once the examples are chosen, an option may be left out, but only `quantise` may change.
        """
        stored = self.read(RECIPE, DistillRecipe)
        if stored is None:
            return _validate(given)
        if not (self.path / EXAMPLES).exists():
            return _validate(given or stored.model_dump())
        recipe = _validate(stored.model_dump() | dict(given))
        for name, value in recipe:
            if value != getattr(stored, name) and name != "quantise":
                raise InputError(
                    f"{self.path} holds a run with another {_flag(name)}. "
                    "Leave the option out to go on with it, or name a new folder."
                )
        return recipe

    def read(self, name: str, kind: type[T]) -> T | None:
        """Read a stage's JSON file, or return None if it has not been written."""
        try:
            return TypeAdapter(kind).validate_json((self.path / name).read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise self.damaged(name) from None

    def write(self, name: str, value: object) -> None:
        """Write a stage's JSON file, whole or not at all."""
        with replacing(self.path / name, 0o600) as file:
            file.write(TypeAdapter(type(value)).dump_json(value, indent=1))

    def damaged(self, name: str) -> InputError:
        """Return the error for a file that cannot be understood."""
        return InputError(
            f"{self.path / name} is damaged or from another version. Name a new folder."
        )


def _validate(options: Mapping[str, Any]) -> DistillRecipe:
    try:
        return DistillRecipe.model_validate(options)
    except ValidationError as error:
        invalid = describe_invalid(error)
        place = f"Bad {_flag(str(invalid.path[0]))}: " if invalid.path else ""
        raise InputError(f"{place}{invalid.cause}.") from None


def _flag(name: str) -> str:
    return "--" + _FLAGS.get(name, name).replace("_", "-")
