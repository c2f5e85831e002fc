"""The findings as HTML."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from quickturn.lab.report import wording
from quickturn.lab.report.diagnosis import PARTS
from quickturn.lab.report.figures import (
    DAYS,
    HEADLINE_DAYS,
    Histogram,
    ObjectiveCapacity,
    Retention,
    TimeSlice,
)
from quickturn.lab.report.findings import (
    Findings,
    blamed,
    covered,
    figure,
    held,
    retained,
    state,
    verdict,
)
from quickturn.lab.report.wording import counted, duration, moment, percent
from quickturn.lab.statistics import Summary

Tick = tuple[float, str]
_MOST_TICKS = 6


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
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    bars: list[PlotMark] = field(default_factory=list)
    lines: dict[str, list[PlotMark]] = field(default_factory=dict)
    uprights: list[Tick] = field(default_factory=list)
    limit: float | None = None


def distribution(histogram: Histogram, wait: Summary) -> Plot:
    low, high = histogram.edges_ms[0], histogram.edges_ms[-1]

    def across(ms: float) -> float:
        return 100 * math.log(max(ms, low) / low) / math.log(high / low)

    sides = {"before": histogram.counts_before or [], "now": histogram.counts}
    tallest = max(max(counts) / sum(counts) for counts in sides.values() if counts)
    top, y_ticks = _scale(tallest, lambda share: f"{share * 100:g}%")
    bars = [
        PlotMark(
            across(left),
            across(right) - across(left),
            max(100 * count / sum(counts) / top, 1),  # one slow request in a million still shows
            kind,
            f"{duration(left)} to {duration(right)}: {count:,}",
        )
        for kind, counts in sides.items()
        for count, (left, right) in zip(counts, pairwise(histogram.edges_ms), strict=False)
        if count
    ]
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        round_ms = [
            ms for power in powers for step in steps if low <= (ms := step * 10**power) <= high
        ]
        if len(round_ms) <= _MOST_TICKS:
            break
    uprights = [(across(wait.p50), "p50"), (across(wait.p95), "p95")]
    return Plot([(across(ms), duration(ms)) for ms in round_ms], y_ticks, bars, uprights=uprights)


def over_time(slices: Sequence[TimeSlice]) -> Plot:
    start_s, span_s = slices[0].time_s, slices[-1].time_s - slices[0].time_s
    top, y_ticks = _scale(max(each.p95_ms for each in slices), duration)
    lines = {
        name: [
            PlotMark(
                2 + 96 * (each.time_s - start_s) / span_s,
                0,
                100 * (ms := getattr(each, f"{name}_ms")) / top,
                name,
                f"{moment(each.time_s)}: {name} {duration(ms)} of {each.count:,}",
            )
            for each in slices
        ]
        for name in ("p95", "p50")
    }
    form = "%H:%M:%S" if span_s < 600 else "%a %H:%M" if span_s < 4 * 86_400 else "%d %b"
    x_ticks = [(x, moment(start_s + span_s * (x - 2) / 96, form)) for x in (10.0, 36, 63, 90)]
    return Plot(x_ticks, y_ticks, lines=lines)


def under_load(judgement: ObjectiveCapacity) -> Plot:
    loads, unit = judgement.loads, judgement.unit
    highest = max(judgement.limit, *(load.value or 0 for load in loads))
    top, y_ticks = _scale(highest, lambda value: figure(value, unit))
    step = 100 / len(loads)
    width = min(step * 0.8, 12)
    bars = [
        PlotMark(
            (index + 0.5) * step - width / 2,
            width,
            100 if load.value is None else max(100 * load.value / top, 1),
            "now" if load.at_once <= (judgement.holds or 0) else "missed",
            f"{counted(load.at_once, judgement.counts)}: {figure(load.value, unit)}; "
            f"{load.missed:,} of {load.count:,} failed or were over the limit",
        )
        for index, load in enumerate(loads)
    ]
    x_ticks = [((index + 0.5) * step, f"{load.at_once:,}") for index, load in enumerate(loads)]
    every = math.ceil(len(loads) / (2 * _MOST_TICKS))
    return Plot(x_ticks[::every], y_ticks, bars, limit=100 * judgement.limit / top)


def returns(retention: Retention) -> Plot:
    tallest = max(back.on_the_day.value for back in retention.days.values())
    top, y_ticks = _scale(tallest, lambda share: f"{share * 100:g}%")
    step = 100 / DAYS
    bars = [
        PlotMark(
            (day - 0.9) * step,
            0.8 * step,
            100 * back.on_the_day.value / top,
            "now" if day in HEADLINE_DAYS else "quiet",
            f"Day {day}: {percent(back.on_the_day.value)} of {back.users:,}",
        )
        for day, back in retention.days.items()
    ]
    return Plot([((day - 0.5) * step, str(day)) for day in (1, 7, 14, 21, 30)], y_ticks, bars)


def in_turn(parts_ms: dict[str, float], full_ms: float) -> list[PlotMark]:
    """Each part begins where the last one ended, in a box that stands for `full_ms`."""
    starts_ms = accumulate(parts_ms.values(), initial=0.0)
    return [
        PlotMark(100 * start_ms / full_ms, 100 * ms / full_ms, 100, part, duration(ms))
        for start_ms, (part, ms) in zip(starts_ms, parts_ms.items(), strict=False)
    ]


def _scale(highest: float, spell: Callable[[float], str]) -> tuple[float, list[Tick]]:
    """The value at the top of the box, and round values up to it."""
    highest = highest or 1
    unit = 10.0 ** math.floor(math.log10(highest / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 4 >= highest)
    steps = math.ceil(highest / step)
    return steps * step, [(100 * index / steps, spell(index * step)) for index in range(steps + 1)]


STYLE_SHEET = Path(__file__).with_name("templates") / "report.css"


def page(findings: Findings) -> str:
    """One file that needs no other."""
    return _templates().get_template("page.html").render(findings=findings)


def fragment(findings: Findings) -> str:
    """An element for another page, which links `STYLE_SHEET`. Its rules reach nothing else."""
    return _templates().get_template("report.html").render(findings=findings)


def _with_code(text: str) -> Markup:
    pieces = enumerate(text.split("`"))
    return Markup().join(Markup("<code>%s</code>") % s if n % 2 else escape(s) for n, s in pieces)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(STYLE_SHEET.parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    plots = {f.__name__: f for f in (distribution, in_turn, over_time, returns, under_load)}
    say = {f.__name__: f for f in (blamed, covered, held, retained, state, verdict)}
    templates.globals |= {"plots": plots, "say": say, "PARTS": PARTS, "DAYS": HEADLINE_DAYS}
    templates.filters |= {
        "code": _with_code,
        "at": lambda value: f"{value:.2f}%",
        "words": lambda name: name.replace("_", " "),
        **{
            name: getattr(wording, name)
            for name in ("duration", "signed", "percent", "money", "moment", "counted")
        },
    }
    return templates
