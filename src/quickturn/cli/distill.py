"""`quickturn distill`: teach a small local model what a larger one answered."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from quickturn.cli import flags
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings

# The panels of --help.
_DATA = "What to learn from"
_TRAINING = "Training"
_RESULT = "The result"


def distill(
    folder: Annotated[Path, typer.Argument(help="A new folder for the run, or one to go on with.")],
    log: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="OpenAI-style JSON Lines. Repeatable.", rich_help_panel=_DATA),
    ] = None,
    recordings: Annotated[
        bool, Option("--recordings", help="What record_remote has kept.", rich_help_panel=_DATA)
    ] = False,
    source: Annotated[
        str | None,
        Option("--from", metavar="xx", help="With --to: a pair's memory.", rich_help_panel=_DATA),
    ] = None,
    target: Annotated[str | None, Option("--to", metavar="xx", rich_help_panel=_DATA)] = None,
    all_keys: Annotated[
        bool,
        Option("--all-keys", help="Learn from every workspace's text.", rich_help_panel=_DATA),
    ] = False,
    no_redact: Annotated[
        bool,
        Option("--no-redact", help="Keep e-mails, cards and phones.", rich_help_panel=_DATA),
    ] = False,
    max_examples: Annotated[
        int | None, Option(help="Take the newest; 5,000 by default.", rich_help_panel=_DATA)
    ] = None,
    student: Annotated[
        str | None,
        Option(metavar="ID|FOLDER", help="SmolLM2-135M by default.", rich_help_panel=_TRAINING),
    ] = None,
    drop_layers: Annotated[
        int | None, Option(help="Remove this many first, for speed.", rich_help_panel=_TRAINING)
    ] = None,
    epochs: Annotated[int | None, Option(help="2 by default.", rich_help_panel=_TRAINING)] = None,
    rank: Annotated[int | None, Option(help="16 by default.", rich_help_panel=_TRAINING)] = None,
    learning_rate: Annotated[
        float | None, Option(help="0.001 by default.", rich_help_panel=_TRAINING)
    ] = None,
    quantise: Annotated[
        str | None, Option(metavar="Q8_0|Q4_0", help="Q8_0 by default.", rich_help_panel=_RESULT)
    ] = None,
    teacher: Annotated[
        str | None,
        Option(metavar="ID|URL|REMOTE", help="To compare with.", rich_help_panel=_RESULT),
    ] = None,
    teacher_model: Annotated[
        str | None, Option(metavar="NAME", help="Its name at that URL.", rich_help_panel=_RESULT)
    ] = None,
    canary: Annotated[
        str | None,
        Option(metavar="NAME", help="If it passes, start a canary.", rich_help_panel=_RESULT),
    ] = None,
    workspace: flags.Workspace = None,
    config: flags.Config = None,
) -> None:
    """Fine-tune a small model on logs, recordings or a translation memory, and test it."""
    from quickturn.lab.distill.evaluation import ComparedModel
    from quickturn.lab.distill.folder import RunFolder
    from quickturn.lab.distill.run import DistillRun, show
    from quickturn.routing.experiments.experiment import check_name, offer
    from quickturn.runtime.store.keys import read_keys

    settings = Settings.load(config)
    if canary:
        check_name(canary)
    options = {
        "logs": log or None,
        "recordings": recordings or None,
        "source": source,
        "target": target,
        "owner": None if workspace is None else flags.owner_of(settings, workspace),
        "all_keys": all_keys or None,
        "redact": False if no_redact else None,
        "max_examples": max_examples,
        "student": student,
        "drop_layers": drop_layers,
        "epochs": epochs,
        "rank": rank,
        "learning_rate": learning_rate,
        "quantise": quantise and quantise.upper(),
    }
    given = {name: value for name, value in options.items() if value is not None}
    named_teacher = ComparedModel.teacher(teacher, teacher_model, settings)
    run_folder = RunFolder(folder.expanduser().absolute())
    with run_folder.held():
        recipe = run_folder.recipe(given)
        run = DistillRun(run_folder, recipe, settings)
        verdict = run.finish(named_teacher, read_keys(settings).owners())
    show(verdict, translates=bool(recipe.pair))
    if verdict.failures:
        raise InputError(
            f"{run.model} is not offered as a canary: {', and '.join(verdict.failures)}. "
            "More examples, a narrower task or a larger student may help."
        )
    typer.echo(f"{run.model} passed.")
    if canary:
        experiment = offer(settings, run.model, canary, pair=recipe.pair)
        typer.echo(f"The canary {canary} now gets {experiment.share:.0%} of the users.")
    else:
        again = f"quickturn distill {shlex.quote(str(folder))} --canary NAME"
        typer.echo(f"To try it on a share of the users, run: {again}")
