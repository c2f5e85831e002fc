"""A probe's results: as JSON, judged against objectives, and as a table."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, TypeAdapter
from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from quickturn.lab.statistics import RANKS, Summary, difference, summarise
from quickturn.runtime.errors import InputError, describe_os_error
from quickturn.runtime.objectives import FAILED_PERCENT, Objective
from quickturn.runtime.record import Api
from quickturn.text.encoding import decode_text

EndpointKind: TypeAlias = Literal[
    "chat", "transcription", "speech", "realtime", "libretranslate", "deepl"
]

# The times that each kind of probe takes. The first is the headline: what a user waits for.
MEASURES: dict[EndpointKind, tuple[str, ...]] = {
    "chat": ("ttft_ms", "tpot_ms", "jitter_ms", "longest_gap_ms", "total_ms"),
    "transcription": ("total_ms",),
    "speech": ("first_audio_ms", "total_ms"),
    "realtime": ("voice_to_voice_ms", "first_sound_ms", "session_ms"),
    "libretranslate": ("total_ms",),
    "deepl": ("total_ms",),
}
SETUP = ("dns_ms", "connect_ms", "tls_ms")  # the times of opening a connection
COUNTS: dict[EndpointKind, tuple[str, ...]] = {
    "chat": ("tokens", "stalls"),
    "speech": ("stalls",),
    "realtime": ("cut_off", "fillers", "stalls"),
}
# What a quickturn server's traces call each kind.
TRACED_APIS: dict[EndpointKind, Api] = {
    "chat": Api.CHAT,
    "transcription": Api.TRANSCRIPTION,
    "speech": Api.SPEECH,
    "realtime": Api.VOICE,
    "libretranslate": Api.TRANSLATION,
    "deepl": Api.TRANSLATION,
}
MAX_CONCURRENCY = 1000
_DETAIL_CHARACTERS = 300

_HEADLINE = "wait_ms"  # in an objective, it stands for each kind's first measure
_RANK = r"p(\d\d?(?:\.\d+)?)"
_FIELD = re.compile(r"(?P<name>[a-z_ ]*?) ?(?P<limit>\d+(?:\.\d+)?) ?(?P<unit>ms|s|%)?")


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
    """The samples from one endpoint under one load on one network."""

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
    def title(self) -> str:
        """The URL, with the model and the conditions in brackets."""
        details = f"{self.model}, {self.conditions}" if self.model else self.conditions
        return f"{self.url} ({details})"

    @property
    def conditions(self) -> str:
        """The load and the network in words, such as "4 at a time, over 4g"."""
        if self.rate_per_s:
            load = f"{self.rate_per_s:g} a second"
        else:
            load = f"{self.concurrency} at a time"
        return load if self.network == "none" else f"{load}, over {self.network}"

    @property
    def headline(self) -> str:
        """The name of the measure that a user waits for."""
        return MEASURES[self.kind][0]

    @property
    def failures(self) -> Counter[str]:
        return Counter(sample.failure for sample in self.samples if sample.failure)

    @property
    def stages(self) -> list[str]:
        """Every stage that the server reported, in order of first appearance."""
        return list(dict.fromkeys(stage for sample in self.samples for stage in sample.server_ms))

    @property
    def outside_server_ms(self) -> list[float]:
        """The part of each wait that a quickturn server did not see: the network, mostly."""
        first = "first_sound_ms" if self.kind == "realtime" else self.headline
        outside_ms = []
        for sample in self.samples:
            has_both_times = sample.traced and first in sample.ms and "total" in sample.server_ms
            if has_both_times and not sample.counts.get("fillers"):
                outside_ms.append(max(sample.ms[first] - sample.server_ms["total"], 0))
        return outside_ms

    def values(self, measure: str) -> list[float]:
        """Return a measure from each request, or each connection, that has it."""
        rows = self.connections if measure in SETUP else [sample.ms for sample in self.samples]
        return [row[measure] for row in rows if measure in row]

    def stage_values(self, stage: str) -> list[float]:
        """Return a stage's time in each request for which the server reported any stages."""
        return [sample.server_ms.get(stage, 0) for sample in self.samples if sample.server_ms]

    def count(self, name: str) -> int:
        """Return the total of one of `COUNTS` over the run."""
        return sum(sample.counts.get(name, 0) for sample in self.samples)

    def to_dict(self) -> dict[str, Any]:
        """Return the saved form: the run's fields, then its statistics, then every sample."""
        fields = self.model_dump()
        connections = fields.pop("connections")
        samples = fields.pop("samples")
        failed = self.failures.total()
        completed = len(self.samples) - failed
        return {
            **fields,
            "requests": len(self.samples),
            "completed": completed,
            "failed": failed,
            "failures": dict(self.failures),
            "completed_per_s": completed / self.duration_s if self.duration_s else 0,
            **{name: self.count(name) for name in COUNTS.get(self.kind, ())},
            **{name: _summary(self.values(name)) for name in (*MEASURES[self.kind], *SETUP)},
            "server_ms": {stage: _summary(self.stage_values(stage)) for stage in self.stages},
            "outside_server_ms": _summary(self.outside_server_ms),
            "connections": connections,
            "samples": samples,
        }


