"""An experiment's definition, and the store of a home's experiments and candidate models."""

import hashlib
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from filelock import FileLock
from pydantic import AfterValidator, Field, ValidationError, model_validator

from quickturn.models.store import ModelStore
from quickturn.runtime.context import random_id
from quickturn.runtime.errors import (
    InputError,
    LimitError,
    StoreError,
    describe_invalid,
    describe_os_error,
)
from quickturn.runtime.files import replacing
from quickturn.runtime.objectives import Objective
from quickturn.runtime.record import Api
from quickturn.runtime.remotes import Pairs, RemoteName, StreamPolicy, StrictModel, Task
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import EXPERIMENTS_FILE
from quickturn.text.languages import base_code

ARMS = ("control", "treatment")
CONTROL = 0  # an arm's number, in traces and as an index of `ARMS`
TREATMENT = 1
NAME = r"[a-z0-9][a-z0-9._-]{0,63}"
APIS: dict[Task, tuple[Api, ...]] = {
    "chat": (Api.CHAT, Api.TYPED, Api.VOICE),
    "translation": (Api.TRANSLATION,),
}
SPLIT_SHARE = 0.5
CANARY_SHARE = 0.1
MAX_EXPERIMENTS = 100
MAX_OBJECTIVES = 16
DEFAULT_OBJECTIVES = ("p95 wait under 1 s", "errors under 1%")
_LOCK_WAIT_S = 10

State: TypeAlias = Literal["running", "promoted", "stopped", "rolled_back"]
_ObjectiveText = Annotated[str, AfterValidator(lambda text: Objective.parse(text).text)]


class Arm(StrictModel):
    """What one side of an experiment changes. Whatever it leaves out is as in the settings.

    Its names only select among the models and remotes that the server already has.
    """

    policy: StreamPolicy | None = None
    remote: RemoteName | None = None
    model: str | None = Field(default=None, min_length=1, max_length=255)
    budget_ms: float | None = Field(default=None, gt=0, le=600_000)
    hedge_ms: float | None = Field(default=None, ge=0, le=600_000)
    temperature: float | None = Field(default=None, ge=0, le=2)

    def over(self, earlier: "Arm") -> "Arm":
        """Return `earlier` with this arm's changes applied.

        A model or a remote that the arm names should answer, unless it also sets a policy.
        """
        changes = self.model_dump(exclude_none=True)
        if not self.policy and (self.remote or self.model):
            changes["policy"] = None if self.remote else "local"
        return earlier.model_copy(update=changes)


class Design(StrictModel):
    """What it takes to start an experiment: its arms, its share of users and its objectives."""

    task: Task = "chat"
    pairs: Pairs = ()
    control: Arm = Arm()
    treatment: Arm
    canary: bool = False
    share: float | None = Field(default=None, gt=0, le=1)  # of the users, for the treatment
    objectives: tuple[_ObjectiveText, ...] = Field(default=(), max_length=MAX_OBJECTIVES)

    @model_validator(mode="after")
    def _fits_its_task(self) -> Self:
        if self.pairs and self.task == "chat":
            raise ValueError("pairs are for the task 'translation'")
        arms = (self.control, self.treatment)
        if self.task == "translation" and any(arm.temperature is not None for arm in arms):
            raise ValueError("a temperature is for the task 'chat'")
        for text in self.objectives:
            if not _is_about(text, self.task):
                raise ValueError(f"the objective {text!r} is not about {self.task}")
        return self


class Experiment(Design):
    """A design that has been started, with its name and its present state."""

    name: str = Field(pattern=f"^{NAME}$")
    share: float = Field(gt=0, le=1)
    # Marks its rows in the trace store, and makes each experiment split the users differently.
    number: int = Field(default_factory=lambda: random_id(32), ge=1, lt=1 << 32)
    state: State = "running"
    reason: str | None = None  # why it was rolled back
    started_s: float = Field(default_factory=time.time)
    ended_s: float | None = None

    @property
    def arms_in_use(self) -> tuple[Arm, ...]:
        return (self.control, self.treatment) if self.state == "running" else (self.treatment,)

    def arm_of(self, user: int) -> int:
        """Return the user's arm, by a hash. Raising the share moves nobody out of the treatment."""
        digest = hashlib.blake2b(f"{self.number} {user}".encode(), digest_size=8).digest()
        return TREATMENT if int.from_bytes(digest) < self.share * (1 << 64) else CONTROL

    def overlaps(self, other: "Experiment") -> bool:
        """Whether some request could be in both experiments."""
        if self.task != other.task:
            return False
        both = product(self.pairs or ["*-*"], other.pairs or ["*-*"])
        return any(_pairs_overlap(ours, theirs) for ours, theirs in both)


