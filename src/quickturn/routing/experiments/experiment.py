"""An experiment and its store."""

import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from filelock import FileLock
from pydantic import AfterValidator, Field, ValidationError, model_validator

from quickturn.models.store import ModelStore
from quickturn.runtime.errors import InputError, LimitError, StoreError
from quickturn.runtime.files import replacing
from quickturn.runtime.remotes import Pairs, RemoteName, StreamPolicy, StrictModel, Task
from quickturn.runtime.settings import Settings
from quickturn.runtime.spans import random_id
from quickturn.runtime.telemetry.objectives import Objective
from quickturn.runtime.telemetry.record import Api

ARMS = ("control", "treatment")
NAME = r"[a-z0-9][a-z0-9._-]{0,63}"
APIS: dict[Task, tuple[Api, ...]] = {
    "chat": (Api.CHAT, Api.TYPED, Api.VOICE),
    "translation": (Api.TRANSLATION,),
}
SPLIT_SHARE, CANARY_SHARE = 0.5, 0.1

State: TypeAlias = Literal["running", "promoted", "stopped", "rolled_back"]


class Arm(StrictModel):
    """What it leaves out is as in the settings. Names only select among what the server has."""

    policy: StreamPolicy | None = None
    remote: RemoteName | None = None
    model: str | None = Field(default=None, min_length=1, max_length=255)
    budget_ms: float | None = Field(default=None, gt=0, le=600_000)
    hedge_ms: float | None = Field(default=None, ge=0, le=600_000)
    temperature: float | None = Field(default=None, ge=0, le=2)

    def over(self, earlier: "Arm") -> "Arm":
        """A model or a remote that is named should answer, unless a policy says otherwise."""
        given = self.model_dump(exclude_none=True)
        if not self.policy and (self.remote or self.model):
            given["policy"] = None if self.remote else "local"
        return earlier.model_copy(update=given)


class Design(StrictModel):
    task: Task = "chat"
    pairs: Pairs = ()
    control: Arm = Arm()
    treatment: Arm
    canary: bool = False
    share: float | None = Field(default=None, gt=0, le=1)  # of the users, for the treatment
    objectives: tuple[Annotated[str, AfterValidator(lambda t: Objective.parse(t).text)], ...] = (
        Field(default=(), max_length=16)
    )

    @model_validator(mode="after")
    def _fits_its_task(self) -> Self:
        if self.pairs and self.task == "chat":
            raise ValueError("pairs are for the task 'translation'")
        arms = self.control, self.treatment
        if self.task == "translation" and any(arm.temperature is not None for arm in arms):
            raise ValueError("a temperature is for the task 'chat'")
        if other := [text for text in self.objectives if not concerns(text, self.task)]:
            raise ValueError(f"the objective {other[0]!r} is not about {self.task}")
        return self


class Experiment(Design):
    name: str = Field(pattern=f"^{NAME}$")
    share: float = Field(gt=0, le=1)
    # Its rows in the trace store hold this, and it deals the users anew for each experiment.
    number: int = Field(default_factory=lambda: random_id(32), ge=1, lt=1 << 32)
    state: State = "running"
    reason: str | None = None
    started_s: float = Field(default_factory=time.time)
    ended_s: float | None = None

    @property
    def arms_in_use(self) -> tuple[Arm, ...]:
        return (self.control, self.treatment) if self.state == "running" else (self.treatment,)

    def arm_of(self, user: int) -> int:
        """Raising the share moves nobody out of the treatment."""
        digest = hashlib.blake2b(f"{self.number} {user}".encode(), digest_size=8).digest()
        return int(int.from_bytes(digest) < self.share * (1 << 64))

    def overlaps(self, other: "Experiment") -> bool:
        return self.task == other.task and any(
            all(a == b or "*" in (a, b) for a, b in zip(x.split("-"), y.split("-"), strict=True))
            for x in self.pairs or ["*-*"]
            for y in other.pairs or ["*-*"]
        )


def concerns(objective: str, task: Task) -> bool:
    return not set(APIS[task]).isdisjoint(Objective.parse(objective).apis)


MAX_EXPERIMENTS = 100
DEFAULT_OBJECTIVES = ("p95 wait under 1 s", "errors under 1%")
_LOCK_WAIT_S = 10


class _Stored(StrictModel):
    version: Literal[1] = 1
    experiments: tuple[Experiment, ...]