def _summary(values: Sequence[float]) -> dict[str, Any]:
    summary = summarise(values)
    return asdict(summary) if summary else {"count": 0} | {f"p{rank}": None for rank in RANKS}


def to_json(runs: Sequence[ProbeRun]) -> str:
    """Serialise runs to three decimals. One is the whole object, and several go under `runs`."""
    saved = [run.to_dict() for run in runs]
    exact = json.dumps(saved[0] if len(runs) == 1 else {"runs": saved})
    rounded = json.loads(exact, parse_float=lambda text: round(float(text), 3))
    return json.dumps(rounded, indent=2)


def read_runs(path: Path) -> list[ProbeRun]:
    """Read a file of what `to_json` gives."""
    try:
        saved = json.loads(decode_text(path.read_bytes(), str(path)))
        return TypeAdapter(list[ProbeRun]).validate_python(saved.get("runs") or [saved])
    except OSError as error:
        raise InputError(f"Cannot read {path}: {describe_os_error(error)}.") from None
    except (ValueError, AttributeError, RecursionError):
        raise InputError(f"{path} is not the JSON that `quickturn probe` writes.") from None


def printable(text: str, secret: str | None = None) -> str:
    """Make a server's words safe to show and share: one short line, without `secret`."""
    if secret:
        text = text.replace(secret, "[key]")
    line = " ".join(text.split())
    return "".join(filter(str.isprintable, line[:_DETAIL_CHARACTERS]))


@dataclass(frozen=True)
class ProbeObjective(Objective):
    """An objective of `--fail-over`. Its column is one of a probe's measures."""

    @classmethod
    def for_kinds(cls, text: str, kinds: set[EndpointKind]) -> Self:
        """Parse an objective, and refuse it unless every one of these kinds measures it.

        It is written as the server's objectives are, or by a field's name: `tpot_ms.p99=40`.
        """
        try:
            parsed = Objective.parse(text)
        except ValueError:
            parsed = _parse_field_objective(text)
        else:
            if "sound" in text.lower() and kinds == {"realtime"}:
                return cls(text, (), "first_sound_ms", parsed.rank, parsed.limit)
        for kind in kinds:
            measures = (*MEASURES[kind], *SETUP)
            if parsed.column not in (None, _HEADLINE, *measures):
                names = ", ".join(measures)
                raise InputError(f"--fail-over '{text}': a {kind} probe measures only {names}.")
        return cls(text, (), parsed.column, parsed.rank, parsed.limit)

    def why_missed(self, run: ProbeRun) -> str | None:
        """Return how a run misses the objective, or None if it meets it."""
        if not self.column:
            errors = self.evaluate([FAILED_PERCENT if each.failure else 0 for each in run.samples])
            return f"{errors.value:.3g}% of the requests failed" if errors.missed else None
        measure = run.headline if self.column == _HEADLINE else self.column
        outcome = self.evaluate(run.values(measure))
        if not outcome.count:
            return f"no request gave a {measure}"
        return f"{measure} p{self.rank:g} is {outcome.value:.1f}" if outcome.missed else None


def _parse_field_objective(text: str) -> Objective:
    """Read a field's name, a percentile (95 if there is none) and a limit, in any punctuation."""
    ranks = re.findall(_RANK, text.lower())
    words = re.sub(rf"{_RANK}(_ms)?|[<>=:]|\bunder\b|\.(?!\d)", " ", text.lower())
    found = _FIELD.fullmatch(" ".join(words.split()))
    if found and len(ranks) < 2:
        name = "_".join(found["name"].replace("_", " ").split()).removesuffix("_ms")
        rank = float(ranks[0]) if ranks else 95
        limit = float(found["limit"])
        is_about_errors = name in ("errors", "failures")
        if is_about_errors and found["unit"] == "%":
            return Objective(text, (), None, rank, limit)
        if not is_about_errors and found["unit"] != "%":
            limit_ms = limit * 1000 if found["unit"] == "s" else limit
            return Objective(text, (), f"{name}_ms" if name else _HEADLINE, rank, limit_ms)
    raise InputError(
        f"--fail-over '{text}' is not like 'p95 first token under 500 ms', 'tpot_ms.p99=40' "
        "or 'errors under 1%'."
    )


