"""Runs side by side, for a terminal."""

from collections.abc import Iterator, Sequence
from functools import partial

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from quickturn.lab.probe.results import COUNTS, MEASURES, SETUP, ProbeRun
from quickturn.lab.statistics import Summary, difference, summarise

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
_LAG_MS, _LEAST_STAGE_MS = 5, 0.5
_FEWEST = 6  # below this, even the median has no interval


def show(runs: Sequence[ProbeRun]) -> Iterator[RenderableType]:
    labels = [f"#{number} " if len(runs) > 1 else "" for number in range(1, len(runs) + 1)]
    for label, run in zip(labels, runs, strict=True):
        yield Text(f"{label}{describe(run)}", "bold")
        yield from _outcome(run)
    if not any(run.values(run.headline) for run in runs):
        return
    table = Table("ms", "n", "p50", "p90", "p95", "p99", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for title, values in _rows(runs):
        for label, each in zip(labels, values, strict=True):
            if summary := summarise(each):
                table.add_row(Text(f"{title} {label}".rstrip()), *_cells(summary, title))
    yield table
    yield Text("Under a figure is its 95% confidence interval. A ? needs more requests.", "dim")
    for label, run in zip(labels[1:], runs[1:], strict=True):
        yield from _comparison(runs[0], run, label)


def describe(run: ProbeRun) -> str:
    return f"{run.url} ({', '.join(filter(None, (run.model, conditions(run))))})"


def conditions(run: ProbeRun) -> str:
    load = f"{run.rate_per_s:g} a second" if run.rate_per_s else f"{run.concurrency} at a time"
    return load if run.network == "none" else f"{load}, over {run.network}"


def _outcome(run: ProbeRun) -> Iterator[Text]:
    completed = len(run.samples) - run.failures.total()
    counts = [f"{name.replace('_', ' ')} {run.count(name)}" for name in COUNTS.get(run.kind, ())]
    line = f"  {completed} of {len(run.samples)} completed in {run.duration_s:.1f} s"
    if completed:
        line = ", ".join([f"{line} ({completed / run.duration_s:.3g} a second)", *counts])
    yield Text(line)
    for name, count in run.failures.most_common():
        detail = next(sample.detail for sample in run.samples if sample.failure == name)
        yield Text(f"  {count} failed, {name}: {detail}", "red")
    if completed and run.client_lag_ms > _LAG_MS:
        lag = f"{run.client_lag_ms:.0f} ms"
        yield Text(
            f"  This machine is busy: the probe's clock was read up to {lag} late.", "yellow"
        )


def _rows(runs: Sequence[ProbeRun]) -> Iterator[tuple[str, list[list[float]]]]:
    for measure in dict.fromkeys([*(name for run in runs for name in MEASURES[run.kind]), *SETUP]):
        yield _TITLES[measure], [run.values(measure) for run in runs]
    for stage in dict.fromkeys(stage for run in runs for stage in run.stages):
        values = [run.stage_values(stage) if stage in run.stages else [] for run in runs]
        if any(ms >= _LEAST_STAGE_MS for each in values for ms in each):
            yield f"Server: {stage}", values
    yield "Outside server", [run.outside_server_ms for run in runs]


def _cells(summary: Summary, title: str) -> Iterator[Text]:
    yield Text(str(summary.count))
    spell = partial(_spelled, digits=int(summary.p50 < 100))
    for name, (low, high) in summary.ci95.items():
        cell = Text(spell(getattr(summary, name)))
        if summary.count >= _FEWEST and not title.startswith("Server"):
            cell.append(f"\n{spell(low)}–{spell(high)}", "dim")
        yield cell


def _spelled(ms: float | None, digits: int) -> str:
    return "?" if ms is None else f"{ms:.{digits}f}"


def _comparison(first: ProbeRun, run: ProbeRun, label: str) -> Iterator[Text]:
    before, after = first.values(run.headline), run.values(run.headline)
    if min(len(before), len(after)) >= _FEWEST:
        change = difference(before, after)
        verdict = "slower" if change.value > 0 else "faster"
        yield Text(
            f"{label}against #1, {_TITLES[run.headline].lower()} p50: {change.value:+.1f} ms "
            f"({change.low:+.1f} to {change.high:+.1f}), "
            f"{verdict if change.excludes_zero else 'no clear difference'}."
        )
