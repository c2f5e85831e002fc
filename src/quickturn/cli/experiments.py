"""`quickturn experiments`: start, list and end experiments. Servers follow within a second."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import ValidationError
from typer import Option

from quickturn.cli import flags
from quickturn.runtime.errors import InputError, describe_invalid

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

    results = ExperimentResults(context.obj)
    found = [results.of(experiment) for experiment in _store(context).read()]
    if as_json:
        typer.echo(json.dumps({"experiments": found}, indent=2))
    else:
        typer.echo("\n\n".join(map(_describe, found)) or "There are no experiments.")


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
    from quickturn.routing.experiments.experiment import Design, add_candidate, check_name

    check_name(name)
    store = _store(context)
    arms = {"control": _parse_arm(control), "treatment": _parse_arm(treatment)}
    if not treatment:
        raise typer.BadParameter("say what to try, such as --treatment policy=race.")
    for arm in arms.values():
        if arm.get("model", "").lower().endswith(".gguf"):
            arm["model"] = add_candidate(store, Path(arm["model"]).expanduser(), name)
    scope = {"task": task or ("translation" if pair else "chat"), "pairs": pair or ()}
    # An option that is left out stays unset, so that a running experiment keeps its value.
    options = {"share": share, "canary": canary or None, "objectives": objective or None}
    given = {field: value for field, value in options.items() if value is not None}
    try:
        design = Design.model_validate(arms | scope | given)
    except ValidationError as error:
        invalid = describe_invalid(error)
        raise InputError(f"Bad {invalid.name or 'experiment'}: {invalid.cause}.") from None
    started = store.start(name, design)
    typer.echo(f"{name} is running on {started.share * 100:g}% of the users.")
    for text in started.objectives:
        typer.echo(f"It rolls back if it breaks: {text}")


@app.command()
def promote(context: typer.Context, name: _Name) -> None:
    """Give everyone the treatment, until it is stopped or removed."""
    _store(context).end(name, "promoted")
    typer.echo(f"Everyone now gets the treatment of {name}.")


@app.command()
def stop(context: typer.Context, name: _Name) -> None:
    """Give nobody the treatment. The results stay."""
    _store(context).end(name, "stopped")
    typer.echo(f"Stopped {name}.")


@app.command()
def remove(context: typer.Context, name: _Name) -> None:
    """Stop it and forget it."""
    _store(context).remove(name)
    typer.echo(f"Removed {name}.")


def _store(context: typer.Context) -> "ExperimentStore":
    from quickturn.routing.experiments.experiment import ExperimentStore

    return ExperimentStore(context.obj)


def _parse_arm(given: list[str] | None) -> dict[str, str]:
    if any("=" not in each for each in given or ()):
        raise typer.BadParameter("write an arm as KEY=VALUE, such as policy=race.")
    return dict(each.split("=", 1) for each in given or ())


def _describe(results: dict[str, Any]) -> str:
    """Format one experiment's results: its state, its arms, and a table of their metrics."""
    kind = "canary" if results["canary"] else "split"
    scope = " ".join([results["task"], *results["pairs"]])
    state = results["state"].replace("_", " ")
    lines = [f"{results['name']}: a {kind} of {scope} at {results['share'] * 100:g}%, {state}"]
    if results["reason"]:
        lines.append(f"  {results['reason']}")
    for name, arm in results["arms"].items():
        changes = " ".join(f"{key}={value}" for key, value in results[name].items()) or "as set"
        size = f"{arm['requests']:,} requests, {arm['users']:,} users"
        lines.append(f"  {name} ({changes}): {size}, {arm['served_remotely']:.0%} served remotely")
    table = [["", *results["arms"], "difference", ""]]
    for metric, verdict in results["verdicts"].items():
        estimates = [arm[metric] for arm in results["arms"].values()]
        estimates.append(results["difference"][metric])
        cells = [_format_estimate(metric, estimate) for estimate in estimates]
        table.append([metric, *cells, verdict])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append(f"  {'  '.join(padded)}".rstrip())
    return "\n".join(lines)


def _format_estimate(metric: str, estimate: dict[str, float | None] | None) -> str:
    if not estimate:
        return "-"
    is_time = metric.endswith("_ms")

    def number(name: str) -> str:
        value = estimate[name]
        if value is None:
            return "?"
        return f"{value:.1f}" if is_time else f"{value * 100:.1f}"

    unit = "" if is_time else "%"
    return f"{number('value')}{unit} ({number('low')} to {number('high')})"
