"""Draws the findings as HTML with inline SVG, without scripts, style attributes or links out.

The templates lay the page out. This module gives them each plot's geometry, in percent of its box
so that it fits any width.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from quickturn.lab.report.diagnosis import PARTS
from quickturn.lab.report.figures import (
    HEADLINE_DAYS,
    RETENTION_DAYS,
    Histogram,
    ObjectiveCapacity,
    Retention,
    TimeSlice,
)
from quickturn.lab.report.findings import (
    Findings,
    describe_bottleneck,
    describe_capacity,
    describe_retention,
    describe_scope,
    describe_section,
    verdict,
)
from quickturn.lab.report.wording import (
    counted,
    duration,
    moment,
    money,
    objective_value,
    percent,
    signed,
)
from quickturn.lab.statistics import Summary

STYLE_SHEET = Path(__file__).with_name("templates") / "report.css"
_MOST_TICKS = 6

Tick: TypeAlias = tuple[float, str]  # a position along an axis, and its label


def page(findings: Findings) -> str:
    """Render a whole HTML file that needs no other."""
    return _templates().get_template("page.html").render(findings=findings)


def fragment(findings: Findings) -> str:
    """Render one element for another page, which links `STYLE_SHEET`. That styles nothing else."""
    return _templates().get_template("report.html").render(findings=findings)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(STYLE_SHEET.parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        "PARTS": PARTS,
        "HEADLINE_DAYS": HEADLINE_DAYS,
        "verdict": verdict,
        "describe_bottleneck": describe_bottleneck,
        "describe_capacity": describe_capacity,
        "describe_retention": describe_retention,
        "describe_scope": describe_scope,
        "describe_section": describe_section,
        "distribution_plot": _distribution_plot,
        "timeline_plot": _timeline_plot,
        "capacity_plot": _capacity_plot,
        "retention_plot": _retention_plot,
        "stacked_bars": _stacked_bars,
    }
    templates.filters |= {
        "code": _backticks_as_code,
        "at": lambda position: f"{position:.2f}%",
        "words": lambda name: name.replace("_", " "),
        "counted": counted,
        "duration": duration,
        "moment": moment,
        "money": money,
        "percent": percent,
        "signed": signed,
    }
    return templates


def _backticks_as_code(text: str) -> Markup:
    html = Markup()
    for index, piece in enumerate(text.split("`")):
        is_code = index % 2 == 1
        html += Markup("<code>%s</code>") % piece if is_code else escape(piece)
    return html


@dataclass(frozen=True)
class PlotMark:
    """A bar or a dot. Heights count from the bottom."""

    x: float
    width: float
    height: float
    kind: str  # its class in the style sheet
    title: str


@dataclass(frozen=True)
class Plot:
    """What the `plot` macro of `shapes.html` draws."""

    x_ticks: list[Tick]
    y_ticks: list[Tick]
    bars: list[PlotMark] = field(default_factory=list)
    lines: dict[str, list[PlotMark]] = field(default_factory=dict)
    uprights: list[Tick] = field(default_factory=list)  # labelled vertical lines
    limit: float | None = None  # the height of a horizontal line


def _distribution_plot(histogram: Histogram, wait: Summary) -> Plot:
    low_ms = histogram.edges_ms[0]
    high_ms = histogram.edges_ms[-1]

    def x_of(ms: float) -> float:
        return 100 * math.log(max(ms, low_ms) / low_ms) / math.log(high_ms / low_ms)

    sides = {"before": histogram.counts_before or [], "now": histogram.counts}
    tallest = max(max(counts) / sum(counts) for counts in sides.values() if counts)
    top, y_ticks = _y_axis(tallest, _share_label)
    bars = []
    for kind, counts in sides.items():
        for count, (left_ms, right_ms) in zip(counts, pairwise(histogram.edges_ms), strict=False):
            if not count:
                continue
            # At least 1% high, so that one slow request in a million still shows.
            height = max(100 * count / sum(counts) / top, 1)
            title = f"{duration(left_ms)} to {duration(right_ms)}: {count:,}"
            x = x_of(left_ms)
            bars.append(PlotMark(x, x_of(right_ms) - x, height, kind, title))
    x_ticks = [(x_of(ms), duration(ms)) for ms in _round_times_ms(low_ms, high_ms)]
    return Plot(x_ticks, y_ticks, bars, uprights=[(x_of(wait.p50), "p50"), (x_of(wait.p95), "p95")])


def _round_times_ms(low_ms: float, high_ms: float) -> list[float]:
    """Return the finest set of round times that a logarithmic axis has room for."""
    powers = range(math.floor(math.log10(low_ms)), math.ceil(math.log10(high_ms)))
    for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        candidates_ms = [step * 10**power for power in powers for step in steps]
        times_ms = [ms for ms in candidates_ms if low_ms <= ms <= high_ms]
        if len(times_ms) <= _MOST_TICKS:
            break
    return times_ms


def _timeline_plot(slices: Sequence[TimeSlice]) -> Plot:
    start_s = slices[0].time_s
    span_s = slices[-1].time_s - start_s
    top, y_ticks = _y_axis(max(each.p95_ms for each in slices), duration)

    def dot(time_slice: TimeSlice, name: str, ms: float) -> PlotMark:
        x = 2 + 96 * (time_slice.time_s - start_s) / span_s  # a margin of 2% on each side
        title = f"{moment(time_slice.time_s)}: {name} {duration(ms)} of {time_slice.count:,}"
        return PlotMark(x, 0, 100 * ms / top, name, title)

    lines = {
        "p95": [dot(each, "p95", each.p95_ms) for each in slices],
        "p50": [dot(each, "p50", each.p50_ms) for each in slices],
    }
    form = _time_format(span_s)
    x_ticks = [(x, moment(start_s + span_s * (x - 2) / 96, form)) for x in (10.0, 36, 63, 90)]
    return Plot(x_ticks, y_ticks, lines=lines)


def _time_format(span_s: float) -> str:
    if span_s < 600:
        return "%H:%M:%S"
    return "%a %H:%M" if span_s < 4 * 86_400 else "%d %b"


def _capacity_plot(judged: ObjectiveCapacity) -> Plot:
    highest = max(judged.limit, *(load.value or 0 for load in judged.loads))
    top, y_ticks = _y_axis(highest, lambda value: objective_value(value, judged.unit))
    step = 100 / len(judged.loads)
    width = min(step * 0.8, 12)
    bars = []
    x_ticks = []
    for index, load in enumerate(judged.loads):
        middle = (index + 0.5) * step
        height = 100 if load.value is None else max(100 * load.value / top, 1)
        kind = "now" if load.at_once <= (judged.holds or 0) else "missed"
        title = (
            f"{counted(load.at_once, judged.counts)}: {objective_value(load.value, judged.unit)}; "
            f"{load.missed:,} of {load.count:,} failed or were over the limit"
        )
        bars.append(PlotMark(middle - width / 2, width, height, kind, title))
        x_ticks.append((middle, f"{load.at_once:,}"))
    every = math.ceil(len(x_ticks) / (2 * _MOST_TICKS))
    return Plot(x_ticks[::every], y_ticks, bars, limit=100 * judged.limit / top)


def _retention_plot(retention: Retention) -> Plot:
    tallest = max(returns.on_the_day.value for returns in retention.days.values())
    top, y_ticks = _y_axis(tallest, _share_label)
    step = 100 / RETENTION_DAYS
    bars = [
        PlotMark(
            x=(day - 0.9) * step,
            width=0.8 * step,
            height=100 * returns.on_the_day.value / top,
            kind="now" if day in HEADLINE_DAYS else "quiet",
            title=f"Day {day}: {percent(returns.on_the_day.value)} of {returns.users:,}",
        )
        for day, returns in retention.days.items()
    ]
    x_ticks = [((day - 0.5) * step, str(day)) for day in (1, 7, 14, 21, 30)]
    return Plot(x_ticks, y_ticks, bars)


def _stacked_bars(parts_ms: dict[str, float], full_ms: float) -> list[PlotMark]:
    """Lay the parts of a wait end to end, in a box that stands for `full_ms`."""
    bars = []
    start_ms = 0.0
    for part, ms in parts_ms.items():
        bars.append(PlotMark(100 * start_ms / full_ms, 100 * ms / full_ms, 100, part, duration(ms)))
        start_ms += ms
    return bars


def _y_axis(highest: float, label: Callable[[float], str]) -> tuple[float, list[Tick]]:
    """Return the value at the top of the box, and ticks at round values up to it."""
    highest = highest or 1
    unit = 10.0 ** math.floor(math.log10(highest / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 4 >= highest)
    steps = math.ceil(highest / step)
    return steps * step, [(100 * index / steps, label(index * step)) for index in range(steps + 1)]


def _share_label(share: float) -> str:
    return f"{share * 100:g}%"
