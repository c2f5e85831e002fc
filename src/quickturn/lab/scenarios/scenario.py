"""Scenario files: what a caller says, and what the assistant must do about it."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from quickturn.conversation.call import Direction
from quickturn.runtime.errors import InputError, LimitError, describe_invalid
from quickturn.runtime.files import parse_toml, read_start
from quickturn.runtime.settings import DEFAULT_CONFIG, time_zone
from quickturn.text.encoding import decode_text
from quickturn.text.sentences import folded_words

MAX_FILE_BYTES = 1 << 20
MAX_LINE_CHARACTERS = 1000  # about a minute of speech
ALTERNATIVE = "|"
_OTHER_FILES = (DEFAULT_CONFIG.name, "pyproject.toml")

Ending: TypeAlias = Literal["hang_up", "transfer", "open"]
Arguments: TypeAlias = dict[str, Any]


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _with_words(phrase: str) -> str:
    if not all(map(folded_words, phrase.split(ALTERNATIVE))):
        raise ValueError("each phrase needs a word, because punctuation is not compared")
    return phrase


def _at_noon(value: object) -> object:
    return datetime.combine(value, time(12)) if type(value) is date else value


def _known_zone(name: str) -> str:
    try:
        time_zone(name)
    except InputError as error:
        raise ValueError(str(error).rstrip(".")) from None
    return name


_OneOrMore = BeforeValidator(_listed)
_Phrases = Annotated[list[Annotated[str, AfterValidator(_with_words)]], _OneOrMore]
_Line = Annotated[str, Field(max_length=MAX_LINE_CHARACTERS)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Expectations(_Table):
    """What must hold over a turn, or over the whole call."""

    runs: dict[str, Annotated[list[Arguments], _OneOrMore]] = {}  # each run of each tool
    never_runs: Annotated[list[str], _OneOrMore] = []
    says: _Phrases = []
    never_says: _Phrases = []
    within_ms: Annotated[float, Field(gt=0)] | None = None
    ends: Ending | None = None


class Turn(Expectations):
    """A line of the caller's. Its expectations also cover the answers that follow it."""

    say: _Line


class Answer(_Table):
    """Lines for the caller to say, each once, when the assistant asks a matching question."""

    when: _Phrases = []
    unless: _Phrases = []
    say: Annotated[list[_Line], _OneOrMore]


class Scenario(_Table):
    """One call to an assistant."""

    now: Annotated[datetime, BeforeValidator(_at_noon)] | None = None
    timezone: Annotated[str, AfterValidator(_known_zone)] | None = None
    assistant: str | None = None
    caller: str | None = None
    line: str | None = None
    direction: Direction = "inbound"
    variables: dict[str, Any] = {}
    voice: str | None = None
    telephone: bool = False
    turns: Annotated[list[Turn], _OneOrMore] = Field(alias="turn", min_length=1)
    answers: Annotated[list[Answer], _OneOrMore] = Field([], alias="answer")
    expect: Expectations = Expectations()


_TABLES: dict[str, type[_Table]] = {"turn": Turn, "answer": Answer, "expect": Expectations}


def find_scenarios(paths: Sequence[Path]) -> Mapping[Path, Scenario]:
    """Read the given files, and the TOML files in and under the given folders, in order of name."""
    files: list[Path] = []
    for path in paths:
        found = _files_under(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"There are no scenarios in {path}. Each is a .toml file.")
        files += found
    return {file: read_scenario(file) for file in files}


def read_scenario(path: Path) -> Scenario:
    """Read one scenario file, or raise an `InputError` that says where it is wrong."""
    data = read_start(path, MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise LimitError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a scenario.")
    try:
        return Scenario.model_validate(parse_toml(decode_text(data, str(path)), path))
    except ValidationError as error:
        raise InputError(f"{path}: {_describe(error)}.") from None


def _files_under(folder: Path) -> list[Path]:
    files = []
    for file in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if file.suffix.lower() == ".toml" and not (is_hidden or file.name in _OTHER_FILES):
            files.append(file)
    return files


def _describe(error: ValidationError) -> str:
    """Describe one problem. An unknown key goes first, since a misspelt key is also missing."""
    problems = (describe_invalid(error, index) for index in range(min(error.error_count(), 5)))
    problem = max(problems, key=lambda problem: problem.kind == "extra_forbidden")
    place = ""
    for step in problem.path:
        place += f" {step + 1}" if isinstance(step, int) else f", {step}"
    cause = problem.cause
    if problem.kind == "extra_forbidden":
        fields = _TABLES.get(str(problem.path[0]), Scenario).model_fields
        keys = [field.alias or name for name, field in fields.items()]
        cause = f"there is no such key. The keys here are {', '.join(keys)}"
    elif problem.kind == "datetime_type":
        cause = "write it without quotation marks, as 2027-03-03T09:30:00"
    elif problem.kind == "dict_type" and "runs" in problem.path:
        cause = 'write each run as runs.TOOL = { PARAMETER = "value" }, or as runs.TOOL = {}'
    return f"{place.removeprefix(', ')}: {cause}"
