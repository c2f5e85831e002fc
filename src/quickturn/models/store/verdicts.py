"""What this machine has learnt about each model, so that the next start need not learn it again."""

import hashlib
import platform
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from quickturn.models.store.cache import slot_name
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing


class SelfCheckResult(BaseModel, frozen=True):
    outcome: Literal["passed", "failed", "unreachable"]
    cost: float = 0.0
    reason: str = ""
    time_s: float = Field(default_factory=lambda: time.time())


class SelfCheckResults:
    def __init__(self, root: Path, cores: int, provider: str = "auto") -> None:
        self._root = root / "verdicts"
        # Not the host name: a container gets a new one at every start.
        machine = f"{platform.machine()} {_processor()} {cores}"
        machine += f" {provider}" * (provider != "auto")
        self._file = f"{hashlib.sha256(machine.encode()).hexdigest()[:12]}.json"

    def get(self, model_id: str) -> SelfCheckResult | None:
        with suppress(OSError, ValidationError):
            return SelfCheckResult.model_validate_json(self._path(model_id).read_bytes())
        return None

    def put(self, model_id: str, verdict: SelfCheckResult) -> None:
        path = self._path(model_id)
        with suppress(OSError, InputError):  # a read-only cache still serves its models
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(verdict.model_dump_json().encode())

    def forget(self, model_id: str) -> None:
        for path in self._path(model_id).parent.glob("*.json"):
            with suppress(OSError):
                path.unlink()

    def _path(self, model_id: str) -> Path:
        return self._root / slot_name(model_id) / self._file


def _processor() -> str:
    try:
        name = re.search(r"(model name|CPU part).*", Path("/proc/cpuinfo").read_text())
    except OSError:
        return platform.processor()
    return name[0] if name else ""
