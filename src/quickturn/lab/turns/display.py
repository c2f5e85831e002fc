"""The figures of `quickturn turns` as a table, and its curves as an SVG file."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Template
from rich.console import Console
from rich.table import Table

from quickturn.lab.turns.curves import Point, mean_wait_at
from quickturn.lab.turns.runs import Evaluation, Training
from quickturn.runtime.files import replacing

PLOT = Path(__file__).with_name("plot.svg")
LONGEST_DRAWN_MS = 1600
SHOWN_SHARES = (0.2, 0.15, 0.1, 0.05, 0.02)  # where there is no model to set the rows


def show_evaluation(evaluation: Evaluation) -> None:
    console = Console(highlight=False)
    others = {"Smart Turn": evaluation.smart_turn, "Timer": evaluation.timer}
    if evaluation.model:
        console.print(_table(evaluation.turns, evaluation.model, others))
    else:
        console.print("No end-of-turn model fits this recogniser and language.")
        table = Table("Cut off", *others, title=f"Mean waits in ms, of {evaluation.turns:,} turns")
        for share in SHOWN_SHARES:
            table.add_row(f"{share:.0%}", *_waits_at(share, others))
        console.print(table)
    if evaluation.trained_on:
        count = evaluation.trained_on
        console.print(f"The model was trained on {count:,} of these turns, which flatters it.")
    if evaluation.unheard:
        console.print(f"No speech was found in {evaluation.unheard:,} of the recordings.")


def show_training(training: Training) -> None:
    console = Console(highlight=False)
    others = {"Default model": training.earlier} if training.earlier else {}
    console.print(_table(training.turns, training.model, others | {"Timer": training.timer}))
    console.print("Each turn was judged by a model that had not heard its group.")
    default = training.model[1.0]
    for name, curve in (others | {"Timer": training.timer}).items():
        if mean_wait_at(curve, default.cut_off_share) < default.mean_ms:
            console.print(f"The {name.lower()} did better. More recordings may help.")


def draw(evaluation: Evaluation, path: Path) -> None:
    curves = {
        "quickturn": list(evaluation.model.values()),
        "Smart Turn": evaluation.smart_turn,
        "Timer": evaluation.timer,
    }
    drawn = {
        name: [point for point in curve if point.mean_ms <= LONGEST_DRAWN_MS]
        for name, curve in curves.items()
        if curve
    }
    highest = max((point.cut_off_share for curve in drawn.values() for point in curve), default=0)
    svg = Template(PLOT.read_text("utf-8")).render(
        curves=drawn,
        default=evaluation.model.get(1.0),
        turns=evaluation.turns,
        right_ms=LONGEST_DRAWN_MS,
        top_percent=max(math.ceil(highest * 20), 1) * 5,
    )
    with replacing(path) as file:
        file.write(svg.encode())


def _table(
    turns: int, model: Mapping[float, Point], others: Mapping[str, Sequence[Point]]
) -> Table:
    table = Table(
        title=f"Waits in ms, of {turns:,} turns",
        caption="After p95: the mean wait with which each cuts off as many turns.",
        box=None,
    )
    for heading in ("Patience", "Cut off", "Mean", "p50", "p95", *others):
        table.add_column(heading, justify="right")
    for patience, point in model.items():
        waits = (f"{ms:,.0f}" for ms in (point.mean_ms, point.median_ms, point.p95_ms))
        share = point.cut_off_share
        table.add_row(f"{patience:g}", f"{share:.1%}", *waits, *_waits_at(share, others))
    return table


def _waits_at(share: float, curves: Mapping[str, Sequence[Point]]) -> list[str]:
    waits_ms = (mean_wait_at(curve, share) for curve in curves.values())
    return ["never" if math.isnan(ms) else f"{ms:,.0f}" for ms in waits_ms]
