"""What a probe measured."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter

from quickturn.lab.statistics import RANKS, summarise
from quickturn.runtime.errors import InputError
from quickturn.runtime.telemetry.objectives import Objective
from quickturn.text.encoding import decode_text

EndpointKind: TypeAlias = Literal[
    "chat", "transcription", "speech", "realtime", "libretranslate", "deepl"
]

# The first is what a user waits for.
MEASURES: dict[EndpointKind, tuple[str, ...]] = {
    "chat": ("ttft_ms", "tpot_ms", "jitter_ms", "longest_gap_ms", "total_ms"),
    "transcription": ("total_ms",),
    "speech": ("first_audio_ms", "total_ms"),
    "realtime": ("voice_to_voice_ms", "first_sound_ms", "session_ms"),
    "libretranslate": ("total_ms",),
    "deepl": ("total_ms",),
}
SETUP = ("dns_ms", "connect_ms", "tls_ms")
COUNTS: dict[EndpointKind, tuple[str, ...]] = {
    "chat": ("tokens", "stalls"),
    "speech": ("stalls",),
    "realtime": ("cut_off", "fillers", "stalls"),
}


class ProbeSample(BaseModel):
    """One request or turn. One that failed has no times."""

    model_config = ConfigDict(allow_inf_nan=False)

    trace_id: str
    due_s: float  # since the start of the run
    ms: dict[str, float] = {}
    counts: dict[str, int] = {}
    server_ms: dict[str, float] = {}  # the server's own account, by stage
    traced: bool = False  # whether a quickturn server has a trace of it
    failure: str | None = None
    detail: str | None = None


class ProbeRun(BaseModel):
    """One endpoint under one load on one network."""

    model_config = ConfigDict(allow_inf_nan=False)

    version: Literal[1] = 1  # of the saved form
    url: str
    kind: EndpointKind
    model: str | None = None
    network: str = "none"
    concurrency: int | None = None
    rate_per_s: float | None = None
    started_at: float = 0  # Unix time
    duration_s: float = 0
    client_lag_ms: float = 0  # how late the probe's own timers ran, at p95
    connections: list[dict[str, float]] = []  # the set-up times of each one that was opened
    samples: list[ProbeSample]

    @property
    def headline(self) -> str:
        return MEASURES[self.kind][0]

    @property
    def failures(self) -> Counter[str]:
        return Counter(sample.failure for sample in self.samples if sample.failure)

    @property
    def stages(self) -> list[str]:
        return list(dict.fromkeys(stage for sample in self.samples for stage in sample.server_ms))

    @property
    def outside_server_ms(self) -> list[float]:
        """The part of the wait that a quickturn server did not see: the network, mostly."""
        first = "first_sound_ms" if self.kind == "realtime" else self.headline
        return [
            max(sample.ms[first] - sample.server_ms["total"], 0)
            for sample in self.samples
            if sample.traced and not sample.counts.get("fillers")
            if first in sample.ms and "total" in sample.server_ms
        ]

    def values(self, measure: str) -> list[float]:
        rows = self.connections if measure in SETUP else [sample.ms for sample in self.samples]
        return [row[measure] for row in rows if measure in row]

    def stage_values(self, stage: str) -> list[float]:
        return [sample.server_ms.get(stage, 0) for sample in self.samples if sample.server_ms]

    def count(self, name: str) -> int:
        return sum(sample.counts.get(name, 0) for sample in self.samples)

    def spelled(self) -> dict[str, Any]:
        stored, failed = self.model_dump(), self.failures.total()
        rows = {name: stored.pop(name) for name in ("connections", "samples")}
        completed = len(self.samples) - failed
        return {
            **stored,
            "requests": len(self.samples),
            "completed": completed,
            "failed": failed,
            "failures": dict(self.failures),
            "completed_per_s": completed / self.duration_s if self.duration_s else 0,
            **{name: self.count(name) for name in COUNTS.get(self.kind, ())},
            **{name: _spread(self.values(name)) for name in (*MEASURES[self.kind], *SETUP)},
            "server_ms": {stage: _spread(self.stage_values(stage)) for stage in self.stages},
            "outside_server_ms": _spread(self.outside_server_ms),
            **rows,
        }


def _spread(values: Sequence[float]) -> dict[str, Any]:
    summary = summarise(values)
    return asdict(summary) if summary else {"count": 0} | {f"p{rank}": None for rank in RANKS}


def to_json(runs: Sequence[ProbeRun]) -> str:
    """One run is the whole object. Several are listed under `runs`."""
    spelled = [run.spelled() for run in runs]
    exact = json.dumps(spelled[0] if len(runs) == 1 else {"runs": spelled})
    return json.dumps(json.loads(exact, parse_float=lambda text: round(float(text), 3)), indent=2)


def read_runs(path: Path) -> list[ProbeRun]:
    try:
        saved = json.loads(decode_text(path.read_bytes(), str(path)))
        return TypeAdapter(list[ProbeRun]).validate_python(saved.get("runs") or [saved])
    except OSError as error:
        raise InputError(f"Cannot read {path}: {str(error.strerror).lower()}.") from None
    except (ValueError, AttributeError, RecursionError):
        raise InputError(f"{path} is not the JSON that `quickturn probe` writes.") from None


_DETAIL_CHARACTERS = 300


def printable(text: str, secret: str | None = None) -> str:
    """A server's words, fit for a terminal and for a file that is passed around."""
    text = " ".join((text.replace(secret, "[key]") if secret else text).split())
    return "".join(filter(str.isprintable, text[:_DETAIL_CHARACTERS]))


