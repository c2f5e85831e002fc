"""`quickturn experiments`: running servers take up a change within a second."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import ValidationError
from typer import Option

from quickturn.cli import flags
from quickturn.runtime.errors import InputError

if TYPE_CHECKING:
    from quickturn.routing.experiments.experiment import ExperimentStore

app = typer.Typer(help="Compare two configurations, or try one as a canary.", no_args_is_help=True)
app.callback()(flags.read_settings)

_Name = Annotated[str, typer.Argument(metavar="NAME")]
_Arm = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="policy, remote, model, budget_ms, hedge_ms or temperature."),
]


@app.command("list")
def list_experiments(
    context: typer.Context, as_json: Annotated[bool, Option("--json")] = False
) -> None:
    """Print each experiment's arms and their difference, with 95% intervals."""
    from quickturn.lab.experiments import ExperimentResults

    found = [*map(ExperimentResults(context.obj).of, _book(context).read())]
    if as_json:
        typer.echo(json.dumps({"experiments": found}, indent=2))
    else:
        typer.echo("\n\n".join(map(_described, found)) or "There are no experiments.")


@app.command()
def start(
    context: typer.Context,
    name: _Name,
    treatment: _Arm = None,
    control: _Arm = None,
    task: Annotated[str | None, Option(metavar="chat|translation")] = None,
    pair: Annotated[list[str] | None, Option(metavar="xx-yy", help="Else every pair.")] = None,
    share: Annotated[float | None, Option(help="Of the users: 0.5, or 0.1 as a canary.")] = None,
    canary: Annotated[bool, Option("--canary", help="Roll back on a broken objective.")] = False,
    objective: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Such as 'p95 first token under 500 ms'.")
    ] = None,
) -> None:
    """Start one, or change a running one's share. A model may be a GGUF file."""
    from quickturn.routing.candidates import add_candidate
    from quickturn.routing.experiments.experiment import Design, check_name

    check_name(name)
    book, arms = _book(context), {"control": _fields(control), "treatment": _fields(treatment)}
    if not treatment:
        raise typer.BadParameter("say what to try, such as --treatment policy=race.")
    for arm in arms.values():
        if arm.get("model", "").lower().endswith(".gguf"):
            arm["model"] = add_candidate(book, Path(arm["model"]).expanduser(), name)
    fields = {"task": task or ("translation" if pair else "chat"), "pairs": pair or ()}
    goals = {"share": share, "canary": canary or None, "objectives": objective or None}
    goals = {field: value for field, value in goals.items() if value is not None}
    try:
        design = Design.model_validate(arms | fields | goals)
    except ValidationError as error:
        problem = error.errors()[0]
        place, cause = ".".join(map(str, problem["loc"])), problem["msg"]
        raise InputError(
            f"Bad {place or 'experiment'}: {cause.removeprefix('Value error, ')}."
        ) from None
    started = book.start(name, design)
    typer.echo(f"{name} is running on {started.share * 100:g}% of the users.")
    for text in started.objectives:
        typer.echo(f"It rolls back if it breaks: {text}")


@app.command()
def promote(context: typer.Context, name: _Name) -> None:
    """Give everyone the treatment, until it is stopped or removed."""
    _book(context).end(name, "promoted")
    typer.echo(f"Everyone now gets the treatment of {name}.")


@app.command()
def stop(context: typer.Context, name: _Name) -> None:
    """Give nobody the treatment. The results stay."""
    _book(context).end(name, "stopped")
    typer.echo(f"Stopped {name}.")


@app.command()
def remove(context: typer.Context, name: _Name) -> None:
    """Stop it and forget it."""
    _book(context).remove(name)
    typer.echo(f"Removed {name}.")


def _book(context: typer.Context) -> "ExperimentStore":
    from quickturn.routing.experiments.experiment import ExperimentStore

    return ExperimentStore(context.obj)


def _fields(given: list[str] | None) -> dict[str, str]:
    if any("=" not in each for each in given or ()):
        raise typer.BadParameter("write an arm as KEY=VALUE, such as policy=race.")
    return dict(each.split("=", 1) for each in given or ())


def _described(found: dict[str, Any]) -> str:
    kind = "canary" if found["canary"] else "split"
    scope = " ".join([found["task"], *found["pairs"]])
    state = found["state"].replace("_", " ")
    lines = [f"{found['name']}: a {kind} of {scope} at {found['share'] * 100:g}%, {state}"]
    lines += [f"  {found['reason']}"] if found["reason"] else []
    for name, arm in found["arms"].items():
        changes = " ".join(f"{key}={value}" for key, value in found[name].items()) or "as set"
        size = f"{arm['requests']:,} requests, {arm['users']:,} users"
        lines.append(f"  {name} ({changes}): {size}, {arm['served_remotely']:.0%} served remotely")
    table = [["", *found["arms"], "difference", ""]]
    for metric, verdict in found["verdicts"].items():
        estimates = [*(arm[metric] for arm in found["arms"].values()), found["difference"][metric]]
        table.append([metric, *(_cell(metric, estimate) for estimate in estimates), verdict])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    rows = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    return "\n".join([*lines, *(f"  {row}" for row in rows)])


def _cell(metric: str, estimate: dict[str, float | None] | None) -> str:
    if not estimate:
        return "-"
    scale, unit = (1, "") if metric.endswith("_ms") else (100, "%")
    value, low, high = ("?" if v is None else f"{v * scale:.1f}" for v in estimate.values())
    return f"{value}{unit} ({low} to {high})"
