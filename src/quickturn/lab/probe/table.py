"""Shows a probe's runs side by side in a terminal."""

from collections.abc import Iterator, Sequence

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
