"""What an experiment is: two arms, a share of the users, and what rolls it back."""

import hashlib
import time
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, model_validator

from quickturn.runtime.remotes import Pairs, RemoteName, StreamPolicy, StrictModel, Task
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