def misses(objectives: list[ProbeObjective], run: ProbeRun) -> list[str]:
    """Return a sentence for each objective that a run misses.

    Failed requests have no times, so none may fail unless an objective says how many can.
    """
    if objectives and all(objective.column for objective in objectives):
        objectives = [*objectives, ProbeObjective("no errors", (), None, 0, 0)]
    sentences = []
    for objective in objectives:
        if why := objective.why_missed(run):
            sentences.append(f"Missed '{objective.text}': {why}.")
    return sentences


_TITLES = {
    "ttft_ms": "First token",
    "tpot_ms": "Per token",
    "jitter_ms": "Jitter",
    "longest_gap_ms": "Longest gap",
    "total_ms": "Total",
    "first_audio_ms": "First audio",
    "voice_to_voice_ms": "Voice to voice",
    "first_sound_ms": "First sound",
    "session_ms": "Call set-up",
    "dns_ms": "DNS",
    "connect_ms": "Connect",
    "tls_ms": "TLS",
}
_NOTICEABLE_LAG_MS = 5
_LEAST_STAGE_MS = 0.5
_FEWEST_FOR_INTERVAL = 6  # below this, even the median has none


def show(runs: Sequence[ProbeRun]) -> Iterator[RenderableType]:
    """Yield each run's outcome, a table of their percentiles, and how each differs from #1."""
    labels = [f"#{number} " for number in range(1, len(runs) + 1)] if len(runs) != 1 else [""]
    for label, run in zip(labels, runs, strict=True):
        yield Text(f"{label}{run.title}", "bold")
        yield from _outcome(run)
    if not any(run.values(run.headline) for run in runs):
        return
    table = Table("ms", "n", "p50", "p90", "p95", "p99", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for title, values_by_run in _rows(runs):
        for label, values in zip(labels, values_by_run, strict=True):
            if summary := summarise(values):
                table.add_row(Text(f"{title} {label}".rstrip()), *_cells(summary, title))
    yield table
    yield Text("Under a figure is its 95% confidence interval. A ? needs more requests.", "dim")
    for label, run in zip(labels[1:], runs[1:], strict=True):
        yield from _comparison(runs[0], run, label)


def _outcome(run: ProbeRun) -> Iterator[Text]:
    completed = len(run.samples) - run.failures.total()
    line = f"  {completed} of {len(run.samples)} completed in {run.duration_s:.1f} s"
    if completed:
        line += f" ({completed / run.duration_s:.3g} a second)"
        for name in COUNTS.get(run.kind, ()):
            line += f", {name.replace('_', ' ')} {run.count(name)}"
    yield Text(line)
    for name, count in run.failures.most_common():
        detail = next(sample.detail for sample in run.samples if sample.failure == name)
        yield Text(f"  {count} failed, {name}: {detail}", "red")
    if completed and run.client_lag_ms > _NOTICEABLE_LAG_MS:
        lag = f"{run.client_lag_ms:.0f} ms"
        warning = f"  This machine is busy: the probe's clock was read up to {lag} late."
        yield Text(warning, "yellow")


def _rows(runs: Sequence[ProbeRun]) -> Iterator[tuple[str, list[list[float]]]]:
    """Yield the title of each measure and stage, with each run's values for it."""
    measures = [measure for run in runs for measure in MEASURES[run.kind]]
    for measure in dict.fromkeys([*measures, *SETUP]):
        yield _TITLES[measure], [run.values(measure) for run in runs]
    stages = [stage for run in runs for stage in run.stages]
    for stage in dict.fromkeys(stages):
        values_by_run = [run.stage_values(stage) if stage in run.stages else [] for run in runs]
        if any(ms >= _LEAST_STAGE_MS for values in values_by_run for ms in values):
            yield f"Server: {stage}", values_by_run
    yield "Outside server", [run.outside_server_ms for run in runs]


def _cells(summary: Summary, title: str) -> Iterator[Text]:
    decimals = 1 if summary.p50 < 100 else 0

    def number(ms: float | None) -> str:
        return "?" if ms is None else f"{ms:.{decimals}f}"

    yield Text(str(summary.count))
    for name, (low, high) in summary.ci95.items():
        cell = Text(number(getattr(summary, name)))
        if summary.count >= _FEWEST_FOR_INTERVAL and not title.startswith("Server"):
            cell.append(f"\n{number(low)}–{number(high)}", "dim")
        yield cell


def _comparison(first: ProbeRun, run: ProbeRun, label: str) -> Iterator[Text]:
    before = first.values(run.headline)
    after = run.values(run.headline)
    if min(len(before), len(after)) < _FEWEST_FOR_INTERVAL:
        return
    change = difference(before, after)
    verdict = "no clear difference"
    if change.excludes_zero:
        verdict = "slower" if change.value > 0 else "faster"
    yield Text(
        f"{label}against #1, {_TITLES[run.headline].lower()} p50: {change.value:+.1f} ms "
        f"({change.low:+.1f} to {change.high:+.1f}), {verdict}."
    )