_HEADLINE, _ERRORS = "wait_ms", "errors"
_RANK = r"p(\d\d?(?:\.\d+)?)"
_FIELD = re.compile(r"([a-z_ ]*?) ?(\d+(?:\.\d+)?) ?(ms|s|%)?")


@dataclass(frozen=True)
class ProbeObjective:
    text: str
    measure: str
    rank: float
    limit: float  # in milliseconds, or in percent

    @classmethod
    def parse(cls, text: str, kinds: set[EndpointKind]) -> Self:
        """As the server's objectives are written, or by a field's name: `tpot_ms.p99=40`."""
        try:
            said = Objective.parse(text)
            gate = cls(text, said.column or _ERRORS, said.rank, said.limit)
            if "sound" in text.lower() and kinds == {"realtime"}:
                gate = cls(text, "first_sound_ms", said.rank, said.limit)
        except ValueError:
            gate = cls._by_field(text)
        for kind in kinds:
            if gate.measure not in (_HEADLINE, _ERRORS, *MEASURES[kind], *SETUP):
                names = ", ".join((*MEASURES[kind], *SETUP))
                raise InputError(f"--fail-over '{text}': a {kind} probe measures only {names}.")
        return gate

    @classmethod
    def _by_field(cls, text: str) -> Self:
        ranks = re.findall(_RANK, text.lower())
        words = re.sub(rf"{_RANK}(_ms)?|[<>=:]|\bunder\b|\.(?!\d)", " ", text.lower())
        if len(ranks) < 2 and (found := _FIELD.fullmatch(" ".join(words.split()))):
            name = "_".join(found[1].replace("_", " ").split()).removesuffix("_ms")
            if (name in (_ERRORS, "failures")) == (found[3] == "%"):
                measure = _ERRORS if found[3] == "%" else f"{name}_ms" if name else _HEADLINE
                limit = float(found[2]) * (1000 if found[3] == "s" else 1)
                return cls(text, measure, float(ranks[0]) if ranks else 95, limit)
        raise InputError(
            f"--fail-over '{text}' is not like 'p95 first token under 500 ms', 'tpot_ms.p99=40' "
            "or 'errors under 1%'."
        )

    def missed(self, run: ProbeRun) -> str | None:
        if self.measure == _ERRORS:
            percent = 100 * run.failures.total() / max(len(run.samples), 1)
            return f"{percent:.3g}% of the requests failed" if percent > self.limit else None
        measure = run.headline if self.measure == _HEADLINE else self.measure
        if not (values := run.values(measure)):
            return f"no request gave a {measure}"
        ms = np.percentile(values, self.rank)
        return f"{measure} p{self.rank:g} is {ms:.1f}" if ms > self.limit else None


def misses(gates: list[ProbeObjective], run: ProbeRun) -> list[str]:
    """Failed requests have no times, so none may fail unless an objective says how many can."""
    if gates and all(gate.measure != _ERRORS for gate in gates):
        gates = [*gates, ProbeObjective("no errors", _ERRORS, 0, 0)]
    return [f"Missed '{gate.text}': {why}." for gate in gates if (why := gate.missed(run))]