class ExperimentStore:
    """Every method blocks."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.path, self.candidates = (
            settings.home / "experiments.json",
            settings.home / "candidates",
        )

    def read(self) -> list[Experiment]:
        """In the order in which they were last started or promoted."""
        try:
            return [*_Stored.model_validate_json(self.path.read_text("utf-8-sig")).experiments]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            cause = str(error.strerror).lower()
        except UnicodeError:
            cause = "it is not UTF-8"
        except ValidationError as error:
            problem = error.errors()[0]
            cause = f"{'.'.join(map(str, problem['loc']))} {problem['msg']}".strip()
            cause = "it is from a newer quickturn" if problem["loc"] == ("version",) else cause
        raise StoreError(f"Cannot read {self.path}: {cause}.")

    def find(self, name: str) -> Experiment:
        return _take({each.name: each for each in self.read()}, name)

    def models(self, task: Task) -> dict[str, str]:
        """The models that an arm may name, each with what to load: none needs a download."""
        store = ModelStore(self._settings)
        cached = store.cached("chat") + (store.cached(task) if task != "chat" else [])
        files = {file.stem: str(file) for file in sorted(self.candidates.glob("*.gguf"))}
        return dict(zip(cached, cached, strict=True)) | files

    def resolved(self, experiment: Experiment) -> Experiment:
        """With each model's name replaced by what to load. It refuses what is not listed."""
        changed = {"treatment": self._resolved(experiment.treatment, experiment.task)}
        if experiment.state == "running":
            changed["control"] = self._resolved(experiment.control, experiment.task)
        return experiment.model_copy(update=changed)

    def start(self, name: str, design: Design) -> Experiment:
        """With the same arms, a running one keeps its results, and whatever is not given anew."""
        check_name(name)
        with self._changing() as experiments:
            old, fields = experiments.pop(name, None), dict(design) | {"name": name}
            if old and old.state == "promoted":
                raise InputError(f"{name} is promoted. Use another name, or stop it first.")
            same = {"task", "pairs", "control", "treatment"}
            if old and old.state == "running" and all(getattr(old, f) == fields[f] for f in same):
                fields = dict(old) | {field: fields[field] for field in design.model_fields_set}
                if not fields["canary"]:
                    fields["objectives"] = design.objectives
            self.resolved(new := Experiment(**self._with_defaults(fields)))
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
        with self._changing() as experiments:
            old = _take(experiments, name)
            experiments[name] = _ended(old, state, None)
        return experiments[name]

    def roll_back(self, experiment: Experiment, reason: str) -> None:
        """Unless it has been changed since it was judged."""
        with self._changing() as experiments:
            if experiments.get(experiment.name) == experiment:
                experiments[experiment.name] = _ended(experiment, "rolled_back", reason)

    def remove(self, name: str) -> None:
        with self._changing() as experiments:
            _take(experiments, name)

    def candidate(self, name: str) -> Path:
        return self.candidates / f"{name}.gguf"

    def _with_defaults(self, fields: dict[str, Any]) -> dict[str, Any]:
        is_canary = bool(fields["canary"] or fields["objectives"])
        own = [text for text in self._settings.objectives if concerns(text, fields["task"])]
        return fields | {
            "canary": is_canary,
            "share": fields["share"] or (CANARY_SHARE if is_canary else SPLIT_SHARE),
            "objectives": (fields["objectives"] or own[:16] or DEFAULT_OBJECTIVES)
            if is_canary
            else (),
        }

    def _resolved(self, arm: Arm, task: Task) -> Arm:
        remotes = [server.label for server in self._settings.remote if task in server.tasks]
        if arm.remote and arm.remote not in remotes:
            raise _unlisted("remote", f"the settings have for {task}", remotes)
        if arm.policy not in (None, "local") and not remotes:
            raise InputError(
                f"The policy {arm.policy!r} needs a remote for {task} in the settings."
            )
        if not arm.model:
            return arm
        if arm.model not in (models := self.models(task)):
            raise _unlisted("model", f"is in the cache or in {self.candidates.name}/", [*models])
        return arm.model_copy(update={"model": models[arm.model]})

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Experiment]]:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self.path.with_suffix(".lock"), _LOCK_WAIT_S):
                yield (experiments := {each.name: each for each in self.read()})
                stored = _Stored(experiments=tuple(experiments.values()))
                with replacing(self.path) as file:
                    file.write(stored.model_dump_json(indent=2, exclude_none=True).encode())
        except OSError as error:
            cause = str(error.strerror or "another process holds it").lower()
            raise StoreError(f"Cannot change {self.path}: {cause}.") from None


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise InputError(
            "An experiment's name is up to 64 lower-case letters, digits, dots, dashes and "
            "underscores, and starts with a letter or a digit."
        )


def _take(experiments: dict[str, Experiment], name: str) -> Experiment:
    if name not in experiments:
        raise InputError(f"There is no experiment {name[:80]!r}.", code="not_found")
    return experiments.pop(name)


def _ended(experiment: Experiment, state: State, reason: str | None) -> Experiment:
    ended_s = experiment.ended_s or time.time()
    return experiment.model_copy(update={"state": state, "reason": reason, "ended_s": ended_s})


def _unlisted(kind: str, where: str, listed: list[str]) -> InputError:
    """The name is not repeated, as someone may have tried an address with a key in it."""
    return InputError(f"An arm can only name a {kind} that {where}: {', '.join(listed) or 'none'}.")