def _pairs_overlap(first: str, second: str) -> bool:
    languages = zip(first.split("-"), second.split("-"), strict=True)
    return all(ours == theirs or "*" in (ours, theirs) for ours, theirs in languages)


def _is_about(objective: str, task: Task) -> bool:
    return not set(APIS[task]).isdisjoint(Objective.parse(objective).apis)


def check_name(name: str) -> None:
    """Raise `InputError` unless this can be an experiment's name."""
    if not re.fullmatch(NAME, name):
        raise InputError(
            "An experiment's name is up to 64 lower-case letters, digits, dots, dashes and "
            "underscores, and starts with a letter or a digit."
        )


class _ExperimentFile(StrictModel):
    version: Literal[1] = 1
    experiments: tuple[Experiment, ...]


class ExperimentStore:
    """The experiments of one home, in a JSON file that its servers and commands share.

    Every method blocks.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.path = settings.home / EXPERIMENTS_FILE
        self.candidates = settings.home / "candidates"  # model files that an arm may name

    def read(self) -> list[Experiment]:
        """Return every experiment, in the order in which they were last started or ended."""
        try:
            stored = _ExperimentFile.model_validate_json(self.path.read_text("utf-8-sig"))
            return list(stored.experiments)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            cause = describe_os_error(error)
        except UnicodeError:
            cause = "it is not UTF-8"
        except ValidationError as error:
            invalid = describe_invalid(error)
            cause = "it is from a newer quickturn" if invalid.name == "version" else str(invalid)
        raise StoreError(f"Cannot read {self.path}: {cause}.")

    def find(self, name: str) -> Experiment:
        """Return the experiment with this name, or raise `InputError`."""
        return _pop({each.name: each for each in self.read()}, name)

    def start(self, name: str, design: Design) -> Experiment:
        """Start an experiment, in place of any that has its name.

        If that one is running with the same arms, it is updated instead and keeps its results.
        """
        check_name(name)
        with self._changing() as experiments:
            old = experiments.pop(name, None)
            if old and old.state == "promoted":
                raise InputError(f"{name} is promoted. Use another name, or stop it first.")
            if old and old.state == "running" and _has_same_arms(old, design):
                fields = _updated_fields(old, design)
            else:
                fields = dict(design) | {"name": name}
            new = Experiment(**self._with_defaults(fields))
            self.resolved(new)  # refuses a model or a remote that the server lacks
            for other in experiments.values():
                if other.state == "running" and other.overlaps(new):
                    raise InputError(
                        f"The experiment {other.name!r} is running on the same requests. "
                        "Stop or promote it first."
                    )
            if len(experiments) >= MAX_EXPERIMENTS:
                raise LimitError(f"There are {MAX_EXPERIMENTS} experiments. Remove some first.")
            experiments[name] = new
        return new

    def end(self, name: str, state: State) -> Experiment:
        """Mark an experiment as promoted or stopped."""
        with self._changing() as experiments:
            old = _pop(experiments, name)
            experiments[name] = _ended(old, state, None)
        return experiments[name]

    def roll_back(self, experiment: Experiment, reason: str) -> None:
        """Mark an experiment as rolled back, unless it has been changed since it was judged."""
        with self._changing() as experiments:
            if experiments.get(experiment.name) == experiment:
                experiments[experiment.name] = _ended(experiment, "rolled_back", reason)

    def remove(self, name: str) -> None:
        """Forget an experiment, whatever its state."""
        with self._changing() as experiments:
            _pop(experiments, name)

    def candidate(self, name: str) -> Path:
        """Return where the candidate model with this name is kept."""
        return self.candidates / f"{name}.gguf"

    def models(self, task: Task) -> dict[str, str]:
        """Map each model that an arm may name to the id or path to load. None needs a download."""
        store = ModelStore(self._settings)
        cached = store.cached("chat")
        if task != "chat":
            cached = cached + store.cached(task)
        files = {file.stem: str(file) for file in sorted(self.candidates.glob("*.gguf"))}
        return {model: model for model in cached} | files

    def resolved(self, experiment: Experiment) -> Experiment:
        """Return the experiment with each model's name replaced by the id or path to load.

        Raises `InputError` if an arm in use names a model or a remote that the server lacks.
        """
        arms = {"treatment": self._resolved_arm(experiment.treatment, experiment.task)}
        if experiment.state == "running":
            arms["control"] = self._resolved_arm(experiment.control, experiment.task)
        return experiment.model_copy(update=arms)

    def _resolved_arm(self, arm: Arm, task: Task) -> Arm:
        remotes = [server.label for server in self._settings.remote if task in server.tasks]
        if arm.remote and arm.remote not in remotes:
            raise _unlisted("remote", f"the settings have for {task}", remotes)
        if arm.policy not in (None, "local") and not remotes:
            raise InputError(
                f"The policy {arm.policy!r} needs a remote for {task} in the settings."
            )
        if not arm.model:
            return arm
        models = self.models(task)
        if arm.model not in models:
            where = f"is in the cache or in {self.candidates.name}/"
            raise _unlisted("model", where, list(models))
        return arm.model_copy(update={"model": models[arm.model]})

    def _with_defaults(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Fill in the share and the objectives. Any objective makes the experiment a canary."""
        if not (fields["canary"] or fields["objectives"]):
            return fields | {"share": fields["share"] or SPLIT_SHARE}
        usual = [text for text in self._settings.objectives if _is_about(text, fields["task"])]
        return fields | {
            "canary": True,
            "share": fields["share"] or CANARY_SHARE,
            "objectives": fields["objectives"] or usual[:MAX_OBJECTIVES] or DEFAULT_OBJECTIVES,
        }

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Experiment]]:
        """Lock the file, yield its experiments by name, and write them back."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self.path.with_suffix(".lock"), _LOCK_WAIT_S):
                experiments = {each.name: each for each in self.read()}
                yield experiments
                stored = _ExperimentFile(experiments=tuple(experiments.values()))
                with replacing(self.path) as file:
                    file.write(stored.model_dump_json(indent=2, exclude_none=True).encode())
        except OSError as error:
            cause = describe_os_error(error) if error.strerror else "another process holds it"
            raise StoreError(f"Cannot change {self.path}: {cause}.") from None


def _has_same_arms(old: Experiment, design: Design) -> bool:
    names = ("task", "pairs", "control", "treatment")
    return all(getattr(old, name) == getattr(design, name) for name in names)


def _updated_fields(old: Experiment, design: Design) -> dict[str, Any]:
    """Return a running experiment's fields, with those that the design sets explicitly."""
    fields = dict(old) | {name: getattr(design, name) for name in design.model_fields_set}
    if not fields["canary"]:
        fields["objectives"] = design.objectives
    return fields


