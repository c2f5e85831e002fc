"""The experiments of one `home`, in a file that its servers and commands share."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import ValidationError

from quickturn.models.store import ModelStore
from quickturn.routing.experiments.experiment import (
    CANARY_SHARE,
    NAME,
    SPLIT_SHARE,
    Arm,
    Design,
    Experiment,
    State,
    concerns,
)
from quickturn.runtime.errors import InputError, LimitError, StoreError
from quickturn.runtime.files import replacing
from quickturn.runtime.remotes import StrictModel, Task
from quickturn.runtime.settings import Settings

MAX_EXPERIMENTS = 100
DEFAULT_OBJECTIVES = ("p95 wait under 1 s", "errors under 1%")
_LOCK_WAIT_S = 10


class _Stored(StrictModel):
    version: Literal[1] = 1
    experiments: tuple[Experiment, ...]


class Book:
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