def _pop(experiments: dict[str, Experiment], name: str) -> Experiment:
    if name not in experiments:
        raise InputError(f"There is no experiment {name[:80]!r}.", code="not_found")
    return experiments.pop(name)


def _ended(experiment: Experiment, state: State, reason: str | None) -> Experiment:
    ended_s = experiment.ended_s or time.time()
    return experiment.model_copy(update={"state": state, "reason": reason, "ended_s": ended_s})


def _unlisted(kind: str, where: str, listed: list[str]) -> InputError:
    """Refuse an arm's name without repeating it, as it may be an address with a key in it."""
    return InputError(f"An arm can only name a {kind} that {where}: {', '.join(listed) or 'none'}.")


def offer(
    settings: Settings,
    gguf: Path,
    name: str,
    *,
    pair: tuple[str, str] | None = None,
    share: float = CANARY_SHARE,
) -> Experiment:
    """Start a canary of a model file, for chat or else for translating `pair`."""
    check_name(name)
    store = ExperimentStore(settings)
    try:
        design = Design(
            task="translation" if pair else "chat",
            pairs=("-".join(map(base_code, pair)),) if pair else (),
            treatment=Arm(),
            canary=True,
            share=share,
        )
    except ValidationError as error:
        invalid = describe_invalid(error)
        raise InputError(f"Bad {invalid.path[0]}: {invalid.cause}.") from None
    treatment = Arm(model=add_candidate(store, gguf, name))
    return store.start(name, design.model_copy(update={"treatment": treatment}))


def add_candidate(store: ExperimentStore, gguf: Path, name: str) -> str:
    """Copy a model file among the store's candidates, and return the name that an arm gives it.

    The name ends in a digest, so that no cache takes a newer model for an older one.
    """
    try:
        with gguf.open("rb") as source:
            if source.read(4) != b"GGUF":
                raise InputError(f"{gguf} is not a GGUF file.")
            listed = f"{name}-{hashlib.file_digest(source, 'sha256').hexdigest()[:8]}"
            if not store.candidate(listed).exists():
                store.candidates.mkdir(mode=0o700, parents=True, exist_ok=True)
                source.seek(0)
                with replacing(store.candidate(listed)) as copy:
                    shutil.copyfileobj(source, copy)
    except OSError as error:
        raise InputError(f"Cannot copy {gguf}: {describe_os_error(error)}.") from None
    return listed
